"""Word vectors in Word2Vec's binary and text formats, of which only the wanted words are kept."""

import gzip
import re
import zlib
from collections.abc import Collection
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import MAX_FEATURES
from lightning_rvsml.zero_shot.gensim_model import read_gensim

_PICKLE = b"\x80"
_CHUNK = 1 << 22  # bytes; also the longest line
_LONGEST_WORD = 1000
_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+(\d{1,12})[ \t\r]*\n")
_NOT_TEXT = re.compile(rb"[^\s!-~]")

Vectors = dict[str, np.ndarray]


def read_word_vectors(path: Path, words: Collection[str]) -> Vectors:
    """Read the vectors that a file has for `words`. Its content tells the format; .gz works."""
    wanted = {word.encode(errors="replace"): word for word in words}
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            top = file.read(_CHUNK)
            file.seek(0)
            if top.startswith(_PICKLE):
                return read_gensim(path, file, words)
            if top.startswith(b"\xef\xbb\xbf"):
                top = top[len(file.read(3)) :]
            if (header := _HEADER.match(top)) is None:
                return _read_text(path, file, wanted, None, None)
            count, dimension = map(int, header.groups())
            if not 1 <= dimension <= MAX_FEATURES:
                raise InputError(
                    f"{path} announces vectors of {dimension:,} numbers, but 1 to "
                    f"{MAX_FEATURES:,} are supported. Check its first line."
                )
            file.read(header.end())
            read = _read_binary if _is_binary(top[header.end() :], dimension) else _read_text
            return read(path, file, wanted, count, dimension)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Fetch or unpack it again.") from None


def _is_binary(body: bytes, dimension: int) -> bool:
    after_word = body.lstrip().partition(b" ")[2]
    first_line = after_word.partition(b"\n")[0]
    is_row = len(first_line.split()) >= dimension - 1 > 0 and not _NOT_TEXT.search(first_line)
    return not is_row and bool(_NOT_TEXT.search(after_word[: 4 * dimension]))


def _read_binary(
    path: Path, file: Any, wanted: dict[bytes, str], count: int, dimension: int
) -> Vectors:
    found: Vectors = {}
    buffer, start, size = b"", 0, 4 * dimension
    for row in range(count):
        if len(buffer) - start < _LONGEST_WORD + size:
            buffer, start = buffer[start:] + file.read(_CHUNK), 0
        space = buffer.find(b" ", start, start + _LONGEST_WORD)
        if space < 0 or space + size >= len(buffer):
            raise _cut_short(path, count, row)
        if (word := wanted.get(buffer[start:space].lstrip(b"\n"))) and word not in found:
            found[word] = np.frombuffer(buffer, "<f4", dimension, space + 1).astype(np.float32)
        start = space + 1 + size
    if buffer[start:].strip():
        raise InputError(
            f"{path} holds more than the {count:,} vectors of {dimension} numbers that its first "
            "line announces. Fetch or export it again."
        )
    return found


def _read_text(
    path: Path, file: Any, wanted: dict[bytes, str], count: int | None, dimension: int | None
) -> Vectors:
    found: Vectors = {}
    lines = filter(bytes.strip, iter(partial(file.readline, _CHUNK), b""))
    first, rows = next(lines, b""), 0
    if not first:
        raise InputError(f"{path} holds no word vectors. Fetch or export it again.")
    dimension = len(_numbers(path, first, dimension))  # GloVe's files have no header
    for line in chain([first], lines):
        rows += 1
        word = wanted.get(line.split(None, 1)[0])
        if word and word not in found:
            found[word] = _numbers(path, line, dimension)
    if count is not None and rows < count:
        raise _cut_short(path, count, rows)
    return found


def _numbers(path: Path, line: bytes, dimension: int | None) -> np.ndarray:
    word, *cells = line.split()
    try:
        with np.errstate(over="ignore"):
            vector = np.array([float(cell) for cell in cells], np.float32)
    except ValueError:
        vector = np.empty(0, np.float32)
    if not len(vector) or len(vector) != (dimension or len(vector)):
        raise InputError(
            f"{path}: the line that starts with {word[:40].decode(errors='replace')!r} is not a "
            f"word and {dimension or 'its'} numbers. Word2Vec's text format is UTF-8, with spaces "
            "between the numbers, decimal points, and no title."
        )
    return vector


def _cut_short(path: Path, count: int, rows: int) -> InputError:
    return InputError(
        f"{path} announces {count:,} words, but ends or is damaged after {rows:,}. Fetch it "
        "again or, if you removed words, correct its first line."
    )
