"""One vector for a whole description, from a file or a sentence-transformers model."""

from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.class_tables import class_key, read_sentence_vectors
from lightning_rvsml.zero_shot.descriptions import Descriptions
from lightning_rvsml.zero_shot.text_model import EXAMPLE, text_vector


def sentence_vectors(source: str | Path, descriptions: Descriptions) -> list[np.ndarray]:
    """Give one vector for each description, from a .npy file, a table or a text model."""
    path = Path(source).expanduser()
    if path.is_file():
        return (_from_array if path.suffix.lower() == ".npy" else _from_table)(path, descriptions)
    if (model := descriptions.lexicon.text_model(source)) is None:
        raise FileNotFoundError(
            f"There is no file {source}. sentence_vectors takes 'mean', a file, or a "
            f"sentence-transformers model such as {EXAMPLE}."
        )
    return [text_vector(model, text) for text in descriptions.texts()]


def _from_table(path: Path, descriptions: Descriptions) -> list[np.ndarray]:
    table, vectors = read_sentence_vectors(path), []
    for label, phrase in descriptions.phrases.items():
        vector = table.get(class_key(label), table.get(class_key(phrase)))
        if vector is None:
            raise InputError(f"{path} has no vector for {label!r}. Add a row with that name.")
        vectors.append(vector)
    return vectors


def _from_array(path: Path, descriptions: Descriptions) -> list[np.ndarray]:
    if (positions := descriptions.positions) is None:
        raise InputError(
            f"The rows of {path} have no names, so they cannot stand for new phrases. Use a table "
            "whose rows start with a name, or a sentence-transformers model."
        )
    try:
        table = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy file of numbers. Save it again.") from error
    if table.ndim != 2 or len(table) != len(positions):
        raise InputError(
            f"{path} has shape {table.shape}, but needs a row for each of the {len(positions)} "
            "classes, seen or unseen, in their order."
        )
    return [np.array(table[positions[label]]) for label in descriptions.phrases]
