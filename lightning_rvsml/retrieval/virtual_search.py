"""The virtual sequences of a model's classes, for a search that needs no training set."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import class_indices
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences, frames_per_block, sum_frames
from lightning_rvsml.encoders.embedder import encode_batch, encode_set
from lightning_rvsml.measures.base import align_batch
from lightning_rvsml.measures.index import Index
from lightning_rvsml.retrieval.bank import Bank, UnitBank
from lightning_rvsml.retrieval.comparison import (
    LogDistances,
    floor_for,
    nearest_by_class,
    query_blocks,
    sums_frames,
)
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.views import View

VIRTUAL_FLOOR = 1e-6  # virtual elements are about 1 apart
_RIVALS = torch.arange(8)  # sequences of each class, evenly spaced


class VirtualSearch:
    """Searches the virtual sequences, less forgotten classes, and the enrolled sequences.

    Real sequences may all be much nearer to each other than to any virtual one. So the enrolled
    ones compete with a few real ones of the class that the virtual sequences choose.
    """

    def __init__(self, view: View, bank: Bank | None, gallery: Gallery) -> None:
        if bank is None:
            raise InputError("search='virtual' needs an RVSML model. Use 'exact'.")
        self.embedder, self.measure, self.bank = view.embedder, view.measure, bank
        self._count = len(gallery.classes)
        self.labels = class_indices(gallery.trained_classes, gallery.classes)[bank.classes]
        large = isinstance(bank, UnitBank) and bank.is_large
        device = view.embedder.device
        self.index = None if large else view.measure.index(bank.sequences(), device=device)
        self._real: Index | None = None
        if gallery.is_edited and len(gallery.searched()) and gallery.enrolled:
            split = gallery.searched()
            by_class = split.labels.argsort(stable=True).split(split.labels.bincount().tolist())
            rivals = torch.stack([one[_RIVALS * len(one) // len(_RIVALS)] for one in by_class])
            enrolled = torch.arange(len(split) - gallery.enrolled, len(split))
            members, places = torch.cat([enrolled, rivals.flatten()]).unique(return_inverse=True)
            self._enrolled, self._rivals = places[: len(enrolled)], places[len(enrolled) :]
            real = split.subset(torch.isin(torch.arange(len(split)), members).numpy())
            encoded = encode_set(view.embedder.evaluated, real)
            self._real = view.measure.index(encoded, as_rows=True, device=device)
            self._real_floor = floor_for(encoded)
            self.labels = torch.cat([self.labels, split.labels[enrolled]])

    @property
    def has_real_sequences(self) -> bool:
        """Whether enrolled sequences take part."""
        return self._real is not None

    @property
    def frames_at_once(self) -> int:
        """How many frames a block of queries should have."""
        return self.embedder.encoder.frames_at_once or frames_per_block(self.bank.dimension)

    def class_distances(self, queries: Sequences) -> Iterator[tuple[Tensor, Tensor]]:
        """Give what `compare` does, block by block."""
        return map(self.compare, query_blocks(queries, len(self.labels), self.frames_at_once))

    def compare(self, queries: Batch) -> tuple[Tensor, Tensor]:
        """Give (queries, classes) distances and the encoded lengths."""

        def compute() -> tuple[Tensor, Tensor]:
            present, encoded = self.labels >= 0, encode_batch(self.embedder.evaluated, queries)
            found = self._distances(encoded)[:, present]
            return nearest_by_class(found, self.labels[present], self._count), encoded.lengths

        return queries.remembered(self, compute)

    def log_distances(self, distances: Tensor, lengths: Tensor) -> LogDistances:
        """Take the logarithms of what `class_distances` gave."""
        sizes = lengths[:, None] if sums_frames(self.measure) else 1
        logs, per_frame = (
            (d.double() + VIRTUAL_FLOOR).log() for d in (distances, distances / sizes)
        )
        return LogDistances(logs, per_frame, VIRTUAL_FLOOR)

    def _distances(self, encoded: Sequences) -> Tensor:
        if self.index is None:
            found = torch.stack([self._to_unit_vectors(one) for one in encoded.to("cpu")])
        else:
            found = self.index.distances(encoded)
        if self._real is None:
            return found
        labels = self.labels[: found.shape[1]]
        nearest, chosen = found.where(labels >= 0, torch.inf).min(1, keepdim=True)
        rivals = self._rivals.view(self._count, -1)[labels[chosen[:, 0]]]
        candidates = torch.cat([rivals, self._enrolled.expand(len(found), -1)], 1)
        real = self._real.among(encoded, candidates).to(found) + self._real_floor
        scale = nearest / real[:, : len(_RIVALS)].amin(1, keepdim=True)
        return torch.cat([found, real[:, len(_RIVALS) :] * scale.where(scale.isfinite(), 1)], 1)

    def _to_unit_vectors(self, encoded: Tensor) -> Tensor:
        """Compute one sequence's distances, without writing the unit vectors out."""
        bank = self.bank
        costs = (encoded.square().sum(1, keepdim=True) + 1 - 2 * encoded).clamp_min(0)
        by_class = costs.unflatten(1, (-1, bank.width)).transpose(0, 1).flatten(0, 1)
        stacked = Sequences.from_frames(by_class, [len(encoded)] * len(bank.classes))
        plans = align_batch(self.measure, stacked, bank.lengths)
        return sum_frames(stacked, (plans.weights * by_class).sum(1))
