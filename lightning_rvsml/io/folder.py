"""Folders with a file for each sequence or each frame, whose paths may give labels and groups."""

import re
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.io.opening import TABLE_SUFFIXES, advice_for, suffix_of
from lightning_rvsml.io.options import Options, UnsuitedOption
from lightning_rvsml.io.recordings import Recordings, clean, joined, listed, name_key

SEQUENCE_SUFFIXES = (*TABLE_SUFFIXES, ".npy")

# Hidden files, what archivers and spreadsheets leave behind, and notes for people.
_IGNORED = re.compile(r"\..*|~\$.*|__macosx|__pycache__|(readme|licen[cs]e)(\.\w+)?")
_DEEPEST = 8
_FIELDS = {"{label}": "(?P<label>[^/]+?)", "{group}": "(?P<group>[^/]+?)", "*": "[^/]*?"}
_FIELDS |= {"{frame}": r"(?P<frame>\d+)", "#": r"\d+"}

Fields = dict[str, str]


def read_folder(
    root: Path, options: Options, read_files: Callable[[list[Path]], list[Recordings]]
) -> Recordings:
    files = _files(root, root, options)
    paths = {str(file): clean(file.relative_to(root).as_posix()) for file in files}
    if options.path_pattern is None and options.continuous:
        fields = _group_folders(paths)
    elif options.path_pattern is None:
        fields = _class_folders(root, paths)
    else:
        fields = {file: _match(file, path, options) for file, path in paths.items()}
    found = joined(read_files(files))
    origins = found.origins or []
    ids = [
        paths[file] + str(one).removeprefix(file)
        for file, one in zip(origins, found.ids, strict=True)
    ]
    given = {
        role: [fields[f][role] for f in origins]
        for role in fields[origins[0]]
        if all(role in fields[f] for f in origins)
    }
    labels = given.get("label", found.labels) if options.wants_labels else None
    if (
        labels
        and found.labels
        and options.path_pattern is None
        and len({*zip(labels, found.labels, strict=True)}) > len({*labels})
    ):
        warn(
            f"{root}: the subfolders are taken as the classes, though the files' label column "
            "disagrees. If they are subjects, set path_pattern='{group}/*' (--data.path_pattern)."
        )
    groups = given.get("group", found.groups) if options.wants_groups else None
    if groups and options.continuous and options.path_pattern is None:
        groups = found.groups or groups
    found = replace(found, ids=ids, labels=labels, groups=groups)
    return _stacked(found, given["rest"], given["frame"]) if "frame" in given else found


def pattern_advice(root: Path) -> str:
    """A pattern that takes the labels from the names of a flat folder's files."""
    names = (re.fullmatch(r"\D*[^\W\d_]([\W_]*)\d+\.\D+", file.name) for file in root.glob("*.*"))
    between = next((match[1] for match in names if match), "_")
    return f"If the files' names hold them, set path_pattern='{{label}}{between}#'."


def _files(folder: Path, root: Path, options: Options) -> list[Path]:
    """The sequence files at any depth, with "take2" before "take10"."""
    patterns = [name_key(str(pattern)).rstrip("/") for pattern in options.ignore_files or ()]
    entries = [entry for entry in folder.iterdir() if not _IGNORED.fullmatch(entry.name.lower())]
    files = []
    for entry in sorted(entries, key=_natural_order):
        names = (
            [name_key(entry.name), name_key(entry.relative_to(root).as_posix())] if patterns else []
        )
        if any(name == p or fnmatchcase(name, p) for name in names for p in patterns):
            continue
        if not entry.is_dir():
            files += [entry] * (suffix_of(entry) in SEQUENCE_SUFFIXES)
        elif len(entry.relative_to(root).parts) > _DEEPEST:
            raise InputError(f"{entry} lies over {_DEEPEST} folders deep. Give a folder within.")
        else:
            files += _files(entry, root, options)
    if not files:
        advice = next(
            filter(None, map(advice_for, entries)), "Add some, or list the folder in ignore_files."
        )
        raise InputError(
            f"{folder} holds no sequence files ({', '.join(SEQUENCE_SUFFIXES)}). {advice}"
        )
    return files


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", name_key(path.name if path.is_dir() else path.stem))
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name


def _group_folders(paths: dict[str, str]) -> dict[str, Fields]:
    return {f: {"group": p.split("/")[0]} if "/" in p else {} for f, p in paths.items()}


def _class_folders(root: Path, paths: dict[str, str]) -> dict[str, Fields]:
    depths = {file: path.count("/") for file, path in paths.items()}
    lowest, deepest = min(depths, key=depths.__getitem__), max(depths, key=depths.__getitem__)
    if depths[lowest] == 0 < depths[deepest]:
        raise InputError(
            f"{lowest} lies beside the class folders, so it has no label. Move it into one of "
            f"them, or set ignore_files={[paths[lowest]]} (--data.ignore_files)."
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
    """Each file is one frame, and those whose paths differ in the number alone are a sequence."""
    members: dict[str, list[int]] = {owner: [] for owner in owners}
    for i in sorted(range(len(owners)), key=lambda i: int(numbers[i])):
        members[owners[i]].append(i)
        if found.sequences[i].size != found.sequences[0].size:
            raise InputError(
                f"{listed([found.ids[0], found.ids[i]])} are frames of different sizes. "
                "Make them alike."
            )
    firsts = [rows[0] for rows in members.values()]
    return Recordings(
        sequences=[
            np.stack([found.sequences[i].ravel() for i in rows]) for rows in members.values()
        ],
        ids=list(members),
        labels=found.labels and [found.labels[i] for i in firsts],
        groups=found.groups and [found.groups[i] for i in firsts],
        feature_names=found.feature_names if len(found.sequences[0]) == 1 else None,
        columns=found.columns,
    )
