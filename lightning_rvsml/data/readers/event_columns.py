"""Which column of a table of events is what, by the words that annotation tools use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.time_units import seconds_per_unit
from lightning_rvsml.data.readers.headers import Header, Rows
from lightning_rvsml.data.readers.names import counted_in, names_the_time, words_of
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import Table, listed, name_key

EDGES = {
    "start": "start|begin|beginning|onset|from|tmin",
    "stop": "stop|end|offset|to|until|finish|tmax",
    "duration": "duration|dur|length",
}
_QUALIFIER = r"t|ts|(date)?time(stamp)?|date|stamp|at|in|of|event|utc|number|num|no|nr"
_LABEL = re.compile(
    r"((event|trial|behaviou?r|class|activity|action)(label|name)|label|class|behaviou?r|activity"
    r"|action|gesture|annotation|event|(event|trial)type|species|stage)s?"
)
_TIME = re.compile(r"[-+\u2212]?[.,]?\d")
_NEEDS = "A table of events has start, stop or duration, and label."


@dataclass(frozen=True)
class Border:
    """A column whose name is one of `EDGES`, and what else that name says."""

    position: int
    edge: str
    counts: str | None  # as from `counted_in`, or None for times
    unit: float | None
    others: frozenset[str]  # the name's other words


def events_header(path: Path, rows: Rows, separator: str, options: Options) -> Header:
    """Find the header of a table of events, or name three columns that have none."""
    worded = {n: row for n, row in rows.items() if row[1:] and not any(map(_TIME.match, row))}
    starts = [n for n, row in worded.items() if any(b.edge == "start" for b in _borders(row))]
    timed = [n for n, row in worded.items() if any(map(names_the_time, row))]
    if named := starts or timed:
        header = max(named, key=lambda number: len(rows[number]))
        return rows[header], header + 1, [rows[header]]
    for number, row in rows.items():
        times = [bool(_TIME.match(cell)) for cell in row]
        if len(row) > 3 or (number in worded and len(row) == 3):
            break
        if sum(times) > 1 or (any(times) and len(row) == 3):
            # The last row decides, since a mistake in the first would look like a label.
            last = [one for one in rows.values() if one[0] != "\\"][-1]
            if re.fullmatch(r"\d+[.,]\d{6}", last[0]):  # as Audacity writes its seconds
                return ["start (s)", "stop (s)", options.label_column], number, []
            if _TIME.match(last[0]):
                return ["start", "stop", options.label_column], number, []
            return [options.label_column, "start", "stop"], number, []
    widest = max(rows.values(), key=len, default=[])
    raise InputError(f"{path} has no header with a column 'start' in {listed(widest)}. {_NEEDS}")


def border_columns(table: Table, *, timed: bool) -> tuple[Border, Border] | None:
    """Find the start and the stop or duration. Return None if no column is named like a start.

    Among several, times are preferred to frames if the recordings are `timed`, and then a name
    that states its unit.
    """
    borders = _borders(table.names)
    starts = {b: ((b.counts is None) != timed, not b.unit) for b in borders if b.edge == "start"}
    if not starts:
        return None
    start = _best(table, "start", starts)
    ends = {
        b: (b.others != start.others, b.edge == "duration", b.unit != start.unit)
        for b in borders
        if b.edge != "start" and bool(b.counts) == bool(start.counts)
    }
    return start, _best(table, "stop", ends)


def paired_columns(table: Table) -> tuple[int, int]:
    """Find the time, and the column that says whether a row starts or stops an event."""
    pattern = re.compile(f"{EDGES['start']}|{EDGES['stop']}|point")
    positions = range(len(table.names))
    times = [i for i in positions if names_the_time(table.names[i])]
    for i in positions:
        if len(times) == 1 and all(pattern.fullmatch(name_key(t)) for t in set(table.texts(i))):
            return times[0], i
    raise _no_column(table, "start")


def label_column(table: Table, taken: set[int], options: Options) -> int:
    """Find the labels: by the option, by a usual name, or as the one other column of text."""
    keys = list(map(name_key, table.names))
    if name_key(options.label_column) in keys:
        return keys.index(name_key(options.label_column))
    left = [i for i, key in enumerate(keys) if key and i not in taken and any(table.texts(i))]
    named = [i for i, name in enumerate(table.names) if _LABEL.fullmatch("".join(words_of(name)))]
    usual = [i for i in named if i in left] or named
    usual = usual or [i for i in left[:1] if len(left) == 1 and not _is_numeric(table, i)]
    if len(usual) != 1 or options.insists_on("label"):
        raise UnsuitedOption(
            f"{table.name} has no label column {options.label_column!r}. Name one of "
            f"{listed([table.names[i] for i in left] or table.names)} as label_column "
            "(--data.label_column).",
            "label_column",
        )
    return usual[0]


def _is_numeric(table: Table, position: int) -> bool:
    return all(_TIME.match(text) for text in table.texts(position) if text)


def _borders(names: list[str]) -> list[Border]:
    found = []
    for position, name in enumerate(names):
        for edge, pattern in EDGES.items():
            # Some write the words together, as in "tstart" and "endtime".
            glued = re.compile(f"(t|time|frame)?({pattern})(time|frame|sec|ms|)")
            words = [w for word in words_of(name) for w in _parts(glued, word)]
            others = [word for word in words if not re.fullmatch(pattern, word)]
            plain = [word for word in others if not seconds_per_unit(word)]
            known = all(re.fullmatch(_QUALIFIER, word) or counted_in(word) for word in plain)
            if known and len(others) == len(words) - 1:
                counts = next(filter(None, map(counted_in, [*plain, _bracketed(name)])), None)
                unit = None if counts else seconds_per_unit(name)
                found.append(Border(position, edge, counts, unit, frozenset(plain)))
    return found


def _parts(glued: re.Pattern[str], word: str) -> list[str]:
    match = glued.fullmatch(word)
    return list(filter(None, match.groups())) if match else [word]


def _bracketed(name: str) -> str:
    return "".join(re.findall(r"[(\[](.*?)[)\]]", name))


def _best(table: Table, role: str, ranks: Mapping[Border, tuple[bool, ...]]) -> Border:
    best = [border for border, rank in ranks.items() if rank == min(ranks.values())]
    if len(best) != 1:
        raise _no_column(table, role)
    return best[0]


def _no_column(table: Table, role: str) -> InputError:
    return InputError(
        f"{table.name} must have one column {role!r}, but has {listed(table.names)}. {_NEEDS}"
    )
