"""Enrolling without harm, input that is like no data, and examples of no class."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from training import fit, score, small_ensemble, small_rocket, small_temporal, toy_data

import lightning_rvsml as rv
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.rocket import RocketEncoder
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.retrieval.likeness import oddities
from lightning_rvsml.retrieval.novelty import UNLIKE

KINDS = {
    "plain": rv.PlainDistance,
    "linear": rv.LinearRVSML,
    "temporal": small_temporal,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
}
SHAPES = np.random.default_rng(0).normal(size=(12, 3, 3))


def words(seed, people, classes, repeats=2):
    """Smooth curves, which each person bends and shifts in a way of their own."""
    rng, xs, labels, groups = np.random.default_rng(seed), [], [], []
    for person in range(people):
        accent, offset = rng.normal(0, 0.3, (3, 3)), rng.normal(0, 0.3, 3)
        for label in np.repeat(list(classes), repeats).tolist():
            time = np.linspace(0, np.pi, rng.integers(25, 35))[:, None] ** rng.uniform(0.9, 1.1)
            shape = SHAPES[label] + accent + rng.normal(0, 0.2, (3, 3))
            x = np.sin(time * [1, 2, 3]) @ shape + offset
            xs.append(np.float32(x + rng.normal(0, 0.05, x.shape)))
            labels.append(label)
            groups.append(person)
    return xs, np.array(labels), groups


def fitted(kind, classes=range(4), people=8, **options):
    xs, labels, groups = words(0, people, classes)
    return fit(KINDS[kind](), toy_data(train=(xs, labels), groups=groups, test=None, **options))


QUERIES, TRUTH, _ = words(1, 15, range(4))


def turned_away(model, xs):
    return np.mean(model.predict(xs, reject=0.1, unknown=-1) == -1)


@pytest.mark.parametrize("count", [1, 3, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_class_is_found_and_the_trained_ones_are_told_apart_as_before(kind, count):
    model = fitted(kind)
    labels, chances = model.predict(QUERIES), model.predict_proba(QUERIES)
    after = model.enroll(words(2, count, [5], 1)[0], 5).predict(QUERIES)
    assert_array_equal(after[after != 5], labels[after != 5])
    assert np.mean(after == 5) <= (0.1 if count == 1 else 0.05)
    among_old = model.predict_proba(QUERIES)[:, :4]
    assert_allclose(among_old / among_old.sum(1, keepdims=True), chances, atol=1e-4)
    assert np.mean(model.predict(words(3, 20, [5])[0]) == 5) > (0.7 if count == 1 else 0.85)


@pytest.mark.parametrize("kind", ["rocket", "ensemble"])
def test_a_persons_own_examples_do_not_attract_their_other_words(kind):
    model, losses = fitted(kind), []
    for person in range(5):
        xs, labels, _ = words(10 + person, 1, range(5), 3)
        before = np.mean(model.predict(xs[:12]) == labels[:12])
        losses.append(before - np.mean(model.enroll(xs[12:], 4).predict(xs[:12]) == labels[:12]))
        model.forget(labels=4)
    assert np.mean(losses) <= 0.05


def test_two_small_trained_classes_are_not_drowned():
    def hard(*arguments):
        xs, labels, _ = words(*arguments)
        rng = np.random.default_rng(len(xs))
        return [x + np.float32(rng.normal(0, 0.5, x.shape).cumsum(0)) for x in xs], labels

    model = fit(small_rocket(), toy_data(train=hard(0, 6, [0, 1], 1), test=None))
    (queries, truth), losses = hard(1, 50, [0, 1]), []
    before = np.mean(model.predict(queries) == truth)
    for label in range(2, 10):
        model.enroll(hard(label, 3, [label], 1)[0], label)
        losses.append(before - np.mean(model.predict(queries) == truth))
        model.forget(labels=label)
    assert np.mean(losses) < 0.08


@pytest.mark.parametrize("kind", KINDS)
def test_right_examples_of_a_known_class_do_no_harm_and_are_learned(kind):
    model = fitted(kind)
    before = np.mean(model.predict(QUERIES) == TRUTH)
    for count in (1, 10):
        model.enroll(words(count + 1, count, [0], 1)[0], 0)
        assert np.mean(model.predict(QUERIES) == TRUTH) >= before - 0.02
    other_way = words(4, 15, [7], 1)[0]
    known = np.bincount(model.predict(other_way), minlength=4).argmin()
    assert np.mean(model.enroll(other_way[:5], known).predict(other_way[5:]) == known) > 0.7


def test_the_closed_form_describes_nothing_but_the_new_sequences(monkeypatch):
    fitted("rocket").save("model.ckpt")
    model, seen, describe = rv.load("model.ckpt"), [], RocketEncoder.describe
    monkeypatch.setattr(
        RocketEncoder, "describe", lambda self, xs: seen.append(len(xs)) or describe(self, xs)
    )
    for label in (5, 0):
        seen.clear()
        model.enroll(words(2, 1, [label], 1)[0], label).predict(QUERIES[:1], reject=0.1)
        assert set(seen) == {1} and len(seen) <= 4


@pytest.mark.parametrize("val_fraction", [0, 0.25])
@pytest.mark.parametrize("kind", KINDS)
def test_noise_and_a_dead_sensor_are_turned_away_but_few_new_people(kind, val_fraction):
    model, rng = fitted(kind, people=12, val_fraction=val_fraction), np.random.default_rng(0)
    frames = np.concatenate(QUERIES)
    noise = list(rng.normal(frames.mean(0), frames.std(0), (30, 30, 3)))
    constant = [np.zeros((30, 3)), *(np.tile(frame, (30, 1)) for frame in frames[::200])]
    one_dead = [x * np.float32([1, 0, 1]) for x in QUERIES[:20]]
    assert turned_away(model, noise + constant + one_dead) == 1
    assert turned_away(model, QUERIES) < 0.3
    assert turned_away(model, words(3, 5, range(4, 12))[0]) > 0.4


def test_what_is_usual_in_a_class_or_was_enrolled_is_not_odd():
    xs, labels, _ = words(0, 10, range(3))
    rest = [np.full((30, 3), level, "f") for level in np.linspace(0, 0.1, 12)]
    model = fit(
        rv.PlainDistance(), toy_data(train=(xs + rest[::2], [*labels, *[9] * 6]), test=None)
    )
    assert_array_equal(model.predict(rest[1::2], reject=0.1), 9)
    hiss = list(np.random.default_rng(0).normal(0, 0.3, (20, 30, 3)))
    assert turned_away(model, hiss) == 1
    assert (
        model.novelty(hiss).min()
        > UNLIKE
        > np.median(model.enroll(hiss[:10], 8).novelty(hiss[10:]))
    )


@pytest.mark.parametrize("label", [0, 5])
def test_a_failed_recording_among_the_examples_lets_no_dead_sensor_pass(label):
    model = fitted("rocket").enroll([np.zeros((30, 3)), *words(2, 2, [label], 1)[0]], label)
    assert model.novelty([np.full((30, 3), 0.1)]) > UNLIKE


def test_a_stand_in_is_not_fitted_again_for_an_example(monkeypatch):
    model, seen, describe = fitted("temporal", val_fraction=0), [], RocketEncoder.describe
    before = model.novelty(QUERIES)
    monkeypatch.setattr(
        RocketEncoder, "describe", lambda self, xs: seen.append(len(xs)) or describe(self, xs)
    )
    assert model.enroll(QUERIES[:1], 0).novelty(QUERIES[:1]) == pytest.approx(before[0], rel=1e-3)
    assert seen == [1]


def test_negatives_keep_a_tables_ids_and_a_lone_one_is_not_exported():
    model = fitted("plain")
    model.enroll(pd.DataFrame(QUERIES[0], columns=list("xyz")).assign(id=500), negative=True)
    assert model.negative_ids.tolist() == [500]
    with pytest.raises(rv.InputError, match="only one negative"):
        model.export("model.onnx")
    assert not len(model.forget(ids=500).negative_ids)


def test_oddities_agree_with_the_reference():
    xs = [np.random.default_rng(n).normal(size=(n, 2)).cumsum(0) for n in (3, 20, 7)]
    found = oddities(Sequences([torch.from_numpy(x) for x in xs])).frames
    for x, row in zip(xs, found, strict=True):
        steps, values = (np.diff(x, axis=0) ** 2).sum(0) / len(x), x - x.mean(0)
        signals = np.c_[values, abs(values) - abs(values).mean(0)]
        lagged = [(signals[:-lag] * signals[lag:]).sum(0) / (signals**2).sum(0) for lag in (1, 2)]
        roughness = np.log(steps / (x.var(0) + steps / 4)).mean()
        whiteness = -np.log(len(x) * np.mean(np.square(lagged)) + 1e-3)
        assert_allclose(row, [whiteness, roughness, -np.log(steps).mean(), *-np.log(steps)])


def near_misses(seed, people):
    """Class 0, with an end of its own."""
    xs = words(seed, people, [0], 1)[0]
    return [x + np.float32(1.5 * np.linspace(0, 1, len(x))[:, None] ** 3 * [1, -1, 1]) for x in xs]


@pytest.mark.parametrize("kind", KINDS)
def test_negatives_turn_their_like_away_and_change_no_label(kind):
    model, others = fitted(kind, people=12), near_misses(5, 30)
    labels, before = model.predict(QUERIES), turned_away(model, others)
    model.enroll(near_misses(4, 20), negative=True).save("model.ckpt")
    given = fitted(kind, people=12, negatives=near_misses(4, 20))
    for one in (model, rv.load("model.ckpt"), given):
        assert one.classes == [0, 1, 2, 3] and len(one.train_ids) == 96
        assert_array_equal(one.predict(QUERIES), labels)
        assert_allclose(one.novelty(others), model.novelty(others), rtol=1e-2)
    assert turned_away(model, others) > min(before + 0.1, 0.9)
    assert turned_away(model, QUERIES) < 0.3
    assert score(model, toy_data(train=None, test=(QUERIES, TRUTH)))["test/accuracy"] == (
        pytest.approx(np.mean(labels == TRUTH))
    )


def test_a_long_negative_is_cut_and_forgotten_whole():
    model, others = fitted("rocket"), near_misses(5, 10)
    before = model.novelty(others)
    model.enroll([np.concatenate(near_misses(4, 20))], ids="day", negative=True)
    assert 18 <= len(model.gallery.negatives) <= 22
    assert np.median(model.novelty(others) / before) > 1
    assert_allclose(model.forget(ids="day").novelty(others), before, rtol=1e-5)


def test_mistakes_with_negatives_are_named():
    model = fitted("plain")
    with pytest.raises(rv.InputError, match="Give them no labels"):
        model.enroll(QUERIES[:1], 0, negative=True)
    with pytest.raises(rv.InputError, match="id 0 would be in the gallery twice"):
        model.enroll(QUERIES[:1], ids=0, negative=True)
    with pytest.raises(rv.InputError, match="2 features"):
        fitted("plain", negatives=[np.ones((9, 2))])
    assert model.gallery.negatives is None


@pytest.mark.parametrize("kind", ["rocket", "linear"])
def test_the_estimator_takes_the_threshold_from_a_group_column(kind):
    xs, labels, groups = words(0, 10, range(4), 4)
    table = pd.concat(
        pd.DataFrame(x, columns=list("xyz")).assign(id=i, label=label, group=group)
        for i, (x, label, group) in enumerate(zip(xs, labels, groups, strict=True))
    )
    thresholds = [
        RVSMLClassifier(kind, random_state=0).fit(*given).model_.as_predictor().threshold(0.1)
        for given in ((table, None), (xs, labels, groups), (xs, labels))
    ]
    assert thresholds[0] == pytest.approx(thresholds[1], rel=1e-3)
    assert thresholds[0] > 1.1 * thresholds[2]
