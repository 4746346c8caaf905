"""A few sequences of each class that stand in for the whole gallery."""

import torch
from torch import Tensor

from lightning_rvsml.retrieval.comparison import query_blocks
from lightning_rvsml.retrieval.search import GallerySearch

_IN_ALL, _FEWEST = 1000, 3  # prototypes by default; the second number is for each class
_CANDIDATES = 4  # times the prototypes, and at least:
_FEWEST_CANDIDATES = 200


def choose_prototypes(search: GallerySearch, per_class: int | None) -> Tensor:
    """Choose at most `per_class` of each class, and give their ascending positions."""
    gallery = search.gallery
    sizes = gallery.labels.bincount()
    per_class = per_class or default_per_class(sizes)
    chosen, random = [], torch.Generator().manual_seed(0)
    for members in gallery.labels.argsort(stable=True).split(sizes.tolist()):
        if len(members) > per_class:
            most = max(_CANDIDATES * per_class, _FEWEST_CANDIDATES)
            members = members[torch.randperm(len(members), generator=random)[:most]]
            members = members[_medoids(_among_themselves(search, members), per_class)]
        chosen.append(members)
    return torch.cat(chosen).sort().values


def default_per_class(sizes: Tensor) -> int:
    """Share the prototypes among classes of these sizes. Small ones leave their share to others."""
    fitting = (n for n in range(min(int(sizes.max()), _IN_ALL), _FEWEST, -1))
    return next((n for n in fitting if sizes.clamp_max(n).sum() <= _IN_ALL), _FEWEST)


def _among_themselves(search: GallerySearch, members: Tensor) -> Tensor:
    blocks = query_blocks(search.gallery.take(members).sequences, len(members))
    return torch.cat([search.compare(b, members.repeat(len(b), 1)).distances for b in blocks])


def _medoids(distances: Tensor, count: int) -> list[int]:
    """Choose columns one by one: each brings the rows nearest to a chosen one."""
    nearest, chosen = torch.full_like(distances[:, :1], torch.inf), list[int]()
    for _ in range(count):
        totals = distances.minimum(nearest).sum(0)
        totals[chosen] = torch.inf
        chosen.append(int(totals.argmin()))
        nearest = nearest.minimum(distances[:, chosen[-1:]])
    return chosen
