"""Two sequences and the plan between them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import as_sequence
from lightning_rvsml.data.readers.matching import matched_sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    draw_curves,
    draw_plan,
    dress,
    evenly,
    new_figure,
    to_numpy,
)
from lightning_rvsml.plots.spectrograms import draw_sounds

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_LINKS = 80  # from each side


def alignment(x: Any, y: Any, *, measure: Measure = DTW()) -> "Figure":
    """Draw the plan between two sequences, the frames that it matches, and y warped onto x.

    The plan uses every feature. The curves show sequences of several features along their first
    principal component.

    Examples:
        >>> alignment([0, 1, 2], [0, 0, 1, 3]).get_suptitle()
        'DTW distance 1'
    """
    if not isinstance(measure, Measure):
        raise InputError(f"measure must be an object such as DTW(), not {measure!r}.")
    x, y = matched_sequences(x=x, y=y)
    first, second = as_sequence(x, name="x").frames, as_sequence(y, name="y").frames
    return alignment_figure(first, second, measure)


def alignment_figure(
    first: Tensor, second: Tensor, measure: Measure, sounds: tuple[Tensor, Tensor] | None = None
) -> "Figure":
    """Draw what `alignment` does. The waveforms behind the frames replace the curves."""
    with torch.no_grad():
        aligned = measure.align(first, second)
    plan = to_numpy(aligned.plan)
    x_curve, y_curve = main_curves(to_numpy(first), to_numpy(second))
    quantity = "Value" if first.shape[1] == 1 else "Main component"

    figure = new_figure(10, 4.6)
    figure.suptitle(f"{type(measure).__name__} distance {float(aligned.cost):.4g}")
    lower = "warped" if sounds is None else "links"
    panels = figure.subplot_mosaic([["plan", "links"], ["plan", lower]], width_ratios=[2, 3])
    draw_plan(panels["plan"], plan.T)
    dress(panels["plan"], "The plan", x="Frame of x", y="Frame of y")
    if sounds is not None:
        draw_sounds(panels["links"], *sounds)
        panels["links"].set_title("x above y, matched by plain DTW", loc="left", fontsize=10)
        return figure
    draw_links(panels["links"], x_curve, y_curve, plan)
    dress(panels["links"], "Matched frames", y=quantity)

    warped = panels["warped"]
    draw_curves(warped, x_curve, color=BLUE, label="x")
    draw_curves(warped, warp(y_curve[:, None], plan)[:, 0], color=ORANGE, label="y")
    dress(warped, "y warped onto x", x="Frame", y=quantity)
    warped.sharex(panels["links"])
    warped.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    return figure


def warp(values: np.ndarray, plan: np.ndarray) -> np.ndarray:
    """Average the (columns, features) `values` by each row of a plan; NaN for an empty row."""
    mass = plan.sum(1, keepdims=True)
    return plan @ values / np.where(mass > 0, mass, np.nan)


def main_curves(*sequences: np.ndarray) -> list[np.ndarray]:
    """Project (frames, features) sequences onto the first principal component of all."""
    frames = np.concatenate(sequences)
    if frames.shape[1] > 1:
        frames -= frames.mean(0)
        frames = frames @ np.linalg.svd(frames, full_matrices=False)[2][:1].T
    return np.split(frames[:, 0], np.cumsum([len(one) for one in sequences[:-1]]))


def draw_links(axes: "Axes", x: np.ndarray, y: np.ndarray, plan: np.ndarray) -> None:
    """Draw x above y, with a line from each frame to its strongest match."""
    from matplotlib.collections import LineCollection

    x = x - x.min() + y.max() + (0.15 * (np.ptp(x) + np.ptp(y)) or 1)
    pairs = {(i, plan[i].argmax()) for i in evenly(len(x), _MOST_LINKS)}
    pairs |= {(plan[:, j].argmax(), j) for j in evenly(len(y), _MOST_LINKS)}
    links = [[(i, x[i]), (j, y[j])] for i, j in sorted(pairs) if plan[i, j] > 0]
    axes.add_collection(LineCollection(links, colors=GREY, linewidths=0.7))
    draw_curves(axes, x, color=BLUE)
    draw_curves(axes, y, color=ORANGE)
    axes.set_yticks([])
