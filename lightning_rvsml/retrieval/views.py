"""The ways in which a predictor compares sequences: an embedder and a measure each."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.compact import compact_encoder
from lightning_rvsml.encoders.embedder import Embedder, Encode, encode_set
from lightning_rvsml.encoders.rocket import RocketEncoder
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.balance import Balance


@dataclass(frozen=True)
class View:
    """An embedder and a measure. It ranks by the measure's own distance, and cannot be fused."""

    per_frame: ClassVar[bool] = False  # whether distances are made independent of the lengths
    aligns: ClassVar[bool] = True  # whether its summaries can draw up a shortlist
    transfers: ClassVar[bool] = False  # whether it compares otherwise where there are new classes

    embedder: Embedder
    measure: Measure
    weight: float = 1.0  # in the geometric mean of all views' distances
    confidence_weight: float = 1.0  # in probabilities
    novelty_weight: float = 1.0  # in novelty, if the space for new classes measures it
    memorizes: bool = True  # whether training sequences may end up far closer than new ones
    solved: bool = False  # whether its weights stay as they are during a fit
    transfer_weight: float | None = None  # in place of `weight`, in a gallery with new classes

    @property
    def decides_by_scores(self) -> bool:
        """Whether the highest class score decides, in place of the neighbours."""
        return self.embedder.encoder.gives_scores and not self.per_frame

    @property
    def is_closed_form(self) -> bool:
        """Whether it can be solved again for enrolled sequences."""
        return isinstance(self.embedder.encoder, RocketEncoder)

    def search_embedder(self) -> Embedder:
        """Make the embedder of a search, which holds for the current weights."""
        return self.embedder.for_search()

    def encode_gallery(self, encode: Encode, gallery: SequenceSet) -> Sequences:
        """Encode a gallery's raw sequences. `encode` is the search embedder."""
        return encode_set(encode, gallery)

    def compared(self, encoded: Sequences, new_classes: bool) -> Sequences:
        """Pick what is compared of an encoding, in a gallery with or without untrained classes."""
        return encoded


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedView(View):
    """Reuses the class scores that a fit gave to some of its sequences, exact up to rounding."""

    members: SequenceSet
    scores: Tensor  # (members, classes)

    def encode_gallery(self, encode: Encode, gallery: SequenceSet) -> Sequences:
        if gallery.source is not self.members.source:
            return encode_set(encode, gallery)
        places = torch.full([len(gallery.source)], -1)
        places[self.members.rows] = torch.arange(len(self.members))
        scores, missing = self.scores[places[gallery.rows]], places[gallery.rows] < 0
        if missing.any():
            scores[missing] = encode_set(encode, gallery.subset(missing.numpy())).frames.to(scores)
        return Sequences.from_frames(scores, torch.ones_like(gallery.rows))


@dataclass(frozen=True)
class FusedView(View):
    """Ranks by distances per frame, which can be combined with those of other views."""

    per_frame: ClassVar[bool] = True


@dataclass(frozen=True)
class PyramidView(FusedView):
    """With new classes, compares a pyramid's inner frames, which are less fitted to old ones."""

    transfers: ClassVar[bool] = True

    def search_embedder(self) -> Embedder:
        # One pass gives both, so that a first new class needs no new pass over the gallery.
        return self.embedder.with_encoder(_WithInner(compact_encoder(self.embedder.encoder)))

    def compared(self, encoded: Sequences, new_classes: bool) -> Sequences:
        width = vars(self.embedder.encoder)["width"]
        part = encoded.frames[:, :width] if new_classes else encoded.frames[:, width:]
        return encoded.with_frames(part.contiguous())


@dataclass(frozen=True, kw_only=True)
class ScoreView(FusedView):
    """Compares a query's class scores with 1 for a gallery sequence's class and 0 for the others.

    A new class has no score, so its sequences keep their own scores, and only directions count.
    """

    aligns: ClassVar[bool] = False
    transfers: ClassVar[bool] = True

    classes: list[Label]  # of the scores
    balance: Balance | None = None  # for rare classes, from this view alone

    def encode_gallery(self, encode: Encode, gallery: SequenceSet) -> Sequences:
        columns = match_classes(gallery.classes, self.classes)[0][gallery.labels]
        new = columns >= len(self.classes)
        scores = one_hot(columns.where(~new, 0), len(self.classes)).float()
        if new.any():
            scores[new] = encode_set(encode, gallery.subset(new.numpy())).frames.float()
        return Sequences.from_frames(scores, torch.ones_like(columns))

    def compared(self, encoded: Sequences, new_classes: bool) -> Sequences:
        return encoded.with_frames(normalize(encoded.frames)) if new_classes else encoded


class _WithInner(Encoder):
    def __init__(self, pyramid: Encoder) -> None:
        super().__init__()
        self.pyramid = pyramid

    def build(self, features: int, dimension: int) -> None:
        pass

    def forward(self, sequences: Sequences) -> Sequences:
        return self.pyramid(sequences, with_inner=True)
