"""The phrase that describes each class."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, as_labels
from lightning_rvsml.io.class_tables import class_key, read_descriptions
from lightning_rvsml.io.recordings import listed
from lightning_rvsml.zero_shot.revisions import stored_commit
from lightning_rvsml.zero_shot.text_model import EXAMPLE, pinned_model, text_vector
from lightning_rvsml.zero_shot.word_vectors import (
    WordVectors,
    open_word_vectors,
    source_as_trained,
    tokenize,
)

SHIPPED = Path(__file__).with_name("class_descriptions")

_REMEDY = (
    "Describe it in a file with rows such as 'class,its description' and pass that as "
    "--data.descriptions (descriptions= in Python, which also takes a dict)."
)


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

    def find(self, words: Iterable[str], text_model: str | Path | None) -> dict[str, np.ndarray]:
        """A text model takes the source's place."""
        if text_model is None:
            return self.word_vectors.find(words)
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
        return {word: text_vector(model, word.lower()) for word in words}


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

    def words(self, text_model: str | Path | None = None) -> list[list[tuple[str, np.ndarray]]]:
        """For each phrase, its words that have a vector, with that vector."""
        tokens = [tokenize(text) for text in self.texts()]
        vectors = self.lexicon.find((word for words in tokens for word in words), text_model)
        for (label, phrase), words in zip(self.phrases.items(), tokens, strict=True):
            if not any(word in vectors for word in words):
                remedy = _REMEDY if self.positions else "Give it a phrase with other words."
                raise InputError(
                    f"The class {label!r} is left with no word: the word vectors have none of "
                    f"{phrase!r}. {remedy}"
                )
        return [[(word, vectors[word]) for word in words if word in vectors] for words in tokens]


def describe_classes(
    classes: Sequence[Label], given: Any, shipped: Path | None, word_vectors: Any
) -> Descriptions:
    """The user's phrase for each class, else the dataset's, else its label if that is text."""
    phrases = {label: label if isinstance(label, str) else "" for label in classes}
    if given == "sentences" and shipped and not Path(given).is_file():
        shipped, given = SHIPPED / "sentences" / shipped.name, None
    for source in (shipped, given):
        if source is not None and source != {}:
            phrases |= _match(_pairs(source, classes), classes, _called(source, "descriptions"))
    positions = {label: i for i, label in enumerate(classes)}
    return Descriptions(phrases, Lexicon(word_vectors), positions)


def as_descriptions(phrases: Any, word_vectors: Any) -> Descriptions:
    """Phrases of no dataset: a list, which labels itself, a dict by label, or a file of either."""
    if isinstance(phrases, str | Path) and not Path(phrases).expanduser().is_file():
        raise FileNotFoundError(
            f"There is no file {phrases}. Give phrases as a file, or as a list: [wave,sit down]."
        )
    labelled: dict[Label, str] = {}
    for name, phrase in _pairs(phrases, ()):
        _add(labelled, phrase if name == "" else name, phrase, _called(phrases, "phrases"))
    return Descriptions(labelled, Lexicon(word_vectors))


def find_class(name: Label, classes: Sequence[Label]) -> Label | None:
    """The class that is spelled like `name`, exactly or but for letter case and spacing."""
    for key in (str, class_key):
        if len(matches := [label for label in classes if key(label) == key(name)]) == 1:
            return matches[0]
    return None


def _called(source: Any, option: str) -> str:
    return str(source) if isinstance(source, str | Path) else option


def _pairs(source: Any, classes: Sequence[Label]) -> list[tuple[Any, str]]:
    if isinstance(source, str | Path):
        pairs: list[Any] = read_descriptions(Path(source).expanduser(), classes)
    elif isinstance(source, Mapping):
        names = as_labels(list(source), len(source), name="labels")
        pairs = list(zip(names, source.values(), strict=True))
    else:
        pairs = [("", phrase) for phrase in source] if isinstance(source, Iterable) else []
    if not pairs or not all(isinstance(phrase, str) for _, phrase in pairs):
        place = _called(source, repr(source)[:80])
        raise InputError(
            f"{place} holds no phrases, or not only text. Give one phrase for each class."
        )
    return [(name, str(phrase)) for name, phrase in pairs]


def _match(pairs: list[tuple[Any, str]], classes: Sequence[Label], place: str) -> dict[Label, str]:
    if all(name == "" for name, _ in pairs):
        if len(pairs) != len(classes):
            raise InputError(
                f"{place} lists {len(pairs)} phrases for {len(classes)} classes. Give one for "
                "each class in order, or rows such as 'class,its description'."
            )
        return {label: phrase for label, (_, phrase) in zip(classes, pairs, strict=True)}
    matched: dict[Label, str] = {}
    unknown = []
    for name, phrase in pairs:
        if (label := find_class(name, classes)) is None:
            unknown.append(str(name))
        else:
            _add(matched, label, phrase, place)
    # Spare rows are harmless, unless one of them may be a class that is misspelled.
    if unknown and (missing := [str(label) for label in classes if label not in matched]):
        raise InputError(
            f"{place} describes {listed(unknown)}, which the data does not have, but not "
            f"{listed(missing)}. Start each row with a label as the data spells it."
        )
    return matched


def _add(phrases: dict[Label, str], label: Label, phrase: str, place: str) -> None:
    if phrases.setdefault(label, phrase) != phrase:
        raise InputError(f"{place} has two descriptions of {label!r}. Keep one.")
