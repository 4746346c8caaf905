"""Folders with a file for each sequence or each frame, whose paths may give labels and groups."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.events import events_files
from lightning_rvsml.data.readers.listing import (
    ignoring_advice,
    may_hold_recordings,
    recording_files,
)
from lightning_rvsml.data.readers.names import names_a_person
from lightning_rvsml.data.readers.opening import problem_with
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.path_readings import name_readings
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    clean,
    fits_any,
    joined,
    listed,
    shown,
    spelled_alike,
)

_FIELDS = {"{label}": "(?P<label>[^/]+?)", "{group}": "(?P<group>[^/]+?)", "*": "[^/]*?"}
_FIELDS |= {"{frame}": r"(?P<frame>\d+)", "#": r"\d+"}

Fields = dict[str, str]


def read_folder(
    root: Path, options: Options, read_files: Callable[[list[Path]], list[Recordings]]
) -> Recordings:
    """Read a folder's files with `read_files`, and take labels and groups from their paths."""
    events = [] if options.events is None else events_files(root, options.events)
    files = recording_files(root, options, besides=events)
    paths = {str(file): clean(file.relative_to(root).as_posix()) for file in files}
    if options.path_pattern is None and options.continuous:
        fields = _group_folders(paths)
    elif options.path_pattern is None:
        fields = _class_folders(paths, options)
    else:
        fields = {file: _match(file, path, options) for file, path in paths.items()}
    roles = set.intersection(*map(set, fields.values()))
    parts = read_files(files)
    if "label" in roles and options.wants_labels:
        parts = [replace(one, labels=_from_paths("label", one, fields, options)) for one in parts]
    stated = options.path_pattern is not None or not _name_their_groups(parts)
    if "group" in roles and options.wants_groups and stated:
        parts = [replace(one, groups=_from_paths("group", one, fields, options)) for one in parts]
    found = joined(parts)
    origins = found.origins or []
    ids = [
        paths[file] + str(one).removeprefix(file)
        for file, one in zip(origins, found.ids, strict=True)
    ]
    found = replace(found, ids=ids)
    if "frame" not in roles:
        return found
    return _stacked(found, *([fields[f][role] for f in origins] for role in ("rest", "frame")))


def pattern_advice(root: Path) -> str:
    """Suggest patterns that take the labels from the names of a flat folder's files."""
    names = sorted(
        clean(file.name)
        for file in root.iterdir()
        if may_hold_recordings(file) and not problem_with(file)
    )
    if readings := names and name_readings(names):
        return f"If the files' names hold them: {'; '.join(readings)} (--data.path_pattern)."
    return "If the files' names hold them, set a path_pattern such as '{label}_#'."


def _from_paths(
    role: str, found: Recordings, fields: dict[str, Fields], options: Options
) -> list[str]:
    """Return the paths' labels or groups, and refuse a file that states another itself."""
    files, stated = found.origins or [], found.labels if role == "label" else found.groups
    values, columns = [fields[file][role] for file in files], options.columns(role)
    if not stated or not columns or fits_any(columns[0], options.ignore_columns or ()):
        return values
    for file, value, own in zip(files, values, stated, strict=True):
        if not spelled_alike(value, own):
            remedy = (
                f"write * for {{{role}}} in path_pattern"
                if options.path_pattern
                else "set path_pattern='{group}/*' if the subfolders are subjects, and else '*/*'"
            )
            raise InputError(
                f"{file} has the {role} {shown(own)} inside, but its path says {shown(value)}. "
                f"Correct one. To go by the files, {remedy} (--data.path_pattern). To go by the "
                f"paths, set ignore_columns={[*(options.ignore_columns or ()), *columns]} "
                "(--data.ignore_columns)."
            )
    return values


def _name_their_groups(parts: list[Recordings]) -> bool:
    """Tell whether files have a column of groups or people, for which subfolders only stand in."""
    columns = (item for one in parts for item in one.possible_groups.items())
    people = {one for name, own in columns if names_a_person(name, plural=True) for one in own}
    return len(people) > 1 or any(one.groups is not None for one in parts)


def _group_folders(paths: dict[str, str]) -> dict[str, Fields]:
    return {f: {"group": p.split("/")[0]} if "/" in p else {} for f, p in paths.items()}


def _class_folders(paths: dict[str, str], options: Options) -> dict[str, Fields]:
    depths = {file: path.count("/") for file, path in paths.items()}
    lowest, deepest = min(depths, key=depths.__getitem__), max(depths, key=depths.__getitem__)
    if depths[lowest] == 0 < depths[deepest]:
        raise InputError(
            f"{lowest} lies beside the class folders, so it has no label. Move it into one of "
            f"them, or {ignoring_advice([paths[lowest]], options)}"
        )
    if depths[deepest] > 1:
        raise InputError(
            f"{Path(deepest).parent} is a folder within the class folder "
            f"{paths[deepest].split('/')[0]!r}. Say what the paths mean with path_pattern "
            "(--data.path_pattern): '{group}/{label}/*' for a folder per subject, or "
            "'{label}/*/{frame}' for a file per frame."
        )
    return {f: {"label": clean(p.split("/")[0])} if "/" in p else {} for f, p in paths.items()}


def _match(file: str, path: str, options: Options) -> Fields:
    pattern = clean(str(options.path_pattern))
    pieces = re.split(r"(\{\w*\}|[*#])", pattern)
    if any(p not in _FIELDS or (p[0] == "{" and pieces.count(p) > 1) for p in pieces[1::2]):
        raise InputError(
            f"path_pattern takes * and #, and each of {{label}}, {{group}} and {{frame}} once, "
            f"not {pattern!r}."
        )
    if not options.wants_labels and pieces[-2:-1] == ["{frame}"]:  # in any folder, then
        pieces = (
            ["", "any", pieces[-3].rpartition("/")[2], *pieces[-2:]]
            if "/" in pieces[-3]
            else pieces
        )
    lazy = "".join(
        _FIELDS.get(p, "(?:.*/)?") if i % 2 else re.escape(p) for i, p in enumerate(pieces)
    )
    lazy = lazy.replace(r"?)\d+", r"?)(?<!\d)\d+")  # in "wave10", no digit belongs to the label
    stem = re.sub(r"\.\w+(\.gz)?$", "", path, flags=re.IGNORECASE)
    for text in (stem, path):
        if match := re.fullmatch(lazy, text, re.IGNORECASE):
            other = re.fullmatch(lazy.replace("+?", "+").replace("*?", "*"), text, re.IGNORECASE)
            if other and other.groupdict() != match.groupdict():
                raise InputError(
                    f"{file} fits path_pattern {pattern!r} as {match.groupdict()} and as "
                    f"{other.groupdict()}. Spell out more of the name; # stands for a number."
                )
            start, stop = match.span("frame") if "frame" in match.groupdict() else (0, 0)
            rest = (text[:start] + text[stop:]).strip("/_-. ")
            return {k: clean(v) for k, v in match.groupdict().items()} | {
                "rest": rest or "sequence"
            }
    raise UnsuitedOption(
        f"{file} does not fit path_pattern {pattern!r}, which describes {path!r}. Correct the "
        "pattern, or list the file in ignore_files (--data.ignore_files).",
        "path_pattern",
    )


def _stacked(found: Recordings, owners: list[str], numbers: list[str]) -> Recordings:
    """Stack files of one frame each into sequences, where paths differ only in the number."""
    members: dict[str, list[int]] = {owner: [] for owner in owners}
    for i in sorted(range(len(owners)), key=lambda i: int(numbers[i])):
        members[owners[i]].append(i)
        if found.sequences[i].size != found.sequences[0].size:
            raise InputError(
                f"{listed([found.ids[0], found.ids[i]])} are frames of different sizes. "
                "Make them alike."
            )
        first = members[owners[i]][0]
        for role, values in (("label", found.labels), ("group", found.groups)):
            if values and not spelled_alike(values[first], values[i]):
                raise InputError(
                    f"{listed([found.ids[first], found.ids[i]])} are frames of one sequence, but "
                    f"have the {role}s {listed([values[first], values[i]])}. Correct one."
                )
    firsts = [rows[0] for rows in members.values()]
    return Recordings(
        sequences=[
            np.stack([found.sequences[i].ravel() for i in rows]) for rows in members.values()
        ],
        ids=list(members),
        labels=found.labels and [found.labels[i] for i in firsts],
        **found.groups_at(firsts),
        feature_names=found.feature_names if len(found.sequences[0]) == 1 else None,
        columns=found.columns,
    )
