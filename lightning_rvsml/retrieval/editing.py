"""A gallery with sequences added or taken out."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.labels import (
    Label,
    as_labels,
    match_classes,
    sorted_classes,
    warn_of_lookalikes,
)
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import as_sequences, concatenate
from lightning_rvsml.data.queries import read_examples, read_queries
from lightning_rvsml.retrieval.gallery import Gallery

Edit = tuple[Gallery, Tensor]  # the new gallery, and the old positions with which it starts


def enrolled(before: Gallery, schema: Schema, xs: Any, labels: Any, ids: Any, voters: int) -> Edit:
    """Add a user's sequences, as `SequenceModel.enroll` takes them. `voters` is the model's k."""
    old, own_ids = _editable(before), None
    if _is_one(labels):
        sequences = read_queries(schema, xs)
    else:
        sequences, labels, own_ids = read_examples(schema, xs, labels)
    count = len(sequences)
    labels = as_labels([labels] * count if _is_one(labels) else labels, count)
    if ids is None and own_ids and not any_taken(own_ids, old.ids):
        ids = own_ids
    positions, classes = match_classes(labels, list(dict.fromkeys(old.classes + schema.classes)))
    warn_of_lookalikes([*classes[len(old.classes) :], *old.classes])
    frames = sequences.frames.detach().cpu().to(old.source.frames.dtype)
    added = as_sequences(sequences.with_frames(frames))  # float32 may overflow
    gallery = SequenceSet(
        concatenate([old.sequences(), added]),
        torch.arange(len(old) + count),
        torch.cat([old.labels, positions]),
        old.ids + _new_ids(ids, count, old.ids),
        classes,
        None if old.groups is None else np.append(old.groups.astype(str), [""] * count),
        spans=None if old.spans is None else np.append(old.spans, np.full((count, 2), np.nan), 0),
    )
    sizes = gallery.labels.bincount()[positions]
    if 2 * int(sizes.min()) <= voters - 1:
        warn(
            f"The class {classes[positions[sizes.argmin()]]!r} has too few sequences to win a vote "
            f"of {voters} neighbours. Predict with k=1, or enroll more."
        )
    return _edited(before, gallery, torch.arange(len(old)), (before.enrolled or 0) + count)


def forgotten(before: Gallery, ids: Any, labels: Any) -> Edit:
    """Take out the sequences with these ids, and all with these labels."""
    old = _editable(before)
    if ids is None and labels is None:
        raise InputError("Say what to forget: ids, labels, or both.")
    gone = torch.isin(match_classes(old.ids, old.ids)[0], _positions("id", ids, old.ids))
    gone |= torch.isin(old.labels, _positions("label", labels, old.classes))
    if not gone.any():
        return before, torch.arange(len(old))
    still_enrolled = int((~gone[len(old) - (before.enrolled or 0) :]).sum())
    return _edited(before, old.subset(~gone.numpy()), (~gone).nonzero()[:, 0], still_enrolled)


def without_validation(before: Gallery, ids: set[Label]) -> SequenceSet:
    """Give an edited gallery's sequences, less the training sequences with these ids."""
    gallery = before.stored()
    trained = len(gallery) - (before.enrolled or 0)
    return gallery.subset(
        np.array([i >= trained or x not in ids for i, x in enumerate(gallery.ids)])
    )


def any_taken(ids: list[Label], taken: list[Label]) -> bool:
    """Tell whether any of `ids` is among `taken`, however it is spelled."""
    return bool((match_classes(ids, taken)[0] < len(taken)).any())


def _editable(before: Gallery) -> SequenceSet:
    if before.sequences is None:
        raise InputError(
            "This model was saved without its training sequences, so it has no gallery to change. "
            "Use the final checkpoint of a fit with keep_gallery=True."
        )
    return before.sequences


def _edited(before: Gallery, gallery: SequenceSet, kept: Tensor, enrolled: int) -> Edit:
    """List only the classes with members. They stay sorted, unless the data had another order."""
    classes = gallery.present_classes()
    if before.trained_classes == sorted_classes(before.trained_classes):
        classes = sorted_classes(classes)
    held = before.held_out
    held = held if held is None else pad(held[kept], (0, len(gallery) - len(kept)))
    return Gallery(before.trained_classes, gallery.relabelled(classes), enrolled, held), kept


def _new_ids(ids: Any, count: int, taken: list[Label]) -> list[Label]:
    if ids is None:
        first = max([len(taken), *(one + 1 for one in taken if type(one) is int)])
        return list(range(first, first + count))
    ids = as_labels([ids] if _is_one(ids) else ids, count, name="ids")
    positions, known = match_classes(ids, taken)
    repeated = [known[i] for i, n in Counter(positions.tolist()).items() if n > 1 or i < len(taken)]
    if repeated:
        raise InputError(
            f"The id {repeated[0]!r} would be in the gallery twice. Give each sequence an id of "
            "its own, or forget the earlier one first."
        )
    return ids


def _positions(kind: str, given: Any, known: list[Label]) -> Tensor:
    values = [] if given is None else [given] if _is_one(given) else list(given)
    positions, more = match_classes(as_labels(values, len(values), name=f"{kind}s"), known)
    if absent := more[len(known) :]:
        raise InputError(
            f"The gallery has no {kind} {absent[0]!r}, so nothing was forgotten. See the model's "
            f"{'train_ids' if kind == 'id' else 'classes'}."
        )
    return positions


def _is_one(value: Any) -> bool:
    return isinstance(value, str | int | float) or getattr(value, "ndim", None) == 0
