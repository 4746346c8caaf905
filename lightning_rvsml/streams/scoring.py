"""One validation or test of a stream model, from its recordings to its evaluation."""

from dataclasses import dataclass

import numpy as np
import torch

from lightning_rvsml.core.errors import warn
from lightning_rvsml.core.events import Span, Times, frame_classes
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.data.streams import StreamDataModule
from lightning_rvsml.metrics.segments import FrameAccuracy, SegmentF1
from lightning_rvsml.streams.segmenter import Segmenter


@dataclass(frozen=True)
class StreamEvaluation:
    """The true and the found events of each recording."""

    queries: SequenceSet  # the recordings
    times: list[Times | None]
    true: list[list[Span]]
    found: list[list[Span]]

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


class StreamScoring:
    """One validation or test, in which each rank segments its own share of the recordings."""

    def __init__(
        self, segmenter: Segmenter, data: StreamDataModule, stage: str, ranks: Ranks
    ) -> None:
        self._segmenter, self._data, self.stage, self._ranks = segmenter, data, stage, ranks
        segmenter.schema.check_set(data.split(stage), stage, data.feature_names)
        self._found: list[tuple[int, list[Span]]] = []

    def add(self, batch: Batch) -> None:
        batch = batch.unrounded or batch
        for index, frames in zip(batch.indices.tolist(), batch.sequences, strict=True):
            if self._ranks.owns(torch.tensor(index)):
                self._found.append((index, [one[:3] for one in self._segmenter.events(frames)]))

    def finish(self) -> StreamEvaluation:
        found, split = dict(self._ranks.gather(self._found)), self._data.split(self.stage)
        split = split.subset(np.isin(np.arange(len(split)), list(found)))
        true, known = self._data.events_of(split), self._segmenter.schema.classes
        if absent := match_classes((s[2] for own in true for s in own), known)[1][len(known) :]:
            warn(f"The training set has none of {absent}. Those events count as missed.")
        return StreamEvaluation(
            split, self._data.times_of(split), true, [found[i] for i in sorted(found)]
        )


def numbered(events: list[Span], classes: list[Label]) -> list[Span]:
    """Replace the labels by their positions in `classes`."""
    positions = match_classes((label for *_, label in events), classes)[0].tolist()
    return [(start, stop, i) for (start, stop, _), i in zip(events, positions, strict=True)]
