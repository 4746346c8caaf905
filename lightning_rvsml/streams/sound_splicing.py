"""Made-up recordings of sound, joined from clips of events and of background."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from lightning_rvsml.core.events import Recording
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.sound import HOP, windows_of
from lightning_rvsml.encoders.sound_augmentation import disturbed
from lightning_rvsml.streams.splicing import end_to_end

_CLIPS = 8  # in a recording
_EVENTS, _LOOKALIKES = 0.45, 0.1  # of the clips; the rest are background, if there is any
_STRENGTH = 1.3  # of the changes to a waveform
_GAIN = 0.2  # the deviation of the log10 of a clip's level
_GAP, _LONG_GAP, _LONG_GAPS = 0.2, 2.0, 0.05  # mean seconds before a clip; the long ones' share
_NOISE, _NOISELESS = (5.0, 45.0), 0.1  # dB below the events; the share of recordings with none
_NOISE_PERIOD, _STEEPEST = 2**15, 1.2  # in samples; the highest power of 1 / f in its amplitude
_BELOW_PEAK, _ABOVE_FLOOR = (10.0, 30.0), 8.0  # dB, at which a sound begins and ends


def sound_in(wave: np.ndarray) -> tuple[int, int]:
    """Find the start and the stop of the sound in a clip, (samples, 1), within silence or noise."""
    centered = torch.from_numpy(wave[:, 0] - wave.mean())
    levels = 10 * np.log10(windows_of(centered).double().square().mean(1).numpy() + 1e-30)
    peak, (least, most) = levels.max(), _BELOW_PEAK
    bound = np.clip(np.percentile(levels, 10) + _ABOVE_FLOOR, peak - most, peak - least)
    first, last = np.flatnonzero(levels >= bound)[[0, -1]].tolist()
    return min(first * HOP, len(wave) - 1), min((last + 1) * HOP, len(wave))


def spliced_sound(
    clips: Sequence[Recording], background: Sequence[np.ndarray], events: int
) -> Iterator[Recording]:
    """Join changed copies of clips under noise, until they hold so many `events`.

    Args:
        clips: Waveforms, (samples, 1), with one event each and some sound around it.
        background: Short waveforms of no event.
        events: The fewest events in all.
    """
    random = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002
    known, others = _dealt(len(clips), random), _dealt(len(background), random)
    while events > 0:
        parts: list[Recording] = []
        for kind in random.random(_CLIPS).tolist():
            if kind < _EVENTS:
                piece = clips[next(known)]
            elif kind < 1 - _LOOKALIKES and background:
                piece = background[next(others)], []
            else:
                first, second = random.integers(len(clips), size=2)
                piece = _lookalike(clips[first], clips[second], random)
            gap = random.exponential(_LONG_GAP if random.random() < _LONG_GAPS else _GAP)
            parts += [(np.zeros((int(gap * SAMPLE_RATE), 1), np.float32), [])]
            parts += [_changed(piece, random)]
            events -= len(piece[1])
        wave, spans = end_to_end(parts)
        yield wave + _noise(len(wave), random), spans


def _dealt(count: int, random: np.random.Generator) -> Iterator[int]:
    return itertools.chain.from_iterable(random.permutation(count) for _ in itertools.count())


def _lookalike(first: Recording, second: Recording, random: np.random.Generator) -> Recording:
    """Make a sound of no class: an event backwards, or its start with the end of another class."""
    (one, [(a, b, label)]), (other, [(c, d, others_label)]) = first, second
    if label == others_label or random.random() < 0.3:
        return one[::-1], []
    share = random.uniform(0.35, 0.65)
    start, end = one[: a + int(share * (b - a))], other[c + int(share * (d - c)) :]
    return np.concatenate([start / _level(one[a:b]), end / _level(other[c:d])]), []


def _changed(piece: Recording, random: np.random.Generator) -> Recording:
    """Disturb a clip and bring it to a level of about 1. Half lose some of their surroundings."""
    wave, events = piece
    given = Sequences.from_frames((wave - wave.mean()).astype(np.float32), [len(wave)])
    changed = disturbed(given, _STRENGTH).frames.numpy()
    start, stop = (
        n * len(changed) // len(wave) for n in (events[0][:2] if events else sound_in(wave))
    )
    first, last = 0, len(changed)
    if random.random() < 0.5:
        first, last = int(random.integers(start + 1)), int(random.integers(stop, last + 1))
    if stop == start:
        return changed[:0], []
    gain = np.float32(10 ** random.normal(0, _GAIN) / _level(changed[start:stop]))
    return changed[first:last] * gain, [(start - first, stop - first, e[2]) for e in events]


def _noise(samples: int, random: np.random.Generator) -> np.ndarray:
    """Make (samples, 1) of noise with a random colour and level."""
    spectrum = np.fft.rfft(random.normal(size=_NOISE_PERIOD))
    slope = random.uniform(-0.1, _STEEPEST)
    noise = np.fft.irfft(spectrum * np.arange(len(spectrum)).clip(100.0) ** -slope)
    level = 10 ** (-random.uniform(*_NOISE) / 20) * (random.random() >= _NOISELESS)
    return np.resize(np.float32(noise * level / noise.std()), (samples, 1))


def _level(wave: np.ndarray) -> float:
    return float(wave.std()) or 1.0
