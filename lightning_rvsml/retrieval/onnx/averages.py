"""A gallery of averages, from which no single recording can be read back.

Raw frames are averaged, and only the averages are encoded. An average of encodings would not do:
a network's frame has more values than a raw one, and may be solved for all that went into it.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.outliers import tamed
from lightning_rvsml.core.sequence_set import SequenceSet, unlabelled
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.barycenter import barycenter
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.onnx.clusters import clusters_of
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.unlearned import unlearned_search

_CLUSTERED = 4  # sequences for each prototype that a class may have, and at least:
_FEWEST_CLUSTERED = 100


def averages_of(predictor: Predictor, wanted: int) -> tuple[Gallery, list[Tensor]]:
    """Average disjoint clusters within each class, and among the negatives.

    Args:
        predictor: The model with its gallery.
        wanted: How many prototypes a class may have.

    Returns:
        The gallery of the averages, and the old positions behind each that is no negative.
    """
    whole, classes = predictor.gallery, predictor.gallery.classes
    split = whole.before_negatives(whole.searched())
    clusters = clusters_of(split, max(_CLUSTERED * wanted, _FEWEST_CLUSTERED))
    averages = [_average(_without_outliers(predictor, split.take(c).sequences)) for c in clusters]
    labels = split.labels[[int(one[0]) for one in clusters]]
    rows = torch.arange(count := int((labels < len(classes)).sum()))
    found = SequenceSet(Sequences(averages[:count]), rows, labels[:count], rows.tolist(), classes)
    negatives = None
    if rest := averages[count:]:
        negatives = unlabelled(Sequences(rest), list(range(len(rest))))
    return Gallery(whole.trained_classes, found, negatives=negatives), clusters[:count]


def check_added_classes(gallery: Gallery) -> None:
    """Refuse enrolled classes, or negatives, that could not be averaged."""
    split = gallery.before_negatives(gallery.searched())
    clusters_of(split, _FEWEST_CLUSTERED, spared=gallery.trained_classes)


def _without_outliers(predictor: Predictor, sequences: Sequences) -> Sequences:
    """Clamp outliers as the model does. Averaged in, a fill value might no longer look like one."""
    for view in predictor.views:
        normalizer = view.embedder.normalizer
        if normalizer and normalizer.usual is not None and not len(view.embedder.front):
            frames = tamed(sequences.frames, normalizer.usual, normalizer.gap)
            sequences = sequences.with_frames(frames)
    return sequences


def _average(sequences: Sequences) -> Tensor:
    """Warp the sequences onto their barycenter, and give each the same share of every frame.

    In the barycenter itself, a sequence that lingers outweighs the others, and would show through.
    """
    coarse = unlearned_search(SequenceSet.of(sequences, [0] * len(sequences))).parts[0].encoded
    center = barycenter(coarse, length=int(coarse.lengths.median()))
    length, pairs = int(sequences.lengths.median()), zip(sequences, coarse, strict=True)
    warped = [_warped(raw, DTW().align(one, center).plan, length) for raw, one in pairs]
    return torch.stack(warped).double().mean(0).to(sequences.frames.dtype)


def _warped(frames: Tensor, plan: Tensor, length: int) -> Tensor:
    """Pick `length` of the frames along a plan, whose rows and columns may both be coarser."""
    rows, columns = plan.shape
    shares = _midpoints(rows) @ (plan / plan.sum(0)).numpy()
    times = np.interp(_midpoints(length), np.r_[0, _midpoints(columns), 1], np.r_[0, shares, 1])
    return frames[(times * len(frames)).astype(int)]


def _midpoints(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count
