"""NTU RGB+D (Shahroudy, Liu, Ng and Wang) and NTU RGB+D 120 (Liu et al.)."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from lightning.pytorch.utilities import rank_zero_only

from lightning_rvsml.core.errors import InputError, check_choice, warn
from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.data.datasets.frame_cache import (
    Parsed,
    build_frames,
    map_frames,
    stream_frames,
)
from lightning_rvsml.data.datasets.ntu_files import Copy, find_copy
from lightning_rvsml.data.datasets.ntu_format import parse_name, read_names, read_skeleton
from lightning_rvsml.data.datasets.ntu_protocols import (
    CLASSES,
    CLASSES_120,
    ONE_SHOT_EXAMPLES,
    PAPER_UNSEEN,
    UNSEEN_60,
    UNSEEN_120,
    is_training,
)
from lightning_rvsml.data.datasets.skeletons import KINECT_V2, Featurizer, SkeletonDataModule
from lightning_rvsml.data.descriptions import SHIPPED
from lightning_rvsml.data.preparation import Sets


@dataclass(kw_only=True, eq=False, repr=False)
class NTU(SkeletonDataModule):
    """56,880 sequences of 60 actions, with two bodies of 25 joints a frame.

    `root` holds the dataset's own files, or a copy in the format of pyskl, MMAction2, CTR-GCN,
    InfoGCN, ST-GCN or 2s-AGCN. It is read once, into a memory-mapped cache.

    `unseen_classes` also takes the name of a zero-shot split: "synse_55_5", "synse_48_12" and
    "smie_1" to "smie_3", which are scored on the test performers, or "nearest" and "furthest".
    """

    _shipped_descriptions = SHIPPED / "ntu.txt"
    _actions: ClassVar[tuple[str, ...]] = CLASSES
    _protocols: ClassVar[tuple[str, ...]] = ("cross_subject", "cross_view")
    _named_unseen: ClassVar[dict[str, tuple[int, ...]]] = PAPER_UNSEEN | UNSEEN_60

    protocol: str | None = None
    """cross_subject or cross_view. By default what the copy was made for, or cross_subject."""
    missing_list: str | Path | None = None
    """The list of samples to leave out. By default the dataset's own, if it is beside the data."""
    origin: str = "first_hip"
    """Centring: hip (each frame on its hip), first_hip (on the first frame's) or camera (none)."""
    rotate: bool = True
    """Turn each sequence so that it starts with the spine along y and the shoulders along x."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protocol is not None:
            check_choice("protocol", self.protocol, self._protocols)

    def prepare_data(self) -> None:
        self._cache_entry(self._copy()[0])

    def load(self) -> Sets:
        copy, protocol = self._copy()
        mapped, named = map_frames(self._cache_entry(copy)), copy.kind != ".npz"
        roles = [_role(name, protocol) if named else name.split("_")[0] for name in mapped.ids]
        self._check_complete(mapped.ids, mapped.labels, protocol)
        _report(copy, protocol, len(roles))

        def as_set(role: str) -> SequenceSet:
            rows = [row for row, value in enumerate(roles) if value == role]
            if not rows:
                raise InputError(
                    f"{self.root} has no {'training' if role == 'train' else role} samples for "
                    f"{protocol}. Unpack the whole dataset."
                )
            ids = [mapped.ids[row] for row in rows]
            labels = [self._actions[mapped.labels[row]] for row in rows]
            performers = [parse_name(name).performer for name in ids] if named else None
            return as_sequence_set(
                mapped.sequences,
                labels,
                ids,
                performers,
                name=role,
                classes=self._actions,
                rows=rows,
            )

        examples = {"enroll": as_set("enroll")} if protocol == "one_shot" else {}
        return {"train": as_set("train"), "test": as_set("test")} | examples

    def default_unseen_from(self) -> str | None:
        return "all" if str(self.unseen_classes).lower() in PAPER_UNSEEN else None

    def _copy(self) -> tuple[Copy, str]:
        """Find the copy, and the protocol that splits it."""
        asked = self.protocol
        if asked is None and str(self.unseen_classes).lower() in self._named_unseen:
            asked = "cross_subject"  # on which the zero-shot splits are defined
        copy = find_copy(self.root, len(self._actions), asked or "cross_subject")
        held = copy.protocol()
        protocol = asked or (held if held in self._protocols else None) or "cross_subject"
        if copy.kind != ".npz":  # the samples' names give any split
            return copy, protocol
        if protocol == "one_shot" or self.missing_list is not None:
            option = "one_shot" if protocol == "one_shot" else "missing_list"
            raise InputError(
                f"{copy.place} has no sample names, which {option} needs. Use another format."
            )
        if held not in (protocol, None):
            other = "NTU" if held == "cross_view" else "NTU120"
            remedy = "Set protocol to match" if held in self._protocols else f"Read it as {other}"
            raise InputError(
                f"{copy.place} is split for {held}, not for {protocol}. {remedy}, or give the "
                f"file for {protocol}."
            )
        return copy, protocol

    def _cache_entry(self, copy: Copy) -> Path:
        missing, featurize = self._missing(copy), self._featurizer(KINECT_V2)
        actions = len(self._actions)
        if copy.kind != ".skeleton":
            parsed = _featurized(copy, featurize, actions, missing)
            options = featurize, actions, sorted(missing)
            return stream_frames("ntu", copy.place, copy.files(), parsed, options)
        paths = [
            path
            for path in copy.paths
            if 1 <= parse_name(path.stem).action <= actions and path.stem.upper() not in missing
        ]
        if not paths:
            raise InputError(
                f"{copy.place} has no usable sample of actions 1 to {actions}. Check the root."
            )
        name = "ntu" if actions == 60 else "ntu120"
        return build_frames(name, copy.place, paths, partial(_parse, featurize), featurize)

    def _missing(self, copy: Copy) -> set[str]:
        if self.missing_list is None:
            folders = {path.parent for path in copy.paths}
            places = folders | {folder.absolute().parent for folder in folders}
            lists = [path for place in places for path in place.glob("[!.]*missing_skeletons.txt")]
            return {name for path in lists for name in read_names(path)}
        path = Path(self.missing_list).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"{path} is not a file. Correct missing_list, or leave it out.")
        return read_names(path)

    def _check_complete(self, names: list[str], labels: list[int], protocol: str) -> None:
        halves = {label // 60 for label in labels}
        if len(self._actions) == 120 and len(halves) < 2:
            raise InputError(
                f"{self.root} has only the actions {'1 to 60' if 0 in halves else '61 to 120'}. "
                "NTU120 needs both halves: give the folder that holds the two."
            )
        if protocol == "one_shot":
            tested = {label for label in labels if label % 6 == 0}
            wanted = {ONE_SHOT_EXAMPLES[label // 6] for label in tested}
            if absent := sorted(wanted - {name.upper() for name in names}):
                raise InputError(
                    f"{self.root} lacks {absent[0]}, the one example of its class. Unpack the "
                    "whole dataset."
                )


@dataclass(kw_only=True, eq=False, repr=False)
class NTU120(NTU):
    """114,480 sequences of 120 actions, read like those of `NTU`.

    Its zero-shot splits are "synse_110_10", "synse_96_24" and "smie_1" to "smie_3".
    """

    _actions = CLASSES_120
    _protocols = ("cross_subject", "cross_setup", "one_shot")
    _named_unseen = UNSEEN_120

    protocol: str | None = None
    """cross_subject, cross_setup or one_shot. By default the copy's own, or cross_subject."""


def _role(name: str, protocol: str) -> str:
    if protocol == "one_shot" and name.upper() in ONE_SHOT_EXAMPLES:
        return "enroll"
    return "train" if is_training(name, protocol) else "test"


@rank_zero_only
def _report(copy: Copy, protocol: str, count: int) -> None:
    if copy.kind == ".npz" and copy.protocol() is None:
        warn(
            f"The scores are those of the split in {copy.place}, which may not be {protocol}: its "
            "sizes are no protocol's. Put the protocol in its name, as in NTU60_CS.npz."
        )
    else:  # not Lightning's logger or the level INFO, which the command hides
        message = f"Read {count:,} samples from {copy.place}, split for {protocol}."
        logging.getLogger(__name__).warning(message)


def _parse(featurize: Featurizer, path: Path) -> Parsed:
    return [(path.stem, parse_name(path.stem).action - 1, featurize(read_skeleton(path)))]


def _featurized(
    copy: Copy, featurize: Featurizer, actions: int, missing: set[str]
) -> Iterator[Parsed]:
    seen = set()
    for name, label, poses in copy.samples():
        if name in seen:
            raise InputError(f"{copy.place} has {name} twice. Fetch or generate it again.")
        seen.add(name)
        if label < actions and name not in missing:
            yield [(name, label, featurize(poses))]
