"""What a stream model learns from: recordings, background, and splices of its clips."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.events import Recording, Span, gaps_between
from lightning_rvsml.core.labels import Label, sorted_classes
from lightning_rvsml.core.sequence_set import SequenceSet, unlabelled
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.streams.encoder import step_for
from lightning_rvsml.streams.hearing import Hearing
from lightning_rvsml.streams.sound_splicing import sound_in, spliced_sound
from lightning_rvsml.streams.splicing import spliced, still_classes

_LONGEST_RATIO = 2.5  # of the length that sets the stride, to that of the briefest class
_LONGEST_BACKGROUND = 3  # typical events, in one piece of a splice
# Splices of sensors hold each clip so often, within these numbers of steps and of values.
_PASSES, _STEPS, _MOST_VALUES = 8, (30_000, 120_000), 2**25
# Events in the splices of sound: for each clip, and the most with a quick front and a slow one.
_REPEATS, _MOST_QUICK, _MOST_SLOW = 30, 1500, 600
_NEGATIVES_SHARE = 0.25  # the most of all windows that lie in recordings without events
_LEVELS_STRENGTH = 0.4
_MARGIN = 1600  # samples around an event that is cut from a recording of sound


def material_of(
    train: SequenceSet, negatives: SequenceSet | None, hearing: Hearing | None
) -> tuple[SequenceSet, Tensor | None]:
    """Put the training data together. Clips are spliced, and so are all events of sound.

    Returns:
        Recordings after any front, with their events, and how much a frame of each counts.
    """
    given = recordings_of(train, hearing)
    if not any(events for _, events in given):
        raise InputError("The training recordings have no labelled frame. Label some events.")
    are_clips = train.are_clips()
    if not (any(are_clips) or negatives or hearing):
        return train, None
    others, length = recordings_of(negatives, hearing), typical_length([own for _, own in given])
    made: Iterable[Recording] = []
    if any(are_clips) or hearing:
        sound = hearing is not None
        clips, background = cut_up(given, are_clips, length, sound)
        background += cut_up(others, [False] * len(others), length, sound)[1]
        made = _splices(clips, background, length, hearing)
        others = [one for one in others if len(one[0]) > _LONGEST_BACKGROUND * length]
    whole = [one for one, clip in zip(given, are_clips, strict=True) if not clip]
    kinds = [[heard(one, hearing) for one in kind] for kind in (made, whole, others)]
    # Splices and real recordings count alike, and long background must not drown the events.
    sizes = [sum(len(x) for x, _ in kind) for kind in kinds]
    labelled = max(sizes[:2])
    most = labelled * sum(map(bool, sizes[:2])) * _NEGATIVES_SHARE / (1 - _NEGATIVES_SHARE)
    totals = labelled, labelled, min(sizes[2], most)
    weights = [t / n for kind, n, t in zip(kinds, sizes, totals, strict=True) for _ in kind]
    return set_of([one for kind in kinds for one in kind]), torch.tensor(weights)


def augmentation_for(hearing: Hearing | None) -> float:
    """Give the strength of the windows' changes. Levels of sound are changed as waveforms."""
    return _LEVELS_STRENGTH if hearing and hearing.step.is_quick else 1.0


def recordings_of(split: SequenceSet | None, hearing: Hearing | None) -> list[Recording]:
    """List a set's recordings. The silence around a clip of sound is no part of its event."""
    if split is None:
        return []
    found = []
    members = zip(split.rows.tolist(), split.member_events(), split.are_clips(), strict=True)
    for row, events, is_clip in members:
        frames, trims = split.source[row].numpy(), hearing is not None and is_clip
        found.append((frames, [(*sound_in(frames), events[0][2])] if trims else events))
    return found


def set_of(recordings: Sequence[Recording], ids: list[Label] | None = None) -> SequenceSet:
    """Make a set of recordings and their events."""
    arrays = [frames for frames, _ in recordings]
    source = Sequences.from_frames(np.concatenate(arrays), list(map(len, arrays)))
    found = unlabelled(source, list(range(len(arrays))) if ids is None else ids)
    return replace(found, events=[events for _, events in recordings])


def heard(recording: Recording, hearing: Hearing | None) -> Recording:
    """Apply any front to a recording, and let its events count the frames that it makes."""
    if hearing is None:
        return recording
    (wave, events), stride = recording, hearing.stride
    frames = hearing(Sequences.from_frames(wave, [len(wave)])).frames.numpy()
    spans = ((start // stride, stop // stride, label) for start, stop, label in events)
    return frames, [span for span in spans if span[0] < span[1]]


def cut_up(
    recordings: Sequence[Recording], are_clips: Sequence[bool], length: int, sound: bool
) -> tuple[list[Recording], list[np.ndarray]]:
    """Cut recordings into clips of one event each, and short pieces of background."""
    clips, background = list[Recording](), list[np.ndarray]()
    margin = _MARGIN if sound else 0
    for (frames, events), whole in zip(recordings, are_clips, strict=True):
        if whole:
            clips.append((frames, events))
            continue
        for i, (start, stop, label) in enumerate(events):
            first = max(start - margin, events[i - 1][1] if i else 0)
            last = min(stop + margin, events[i + 1][0] if events[i + 1 : i + 2] else len(frames))
            clips.append((frames[first:last], [(start - first, stop - first, label)]))
        for start, stop in gaps_between(events, len(frames)):
            count = -((start - stop) // (_LONGEST_BACKGROUND * length))
            background += np.array_split(frames[start:stop], count)
    return clips, background


def median_lengths(events: Sequence[Sequence[Span]]) -> dict[Label, float]:
    """Give the median length of each class's events, in the order of the classes."""
    lengths: dict[Label, list[int]] = {}
    for start, stop, label in (span for own in events for span in own):
        lengths.setdefault(label, []).append(stop - start)
    return {label: statistics.median(lengths[label]) for label in sorted_classes(lengths)}


def typical_length(events: Sequence[Sequence[Span]]) -> int:
    """Give the median length of the events, unless a class is much briefer."""
    length = statistics.median(stop - start for own in events for start, stop, _ in own)
    return int(min(length, _LONGEST_RATIO * min(median_lengths(events).values())))


def _splices(
    clips: list[Recording], background: list[np.ndarray], length: int, hearing: Hearing | None
) -> Iterable[Recording]:
    if hearing is not None:
        most = _MOST_QUICK if hearing.step.is_quick else _MOST_SLOW
        return spliced_sound(clips, background, max(min(_REPEATS * len(clips), most), len(clips)))
    still = still_classes(clips)
    if still and not background:
        warn(
            f"The clips of {still} hardly move, so rest will be taken for them, and nothing for "
            "background. If there is any, give examples of it as negatives (--data.negatives)."
        )
    frames = np.clip(
        _PASSES * sum(len(x) for x, _ in clips), *np.multiply(_STEPS, step_for(length))
    )
    frames = min(int(frames), _MOST_VALUES // clips[0][0].shape[1])
    return spliced(clips, background, length, frames, postures=bool(still))
