"""When the plans of an RVSML fit are refreshed, and how they get through a checkpoint."""

from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.base import Objective, Progress


class Alternation:
    """RVSML's objective: a loss under fixed plans, and a refresh of them when an epoch ends.

    The new plans then reach that epoch's checkpoint, where a resume in mid-epoch finds them.

    Args:
        alignments: The current plans.
        measure: Finds the new plans.
        every: Epochs between refreshes; 0 keeps the first plans.
        outdated: Whether the weights were trained without these plans.
        loss: What gradient steps minimise; None for a model that is solved instead.
    """

    def __init__(
        self,
        alignments: Alignments,
        measure: Measure,
        every: int,
        *,
        outdated: bool,
        loss: Objective | None = None,
    ) -> None:
        self.alignments, self._measure, self._loss = alignments, measure, loss
        self._every, self._outdated, self._refreshed_at = every, outdated, -1

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        assert self._loss is not None
        return self._loss(embedder, batch, progress)

    def catch_up(self, trainer: Trainer, embedder: Embedder) -> None:
        """Refresh before the first step if the weights were loaded without their plans."""
        if self._outdated and self._every:
            self.refresh(trainer, embedder)

    def is_due(self, trainer: Trainer) -> bool:
        """Tell whether this epoch ends with a refresh that has not happened yet."""
        scheduled = self._every and (trainer.current_epoch + 1) % self._every == 0
        done = self._refreshed_at == trainer.global_step
        return bool(scheduled) and not done and not workarounds.searches_rate(trainer)

    def refresh(
        self,
        trainer: Trainer,
        embedder: Embedder,
        penalty: float = 0.0,
        weight: Tensor | None = None,
    ) -> dict[str, float]:
        """Align every sequence anew, and return what to log: Eq. 12, and the change.

        A linear model gives its `weight`, (features, dimension), and the ridge's `penalty` on it.
        """
        workarounds.sync_logged_values(trainer)
        self._outdated, self._refreshed_at = False, trainer.global_step
        with embedder.evaluating():
            objective, change = self.alignments.refresh(embedder, self._measure, weight)
        return {"train/objective": objective + penalty, "train/alignment_change": change}

    def state(self, trainer: Trainer) -> dict[str, Any]:
        """Give the plans for a checkpoint, and whether a refresh is still due."""
        # Resumed from an epoch's last batch, Lightning skips on_train_epoch_end.
        ending = trainer.is_last_batch and not trainer.state.finished
        return {"plans": self.alignments.state(), "refresh_due": ending and self.is_due(trainer)}

    def restore(self, saved: dict[str, Any]) -> None:
        """Load what `state` gave. Plans that were made for other data count as outdated."""
        restored = "plans" in saved and self.alignments.restore(saved["plans"])
        self._outdated, self._refreshed_at = not restored or saved["refresh_due"], -1
