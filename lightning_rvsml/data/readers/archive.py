"""The folder of a dataset of the UEA or UCR archive, which holds a training and a test file."""

import re
from collections.abc import Collection
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.listing import ignoring_advice, is_ignored, may_hold_recordings
from lightning_rvsml.data.readers.opening import TABLE_SUFFIXES, suffix_of
from lightning_rvsml.data.readers.options import Options

_DATA = (*TABLE_SUFFIXES, ".npy")
_NO_DATA = re.compile(r"__|readme|(runs|lightning_logs|wandb)$")
_OUTPUTS = re.compile(r"(predictions|events)\.[ct]sv")
_FORMATS = (".ts", ".ts.gz", ".tsv", ".tsv.gz", ".txt")  # a download has several of them
_TRAINING_FILE = re.compile(r"(.+)_train(\..+)")


def archive_files(folder: object) -> tuple[Path, Path] | None:
    """Find NAME_TRAIN and NAME_TEST, if the folder holds these two and no other recordings."""
    if not isinstance(folder, str | Path) or folder == "":
        return None
    if not (folder := Path(folder).expanduser()).is_dir():
        return None
    paths = _entries(folder)
    pairs = [
        (_FORMATS.index(suffix), name, paths[f"{name}_train{suffix}"], test)
        for name, suffix in (m.groups() for m in map(_TRAINING_FILE.fullmatch, paths) if m)
        if suffix in _FORMATS and (test := paths.get(f"{name}_test{suffix}"))
    ]
    if not pairs:
        return None
    *_, train, test = min(pairs)
    others = _other_entries(train)
    tables = suffix_of(train) != ".ts" and any(suffix_of(path) in _DATA for path in others)
    if tables or any(path.is_dir() for path in others):
        return None  # a folder of recordings, two of which happen to have such names
    return train, test


def archive_file(path: str, options: Options, *, training: bool) -> str:
    """Return the training or the test file of a dataset's folder, and any other path as it is."""
    both = None if options.path_pattern else archive_files(path)
    if both is None:
        return path
    check_nothing_else(path, options, named=())
    return str(both[0 if training else 1])


def check_nothing_else(folder: object, options: Options, named: Collection[Path]) -> None:
    """Refuse possible recordings beside a dataset's two files, unless they are `named` for use."""
    if not (both := archive_files(folder)):
        return
    used = {path.expanduser().resolve() for path in named}
    unread = [
        path
        for path in _other_entries(both[0])
        if not (_OUTPUTS.fullmatch(path.name) or is_ignored(path, path.parent, options))
        and path.resolve() not in used
    ]
    if unread:
        advice = ignoring_advice([path.name for path in unread], options)
        raise InputError(
            f"{unread[0]} may hold recordings, but of this dataset's folder only {both[0].name} "
            f"and {both[1].name} are read. Move it out, or {advice}"
        )


def _entries(folder: Path) -> dict[str, Path]:
    paths = {p.name.lower(): p for p in sorted(folder.iterdir()) if may_hold_recordings(p)}
    return {name: path for name, path in paths.items() if not _NO_DATA.match(name)}


def _other_entries(train: Path) -> list[Path]:
    """List what lies beside a dataset, less its description and its copies in other formats."""
    name = re.escape(train.name.lower().rpartition("_train.")[0])
    companion = re.compile(rf"{name}(\.txt|(dimension\d+|_eq|_nmv)*_(train|test)\..+)")
    return [path for key, path in _entries(train.parent).items() if not companion.fullmatch(key)]
