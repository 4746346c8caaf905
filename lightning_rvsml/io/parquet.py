"""Parquet files as tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.io.delimited import Block, Table
from lightning_rvsml.io.recordings import as_text, check_size


@contextmanager
def open_parquet(path: Path) -> Iterator[Table]:
    arrow = require("pyarrow", extra="parquet")
    with path.open("rb") as stream:
        try:
            file = require("pyarrow.parquet", extra="parquet").ParquetFile(stream)
            names = file.schema_arrow.names
            check_size(path, 8 * file.metadata.num_rows * len(names))
            yield Table(path, names, _blocks(file, arrow))
        except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"{path} is not a complete Parquet file ({error}). Export it again."
            ) from None


def _blocks(file: Any, arrow: Any) -> Iterator[Block]:
    first = 1
    for batch in file.iter_batches():
        if batch.num_rows:
            columns = [_column(column, arrow) for column in batch.columns]
            yield np.arange(first, first + batch.num_rows), columns
            first += batch.num_rows


def _column(column: Any, arrow: Any) -> Any:
    kinds = arrow.types
    if kinds.is_temporal(column.type) and not kinds.is_interval(column.type):
        # Only their order and spacing matter, so the unit does not.
        ticks = column.view(arrow.int64() if column.type.bit_width == 64 else arrow.int32())
        return ticks.to_numpy(zero_copy_only=False).astype("timedelta64[ns]")
    if kinds.is_integer(column.type) or kinds.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False)
    if kinds.is_boolean(column.type) and not column.null_count:
        return column.to_numpy(zero_copy_only=False)
    return [as_text(value) for value in column.to_pylist()]
