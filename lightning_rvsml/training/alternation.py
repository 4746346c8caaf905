"""When the plans of an RVSML fit are refreshed, and how they get through a checkpoint."""

from dataclasses import replace
from typing import Any, get_args

from lightning.pytorch import Trainer
from torch import Tensor

from lightning_rvsml.core.errors import check_choice, check_count
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.models.checkpoint.settings import restore
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.virtual.base import Targets, VirtualSequences


def checked_virtual(virtual: Any, start: Start, refresh_every: int) -> VirtualSequences:
    check_choice("start", start, get_args(Start))
    check_count("refresh_every", refresh_every, minimum=0)
    return restore(virtual, VirtualSequences, name="virtual", example="TemporalStructure()")


def with_targets(state: FittedState, targets: Targets) -> FittedState:
    words = {"word_center": targets.word_center, "word_vectors": targets.word_vectors}
    return replace(state, bank=targets.bank, **words)  # type: ignore[arg-type]


class Alternation:
    """Refreshes the plans when an epoch ends, not when the next starts.

    They then reach that epoch's checkpoint, where a resume in mid-epoch finds them.
    """

    def __init__(self, alignments: Alignments, every: int, *, outdated: bool) -> None:
        self.alignments, self._every, self._outdated = alignments, every, outdated
        self._refreshed_at = -1

    def catch_up(self, trainer: Trainer, predictor: Predictor) -> None:
        """Before the first step, align for weights that came without their plans."""
        if self._outdated and self._every:
            self.refresh(trainer, predictor)

    def is_due(self, trainer: Trainer) -> bool:
        """Whether this epoch ends with a refresh that has not happened yet."""
        scheduled = self._every and (trainer.current_epoch + 1) % self._every == 0
        done = self._refreshed_at == trainer.global_step
        return bool(scheduled) and not done and not workarounds.searches_rate(trainer)

    def refresh(
        self,
        trainer: Trainer,
        predictor: Predictor,
        penalty: float = 0.0,
        weight: Tensor | None = None,
    ) -> dict[str, float]:
        """Returns what to log: Eq. 12 with this `penalty` on the weights, and the change."""
        workarounds.sync_logged_values(trainer)
        self._outdated, self._refreshed_at = False, trainer.global_step
        with predictor.embedder.evaluating():
            objective, change = self.alignments.refresh(
                predictor.embedder, predictor.measure, weight
            )
        return {"train/objective": objective + penalty, "train/alignment_change": change}

    def state(self, trainer: Trainer) -> dict[str, Any]:
        # Resumed from an epoch's last batch, Lightning skips on_train_epoch_end.
        ending = trainer.is_last_batch and not trainer.state.finished
        return {"plans": self.alignments.state(), "refresh_due": ending and self.is_due(trainer)}

    def restore(self, saved: dict[str, Any]) -> None:
        restored = "plans" in saved and self.alignments.restore(saved["plans"])
        self._outdated, self._refreshed_at = not restored or saved["refresh_due"], -1
