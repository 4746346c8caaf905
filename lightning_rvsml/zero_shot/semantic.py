"""Semantic virtual sequences, for zero-shot recognition (section 4.4)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn.functional import normalize

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences, as_sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.virtual.base import DescribedSequences, Targets
from lightning_rvsml.zero_shot.descriptions import (
    Descriptions,
    Lexicon,
    as_descriptions,
    with_vectors,
)
from lightning_rvsml.zero_shot.duplicates import find_duplicates
from lightning_rvsml.zero_shot.sentence_vectors import sentence_vectors


@dataclass(frozen=True)
class Meanings:
    """The semantic sequence of each label, and the word that each of its elements stands for."""

    labels: list[Label]
    words: list[list[str]]
    sequences: Sequences

    def mean(self) -> torch.Tensor:
        return self.sequences.frames.mean(0)

    def centered_on(self, center: torch.Tensor | None) -> "Meanings":
        """Turn the elements into unit directions from `center`, unless it is None."""
        if center is None:
            return self
        self.check_dimension(len(center))
        frames = self.sequences.frames
        return replace(
            self, sequences=self.sequences.with_frames(normalize(frames - center.to(frames)))
        )

    def distances(self, measure: Measure, encoded: Sequences) -> torch.Tensor:
        """Compute (sequences, labels) distances on the CPU. Frames are the rows, as in training."""
        self.check_dimension(encoded.features)
        return measure.index(self.sequences.to(encoded.frames.dtype)).distances(encoded)

    def check_dimension(self, dimension: int) -> None:
        if dimension != self.sequences.features:
            raise InputError(
                f"The model encodes frames as {dimension} numbers, but the descriptions' "
                f"vectors have {self.sequences.features}. Use the vectors that it was trained on."
            )


@dataclass(frozen=True, kw_only=True)
class Semantic(DescribedSequences):
    """Each class is the unit vectors of the words that describe it.

    The DataModule's `descriptions` and `word_vectors` supply them. A model with these targets
    compares by `Sinkhorn` unless it is given a measure, since words and frames differ in order.

    Args:
        sentence_vectors: Use one vector for each class instead (the paper's "Vec"): "mean" for
            the mean of its words, a file, or the name of a sentence-transformers model.
        center: Subtract the mean vector of the training classes and scale to length 1 again.
            Without it, the phrase most like all the training phrases wins too often.
        text_model: The name or folder of a sentence-transformers model, which gives each word its
            vector in place of `word_vectors`. A name may end in `@revision`. A fit stores the
            revision, and the model keeps to it.
    """

    default_measure: ClassVar[Measure] = Sinkhorn()

    sentence_vectors: str | Path | None = None
    center: bool = False
    text_model: str | Path | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.sentence_vectors, str | Path | None):
            raise InputError(
                "sentence_vectors must be 'mean', a path or the name of a model, not "
                f"{self.sentence_vectors!r}."
            )
        if not isinstance(self.text_model, str | Path | None):
            raise InputError(
                f"text_model must be the name or folder of a model, not {self.text_model!r}."
            )
        if self.text_model is not None and self.sentence_vectors not in (None, "mean"):
            raise InputError(
                "text_model embeds each word, and sentence_vectors a whole description. Leave out "
                "one of the two."
            )

    def generate(self, training: TrainingData, measure: Measure) -> Targets:
        descriptions = with_vectors(training.descriptions()).only(training.classes)
        meanings = distinct_meanings(self, descriptions, measure)
        center = meanings.mean() if self.center else None
        bank = Bank(meanings.centered_on(center).sequences, torch.arange(len(training.classes)))
        bank.word_center, bank.word_vectors = center, _source(self, descriptions.lexicon)
        return Targets(bank, training.labels)

    def distances_to(
        self, phrases: Any, word_vectors: Any, predictor: Predictor, sequences: Sequences
    ) -> tuple[list[Label], torch.Tensor]:
        reads_words = self.text_model is None and self.sentence_vectors in (None, "mean")
        stored = predictor.bank and predictor.bank.word_vectors
        if reads_words and word_vectors is None and stored is None:
            raise InputError(
                "This model was trained on word vectors that were in memory, not in a file. Pass "
                "them again as word_vectors=."
            )
        descriptions = as_descriptions(phrases, word_vectors)
        return description_distances(predictor, self, sequences, descriptions)

    def embed(
        self,
        phrases: Any,
        *,
        word_vectors: Any = None,
        seen: Any = None,
        measure: Measure | None = None,
    ) -> Sequences:
        """Make the semantic sequence of each phrase, such as `RVSMLLoss` takes for `virtual`.

        With `center`, `seen` must give the phrases of the training classes. Phrases that `measure`
        (by default `Sinkhorn()`) cannot tell apart are refused, but a list may repeat one.

        Examples:
            >>> vectors = {"wave": [3, 0], "hand": [0, 2]}
            >>> Semantic().embed(["Wave!", "hand wave"], word_vectors=vectors)[1].tolist()
            [[0.0, 1.0], [1.0, 0.0]]
        """
        if self.center and seen is None:
            raise InputError(
                "center needs the phrases of the training classes. Pass them as seen=."
            )
        lexicon = Lexicon(word_vectors)

        def described(given: Any) -> Descriptions:  # numbered, so that repeated phrases stay
            numbered = dict(enumerate(given)) if isinstance(given, list | tuple) else given
            return replace(as_descriptions(numbered, None), lexicon=lexicon)

        descriptions = checked = described(phrases)
        if isinstance(phrases, list | tuple):
            checked = described(list(dict.fromkeys(phrases)))
        distinct_meanings(self, checked, measure or self.default_measure)
        center = meanings_of(self, described(seen)).mean() if self.center else None
        return meanings_of(self, descriptions).centered_on(center).sequences


def meanings_of(semantic: Semantic, descriptions: Descriptions) -> Meanings:
    """Embed each description on its own, so that unseen ones cannot shape training."""
    labels, source = list(descriptions.phrases), semantic.sentence_vectors
    words = [[phrase or str(label)] for label, phrase in descriptions.phrases.items()]
    if source is not None and source != "mean":
        vectors = sentence_vectors(source, descriptions)
        parts = [_unit([v], f"class {c!r}") for c, v in zip(labels, vectors, strict=True)]
    else:
        found = descriptions.words(semantic.text_model)
        parts = [_unit([v for _, v in pairs], _named(pairs)) for pairs in found]
        if source == "mean":
            parts = [normalize(part.mean(0, keepdim=True)) for part in parts]
        else:
            words = [[word for word, _ in pairs] for pairs in found]
    return Meanings(labels, words, as_sequences(parts, name="the descriptions' vectors"))


def distinct_meanings(semantic: Semantic, descriptions: Descriptions, measure: Measure) -> Meanings:
    """Return the meanings of classes to choose among, and refuse two that would always tie."""
    meanings = meanings_of(semantic, descriptions)
    if (pair := find_duplicates(meanings.sequences, measure)) is None:
        return meanings
    first, second = (_quoted(meanings.labels[i], descriptions) for i in pair)
    raise InputError(
        f"{first} and {second} cannot be told apart: they have the same vectors, to "
        f"{type(measure).__name__}. Describe one of them with other words that have a vector."
    )


def description_distances(
    predictor: Predictor, semantic: Semantic, sequences: Sequences, descriptions: Descriptions
) -> tuple[list[Label], torch.Tensor]:
    """Give the descriptions' labels, and the (sequences, descriptions) distances."""
    bank = predictor.bank
    assert bank is not None
    descriptions = descriptions.as_trained(bank.word_vectors)
    meanings = distinct_meanings(semantic, descriptions, predictor.measure)
    meanings = meanings.centered_on(bank.word_center)
    encoded = predictor.embedder.encode_all(sequences)
    return meanings.labels, meanings.distances(predictor.measure, encoded)


def _quoted(label: Label, descriptions: Descriptions) -> str:
    phrase = descriptions.phrases[label]
    return repr(label) if phrase in (label, "") else f"{label!r} ({phrase!r})"


def _source(semantic: Semantic, lexicon: Lexicon) -> str | None:
    """Name where the vectors come from, with its revision, for a fitted model to store."""
    if semantic.text_model is not None:
        return lexicon.text_model(semantic.text_model)
    if (sentences := semantic.sentence_vectors) is None or sentences == "mean":
        return lexicon.word_vectors.name
    return None if Path(sentences).expanduser().is_file() else lexicon.text_model(sentences)


def _named(pairs: list[tuple[str, np.ndarray]]) -> str:
    return "words " + ", ".join(repr(word) for word, _ in pairs)


def _unit(vectors: list[np.ndarray], owner: str) -> torch.Tensor:
    problem = f"The vectors of the {owner} must be equally long, finite and not all zero."
    try:
        table = torch.from_numpy(np.array(vectors, np.float64))
    except (TypeError, ValueError):
        raise InputError(problem) from None
    if table.ndim != 2:
        raise InputError(problem)
    units = table / table.norm(dim=1, keepdim=True)
    if not units.isfinite().all():
        raise InputError(problem)
    return units.float()
