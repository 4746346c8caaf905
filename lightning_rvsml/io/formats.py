"""Chooses the reader for a path."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.io.folder import SEQUENCE_SUFFIXES, read_folder
from lightning_rvsml.io.numpy_files import read_npy, read_npz
from lightning_rvsml.io.recordings import Options, Recordings, check_size, listed
from lightning_rvsml.io.table import TABLE_SUFFIXES, read_table
from lightning_rvsml.io.ts import read_ts

_READERS = {".npy": read_npy, ".npz": read_npz, ".ts": read_ts}


def read_recordings(source: str | Path, options: Options) -> Recordings:
    if not isinstance(source, str | Path) or source == "":
        raise InputError(f"Give the path of a file or folder, not {source!r:.60}.")
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist (looked for {path.absolute()}).")
    try:
        if path.is_dir():
            found = read_folder(path, options, partial(_read_file, options=options, in_folder=True))
        else:
            found = _read_file(path, options)
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be opened: permission denied.") from None

    if options.wants_groups and options.insists_on("group") and found.groups is None:
        raise InputError(f"{path} has no group column {options.group_column!r}. Add it.")
    if options.features is None:
        return found
    names, shape = [str(name) for name in options.features], found.sequences[0].shape
    if shape[1] != len(names):
        raise InputError(
            f"{path} has no column names, so its features are matched by position, but its first "
            f"sequence has shape {shape}, that is {shape[1]} features instead of {len(names)} "
            f"({listed(names)}). Sequences are (frames, features)."
        )
    return replace(found, feature_names=names)


def _read_file(path: Path, options: Options, *, in_folder: bool = False) -> Recordings:
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES and suffix not in _READERS:
        raise InputError(
            f"{path} is not of a supported type ({', '.join(SEQUENCE_SUFFIXES)}, .npz, .ts). "
            "Unpack it, or export it as CSV."
        )
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the data to one.")
    check_size(path, path.stat().st_size)
    try:
        if suffix in _READERS:
            return _READERS[suffix](path, options)
        return read_table(path, options, in_folder=in_folder)
    except UnicodeDecodeError:
        raise InputError(
            f'{path} holds text that is not UTF-8. Save it as UTF-8 ("CSV UTF-8" in Excel).'
        ) from None
