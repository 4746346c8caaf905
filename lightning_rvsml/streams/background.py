"""Background that is kept out of training, and on which the false alarms are counted."""

from dataclasses import replace

import numpy as np
import torch

from lightning_rvsml.core.events import Recording, gaps_between
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.streams.alarms import (
    PRICES,
    Errors,
    check_enough,
    frames_per_hour,
    hours_needed,
    price_for,
)
from lightning_rvsml.streams.material import recordings_of, set_of
from lightning_rvsml.streams.scoring import known_among
from lightning_rvsml.streams.segmenter import Segmenter

_SHARES = (0.25, 0.5)
_FEWEST_WHOLE = 4  # recordings, from which whole ones are held out instead of their ends
_REMEDY = (
    "A fit holds out up to half of its background, so add twice {} to the negatives "
    "(--data.negatives), or accept more false alarms."
)
_LATER_REMEDY = (
    "Add {} more with enroll(xs, negative=True) or rvsml enroll --data.negatives, or accept more "
    "false alarms."
)

Parts = tuple[list[Recording], list[Recording]]  # to learn from, and held out


def held_out_background(
    train: SequenceSet,
    negatives: SequenceSet | None,
    wanted: float,
    per_hour: float | None,
    seed: int,
) -> tuple[SequenceSet, SequenceSet | None, list[Recording]]:
    """Hold out enough for `wanted` false alarms an hour: negatives, and if need be recordings.

    Returns:
        The training set and the negatives that are left, and the recordings that are held out.
    """
    plans = [(share, 0.0) for share in _SHARES] + [(_SHARES[-1], share) for share in _SHARES]
    for of_negatives, of_recordings in plans:
        others, held = _divided(negatives, of_negatives, seed)
        rest, more = _divided(train, of_recordings, seed)
        if _classes(rest) != _classes(recordings_of(train, None)):  # a class would be lost
            more = []
        frames = _background_frames(held + more)
        if per_hour is None or frames / per_hour >= hours_needed(wanted):
            break
    check_enough(frames, per_hour, wanted, _REMEDY)
    return set_of(rest) if more else train, set_of(others) if others else None, held + more


def price_on(
    background: SequenceSet | None, segmenter: Segmenter, wanted: float, frame_rate: float | None
) -> float:
    """Find the price for `wanted` false alarms an hour, on recordings after the front."""
    recordings = [
        (frames, known_among(events, segmenter.classes))
        for frames, events in recordings_of(background, None)
    ]
    step, prices = segmenter.states.step, (segmenter.price, *PRICES)
    per_hour = frames_per_hour(segmenter.schema.takes_sound, segmenter.schema.step, frame_rate)
    raw = _background_frames(recordings) * segmenter.step // step
    hours = check_enough(raw, per_hour, wanted, _LATER_REMEDY)
    errors = [
        Errors.of(events, segmenter.events_by_price(torch.from_numpy(x), prices, step), len(x))
        for x, events in recordings
    ]
    return price_for(Errors.total(errors), hours, wanted, segmenter.price)


def _background_frames(recordings: list[Recording]) -> int:
    """Count the frames that belong to no event."""
    return sum(b - a for x, events in recordings for a, b in gaps_between(events, len(x)))


def _divided(split: SequenceSet | None, share: float, seed: int) -> Parts:
    """Hold out about a `share` of the recordings that have any background."""
    recordings = recordings_of(split, None)
    useful = np.array([_background_frames([one]) > 0 for one in recordings], bool)
    if split is None or not share or not useful.any():
        return recordings, []
    rest = [one for one, yes in zip(recordings, useful, strict=True) if not yes]
    some = replace(split, events=split.member_events(), classes=["recording"]).subset(useful)
    if len(some) >= _FEWEST_WHOLE:
        kept, held = replace(some, labels=torch.zeros_like(some.labels)).split(share, seed)
        return rest + recordings_of(kept, None), recordings_of(held, None)
    parts = [_parted(one, share) for one in recordings_of(some, None)]
    starts, ends = ([one[side] for one in parts if len(one[side][0])] for side in (0, 1))
    return rest + starts, ends


def _parted(recording: Recording, share: float) -> tuple[Recording, Recording]:
    """Cut off the last `share` of a recording, but not within an event."""
    frames, events = recording
    cut = round((1 - share) * len(frames))
    cut = next((stop for start, stop, _ in events if start < cut < stop), cut)
    later = [(start - cut, stop - cut, label) for start, stop, label in events if start >= cut]
    return (frames[:cut], events[: len(events) - len(later)]), (frames[cut:], later)


def _classes(recordings: list[Recording]) -> set[Label]:
    return {label for _, events in recordings for *_, label in events}
