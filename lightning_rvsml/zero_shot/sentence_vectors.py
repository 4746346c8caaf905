"""One vector for a whole description, from a file or a sentence-transformers model."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.io.class_tables import class_key, read_sentence_vectors
from lightning_rvsml.zero_shot.descriptions import Descriptions
from lightning_rvsml.zero_shot.word_vectors import is_repository


def sentence_vectors(source: str | Path, descriptions: Descriptions) -> list[np.ndarray]:
    path = Path(source).expanduser()
    if path.is_file():
        return (_from_array if path.suffix.lower() == ".npy" else _from_table)(path, descriptions)
    if not path.is_dir() and not is_repository(source):
        raise FileNotFoundError(
            f"There is no file {source}. sentence_vectors takes 'mean', a file, or a "
            "sentence-transformers model such as sentence-transformers/all-MiniLM-L6-v2."
        )
    texts, model = descriptions.texts(), _model(str(path if path.is_dir() else source))
    # One at a time: in a padded batch, the other phrases would change the rounding.
    return list(model.encode(texts, batch_size=1, show_progress_bar=False))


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


@lru_cache(maxsize=1)
def _model(name: str) -> Any:
    transformers = require("sentence_transformers", extra="sentences")
    try:
        with torch.random.fork_rng(devices=[]):  # a seeded run is the same with a warm cache
            return transformers.SentenceTransformer(name, device="cpu")
    except (OSError, ValueError) as error:
        raise InputError(
            f"The sentence-transformers model {name} cannot be loaded ({type(error).__name__}). "
            "Check the name and the connection, or give the model's folder."
        ) from error
