"""Whether raw input is like any training data at all, whatever a model makes of it.

A learned space knows only the data that it was fitted on. It may put noise anywhere.
"""

import math

import torch
from torch import Tensor

from lightning_rvsml.core.holdout import thin_out
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.timeline import timeline_of
from lightning_rvsml.retrieval.gallery import Gallery

_MOST_SEQUENCES = 1000  # of training, which set the limits
_FEW = 50
_TINY = 1e-30
_LAGS = (1, 2)
_AT_REST = -20.0  # added to whiteness and roughness, so that a class of constants allows no noise
_WHITE_DEVIATIONS = 6.0  # of a chi-squared value; white noise stays within them
_WHITENESS_MARGIN, _ROUGHNESS_MARGIN, _STILLNESS_MARGIN = 0.1, 0.25, math.log(100)
_RELATIVE_MARGIN = 0.5  # of the way from the median to the limit


def oddities(sequences: Sequences) -> Sequences:
    """Describe each sequence by one frame of logarithms, of which high ones are suspect.

    They are its whiteness (how little its values and their sizes tell of the following ones, as in
    a Ljung-Box test), its roughness, its stillness, and the stillness of each feature.
    """
    timeline, frames = timeline_of(sequences), sequences.frames
    steps = timeline.means((timeline.around(frames, [1]) - frames).square())
    values = frames - timeline.spread(timeline.means(frames))
    roughness = ((steps + _TINY) / (timeline.means(values.square()) + steps / 4 + _TINY)).log()
    sizes = values.abs()
    signals = torch.cat([values, sizes - timeline.spread(timeline.means(sizes))], 1)
    variances, squares = timeline.means(signals.square()) + _TINY, []
    # The last frames have no frame that follows them, and would be paired with the very last.
    ones = torch.ones_like(frames[:, :1])
    places, lengths = ones.cumsum(0), timeline.lengths_like(frames)
    for lag in _LAGS:
        paired = (timeline.around(places, [lag]) - places > lag - 0.5).to(frames.dtype)
        products = timeline.means(signals * timeline.around(signals, [lag]) * paired)
        squares.append((products / variances).square())
    moves = (steps > 0).to(frames.dtype)  # the others' rounding would correlate
    moving = moves.sum(1, keepdim=True)

    def mean_of_moving(values: Tensor) -> Tensor:
        return (values * moves).sum(1, keepdim=True) / (moving + _TINY)

    of_values, of_sizes = torch.stack(squares).mean(0).chunk(2, 1)
    whiteness = -(lengths * mean_of_moving(of_values + of_sizes) / 2 + 1e-3).log()
    stillness, at_rest = -(steps + _TINY).log(), _AT_REST * (moving == 0).to(frames.dtype)
    whole = [whiteness + at_rest, mean_of_moving(roughness) + at_rest, stillness.mean(1, True)]
    return Sequences.from_frames(torch.cat([*whole, stillness], 1), [1] * len(sequences))


def limits_of(gallery: Gallery) -> Tensor:
    """Find the `oddities` beyond which input is unlike a gallery.

    A stray recording moves no limit. What is usual in any one class does, also in an enrolled one.
    """
    split = gallery.searched()
    sample = split.subset(
        gallery.enrolled_mask().numpy() | thin_out(split.labels.numpy(), _MOST_SEQUENCES, 0)
    )
    found = torch.cat([oddities(b.sequences.to(torch.float64)).frames for b in sample.batches()])
    highest = [found.quantile(0.99, 0, interpolation="lower")]
    for label in sample.labels.unique():
        highest.append(found[sample.labels == label].quantile(0.95, 0, interpolation="lower"))
    limits = torch.stack(highest).amax(0)
    margins = _RELATIVE_MARGIN * (limits - found.median(0).values)
    margins[0] *= len(found) < _FEW  # noise lies close, but so few do not show how far data reaches
    limits += margins
    limits[1] += _ROUGHNESS_MARGIN
    limits[2:] += _STILLNESS_MARGIN
    correlations = 2 * len(_LAGS) * split.source.features
    white = -math.log1p(_WHITE_DEVIATIONS * math.sqrt(2 / correlations))
    limits[0] = max(float(limits[0]) + _WHITENESS_MARGIN, white)
    return limits


def are_unlike(sequences: Sequences, limits: Tensor) -> Tensor:
    """Mark the (sequences,) that pass any of the `limits`."""
    frames = sequences.frames.detach().cpu().double()
    return (oddities(sequences.with_frames(frames)).frames > limits).any(1)
