"""Finding descriptions whose vectors a measure cannot tell apart."""

from collections import Counter
from collections.abc import Hashable
from fractions import Fraction
from itertools import groupby

import torch

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.exact_ot import ExactOT
from lightning_rvsml.measures.sinkhorn import Sinkhorn

_ROUNDING = 1e-5  # unit vectors that are closer count as one
_ROWS_PER_BLOCK = 512


def find_duplicates(targets: Sequences, measure: Measure) -> tuple[int, int] | None:
    """Return the positions of two sequences of unit vectors that are the same to `measure`."""
    ordered = not isinstance(measure, Sinkhorn | ExactOT)
    first_with: dict[Hashable, int] = {}
    for position, words in enumerate(_numbered(targets.frames).split(targets.lengths.tolist())):
        first = first_with.setdefault(_key(words.tolist(), ordered=ordered), position)
        if first != position:
            return first, position
    return None


def _numbered(vectors: torch.Tensor) -> torch.Tensor:
    """Give each vector a number, and equal vectors the same."""
    distinct, inverse = vectors.double().unique(dim=0, return_inverse=True)
    blocks = distinct.split(_ROWS_PER_BLOCK)
    firsts = [(torch.cdist(block, distinct) < _ROUNDING).byte().argmax(1) for block in blocks]
    return torch.cat(firsts)[inverse]


def _key(words: list[int], *, ordered: bool) -> Hashable:
    """Keep what a measure sees: the words' order without repeats, or each word's share."""
    if ordered:
        return tuple(word for word, _ in groupby(words))
    return frozenset((word, Fraction(count, len(words))) for word, count in Counter(words).items())
