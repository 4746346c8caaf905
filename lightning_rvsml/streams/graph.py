"""The online segmenter as an ONNX graph, whose whole memory is one vector of state."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.retrieval.onnx.front import Description
from lightning_rvsml.retrieval.onnx.graph import INT64, Graph, Value, joined
from lightning_rvsml.retrieval.onnx.tracing import traced
from lightning_rvsml.streams.segmenter import Segmenter

_END = 2**62  # of any axis
# A state starts with the size at which there is work, the steps and the raw frames so far, and the
# sizes of its frames and its samples. It ends with the raw values that wait until then.
_COUNTS = 5


class StreamGraph:
    """Writes one `push`. The chain is that of the kernel, and takes a step in each turn of a loop.

    A path is a row of its total, the start and the score of its last segment, and a flag for each
    of the latest `lag` borders, oldest first, which says whether one of its events stops there.
    """

    def __init__(self, graph: Graph, segmenter: Segmenter, lag: int, *, quantize: bool) -> None:
        self._graph, self._segmenter, self._lag, self._quantize = graph, segmenter, lag, quantize
        self._prices = segmenter.prices().repeat(segmenter.stages)
        self._states = len(self._prices) + 1

    def push(self, raw: Value, state: Value, last: Value, example: Tensor) -> tuple[Value, Value]:
        """Give the (events, 4) that become final and the next state.

        Args:
            raw: The chunk, (frames, features).
            state: That of the last push, or an empty vector.
            last: 1 if the stream ends with this chunk, and else 0.
            example: Frames after the front, on which the network is traced.
        """
        longer = joined([state, raw.reshape(-1)], 0)
        due = _between(state, 0, 1).reduce("Sum", 0, keep=False)  # 0 for an empty state
        events, state = self._graph.either(
            (longer.length().cast() < due) & (last < 1),
            lambda: [self._graph.constant(np.zeros((0, 4))), longer],
            lambda: self._advanced(raw, state, last, example),
        )
        return events, state

    def _advanced(self, raw: Value, state: Value, last: Value, example: Tensor) -> list[Value]:
        segmenter, states = self._segmenter, self._segmenter.states
        done, seen, paths, ended, held, samples, waiting = self._unpacked(state)
        raw = joined([waiting.reshape(-1, segmenter.schema.input_features), raw], 0)
        frames, seen = held.reshape(-1, segmenter.schema.features), seen + raw.length()
        if segmenter.hearing is None:
            frames = joined([frames, raw], 0)
        else:
            frames, samples = self._heard(frames, joined([samples, raw.reshape(-1)], 0), last)
        first = (done - states.behind).apply("Max", 0)  # the step at which the frames start
        ready = first + (frames.length() + last * (states.step - 1)) / states.step
        ready = (ready + (last - 1) * states.ahead).apply("Max", done)

        def advance(turn: Value, paths: Value, ended: Value, events: Value) -> list[Value]:
            now = done + turn - first
            low = (now - states.behind).apply("Max", 0)
            window = _between(frames, low * states.step, (now + states.ahead + 1) * states.step)
            logs = traced(states, window, example, quantize=self._quantize).take(now - low)
            return self._extended(paths, ended, events, logs, done + turn)

        start = paths, ended, np.zeros((0, 4))
        paths, ended, events = self._graph.loop(ready - done, start, advance)
        ends = (last * ready) > 0
        events = joined([events, self._unfinished(paths, ended, ready, ends)], 0)
        limits = joined([seen.cast().reshape(1)] * 2 + [np.array([math.inf, 1.0])], 0)
        events = (events * np.array([segmenter.step] * 2 + [1.0] * 2)).apply("Min", limits)

        stays = (ready - states.behind).apply("Max", 0) - first
        held = _between(frames, stays * states.step, _END).reshape(-1)
        counts = [one.cast().reshape(1) for one in (ready, seen, held.length(), samples.length())]
        state = joined([*counts, paths.reshape(-1), ended, held, samples], 0)
        if (hearing := segmenter.hearing) is None:
            lacking = (seen.apply("Mod", states.step) - states.step) * -segmenter.schema.features
        else:
            lacking = samples.length() * -1 + (hearing.before + hearing.hop + hearing.after)
        state = joined([(state.length() + lacking + 1).cast().reshape(1), state], 0)
        return [events, _between(state, 0, (last - 1) * -_END)]

    def _unpacked(self, state: Value) -> list[Value]:
        """Give the steps and the raw frames so far, paths, events, frames, samples, the rest."""
        hearing, paths = self._segmenter.hearing, np.zeros((self._states, 3 + self._lag))
        paths[:-1, 0], silence = self._prices, np.zeros(hearing.before if hearing else 0)
        blank = np.r_[0, 0, 0, 0, len(silence), paths.ravel(), np.zeros(4 * self._lag), silence]
        unused = (state.length() > 0).where(_END, 0)
        state = joined([state, _between(self._graph.constant(blank), unused, _END)], 0)
        counts = _between(state, 1, _COUNTS).cast(INT64)
        fixed = _COUNTS + paths.size, _COUNTS + paths.size + 4 * self._lag
        frames_end = counts.take(2) + fixed[1]
        return [
            counts.take(0),
            counts.take(1),
            _between(state, _COUNTS, fixed[0]).reshape(*paths.shape),
            _between(state, *fixed),
            _between(state, fixed[1], frames_end),
            _between(state, frames_end, frames_end + counts.take(3)),
            _between(state, frames_end + counts.take(3), _END),
        ]

    def _heard(self, frames: Value, samples: Value, last: Value) -> tuple[Value, Value]:
        """Append the frames of the complete blocks, as `Hearing.blocks` gives them."""
        hearing = self._segmenter.hearing
        assert hearing is not None
        size, new = hearing.before + hearing.hop + hearing.after, samples.length() - hearing.before
        ready = (new + last * (hearing.after + hearing.hop - 1) - hearing.after) / hearing.hop
        blocks, padded = ready.apply("Max", 0), samples.apply("Pad", [0, size])
        example = torch.randn(size, 1, generator=torch.Generator().manual_seed(0))

        def describe(block: Value, found: Value) -> list[Value]:
            window = _between(padded, block * hearing.hop, block * hearing.hop + size).unsqueeze(1)
            more = traced(
                Description(hearing.step, hearing), window, example, quantize=self._quantize
            )
            return [joined([found, more], 0)]

        most = frames.length() + (new + (hearing.stride - 1)) / hearing.stride
        [frames] = self._graph.loop(blocks, [frames], describe)
        return _between(frames, 0, most), _between(samples, blocks * hearing.hop, _END)

    def _extended(
        self, paths: Value, ended: Value, events: Value, logs: Value, step: Value
    ) -> list[Value]:
        """Move the paths into `step`, whose log-probabilities are (states,), and fix one border."""
        graph, stages, count = self._graph, self._segmenter.stages, self._states
        stay, background = np.arange(count), count - 1
        enters = stay % stages == 0  # the first stages, and the background
        totals, exits = paths.take(0, 1), np.r_[background, stay[stages - 1 : -1 : stages]]
        best = graph.constant(exits).take(totals.take(exits).apply("ArgMin", keepdims=0))
        ended = joined([ended, self._event(paths, best, step)], 0)

        sources = graph.apply("Where", enters, best, stay - 1)
        offers = totals.take(sources) + np.r_[self._prices, 0.0] * enters
        moves = (offers < totals) & (step > 0)
        paths, starts = paths.take(moves.where(sources, stay)), moves & enters
        by_class = logs.apply("Exp").take(
            np.where(stay < background, stay, 0) // stages * stages + np.arange(stages)[:, None]
        )
        columns = [
            moves.where(offers, totals) - logs,
            starts.where(step.cast(), paths.take(1, 1)),
            starts.where(0.0, paths.take(2, 1)) + by_class.reduce("Sum", 0, keep=False),
        ]
        stops = (starts & (best < background)).cast().unsqueeze(1)
        flags = joined([paths.apply("Slice", [3], [_END], [1]), stops], 1)
        due = flags.take(0, 1)
        final = due.take(columns[0].apply("ArgMin", keepdims=0))
        columns[0] = due.apply("Equal", final).where(columns[0], math.inf)
        rest = flags.apply("Slice", [1], [_END], [1])
        found = (
            _between(ended, 0, 4).reshape(1, 4).apply("Compress", (final > 0.0).reshape(1), axis=0)
        )
        return [
            joined([*(one.unsqueeze(1) for one in columns), rest], 1),
            _between(ended, 4, _END),
            joined([events, found], 0),
        ]

    def _unfinished(self, paths: Value, ended: Value, steps: Value, ends: Value) -> Value:
        """Give the events of the cheapest path that are not yet final, if the stream `ends`."""
        best = paths.take(0, 1).apply("ArgMin", keepdims=0)
        rows = joined([ended, self._event(paths, best, steps)], 0).reshape(-1, 4)
        flags = _between(paths.take(best), 3, _END) > 0.0
        chosen = joined([flags, (best < self._states - 1).reshape(1)], 0)
        return rows.apply("Compress", chosen & ends, axis=0)

    def _event(self, paths: Value, state: Value, stop: Value) -> Value:
        """Give the start, the stop, the class and the mean score of a path's last segment."""
        start, score = (paths.take(state).take(column) for column in (1, 2))
        mean = score / (stop.cast() - start).apply("Max", 1.0)
        fields = start, stop.cast(), (state / self._segmenter.stages).cast(), mean
        return joined([one.reshape(1) for one in fields], 0)


def _between(values: Value, start: Any, stop: Any) -> Value:
    """Slice the first axis."""
    ends = (one.reshape(1) if isinstance(one, Value) else [one] for one in (start, stop))
    return values.apply("Slice", *ends)
