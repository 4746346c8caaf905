"""The two text files of Spoken Arabic Digit."""

from pathlib import Path

import numpy as np

from lightning_rvsml.data.readers.numbers import (
    check_published_size,
    damaged,
    filled,
    parse_rows,
    read_lines,
)

DIGITS = 10
FILES = ("Train_Arabic_Digit.txt", "Test_Arabic_Digit.txt")
PUBLISHED_SEQUENCES = (6600, 2200)
_PUBLISHED_FRAMES = (263_256, 87_063)
_COEFFICIENTS = 13


def read_sad(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Read the (frames, lengths) of the training and the test file, each ordered by digit."""
    paths = [folder / name for name in FILES]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing. Unpack the whole dataset into {folder}.")
    parts = [read_blocks(path) for path in paths]
    # Labels follow from positions alone, so a shortened file would mislabel silently.
    counts = [len(lengths) for _, lengths in parts]
    published = counts[0] == PUBLISHED_SEQUENCES[0] or counts[1] == PUBLISHED_SEQUENCES[1]
    for i, path in enumerate(paths):
        if published and counts[i] != PUBLISHED_SEQUENCES[i]:
            expected = f"{PUBLISHED_SEQUENCES[i]:,}"
        elif counts[i] % DIGITS:
            expected = "equally many for each of the ten digits"
        else:
            check_published_size(path, len(parts[i][0]), _PUBLISHED_FRAMES[i])
            continue
        raise damaged(path, f"is truncated or edited: {counts[i]:,} sequences, not {expected}")
    return parts


def read_blocks(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Read the frames of one file, and the lengths of the blocks that blank lines separate."""
    lines = read_lines(path, needs_line_end=True)
    rows = filled(lines)
    starts = np.flatnonzero(np.diff(rows, prepend=-2) > 1)
    return parse_rows(path, lines, rows, _COEFFICIENTS), np.diff(starts, append=len(rows))
