"""The files of a folder that may hold recordings. Each is read or refused, and never skipped."""

import re
from collections.abc import Collection
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.opening import SUFFIXES, problem_with, suffix_of
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import clean, fits_any, name_key

_DEEPEST = 8
_HIDDEN = re.compile(r"\..*|~\$.*|__macosx|__pycache__")
_NO_DATA_NAMES = re.compile(
    r"(readme|licen[cs]e)(\.txt|[-_][a-z]+)?|copying|notice|notes|authors|changelog|makefile"
    r"|thumbs\.db|icon|.*:zone\.identifier"  # left by Windows and macOS
    r"|metrics\.json|(config|hparams)\.ya?ml"  # written by a run
)
_NO_DATA_SUFFIXES = re.compile(
    r"\.(png|jpe?g|gif|bmp|tiff?|webp|heic|svg|eps|ico"
    r"|md|markdown|rst|pdf|docx?|odt|rtf|pptx?|html?|tex|bib|cff|url"
    r"|pyc?|ipynb|m|r|sh|bat|ini|cfg|toml|md5|sha\d+|lock|ckpt|onnx)"
)


def recording_files(root: Path, options: Options, besides: Collection[Path] = ()) -> list[Path]:
    """List the files to read at any depth, with "take2" before "take10".

    Files that are neither readable nor plainly something else, such as a picture, are refused.
    `besides` are files with another purpose, such as the table of events.
    """
    own = {path.resolve() for path in besides}
    names = {path.name for path in besides}
    files = [
        file
        for file in _files(root, root, options)
        if file.name not in names or file.resolve() not in own
    ]
    if not files:
        raise _no_files(root)
    if problems := {file: problem for file in files if (problem := problem_with(file))}:
        first, *others = problems
        more = f" The files that cannot be read are {len(problems):,} in all." * bool(others)
        patterns = [_pattern_for(file, root) for file in problems]
        raise InputError(
            f"{problems[first]}{more} To read the folder without such files, "
            f"{ignoring_advice(patterns, options)}"
        )
    return files


def may_hold_recordings(path: Path) -> bool:
    """Tell a folder or a possible recording from hidden files, notes, pictures and programs."""
    name = name_key(path.name)
    if _HIDDEN.fullmatch(name):
        return False
    no_data = _NO_DATA_NAMES.fullmatch(name) or _NO_DATA_SUFFIXES.fullmatch(suffix_of(path))
    return not no_data or path.is_dir()


def is_ignored(path: Path, root: Path, options: Options) -> bool:
    """Tell whether `ignore_files` lists a path, by its name or as it is written from `root`."""
    patterns = [pattern.rstrip("/") for pattern in options.ignore_files or ()]
    return bool(patterns) and any(
        fits_any(name, patterns) for name in (path.name, path.relative_to(root).as_posix())
    )


def ignoring_advice(patterns: list[str], options: Options) -> str:
    """Spell out the `ignore_files` that adds these patterns to the user's own."""
    patterns = list(dict.fromkeys([*(options.ignore_files or ()), *patterns]))
    return f"set ignore_files={patterns} (--data.ignore_files)."


def _files(folder: Path, root: Path, options: Options) -> list[Path]:
    entries = sorted(filter(may_hold_recordings, folder.iterdir()), key=_natural_order)
    if not entries:
        raise _no_files(folder)
    files = []
    for entry in entries:
        if is_ignored(entry, root, options):
            continue
        if not entry.is_dir():
            files.append(entry)
        elif len(entry.relative_to(root).parts) > _DEEPEST:
            raise InputError(f"{entry} lies over {_DEEPEST} folders deep. Give a folder within.")
        else:
            files += _files(entry, root, options)
    return files


def _no_files(folder: Path) -> InputError:
    return InputError(
        f"{folder} holds no sequence files ({', '.join(SUFFIXES)}). Add some, or list the folder "
        "in ignore_files."
    )


def _pattern_for(file: Path, root: Path) -> str:
    """Name all files of an unsupported type, or else this one file."""
    suffix = suffix_of(file)
    if suffix and suffix not in SUFFIXES:
        return f"*{suffix}" + ".gz" * (file.suffix.lower() == ".gz")
    return clean(file.relative_to(root).as_posix())


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", name_key(path.name if path.is_dir() else path.stem))
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name
