"""The cheapest chain of virtual sequences along a stream, found as its costs arrive."""

import numpy as np

from lightning_rvsml.measures.kernels import variants

Segment = tuple[int, int, int, float]  # the start, the exclusive stop, the class, the mean score


class Chain:
    """Each step belongs to a stage of a class, or to the background, which is the last class.

    A segment of a class goes through all its stages in order, and costs `price`. The stream may
    begin and end at any stage.

    With a `lag`, a border is final `lag` steps after it, which bounds the memory.
    Without one, the chain is the cheapest of all, and `steps` says how many will come at most.
    """

    def __init__(
        self, classes: int, stages: int, price: float, *, lag: int | None = None, steps: int = 1
    ) -> None:
        self._stages, self._price, self._lag = stages, price, -1 if lag is None else lag
        self._paths = np.zeros((classes * stages + 1, 3))  # the total, the start and the score
        self._ended = np.zeros((steps if lag is None else lag + 2, 3))
        self.steps = self._fixed = 0

    def push(self, costs: np.ndarray, scores: np.ndarray) -> list[Segment]:
        """Add finite (steps, states) costs and (steps, classes + 1) scores; give final segments."""
        assert costs.shape[1] == len(self._paths) and len(costs) == len(scores)
        assert self._lag >= 0 or self.steps + len(costs) <= len(self._ended)
        costs, scores = (np.ascontiguousarray(values, np.float64) for values in (costs, scores))
        settings = self._stages, self._price, self._lag, self.steps
        out, kernel = np.empty((len(costs), 4)), variants.load("scalar", np.dtype(np.float64))
        count = kernel.chain(costs, scores, *settings, self._paths, self._ended, out)
        self.steps += len(costs)
        found = [_segment(*row) for row in out[:count].tolist()]
        self._fixed = found[-1][1] if found else self._fixed
        return found

    def finish(self) -> list[Segment]:
        """End the stream, and give the segments that `push` has not returned."""
        best = int(self._paths[:, 0].argmin())
        found = (
            [_segment(best // self._stages, *self._paths[best, 1:], self.steps)]
            if self.steps
            else []
        )
        while found and (stop := found[-1][0]) > self._fixed:
            found.append(_segment(*self._ended[(stop - 1) % len(self._ended)], stop))
        return found[::-1]


def _segment(*record: float) -> Segment:
    label, start, total, stop = record
    return int(start), int(stop), int(label), float(total / (stop - start))
