"""Lines of numbers separated by white space, which most of the public datasets use."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lightning_rvsml.errors import InputError


def damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path} {problem}. Replace it with a complete, unedited copy.")


def read_lines(path: Path, *, needs_line_end: bool = False) -> list[str]:
    """All lines. `needs_line_end` is for formats where nothing else shows a cut in the last one."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not text.strip():
        raise damaged(path, "is empty")
    lines = text.split("\n")
    if needs_line_end and lines[-1].strip():
        raise damaged(path, f"has no line break after line {len(lines)}, so it may be truncated")
    return lines


def filled(lines: list[str]) -> list[int]:
    """The positions of the lines that are not blank."""
    return [i for i, line in enumerate(lines) if line.strip()]


def parse_rows(
    path: Path, lines: list[str], rows: Sequence[int], width: int, *, allow_nan: bool = False
) -> np.ndarray:
    """The lines at `rows` as a float32 (rows, width) array. An error names the first bad line."""
    table = _parse([lines[row] for row in rows], width, allow_nan)
    if table is not None:
        return table
    while len(rows) > 1:  # bisect, so that the same parser judges and large files stay quick
        head, tail = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        rows = head if _parse([lines[row] for row in head], width, allow_nan) is None else tail
    raise bad_line(path, lines, rows[0], f"{width} finite numbers separated by spaces or tabs")


def bad_line(path: Path, lines: list[str], row: int, expected: str) -> InputError:
    line = lines[row].strip()
    shown = repr(line if len(line) <= 200 else f"{line[:200]}...")
    return damaged(path, f"is truncated or damaged: line {row + 1} is {shown}, not {expected}")


def check_published_size(path: Path, frames: int, published: int) -> None:
    """Catch a cut at a line end in data that is otherwise the published set."""
    if 0.99 * published < frames < published:
        raise damaged(path, f"is truncated: it has {frames:,} frames instead of {published:,}")


def _parse(lines: list[str], width: int, allow_nan: bool) -> np.ndarray | None:
    if not lines:
        return np.empty((0, width), dtype=np.float32)
    try:
        table = np.loadtxt(lines, dtype=np.float32, comments=None, ndmin=2)
    except ValueError:
        return None
    invalid = np.isinf(table) if allow_nan else ~np.isfinite(table)
    return table if table.shape == (len(lines), width) and not invalid.any() else None
