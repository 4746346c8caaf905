"""Telling a file's header from the notes above it and the data below."""

import re
from itertools import accumulate, dropwhile, takewhile, zip_longest
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.cells import MISSING
from lightning_rvsml.data.readers.names import counted_in, names_the_time
from lightning_rvsml.data.readers.options import ROLES, Options
from lightning_rvsml.data.readers.recordings import listed, name_key

Rows = dict[int, list[str]]
Header = tuple[list[str], int, list[list[str]]]  # the names, the first data row, the header's rows

_NUMBER_OR_TIME = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,:/\seETZ]*|[-+]?inf")
_UNIT = re.compile(
    r"|-|\[.*\]|\(.*\)|\S{0,6}[/°%²^]\S{0,7}|no.units?|units?|a\.?u\.?|deg(rees?|.?c)?|rad|dps|px"
    r"|[mcknuµμh]?(m|s|g|v|a|t|n|nm|w|pa|hz|bar|ohms?)|(milli)?sec(ond)?s?|min|bpm|rpm|lux|db"
    r"|gauss|ticks|counts?|local.flux|c|k",
    re.IGNORECASE,
)


def expected_names(options: Options) -> set[str]:
    names = [name for role in ROLES for name in options.columns(role) or [role]]
    return {name_key(str(n)) for n in [*names, *(options.features or ())] if not str(n).isdigit()}


def find_header(path: Path, rows: Rows, separator: str, options: Options) -> Header:
    """Find the column names if there are any, the first data row's number, and the header."""
    width = max(map(len, [*rows.values()][-5:]), default=0)
    full = next((number for number, row in rows.items() if len(row) >= width), 0)
    if full and not _has_number(rows[full]):  # then numbers above it are notes
        rows = {number: row for number, row in rows.items() if number >= full or not _is_data(row)}
    keys = expected_names(options)
    identifying = keys.intersection(
        name_key(n) for r in ("id", "label") for n in options.columns(r)
    )
    header = _header_by_name(rows, keys, identifying) if options.header is not False else None
    if header is None and (header := _header_above_data(path, rows, separator, options)) is None:
        return [], next(number for number, row in rows.items() if _is_data(row)), []

    filled = [i for i, name in enumerate(rows[header]) if name_key(name) in identifying]

    def continues(number: int) -> bool:
        row = rows[number]
        blank = not any(cell for i, cell in enumerate(row) if i in filled)
        return not _has_number(row) and not _is_data(row) and (blank or _is_units(row))

    below = list(takewhile(continues, (number for number in rows if number > header)))
    levels = [rows[header], *(rows[number] for number in below if not _is_units(rows[number]))]
    top = header
    while len(rows.get(top - 1, [])) > 1 and _incomplete(_joined(levels, keys), rows[top - 1]):
        levels, top = [rows[top - 1], *levels], top - 1
    spanned = [row for number, row in rows.items() if top <= number <= max([header, *below])]
    return _joined(levels, keys), max([header, *below]) + 1, spanned


def first_frames(rows: Rows) -> int | None:
    """Find the first of two neighbouring rows of several numbers each, as no notes have."""
    frames = {n for n, row in rows.items() if row[1:] and all(map(_NUMBER_OR_TIME.fullmatch, row))}
    return min((n for n in frames if n + 1 in frames), default=None)


def _joined(levels: list[list[str]], keys: set[str]) -> list[str]:
    """Join header rows into one name a column. An upper name also covers the blanks after it."""
    if len(levels) == 1:
        return levels[0]
    levels = [row for row in levels if "scorer" not in map(name_key, row)]  # DeepLabCut's network
    *upper, last = zip(*zip_longest(*levels, fillvalue=""), strict=True)
    clocks = (own for own in last if names_the_time(own) or counted_in(own) == "frame")
    keys = keys | {name_key(own) for own in clocks if last.count(own) == 1}
    names = []
    for *above, own in zip(
        *(accumulate(row, lambda a, b: b or a) for row in upper), last, strict=True
    ):
        # "label" and "Frame" stay as they are, whatever caption is above them.
        known = [cell for cell in ([own] if own else above) if name_key(cell) in keys]
        names.append(known[0] if known else " ".join(filter(None, [*above, own])))
    return names


def _incomplete(names: list[str], higher: list[str]) -> bool:
    """Tell whether names repeat, or the row above has the missing ones."""
    given, blank = list(filter(None, names)), [i for i, name in enumerate(names) if not name]
    filled = blank[-1:] > [0] and all(higher[i:] and higher[i] for i in blank)
    return filled or len(set(given)) < len(given)


def _header_by_name(rows: Rows, keys: set[str], identifying: set[str]) -> int | None:
    """Find the row with the most of the expected names."""
    best, best_score = None, (0, 0)
    for number, row in rows.items():
        if _is_data(row) and (best or all(map(_NUMBER_OR_TIME.fullmatch, row))):
            break
        matches = len(keys.intersection(map(name_key, row)))
        # "Time, 12:30" above a table is a note about the export.
        is_note = len(row) == 2 and _has_number(row[1:])
        if matches and not is_note and (matches, len(row)) > best_score:
            best, best_score = number, (matches, len(row))
    # So is "Group, left hand", if a row below it has more cells and none of them is a number.
    for number, row in rows.items():
        if best is None or best_score[0] > 1 or (_is_data(row) and number != best):
            break
        if (
            number > best
            and len(row) + _has_number(rows[best]) > best_score[1]
            and not _has_number(row)
        ):
            return number if _has_number(rows[best]) else None
        # "ID" may be the caption of an upper header row. No frame is without a number.
        captioned = identifying.intersection(map(name_key, rows[best]))
        if number > best and captioned and len(row) == best_score[1] and _is_names(row):
            return number
    return best


def _header_above_data(path: Path, rows: Rows, separator: str, options: Options) -> int | None:
    """Find the first header row, if any, of a table that has none of the expected names."""
    first = next((number for number, row in rows.items() if _is_data(row)), None)
    if first is None:
        if len(rows) > 1 and options.header is not False:
            return max(rows, key=lambda number: len(rows[number]))
        raise InputError(f"{path} has no rows of numbers. Check that the export is complete.")
    cells = rows[first]
    above = [number for number in rows if number < first]
    counting = [str(position) for position in range(len(cells))]
    if separator == "," and not options.decimal and _may_be_one_column(rows, first):
        raise InputError(
            f"{path}, row {first}: {','.join(cells)!r} may be two numbers, or one with a decimal "
            "comma. Set decimal='.' or ',' (--data.decimal)."
        )
    if options.header is False:
        if above and _has_number(rows[above[-1]]) and len(rows[above[-1]]) == len(cells):
            raise InputError(f"{path}, row {above[-1]} mixes text and numbers. Correct it.")
        return None
    below = [row for number, row in rows.items() if number > first]
    unheaded = not above or len(rows[above[-1]]) < len(cells)
    if unheaded and _heads_numbers(cells, below):
        return _mixed_header(path, rows, first, options)
    if not above:
        if options.header or cells == ["", *counting[:-1]]:
            return first
        if len(cells) > 1 and cells == counting:
            raise InputError(
                f"{path}, row {first}: {listed(cells)} may be column names, as pandas writes them, "
                "or a frame. Set header=True or False (--data.header)."
            )
        return None
    header = above[-1]
    while (
        len(rows.get(header - 1, [])) == len(cells)
        and not _has_number(rows[header - 1])
        and (len(cells) > 1 or _is_units(rows[header]))
    ):
        header -= 1
    if len(rows[header]) == 1 and len(cells) > 1:
        return first if options.header else None
    return _mixed_header(path, rows, header, options) if _has_number(rows[header]) else header


def _mixed_header(path: Path, rows: Rows, header: int, options: Options) -> int:
    """Accept a header with numbers in it if they count its columns, or the user has said so."""
    numbers = list(dropwhile(lambda cell: not _has_number([cell]), rows[header]))
    counts = any(numbers == [str(start + i) for i in range(len(numbers))] for start in (0, 1))
    if not options.header and not (counts and len(numbers) > 1):
        raise InputError(
            f"{path}, row {header} mixes text and numbers ({listed(rows[header])}). If it is the "
            "header, set header=True (--data.header true); else correct or delete it."
        )
    return header


def _may_be_one_column(rows: Rows, first: int) -> bool:
    """Tell whether pairs of integers have one name above them, or a spelling such as "1,05"."""
    pairs = [",".join(row) for number, row in rows.items() if number >= first]
    if not any("," in pair for pair in pairs):
        return False
    if not all(re.fullmatch(r"-?\d+(,\d+([eE][-+]?\d+)?)?", pair) for pair in pairs):
        return False
    above = [row for number, row in rows.items() if number < first]
    return len(above[-1]) == 1 if above else any(re.search(r"^-0,|,0\d", pair) for pair in pairs)


def _is_names(row: list[str]) -> bool:
    return not (_has_number(row) or _is_units(row) or MISSING.intersection(map(str.lower, row)))


def _heads_numbers(row: list[str], below: list[list[str]]) -> bool:
    """Tell whether a row has a word in a column that has only numbers below it."""
    words = [i for i, cell in enumerate(row) if not _is_data([cell])]
    return bool(below) and any(all(_has_number(one[i : i + 1]) for one in below) for i in words)


def _is_units(row: list[str]) -> bool:
    return (
        4 * sum(bool(_UNIT.fullmatch(cell)) for cell in row) >= 3 * len(row)
        and len(set(row) - {""}) > 0
    )


def _has_number(row: list[str]) -> bool:
    return any(map(_NUMBER_OR_TIME.fullmatch, row))


def _is_data(row: list[str]) -> bool:
    cells = [cell for cell in row if cell.lower() not in MISSING]
    return not cells or 2 * sum(bool(_NUMBER_OR_TIME.fullmatch(c)) for c in cells) > len(cells)
