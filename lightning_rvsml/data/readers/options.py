"""How files and DataFrames are to be read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeVar

from lightning_rvsml.core.errors import InputError, check_choice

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


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read`, and whether the caller has any use for labels and groups."""

    id_column: str | Sequence[str] = "id"
    label_column: str = "label"
    time_column: str | None = "time"
    group_column: str | None = "group"
    features: Sequence[str] | None = None
    interpolate: bool = False
    decimal: str | None = None
    time_format: str | None = None
    header: bool | None = None
    layout: Layout | None = None
    path_pattern: str | None = None
    ignore_columns: Sequence[str] | None = None
    ignore_files: Sequence[str] | None = None
    channels_first: bool | None = None
    cut_events: bool = False
    events: str | None = None
    background: str | None = None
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
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})

    @property
    def continuous(self) -> bool:
        """Whether the label may change within a recording."""
        return self.cut_events or self.events is not None or self.wants_stream

    def remembered(self) -> dict[str, Any]:
        """What a model keeps. A table of events belongs to its recordings, and to no later ones."""
        kept = self.changed()
        if kept.pop("events", None) is not None and not self.wants_stream:
            kept["cut_events"] = True
        return kept

    def columns(self, role: str) -> list[str]:
        given = vars(self)[f"{role}_column"]
        several = role == "id" and isinstance(given, list | tuple)
        return list(given) if several else [given] * (given is not None)

    def insists_on(self, role: str) -> bool:
        """Whether the user named this column, so that its absence is a mistake."""
        return self.columns(role) not in ([], [role])

    def changed(self) -> dict[str, Any]:
        """The options, besides the features, that are not defaults."""
        names = [f.name for f in fields(self) if not f.name.startswith(("features", "wants"))]
        values = {name: vars(self)[name] for name in names}
        plain = {k: v if isinstance(v, str | bool | None) else list(v) for k, v in values.items()}
        return {name: value for name, value in plain.items() if value != vars(Options())[name]}


def as_remembered(
    read: Callable[[Options], Result], options: Options, remembered: Mapping[str, Any]
) -> Result:
    """Read with a model's options in place of the defaults, less any that do not suit."""
    usable = {name: value for name, value in remembered.items() if name not in options.changed()}
    try:
        return read(replace(options, **usable))
    except UnsuitedOption as error:
        if usable.pop(error.option, usable) is usable:
            raise
    return as_remembered(read, options, usable)
