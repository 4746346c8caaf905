"""Finding the events of a stream as it arrives."""

from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.events import Times
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.queries import read_recording
from lightning_rvsml.measures.kernels.chain import Chain, Segment
from lightning_rvsml.streams.pacing import Pacer
from lightning_rvsml.streams.segmenter import Segmenter
from lightning_rvsml.streams.stamps import Stamps

_HUGE = 1e15  # whose square float32 still holds
_HOPS = 3  # runs of the network within the part of a delay that the lookahead leaves
_SPARE_STEPS = 9  # that the default delay leaves


class _Fields(NamedTuple):
    start: int
    stop: int
    label: Label
    score: float


class Event(_Fields):
    """`start` and the exclusive `stop` count frames. `score` is the class's mean probability.

    `start_time` and `stop_time` are in the stream's own time, or in seconds for sound, and are
    None without either. They are no items of the tuple.
    """

    start_time: Any = None
    stop_time: Any = None


class Delay(NamedTuple):
    """How a delay in raw `frames` is spent: steps between runs of the network, and the chain's."""

    frames: int
    hop: int
    lag: int

    @classmethod
    def of(cls, segmenter: Segmenter, frames: int | None) -> "Delay":
        """Check a user's delay, or choose one."""
        hearing, step = segmenter.hearing, segmenter.step
        waited = segmenter.states.ahead * step + (hearing.hop + hearing.after if hearing else 0)
        frames = waited + _SPARE_STEPS * step if frames is None else frames
        check_count("delay", frames)
        if (spare := (frames - waited) // step) < 1:
            raise InputError(
                f"delay must be at least {waited + step} {'samples' if hearing else 'frames'} for "
                f"this model, not {frames}. For less, fit one with StreamEncoder(lookahead=...)."
            )
        hop = max(spare // _HOPS, 1)
        return cls(frames, hop, spare - hop)


class OnlineSegmenter:
    """Takes a stream in chunks of any size, and holds only its latest frames.

    Each event is given at the latest once `delay` frames after its stop have been pushed.
    Chunks with times are resampled to the training step, in which `delay` then counts.
    """

    def __init__(self, segmenter: Segmenter, delay: int | None) -> None:
        self.delay, self._hop, self._lag = Delay.of(segmenter, delay)
        self._segmenter, self._finished = segmenter, False
        self._pacer, self._stamps = Pacer(segmenter.schema.step), Stamps()
        self._samples = torch.zeros(segmenter.hearing.before if segmenter.hearing else 0)
        self._before = self._frames = 0  # the raw frames before the latest gap, and those since
        self._start_piece()

    def push(self, chunk: Any, *, times: Any = None) -> list[Event]:
        """Add (frames, features), and get the events that have become certain.

        `times` has one for each frame. A DataFrame may bring its own.
        """
        frames, times = self._checked(chunk, times)
        if len(frames) and np.abs(frames).max() > _HUGE:
            self._check_scale(frames)
        self._pacer.check(times)
        self._stamps.add(len(frames), times)
        first, *after_gaps = self._pacer.push(frames, times)
        found = self._add(first)
        for piece in after_gaps:
            found += self._end_piece() + self._add(piece)
        if times is not None:
            self._prune_stamps()
        return found

    def finish(self) -> list[Event]:
        """End the stream, and get its last events."""
        self._finished = True
        return [one for last in self._pacer.finish() for one in self._add(last)] + self._end_piece()

    def _start_piece(self) -> None:
        segmenter = self._segmenter
        self._chain = Chain(segmenter.prices(), segmenter.stages, lag=self._lag)
        self._held: list[np.ndarray] = []  # frames after the front
        self._first = self._heard = 0  # the step at which they start; all since the gap
        self._before, self._frames = self._before + self._frames, 0

    def _add(self, raw: np.ndarray) -> list[Event]:
        self._frames += len(raw)
        self._hold(raw, last=False)
        states = self._segmenter.states
        ready = self._heard // states.step - states.ahead
        return self._advance(ready) if ready - self._chain.steps >= self._hop else []

    def _hold(self, raw: np.ndarray, *, last: bool) -> None:
        new = [raw] if len(raw) else []
        if (hearing := self._segmenter.hearing) is not None:
            samples = torch.cat([self._samples, torch.from_numpy(raw[:, 0]).float()])
            blocks, rest = hearing.blocks(samples, last=last)
            new, self._samples = [block.numpy() for block in blocks], rest.clone()
        self._held += new
        self._heard += sum(map(len, new))

    def _end_piece(self) -> list[Event]:
        if not self._frames:
            return []
        self._hold(np.empty((0, 1)), last=True)
        found = self._advance(-(-self._frames // self._segmenter.step))
        found += self._as_pushed(self._chain.finish())
        self._start_piece()
        return found

    def _as_pushed(self, segments: list[Segment]) -> list[Event]:
        """Make events whose borders count the frames that were pushed."""
        found = []
        for start, stop, label, score in self._segmenter.as_events(segments, self._frames):
            borders = self._before + start, self._before + stop
            first, after = map(self._pacer.pushed_frame, borders)
            found.append(event := Event(first, after, label, score))
            if self._segmenter.hearing:
                event.start_time, event.stop_time = first / SAMPLE_RATE, after / SAMPLE_RATE
            else:
                event.start_time = self._stamps.at(borders[0], first)
                event.stop_time = self._stamps.at(borders[1], after, last=stop == self._frames)
        return found

    def _prune_stamps(self) -> None:
        step, pushed = self._segmenter.step, self._pacer.pushed_frame
        first = pushed(self._before + step * self._chain.final_until())
        if self._stamps.is_full(first):
            borders = (self._before + step * start for start in self._chain.open_starts())
            self._stamps.prune(first, {border: pushed(border) for border in borders})

    def _advance(self, stop: int) -> list[Event]:
        segmenter, frames, first = self._segmenter, np.concatenate(self._held), self._first
        blocks = segmenter.log_chances(
            torch.from_numpy(frames), self._chain.steps - first, stop - first
        )
        segments = [one for logs in blocks for one in segmenter.extend(self._chain, logs)]
        self._first = max(stop - segmenter.states.behind, 0)
        self._held = [frames[(self._first - first) * segmenter.states.step :].copy()]
        return self._as_pushed(segments)

    def _check_scale(self, frames: np.ndarray) -> None:
        """Refuse a chunk now, or it would fail every push for as long as it is held."""
        given, segmenter = Sequences.from_frames(frames, [len(frames)]), self._segmenter
        if (
            segmenter.hearing
            or segmenter.states.embedder.normalize(given).frames.abs().max() > _HUGE
        ):
            raise InputError(
                "This chunk has values too large to encode, and is left out. Replace them and push "
                "it again, or use a model that normalises."
            )

    def _checked(self, chunk: Any, times: Any) -> tuple[np.ndarray, Times | None]:
        """Check a chunk and copy it, since a caller may reuse its buffer."""
        if self._finished:
            raise InputError("This stream is finished. Call segment_online for another.")
        schema = self._segmenter.schema
        plain = type(chunk) is np.ndarray and chunk.dtype.kind == "f" and chunk.ndim == 2
        plain = plain and times is None and chunk.shape[1] == schema.input_features
        if plain and np.isfinite(chunk).all():  # a fast path, since the usual checks are slow
            return chunk.astype(np.promote_types(chunk.dtype, np.float32)), None
        if hasattr(chunk, "__len__") and not len(chunk):
            return np.empty((0, schema.input_features), np.float32), None
        frames, times = read_recording(schema, chunk, "chunk", times)
        return frames.numpy(force=True).copy(), None if times is None else times.copy(deep=True)
