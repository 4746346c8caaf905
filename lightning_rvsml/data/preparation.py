"""The steps from sets that were read one by one to the sets of one dataset."""

from dataclasses import replace

import torch

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import (
    Label,
    class_indices,
    match_classes,
    sorted_classes,
    warn_of_lookalikes,
)
from lightning_rvsml.core.padding import without_padding
from lightning_rvsml.core.sequence_set import SequenceSet, joint_places
from lightning_rvsml.core.sequences import check_features

Sets = dict[str, SequenceSet]  # by name: "train", "val", "test", "predict", "enroll" or "negatives"
UNLABELLED = ("predict", "negatives")


def with_shared_classes(sets: Sets) -> Sets:
    """Give all sets one sorted list of classes, and drop any labels of the `UNLABELLED`.

    Later sets take the spelling of earlier ones, so that "1" in a test set is the class 1.
    """
    known: list[Label] = []
    positions = {}
    for name, one in sets.items():
        if name not in UNLABELLED:
            positions[name], known = match_classes(one.member_labels(), known)
    warn_of_lookalikes(known)
    classes = sorted_classes(known)
    indices = class_indices(known, classes)
    shared = {}
    for name, one in sets.items():
        labels = indices[positions[name]] if name in positions else torch.full([len(one)], -1)
        shared[name] = replace(one, labels=labels, classes=classes)
    return shared


def check_one_dataset(sets: Sets) -> None:
    """Refuse sets that differ in their number of features or in their classes."""
    if not sets:
        raise InputError("There is no data. Give it as train= or --data.train.")
    first_name, first = next(iter(sets.items()))
    reference = f"{first_name}[0] has shape {tuple(first.source[0].shape)}"
    for name, one in sets.items():
        check_features(one.source, first.source.features, name=f"{name}[0]", reference=reference)
        if one.classes != first.classes:
            raise InputError(
                f"{name} has the classes {one.classes}, but {first_name} has {first.classes}. Let "
                "load give all sets the same classes."
            )


def with_places_of(read: Sets, resampled: Sets) -> Sets:
    """Note which sequences shared frames as they were `read`, if resampling has hidden that."""
    labelled = [name for name in read if name not in UNLABELLED]
    if all(resampled[name].source is read[name].source for name in labelled):
        return resampled
    places = zip(labelled, joint_places(*(read[name] for name in labelled)), strict=True)
    return resampled | {name: replace(resampled[name], places=own) for name, own in places}


def unpadded(sets: Sets, zero_padding: bool | None) -> Sets:
    """Trim padding of zeros from the sets that may have any, as the training set suggests.

    A set other than "train" stays marked `may_be_padded`, since a model that was fitted on other
    data may know better.
    """
    trims = zero_padding is not False
    doubtful = [name for name, one in sets.items() if trims and one.may_be_padded]
    labels = sets["train"].member_labels() if "train" in doubtful else []
    sources = {name: one.source for name, one in sets.items()}
    sources = without_padding(sources, doubtful, labels, sure=bool(zero_padding))
    return {
        name: replace(one, source=sources[name], may_be_padded=name in doubtful and name != "train")
        for name, one in sets.items()
    }
