"""Clocks, counters and other bookkeeping, from which a model must not learn."""

import re
from dataclasses import replace

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.data.readers.names import names_a_clock, names_an_identifier, names_the_time
from lightning_rvsml.data.readers.recordings import Recordings, listed

LEFT_OUT, ORDERS = "left out as a clock or counter", "time, by its name"

_SAMPLED = 2000  # sequences


def without_clocks(found: Recordings, source: str) -> Recordings:
    """Leave out the features whose name and values both say so, and warn of doubtful ones."""
    names, sequences = found.feature_names or [], found.sequences
    rising = {i: _steps(sequences, [i]) for i, name in enumerate(names) if names_a_clock(name)}
    # A counter may wrap round now and then.
    clocks = [i for i, s in rising.items() if s.size and ((s >= 0).all() or (s > 0).mean() >= 0.9)]
    if clocks and len(clocks) < len(names):
        kept = [i for i in range(len(names)) if i not in clocks]
        found = replace(
            found,
            sequences=[frames[:, kept] for frames in sequences],
            feature_names=[names[i] for i in kept],
            columns=found.columns | {names[i]: LEFT_OUT for i in clocks},
        )
        falling = [names[i] for i in clocks if (rising[i] < 0).any()]
        if len(falling) == len(clocks) and not {"time", ORDERS} & {*found.columns.values()}:
            problem = (
                f"{source}: {listed(falling)} starts again within a sequence. If a new sequence "
                "starts there, name the columns that tell them apart as id_column."
            )
            if not all(_overflows(sequences, i, names[i]) for i in clocks):
                raise InputError(
                    f"{problem} If not, list it in ignore_columns (--data.ignore_columns) or drop "
                    "it; if it is a signal, rename it."
                )
            warn(problem)
    # In one file a column may rise by chance, which the others show to be no clock.
    untimed = {*(found.feature_names or ()), *(names[i] for i in clocks if (rising[i] < 0).any())}
    if any(times is not None and times.name in untimed for times in found.times or ()):
        found = replace(found, times=None)
    if dropped := [name for name, role in found.columns.items() if role in (ORDERS, LEFT_OUT)]:
        order = [
            f"{name!r} orders the frames. " for name in dropped if found.columns[name] == ORDERS
        ]
        warn(
            f"{source}: left out of the features as a clock or counter: {listed(dropped)}. "
            f"{''.join(order)}To choose the features yourself, set features (--data.features) or "
            "pass arrays."
        )
    _warn_of_bookkeeping(found, source)
    return found


def _warn_of_bookkeeping(found: Recordings, source: str) -> None:
    sample = found.sequences[:: 1 + len(found.sequences) // _SAMPLED]
    steps, starts = _steps(sample, slice(None)), np.array([frames[0] for frames in sample])
    if not len(steps):
        return
    names = found.feature_names or [n for n, role in found.columns.items() if role == "feature"]
    names = names if len(names) == steps.shape[1] else [str(i + 1) for i in range(steps.shape[1])]
    whole = (steps % 1 == 0).all(0) & (starts % 1 == 0).all(0)
    typical = np.median(steps, axis=0)
    even = (np.abs(steps - typical) < 0.25 * typical).all(0)
    # A counter that wraps round falls far at once, and may skip what was lost.
    by_one = steps == 1
    wraps = (by_one.mean(0) >= 0.7) & ((by_one | (steps < -2)).mean(0) >= 0.9)
    counts = (even | wraps) & (len(steps) >= 20)
    clock_name = np.array([names_a_clock(name) for name in found.feature_names or ()] or False)
    suspects = {
        "is constant within every sequence": (steps == 0).all(0) & (len(sample) > 1),
        "rises like a clock or a counter": counts
        | ((steps >= 0).all(0) & (starts >= 1e9).all(0))
        | (clock_name & ((steps > 0).mean(0) > 0.6)),
        "is named like a clock, which time_column would let order the frames": np.array(
            [names_the_time(name) for name in names]
        ),
        "may tell sequences apart, and so belong in id_column": whole
        & np.array([names_an_identifier(name) for name in names]),
    }
    reported = np.zeros(len(names), bool)
    for reason, flagged in suspects.items():
        if chosen := [names[i] for i in np.flatnonzero(flagged & ~reported)]:
            warn(
                f"{source}: the feature {listed(chosen)} {reason}. If it is bookkeeping, scores "
                "will be too high: list it in ignore_columns (--data.ignore_columns), or drop it."
            )
        reported |= flagged


def _overflows(sequences: list[np.ndarray], column: int, name: str) -> bool:
    """Tell whether a counter only falls as it reaches a power of two, as a device's does."""
    steps = _steps(sequences, [column])[:, 0]
    tops = np.concatenate([frames[:-1, column] for frames in sequences])[steps < 0]
    # Packets are also numbered with a few bits, but frames that restart so soon are sequences.
    smallest = 15 if re.search("seq|count|packet", name, re.IGNORECASE) else 127
    limit = 2 ** np.ceil(np.log2(max(tops.max(), smallest)))
    return bool(np.median(limit - tops) <= 2 * np.median(steps[steps > 0]))


def _steps(sequences: list[np.ndarray], columns: list[int] | slice) -> np.ndarray:
    return np.concatenate([np.diff(frames[:, columns], axis=0) for frames in sequences])
