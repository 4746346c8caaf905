"""Choosing the virtual length m and the ridge beta on held-out training data (section 6.3)."""

from collections.abc import Iterable, Iterator, Sequence

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.encoders.compact import compact
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.retrieval.evaluation import evaluate
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.alignments import Alignments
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
) -> Iterator[tuple[VirtualSequences, float, dict[str, float]]]:
    """Score each pair of `virtuals` and `betas`. Each beta starts from the previous solve."""
    rest, queries = data.split.split(_HELD_OUT, data.seed)
    if not len(queries):
        raise InputError("select needs classes with at least two sequences, or two groups.")
    data = data.restricted_to(rest)

    for virtual in virtuals:
        solve = Solve(Alignments(data, virtual.generate(data, measure), data.split.lengths, start))
        for beta in sorted(betas):
            weight, solve = alternate(solve, measure, beta, tol, _MAX_REFRESHES)
            encode = projection(data, compact(weight))
            yield (
                virtual,
                beta,
                evaluate(encode, measure, data.split, queries, k, data.ranks).scores(),
            )
