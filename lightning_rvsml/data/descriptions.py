"""The phrase that describes each class."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, as_labels
from lightning_rvsml.data.readers.class_tables import class_key, read_descriptions
from lightning_rvsml.data.readers.recordings import listed

SHIPPED = Path(__file__).with_name("datasets") / "class_descriptions"


@dataclass(frozen=True, eq=False)
class ClassPhrases:
    """The phrase of each class of a dataset, in their order, and the source of the word vectors."""

    phrases: dict[Label, str]
    word_vectors: Any


def describe_classes(
    classes: Sequence[Label], given: Any, shipped: Path | None, word_vectors: Any
) -> ClassPhrases:
    """Take the user's phrase for each class, else the dataset's, else its label if that is text."""
    phrases = {label: label if isinstance(label, str) else "" for label in classes}
    if given == "sentences" and shipped and not Path(given).is_file():
        shipped, given = SHIPPED / "sentences" / shipped.name, None
    for source in (shipped, given):
        if source is not None and source != {}:
            phrases |= _match(_pairs(source, classes), classes, _called(source, "descriptions"))
    return ClassPhrases(phrases, word_vectors)


def as_phrases(phrases: Any) -> dict[Label, str]:
    """Read phrases of no dataset: a list, which labels itself, a dict, or a file of either."""
    if isinstance(phrases, str | Path) and not Path(phrases).expanduser().is_file():
        raise FileNotFoundError(
            f"There is no file {phrases}. Give phrases as a file, or as a list: [wave,sit down]."
        )
    labelled: dict[Label, str] = {}
    for name, phrase in _pairs(phrases, ()):
        _add(labelled, phrase if name == "" else name, phrase, _called(phrases, "phrases"))
    return labelled


def find_class(name: Label, classes: Sequence[Label]) -> Label | None:
    """Find the class that is spelled like `name`, exactly or but for letter case and spacing."""
    for key in (str, class_key):
        matches = [label for label in classes if key(label) == key(name)]
        if len(matches) == 1:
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
