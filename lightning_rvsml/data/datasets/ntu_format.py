"""The skeleton files of NTU RGB+D."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.numbers import Cursor

JOINTS = 25
BODIES = 2
_NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R\d{3}A(\d{3})", re.IGNORECASE)


class Sample(NamedTuple):
    camera: int
    performer: int
    action: int
    setup: int


def parse_name(name: str) -> Sample:
    if not (match := _NAME.fullmatch(name)):
        raise InputError(
            f"{name}.skeleton is not named like S001C002P003R002A013.skeleton. Rename or remove it."
        )
    setup, camera, performer, action = map(int, match.groups())
    return Sample(camera, performer, action, setup)


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def read_names(path: Path) -> set[str]:
    """Read the sample names in a list, whatever text surrounds them."""
    text = path.read_text(encoding="utf-8", errors="replace")
    names = {match[0].upper() for match in _NAME.finditer(text)}
    if not names:
        raise InputError(f"{path} lists no names like S001C002P003R002A013. Save it as UTF-8 text.")
    return names


def read_skeleton(path: Path) -> np.ndarray:
    """Read one file as (frames, 2, 25, 3), with zeros where a body is absent."""
    frames, tracks, joints = _read_tracks(path)
    return main_bodies(
        frames, [(np.array(list(rows)), joints[list(rows.values())]) for rows in tracks.values()]
    )


def main_bodies(frames: int, tracks: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Pick the two bodies that are tracked longest, and put first the one that moves more.

    A track is the numbers of a body's frames, and its poses in them.
    """
    bodies = []
    for when, poses in tracks:
        tracked = np.isfinite(poses).all((1, 2)) & poses.any((1, 2))
        if count := tracked.sum():
            motion = count * poses[tracked].var(0, dtype=np.float64).sum()
            bodies.append((count, motion, when[tracked], poses[tracked]))
    kept = sorted(bodies, key=lambda body: body[:2], reverse=True)[:BODIES]
    result = np.zeros((frames, BODIES, JOINTS, 3), dtype=np.float32)
    for slot, (_, _, when, poses) in enumerate(sorted(kept, key=lambda body: -body[1])):
        result[when, slot] = poses
    return result


def _read_tracks(path: Path) -> tuple[int, dict[str, dict[int, int]], np.ndarray]:
    """Read the frame count, {body id: {frame: row}} and the (rows, 25, 3) joints."""
    cursor = Cursor(path)
    frames = int(cursor.match(r"\d{1,9}", "the frame count")[0])
    tracks: dict[str, dict[int, int]] = {}
    lines: list[int] = []
    for frame in range(frames):
        for _ in range(int(cursor.match(r"\d{1,9}", "a body count")[0])):
            # Ids stay text: as floats, neighbouring 17-digit ids are equal.
            body = cursor.match(r"(\d+)(?:\s+\S+){9}", "a body id and 9 more fields")[1]
            cursor.match(str(JOINTS), "the joint count, 25")
            tracks.setdefault(body, {}).setdefault(frame, len(lines) // JOINTS)
            lines += cursor.take(JOINTS)
    return frames, tracks, cursor.finish(lines, 12)[:, :3].reshape(-1, JOINTS, 3)
