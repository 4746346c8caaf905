"""Which sequences of a gallery are averaged together."""

import math
from collections.abc import Container

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.gallery import NO_CLASS
from lightning_rvsml.retrieval.unlearned import unlearned_search

_FEWEST_MEMBERS = 3  # of a cluster, if its class has as many
_COPY = 0.01  # of the usual squared distance within a class; nearer sequences are copies
_COPY_LIMITS = 1e-5, 1e-3  # on that threshold, as shares of the variance within a sequence
_ALIKE_ON_THEIR_OWN = 8  # this many unequal near copies count as recordings of a uniform class
_RESCALED = 1 - 1e-6  # a correlation, from which a sequence is a scaled or shifted copy
_RUN = 16  # values in a row, which two recordings hardly share by chance
_MOST_NAMED = 10  # classes in a message
_REMEDY = (
    "If whoever gets the file may see the recordings, export with recordings=True "
    "(--recordings true)."
)


def clusters_of(gallery: SequenceSet, most: int, spared: Container[Label] = ()) -> list[Tensor]:
    """Group each class into disjoint clusters of near neighbours under plain DTW.

    Copies and overlapping cuts of a recording count once. A class of one recording is refused.

    Args:
        gallery: The raw sequences.
        most: How many sequences of a class are used. A larger class is sampled at random.
        spared: Classes that may have only one recording.

    Returns:
        The positions in `gallery` of each cluster's members.
    """
    random, classes = torch.Generator().manual_seed(0), []
    for members in gallery.labels.argsort(stable=True).split(gallery.labels.bincount().tolist()):
        members = members[torch.randperm(len(members), generator=random)[:most].sort().values]
        classes.append((members, *_compared(gallery, members)))
    # A class may be nothing but noisy copies, which only the other classes can show.
    spreads = torch.stack([_median_between(relative) for *_, relative in classes])
    limits = (_COPY * spreads.clamp_min(spreads.median())).clamp(*_COPY_LIMITS)
    clusters, lone = [], []
    for (members, distances, relative), limit in zip(classes, limits, strict=True):
        sequences = gallery.take(members).sequences
        kept = _distinct(sequences, (relative <= limit) | _rescaled(sequences))
        unequal = _distinct(sequences, _equal(sequences)) if len(kept) == 1 else []
        if len(unequal) >= _ALIKE_ON_THEIR_OWN:
            clusters.append(members[unequal])
            continue
        label = gallery.classes[int(gallery.labels[members[0]])]
        if len(kept) == 1 and label == NO_CLASS:
            raise InputError(
                "The file holds averages, but there is only one negative, or near copies of one. "
                f"Enroll more, or forget it by the model's negative_ids. {_REMEDY}"
            )
        if len(kept) == 1 and label not in spared:
            lone.append(repr(label))
        clusters += [members[kept][rows] for rows in _ward(distances[kept][:, kept])]
    if lone:
        others = f" and {len(lone) - _MOST_NAMED} more" * (len(lone) > _MOST_NAMED)
        raise InputError(
            "The file holds averages, so that no recording can be read back, but there is only one "
            f"recording, or near copies of one, of the class{'es' * (len(lone) > 1)} "
            f"{', '.join(lone[:_MOST_NAMED])}{others}. Enroll more, or forget such a class. "
            + _REMEDY
        )
    return clusters


def _compared(gallery: SequenceSet, members: Tensor) -> tuple[Tensor, Tensor]:
    """Compute all squared distances, and the same per frame and over the row's own variance."""
    [plain] = unlearned_search(
        SequenceSet.of(gallery.take(members).sequences, [0] * len(members))
    ).parts
    distances, lengths = plain.index.distances(plain.encoded).double(), plain.encoded.lengths
    variances = torch.stack([one.var(0, correction=0).sum() for one in plain.encoded])
    per_frame = distances / lengths.maximum(lengths[:, None])
    return distances, per_frame / variances[:, None].clamp_min(1e-12)  # a sequence may be constant


def _equal(sequences: Sequences) -> Tensor:
    """Mark, as (sequences, sequences), the pairs with the same values."""
    hashes = torch.tensor([hash(one.numpy().tobytes()) for one in sequences])
    return hashes[:, None] == hashes


def _rescaled(sequences: Sequences) -> Tensor:
    """Mark the pairs that differ only in the scale and offset of each feature."""
    marked = torch.zeros(len(sequences), len(sequences), dtype=torch.bool)
    for length in sequences.lengths.unique().tolist():
        rows = (sequences.lengths == length).nonzero()[:, 0]
        if len(rows) > 1 and length > 2:  # any two frames are a rescaling of any others
            frames = sequences[rows].padded().double()
            shapes = normalize(normalize(frames - frames.mean(1, keepdim=True)).flatten(1))
            marked[rows[:, None], rows] = shapes @ shapes.T > _RESCALED
    return marked


def _median_between(distances: Tensor) -> Tensor:
    """Take the median off the diagonal, or 0 for a single sequence."""
    return distances.clone().fill_diagonal_(torch.nan).nanmedian().nan_to_num()


def _distinct(sequences: Sequences, is_copy: Tensor) -> list[int]:
    """Keep each sequence that is no copy of a kept one, and shares at most half its frames.

    An alignment would match the frames that windows of one recording share, and average nothing.
    """
    kept, seen = list[int](), set[int]()
    for row, frames in enumerate(sequences):
        runs = _runs(frames)
        if not is_copy[row, kept].any() and 2 * sum(run in seen for run in runs) <= len(runs):
            kept.append(row)
            seen.update(runs)
    return kept


def _runs(frames: Tensor) -> list[int]:
    """Hash each short run of frames, except those mostly at rest, which any recording may have."""
    length, values = 1 + math.ceil(_RUN / frames.shape[1]), frames.numpy()
    moves = [0, *frames.diff(dim=0).ne(0).any(1).cumsum(0).tolist()]
    return [
        hash(values[start : start + length].tobytes())
        for start in range(len(frames) - length + 1)
        if 2 * (moves[start + length - 1] - moves[start]) >= length
    ]


def _ward(distances: Tensor) -> list[list[int]]:
    """Merge by Ward's method, but only until each cluster is large enough, the loneliest first.

    Clusters of one fixed size would have to span two ways of doing a class, and resemble neither.
    """
    costs = distances.clone().fill_diagonal_(torch.inf)
    clusters, sizes = [[row] for row in range(len(costs))], torch.ones(len(costs)).double()
    for row in costs.amin(1).argsort(descending=True, stable=True).tolist():
        while 0 < sizes[row] < min(_FEWEST_MEMBERS, len(costs)):
            other = int(costs[row].argmin())
            merged = (sizes[row] + sizes) * costs[row] + (sizes[other] + sizes) * costs[other]
            merged = (merged - sizes * costs[row, other]) / (sizes[row] + sizes[other] + sizes)
            costs[row] = costs[:, row] = merged
            costs[other] = costs[:, other] = torch.inf
            clusters[row], clusters[other] = clusters[row] + clusters[other], []
            sizes[row], sizes[other] = len(clusters[row]), 0
    return [cluster for cluster in clusters if cluster]
