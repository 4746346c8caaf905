"""The phrases of classes, with the vectors of their words."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.revisions import stored_commit
from lightning_rvsml.data.descriptions import ClassPhrases, as_phrases
from lightning_rvsml.zero_shot.text_model import (
    EXAMPLE,
    pinned_model,
    text_vector,
    vectors_in_context,
)
from lightning_rvsml.zero_shot.word_vectors import (
    WordVectors,
    open_word_vectors,
    source_as_trained,
    tokenize,
)

_REMEDY = (
    "Describe it in a file with rows such as 'class,its description' and pass that as "
    "--data.descriptions (descriptions= in Python, which also takes a dict)."
)

_CLAUSE_END = re.compile(r"(?<!\d)[.,:]|[.,:](?!\d)|[;!?\n\u3001\u3002\uff0c\uff1b]|\band\b", re.I)

_Words = list[tuple[str, np.ndarray]]


class Lexicon:
    """A source of word vectors that is not opened, or downloaded, until a word is needed.

    `stored` is the source that a fitted model remembers, which fixes the revision.
    """

    def __init__(self, source: Any, stored: str | None = None) -> None:
        self.source, self._stored = source, stored

    @cached_property
    def word_vectors(self) -> WordVectors:
        return open_word_vectors(source_as_trained(self.source, self._stored))

    def text_model(self, name: str | Path) -> str | None:
        """Return `name@revision`, or None if `name` is neither a folder nor a repository."""
        return pinned_model(name, stored_commit(self._stored))

    def reader(self, text_model: str | Path) -> str:
        """Pin the text model that gives the words their vectors in place of the source."""
        if self.source is not None:
            raise InputError(
                f"The words get their vectors from the text_model {text_model}, so word_vectors "
                "would not be used. Leave out one of the two."
            )
        if (model := self.text_model(text_model)) is None:
            raise FileNotFoundError(
                f"There is no folder {text_model}. text_model takes the folder or the name of a "
                f"sentence-transformers model, such as {EXAMPLE}."
            )
        return model


@dataclass(frozen=True)
class Descriptions:
    """Phrases by label. `positions` gives each one's class index, for a dataset's classes."""

    phrases: dict[Label, str]
    lexicon: Lexicon
    positions: dict[Label, int] | None = None

    def only(self, classes: Iterable[Label]) -> "Descriptions":
        return replace(self, phrases={label: self.phrases[label] for label in classes})

    def as_trained(self, stored: str | None) -> "Descriptions":
        """Take the vectors from the source and the revision that a fit has `stored`."""
        return replace(self, lexicon=Lexicon(self.lexicon.source, stored)) if stored else self

    def texts(self) -> list[str]:
        for label, phrase in self.phrases.items():
            if not phrase.strip():
                raise InputError(f"The class {label!r} has no description. {_REMEDY}")
        return list(self.phrases.values())

    def words(
        self, text_model: str | Path | None = None, *, in_context: bool = True
    ) -> list[_Words]:
        """List each phrase's (word, vector) pairs, leaving out the words without a vector."""
        texts = self.texts()
        if text_model is None:
            vectors = self.lexicon.word_vectors.find(w for text in texts for w in tokenize(text))
            found = [[(w, vectors[w]) for w in tokenize(text) if w in vectors] for text in texts]
        else:
            model = self.lexicon.reader(text_model)
            found = [(_in_context if in_context else _alone)(model, text) for text in texts]
        for (label, phrase), words in zip(self.phrases.items(), found, strict=True):
            if not words:
                remedy = _REMEDY if self.positions else "Give it a phrase with other words."
                raise InputError(
                    f"The class {label!r} is left with no word: the word vectors have none of "
                    f"{phrase!r}. {remedy}"
                )
        return found


def _alone(model: str, text: str) -> _Words:
    return [(word, text_vector(model, word.lower())) for word in tokenize(text)]


def _in_context(model: str, text: str) -> _Words:
    """Read each clause alone, so that it means the same in every description that has it."""
    clauses = filter(None, (tuple(tokenize(clause)) for clause in _CLAUSE_END.split(text)))
    return [
        pair for one in clauses for pair in zip(one, vectors_in_context(model, one), strict=True)
    ]


_OF_DATASETS: WeakKeyDictionary[ClassPhrases, Descriptions] = WeakKeyDictionary()


def with_vectors(classes: ClassPhrases) -> Descriptions:
    """Give a dataset's phrases their word vectors, which are opened only once for it."""
    positions = {label: i for i, label in enumerate(classes.phrases)}
    fresh = Descriptions(classes.phrases, Lexicon(classes.word_vectors), positions)
    return _OF_DATASETS.setdefault(classes, fresh)


def as_descriptions(phrases: Any, word_vectors: Any) -> Descriptions:
    """Give word vectors to phrases of no dataset: a list, a dict by label, or a file of either."""
    return Descriptions(as_phrases(phrases), Lexicon(word_vectors))
