"""The folder of a dataset of the UEA or UCR archive, which holds a training and a test file."""

import re
from pathlib import Path

from lightning_rvsml.io.opening import TABLE_SUFFIXES, suffix_of

_DATA = (*TABLE_SUFFIXES, ".npy")
_NO_DATA = re.compile(r"\.|__|readme|(runs|lightning_logs|wandb)$")
_FORMATS = (".ts", ".ts.gz", ".tsv", ".tsv.gz", ".txt")  # a download has several of them
_TRAINING_FILE = re.compile(r"(.+)_train(\..+)")


def archive_files(folder: object) -> tuple[Path, Path] | None:
    """NAME_TRAIN and NAME_TEST, if the folder holds those two and no other recordings."""
    if not isinstance(folder, str | Path) or folder == "":
        return None
    if not (folder := Path(folder).expanduser()).is_dir():
        return None
    paths = {p.name.lower(): p for p in folder.iterdir() if not _NO_DATA.match(p.name.lower())}
    pairs = [
        (_FORMATS.index(suffix), name, paths[f"{name}_train{suffix}"], test)
        for name, suffix in (m.groups() for m in map(_TRAINING_FILE.fullmatch, paths) if m)
        if suffix in _FORMATS and (test := paths.get(f"{name}_test{suffix}"))
    ]
    if not pairs:
        return None
    _, name, train, test = min(pairs)
    companion = re.compile(rf"{re.escape(name)}(\.txt|(dimension\d+|_eq|_nmv)*_(train|test)\..+)")
    others = [path for key, path in paths.items() if not companion.fullmatch(key)]
    tables = suffix_of(train) != ".ts" and any(suffix_of(path) in _DATA for path in others)
    if tables or any(path.is_dir() for path in others):
        return None  # a folder of recordings, two of which happen to have such names
    return train, test
