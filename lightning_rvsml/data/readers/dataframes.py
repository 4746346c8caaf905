"""Users' DataFrames, whose columns have the same roles as those of files."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from dataclasses import replace
from itertools import groupby
from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import as_labels
from lightning_rvsml.core.sequences import as_sequence
from lightning_rvsml.data.readers.clocks import without_clocks
from lightning_rvsml.data.readers.events import as_wanted
from lightning_rvsml.data.readers.options import ROLES, Options, UnsuitedOption, as_remembered
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    Table,
    joined,
    name_key,
    together_or_apart,
)
from lightning_rvsml.data.readers.table import cut


class Groups(list[Any]):
    """The DataFrames of a groupby, and their `keys`."""

    def __init__(self, grouped: Any) -> None:
        self.keys, frames = zip(*grouped, strict=True)
        super().__init__(frames)


def unpacked(xs: Any) -> Any:
    """A generator, Series, object array or groupby as a list, in which DataFrames can be seen."""
    if (kind := type(xs).__name__) == "DataFrameGroupBy":
        return Groups(xs)
    objects = kind in ("Series", "ndarray") and xs.dtype == object and xs.ndim == 1
    return list(xs) if objects or isinstance(xs, Iterator | ValuesView | deque) else xs


def has_names(xs: Any, unless_wide: int | None = None) -> bool:
    """Whether unpacked sequences are one DataFrame, or a list with one whose columns are named.

    A model that knows no names takes DataFrames by position, if they are `unless_wide` columns.
    """
    frames = filter(_is_frame, xs if isinstance(xs, list | tuple) else ())
    named = (
        x
        for x in frames
        if x.columns.is_unique and any(isinstance(n, str | tuple) for n in x.columns)
    )
    return _is_frame(xs) or any(x.shape[1] != unless_wide for x in named)


def labelled_frames(
    xs: Any, labels: Any, options: Options, name: str, remembered: Mapping[str, Any] | None = None
) -> Recordings:
    """With `labels` for each sequence or, in one long DataFrame, each row; else with its own."""
    if labels is None:
        found = read_frames(xs, options, name, remembered)
        if found.labels is None:
            raise InputError(f"{name} has no labels. Pass them, or add the column 'label'.")
        return found
    if _is_frame(xs) and len(labels) == len(xs):
        own = [column for column in xs.columns if name_key(str(column)) == "label"]
        rows = xs.drop(columns=own).assign(label=as_labels(labels, len(xs)))
        return read_frames(rows, options, name, {**(remembered or {}), "label_column": "label"})
    found = read_frames(xs, replace(options, wants_labels=False), name, remembered)
    keys = xs.keys if isinstance(xs, Groups) else found.ids if _is_frame(xs) else None
    if keys and type(labels).__name__ == "Series" and {*labels.index} == {*keys}:
        labels = labels.loc[list(keys)]
    elif _is_frame(xs) and found.ids != sorted(found.ids):
        raise InputError(
            f"The ids of {name} are not sorted, so the labels may follow either order. Give a "
            "Series indexed by id, or a label for each row."
        )
    return replace(found, labels=as_labels(labels, len(found.ids), name=f"{name} labels"))


def read_frames(
    xs: Any, options: Options, name: str, remembered: Mapping[str, Any] | None = None
) -> Recordings:
    """One DataFrame of many sequences, or a list with a DataFrame or an array for each."""

    def read(options: Options) -> Recordings:
        if options.events is not None and options.wants_labels:
            raise UnsuitedOption(
                "events is for files. Give the DataFrame a label column.", "events"
            )
        found = (_read_long if _is_frame(xs) else _read_list)(xs, name, options)
        return as_wanted(found, options, name) if options.continuous else found

    found = as_remembered(read, options, remembered or {})
    return found if options.features is not None else without_clocks(found, name)


def _read_long(frame: Any, name: str, options: Options) -> Recordings:
    found = cut(_table(frame, name, options), options)
    if (
        not (found.layout or options.continuous)
        and "id" not in found.columns.values()
        and found.ids == [name]
    ):
        raise InputError(
            f"{name} is one table without an id column. Pass [{name}] for one sequence, add the "
            "column 'id', or split it with groupby."
        )
    return found


def _read_list(xs: Sequence[Any], name: str, options: Options) -> Recordings:
    import pandas as pd

    def read(items: Sequence[tuple[int, Any]]) -> Recordings:
        parts, first = {f"{name}[{i}]": len(x) for i, x in items}, items[0][1]
        if 0 in parts.values():
            raise InputError(f"{min(parts, key=parts.__getitem__)} is empty. Remove it.")
        if not has_names([first]):
            arrays = [
                as_sequence(x, name=f"{name}[{i}]").frames.numpy(force=True) for i, x in items
            ]
            return Recordings(sequences=arrays, ids=[*parts], origins=[*parts])
        table = _table(pd.concat([x for _, x in items]), next(iter(parts)), options)
        return cut(table.of_parts(parts), replace(options, layout="long"))

    def kind(item: tuple[int, Any]) -> Any:
        return (tuple(item[1].columns), item[1].index.names) if _is_frame(item[1]) else item[0]

    runs = (list(run) for _, run in groupby(enumerate(xs), kind))
    found = joined([one for run in runs for one in together_or_apart(read, run)])
    return replace(found, ids=list(range(len(xs))))


def _table(frame: Any, name: str, options: Options) -> Table:
    roles = {name_key(column) for role in ROLES for column in options.columns(role)}
    names = [
        " ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame.columns
    ]
    frame = frame.set_axis(names, axis=1)
    roles -= set(map(name_key, names))
    if levels := [level for level in frame.index.names if name_key(str(level)) in roles]:
        frame = frame.reset_index(levels)
    return Table(name, frame, in_memory=True)


def _is_frame(value: Any) -> bool:
    """Without importing pandas, which is slow, for those who never use it."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)
