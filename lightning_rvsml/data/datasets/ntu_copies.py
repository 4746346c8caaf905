"""NTU RGB+D as other projects store it. Each reader yields one sample at a time."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.datasets.ntu_format import (
    BODIES,
    JOINTS,
    is_name,
    main_bodies,
    parse_name,
)
from lightning_rvsml.data.readers.numpy_files import read_header
from lightning_rvsml.data.readers.opening import explained
from lightning_rvsml.data.readers.plain_pickle import read_plain_pickle

Samples = Iterator[tuple[str, int, np.ndarray]]  # name, class index, (frames, 2, 25, 3) poses

_REMEDY = "Fetch or generate it again."
_MID_SPINE = 1
_ROUNDING = 1e-5  # metres
# Each joint of Kinect v2 as the mean of some of COCO's 17.
_FROM_COCO = (
    (11, 12), (5, 6, 11, 12), (3, 4, 5, 6), (0, 1, 2, 3, 4), (5,), (7,), (9,), (9,), (6,), (8,),
    (10,), (10,), (11,), (13,), (15,), (15,), (12,), (14,), (16,), (16,), (5, 6), (9,), (9,), (10,),
    (10,),
)  # fmt: skip


def read_annotations(path: Path) -> Samples:
    """Read the samples in a pickle of pyskl or MMAction2."""
    content = read_plain_pickle(path)
    annotations = content.get("annotations") if isinstance(content, dict) else content
    keys = {"frame_dir", "label", "keypoint"}
    if not isinstance(annotations, list) or not all(
        isinstance(one, dict) and keys <= one.keys() for one in annotations
    ):
        raise InputError(
            f"{path} is not a pickle of pyskl or MMAction2, whose annotations each have frame_dir, "
            "label and keypoint. Give such a file, or the folder with ST-GCN's .npy files."
        )
    with explained(path, _REMEDY):
        for one in annotations:
            name, label = _named(path, one["frame_dir"], one["label"])
            bodies = np.asarray(one["keypoint"], np.float32)
            if bodies.ndim != 4 or bodies.shape[2:] not in ((JOINTS, 3), (17, 2)):
                raise InputError(
                    f"{path}: the keypoints of {name} have the shape {bodies.shape}, not (bodies, "
                    "frames, 25, 3) or (bodies, frames, 17, 2). Check the file."
                )
            yield name, label, _ordered(bodies if bodies.shape[3] == 3 else _lifted(bodies))


def read_archive(path: Path) -> Samples:
    """Read an .npz of CTR-GCN or InfoGCN. It has no names, so they are made up: `test_00012`."""
    with explained(path, _REMEDY), zipfile.ZipFile(path) as archive:
        _check_members(path, archive)
        for part in ("train", "test"):
            with archive.open(f"y_{part}.npy") as file:
                marks = np.lib.format.read_array(file, allow_pickle=False)
            if marks.ndim != 2 or ((marks != 0).sum(1) != 1).any():
                raise InputError(f"{path}: y_{part} must mark one class in each row. {_REMEDY}")
            with archive.open(f"x_{part}.npy") as file:
                rows = _rows(f"{path}: x_{part}", file, (len(marks), None, BODIES * JOINTS * 3))
                for row, frames in enumerate(rows):
                    bodies = frames.reshape(-1, BODIES, JOINTS, 3).swapaxes(0, 1)
                    yield f"{part}_{row:05}", int(np.flatnonzero(marks[row])[0]), _ordered(bodies)


def archive_sizes(path: Path) -> tuple[int, ...]:
    """Count the training and the test samples of an .npz of CTR-GCN or InfoGCN."""
    sizes: list[int] = []
    with explained(path, _REMEDY), zipfile.ZipFile(path) as archive:
        _check_members(path, archive)
        for part in ("train", "test"):
            with archive.open(f"y_{part}.npy") as file:
                sizes += read_header(file)[0][:1]
    return tuple(sizes)


def read_array(path: Path, label_path: Path) -> Samples:
    """Read an .npy of ST-GCN or 2s-AGCN, with the pickle of its names and labels."""
    content = read_plain_pickle(label_path)
    with explained(label_path, _REMEDY):
        names, labels = (one if isinstance(one, list) else np.asarray(one) for one in content)
        named = [_named(label_path, *pair) for pair in zip(names, labels, strict=True)]
    with explained(path, _REMEDY), path.open("rb") as file:
        rows = _rows(str(path), file, (len(named), 3, None, JOINTS, BODIES))
        for (name, label), sample in zip(named, rows, strict=True):
            bodies = _without_repeats(sample.transpose(3, 1, 2, 0))
            # 2s-AGCN centres each frame on the first body, which hides how far that moves.
            centred = bodies[0].any() and np.abs(bodies[0, :, _MID_SPINE]).max() < _ROUNDING
            yield name, label, bodies.swapaxes(0, 1) if centred else _ordered(bodies)


def _check_members(path: Path, archive: zipfile.ZipFile) -> None:
    needed = {f"{axis}_{part}.npy" for axis in "xy" for part in ("train", "test")}
    if not needed <= set(archive.namelist()):
        raise InputError(
            f"{path} is not an archive of CTR-GCN, which has x_train, y_train, x_test and "
            "y_test. Check the root."
        )


def _named(path: Path, text: Any, label: Any) -> tuple[str, int]:
    name = Path(text).name[:20].upper()
    if not is_name(name):
        raise InputError(
            f"{path} has the sample {text!r}, which is not named like S001C002P003R002A013. "
            "Check that it holds NTU RGB+D."
        )
    if (index := np.asarray(label).item()) != parse_name(name).action - 1:
        raise InputError(
            f"{path} gives {name} the label {index!r}. Labels must be the number of the action "
            "less one, as the projects that write this format have them."
        )
    return name, int(index)


def _rows(place: str, file: IO[bytes], expected: Sequence[int | None]) -> Iterator[np.ndarray]:
    """Yield the entries along the first axis of an array, without loading all of it."""
    shape, fortran, dtype = read_header(file)
    fits = len(shape) == len(expected) and all(
        wanted in (None, size) for size, wanted in zip(shape, expected, strict=True)
    )
    if not fits or dtype.kind != "f":
        sizes = ", ".join("frames" if size is None else str(size) for size in expected)
        raise InputError(f"{place} is {dtype} of shape {shape}, not floats of ({sizes}). {_REMEDY}")
    if fortran:
        raise InputError(f"{place} is in Fortran's order. Save it with np.ascontiguousarray.")
    size = math.prod(shape[1:]) * dtype.itemsize
    for row in range(shape[0]):
        data = file.read(size)
        if len(data) < size:
            raise InputError(f"{place} ends after {row} of {shape[0]} samples. {_REMEDY}")
        yield np.frombuffer(data, dtype).reshape(shape[1:]).astype(np.float32)


def _ordered(bodies: np.ndarray) -> np.ndarray:
    if len(bodies) == 2 and np.array_equal(*bodies):  # CTR-GCN's NTU-120 repeats a lone body
        bodies = bodies[:1]
    frames = bodies.shape[1]
    return main_bodies(frames, [(np.arange(frames), poses) for poses in bodies])


def _lifted(bodies: np.ndarray) -> np.ndarray:
    """Turn the pixels of COCO's joints into a flat Kinect skeleton, with y up."""
    flat = np.stack([bodies[:, :, list(joints)].mean(2) for joints in _FROM_COCO], 2)
    return np.stack([flat[..., 0], -flat[..., 1], np.zeros_like(flat[..., 0])], 3)


def _without_repeats(bodies: np.ndarray) -> np.ndarray:
    """Put zeros in place of the repeats with which 2s-AGCN fills up each body."""
    lengths = [_period(poses) if poses.any() else 0 for poses in bodies]
    for poses, length in zip(bodies, lengths, strict=True):
        poses[max(lengths) if length == 1 else length :] = 0  # a frozen body stays to the end
    return bodies


def _period(poses: np.ndarray) -> int:
    """Find after how many frames a body repeats, or else count up to its last tracked one."""
    tracked = 1 + int(np.flatnonzero(poses.any((1, 2)))[-1])
    shapes = poses - poses[:, :1]  # the second body moves with the first one's centre
    returns = np.flatnonzero(np.abs(shapes[:tracked] - shapes[0]).max((1, 2)) < _ROUNDING)[1:]
    repeats = (lag for lag in returns if np.abs(shapes[lag:] - shapes[:-lag]).max() < _ROUNDING)
    return int(next(repeats, tracked))
