"""Semantic virtual sequences, for zero-shot recognition (section 4.4)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch.nn.functional import normalize

from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.labels import Label, class_indices
from lightning_rvsml.core.sequences import Sequences, as_sequences, concatenate
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.descriptions import Described, check_dimension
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
        check_dimension(self.sequences, len(center))
        frames = self.sequences.frames
        return replace(
            self, sequences=self.sequences.with_frames(normalize(frames - center.to(frames)))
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
        in_context: Let the text model read each word in its clause, and judge each description by
            its own distances to the training sequences. Otherwise it reads each word alone.
    """

    default_measure: ClassVar[Measure] = Sinkhorn()

    sentence_vectors: str | Path | None = None
    center: bool = False
    text_model: str | Path | None = None
    in_context: bool = True

    def __post_init__(self) -> None:
        check_choice("in_context", self.in_context, (False, True))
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

    def describe(
        self, phrases: Any, word_vectors: Any, predictor: Predictor, *, lasting: bool = False
    ) -> Described:
        reads_words = self.text_model is None and self.sentence_vectors in (None, "mean")
        stored = predictor.bank and predictor.bank.word_vectors
        if reads_words and word_vectors is None and stored is None:
            raise InputError(
                "This model was trained on word vectors that were in memory, not in a file. Pass "
                "them again as word_vectors=."
            )
        found = in_space_of(predictor, self, as_descriptions(phrases, word_vectors))
        if lasting:
            _check_new(found, predictor)
        return found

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
        found = descriptions.words(semantic.text_model, in_context=semantic.in_context)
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


def as_described(semantic: Semantic, meanings: Meanings, descriptions: Descriptions) -> Described:
    """Keep what a prediction needs of centred meanings."""
    phrases = {label: descriptions.phrases[label] for label in meanings.labels}
    standardize = semantic.text_model is not None and semantic.in_context
    return Described(phrases, meanings.sequences, standardize)


def in_space_of(predictor: Predictor, semantic: Semantic, descriptions: Descriptions) -> Described:
    """Embed descriptions as a fitted model's own were."""
    bank = predictor.bank
    assert bank is not None
    descriptions = descriptions.as_trained(bank.word_vectors)
    meanings = distinct_meanings(semantic, descriptions, predictor.measure)
    return as_described(semantic, meanings.centered_on(bank.word_center), descriptions)


def _check_new(added: Described, predictor: Predictor) -> None:
    """Refuse a description that is the same as that of another class of the model."""
    bank, gallery = predictor.bank, predictor.gallery
    assert bank is not None
    labels, parts = list(gallery.trained_classes), [bank.sequences().to(added.sequences.frames)]
    if gallery.described is not None:
        labels, parts = labels + gallery.described.labels, [*parts, gallery.described.sequences]
    stays = (class_indices(labels, added.labels) < 0) & (
        class_indices(labels, gallery.all_classes) >= 0
    )
    labels = [labels[i] for i in stays.nonzero()[:, 0].tolist()] + added.labels
    together = concatenate([concatenate(parts)[stays], added.sequences])
    if (pair := find_duplicates(together, predictor.measure)) and pair[1] >= stays.sum():
        raise InputError(
            f"The description of {labels[pair[1]]!r} cannot be told apart from that of "
            f"{labels[pair[0]]!r}. Use other words."
        )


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
