"""A gallery with sequences added or taken out."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import (
    Label,
    as_labels,
    is_single,
    match_classes,
    warn_of_lookalikes,
)
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet, unlabelled
from lightning_rvsml.core.sequences import Sequences, as_sequences, concatenate
from lightning_rvsml.data.queries import read_examples, read_queries, read_raw
from lightning_rvsml.retrieval.descriptions import Described
from lightning_rvsml.retrieval.gallery import Gallery

Edit = tuple[Gallery, Tensor]  # the new gallery, and the old positions with which it starts

_FEWEST_PIECES = 3  # typical lengths, from which a negative is cut


def enrolled(before: Gallery, schema: Schema, xs: Any, labels: Any, ids: Any) -> Edit:
    """Add a user's sequences, as `SequenceModel.enroll` takes them."""
    old, own_ids = _editable(before), None
    if labels is not None and is_single(labels):
        sequences = read_queries(schema, xs)
        labels = [labels] * len(sequences)
    else:
        sequences, labels, own_ids = read_examples(schema, xs, labels)
    count = len(sequences)
    labels = as_labels(labels, count)
    known = list(dict.fromkeys(old.classes + schema.classes + before.all_classes))
    positions, classes = match_classes(labels, known)
    warn_of_lookalikes([*classes[len(old.classes) :], *old.classes])
    gallery = SequenceSet(
        concatenate([old.sequences(), _on_cpu(sequences, old)]),
        torch.arange(len(old) + count),
        torch.cat([old.labels, positions]),
        old.ids + new_ids(ids, own_ids, count, before.ids),
        classes,
        None if old.groups is None else np.append(old.groups.astype(str), [""] * count),
        spans=None if old.spans is None else np.append(old.spans, np.full((count, 2), np.nan), 0),
    )
    kept = torch.arange(len(old))
    return before.edited(gallery, kept), kept


def with_negatives(before: Gallery, schema: Schema, xs: Any, ids: Any) -> Edit:
    """Add a user's examples of no class, as `SequenceModel.enroll` takes them."""
    old, (sequences, own_ids) = _editable(before), read_raw(schema, xs)
    added = sequences.with_frames(sequences.frames.detach().cpu())
    found = negatives_of(added, new_ids(ids, own_ids, len(added), before.ids), schema)
    if (earlier := before.negatives) is not None:
        joined = concatenate([earlier.sequences(), found.source])
        found = unlabelled(joined, earlier.ids + found.ids)
    return replace(before, negatives=found, enrolled=before.enrolled or 0), torch.arange(len(old))


def with_descriptions(before: Gallery, added: Described) -> Edit:
    """Add classes by description. A class that already has one gets the new one."""
    old, earlier = _editable(before), before.described
    given = added.labels
    if all(type(one) is int for one in before.trained_classes):  # a file's labels are text
        given = [int(one) if re.fullmatch(r"0|-?[1-9]\d*", str(one)) else one for one in given]
    positions, known = match_classes(given, before.all_classes)
    labels = [known[i] for i in positions.tolist()]
    if trained := [one for one in labels if one in old.classes and one in before.trained_classes]:
        raise InputError(
            f"The model was trained on {trained[0]!r}, and knows it better than a description "
            "could. Describe only new classes."
        )
    if len(set(labels)) < len(labels):
        raise InputError(f"Two descriptions have the same label, among {added.labels}. Keep one.")
    warn_of_lookalikes(known)
    added = replace(added, phrases=dict(zip(labels, added.phrases.values(), strict=True)))
    if earlier is not None:
        earlier = earlier.without(torch.tensor([one in labels for one in earlier.labels]))
    edited = replace(before, described=added.after(earlier), enrolled=before.enrolled or 0)
    return edited, torch.arange(len(old))


def negatives_of(sequences: Sequences, ids: list[Label], schema: Schema) -> SequenceSet:
    """Make a gallery's negatives of raw ones. Long ones are cut into pieces of a typical length."""
    typical = schema.raw_shape[0] if schema.raw_shape else schema.typical_length
    ratios = (sequences.lengths / typical).round().long()
    counts = ratios.where(ratios >= _FEWEST_PIECES, 1).tolist()
    pieces = [piece for x, n in zip(sequences, counts, strict=True) for piece in x.tensor_split(n)]
    ids = [one for one, n in zip(ids, counts, strict=True) for _ in range(n)]
    return unlabelled(as_sequences(schema.through_front(Sequences(pieces)).to(schema.dtype)), ids)


def forgotten(before: Gallery, ids: Any, labels: Any) -> Edit:
    """Take out the sequences with these ids, and all with these labels, and their descriptions."""
    old, known = _editable(before), before.ids
    if ids is None and labels is None:
        raise InputError("Say what to forget: ids, labels, or both.")
    named = torch.isin(match_classes(known, known)[0], _positions("id", ids, known))
    classes = match_classes(before.all_classes, old.classes)[1]
    positions = _positions("label", labels, classes)
    if (described := before.described) is not None:
        own = match_classes(described.labels, classes)[0]
        before = replace(before, described=described.without(torch.isin(own, positions)))
    gone = named[: len(old)] | torch.isin(old.labels, positions)
    if gone.all() and before.described is not None:
        raise InputError(
            "A description wins what is unlike the classes with examples, so one of those must "
            "stay. To choose among descriptions alone, give them to predict as phrases."
        )
    return without(before, gone, named[len(old) :])


def without(before: Gallery, gone: Tensor, negatives: Tensor | None = None) -> Edit:
    """Take out the (members,) that `gone` marks, and the negatives that the other mask does."""
    if before.negatives is not None and negatives is not None and negatives.any():
        rest = before.negatives.subset(~negatives.numpy()) or None
        before = replace(before, negatives=rest, enrolled=before.enrolled or 0)
    kept = (~gone).nonzero()[:, 0]
    if not gone.any():
        return before, kept
    return before.edited(before.stored().subset(~gone.numpy()), kept), kept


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


def _on_cpu(sequences: Sequences, like: SequenceSet) -> Sequences:
    frames = sequences.frames.detach().cpu().to(like.source.frames.dtype)
    return as_sequences(sequences.with_frames(frames))  # float32 may overflow


def new_ids(ids: Any, own: list[Label] | None, count: int, taken: list[Label]) -> list[Label]:
    """Take the user's `ids`, else a table's `own` if they are free, and else number on."""
    if ids is None and own and not any_taken(own, taken):
        ids = own
    if ids is None:
        first = max([len(taken), *(one + 1 for one in taken if type(one) is int)])
        return list(range(first, first + count))
    ids = as_labels([ids] if is_single(ids) else ids, count, name="ids")
    positions, known = match_classes(ids, taken)
    repeated = [known[i] for i, n in Counter(positions.tolist()).items() if n > 1 or i < len(taken)]
    if repeated:
        raise InputError(
            f"The id {repeated[0]!r} would be in the gallery twice. Give each sequence an id of "
            "its own, or forget the earlier one first."
        )
    return ids


def listed_values(given: Any, kind: str) -> list[Label]:
    """List the ids or the labels that a user gives: none, one or several."""
    values = [] if given is None else [given] if is_single(given) else list(given)
    return as_labels(values, len(values), name=f"{kind}s")


def _positions(kind: str, given: Any, known: list[Label]) -> Tensor:
    positions, more = match_classes(listed_values(given, kind), known)
    if absent := more[len(known) :]:
        raise InputError(
            f"The gallery has no {kind} {absent[0]!r}, so nothing was forgotten. See the model's "
            f"{'train_ids and negative_ids' if kind == 'id' else 'classes'}."
        )
    return positions
