"""The score of a measure that has learned nothing, which `rvsml run` prints for comparison."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from lightning.pytorch import Trainer
from tqdm import tqdm

from lightning_rvsml.core.outliers import check_scale, usual_range_of
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.timeline import halvings_to
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.retrieval.evaluation import Evaluator, evaluator_for
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.retrieval.unlearned import unlearned_search
from lightning_rvsml.training import workarounds

# Work counts cells of alignments, times their features and what else a cell costs.
_CELL = 8
_FREE_WORK = 5e10  # about a second
_WORK_PER_FRAME = 4e4  # of the training set; about a tenth of the closed form's fit
_SLOW_MODEL = 30  # times as much, for a model that itself searches by alignments
_SHORTENED = 256  # frames in a typical sequence
_FEWEST_QUERIES = 200


@dataclass
class PlainRow:
    """Scores the plain measure on one set of queries, or on each fold.

    Attributes:
        measure: How sequences are compared.
        k: How many neighbours vote.
        exact: Take the frames as they are, and all queries, as published baselines do. Otherwise
            features are standardised, and the work grows only in proportion to the data.
        scales_costs: Bring the costs of OPW near 1, which its parameters presume.
        is_quick: Whether the model beside it takes no alignments, and so leaves it little time.
        folds: How many sets of queries it will get.
    """

    measure: Measure
    k: int
    exact: bool
    scales_costs: bool
    is_quick: bool
    folds: int
    _scored: int = field(default=0, init=False)
    _offered: int = field(default=0, init=False)
    _shortened: bool = field(default=False, init=False)

    def scores(
        self, gallery: SequenceSet, queries: SequenceSet, own: OwnSequences | None, trainer: Trainer
    ) -> dict[str, float]:
        """Give the accuracy and MAP of the queries."""
        check_scale(usual_range_of(gallery))
        ranks, measure = workarounds.ranks_of(trainer), self._measure_for(gallery)
        self._offered += len(queries)
        if self.exact:
            evaluator = evaluator_for(lambda xs: xs, measure, gallery, self.k, ranks, own)
        else:
            longest, queries = self._affordable(gallery, queries)
            evaluator = Evaluator(unlearned_search(gallery, measure, longest), self.k, ranks, own)
        self._scored += len(queries)
        hidden = trainer.progress_bar_callback is None or not trainer.is_global_zero
        with tqdm(total=len(queries), desc="Plain measure", leave=False, disable=hidden) as bar:
            for batch in queries.batches(4096):
                evaluator.update(batch)
                bar.update(len(batch))
        return evaluator.evaluation(queries).scores()

    def title(self) -> str:
        return f"Plain {type(self.measure).__name__}"

    def notes(self) -> list[str]:
        """Say where the scores so far are estimates."""
        sample = f"on a sample of {self._scored:,} of the {self._offered:,} sequences"
        ways = [sample] * (self._scored < self._offered)
        ways += [f"with adjacent frames averaged down to at most {_SHORTENED}"] * self._shortened
        return [f"{self.title()} is estimated {', '.join(ways)}."] if ways else []

    def _measure_for(self, gallery: SequenceSet) -> Measure:
        if not (isinstance(self.measure, OPW) and self.scales_costs):
            return self.measure
        variances = gallery.sequences().frames.var(0, correction=0)
        spread = 2 * float((variances if self.exact else variances > 0).sum())
        return replace(self.measure, cost_scale=1 / (spread or 1.0))

    def _affordable(self, gallery: SequenceSet, queries: SequenceSet) -> tuple[int, SequenceSet]:
        """Choose the typical length and the queries that the work allows."""
        frames, typical = int(gallery.lengths.sum()), int(gallery.lengths.median())
        allowed = max(_FREE_WORK / self.folds, _WORK_PER_FRAME * frames)
        allowed *= 1 if self.is_quick else _SLOW_MODEL
        work = frames * int(queries.lengths.sum()) * (gallery.source.features + _CELL)
        if work <= allowed:
            return typical, queries
        halvings = halvings_to(_SHORTENED, typical)
        self._shortened |= halvings > 0
        count = max(len(queries) * allowed * 4**halvings / work, _FEWEST_QUERIES / self.folds)
        drawn = torch.randperm(len(queries), generator=torch.Generator().manual_seed(0))
        return _SHORTENED, queries.subset(np.asarray(drawn < count))
