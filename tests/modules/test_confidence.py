"""Probabilities, novelty and rejection, and the sequences that they are calibrated on."""

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from numpy.testing import assert_allclose, assert_array_equal
from reference import dtw, labelled_sequences
from torch.utils.data import DataLoader
from training import (
    fit,
    small_deep,
    small_ensemble,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml.classifiers import KernelizedCOV
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.models.loading import save_chosen_model
from lightning_rvsml.retrieval.calibration import ConfidenceScale, Evidence, fit_scale

KINDS = {
    "plain": rv.PlainDistance,
    "linear": rv.LinearRVSML,
    "temporal": small_temporal,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
}
QUERIES = labelled_sequences(1, 100)[0]
NOISE = list(np.random.default_rng(0).normal(0, 3, (20, 12, 3)).astype("f"))


def per_frame(x, y):
    return dtw(x, y)[0] / (len(x) + len(y))


def people(seed, count, repeats=4):
    """Each person repeats a class almost exactly, in a way of their own."""
    rng, (xs, labels) = np.random.default_rng(seed), labelled_sequences(seed, count)
    again = [x + rng.normal(0, 0.05, x.shape).astype("f") for x in xs for _ in range(repeats)]
    return again, np.repeat(labels, repeats), np.arange(len(again)) // (3 * repeats)


@pytest.mark.parametrize("kind", [*KINDS, "classifier"])
def test_the_likeliest_class_is_the_prediction_with_any_options(kind):
    model = fit(
        KINDS.get(kind, KernelizedCOV)(), toy_data(train=labelled_sequences(0, 40, noise=1))
    )
    queries = labelled_sequences(1, 10, noise=1)[0]
    virtual = [{"search": "virtual"}] * (kind != "plain")
    for options in [{}, {"k": 4, "search": "exact"}, {"search": "shortlist"}, *virtual]:
        chances = model.predict_proba(queries, **options)
        assert chances.shape == (30, 3) and (chances >= 0).all()
        assert_allclose(chances.sum(1), 1)
        labels = model.predict(queries, **options)
        assert_array_equal(np.take(model.classes, chances.argmax(1)), labels)
        assert_array_equal(model.predict(queries, reject=0, **options), labels)
    alone = np.concatenate([model.novelty([query]) for query in queries[:3]])
    assert_allclose(alone, model.novelty(queries)[:3], rtol=1e-3)


@pytest.mark.parametrize("val_fraction", [0, 0.4])
@pytest.mark.parametrize("kind", KINDS)
def test_about_the_stated_share_of_known_sequences_is_turned_away(kind, val_fraction):
    data = toy_data(train=labelled_sequences(0, 160), val_fraction=val_fraction)
    model = fit(KINDS[kind](), data, 2)
    turned = model.predict(QUERIES, reject=0.2) == "?"
    assert 0.08 < turned.mean() < 0.3
    novelty = model.novelty(QUERIES)
    assert novelty[turned].min() > novelty[~turned].max()
    assert np.mean(model.predict(NOISE, reject=0.2) == "?") > 0.8


@pytest.mark.parametrize("kind", ["plain", "rocket", "temporal", "ensemble"])
def test_with_groups_the_threshold_suits_new_people(kind):
    xs, labels, groups = people(0, 24)
    data = toy_data(train=(xs, labels), groups=groups, val_fraction=0.3 * (kind == "temporal"))
    fit(KINDS[kind](), data, 2).save("model.ckpt")
    assert np.mean(rv.load("model.ckpt").predict(QUERIES, reject=0.1) == "?") < 0.3
    blind = fit(KINDS[kind](), toy_data(train=(xs, labels), val_fraction=data.val_fraction), 2)
    assert np.mean(blind.predict(QUERIES, reject=0.1) == "?") > 0.6


def test_novelty_and_its_threshold_agree_with_the_reference():
    xs, queries = ([x[:9] for x in some] for some in (labelled_sequences(0, 5)[0], QUERIES[:5]))
    model = fit(rv.PlainDistance(), toy_data(train=(xs, list("abc") * 5)))
    expected = [min(per_frame(x, query) for x in xs) for query in queries]
    assert_allclose(model.novelty(queries), expected, rtol=1e-4)
    left_out = sorted(min(per_frame(x, y) for y in xs if y is not x) for x in xs)
    assert_allclose(model.as_predictor().threshold(0.25), left_out[11], rtol=1e-4)
    with pytest.warns(UserWarning, match="only 15 sequences, so it turns away about 6.2%"):
        assert_allclose(model.as_predictor().threshold(0.01), left_out[-1], rtol=1e-4)


def test_a_threshold_keeps_its_promise_on_average():
    rng = np.random.default_rng(0)
    thresholds = [ConfidenceScale(1, sorted(rng.random(19))).threshold(0.1) for _ in range(2000)]
    assert 1 - np.mean(thresholds) == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("sharpness", [0.6, 4.0])
def test_enough_sequences_reveal_the_sharpness(sharpness):
    torch.manual_seed(0)
    margins = 2 * torch.rand(5000, 4).double()
    labels = torch.multinomial((-sharpness * margins).softmax(1), 1)[:, 0]
    evidence = Evidence(margins, torch.rand(5000).double(), torch.zeros(5000, dtype=torch.bool))
    assert fit_scale([evidence.sample(labels)]).sharpness == pytest.approx(sharpness, rel=0.12)


@pytest.mark.parametrize("noise", [0.5, 2.5])
def test_confidence_follows_accuracy(noise):
    data = toy_data(train=labelled_sequences(0, 100, noise=noise))
    model, (queries, truth) = fit(rv.LinearRVSML(), data), labelled_sequences(1, 200, noise=noise)
    accuracy = np.mean(model.predict(queries) == truth)
    assert (accuracy > 0.95) if noise < 1 else (accuracy < 0.6)
    assert model.predict_proba(queries).max(1).mean() == pytest.approx(accuracy, abs=0.07)


def test_a_checkpoint_has_the_calibration_of_its_own_weights():
    chooser = ModelCheckpoint("saved", monitor="epoch", mode="min")
    data = toy_data(val_fraction=0.25)
    model = fit(small_deep(), data, callbacks=[chooser], enable_checkpointing=True)
    save_chosen_model(model.trainer, model, "best.ckpt")
    for one in (model, best := rv.load("best.ckpt")):
        held, rest = (one.encode(list(data.split(name).sequences())) for name in ("val", "train"))
        expected = sorted(min(per_frame(x.numpy(), y.numpy()) for y in rest) for x in held)
        assert_allclose(one.calibration.trained.novelties, expected, rtol=1e-2)
    assert best.calibration.trained != (last := model.calibration.trained)
    trainer().validate(model, toy_data(val=labelled_sequences(3)), verbose=False)
    trainer().test(model, data, verbose=False)
    assert model.calibration.trained == last


@pytest.mark.parametrize("val_fraction", [0, 0.3])
def test_a_second_fit_does_not_keep_the_first_ones_threshold(val_fraction):
    model = fit(small_ensemble(), toy_data(train=labelled_sequences(0, 20, noise=0.1)), 2)
    fit(model, toy_data(train=labelled_sequences(3, 40, noise=1), val_fraction=val_fraction), 2)
    assert np.mean(model.predict(labelled_sequences(4, 40, noise=1)[0], reject=0.1) == "?") < 0.25


def test_validating_on_the_training_set_calibrates_nothing():
    pairs, model = list(zip(*labelled_sequences(0), strict=True)), small_deep()
    loader = DataLoader(pairs, 8, collate_fn=lambda some: list(map(list, zip(*some, strict=True))))
    trainer(2).fit(model, loader, loader)
    assert model.calibration.trained is None
    assert np.mean(model.predict(QUERIES, reject=0.1) == "?") < 0.3


@pytest.mark.parametrize("kind", ["linear", "temporal", "ensemble"])
def test_an_enrolled_class_is_no_longer_strange(kind):
    model = fit(KINDS[kind](), toy_data(train=labelled_sequences(0, 40), val_fraction=0.2), 2)
    rng = np.random.default_rng(0)
    new = list(
        np.float32(np.tile([[3, -3, 0], [-3, 3, 0]], (6, 1)) + rng.normal(0, 0.1, (15, 12, 3)))
    )
    assert_array_equal(model.predict(new[5:], reject=0.2), "?")
    assert_array_equal(model.enroll(new[:5], "new").predict(new[5:], reject=0.2), "new")
    assert 0.03 < np.mean(model.predict(QUERIES, reject=0.2) == "?") < 0.4


def test_the_label_for_unknown_changes_no_other():
    data = toy_data(train=labelled_sequences(0, 10, classes=(1, 2, 3)), test=None)
    model, xs = fit(rv.PlainDistance(), data), [data.train[0][1], NOISE[0]]
    for unknown in ("?", None, -1):
        assert model.predict(xs, reject=0.1, unknown=unknown).tolist() == [2, unknown]
    tensors = list(map(torch.from_numpy, xs))
    assert model.predict(tensors, reject=0.1, unknown=-1).equal(torch.tensor([2, -1]))
    assert torch.is_tensor(model.novelty(tensors)) and torch.is_tensor(model.predict_proba(tensors))


@pytest.mark.parametrize("reject", [-0.1, 1, 5, True, "0.1", float("nan")])
def test_a_bad_share_is_refused(reject):
    with pytest.raises(rv.InputError, match="reject is the share"):
        fit(rv.PlainDistance()).predict(QUERIES, reject=reject)


def test_rejecting_needs_a_gallery_with_two_sequences_of_a_class():
    lonely = fit(rv.PlainDistance(), toy_data(train=labelled_sequences(0, 1)))
    assert_allclose(lonely.predict_proba(NOISE).sum(1), 1)
    with pytest.raises(rv.InputError, match="second example"):
        lonely.predict(NOISE, reject=0.1)
    fit(rv.LinearRVSML(keep_gallery=False)).save("model.ckpt")
    model = rv.load("model.ckpt")
    assert model.novelty(NOISE).min() > np.median(model.novelty(QUERIES))
    with pytest.raises(rv.InputError, match="keep_gallery=True"):
        model.predict(NOISE, reject=0.1)


def test_probabilities_need_no_alignment_between_training_sequences():
    train = [np.zeros(2), np.zeros(8), np.ones(4)], list("aab")
    model = fit(rv.PlainDistance(measure=rv.DTW(max_run=2)), toy_data(train=train, test=None))
    assert model.predict_proba([np.full(4, 0.1)])[0, 0] > 0.9


def test_the_estimator_gives_the_models_probabilities_unless_asked_for_votes():
    train, queries = labelled_sequences(0, noise=1), QUERIES[:20]
    for encoder in ("linear", "rocket"):
        estimator = RVSMLClassifier(encoder, random_state=0).fit(*train)
        found = {
            kind: estimator.set_params(probabilities=kind).predict_proba(queries)
            for kind in (None, "votes", "calibrated")
        }
        assert_array_equal(found[None], found["calibrated"])
        assert set(found["votes"].ravel()) == {0, 1}
        assert_array_equal(found["calibrated"], estimator.model_.predict_proba(queries))
        assert_array_equal(estimator.novelty(NOISE), estimator.model_.novelty(NOISE))
        assert "?" in estimator.predict(NOISE, reject=0.1)
    with pytest.raises(rv.InputError, match="probabilities must be"):
        RVSMLClassifier("linear", probabilities="soft").fit(*train)
