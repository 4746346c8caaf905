"""Made-up recordings of sensors, joined from clips of events and of background."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from lightning_rvsml.core.events import Recording, Span
from lightning_rvsml.core.labels import Label
from lightning_rvsml.streams.encoder import step_for

_MOST_CLIPS = 24  # in a recording
# The next clip is the one of so many that goes on most smoothly. Many candidates find the natural
# order, and one allows any. Postures are mostly told by what led to them, so they need the former.
_CANDIDATES, _AMONG_POSTURES = (1, 16, 4096), (1, *[4096] * 5)
_PAUSES, _PAUSES_BESIDE_BACKGROUND = 0.5, 0.2  # the chance of one before a clip
_PAUSE_LENGTHS = 1 / 16, 2  # in typical events
_STILL = 0.35  # of the median class's movement
_SAMPLED = 1000  # clips, on which the scales are measured


def spliced(
    clips: Sequence[Recording],
    background: Sequence[np.ndarray],
    length: int,
    frames: int,
    *,
    postures: bool,
) -> list[Recording]:
    """Join clips in random orders, until there are so many `frames` and about each has been used.

    Args:
        clips: Recordings of one event each.
        background: Short (frames, features) of no event.
        length: The frames of a typical event.
        frames: The fewest frames in all.
        postures: Whether some classes are at rest. If none is, background is also made up, as
            straight lines from clip to clip.
    """
    random, step = np.random.default_rng(np.random.randint(2**31)), step_for(length)  # noqa: NPY002
    pieces = [*clips, *((x, list[Span]()) for x in background)]
    sample = [x for x, _ in clips[:: 1 + len(clips) // _SAMPLED]]
    bends = [abs(np.diff(x, 2, axis=0)).mean(0) / 2 for x in sample if len(x) > 2]
    noise = np.median(bends, axis=0) if bends else 0
    candidates = _AMONG_POSTURES if postures else _CANDIDATES
    order = _order(pieces, len(clips), _scale(sample), candidates, random)
    chance = 0 if postures else (_PAUSES_BESIDE_BACKGROUND if background else _PAUSES)
    found, total, used = [], 0, 0
    while total < frames or used < len(clips):
        parts: list[Recording] = []
        for x, events in itertools.islice(order, int(random.integers(2, _MOST_CLIPS + 1))):
            if random.random() < chance:
                size = 1 + int(length * np.exp(random.uniform(*np.log(_PAUSE_LENGTHS))))
                line = np.linspace(parts[-1][0][-1] if parts else x[0], x[0], size)
                jitter = random.random() * noise * random.normal(size=line.shape)
                parts.append(((line + jitter).astype(x.dtype), []))
            parts.append((_faded(x, parts[-1][0][-1], step) if parts else x, events))
            used += len(events)
        found.append(end_to_end(parts))
        total += len(found[-1][0])
    return found


def end_to_end(parts: Sequence[Recording]) -> Recording:
    """Join recordings as they are."""
    firsts = itertools.accumulate((len(x) for x, _ in parts), initial=0)
    events = [
        (first + start, first + stop, label)
        for first, (_, own) in zip(firsts, parts, strict=False)
        for start, stop, label in own
    ]
    return np.concatenate([x for x, _ in parts]), events


def still_classes(clips: Sequence[Recording]) -> list[Label]:
    """List the classes that hardly move beside the others. A made-up pause would look like them."""
    scale, moves = (
        _scale([x for x, _ in clips[:: 1 + len(clips) // _SAMPLED]]),
        dict[Label, list[float]](),
    )
    for x, [(*_, label)] in clips:
        moves.setdefault(label, []).append(np.sqrt((x / scale).var(0).mean()))
    medians = {label: np.median(own) for label, own in moves.items()}
    usual = np.median(list(medians.values()))
    return [label for label, own in medians.items() if own < _STILL * usual]


def _order(
    pieces: list[Recording],
    clips: int,
    scale: np.ndarray,
    candidates: Sequence[int],
    random: np.random.Generator,
) -> Iterator[Recording]:
    """Deal out the first `clips` pieces equally often, and between them the others."""
    heads = np.stack([x[0] for x, _ in pieces]) / scale
    tails = np.stack([x[-1] for x, _ in pieces]) / scale
    others = np.arange(clips, len(pieces))
    between = int(np.clip(len(others), clips / 2, clips)) if len(others) else 0
    pool, last = list[int](), int(random.integers(len(pieces)))
    while True:
        if len(pool) <= 2 * (clips + between):
            pool += [*range(clips), *np.resize(random.permutation(others), between).tolist()]
        places = random.choice(len(pool), min(random.choice(candidates), len(pool)), replace=False)
        members = np.array([pool[place] for place in places.tolist()])
        jumps = np.square(heads[members] - tails[last]).sum(1)
        last = pool.pop(places[np.where(members == last, np.inf, jumps).argmin()])
        yield pieces[last]


def _faded(frames: np.ndarray, before: np.ndarray, step: int) -> np.ndarray:
    """Spread the jump from the frame `before` over a step, or the network would learn the jumps."""
    size, faded = min(len(frames), step), frames.copy()
    faded[:size] += (before - frames[0]) * np.linspace(1, 0, size + 2)[1:-1, None]
    return faded


def _scale(sample: list[np.ndarray]) -> np.ndarray:
    deviation = np.concatenate(sample).std(0, dtype=np.float64)
    return np.where(deviation > 0, deviation, 1)
