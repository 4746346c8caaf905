"""Lines of numbers separated by white space, which most of the public datasets use."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError


def damaged(path: Path, problem: str) -> InputError:
    return InputError(f"{path} {problem}. Replace it with a complete, unedited copy.")


def read_lines(path: Path, *, needs_line_end: bool = False) -> list[str]:
    """Read all lines. Set `needs_line_end` if nothing else would show a cut in the last one."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not text.strip():
        raise damaged(path, "is empty")
    lines = text.split("\n")
    if needs_line_end and lines[-1].strip():
        raise damaged(path, f"has no line break after line {len(lines)}, so it may be truncated")
    return lines


def filled(lines: list[str]) -> list[int]:
    """Return the positions of the lines that are not blank."""
    return [i for i, line in enumerate(lines) if line.strip()]


def parse_rows(
    path: Path, lines: list[str], rows: Sequence[int], width: int, *, finite: bool = True
) -> np.ndarray:
    """Parse the lines at `rows` as float32 (rows, width). An error names the first bad line."""
    table = _parse([lines[row] for row in rows], width, finite)
    if table is not None:
        return table
    while len(rows) > 1:  # bisect, so that the same parser judges and large files stay quick
        head, tail = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        rows = head if _parse([lines[row] for row in head], width, finite) is None else tail
    numbers = "finite numbers" if finite else "numbers"
    raise bad_line(path, lines, rows[0], f"{width} {numbers} separated by spaces or tabs")


def bad_line(path: Path, lines: list[str], row: int, expected: str) -> InputError:
    line = lines[row].strip()
    shown = repr(line if len(line) <= 200 else f"{line[:200]}...")
    return damaged(path, f"is truncated or damaged: line {row + 1} is {shown}, not {expected}")


def check_published_size(path: Path, frames: int, published: int) -> None:
    """Catch a cut at a line end in data that is otherwise the published set."""
    if 0.99 * published < frames < published:
        raise damaged(path, f"is truncated: it has {frames:,} frames instead of {published:,}")


class Cursor:
    """Walks through a format that announces its counts, skipping blank lines."""

    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, read_lines(path)
        self._rows, self._next = filled(self._lines), 0

    def take(self, count: int) -> list[int]:
        """Consume the next `count` lines, and return their positions."""
        if self._next + count > len(self._rows):
            raise damaged(self._path, "is truncated: it ends before the frames that it announces")
        self._next += count
        return self._rows[self._next - count : self._next]

    def match(self, pattern: str, expected: str) -> re.Match[str]:
        """Consume the next line, which must match `pattern`."""
        (row,) = self.take(1)
        if match := re.fullmatch(pattern, self._lines[row].strip(), re.ASCII):
            return match
        raise bad_line(self._path, self._lines, row, expected)

    def finish(self, rows: list[int], width: int) -> np.ndarray:
        """Check that nothing is left, and parse `rows`, which may hold NaN."""
        if self._next < len(self._rows):
            raise bad_line(self._path, self._lines, self._rows[self._next], "the end of the file")
        return parse_rows(self._path, self._lines, rows, width, finite=False)


def _parse(lines: list[str], width: int, finite: bool) -> np.ndarray | None:
    if not lines:
        return np.empty((0, width), dtype=np.float32)
    try:
        table = np.loadtxt(lines, dtype=np.float32, comments=None, ndmin=2)
    except ValueError:
        return None
    valid = not finite or np.isfinite(table).all()
    return table if table.shape == (len(lines), width) and valid else None
