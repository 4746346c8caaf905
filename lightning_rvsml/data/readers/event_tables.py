"""The rows of a table of events: their recordings, labels, starts and lengths."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.data.readers.axis import Axis
from lightning_rvsml.data.readers.cells import MISSING, NumberParser
from lightning_rvsml.data.readers.event_columns import (
    EDGES,
    border_columns,
    label_column,
    paired_columns,
)
from lightning_rvsml.data.readers.keys import Keys
from lightning_rvsml.data.readers.names import words_of
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import Table, listed, name_key, shown
from lightning_rvsml.data.readers.times import column_times, typed

RECORDING_COLUMNS = ("file", "filename", "recording", "id")
_MAY_NAME_A_RECORDING = re.compile(
    r"(media|video|audio|sound|data)?(file|path|video|recording|observation)(name|path|id)?"
)
_SUFFIX = re.compile(r"\.[a-z]\w*(\.gz)?$")
_ABSOLUTE = re.compile(r"([a-z]:)?/")


@dataclass(frozen=True)
class ListedEvents:
    """The labelled rows of a table. Every array has one entry for each event."""

    table: Table  # the rows at which the events start
    position: int  # of the starts in `table`
    counts: str | None  # what the starts count, as from `counted_in`; None for times
    in_seconds: bool  # whether it has the form of BIDS, which never counts frames
    starts: Axis
    lengths: np.ndarray  # in the unit of the starts; 0 for a point
    written: list[str]  # such as "from 1 to 3", for messages
    labels: np.ndarray
    owners: np.ndarray  # positions among the recordings

    def place(self, event: int) -> str:
        return f"{self.table.name}, row {self.table.cells.index[event]}"


def listed_events(
    table: Table, ids: list[Any], options: Options, *, timed: bool
) -> ListedEvents | None:
    """Read the events of the recordings `ids`, which are `timed` if they have times."""
    borders = border_columns(table, timed=timed)
    start, end = [border.position for border in borders] if borders else paired_columns(table)
    # Audacity gives an event's frequencies in a row of their own, after a backslash.
    table = _rows(table, np.array(table.texts(start)) != "\\")
    naming = _recording_columns(table, ids, options)
    keys = Keys.of(table, [label_column(table, {start, end, *naming}, options)])
    labels, owners = np.array(keys.texts, object)[keys.codes], _owners(table, naming, ids)
    rows = np.flatnonzero((owners >= 0) & _are_filled(labels.tolist()))
    if not any(keys.texts) and len(labels) > len(ids):
        warn(f"{table.name}: the column {shown(table.names[keys.position])} has no label at all.")
    if not len(rows):
        return None
    if borders:
        stops = np.where(_are_filled(table.texts(end))[rows], rows, -1)
    else:
        rows, stops = _paired(table, rows, end, list(zip(owners, labels, strict=True)))
        end = start
    is_duration = bool(borders and borders[1].edge == "duration")
    numbers = NumberParser(options.decimal, table.separator)
    starts, lengths = _axis(_rows(table, rows), start, numbers, options), np.zeros(len(rows))
    if (ended := stops >= 0).any():
        ends = _axis(_rows(table, stops[ended]), end, numbers, options)
        if starts.unit is None and ends.kind == "number":
            starts = replace(starts, unit=ends.unit)
        lengths[ended] = _lengths(table, starts.at(ended), ends, is_duration=is_duration)
    numbers.finish()
    firsts, lasts = table.texts(start), [*table.texts(end), ""]
    word = "for" if is_duration else "to"
    return ListedEvents(
        table=_rows(table, rows),
        position=start,
        counts=borders[0].counts if borders else None,
        in_seconds=is_duration and name_key(table.names[start]) == "onset",
        starts=starts,
        lengths=lengths,
        written=[f"from {firsts[a]} {word} {lasts[b]}" for a, b in zip(rows, stops, strict=True)],
        labels=labels[rows],
        owners=owners[rows],
    )


def _rows(table: Table, rows: np.ndarray) -> Table:
    return replace(table, cells=table.cells.iloc[rows])


def _are_filled(texts: list[str]) -> np.ndarray:
    return np.array([name_key(text) not in MISSING for text in texts], bool)


def _axis(table: Table, position: int, numbers: NumberParser, options: Options) -> Axis:
    def read(options: Options) -> Axis:
        times = column_times(table, position, np.arange(len(table.cells)), numbers, options)
        return Axis.of(typed(times, table.column(position), options))

    if options.time_format is not None:
        with suppress(UnsuitedOption):  # the recordings may have dates, and their events seconds
            return read(options)
    return read(replace(options, time_format=None))


def _lengths(table: Table, starts: Axis, ends: Axis, *, is_duration: bool) -> np.ndarray:
    """Return the events' lengths in the unit of their starts."""
    if ends.is_date if is_duration else ends.kind != starts.kind:
        raise InputError(f"{table.name}: the events start and end in different kinds of time.")
    if starts.kind != "number":
        scale = (ends.unit or 1.0) / 1e-9
    else:
        scale = ends.unit / (starts.unit or 1.0) if ends.unit else 1.0
    values = ends.values if scale == 1 else ends.values * scale
    return values if is_duration else values - starts.values


def _paired(
    table: Table, rows: np.ndarray, position: int, keys: list[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Match each row that starts an event with the next that stops it, or with -1 for a point."""
    edges, stops, running = list(map(name_key, table.texts(position))), {}, dict[Any, int]()
    unmatched = []
    for row in rows.tolist():
        if re.fullmatch(EDGES["stop"], edges[row]) and keys[row] in running:
            stops[running.pop(keys[row])] = row
        elif edges[row] == "point":
            stops[row] = -1
        elif re.fullmatch(EDGES["start"], edges[row]) and keys[row] not in running:
            running[keys[row]] = row
        else:
            unmatched.append(running.get(keys[row], row))
    if unmatched := [*unmatched, *running.values()]:
        raise InputError(
            f"{table.place(position, unmatched[0])}: this {edges[unmatched[0]]} has no row for the "
            "event's other end. Add it, or delete this row."
        )
    return np.array(list(stops)), np.array(list(stops.values()))


def _recording_columns(table: Table, ids: list[Any], options: Options) -> list[int]:
    """Find the columns that name each row's recording. A table for one recording needs none."""
    keys = list(map(name_key, table.names))
    choices = [list(map(name_key, options.columns("id")))] * options.insists_on("id")
    for names in [*choices, *([name] for name in RECORDING_COLUMNS)]:
        if {*names} <= {*keys}:
            return [keys.index(name) for name in names]
    words = ["".join(words_of(name)) for name in table.names]
    others = [i for i, name in enumerate(words) if _MAY_NAME_A_RECORDING.fullmatch(name)]
    texts = {i: Keys.of(table, [i]).texts for i in others}
    matching = [i for i in others if any(_recordings_called(texts[i], ids))]
    if found := matching or [i for i in others if len(texts[i]) > 1]:
        return found[:1]
    if len(ids) > 1 or options.wants_event_ids:
        raise InputError(
            f"{table.name} serves several recordings, so it needs a column id or file that names "
            f"them; it has {listed(table.names)}. If each recording has a table of its own, write "
            "* for its name, as in events='*_events.tsv' (--data.events)."
        )
    return []


def _owners(table: Table, columns: list[int], ids: list[Any]) -> np.ndarray:
    """Find each row's position among the recordings `ids`, or -1."""
    if not columns:
        return np.zeros(len(table.cells), int)
    keys, owners = Keys.of(table, columns), []
    for text, fits in zip(keys.texts, _recordings_called(keys.texts, ids), strict=True):
        if len(fits) > 1:
            raise InputError(f"{table.name}: {shown(text)} fits several files. Add its folder.")
        owners.append(fits[0] if fits else -1)
    unlisted = [str(ids[i]) for i in sorted({*range(len(ids))} - {*owners})]
    if absent := [text for text, owner in zip(keys.texts, owners, strict=True) if owner < 0]:
        problem = f"{table.name} lists {listed(absent)}, but the recordings are"
        problem += f" {listed(list(map(str, ids)))}."
        if unlisted:  # a misspelt name would turn that recording's events into background
            raise InputError(
                f"{problem} Name them alike. If {listed(unlisted)} has no events, give it a row "
                "whose label is empty."
            )
        warn(f"{problem} Those rows are left out.")
    if unlisted:
        warn(f"{table.name} has no row for {listed(unlisted)}, so all of that is background.")
    return np.array(owners)[keys.codes]


def _recordings_called(texts: list[str], ids: list[Any]) -> list[list[int]]:
    """List the recordings that each text may name, as it may lack their folder or their suffix."""
    exact = {name_key(str(one)): i for i, one in enumerate(ids)}
    stems = {_SUFFIX.sub("", name): i for name, i in exact.items()}
    places = defaultdict(list)
    for name, i in exact.items():
        for spelling in _spellings(name):
            places[spelling].append(i)

    def called(key: str) -> list[int]:
        stem = _SUFFIX.sub("", key)
        if _ABSOLUTE.match(key):  # such as that of the video which was annotated
            return [i for name, i in stems.items() if stem.endswith(f"/{name}")]
        return [exact[key]] if key in exact else places.get(key) or places[stem]

    return [called(name_key(text).replace("\\", "/")) for text in texts]


def _spellings(name: str) -> set[str]:
    paths = {name, _SUFFIX.sub("", name)}
    names = {PurePosixPath(path).name for path in paths}
    return paths | names | {str(int(one)) for one in names if re.fullmatch("[0-9]{1,18}", one)}
