"""The cells of the tables of results."""

import statistics
from collections.abc import Iterable

from records import Rows, mean

Lines = list[list[str]]

NOT_RUN = "not run"


def average(values: list[float], digits: int = 1) -> str:
    """Format the mean of the values."""
    return f"{statistics.mean(values):z.{digits}f}" if values else NOT_RUN


def with_deviation(values: list[float], digits: int = 1) -> str:
    """Format the mean of the values, and their standard deviation if there are several."""
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return average(values, digits) + deviation


def by_run(rows: Rows, row: str, score: str) -> list[float]:
    """Return one score of every run of a row."""
    return [run[score] for run in rows.get(row, {}).values()]


# The sets with other people in the test set: those that served in the design, and the others.


def by_row(rows: Rows, names: Iterable[str], score: str) -> list[float]:
    """Return each named row's mean score over its runs, or nothing unless all have been run."""
    found = [rows.get(name, {}) for name in names]
    return [mean(runs, score) for runs in found] if all(found) else []
