"""A folder per class with a file per sequence, or one flat folder of such files."""

import re
from collections.abc import Callable
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.io.recordings import (
    Options,
    Recordings,
    check_size,
    clean,
    listed,
    name_key,
)
from lightning_rvsml.io.table import TABLE_SUFFIXES

SEQUENCE_SUFFIXES = (*TABLE_SUFFIXES, ".npy")

# Hidden files, what archivers and spreadsheets leave behind, and notes for people.
_IGNORED = re.compile(r"\..*|~\$.*|__macosx|__pycache__|(readme|licen[cs]e)(\.\w+)?")


def read_folder(
    root: Path, options: Options, read_file: Callable[[Path], Recordings]
) -> Recordings:
    entries = _entries(root)
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if not entry.is_dir()]
    if folders and files:
        raise InputError(
            f"{files[0]} lies beside the class folders, so it has no label. Move it into one of "
            "them, or out of the way."
        )
    for folder in folders:
        inside = _entries(folder)
        if nested := [entry for entry in inside if entry.is_dir()]:
            raise InputError(
                f"{nested[0]} is a folder within the class folder {folder.name!r}. Give the "
                "folder whose subfolders are the classes, with a file per sequence in each."
            )
        files += inside
    check_size(root, sum(file.stat().st_size for file in files))

    parts = {file: read_file(file) for file in files}
    model_file = next((file for file in files if parts[file].feature_names), files[0])
    model = parts[model_file]
    sequences = []
    for file, part in parts.items():
        if len(part.sequences) > 1:
            raise InputError(f"{file} holds {len(part.sequences)} sequences. Save one per file.")
        frames = part.sequences[0]
        if part.feature_names and model.feature_names:
            keys = [name_key(name) for name in part.feature_names]
            model_keys = [name_key(name) for name in model.feature_names]
            if set(keys) != set(model_keys):
                raise InputError(
                    f"{file} has the features {listed(part.feature_names)}, but {model_file} has "
                    f"{listed(model.feature_names)}. Give all files the same columns, or list "
                    "those to use as features (--data.features)."
                )
            if keys != model_keys:
                frames = frames[:, [keys.index(key) for key in model_keys]]
        if frames.shape[1] != model.sequences[0].shape[1]:
            raise InputError(
                f"{file} has shape {frames.shape}, but {model_file} has "
                f"{model.sequences[0].shape}. Each file is (frames, features), with the same "
                "features in all."
            )
        sequences.append(frames)

    labels = None
    if options.wants_labels:
        labels = [clean(f.parent.name) for f in files] if folders else _from_each(parts, "label")
    return Recordings(
        sequences=sequences,
        ids=[clean(file.relative_to(root).as_posix()) for file in files],
        labels=labels,
        groups=_from_each(parts, "group"),
        feature_names=model.feature_names,
    )


def _entries(folder: Path) -> list[Path]:
    """Subfolders and sequence files, with "take2" before "take10"."""
    entries = [
        entry
        for entry in folder.iterdir()
        if not _IGNORED.fullmatch(entry.name.lower())
        and (entry.is_dir() or entry.suffix.lower() in SEQUENCE_SUFFIXES)
    ]
    if not entries:
        raise InputError(
            f"{folder} holds no sequence files ({', '.join(SEQUENCE_SUFFIXES)}). Add some, or "
            "remove the folder."
        )
    return sorted(entries, key=_natural_order)


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", name_key(path.name if path.is_dir() else path.stem))
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name


def _from_each(parts: dict[Path, Recordings], role: str) -> list[str] | None:
    """The label or group that the files themselves give, if they do."""
    values = {file: getattr(part, f"{role}s") for file, part in parts.items()}
    lacking = [file for file, value in values.items() if value is None]
    if len(lacking) == len(values):
        return None
    if lacking:
        raise InputError(f"{lacking[0]} has no {role} column, but other files have one. Add it.")
    return [value[0] for value in values.values()]
