"""Finding the events of a stream, whole or as it arrives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.events import Times
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequences import Sequences, all_finite
from lightning_rvsml.data.queries import read_recording
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.measures.kernels.chain import Chain, Segment
from lightning_rvsml.streams.pacing import Pacer

_SHARPNESS = 2.0  # of the softmax over squared distances
_STEPS_AT_ONCE = 4096
_HUGE = 1e15  # whose square float32 still holds
_HOPS = 3  # runs of the network within the part of a delay that the lookahead leaves


class Event(NamedTuple):
    """`start` and the exclusive `stop` count frames. `score` is the class's mean probability."""

    start: int
    stop: int
    label: Label
    score: float


def state_logits(encoded: Tensor) -> Tensor:
    """Compute (steps, states) logits from the squared distance to each state's element.

    A stage's element is a unit vector. The background is the last state, and has the origin.
    """
    wide = encoded.to(torch.promote_types(encoded.dtype, torch.float32))
    return _SHARPNESS * pad(2 * wide - 1, (0, 1))


@dataclass(frozen=True)
class Segmenter:
    """Finds events with an encoder that gives one step for every `step` frames.

    The encoder sees `behind` steps before each step, and `ahead` steps after it.
    """

    embedder: Embedder
    schema: Schema
    stages: int
    price: float
    step: int
    behind: int
    ahead: int

    def events(self, frames: Tensor) -> list[Event]:
        """Find the events of the cheapest chain through (frames, features)."""
        steps = -(-len(frames) // self.step)
        chain = Chain(len(self.schema.classes), self.stages, self.price, steps=steps)
        for logs in self.log_chances(frames, 0, steps):
            self.extend(chain, logs)
        return self.as_events(chain.finish(), len(frames))

    def log_chances(self, frames: Tensor, first: int, stop: int) -> Iterator[np.ndarray]:
        """Yield (steps, states) log-probabilities for steps `first` to `stop`, block by block."""
        for start in range(first, stop, _STEPS_AT_ONCE):
            low, end = max(start - self.behind, 0), min(start + _STEPS_AT_ONCE, stop)
            seen = frames[low * self.step : (end + self.ahead) * self.step]
            encoded = self.embedder.evaluated(Sequences.from_frames(seen, [len(seen)])).frames
            if not all_finite(encoded):
                raise InputError("The encoder gave NaN or inf. Check the stream for huge values.")
            yield state_logits(encoded[start - low : end - low]).log_softmax(1).cpu().numpy()

    def root_chances(self, frames: Tensor) -> np.ndarray:
        """Give the (steps, states) square roots of the probabilities, each row a unit vector."""
        blocks = self.log_chances(frames, 0, -(-len(frames) // self.step))
        return np.concatenate([np.exp(logs / 2) for logs in blocks])

    def extend(self, chain: Chain, logs: np.ndarray) -> list[Segment]:
        """Push (steps, states) log-probabilities to a chain, and give its final segments."""
        by_class = np.add.reduceat(np.exp(logs), np.arange(0, logs.shape[1], self.stages), axis=1)
        return chain.push(-logs, by_class)

    def as_events(self, segments: list[Segment], frames: int) -> list[Event]:
        classes = self.schema.classes
        return [
            Event(start * self.step, min(stop * self.step, frames), classes[label], min(score, 1.0))
            for start, stop, label, score in segments
            if label < len(classes)
        ]


class OnlineSegmenter:
    """Takes a stream in chunks of any size, and holds only its latest frames.

    Each event is given at the latest once `delay` frames after its stop have been pushed.
    Chunks with times are resampled to the training step, in which `delay` then counts.
    """

    def __init__(self, segmenter: Segmenter, delay: int) -> None:
        check_count("delay", delay)
        if (spare := delay // segmenter.step - segmenter.ahead) < 1:
            raise InputError(
                f"delay must be at least {(segmenter.ahead + 1) * segmenter.step} frames for this "
                f"model, not {delay}. For less, fit one with StreamEncoder(lookahead=...)."
            )
        self.delay, self._segmenter, self._hop = delay, segmenter, max(spare // _HOPS, 1)
        self._lag, self._pacer = spare - self._hop, Pacer(segmenter.schema.step)
        self._finished = False
        self._before = self._frames = 0  # the frames before the latest gap, and those since
        self._start_piece()

    def push(self, chunk: Any) -> list[Event]:
        """Add (frames, features), and get the events that have become certain."""
        frames, times = self._checked(chunk)
        if len(frames) and np.abs(frames).max() > _HUGE:
            self._check_scale(frames)
        self._pacer.check(times)
        first, *after_gaps = self._pacer.push(frames, times)
        found = self._add(first)
        for piece in after_gaps:
            found += self._end_piece() + self._add(piece)
        return found

    def finish(self) -> list[Event]:
        """End the stream, and get its last events."""
        self._finished = True
        return [one for last in self._pacer.finish() for one in self._add(last)] + self._end_piece()

    def _start_piece(self) -> None:
        segmenter = self._segmenter
        classes = len(segmenter.schema.classes)
        self._chain = Chain(classes, segmenter.stages, segmenter.price, lag=self._lag)
        self._held: list[np.ndarray] = []
        self._first = 0  # the step at which the held frames start
        self._before, self._frames = self._before + self._frames, 0

    def _add(self, frames: np.ndarray) -> list[Event]:
        self._held.append(frames)
        self._frames += len(frames)
        ready = self._frames // self._segmenter.step - self._segmenter.ahead
        return self._advance(ready) if ready - self._chain.steps >= self._hop else []

    def _end_piece(self) -> list[Event]:
        if not self._frames:
            return []
        found = self._advance(-(-self._frames // self._segmenter.step))
        found += self._as_pushed(self._chain.finish())
        self._start_piece()
        return found

    def _as_pushed(self, segments: list[Segment]) -> list[Event]:
        """Make events whose borders count the frames that were pushed."""
        pushed, before = self._pacer.pushed_frame, self._before
        return [
            Event(pushed(before + start), pushed(before + stop), label, score)
            for start, stop, label, score in self._segmenter.as_events(segments, self._frames)
        ]

    def _advance(self, stop: int) -> list[Event]:
        segmenter, frames, first = self._segmenter, np.concatenate(self._held), self._first
        blocks = segmenter.log_chances(
            torch.from_numpy(frames), self._chain.steps - first, stop - first
        )
        segments = [one for logs in blocks for one in segmenter.extend(self._chain, logs)]
        self._first = max(stop - segmenter.behind, 0)
        self._held = [frames[(self._first - first) * segmenter.step :].copy()]
        return self._as_pushed(segments)

    def _check_scale(self, frames: np.ndarray) -> None:
        """Refuse a chunk now, or it would fail every push for as long as it is held."""
        given = Sequences.from_frames(frames, [len(frames)])
        if self._segmenter.embedder.normalize(given).frames.abs().max() > _HUGE:
            raise InputError(
                "This chunk has values too large to encode, and is left out. Replace them and push "
                "it again, or use a model that normalises."
            )

    def _checked(self, chunk: Any) -> tuple[np.ndarray, Times | None]:
        """Check a chunk and copy it, since a caller may reuse its buffer."""
        if self._finished:
            raise InputError("This stream is finished. Call segment_online for another.")
        schema = self._segmenter.schema
        plain = type(chunk) is np.ndarray and chunk.dtype.kind == "f" and chunk.ndim == 2
        if plain and chunk.shape[1] == schema.features and np.isfinite(chunk).all():
            # A fast path, since the usual checks are slow.
            return chunk.astype(np.promote_types(chunk.dtype, np.float32)), None
        if hasattr(chunk, "__len__") and not len(chunk):
            return np.empty((0, schema.features), np.float32), None
        frames, times = read_recording(schema, chunk, "chunk")
        return frames.numpy(force=True).copy(), times
