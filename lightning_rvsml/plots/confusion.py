"""Which classes are taken for which."""

from collections import Counter
from collections.abc import Sized
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, as_labels, class_indices, sorted_classes
from lightning_rvsml.plots.canvas import font_size, label_inches, name_classes, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES = 100
_PALEST = 0.2  # so that one mistake in a thousand still shows


def confusion_matrix(labels: Any, predicted: Any, *, classes: Any = None) -> "Figure":
    """Draw the counts of true against predicted labels: blue where right, red where wrong.

    A darker cell holds more of its row. Of more than 100 classes, the 100 with a part in the most
    mistakes are shown.

    Args:
        labels: The true label of each sequence.
        predicted: The predicted label of each.
        classes: Every label, in the order to draw them. By default those that occur, sorted.

    Examples:
        >>> figure = confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
        >>> figure.get_suptitle()
        '2 of 3 right (66.7%)'
    """
    from matplotlib import colormaps

    labels = _listed(labels, "labels")
    predicted = as_labels(predicted, len(labels), name="predicted")
    classes = _ordered(labels + predicted, classes)
    rows, columns = (class_indices(side, classes).numpy() for side in (labels, predicted))
    wrong = rows != columns
    mistakes = np.bincount(np.append(rows[wrong], columns[wrong]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    pairs = Counter(zip(rows.tolist(), columns.tolist(), strict=True))
    counts = np.array([[pairs[row, column] for column in shown] for row in shown])
    shares = counts / np.bincount(rows, minlength=len(classes))[shown, None].clip(min=1)

    depth = _PALEST + (0.9 - _PALEST) * shares
    diagonal = np.eye(len(shown), dtype=bool)[..., None]
    colors = np.where(diagonal, colormaps["Blues"](depth), colormaps["Reds"](depth))
    colors[counts == 0] = 1

    names = [classes[i] for i in shown]
    side = float(np.interp(len(shown), [2, 10, _MOST_CLASSES], [3, 4.5, 12]))
    page = side + label_inches(names, side) + 0.8
    figure = new_figure(page, page + 0.2)
    axes = figure.subplots()
    axes.imshow(colors, interpolation="nearest")
    name_classes(axes, np.arange(len(shown)), names, inches=side, rows=True)
    axes.set(xlabel="Predicted", ylabel="True")
    borders = np.arange(len(shown) - 1) + 0.5
    for draw in (axes.hlines, axes.vlines):
        draw(borders, -0.5, len(shown) - 0.5, color="0.9", linewidth=0.5)
    size = font_size(len(shown), side * min(1, 1.7 / len(str(counts.max()))))
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if shares[row, column] > 0.5 else "black"
        style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "in_layout": False}
        axes.text(column, row, str(counts[row, column]), color=color, fontsize=size, **style)

    title = f"{(~wrong).sum():,} of {len(wrong):,} right ({1 - wrong.mean():.1%})"
    if len(shown) < len(classes):
        title += f"; the {len(shown)} most confused of {len(classes):,} classes"
    figure.suptitle(title)
    return figure


def _listed(values: Any, name: str) -> list[Label]:
    if not isinstance(values, Sized) or not len(values):
        raise InputError(f"{name} must be a list with at least one label, not {values!r}.")
    return as_labels(values, len(values), name=name)


def _ordered(occurring: list[Label], classes: Any) -> list[Label]:
    if classes is None:
        return sorted_classes(occurring)
    ordered = list(dict.fromkeys(_listed(classes, "classes")))
    if missing := sorted_classes(set(occurring) - set(ordered)):
        raise InputError(
            f"The label {missing[0]!r} is not in classes. List every label there, or leave it out."
        )
    return ordered
