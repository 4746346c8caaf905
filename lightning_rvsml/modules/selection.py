"""Choosing the virtual length m and the ridge beta on held-out training data (section 6.3)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from lightning_rvsml.data.split import Split
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.errors import InputError
from lightning_rvsml.evaluation import Encode
from lightning_rvsml.holdout import hold_out
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.modules.alignments import Alignments
from lightning_rvsml.modules.closed_form import Solve, relative_change
from lightning_rvsml.regression import compact
from lightning_rvsml.virtual.base import VirtualSequences

_HELD_OUT = 0.3
_MAX_SOLVES = 10


def split_for_selection(train: Split, seed: int) -> tuple[Split, Split]:
    held = hold_out(train.labels.numpy(), _HELD_OUT, seed, train.groups)
    if not held.any():
        raise InputError("select needs classes with at least two sequences, or two groups.")
    return train.subset(~held), train.subset(held)


def with_lengths(virtual: VirtualSequences, lengths: Sequence[int]) -> list[VirtualSequences]:
    if not hasattr(virtual, "length"):
        return [virtual]
    return [replace(virtual, length=length) for length in lengths]  # type: ignore[type-var]


def fit_betas(
    alignments: Alignments,
    normalizer: Normalizer,
    measure: Measure,
    betas: Sequence[float],
    tol: float,
) -> Iterator[tuple[float, Encode]]:
    """Yield each beta with its encoding. Each starts from the last one's plans and sums."""

    def projection(weight: Tensor) -> Encode:
        return lambda xs: xs.with_frames(normalizer(xs).frames @ weight.to(xs.frames))

    solve = Solve(alignments, normalizer)
    for beta in sorted(betas):
        weight = solve.weight(beta)
        for _ in range(_MAX_SOLVES):
            alignments.refresh(projection(weight), measure)
            solve = Solve(alignments, normalizer)
            previous, weight = weight, solve.weight(beta)
            if relative_change(weight, previous) <= tol:
                break
        yield beta, projection(compact(weight))
