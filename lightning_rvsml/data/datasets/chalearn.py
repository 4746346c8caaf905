"""The ChaLearn 2013 Italian gestures (Escalera et al.)."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.data.datasets.chalearn_format import (
    CLASSES,
    Labelled,
    read_features,
    read_recording,
)
from lightning_rvsml.data.datasets.download import Source
from lightning_rvsml.data.datasets.frame_cache import Parsed, build_frames, map_frames
from lightning_rvsml.data.datasets.skeletons import KINECT_V1, Featurizer, SkeletonDataModule
from lightning_rvsml.data.preparation import Sets

_RECORDING = "Sample[0-9][0-9][0-9][0-9][0-9]_data.mat"
_FEATURE_FILE = "trainset.mat"
_SET_FOLDERS = {"train": "training", "valid": "validation", "test": "test"}  # by how they start
_FIRST_VALIDATION_SAMPLE, _FIRST_TEST_SAMPLE = 410, 800
_SOURCE = Source(
    name="chalearn",
    url="ChaLearn (the Multi-modal Gesture Recognition Challenge of 2013)",
    patterns=(
        _FEATURE_FILE,
        _RECORDING,
        f"Sample*/{_RECORDING}",
        *(f"{start}*/{inner}{_RECORDING}" for start in _SET_FOLDERS for inner in ("", "Sample*/")),
    ),
    layout=f"trainingdata and validationdata, or with {_FEATURE_FILE},",
)


@dataclass(kw_only=True, eq=False, repr=False)
class ChaLearn(SkeletonDataModule):
    """20 gestures, cut from the original recordings or read from the RVSML authors' features."""

    test_on: str = "validation"
    """The recordings to test on: validation or test."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("test_on", self.test_on, ("validation", "test"))

    def prepare_data(self) -> None:
        folder = _SOURCE.locate(self.root)
        if not (folder / _FEATURE_FILE).is_file():
            self._cache_entry(folder, self._recordings(folder))

    def load(self) -> Sets:
        folder = _SOURCE.locate(self.root)
        if (folder / _FEATURE_FILE).is_file():
            return self._load_features(folder)
        recordings = self._recordings(folder)
        mapped, origins = map_frames(self._cache_entry(folder, recordings)), [*recordings.values()]
        sets = {}
        for name, origin in (("train", "training"), ("test", self.test_on)):
            if rows := [row for row, file in enumerate(mapped.files) if origins[file] == origin]:
                labels = [CLASSES[mapped.labels[row]] for row in rows]
                ids = [mapped.ids[row] for row in rows]
                sets[name] = as_sequence_set(
                    mapped.sequences, labels, ids, name=name, classes=CLASSES, rows=rows
                )
        return sets

    def _recordings(self, folder: Path) -> dict[Path, str]:
        """Map the files to read to the set that each belongs to."""
        found: dict[str, Path] = {}
        for path in sorted(path for pattern in _SOURCE.patterns for path in folder.glob(pattern)):
            if found.setdefault(path.name, path) != path:
                raise InputError(f"{path} and {found[path.name]} are the same sample. Remove one.")
        sets = {path: _set_of(path.relative_to(folder)) for path in found.values()}
        used = {path: name for path, name in sets.items() if name in ("training", self.test_on)}
        if not used:
            raise InputError(
                f"{folder} has no training or {self.test_on} samples. Add them, or change test_on."
            )
        return used

    def _cache_entry(self, folder: Path, recordings: dict[Path, str]) -> Path:
        featurize = self._featurizer(KINECT_V1)
        parse = partial(_parse, featurize)
        return build_frames("chalearn", folder, list(recordings), parse, (featurize, self.test_on))

    def _load_features(self, folder: Path) -> Sets:
        default = ChaLearn()
        for name in ("features", "origin", "rotate", "l2_normalize", "smoothing", "test_on"):
            if getattr(self, name) != getattr(default, name):
                raise InputError(
                    f"{folder} holds ready-made features, to which {name} does not apply. "
                    "Leave it out, or give the folder of the original recordings."
                )
        train, test = read_features(folder)
        return {"train": _as_set("train", train), "test": _as_set("test", test)}


def _set_of(relative: Path) -> str:
    for start, name in _SET_FOLDERS.items():
        if relative.parts[0].startswith(start):
            return name
    number = int(relative.name[6:11])
    if number < _FIRST_VALIDATION_SAMPLE:
        return "training"
    return "validation" if number < _FIRST_TEST_SAMPLE else "test"


def _parse(featurize: Featurizer, path: Path) -> Parsed:
    return [
        (f"{path.name[:11]}/{i}", label, featurize(poses[:, None]))
        for i, (label, poses) in enumerate(read_recording(path))
    ]


def _as_set(name: str, gestures: Labelled) -> SequenceSet:
    return as_sequence_set(
        [frames for _, frames in gestures],
        [CLASSES[label] for label, _ in gestures],
        [f"{name}/{i}" for i in range(len(gestures))],
        name=name,
        classes=CLASSES,
    )
