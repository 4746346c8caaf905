"""Continuous recordings, whose label changes along the frames, and clips of single events."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, check_features, concatenate
from lightning_rvsml.data.files import FileDataModule
from lightning_rvsml.data.preparation import UNLABELLED, Sets
from lightning_rvsml.data.readers.clips import Doubts, read_stream_path, read_stream_values
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.read import label_values

WINDOWS_PER_EPOCH = 512
_NOT_FOR_MARKS = {"events", "path_pattern"}  # those of the training set


@dataclass(kw_only=True, eq=False, repr=False)
class StreamDataModule(FileDataModule):
    """Continuous recordings or clips of single events, for `StreamRVSML`.

    In a recording each row has a label, where an empty one is the background; or `events` names a
    table. Subfolders are then groups, such as subjects. Clips are the examples that any model
    takes, such as a folder for each class. From Python, a split may also be DataFrames, or a pair
    of sequences and labels: one for a clip, or one for each frame, with None for the background.

    A sequence of `splits` is a whole recording or a clip, and an epoch is 512 random windows.
    """

    continuous: ClassVar[bool] = True

    clips: str | Path | None = None
    """Clips to learn from beside the recordings of train, which may itself hold clips."""

    def __post_init__(self) -> None:
        self.wants_stream = True
        super().__post_init__()
        if self.cut_events or self.unseen_classes is not None:
            raise InputError("cut_events and unseen_classes are not for a stream model.")

    def load(self) -> Sets:
        self._doubts = Doubts()
        sets, fraction = super().load(), self._val_fraction()
        if "train" in sets and "val" not in sets and len(sets["train"]) == 1 and fraction:
            sets |= _with_its_end_held_out(sets["train"], fraction)
        if (clips := sets.pop("clips", None)) is not None:
            train = sets.pop("train", None)
            sets = {"train": clips if train is None else _joined(train, clips)} | sets
        return sets

    def paths(self) -> dict[str, Any]:
        given = {name: vars(self)[name] for name in ("train", "clips", "val", "test", *UNLABELLED)}
        return {name: source for name, source in given.items() if source is not None}

    def train_dataloader(self) -> DataLoader[Any]:
        """Load numbers that say in which 512th of the training set each window lies."""
        self.split("train")
        return self._training_loader(range(WINDOWS_PER_EPOCH))

    def _read_split(
        self, name: str, source: Any, options: Options, remembered: dict[str, Any], grouped: bool
    ) -> SequenceSet:
        options = replace(options, wants_groups=name in ("train", "clips"))
        if not isinstance(source, str | Path):
            return read_stream_values(source, options, name, remembered)
        read = partial(super()._read_split, name, source, grouped=grouped or name == "negatives")
        if name == "negatives":
            with suppress(InputError):  # labels of frames would show what is no background
                marked = replace(options, wants_labels=True, path_pattern=None)
                return read(marked, {k: remembered[k] for k in remembered.keys() - _NOT_FOR_MARKS})
        return read_stream_path(read, options, name, remembered, self._doubts)

    def _labelled(self, sets: Sets, classes: list[Label]) -> Sets:
        """Give the events' labels the type and the spelling of a model's `classes`.

        A member's own label only says how to split: clips by their class, and recordings as one.
        """
        self._doubts.settle(sets)
        marked = [one for name, one in sets.items() if name not in UNLABELLED]
        spans = (span for one in marked for own in one.events or () for span in own)
        labels = list(dict.fromkeys(label for *_, label in spans))
        if all(isinstance(self.paths()[n], str | Path) for n in sets if n not in UNLABELLED):
            values = label_values(labels, classes)
        else:
            positions, known = match_classes(labels, classes)
            values = {label: known[i] for label, i in zip(labels, positions.tolist(), strict=True)}
        labelled = {}
        for name, one in sets.items():
            events = one.events and [
                [(a, b, values.get(label, label)) for a, b, label in own] for own in one.events
            ]
            labelled[name] = _with_kinds(replace(one, events=None if name == "predict" else events))
        return labelled


def _with_kinds(found: SequenceSet) -> SequenceSet:
    """Label each member as a recording, or as a clip of its class."""
    events = found.events or [[]] * len(found)
    kinds = [
        f"clip of {own[0][2]!r}" if is_clip else "recording"
        for own, is_clip in zip(events, found.are_clips(), strict=True)
    ]
    names, positions = np.unique(kinds, return_inverse=True)
    groups = found.groups
    if groups is not None and "recording" not in kinds:
        # Class folders of files that also have a label column were read as groups.
        pairs = set(zip(kinds, groups.tolist(), strict=True))
        groups = None if len(pairs) == len(names) == len(set(groups)) else groups
    return replace(found, labels=torch.from_numpy(positions), classes=names.tolist(), groups=groups)


def _joined(first: SequenceSet, second: SequenceSet) -> SequenceSet:
    """Join two sets that have the same `classes`. A member without a group is one of its own."""
    reference = f"train[0] has shape {tuple(first.source[0].shape)}"
    check_features(second.source, first.source.features, name="clips[0]", reference=reference)
    sets = first, second
    dtype = torch.promote_types(first.source.frames.dtype, second.source.frames.dtype)
    groups = [[""] * len(one) if one.groups is None else one.groups.astype(str) for one in sets]
    times = [own for one in sets for own in one.times or [None] * len(one)]
    return replace(
        first,
        source=concatenate([one.sequences().to(dtype) for one in sets]),
        rows=torch.arange(len(times)),
        labels=torch.cat([first.labels, second.labels]),
        ids=first.ids + second.ids,
        groups=None if first.groups is second.groups else np.concatenate(groups),
        events=(first.events or []) + (second.events or []),
        times=times if first.times or second.times else None,
        spans=None,
    )


def _with_its_end_held_out(recording: SequenceSet, fraction: float) -> Sets:
    """Divide a single recording into "train" and "val" at the start of an event, if it has two."""
    [frames], [events] = recording.source, recording.events or [[]]
    if len(events) < 2:
        return {}
    starts = (start for start, *_ in events[1:])
    cut = min(starts, key=lambda start: abs(start - (1 - fraction) * len(frames)))
    [times] = recording.times or [None]

    def part(first: int, stop: int) -> SequenceSet:
        source = Sequences.from_frames(frames[first:stop], [stop - first])
        own = [(a - first, b - first, label) for a, b, label in events if first <= a < stop]
        stamps = None if times is None else [times[first:stop]]
        return replace(recording, source=source, events=[own], times=stamps)

    return {"train": part(0, cut), "val": part(cut, len(frames))}
