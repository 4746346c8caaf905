"""Users' own files, as arrays or as a DataModule."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, label_array, match_classes
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.data.readers.archive import archive_files, check_nothing_else
from lightning_rvsml.data.readers.dataframes import has_names, read_frames, unpacked
from lightning_rvsml.data.readers.events import events_path
from lightning_rvsml.data.readers.folder import pattern_advice
from lightning_rvsml.data.readers.formats import read_recordings
from lightning_rvsml.data.readers.options import Layout, Options, as_remembered
from lightning_rvsml.data.readers.recordings import Recordings, as_integer

_VAL_FRACTION_WITHOUT_TEST = 0.2
# Options that the files to predict need not suit, and what they are without them.
_SOFT: dict[str, Any] = {
    "id_column": "id",
    "path_pattern": None,
    "cut_events": False,
    "events": None,
}


def read(
    path: Any,
    *,
    id_column: list[str] | str = "id",
    label_column: str = "label",
    time_column: str | None = "time",
    group_column: str | None = "group",
    features: Sequence[str] | None = None,
    interpolate: bool = False,
    decimal: str | None = None,
    time_format: str | None = None,
    header: bool | None = None,
    layout: Layout | None = None,
    path_pattern: str | None = None,
    ignore_columns: list[str] | None = None,
    ignore_files: list[str] | None = None,
    channels_first: bool | None = None,
    cut_events: bool = False,
    events: str | None = None,
    background: str | None = None,
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Read the sequences of a table, a folder, or a .npy, .npz or .ts file.

    Args:
        path: A CSV, TSV, text, Excel or Parquet table, or a DataFrame; a folder with a file for
            each sequence, or one of them; or a .npz or .ts file. Files may be .gz.
        id_column: The column that tells sequences apart, or several. Names are case-blind.
        label_column: The column with the class.
        time_column: The column that orders the frames, if there is one. None keeps the row order.
        group_column: The column with the speaker or subject, which is not a feature.
        features: The feature columns, in the order wanted; by default the other columns,
            less clocks and counters.
            Pass `model.feature_names` to get what a fitted model expects.
        interpolate: Fill missing values linearly instead of refusing them.
        decimal: "." or ",", for a file whose decimal mark is ambiguous.
        time_format: A `strptime` format, for timestamps that are ambiguous or unusual.
        header: Whether a file of one sequence starts with column names, where that is ambiguous.
        layout: "long" for a frame in each row, or "wide" for a whole sequence in each.
        path_pattern: What the paths in a folder mean, such as "{group}/{label}/*".
        ignore_columns: Columns to leave out, by name or with *.
        ignore_files: Files, subfolders and sheets ("*.xlsx/Summary") to leave out, by name or
            with *.
        channels_first: Whether NumPy files hold (features, frames).
        cut_events: Cut each labelled run of continuous recordings out as a sequence.
        events: A table of start, stop and label that says what to cut out.
        background: A label that, like an empty one, marks frames between events.

    Returns:
        A list of (frames, features) arrays in order of first appearance, and their labels:
        integers if all are, else text, or None for an unlabelled file.

    Examples:
        >>> from tempfile import TemporaryDirectory
        >>> with TemporaryDirectory() as folder:
        ...     path = Path(folder, "moves.csv")
        ...     _ = path.write_text("id,label,x\\na,up,1\\nb,down,5\\na,up,2\\n")
        ...     xs, labels = read(path)
        >>> [x.tolist() for x in xs], labels.tolist()
        ([[[1.0], [2.0]], [[5.0]]], ['up', 'down'])
    """
    options = Options.among(locals())
    options = replace(options, wants_groups=options.insists_on("group"))
    if has_names(path := unpacked(path)):
        found = read_frames(path, options, "the DataFrame")
        return found.sequences, None if found.labels is None else label_array(found.labels)
    found = read_recordings(path, options)
    if found.labels is None:
        return found.sequences, None
    values = label_values(found.labels, [])
    return found.sequences, np.array([values[text] for text in found.labels])


@dataclass(kw_only=True, eq=False, repr=False)
class FileDataModule(BaseDataModule):
    """Sequences from files or folders, in any format that `read` takes.

    Features are matched by name to those of the fitted model or, without one, of the first file.
    Options left at their defaults are those with which that model's own files were read.
    """

    train: str | Path | None = None
    """Labelled sequences to learn from: a table (CSV, TSV, Parquet), a folder, .npz or .ts. The
    folder of a UEA or UCR dataset also brings its test set."""
    val: str | Path | None = None
    """Labelled sequences to validate on, instead of a part of the training file."""
    test: str | Path | None = None
    """Labelled sequences to score. Without them, a fifth of the training file is held out."""
    predict: str | Path | None = None
    """Sequences to label. Any labels that they have are ignored."""
    id_column: list[str] | str = "id"
    """The column that tells sequences apart, or several: [subject,trial]. Names are case-blind."""
    label_column: str = "label"
    """The column with the class."""
    time_column: str | None = "time"
    """The column that orders the frames, if there is one; null keeps the order of the rows."""
    group_column: str | None = "group"
    """The column with the speaker or subject, if there is one; validation keeps groups apart."""
    features: list[str] | None = None
    """The feature columns, as in [x,y,z]. By default the others, less clocks and counters."""
    interpolate: bool = False
    """Fill missing values linearly instead of refusing them."""
    decimal: str | None = None
    """The decimal mark, '.' or ',', for files in which it is ambiguous."""
    time_format: str | None = None
    """A strptime format, for timestamps that are ambiguous or unusual."""
    header: bool | None = None
    """Whether files of one sequence start with column names, where that is ambiguous."""
    layout: Layout | None = None
    """long for a frame in each row, or wide for a whole sequence in each, as in the UCR archive."""
    path_pattern: str | None = None
    """What the paths in a folder mean: '{group}/{label}/*', '{label}_#' or '{label}/*/{frame}'."""
    ignore_columns: list[str] | None = None
    """Columns to leave out, by name or with *."""
    ignore_files: list[str] | None = None
    """Files, subfolders and sheets ('*.xlsx/Summary') to leave out, by name or with *."""
    channels_first: bool | None = None
    """Whether NumPy files hold (features, frames), as in aeon."""
    cut_events: bool = False
    """Cut each labelled run of continuous recordings out as a sequence. Subfolders are groups."""
    events: str | None = None
    """A table of id, start, stop and label: its path, or its name among each split's recordings."""
    background: str | None = None
    """A label that, like an empty one, marks the frames between events."""

    def __post_init__(self) -> None:
        super().__post_init__()
        Options.among(vars(self))
        self._matched_to: tuple[list[str], list[Label], dict[str, Any]] = ([], [], {})

    def match_model(self, schema: Schema | None) -> bool:
        previous, self._matched_to = self._matched_to, ([], [], {})
        if schema is not None:
            names, classes, reading = self._matched_to = (
                schema.feature_names or [],
                schema.classes,
                schema.reading or {},
            )
            differs = (names and names != self.feature_names) or set(classes) - set(self.classes)
            if previous != self._matched_to and (differs or reading != (self.reading or {})):
                self._loaded = {}  # the files were read for no model, or for another
        return not self._loaded

    def load(self) -> Parts:
        names, classes, remembered = self._matched_to
        options = Options.among(vars(self) | {"features": names or self.features})
        found: dict[str, Recordings] = {}
        files = {path for path in self.paths().values() if isinstance(path, str | Path)}
        if not self.path_pattern:
            ignoring = Options(ignore_files=self.ignore_files or remembered.get("ignore_files"))
            for source in (self.train, self.test, self.predict):
                check_nothing_else(source, ignoring, named=list(map(Path, files)))
        tables = {events_path(path, options.events).resolve() for path in files if options.events}
        options = replace(options, wants_event_ids=len(tables) < len(files))
        for name, path in self.paths().items():
            wants = replace(options, wants_labels=name != "predict", wants_groups=name == "train")
            if name == "predict":  # a single recording needs no id, and new files no labelled paths
                remembered = remembered | {k: v for k, v in options.changed().items() if k in _SOFT}
                wants = replace(wants, **_SOFT)
            grouped = name != "predict" and any(one.groups for one in found.values())
            recordings = self._read_split(name, path, wants, remembered, grouped)
            if recordings.labels is None and recordings.events is None and name != "predict":
                raise InputError(unlabelled_advice(path, options))
            if not found:
                options = replace(options, features=recordings.feature_names)
                remembered = remembered | ({"layout": "wide"} if recordings.layout else {})
                columns, reading = recordings.columns, remembered | options.remembered()
            found[name] = recordings
        if not found:
            return Parts()

        parts: Any = self._parts(found, classes)
        features = None if options.features is None else list(options.features)
        return Parts(**parts, feature_names=features, columns=columns, reading=reading)

    def paths(self) -> dict[str, str | Path]:
        """What is read for each split. An archive dataset's folder stands for its two files."""
        paths = {name: vars(self)[name] for name in ("train", "val", "test", "predict")}
        if not self.path_pattern:
            if both := archive_files(self.train):
                paths["train"], paths["test"] = both[0], self.test or both[1]
            for name in ("test", "predict"):
                if both := archive_files(paths[name]):
                    paths[name] = both[1]
        return {name: path for name, path in paths.items() if path is not None}

    def state_dict(self) -> dict[str, Any]:
        """For the command line, which reads new files as the checkpoint's were read."""
        names = ("id_column", "label_column", "time_column", "group_column", "interpolate")
        return {name: getattr(self, name) for name in names}

    def default_val_fraction(self) -> float:
        return _VAL_FRACTION_WITHOUT_TEST if "test" not in self.paths() else 0.0

    def _read_split(
        self, name: str, source: Any, options: Options, remembered: dict[str, Any], grouped: bool
    ) -> Recordings:
        """Scored files need no groups, but if training is `grouped`, theirs get scores too."""
        reader = partial(read_recordings, source)
        if grouped:
            with suppress(InputError):
                return as_remembered(reader, replace(options, wants_groups=True), remembered)
        return as_remembered(reader, options, remembered)

    def _parts(self, found: dict[str, Recordings], classes: list[Label]) -> dict[str, Part]:
        values = label_values((text for r in found.values() for text in r.labels or ()), classes)
        return {
            name: Part(r.sequences, r.labels and [values[t] for t in r.labels], r.ids, r.groups)
            for name, r in found.items()
        }


def unlabelled_advice(path: str | Path, options: Options) -> str:
    folder = Path(path).expanduser()
    return (
        f"{path} has no labels, which training and scoring need. A table has them in the column "
        f"{options.label_column!r} (--data.label_column names another), a folder as one subfolder "
        "per class, and a .npz file in the array y. "
    ) + (
        pattern_advice(folder)
        if folder.is_dir()
        else "If each row is a label and then a sequence, set layout='wide' (--data.layout)."
    )


def label_values(texts: Iterable[str], classes: list[Label]) -> dict[str, Label]:
    """The label that each text stands for: one of a model's `classes` wherever it spells one."""
    texts = sorted(set(texts), key=lambda text: (len(text), text))
    integers = {text: value for text in texts if (value := as_integer(text)) is not None}
    numeric = (
        not any(isinstance(c, str) for c in classes) if classes else len(integers) == len(texts)
    )
    values: dict[str, Label] = {}
    spelled: dict[int, str] = {}  # "1.0" is "1" also among labels that are text
    for text in texts:
        values[text] = (
            text
            if text not in integers
            else integers[text]
            if numeric
            else spelled.setdefault(integers[text], text)
        )
    positions, known = match_classes(values.values(), classes)
    return {text: known[i] for text, i in zip(values, positions.tolist(), strict=True)}
