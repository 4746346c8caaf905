"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import math
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from lightning_rvsml.core.arrays import check_axes, warn_if_rounded
from lightning_rvsml.core.axes import check_frames_first
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.readers.names import names_a_person, names_a_session
from lightning_rvsml.data.readers.opening import check_size, explained, open_file, suffix_of
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    as_text,
    clean,
    fill_gaps,
    find_features,
    fits_any,
    integers_or_texts,
    listed,
    name_key,
    without_padding,
)

_SEQUENCE_KEYS = ("x", "xs", "sequences", "data")
_KEYS = {
    "labels": ("labels", "label", "y"),
    "ids": ("ids", "id"),
    "groups": ("groups", "group"),
    "lengths": ("lengths",),
    "feature_names": ("feature_names",),
}
_SAVE_AGAIN = "Save it again with NumPy."
_LAYOUTS = (
    "Save either one array x of shape (sequences, frames, features), or x of shape "
    "(all frames, features) with lengths, or one array per sequence; labels go in y."
)


def read_npy(path: Path, options: Options) -> Recordings:
    """Read one sequence or, from a 3-D array, several."""
    with open_file(path, "rb") as file, explained(path, _SAVE_AGAIN):
        check_size(path, _held(file))
        file.seek(0)
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.ndim == 3:
        sequences = dict(enumerate(_cut(path, _floats(path, array, options), None)))
        return _recordings(path, sequences, {}, options)
    return _recordings(path, {path.stem: _floats(path, array, options)}, {}, options)


def read_npz(path: Path, options: Options) -> Recordings:
    arrays = {}
    with (
        open_file(path, "rb") as stream,
        explained(path, _SAVE_AGAIN),
        zipfile.ZipFile(stream) as archive,
    ):
        check_size(path, sum(_held(archive.open(name)) for name in archive.namelist()))
        for member in archive.namelist():
            with archive.open(member) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
            arrays[member.removesuffix(".npy")] = array

    details = {}
    for detail, keys in _KEYS.items():
        if option := {"labels": "label", "ids": "id", "groups": "group"}.get(detail):
            keys = (*keys, *map(name_key, options.columns(option)))
        names = [name for name in arrays if name_key(name) in keys]
        if len(names) > 1:
            raise InputError(f"{path} has {listed(names)}, which all mean {detail}. Keep one.")
        if names:
            details[detail] = arrays.pop(names[0])

    aside = {name: arrays.pop(name) for name in list(arrays) if _may_be_groups(name, arrays[name])}
    joint = [name for name in arrays if name_key(name) in _SEQUENCE_KEYS]
    padded = any(array.ndim == 3 for array in arrays.values())
    if not joint and len(arrays) == 1 and ("lengths" in details or padded):
        joint = list(arrays)
    sequences: dict[Any, np.ndarray]
    if len(joint) == 1:
        given = arrays.pop(joint[0])
        array = _floats(path, given, options)
        if more := [name for name, other in arrays.items() if _is_like(other, given)]:
            raise InputError(
                f"{path} has more sequences in {listed(more)}, which would not be read. Save "
                "training and test data in a file each."
            )
        whole = options.wants_one_sequence and array.ndim == 2 and "lengths" not in details
        sequences = dict(enumerate([array] if whole else _cut(path, array, details.get("lengths"))))
    elif arrays and not joint and not padded:
        sequences = {
            name: _floats(f"{path}, array {name!r}", a, options) for name, a in arrays.items()
        }
    else:
        raise InputError(f"{path} has no clear sequences in [{listed(list(arrays))}]. {_LAYOUTS}")
    possible = {
        name: [clean(as_text(value)) for value in array.ravel().tolist()]
        for name, array in aside.items()
        if array.size == len(sequences) and not fits_any(name, options.ignore_columns or ())
    }
    found = _recordings(path, sequences, details, options)
    return replace(found, possible_groups=possible) if options.seeks_groups else found


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read an array's shape, whether it is in Fortran's order, and its type."""
    old = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    return read(file)


def _may_be_groups(name: str, array: np.ndarray) -> bool:
    """Tell whether an array lists people or sessions, as one called "subjects" does."""
    named = names_a_person(name, plural=True) or names_a_session(name, plural=True)
    measured = array.dtype.kind == "f" and (array % 1 > 0).any()
    return named and array.squeeze().ndim <= 1 and not measured


def _held(file: IO[bytes]) -> int:
    """Count the bytes that an array takes once it is read as floats."""
    shape, _, dtype = read_header(file)
    return math.prod(shape) * (
        8 if dtype.kind in "iu" and dtype.itemsize > 2 else max(dtype.itemsize, 4)
    )


def _is_like(other: np.ndarray, array: np.ndarray) -> bool:
    """Tell whether an array has another's axes and features, and more rows than a mean has."""
    return other.ndim == array.ndim > 1 and other.shape[-1] == array.shape[-1] and len(other) > 1


def _floats(place: Path | str, array: np.ndarray, options: Options) -> np.ndarray:
    check_axes(array.shape, str(place), 3)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{place} must hold real numbers, not values of type {array.dtype}.")
    if not array.size or array.ndim not in (1, 2, 3):
        raise InputError(f"{place} has shape {array.shape}, but a sequence is (frames, features).")
    if array.dtype.kind in "iu":
        warn_if_rounded(array, str(place))
    array = (
        array[:, None]
        if array.ndim == 1
        else array.swapaxes(-1, -2)
        if options.channels_first
        else array
    )
    return array.astype(np.result_type(array.dtype, np.float32), order="C", copy=False)


def check_layout(found: Recordings, source: Path, options: Options) -> None:
    """Refuse labelled NumPy data that looks transposed, unless the user has said how it lies."""
    origin, sequences = Path(found.origins[0]) if found.origins else source, found.sequences
    doubtful = options.channels_first is None and options.wants_labels and len(sequences) > 1
    if doubtful and suffix_of(origin) in (".npy", ".npz") and len(set(map(len, sequences))) == 1:
        check_frames_first(Sequences(sequences[:100]), str(source))


def _cut(path: Path, array: np.ndarray, lengths: np.ndarray | None) -> list[np.ndarray]:
    if lengths is None:
        if array.ndim != 3:
            raise InputError(
                f"{path}: an array of shape {array.shape} may be one sequence or many. {_LAYOUTS}"
            )
        return [without_padding(frames) for frames in array]
    longest = array.shape[-2]
    if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or not np.isfinite(lengths).all():
        raise InputError(f"{path}: lengths must be a list of whole numbers.")
    if ((lengths % 1 != 0) | (lengths < 1) | (lengths > longest)).any():
        raise InputError(f"{path}: lengths must be whole numbers from 1 to {longest}.")
    lengths = lengths.astype(np.int64)
    if array.ndim == 3 and len(lengths) == len(array):
        return [frames[:length] for frames, length in zip(array, lengths, strict=True)]
    if array.ndim == 2 and lengths.sum() == len(array):
        return np.split(array, lengths.cumsum()[:-1])
    raise InputError(
        f"{path}: {len(lengths)} lengths that add up to {lengths.sum()} do not fit an array of "
        f"shape {array.shape}. {_LAYOUTS}"
    )


def _recordings(
    path: Path, sequences: dict[Any, np.ndarray], details: dict[str, np.ndarray], options: Options
) -> Recordings:
    def texts(detail: str, count: int, unit: str) -> list[str] | None:
        if detail not in details:
            return None
        array = details[detail]
        if detail == "labels" and array.ndim == 2 and len(array) == count and array.shape[1] > 1:
            raise InputError(
                f"{path} has several labels for each sequence. If they are one-hot, "
                "save y.argmax(1)."
            )
        if array.size != count or count not in (1, *array.shape):
            raise InputError(
                f"{path} has {count} {unit}s, but its {detail} have shape {array.shape}. "
                f"Give one for each {unit}."
            )
        values = [clean(as_text(value)) for value in array.ravel().tolist()]
        if "" in values:
            raise InputError(f"{path}: {detail}[{values.index('')}] is empty. Fill it in.")
        return values

    def where(key: Any, frame: int, feature: int) -> str:
        return f"{path}, sequence {key!r}, frame {frame}, feature {feature}"

    first_key, first = next(iter(sequences.items()))
    names = texts("feature_names", first.shape[1], "feature")
    columns: Any = slice(None)
    if names is not None:
        ignored = {name_key(str(name)) for name in options.ignore_columns or ()}
        kept = [name for name in names if name_key(name) not in ignored]
        columns = find_features(path, names, options.features or kept)
        names = [names[column] for column in columns]
    chosen = []
    for key, frames in sequences.items():
        if not len(frames):
            raise InputError(f"{path}: sequence {key!r} is all NaN. Remove it.")
        if frames.shape[1] != first.shape[1]:
            raise InputError(
                f"{path}: sequence {key!r} has shape {frames.shape}, but {first_key!r} has "
                f"{first.shape}. Sequences are (frames, features), with the same features in each."
            )
        chosen.append(frames[:, columns])
        fill_gaps(chosen[-1], partial(where, key), interpolate=options.interpolate)
    ids = texts("ids", len(chosen), "sequence")
    return Recordings(
        sequences=chosen,
        ids=list(sequences) if ids is None else integers_or_texts(ids),
        labels=texts("labels", len(chosen), "sequence") if options.wants_labels else None,
        groups=texts("groups", len(chosen), "sequence") if options.wants_groups else None,
        feature_names=names,
    )
