"""The distances between sequences, class by class, before and after learning."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.queries import read_examples
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.compiled import CompiledMeasure
from lightning_rvsml.plots.canvas import evenly, label_inches, name_classes, new_figure, to_numpy
from lightning_rvsml.plots.fitted import learns, predictor_of
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.search import GallerySearch

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES = 20
_MOST_SEQUENCES = 120
_MOST_WITHOUT_KERNEL = 24  # such a measure costs a call from Python for each pair
_MOST_FRAMES = 10_000
_SIDE = 4.4  # inches


def class_distances(model: Any, xs: Any, labels: Any) -> "Figure":
    """Draw the distances between sequences sorted by class, before and after the encoding.

    Each row is divided by its median distance to other classes, so that both matrices share
    one scale and a good distance gives dark blocks on the diagonal. "Before" is the model's measure
    on the normalised frames. Up to 120 sequences of up to 20 classes are shown, evenly spaced
    through `xs`; fewer if they are long.

    Args:
        model: A fitted model. `PlainDistance` gives one matrix.
        xs: Sequences, best ones that the model was not fitted on.
        labels: The label of each.
    """
    predictor = predictor_of(model)
    sequences, labels, _ = read_examples(predictor.schema, xs, labels)
    return set_distances(predictor, SequenceSet.of(sequences, labels))


def set_distances(predictor: Predictor, split: SequenceSet) -> "Figure":
    """Draw `class_distances` for a set, of which only a sample is read."""
    groups = _sample(split, predictor.measure)
    batch = split.take(np.concatenate(groups).tolist())
    sample = batch.sequences
    with torch.no_grad():
        before = predictor.measure.pairwise(predictor.embedder.normalize(sample))
        if learns(predictor):
            unlabelled = SequenceSet.of(sample, [math.inf] * len(sample))  # of no trained class
            search = GallerySearch(predictor.views, unlabelled, predictor.gallery.has_new_classes())
            spaces = {"Before learning": before, "After learning": search.compare(batch).distances}
        else:
            spaces = {"Without learning": before}
        matrices = [to_numpy(matrix) for matrix in spaces.values()]

    names = [split.classes[int(split.labels[members[0]])] for members in groups]
    edges = np.cumsum([0, *map(len, groups)]) - 0.5
    margin = label_inches(names, _SIDE)
    figure = new_figure(len(spaces) * _SIDE + margin + 1.4, _SIDE + margin + 0.9)
    panels = figure.subplots(1, len(spaces), squeeze=False)[0]
    for axes, title, matrix in zip(panels, spaces, matrices, strict=True):
        relative = _relative(matrix, batch.labels.numpy())
        image = axes.imshow(relative, cmap="YlGnBu_r", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(title)
        name_classes(
            axes, (edges[1:] + edges[:-1]) / 2, names, inches=_SIDE, rows=axes is panels[0]
        )
        for draw in (axes.hlines, axes.vlines):
            draw(edges[1:-1], edges[0], edges[-1], color="0.3", linewidth=0.4)
    bar = figure.colorbar(image, cax=panels[-1].inset_axes((1.03, 0, 0.035, 1)))
    bar.set_ticks([0, 0.5, 1], labels=["0", "0.5", "≥ 1"])
    bar.set_label("Relative to the row's median distance to other classes", fontsize=9)
    bar.ax.invert_yaxis()

    present = len(split.labels.unique())
    which = f"{len(groups)}" if len(groups) == present else f"{len(groups)} of the {present:,}"
    measure = type(predictor.measure).__name__
    figure.suptitle(f"{measure} distances: {len(sample)} sequences of {which} classes")
    return figure


def _sample(split: SequenceSet, measure: Measure) -> list[np.ndarray]:
    """Choose the classes to show, and give the positions of the chosen members of each."""
    most = _MOST_SEQUENCES if isinstance(measure, CompiledMeasure) else _MOST_WITHOUT_KERNEL
    most = max(4, min(most, int(_MOST_FRAMES / split.lengths.double().mean())))
    labels = split.labels.numpy()
    present = np.unique(labels)
    chosen = present[evenly(len(present), max(2, min(_MOST_CLASSES, most // 4)))]
    groups = [np.flatnonzero(labels == label) for label in chosen]
    return [members[evenly(len(members), most // len(chosen))] for members in groups]


def _relative(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Divide each row by its median distance to other classes or, if none, to its own."""
    others = (labels[:, None] != labels) | (labels == labels[0]).all()
    units = np.array([np.median(row[mask]) for row, mask in zip(distances, others, strict=True)])
    return distances / np.where(units > 0, units, 1)[:, None]
