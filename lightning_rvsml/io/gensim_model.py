"""Models that gensim saved, which are pickles.

gensim's own loader would run any code in the file and hold every word in memory. This one
imports and calls nothing that the file names, and forgets each unwanted word as it passes.
"""

import pickle
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError

_WORDS = ("index_to_key", "index2word")  # in gensim 4, and before
_VECTORS = ("vectors", "syn0")
_LONGEST_WORD = 100  # longer text is an array's bytes, which old pickles store as Latin-1


def read_gensim(path: Path, file: Any, words: Collection[str]) -> dict[str, np.ndarray]:
    """Those of `words` that a saved `KeyedVectors` or `Word2Vec` has."""
    try:
        state, stem = _Unpickler(file, {*words, *_WORDS, *_VECTORS, "wv"}).load().state, path.name
        if "wv" in state:
            state, stem = state["wv"].state, f"{stem}.wv"
        vocabulary = next(state[name] for name in _WORDS if name in state)
        rows = {word: row for row, word in enumerate(vocabulary) if word and word in words}
        inside = [_array(state[name]) for name in _VECTORS if state.get(name)]
    except Exception as error:  # a damaged pickle raises a dozen kinds
        raise InputError(
            f"{path} is damaged, or is not a KeyedVectors or Word2Vec that gensim saved. Fetch it "
            "again, or export it with gensim's save_word2vec_format."
        ) from error
    table = inside[0] if inside else _beside(path, stem)
    if table.ndim != 2 or len(table) != len(vocabulary) or table.dtype.kind != "f":
        raise InputError(
            f"{path} has {len(vocabulary):,} words, but vectors of shape {table.shape}. Fetch the "
            "model's files again."
        )
    return {word: np.array(table[row], np.float32) for word, row in rows.items()}


def _beside(path: Path, stem: str) -> np.ndarray:
    candidates = [path.with_name(f"{stem}.{name}.npy") for name in _VECTORS]
    vectors = next(filter(Path.is_file, candidates), candidates[0])
    try:
        return np.load(vectors, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{path} keeps its vectors in {vectors.name}, which is missing or damaged. Put that "
            "file beside it, or export the model with gensim's save_word2vec_format."
        ) from error


def _array(pickled: "_Inert") -> np.ndarray:
    if pickled.state is None:  # protocol 5
        data, _, shape, order = pickled.arguments
    else:
        _, shape, _, fortran, data = pickled.state
        order = "F" if fortran else "C"
    data = data.arguments[0] if isinstance(data, _Inert) else data
    data = data.encode("latin-1") if isinstance(data, str) else data
    values = np.frombuffer(data, f"<f{len(data) // (shape[0] * shape[1])}")
    return values.reshape(shape, order=order if order == "F" else "C")


class _Inert:
    """Stands for every class and function in the pickle, and notes what it was given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _Unpickler(pickle._Unpickler):  # noqa: SLF001 (the C one has no way to replace the memo)
    def __init__(self, file: Any, kept: set[str]) -> None:
        super().__init__(file, encoding="latin-1")
        self.memo = _Memo(self, kept)

    def find_class(self, module: str, name: str) -> type:
        return _Inert


class _Memo:
    """Pickle notes every object here just after making it: the moment to blank a word."""

    def __init__(self, unpickler: Any, kept: set[str]) -> None:
        self._unpickler, self._kept, self._count = unpickler, kept, 0
        self._entries: dict[int, Any] = {}

    def __setitem__(self, index: int, value: Any) -> None:
        self._count += 1
        if type(value) is str and value not in self._kept:
            if len(value) <= _LONGEST_WORD:
                self._unpickler.stack[-1] = ""
        elif type(value) is str or value is _Inert:
            self._entries[index] = value

    def __getitem__(self, index: int) -> Any:
        return self._entries.get(index, "")

    def __len__(self) -> int:
        return self._count
