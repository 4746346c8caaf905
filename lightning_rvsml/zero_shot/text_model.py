"""Vectors of words and sentences from a sentence-transformers model."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.zero_shot.word_vectors import is_repository

EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"


def find_model(source: str | Path) -> str | None:
    """The folder or repository that this names, if any."""
    path = Path(source).expanduser()
    if path.is_dir():
        return str(path.absolute())
    return str(source) if is_repository(source) else None


@lru_cache(maxsize=10_000)
def text_vector(model: str, text: str) -> np.ndarray:
    """One text at a time: in a padded batch, the others would change the rounding."""
    return _loaded(model).encode([text], batch_size=1, show_progress_bar=False)[0]


@lru_cache(maxsize=1)
def _loaded(name: str) -> Any:
    transformers = require("sentence_transformers", extra="sentences")
    try:
        with torch.random.fork_rng(devices=[]):  # a seeded run is the same with a warm cache
            return transformers.SentenceTransformer(name, device="cpu")
    except (OSError, ValueError) as error:
        raise InputError(
            f"The sentence-transformers model {name} cannot be loaded ({type(error).__name__}). "
            "Check the name and the connection, or give the model's folder."
        ) from error
