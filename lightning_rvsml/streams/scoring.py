"""One validation or test of a stream model, from its recordings to its evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import warn
from lightning_rvsml.core.events import Span, Times, frame_classes
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.data.streams import StreamDataModule
from lightning_rvsml.metrics.segments import FrameAccuracy, SegmentF1
from lightning_rvsml.streams.alarms import PRICES, Errors
from lightning_rvsml.streams.material import recordings_of
from lightning_rvsml.streams.segmenter import Segmenter


@dataclass(frozen=True)
class StreamEvaluation:
    """The true and the found events of each recording."""

    queries: SequenceSet  # the recordings
    times: list[Times | None]
    true: list[list[Span]]
    found: list[list[Span]]
    errors: list[Errors] = field(default_factory=list)  # at `price`, and then at `PRICES`
    price: float = 0.0
    frames_per_hour: float | None = None

    def scores(self) -> dict[str, float]:
        # Every rank has all the events.
        frames, events = FrameAccuracy(sync_on_compute=False), SegmentF1(sync_on_compute=False)
        classes = list({label: 0 for own in self.true + self.found for *_, label in own})
        for length, *sides in zip(
            self.queries.lengths.tolist(), self.found, self.true, strict=True
        ):
            found, true = (numbered(side, classes) for side in sides)
            frames.update(frame_classes(found, length), frame_classes(true, length))
            events.update(*(np.array(side, int).reshape(-1, 3) for side in (found, true)))
        return {"frame_accuracy": float(frames.compute()), "segment_f1": float(events.compute())}

    def total_errors(self) -> Errors:
        return Errors.total(self.errors)

    def part(self, members: Sequence[int]) -> "StreamEvaluation":
        """Keep the recordings at these ascending positions."""
        queries = self.queries.subset(np.isin(np.arange(len(self.true)), members))
        names = "times", "true", "found", "errors"
        lists: Any = {name: [vars(self)[name][i] for i in members] for name in names}
        return replace(self, queries=queries, **lists)


class StreamScoring:
    """One validation or test, in which each rank segments its own share of the recordings."""

    def __init__(
        self,
        segmenter: Segmenter,
        data: StreamDataModule,
        stage: str,
        ranks: Ranks,
        frames_per_hour: float | None,
    ) -> None:
        self._segmenter, self.stage, self._ranks = segmenter, stage, ranks
        self._split, self._per_hour = data.split(stage), frames_per_hour
        segmenter.schema.check_set(self._split, stage, data.feature_names)
        true = [events for _, events in recordings_of(self._split, segmenter.hearing)]
        known = segmenter.classes
        if absent := match_classes((s[2] for own in true for s in own), known)[1][len(known) :]:
            warn(f"The model knows none of {absent}. Those events count as background.")
        self._true = [known_among(events, known) for events in true]
        self._found: list[tuple[int, tuple[list[Span], Errors]]] = []

    def add(self, batch: Batch) -> None:
        batch, segmenter = batch.unrounded or batch, self._segmenter
        for index, raw in zip(batch.indices.tolist(), batch.sequences, strict=True):
            if self._ranks.owns(torch.tensor(index)):
                prices, size = (segmenter.price, *PRICES), len(raw)
                found = segmenter.events_by_price(segmenter.frames_of(raw), prices, segmenter.step)
                own = [(start, min(stop, size), label) for start, stop, label in found[0]]
                self._found.append((index, (own, Errors.of(self._true[index], found, size))))

    def finish(self) -> StreamEvaluation:
        results = dict(self._ranks.gather(self._found))
        members = sorted(results)
        split = self._split.subset(np.isin(np.arange(len(self._split)), members))
        true, times = [self._true[i] for i in members], split.member_times()
        found, errors = [results[i][0] for i in members], [results[i][1] for i in members]
        price = self._segmenter.price
        return StreamEvaluation(split, times, true, found, errors, price, self._per_hour)


def numbered(events: list[Span], classes: list[Label]) -> list[Span]:
    """Replace the labels by their positions in `classes`."""
    positions = match_classes((label for *_, label in events), classes)[0].tolist()
    return [(start, stop, i) for (start, stop, _), i in zip(events, positions, strict=True)]


def known_among(events: list[Span], classes: list[Label]) -> list[Span]:
    """Keep the events of these `classes`, spelled as they are."""
    return [(a, b, classes[i]) for a, b, i in numbered(events, classes) if i < len(classes)]
