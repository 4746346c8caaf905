"""The pictures of a run, drawn from its latest validation or test."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch

from lightning_rvsml import plots
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.plots.alignments import alignment_figure
from lightning_rvsml.plots.canvas import literal
from lightning_rvsml.plots.distances import set_distances
from lightning_rvsml.plots.fitted import learns
from lightning_rvsml.plots.spectrograms import has_sounds, waveform_of
from lightning_rvsml.plots.stages import has_stages, stages_figure
from lightning_rvsml.retrieval.evaluation import Evaluation
from lightning_rvsml.retrieval.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_FRAMES = 5000  # beyond that, the plans and matrices of even a few sequences take long


def run_figures(
    predictor: Predictor, evaluation: Evaluation | None, examples: SequenceSet | None
) -> dict[str, "Figure"]:
    """Draw the figures that apply to a predictor, by name.

    They are "alignment", "virtual_alignment", "class_distances" and "confusion_matrix". Only a
    small sample is encoded: of the queries of `evaluation`, or else of `examples` or the gallery.
    """
    if examples and not evaluation:
        examples = predictor.schema.set_through_front(examples)
    split = evaluation.queries if evaluation else examples or predictor.gallery.stored()
    drawings: dict[str, Callable[[], Figure | None]] = {}
    if split.lengths.median() <= _MOST_FRAMES:
        if not predictor.embedder.encoder.gives_scores:
            drawings["alignment"] = lambda: _alignment(predictor, split, evaluation)
        if has_stages(predictor):
            drawings["virtual_alignment"] = lambda: _virtual_alignment(predictor, split)
        drawings["class_distances"] = lambda: set_distances(predictor, split)
    if evaluation:
        drawings["confusion_matrix"] = lambda: confusion_of([evaluation])
    figures = {}
    for name, draw in drawings.items():
        try:
            if (figure := draw()) is not None:
                figures[name] = figure
        except InputError as error:  # such as a pair that max_run forbids; the run goes on
            warnings.warn(f"The figure {name} is left out. {error}", stacklevel=2)
    return figures


def _alignment(predictor: Predictor, split: SequenceSet, evaluation: Evaluation | None) -> "Figure":
    """Draw a sequence with its nearest neighbour or, unscored, with another of its class."""
    if evaluation:
        query = split.typical(evaluation.indices)
        other = int(evaluation.neighbors[evaluation.indices == query][0, 0])
        others, relation = evaluation.gallery, "its nearest training sequence"
    else:
        query = split.typical(torch.arange(len(split)))
        alike = (split.labels == split.labels[query]).nonzero()[:, 0].tolist()
        other = next((member for member in alike if member != query), (query + 1) % len(split))
        others, relation = split, "another"
    x, y = (
        predictor.embedder.encode_all(one.sequences)[0] for one in (split[query], others[other])
    )
    sounds = None
    if has_sounds(predictor, split, others):
        sounds = waveform_of(split, query), waveform_of(others, other)
    figure = alignment_figure(x, y, predictor.measure, sounds)
    (x_name,), x_style = literal([split.classes[int(split.labels[query])]])
    (y_name,), style = literal([others.classes[int(others.labels[other])]])
    style["fontfamily"] += x_style["fontfamily"]
    space = " in the learned space" * learns(predictor)
    pair = f"x: a sequence of class {x_name}; y: {relation}, of class {y_name}"
    figure.suptitle(f"{figure.get_suptitle()}{space}\n{pair}", fontsize=10, **style)
    return figure


def _virtual_alignment(predictor: Predictor, split: SequenceSet) -> "Figure | None":
    learned = {str(c): c for c in predictor.gallery.classes if c in predictor.schema.classes}
    members = torch.tensor([str(c) in learned for c in split.classes])[split.labels].nonzero()
    if not len(members):
        return None
    query = split.typical(members[:, 0])
    label = learned[str(split.classes[int(split.labels[query])])]
    return stages_figure(predictor, split[query].sequences, label)


def confusion_of(evaluations: Sequence[Evaluation]) -> "Figure":
    """Draw one confusion matrix for evaluations that have the same classes, such as folds."""
    sides = [
        torch.cat([vars(one)[name] for one in evaluations]) for name in ("labels", "predicted")
    ]
    labels, predicted, classes = (
        [evaluations[0].gallery.classes[i] for i in side.tolist()]
        for side in (*sides, torch.cat(sides).unique())
    )
    return plots.confusion_matrix(labels, predicted, classes=classes)
