"""Columns of ids, labels and groups."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Span, runs
from lightning_rvsml.data.readers.options import CONTINUOUS_ADVICE, Options
from lightning_rvsml.data.readers.recordings import (
    Table,
    as_text,
    clean,
    shown,
)
from lightning_rvsml.data.readers.roles import Roles


def sequence_ids(table: Table, roles: Roles, options: Options, *, by_row: bool) -> "Keys":
    owners = table.owners()
    if by_row and (table.parts or "id" not in roles.used):
        rows = np.arange(len(owners))
        texts = (
            [f"{table.parts[o]}/{n}" for o, n in zip(owners, table.cells.index, strict=True)]
            if table.parts
            else list(map(str, rows))
        )
        return Keys(table, 0, texts, rows)
    if "id" not in roles.used:
        return Keys(
            table, 0, list(table.parts) or [Path(table.name.removesuffix(".gz")).stem], owners
        )
    for position in roles.used["id"]:
        (ids := Keys.of(table, [position])).refuse_empty("id")
    if table.parts or len(roles.used["id"]) > 1:
        ids = Keys.of(table, roles.used["id"], owners if table.parts else None)
    if by_row and len(ids.texts) < len(owners):
        raise InputError(
            f"{table.name} repeats an id, but each row is a sequence. Make the ids differ, or "
            "set layout='long'."
        )
    # An id that differs on every row only numbers the rows.
    if table.in_memory and table.parts and len(table.parts) < len(ids.texts) < len(owners):
        raise InputError(
            f"{table.place(ids.position, int(ids.codes.argmax()))}: this DataFrame stands for one "
            "sequence, but here the id changes. Split it with groupby, or drop the column."
        )
    if table.parts and (table.in_memory or len(ids.texts) == len(table.parts)):
        return Keys(table, 0, list(table.parts), owners)
    if table.parts and not options.insists_on("id"):
        raise InputError(
            f"{table.place(ids.position, int(ids.codes.argmax()))}: a file in a folder holds one "
            "sequence, but here the id changes. Read it on its own, or remove the column."
        )
    return ids


@dataclass(frozen=True)
class Keys:
    """Ids, labels or groups: their texts by first appearance, and each row's code."""

    table: Table
    position: int
    texts: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, table: Table, positions: list[int], owners: np.ndarray | None = None) -> "Keys":
        import pandas as pd

        codes, texts = owners, [(part,) for part in table.parts]
        for position in positions:
            column = table.column(position)
            own, values = pd.factorize(
                column
                if table.separator or column.dtype != object
                else np.array(table.texts(position), object)
            )
            merged, spellings = pd.factorize(
                np.array(
                    [clean(as_text(v)) for v in values.tolist()] + [""] * bool((own < 0).any()),
                    object,
                )
            )
            own = merged[own]
            if codes is None:
                codes, texts = own, [(spelling,) for spelling in spellings]
            else:
                codes, pairs = pd.factorize(codes * len(spellings) + own)
                texts = [
                    (*texts[p // len(spellings)], spellings[p % len(spellings)]) for p in pairs
                ]
        assert codes is not None
        return cls(table, positions[0], ["/".join(text) for text in texts], codes)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each key."""
        return np.unique(self.codes, return_index=True)[1]

    def refuse_empty(self, role: str) -> None:
        if "" in self.texts:
            place = self.table.place(
                self.position, int((self.codes == self.texts.index("")).argmax())
            )
            advice = CONTINUOUS_ADVICE * (role == "label")
            raise InputError(f"{place}: the {role} is empty. Fill it in on every row.{advice}")

    def runs_in(self, rows: np.ndarray) -> list[Span]:
        """List the runs of `rows` that share a key, leaving out the runs of empty keys."""
        spans = [(a, b, code) for a, b, code in runs(self.codes[rows]) if self.texts[code]]
        keys = [self.texts[code] for *_, code in spans]
        if self.table.in_memory:  # these have types of their own
            keys = self.table.column(self.position).iloc[rows[[a for a, *_ in spans]]].tolist()
        return [(a, b, key) for (a, b, _), key in zip(spans, keys, strict=True)]

    def first_change(self, ids: "Keys") -> int | None:
        """Find the first row whose key is not that of its sequence's first row."""
        differs = self.codes != self.codes[ids.starts][ids.codes]
        return int(differs.argmax()) if differs.any() else None

    def at_starts(self, ids: "Keys") -> list[Any]:
        """List the key in the first row of each sequence."""
        texts = [self.texts[code] for code in self.codes[ids.starts]]
        if not self.table.in_memory:
            return texts
        values = self.table.column(self.position).iloc[ids.starts].tolist()
        # A DataFrame's numbers keep their type, but a date becomes text.
        pairs = zip(values, texts, strict=True)
        return [value if text and isinstance(value, str | Real) else text for value, text in pairs]

    def per_sequence(self, role: str, ids: "Keys") -> list[Any]:
        self.refuse_empty(role)
        if (i := self.first_change(ids)) is not None:
            first = ids.starts[ids.codes[i]]
            here, before = self.texts[self.codes[i]], self.texts[self.codes[first]]
            raise InputError(
                f"{self.table.place(self.position, i)}: sequence {shown(ids.texts[ids.codes[i]])} "
                f"has two {role}s, {shown(here)} here and {shown(before)} in row "
                f"{self.table.cells.index[first]}. Correct one, or give each sequence its own id; "
                f"id_column can list several columns.{CONTINUOUS_ADVICE * (role == 'label')}"
            )
        if self.table.in_memory and role == "label":  # these have types of their own
            return self.table.column(self.position).iloc[ids.starts].tolist()
        return self.at_starts(ids)
