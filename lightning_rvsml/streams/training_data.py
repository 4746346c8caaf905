"""The training data of one fit of a stream model."""

from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor

from lightning_rvsml.core.events import Recording
from lightning_rvsml.core.front import Front
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.streams.alarms import frames_per_hour
from lightning_rvsml.streams.background import held_out_background
from lightning_rvsml.streams.hearing import Hearing, hearing_of
from lightning_rvsml.streams.material import augmentation_for, events_of, material_of
from lightning_rvsml.streams.scoring import numbered
from lightning_rvsml.streams.windows import Windows
from lightning_rvsml.training.data import TrainingData


@dataclass(frozen=True)
class StreamData(TrainingData):
    """Its `split` holds real and spliced recordings, after any front."""

    hearing: Hearing | None = None
    weights: Tensor | None = None  # how much a frame of each recording counts
    unlearned: list[Recording] = field(default_factory=list)  # raw, to count false alarms on

    @classmethod
    def made_of(
        cls, data: TrainingData, front: Front | None, alarms: float | None, frame_rate: float | None
    ) -> Self:
        """Splice the clips of `data`, and hold out background for false `alarms` an hour."""
        source = data.datamodule
        hearing, unlearned = hearing_of(front, source.reading), list[Recording]()
        train, negatives = data.split, source.splits.get("negatives")
        if alarms is not None:
            per_hour = frames_per_hour(hearing is not None, source.step, frame_rate)
            parts = held_out_background(train, negatives, alarms, per_hour, data.seed)
            train, negatives, unlearned = parts
        with seeded(data.seed, gpu=False):  # the same on every rank, and in a resumed fit
            split, weights = material_of(train, negatives, hearing)
        found = cls(**vars(data), hearing=hearing, weights=weights, unlearned=unlearned)
        if hearing is None:
            return replace(found, split=split)
        split = replace(split, raw=train.source)
        return replace(found, split=split, gallery=split, raw=data, front=front)

    def windows(self, classes: list[Label], stages: int, step: int) -> Windows:
        """Make what draws the windows to learn from."""
        events = [numbered(own, classes) for own in events_of(self.split)]
        sizes, strength = (len(classes), stages, step), augmentation_for(self.hearing)
        return Windows(self.split, events, *sizes, weights=self.weights, strength=strength)
