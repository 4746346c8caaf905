"""The cells of the tables of results."""

import statistics

from records import Rows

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
