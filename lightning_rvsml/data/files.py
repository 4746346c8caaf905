"""A DataModule for users' own files."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.preparation import UNLABELLED, Sets, with_shared_classes
from lightning_rvsml.data.readers.archive import archive_files, check_nothing_else
from lightning_rvsml.data.readers.events import events_path
from lightning_rvsml.data.readers.formats import read_path
from lightning_rvsml.data.readers.options import DEFAULTS, Options, ReadingOptions
from lightning_rvsml.data.readers.read import label_values, unlabelled_advice, with_label_values

_VAL_FRACTION_WITHOUT_TEST = 0.2
# Files to predict need not suit these: a single recording has no id, and new paths no label.
_OPTIONAL_TO_PREDICT = ("id_column", "path_pattern", "cut_events", "events")


@dataclass(kw_only=True, eq=False, repr=False)
class _Paths:
    """A base class, so that the paths precede the reading options in the help and in configs."""

    train: str | Path | None = None
    """Labelled sequences to learn from: a table (CSV, TSV, Parquet), a folder, .npz or .ts. The
    folder of a UEA or UCR dataset also brings its test set."""
    val: str | Path | None = None
    """Labelled sequences to validate on, instead of a part of the training file."""
    test: str | Path | None = None
    """Labelled sequences to score. Without them, a fifth of the training file is held out."""
    predict: str | Path | None = None
    """Sequences to label. Any labels that they have are ignored."""
    negatives: str | Path | None = None
    """Recordings of no class, which --reject should turn away. Long ones are cut into pieces."""


@dataclass(kw_only=True, eq=False, repr=False)
class FileDataModule(ReadingOptions, _Paths, BaseDataModule):
    """Sequences from files or folders, in any format that `read` takes.

    Features are matched by name to those of the fitted model or, without one, of the first file.
    Options left at their defaults are those with which that model's own files were read.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        Options.among(vars(self))
        self._matched_to: tuple[list[str], list[Label], dict[str, Any]] = ([], [], {})

    def match_model(self, schema: Schema | None) -> bool:
        super().match_model(schema)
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

    def load(self) -> Sets:
        names, classes, remembered = self._matched_to
        options = self._checked_options(names, remembered)
        sets: Sets = {}
        for name, source in self.paths().items():
            wanted = replace(
                options, wants_labels=name not in UNLABELLED, wants_groups=name == "train"
            )
            if name in UNLABELLED:  # as remembered options, they yield where they do not suit
                given = options.changed()
                remembered = remembered | {k: given[k] for k in given if k in _OPTIONAL_TO_PREDICT}
                wanted = replace(wanted, **{k: DEFAULTS[k] for k in _OPTIONAL_TO_PREDICT})
            may_have_groups = "train" not in sets or sets["train"].groups is not None
            grouped = name in ("val", "test") and may_have_groups
            found = self._read_split(name, source, wanted, remembered, grouped)
            if not found.classes and found.events is None and name not in UNLABELLED:
                raise InputError(unlabelled_advice(source, options))
            if not sets:  # the first file decides the features and the layout of the others
                options = replace(options, features=found.feature_names)
                remembered = remembered | (found.reading or {})
                reading = remembered | options.remembered()
            sets[name] = replace(found, feature_names=options.features, reading=reading)
        return with_shared_classes(self._labelled(sets, classes))

    def paths(self) -> dict[str, str | Path]:
        """Return the path of each split. An archive dataset's folder stands for its two files."""
        paths = {name: vars(self)[name] for name in ("train", "val", "test", *UNLABELLED)}
        if not self.path_pattern:
            if both := archive_files(self.train):
                paths["train"], paths["test"] = both[0], self.test or both[1]
            for name in ("test", *UNLABELLED):
                if both := archive_files(paths[name]):
                    paths[name] = both[1]
        return {name: path for name, path in paths.items() if path is not None}

    def default_val_fraction(self) -> float:
        return _VAL_FRACTION_WITHOUT_TEST if "test" not in self.paths() else 0.0

    def _checked_options(self, features: list[str], remembered: dict[str, Any]) -> Options:
        """Return the options for all splits, and refuse stray files in an archive's folder."""
        options = Options.among(vars(self) | {"features": features or self.features})
        files = {path for path in self.paths().values() if isinstance(path, str | Path)}
        if not self.path_pattern:
            ignoring = Options(ignore_files=self.ignore_files or remembered.get("ignore_files"))
            for source in (self.train, self.test, self.predict, self.negatives):
                check_nothing_else(source, ignoring, named=list(map(Path, files)))
        tables = {events_path(path, options.events).resolve() for path in files if options.events}
        return replace(options, wants_event_ids=len(tables) < len(files))

    def _read_split(
        self, name: str, source: Any, options: Options, remembered: dict[str, Any], grouped: bool
    ) -> SequenceSet:
        """Read one split. If training may be `grouped`, try for its groups too, to score them."""
        if grouped:
            with suppress(InputError):
                return read_path(source, replace(options, wants_groups=True), name, remembered)
        return read_path(source, options, name, remembered)

    def _labelled(self, sets: Sets, classes: list[Label]) -> Sets:
        """Give the labels the type and the spelling of a model's `classes`."""
        values = label_values((text for one in sets.values() for text in one.classes), classes)
        return {name: with_label_values(one, values) for name, one in sets.items()}
