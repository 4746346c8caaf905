"""The one evaluator: scores anything that encodes sequences, by searching a gallery."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.ranks import ALONE, Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.calibration import Calibration, Evidence, calibrate
from lightning_rvsml.retrieval.embedder import Encode, encode_batch
from lightning_rvsml.retrieval.encoded_gallery import EncodedGallery
from lightning_rvsml.retrieval.fusion import FusedGallery, Fusion
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.retrieval.ranking import average_precisions, knn_labels

NEIGHBORS_REPORTED = 5


@dataclass(frozen=True)
class Report:
    """The outcome for each query that was scored. Labels are class indices."""

    indices: Tensor  # positions among the queries, ascending
    labels: Tensor
    predicted: Tensor
    average_precisions: Tensor  # NaN where the gallery lacks the query's class
    neighbors: Tensor  # (queries, up to NEIGHBORS_REPORTED) positions in the gallery
    distances: Tensor  # to those neighbours

    def select(self, mask: Tensor) -> "Report":
        return Report(*(column[mask] for column in vars(self).values()))

    def scores(self) -> dict[str, float]:
        return {
            "accuracy": float((self.predicted == self.labels).double().mean()),
            "map": float(self.average_precisions.double().nanmean().nan_to_num()),
        }


@dataclass(frozen=True)
class Outcome:
    """A report, with the data that its indices point into. All count in `gallery.classes`."""

    report: Report
    queries: SequenceSet
    gallery: SequenceSet
    own: OwnSequences | None = None  # kept the queries from finding themselves


class Evaluator:
    """Ranks a gallery for blocks of queries. With several ranks, each scores its own share.

    The k nearest vote on a label, unless `encode` gives one frame of class scores: `scored` then
    holds the label of each score, and the highest decides. A `fusion` ranks in place of `encode`
    and `measure`; it `transfers` to classes that it was not trained on. A query that `own`
    recognises does not find itself.
    """

    def __init__(
        self,
        encode: Encode,
        measure: Measure,
        gallery: SequenceSet,
        k: int = 1,
        ranks: Ranks = ALONE,
        scored: Tensor | None = None,
        fusion: Fusion | None = None,
        transfers: bool = False,
        calibrates: bool = False,
        own: OwnSequences | None = None,
    ) -> None:
        self._own = own
        self._encode, self._labels, self._k, self._scored = encode, gallery.labels, k, scored
        self._gallery = (
            EncodedGallery(encode, measure, gallery)
            if fusion is None
            else FusedGallery(fusion, gallery, transfers)
        )
        self._ranks, self._classes, self._calibrates = ranks, len(gallery.classes), calibrates
        self._samples: list[Tensor] = []
        self._blocks: list[tuple[Tensor, ...]] = []

    def update(self, batch: Batch) -> None:
        batch = batch.select(self._ranks.owns(batch.indices))
        if not len(batch):
            return
        labels = batch.labels.cpu()
        if isinstance(self._gallery, FusedGallery):
            found = self._gallery.compare_recurring(batch)
        else:
            found = self._gallery.compare_encoded(encoded := encode_batch(self._encode, batch))
        if self._calibrates:
            by_class = found.by_class(self._labels, self._classes)
            self._samples.append(Evidence.of(by_class, len(self._labels.unique())).sample(labels))
        # Only now, so that calibration sees and skips the queries that the model has learned from.
        hidden = None if self._own is None else self._own.hidden(batch.sequences)
        if hidden is not None and hidden.any():
            found = found.without(hidden)
        nearest, neighbors = found.nearest(min(NEIGHBORS_REPORTED, len(self._gallery)))
        distances = found.distances
        if self._scored is None:
            predicted = knn_labels(distances, self._labels, self._k)
        else:
            predicted = self._scored[encoded.frames.argmax(1).cpu()]
        precisions = average_precisions(distances, labels, self._labels, hidden)
        self._blocks.append((batch.indices, labels, predicted, precisions, neighbors, nearest))

    def calibration(self) -> Calibration | None:
        """What the queries say, if it `calibrates`. Every rank must call this."""
        return calibrate(self._ranks.gather(self._samples))

    def report(self) -> Report:
        columns = [
            torch.cat(column) for column in zip(*self._ranks.gather(self._blocks), strict=True)
        ]
        return Report(*(column[columns[0].argsort()] for column in columns))


def evaluate(
    encode: Encode,
    measure: Measure,
    gallery: SequenceSet,
    queries: SequenceSet,
    k: int = 1,
    ranks: Ranks = ALONE,
    own: OwnSequences | None = None,
) -> Report:
    evaluator = Evaluator(encode, measure, gallery, k, ranks, own=own)
    for batch in queries.batches(FRAMES_PER_BLOCK):
        evaluator.update(batch)
    return evaluator.report()
