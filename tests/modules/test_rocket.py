"""The closed form on random convolutions, against plain NumPy and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from sklearn.linear_model import Ridge, RidgeCV
from training import fit, score, small_rocket, toy_data

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.workers import Workers
from lightning_rvsml.encoders import rocket
from lightning_rvsml.encoders.random_convolutions import RandomConvolutions
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.training.objectives import emphasis, ridge

XS, LABELS = labelled_sequences(0, noise=1)
QUERIES, TRUTH = labelled_sequences(1, noise=1)
TARGETS = np.array(LABELS)[:, None] == list("abc")


def fitted(xs=XS, labels=LABELS, **options):
    return fit(small_rocket(**options), toy_data(train=(xs, labels), test=None))


def scores(model, xs=QUERIES):
    return np.concatenate(model.encode(xs))


@pytest.fixture
def points(monkeypatch):
    """Descriptors of sequences for a model, with the scaling that the ridge then also uses."""
    weights = torch.tensor([0.4, 0.1, 0.3, 0.2])

    def standardize(part, _):
        center = part.mean(0)
        part.sub_(center).mul_(0.05)
        return center, torch.full_like(center, 0.05)

    monkeypatch.setattr(ridge, "standardize", standardize)
    monkeypatch.setattr(ridge, "part_weights", lambda *_: weights)

    def of(model, xs):
        parts = model.embedder.encoder.describe(model.embedder.normalize(rv.Sequences(xs)))
        scaled = [part.flatten(1) * w.sqrt() for part, w in zip(parts, weights, strict=True)]
        return 0.05 * torch.cat(scaled, 1).double().numpy()

    return of


@pytest.mark.parametrize("beta", [0.3, None])
def test_the_scores_are_those_of_scikit_learns_ridge(points, beta):
    model = fitted(beta=beta)
    peer = Ridge(beta) if beta else RidgeCV(np.logspace(-4, 1, 11))
    expected = peer.fit(points(model, XS), TARGETS).predict(points(model, QUERIES))
    assert_allclose(scores(model), expected, atol=1e-3)
    assert model.predict(QUERIES).tolist() == ["abc"[i] for i in expected.argmax(1)]


def test_a_large_set_is_streamed_and_regressed_within_the_span_of_its_landmarks(
    points, monkeypatch
):
    monkeypatch.setattr(ridge, "LANDMARKS", 10)
    monkeypatch.setattr(ridge, "_ROWS_AT_ONCE", 4)
    monkeypatch.setattr(rocket, "_FRAMES_AT_ONCE", 3 * 128)
    sizes, forward = [], RandomConvolutions.forward
    monkeypatch.setattr(
        RandomConvolutions, "forward", lambda self, xs: sizes.append(len(xs)) or forward(self, xs)
    )
    model = fitted(beta=0.3)
    assert max(sizes) <= 4 and sum(sizes) == 1 + len(XS)

    train, center = points(model, XS), model.embedder.encoder.center.numpy()[:600]
    # The center is the landmarks' mean.
    chosen = np.linalg.lstsq(train.T[:600], 0.05 * 0.4**0.5 * center, rcond=None)[0] > 0.05
    landmarks = train[chosen] - train[chosen].mean(0)
    assert len(landmarks) == 10
    span = np.linalg.svd(landmarks, full_matrices=False)[2][:9].T
    expected = Ridge(0.3).fit(train @ span, TARGETS).predict(points(model, QUERIES) @ span)
    assert_allclose(scores(model), expected, atol=1e-3)


def test_it_learns_and_searches_by_its_scores():
    model = fit(rv.RocketRVSML())
    assert score(model)["test/accuracy"] > 0.9
    gaps = scores(model)[:, None] - scores(model, labelled_sequences(0)[0])
    assert_allclose(model.nearest(QUERIES, 24)[0], np.sort((gaps**2).sum(2)), atol=1e-4)


@pytest.mark.parametrize(
    "xs",
    [
        [np.full((5, 2), float(i % 2)) for i in range(6)],
        [np.array([[i % 2, 7.0]]) for i in range(6)],
        [np.c_[np.arange(3 + i) * (-1.0) ** i, np.zeros(3 + i)] for i in range(6)],
    ],
    ids=["still", "one frame", "a dead feature"],
)
@pytest.mark.parametrize("count", [2, 6])
def test_degenerate_sequences_are_learned(xs, count):
    assert fitted(xs[:count], [0, 1] * (count // 2)).predict(xs[:count]).tolist() == [0, 1] * (
        count // 2
    )


def test_equal_sequences_get_the_shares_of_the_classes():
    model = fitted([np.ones((4, 1))] * 4, [0, 0, 0, 1])
    assert_allclose(scores(model, [np.ones((4, 1))]), [[0.75, 0.25]], atol=1e-6)


def test_a_second_fit_starts_afresh():
    other = [x[:, :2] for x in XS], [label == "a" for label in LABELS]
    again = fit(fitted(), toy_data(train=other, test=None))
    assert_array_equal(scores(again, other[0]), scores(fitted(*other), other[0]))


def test_too_many_descriptors_are_refused():
    with pytest.raises(rv.InputError, match="Lower either"):
        fitted(kernels=10**7)


def test_the_estimator_takes_the_highest_score_and_is_seeded():
    first, same, other = (
        RVSMLClassifier("rocket", random_state=seed).fit(XS, LABELS) for seed in (0, 0, 1)
    )
    found = np.concatenate(first.transform(QUERIES))
    assert_array_equal(first.predict(QUERIES), first.classes_[found.argmax(1)])
    assert_array_equal(found, scores(same.model_))
    assert not np.allclose(found, scores(other.model_))


def test_quiet_sequences_are_told_apart_among_loud_ones():
    shapes, labels = np.random.default_rng(9).normal(size=(8, 30, 1)), np.arange(48) % 8

    def recordings(rng):
        noisy = shapes[labels] + 0.7 * rng.normal(size=(48, 30, 1))
        return list(noisy * 10 ** rng.uniform(0, 3, (48, 1, 1)))

    model = fitted(recordings(np.random.default_rng(0)), labels)
    assert np.mean(model.predict(recordings(np.random.default_rng(1))) == labels) > 0.88


@pytest.mark.parametrize("landmarks", [10, 2048])
def test_a_score_after_the_fit_reuses_its_class_scores(landmarks, monkeypatch):
    monkeypatch.setattr(ridge, "LANDMARKS", landmarks)
    data = toy_data(train=(XS, LABELS), test=(QUERIES, TRUTH), val_fraction=0)
    model, described = fit(small_rocket(), data), []
    hook = model.embedder.encoder.convolutions.register_forward_hook(
        lambda _, given, __: described.append(len(given[0]))
    )
    found, distances = score(model, data), model.last_evaluation.distances
    hook.remove()
    assert sum(described) == len(QUERIES) + max(len(XS) - landmarks, 0)
    model.save("model.ckpt")
    loaded = rv.load("model.ckpt")
    assert score(loaded, data) == pytest.approx(found, abs=1e-6)
    assert_allclose(distances, loaded.last_evaluation.distances, atol=1e-4)


def bursts(seed, timed):
    """Noise with one burst. Its place tells the class if `timed`, and else its shape does."""
    rng, labels = np.random.default_rng(seed), np.arange(48) % 4
    xs = 0.2 * rng.normal(size=(48, 200, 1))
    shapes = np.random.default_rng(9).normal(size=(4, 12))
    for x, label in zip(xs, labels, strict=True):
        start = 50 * label + 20 if timed else rng.integers(188)
        x[start : start + 12, 0] += 2 * shapes[rng.integers(4) if timed else label]
    return list(xs), labels


@pytest.mark.parametrize("timed", [False, True])
def test_a_pattern_is_known_by_its_place_or_wherever_it_comes(timed):
    model, (queries, truth) = fitted(*bursts(0, timed)), bursts(1, timed)
    assert np.mean(model.predict(queries) == truth) > 0.95


@pytest.mark.parametrize(("telling", "most"), [(0, 2 / 3), (1, 3 / 8), (2, 3 / 7), (3, 3 / 8)])
def test_the_part_that_tells_the_classes_apart_gets_its_highest_weight(telling, most):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    parts = torch.tensor(rng.normal(size=(4, 400, 2000)) / 2000**0.5).float()
    parts[telling] += 0.15 * torch.eye(2, 2000)[labels]
    parts -= parts.mean(1, keepdim=True)
    train = SequenceSet.of(rv.Sequences(list(rng.normal(size=(400, 9, 1)))), labels)
    weights = emphasis.part_weights(parts @ parts.mT, train, torch.arange(400), None, Workers())
    assert float(weights[telling]) == pytest.approx(most, abs=0.04)


def test_the_parts_are_weighed_on_people_who_are_left_out():
    """The untimed parts know each person's takes of a class, and the timed ones the class."""
    rng, people, labels = np.random.default_rng(0), np.arange(96) // 12, np.arange(96) % 2
    personal = rng.normal(size=(16, 200))[2 * people + labels] + 0.1 * rng.normal(size=(96, 200))
    common = 0.5 * rng.normal(size=(2, 200))[labels] + rng.normal(size=(96, 200))
    parts = [torch.tensor(one - one.mean(0)).float() / 200**0.5 for one in (personal, common) * 2]
    grams, xs = torch.stack([one @ one.T for one in parts]), list(rng.normal(size=(96, 9, 1)))

    def timed_share(groups):
        train = replace(SequenceSet.of(rv.Sequences(xs), labels), groups=groups)
        return emphasis.part_weights(grams, train, torch.arange(96), None, Workers())[[1, 3]].sum()

    assert timed_share(None) < 0.1 and timed_share(people) > 0.7


def test_the_number_of_threads_changes_nothing_and_is_restored(monkeypatch):
    monkeypatch.setattr(ridge, "LANDMARKS", 10)
    monkeypatch.setattr(rocket, "_FRAMES_AT_ONCE", 300)
    before, found = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(scores(fitted()))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_array_equal(*found)
