"""The pictures of a run, drawn from its latest validation or test."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from lightning.pytorch.trainer.states import TrainerFn

from lightning_rvsml import plots
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.split import Split
from lightning_rvsml.errors import InputError
from lightning_rvsml.evaluation import Report
from lightning_rvsml.labels import Label
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.plain import PlainDistance
from lightning_rvsml.plots.canvas import literal
from lightning_rvsml.plots.distances import split_distances

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_FRAMES = 5000  # beyond that, the plans and matrices of even a few sequences take long


@dataclass(frozen=True)
class Outcome:
    """A report, with the data that its indices point into."""

    report: Report
    queries: Split
    gallery: Split
    classes: list[Label]  # of the report and the queries
    gallery_classes: list[Label]


def latest_outcome(model: SequenceModel, data: BaseDataModule) -> Outcome | None:
    """The model's latest validation or test, if it was made on this data."""
    report, trainer = model._report, model._trainer
    if report is None:
        return None
    stages = [("test", "gallery"), ("val", "val_gallery")]
    if trainer is not None and trainer.state.fn in (TrainerFn.FITTING, TrainerFn.VALIDATING):
        stages.reverse()
    for name, searched in stages:
        queries = data.splits.get(name)
        if queries is None or report.indices.max() >= len(queries):
            continue
        if torch.equal(queries.labels[report.indices], report.labels):
            if searched in data.splits:
                return Outcome(report, queries, data.splits[searched], data.classes, data.classes)
            # As in SequenceModel._searched_split: classes that only the model has come last.
            spelled = set(map(str, data.classes))
            classes = data.classes + [one for one in model.classes if str(one) not in spelled]
            return Outcome(report, queries, model._stored_gallery(), classes, model.classes)
    return None


def run_figures(model: SequenceModel, data: BaseDataModule) -> dict[str, "Figure"]:
    """The figures that apply to a fitted model and its set-up data, by name.

    They are "alignment", "virtual_alignment", "class_distances" and "confusion_matrix". Only a
    small sample is encoded, taken from the data last scored, or else from held-out data.
    """
    outcome = latest_outcome(model, data)
    held_out = [data.splits[name] for name in ("test", "val", "train") if name in data.splits]
    if not held_out:
        return {}
    split = outcome.queries if outcome else held_out[0]
    drawings: dict[str, Callable[[], Figure | None]] = {}
    if split.lengths.median() <= _MOST_FRAMES:
        if not model._encodes_scores:
            drawings["alignment"] = lambda: _alignment(model, split, data.classes, outcome)
            drawings["virtual_alignment"] = lambda: _virtual_alignment(model, split, data.classes)
        drawings["class_distances"] = lambda: split_distances(model, split, data.classes)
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


def _typical(split: Split, members: torch.Tensor) -> int:
    """The member of median length: chosen blind to how well the model does on it."""
    return int(members[split.lengths[members].argsort(stable=True)[(len(members) - 1) // 2]])


def _alignment(
    model: SequenceModel, split: Split, classes: list[Label], outcome: Outcome | None
) -> "Figure":
    """A sequence with its nearest neighbour or, before any scoring, with another of its class."""
    if outcome:
        query = _typical(split, outcome.report.indices)
        other = int(outcome.report.neighbors[outcome.report.indices == query][0, 0])
        others, other_classes = outcome.gallery, outcome.gallery_classes
        relation = "its nearest training sequence"
    else:
        query = _typical(split, torch.arange(len(split)))
        alike = (split.labels == split.labels[query]).nonzero()[:, 0].tolist()
        other = next((member for member in alike if member != query), (query + 1) % len(split))
        others, other_classes, relation = split, classes, "another"
    x, y = (model.encode(one.sequences)[0] for one in (split[query], others[other]))
    figure = plots.alignment(x, y, measure=model.measure)
    (x_name,), x_style = literal([classes[int(split.labels[query])]])
    (y_name,), style = literal([other_classes[int(others.labels[other])]])
    style["fontfamily"] += x_style["fontfamily"]
    space = "" if isinstance(model, PlainDistance) else " in the learned space"
    pair = f"x: a sequence of class {x_name}; y: {relation}, of class {y_name}"
    figure.suptitle(f"{figure.get_suptitle()}{space}\n{pair}", fontsize=10, **style)
    return figure


def _virtual_alignment(model: SequenceModel, split: Split, classes: list[Label]) -> "Figure | None":
    learned = {str(label): label for label in model.classes}
    members = torch.tensor([str(label) in learned for label in classes])[split.labels].nonzero()
    if model._fitted().bank is None or not len(members):
        return None
    query = _typical(split, members[:, 0])
    label = learned[str(classes[int(split.labels[query])])]
    return plots.virtual_alignment(model, split[query].sequences[0], label)


def _confusion_matrix(outcome: Outcome) -> "Figure":
    sides = outcome.report.labels, outcome.report.predicted
    labels, predicted, classes = (
        [outcome.classes[i] for i in side.tolist()] for side in (*sides, torch.cat(sides).unique())
    )
    return plots.confusion_matrix(labels, predicted, classes=classes)
