"""What a deep baseline minimises."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.baselines.losses import FrameLoss
from lightning_rvsml.baselines.sampling import FramePool
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.encoders.embedder import Embedder, check_encoded
from lightning_rvsml.training.objectives.base import Progress


@dataclass(frozen=True)
class FrameObjective:
    """A loss on single frames, drawn from the classes of a batch's sequences."""

    loss: FrameLoss
    pool: FramePool
    frames_per_sequence: int

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        labels, indices = (
            part.repeat_interleave(self.frames_per_sequence)
            for part in (batch.labels, batch.indices)
        )
        encoded = check_encoded(embedder(self.pool.draw(labels)), indices).frames
        with torch.autocast(encoded.device.type, enabled=False):
            exact = encoded.to(torch.promote_types(encoded.dtype, torch.float32))
            return {"loss": self.loss(exact, labels.to(encoded.device))}
