"""Models that gensim saved, which are pickles.

gensim's own loader would run any code in the file and hold every word in memory. This one
imports and calls nothing that the file names, and blanks each unwanted word before it is unpickled.
"""

import io
import pickle
import pickletools
from collections.abc import Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError

_WORDS = ("index_to_key", "index2word")  # in gensim 4, and before
_VECTORS = ("vectors", "syn0")
_LONGEST_WORD = 100  # longer text is an array's bytes, which old pickles store as Latin-1


def read_gensim(path: Path, file: Any, words: Collection[str]) -> dict[str, np.ndarray]:
    """Read the vectors that a saved `KeyedVectors` or `Word2Vec` has for `words`."""
    try:
        thinned = _thinned(file, {*words, *_WORDS, *_VECTORS, "wv", "bucket"})
        state, stem = _Unpickler(thinned, encoding="latin-1").load().state, path.name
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
    if "bucket" in state and not inside:
        raise InputError(
            f"{path} is a FastText model, which keeps no finished word vectors. Export them with "
            "model.wv.save_word2vec_format."
        )
    table = inside[0] if inside else _beside(path, stem)
    if table.ndim != 2 or len(table) != len(vocabulary) or table.dtype.kind != "f":
        raise InputError(
            f"{path} has {len(vocabulary):,} words, but vectors of shape {table.shape}. Fetch the "
            "model's files again."
        )
    return {word: np.array(table[row], np.float32) for word, row in rows.items()}


def _beside(path: Path, stem: str) -> np.ndarray:
    candidates = [path.with_name(f"{stem}.{name}.npy") for name in _VECTORS]
    if any(candidate.with_suffix(".npz").is_file() for candidate in candidates):
        raise InputError(
            f"{path} keeps its vectors packed in a .npz file, from which single words cannot be "
            "read. Save the model under a name without .gz, or with save_word2vec_format."
        )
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


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def _thinned(file: Any, kept: set[str]) -> io.BytesIO:
    """Copy a pickle, and blank the words not in `kept`. Memoise only classes and kept words."""
    taken, thinned, blank = [], io.BytesIO(), pickle.SHORT_BINUNICODE + b"\0"

    def read(size: int | None = None) -> bytes:
        taken.append(file.readline() if size is None else file.read(size))
        return taken[-1]

    slots: dict[int, bytes] = {}
    count, wanted, source = 0, False, SimpleNamespace(read=read, readline=read)
    for operation, value, _ in pickletools.genops(source):  # type: ignore[arg-type]
        name = operation.name
        if name.endswith(("MEMOIZE", "PUT")):
            if wanted:
                slot = slots[count if value is None else value] = len(slots).to_bytes(4, "little")
                thinned.write(pickle.LONG_BINPUT + slot)
            count += 1
        elif name.endswith("GET"):
            thinned.write(pickle.LONG_BINGET + slots[value] if value in slots else blank)
        elif name != "FRAME":
            word = type(value) is str and name != "GLOBAL" and len(value) <= _LONGEST_WORD
            wanted = name.endswith("GLOBAL") or (word and value in kept)
            thinned.write(blank if word and not wanted else b"".join(taken))
        taken.clear()
    thinned.seek(0)
    return thinned
