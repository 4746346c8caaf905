"""The cheapest chain of virtual sequences along a stream, found as its costs arrive."""

import numpy as np

from lightning_rvsml.measures.kernels import variants

Segment = tuple[int, int, int, float]  # the start, the exclusive stop, the class, the mean score


class Chain:
    """Each step belongs to a stage of a class, or to the background, which is the last state.

    An event goes through all the stages of its class in order, and costs that class's entry of
    `prices`. The stream may begin and end at any stage.

    With a `lag`, the stop of an event is final `lag` steps after it, which bounds the memory.
    Without one, the chain is the cheapest of all, and `steps` says how many will come at most.
    """

    def __init__(
        self, prices: np.ndarray, stages: int, *, lag: int | None = None, steps: int = 1
    ) -> None:
        self._prices = np.ascontiguousarray(prices, np.float64)
        self._stages, self._lag = stages, -1 if lag is None else lag
        self._paths = np.zeros((len(prices) * stages + 1, 3))  # the total, the start and the score
        self._paths[:-1, 0] = self._prices.repeat(stages)
        self._ended = np.zeros((steps if lag is None else lag + 2, 3))
        self.steps = 0

    def push(self, costs: np.ndarray, scores: np.ndarray) -> list[Segment]:
        """Add finite (steps, states) costs and (steps, classes + 1) scores; give final events."""
        assert costs.shape[1] == len(self._paths) and len(costs) == len(scores)
        assert self._lag >= 0 or self.steps + len(costs) <= len(self._ended)
        costs, scores = (np.ascontiguousarray(values, np.float64) for values in (costs, scores))
        settings = self._stages, self._prices, self._lag, self.steps
        out, kernel = np.empty((len(costs), 4)), variants.load("scalar", np.dtype(np.float64))
        count = kernel.chain(costs, scores, *settings, self._paths, self._ended, out)
        self.steps += len(costs)
        return [_segment(*row) for row in out[:count].tolist()]

    def finish(self) -> list[Segment]:
        """End the stream, and give the events that `push` has not returned."""
        if not self.steps:
            return []
        best = int(self._paths[:, 0].argmin())
        found = [_segment(best // self._stages, *self._paths[best, 1:], self.steps)]
        while (stop := found[-1][0]) > self.final_until():
            found.append(_segment(*self._ended[(stop - 1) % len(self._ended)], stop))
        return [one for one in reversed(found) if one[2] < len(self._prices)]

    def final_until(self) -> int:
        """Give the step up to which all stops of events have been returned."""
        return 0 if self._lag < 0 else max(self.steps - 1 - self._lag, 0)

    def open_starts(self) -> set[int]:
        """Give the steps, among those pushed, at which an event that is still to come may start."""
        return {int(start) for start in (*self._paths[:, 1], *self._ended[:, 1])}


def _segment(*record: float) -> Segment:
    label, start, total, stop = record
    return int(start), int(stop), int(label), float(total / (stop - start))
