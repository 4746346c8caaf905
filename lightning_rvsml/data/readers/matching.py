"""The features of DataFrames that are compared with each other, without a fitted model."""

from dataclasses import replace
from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.dataframes import frame_recordings, has_names, unpacked
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import listed, name_key

_OPTIONS = Options(wants_labels=False, wants_groups=False)


def matched_collections(**collections: Any) -> list[Any]:
    """Replace the DataFrames among collections with arrays of their features, matched by name.

    Collections without column names come back as they are. Errors use the keywords as names.
    """
    given = {name: unpacked(xs) for name, xs in collections.items()}
    found = {
        name: frame_recordings(xs, _OPTIONS, name) for name, xs in given.items() if has_names(xs)
    }
    # A signal with a clock's name may happen to rise on one side, and is a feature all the same.
    features: list[str] = []
    for own in sorted((one.feature_names or [] for one in found.values()), key=len, reverse=True):
        keys = set(map(name_key, features))
        features += [feature for feature in own if name_key(feature) not in keys]
    for name, one in found.items():
        if one.feature_names and one.feature_names != features:
            keys = set(map(name_key, [*one.columns, *one.feature_names]))
            if missing := [feature for feature in features if name_key(feature) not in keys]:
                raise InputError(
                    f"{name} has no column {listed(missing)}, but the other side has. Give both "
                    "the same feature columns, or pass arrays (.to_numpy()) to match by position."
                )
            found[name] = frame_recordings(given[name], replace(_OPTIONS, features=features), name)
    return [found[name].sequences if name in found else xs for name, xs in given.items()]


def matched_sequences(**sequences: Any) -> list[Any]:
    """Replace the DataFrames among single sequences with their features, matched by name."""
    given = list(sequences.values())
    if not has_names(given):  # spares arrays some microseconds
        return given
    return [x for [x] in matched_collections(**{name: [x] for name, x in sequences.items()})]
