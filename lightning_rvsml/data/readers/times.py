"""Times as numbers that order and space the frames of a sequence."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Times
from lightning_rvsml.core.time_units import unix_unit
from lightning_rvsml.data.readers.cells import MISSING, NumberParser
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import Table, clean, shown

_MAX_SPELLINGS = 8
_HALF_A_DAY = 12 * 3600
_NUMBER = re.compile(r"[-+\u2212]?[\d\s]*([.,]\d*)?([eE][-+]?\d+)?")
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:[.,]\d+)?)")
_ZONE = re.compile(r":\d\d(?:[.,]\d+)?(?: ?[AP]M)? ?(?:Z|UTC|GMT|[-+]\d\d)", re.IGNORECASE)
_SET_FORMAT = "Set time_format (--data.time_format), for example '%d/%m/%Y %H:%M:%S'."

Where = Callable[[int], str]


def column_times(
    table: Table, position: int, owners: np.ndarray, numbers: NumberParser, options: Options
) -> np.ndarray:
    """Read a column of times as one number per row. `owners` tells the sequences apart."""
    column, where = table.column(position), partial(table.place, position)
    if column.dtype.kind not in "iufmM" or (options.time_format and column.dtype.kind in "iuf"):
        times = parse_times(table.short_texts(position), owners, where, numbers, options)
    else:
        times = (
            column.to_numpy(np.float64, na_value=np.nan)
            if column.dtype.kind == "f"
            else column.dropna().astype(np.int64).to_numpy()
        )
        numbers.note_parsed(times, table.decimal, where)
    missing = column.isna().to_numpy()
    bad = missing if missing.any() else ~np.isfinite(times)
    if bad.any():
        raise InputError(
            f"{where(int(bad.argmax()))}: the time is missing or infinite. Fill it in."
        )
    return times


def typed(times: np.ndarray, column: Any, options: Options) -> Times:
    """Turn the numbers of `column_times` back into dates or durations. Zones become UTC."""
    import pandas as pd

    text, name = str(column.iloc[0]).strip(), clean(column.name)
    if column.dtype.kind in "mM":
        return pd.Index(column, name=name)
    if options.time_format is None:
        if column.dtype.kind in "iuf" or _NUMBER.fullmatch(text):
            return pd.Index(times, name=name)
        if _CLOCK.fullmatch(text):
            return pd.to_timedelta(times, "s").round("us").rename(name)
        if " days " in text:
            return pd.to_timedelta(times, "ns").rename(name)
    return pd.to_datetime(times, unit="ns", utc=bool(_ZONE.search(text))).rename(name)


def implied_times(
    table: Table, clocks: Sequence[int], owners: np.ndarray, options: Options
) -> Times | None:
    """Return each row's time from the table itself or from `clocks`, whichever never falls."""
    if options.time_column is None:
        return None
    order = np.argsort(owners, kind="stable")
    within = np.diff(owners[order]) == 0
    for times in _candidates(table, clocks, owners, options):
        ordered = times[order]
        earlier, later = ordered[:-1][within], ordered[1:][within]
        if (later >= earlier).all() and ((later > earlier).any() or not within.any()):
            return times
    return None


def dated_spans(
    table: Table, clocks: Sequence[int], owners: np.ndarray, options: Options
) -> list[np.ndarray] | None:
    """Give each sequence's first and last time by the first of `clocks` that has dates."""
    for times in _candidates(table, clocks, owners, options):
        values = np.asarray(times.values)
        if values.dtype.kind == "M":
            values = values.astype("M8[us]").view(np.int64)
        if values.dtype.kind in "iuf" and (unit := unix_unit(float(values.min()))):
            spans = np.full((2, owners.max() + 1), [[np.inf], [-np.inf]])
            np.minimum.at(spans[0], owners, values * unit)
            np.maximum.at(spans[1], owners, values * unit)
            return list(spans.T)
    return None


def _candidates(
    table: Table, clocks: Sequence[int], owners: np.ndarray, options: Options
) -> Iterator[Times]:
    if table.times is not None:
        yield table.times
    index = table.cells.index
    for level in map(index.get_level_values, range(index.nlevels)):
        if level.dtype.kind in "mM" and not level.hasnans:
            yield level.rename(str(level.name or "time"))
    for position in clocks:
        with suppress(InputError):  # nobody asked for this clock, so it may hold anything
            numbers = NumberParser(options.decimal, table.separator)
            times = column_times(table, position, owners, numbers, options)
            numbers.finish()
            yield typed(times, table.column(position), options)


def parse_times(
    cells: Sequence[str], owners: np.ndarray, where: Where, numbers: NumberParser, options: Options
) -> np.ndarray:
    """Parse each cell as a number. `owners` tells sequences apart; `where(i)` names a cell."""
    texts = [cell.strip() for cell in cells]
    if options.time_format is None:
        with suppress(ValueError, OverflowError):  # Floats would round nanoseconds since 1970.
            return np.fromiter(map(int, texts), np.int64, len(texts))
    for i, text in enumerate(texts):
        if text.lower() in MISSING:
            raise InputError(f"{where(i)}: the time is empty or missing. Fill it in.")
    if options.time_format is None:
        if _NUMBER.fullmatch(texts[0]):
            return numbers.parse(texts, where, "Use numbers or timestamps, not both.")
        if _CLOCK.fullmatch(texts[0]):
            return _clock_times(texts, owners, where)
    return _timestamps(texts, owners, where, options)


def frame_order(
    times: np.ndarray | None, owners: np.ndarray, ids: list[str], where: Where, rows: Any
) -> np.ndarray:
    """Order the rows by sequence and time. Neighbours with the same time keep their order."""
    order = np.argsort(owners, kind="stable")
    if times is None:
        return order
    times, owners = times[order], owners[order]
    within = np.diff(owners) == 0
    if not (falls := within & (times[1:] < times[:-1])).any():
        return order
    timed = np.lexsort((times, owners))
    jumps = within & (np.diff(timed) != 1)
    again = jumps & (times[timed][1:] == times[timed][:-1])
    earlier, later = order[timed[again.argmax() :][:2]]
    problem = f"has the same time in row {rows[earlier]}"
    if not again.any():
        # Long rising runs that sorting would weave together are separate recordings.
        sizes, fallen, woven = (np.bincount(owners[1:], mask) for mask in (within, falls, jumps))
        again = falls & ((5 * fallen <= sizes) & (2 * woven > sizes))[owners[1:]]
        if not again.any() or 5 * falls.sum() > within.sum() or sizes.max() < 9:
            return order[timed]
        later, problem = order[again.argmax() + 1], "starts its clock again"
    raise InputError(
        f"{where(later)}: sequence {shown(ids[owners[order == later][0]])} {problem}. Give each "
        "sequence its own id (id_column can list several columns), or keep the order of the rows "
        "with time_column=None (--data.time_column null) or by dropping the column."
    )


def _clock_times(texts: list[str], owners: np.ndarray, where: Where) -> np.ndarray:
    seconds = np.empty(len(texts))
    for i, text in enumerate(texts):
        match = _CLOCK.fullmatch(text)
        if match is None or text.count(":") != texts[0].count(":"):
            raise InputError(f"{where(i)}: {shown(text)} is not a time like {shown(texts[0])}.")
        hours, minutes, rest = match.groups("0")
        seconds[i] = 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
    order = np.argsort(owners, kind="stable")
    # Without seconds, hours were read as minutes.
    longest = _HALF_A_DAY if texts[0].count(":") == 2 else _HALF_A_DAY / 60
    jumps = (np.diff(seconds[order]) < -longest) & (np.diff(owners[order]) == 0)
    if jumps.any():
        i = order[jumps.argmax() + 1]
        raise InputError(
            f"{where(i)}: {shown(texts[i])} may be after midnight or out of order. Add the date, "
            "or keep the order of the rows with time_column=None (--data.time_column null)."
        )
    return seconds


def _timestamps(texts: list[str], owners: np.ndarray, where: Where, options: Options) -> np.ndarray:
    import pandas as pd

    cells = pd.Series(texts, dtype=object)
    if options.time_format is not None:
        try:
            readings = [_convert(cells, options.time_format)]
        except (ValueError, re.error) as error:
            raise InputError(f"time_format {options.time_format!r} is wrong: {error}") from None
    elif " days " in texts[0]:  # How pandas writes durations.
        readings = [pd.to_timedelta(cells, errors="coerce").to_numpy("timedelta64[ns]")]
    else:
        iso = _convert(cells, "ISO8601")
        orders = (False, True) if np.isnat(iso).any() else ()
        readings = [_complete(iso, cells, day_first=order) for order in orders] or [iso]

    whole = [reading.view(np.int64) for reading in readings if not np.isnat(reading).any()]
    if not whole:
        i = max(int(np.isnat(reading).argmax()) for reading in readings)
        raise UnsuitedOption(
            f"{where(i)}: {shown(texts[i])} cannot be read as a time. Correct it if it is "
            f"wrong. {_SET_FORMAT}",
            "time_format",
        )
    zoned = np.fromiter(map(bool, map(_ZONE.search, texts)), bool, len(texts))
    mixed = owners[:0] if zoned.all() else np.intersect1d(owners[zoned], owners[~zoned])
    if len(mixed):
        i = int((~zoned & (owners == mixed[0])).argmax())
        raise InputError(
            f"{where(i)}: {shown(texts[i])} has no time zone, but other times of its sequence "
            "have one. Give all of them a zone, or none."
        )
    if len(whole) == 2:
        # Only a doubt that changes the result is worth stopping for.
        order = np.lexsort((whole[0], owners))
        steps, other_steps = (np.diff(times[order]) for times in whole)
        differs = steps != other_steps if options.interpolate else other_steps < 0
        differs = np.r_[False, differs & (np.diff(owners[order]) == 0)]
        if options.wants_stream or options.events:  # then the dates themselves count
            differs |= (whole[0] != whole[1])[order]
        if differs.any():
            i = order[differs.argmax()]
            raise InputError(
                f"{where(i)}: {shown(texts[i])} may have the day or the month first. {_SET_FORMAT}"
            )
    return min(whole, key=lambda times: int(times.max()) - int(times.min()))


def _convert(cells: Any, spelling: str) -> np.ndarray:
    import pandas as pd

    stamps = pd.to_datetime(cells, format=spelling, utc=True, errors="coerce").dt.tz_localize(None)
    in_range = stamps.between(pd.Timestamp("1700-01-01"), pd.Timestamp("2250-01-01"))
    # pandas reads "now" and "today" as the present moment.
    return stamps.where(in_range & ~cells.isin(["now", "today"])).to_numpy("datetime64[ns]")


def _complete(stamps: np.ndarray, cells: Any, *, day_first: bool) -> np.ndarray:
    """Read what is not ISO 8601, one spelling at a time, with one order of day and month."""
    from pandas.tseries.api import guess_datetime_format

    stamps = stamps.copy()
    for _ in range(_MAX_SPELLINGS):
        unread = np.flatnonzero(np.isnat(stamps))
        if not len(unread):
            break
        example, spelling = cells[unread[0]], None
        # pandas cannot tell the hour of "1:05 PM" from its other numbers, but can that of "AM".
        example = re.sub(r"\d\d?((?::\d\d){1,2}(?:\.\d+)? ?)[AP]M", r"11\1AM", example, flags=re.I)
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            spelling = guess_datetime_format(example)
        if spelling is None:
            break
        if not spelling.startswith("%Y"):
            order = r"%d\1%m" if day_first else r"%m\1%d"
            spelling = re.sub(r"%[dm](\W)%[dm]", order, spelling)
        with suppress(ValueError, re.error):
            stamps[unread] = _convert(cells[unread], spelling)
        if np.isnat(stamps[unread[0]]):
            break
    return stamps
