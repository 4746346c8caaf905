"""Classifying among phrases that are given at prediction time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, label_array
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.predictor import Predictor, Reject, Search
from lightning_rvsml.zero_shot.descriptions import Descriptions, as_descriptions
from lightning_rvsml.zero_shot.semantic import Semantic, distinct_meanings


def phrase_distances(
    predictor: Predictor, semantic: Any, sequences: Sequences, phrases: Any, word_vectors: Any
) -> tuple[list[Label], Tensor]:
    """The phrases' labels and the (sequences, phrases) distances, for a model's `virtual`."""
    if not isinstance(semantic, Semantic):
        raise InputError(
            "This model knows no words, so it cannot choose among phrases. Train one with "
            "virtual=Semantic() (--model.virtual Semantic)."
        )
    reads_words = semantic.text_model is None and semantic.sentence_vectors in (None, "mean")
    if reads_words and word_vectors is None and predictor.state.word_vectors is None:
        raise InputError(
            "This model was trained on word vectors that were in memory, not in a file. Pass "
            "them again as word_vectors=."
        )
    descriptions = as_descriptions(phrases, word_vectors)
    return description_distances(predictor, semantic, sequences, descriptions)


def description_distances(
    predictor: Predictor, semantic: Semantic, sequences: Sequences, descriptions: Descriptions
) -> tuple[list[Label], Tensor]:
    state = predictor.state
    descriptions = descriptions.as_trained(state.word_vectors)
    meanings = distinct_meanings(semantic, descriptions, predictor.measure)
    meanings = meanings.centered_on(state.word_center)
    encoded = predictor.embedder.encode_all(sequences)
    return meanings.labels, meanings.distances(predictor.measure, encoded)


def gated(
    predictor: Predictor,
    sequences: Sequences,
    described: Sequence[Label],
    k: int,
    search: Search,
    reject: Reject,
) -> tuple[np.ndarray, Tensor]:
    """The label that is `described` where novelty is high and else the model's, and the novelty."""
    threshold, found = predictor.threshold(reject), predictor.assess(sequences, k, search)
    rows = zip(found["labels"].tolist(), described, found["novelty"] > threshold, strict=True)
    return label_array([phrase if novel else own for own, phrase, novel in rows]), found["novelty"]
