"""The MATLAB files of ChaLearn 2013: the recordings, and the RVSML authors' features."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.data.readers.numbers import damaged

CLASSES = (
    "vattene", "vieniqui", "perfetto", "furbo", "cheduepalle", "chevuoi", "daccordo", "seipazzo",
    "combinato", "freganiente", "ok", "cosatifarei", "basta", "prendere", "noncenepiu", "fame",
    "tantotempo", "buonissimo", "messidaccordo", "sonostufo",
)  # fmt: skip

Labelled = list[tuple[int, np.ndarray]]  # (class index, frames)


def read_recording(path: Path) -> Labelled:
    """Read the gestures of one recording, each (frames, 20, 3)."""
    with _variable(path, "Video", "a struct with Frames and Labels") as value:
        video = dict(zip(value.dtype.names, value.item(0), strict=True))
        if "Labels" not in video or not video["Labels"].size:
            raise InputError(f"{path} has no labels. Get the labelled release, or remove the file.")
        poses = [frame["Skeleton"]["WorldPosition"].item() for frame in video["Frames"].ravel()]
        joints = np.array(poses, dtype=np.float32).reshape(len(poses), 20, 3)
        gestures = []
        for label in video["Labels"].ravel():
            name = str(label["Name"].item()).strip().lower()
            begin, end = int(label["Begin"].item()), int(label["End"].item())
            if name not in CLASSES:
                raise damaged(path, f"has the label {name!r}, which is not one of the 20 gestures")
            if not 1 <= begin <= min(end, len(joints)):
                raise damaged(path, f"has {len(joints)} frames but a label from {begin} to {end}")
            gestures.append((CLASSES.index(name), joints[begin - 1 : end]))
        return gestures


def read_features(folder: Path) -> tuple[Labelled, Labelled]:
    """Read the training and test sequences, and subtract the training mean."""
    with _variable(folder / "traindatamean.mat", "traindatamean", "a vector") as value:
        mean = value.astype(np.float64).ravel()

    def centred(frames: np.ndarray) -> np.ndarray:
        if frames.ndim != 2 or frames.shape[1] != len(mean):
            raise ValueError(f"a sequence has shape {frames.shape}")
        return (frames.astype(np.float64) - mean).astype(np.float32)

    matrices = f"(frames, {len(mean)}) matrices"
    with _variable(folder / "trainset.mat", "trainset", f"a cell of {matrices} per class") as value:
        if value.size > len(CLASSES):
            raise ValueError(f"there are {value.size} classes")
        train = [(i, centred(x)) for i, cell in enumerate(value.ravel()) for x in cell.ravel()]
    with _variable(folder / "testsetdata.mat", "testsetdata", f"a cell of {matrices}") as value:
        test = [centred(x) for x in value.ravel()]
    expected = f"{len(test)} labels from 1 to {len(CLASSES)}"
    with _variable(folder / "testsetlabel.mat", "testsetlabel", expected) as value:
        labels = value.ravel()
        if len(labels) != len(test) or not np.isin(labels, range(1, len(CLASSES) + 1)).all():
            raise ValueError(f"there are {len(labels)}, from {labels.min()} to {labels.max()}")
        return train, [(int(label) - 1, x) for label, x in zip(labels, test, strict=True)]


@contextmanager
def _variable(path: Path, name: str, expected: str) -> Iterator[Any]:
    """Load the variable `name`, or the only one. An error in using it blames the file."""
    io = require("scipy.io", extra="mat")
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. Put it beside the dataset's other files.")
    try:
        variables = {key: value for key, value in io.loadmat(path).items() if key[:2] != "__"}
    except NotImplementedError:
        raise InputError(f"{path} is a MATLAB v7.3 file. Save it again with -v7.") from None
    except Exception as error:  # SciPy has no one type for a damaged file
        raise damaged(path, f"is truncated or not a MATLAB file ({error})") from None
    try:
        yield variables.popitem()[1] if len(variables) == 1 else variables[name]
    except InputError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise damaged(path, f"does not hold {name} as {expected} ({error})") from None
