"""The parts of a model that last for one fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.alternation import Alternation
from lightning_rvsml.training.batches import states_lengths, training_batch
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.epoch_means import EpochMeans
from lightning_rvsml.training.front_batches import FrontBatches
from lightning_rvsml.training.objectives.base import Objective, Progress
from lightning_rvsml.training.objectives.oversampling import Oversampling
from lightning_rvsml.training.random_state import restore_random_state, save_random_state


@dataclass
class FitState:
    """What a model learns from, what it minimises, and what a resume needs beyond its weights."""

    schema: Schema
    data: TrainingData
    continues: bool  # whether it starts from weights that were trained before
    objective: Objective | None = None  # None without gradient steps
    planned: bool = False  # whether the model chose its epochs, and its batches to go with them
    random_state: Sequence[list[Tensor]] = ()
    known_distances: KnownDistances = field(default_factory=KnownDistances)

    def __post_init__(self) -> None:
        self._means, self._front_batches = EpochMeans(self.data.ranks), FrontBatches(self.data)

    @property
    def alternation(self) -> Alternation | None:
        """The objective, if it has plans to refresh."""
        return self.objective if isinstance(self.objective, Alternation) else None

    @cached_property
    def _oversampling(self) -> Oversampling:
        return Oversampling(self.data.split)

    def begin(self, model: LightningModule, embedder: Embedder) -> None:
        """Restore a resumed fit's random state, and refresh the plans if they are outdated."""
        restore_random_state(self.random_state, model.device, self.data.ranks)
        self.random_state = ()
        if self.alternation is not None:
            self.alternation.catch_up(model.trainer, embedder)

    def prepared(self, batch: Any, sound: float = 0.0) -> Batch:
        """Turn any loader's batch into frames to learn from. `sound` is as in `Augmentation`."""
        padded = not self.data.indexed and not states_lengths(batch)
        batch = training_batch(batch, self.data.split, indexed=self.data.indexed)
        if padded:
            batch.sequences = self.schema.unpadded(batch.sequences)
        if self.data.front:
            batch.sequences = self._front_batches.frames_of(batch, sound)
        return batch

    def loss(self, model: LightningModule, embedder: Embedder, batch: Batch) -> Tensor:
        """Compute and log the objective for a `prepared` batch."""
        assert self.objective is not None
        means = self.objective(embedder, self._oversampling(batch), progress_of(model.trainer))
        return self.logged(model, means, len(batch))

    def logged(self, model: LightningModule, means: dict[str, Tensor], weight: int) -> Tensor:
        """Log a batch's means, which count `weight` times, and return its "loss"."""
        self._means.log(model, means, weight)
        return means["loss"]

    def resume_point(self, model: LightningModule) -> dict[str, Any]:
        """Collect what `resume` takes. Every rank must call this."""
        saved = {} if self.alternation is None else self.alternation.state(model.trainer)
        saved["planned"] = self.planned
        if model.automatic_optimization:
            ranks = workarounds.ranks_of(model.trainer)
            saved["random_state"] = save_random_state(model.device, ranks)
        return saved

    def resume(self, saved: dict[str, Any]) -> None:
        """Continue from what `resume_point` gave."""
        self.planned = saved.get("planned", False)  # a fit goes on with the batches that it had
        self.random_state = saved.get("random_state", ())
        if self.alternation is not None:
            self.alternation.restore(saved)


def progress_of(trainer: Trainer) -> Progress:
    """Tell how far a running fit has come. A search for the learning rate stays at its start."""
    step = 0 if workarounds.searches_rate(trainer) else trainer.global_step
    return Progress(step, workarounds.planned_steps(trainer))
