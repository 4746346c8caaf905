"""Classes that are known by the vectors of their words, and how well a sequence fits each."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences, concatenate
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.comparison import sums_frames

MOST_TYPICAL = 512  # training sequences by which descriptions are standardised


@dataclass(frozen=True, eq=False)
class Described:
    """Descriptions in a model's learned space. Using them takes no text model."""

    phrases: dict[Label, str]
    sequences: Sequences  # one for each phrase
    standardize: bool  # whether each is judged by its own distances to the training sequences

    @property
    def labels(self) -> list[Label]:
        return list(self.phrases)

    def without(self, gone: Tensor) -> "Described | None":
        """Take out those that the (descriptions,) mask marks. Give None if none is left."""
        pairs = zip(self.phrases.items(), gone.tolist(), strict=True)
        phrases = dict(item for item, out in pairs if not out)
        return replace(self, phrases=phrases, sequences=self.sequences[~gone]) if phrases else None

    def after(self, earlier: "Described | None") -> "Described":
        """Append these to `earlier` ones, which have other labels."""
        if earlier is None:
            return self
        sequences = concatenate([earlier.sequences, self.sequences])
        return replace(self, phrases=earlier.phrases | self.phrases, sequences=sequences)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class Fits(NamedTuple):
    """How well sequences fit descriptions. Each is (sequences, descriptions)."""

    distances: Tensor
    scores: Tensor  # the highest wins
    misfits: Tensor  # 0 as near as a training sequence is to its description, 1 as to any


class Closeness:
    """Scores how much nearer a sequence is to each description than to those that were trained on.

    A description that resembles many trained ones is near everything, and an unusual one is near
    nothing. Standardising makes up for that, by the distances of typical training sequences. The
    spread is the geometric mean of the description's own and that of the trained ones.

    Args:
        described: What is scored.
        trained: The descriptions of the trained classes.
        measure: Compares them with encoded sequences, whose frames are the rows as in training.
        typical: Encoded training sequences. Without any, the scores rank as the distances do.

    Attributes:
        sequences: The descriptions, followed by the trained ones.
        means: (descriptions,) subtracted from the leads, which are then divided by `spreads`.
        of_typical: The (typical, descriptions) scores.
        near: Subtracted from a distance, which is then divided by `gap`, to give a misfit.
    """

    def __init__(
        self, described: Described, trained: Sequences, measure: Measure, typical: Sequences | None
    ) -> None:
        self.measure, self.count = measure, len(described.sequences)
        check_dimension(described.sequences, trained.features)
        self.sequences = concatenate([described.sequences, trained.to(described.sequences.frames)])
        self.means, self.spreads = torch.zeros(self.count).double(), torch.ones(self.count).double()
        self.of_typical, self.near, self.gap = self.means[None], 0.0, 1.0
        if typical is None or len(typical) < 2:
            return
        even = self._distances(typical)[1]
        leads, to_trained = self._leads(even), even[:, self.count :]
        own, usual = leads[:, : self.count], float(leads[:, self.count :].std(0).mean()) or 1.0
        self.spreads *= usual
        if described.standardize:
            self.means = own.mean(0)
            self.spreads = (usual * own.std(0).clamp_min(usual / 100)).sqrt()
        self.of_typical = (own - self.means) / self.spreads
        self.near = float(to_trained.amin(1).median())
        self.gap = max(float(to_trained.mean()) - self.near, usual / 100)

    def __call__(self, encoded: Sequences) -> Fits:
        distances, even = self._distances(encoded)
        scores = (self._leads(even)[:, : self.count] - self.means) / self.spreads
        misfits = (even[:, : self.count] - self.near) / self.gap
        return Fits(distances[:, : self.count], scores, misfits)

    def _distances(self, encoded: Sequences) -> tuple[Tensor, Tensor]:
        """Give the distances to all `sequences`, and the same made independent of the length."""
        check_dimension(self.sequences, encoded.features)
        own = self.sequences.to(encoded.frames.dtype)
        distances = self.measure.index(own, device=encoded.frames.device).distances(encoded)
        sizes = encoded.lengths[:, None] if sums_frames(self.measure) else 1
        return distances, distances.double() / sizes

    def _leads(self, even: Tensor) -> Tensor:
        return even[:, self.count :].mean(1, keepdim=True) - even


def check_dimension(descriptions: Sequences, dimension: int) -> None:
    """Refuse descriptions that lie in another space than the encoded frames."""
    if dimension != descriptions.features:
        raise InputError(
            f"The model encodes frames as {dimension} numbers, but the descriptions' vectors have "
            f"{descriptions.features}. Use the vectors that it was trained on."
        )
