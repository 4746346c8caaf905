"""A loss that also pushes each sequence away from the virtual sequences of other classes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.devices import sent, sent_like
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences, per_frame
from lightning_rvsml.encoders.augmentation import Augmentation
from lightning_rvsml.encoders.embedder import Embedder, check_in_step
from lightning_rvsml.encoders.fitted_augmentation import FittedAugmentation
from lightning_rvsml.encoders.timeline import Timeline
from lightning_rvsml.measures.base import Measure, align_batch
from lightning_rvsml.measures.starts import Start, start_plans
from lightning_rvsml.training.objectives.base import Progress

_CANDIDATES = 16  # classes that a sequence is aligned with: its own and the nearest others
_SHARPNESS = 5.0  # of the softmax, for costs that run from 0 to 4


@dataclass(frozen=True)
class PushLoss:
    """The mean cost of aligning with the own class, plus `push` times a softmax loss over classes.

    The virtual sequences are those of `TemporalStructure`, `stages` orthogonal unit vectors for
    each class, or else the `words` of each class, up to `stages` vectors of length 1.
    """

    stages: int
    push: float
    measure: Measure
    aligns: Callable[[Progress], bool]  # until this holds, the starting plans are used
    augmentation: Augmentation | FittedAugmentation
    start: Start = "diagonal"
    words: Sequences | None = None

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        moved = embedder.normalize(self.augmentation.move(batch.sequences))
        encoded = check_in_step(embedder.embed(self.augmentation.jitter(moved)), batch.indices)
        encoded = encoded.to(torch.promote_types(encoded.frames.dtype, torch.float32))
        costs = self.class_costs(encoded, batch.labels, aligned=self.aligns(progress))
        pull, push = (one.mean() for one in pull_and_push(costs))
        return {"loss": pull + self.push * push, "pull": pull, "push": push}

    def class_costs(self, encoded: Sequences, labels: Tensor, *, aligned: bool) -> Tensor:
        """Compute (sequences, candidates) costs per unit of plan mass, with the plans fixed."""

        def plans_for(costs: Sequences, columns: Tensor) -> Tensor:
            if aligned:
                return align_batch(self.measure, costs, columns).weights
            return start_plans(self.start, costs.lengths, columns, self.stages).frames

        return class_costs(encoded, labels, self.stages, self.words, plans_for)


def pull_and_push(costs: Tensor) -> tuple[Tensor, Tensor]:
    """Give each sequence's cost for its own class, and its softmax loss, from `class_costs`."""
    return costs[:, 0], -(-_SHARPNESS * costs).log_softmax(1)[:, 0]


def class_costs(
    encoded: Sequences,
    labels: Tensor,
    stages: int,
    virtual: Sequences | None,
    plans_for: Callable[[Sequences, Tensor], Tensor],
) -> Tensor:
    """Compute (sequences, candidates) costs per unit of plan mass, the own class first.

    Args:
        encoded: The sequences.
        labels: Their (sequences,) class indices.
        stages: The most elements of a virtual sequence.
        virtual: One for each class, or None for orthogonal unit vectors.
        plans_for: Gives stacked plans for stacked costs and the columns that each uses, which
            are on the device of the costs.
    """
    frames, lengths = encoded.frames, encoded.lengths
    timeline = Timeline(lengths.numpy(), frames.device)
    by_class, nearness, sizes = _products(frames, stages, virtual)
    closeness = timeline.means(nearness)
    closeness.scatter_(1, sent(labels, frames.device)[:, None], torch.inf)
    count = min(_CANDIDATES, by_class.shape[1])
    candidates = closeness.topk(count).indices
    classes = per_frame(candidates, lengths)
    products = by_class.gather(1, classes[:, :, None].expand(-1, -1, stages))
    costs = (frames.square().sum(1)[:, None, None] + 1 - 2 * products).clamp_min(0)
    pairs = Sequences.from_frames(costs.transpose(0, 1).flatten(0, 1), lengths.repeat(count))
    plans = plans_for(pairs, sent(sizes, frames.device)[candidates.T.flatten()])
    plans = sent_like(plans, costs).unflatten(0, (count, -1)).transpose(0, 1)
    return timeline.means((plans * costs).sum(2)) / timeline.means(plans.sum(2))


def _products(
    frames: Tensor, stages: int, virtual: Sequences | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute dot products with each class's elements, and summarise them by class.

    Returns (frames, classes, stages) products, (frames, classes) nearness, and the number of
    elements of each class. An element whose length is not 1 has that made up for in its products.
    """
    if virtual is None:
        products = frames.unflatten(1, (-1, stages))
        return products, products.detach().amax(2), torch.full([products.shape[1]], stages)
    padded, sizes = sent_like(virtual.padded(), frames), virtual.lengths
    excess = virtual.with_frames(virtual.frames.square().sum(1, keepdim=True) - 1).padded()
    with torch.autocast(frames.device.type, enabled=False):
        products = (
            torch.einsum("fd,cwd->fcw", frames, padded) - sent_like(excess[:, :, 0], frames) / 2
        )
    # By the mean, since the nearest word may be one that many classes share.
    return products, products.detach().sum(2) / sent_like(sizes, frames), sizes


def batch_size_for_push(sequences: int) -> int:
    """Choose the batch size for `PushLoss`, from the number of training sequences."""
    return 16 if sequences <= 512 else 32
