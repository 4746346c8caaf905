"""The skeleton files of MSR Action3D and MSR Daily Activity 3D, as (frames, 20, 3) arrays."""

from pathlib import Path

import numpy as np

from lightning_rvsml.data.readers.numbers import (
    Cursor,
    bad_line,
    damaged,
    filled,
    parse_rows,
    read_lines,
)

_JOINTS = 20


def read_action3d(path: Path) -> np.ndarray:
    """Read lines of `x y z confidence`, in world or in screen coordinates."""
    lines = read_lines(path)
    return _by_frame(path, parse_rows(path, lines, filled(lines), 4, finite=False))[..., :3]


def read_daily_activity(path: Path) -> np.ndarray:
    """Read the first skeleton of each frame that has one, from the original format."""
    cursor = Cursor(path)
    frames = int(cursor.match(rf"(\d{{1,9}})\s+{_JOINTS}", "the frame count and 20")[1])
    rows = []
    for _ in range(frames):
        count = int(cursor.match("0|40|80", "a row count of 0, 40 or 80")[0])
        rows += cursor.take(count)[: 2 * _JOINTS : 2]  # world and screen rows alternate
    return _by_frame(path, cursor.finish(rows, 4))[..., :3]


def read_daily_activity_table(path: Path) -> np.ndarray:
    """Read lines of `frame joint x y z`."""
    lines = read_lines(path, needs_line_end=True)
    rows = filled(lines)
    table = parse_rows(path, lines, rows, 5, finite=False)
    frame, joint = np.divmod(np.arange(len(table)), _JOINTS)
    misplaced = (table[:, 0] != frame + 1) | (table[:, 1] != joint + 1)
    if misplaced.any():
        i = misplaced.argmax()
        raise bad_line(path, lines, rows[i], f"frame {frame[i] + 1}, joint {joint[i] + 1}")
    return _by_frame(path, table)[..., 2:]


def _by_frame(path: Path, table: np.ndarray) -> np.ndarray:
    if len(table) % _JOINTS:
        raise damaged(path, f"is truncated: {len(table)} lines are not whole frames of 20 joints")
    return table.reshape(-1, _JOINTS, table.shape[1])
