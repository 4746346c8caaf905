"""Times of any kind as plain numbers, so that two clocks can be compared."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lightning_rvsml.core.events import Times
from lightning_rvsml.core.time_units import seconds_per_unit


@dataclass(frozen=True)
class Axis:
    """Times as plain numbers, with their kind and with their unit in seconds if it is known."""

    values: np.ndarray
    kind: Literal["number", "duration", "date", "date with a zone"]
    unit: float | None
    name: str
    ends: tuple[Any, Any]  # the first and the last time, for messages

    @classmethod
    def of(cls, times: Times) -> "Axis":
        name, ends = str(times.name), (times[0], times[-1])
        if times.dtype.kind not in "mM":
            return cls(times.to_numpy(), "number", seconds_per_unit(name), name, ends)
        values = times.as_unit("ns").asi8
        if times.dtype.kind == "m":
            return cls(values, "duration", 1e-9, name, ends)
        return cls(values, "date" if times.tz is None else "date with a zone", 1e-9, name, ends)

    def at(self, rows: np.ndarray) -> "Axis":
        return replace(self, values=self.values[rows])

    @property
    def is_date(self) -> bool:
        return self.kind.startswith("date")

    @property
    def span(self) -> float:
        return float(self.values[-1] - self.values[0])

    @cached_property
    def step(self) -> float:
        """The usual time between frames that do not share their time."""
        steps = np.diff(self.values)
        return float(np.median(steps[steps > 0])) if steps.any() else 0.0

    @property
    def margin(self) -> float:
        """How far an event may reach beyond the ends."""
        return self.span / 10 + 2 * self.step
