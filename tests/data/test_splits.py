"""Validation splits and folds."""

from dataclasses import replace

import numpy as np
import pytest
from reference import random_sequences

import lightning_rvsml as rv
from lightning_rvsml.core.holdout import assign_folds, hold_out
from lightning_rvsml.core.sequence_set import SequenceSet

LABELS = np.repeat([0, 1, 2, 3], [50, 20, 2, 1])


def splits(stage="fit", **options):
    data = rv.SequenceDataModule(train=(random_sequences(0, len(LABELS)), LABELS), **options)
    data.setup(stage)
    return {name: set(split.ids) for name, split in data.splits.items()}


def test_the_validation_part_is_seeded_stratified_and_apart():
    parts = splits(val_fraction=0.2)
    assert np.bincount(LABELS[list(parts["val"])], minlength=4).tolist() == [10, 4, 1, 0]
    assert parts["train"] == parts["val_gallery"] == parts["gallery"] - parts["val"]
    assert parts == splits(val_fraction=0.2) != splits(val_fraction=0.2, seed=1)


def test_validation_searches_a_smaller_gallery_only_while_fitting():
    parts = splits(val_gallery_size=20)
    assert parts["val_gallery"] < parts["train"] and 18 <= len(parts["val_gallery"]) <= 23
    assert set(LABELS[list(parts["val_gallery"])]) == {0, 1, 2, 3}
    assert splits("validate", val_gallery_size=20)["val_gallery"] == parts["train"]


def test_validating_without_held_out_data_is_refused():
    assert "val" not in splits(val_fraction=0)
    with pytest.raises(ValueError, match="would flatter"):
        splits("validate", val_fraction=0)


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(0, 3, 200), rng.integers(0, 12, 200)
    held = hold_out(labels, 0.25, seed, groups)
    assert not set(groups[held]) & set(groups[~held]) and 0.15 < held.mean() < 0.35
    folds = assign_folds(labels, 4, seed, groups)
    assert all(len(set(folds[groups == group])) == 1 for group in range(12))
    assert np.bincount(folds).min() > 30


def test_folds_are_even_overall_and_in_each_class():
    folds = assign_folds(LABELS, 5, 0)
    assert np.ptp(np.bincount(folds)) <= 1
    assert np.bincount(folds[LABELS == 1]).tolist() == [4] * 5
    with pytest.raises(ValueError, match="number of sequences, 73"):
        assign_folds(LABELS, 74, 0)


def test_a_fraction_that_cannot_be_met_is_an_error():
    with pytest.raises(ValueError, match="at least two groups"):
        splits(val_fraction=0.2, groups=["ann"] * len(LABELS))


def test_events_and_times_stay_with_their_recordings():
    whole = SequenceSet.of(rv.Sequences(random_sequences(0, 6)), [0, 1] * 3)
    events, times = [[(0, 1, i)] for i in whole.ids], [[i] for i in whole.ids]
    whole = replace(whole, events=events, times=times, feature_names=list("xyz"))
    for part in (*whole.split(0.4, 0), *next(whole.folds(3, 0)), whole.thinned(2, 0)):
        assert part.events == [events[i] for i in part.ids] and part.feature_names == list("xyz")
        assert part.times == [times[i] for i in part.ids] and len(part) < 6
