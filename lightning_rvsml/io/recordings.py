"""What every reader of users' files takes and returns."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, check_choice

MAX_BYTES = 2_000_000_000
ROLES = ("id", "label", "time", "group")

_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `read`, and whether the caller has any use for labels and groups."""

    id_column: str = "id"
    label_column: str = "label"
    time_column: str | None = "time"
    group_column: str | None = "group"
    features: Sequence[str] | None = None
    interpolate: bool = False
    decimal: str | None = None
    time_format: str | None = None
    header: bool | None = None
    wants_labels: bool = True
    wants_groups: bool = True

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("header", self.header, (None, True, False))
        for role in ROLES:
            name = self.column(role)
            optional = name is None and role in ("time", "group")
            if not optional and not (isinstance(name, str) and name.strip()):
                raise InputError(f"{role}_column must be the name of a column, not {name!r}.")
        if self.features is not None:
            keys = [name_key(str(name)) for name in self.features]
            if isinstance(self.features, str) or not keys or len(set(keys)) < len(keys):
                raise InputError(
                    f"features must be a list of different column names, not {self.features!r}."
                )

    def column(self, role: str) -> str | None:
        return getattr(self, f"{role}_column")

    def insists_on(self, role: str) -> bool:
        """Whether the user named this column, so that its absence is a mistake."""
        return self.column(role) not in (None, role)


@dataclass(frozen=True, kw_only=True)
class Recordings:
    """The sequences of a file or folder. Labels stay text until all files have been seen."""

    sequences: list[np.ndarray]
    ids: list[Any]
    labels: list[str] | None = None
    groups: list[str] | None = None
    feature_names: list[str] | None = None


def clean(text: str) -> str:
    """Text without the differences that cannot be seen: outer spaces, the form of accents."""
    return unicodedata.normalize("NFC", text.strip().strip("\0"))


def name_key(name: str) -> str:
    return clean(name).casefold()


def as_text(value: Any) -> str:
    """A stored value as a text export would spell it; a missing one is empty."""
    if isinstance(value, bytes):
        return value.decode("utf-8")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)


def as_integer(text: str) -> int | None:
    """The value of "7" or "7.0". Not of "007" or "+7", whose spelling may matter."""
    match = _INTEGER.fullmatch(text)
    return int(match[1]) if match else None


def integers_or_texts(texts: list[str]) -> list[Any]:
    """Integers if every text is one and no two spellings would merge, else the texts."""
    integers = {text: as_integer(text) for text in set(texts)}
    values = set(integers.values())
    if None in values or len(values) < len(integers):
        return texts
    return [integers[text] for text in texts]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names[:12])) + (", ..." if len(names) > 12 else "")


def shown(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds {size:,} bytes of data; the limit is {MAX_BYTES:,}. Use a part of it, "
            "or load it yourself and pass the arrays to SequenceDataModule."
        )


def find_features(path: Path, names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The position among `names` of each wanted feature."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name_key(name), []).append(position)
    found = {str(name): positions.get(name_key(str(name)), []) for name in wanted}
    if missing := [name for name, matches in found.items() if not matches]:
        raise InputError(
            f"{path} has no column for the feature {listed(missing)}. Its columns are "
            f"{listed(names)}. Add or rename the column."
        )
    if repeated := [name for name, matches in found.items() if len(matches) > 1]:
        raise InputError(f"{path} has more than one column {listed(repeated)}. Rename one.")
    return [matches[0] for matches in found.values()]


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
                "is nothing to interpolate from. Remove the sequence or the feature."
            )
        frames[gaps, feature] = np.interp(axis[gaps], axis[~gaps], frames[~gaps, feature])
