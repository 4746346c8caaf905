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
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import as_sequences
from lightning_rvsml.data.base import Part
from lightning_rvsml.data.files import FileDataModule, label_values
from lightning_rvsml.data.readers.dataframes import has_names, read_frames, unpacked
from lightning_rvsml.data.readers.events import without_background
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import Recordings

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
        if self.cut_events or self.unseen_classes is not None:
            raise InputError("cut_events and unseen_classes are not for whole recordings.")
        self._found: dict[str, Recordings] = {}

    def events_of(self, split: SequenceSet) -> list[list[Span]]:
        """The start, the exclusive stop and the label of each event, for each recording."""
        events = self._origin(split).events or []
        return [events[row] for row in split.rows.tolist()]

    def times_of(self, split: SequenceSet) -> list[Times | None]:
        times = self._origin(split).times
        return [times[row] if times else None for row in split.rows.tolist()]

    def paths(self) -> dict[str, Any]:
        given = {name: vars(self)[name] for name in ("train", "val", "test", "predict")}
        return {name: source for name, source in given.items() if source is not None}

    def train_dataloader(self) -> DataLoader[Any]:
        """Gives numbers, which say in which 512th of the training set each window lies."""
        self.split("train")
        return self._training_loader(range(WINDOWS_PER_EPOCH))

    def _read_split(
        self, name: str, source: Any, options: Options, remembered: dict[str, Any], grouped: bool
    ) -> Recordings:
        if isinstance(source, str | Path):
            return super()._read_split(name, source, options, remembered, grouped)
        if has_names(source := unpacked(source)):
            return read_frames(source, options, name, remembered)
        if name != "predict" and not (isinstance(source, tuple | list) and len(source) == 2):
            raise InputError(f"{name} must be a path, DataFrames, or a (recordings, labels) pair.")
        if options.events is not None:
            raise InputError("events is for files. Give arrays a label for each frame.")
        xs = as_sequences(source if name == "predict" else source[0], name=name)
        events = None if name == "predict" else _events_in(source[1], xs.lengths.tolist(), name)
        found = Recordings(sequences=xs, ids=list(range(len(xs))), events=events)  # type: ignore[arg-type]
        return found if events is None else without_background(found, options.background, name)

    def _parts(self, found: dict[str, Recordings], classes: list[Label]) -> dict[str, Part]:
        """Labels take the type and the spelling of a model's `classes`."""
        labels = list({s[2]: 0 for r in found.values() for own in r.events or () for s in own})
        fraction = self.default_val_fraction() if self.val_fraction is None else self.val_fraction
        if "train" in found and "val" not in found and len(found["train"].ids) == 1 and fraction:
            found = found | _with_its_end_held_out(found["train"], fraction)
        if all(isinstance(source, str | Path) for source in self.paths().values()):
            values = label_values(labels, classes)
        else:
            positions, known = match_classes(labels, classes)
            values = {label: known[i] for label, i in zip(labels, positions.tolist(), strict=True)}
        self._found = {
            name: replace(
                r, events=[[(a, b, values[label]) for a, b, label in own] for own in r.events or ()]
            )
            for name, r in found.items()
        }
        return {
            name: Part(r.sequences, ["recording"] * len(r.ids), r.ids, r.groups)
            for name, r in found.items()
        }

    def _origin(self, split: SequenceSet) -> Recordings:
        return next(self._found[n] for n, one in self._loaded.items() if one.source is split.source)


def _with_its_end_held_out(found: Recordings, fraction: float) -> dict[str, Recordings]:
    """A single recording, divided where an event starts."""
    [frames], [events] = found.sequences, found.events or [[]]
    if len(events) < 2:
        return {}
    cut = min(
        (start for start, *_ in events[1:]), key=lambda i: abs(i - (1 - fraction) * len(frames))
    )
    times = found.times[0] if found.times else None

    def part(first: int, stop: int) -> Recordings:
        own = [(a - first, b - first, label) for a, b, label in events if first <= a < stop]
        stamps = None if times is None else [times[first:stop]]
        return replace(found, sequences=[frames[first:stop]], events=[own], times=stamps)

    return {"train": part(0, cut), "val": part(cut, len(frames))}


def _events_in(labels: Any, lengths: list[int], name: str) -> list[list[Span]]:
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
