"""One fit of all the members of an ensemble, driven by the ensemble's Trainer."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.models.members import member_view, prior_weight, unfitted_copy
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.calibration import ConfidenceScale
from lightning_rvsml.retrieval.comparison import LogDistances
from lightning_rvsml.training.alternation import Alternation
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.base import Progress
from lightning_rvsml.training.objectives.weighing import HeldOut, stacked_weights

_HELD_STEPS = 0.5  # of all steps
_HELD_STEPS_WITHOUT_AN_END = 1000

_Distances = tuple[LogDistances, LogDistances]  # to the classes, without new classes and with them


@dataclass(frozen=True)
class Weighing:
    """The members' weights and confidence scales, estimated on held-out sequences."""

    weights: list[float]
    transfer_weights: list[float]  # for a gallery with new classes
    scales: tuple[ConfidenceScale | None, ConfidenceScale | None] | None = None  # trained, transfer


class JointFit:
    """Fits the closed-form members at once. As an objective, it sums the networks' losses."""

    def __init__(
        self,
        members: Sequence[SequenceModel],
        data: TrainingData,
        *,
        fresh: bool,
        learns_weights: bool,
    ) -> None:
        self._members, self._data = members, data
        self._fits = [member.start_as_member(data, fresh=fresh) for member in members]
        for member, fit in zip(members, self._fits, strict=True):
            if fit.objective is None:
                member.requires_grad_(False)  # or DDP would wait for their gradients
        weighs = learns_weights and len(members) > 1
        self._held_out = HeldOut(data.split, data.seed) if weighs else None
        self.holds_out = False
        self._solved: dict[SequenceModel, _Distances] = {}  # a cache, since they do not change

    def begin(self, trainer: Trainer, *, weighed: bool) -> None:
        """Start after any checkpoint is restored. If `weighed` already, nothing is held out."""
        self.holds_out = self._held_out is not None and (self.holds_out or not weighed)
        for member, plans in self._with_plans():
            if trainer.global_step:  # resumed, and a member's plans are not stored
                plans.restore({})
            plans.catch_up(trainer, member.embedder)

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        if self._held_out and self.holds_out:
            batch = self._held_out.without_queries(batch, indexed=self._data.indexed)
        losses = [
            fit.objective(member.embedder, batch, progress)["loss"]
            for member, fit in zip(self._members, self._fits, strict=True)
            if fit.objective is not None
        ]
        return {"loss": sum(losses[1:], losses[0])}

    def refresh(self, trainer: Trainer) -> dict[str, float]:
        """Align anew for the members that are due, and return what to log."""
        return {
            name.replace("/", f"/member{self._members.index(member)}_"): value
            for member, plans in self._with_plans()
            if plans.is_due(trainer)
            for name, value in plans.refresh(trainer, member.embedder).items()
        }

    def is_due(self, progress: Progress) -> bool:
        """Tell whether the networks have learned enough to be weighed."""
        steps = _HELD_STEPS * progress.steps if progress.has_end else _HELD_STEPS_WITHOUT_AN_END
        return progress.step >= steps

    def weigh(self) -> Weighing | None:
        """Weigh the members for the last time. Nothing is held out from then on."""
        weighing, self.holds_out = self._weighing({}), False
        return weighing

    def weigh_so_far(self) -> Weighing | None:
        """Weigh the members as they are now, and leave the rest of the fit as it is."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._data.seed)
            return self._weighing(self._solved)

    def _weighing(self, solved: dict[SequenceModel, _Distances]) -> Weighing | None:
        """Estimate the members' weights and the calibration from the held-out sequences."""
        if (held := self._held_out) is None or not self.holds_out:
            return None
        priors, found = [prior_weight(one, len(self._data.split)) for one in self._members], []
        # Few training sequences make a solved model no better at classes that it has not seen.
        transfer_priors = [prior_weight(one) for one in self._members]
        if not len(held.queries):
            return Weighing(priors, transfer_priors)
        for member in self._members:
            if member.automatic_optimization:
                found.append(self._distances(member, held))
                continue
            if member not in solved:
                twin = unfitted_copy(member)  # the member itself has seen the held-out sequences
                try:
                    twin.start_as_member(self._data.restricted_to(held.rest), fresh=True)
                except InputError as error:
                    warn(
                        f"The members' weights are not learned, because {type(member).__name__} "
                        f"cannot be fitted on only {len(held.rest):,} of the sequences: {error}"
                    )
                    return Weighing(priors, transfer_priors)
                solved[member] = self._distances(twin, held)
            found.append(solved[member])
        trained, transferring = zip(*found, strict=True)
        logs = torch.stack([distances.ranking for distances in trained])
        weights = stacked_weights(logs, held.queries.labels, priors)
        transfer_weights = stacked_weights(logs, held.queries.labels, transfer_priors)
        shares = [member_view(member).novelty_weight for member in self._members]
        scales = held.scale(trained), held.scale(transferring, shares)
        return Weighing(weights, transfer_weights, scales)

    def _distances(self, member: SequenceModel, held: HeldOut) -> _Distances:
        view, ranks = member_view(member), self._data.ranks
        trained = held.class_distances(view, ranks)
        return trained, held.class_distances(view, ranks, True) if view.transfers else trained

    def _with_plans(self) -> list[tuple[SequenceModel, Alternation]]:
        pairs = zip(self._members, self._fits, strict=True)
        return [(member, fit.alternation) for member, fit in pairs if fit.alternation]
