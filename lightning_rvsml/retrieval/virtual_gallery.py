"""The virtual sequences of a model's classes, for a search that needs no training set."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import class_indices
from lightning_rvsml.core.sequences import Sequences, blocks, frames_per_block, sum_frames
from lightning_rvsml.measures.base import Measure, align_batch
from lightning_rvsml.measures.index import Gallery
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.comparison import Opinion, query_blocks
from lightning_rvsml.retrieval.embedder import Embedder, encode_batch
from lightning_rvsml.retrieval.encoded_gallery import EncodedGallery, sums_frames
from lightning_rvsml.retrieval.state import FittedState

_FLOOR = 1e-6  # virtual elements are about 1 apart
_RIVALS = torch.arange(8)  # so many of each class, evenly spaced


class VirtualGallery:
    """Forgotten classes are left out. Enrolled sequences have no virtual ones, and stand in.

    Real sequences may all be much nearer to each other than to any virtual one. So the enrolled
    ones compete with a few real ones of the class that the virtual sequences choose.
    """

    def __init__(self, embedder: Embedder, measure: Measure, state: FittedState) -> None:
        if (bank := state.bank) is None:
            raise InputError("search='virtual' needs an RVSML model. Use 'exact'.")
        self._embedder, self._measure, self._bank = embedder, measure, bank
        self._count = len(state.current_classes())
        self.labels = class_indices(state.classes, state.current_classes())[bank.classes]
        large = isinstance(bank, UnitBank) and bank.is_large
        self.gallery = None if large else Gallery(measure, bank.sequences())
        self._real: EncodedGallery | None = None
        if state.enrolled is not None and len(split := state.searched_gallery()) and state.enrolled:
            by_class = split.labels.argsort(stable=True).split(split.labels.bincount().tolist())
            rivals = torch.stack([one[_RIVALS * len(one) // len(_RIVALS)] for one in by_class])
            enrolled = torch.arange(len(split) - state.enrolled, len(split))
            members, places = torch.cat([enrolled, rivals.flatten()]).unique(return_inverse=True)
            self._enrolled, self._rivals = places[: len(enrolled)], places[len(enrolled) :]
            real = split.subset(torch.isin(torch.arange(len(split)), members).numpy())
            self._real = EncodedGallery(embedder.evaluated, measure, real)
            self.labels = torch.cat([self.labels, split.labels[enrolled]])

    def class_distances(self, queries: Sequences) -> Iterator[tuple[Tensor, Tensor]]:
        """For each block of queries: (queries, classes) distances, and the encoded lengths."""
        present = self.labels >= 0
        for part in blocks(queries.lengths, frames_per_block(self._bank.dimension)):
            for batch in query_blocks(queries[part], len(self.labels)):
                batch.indices = batch.indices + part.start
                encoded = encode_batch(self._embedder.evaluated, batch)
                found = self._distances(encoded)[:, present]
                far = found.new_full((len(found), self._count), torch.inf)
                labels = self.labels[present].expand_as(found)
                yield far.scatter_reduce(1, labels, found, "amin"), encoded.lengths

    def opinion(self, distances: Tensor, lengths: Tensor) -> Opinion:
        """What `class_distances` gave, as logarithms."""
        sizes = lengths[:, None] if sums_frames(self._measure) else 1
        logs, per_frame = ((d.double() + _FLOOR).log() for d in (distances, distances / sizes))
        return Opinion(logs, per_frame, _FLOOR)

    def _distances(self, encoded: Sequences) -> Tensor:
        if self.gallery is None:
            found = torch.stack([self._to_unit_vectors(one) for one in encoded.to("cpu")])
        else:
            found = self.gallery.distances(encoded)
        if self._real is None:
            return found
        labels = self.labels[: found.shape[1]]
        nearest, chosen = found.where(labels >= 0, torch.inf).min(1, keepdim=True)
        rivals = self._rivals.view(self._count, -1)[labels[chosen[:, 0]]]
        candidates = torch.cat([rivals, self._enrolled.expand(len(found), -1)], 1)
        real = self._real.gallery.among(encoded, candidates).to(found) + self._real.floor
        scale = nearest / real[:, : len(_RIVALS)].amin(1, keepdim=True)
        return torch.cat([found, real[:, len(_RIVALS) :] * scale.where(scale.isfinite(), 1)], 1)

    def _to_unit_vectors(self, encoded: Tensor) -> Tensor:
        """One sequence's distances, without writing the unit vectors out."""
        bank = self._bank
        costs = (encoded.square().sum(1, keepdim=True) + 1 - 2 * encoded).clamp_min(0)
        by_class = costs.unflatten(1, (-1, bank.width)).transpose(0, 1).flatten(0, 1)
        stacked = Sequences.from_frames(by_class, [len(encoded)] * len(bank.classes))
        plans = align_batch(self._measure, stacked, bank.lengths)
        return sum_frames(stacked, (plans.weights * by_class).sum(1))
