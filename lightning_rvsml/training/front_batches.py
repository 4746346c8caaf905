"""The frames of a training batch, for a model with front steps."""

from functools import cached_property
from hashlib import blake2b

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences, moved
from lightning_rvsml.encoders.sound_augmentation import disturbed
from lightning_rvsml.training.data import TrainingData


class FrontBatches:
    """Looks up the frames that were made before the fit, unless the sound is to be augmented."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data

    def frames_of(self, batch: Batch, augmentation: float) -> Sequences:
        """Give the frames of a raw batch, on its device. `augmentation` is a strength."""
        front, split, raw = self._data.front, self._data.split, batch.sequences
        assert front is not None
        if augmentation and front.takes_sound and front.is_quick:
            found = front.frames_of(disturbed(raw, augmentation))
        elif self._data.indexed:
            found = split.take(batch.indices).sequences
        else:  # a user's loader may change its sequences
            members = [self._members.get(_digest(x)) for x in raw]
            found = front.frames_of(raw) if None in members else split.take(members).sequences
        return moved(found, raw.frames.device)

    @cached_property
    def _members(self) -> dict[bytes, int]:
        split = self._data.split
        assert split.raw is not None
        return {_digest(split.raw[row]): i for i, row in enumerate(split.rows.tolist())}


def _digest(frames: Tensor) -> bytes:
    return blake2b(frames.to(torch.float32).numpy(force=True).tobytes()).digest()
