"""Patterns that would take classes and groups from the names of files, for users to choose from."""

import re
from pathlib import PurePosixPath

from lightning_rvsml.data.readers.recordings import listed

_COUNTER = re.compile(r"(.*?)([-_. ]?)[0-9]+")
_MOST_READINGS = 4


def name_readings(paths: list[str]) -> list[str]:
    """Describe each `path_pattern` that finds classes or groups in the names, and what it gives.

    `paths` are those of the files of a flat folder, or all have the form "subfolder/name".
    """
    names = [PurePosixPath(path.removesuffix(".gz")).stem for path in paths]
    fields, after = _fields(names)
    nested = "/" in paths[0]
    if nested:
        fields, after = [[path.split("/")[0] for path in paths], *fields], ["/", *after]
    varying: list[int] = []
    for i, values in enumerate(fields):
        repeats = 1 < len(set(values)) <= len(values) / 2
        if repeats and not any(_settles(fields[earlier], values) for earlier in varying):
            varying.append(i)
    if len(varying) < 2 and (nested or not varying):
        return []
    readings = []
    for label in varying[:_MOST_READINGS]:
        chosen = [label, *(i for i in varying if i != label)][:2]
        roles = dict(zip(chosen, ("{label}", "{group}"), strict=False))
        pattern = "".join(roles.get(i, "*") + text for i, text in enumerate(after))
        found = map(_some, (fields[i] for i in chosen), ("classes", "groups"))
        readings.append(f"path_pattern={pattern!r} gives {' and '.join(found)}")
    return readings


def _fields(names: list[str]) -> tuple[list[list[str]], list[str]]:
    """Cut names where all have the same sign. Return each field's values, and what follows it."""
    matches = [match for name in names if (match := _COUNTER.fullmatch(name))]
    counted = len(matches) == len(names) and len({match[2] for match in matches}) == 1
    end = f"{matches[0][2]}#" if counted else ""
    names = [match[1] for match in matches] if counted else names
    signs = "".join(sign for sign in "-_. " if len({name.count(sign) for name in names}) == 1)
    pieces = [re.split(f"([{signs}])", name) if signs else [name] for name in names]
    if len({tuple(own[1::2]) for own in pieces}) > 1:
        return [names], [end]
    fields = [list(values) for values in zip(*(own[::2] for own in pieces), strict=True)]
    # "sit_down" and "get_up" are one field each.
    if len(set(names)) < len(names) and all(_settles(fields[0], values) for values in fields):
        return [names], [end]
    return fields, [*pieces[0][1::2], end]


def _settles(one: list[str], other: list[str]) -> bool:
    """Tell whether the values of `one` leave no choice for those of `other`."""
    return len(set(zip(one, other, strict=True))) == len(set(one))


def _some(values: list[str], noun: str) -> str:
    distinct = list(dict.fromkeys(values))
    return f"{len(distinct):,} {noun} ({listed(distinct[:3])}{', ...' * (len(distinct) > 3)})"
