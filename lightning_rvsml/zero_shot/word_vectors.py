"""From phrases to words, and from words to the vectors of a file or a Hugging Face repository."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.utilities import rank_zero_only

from lightning_rvsml.core.cache import cached
from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.core.revisions import commit_of, is_commit, parse_repository
from lightning_rvsml.zero_shot.word2vec import Vectors, read_word_vectors

GOOGLE_NEWS = "fse/word2vec-google-news-300"

_ENDINGS = (".model", ".kv", ".bin", ".bin.gz", ".vec", ".vec.gz", ".txt", ".txt.gz")  # best first
_CACHED_FROM_BYTES = 50_000_000
_REMEDY = "Give --data.word_vectors (word_vectors= in Python)"


def tokenize(phrase: str) -> list[str]:
    """Split a phrase into words, without punctuation and possessive endings.

    Examples:
        >>> tokenize("put on a hat/cap"), tokenize("touch other person's pocket")
        (['put', 'on', 'a', 'hat', 'cap'], ['touch', 'other', 'person', 'pocket'])
    """
    text = unicodedata.normalize("NFKC", re.sub("[\u2018\u2019\u02bc\u00b4`]", "'", phrase))
    spaced = "".join(c if c == "'" or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    words = (re.sub("'[sS]$", "", word.strip("'")) for word in spaced.split())
    return [word for word in words if word]


class WordVectors:
    """Reads words from their source when they are first asked for, and keeps only those.

    `name` finds the same vectors again from any folder, and is None for vectors in memory.
    """

    def __init__(self, source: Any, name: str | None = None) -> None:
        self._source, self.name = source, name
        self._known: dict[str, np.ndarray | None] = {}

    def find(self, words: Iterable[str]) -> Vectors:
        """Give the vector of each word that has one. The others are reported, once."""
        words = list(dict.fromkeys(words))
        if new := [word for word in words if word not in self._known]:
            found = self._read(sorted({form for word in new for form in _spellings(word)}))
            for word in new:
                vectors = (found[form] for form in _spellings(word) if form in found)
                self._known[word] = next(vectors, None)
            if dropped := [word for word in new if self._known[word] is None]:
                _report(dropped)
        return {word: vector for word in words if (vector := self._known[word]) is not None}

    def _read(self, words: list[str]) -> Vectors:
        if not isinstance(self._source, Path):
            return {word: np.asarray(self._source[word]) for word in words if word in self._source}
        path, stamp = self._source, _stamp(self._source)
        if stamp[0] < _CACHED_FROM_BYTES:
            return read_word_vectors(path, set(words))

        def build(folder: Path) -> None:
            found = read_word_vectors(path, set(words))
            np.savez(folder / "kept.npz", words=list(found), vectors=list(found.values()))

        key = hashlib.sha256(repr((str(path), stamp, words)).encode()).hexdigest()[:16]
        with np.load(cached(f"words-{key}", build) / "kept.npz") as kept:
            return dict(zip(kept["words"].tolist(), kept["vectors"], strict=True))


def open_word_vectors(source: Any) -> WordVectors:
    """Open a file, a folder, a repository or a mapping; or for None, the GoogleNews model."""
    source = GOOGLE_NEWS if source is None else source
    if isinstance(source, Mapping) or hasattr(source, "key_to_index"):
        return WordVectors(source)
    if not isinstance(source, str | Path):
        raise InputError(f"word_vectors must be a path, a repository or a dict, not {source!r}.")
    path = Path(source).expanduser().absolute()
    name = str(path)
    if path.is_dir():
        path /= _choose([entry.name for entry in path.iterdir()], source)
    elif not path.exists() and (named := parse_repository(source)):
        path = _download(*named)
        name = f"{named[0]}@{commit_of(path)}"
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {source}. {_REMEDY} the right path.")
    return _opened(path, _stamp(path), name)


def source_as_trained(given: Any, stored: str | None) -> Any:
    """Choose between the `given` source and the one that a fit has `stored`.

    The given one wins, unless it names the stored repository without naming a commit.
    """
    named, trained = parse_repository(given), parse_repository(stored)
    if named and trained and named[0] == trained[0] and not is_commit(named[1]):
        return stored if is_commit(trained[1]) else given
    return stored if given is None else given


@rank_zero_only
def _report(dropped: list[str]) -> None:
    # Not a Python warning: GoogleNews lacks "a" and "of", so a sound run drops words too.
    logging.getLogger(__name__).warning("Dropped words without a vector: %s.", ", ".join(dropped))


def _spellings(word: str) -> tuple[str, ...]:
    return word.lower(), word, word.capitalize(), word.upper()


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


@lru_cache(maxsize=8)
def _opened(path: Path, stamp: tuple[int, int], name: str) -> WordVectors:
    return WordVectors(path, name)


def _choose(names: list[str], place: object) -> str:
    for ending in _ENDINGS:
        matches = sorted(name for name in names if name.lower().endswith(ending))
        if len(matches) > 1:
            raise InputError(f"{place} holds {', '.join(matches[:5])}. {_REMEDY} one such file.")
        if matches:
            return matches[0]
    raise InputError(f"{place} has no file that ends in {', '.join(_ENDINGS)}. {_REMEDY} the file.")


@lru_cache(maxsize=8)
def _download(repository: str, revision: str | None) -> Path:
    """Fetch only the files of one format. What is already in Hugging Face's cache is used as is."""
    hub = require("huggingface_hub", extra="hub")
    if local := _downloaded(hub, repository, revision):
        return local
    download = partial(hub.hf_hub_download, repository)
    try:
        names = hub.HfApi().list_repo_files(repository, revision=revision)
        name = _choose(names, repository)
        # The model comes last, so that its presence means that the download is complete.
        for part in names:
            if part.startswith(name) and part.endswith((".vectors.npy", ".syn0.npy")):
                revision = commit_of(download(part, revision=revision))
        return Path(download(name, revision=revision))
    except InputError:
        raise
    except Exception as error:  # the kinds depend on the HTTP client that the hub's version uses
        raise InputError(
            f"{repository} is not a file, and Hugging Face did not deliver a repository of that "
            f"name and revision ({type(error).__name__}). Check those and the connection. Or: "
            f"{_REMEDY} a Word2Vec file, such as GoogleNews-vectors-negative300.bin.gz."
        ) from error


def _downloaded(hub: Any, repository: str, revision: str | None) -> Path | None:
    try:
        folder = Path(hub.snapshot_download(repository, revision=revision, local_files_only=True))
        names = [str(path.relative_to(folder)) for path in folder.rglob("*")]
        return folder / _choose(names, repository)
    except (OSError, ValueError):
        return None
