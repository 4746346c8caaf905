"""The times of the latest frames of a stream."""

from typing import Any

import numpy as np

from lightning_rvsml.core.events import Times, border_times

_SPARE = 256  # times that stay beyond those needed, by which the step at the end is judged


class Stamps:
    """Looks up when the borders of events were, in bounded memory."""

    def __init__(self) -> None:
        self._times: Times | None = None
        self._pushed = 0
        self._starts: dict[int, Any] = {}  # of events that began before the times that are kept

    def add(self, frames: int, times: Times | None) -> None:
        """Note so many more frames."""
        if frames:
            self._times = (
                times if times is None or self._times is None else self._times.append(times)
            )
            self._pushed += frames

    def at(self, border: int, frame: int, *, last: bool = False) -> Any:
        """Give the time of a pushed `frame`, which is the model's `border`, or None if it had none.

        With `last`, it follows the last frame before a gap, and its own time would be far later.
        """
        place = frame - self._pushed + (0 if self._times is None else len(self._times))
        if border in self._starts or self._times is None or place < last:
            return self._starts.get(border)
        return border_times(self._times[:place] if last else self._times, np.array([place]))[0]

    def is_full(self, first: int) -> bool:
        """Tell whether it holds many times before the frame `first`."""
        return self._times is not None and len(self._times) > self._pushed - first + 2 * _SPARE

    def prune(self, first: int, starts: dict[int, int]) -> None:
        """Forget the times before the frame `first`, but not of `starts`: frames by border."""
        assert self._times is not None
        self._starts = {one: self.at(one, frame) for one, frame in starts.items() if frame < first}
        self._times = self._times[first - self._pushed - _SPARE :].copy(deep=True)
