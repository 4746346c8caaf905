"""Sound that arrives through a pipe, and is handed on without waiting for more."""

import wave
from collections.abc import Iterator
from io import BufferedReader

import numpy as np

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.data.readers.live_rows import NAME, Chunk, pieces_of

_OTHER_FORMATS = (b"fLaC", b"OggS", b"ID3", b"FORM")
_REMEDY = "Send 16-bit PCM, raw or as plain WAV, or name the file with --data.predict."


def sound_chunks(source: BufferedReader, rate: int | None) -> Iterator[Chunk]:
    """Yield (samples, 1) at 16 kHz, from 16-bit samples at `rate` or with a WAV header."""
    opening, channels = source.peek(4), 1
    if not opening or opening.startswith(_OTHER_FORMATS):
        raise InputError(f"{NAME} is {'in another format' if opening else 'empty'}. {_REMEDY}")
    if opening.startswith(b"RIFF"):
        try:
            header = wave.open(source)  # noqa: SIM115 (the source goes on after its header)
        except (wave.Error, EOFError) as error:
            raise InputError(f"The header of {NAME} cannot be read ({error}). {_REMEDY}") from None
        if header.getsampwidth() != 2:
            raise InputError(f"{NAME} has {8 * header.getsampwidth()} bits a sample. {_REMEDY}")
        rate, channels = header.getframerate(), header.getnchannels()
    resampler, rest = None, b""
    if rate not in (None, SAMPLE_RATE):
        resampler = require("soxr", extra="audio").ResampleStream(rate, SAMPLE_RATE, 1)
    for new in pieces_of(source):
        data = rest + new
        whole = len(data) - len(data) % (2 * channels)
        samples = np.frombuffer(data[:whole], "<i2").reshape(-1, channels)
        mono, rest = samples.mean(1, dtype=np.float32) / 2**15, data[whole:]
        mono = resampler.resample_chunk(mono, last=not new) if resampler else mono
        yield None, mono[:, None], None
