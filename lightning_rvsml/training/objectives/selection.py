"""Choosing the virtual length m and the ridge beta on held-out training data (section 6.3)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.holdout import hold_out
from lightning_rvsml.encoders.compact import compact
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.retrieval.evaluation import evaluate
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.base import TrainingData
from lightning_rvsml.training.objectives.closed_form import Solve, alternate, projection
from lightning_rvsml.training.virtual.base import VirtualSequences

_HELD_OUT = 0.3
_MAX_REFRESHES = 10


def try_settings(
    data: TrainingData,
    virtuals: Iterable[VirtualSequences],
    betas: Sequence[float],
    *,
    measure: Measure,
    start: Start,
    tol: float,
    k: int,
    seed: int,
) -> Iterator[tuple[VirtualSequences, float, dict[str, float]]]:
    """Each pair of settings with its scores. A beta starts from the last one's plans and sums."""
    held = hold_out(data.split.labels.numpy(), _HELD_OUT, seed, data.split.groups)
    if not held.any():
        raise InputError("select needs classes with at least two sequences, or two groups.")
    queries, data = data.split.subset(held), replace(data, split=data.split.subset(~held))

    for virtual in virtuals:
        solve = Solve(Alignments(data, data.targets(virtual, measure), data.split.lengths, start))
        for beta in sorted(betas):
            weight, solve = alternate(solve, measure, beta, tol, _MAX_REFRESHES)
            encode = projection(data, compact(weight))
            yield (
                virtual,
                beta,
                evaluate(encode, measure, data.split, queries, k, data.ranks).scores(),
            )
