"""The one evaluator: scores anything that encodes sequences, by searching a gallery."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_rvsml.data.split import Batch, Split
from lightning_rvsml.distributed import gathered, is_mine
from lightning_rvsml.errors import InputError
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.gallery import Gallery, smallest
from lightning_rvsml.metrics.functional import average_precisions, knn_labels
from lightning_rvsml.sequences import FRAMES_PER_BLOCK, Sequences, concatenate

Encode = Callable[[Sequences], Sequences]

NEIGHBORS_REPORTED = 5


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients; afterwards each submodule is in the mode it had."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def check_encoded(encoded: Sequences, indices: Tensor) -> Sequences:
    """Name the first sequence that an encoder turned into NaN or inf."""
    frames = encoded.frames.detach()
    if not frames.sum().isfinite() and not frames.isfinite().all():
        broken = next(i for i, one in enumerate(encoded) if not one.isfinite().all())
        raise InputError(
            f"The encoder gave NaN or inf for sequence {int(indices[broken])}. Its training has "
            "diverged: lower the learning rate, or normalise the input."
        )
    return encoded


def encode_batch(encode: Encode, batch: Batch) -> Sequences:
    encoded = check_encoded(encode(batch.sequences), batch.indices)
    return encoded.to(torch.promote_types(encoded.frames.dtype, torch.float32))


def encode_split(encode: Encode, split: Split) -> Sequences:
    """Every member, encoded a block at a time and collected on the CPU."""
    batches = split.batches(FRAMES_PER_BLOCK)
    return concatenate(encode_batch(encode, batch).to("cpu") for batch in batches)


@dataclass(frozen=True)
class Report:
    """The outcome for each query that was scored. Labels are class indices."""

    indices: Tensor  # positions among the queries, ascending
    labels: Tensor
    predicted: Tensor
    average_precisions: Tensor  # NaN where the gallery lacks the query's class
    neighbors: Tensor  # (queries, up to NEIGHBORS_REPORTED) positions in the gallery
    distances: Tensor  # to those neighbours

    def scores(self) -> dict[str, float]:
        return {
            "accuracy": float((self.predicted == self.labels).double().mean()),
            "map": float(self.average_precisions.double().nanmean().nan_to_num()),
        }


class Evaluator:
    """Ranks a gallery for blocks of queries. With several ranks, each scores its own share.

    The k nearest vote on a label, unless `encode` gives one frame of class scores: `scored` then
    holds the label of each score, and the highest decides.
    """

    def __init__(
        self,
        encode: Encode,
        measure: Measure,
        gallery: Split,
        k: int = 1,
        scored: Tensor | None = None,
    ) -> None:
        self._encode, self._labels, self._k, self._scored = encode, gallery.labels, k, scored
        self._gallery = Gallery(measure, encode_split(encode, gallery), first=True)
        self._blocks: list[tuple[Tensor, ...]] = []

    def update(self, batch: Batch) -> None:
        batch = batch.select(is_mine(batch.indices))
        if not len(batch):
            return
        encoded, labels = encode_batch(self._encode, batch), batch.labels.cpu()
        distances = self._gallery.distances(encoded)
        nearest, neighbors = smallest(distances, min(NEIGHBORS_REPORTED, len(self._gallery)))
        if self._scored is None:
            predicted = knn_labels(distances, self._labels, self._k)
        else:
            predicted = self._scored[encoded.frames.argmax(1).cpu()]
        precisions = average_precisions(distances, labels, self._labels)
        self._blocks.append((batch.indices, labels, predicted, precisions, neighbors, nearest))

    def report(self) -> Report:
        blocks = [block for share in gathered(self._blocks) for block in share]
        columns = [torch.cat(column) for column in zip(*blocks, strict=True)]
        return Report(*(column[columns[0].argsort()] for column in columns))


def evaluate(
    encode: Encode, measure: Measure, gallery: Split, queries: Split, k: int = 1
) -> Report:
    evaluator = Evaluator(encode, measure, gallery, k)
    for batch in queries.batches(FRAMES_PER_BLOCK):
        evaluator.update(batch)
    return evaluator.report()
