"""Clocks, counters and other bookkeeping, from which a model must not learn."""

import re
from dataclasses import replace

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.time_units import seconds_per_unit
from lightning_rvsml.data.readers.recordings import Recordings, listed

LEFT_OUT, ORDERS = "left out as a clock or counter", "time, by its name"

_UNITS = r"s|(milli|micro|nano)?sec(ond)?s?|minutes|[muµμn]s(ec)?|millis|micros|nanos|min|h"
_QUALIFIER = (
    rf"{_UNITS}|in|of|day|date|stamp|fine|coarse|unix|posix|epoch|utc|gmt|iso|local|sys|system|host"
    r"|device|sensor|phone|rel|relative|abs|absolute|elapsed|since|start|log|logging|sample|frame"
    r"|packet|number|num|no|nr|n|id|count|cnt|index|idx|header|sub|level|bodyparts|individuals"
    r"|video|camera|cam|lsl"
)
_TIME = rf"(unix|date)?time(stamps?)?({_UNITS})?|zeit(stempel)?|temps|tiempo"
_SURE = (
    rf"\w*(time|stamps?|counter)(fine|coarse|step|point|utc|{_UNITS})?|{_TIME}|clock|epoch"
    r"|elapsed|date|datum|millis|micros|nanos|utc|unix"
)
_LIKELY = (
    r"(frame|sample|packet|row|tick|seq|sequence|scan|record)s?(number|num|no|nr|id|index|idx|count)?"
    r"|index|idx|t|ts|i|n|no|nr|count|cnt|coords|(milli|micro|nano)?sec(ond)?s?|minutes|ms|us|ns"
)
_TIMED = rf"t|ts|\w*(time|stamps?)(fine|utc)?|{_TIME}|clock|elapsed|date|datum|utc|unix"
_IDENTIFIER = (
    r"id|subject|participant|user|person|speaker|session|trial|take|rep|repetition|class|label"
    r"|target|activity"
)
_SAMPLED = 2000  # sequences


def names_the_time(name: str) -> bool:
    """Tell whether a name can only mean the time of a frame, such as "Timestamp (ms)"."""
    return _made_of(name, _TIME) and not re.search(r"\d\W*$", re.sub(r"[(\[].*", "", name))


def names_a_clock(name: str) -> bool:
    """Tell whether a name may be a clock's or a counter's. A "step counter" is a signal."""
    words = _words(name)
    if words in (["step"], ["time", "step"]) or name.strip() == "#":
        return True
    unit = re.search(r"[(\[](.*)[)\]]", name)
    likely = _made_of(name, _LIKELY) and (
        not unit or re.fullmatch(rf"{_UNITS}|\W*|n|\d+", unit[1], re.I)
    )
    return bool(likely) or (any(re.fullmatch(_SURE, w) for w in words) and "step" not in words)


def names_a_time(name: str) -> bool:
    """Tell whether a clock's name, such as "t" or "millis", speaks of time and not of a count."""
    words = _words(name)
    timed = seconds_per_unit(name) or any(re.fullmatch(_TIMED, word) for word in words)
    return bool(timed) and names_a_clock(name) and "step" not in words


def names_an_identifier(name: str) -> bool:
    """Tell whether a name, such as "take" or "subject", may tell sequences apart."""
    return any(re.fullmatch(_IDENTIFIER, word) for word in _words(name))


def names_bookkeeping(name: str) -> bool:
    return (names_an_identifier(name) or names_a_clock(name)) and not re.search(r"\d", name)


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
            if not all(_overflows(sequences, i) for i in clocks):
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
    counts = (np.abs(steps - typical) < 0.25 * typical).all(0) & (len(steps) >= 20)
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


def _overflows(sequences: list[np.ndarray], column: int) -> bool:
    """Tell whether a counter only falls as it reaches a power of two, as a device's does."""
    steps = _steps(sequences, [column])[:, 0]
    tops = np.concatenate([frames[:-1, column] for frames in sequences])[steps < 0]
    limit = 2 ** np.ceil(np.log2(max(tops.max(), 127)))
    return bool(np.median(limit - tops) <= 2 * np.median(steps[steps > 0]))


def _steps(sequences: list[np.ndarray], columns: list[int] | slice) -> np.ndarray:
    return np.concatenate([np.diff(frames[:, columns], axis=0) for frames in sequences])


def _made_of(name: str, core: str) -> bool:
    words = _words(name)
    known = all(re.fullmatch(f"{core}|{_QUALIFIER}", word) for word in words)
    return known and any(re.fullmatch(core, word) for word in words)


def _words(name: str) -> list[str]:
    """Split a name into words in lower case, without a unit in brackets."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*?[)\]]", " ", name[:100]))
    return re.findall(r"[^\W\d_]+", spaced.lower())
