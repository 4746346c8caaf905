"""The training data of one fit of a stream model."""

from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import Front
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.streams.alarms import frames_per_hour
from lightning_rvsml.streams.background import held_out_background
from lightning_rvsml.streams.hearing import Hearing, hearing_of
from lightning_rvsml.streams.material import augmentation_for, heard, material_of, set_of
from lightning_rvsml.streams.scoring import known_among, numbered
from lightning_rvsml.streams.windows import Windows
from lightning_rvsml.training.data import TrainingData


@dataclass(frozen=True)
class StreamData(TrainingData):
    """Its `split` holds real and spliced recordings, after any front."""

    hearing: Hearing | None = None
    weights: Tensor | None = None  # how much a frame of each recording counts
    unlearned: SequenceSet | None = None  # held out, to count false alarms on

    @classmethod
    def made_of(
        cls, data: TrainingData, front: Front | None, alarms: float | None, frame_rate: float | None
    ) -> Self:
        """Splice the clips of `data`, and hold out background for false `alarms` an hour."""
        source = data.datamodule
        hearing, unlearned = hearing_of(front, source.reading), None
        train, negatives = data.split, source.splits.get("negatives")
        negatives = negatives and _without_events(negatives, train)
        if alarms is not None:
            per_hour = frames_per_hour(hearing is not None, source.step, frame_rate)
            parts = held_out_background(train, negatives, alarms, per_hour, data.seed)
            train, negatives, held = parts
            ids: list[Label] = [f"held out {i}" for i in range(len(held))]
            unlearned = set_of([heard(one, hearing) for one in held], ids)
        with seeded(data.seed, gpu=False):  # the same on every rank, and in a resumed fit
            split, weights = material_of(train, negatives, hearing)
        found = cls(**vars(data), hearing=hearing, weights=weights, unlearned=unlearned)
        if hearing is None:
            return replace(found, split=split)
        split = replace(split, raw=train.source)
        return replace(found, split=split, gallery=split, raw=data, front=front)

    def windows(self, classes: list[Label], stages: int, step: int) -> Windows:
        """Make what draws the windows to learn from."""
        events = [numbered(own, classes) for own in self.split.member_events()]
        sizes, strength = (len(classes), stages, step), augmentation_for(self.hearing)
        return Windows(self.split, events, *sizes, weights=self.weights, strength=strength)


def _without_events(negatives: SequenceSet, train: SequenceSet) -> SequenceSet:
    """Drop the negatives' labels, and refuse any that is a class of the training set."""
    classes = list({span[2] for own in train.member_events() for span in own})
    for name, events in zip(negatives.ids, negatives.member_events(), strict=True):
        if known := known_among(events, classes):
            raise InputError(
                f"The negative {name!r} has an event of the class {known[0][2]!r}. Move it to the "
                "training recordings, whose background is learned from too."
            )
    return replace(negatives, events=None)
