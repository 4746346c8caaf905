"""`rvsml inspect`, and the summary of the data that it shares with a fit."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from jsonargparse import ArgumentParser

from lightning_rvsml.cli.folder import create_folder
from lightning_rvsml.cli.mistakes import parsed
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, label_array, warn_of_lookalikes
from lightning_rvsml.core.outliers import usual_range_of, warn_of_outliers_in
from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import as_sequences
from lightning_rvsml.data.files import label_values, read, unlabelled_advice
from lightning_rvsml.data.readers.archive import archive_files, check_nothing_else
from lightning_rvsml.data.readers.formats import read_recordings
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.plots.canvas import as_png
from lightning_rvsml.plots.examples import examples

_NAMES_SHOWN = 12


def inspect(options: list[str]) -> None:
    parser = ArgumentParser(
        prog="rvsml inspect", description="Show how data will be read.", exit_on_error=False
    )
    parser.add_argument("path", type=str, help="A file or a folder.")
    parser.add_argument("--output", type=str | None, help="A .png file; else in a new folder.")
    parser.add_function_arguments(read, "data", skip={"path"})
    given = parsed(parser, options)
    if given.output and Path(given.output).suffix.lower() != ".png":
        raise InputError(f"The picture goes to a .png file, not to {given.output}.")

    reading = Options.among(given.data.as_dict())
    if not reading.path_pattern and (both := archive_files(given.path)):
        check_nothing_else(given.path, reading, named=())
        given.path = str(both[0])
    found = read_recordings(given.path, reading)
    values = label_values(found.labels or (), [])
    if found.labels is None:
        warnings.warn(unlabelled_advice(given.path, reading), stacklevel=1)
    labels = [values[text] for text in found.labels or ()] or ["no label"] * len(found.ids)
    split = SequenceSet.of(as_sequences(found.sequences, name=given.path), labels)
    split = replace(
        split, ids=found.ids, groups=label_array(found.groups) if found.groups else None
    )
    warn_of_lookalikes(split.classes)
    usual = usual_range_of(split)
    warn_of_outliers_in(split, usual, given.path, found.feature_names)

    print(summary(split, found.feature_names, found.columns, "sequences", most=100))
    content = as_png(examples(split, found.feature_names))
    picture = given.output or create_folder(Path("runs"), "inspect") / "sequences.png"
    write_bytes(picture, content)
    print(f"Saved {picture}")


def summary(
    split: SequenceSet,
    features: list[str] | None,
    columns: dict[str, str],
    noun: str,
    most: int = _NAMES_SHOWN,
    labels: list[Label] | None = None,
) -> str:
    """A few lines, each of which lists at most `most` names. `labels` replace the split's."""

    def some(names: Iterable[object]) -> str:
        names = [" ".join(str(name).split()) for name in names]
        return ", ".join(names[:most]) + (
            f", and {len(names) - most:,} more" if names[most:] else ""
        )

    own = [split.classes[i] for i in split.labels.sort().values.tolist()]
    sizes, lengths = Counter(own if labels is None else labels), split.lengths
    lines = [
        f"{len(split):,} {noun}, {len(sizes)} classes, {split.source.features} features"
        + (f": {some(features)}" if features else ""),
        f"Classes: {some(f'{label} ({size:,})' for label, size in sizes.items())}",
        f"Lengths: {lengths.min():,} to {lengths.max():,} frames, median {lengths.median():,}",
    ]
    if split.groups is not None:
        groups = Counter(split.groups.tolist())
        lines.append(f"{len(groups)} groups: {some(f'{g} ({n:,})' for g, n in groups.items())}")
    roles = [role for role in dict.fromkeys(columns.values()) if role != "feature"]
    if roles:
        named = (some(name for name in columns if columns[name] == role) for role in roles)
        lines.append(
            "Columns: " + "; ".join(f"{n}: {r}" for n, r in zip(named, roles, strict=True))
        )
    return "\n".join(lines)
