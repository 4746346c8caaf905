"""Many plans in little memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences, concatenate


@dataclass(frozen=True)
class PlanStore:
    """One bit for each cell, and only the weights that are not 0: about 5 bytes a frame for DTW."""

    bits: Sequences
    weights: Sequences

    @classmethod
    def pack(cls, plans: Sequences) -> "PlanStore":
        dense = plans.frames.cpu().numpy()
        used = dense != 0
        cells = np.flatnonzero(used)  # quicker to index with than the mask
        counts = np.diff(cells.searchsorted(plans.offsets.numpy() * dense.shape[1]))
        return cls(
            plans.with_frames(torch.from_numpy(np.packbits(used, axis=1))),
            Sequences.from_frames(torch.from_numpy(dense.take(cells))[:, None], counts),
        )

    @classmethod
    def join(cls, parts: Iterable["PlanStore"], order: Tensor) -> "PlanStore":
        bits, weights = zip(*((part.bits, part.weights) for part in parts), strict=True)
        return cls(concatenate(bits)[order], concatenate(weights)[order])

    def unpack(self, indices: Tensor, width: int) -> Sequences:
        bits, weights = self.bits[indices], self.weights[indices].frames.numpy()[:, 0]
        used = np.unpackbits(bits.frames.numpy(), axis=1, count=width).view(bool)
        dense = np.zeros(used.shape, weights.dtype)
        dense.put(np.flatnonzero(used), weights)
        return bits.with_frames(torch.from_numpy(dense))

    def state(self) -> dict[str, list[Tensor]]:
        return {name: [part.frames, part.lengths] for name, part in vars(self).items()}

    @classmethod
    def from_state(cls, state: dict[str, list[Tensor]]) -> "PlanStore":
        return cls(**{name: Sequences.from_frames(f.cpu(), n) for name, (f, n) in state.items()})
