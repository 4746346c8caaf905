"""Scores of a block of queries against a whole gallery."""

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.measures.index import smallest


def vote(neighbor_labels: Tensor) -> Tensor:
    """Give the commonest of each row of (queries, k) labels. A tie goes to the leftmost."""
    votes = torch.stack([(row[:, None] == row).sum(1) for row in neighbor_labels])
    return neighbor_labels.gather(1, votes.argmax(1, keepdim=True))[:, 0]


def knn_labels(distances: Tensor, gallery_labels: Tensor, k: int) -> Tensor:
    """Label (queries,) by a vote of the `k` nearest, from (queries, gallery) distances."""
    check_count("k", k)
    if k > len(gallery_labels):
        raise InputError(f"k is {k}, but the gallery has {len(gallery_labels)} sequences. Lower k.")
    return vote(gallery_labels[smallest(distances.cpu(), k)[1].to(gallery_labels.device)])


def average_precisions(
    distances: Tensor, labels: Tensor, gallery_labels: Tensor, hidden: Tensor | None = None
) -> Tensor:
    """Compute (queries,) average precisions from (queries, gallery) distances.

    Equal distances rank in the gallery's order. Distances that are `hidden` must be infinite, and
    do not count. A query whose class is absent gives NaN.
    """
    order = distances.argsort(dim=1, stable=True)
    relevant = gallery_labels[order] == labels[:, None]
    if hidden is not None:
        relevant &= ~hidden.gather(1, order)
    hits = relevant.cumsum(1, dtype=torch.float32)
    ranks = torch.arange(1, distances.shape[1] + 1, device=distances.device)
    return (hits / ranks * relevant).sum(1) / hits[:, -1]
