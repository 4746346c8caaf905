"""The line that says what was held out, and so what a score does not test."""

from typing import Any

import numpy as np

from lightning_rvsml.core.division import Division, on_one_clock, sessions
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.readers.recordings import spelling_key


def of_a_division(whole: SequenceSet) -> str:
    """Describe how a part of `whole` is held out."""
    division = whole.division
    count = int(division.numbers.max()) + 1
    if division.unit == "groups":
        return (
            f"whole groups{_column(whole)}, of which there are {count:,}. So the score is for a "
            "new group, recorded in the same way."
        )
    if division.unit == "sessions":
        return (
            f"whole sessions, of which the times show {count:,}. So the score is for another "
            "session, but does not test new people."
        )
    what = {
        "recordings": "sequences at random, but together with their copies and overlapping windows",
        "stretches": "stretches of each class's recordings, and the windows that overlap them",
        "sequences": "sequences at random",
    }
    return f"{what[division.unit]}. {_untested(division, whole)}"


def of_a_set(train: SequenceSet | None, scored: SequenceSet, name: str) -> str:
    """Describe a set that the user has kept apart, and that is called `name`."""
    if (
        train
        and train.events
        and name != "test"
        and {*train.ids} == {*scored.ids} == {train.ids[0]}
    ):
        return "the end of the recording. The score does not test new people or another day."
    if train is not None and train.groups is not None and scored.groups is not None:
        known, own = ({*map(spelling_key, {*g.astype(str)})} for g in (train.groups, scored.groups))
        return _by_units(name, f"group{'s' * (len(own) > 1)}{_column(train)}", own, known)
    if train is not None and train.spans is not None and scored.spans is not None:
        spans = np.concatenate([train.spans, scored.spans])
        if on_one_clock(spans):
            numbers = next(sessions(spans), np.zeros(len(spans), int))
            known, own = map(set, np.split(numbers, [len(train)]))
            return _by_units(name, f"session{'s' * (len(own) > 1)}", own, known)
    return f"the {name} set. The score is for new people or days only if that set comes from them."


def _by_units(name: str, noun: str, own: set[Any], known: set[Any]) -> str:
    start, plain = f"the {name} set, with {len(own):,} {noun}.", noun.split()[0].removesuffix("s")
    if not own & known:
        return f"{start} Training had other ones, so the score is for a new {plain}."
    return f"{start} Training had {len(own & known):,} of them, so it does not test a new {plain}."


def _untested(division: Division, whole: SequenceSet) -> str:
    nouns = {"groups": f"group{_column(whole)}", "sessions": "session", "recordings": "recording"}
    if division.parted:
        noun = nouns.get(division.parted[-1], "sequence and its copies")
        reason = f"Most classes come from one {noun}"
    elif whole.spans is not None and on_one_clock(whole.spans):
        reason = "The times show one session"
    else:
        reason = "The data does not say who was recorded or when"
    return f"{reason}, so the score does not test new people or another day."


def _column(found: SequenceSet) -> str:
    names = [name for name, role in found.columns.items() if role.startswith("group")]
    return f" (column {names[0]!r})" if names else ""
