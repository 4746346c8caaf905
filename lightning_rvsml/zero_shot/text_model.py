"""Vectors of words and sentences from a sentence-transformers model."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError, MissingExtraError, require
from lightning_rvsml.core.revisions import (
    folder_digest,
    is_commit,
    parse_repository,
    resolved_commit,
)

EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"

_MARKERS = ("modules.json", "config.json")  # every model has one of these files
_OLDEST_SAFE_VERSION = 6  # earlier ones import any class that a model's files name


def pinned_model(source: str | Path, trained_with: str | None) -> str | None:
    """Return `name@revision` for a model's folder or repository, or None if `source` is neither.

    `trained_with` is the revision that a fit has stored. A folder's is a digest of its files.
    """
    path = Path(source).expanduser().absolute()
    if path.is_dir():
        if not any((path / name).is_file() for name in _MARKERS):
            raise InputError(f"{path} has no {' or '.join(_MARKERS)}. Give a text model's folder.")
        digest = folder_digest(path)
        if trained_with not in (None, digest):
            raise InputError(
                f"The files in {path} are not those of the text model that this model was trained "
                "with. Put those back, or train again."
            )
        return f"{path}@{digest}"
    if (named := parse_repository(source)) is None:
        return None
    return f"{named[0]}@{trained_with or _commit(*named)}"


@lru_cache(maxsize=10_000)
def text_vector(model: str, text: str) -> np.ndarray:
    """Embed a text with a model that `pinned_model` has named."""
    _check_readable(model, text)
    # One text at a time: in a padded batch, the others would change the rounding.
    return _loaded(model).encode([text], batch_size=1, show_progress_bar=False)[0]


@lru_cache(maxsize=2000)
def vectors_in_context(model: str, words: tuple[str, ...]) -> np.ndarray:
    """Read words as one text, and give each the mean of its tokens' vectors."""
    encoder, text = _loaded(model), " ".join(words).lower()
    if not getattr(getattr(encoder, "tokenizer", None), "is_fast", False):
        raise InputError(
            f"The text model {model.rpartition('@')[0]} gives no vector for each token. Use a "
            f"model such as {EXAMPLE}, or set in_context=False."
        )
    _check_readable(model, text)
    [tokens] = encoder.encode(
        [text], prompt="", output_value="token_embeddings", show_progress_bar=False
    )
    stops = np.array(encoder.tokenizer(text, return_offsets_mapping=True)["offset_mapping"])[:, 1]
    edges = np.cumsum([0, *(len(word.lower()) + 1 for word in words)])
    owners = np.searchsorted(edges, stops, "right") - 1
    owners[stops == 0] = -1  # the special tokens
    return np.stack([tokens[owners == i].float().mean(0).numpy() for i in range(len(words))])


def _check_readable(model: str, text: str) -> None:
    encoder, name = _loaded(model), model.rpartition("@")[0]
    tokenizer = getattr(encoder, "tokenizer", None)
    if not callable(tokenizer):
        return  # static embeddings have no tokenizer of transformers, and no longest text

    def tokens(part: str, *, special: bool = False) -> list[int]:
        return tokenizer(part, add_special_tokens=special, verbose=False)["input_ids"]

    if not (own := tokens(text)) or tokenizer.unk_token_id in own:
        word = next((w for w in text.split() if tokenizer.unk_token_id in tokens(w)), text)
        raise InputError(
            f"The text model {name} does not know {word[:80]!r}. Use other words, or a model for "
            "their language, such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
        )
    prompt = encoder.prompts.get(encoder.default_prompt_name) or ""
    count, most = len(tokens(prompt + text, special=True)), encoder.max_seq_length
    if most and count > most:
        raise InputError(
            f"The text that starts with {text[:40]!r} has {count} tokens, but the text model "
            f"{name} reads only {most}. Shorten it."
        )


def _commit(repository: str, revision: str | None) -> str:
    if revision is not None and is_commit(revision):
        return revision
    _package()
    hub = require("huggingface_hub", extra="sentences")
    try:
        return resolved_commit(hub, repository, revision, _MARKERS)
    except Exception as error:  # the kinds depend on the hub's HTTP client
        raise _not_loaded(f"{repository}@{revision}" if revision else repository, error) from error


def _package() -> Any:
    package = require("sentence_transformers", extra="sentences")
    if int(package.__version__.partition(".")[0]) < _OLDEST_SAFE_VERSION:
        raise MissingExtraError(
            f"sentence-transformers {package.__version__} would run code that a text model names. "
            f'Run pip install "sentence-transformers>={_OLDEST_SAFE_VERSION}".'
        )
    return package


@lru_cache(maxsize=1)
def _loaded(model: str) -> Any:
    package, (name, _, revision) = _package(), model.rpartition("@")
    try:
        with torch.random.fork_rng(devices=[]):  # a seeded run is the same with a warm cache
            return package.SentenceTransformer(
                name,
                device="cpu",
                revision=None if Path(name).is_absolute() else revision,
                # A checkpoint can name any model, so overrule what that model's own settings say
                # about unpickling its weights or fetching an attention kernel.
                trust_remote_code=False,
                model_kwargs={"weights_only": True, "attn_implementation": None},
            )
    except Exception as error:  # each format of weights fails in its own way
        raise _not_loaded(model, error) from error


def _not_loaded(model: str, error: Exception | None) -> InputError:
    return InputError(
        f"The sentence-transformers model {model} cannot be loaded ({type(error).__name__}). "
        "Check the name and the connection, or give the model's folder. A model that brings its "
        "own code is never loaded."
    )
