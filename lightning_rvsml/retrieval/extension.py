"""A closed form, solved again for what its gallery has gained since the fit."""

import math
from hashlib import blake2b

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from lightning_rvsml.core.holdout import thin_out
from lightning_rvsml.core.labels import class_indices, match_classes
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.embedder import Embedder, encode_batch, encode_set
from lightning_rvsml.encoders.fixed import Function
from lightning_rvsml.encoders.rocket import RocketEncoder, described_blocks, standardize
from lightning_rvsml.retrieval.balance import spread_over_classes
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.sketches import MOST_SKETCHED, Sketches

# The log odds of an enrolled class against the trained ones are a sum with these factors. They
# are from a logistic regression on the development sets, which docs/results.md names.
OWN_SCORE = 15.0
LIKENESS = 1.3  # of the trained classes' scores to the examples' mean ones
LIKENESS_FLOOR = 0.02  # on squared distances between scores
_ALIKE_EXAMPLES = 3.0  # such as one person's, which would attract all of that person's sequences
_BIAS, _BIAS_PER_LOG_COUNT, _MOST_COUNTED = 1.4, 0.5, 30
_NEGATIVE_BIAS = 4.0
# These two were chosen on the same sets, and matter only among several new classes.
_DIRECTION = 3.0  # of the trained classes' scores, as in their likeness but whatever their size
_CROWDING = 0.5  # per log of the number of new classes, whose errors would else add up
_MOST_TAKEN = 0.05  # the share of left-out training sequences that one new class may spoil
_DEVIATIONS = 2.0  # above the mean, which about that share of a small sample's kind exceeds

_RIDGE = 0.1  # beside a sketch's squared length of about 1
_MOST_ENROLLED = 1024  # that are learned from


class Extension:
    """Regresses a score for each new class and for the negatives, and corrects the trained scores.

    The sketched training sequences stand in for all. They must keep their scores, and get 0 in
    the new ones. So the trained scores change only through examples of the trained classes.

    Args:
        embedder: Has the `RocketEncoder`.
        gallery: Has the enrolled sequences and the negatives.
        sketches: Of training sequences in that gallery.
        known: A cache of what the encoder gives for a sequence, which outlives an edit.

    Attributes:
        corrected: Gives the trained classes' scores.
        extended: Gives the scores of the fit, then those of the new classes and the negatives.
        trained: The columns of the trained classes that the gallery still has.
        centers: (new classes, trained classes) mean scores of each new class's examples.
        directions: The same, centred and of length 1.
        direction_weight: How much those count in a choice between new classes.
        biases: For each new class, and then for any negatives.
    """

    def __init__(
        self, embedder: Embedder, gallery: Gallery, sketches: Sketches, known: dict[bytes, Tensor]
    ) -> None:
        encoder, split, new_classes = embedder.encoder, gallery.searched(), gallery.new_classes()
        assert isinstance(encoder, RocketEncoder)
        self.sketches, self._known, count = sketches, known, len(gallery.trained_classes)
        self._sketcher = embedder.with_encoder(Function(lambda xs: encoder.mapped(xs, self._row)))
        self._encoder = encoder
        columns = class_indices(split.classes, [*gallery.trained_classes, *new_classes])
        self.trained, labels = columns[columns < count], columns[split.labels]
        added = ((labels >= count) | gallery.enrolled_mask()).numpy()
        if added.any():
            added[added] = thin_out(labels.numpy()[added], _MOST_ENROLLED, 0)
        rows, labels = self._rows(split.subset(added)), labels[added]
        outputs = count + len(new_classes)
        if (negatives := gallery.used_negatives()) is not None:
            rows += self._rows(negatives)
            labels, outputs = pad(labels, (0, len(negatives)), value=outputs), outputs + 1
        scores, points = torch.stack(rows).double().tensor_split([count], 1)
        members, pinned = one_hot(labels, outputs).double(), sketches.values.double()
        old = labels < count
        weight, bias, _ = _regress(pinned, points[old], (members[:, :count] - scores)[old])
        weight, bias = sketches.unfolded(weight).to(encoder.weight), bias.to(encoder.bias)
        self.corrected = embedder.with_encoder(
            encoder.with_map(encoder.weight + weight, encoder.bias + bias)
        )
        weight, bias, left_out = _regress(pinned, points, members[:, count:])
        weight = torch.cat([encoder.weight, sketches.unfolded(weight).to(encoder.weight)], 1)
        bias = torch.cat([encoder.bias, bias.to(encoder.bias)])
        self.extended = embedder.with_encoder(encoder.with_map(weight, bias))

        members = members[:, count : count + len(new_classes)]
        of_pinned, left_out = left_out[:, : len(new_classes)].tensor_split([len(pinned)])
        sizes = members.sum(0)
        self.centers = members.T @ scores / sizes[:, None]
        alike = (members * left_out).sum(0) / sizes
        biases = _BIAS + _BIAS_PER_LOG_COUNT * sizes.clamp_max(_MOST_COUNTED).log()
        biases = (
            biases + _ALIKE_EXAMPLES * alike.clamp(0, 1) + _CROWDING * math.log(len(sizes) or 1)
        )
        self.directions = normalize(self.centers - self.centers.mean(1, keepdim=True))
        # Between two trained classes, a direction is only a sign.
        self.direction_weight = _DIRECTION * max(1 - 2 / count, 0) * (len(sizes) > 1)
        if len(pinned) and len(sizes):  # a few small classes have scores like any examples'
            right = sketches.left_out.argmax(1) == columns[split.labels[sketches.members]]
            taken = self._evidence(sketches.left_out.double(), of_pinned)
            biases = biases.maximum(_seldom_exceeded(taken, right))
        self.biases = -pad(biases, (0, int(negatives is not None)), value=_NEGATIVE_BIAS)

    def logits(self, queries: Batch, scores: Tensor | None = None) -> Tensor:
        """Give (queries, biases) log odds against the trained classes.

        `scores` take the place of the fit's own, which flatter the sequences that it learned from.
        """
        found = encode_batch(self.extended.evaluated, queries).frames.cpu().double()
        own, new = found.tensor_split([self.centers.shape[1]], 1)
        return self._evidence(own if scores is None else scores.double(), new) + self.biases

    def _evidence(self, scores: Tensor, new: Tensor) -> Tensor:
        """Give the log odds without their biases, from the fit's scores and the new ones."""
        to_trained = torch.ones(len(scores), 1)
        if len(self.trained):
            highest = scores[:, self.trained].amax(1, keepdim=True)
            to_trained = scores.square().sum(1, keepdim=True) + 1 - 2 * highest
        to_new = (scores[:, None] - self.centers).square().sum(2)
        likeness = ((to_trained + LIKENESS_FLOOR) / (to_new + LIKENESS_FLOOR)).log()
        likeness = LIKENESS * likeness
        if self.direction_weight:
            cosines = normalize(scores - scores.mean(1, keepdim=True)) @ self.directions.T
            apart = (2 - 2 * cosines + LIKENESS_FLOOR).log()
            likeness = likeness + self.direction_weight * (apart.amin(1, keepdim=True) - apart)
        return OWN_SCORE * new + pad(likeness, (0, new.shape[1] - len(self.centers)))

    def _row(self, centered: Tensor) -> Tensor:
        return torch.cat([self._encoder.scores(centered), self.sketches.sketch(centered)], 1)

    def _rows(self, split: SequenceSet) -> list[Tensor]:
        """Give each member's scores and sketch. Only unknown members are encoded."""
        values = (split.source[row].contiguous().numpy() for row in split.rows.tolist())
        keys = [blake2b(frames.data).digest() for frames in values]
        missing = np.array([key not in self._known for key in keys], bool)
        if missing.any():
            found = encode_set(self._sketcher.evaluated, split.subset(missing)).frames
            self._known.update(zip([keys[i] for i in missing.nonzero()[0]], found, strict=True))
        return [self._known[key] for key in keys]


def sketches_of(embedder: Embedder, gallery: Gallery) -> Sketches:
    """Sketch some of a gallery, for a closed form that has not kept the sketches of its fit."""
    encoder, split = embedder.encoder, gallery.searched()
    assert isinstance(encoder, RocketEncoder)
    count = len(gallery.trained_classes)
    labels = match_classes(split.classes, gallery.trained_classes)[0][split.labels].clamp_max(count)
    order = spread_over_classes(labels, torch.Generator().manual_seed(0))
    learned = (labels < count) & ~gallery.enrolled_mask()
    chosen = (order[learned[order]] if learned.any() else order)[:MOST_SKETCHED]

    def describe(sequences: Sequences) -> list[Tensor]:
        with embedder.evaluating():
            return [part.cpu().float() for part in encoder.describe(embedder.normalize(sequences))]

    blocks = described_blocks(split.lengths[chosen])
    found = [describe(split.take(chosen[block]).sequences) for block in blocks]
    parts = [torch.cat(part) for part in zip(*found, strict=True)]
    center = encoder.center.cpu().float()
    centered = (torch.cat([part.flatten(1) for part in parts], 1) - center)[learned[chosen]]
    gains = [standardize(part.flatten(1), part.shape[1:])[1] for part in parts]
    gain, chosen = torch.cat(gains), chosen[learned[chosen]]
    if len(chosen) > 1:
        gain /= (centered * gain).square().sum(1).mean().sqrt().clamp_min(1e-6)
    scaled, wanted = centered * gain, one_hot(labels[chosen], count).double()
    left_out = _regress(scaled[:0].double(), scaled.double(), wanted)[2]
    return Sketches.of(chosen, scaled, gain, center, left_out)


def _seldom_exceeded(evidence: Tensor, right: Tensor) -> Tensor:
    """Bound each column of (sequences, classes) evidence, for new sequences that would be right."""
    usable = evidence.isfinite().all(1)
    if rank := int(_MOST_TAKEN * (len(evidence) + 1)):
        return evidence.where((right & usable)[:, None], -torch.inf).topk(rank, 0).values[-1]
    if usable.sum() < 2:
        return torch.full_like(evidence[0], -torch.inf)
    spread, mean = torch.std_mean(evidence[usable], 0)  # the highest of so few is often exceeded
    return evidence[usable].amax(0).maximum(mean + _DEVIATIONS * spread)


def _regress(pinned: Tensor, points: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Solve a ridge regression in which `pinned` points want 0.

    Returns:
        The (size, outputs) weights, the bias, and what each of `pinned` and `points` gets when it
        is left out.
    """
    rows = torch.cat([pinned, points])
    inverse = torch.linalg.inv(rows @ rows.T + 1 + _RIDGE * torch.eye(len(rows)))
    duals = inverse[:, len(pinned) :] @ wanted
    errors = duals / inverse.diagonal()[:, None]
    return rows.T @ duals, duals.sum(0), pad(wanted, (0, 0, len(pinned), 0)) - errors
