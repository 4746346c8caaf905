"""Columns that name a person or a session, of which one is the group unless another is given."""

from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rvsml.core.division import most_classes_span
from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.data.readers.cells import FRACTION
from lightning_rvsml.data.readers.keys import Keys
from lightning_rvsml.data.readers.names import names_a_person, names_a_session
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    Table,
    as_text,
    name_key,
    shown,
    spelled_alike,
)
from lightning_rvsml.data.readers.roles import Roles


def set_aside(table: Table, roles: Roles, options: Options, ids: Keys | None) -> Roles:
    """Keep the columns of people and sessions from the features. Without `ids`, rows are sequences.

    A session that changes within a sequence stays, and so does a measurement, such as the share of
    a processor's time that is called "user".
    """

    def qualifies(position: int) -> bool:
        name = table.names[position]
        if name_key(name) in features or not (names_a_person(name) or names_a_session(name)):
            return False
        keys = Keys.of(table, [position])
        if ids is None or keys.first_change(ids) is None:
            return True
        return names_a_person(name) and not any(map(FRACTION.fullmatch, keys.texts))

    features = {name_key(name) for name in options.features or ()}
    known = [i for i, role in roles.described.items() if role in ("id", "not used")]
    known = [i for i in known if name_key(table.names[i]) != name_key(options.label_column)]
    chosen = tuple(filter(qualifies, [*known, *roles.others]))
    return replace(roles, others=[i for i in roles.others if i not in chosen], aside=chosen)


def possible_groups(
    table: Table, roles: Roles, ids: Keys, options: Options
) -> dict[str, list[Any]]:
    """Return each sequence's value in the columns that were set aside, if groups are looked for."""
    found = {}
    for position in roles.aside:
        keys, name = Keys.of(table, [position]), table.names[position].strip()
        if (row := keys.first_change(ids)) is None:
            found[name] = keys.at_starts(ids)
            continue
        columns = [name, *(table.names[i].strip() for i in roles.used.get("id", []))]
        problem = (
            f"{table.place(position, row)}: {shown(name)} changes within the sequence "
            f"{shown(ids.texts[ids.codes[row]])}. If a new sequence starts there, set "
            f"id_column={columns} (--data.id_column). If not, list the column in ignore_columns or "
            "drop it; if it is a signal, rename it."
        )
        if options.seeks_groups and "group" not in roles.used:
            raise InputError(problem)
        warn(problem)
    return found if options.seeks_groups else {}


def with_groups(found: Recordings) -> Recordings:
    """Take the groups from a column of people or else of sessions, unless there are groups.

    Without such a column, events that were cut from one recording are a group.
    """
    if found.groups is not None:
        return found

    def rank(name: str) -> tuple[bool, bool]:
        return not _can_be_held_out(found.possible_groups[name], found.labels), names_a_session(
            name, plural=True
        )

    for name in sorted(found.possible_groups, key=rank):
        values = found.possible_groups[name]
        texts = [name_key(as_text(value)) for value in values]
        if len(set(texts) - {""}) < 2 or _are_the_labels(texts, found.labels):
            continue
        if "" in texts:
            raise InputError(
                f"The sequence {shown(str(found.ids[texts.index('')]))} has no {shown(name)}, "
                "which gives the others their group. Fill it in, or list the column in "
                "ignore_columns (--data.ignore_columns) or drop it."
            )
        spelled = dict(zip(texts[::-1], values[::-1], strict=True))  # "ann" is "Ann"
        roles = {
            column: "group and id" if role == "id" else "group"
            for column, role in found.columns.items()
            if name_key(column) == name_key(name)
        }
        return replace(
            found,
            groups=[spelled[text] for text in texts],
            columns=found.columns | (roles or {name: "group"}),
            reading=found.reading | {"group_column": name},
        )
    return replace(found, groups=found.cut_from)


def _can_be_held_out(groups: list[Any], labels: list[Any] | None) -> bool:
    if labels is None:
        return True
    classes, numbers = (
        np.unique([name_key(as_text(value)) for value in values], return_inverse=True)[1]
        for values in (labels, groups)
    )
    return most_classes_span(classes, numbers)


def _are_the_labels(texts: list[str], labels: list[Any] | None) -> bool:
    if labels is None:
        return False
    pairs = set(zip(texts, map(as_text, labels), strict=True))
    return all(spelled_alike(text, label) for text, label in pairs)
