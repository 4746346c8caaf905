"""Continuous recordings, whose label changes along the frames."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Span, Times, runs
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.files import FileDataModule
from lightning_rvsml.data.preparation import Sets
from lightning_rvsml.data.readers.dataframes import has_names, read_frames, unpacked
from lightning_rvsml.data.readers.events import without_background
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.read import label_values

WINDOWS_PER_EPOCH = 512


@dataclass(kw_only=True, eq=False, repr=False)
class StreamDataModule(FileDataModule):
    """Continuous recordings for `StreamRVSML`. Subfolders are groups, such as subjects.

    Each row has a label, where an empty one is the background; or `events` names a table. From
    Python, a split may also be DataFrames, or a pair of the recordings and the labels of their
    frames, with None for the background.

    A sequence of `splits` is a whole recording, and an epoch is 512 random windows of them.
    """

    continuous: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.wants_stream = True
        super().__post_init__()
        if self.cut_events or self.unseen_classes is not None or self.negatives is not None:
            raise InputError(
                "cut_events, negatives and unseen_classes are not for whole recordings."
            )

    def load(self) -> Sets:
        sets, fraction = super().load(), self._val_fraction()
        if "train" in sets and "val" not in sets and len(sets["train"]) == 1 and fraction:
            return sets | _with_its_end_held_out(sets["train"], fraction)
        return sets

    def events_of(self, split: SequenceSet) -> list[list[Span]]:
        """List the start, the exclusive stop and the label of each event, for each recording."""
        return split.events or []

    def times_of(self, split: SequenceSet) -> list[Times | None]:
        """List the times of each recording's frames, with None for a recording without a clock."""
        return split.times or [None] * len(split)

    def paths(self) -> dict[str, Any]:
        given = {name: vars(self)[name] for name in ("train", "val", "test", "predict")}
        return {name: source for name, source in given.items() if source is not None}

    def train_dataloader(self) -> DataLoader[Any]:
        """Load numbers that say in which 512th of the training set each window lies."""
        self.split("train")
        return self._training_loader(range(WINDOWS_PER_EPOCH))

    def _read_split(
        self, name: str, source: Any, options: Options, remembered: dict[str, Any], grouped: bool
    ) -> SequenceSet:
        if isinstance(source, str | Path):
            return super()._read_split(name, source, options, remembered, grouped)
        source = unpacked(source)
        if has_names(source):
            return read_frames(source, options, name, remembered)
        if name != "predict" and not (isinstance(source, tuple | list) and len(source) == 2):
            raise InputError(f"{name} must be a path, DataFrames, or a (recordings, labels) pair.")
        if options.events is not None:
            raise InputError("events is for files. Give arrays a label for each frame.")
        if name == "predict":
            return as_sequence_set(source, name=name)
        found = as_sequence_set(source[0], name=name)
        events = _events_in(source[1], found.lengths.tolist(), name)
        return replace(found, events=without_background(events, options.background, name))

    def _labelled(self, sets: Sets, classes: list[Label]) -> Sets:
        """Give the events' labels the type and the spelling of a model's `classes`.

        The recordings themselves all get one label, so that they can be split like sequences.
        """
        spans = (span for one in sets.values() for own in one.events or () for span in own)
        labels = list(dict.fromkeys(label for *_, label in spans))
        if all(isinstance(source, str | Path) for source in self.paths().values()):
            values = label_values(labels, classes)
        else:
            positions, known = match_classes(labels, classes)
            values = {label: known[i] for label, i in zip(labels, positions.tolist(), strict=True)}
        labelled = {}
        for name, one in sets.items():
            events = one.events and [[(a, b, values[c]) for a, b, c in own] for own in one.events]
            zeros = torch.zeros_like(one.labels)
            labelled[name] = replace(one, events=events, labels=zeros, classes=["recording"])
        return labelled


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


def _events_in(labels: Any, lengths: list[int], name: str) -> list[list[Span]]:
    """Turn a label for each frame of each recording into events."""
    import pandas as pd

    if [len(one) if hasattr(one, "__len__") else None for one in labels] != lengths:
        raise InputError(
            f"The labels of {name} must hold a label for each frame of each recording."
        )
    events = []
    for one in labels:
        codes, values = pd.factorize(
            pd.Series(one.tolist() if torch.is_tensor(one) else one, dtype=object)
        )
        known = [value.item() if isinstance(value, np.generic) else value for value in values]
        events.append([(a, b, known[i]) for a, b, i in runs(codes) if i >= 0 and known[i] != ""])
    return events
