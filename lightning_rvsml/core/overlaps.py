"""Finding copies, and windows that were cut from one recording, by the frames that they share."""

import math
from collections.abc import Iterable

import numpy as np

from lightning_rvsml.core.sequences import Sequences

# A match must be this much less likely than the best that chance gives among all pairs.
_SPARE_BITS = 20
_MOST_BITS = 8  # that one step counts for, so that a spike or two are no evidence
_PARTS_OF_A_BIT = 16  # whole numbers add up alike wherever a stretch of frames stands
_FEWEST_SLIDES, _SAMPLED_SLIDES = 12, 200  # pairs of neighbours
_BASE = 0x9E3779B97F4A7C15
_COARSE = np.uint32(0xFFFFE000)  # keeps 10 bits of a float32's digits


def find_places(blocks: Iterable[Sequences]) -> np.ndarray:
    """Lay sequences on one line, so that they overlap exactly where they share frames.

    Two sequences share frames if they are equal, if one lies within the other, or if one ends as
    the other starts. A shared stretch must vary enough to rule out chance, which takes about six
    frames of a noisy signal. Windows of one length and stride that come in order need only one.
    The time grows in proportion to the frames, apart from one sort.

    Args:
        blocks: The sequences, in blocks that all have the same dtype.

    Returns:
        (sequences, 2) integers: the start and the exclusive stop of each.
    """
    hashed = [(*_frame_hashes(one.frames.numpy(force=True)), one.lengths) for one in blocks]
    frames, steps, lengths = map(np.concatenate, zip(*hashed, strict=True))
    stretches, stops = _Stretches(frames), lengths.cumsum()
    links = _copies(stretches, frames, stops - lengths, stops)
    links += _overlaps(stretches, steps, stops - lengths, stops)
    links += _slides(stretches, stops - lengths, stops)
    roots, shifts = _joined(len(lengths), links)
    first, last = np.zeros_like(shifts), np.zeros_like(shifts)
    np.minimum.at(first, roots, shifts)
    np.maximum.at(last, roots, shifts + lengths)
    starts = ((last - first).cumsum() - last)[roots] + shifts
    return np.stack([starts, starts + lengths], 1)


def overlapping(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Mark those of the (members, 2) `places` that share a frame with any of the `others`."""
    others = others[others[:, 0].argsort()]
    reach = np.r_[-np.inf, np.maximum.accumulate(others[:, 1])]
    return reach[np.searchsorted(others[:, 0], places[:, 1])] > places[:, 0]


def pauses_between(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Order (members, 2) spans by their starts, and give the pause before each but the first.

    A pause is negative where a span starts before all earlier ones have stopped.
    """
    order = spans[:, 0].argsort(kind="stable")
    return order, spans[order[1:], 0] - np.maximum.accumulate(spans[order[:-1], 1])


class _Stretches:
    """Hashes any stretch of frames in constant time, by prefix sums of a polynomial."""

    def __init__(self, frames: np.ndarray) -> None:
        powers, self._inverses = (
            np.full(len(frames), factor, np.uint64).cumprod()
            for factor in (_BASE, pow(_BASE, -1, 2**64))
        )
        self._sums = np.append(np.uint64(0), (frames * powers).cumsum())

    def __call__(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        return (self._sums[stops] - self._sums[starts]) * self._inverses[starts]


_Link = tuple[int, int, int]  # a sequence, another, and the frame of the other at which it starts


def _copies(
    stretches: _Stretches, frames: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> list[_Link]:
    """Link equal sequences. Constant ones, as from a resting sensor, are equal by nature."""
    _, firsts, kinds = np.unique(stretches(starts, stops), return_index=True, return_inverse=True)
    varies = np.maximum.reduceat(frames, starts) > np.minimum.reduceat(frames, starts)
    copies = (firsts[kinds] != np.arange(len(starts))) & (varies | (stops - starts == 1))
    return [(i, int(firsts[kinds[i]]), 0) for i in np.flatnonzero(copies).tolist()]


def _overlaps(
    stretches: _Stretches, steps: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> list[_Link]:
    """Link each sequence to the earliest one in which its opening frames stand."""
    _, kinds, counts = np.unique(steps, return_inverse=True, return_counts=True)
    surprise = (_PARTS_OF_A_BIT * np.log2(len(steps) / counts).clip(max=_MOST_BITS)).astype(int)
    bits = (surprise[kinds] * (steps != 0)).cumsum()
    needed = int(_PARTS_OF_A_BIT * (2 * math.log2(len(starts)) + _SPARE_BITS))
    # From each frame, a key reaches just far enough to hold the needed bits.
    ends, lengths = np.searchsorted(bits, bits + needed) + 1, stops - starts
    owners = np.arange(len(starts)).repeat(lengths)
    openers = np.flatnonzero(ends[starts] <= stops)
    if not len(openers):
        return []
    openers = openers[np.argsort(-lengths[openers], kind="stable")]
    openings, firsts = np.unique(
        stretches(starts[openers], ends[starts[openers]]), return_index=True
    )
    at = np.flatnonzero(ends <= stops[owners])
    keys = stretches(at, ends[at])
    match = np.searchsorted(openings, keys).clip(max=len(openings) - 1)
    found = openings[match] == keys
    at, late = at[found], openers[firsts[match[found]]]
    early = owners[at]
    shared, shift = np.minimum(stops[early] - at, lengths[late]), at - starts[early]
    agree = stretches(at, at + shared) == stretches(starts[late], starts[late] + shared)
    links = np.stack([late, early, shift], 1)[agree & (late != early)]
    links = links[np.argsort(-links[:, 2], kind="stable")]
    kept = links[:, 2] == 0  # only the longest of those that open alike has been looked for
    kept[np.unique(links[:, 0], return_index=True)[1]] = True
    return list(map(tuple, links[kept].tolist()))


def _slides(stretches: _Stretches, starts: np.ndarray, stops: np.ndarray) -> list[_Link]:
    """Link neighbours if most go on from the one before by the same overlap, however plain."""
    pairs = np.flatnonzero(np.diff(stops - starts) == 0)
    if len(pairs) < _FEWEST_SLIDES:
        return []
    sample = pairs[:: 1 + len(pairs) // _SAMPLED_SLIDES]
    sizes = np.arange(1, int(np.median((stops - starts)[sample])))[:, None]

    def agree(early: np.ndarray, late: np.ndarray, size: np.ndarray) -> np.ndarray:
        fits = size < stops[early] - starts[early]
        size = np.where(fits, size, 1)
        ending = stretches(stops[early] - size, stops[early])
        return fits & (ending == stretches(starts[late], starts[late] + size))

    # What is alike by nature, such as a rest at both ends, also agrees the other way round.
    shares = (agree(sample, sample + 1, sizes) & ~agree(sample + 1, sample, sizes)).mean(1)
    if not len(shares) or shares.max() < 0.6:
        return []
    size = sizes[np.flatnonzero(shares >= 0.9 * shares.max())[-1]]
    linked = pairs[agree(pairs, pairs + 1, size)].tolist()
    return [(i + 1, i, int(stops[i] - starts[i] - size[0])) for i in linked]


def _joined(count: int, links: list[_Link]) -> tuple[np.ndarray, np.ndarray]:
    """Give each sequence's root among those linked to it, and its start from the root's."""
    parents, shifts = list(range(count)), [0] * count

    def root(i: int) -> tuple[int, int]:
        total = 0
        while parents[i] != i:
            shifts[i] += shifts[parents[i]]  # skip a generation, which keeps the paths short
            parents[i] = parents[parents[i]]
            total, i = total + shifts[i], parents[i]
        return i, total

    for late, early, shift in links:
        (one, own), (other, theirs) = root(late), root(early)
        if one != other:
            parents[one], shifts[one] = other, theirs + shift - own
    roots, starts = np.array([root(i) for i in range(count)]).T
    return roots, starts


def _frame_hashes(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hash each of the (frames, features), and roughly the step that leads to it."""
    frames = np.ascontiguousarray(frames + 0.0)  # -0.0 becomes 0.0
    with np.errstate(over="ignore"):
        steps = np.diff(frames, axis=0, prepend=frames[:1]).astype(np.float32)
    return _hashes(frames.view(np.uint32)) + np.uint64(1), _hashes(steps.view(np.uint32) & _COARSE)


def _hashes(words: np.ndarray) -> np.ndarray:
    """Hash each row of 32-bit words. A row of zeros gives 0."""
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    sums = words @ (factors | np.uint64(1))
    sums = (sums ^ (sums >> np.uint64(31))) * np.uint64(_BASE)
    return sums ^ (sums >> np.uint64(29))
