"""The pictures of a run, drawn from its latest validation or test."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from lightning_rvsml import plots
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.plain import PlainDistance
from lightning_rvsml.plots.canvas import literal
from lightning_rvsml.plots.distances import split_distances
from lightning_rvsml.retrieval.evaluation import Outcome
from lightning_rvsml.streams.model import StreamRVSML
from lightning_rvsml.streams.plot import segments
from lightning_rvsml.streams.scoring import StreamOutcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_FRAMES = 5000  # beyond that, the plans and matrices of even a few sequences take long


def run_figures(
    model: SequenceModel, held_out: SequenceSet, *, ids: bool = True
) -> dict[str, "Figure"]:
    """The figures that apply to a fitted model, by name.

    They are "alignment", "virtual_alignment", "class_distances" and "confusion_matrix". Only a
    small sample is encoded, taken from the data last scored, or else from `held_out`. A stream
    model has one, "segments", once it has been scored. Its title is the id, if `ids` are allowed.
    """
    if isinstance(model, StreamRVSML):
        found = model.last_segments
        return {"segments": _segments(model, found, ids)} if found else {}
    outcome = model.last_outcome
    split = outcome.queries if outcome else held_out
    drawings: dict[str, Callable[[], Figure | None]] = {}
    if split.lengths.median() <= _MOST_FRAMES:
        if not model.encodes_scores:
            drawings["alignment"] = lambda: _alignment(model, split, outcome)
            drawings["virtual_alignment"] = lambda: _virtual_alignment(model, split)
        drawings["class_distances"] = lambda: split_distances(model, split)
    if outcome:
        drawings["confusion_matrix"] = lambda: _confusion_matrix(outcome)
    figures = {}
    for name, draw in drawings.items():
        try:
            if (figure := draw()) is not None:
                figures[name] = figure
        except InputError as error:  # such as a pair that max_run forbids; not worth the run
            warnings.warn(f"The figure {name} is left out. {error}", stacklevel=2)
    return figures


def _segments(model: SequenceModel, outcome: StreamOutcome, ids: bool) -> "Figure":
    split = outcome.recordings
    i = split.typical(torch.arange(len(split)))
    frames, rows = (
        split.source[int(split.rows[i])],
        {"True": outcome.true[i], "Found": outcome.found[i]},
    )
    name = split.ids[i] if ids else int(split.rows[i])
    return segments(frames.numpy(), rows, outcome.times[i], model.feature_names, name)


def _alignment(model: SequenceModel, split: SequenceSet, outcome: Outcome | None) -> "Figure":
    """A sequence with its nearest neighbour or, before any scoring, with another of its class."""
    if outcome:
        query = split.typical(outcome.report.indices)
        other = int(outcome.report.neighbors[outcome.report.indices == query][0, 0])
        others, relation = outcome.gallery, "its nearest training sequence"
    else:
        query = split.typical(torch.arange(len(split)))
        alike = (split.labels == split.labels[query]).nonzero()[:, 0].tolist()
        other = next((member for member in alike if member != query), (query + 1) % len(split))
        others, relation = split, "another"
    x, y = (model.encode(one.sequences)[0] for one in (split[query], others[other]))
    figure = plots.alignment(x, y, measure=model.measure)
    (x_name,), x_style = literal([split.classes[int(split.labels[query])]])
    (y_name,), style = literal([others.classes[int(others.labels[other])]])
    style["fontfamily"] += x_style["fontfamily"]
    space = "" if isinstance(model, PlainDistance) else " in the learned space"
    pair = f"x: a sequence of class {x_name}; y: {relation}, of class {y_name}"
    figure.suptitle(f"{figure.get_suptitle()}{space}\n{pair}", fontsize=10, **style)
    return figure


def _virtual_alignment(model: SequenceModel, split: SequenceSet) -> "Figure | None":
    trained = model.as_predictor().state.classes
    learned = {str(label): label for label in model.classes if label in trained}
    members = torch.tensor([str(label) in learned for label in split.classes])[
        split.labels
    ].nonzero()
    if model.as_predictor().state.bank is None or not len(members):
        return None
    query = split.typical(members[:, 0])
    label = learned[str(split.classes[int(split.labels[query])])]
    return plots.virtual_alignment(model, split[query].sequences[0], label)


def _confusion_matrix(outcome: Outcome) -> "Figure":
    sides = outcome.report.labels, outcome.report.predicted
    labels, predicted, classes = (
        [outcome.gallery.classes[i] for i in side.tolist()]
        for side in (*sides, torch.cat(sides).unique())
    )
    return plots.confusion_matrix(labels, predicted, classes=classes)
