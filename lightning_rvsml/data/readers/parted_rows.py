"""Long tables that were split by rows, so that a sequence lies on both sides of a score."""

from typing import Any

from lightning_rvsml.core.errors import InputError

REMEDY = (
    "A long table then has parts of one sequence on both sides, and its score is far too high. "
    "Pass a table and a label for each sequence: X = [x for _, x in table.groupby('id')] and "
    "y = table.groupby('id')['label'].first()."
)


def row_ids(table: Any, columns: dict[str, str]) -> Any:
    """Return the id column of one long DataFrame whose index numbers its rows; else None.

    `columns` holds the role of each column, as in `SequenceSet.columns`.
    """
    names = [name for name, role in columns.items() if role == "id"]
    if isinstance(table, list | tuple) or table.index.dtype.kind not in "iu":
        return None
    return table[names[0]].copy() if names and names[0] in table else None


def check_not_parted(trained: Any, scored: Any) -> None:
    """Refuse rows that fill gaps in, or continue, a training sequence. Both are `row_ids`."""
    if trained is None or scored is None:
        return
    known = set(zip(trained.tolist(), trained.index, strict=True))
    rows = list(zip(scored.tolist(), scored.index, strict=True))
    if not known.isdisjoint(rows):  # the same table, or another that counts from the same start
        return
    spans = trained.index.to_series().groupby(trained.to_numpy()).agg(["min", "max"])
    first, last = (scored.map(spans[end]).to_numpy(float) for end in ("min", "max"))
    if ((scored.index >= first - 1) & (scored.index <= last + 1)).any():
        raise InputError(f"X and the training table are rows of the same sequences. {REMEDY}")
