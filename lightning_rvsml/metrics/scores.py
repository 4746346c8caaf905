"""The metrics. Their state is two sums, whatever the number of pairs."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.retrieval.ranking import average_precisions, knn_labels


class _MeanOverQueries(Metric):
    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    queries: Tensor

    def __init__(self, total_name: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Each score names its own state: a MetricCollection permanently merges metrics whose
        # states have the same names and happen to be equal after the first block.
        self._total_name = total_name
        self.add_state(total_name, torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("queries", torch.tensor(0), dist_reduce_fx="sum")

    @abstractmethod
    def _score(self, distances: Tensor, labels: Tensor, gallery_labels: Tensor) -> Tensor:
        """Give one score per query, or NaN to leave the query out."""

    def update(self, distances: Any, labels: Any, gallery_labels: Any) -> None:
        """Add a block of queries: (queries, gallery) distances, and both sides' class indices."""
        try:
            distances = torch.as_tensor(distances).detach()
            labels, gallery_labels = (
                torch.as_tensor(side, device=distances.device) for side in (labels, gallery_labels)
            )
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"Distances and labels must be numbers: {error}") from error
        if distances.ndim != 2 or distances.shape != labels.shape + gallery_labels.shape:
            raise InputError(
                f"distances has shape {tuple(distances.shape)}, but labels and gallery_labels have "
                f"{tuple(labels.shape)} and {tuple(gallery_labels.shape)}. Pass (queries, gallery)."
            )
        if distances.isnan().any():
            raise InputError("distances holds NaN. Check the encoder's output.")
        if distances.numel():
            wide = distances.to(torch.promote_types(distances.dtype, torch.float32))
            scores = self._score(wide, labels, gallery_labels).to(self.device)
            setattr(self, self._total_name, getattr(self, self._total_name) + scores.nansum())
            self.queries += (~scores.isnan()).sum()

    def compute(self) -> Tensor:
        return getattr(self, self._total_name) / self.queries.clamp_min(1)


class KNNAccuracy(_MeanOverQueries):
    """The share of queries whose k nearest sequences vote for their class.

    A tied vote goes to the class with the nearest member. A query whose class is not in the
    gallery counts as wrong.

    Examples:
        >>> KNNAccuracy()([[1.0, 2.0], [1.0, 2.0]], [0, 1], [0, 1])
        tensor(0.5000)
    """

    def __init__(self, k: int = 1, **kwargs: Any) -> None:
        check_count("k", k)
        super().__init__(f"hits_at_{k}", **kwargs)
        self.k = k

    def _score(self, distances: Tensor, labels: Tensor, gallery_labels: Tensor) -> Tensor:
        return (knn_labels(distances, gallery_labels, self.k) == labels).float()


class MeanAveragePrecision(_MeanOverQueries):
    """Average precision over the whole ranking, not interpolated, averaged over the queries.

    A query whose class is not in the gallery is left out; with no query left, the score is 0.

    Examples:
        >>> MeanAveragePrecision()([[1.0, 2.0], [1.0, 2.0]], [0, 1], [0, 1])
        tensor(0.7500)
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__("precisions", **kwargs)

    def _score(self, distances: Tensor, labels: Tensor, gallery_labels: Tensor) -> Tensor:
        return average_precisions(distances, labels, gallery_labels)
