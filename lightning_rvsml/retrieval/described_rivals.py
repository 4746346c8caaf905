"""How classes that were enrolled by description compete with those that have examples."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_rvsml.core.labels import Label, class_indices
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.encoders.embedder import Embedder, encode_batch
from lightning_rvsml.retrieval.calibration import ConfidenceScale
from lightning_rvsml.retrieval.descriptions import Closeness, Fits
from lightning_rvsml.retrieval.prediction import Prediction

# These were chosen on MSR Action3D's training subjects, where some seen classes played the unseen.
FIT = 0.7  # of the closeness, beside the log novelty
SHARPNESS = 2.0  # log odds for each unit of their sum
FULL_FIT, NO_FIT = 0.15, 0.9  # misfits at which a description explains all of a novelty, and none
_SHARE_EACH, _MOST_SHARE = 0.05, 0.35  # of known sequences that descriptions may take, with no gate
_LEAST_DEVIATION = 0.5  # of the log novelty; classes that are far apart need not give up that share
TINY = 1e-30
REHEARSED_PARTS = 4  # of the trained classes, each of which plays the unseen for a gate


class DescribedRivals:
    """Lets a description win a sequence that is novel, and unusually near to it.

    Args:
        labels: The described classes.
        closeness: Scores them.
        embedder: Encodes for it.
        known: Has the novelties of sequences of known classes that were not learned from.
        gate: The share of those that a rehearsal has found best to give up, if there was one.

    Attributes:
        median: Of the known sequences' log novelties.
        share: Of the known sequences, about how many the descriptions take.
        bias: Added to the evidence, so that the share is kept.
    """

    def __init__(
        self,
        labels: list[Label],
        closeness: Closeness,
        embedder: Embedder,
        known: ConfidenceScale,
        gate: float | None,
    ) -> None:
        self.labels, self.closeness, self.embedder = labels, closeness, embedder
        logs = (torch.tensor(known.novelties, dtype=torch.float64) + TINY).log()
        self.median, deviation = float(logs.median()), float(logs.std(correction=0))
        widened = (logs - self.median) * max(_LEAST_DEVIATION / (deviation or 1), 1)
        self._known = self.median + widened[:, None] + FIT * closeness.of_typical.amax(1)
        self.share = min(_SHARE_EACH * len(labels), _MOST_SHARE)
        if gate is not None:
            # The best share grows about as the root of the number of descriptions.
            rehearsed = max((len(closeness.sequences) - len(labels)) / REHEARSED_PARTS, 2)
            self.share = gate * min(len(labels) / rehearsed, 1) ** 0.5
        self.bias = -float(self._known.quantile(1 - self.share))

    def threshold_for(self, share: float) -> float:
        """Give the log odds above which another share of the known sequences would be taken."""
        return SHARPNESS * (float(self._known.quantile(1 - share)) + self.bias)

    def logits(self, queries: Batch, novelty: Tensor) -> Tensor:
        """Give (queries, descriptions) log odds, from the novelty among the other classes."""
        evidence = (novelty.double() + TINY).log()[:, None] + FIT * self._fits(queries).scores
        return SHARPNESS * (evidence + self.bias)

    def decided(self, found: Prediction, logits: Tensor, classes: list[Label]) -> Prediction:
        """Let the descriptions overrule a prediction, and widen it to all `classes`."""
        old, own = class_indices(found.classes, classes), class_indices(self.labels, classes)
        highest, best = logits.max(1)
        if (chances := found.probabilities) is not None:
            logs = chances.new_full((len(chances), len(classes)), -torch.inf)
            logs[:, old] = (chances / chances.amax(1, keepdim=True)).log()
            logs[:, own] = logs[:, own].maximum(logits)  # a class may have examples too
            chances = logs.softmax(1)
        winners = own[best].where(highest > 0, old[found.winners])
        return replace(found, classes=classes, winners=winners, probabilities=chances)

    def novelty(self, queries: Batch, novelty: Tensor) -> Tensor:
        """Lower the novelty of what a description wins, the more the better that one fits.

        A description always wins noise too, which it explains no better than a wrong one does.
        """
        highest, best = self.logits(queries, novelty).max(1, keepdim=True)
        misfit = self._fits(queries).misfits.gather(1, best)[:, 0]
        excess = ((novelty + TINY).log() - self.median).clamp_min(0)
        explained = ((NO_FIT - misfit) / (NO_FIT - FULL_FIT)).clamp(0, 1) * (highest[:, 0] > 0)
        return novelty * (-explained * excess).exp()

    def _fits(self, queries: Batch) -> Fits:
        encode = self.embedder.evaluated
        return queries.remembered(self, lambda: self.closeness(encode_batch(encode, queries)))
