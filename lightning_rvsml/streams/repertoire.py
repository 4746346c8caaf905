"""The classes that a stream model finds, and all that it keeps beside its weights."""

import math
import statistics
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from itertools import repeat
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, match_classes, sorted_classes, warn_of_lookalikes
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequence_set import SequenceSet, unlabelled
from lightning_rvsml.core.sequences import Sequences, concatenate
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.editing import forgotten, listed_values
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.streams.discriminant import Moments
from lightning_rvsml.streams.hearing import Hearing
from lightning_rvsml.streams.material import (
    augmentation_for,
    heard,
    recordings_of,
    set_of,
)
from lightning_rvsml.streams.sound_splicing import spliced_sound
from lightning_rvsml.streams.splicing import spliced
from lightning_rvsml.streams.states import States
from lightning_rvsml.streams.windows import STEPS_PER_WINDOW, WINDOWS_PER_BATCH, Windows

_REPEATS = 12  # of each example in its splices
_STILL = 0.2  # the deviation of normalised frames, below which a clip is at rest
_PASSES = 3  # of the windows over those splices


@dataclass(frozen=True, eq=False)
class Repertoire:
    """Trained and enrolled classes, and background that the network has not learned from.

    Attributes:
        gallery: The enrolled clips as they were given. Its negatives are that background, after any
            front and with the events in it.
        lengths: The frames of the median event of each trained class, after any front.
        forgotten: The trained classes that count as background.
        moments: Those of the training data, which enrolling needs.
        sums: Each enrolled clip's part of the `Moments`, (clips, stages + 1, features + 1). After
            the stages comes its share of the background that the clips were spliced with.
        clip_lengths: The frames of each enrolled clip's event, after any front.
    """

    gallery: Gallery
    lengths: list[float] | None = None
    forgotten: list[Label] = field(default_factory=list)
    moments: Moments | None = None
    sums: Tensor | None = None
    clip_lengths: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, schema: Schema, lengths: list[float] | None = None) -> Self:
        """Start with the trained classes alone."""
        frames = torch.empty(0, schema.input_features, dtype=schema.dtype)
        none = unlabelled(Sequences.from_frames(frames, []), [])
        return cls(Gallery(schema.classes, none), lengths)

    @classmethod
    def restored(cls, fitted: Fitted) -> Self:
        """Take back what `fitted` stored."""
        found, tensors = cls.of(fitted.schema), fitted.tensors
        gallery = found.gallery if fitted.gallery.sequences is None else fitted.gallery
        moments = Moments(tensors["states"], tensors["covariance"]) if "states" in tensors else None
        return replace(
            found, gallery=gallery, moments=moments, sums=tensors.get("sums"), **fitted.own
        )

    def fitted(self, schema: Schema, bank: Bank | None) -> Fitted:
        """Give what a state dict holds."""
        gallery, moments = self.gallery, self.moments
        own = {name: vars(self)[name] for name in ("lengths", "forgotten", "clip_lengths")}
        tensors = {"states": moments.sums, "covariance": moments.covariance} if moments else {}
        tensors |= {} if self.sums is None else {"sums": self.sums}
        kept = gallery if gallery.ids or gallery.is_edited else gallery.without_sequences()
        return Fitted(schema, bank, kept, own=own, tensors=tensors)

    @property
    def classes(self) -> list[Label]:
        return sorted_classes(one for one in self._sources() if one is not None)

    def class_lengths(self) -> list[float | None]:
        """Give the frames of each class's median event, where they are known."""
        clips = list(zip(self.gallery.stored().member_labels(), self.clip_lengths, strict=True))
        medians: dict[Label | None, float | None] = {
            label: statistics.median(length for own, length in clips if own == label)
            for label in self.gallery.classes
        }
        trained = self._sources()[: len(self.gallery.trained_classes)]
        medians |= zip(trained, self.lengths or repeat(None), strict=False)
        return [medians[label] for label in self.classes]

    def states(self, embedder: Embedder, stages: int) -> States:
        """Make the module that gives the probabilities of the chain's states."""
        clips, discriminant = self.gallery.stored(), None
        if len(clips):
            assert self.moments is not None and self.sums is not None
            blank = self.sums.new_zeros(len(clips.classes), *self.sums.shape[1:])
            by_class = blank.index_add(0, clips.labels, self.sums)
            discriminant = self.moments.discriminant(
                by_class[:, :-1].flatten(0, 1), by_class[:, -1]
            )
        return States(embedder, stages, self.classes, self._sources(), discriminant)

    def with_clips(
        self, clips: SequenceSet, embedder: Embedder, stages: int, hearing: Hearing | None
    ) -> Self:
        """Enroll `clips`, which have one event each and ids of their own."""
        if self.moments is None:
            raise InputError(
                "This model lacks what enrolling needs, as one does that an earlier release has "
                "fitted, or whose fit has not ended. Fit it again; one more epoch will do."
            )
        old = self.gallery.stored()
        clips = replace(clips, source=clips.source.to(old.source.frames.dtype))
        known = list(dict.fromkeys(old.classes + self.gallery.trained_classes))
        positions, classes = match_classes((own[0][2] for own in clips.member_events()), known)
        warn_of_lookalikes(classes[::-1])
        sums, lengths = _measured(clips, embedder, stages, hearing)
        source = concatenate([old.sequences(), clips.source])
        labels, rows = torch.cat([old.labels, positions]), torch.arange(len(source))
        joined = SequenceSet(source, rows, labels, old.ids + clips.ids, classes)
        return replace(
            self,
            gallery=self.gallery.edited(joined, rows[: len(old)]),
            sums=sums if self.sums is None else torch.cat([self.sums, sums]),
            clip_lengths=self.clip_lengths + lengths,
        )

    def with_background(self, added: SequenceSet) -> Self:
        """Add recordings after the front, on which the false alarms are counted."""
        if (old := self.gallery.negatives) is not None:
            added = set_of(
                recordings_of(old, None) + recordings_of(added, None), old.ids + added.ids
            )
        return replace(self, gallery=replace(self.gallery, negatives=added))

    def lacks(self, given: SequenceSet, *, background: bool) -> np.ndarray:
        """Mark the (members,) that are new, so that none counts twice. Refuse a set of none."""
        held = self.gallery.negatives if background else self.gallery.stored()
        seen, new = {_digest(frames) for frames, _ in recordings_of(held, None)}, []
        for frames, _ in recordings_of(given, None):
            new.append((digest := _digest(frames)) not in seen)
            seen.add(digest)
        if not any(new):
            raise InputError("The model already has these sequences. Forget those first.")
        return np.array(new)

    def continued(self, lengths: list[float]) -> Self:
        """Keep all but the background for a further fit, which may well learn from that."""
        return replace(self, gallery=replace(self.gallery, negatives=None), lengths=lengths)

    def without(self, ids: Any, labels: Any) -> Self:
        """Forget the clips and the background with these ids, and the classes with these labels."""
        trained, enrolled = self.gallery.trained_classes, self.gallery.classes
        places, known = match_classes(listed_values(labels, "label"), self.classes)
        if absent := known[len(self.classes) :]:
            raise InputError(f"The model has no class {absent[0]!r}, so nothing was forgotten.")
        named = [known[i] for i in places.tolist()]
        own = None if labels is None else [one for one in named if one in enrolled]
        gallery, kept = forgotten(self.gallery, ids, own)
        return replace(
            self,
            gallery=gallery,
            forgotten=[one for one in trained if one in self.forgotten + named],
            sums=None if self.sums is None else self.sums[kept],
            clip_lengths=[self.clip_lengths[i] for i in kept.tolist()],
        )

    def edited(self) -> Self:
        """Mark it as changed by the user, so that no other file replaces its own unnoticed."""
        return replace(self, gallery=replace(self.gallery, enrolled=len(self.gallery.stored())))

    def refreshed(
        self, moments: Moments, embedder: Embedder, stages: int, hearing: Hearing | None
    ) -> Self:
        """Take the moments of new weights, and measure the enrolled clips with those."""
        if not len(clips := self.gallery.stored()):
            return replace(self, moments=moments, sums=None)
        whole = replace(clips, events=[[(0, length, 0)] for length in clips.lengths.tolist()])
        return replace(self, moments=moments, sums=_measured(whole, embedder, stages, hearing)[0])

    def _sources(self) -> list[Label | None]:
        trained = [None if one in self.forgotten else one for one in self.gallery.trained_classes]
        return [*trained, *self.gallery.classes]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes


def _measured(
    clips: SequenceSet, embedder: Embedder, stages: int, hearing: Hearing | None
) -> tuple[Tensor, list[float]]:
    """Splice and augment clips as a fit would, and give their `sums` and `clip_lengths`."""
    step: Any = embedder.encoder.step
    numbered = [(x, [(*own[0][:2], i)]) for i, (x, own) in enumerate(recordings_of(clips, hearing))]
    stride = hearing.stride if hearing else 1
    lengths = [(stop - start) / stride for _, [(start, stop, _)] in numbered]
    shortest, fewest = min(lengths), stages * max(step // 2, 1)
    if shortest < fewest:
        raise InputError(
            f"The example {clips.ids[lengths.index(shortest)]!r} lasts {shortest * stride:,.0f} "
            f"frames, and this model needs {fewest * stride:,}. Leave it out, or fit a model with "
            "a lower stride."
        )
    with seeded(0, gpu=False):
        if hearing is None:
            length, frames = int(statistics.median(lengths)), int(2 * _REPEATS * sum(lengths))
            moves = [x.var(0).mean().sqrt() for x in embedder.normalize(clips.sequences())]
            postures = bool(min(moves) < _STILL)
            made = set_of(spliced(numbered, [], length, frames, postures=postures))
        else:
            waves = spliced_sound(numbered, [], _REPEATS * len(clips))
            made = set_of([heard(one, hearing) for one in waves])
        strength = augmentation_for(hearing)
        windows = Windows(made, made.member_events(), len(clips), stages, step, strength=strength)
        batches = _PASSES * len(made.source.frames) / (step * STEPS_PER_WINDOW * WINDOWS_PER_BATCH)
        sums = Moments.of(windows, embedder, math.ceil(batches)).sums
    background = sums[-1].expand(len(clips), 1, -1) / len(clips)
    return torch.cat([sums[:-1].unflatten(0, (len(clips), stages)), background], 1), lengths


def _digest(frames: np.ndarray) -> bytes:
    return blake2b(frames.astype(np.float32).tobytes()).digest()
