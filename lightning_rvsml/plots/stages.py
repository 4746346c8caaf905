"""A sequence against the virtual sequence that a model pulls it towards."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, as_labels
from lightning_rvsml.core.sequences import Sequences, as_sequence
from lightning_rvsml.data.queries import read_queries
from lightning_rvsml.data.readers.dataframes import has_names
from lightning_rvsml.data.readers.formats import are_audio_paths
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.plots.alignments import warp
from lightning_rvsml.plots.canvas import (
    GREY,
    draw_curves,
    draw_plan,
    dress,
    evenly,
    literal,
    new_figure,
    to_numpy,
)
from lightning_rvsml.plots.fitted import predictor_of
from lightning_rvsml.retrieval.bank import Bank, UnitBank, align_to_bank
from lightning_rvsml.retrieval.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_INPUTS = 16
_MOST_RIVALS = 40
_MOST_COORDINATES = 4
_COLORS = ("blue", "orange", "green", "red", "purple", "brown", "pink", "olive", "cyan")


def virtual_alignment(model: Any, x: Any, label: Any) -> "Figure":
    """Draw a sequence, its encoding, and the plan that aligns it with a virtual sequence.

    Args:
        model: A fitted model that has virtual sequences.
        x: One sequence, (frames, features).
        label: The class. If it has several virtual sequences, the nearest is used.
    """
    predictor = predictor_of(model)
    if not has_stages(predictor):
        raise InputError(
            f"{type(model).__name__} has no virtual sequences. Use plots.alignment for two "
            "sequences, or fit LinearRVSML or DeepRVSML."
        )
    [label], classes = as_labels([label], 1, name="label"), predictor.gallery.classes
    drawn = [one for one in classes if one in predictor.schema.classes]
    if label not in drawn:
        known = ", ".join(map(repr, drawn[:10])) + ", ..." * (len(drawn) > 10)
        lack = "virtual sequence for the enrolled" if label in classes else "class"
        raise InputError(f"The model has no {lack} {label!r}. Use one of its classes: {known}.")
    given = [x] if has_names([x]) or are_audio_paths([x]) else as_sequence(x, name="x")
    return stages_figure(predictor, read_queries(predictor.schema, given, "x"), label)


def has_stages(predictor: Predictor) -> bool:
    """Tell whether a predictor has virtual sequences that frames can be aligned with."""
    return predictor.bank is not None and not predictor.embedder.encoder.gives_scores


def stages_figure(predictor: Predictor, sequence: Sequences, label: Label) -> "Figure":
    """Draw `virtual_alignment` for one raw sequence and a class that was trained on."""
    bank = predictor.bank
    assert bank is not None
    with torch.no_grad():
        inputs = to_numpy(predictor.embedder.normalize(sequence).frames)
        encoded = predictor.embedder.encode_all(sequence).to(sequence.frames.dtype)
        candidates = (bank.classes == predictor.schema.classes.index(label)).nonzero()[:, 0]
        which, distance, plan = _nearest(predictor.measure, bank, encoded, candidates)

    figure = new_figure(9, 6.4)
    (name,), style = literal([label])
    title = f"Class {name}: {type(predictor.measure).__name__} distance {distance:.4g}"
    figure.suptitle(f"{title} to its virtual sequence", **style)
    top, middle, bottom = figure.subplots(3, height_ratios=[3, 4, 2])
    shown = inputs[:, evenly(inputs.shape[1], _MOST_INPUTS)]
    draw_curves(top, shown, color="0.35", linewidth=0.8, alpha=0.7)
    dress(top, f"The input, normalised: {_some(shown.shape[1], inputs.shape[1], 'feature')}")
    top.set_xlim(-0.5, len(inputs) - 0.5)
    middle.set_xlim(-0.5, len(plan) - 0.5)

    if isinstance(bank, UnitBank):
        _draw_stages(top, middle, to_numpy(encoded.frames), which * bank.width, plan)
    else:
        _draw_targets(middle, to_numpy(encoded.frames), to_numpy(bank.sequences()[which]), plan)

    draw_plan(bottom, plan.T)
    frame = "Frame" if len(plan) == len(inputs) else "Encoded frame"
    dress(bottom, "The plan", x=frame, y="Stage" if isinstance(bank, UnitBank) else "Element")
    if isinstance(bank, UnitBank) and bank.width <= len(_COLORS):
        bottom.set_yticks(range(bank.width))
        for stage, tick in enumerate(bottom.get_yticklabels()):  # these serve as the legend
            tick.set(color=_color(stage), fontweight="bold", fontsize=min(10, 64 / bank.width))
    return figure


def _color(index: int) -> str:
    return f"tab:{_COLORS[index % len(_COLORS)]}"


def _some(shown: int, total: int, noun: str) -> str:
    return f"{shown} of " * (shown < total) + f"{total} {noun}" + "s" * (total > 1)


def _nearest(
    measure: Measure, bank: Bank, encoded: Sequences, candidates: Tensor
) -> tuple[int, float, np.ndarray]:
    """Find the nearest of the candidate virtual sequences, the distance to it, and the plan."""
    found = []
    for which in candidates.tolist():
        costs, plans = align_to_bank(measure, bank, encoded, torch.tensor([which]))
        plan = to_numpy(plans.weights[:, : bank.lengths[which]])
        found.append((which, float((plans.weights * costs).sum()), plan))
    return min(found, key=lambda trial: trial[1])


def _draw_stages(
    top: "Axes", middle: "Axes", encoded: np.ndarray, first: int, plan: np.ndarray
) -> None:
    """Draw the encoding against unit vectors: each stage's coordinate should rise during it."""
    frames, stages = plan.shape
    own = np.arange(first, first + stages)
    rivals = np.delete(encoded, own, axis=1)
    strongest = rivals[:, np.argsort(-rivals.max(0))[:_MOST_RIVALS]]
    draw_curves(middle, strongest, color=GREY, linewidth=0.6)
    for stage, coordinate in enumerate(own):
        draw_curves(middle, encoded[:, coordinate], color=_color(stage), linewidth=2.2)

    stage_of = plan.argmax(1)
    starts = np.flatnonzero(np.diff(stage_of, prepend=-1))
    for axes in (top, middle):
        # By fractions of the whole, since the encoder may have changed the length.
        edges = np.interp([*starts, frames], [0, frames], axes.get_xlim())
        for stage, left, right in zip(stage_of[starts], edges, edges[1:], strict=False):
            axes.axvspan(left, right, color=_color(stage), alpha=0.13, linewidth=0)
    dress(middle, "The encoding: a curve for each stage of this class; other classes in grey")


def _draw_targets(axes: "Axes", encoded: np.ndarray, virtual: np.ndarray, plan: np.ndarray) -> None:
    """Draw the encoding against a virtual sequence, in the coordinates where it moves most."""
    movement = virtual.var(0) if len(virtual) > 1 else np.abs(virtual[0])
    chosen = np.argsort(-movement, kind="stable")[:_MOST_COORDINATES]
    targets = warp(virtual[:, chosen], plan)
    for i, coordinate in enumerate(chosen):
        draw_curves(axes, encoded[:, coordinate], color=_color(i), linewidth=2)
        draw_curves(axes, targets[:, i], color=_color(i), linewidth=1.2, linestyle="--")
    coordinates = _some(len(chosen), encoded.shape[1], "coordinate")
    dress(axes, f"The encoding, and dashed the virtual sequence warped onto it: {coordinates}")
