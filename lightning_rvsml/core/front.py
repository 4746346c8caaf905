"""The steps that turn raw input, such as a waveform, into the frames that a model works on."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from hashlib import blake2b
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_rvsml.core.construction import RemembersArguments, own_parameters
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, all_finite, blocks, concatenate

SAMPLE_RATE = 16_000  # of every waveform, in Hz
AUDIO = ["audio at 16 kHz"]  # the feature names of what was read from audio files

_VALUES_PER_BLOCK = 2**18  # of the raw input
_MOST_BYTES_IN_MEMORY = 2**29  # of a set's frames; more go to a temporary file


class FrontStep(nn.Module, RemembersArguments, ABC):
    """Maps `Sequences` to `Sequences` and learns nothing.

    Keep each constructor argument in an attribute of the same name: checkpoints store those.
    """

    takes_sound = False
    """Whether its input is a waveform."""

    is_quick = False
    """Whether a fit can afford to apply it to every batch anew."""

    @abstractmethod
    def forward(self, sequences: Sequences) -> Sequences: ...

    def pin(self, stored: dict[str, Any] | None = None) -> None:
        """Fix what could change between machines: before a fit, or by a fit's `stored` settings."""

    def settings(self) -> dict[str, Any]:
        """Give the arguments that decide its frames, as plain values."""
        return {n: np.asarray(getattr(self, n)).tolist() for n in own_parameters(type(self))}


class Front(nn.Sequential):
    """A model's front steps. They run in eval mode and without gradients."""

    @property
    def takes_sound(self) -> bool:
        return bool(self) and getattr(self[0], "takes_sound", False)

    @property
    def is_quick(self) -> bool:
        return all(getattr(step, "is_quick", False) for step in self)

    def train(self, mode: bool = True) -> "Front":
        super().train(mode)
        for step in self:  # Lightning would warn of ours, which have no modes
            step.train(mode and isinstance(step, FrontStep))
        return self

    def settings(self) -> list[dict[str, Any]]:
        """Describe the steps by plain values. Of a user's, only the class is known."""
        return [
            {"step": type(one).__name__} | (one.settings() if isinstance(one, FrontStep) else {})
            for one in self
        ]

    def pin(self, stored: Sequence[dict[str, Any]] = ()) -> None:
        """Pin each step, by the `stored` settings if there are any."""
        for step, settings in zip_longest(self, stored):
            if isinstance(step, FrontStep):
                step.pin(settings)

    def key(self) -> str:
        """Describe the steps, so that copies of a front can share their results."""
        machinery = vars(nn.Module())
        parts = (
            (type(one), {name: v for name, v in vars(one).items() if name not in machinery})
            for one in self.modules()
        )
        weights = b"".join(t.cpu().double().numpy().tobytes() for t in self.state_dict().values())
        return repr(list(parts)) + blake2b(weights).hexdigest()

    def frames_of(self, sequences: Sequences) -> Sequences:
        """Apply the steps in blocks. The result is on the CPU, in a file if it is large."""
        parts = blocks(sequences.lengths, 1 + _VALUES_PER_BLOCK // sequences.features)
        return _collected(self._applied(sequences[part]) for part in parts)

    def of_set(self, raw: SequenceSet, frames: Sequences | None = None) -> SequenceSet:
        """Give the set of the same members' frames. `frames` are `frames_of(raw.source)`."""
        frames = self.frames_of(raw.source) if frames is None else frames
        return replace(raw, source=frames, raw=raw.source, feature_names=None, may_be_padded=False)

    def _applied(self, sequences: Sequences) -> Sequences:
        like = next(
            (t for t in chain(self.parameters(), self.buffers()) if t.is_floating_point()), None
        )
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            found: Any = self(sequences.to("cpu") if like is None else sequences.to(like))
        if not isinstance(found, Sequences) or len(found) != len(sequences):
            raise InputError(
                "A front step must return `Sequences`, with one for each that it gets."
            )
        if not found.lengths.all() or not all_finite(found.frames):
            raise InputError("A front step gave NaN, inf or no frame at all for a sequence.")
        return found.to("cpu", torch.promote_types(found.frames.dtype, torch.float32))


def _collected(parts: Iterable[Sequences]) -> Sequences:
    kept, size, parts = list[Sequences](), 0, iter(parts)
    for part in parts:
        kept.append(part)
        if (size := size + part.frames.nbytes) > _MOST_BYTES_IN_MEMORY:
            break
    else:
        return concatenate(kept)
    lengths, like = [], kept[0].frames.numpy()
    with tempfile.TemporaryFile() as file:  # the map outlives it
        for part in chain((kept.pop(0) for _ in range(len(kept))), parts):
            file.write(part.frames.contiguous().numpy().data)
            lengths.append(part.lengths)
        file.flush()
        frames = np.memmap(file, like.dtype, "r").reshape(-1, like.shape[1])
    return Sequences.from_frames(frames, torch.cat(lengths))
