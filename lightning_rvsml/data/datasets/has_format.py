"""The folders of High-quality Australian Sign Language signs."""

import hashlib
import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.numbers import (
    check_published_size,
    filled,
    parse_rows,
    read_lines,
)

PATTERN = "tctodd[1-9]/[!.]*.tsd"
_CHANNELS = 22
_PUBLISHED_FRAMES = 146_949
_RENAMED = {"her": "his_hers"}  # as the first day's folder spells it


class Sign(NamedTuple):
    name: str
    rank: int  # among the recordings of this sign, by day and then repetition
    id: str
    frames: np.ndarray


def read_has(folder: Path) -> list[Sign]:
    """Read every recording, ordered by sign and then by rank."""
    paths: dict[tuple[str, tuple[str, int]], Path] = {}
    for path in sorted(folder.glob(PATTERN)):
        match = re.fullmatch(r"(.+)-(\d+)", path.stem)
        if not match:
            raise InputError(f"{path} is not named <sign>-<repetition>.tsd. Rename or remove it.")
        key = _RENAMED.get(match[1], match[1]), (path.parent.name, int(match[2]))
        if paths.setdefault(key, path) != path:
            raise InputError(f"{path} and {paths[key]} are the same recording. Remove one.")
    names, takes = sorted({name for name, _ in paths}), sorted({take for _, take in paths})
    signs = []
    for name, (rank, take) in product(names, enumerate(takes)):
        if (name, take) not in paths:
            raise FileNotFoundError(
                f"{folder / take[0] / name}-{take[1]}.tsd is missing, which would shift the folds. "
                "Unpack the whole dataset again."
            )
        path = paths[name, take]
        signs.append(Sign(name, rank, f"{take[0]}/{path.stem}", read_tsd(path)))
    check_published_size(folder, sum(len(sign.frames) for sign in signs), _PUBLISHED_FRAMES)
    return signs


def read_tsd(path: Path) -> np.ndarray:
    lines = read_lines(path, needs_line_end=True)
    return parse_rows(path, lines, filled(lines), _CHANNELS)


def content_digest(folder: Path) -> str:
    """Compute the SHA-256 of the parsed recordings, which archives and line ends do not change."""
    digest = hashlib.sha256()
    for sign in read_has(folder):
        digest.update(f"{sign.name} {sign.rank} {len(sign.frames)}\n".encode())
        digest.update(sign.frames.astype("<f4").tobytes())
    return digest.hexdigest()
