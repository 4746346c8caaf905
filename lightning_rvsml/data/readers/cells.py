"""Cells of text as numbers."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.options import UnsuitedOption
from lightning_rvsml.data.readers.recordings import shown

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?")

_DIGIT_GROUPS = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,\s']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.\s']\d{3})+(,\d*)?"),
}
_MAYBE_THOUSANDS = re.compile(r"\s*[-+\u2212]?[1-9]\d{0,2},\d{3}\s*")
_SET_DECIMAL = "Set decimal='.' or ',' (--data.decimal); the other mark then groups thousands."


class NumberParser:
    """Parses the numbers of one file, which must all use the same decimal mark.

    Args:
        decimal: The mark, or None to take the one that the file uses.
        separator: What separates the cells. Between semicolons, "1,234" has a decimal comma.
    """

    def __init__(self, decimal: str | None, separator: str | None) -> None:
        self._decimal = decimal
        self._comma_is_decimal = separator == ";"
        self._examples: dict[str, str] = {}

    def parse(self, cells: Sequence[str], where: Callable[[int], str], remedy: str) -> np.ndarray:
        """Parse cells as floats, with NaN for missing values. `where(i)` names a cell's place."""
        joined = "".join(cells)
        marks = [mark for mark in ".," if mark in joined]
        values = None
        # float() would take "1_000".
        if "_" not in joined and (self._decimal is None or marks in ([], [self._decimal])):
            pointed = [cell.replace(",", ".") for cell in cells] if "," in marks else cells
            try:
                values = np.fromiter(map(float, pointed), np.float64, len(cells))
            except ValueError:
                values = None
        if values is None:
            values = np.empty(len(cells))
            for i, cell in enumerate(cells):
                try:
                    values[i] = self._parse_one(cell)
                except ValueError:
                    text = cell.strip()
                    if any(groups.fullmatch(text) for groups in _DIGIT_GROUPS.values()) or (
                        re.fullmatch(r"[-+\d ]*[.,][-+\d ]*", text) and text[-1].isdigit()
                    ):
                        remedy = _SET_DECIMAL
                    raise UnsuitedOption(
                        f"{where(i)}: {shown(text)} is not a number. {remedy}", "decimal"
                    ) from None
        if self._decimal is None:
            self._note(marks, cells, where)
        return values

    def note_parsed(
        self, values: np.ndarray, mark: str | None, where: Callable[[int], str]
    ) -> None:
        """Count in a column that pandas has parsed with this decimal mark."""
        if mark and mark not in self._examples and self._decimal is None:
            fractional = np.isfinite(values) & (values != values.round())
            if fractional.any():
                cell = str(values[fractional.argmax()]).replace(".", mark)
                self._note(
                    [mark],
                    [cell + mark * (mark not in cell)],
                    lambda _: where(int(fractional.argmax())),
                )

    def finish(self) -> None:
        """Refuse a file whose commas may all group thousands."""
        if "," in self._examples and not self._comma_is_decimal:
            raise InputError(
                f"{self._examples[',']} may have a decimal comma or a thousands comma. "
                + _SET_DECIMAL
            )

    def _parse_one(self, cell: str) -> float:
        text = cell.strip().replace("\u2212", "-")
        if text.lower() in MISSING:
            return np.nan
        if self._decimal is not None:
            if grouped := _DIGIT_GROUPS[self._decimal].fullmatch(text):
                text = text.replace(grouped[1][0], "")
            if ("," if self._decimal == "." else ".") in text:
                raise ValueError(text)
        if "_" in text:
            raise ValueError(text)
        return float(text.replace(",", "."))

    def _note(self, marks: list[str], cells: Sequence[str], where: Callable[[int], str]) -> None:
        for mark in marks:
            if mark not in self._examples:
                i = next(i for i, cell in enumerate(cells) if mark in cell)
                self._examples[mark] = f"{where(i)}: {shown(cells[i].strip())}"
        if len(self._examples) == 2:
            raise InputError(
                f"{self._examples[',']} has a comma, but {self._examples['.']} has a point. "
                + _SET_DECIMAL
            )
        if "," in marks and not self._comma_is_decimal:
            self._comma_is_decimal = any(
                "," in cell and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells
            )
