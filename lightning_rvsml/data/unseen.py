"""Setting classes aside, so that nothing of them reaches training or validation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import concatenate
from lightning_rvsml.data.descriptions import find_class
from lightning_rvsml.data.readers.recordings import listed


def unseen_indices(
    chosen: Any, classes: Sequence[Label], named: Mapping[str, Sequence[int]]
) -> list[int]:
    """List the class indices that the option `unseen_classes` stands for, ascending."""
    if isinstance(chosen, str) and chosen.lower() in named:
        return list(named[chosen.lower()])
    if isinstance(chosen, str) and chosen.isdecimal():  # one index, typed without brackets
        chosen = int(chosen)
    chosen = chosen.tolist() if hasattr(chosen, "tolist") else chosen
    indices = set()
    for item in [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else chosen:
        if isinstance(item, Integral) and not isinstance(item, bool):
            index = int(item)
        else:
            label = find_class(item, classes)
            index = -1 if label is None else classes.index(label)
        if not 0 <= index < len(classes):
            splits = f"; or give one of the splits {', '.join(named)}" if named else ""
            raise InputError(
                f"unseen_classes has {item!r}, which is no class. List indices from 0 to "
                f"{len(classes) - 1}, as in [0,1], or names ({listed(list(map(str, classes)))})"
                f"{splits}."
            )
        indices.add(index)
    return sorted(indices)


def set_aside(
    splits: dict[str, SequenceSet], unseen: list[int], rule: str | None
) -> tuple[dict[str, SequenceSet], dict[str, SequenceSet]]:
    """Take the `unseen` classes out of every split.

    Returns the remaining splits, and the unseen sequences that "val" and "test" score. With the
    `rule` "all", both score all of them. Otherwise a test scores those of the test set, or of the
    validation set in its place, and validation never scores the test set's.
    """
    kept, taken = {}, {}
    for name, split in splits.items():
        mask = np.isin(split.labels.numpy(), unseen)
        if mask.any():
            taken[name] = split.subset(mask)
        if not mask.all():
            kept[name] = split.subset(~mask)
        elif name == "train":
            raise InputError("unseen_classes leaves no class to train on. List fewer classes.")
    if rule == "all":
        return kept, dict.fromkeys(("val", "test"), _joined([*taken.values()])) if taken else {}
    validated = taken.get("val", taken.get("train"))
    scored = {"val": validated, "test": taken.get("test") if "test" in splits else validated}
    return kept, {stage: split for stage, split in scored.items() if split is not None}


def check_scored(splits: dict[str, SequenceSet], unseen: list[int], rule: str | None) -> None:
    """Refuse training data whose `rule` leaves a test no sequence of the `unseen` classes."""
    if not unseen or "train" not in splits or rule == "all":
        return
    if "test" in splits:
        if np.isin(splits["test"].labels.numpy(), unseen).any():
            return
    elif rule is None:
        return
    raise InputError(
        "The test set has no sequence of unseen_classes. Set unseen_from to all, which scores "
        "those of the training set."
    )


def _joined(sets: list[SequenceSet]) -> SequenceSet:
    first, source = sets[0], sets[0].source
    labels, ids = torch.cat([one.labels for one in sets]), [i for one in sets for i in one.ids]
    joined = replace(first, labels=labels, ids=ids, groups=None, spans=None, places=None)
    if all(s.source.frames is source.frames and s.source.offsets is source.offsets for s in sets):
        # The sets share one memory map, which need not be copied.
        return replace(joined, rows=torch.cat([one.rows for one in sets]))
    source = concatenate(one.sequences() for one in sets)
    return replace(joined, source=source, rows=torch.arange(len(labels)), may_be_padded=False)
