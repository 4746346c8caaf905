"""A gallery as one model has encoded it."""

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, concatenate
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.index import Gallery
from lightning_rvsml.measures.soft_dtw import SoftDTW
from lightning_rvsml.retrieval.comparison import Comparison, Opinion, floor_for
from lightning_rvsml.retrieval.embedder import Encode, encode_batch, encode_split


class EncodedGallery:
    """Queries are raw sequences, which `encode` brings into the space of `encoded`."""

    def __init__(
        self, encode: Encode, measure: Measure, split: SequenceSet, encoded: Sequences | None = None
    ) -> None:
        self._encode, self._measure = encode, measure
        self.encoded = encode_split(encode, split) if encoded is None else encoded
        self.gallery = Gallery(measure, self.encoded, gallery_as_rows=True, labels=split.labels)
        self.floor = floor_for(self.encoded)

    def __len__(self) -> int:
        return len(self.gallery)

    def edited(self, split: SequenceSet, kept: Tensor) -> "EncodedGallery":
        """For a `split` of the sequences at `kept` and then new ones, which alone are encoded."""
        parts = [self.encoded[kept]]
        if len(added := split.tail(len(split) - len(kept))):
            parts.append(encode_split(self._encode, added))
        return EncodedGallery(self._encode, self._measure, split, concatenate(parts))

    def candidates(self, queries: Batch, count: int) -> Tensor:
        return self.gallery.candidates(encode_batch(self._encode, queries), count)

    def compare(self, queries: Batch, shortlist: int | Tensor | None = None) -> Comparison:
        """With all, with so many likely neighbours, or with each query's row of positions."""
        return self.compare_encoded(encode_batch(self._encode, queries), shortlist)

    def compare_encoded(
        self, encoded: Sequences, shortlist: int | Tensor | None = None
    ) -> Comparison:
        candidates = shortlist
        if isinstance(candidates, int):
            few = candidates < len(self)
            candidates = self.gallery.candidates(encoded, candidates) if few else None
        if candidates is None:
            distances, lengths = self.gallery.distances(encoded), self.encoded.lengths
        else:
            distances = self.gallery.among(encoded, candidates)
            lengths = self.encoded.lengths[candidates]
        sizes = encoded.lengths[:, None] + lengths if sums_frames(self._measure) else torch.ones(())
        logs = (distances.double() + self.floor).log()
        per_frame = ((distances / sizes).double() + self.floor).log()
        return Comparison(distances, [Opinion(logs, per_frame, self.floor)], candidates)


def sums_frames(measure: Measure) -> bool:
    """A sum along a path grows with the lengths; a transport plan adds up to 1."""
    return isinstance(measure, DTW | SoftDTW)
