"""What the figures share: the page, plans as images, and users' labels as literal text."""

import io
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.labels import Label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#1f6fb2", "#e07b1a", "#b5b5b5"

_LONGEST_LABEL = 28
_PLAN_CELLS = 250  # a side; more would be smaller than pixels, and a thin path would fade
_FONT = "DejaVu Sans"  # comes with matplotlib


def new_figure(width: float, height: float) -> "Figure":
    """Make a figure of this size in inches, without pyplot."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=120, layout="constrained")


def to_numpy(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()


def evenly(total: int, wanted: int) -> np.ndarray:
    """Give up to `wanted` positions, spread evenly over `range(total)`."""
    return np.linspace(0, total - 1, min(total, wanted)).round().astype(np.int64)


def dress(axes: "Axes", title: str, *, x: str = "", y: str = "") -> None:
    """Set the title and axis labels of a panel whose horizontal axis counts frames."""
    from matplotlib.ticker import MaxNLocator

    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)


def draw_curves(axes: "Axes", values: np.ndarray, **style: Any) -> None:
    """Draw (frames,) or (frames, curves) values. A single frame is drawn as a dot."""
    axes.plot(values, marker="o" if len(values) == 1 else "", **style)


def draw_plan(axes: "Axes", plan: np.ndarray) -> None:
    """Draw a (rows, columns) plan, with rows going up. Darker cells hold more mass."""
    from matplotlib.ticker import MaxNLocator

    rows, columns = plan.shape
    cells = [min(rows, _PLAN_CELLS), min(columns, _PLAN_CELLS)]
    shown = torch.nn.functional.adaptive_max_pool2d(torch.from_numpy(plan)[None], cells)[0]
    axes.imshow(
        shown.numpy(),
        cmap="Blues",
        vmin=0,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, columns - 0.5, -0.5, rows - 0.5),
    )
    axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def literal(labels: Sequence[Label]) -> tuple[list[str], dict[str, Any]]:
    """Give labels as short lines, and the text options that draw them literally.

    A character that no installed font has is spelled as its code point, since empty boxes would
    make different labels look the same.
    """
    lines = [" ".join(str(label).split()) for label in labels]
    fonts = {character: _font_with(character) for character in sorted(set("".join(lines)))}
    texts = [
        _shorten("".join(c if fonts[c] else f"\\u{ord(c):04x}" for c in line)) for line in lines
    ]
    uses = Counter(texts)
    texts = [text if uses[text] == 1 else f"{text} ({i + 1})" for i, text in enumerate(texts)]
    families = list(dict.fromkeys([_FONT, *filter(None, fonts.values())]))
    return texts, {"parse_math": False, "usetex": False, "fontfamily": families}


def name_classes(
    axes: "Axes", positions: np.ndarray, labels: Sequence[Label], *, inches: float, rows: bool
) -> None:
    """Put class names under a square matrix that is `inches` wide and, with `rows`, beside it."""
    texts, style = literal(labels)
    size = style["fontsize"] = font_size(len(labels), inches)
    fits_across = max(map(len, texts)) * size * 0.7 < 72 * inches / len(texts)
    axes.set_xticks(positions, texts, rotation=0 if fits_across else 90, **style)
    axes.set_yticks(positions if rows else [], texts if rows else [], **style)
    axes.tick_params(length=0)


def label_inches(labels: Sequence[Label], inches: float) -> float:
    """Estimate the inches that `name_classes` needs beside the matrix."""
    return max(map(len, literal(labels)[0])) * font_size(len(labels), inches) * 0.65 / 72


def font_size(classes: int, inches: float) -> float:
    return min(10.0, 0.8 * 72 * inches / classes)


def _shorten(text: str) -> str:
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


@cache
def _font_with(character: str) -> str | None:
    if not character.isprintable():
        return None
    return next((name for name in _families() if ord(character) in _characters(name)), None)


@cache
def _families() -> list[str]:
    from matplotlib.font_manager import fontManager

    regular = {f.name for f in fontManager.ttflist if f.style == "normal" and f.weight == 400}
    # "Last Resort" claims every character, and draws boxes.
    return [_FONT, *sorted(name for name in regular if "lastresort" not in _squeezed(name))]


def _squeezed(name: str) -> str:
    return name.lower().replace(" ", "")


@cache
def _characters(family: str) -> frozenset[int]:
    from matplotlib.font_manager import FontProperties, findfont, get_font

    return frozenset(get_font(findfont(FontProperties(family=[family]))).get_charmap())


def as_png(figure: "Figure") -> bytes:
    """Render a figure as the content of a PNG file."""
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()
