"""A gallery of averages, from which no single recording can be read back.

Raw frames are averaged, and only the averages are encoded. An average of encodings would not do:
a network's frame has more values than a raw one, and may be solved for all that went into it.
"""

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.outliers import tamed
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.barycenter import barycenter
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.retrieval.onnx.clusters import clusters_of
from lightning_rvsml.retrieval.onnx.prototypes import default_per_class
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.unlearned import unlearned_search

_CLUSTERED = 4  # sequences for each prototype that a class may have, and at least:
_FEWEST_CLUSTERED = 100


def with_averages(predictor: Predictor, per_class: int | None) -> GallerySearch:
    """Make the search of a gallery that holds the averages of disjoint clusters within each class.

    Args:
        predictor: The model with its gallery.
        per_class: How many prototypes are wanted for a class. Up to the default number it has no
            effect on the clusters, so two such files cannot be solved against each other.
    """
    gallery = predictor.gallery.searched()
    wanted = max(per_class or 0, default_per_class(gallery.labels.bincount()))
    clusters = clusters_of(gallery, max(_CLUSTERED * wanted, _FEWEST_CLUSTERED))
    averages = [
        _average(_without_outliers(predictor, gallery.take(one).sequences)) for one in clusters
    ]
    labels, rows = gallery.labels[[int(one[0]) for one in clusters]], torch.arange(len(clusters))
    split = SequenceSet(Sequences(averages), rows, labels, rows.tolist(), gallery.classes)
    return GallerySearch(predictor.views, split, predictor.gallery.has_new_classes())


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
