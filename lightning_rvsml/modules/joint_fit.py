"""One fit of all the members of an ensemble, driven by the ensemble's Trainer."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_rvsml.core.split import Batch
from lightning_rvsml.modules.alternation import Alternation
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.members import as_member, prior_weight, unfitted_copy
from lightning_rvsml.modules.source import TrainingSource
from lightning_rvsml.objectives.base import Progress
from lightning_rvsml.objectives.weighing import HeldOut, stacked_weights
from lightning_rvsml.retrieval.embedder import Embedder

_HELD_STEPS = 0.5  # of all steps
_HELD_STEPS_WITHOUT_AN_END = 1000


class JointFit:
    """Solves the closed forms at once. As an objective, it is the sum of the networks' losses."""

    def __init__(
        self,
        members: Sequence[SequenceModel],
        source: TrainingSource,
        *,
        untrained: bool,
        learns_weights: bool,
    ) -> None:
        self._members, self._source = members, source
        self._fits = [member.start_as_member(source, untrained=untrained) for member in members]
        for member, fit in zip(members, self._fits, strict=True):
            member.fitted_state = replace(member.as_predictor().state, gallery=None)
            if fit.objective is None:
                member.requires_grad_(False)  # or DDP would wait for their gradients
        self.epochs = max(fit.epochs for fit in self._fits)
        self._division: HeldOut | None = None
        if learns_weights and len(members) > 1:
            self._division = HeldOut(self._fits[0].data.split, source.data.seed)
        self._held: HeldOut | None = None

    def begin(self, trainer: Trainer, *, weighed: bool) -> None:
        """After any checkpoint is restored. Nothing is held out once the weights are known."""
        self._held = None if weighed else self._division
        for member, plans in self._with_plans():
            if trainer.global_step:  # resumed, and a member's plans are not stored
                plans.restore({})
            plans.catch_up(trainer, member.as_predictor())

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        if self._held is not None:
            batch = self._held.without_queries(batch, indexed=self._source.indexed)
        losses = [
            fit.objective(member.as_predictor().embedder, batch, progress)["loss"]
            for member, fit in zip(self._members, self._fits, strict=True)
            if fit.objective is not None
        ]
        return {"loss": sum(losses[1:], losses[0])}

    def refresh(self, trainer: Trainer) -> dict[str, float]:
        """Returns what to log."""
        return {
            name.replace("/", f"/member{self._members.index(member)}_"): value
            for member, plans in self._with_plans()
            if plans.is_due(trainer)
            for name, value in plans.refresh(trainer, member.as_predictor()).items()
        }

    def is_due(self, progress: Progress) -> bool:
        """Whether the networks have learned enough to be weighed."""
        steps = _HELD_STEPS * progress.steps if progress.has_end else _HELD_STEPS_WITHOUT_AN_END
        return progress.step >= steps

    def weigh(self) -> list[float] | None:
        """The members' weights, unless that is done. From then on, nothing is held out."""
        held, self._held = self._held, None
        if held is None:
            return None
        priors = [prior_weight(member) for member in self._members]
        if not len(held.queries):
            return priors
        distances = [
            held.class_distances(as_member(self._blind(member, held)), self._source.ranks)
            for member in self._members
        ]
        return stacked_weights(torch.stack(distances), held.queries.labels, priors)

    def _blind(self, member: SequenceModel, held: HeldOut) -> SequenceModel:
        """The member as it is without the held-out sequences. A closed form has seen them."""
        if member.automatic_optimization:
            return member
        twin = unfitted_copy(member)
        twin.start_as_member(self._source.restricted_to(held.rest), untrained=True)
        return twin

    def _with_plans(self) -> list[tuple[SequenceModel, Alternation]]:
        pairs = zip(self._members, self._fits, strict=True)
        return [(member, fit.alternation) for member, fit in pairs if fit.alternation]
