"""A start time and a rate in the two rows above the frames, as some wearables write them."""

import re
from dataclasses import dataclass

import numpy as np

from lightning_rvsml.core.events import Times
from lightning_rvsml.core.time_units import unix_unit

_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)?")
_NUMBER = re.compile(r"\d+([.,]\d*)?([eE]\+?\d+)?")


@dataclass(frozen=True)
class StatedClock:
    """The start, as Unix seconds or as an ISO 8601 date, and the frames per second."""

    start: float | str
    rate: float

    @classmethod
    def above(cls, rows: list[list[str]]) -> "StatedClock | None":
        """Recognise one in a file's first rows of numbers. Each column may repeat the two."""
        if len(rows) < 3 or _moment(rows[0][0]) is None or _moment(rows[2][0]) is not None:
            return None
        start, *other_starts = set(map(_moment, rows[0]))
        rate, *other_rates = set(map(_number, rows[1]))
        if other_starts or other_rates or start is None or not 0 < rate < 1e6:
            return None
        return cls(start, rate)

    def times(self, frames: int) -> Times:
        import pandas as pd

        seconds = np.arange(frames) / self.rate
        if not isinstance(self.start, str):
            return pd.Index(self.start + seconds, name="time (s)")
        start = pd.Timestamp(self.start)
        start = start.tz_convert("UTC") if start.tzinfo else start
        return (start + pd.to_timedelta(seconds, "s")).rename("time")


def _moment(cell: str) -> float | str | None:
    import pandas as pd

    if _DATE.fullmatch(cell):
        return None if pd.isna(pd.to_datetime(cell, errors="coerce")) else cell
    unit = unix_unit(_number(cell))
    return None if unit is None else _number(cell) * unit


def _number(cell: str) -> float:
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else np.nan
