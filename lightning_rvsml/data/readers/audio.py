"""Audio files, each as one waveform of one channel at 16 kHz."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, require, warn
from lightning_rvsml.core.front import AUDIO, SAMPLE_RATE
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.readers.opening import AUDIO_SUFFIXES, explained, open_file, suffix_of
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import Recordings, listed

_SILENT = 4 / 2**15  # from peak to peak; no more than the dither of 16 bits
_LEAKAGE = 1e-5  # of the power; a waveform with less beyond a band has been limited to it
_CUT_OFF = re.compile(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN_SIZE = 2**31 - 2**24  # from which a header was written to a pipe, before its data


def is_audio(path: Path) -> bool:
    return suffix_of(path) in AUDIO_SUFFIXES


def decoded_size(path: Path) -> int:
    """Count the bytes that decoding a file takes, from its header."""
    with _opened(path) as file:
        return (
            4 * file.frames * max(file.channels * file.samplerate, SAMPLE_RATE) // file.samplerate
        )


def with_sample_rate(options: Options, files: Sequence[Path]) -> Options:
    """Settle the rate that limits the band of the audio among `files`: by default their lowest.

    A model would otherwise learn each file's rate, or meet frequencies that it has never heard.
    """
    rates = {}
    for path in filter(is_audio, files):
        with _opened(path) as file:
            rates[path] = min(file.samplerate, SAMPLE_RATE)
    if not rates:
        return options
    lowest = min(rates, key=rates.__getitem__)
    said = f"{lowest} has a rate of only {rates[lowest]:,} Hz"
    if options.sample_rate is None and len(set(rates.values())) > 1:
        warn(
            f"{said}, so all files lose their higher frequencies. Leave it out, or set sample_rate."
        )
    elif rates[lowest] < min(options.sample_rate or 0, SAMPLE_RATE):
        warn(f"{said}, so it lacks frequencies that the model hears at {options.sample_rate:,} Hz.")
    return replace(options, sample_rate=options.sample_rate or rates[lowest])


def read_audio(path: Path, options: Options) -> Recordings:
    """Average a file's channels and resample it, by way of `options.sample_rate`."""
    if options.features not in (None, AUDIO):
        raise InputError(f"{path} is audio, but the features are {listed(options.features or ())}.")
    with _opened(path) as file:
        samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
        sizes = [tuple(map(int, found)) for found in _CUT_OFF.findall(file.extra_info)]
        cut_off = any(real + 1 < stated < _UNKNOWN_SIZE for stated, real in sizes)
        cut_off |= len(samples) < file.frames and file.format != "MP3"  # whose length is a guess
    if cut_off or not np.isfinite(samples).all():
        raise InputError(f"{path} is damaged: samples are missing. Record or copy it again.")
    wave = samples.mean(1)
    if not len(wave) or np.ptp(wave) <= _SILENT:
        state = "is silent" if len(wave) else "holds no samples"
        raise InputError(f"{path} {state}. Record it again, or list it in ignore_files.")
    wave = _resampled(wave, rate, min(options.sample_rate or rate, rate, SAMPLE_RATE))
    if not len(wave):
        raise InputError(f"{path} is shorter than one sample at {SAMPLE_RATE:,} Hz.")
    reading = {"sample_rate": options.sample_rate}
    found = Recordings(
        sequences=[wave[:, None]], ids=[path.name], feature_names=AUDIO, reading=reading
    )
    return _with_clock(found, rate) if options.events is not None else found


def within_band(waves: Sequences, rate: int) -> Sequences:
    """Take from waveforms at 16 kHz any frequencies that `rate` does not hold, as from files."""
    if rate >= SAMPLE_RATE:
        return waves
    found = []
    for frames in waves:
        wave = frames[:, 0].float().numpy(force=True)
        power = abs(np.fft.rfft(wave * np.hanning(len(wave)))) ** 2
        above = power[np.fft.rfftfreq(len(wave), 1 / SAMPLE_RATE) > rate / 2].sum()
        limited = _resampled(wave, SAMPLE_RATE, rate) if above > _LEAKAGE * power.sum() else wave
        found.append(limited if len(limited) else wave)
    return Sequences(found).to(waves.frames.device)


def _resampled(wave: np.ndarray, rate: int, band: int) -> np.ndarray:
    """Bring a waveform from its `rate` to 16 kHz, by way of the rate `band`."""
    for old, new in ((rate, band), (band, SAMPLE_RATE)):
        wave = wave if old == new else require("soxr", extra="audio").resample(wave, old, new)
    return wave


def _with_clock(found: Recordings, rate: int) -> Recordings:
    """Let a table of events give seconds, or count the samples of the file as it is."""
    import pandas as pd

    seconds = np.arange(len(found.sequences[0])) / SAMPLE_RATE
    counters = dict.fromkeys(("frame", "index"), seconds * rate)
    return replace(found, times=[pd.Index(seconds, name="time (s)")], counters=[counters])


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    soundfile = require("soundfile", extra="audio")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Record it again, or list it in ignore_files.")
    remedy = "Record or copy it again, or list it in ignore_files."
    with (
        open_file(path, "rb") as stream,
        explained(path, remedy),
        soundfile.SoundFile(stream) as file,
    ):
        yield file
