"""The ensemble: its distance against plain NumPy, its weights, and its life as one model."""

import copy
import itertools
import pickle

import lightning as L
import numpy as np
import pytest
import reference
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score
from training import (
    fit,
    score,
    small_deep,
    small_ensemble,
    small_pyramid,
    small_rocket,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml import plots
from lightning_rvsml.baselines import RVML, DeepBaseline, LinearBaseline
from lightning_rvsml.classifiers import IndRNN, KernelizedCOV
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.models import joint_fit
from lightning_rvsml.retrieval.comparison import LogDistances
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.search import EncodedGallery
from lightning_rvsml.training.objectives.push import PushLoss
from lightning_rvsml.training.objectives.weighing import HeldOut

XS, LABELS = reference.labelled_sequences(0)
QUERIES, TRUTH = reference.labelled_sequences(1)


def distances(model, xs=QUERIES):
    """To every training sequence, in their order."""
    found, indices = model.nearest(xs, len(model.train_labels))
    return np.take_along_axis(found, indices.argsort(1), 1)


def per_frame_dtw(xs, ys):
    return reference.table(lambda x, y: reference.dtw(x, y)[0] / (len(x) + len(y)), xs, ys)


def drowned(seed, count):
    """In a hum that only a difference of features removes."""
    xs, labels = reference.labelled_sequences(seed, count, noise=0.8)
    rng = np.random.default_rng(seed)
    return [x * [1, 1, 0] + 100 * rng.normal(size=(len(x), 1)).cumsum(0) for x in xs], labels


def test_the_distance_is_the_weighted_geometric_mean_and_decides_every_score():
    model = fit(small_ensemble(weights=[5, 3, 2]))
    network, rocket, plain = model.members
    ideal = np.array(LABELS)[:, None] == list("abc")
    parts = [per_frame_dtw(one.encode(QUERIES), one.encode(XS)) for one in (network, plain)]
    scored = per_frame_dtw(rocket.encode(QUERIES), ideal[:, None]) + 1e-6 * ideal.var(0).sum()
    expected = parts[0] ** 0.5 * scored**0.3 * parts[1] ** 0.2
    assert_allclose(distances(model), expected, rtol=1e-3)
    predicted = np.array(LABELS)[expected.argmin(1)]
    assert_array_equal(model.predict(QUERIES), predicted)
    precisions = [
        average_precision_score(np.array(LABELS) == label, -row)
        for label, row in zip(TRUTH, expected, strict=True)
    ]
    assert score(model) == pytest.approx(
        {"test/accuracy": np.mean(predicted == TRUTH), "test/map": np.mean(precisions)}, abs=1e-4
    )


def test_shortening_averages_pairs_of_frames():
    model = fit(rv.PlainDistance(shorten_to=4))  # the median length is 11 or 12, so twice
    x = np.arange(24.0).reshape(8, 3)
    assert_allclose(model.encode([x])[0], x.reshape(2, 4, 3).mean(1))


def test_a_shortlist_returns_true_distances_and_virtual_search_is_the_first_members():
    model = fit(small_ensemble(), epochs=10)
    found, indices = model.nearest(QUERIES, 2, shortlist=6)
    assert_allclose(found, np.take_along_axis(distances(model), indices, 1), rtol=1e-4)
    virtual = (one.predict(QUERIES, search="virtual") for one in (model, model.members[0]))
    assert_array_equal(*virtual)


def test_a_training_sequence_is_nearest_to_itself_and_the_picture_shows_the_fused_distance():
    model = fit(small_ensemble(weights=[0, 0, 1]))
    assert model.nearest(XS)[1][:, 0].tolist() == list(range(24))
    order = np.argsort(LABELS, kind="stable")
    expected, labels = distances(model, XS)[np.ix_(order, order)], np.sort(LABELS)
    expected /= np.nanmedian(np.where(labels[:, None] != labels, expected, np.nan), 1)[:, None]
    shown = plots.class_distances(model, XS, LABELS).axes[1].images[0].get_array()
    assert_allclose(shown, expected, atol=1e-4)


@pytest.mark.parametrize("poor", [rv.PlainDistance, small_rocket])
def test_a_poor_member_counts_little_even_if_it_fits_the_training_set(poor):
    data = toy_data(train=drowned(0, 40), test=drowned(1, 20))
    members = [rv.LinearRVSML(beta=1e-8), poor()]
    good, bad = (score(fit(copy.deepcopy(one), data), data)["test/accuracy"] for one in members)
    model = fit(rv.EnsembleRVSML(members=members), data)
    assert good > 0.9 and bad < 0.6
    equal = fit(rv.EnsembleRVSML(members=members, weights=[1, 1]), data)
    assert score(model, data)["test/accuracy"] >= good - 0.02
    assert score(model, data)["test/map"] > score(equal, data)["test/map"] + 0.03


@pytest.mark.parametrize("weights", [None, [1, 1, 1]])
def test_whole_groups_are_held_out_for_half_of_the_steps(weights, monkeypatch):
    seen, judged, loss, judge = [], [], PushLoss.__call__, HeldOut.class_distances

    def watched(self, embedder, batch, progress):
        seen.append(set(batch.indices.tolist()))
        return loss(self, embedder, batch, progress)

    monkeypatch.setattr(PushLoss, "__call__", watched)
    monkeypatch.setattr(
        HeldOut, "class_distances", lambda self, *a: judged.append(self) or judge(self, *a)
    )
    groups = np.arange(24) // 6
    fit(small_ensemble(weights=weights), toy_data(groups=groups, batch_size=24), 4)
    held = set(range(24)) - seen[0]
    assert seen[0] == seen[1] and seen[2] == seen[3] == set(range(24))
    if weights:
        assert not held and not judged
    else:
        assert len(held) == 6 and len(set(groups[list(held)])) == 1
        assert set(judged[0].queries.ids) == held


MEMBERS = {
    "closed forms": lambda: [small_rocket(), KernelizedCOV(), LinearBaseline(method=RVML())],
    "one": lambda: [small_rocket()],
    "plain first": lambda: [rv.PlainDistance(measure=rv.OPW()), rv.LinearRVSML()],
    "networks": lambda: [small_deep(), small_pyramid(lr=0.01), IndRNN(width=4, depth=1, length=4)],
    "fronts": lambda: [small_deep(), KernelizedCOV(rvsml=rv.LinearRVSML())],
    "baseline": lambda: [
        DeepBaseline(encoder=rv.MLPEncoder(width=16, depth=1), lr=0.02),
        rv.LinearRVSML(),
    ],
}


@pytest.mark.parametrize("kind", MEMBERS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_any_models_can_be_members_and_come_back_from_one_checkpoint(kind):
    given = MEMBERS[kind]()
    weights = [1, 0.6] if kind in ("fronts", "baseline") else None
    model = fit(rv.EnsembleRVSML(members=given, weights=weights), toy_data(batch_size=6), 8)
    assert not any(member.classes for member in given)
    assert score(model)["test/accuracy"] > 0.7
    model.trainer.save_checkpoint("model.ckpt")
    keys = torch.load("model.ckpt", weights_only=True)["state_dict"]
    assert sum(key.endswith("gallery_frames") for key in keys) == 1
    model.trainer = None
    for other in (rv.load("model.ckpt"), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.member_weights == model.member_weights
        assert_array_equal(distances(other), distances(model))


def test_a_member_that_is_solved_ends_as_it_would_alone():
    model = fit(rv.EnsembleRVSML(members=[rv.LinearRVSML(), rv.PlainDistance()]))
    torch.testing.assert_close(model.members[0].weight, fit(rv.LinearRVSML(), epochs=20).weight)


def test_other_weights_replace_all_that_was_prepared_for_searches():
    model, other = fit(small_ensemble()), small_ensemble()
    fit(other, toy_data(train=reference.labelled_sequences(5)))
    before = distances(model)
    model.load_state_dict(other.state_dict())
    assert_array_equal(distances(model), distances(other))
    assert not np.allclose(before, distances(other))


def test_on_few_sequences_the_closed_form_counts_most(monkeypatch):
    monkeypatch.setattr(joint_fit, "stacked_weights", lambda _, __, priors: priors)
    closed_form = 0.6 * (1 + 600 / 24)
    expected = np.array([1, closed_form, 0.2]) / (1.2 + closed_form)
    model = fit(small_ensemble(), toy_data(val_fraction=0))
    assert model.member_weights == pytest.approx(expected)

    # It is no better at new classes, so there it counts as usual, also in a stored model.
    model.enroll(QUERIES[:2], "new").save("model.ckpt")
    model.weights = [1, 0.6, 0.2]
    found, usual = (one.nearest(QUERIES, 5)[0] for one in (rv.load("model.ckpt"), model))
    assert_allclose(found, usual, rtol=1e-4)


def test_a_checkpoint_from_before_the_weighing_predicts_and_an_early_stop_weighs():
    epochs = ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    stop = LambdaCallback(on_train_epoch_end=lambda run, _: setattr(run, "should_stop", True))
    model = fit(small_ensemble(), epochs=50, callbacks=[epochs, stop], enable_checkpointing=True)
    early = rv.load("epoch=0.ckpt")
    assert early.member_weights == pytest.approx(np.array([1, 0.6, 0.2]) / 1.8)
    assert model.member_weights != pytest.approx(early.member_weights)
    model.weights = early.member_weights  # the members are the same
    assert_allclose(distances(early), distances(model), rtol=1e-5)
    assert early.predict(QUERIES).tolist() == reference.labelled_sequences(1)[1]


def test_the_best_checkpoint_of_an_early_stop_has_weights_that_suit_it():
    watch = {"monitor": "val/accuracy", "mode": "max"}
    best = ModelCheckpoint(".", save_last=True, **watch)
    members = [small_pyramid(), rv.LinearRVSML(beta=1e-8), small_rocket(), rv.PlainDistance()]
    data = toy_data(train=drowned(0, 40), test=None, val_fraction=0.2)
    callbacks = [best, EarlyStopping(patience=1, **watch)]
    model = rv.EnsembleRVSML(members=members)
    fit(model, data, 30, callbacks=callbacks, enable_checkpointing=True)
    queries, truth = drowned(1, 40)
    assert model.trainer.current_epoch < 15
    assert np.mean(rv.load(best.best_model_path).predict(queries) == truth) > 0.95


def test_monitoring_a_score_changes_neither_a_fit_nor_its_resumption():
    def fitted(callbacks, **options):
        model, run = small_ensemble(), trainer(6, callbacks=callbacks, enable_checkpointing=True)
        L.seed_everything(0, verbose=False)
        run.fit(model, toy_data(val_fraction=0.25), **options)
        return distances(model)

    def monitor():
        return [ModelCheckpoint("watched", "{epoch}", monitor="val/map", save_top_k=-1)]

    unwatched = fitted([])
    assert_array_equal(fitted(monitor()), unwatched)
    assert_array_equal(fitted(monitor(), ckpt_path="watched/epoch=1.ckpt"), unwatched)


def test_validation_asks_a_solved_member_once_for_the_same_sequences_and_weights(monkeypatch):
    asked, compare = [], EncodedGallery.compare
    monkeypatch.setattr(
        EncodedGallery,
        "compare",
        lambda self, *a: asked.append(self.view.aligns) or compare(self, *a),
    )
    members, data = [small_pyramid(), small_rocket()], toy_data(val_fraction=0.25)
    model = fit(rv.EnsembleRVSML(members=members, weights=[1, 3]), data, 4)
    assert (asked.count(True), asked.count(False)) == (4, 1)
    before = score(model, data)
    model.members[1].embedder.encoder.weight.neg_()
    assert score(model, data) == score(copy.deepcopy(model), data) != before


def test_known_distances_are_told_apart_by_values_lengths_and_gallery():
    known, gallery, fresh = KnownDistances(), object(), itertools.count()

    def get(xs, gallery=gallery):
        queries, table = Batch(rv.Sequences(xs), None, None), torch.tensor(0)
        found = known.get("view", gallery, queries, lambda: LogDistances(table, table, next(fresh)))
        return found.floor

    asked = [[[1, 2], [3]], [[1], [2, 3]], [[1, 2], [4]], [[1, 2], [3]]]
    assert [get(xs) for xs in asked] == [0, 1, 2, 0] and get(asked[0], object()) == 3


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "weights", [0, 0, 1]),
        lambda model: setattr(model, "measure", rv.OPW()),
        lambda model: setattr(model.members[2], "measure", rv.OPW()),
    ],
)
def test_a_changed_setting_is_used_at_once(change):
    before = distances(model := fit(small_ensemble()))
    change(model)
    assert not np.allclose(distances(model), before)
    assert_array_equal(distances(model), distances(copy.deepcopy(model)))


def test_a_member_that_needs_all_sequences_leaves_the_weights_unlearned():
    members = [rv.LinearRVSML(select=True), rv.PlainDistance(k=5)]
    with pytest.warns(UserWarning, match="not learned, because LinearRVSML"):
        model = fit(rv.EnsembleRVSML(members=members), toy_data(train=(XS[:6], LABELS[:6])))
    assert model.member_weights == pytest.approx(np.array([60.6, 0.2]) / 60.8)
    assert model.virtual == model.members[0].virtual


def test_a_checkpoint_that_could_not_predict_is_refused_before_training():
    with pytest.raises(rv.InputError, match="first member with virtual sequences"):
        fit(rv.EnsembleRVSML(members=[rv.PlainDistance(), small_rocket()], keep_gallery=False))


def test_a_second_fit_keeps_the_weights_that_unseen_sequences_gave():
    model = fit(small_ensemble())
    weights, before = model.member_weights, distances(model)
    trainer().fit(model, toy_data())
    assert model.member_weights == weights and not np.allclose(distances(model), before)


def test_classes_of_one_sequence_leave_nothing_to_weigh_with():
    model = fit(small_ensemble(), toy_data(train=(XS[:3], LABELS[:3])))
    assert model.predict(XS[:3]).tolist() == LABELS[:3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"members": []}, "one or more models"),
        (lambda: {"members": ["rocket"]}, "Each of members"),
        (lambda: {"members": [fit(small_rocket())]}, "already fitted"),
        (lambda: {"members": [small_ensemble()]}, "cannot be a member"),
        (lambda: {"members": MEMBERS["fronts"]()}, "KernelizedCOV on .* Give the ensemble weights"),
        (lambda: {"members": MEMBERS["baseline"]()}, "Give the ensemble weights"),
        (lambda: {"weights": [1, 1]}, "3 numbers"),
        (lambda: {"weights": [1, -1, 1]}, "Each of weights"),
        (lambda: {"weights": [0, 0, 0]}, "above 0"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(rv.InputError, match=message):
        rv.EnsembleRVSML(**options())


def test_the_estimator_hands_its_options_to_the_network():
    options = {"measure": "opw", "virtual": rv.Barycenter(), "lr": 0.01, "max_epochs": 2}
    classifier = RVSMLClassifier("ensemble", n_neighbors=3, **options).fit(XS, LABELS)
    network = classifier.model_.members[0]
    assert (network.measure, network.virtual, network.lr) == (rv.OPW(), rv.Barycenter(), 0.01)
    assert_array_equal(classifier.predict(QUERIES), classifier.model_.predict(QUERIES))
