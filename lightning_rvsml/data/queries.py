"""The sequences that a user hands to a fitted model."""

from typing import Any

from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.outliers import warn_of_outliers
from lightning_rvsml.core.padding import has_lengths
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequences import Sequences, as_sequences
from lightning_rvsml.data.readers.dataframes import (
    has_names,
    labelled_frames,
    read_frames,
    unpacked,
)
from lightning_rvsml.data.readers.options import Options


def read_queries(schema: Schema, xs: Any, name: str = "xs") -> Sequences:
    """Read sequences in any form, drop their padding, and check them against those of training.

    Args:
        schema: What the model was fitted on.
        xs: Arrays, tensors or DataFrames, each (frames, features).
        name: What messages call them.
    """
    if _are_tables(schema, xs := unpacked(xs)):
        options = Options(features=schema.feature_names, wants_labels=False, wants_groups=False)
        xs = read_frames(xs, options, name, schema.reading).sequences
    sequences = as_sequences(xs, name=name)
    schema.check_features(sequences, name)
    if not has_lengths(xs):
        sequences = schema.unpadded(sequences)
    if (usual := schema.usual_range) is not None:
        warn_of_outliers(sequences, usual, name, range(len(sequences)), schema.feature_names)
    return sequences


def read_examples(
    schema: Schema, xs: Any, labels: Any, name: str = "xs"
) -> tuple[Sequences, Any, list[Label] | None]:
    """Read sequences as `read_queries` does, and DataFrames' labels as a fit does.

    Returns:
        The sequences, the labels (for arrays, those given), and the ids if a table has any.
    """
    if not _are_tables(schema, xs := unpacked(xs)):
        return read_queries(schema, xs, name), labels, None
    options = Options(features=schema.feature_names, wants_groups=False)
    found = labelled_frames(xs, labels, options, name, schema.reading)
    ids = found.ids if "id" in found.columns.values() else None
    return read_queries(schema, found.sequences, name), found.labels, ids


def _are_tables(schema: Schema, xs: Any) -> bool:
    return has_names(xs, None if schema.feature_names else schema.features)
