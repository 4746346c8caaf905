"""How files and DataFrames are to be read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeVar

from lightning_rvsml.core.errors import InputError, check_choice, check_count

ROLES = ("id", "label", "time", "group")

CONTINUOUS_ADVICE = (
    " If it is a continuous recording, set cut_events=True (--data.cut_events true) to cut out "
    "each labelled run, or learn to find the runs with rvsml run --config stream."
)

Layout = Literal["long", "wide"]
Result = TypeVar("Result")


class UnsuitedOption(InputError):
    """An option does not suit this file, though it may have suited those of training."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


@dataclass(kw_only=True, eq=False, repr=False)
class ReadingOptions:
    """How to read the data."""

    id_column: list[str] | str = "id"
    """The column that tells sequences apart, or several: [subject,trial]. Names are case-blind."""
    label_column: str = "label"
    """The column with the class."""
    time_column: str | None = "time"
    """The column that orders the frames, if there is one; null keeps the order of the rows."""
    group_column: str | None = "group"
    """The column of groups, which validation keeps apart; else one such as subject or session."""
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
    encoding: str | None = None
    """The encoding of text files that are not UTF-8, such as cp1252 or utf-16."""
    table: int | None = None
    """Which table to read, counted from 1, in files that hold several below each other."""
    layout: Layout | None = None
    """long for a frame in each row, or wide for a whole sequence in each, as in the UCR archive."""
    features_per_frame: int | None = None
    """With a sequence in each row, how many neighbouring columns make one frame: 2 for x,y,x,y."""
    sample_rate: int | None = None
    """Audio keeps only the frequencies of this rate; by default the training files' lowest."""
    path_pattern: str | None = None
    """What the paths in a folder mean: '{group}/{label}/*', '{label}_#' or '{label}/*/{frame}'."""
    ignore_columns: list[str] | None = None
    """Columns to leave out, by name or with *."""
    ignore_files: list[str] | None = None
    """Files, subfolders and sheets ('*.xlsx/Summary') to leave out, by name or with *."""
    channels_first: bool | None = None
    """Whether NumPy files hold (features, frames), as in aeon, and wide rows x,x,y,y."""
    cut_events: bool = False
    """Cut each labelled run of continuous recordings out as a sequence. Subfolders are groups."""
    events: str | None = None
    """A table of id, start, stop and label: its path, or its name among each split's recordings."""
    background: str | None = None
    """A label that, like an empty one, marks the frames between events."""


DEFAULTS: Mapping[str, Any] = vars(ReadingOptions())


@dataclass(kw_only=True, eq=False)
class Options(ReadingOptions):
    """Checked reading options, and what the caller wants of the data. Change them by `replace`."""

    wants_labels: bool = True
    wants_groups: bool = True
    wants_stream: bool = False  # whole recordings with their events and times
    wants_one_sequence: bool = False  # as from each file of a folder
    wants_event_ids: bool = False  # since the table of events also serves other files

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("layout", self.layout, (None, "long", "wide"))
        for name in ("header", "channels_first"):
            check_choice(name, vars(self)[name], (None, True, False))
        check_choice("cut_events", self.cut_events, (True, False))
        for name in ("table", "features_per_frame", "sample_rate"):
            if vars(self)[name] is not None:
                check_count(name, vars(self)[name])
                vars(self)[name] = int(vars(self)[name])  # also from a NumPy integer
        if self.encoding is not None:
            _check_encoding(self.encoding)
        for name in ("events", "background"):  # also from a Path or a number
            vars(self)[name] = None if vars(self)[name] is None else str(vars(self)[name])
        for role in ROLES:
            names = self.columns(role)
            missing = not names and role in ("id", "label")
            if missing or not all(isinstance(name, str) and name.strip() for name in names):
                raise InputError(f"{role}_column must be the name of a column, not {names!r}.")
        for name in ("features", "ignore_columns", "ignore_files"):
            given = vars(self)[name]
            keys = list(map(str, () if given is None else given))
            empty = name == "features" and given is not None and not keys
            if isinstance(given, str) or empty or len(set(keys)) < len(keys):
                raise InputError(f"{name} must be a list of different names, not {given!r}.")
            vars(self)[name] = None if given is None else keys  # also from a pandas Index

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> "Options":
        """Pick the options out of a mapping that may hold other settings too."""
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})

    @property
    def continuous(self) -> bool:
        """Whether the label may change within a recording."""
        return self.cut_events or self.events is not None or self.wants_stream

    @property
    def seeks_groups(self) -> bool:
        """Whether a column of people or sessions may stand in for the column "group"."""
        return self.wants_groups and self.group_column == "group"

    def remembered(self) -> dict[str, Any]:
        """Return the options that a model keeps. A table of events suits no later recordings."""
        kept = self.changed()
        if kept.pop("events", None) is not None and not self.wants_stream:
            kept["cut_events"] = True
        return kept

    def columns(self, role: str) -> list[str]:
        """List the columns that are named for one of `ROLES`."""
        given = vars(self)[f"{role}_column"]
        several = role == "id" and isinstance(given, list | tuple)
        return list(given) if several else [given] * (given is not None)

    def insists_on(self, role: str) -> bool:
        """Tell whether the user named the role's column, so that its absence is a mistake."""
        return self.columns(role) not in ([], [role])

    def changed(self) -> dict[str, Any]:
        """Return the reading options that differ from their defaults, without `features`."""
        values = {name: vars(self)[name] for name in DEFAULTS if name != "features"}
        plain = {k: v if isinstance(v, str | int | None) else list(v) for k, v in values.items()}
        return {name: value for name, value in plain.items() if value != DEFAULTS[name]}


def _check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"encoding must name an encoding of text, such as 'cp1252', not {encoding!r}."
        ) from None


def as_remembered(
    read: Callable[[Options], Result], options: Options, remembered: Mapping[str, Any]
) -> Result:
    """Read with a model's options in place of the defaults, less any that do not suit."""
    usable = {name: value for name, value in remembered.items() if name not in options.changed()}
    try:
        return read(replace(options, **usable))
    except UnsuitedOption as error:
        if error.option not in usable:
            raise
        del usable[error.option]
    return as_remembered(read, options, usable)
