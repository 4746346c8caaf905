"""Classifying among phrases that are given at prediction time."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from lightning_rvsml.data.descriptions import as_descriptions
from lightning_rvsml.errors import InputError
from lightning_rvsml.labels import Label
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.virtual.semantic import Semantic, meanings_of

if TYPE_CHECKING:
    from lightning_rvsml.modules.fitted import FittedModel


def phrase_distances(
    model: "FittedModel", sequences: Sequences, phrases: Any, word_vectors: Any
) -> tuple[list[Label], Tensor]:
    """The phrases' labels, and the (sequences, phrases) distances."""
    semantic = getattr(model, "virtual", None)
    if not isinstance(semantic, Semantic):
        raise InputError(
            "This model knows no words, so it cannot choose among phrases. Train one with "
            "virtual=Semantic() (--model.virtual Semantic)."
        )
    if word_vectors is None:
        word_vectors = model._fitted().word_vectors
        if word_vectors is None and semantic.sentence_vectors in (None, "mean"):
            raise InputError(
                "This model was trained on word vectors that were in memory, not in a file. Pass "
                "them again as word_vectors=."
            )
    meanings = meanings_of(semantic, as_descriptions(phrases, word_vectors))
    meanings = meanings.around(model._fitted().word_center)
    encoded = model._encode_all(lambda block: model._embed(model._prepare(block)), sequences)
    return meanings.labels, meanings.distances(model.measure, encoded)
