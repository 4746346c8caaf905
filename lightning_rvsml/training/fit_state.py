"""The parts of a model that last for one fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.alternation import Alternation
from lightning_rvsml.training.batches import states_lengths
from lightning_rvsml.training.epoch_means import EpochMeans
from lightning_rvsml.training.objectives.base import Objective, Progress, TrainingData
from lightning_rvsml.training.objectives.closed_form import Solve
from lightning_rvsml.training.random_state import restore_random_state, save_random_state
from lightning_rvsml.training.source import training_batch


@dataclass
class Fit:
    """What a model learns from, what it minimises, and what a resume needs beyond its weights."""

    state: FittedState
    data: TrainingData
    objective: Objective | None = None  # None without gradient steps
    alternation: Alternation | None = None
    planned: bool = False  # whether the model chose its epochs, and its batches to go with them
    epochs: int = 1  # that a member of an ensemble would choose
    latest_solve: Solve | None = None  # of a closed form, whose sums the next one takes over
    random_state: Sequence[list[Tensor]] = ()

    def __post_init__(self) -> None:
        self._means = EpochMeans(self.data.ranks)

    def plans(self) -> Alternation:
        assert self.alternation is not None
        return self.alternation

    def begin(self, model: LightningModule, predictor: Predictor) -> None:
        restore_random_state(self.random_state, model.device, self.data.ranks)
        self.random_state = ()
        if self.alternation is not None:
            self.alternation.catch_up(model.trainer, predictor)

    def loss(self, model: LightningModule, predictor: Predictor, batch: Any) -> Tensor:
        assert self.objective is not None
        padded = not self.data.indexed and not states_lengths(batch)
        batch = training_batch(batch, self.data)
        if padded:
            batch.sequences = self.state.unpadded(batch.sequences)
        means = self.objective(predictor.embedder, batch, progress_of(model.trainer))
        return self.logged(model, means, len(batch))

    def logged(self, model: LightningModule, means: dict[str, Tensor], weight: int) -> Tensor:
        """The loss, once it and the other means are logged."""
        self._means.log(model, means, weight)
        return means["loss"]

    def resume_point(self, model: LightningModule) -> dict[str, Any]:
        """Every rank must call this."""
        saved = {} if self.alternation is None else self.alternation.state(model.trainer)
        saved["planned"] = self.planned
        if model.automatic_optimization:
            ranks = workarounds.ranks_of(model.trainer)
            saved["random_state"] = save_random_state(model.device, ranks)
        return saved

    def resume(self, saved: dict[str, Any]) -> None:
        self.planned = saved.get("planned", False)  # a fit goes on with the batches that it had
        self.random_state = saved.get("random_state", ())
        if self.alternation is not None:
            self.alternation.restore(saved)


def progress_of(trainer: Trainer) -> Progress:
    step = 0 if workarounds.searches_rate(trainer) else trainer.global_step
    return Progress(step, workarounds.planned_steps(trainer))
