"""The readers' working types, and their helpers for names and missing values."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Span, Times
from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set

NUL = "\u2400"  # stands for that byte, at which pandas would end a cell

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_LONGEST_NUMBER = 200  # characters


@dataclass(frozen=True)
class Table:
    """A DataFrame whose index numbers the rows as messages should, and where it came from."""

    name: str
    cells: Any
    named: bool = True  # without a header, columns are called "1", "2" and so on
    separator: str | None = None
    decimal: str | None = None  # the mark with which its numbers were parsed from text
    in_memory: bool = False
    parts: tuple[str, ...] = ()  # the files or DataFrames that it joins, each one sequence
    part_sizes: tuple[int, ...] = ()
    times: Times | None = None  # of each row, where the file states its start and rate

    @cached_property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def of_parts(self, sizes: dict[str, int]) -> "Table":
        return replace(self, parts=tuple(sizes), part_sizes=tuple(sizes.values()))

    def owners(self) -> np.ndarray:
        """Return the position in `parts` of each row's origin, (rows,)."""
        return np.repeat(np.arange(len(self.parts) or 1), self.part_sizes or len(self.cells))

    def column(self, position: int) -> Any:
        return self.cells.iloc[:, position]

    def texts(self, position: int) -> list[str]:
        column = self.column(position)
        if column.dtype == "category":  # each text once, however many rows have it
            names = [*map(as_text, column.cat.categories.tolist()), ""]
            return [names[code] for code in column.cat.codes.tolist()]
        values = column.to_numpy(object, na_value="").tolist()
        if set(map(type, values)) == {str}:
            return values
        mark = self.decimal or "."  # pandas may have parsed some stretches of a long column
        return [as_text(v).replace(".", mark) if type(v) is float else as_text(v) for v in values]

    def short_texts(self, position: int) -> list[str]:
        """Return the cells of a column of numbers or times, and refuse an overlong one."""
        texts = self.texts(position)
        longest = max(texts, key=len)
        if len(longest) > _LONGEST_NUMBER:
            place = self.place(position, texts.index(longest))
            raise InputError(
                f"{place}: {shown(longest)} is not a number. List the column in ignore_columns."
            )
        return texts

    def place(self, position: int, i: int) -> str:
        return f"{self.name}, row {self.cells.index[i]}, column {shown(self.names[position])}"


@dataclass(frozen=True, kw_only=True)
class Recordings:
    """Sequences while they are being read. They leave the readers through `as_set`.

    They are separate arrays, so that files can be joined, and columns and events cut out, before
    the frames are copied into one tensor.
    """

    sequences: list[np.ndarray]
    ids: list[Any]
    labels: list[Any] | None = None
    groups: list[Any] | None = None
    feature_names: list[str] | None = None
    columns: dict[str, str] = field(default_factory=dict)  # the role of each
    origins: list[str] | None = None  # the file or DataFrame of each sequence, among several
    reading: dict[str, Any] = field(default_factory=dict)  # options that the data itself showed
    possible_groups: dict[str, list[Any]] = field(default_factory=dict)  # by their column
    cut_from: list[str] | None = None  # the recording of each event, if those may be the groups
    events: list[list[Span]] | None = None  # of continuous recordings, in place of `labels`
    times: list[Times | None] | None = None  # of their frames
    spans: list[np.ndarray | None] | None = None  # first and last date, from a clock beside `times`
    counters: list[dict[str, np.ndarray] | None] | None = None  # frames' numbers, by `counted_in`

    def as_set(self, name: str) -> SequenceSet:
        """Join and check the frames. Messages call the set `name`."""
        dated = self.spans and all(one is not None for one in self.spans)
        return replace(
            as_sequence_set(self.sequences, self.labels, self.ids, self.groups, name=name),
            events=self.events,
            times=self.times if any(one is not None for one in self.times or ()) else None,
            spans=np.array(self.spans) if dated else None,
            feature_names=self.feature_names,
            columns=self.columns,
            reading=self.reading or None,
        )

    def groups_at(self, members: list[int]) -> dict[str, Any]:
        """Return the fields about groups, for sequences that stem from these `members`."""
        possible = self.possible_groups.items()
        return {
            "groups": self.groups and [self.groups[i] for i in members],
            "possible_groups": {name: [values[i] for i in members] for name, values in possible},
        }


def together_or_apart(read: Callable[[list[Any]], Recordings], run: list[Any]) -> list[Recordings]:
    """Read many small tables as one, which is far faster. On a mistake, read them in halves."""
    try:
        return [read(run)]
    except InputError:
        if len(run) == 1:
            raise
    halves = run[: len(run) // 2], run[len(run) // 2 :]
    return [found for half in halves for found in together_or_apart(read, half)]


def joined(parts: list[Recordings]) -> Recordings:
    """Join the sequences of several files or DataFrames, and match their features by name."""
    model = next((part for part in parts if part.feature_names), parts[0])
    first, names = (model.origins or [])[0], model.feature_names or []
    key_of = name_key if len(set(map(name_key, names))) == len(names) else str
    wanted = list(map(key_of, names))
    sequences = []
    for part in parts:
        name, keys = (part.origins or [])[0], list(map(key_of, part.feature_names or ()))
        if keys and set(keys) != set(wanted):
            raise InputError(
                f"{name} has the features {listed(part.feature_names or ())}, but {first} has "
                f"{listed(model.feature_names or ())}. Give all the same columns, list those to "
                "use as features (--data.features), or list the file in ignore_files."
            )
        if part.sequences[0].shape[1:] != model.sequences[0].shape[1:]:
            raise InputError(
                f"{name} has shape {part.sequences[0].shape}, but {first} has "
                f"{model.sequences[0].shape}. Each is (frames, features), with the same features."
            )
        order = [keys.index(key) for key in wanted] if keys and keys != wanted else slice(None)
        sequences += [frames[:, order] for frames in part.sequences]
    lists: dict[str, Any] = {}
    for key in ("ids", "origins", "labels", "events", "groups"):
        lacking = [(part.origins or [])[0] for part in parts if vars(part)[key] is None]
        if 0 < len(lacking) < len(parts):
            role = "label" if key == "events" else key[:-1]
            raise InputError(f"{lacking[0]} has no {role} column, but others have one. Add it.")
        lists[key] = None if lacking else [value for part in parts for value in vars(part)[key]]
    for key in ("times", "spans", "counters"):
        lists[key] = [own for part in parts for own in vars(part)[key] or [None] * len(part.ids)]
    columns = {name: role for part in parts for name, role in part.columns.items()}
    possible = _joined_possible_groups(parts)
    return replace(model, sequences=sequences, columns=columns, possible_groups=possible, **lists)


def _joined_possible_groups(parts: list[Recordings]) -> dict[str, list[Any]]:
    """Join the columns of one name, whatever its case. A part that lacks one has empty values."""
    names = {name_key(name): name for part in parts for name in part.possible_groups}
    found: dict[str, list[Any]] = {name: [] for name in names.values()}
    for part in parts:
        own = {name_key(name): values for name, values in part.possible_groups.items()}
        for key, name in names.items():
            found[name] += own.get(key, [""] * len(part.ids))
    return found


def clean(text: str) -> str:
    """Remove differences that cannot be seen in a text: outer spaces, the form of accents."""
    return unicodedata.normalize("NFC", text.strip().strip("\0" + NUL))


def name_key(name: str) -> str:
    return clean(name).casefold()


def fits_any(name: str, patterns: Iterable[str]) -> bool:
    """Tell whether a name is one of the patterns or fits its *, whatever the case."""
    key = name_key(name)
    return any(key == pattern or fnmatchcase(key, pattern) for pattern in map(name_key, patterns))


def spelling_key(text: str) -> str:
    """Spell a label or a group so that "01" is "1.0", and "sit_up" is "Sit up"."""
    text = re.sub(r"[\s_-]+(?=\D)", " ", name_key(text))
    return re.sub(r"^\+?(-?)0*(\d+)([.,]0+)?$", r"\1\2", text)


def spelled_alike(first: str, second: str) -> bool:
    """Tell whether two texts name one label or group."""
    return first == second or spelling_key(first) == spelling_key(second)


def as_text(value: Any) -> str:
    """Spell a stored value as a text export would. A missing value is empty."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or (isinstance(value, float) and value != value) else str(value)


def as_integer(text: str) -> int | None:
    """Parse "7" or "7.0". Return None for other text, also for "007", whose spelling may matter."""
    match = _INTEGER.fullmatch(text)
    return int(match[1]) if match else None


def integers_or_texts(texts: list[str]) -> list[Any]:
    """Convert texts to integers if all are integers and no two spellings would merge."""
    integers = {text: as_integer(text) for text in set(texts)}
    values = set(integers.values())
    if None in values or len(values) < len(integers):
        return texts
    return [integers[text] for text in texts]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names[:12])) + (", ..." if len(names) > 12 else "")


def shown(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def find_features(path: Path | str, names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Find each wanted feature's position among `names`. Case only counts to tell "v" from "V"."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name_key(name), []).append(position)
    found = {str(name): positions.get(name_key(str(name)), []) for name in wanted}
    found = {k: [i for i in v if clean(names[i]) == clean(k)] or v for k, v in found.items()}
    if missing := [name for name, matches in found.items() if not matches]:
        raise InputError(
            f"{path} has no column for the feature {listed(missing)}. Its columns are "
            f"{listed(names)}. Add or rename the column."
        )
    if repeated := [name for name, matches in found.items() if len(matches) > 1]:
        raise InputError(f"{path} has more than one column {listed(repeated)}. Rename one.")
    chosen = [matches[0] for matches in found.values()]
    if len(set(chosen)) < len(chosen):
        raise InputError(f"features names a column of {path} twice. List each once.")
    return chosen


def without_padding(frames: np.ndarray) -> np.ndarray:
    real = np.flatnonzero(~np.isnan(frames).all(1))
    return frames[: real[-1] + 1 if len(real) else 0]


def fill_gaps(
    frames: np.ndarray,
    where: Callable[[int, int], str],
    *,
    interpolate: bool,
    times: np.ndarray | None = None,
) -> None:
    """Refuse or fill, in place, the NaN of one sequence. `where(frame, feature)` names a value."""
    if np.isfinite(frames).all():
        return
    if np.isinf(frames).any():
        place = where(*np.argwhere(np.isinf(frames))[0])
        raise InputError(f"{place}: the value is infinite. Correct it or leave it empty.")
    missing = np.isnan(frames)
    if not interpolate:
        raise InputError(
            f"{where(*np.argwhere(missing)[0])}: the value is empty or missing. Fill it in, or "
            "set interpolate=True (--data.interpolate true)."
        )
    axis = np.arange(len(frames)) if times is None else times - times[0]
    for feature in np.flatnonzero(missing.any(0)):
        gaps = missing[:, feature]
        if gaps.all():
            raise InputError(
                f"{where(0, feature)}: this feature is missing from the whole sequence, so there "
                "is nothing to interpolate from. Remove the sequence, or list the column in "
                "ignore_columns."
            )
        frames[gaps, feature] = np.interp(axis[gaps], axis[~gaps], frames[~gaps, feature])
