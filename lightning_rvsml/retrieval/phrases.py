"""Choosing among phrases that are given with a prediction."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lightning_rvsml.core.labels import label_array
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.descriptions import Described
from lightning_rvsml.retrieval.predictor import Predictor, Reject, Search


@dataclass(frozen=True)
class PhraseChoice:
    """The label of each sequence, and its phrases from the best to the worst."""

    labels: np.ndarray
    ranked: np.ndarray  # (sequences, phrases) labels
    distances: Tensor  # to those
    novelty: Tensor | None


def choose_phrases(
    predictor: Predictor,
    phrases: Described,
    sequences: Sequences,
    k: int,
    search: Search | None,
    reject: Reject | None,
) -> PhraseChoice:
    """Give each sequence its best phrase or, with `reject`, only those that are not familiar."""
    distances, scores, _ = predictor.closeness(phrases)(predictor.embedder.encode_all(sequences))
    order = scores.argsort(dim=1, descending=True, stable=True)
    ranked = label_array(phrases.labels)[order.numpy()]
    labels, novelty = ranked[:, 0], None
    if reject == "gate":
        predictor.gate()
        found = predictor.describing(phrases).assess(sequences, k, search)
        labels, novelty = found.labels, found.novelty
    elif reject is not None:
        labels, novelty = predictor.labels_unless_novel(
            sequences, k, search, reject, labels.tolist()
        )
    return PhraseChoice(labels, ranked, distances.gather(1, order), novelty)
