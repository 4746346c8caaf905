"""The frames that a front has made of a DataModule's sets, so that it makes them only once."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from lightning_rvsml.core.front import Front
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.preparation import UNLABELLED, Sets


class FrameStore:
    """Keeps the results of the latest front, for all stages and folds."""

    def __init__(self) -> None:
        self._key = ""
        self._sources: WeakKeyDictionary[Sequences, Sequences] = WeakKeyDictionary()
        self._sets: WeakKeyDictionary[SequenceSet, SequenceSet] = WeakKeyDictionary()

    def through(self, front: Front, sets: Sets) -> Sets:
        """Give the labelled sets' frames. Sets that share a source still do."""
        if (key := front.key()) != self._key:
            self._key, self._sources, self._sets = key, WeakKeyDictionary(), WeakKeyDictionary()
        return {n: self._of(front, one, n) for n, one in sets.items() if n not in UNLABELLED}

    def _of(self, front: Front, raw: SequenceSet, name: str) -> SequenceSet:
        if raw.source not in self._sources:
            self._sources[raw.source] = front.frames_of(raw.source)
        if raw not in self._sets:
            found = front.of_set(raw, self._sources[raw.source])
            # Overlapping cuts of a recording no longer share frames, but still belong together.
            learned = name in ("train", "gallery")
            self._sets[raw] = replace(found, places=raw.find_places()) if learned else found
        return self._sets[raw]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a copy starts empty
