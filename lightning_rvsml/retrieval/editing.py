"""A gallery with sequences added or taken out."""

from collections import Counter
from dataclasses import replace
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
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import as_sequences, concatenate
from lightning_rvsml.data.readers.dataframes import unpacked
from lightning_rvsml.retrieval.state import FittedState

Edit = tuple[FittedState, Tensor]  # the new state, and the old positions that start its gallery


def enrolled(state: FittedState, xs: Any, labels: Any, ids: Any, voters: int) -> Edit:
    old, own_ids = _editable(state), None
    if not _is_one(labels) and (found := state.labelled_tables(xs := unpacked(xs), labels)):
        own_ids = found.ids if "id" in found.columns.values() else None
        xs, labels = state.unpadded(found.source), found.member_labels()
    sequences = state.checked(xs)
    count = len(sequences)
    labels = as_labels([labels] * count if _is_one(labels) else labels, count)
    if ids is None and own_ids and not any_taken(own_ids, old.ids):
        ids = own_ids
    positions, classes = match_classes(labels, list(dict.fromkeys(old.classes + state.classes)))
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
    )
    if 2 * int((sizes := gallery.labels.bincount()[positions]).min()) <= voters - 1:
        warn(
            f"The class {classes[positions[sizes.argmin()]]!r} has too few sequences to win a vote "
            f"of {voters} neighbours. Predict with k=1, or enroll more."
        )
    return _edited(state, gallery, torch.arange(len(old)), (state.enrolled or 0) + count)


def forgotten(state: FittedState, ids: Any, labels: Any) -> Edit:
    old = _editable(state)
    if ids is None and labels is None:
        raise InputError("Say what to forget: ids, labels, or both.")
    gone = torch.isin(match_classes(old.ids, old.ids)[0], _positions("id", ids, old.ids))
    gone |= torch.isin(old.labels, _positions("label", labels, old.classes))
    if not gone.any():
        return state, torch.arange(len(old))
    still_enrolled = int((~gone[len(old) - (state.enrolled or 0) :]).sum())
    return _edited(state, old.subset(~gone.numpy()), (~gone).nonzero()[:, 0], still_enrolled)


def without_validation(state: FittedState, ids: set[Label]) -> SequenceSet:
    """An edited gallery, less the training sequences with these ids."""
    gallery = state.stored_gallery()
    trained = len(gallery) - (state.enrolled or 0)
    return gallery.subset(
        np.array([i >= trained or x not in ids for i, x in enumerate(gallery.ids)])
    )


def any_taken(ids: list[Label], taken: list[Label]) -> bool:
    return bool((match_classes(ids, taken)[0] < len(taken)).any())


def _editable(state: FittedState) -> SequenceSet:
    if state.gallery is None:
        raise InputError(
            "This model was saved without its training sequences, so it has no gallery to change. "
            "Use the final checkpoint of a fit with keep_gallery=True."
        )
    return state.gallery


def _edited(state: FittedState, gallery: SequenceSet, kept: Tensor, enrolled: int) -> Edit:
    """Only classes with members are listed. They stay sorted, unless the data had another order."""
    classes = gallery.present_classes()
    if state.classes == sorted_classes(state.classes):
        classes = sorted_classes(classes)
    held = state.held_out
    held = held if held is None else pad(held[kept], (0, len(gallery) - len(kept)))
    state = replace(state, gallery=gallery.relabelled(classes), enrolled=enrolled, held_out=held)
    return state, kept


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
