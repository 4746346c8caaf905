"""Validation splits and folds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from reference import random_sequences
from training import fit

import lightning_rvsml as rv
from lightning_rvsml.core.holdout import assign_folds, hold_out
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.training.objectives.weighing import HeldOut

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
        SequenceSet.of(rv.Sequences(random_sequences(0, 73)), LABELS).folds(74, 0)


def test_a_fraction_that_cannot_be_met_is_an_error():
    data = rv.SequenceDataModule(train=(random_sequences(0, 3), ["a", "b", "c"]), val_fraction=0.2)
    with pytest.raises(ValueError, match="at least two sequences"):
        data.setup("fit")


def test_groups_that_cannot_be_held_out_are_parted_with_a_warning():
    with pytest.warns(UserWarning, match="does not test new groups"):
        assert len(splits(val_fraction=0.2, groups=["ann"] * len(LABELS))["val"]) == 15


def windows(seed, recordings, labels=2, length=30, stride=5, frames=200):
    """Shuffled windows of random walks, and each one's recording and start."""
    rng = np.random.default_rng(seed)
    walks = rng.normal(size=(recordings, frames, 2)).cumsum(1)
    cuts = rng.permutation(
        [(r, a) for r in range(recordings) for a in range(0, frames - length, stride)]
    )
    found = SequenceSet.of(
        rv.Sequences([walks[r, a : a + length] for r, a in cuts]), cuts[:, 0] % labels
    )
    return found, cuts


def parts_of(whole, seed):
    return [whole.split(0.25, seed), *whole.folds(4, seed)]


@pytest.mark.parametrize("recordings", [2, 3, 8])
@pytest.mark.parametrize("seed", range(3))
def test_no_frame_is_on_both_sides_and_every_class_remains(seed, recordings):
    whole, cuts = windows(seed, recordings)
    assert whole.division.unit == ("recordings" if recordings == 8 else "stretches")
    for rest, held in parts_of(whole, seed):
        one, other = cuts[rest.ids][:, None], cuts[held.ids]
        assert not ((one[..., 0] == other[:, 0]) & (abs(one[..., 1] - other[:, 1]) < 30)).any()
        assert rest.present_classes() == [0, 1] and len(rest) > 1.5 * len(held) > 0
    assert sorted(i for _, held in whole.folds(4, seed) for i in held.ids) == whole.ids


def test_copies_stay_on_one_side_even_if_their_groups_differ():
    xs = random_sequences(0, 40)
    whole = SequenceSet.of(rv.Sequences(xs + xs[:15]), np.arange(55) % 40 % 2)
    for groups in (None, np.arange(55) // 5):
        for rest, held in parts_of(replace(whole, groups=groups), 0):
            assert not {i % 40 for i in rest.ids} & {i % 40 for i in held.ids} and len(held) >= 10


def timed(starts, labels):
    found = SequenceSet.of(rv.Sequences(random_sequences(0, len(labels))), labels)
    return replace(found, spans=np.c_[starts, starts + 2.0])


def test_days_are_held_out_before_the_takes_within_them():
    day, take, repeat = np.indices((3, 4, 5)).reshape(3, -1)
    whole = timed(86400 * day + 300 * take + 4 * repeat, take % 2)
    assert whole.division.unit == "sessions" and (whole.units() == day).all()
    assert [set(day[held.ids]) for _, held in whole.folds(5, 0)].count({1}) == 1
    # If each day has one class, its takes are still kept whole.
    whole = timed(86400 * day + 300 * take + 4 * repeat, day)
    assert (whole.units() == 4 * day + take).all() and not whole.division.parted


@pytest.mark.parametrize("starts", [np.zeros(60), 5.0 * np.arange(60), np.arange(60) % 7 / 3])
def test_a_clock_without_long_pauses_changes_no_split(starts):
    whole = timed(starts, np.arange(60) % 3)
    assert (
        whole.split(0.2, 0)[1].ids == np.flatnonzero(hold_out(np.arange(60) % 3, 0.2, 0)).tolist()
    )


def test_a_class_of_one_group_stays_in_training():
    labels, groups = np.r_[np.arange(40) % 2, [2] * 5], np.r_[np.arange(40) // 10, [0] * 5]
    whole = replace(SequenceSet.of(rv.Sequences(random_sequences(0, 45)), labels), groups=groups)
    folds = list(whole.folds(4, 0))
    assert all(rest.present_classes() == [0, 1, 2] for rest, _ in folds)
    assert [(len(set(held.groups)), len(held)) for _, held in folds] == [(1, 10)] * 4


def test_events_and_times_stay_with_their_recordings():
    whole = SequenceSet.of(rv.Sequences(random_sequences(0, 6)), [0, 1] * 3)
    events, times = [[(0, 1, i)] for i in whole.ids], [[i] for i in whole.ids]
    whole = replace(whole, events=events, times=times, feature_names=list("xyz"))
    for part in (*whole.split(0.4, 0), *next(whole.folds(3, 0)), whole.thinned(2, 0)):
        assert part.events == [events[i] for i in part.ids] and part.feature_names == list("xyz")
        assert part.times == [times[i] for i in part.ids] and len(part) < 6


@pytest.mark.parametrize("recordings", [2, 8])
def test_an_ensemble_is_weighed_on_windows_that_it_has_not_seen(recordings):
    whole, cuts = windows(0, recordings)
    held = HeldOut(whole, 0)
    learned = held.without_queries(whole.take(range(len(whole))), indexed=True).indices
    one, other = cuts[learned.numpy()][:, None], cuts[held.queries.ids]
    assert not ((one[..., 0] == other[:, 0]) & (abs(one[..., 1] - other[:, 1]) < 30)).any()
    assert len(other) > 10


def test_the_threshold_of_a_saved_model_suits_a_new_session():
    rng, session = np.random.default_rng(0), np.arange(240) // 6
    looks = rng.normal(size=(40, 12))
    tables = [
        pd.DataFrame({"time": 9000 * s + 20 * i + np.arange(12), "x": rng.normal(looks[s], 0.02)})
        for i, s in enumerate(session)
    ]
    data = rv.SequenceDataModule(train=(tables[:180], session[:180] % 2), val_fraction=0)
    fit(rv.PlainDistance(), data).save("model.ckpt")
    assert (rv.load("model.ckpt").predict(tables[180:], reject=0.1) == "?").mean() < 0.4
