"""Chooses the reader for a path."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.core.front import AUDIO
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.readers import delimited
from lightning_rvsml.data.readers.archive import archive_files
from lightning_rvsml.data.readers.audio import decoded_size, is_audio, read_audio, with_sample_rate
from lightning_rvsml.data.readers.clocks import without_clocks
from lightning_rvsml.data.readers.event_columns import events_header
from lightning_rvsml.data.readers.event_tables import RECORDING_COLUMNS
from lightning_rvsml.data.readers.events import as_wanted, with_events
from lightning_rvsml.data.readers.folder import read_folder
from lightning_rvsml.data.readers.groups import with_groups
from lightning_rvsml.data.readers.numpy_files import check_layout, read_npy, read_npz
from lightning_rvsml.data.readers.opening import (
    AUDIO_SUFFIXES,
    PARQUET_SUFFIXES,
    check_size,
    explained,
    open_file,
    problem_with,
    suffix_of,
    unpacked_size,
)
from lightning_rvsml.data.readers.options import Options, UnsuitedOption, as_remembered
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    Table,
    joined,
    listed,
    together_or_apart,
)
from lightning_rvsml.data.readers.table import cut
from lightning_rvsml.data.readers.ts import read_ts

_READERS = {".npy": read_npy, ".npz": read_npz, ".ts": read_ts}
_READERS |= dict.fromkeys(AUDIO_SUFFIXES, read_audio)


def read_path(
    path: str | Path, options: Options, name: str, remembered: Mapping[str, Any] | None = None
) -> SequenceSet:
    """Read a file or a folder in any format.

    Args:
        path: The file or the folder.
        options: How to read it.
        name: What messages call the set.
        remembered: A model's reading options. They replace the defaults wherever they suit.

    Returns:
        The sequences, with their labels as text. `label_values` converts these once the labels of
        all files are known.
    """
    found = as_remembered(partial(path_recordings, path), options, remembered or {})
    whole = with_groups(found).as_set(name)
    return replace(whole, may_be_padded=False) if found.feature_names == AUDIO else whole


def path_recordings(source: str | Path, options: Options) -> Recordings:
    """Read a file or a folder as separate arrays, for other readers."""
    if not isinstance(source, str | Path) or source == "":
        raise InputError(f"Give the path of a file or folder, not {source!r:.60}.")
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist (looked for {path.absolute()}).")
    if not options.continuous:
        if options.background is not None:
            raise UnsuitedOption("background needs cut_events=True. Set both.", "background")
        return _read_file_or_folder(path, options)
    # Even sequences to predict are cut where their labels change.
    options = replace(options, wants_labels=options.wants_labels or not options.wants_stream)
    found = _read_file_or_folder(path, options)
    if options.events is not None and options.wants_labels:
        found = with_events(found, path, options, partial(_events_table, options=options))
    found = as_wanted(found, options, str(path))
    return replace(found, times=None) if found.feature_names == AUDIO else found


def _events_table(path: Path, options: Options) -> Table:
    _check_file(path)
    if suffix_of(path) in PARQUET_SUFFIXES:
        return _read_parquet(path)
    own = Options(
        id_column=list(dict.fromkeys([*RECORDING_COLUMNS, *options.columns("id")])),
        label_column=options.label_column,
        decimal=options.decimal,
        ignore_files=options.ignore_files,
        encoding=options.encoding,
    )
    return delimited.parse([delimited.scan(path, own, events_header)], own)


def _read_file_or_folder(path: Path, options: Options) -> Recordings:
    try:
        if not options.path_pattern and (both := archive_files(path)):
            raise InputError(
                f"{path} holds a training set and a test set. Name one of them: {both[0].name} or "
                f"{both[1].name}."
            )
        if path.is_dir():
            found = read_folder(path, options, partial(_read_files, path, options))
        else:
            _check_file(path)
            found = _read(
                [_opened(path, options)], with_sample_rate(options, [path]), in_folder=False
            )
    except PermissionError as error:
        raise InputError(f"{error.filename} cannot be opened: permission denied.") from None

    if options.wants_groups and options.insists_on("group") and found.groups is None:
        problem = f"{path} has no group column {options.group_column!r}. Add it."
        raise UnsuitedOption(problem, "group_column")
    if found.feature_names == AUDIO:
        return found
    if options.features is None:
        check_layout(found, path, options)
        return without_clocks(found, str(path))
    names, shape = [str(name) for name in options.features], found.sequences[0].shape
    if shape[1] != len(names):
        raise InputError(
            f"{path} has no column names, so its features are matched by position, but its first "
            f"sequence has shape {shape}, that is {shape[1]} features instead of {len(names)} "
            f"({listed(names)}). Sequences are (frames, features)."
        )
    return replace(found, feature_names=names)


def _check_file(path: Path) -> None:
    if problem := problem_with(path):
        raise InputError(problem)
    check_size(path, _size(path))


def _size(path: Path) -> int:
    return decoded_size(path) if is_audio(path) else unpacked_size(path)


def _read_files(root: Path, options: Options, files: list[Path]) -> list[Recordings]:
    def kind(one: Path | delimited.Text) -> object:
        return object() if isinstance(one, Path) else one.kind()  # a file may be listed twice

    if any(map(is_audio, files)) and (others := [one for one in files if not is_audio(one)]):
        raise InputError(
            f"{others[0]} lies among audio files, but is none. If it is a table of events, name it "
            "as events (--data.events). Else list it in ignore_files (--data.ignore_files)."
        )
    for size in accumulate(map(_size, files)):
        check_size(root, size)
    read = partial(_read, options=with_sample_rate(options, files), in_folder=True)
    runs = groupby((_opened(file, options) for file in files), kind)
    return [found for _, run in runs for found in together_or_apart(read, list(run))]


def _opened(path: Path, options: Options) -> Path | delimited.Text:
    is_text = suffix_of(path) not in (*_READERS, *PARQUET_SUFFIXES)
    return delimited.scan(path, options) if is_text else path


def _read(run: Sequence[Path | delimited.Text], options: Options, *, in_folder: bool) -> Recordings:
    """Read one file, or several text files of one kind."""
    path, texts = run[0], [one for one in run if isinstance(one, delimited.Text)]
    if not isinstance(path, Path):
        table, parts = delimited.parse(texts, options), {t.name: len(t.row_numbers) for t in texts}
    elif suffix_of(path) in PARQUET_SUFFIXES:
        table = _read_parquet(path)
        parts = {table.name: len(table.cells)}
    else:
        found = _READERS[suffix_of(path)](path, replace(options, wants_one_sequence=in_folder))
        if in_folder and len(found.sequences) > 1:
            raise InputError(
                f"{path} holds {len(found.sequences)} sequences. Save one per file, read this "
                "file on its own, or list it in ignore_files (--data.ignore_files)."
            )
        return replace(found, ids=[str(path)], origins=[str(path)]) if in_folder else found
    return cut(table.of_parts(parts) if in_folder else table, options)


def _read_parquet(path: Path) -> Table:
    parquet = require("pyarrow.parquet", extra="parquet")
    with open_file(path, "rb") as stream, explained(path, "Export it again."):
        facts = parquet.read_metadata(stream)
        groups = map(facts.row_group, range(facts.num_row_groups))
        chunks = [(i, group.column(i)) for group in groups for i in range(facts.num_columns)]
        widths = [max(facts.schema.column(i).length, 8) for i in range(facts.num_columns)]
        check_size(
            path, sum(max(widths[i] * c.num_values, c.total_uncompressed_size) for i, c in chunks)
        )
        # Text stays a dictionary, since one long value may fill a million rows.
        coded = {
            c.path_in_schema
            for _, c in chunks
            if c.has_dictionary_page and c.physical_type == "BYTE_ARRAY"
        }
        coded -= {c.path_in_schema for _, c in chunks if "DELTA_BYTE_ARRAY" in c.encodings}
        table = parquet.ParquetFile(stream, read_dictionary=sorted(coded)).read()
        cells = table.to_pandas(ignore_metadata=True, date_as_object=False)
    return Table(str(path), cells.set_axis(range(1, len(cells) + 1)))


def are_audio_paths(xs: Any) -> bool:
    """Tell whether a user's sequences are given as a list of audio files."""
    several = isinstance(xs, list | tuple) or getattr(xs, "ndim", 0) == 1
    return (
        several and len(xs) > 0 and all(isinstance(x, str | Path) and is_audio(Path(x)) for x in xs)
    )


def read_audio_paths(
    xs: Any, features: list[str] | None, reading: Mapping[str, Any] | None, name: str
) -> SequenceSet:
    """Read a list of audio files, for a model with these `features` and `reading` options."""
    files = [Path(x).expanduser() for x in xs]
    if missing := [file for file in files if not file.exists()]:
        raise FileNotFoundError(f"{missing[0]} does not exist.")
    options = Options(features=features, sample_rate=(reading or {}).get("sample_rate"))
    found = joined(_read_files(Path(name), options, files))
    return replace(found.as_set(name), ids=list(range(len(files))), may_be_padded=False)
