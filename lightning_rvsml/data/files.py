"""Users' own files, as arrays or as a DataModule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.io.formats import read_recordings
from lightning_rvsml.io.recordings import Options, Recordings, as_integer, as_text, clean

_VAL_FRACTION_WITHOUT_TEST = 0.2


def read(
    path: str | Path,
    *,
    id_column: str = "id",
    label_column: str = "label",
    time_column: str | None = "time",
    group_column: str | None = "group",
    features: Sequence[str] | None = None,
    interpolate: bool = False,
    decimal: str | None = None,
    time_format: str | None = None,
    header: bool | None = None,
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Read the sequences of a table, a folder, or a .npy, .npz or .ts file.

    Args:
        path: A CSV, TSV, text or Parquet table with one frame per row; a folder per class with a
            file per sequence; a flat folder of such files, or one of them; or a .npz or .ts file.
        id_column: The column that tells sequences apart. All column names are case-blind.
        label_column: The column with the class.
        time_column: The column that orders the frames, if there is one. None keeps the row order.
        group_column: The column with the speaker or subject, which is not a feature.
        features: The feature columns, in the order wanted; by default all the other columns.
            Pass `model.feature_names` to get what a fitted model expects.
        interpolate: Fill missing values linearly instead of refusing them.
        decimal: "." or ",", for a file whose decimal mark is ambiguous.
        time_format: A `strptime` format, for timestamps that are ambiguous or unusual.
        header: Whether a file of one sequence starts with column names, where that is ambiguous.

    Returns:
        A list of (frames, features) arrays in order of first appearance, and their labels:
        integers if all are, else text, or None for an unlabelled file.

    Example:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     path = Path(folder, "moves.csv")
        ...     _ = path.write_text("id,label,x\\na,up,1\\nb,down,5\\na,up,2\\n")
        ...     xs, labels = read(path)
        >>> [x.tolist() for x in xs], labels.tolist()
        ([[[1.0], [2.0]], [[5.0]]], ['up', 'down'])
    """
    options = Options(
        id_column=id_column,
        label_column=label_column,
        time_column=time_column,
        group_column=group_column,
        features=features,
        interpolate=interpolate,
        decimal=decimal,
        time_format=time_format,
        header=header,
    )
    found = read_recordings(path, replace(options, wants_groups=options.insists_on("group")))
    if found.labels is None:
        return found.sequences, None
    values = _label_values(set(found.labels), [])
    return found.sequences, np.array([values[text] for text in found.labels])


@dataclass(kw_only=True, eq=False, repr=False)
class FileDataModule(BaseDataModule):
    """Sequences from files or folders, in any format that `read` takes.

    Features are matched by name to those of the fitted model or, without one, of the first file.
    """

    train: str | Path | None = None
    """Labelled sequences to learn from: a table (CSV, TSV, Parquet), a folder, .npz or .ts."""
    val: str | Path | None = None
    """Labelled sequences to validate on, instead of a part of the training file."""
    test: str | Path | None = None
    """Labelled sequences to score. Without them, a fifth of the training file is held out."""
    predict: str | Path | None = None
    """Sequences to label. Any labels that they have are ignored."""
    id_column: str = "id"
    """The column that tells sequences apart. All column names are case-blind."""
    label_column: str = "label"
    """The column with the class."""
    time_column: str | None = "time"
    """The column that orders the frames, if there is one; null keeps the order of the rows."""
    group_column: str | None = "group"
    """The column with the speaker or subject, if there is one; validation keeps groups apart."""
    features: list[str] | None = None
    """The feature columns, as in [x,y,z]. By default all the other columns."""
    interpolate: bool = False
    """Fill missing values linearly instead of refusing them."""
    decimal: str | None = None
    """The decimal mark, '.' or ',', for files in which it is ambiguous."""
    time_format: str | None = None
    """A strptime format, for timestamps that are ambiguous or unusual."""
    header: bool | None = None
    """Whether files of one sequence start with column names, where that is ambiguous."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._options()
        self._matched_to: tuple[list[str], list[Label]] = ([], [])

    def match_model(self, feature_names: list[str] | None, classes: list[Label]) -> bool:
        previous, self._matched_to = self._matched_to, (feature_names or [], classes)
        other_features = feature_names and feature_names != self.feature_names
        if previous != self._matched_to and (other_features or set(classes) - set(self.classes)):
            self._loaded = {}  # the files were read for no model, or for another
        return not self._loaded

    def load(self) -> Parts:
        names, classes = self._matched_to
        options = replace(self._options(), features=names or self.features)
        found: dict[str, Recordings] = {}
        for name in ("train", "val", "test", "predict"):
            if (path := getattr(self, name)) is None:
                continue
            wants = replace(options, wants_labels=name != "predict", wants_groups=name == "train")
            recordings = read_recordings(path, wants)
            if recordings.labels is None and name != "predict":
                raise InputError(
                    f"{path} has no labels, which {name} data needs. A table has them in the "
                    f"column {self.label_column!r} (--data.label_column names another), a folder "
                    "as one subfolder per class, and a .npz file in the array y."
                )
            if not found:
                options = replace(options, features=recordings.feature_names)
            found[name] = recordings

        values = _label_values({text for r in found.values() for text in r.labels or ()}, classes)
        parts: dict[str, Any] = {
            name: Part(r.sequences, r.labels and [values[t] for t in r.labels], r.ids, r.groups)
            for name, r in found.items()
        }
        features = None if options.features is None else list(options.features)
        return Parts(**parts, feature_names=features)

    def state_dict(self) -> dict[str, Any]:
        """For the command line, which reads new files as the checkpoint's were read."""
        names = ("id_column", "label_column", "time_column", "group_column", "interpolate")
        return {name: getattr(self, name) for name in names}

    def default_val_fraction(self) -> float:
        return _VAL_FRACTION_WITHOUT_TEST if self.test is None else 0.0

    def _options(self) -> Options:
        return Options(
            id_column=self.id_column,
            label_column=self.label_column,
            time_column=self.time_column,
            group_column=self.group_column,
            features=self.features,
            interpolate=self.interpolate,
            decimal=self.decimal,
            time_format=self.time_format,
            header=self.header,
        )


def _label_values(texts: set[str], classes: list[Label]) -> dict[str, Label]:
    """The label that each text stands for: one of a model's `classes` wherever it spells one."""
    known = {clean(as_text(label)): label for label in classes}
    integers = {text: value for text in texts if (value := as_integer(text)) is not None}
    if classes:
        numeric = not any(isinstance(label, str) for label in classes)
    else:
        numeric = len(integers) == len(texts)
    return {text: known.get(text, integers.get(text, text) if numeric else text) for text in texts}
