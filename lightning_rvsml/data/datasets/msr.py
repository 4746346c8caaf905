"""MSR Action3D (Li, Zhang and Liu) and MSR Daily Activity 3D (Wang, Liu, Wu and Yuan)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from lightning_rvsml.core.errors import InputError, check_choice, warn
from lightning_rvsml.core.sequence_set import as_sequence_set
from lightning_rvsml.data.datasets.download import Source
from lightning_rvsml.data.datasets.msr_format import (
    read_action3d,
    read_daily_activity,
    read_daily_activity_table,
)
from lightning_rvsml.data.datasets.skeletons import ACTION3D, KINECT_V1, SkeletonDataModule
from lightning_rvsml.data.descriptions import SHIPPED
from lightning_rvsml.data.preparation import Sets

_NAME = "a[0-9][0-9]_s[0-9][0-9]_e[0-9][0-9]"


@dataclass(frozen=True, kw_only=True)
class _Dataset:
    name: str
    url: str
    readers: dict[str, Callable[[Path], np.ndarray]]  # by ending; the first one present is used
    layout: tuple[int, ...]
    classes: tuple[str, ...]
    corrupt: tuple[str, ...] = ()

    def files(self, root: str | Path | None) -> list[Path]:
        source = Source(
            name=self.name,
            url=self.url,
            patterns=tuple(_NAME + ending for ending in self.readers),
            layout=f"files like a01_s01_e01{next(iter(self.readers))}",
        )
        folder = source.locate(root)
        return next(paths for pattern in source.patterns if (paths := sorted(folder.glob(pattern))))


_ACTION3D = _Dataset(
    name="msr_action3d",
    url="https://sites.google.com/view/wanqingli/data-sets/msr-action3d",
    readers={"_skeleton3D.txt": read_action3d, "_skeleton.txt": read_action3d},
    layout=ACTION3D,
    classes=(
        "high arm wave", "horizontal arm wave", "hammer", "hand catch", "forward punch",
        "high throw", "draw x", "draw tick", "draw circle", "hand clap", "two hand wave",
        "side boxing", "bend", "forward kick", "side kick", "jogging", "tennis swing",
        "tennis serve", "golf swing", "pick up and throw",
    ),
    corrupt=(
        "a02_s03_e02", "a04_s03_e01", "a07_s04_e01", "a13_s09_e01", "a13_s09_e02", "a13_s09_e03",
        "a14_s03_e01", "a20_s07_e01", "a20_s07_e03", "a20_s10_e03",
    ),
)  # fmt: skip
_DAILY_ACTIVITY = _Dataset(
    name="msr_daily_activity3d",
    url="its authors (Wang, Liu, Wu and Yuan, CVPR 2012)",
    readers={"_skeleton.txt": read_daily_activity, "_skeleton_proj.txt": read_daily_activity_table},
    layout=KINECT_V1,
    classes=(
        "drink", "eat", "read book", "call cellphone", "write on a paper", "use laptop",
        "use vacuum cleaner", "cheer up", "sit still", "toss paper", "play game",
        "lay down on sofa", "walk", "play guitar", "stand up", "sit down",
    ),
)  # fmt: skip


@dataclass(kw_only=True, eq=False, repr=False)
class _MSR(SkeletonDataModule):
    _dataset: ClassVar[_Dataset]

    test_subjects: list[int] = field(default_factory=lambda: [2, 4, 6, 8, 10])
    """The subjects, from 1 to 10, to test on; the others train. Empty trains on everybody."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.test_subjects, list | tuple | range):
            raise InputError(f"test_subjects must be a list, not {self.test_subjects!r}.")
        for subject in self.test_subjects:
            check_choice("Each of test_subjects", subject, range(1, 11))

    def load(self) -> Sets:
        dataset, paths = self._dataset, self._dataset.files(self.root)
        featurize = self._featurizer(dataset.layout)
        train: list[tuple[np.ndarray, str, str, int]] = []
        test = train.copy()
        for path in paths:
            name, ending = path.name[:11], path.name[11:]
            action, subject = int(name[1:3]), int(name[5:7])
            if not 1 <= action <= len(dataset.classes):
                raise InputError(
                    f"{path} is not part of {dataset.name}, which has the actions 1 to "
                    f"{len(dataset.classes)}. Check the root."
                )
            if name in dataset.corrupt:
                continue
            frames = featurize(dataset.readers[ending](path)[:, None])
            if not len(frames):
                warn(f"Skipped {path}, which has no tracked frame.")
                continue
            part = test if subject in self.test_subjects else train
            part.append((frames, dataset.classes[action - 1], name, subject))
        if not train or (self.test_subjects and not test):
            raise InputError(
                f"With test_subjects {list(self.test_subjects)}, {paths[0].parent} has nothing to "
                f"{'test' if train else 'train'} on. Choose other subjects, or add their files."
            )
        return {
            name: as_sequence_set(*zip(*samples, strict=True), name=name, classes=dataset.classes)
            for name, samples in (("train", train), ("test", test))
            if samples
        }


@dataclass(kw_only=True, eq=False, repr=False)
class MSRAction3D(_MSR):
    """557 skeleton sequences of 20 actions by 10 subjects."""

    _dataset = _ACTION3D
    _shipped_descriptions = SHIPPED / "msr_action3d.txt"

    features: list[str] = field(default_factory=lambda: ["pair_directions"])
    """Any of joints, relative_positions, pair_directions, velocity, acceleration and bones."""


@dataclass(kw_only=True, eq=False, repr=False)
class MSRDailyActivity3D(_MSR):
    """320 skeleton sequences of 16 activities by 10 subjects."""

    _dataset = _DAILY_ACTIVITY
    _shipped_descriptions = SHIPPED / "msr_daily_activity3d.txt"

    features: list[str] = field(default_factory=lambda: ["relative_positions"])
    """Any of joints, relative_positions, pair_directions, velocity, acceleration and bones."""
