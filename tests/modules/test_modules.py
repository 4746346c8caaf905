"""Learning: Algorithm 1, the deep model, and their place in a Trainer."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from numpy.testing import assert_allclose, assert_array_equal
from reference import GOLDEN, labelled_sequences, random_sequences
from sklearn.metrics import average_precision_score
from torch.utils.data import DataLoader
from training import History, fit, score, small_deep, toy_data, trainer

import lightning_rvsml as rv
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.training.objectives.alignments import Alignments


def weight(model):
    return model.weight.detach().numpy()


@pytest.mark.parametrize("solves", [1, 2, 6])
@pytest.mark.parametrize("name", ["dtw", "opw"])
def test_golden_weights(name, solves):
    golden = GOLDEN["linear"]
    model = rv.LinearRVSML(
        measure={"dtw": rv.DTW(), "opw": rv.OPW()}[name],
        virtual=rv.TemporalStructure(length=golden["virtual_length"]),
        beta=golden["beta"],
        tol=0,
        start="uniform",
        normalize="none",
    )
    fit(
        model,
        toy_data(train=(golden["sequences"], golden["labels"]), test=None, batch_size=4),
        solves,
    )
    assert_allclose(weight(model), golden["weights_after_solves"][name][str(solves)], atol=1e-8)


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_deep])
@pytest.mark.parametrize(
    "virtual",
    [rv.TemporalStructure(length=3), rv.LargeMargin(), rv.Barycenter(length=5, clusters=2)],
    ids=lambda virtual: type(virtual).__name__,
)
@pytest.mark.parametrize(
    "measure",
    [
        rv.DTW(window=2),
        rv.DTW(max_run=6),
        rv.DTW(strict=True),
        rv.OPW(),
        rv.Sinkhorn(),
        rv.SoftDTW(),
        rv.ExactOT(),
    ],
    ids=lambda measure: repr(measure)[:32],
)
@pytest.mark.slow
def test_any_measure_with_any_virtual_sequence_and_module(measure, virtual, make):
    data = toy_data(train=labelled_sequences(0, 6), test=labelled_sequences(1, 4), batch_size=3)
    history = History()
    model = fit(make(measure=measure, virtual=virtual), data, callbacks=[history])
    assert history["train/objective"][-1] <= history["train/objective"][0] + 1e-5
    assert score(model, data)["test/accuracy"] >= 0.9


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_deep])
def test_learning_beats_the_plain_measure(make):
    learned = score(fit(make(), toy_data(batch_size=4), 10))
    assert learned["test/map"] > 0.95 > 0.8 > score(rv.PlainDistance())["test/map"]


@pytest.mark.parametrize("virtual", [rv.TemporalStructure(), rv.Barycenter(length=5)], ids=repr)
@pytest.mark.parametrize(
    "measure",
    [
        rv.DTW(),
        rv.SoftDTW(gamma=0.1),
        rv.OPW(lambda1=1, lambda2=3, sigma=5, cost_scale=2, max_iter=5000, tol=1e-10),
        rv.Sinkhorn(reg=1.5, max_iter=5000, tol=1e-10),
        rv.ExactOT(),
    ],
    ids=lambda measure: type(measure).__name__,
)
def test_equation_12_never_rises(measure, virtual):
    xs, history = random_sequences(0, 12, 6, shortest=6), History()
    model = rv.LinearRVSML(measure=measure, virtual=virtual, beta=0.05, tol=0)
    data = toy_data(train=(xs, [0, 1, 2] * 4), test=None)
    fit(model, data, 6, callbacks=[history], precision="64-true")
    objectives = history["train/objective"]
    assert (np.diff(objectives) <= 1e-6).all() and objectives[-1] < objectives[0]
    bank = model.bank.sequences()
    each = [
        measure.align(h, bank[n % 3].double()).objective for n, h in enumerate(model.encode(xs))
    ]
    assert objectives[-1] == pytest.approx(np.mean(each) + 0.05 * (weight(model) ** 2).sum(), 1e-6)


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW(), rv.Sinkhorn(), rv.ExactOT()], ids=repr)
def test_length_one_is_rvml(measure):
    points, labels = np.random.default_rng(0).normal(size=(30, 5)), np.arange(30) % 3
    model = rv.LinearRVSML(
        measure=measure, virtual=rv.TemporalStructure(length=1), beta=0.1, normalize="none"
    )
    fit(model, toy_data(train=(points[:, None], labels), test=None))
    ridge = np.linalg.solve(points.T @ points + 0.1 * 30 * np.eye(5), points.T @ np.eye(3)[labels])
    assert_allclose(weight(model), ridge, atol=1e-12)


def test_the_linear_fit_stops_once_converged_and_logs_the_movement():
    history = History()
    fit(rv.LinearRVSML(), epochs=200, callbacks=[history])
    assert 1 < len(history.epochs) < 30
    assert history["train/weight_change"][-1] <= 1e-3 < history["train/weight_change"][-2]
    assert 1 >= history["train/alignment_change"][0] > history["train/alignment_change"][-1] >= 0


@pytest.mark.parametrize(("interval", "expected"), [(1, [0, 1, 2, 3]), (2, [1, 3]), (0, [])])
def test_the_refresh_interval(interval, expected, monkeypatch):
    model, epochs, refresh = small_deep(refresh_every=interval), [], Alignments.refresh
    monkeypatch.setattr(
        Alignments, "refresh", lambda *args: epochs.append(model.current_epoch) or refresh(*args)
    )
    fit(model, epochs=4)
    assert epochs == expected


def test_a_longer_interval_only_delays_the_linear_fit():
    slow = fit(rv.LinearRVSML(refresh_every=3), epochs=200)
    assert_allclose(weight(slow), weight(fit(rv.LinearRVSML(), epochs=200)), atol=1e-6)


def test_refreshing_leaves_batch_norm_statistics_alone():
    model = fit(small_deep()).train()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    model.fit_state.alternation.refresh(model.trainer, model.embedder)
    assert model.encoder.training
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


def test_batches_workers_and_cut_epochs_do_not_change_the_linear_fit():
    expected = weight(fit(rv.LinearRVSML()))
    data = toy_data(batch_size=5, num_workers=1, persistent_workers=True)
    assert_allclose(weight(fit(rv.LinearRVSML(), data)), expected, atol=1e-6)
    cut = fit(rv.LinearRVSML(), toy_data(batch_size=5), limit_train_batches=2)
    assert_allclose(weight(cut), expected, atol=1e-6)


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW(lambda1=0, max_iter=1)], ids=repr)
def test_scores_equal_scikit_learns_with_the_training_set_as_rows(measure):
    (xs, labels), (queries, truth) = labelled_sequences(0), labelled_sequences(1)
    distances, labels = measure.pairwise(xs, queries).T, np.array(labels)
    precisions = [
        average_precision_score(labels == t, -d) for t, d in zip(truth, distances, strict=True)
    ]
    # Holding out a validation part must not shrink the gallery of the test.
    scores = score(rv.PlainDistance(measure=measure), toy_data(val_fraction=0.3))
    assert scores["test/map"] == pytest.approx(np.mean(precisions))
    assert scores["test/accuracy"] == pytest.approx(np.mean(labels[distances.argmin(1)] == truth))


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_deep, rv.PlainDistance])
def test_encode_nearest_predict_and_the_trainer_agree(make):
    (xs, labels), (queries, truth) = labelled_sequences(0), labelled_sequences(1, noise=2)
    data = toy_data(test=(queries, truth))
    model = fit(make(), data)
    matrix = rv.DTW().pairwise(model.encode(queries), model.encode(xs))
    distances, indices = model.nearest(queries, k=3)
    assert_allclose(distances, np.sort(matrix, 1)[:, :3], rtol=1e-4)
    predicted = model.predict(queries)
    assert (
        predicted.tolist()
        == [labels[i] for i in indices[:, 0]]
        == model.train_labels[indices[:, 0]].tolist()
    )
    assert score(model, data)["test/accuracy"] == pytest.approx(np.mean(predicted == truth))
    assert_array_equal(trainer().predict(model, data)[0]["labels"], predicted)
    assert isinstance(model.encode([torch.tensor(queries[0])])[0], torch.Tensor)
    assert_allclose(model.encode(queries[:1])[0], model.encode(queries)[0], atol=1e-5)


def test_the_gallery_is_prepared_once_until_the_weights_change():
    model, queries = fit(rv.LinearRVSML()), labelled_sequences(1)[0]
    before, gallery = model.nearest(queries)[0], model.as_predictor().encodings().search
    model.predict(queries[:1])
    assert model.as_predictor().encodings().search is gallery
    with torch.no_grad():
        model.weight *= 2
    assert_allclose(model.nearest(queries)[0], 4 * before, rtol=1e-5)


@pytest.mark.parametrize(
    "classes", [("cat", "dog"), (-1, 7), np.array([3, 9]), (False, True), (0.5, "x")], ids=str
)
def test_the_users_own_labels_come_back(classes):
    xs, labels = labelled_sequences(0, classes=classes, noise=0.05)
    model = fit(rv.LinearRVSML(), toy_data(train=(xs, labels), test=None))
    assert model.predict(xs).tolist() == labels
    with pytest.raises(ValueError, match="k is 17, but there are only 16"):
        model.predict(xs, k=17)


def test_data_frames_are_matched_by_name():
    xs, labels = labelled_sequences(0)
    frames = [pd.DataFrame(x, columns=["x", "y", "noise"]) for x in xs]
    shuffled = [
        frame[["noise", "y", "x"]].rename(columns=str.upper).assign(more=1) for frame in frames
    ]
    model = fit(rv.LinearRVSML(), toy_data(train=(frames, labels), test=(shuffled, labels)))
    assert_array_equal(model.nearest(shuffled)[0], model.nearest(xs)[0])
    assert RVSMLClassifier("linear").fit(frames, labels).score(shuffled, labels) == 1
    with pytest.raises(ValueError, match=r"xs\[0\] has no column for the feature 'y'"):
        model.predict([frames[0][["x", "noise"]]])
    with pytest.raises(ValueError, match="groupby"):
        model.predict(frames[0])


def test_a_tied_vote_goes_to_the_nearest():
    assert vote(torch.tensor([[5, 2, 2, 5], [9, 3, 1, 1], [4, 3, 2, 1]])).tolist() == [5, 1, 4]


def test_a_class_that_training_lacks_is_wrong_but_left_out_of_map():
    xs, labels = labelled_sequences(1)
    model = fit(rv.LinearRVSML(), toy_data(test=(xs, ["new", *labels[1:]])))
    assert model.classes == ["a", "b", "c"]
    with pytest.warns(UserWarning, match=r"none of \['new'\]"):
        with_it = score(model, toy_data(test=(xs, ["new", *labels[1:]])))
    without = score(model, toy_data(test=(xs[1:], labels[1:])))
    assert with_it["test/map"] == pytest.approx(without["test/map"])
    assert with_it["test/accuracy"] == pytest.approx(without["test/accuracy"] * 23 / 24)


@pytest.mark.parametrize(
    "virtual", [rv.TemporalStructure(), rv.LargeMargin(), rv.Barycenter(clusters=3)], ids=repr
)
def test_a_class_of_one_single_frame_sequence(virtual):
    xs, labels = labelled_sequences(0)
    train = [*xs, np.full((1, 3), 9, np.float32)], [*labels, "lonely"]
    for model in (rv.LinearRVSML(virtual=virtual), small_deep(virtual=virtual)):
        fit(model, toy_data(train=train, val_fraction=0.2, batch_size=1), 1)
        assert model.predict(train[0][-1:]).tolist() == ["lonely"]


@pytest.mark.parametrize("normalize", ["none", "center", "rescale", "standardize"])
@pytest.mark.parametrize("extra", [0, 400])
def test_degenerate_channels_without_a_ridge(normalize, extra):
    xs, labels = labelled_sequences(0)
    rng = np.random.default_rng(0)
    wide = [
        np.c_[x, x[:, 0], x[:, 0] * 0 + 0.1, x[:, 0] * 0, rng.normal(size=(len(x), extra))]
        for x in xs
    ]
    data = toy_data(train=(wide, labels), test=None)
    model = fit(rv.LinearRVSML(beta=0, normalize=normalize), data)
    assert np.abs(weight(model)).max() < 100
    assert_allclose(weight(model)[0], weight(model)[3], atol=1e-6)


def test_standardizing_makes_the_units_irrelevant():
    xs, labels = labelled_sequences(0)
    moved = [x.astype(np.float64) * [1e-6, 1, 1e6] + [0, 1e7, -5] for x in xs]
    model = fit(rv.LinearRVSML(), toy_data(train=(moved, labels), test=None))
    expected = fit(rv.LinearRVSML()).encode(xs)
    assert_allclose(np.concatenate(model.encode(moved)), np.concatenate(expected), atol=1e-5)


def test_the_checkpoint_holds_the_weights_that_were_validated(tmp_path):
    data, best = (
        toy_data(val_fraction=0.4, train=labelled_sequences(0, noise=2)),
        ModelCheckpoint(tmp_path, monitor="val/map", mode="max"),
    )
    data.val_gallery_size = None
    fit(rv.LinearRVSML(), data, 1, callbacks=[best], enable_checkpointing=True)
    [scores] = trainer().validate(rv.load(best.best_model_path), data, verbose=False)
    assert scores["val/map"] == pytest.approx(float(best.best_model_score))


def test_training_can_follow_validation_and_continues_from_its_weights():
    data, history = toy_data(val_fraction=0.2, batch_size=4), History()
    model = fit(small_deep(), data, 5, callbacks=[history])
    first, fitted = history["train/objective"][0], history["train/objective"][-1]
    trainer().validate(model, data, verbose=False)
    model.lr = 1e-4
    fit(model, data, 1, callbacks=[history], num_sanity_val_steps=2)
    assert abs(history["train/objective"][-1] - fitted) < (first - fitted) / 2


def test_selection_picks_the_best_trial_and_refits_on_everything():
    data = toy_data(train=labelled_sequences(0, noise=1.5))
    model = fit(rv.LinearRVSML(select=True, select_lengths=[1, 3], select_betas=[1e-3, 1e4]), data)
    assert [(t["length"], t["beta"]) for t in model.selection] == [
        (1, 1e-3),
        (1, 1e4),
        (3, 1e-3),
        (3, 1e4),
    ]
    best = max(model.selection, key=lambda trial: trial["accuracy"] + trial["map"])
    assert (model.virtual.length, model.hparams.beta) == (best["length"], best["beta"])
    direct = fit(rv.LinearRVSML(virtual=model.virtual, beta=model.beta), data)
    assert_array_equal(weight(model), weight(direct))


def test_the_papers_encoder():
    model = fit(rv.DeepRVSML(frame_fraction=0.1), epochs=1)
    shapes = [tuple(p.shape) for p in model.parameters() if p.ndim == 2]
    assert shapes == [(1024, 3), (1024, 1024), (1024, 1024), (12, 1024)]
    assert_allclose(np.linalg.norm(model.encode(labelled_sequences(1)[0])[0], axis=1), 1, 1e-5)
    bare = fit(small_deep(encoder=rv.MLPEncoder(width=4, batch_norm=False, l2_normalize=False)))
    assert not list(bare.encoder.buffers())


def test_mistakes_get_clear_errors():
    xs, labels = labelled_sequences(0)
    with pytest.raises(ValueError, match="not fitted"):
        rv.LinearRVSML().predict(xs)
    with pytest.raises(ValueError, match="not fitted"):
        score(rv.LinearRVSML())
    with pytest.raises(ValueError, match="at least two classes"):
        fit(rv.LinearRVSML(), toy_data(train=(xs, ["a"] * len(xs))))
    with pytest.raises(ValueError, match="24 sequences but 23"):
        fit(rv.LinearRVSML(), toy_data(train=(xs, labels[1:])))
    with pytest.raises(ValueError, match=r"must be \(sequences, labels\)"):
        fit(rv.LinearRVSML(), DataLoader(xs))
    with pytest.raises(ValueError, match="measure must be an object such as DTW"):
        rv.LinearRVSML(measure="dtw")
    with pytest.raises(ValueError, match=r"limit is 100,000"):
        fit(rv.LinearRVSML(virtual=rv.TemporalStructure(length=10**6)))
    model = fit(rv.LinearRVSML())
    with pytest.raises(ValueError, match=r"\(9, 2\).*\(frames, 3\)"):
        model.predict([np.ones((9, 2))])
    with pytest.raises(ValueError, match=r"\(3, 9\).*\(frames, 3\).*transpose"):
        model.encode([np.ones((3, 9))])
    with pytest.raises(ValueError, match="Create a new model"):
        fit(model, toy_data(train=labelled_sequences(0, classes="xy")))


@pytest.mark.parametrize("fraction", [1, 0.5])
def test_a_diverged_encoder_is_reported(fraction):
    with pytest.raises(ValueError, match=r"NaN or inf for sequence \d+.*lower the learning rate"):
        fit(small_deep(lr=1e30, frame_fraction=fraction), toy_data(batch_size=2), 5)


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW()], ids=repr)
@pytest.mark.parametrize(("classes", "features"), [(3, 5), (30, 5), (30, 110)])
def test_solves_that_add_only_changes_equal_algorithm_1(measure, classes, features):
    """With 30 classes, the refresh also works without encoding the frames."""
    xs = random_sequences(0, 60, features, shortest=2)
    labels, targets = np.arange(60) % classes, np.eye(4 * classes).reshape(classes, 4, -1)
    weights = []
    for solves in (3, 4):
        model = rv.LinearRVSML(measure=measure, beta=0.1, tol=0, normalize="none")
        weights.append(weight(fit(model, toy_data(train=(xs, labels), test=None), solves)))
    gram, correlation = 0.1 * len(xs) * np.eye(features), 0
    for x, target in zip(xs, targets[labels], strict=True):
        plan = measure.align(x @ weights[0], target).plan
        gram, correlation = gram + (x.T * plan.sum(1)) @ x, correlation + x.T @ plan @ target
    assert_allclose(weights[1], np.linalg.solve(gram, correlation), atol=1e-10)


@pytest.mark.parametrize("altered_epoch", [0, 1, 2])
def test_a_solve_counts_the_frames_that_its_own_batches_brought(altered_epoch):
    class Altering(rv.LinearRVSML):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            if self.current_epoch == altered_epoch and batch.indices[0] == 8:
                batch.sequences.frames.mul_(3)
            return batch

    xs, labels = random_sequences(0, 12, 5), np.arange(12) % 3
    model = Altering(virtual=rv.TemporalStructure(length=1), beta=0.1, tol=0, normalize="none")
    fit(
        model,
        toy_data(train=(xs, labels), test=None, batch_size=4),
        altered_epoch + 1 + (altered_epoch < 2),
    )
    last = [x * (3 if altered_epoch == 2 and i >= 8 else 1) for i, x in enumerate(xs)]
    frames, targets = np.vstack(last), np.eye(3)[labels.repeat([len(x) for x in xs])]
    expected = np.linalg.solve(frames.T @ frames + 1.2 * np.eye(5), frames.T @ targets)
    assert_allclose(weight(model), expected, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"max_steps": 8}, {"val_check_interval": 2}], ids=str)
def test_the_logged_loss_is_the_mean_of_its_epoch(options):
    class Steps(History):
        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            steps.setdefault(trainer.current_epoch, []).append((float(outputs["loss"]), len(batch)))

    steps, history = {}, Steps()
    fit(small_deep(), toy_data(batch_size=4, val_fraction=0.2), 3, callbacks=[history], **options)
    means = [np.average(np.array(e)[:, 0], weights=np.array(e)[:, 1]) for e in steps.values()]
    assert_allclose(history["train/loss"], means, rtol=1e-5)
