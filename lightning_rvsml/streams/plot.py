"""The figures of a stream model's evaluation."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from lightning_rvsml.core.events import Span, Times, border_times
from lightning_rvsml.plots.canvas import evenly, literal, new_figure
from lightning_rvsml.streams.alarms import Errors
from lightning_rvsml.streams.scoring import StreamEvaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SIGNALS, _MOST_POINTS, _MOST_EVENTS = 6, 4000, 30


def figures_of(
    evaluation: StreamEvaluation, feature_names: list[str] | None, *, ids: bool
) -> dict[str, "Figure"]:
    """Draw a typical recording and, if there is background, the misses against false alarms."""
    recordings = evaluation.queries
    i = recordings.typical(torch.arange(len(recordings)))
    frames, name = recordings[i].sequences.frames.numpy(), int(recordings.rows[i])
    rows = {"True": evaluation.true[i], "Found": evaluation.found[i]}
    title = recordings.ids[i] if ids else name
    figures = {"segments": segments(frames, rows, evaluation.times[i], feature_names, title)}
    errors = evaluation.total_errors()
    if errors.background and errors.events:
        figures["false_alarms"] = tradeoff(errors, evaluation.frames_per_hour, evaluation.price)
    return figures


def tradeoff(errors: Errors, frames_per_hour: float | None, price: float) -> "Figure":
    """Draw the misses against the false alarms over all prices, and mark the model's `price`."""
    rates, unit = errors.rates(frames_per_hour)
    missed, figure = 100 * errors.misses / errors.events, new_figure(6, 4.2)
    axes = figure.subplots()
    axes.plot(rates[1:], missed[1:], ".-", color="0.25", label="Other prices", clip_on=False)
    axes.plot(rates[0], missed[0], "o", color="C3", label=f"Price {price:.3g}", clip_on=False)
    axes.set_xscale("symlog", linthresh=rates[rates > 0].min(initial=rates.max() or 1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlim=(0, None), ylim=(0, 100), ylabel="Missed events, %")
    axes.set_xlabel(f"False alarms per {unit} of background")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def segments(
    frames: np.ndarray,
    rows: Mapping[str, Sequence[Span]],
    times: Times | None,
    feature_names: list[str] | None,
    name: object,
) -> "Figure":
    """Draw a (frames, features) recording above `rows`, the first events under each title."""
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    stop = min(
        [len(frames), *(own[_MOST_EVENTS][0] for own in rows.values() if own[_MOST_EVENTS:])]
    )
    shown = {title: [s for s in own if s[0] < stop] for title, own in rows.items()}
    labels = list(dict.fromkeys(label for own in shown.values() for *_, label in own))
    palette = colormaps["tab10" if len(labels) <= 10 else "tab20"]
    colors = {label: palette(i % palette.N) for i, label in enumerate(labels)}
    figure = new_figure(11, 5.2)
    signals, bars = figure.subplots(2, sharex=True, height_ratios=[3, 1])

    def place(positions: Sequence[int] | np.ndarray) -> np.ndarray:
        if times is None:
            return np.asarray(positions)
        since = border_times(times, np.asarray(positions, int)) - times[0]
        return since / np.timedelta64(1, "s") if since.dtype.kind == "m" else since

    points = evenly(stop, _MOST_POINTS)
    values = frames[points].astype(float)
    chosen = np.sort(np.argsort(-values.std(0))[:_MOST_SIGNALS])
    for level, column in enumerate(values[:, chosen].T):
        scaled = (column - column.mean()) / (np.ptp(column) or 1)
        signals.plot(place(points), scaled - level, color="0.25", linewidth=0.8)
    names, style = literal([feature_names[i] if feature_names else i for i in chosen.tolist()])
    signals.set_yticks(-np.arange(len(chosen)), names, **style)
    for level, own in enumerate(shown.values()):
        for start, end, label in own:
            left, right = place([start, min(end, stop)])
            bars.barh(-level, right - left, left=left, color=colors[label], edgecolor="white")
    bars.set_yticks(-np.arange(len(shown)), list(shown))
    bars.set(xlim=place([0, max(stop, 1)]), ylim=(0.5 - len(shown), 0.5))
    unit = "Frame" if times is None else "Seconds" if times.dtype.kind in "mM" else "Time"
    bars.set_xlabel(unit + " since the start" * (times is not None))
    texts, style = literal(labels)
    if labels:
        handles = [Patch(color=colors[label]) for label in labels]
        legend = figure.legend(handles, texts, loc="outside lower center", ncols=6, frameon=False)
        for text in legend.get_texts():
            text.set(**style)
    (title,), style = literal([str(name)])
    signals.set_title(f"Recording {title}", loc="left", **style)
    for axes in (signals, bars):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
