"""Users' DataFrames, whose columns have the same roles as those of files."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Sized, ValuesView
from dataclasses import replace
from itertools import groupby
from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, as_labels
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import as_sequence
from lightning_rvsml.data.readers.clocks import without_clocks
from lightning_rvsml.data.readers.events import as_wanted
from lightning_rvsml.data.readers.groups import with_groups
from lightning_rvsml.data.readers.names import names_a_person
from lightning_rvsml.data.readers.options import ROLES, Options, UnsuitedOption, as_remembered
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    Table,
    as_text,
    joined,
    name_key,
    spelled_alike,
    together_or_apart,
)
from lightning_rvsml.data.readers.table import cut

_GIVEN_GROUPS = "groups="  # the column into which that argument goes, as messages name it


class Groups(list[Any]):
    """The DataFrames of a groupby, and their `keys`."""

    def __init__(self, grouped: Any) -> None:
        self.keys, frames = zip(*grouped, strict=True)
        super().__init__(frames)


def unpacked(xs: Any) -> Any:
    """Turn a generator, Series, object array or groupby into a list, and leave all else."""
    if (kind := type(xs).__name__) == "DataFrameGroupBy":
        return Groups(xs)
    objects = kind in ("Series", "ndarray") and xs.dtype == object and xs.ndim == 1
    return list(xs) if objects or isinstance(xs, Iterator | ValuesView | deque) else xs


def has_names(xs: Any, unless_wide: int | None = None) -> bool:
    """Tell whether `unpacked` sequences are a DataFrame, or include one with named columns.

    DataFrames in a list do not count if they have exactly `unless_wide` columns: a model that knows
    no feature names takes these by position.
    """
    frames = filter(_is_frame, xs if isinstance(xs, list | tuple) else ())
    named = (
        x
        for x in frames
        if x.columns.is_unique and any(isinstance(n, str | tuple) for n in x.columns)
    )
    return _is_frame(xs) or any(x.shape[1] != unless_wide for x in named)


def read_frames(
    xs: Any, options: Options, name: str, remembered: Mapping[str, Any] | None = None
) -> SequenceSet:
    """Read DataFrames, with any labels and groups that their columns hold.

    Args:
        xs: One DataFrame of many sequences, or a list with a DataFrame or an array for each.
        options: How to read them.
        name: What messages call them.
        remembered: A model's reading options. They replace the defaults wherever they suit.
    """
    return with_groups(frame_recordings(xs, options, name, remembered)).as_set(name)


def labelled_frames(
    xs: Any,
    labels: Any,
    options: Options,
    name: str,
    remembered: Mapping[str, Any] | None = None,
    groups: Any = None,
) -> SequenceSet:
    """Read DataFrames as `read_frames` does, and insist on labels.

    `labels` and `groups` each hold a value for every sequence or, with one long DataFrame, for
    every row. Where they are None, the columns give them. `labels` replace a label column, but
    `groups` must agree with a group column.
    """
    remembered = dict(remembered or {})
    if _is_for_each_row(groups, xs):
        xs, column = _with_group_column(xs, groups, options, name, remembered)
        groups, remembered["group_column"] = None, column
    if _is_for_each_row(labels, xs):
        own = [column for column in xs.columns if name_key(str(column)) == "label"]
        xs = xs.drop(columns=own).assign(label=as_labels(labels, len(xs)))
        labels, remembered["label_column"] = None, "label"

    found = frame_recordings(xs, replace(options, wants_labels=labels is None), name, remembered)
    if labels is not None:
        found = replace(found, labels=_for_each_sequence(labels, "label", xs, found.ids, name))
    elif found.labels is None:
        raise InputError(f"{name} has no labels. Pass them, or add the column 'label'.")
    if groups is not None:
        groups = _for_each_sequence(groups, "group", xs, found.ids, name)
        if found.groups is not None:
            _check_groups_agree(groups, found.groups, name)
        found = replace(found, groups=groups)
    return with_groups(found).as_set(name)


def frame_recordings(
    xs: Any, options: Options, name: str, remembered: Mapping[str, Any] | None = None
) -> Recordings:
    """Read DataFrames as separate arrays, for other readers."""

    def read(options: Options) -> Recordings:
        if options.events is not None and options.wants_labels:
            raise UnsuitedOption(
                "events is for files. Give the DataFrame a label column.", "events"
            )
        found = (_read_long if _is_frame(xs) else _read_list)(xs, name, options)
        return as_wanted(found, options, name) if options.continuous else found

    found = as_remembered(read, options, remembered or {})
    return found if options.features is not None else without_clocks(found, name)


def _is_for_each_row(values: Any, xs: Any) -> bool:
    return isinstance(values, Sized) and _is_frame(xs) and len(values) == len(xs)


def _for_each_sequence(values: Any, role: str, xs: Any, ids: list[Any], name: str) -> list[Label]:
    """Put labels or groups in the order of the sequences. A Series is matched by its index."""
    keys = xs.keys if isinstance(xs, Groups) else ids if _is_frame(xs) else None
    if keys and type(values).__name__ == "Series" and {*values.index} == {*keys}:
        values = values.loc[list(keys)]
    elif _is_frame(xs) and ids != sorted(ids):
        raise InputError(
            f"The ids of {name} are not sorted, so the {role}s may follow either order. Give a "
            f"Series indexed by id, or a {role} for each row."
        )
    return as_labels(values, len(ids), name=f"{name} labels" if role == "label" else "groups")


def _with_group_column(
    frame: Any, groups: Any, options: Options, name: str, remembered: Mapping[str, Any]
) -> tuple[Any, str]:
    """Return the DataFrame with a column that holds each row's group, and the column's name."""
    groups = as_labels(groups, len(frame), name="groups")
    column = remembered.get("group_column", options.group_column) or "group"
    table = _table(frame, name, replace(options, group_column=column))
    keys = list(map(name_key, table.names))
    if name_key(column) not in keys or name_key(column) in map(name_key, options.features or ()):
        return frame.assign(**{_GIVEN_GROUPS: groups}), _GIVEN_GROUPS
    _check_groups_agree(groups, table.texts(keys.index(name_key(column))), name)
    return frame, column


def _check_groups_agree(given: list[Label], stated: list[Any], name: str) -> None:
    for one, other in dict.fromkeys(zip(given, stated, strict=True)):
        if not spelled_alike(as_text(one), as_text(other)):
            raise InputError(
                f"groups has {one!r} where the group column of {name} has {other!r}. Leave out "
                "groups, or drop the column."
            )


def _read_long(frame: Any, name: str, options: Options) -> Recordings:
    found = cut(_table(frame, name, options), options)
    if (
        not (found.reading or options.continuous)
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
        i, x = item
        return (tuple(x.columns), x.index.names, x.index.dtype) if _is_frame(x) else i

    runs = (list(run) for _, run in groupby(enumerate(xs), kind))
    found = joined([one for run in runs for one in together_or_apart(read, run)])
    return replace(found, ids=list(range(len(xs))))


def _table(frame: Any, name: str, options: Options) -> Table:
    roles = {name_key(column) for role in ROLES for column in options.columns(role)}
    names = [
        " ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame.columns
    ]
    frame = frame.set_axis(names, axis=1)
    roles |= {name_key(str(level)) for level in frame.index.names if names_a_person(str(level))}
    roles -= set(map(name_key, names))
    if levels := [level for level in frame.index.names if name_key(str(level)) in roles]:
        frame = frame.reset_index(levels)
    return Table(name, frame, in_memory=True)


def _is_frame(value: Any) -> bool:
    """Tell whether a value is a DataFrame, without the slow import of pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)
