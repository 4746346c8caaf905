"""The closed form on random convolutions, against plain NumPy and scikit-learn."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences, random_sequences
from sklearn.linear_model import Ridge, RidgeCV
from training import fit, score, small_rocket, toy_data

import lightning_rvsml as rv
from lightning_rvsml.encoders.random_convolutions import RandomConvolutions
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.training.objectives import ridge

XS, LABELS = labelled_sequences(0, noise=1)
QUERIES, TRUTH = labelled_sequences(1, noise=1)
TARGETS = np.array(LABELS)[:, None] == list("abc")


def fitted(xs=XS, labels=LABELS, **options):
    return fit(small_rocket(**options), toy_data(train=(xs, labels), test=None))


def scores(model, xs=QUERIES):
    return np.concatenate(model.encode(xs))


def described(convolutions, x, dilations, stages):
    """One sequence, a frame at a time."""
    slopes, last = np.diff(x, axis=0, append=x[-1:]), len(x) - 1
    edges = len(x) * np.arange(stages + 1) // stages
    shares, wins, peaks = [], [], []
    for group in range(28):
        signal = (slopes if group % 4 == 3 else x) @ convolutions.mixes[group].numpy()
        taps = np.arange(len(x))[:, None] + dilations[group // 4] * np.arange(-4, 5)
        out = signal[taps.clip(0, last)].reshape(len(x), -1) @ convolutions.weights[group].numpy()
        above = (1000 * (out - convolutions.thresholds[group].numpy()) - 0.1).clip(0, 1)
        won = abs(out) * (out == out.max(1, keepdims=True))
        parts = [slice(a, max(b, a + 1)) for a, b in pairwise(edges)]
        for found, values, pool in (
            (shares, above, np.mean),
            (wins, won, np.mean),
            (peaks, out, np.max),
        ):
            pooled = [pool(values[part], axis=0) for part in parts]
            found.append([pool(pooled, axis=0), *pooled])
    wins = np.sqrt(wins / (np.mean(wins, axis=2, keepdims=True) + 1e-4) + 1e-3)
    return np.concatenate([shares, wins, np.arcsinh(3 * np.array(peaks))]).swapaxes(0, 1)


@pytest.mark.parametrize("features", [1, 3, 40])
def test_descriptors_follow_their_definition_whatever_the_batch(features):
    xs = random_sequences(0, 7, features, longest=60) + random_sequences(1, 2, features, longest=2)
    convolutions = RandomConvolutions(features, typical_length=41, kernels=224, stages=3)
    convolutions.draw(rv.Sequences(xs), torch.Generator().manual_seed(0))
    found = convolutions.double()(rv.Sequences(xs))
    assert found[0].numel() == RandomConvolutions.size(224, 3)
    for x, one in zip(xs, found, strict=True):
        assert_allclose(one, described(convolutions, x, [1, 1, 1, 2, 2, 3, 5], 3), atol=1e-8)


def test_every_feature_of_a_wide_frame_is_seen():
    convolutions = RandomConvolutions(1000, typical_length=9, kernels=1, stages=1)
    convolutions.draw(rv.Sequences(random_sequences(0, 3, 1000)), torch.Generator())
    assert convolutions.mixes.abs().sum((0, 2)).min() > 0


@pytest.fixture
def points(monkeypatch):
    """Descriptors of sequences for a model, with the scaling that the ridge then also uses."""
    monkeypatch.setattr(ridge, "_gains", lambda centered: torch.full(centered.shape[1:], 0.05))

    def of(model, xs):
        normalized = model.as_predictor().embedder.normalize(rv.Sequences(xs))
        return 0.05 * model.embedder.encoder.convolutions(normalized).flatten(1).double().numpy()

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
    monkeypatch.setattr(ridge, "_AT_ONCE", 4)
    sizes, forward = [], RandomConvolutions.forward
    monkeypatch.setattr(
        RandomConvolutions, "forward", lambda self, xs: sizes.append(len(xs)) or forward(self, xs)
    )
    model = fitted(beta=0.3)
    assert max(sizes) == 4 and sum(sizes) == 1 + len(XS)

    train, center = points(model, XS), 0.05 * model.embedder.encoder.center.numpy()
    shares = np.linalg.lstsq(train.T, center, rcond=None)[0]  # the center is the landmarks' mean
    landmarks = train[shares > 0.05] - center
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
