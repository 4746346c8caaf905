"""Finding the events of a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Span
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequences import Sequences, all_finite
from lightning_rvsml.measures.kernels.chain import Chain, Segment
from lightning_rvsml.streams.hearing import Hearing
from lightning_rvsml.streams.states import States

Scored = tuple[int, int, Label, float]  # a `Span`, and the mean probability of its class

_STEPS_AT_ONCE = 4096
_STEPS_AT_THE_PRICE = 12  # a class whose events have more steps costs more in proportion


@dataclass(frozen=True)
class Segmenter:
    """Finds events as the cheapest chain through the probabilities of its `states`."""

    states: States
    hearing: Hearing | None
    schema: Schema
    classes: list[Label]
    lengths: list[float | None]  # of each class's median event in frames after the front, if known
    stages: int
    price: float

    @property
    def step(self) -> int:
        """The raw frames or samples in a step."""
        return self.states.step * (self.hearing.stride if self.hearing else 1)

    def prices(self, price: float | None = None) -> np.ndarray:
        """Give what an event of each class costs. Or else long ones would fall apart."""
        usual = _STEPS_AT_THE_PRICE * self.states.step
        factors = np.array([(length or usual) / usual for length in self.lengths])
        return (self.price if price is None else price) * factors

    def events(self, raw: Tensor) -> list[Scored]:
        """Find the events of (frames, features)."""
        chain = Chain(self.prices(), self.stages, steps=-(-len(raw) // self.step))
        for logs in self.log_chances(self.frames_of(raw)):
            self.extend(chain, logs)
        return self.as_events(chain.finish(), len(raw))

    def events_by_price(
        self, frames: Tensor, prices: Iterable[float], step: int
    ) -> list[list[Span]]:
        """Find the events of frames after the front at each price. Borders are `step` apart."""
        blocks, found = [-logs.astype(np.float64) for logs in self.log_chances(frames)], []
        unscored = np.zeros((len(blocks[0]), len(self.classes) + 1))
        for price in prices:  # in turn, since each chain keeps a record for every step
            chain = Chain(self.prices(price), self.stages, steps=sum(map(len, blocks)))
            for costs in blocks:
                chain.push(costs, unscored[: len(costs)])
            found.append([(a * step, b * step, self.classes[i]) for a, b, i, _ in chain.finish()])
        return found

    def frames_of(self, raw: Tensor) -> Tensor:
        """Apply the front, if there is one."""
        return self.schema.through_front(Sequences.from_frames(raw, [len(raw)])).frames

    def log_chances(
        self, frames: Tensor, first: int = 0, stop: int | None = None
    ) -> Iterator[np.ndarray]:
        """Yield (steps, states) log-probabilities for steps `first` to `stop`, block by block."""
        states = self.states
        stop = -(-len(frames) // states.step) if stop is None else stop
        for start in range(first, stop, _STEPS_AT_ONCE):
            low, end = max(start - states.behind, 0), min(start + _STEPS_AT_ONCE, stop)
            seen = frames[low * states.step : (end + states.ahead) * states.step]
            with states.embedder.evaluating():
                logs = states(Sequences.from_frames(seen, [len(seen)])).frames
            if not all_finite(logs):
                raise InputError("The encoder gave NaN or inf. Check the stream for huge values.")
            yield logs[start - low : end - low].cpu().numpy()

    def root_chances(self, raw: Tensor) -> np.ndarray:
        """Give the (steps, states) square roots of the probabilities, each row a unit vector."""
        return np.concatenate([np.exp(logs / 2) for logs in self.log_chances(self.frames_of(raw))])

    def extend(self, chain: Chain, logs: np.ndarray) -> list[Segment]:
        """Push (steps, states) log-probabilities to a chain, and give its final events."""
        by_class = np.add.reduceat(np.exp(logs), np.arange(0, logs.shape[1], self.stages), axis=1)
        return chain.push(-logs, by_class)

    def as_events(self, segments: list[Segment], frames: int) -> list[Scored]:
        """Let a chain's events count the raw frames, of which there are so many."""
        return [
            (start * self.step, min(stop * self.step, frames), self.classes[label], min(score, 1.0))
            for start, stop, label, score in segments
        ]
