"""Within-class covariance normalisation (WCCN) of frames, whose pairs come from alignments."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.embedder import Encode
from lightning_rvsml.measures.dtw import DTW

_MOST_SEQUENCES, _MOST_PAIRS = 1000, 600
# Beside the variance of 1 that each standardised feature has. Both were chosen on spoken words.
_TOTAL_RIDGE, _WITHIN_RIDGE = 2.0, 0.3
_PRIOR_PAIRS = 10  # with so many pairs, what they show counts half


@dataclass(frozen=True)
class Whitenings:
    """Two (features, dimension) maps."""

    unlearned: Tensor  # the main components, partly whitened
    learned: Tensor | None  # None if no class has two sequences


def whitenings(train: SequenceSet, standardize: Encode, dimension: int, seed: int) -> Whitenings:
    """Solve for the maps on a sample of `train`, whose frames `standardize` normalises."""
    sample = train.thinned(_MOST_SEQUENCES, seed)
    xs = standardize(sample.sequences()).to("cpu", torch.float32)
    total = (xs.frames.T @ xs.frames).double() / len(xs.frames)
    variances, axes = torch.linalg.eigh(total)
    unlearned = (axes / (variances.clamp_min(0) + _TOTAL_RIDGE).sqrt())[:, -dimension:].float()
    if not (pairs := _pairs(sample, seed)):
        return Whitenings(unlearned, None)
    plain, within, count = xs.with_frames(normalize(xs.frames @ unlearned)), 0 * total, 0
    for first, second in pairs:
        rows, columns = DTW().align(plain[first], plain[second]).plan.nonzero().T
        differences = xs[first][rows] - xs[second][columns]
        within, count = within + differences.T @ differences, count + 2 * len(rows)
    trust = len(pairs) / (len(pairs) + _PRIOR_PAIRS)
    prior = total * _WITHIN_RIDGE / _TOTAL_RIDGE  # which alone would give the unlearned map
    variances, axes = torch.linalg.eigh(trust * within / count + (1 - trust) * prior)
    whitening = axes / (variances.clamp_min(0) + _WITHIN_RIDGE).sqrt()
    main = torch.linalg.eigh(whitening.T @ total @ whitening)[1][:, -dimension:]
    return Whitenings(unlearned, (whitening @ main).float())


def _pairs(train: SequenceSet, seed: int) -> list[list[int]]:
    """Draw pairs of one class, first those of different groups."""
    pairs = (train.labels[:, None] == train.labels).triu(1).nonzero()
    pairs = pairs[torch.randperm(len(pairs), generator=torch.Generator().manual_seed(seed))]
    if train.groups is not None:
        first, second = train.groups[pairs.numpy()].T
        pairs = pairs[torch.from_numpy(first == second).byte().argsort(stable=True)]
    return pairs[:_MOST_PAIRS].tolist()
