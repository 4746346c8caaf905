"""One fit of all the members of an ensemble, driven by the ensemble's Trainer."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.members import as_member, prior_weight, unfitted_copy
from lightning_rvsml.retrieval.comparison import Opinion
from lightning_rvsml.retrieval.embedder import Embedder
from lightning_rvsml.training.alternation import Alternation
from lightning_rvsml.training.objectives.base import Progress
from lightning_rvsml.training.objectives.weighing import HeldOut, stacked_weights
from lightning_rvsml.training.source import TrainingSource

_HELD_STEPS = 0.5  # of all steps
_HELD_STEPS_WITHOUT_AN_END = 1000

_Views = tuple[Opinion, Opinion]  # class distances as trained, and as they are with new classes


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
            member.fitted_state = member.as_predictor().state.without_gallery()
            if fit.objective is None:
                member.requires_grad_(False)  # or DDP would wait for their gradients
        self.epochs = max(fit.epochs for fit in self._fits)
        self._division: HeldOut | None = None
        if learns_weights and len(members) > 1:
            self._division = HeldOut(self._fits[0].data.split, source.data.seed)
        self.holds_out = False
        self._solved: dict[SequenceModel, _Views] = {}  # they do not change

    def begin(self, trainer: Trainer, *, weighed: bool) -> None:
        """After any checkpoint is restored. Nothing is held out once the weights are final."""
        self.holds_out = self._division is not None and (self.holds_out or not weighed)
        for member, plans in self._with_plans():
            if trainer.global_step:  # resumed, and a member's plans are not stored
                plans.restore({})
            plans.catch_up(trainer, member.as_predictor())

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        if self._division and self.holds_out:
            batch = self._division.without_queries(batch, indexed=self._source.indexed)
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

    def weigh(self) -> dict[str, Any]:
        """What the held-out sequences say, as fields of a state. Then nothing is held out."""
        findings, self.holds_out = self._findings({}), False
        return findings

    def findings_so_far(self) -> dict[str, Any]:
        """That for the networks as they are now. Asking leaves the rest of the fit as it is."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._source.data.seed)
            return self._findings(self._solved)

    def _findings(self, solved: dict[SequenceModel, _Views]) -> dict[str, Any]:
        if (held := self._division) is None or not self.holds_out:
            return {}
        priors, found = [prior_weight(member) for member in self._members], []
        if not len(held.queries):
            return {"member_weights": priors}
        for member in self._members:
            if member.automatic_optimization:
                found.append(self._views(member, held))
                continue
            if member not in solved:
                try:
                    twin = self._blind(member, held)
                except InputError as error:
                    warn(
                        f"The members' weights are not learned, because {type(member).__name__} "
                        f"cannot be fitted on only {len(held.rest):,} of the sequences: {error}"
                    )
                    return {"member_weights": priors}
                solved[member] = self._views(twin, held)
            found.append(solved[member])
        trained, transferring = zip(*found, strict=True)
        logs = torch.stack([opinion.logs for opinion in trained])
        return {
            "member_weights": stacked_weights(logs, held.queries.labels, priors),
            "calibration": held.calibration(trained),
            "transfer_calibration": held.calibration(transferring),
        }

    def _views(self, model: SequenceModel, held: HeldOut) -> _Views:
        member, ranks = as_member(model), self._source.ranks
        trained = held.class_distances(member, ranks)
        differs = member.pyramid is not None or member.scored is not None
        return trained, held.class_distances(member, ranks, True) if differs else trained

    def _blind(self, member: SequenceModel, held: HeldOut) -> SequenceModel:
        """A solved member as it would be without the held-out sequences, which it has seen."""
        twin = unfitted_copy(member)
        twin.start_as_member(self._source.restricted_to(held.rest), untrained=True)
        return twin

    def _with_plans(self) -> list[tuple[SequenceModel, Alternation]]:
        pairs = zip(self._members, self._fits, strict=True)
        return [(member, fit.alternation) for member, fit in pairs if fit.alternation]
