"""Northwestern-UCLA Multiview Action 3D (Wang, Nie, Xia, Wu and Zhu)."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError, check_choice, warn
from lightning_rvsml.core.sequence_set import as_sequence_set
from lightning_rvsml.data.datasets.download import Source
from lightning_rvsml.data.datasets.nw_ucla_format import read_poses
from lightning_rvsml.data.datasets.skeletons import KINECT_V1, SkeletonDataModule
from lightning_rvsml.data.descriptions import SHIPPED
from lightning_rvsml.data.preparation import Sets

_ACTIONS = {
    1: "pick up with one hand", 2: "pick up with two hands", 3: "drop trash", 4: "walk around",
    5: "sit down", 6: "stand up", 8: "donning", 9: "doffing", 11: "throw", 12: "carry",
}  # fmt: skip
_SOURCE = Source(
    name="nw_ucla",
    url="the page of CTR-GCN (github.com/Uason-Chen/CTR-GCN)",
    patterns=("a[0-9][0-9]_s[0-9][0-9]_e[0-9][0-9]_v0[1-3].json",),
    layout="files like a01_s01_e00_v01.json",
)


@dataclass(kw_only=True, eq=False, repr=False)
class NorthwesternUCLA(SkeletonDataModule):
    """1,484 skeleton sequences of 10 actions, seen by three cameras."""

    _shipped_descriptions = SHIPPED / "nw_ucla.txt"

    train_views: list[int] = field(default_factory=lambda: [1, 2])
    """The cameras, from 1 to 3, to train on."""
    test_views: list[int] = field(default_factory=lambda: [3])
    """The cameras to test on."""
    skip_copies: bool = False
    """Leave out the test sequences that are exact copies of training ones."""
    origin: str = "first_hip"
    """Centring: hip (each frame on its hip), first_hip (on the first frame's) or camera (none)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, views in (("train_views", self.train_views), ("test_views", self.test_views)):
            if not isinstance(views, list | tuple):
                raise InputError(f"{name} must be a list, not {views!r}.")
            for view in views:
                check_choice(f"Each of {name}", view, (1, 2, 3))
        if both := sorted({*self.train_views} & {*self.test_views}):
            raise InputError(f"View {both[0]} is in train_views and in test_views. Set both.")

    def load(self) -> Sets:
        paths = sorted(_SOURCE.locate(self.root).glob(_SOURCE.patterns[0]))
        train, test = self._read(paths, self.train_views), self._read(paths, self.test_views)
        if self.skip_copies:
            known = {frames.tobytes() for frames, *_ in train}
            test = [one for one in test if one[0].tobytes() not in known]
        if not train or (self.test_views and not test):
            raise InputError(
                f"{self.root} has nothing to {'test' if train else 'train'} on. Choose other "
                "views, or add their files."
            )
        classes = list(_ACTIONS.values())
        return {
            name: as_sequence_set(*zip(*samples, strict=True), name=name, classes=classes)
            for name, samples in (("train", train), ("test", test))
            if samples
        }

    def _read(self, paths: list[Path], views: list[int]) -> list[tuple[np.ndarray, str, str, int]]:
        """Read the frames, label, id and subject of each sequence in the given views."""
        featurize, found = self._featurizer(KINECT_V1), []
        for path in paths:
            action, subject, _, view = (int(field[1:]) for field in path.stem.split("_"))
            if action not in _ACTIONS:
                raise InputError(
                    f"{path} is not part of nw_ucla, which has the actions {list(_ACTIONS)}. "
                    "Check the root."
                )
            if view not in views:
                continue
            frames = featurize(read_poses(path)[:, None])
            if len(frames):
                found.append((frames, _ACTIONS[action], path.stem, subject))
            else:
                warn(f"Skipped {path}, which has no tracked frame.")
        return found
