"""The closed form that plays down what varies within a class."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from training import fit, toy_data

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.models import whitened
from lightning_rvsml.training.objectives.within_class import Whitenings, whitenings

SHAPES, VOICES = (
    np.random.default_rng(0).normal(size=(12, 3, 30)),
    np.eye(30)[:2] @ np.random.default_rng(1).normal(size=(30, 30)),
)


def spoken(seed, people, classes=range(6)):
    """Curves under a loud nuisance in two directions, which all features share."""
    rng, xs, labels, groups = np.random.default_rng(seed), [], [], []
    for person in range(people):
        for label in classes:
            time = np.linspace(0, np.pi, rng.integers(15, 25))[:, None]
            x = 0.4 * np.sin(time * [1, 2, 3]) @ SHAPES[label] + rng.normal(size=2) @ VOICES
            xs.append(np.float32(x + rng.normal(0, 0.3, x.shape)))
            labels.append(label)
            groups.append(person)
    return xs, np.array(labels), groups


def fitted(people, make=rv.WhitenedDistance):
    xs, labels, groups = spoken(0, people)
    return fit(make(), toy_data(train=(xs, labels), groups=groups, test=None))


QUERIES, TRUTH, _ = spoken(1, 40)


def accuracy(model):
    return np.mean(model.predict(QUERIES) == TRUTH)


def test_the_map_solves_the_generalised_eigenproblem():
    rng = np.random.default_rng(0)
    frames, labels = rng.normal(size=(20, 1, 5)) @ rng.normal(size=(5, 5)), np.arange(20) // 2
    found = whitenings(SequenceSet.of(rv.Sequences(frames), labels), lambda xs: xs, 3, 0).learned
    x, differences = frames[:, 0], frames[::2, 0] - frames[1::2, 0]
    total = x.T @ x / 20
    within = (differences.T @ differences / 20 + 0.15 * total) / 2 + 0.3 * np.eye(5)
    assert_allclose(abs(found), abs(scipy.linalg.eigh(total, within)[1][:, -3:]), atol=1e-4)


def test_it_learns_from_two_examples_and_for_classes_that_come_later():
    plain = accuracy(fitted(2, lambda: rv.PlainDistance(normalize="standardize")))
    assert plain + 0.1 < accuracy(fitted(2)) and accuracy(fitted(1)) > 0.5
    model, (xs, labels, _) = fitted(6), spoken(2, 11, range(6, 12))
    model.forget(labels=range(6)).enroll(xs[:6], labels[:6])
    assert np.mean(model.predict(xs[6:]) == labels[6:]) > 0.95


def test_a_map_that_is_worse_on_held_out_groups_is_not_used(monkeypatch):
    def spoiled(*given):
        plain = whitenings(*given).unlearned
        return Whitenings(plain, plain[:, -1:].expand_as(plain))

    monkeypatch.setattr(whitened, "whitenings", spoiled)
    model = fitted(4)
    assert np.linalg.matrix_rank(model.embedder.encoder.weight) == 30 and accuracy(model) > 0.8


@pytest.mark.parametrize("people", [2, 4, 12])
def test_the_threshold_holds_for_new_people(people):
    model = fitted(people)
    assert 0.01 < np.mean(model.predict(QUERIES, reject=0.2, unknown=-1) == -1) < 0.3
    assert np.mean(model.predict(spoken(2, 9, range(6, 12))[0], reject=0.2, unknown=-1) == -1) > 0.9


def test_one_example_of_each_class_needs_a_second_to_reject():
    model = fitted(1)
    with pytest.raises(rv.InputError, match="Enroll a second example"):
        model.predict(QUERIES, reject=0.2)
    model.enroll(*spoken(3, 1)[:2])
    assert np.mean(model.predict(QUERIES, reject=0.2, unknown=-1) == -1) < 0.4
