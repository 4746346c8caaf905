"""Seeded, stratified divisions of a labelled set."""

from collections.abc import Callable

import numpy as np


def hold_out(
    labels: np.ndarray, fraction: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Choose about `fraction` of each class, and leave every class at least one member.

    Args:
        labels: (members,) class indices.
        fraction: The share to hold out, from 0 to below 1.
        seed: Seeds the choice.
        groups: (members,). Whole groups are held out, as evenly over the classes as they allow.

    Returns:
        A (members,) mask of the held-out members.
    """
    held = np.zeros(len(labels), dtype=bool)
    if fraction == 0:
        return held
    rng = np.random.default_rng(seed)
    if groups is None:
        for members in _shuffled_classes(labels, rng):
            held[members[: min(max(1, round(fraction * len(members))), len(members) - 1)]] = True
        return held

    group_of, counts = _class_counts_by_group(labels, groups)
    totals, chosen = np.unique(labels, return_counts=True)[1], np.zeros(group_of.max() + 1, bool)
    taken = np.zeros(len(totals))
    for group in rng.permutation(len(chosen)):
        grown = taken + counts(group)
        closer = np.abs(grown - fraction * totals).sum() < np.abs(taken - fraction * totals).sum()
        if (grown < totals).all() and (closer or not taken.any()):
            chosen[group], taken = True, grown
    return chosen[group_of]


def thin_out(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return a (members,) mask that keeps about `count` of the `labels`, and every class."""
    return ~hold_out(labels, max(0.0, 1 - count / max(len(labels), 1)), seed)


def assign_folds(
    labels: np.ndarray, folds: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return each member's fold from 0, (members,), balanced by class and with whole groups.

    `labels` and `groups` are (members,), as in `hold_out`.
    """
    rng = np.random.default_rng(seed)
    if groups is None:
        return np.argsort(np.concatenate(_shuffled_classes(labels, rng))) % folds

    group_of, counts = _class_counts_by_group(labels, groups)
    sizes = np.bincount(group_of)
    filled, fold_of = np.zeros((folds, len(counts(0)))), np.zeros(len(sizes), dtype=np.int64)
    for group in sorted(rng.permutation(len(sizes)), key=lambda group: -sizes[group]):
        fold_of[group] = np.lexsort((filled.sum(1), filled @ counts(group)))[0]
        filled[fold_of[group]] += counts(group)
    return fold_of[group_of]


def _shuffled_classes(labels: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def _class_counts_by_group(
    labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
    """Number the groups. A function counts one's classes, since a table of all could be huge."""
    classes, class_of = np.unique(labels, return_inverse=True)
    group_of = np.unique(groups, return_inverse=True)[1]
    own = np.split(class_of[group_of.argsort()], np.bincount(group_of).cumsum()[:-1])
    return group_of, lambda group: np.bincount(own[group], minlength=len(classes))
