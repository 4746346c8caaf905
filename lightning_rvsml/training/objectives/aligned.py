"""Eq. 22 for a network: with plans that are stored, or made for each batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.devices import sent_like
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences, per_frame
from lightning_rvsml.encoders.augmentation import Augmentation
from lightning_rvsml.encoders.embedder import Embedder, check_encoded, check_in_step
from lightning_rvsml.encoders.fitted_augmentation import FittedAugmentation
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.gpu.switch import uses_kernels
from lightning_rvsml.measures.starts import Start, start_plans
from lightning_rvsml.retrieval.bank import align_to_bank, bank_costs
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.base import Progress
from lightning_rvsml.training.virtual.base import Targets


@dataclass(frozen=True)
class StoredPlanLoss:
    """Holds the plans of the latest refresh fixed, and learns from a fraction of the frames."""

    alignments: Alignments
    frame_fraction: float

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        sequences, indices = embedder.normalize(batch.sequences), batch.indices
        plans, which = self.alignments.of(indices)
        if self.frame_fraction < 1:
            kept = torch.randperm(len(plans))[: math.ceil(self.frame_fraction * len(plans))]
            plans, which = plans[kept], which[kept]
            indices = per_frame(indices, sequences.lengths)[kept]
            sequences = Sequences.from_frames(sequences.frames[kept], torch.ones_like(kept))
        encoded = embedder.embed(sequences)
        costs = bank_costs(self.alignments.bank, encoded.frames, which)
        if not uses_kernels(costs.device) and not costs.sum().isfinite():
            check_encoded(encoded, indices)
        return {"loss": _mean_cost(costs, plans)}


@dataclass(frozen=True)
class BatchPlanLoss:
    """Aligns each batch as it comes, for sequences that differ from one epoch to the next."""

    targets: Targets
    indexed: bool  # whether a batch's indices are positions in `targets.index`
    measure: Measure
    start: Start
    aligns: Callable[[Progress], bool]  # until this holds, the starting plans are used
    augmentation: Augmentation | FittedAugmentation | None = None
    logs_objective: bool = False

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        bank, change = self.targets.bank, self.augmentation
        sequences = embedder.normalize(change.move(batch.sequences) if change else batch.sequences)
        encoded = embedder.embed(change.jitter(sequences) if change else sequences)
        if self.indexed:
            index = self.targets.index[batch.indices]
        else:
            index = self.targets.choose(sequences, batch.labels, self.measure)
        costs, plans = align_to_bank(
            self.measure, bank, check_in_step(encoded, batch.indices), index
        )
        total = (plans.weights * costs.detach()).sum() + plans.regularizers.sum()
        weights = plans.weights
        if not self.aligns(progress):
            weights = start_plans(
                self.start, encoded.lengths, bank.lengths[index], bank.width
            ).frames
        logged = {"objective": total / len(batch)} if self.logs_objective else {}
        return logged | {"loss": _mean_cost(costs, weights)}


def _mean_cost(costs: Tensor, plans: Tensor) -> Tensor:
    """Compute Eq. 22 per unit of the plans' mass, so that one learning rate suits any measure."""
    plans = sent_like(plans, costs)
    return (plans * costs).sum() / plans.sum().clamp_min(torch.finfo(plans.dtype).tiny)
