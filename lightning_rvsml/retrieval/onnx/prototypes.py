"""A few sequences of each class that stand in for the whole gallery."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.retrieval.comparison import query_blocks
from lightning_rvsml.retrieval.encodings import Encodings
from lightning_rvsml.retrieval.novelty import ByNeighbors
from lightning_rvsml.retrieval.onnx.averages import averages_of
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.search import GallerySearch

_IN_ALL, _FEWEST = 1000, 3  # prototypes by default; the second number is for each class
_CANDIDATES = 4  # times the prototypes, and at least:
_FEWEST_CANDIDATES = 200
_COMPARED = 128  # sequences, whose novelties set the scale of the prototypes'


@dataclass(frozen=True)
class Prototypes:
    """The encoded prototypes, and the sequences behind each one of a trained class."""

    encodings: Encodings
    trained_members: list[Tensor]  # positions among the gallery's sequences of trained classes

    def __len__(self) -> int:
        return len(self.encodings.search) + len(self.encodings.gallery.negatives or ())

    def rescaled(self, space: ByNeighbors, whole: ByNeighbors) -> ByNeighbors:
        """Bring the novelty among the prototypes onto the scale of that in the `whole` gallery.

        Some of the gallery are measured in both, without what belongs to them or is averaged in.
        """
        split, ratios = whole.search.gallery, []
        if len(self.trained_members) == len(split):
            return space
        units, behind = torch.from_numpy(split.units()), torch.full([len(split)], len(space.search))
        for place, members in enumerate(self.trained_members):
            behind[members] = place
        chosen = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
        chosen = (chosen if whole.hidden is None else chosen[whole.hidden[chosen]])[:_COMPARED]
        for batch in query_blocks(split.take(chosen).sequences, len(split)):
            own = units[chosen[batch.indices], None] == units
            touched = torch.zeros(len(own), len(space.search) + 1).index_add(1, behind, own.float())
            touched[:, -1] = 0  # stands for the sequences that are behind no prototype
            near, far = (
                replace(one, hidden=hidden if one.hidden is None else hidden | one.hidden)(
                    batch, None
                )
                for one, hidden in (
                    (whole, own | (touched[:, behind] > 0)),
                    (space, touched[:, :-1] > 0),
                )
            )
            ratios.append(near / far)
        found = torch.cat(ratios)
        found = found[found.log().isfinite()]
        return replace(space, factor=float(found.median())) if len(found) else space


def prototypes_of(predictor: Predictor, per_class: int | None, recordings: bool) -> Prototypes:
    """Choose at most `per_class` averages or `recordings` of each class, and of the negatives."""
    pool, split = predictor.encodings(), predictor.gallery.searched()
    members = list(torch.arange(len(split))[:, None])
    if not recordings:
        # Up to the default, `per_class` changes no cluster, or two files could be solved together.
        wanted = max(per_class or 0, _default_per_class(split.labels.bincount()))
        averages, members = averages_of(predictor, wanted)
        pool = Encodings(predictor.views, averages, predictor.bank)
    split, negatives = pool.search.gallery, pool.gallery.used_negatives()
    chosen = _typical(pool.search, per_class or _default_per_class(split.labels.bincount()))
    if negatives is not None and per_class:
        step = math.ceil(len(negatives) / per_class)
        negatives = negatives.subset(np.arange(len(negatives)) % step == 0)
    kept = pool.gallery.edited(split.subset(np.isin(np.arange(len(split)), chosen)), chosen)
    gallery, views = (
        replace(kept, enrolled=0, negatives=negatives),
        predictor.encodings().trained.corrected_views,
    )
    trained = predictor.gallery.trained_mask() | predictor.rivals().alone
    places = trained.cumsum(0) - 1
    behind = [places[members[i]] for i in chosen.tolist() if trained[members[i][0]]]
    return Prototypes(Encodings(views, gallery, predictor.bank), behind)


def _typical(search: GallerySearch, per_class: int) -> Tensor:
    """Choose at most `per_class` of each class, and give their ascending positions."""
    gallery = search.gallery
    sizes = gallery.labels.bincount()
    chosen, random = [], torch.Generator().manual_seed(0)
    for members in gallery.labels.argsort(stable=True).split(sizes.tolist()):
        if len(members) > per_class:
            most = max(_CANDIDATES * per_class, _FEWEST_CANDIDATES)
            members = members[torch.randperm(len(members), generator=random)[:most]]
            members = members[_medoids(_among_themselves(search, members), per_class)]
        chosen.append(members)
    return torch.cat(chosen).sort().values


def _default_per_class(sizes: Tensor) -> int:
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
