"""Pictures of sound."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.sound import HOP, mel_decibels
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.plots.canvas import GREY, evenly, literal, new_figure
from lightning_rvsml.retrieval.predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BANDS, _DECIBELS, _MOST_SECONDS = 64, 60, 30
_MOST_CLASSES, _EXAMPLES, _LINKS = 8, 3, 30
_STEP = HOP / SAMPLE_RATE


def spectrograms(split: SequenceSet) -> "Figure":
    """Draw a few waveforms of each class, with a column for each class."""
    present = split.labels.unique()
    classes = present[evenly(len(present), _MOST_CLASSES)]
    figure = new_figure(max(2.2 * len(classes), 5) + 0.6, 1.3 * _EXAMPLES + 1)
    panels = figure.subplots(_EXAMPLES, len(classes), sharex="col", squeeze=False)
    titles, style = literal([split.classes[i] for i in classes.tolist()])
    for column, label, title in zip(panels.T, classes, titles, strict=True):
        members = torch.nonzero(split.labels == label)[:, 0]
        waves = split.take(members[evenly(len(members), _EXAMPLES)]).sequences
        for axes, wave in zip(column, waves, strict=False):
            _draw(axes, _levels(wave), 0)
        for axes in column[len(waves) :]:
            axes.set_axis_off()
        column[0].set_title(title, fontsize=10, **style)
        column[0].set_xlim(0, min(int(waves.lengths.max()) / SAMPLE_RATE, _MOST_SECONDS))
        column[len(waves) - 1].set_xlabel("Seconds")
        column[len(waves) - 1].tick_params(labelbottom=True)
    some = f"; {len(classes)} of {len(present):,} classes" * (len(classes) < len(present))
    figure.suptitle(f"Mel spectrograms up to 8 kHz, of up to {_EXAMPLES} clips of each class{some}")
    return figure


def draw_sounds(axes: "Axes", upper: Tensor, lower: Tensor) -> None:
    """Draw two waveforms' spectrograms, with lines between the moments that plain DTW matches."""
    x, y = _levels(upper), _levels(lower)
    _draw(axes, x, 1.3)
    _draw(axes, y, 0)
    matches = np.asarray(DTW().align(x, y).plan).argmax(1)
    rows = evenly(len(x), _LINKS)
    axes.plot(_STEP * np.stack([rows, matches[rows]]), [1.3, 1], color=GREY, linewidth=0.7)
    axes.set(xlim=(0, _STEP * max(len(x), len(y))), ylim=(0, 2.3), xlabel="Seconds")
    axes.spines[["top", "right", "left"]].set_visible(False)


def has_sounds(predictor: Predictor, *sets: SequenceSet) -> bool:
    """Tell whether the sets' frames were made of waveforms that are still at hand."""
    return predictor.schema.takes_sound and all(one.raw is not None for one in sets)


def waveform_of(split: SequenceSet, member: int) -> Tensor:
    """Give the raw input behind a member's frames."""
    assert split.raw is not None
    return split.raw[int(split.rows[member])]


def _levels(wave: Tensor) -> np.ndarray:
    levels = mel_decibels(wave[: _MOST_SECONDS * SAMPLE_RATE, 0].float(), _BANDS, _DECIBELS)
    return (levels - levels.max()).numpy()


def _draw(axes: "Axes", levels: np.ndarray, bottom: float) -> None:
    extent = (0, _STEP * len(levels), bottom, bottom + 1)
    axes.imshow(levels.T, "magma", origin="lower", aspect="auto", extent=extent, vmin=-_DECIBELS)
    axes.set_yticks([])
