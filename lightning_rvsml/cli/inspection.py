"""`rvsml inspect`, and the summary of the data that it shares with a fit."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from jsonargparse import ArgumentParser, set_parsing_settings

from lightning_rvsml.cli.folder import create_folder
from lightning_rvsml.cli.mistakes import parsed
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import AUDIO, SAMPLE_RATE
from lightning_rvsml.core.labels import Label, warn_of_lookalikes
from lightning_rvsml.core.outliers import usual_range_of, warn_of_outliers_in
from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.timing import COUNTING, Step
from lightning_rvsml.data.readers.archive import archive_file
from lightning_rvsml.data.readers.formats import read_path
from lightning_rvsml.data.readers.opening import SUFFIXES, suffix_of
from lightning_rvsml.data.readers.options import Options, ReadingOptions
from lightning_rvsml.data.readers.path_readings import name_readings
from lightning_rvsml.data.readers.read import label_values, unlabelled_advice, with_label_values
from lightning_rvsml.data.readers.recordings import spelled_alike
from lightning_rvsml.data.resampling import Timed
from lightning_rvsml.plots.canvas import as_png
from lightning_rvsml.plots.examples import examples

_NAMES_SHOWN = 12


def add_reading_options(parser: ArgumentParser, skip: Iterable[str] = ()) -> None:
    """Add a flag --data.NAME, with its help text, for each reading option not in `skip`."""
    set_parsing_settings(docstring_parse_attribute_docstrings=True)
    parser.add_class_arguments(ReadingOptions, "data", skip=set(skip))


def inspect(options: list[str]) -> None:
    """Print how a file or folder will be read, and save a picture of some of its sequences."""
    parser = ArgumentParser(
        prog="rvsml inspect", description="Show how data will be read.", exit_on_error=False
    )
    parser.add_argument("path", type=str, help="A file or a folder.")
    parser.add_argument("--output", type=str | None, help="A .png file; else in a new folder.")
    add_reading_options(parser)
    given = parsed(parser, options)
    if given.output and Path(given.output).suffix.lower() != ".png":
        raise InputError(f"The picture goes to a .png file, not to {given.output}.")

    reading = Options.among(given.data.as_dict())
    path = archive_file(given.path, reading, training=True)
    found = read_path(path, reading, path)
    found = with_label_values(found, label_values(found.classes, []))
    if not found.classes:
        warnings.warn(unlabelled_advice(path, reading), stacklevel=1)
        found = replace(found, labels=found.labels.new_zeros(len(found)), classes=["no label"])
    warn_of_lookalikes(found.classes)
    if found.feature_names != AUDIO:
        warn_of_outliers_in(found, usual_range_of(found), path, found.feature_names)

    step = (timed := Timed(found, path)).step()
    found = timed.as_sequences(step)
    print(summary(found, found.feature_names, found.columns, "sequences", most=100, step=step))
    content = as_png(examples(found, found.feature_names))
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
    step: Step | None = None,
) -> str:
    """Describe a set in a few lines.

    Args:
        split: The set.
        features: The names of its features, if it has any.
        columns: The role of each column of its table.
        noun: What to call its members.
        most: The most names that a line lists.
        labels: Labels to count in place of the members' own, such as those of events.
        step: The time between its frames.
    """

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
    if features == AUDIO:
        shortest, longest, median = (
            f"{n / SAMPLE_RATE:.2f}" for n in (lengths.min(), lengths.max(), lengths.median())
        )
        lines[-1] = f"Lengths: {shortest} to {longest} s, median {median} s"
    if step not in (None, COUNTING):
        lines[-1] += f"; the step between frames is {step}"
    if split.groups is not None:
        groups = Counter(split.groups.tolist())
        lines.append(f"{len(groups)} groups: {some(f'{g} ({n:,})' for g, n in groups.items())}")
    roles = [role for role in dict.fromkeys(columns.values()) if role != "feature"]
    if roles:
        named = (some(name for name in columns if columns[name] == role) for role in roles)
        lines.append(
            "Columns: " + "; ".join(f"{n}: {r}" for n, r in zip(named, roles, strict=True))
        )
    if labels is None and split.groups is None and _has_class_folders(split):
        readings = "; ".join(name_readings(list(map(str, split.ids))))
        lines += [f"The subfolders are the classes. With the names, {readings}"] if readings else []
    return "\n".join(lines)


def _has_class_folders(split: SequenceSet) -> bool:
    """Tell whether each sequence is a file in a subfolder that is named like its class."""
    pairs = zip(map(str, split.ids), split.member_labels(), strict=True)
    return all(
        name.count("/") == 1
        and suffix_of(Path(name)) in SUFFIXES
        and spelled_alike(name.split("/")[0], str(label))
        for name, label in pairs
    )
