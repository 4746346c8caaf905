"""The classifiers, alone and behind RVSML."""

import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from reference import labelled_sequences
from scipy.linalg import logm
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from training import fit, score, searched_map, small_deep, toy_data, trainer

import lightning_rvsml as rv
from lightning_rvsml.baselines import RVML, LinearBaseline
from lightning_rvsml.classifiers import TSLSTM, IndRNN, KernelizedCOV, kernelized_cov, recurrent
from lightning_rvsml.core.errors import InputError

QUERIES, TRUTH = labelled_sequences(1)
KINDS = {
    "cov": lambda **options: KernelizedCOV(**options),
    "lstm": lambda **options: TSLSTM(width=4, length=6, lr=0.05, dropout=0.1, **options),
    "indrnn": lambda **options: IndRNN(width=16, depth=2, length=6, lr=0.03, **options),
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def paired(seed, second):
    """Two features: a noisy ramp, and `second` of it and of the class's sign."""
    rng, xs = np.random.default_rng(seed), []
    for sign in [1, -1] * 12:
        ramp = np.linspace(-1, 1, rng.integers(10, 20))
        xs.append(np.c_[second(ramp, sign)] + rng.normal(0, 0.1, (len(ramp), 2)))
    return xs, ["up", "down"] * 12


def test_covariance_sees_how_features_move_together_but_not_their_order():
    def accuracy(second):
        data = toy_data(train=paired(0, second), test=paired(1, second))
        return score(fit(KernelizedCOV(), data), data)["test/accuracy"]

    assert accuracy(lambda ramp, sign: (ramp, sign * ramp)) == 1
    assert accuracy(lambda ramp, sign: (sign * ramp, sign * ramp)) < 0.8


@pytest.mark.parametrize("kind", ["lstm", "indrnn"])
def test_recurrent_networks_see_the_order(kind):
    train, test = (paired(seed, lambda ramp, sign: (sign * ramp,) * 2) for seed in (0, 1))
    data = toy_data(train=train, test=test)
    assert score(fit(KINDS[kind](), data, 25), data) == {"test/accuracy": 1, "test/map": 1}


@pytest.mark.parametrize("normalize_each", [False, True])
def test_kernelized_cov_is_an_svm_on_matrix_logarithms(normalize_each):
    def describe(x):
        if normalize_each:
            x = x - x.mean(1, keepdims=True)
            x = x / np.linalg.norm(x, axis=0)
        mapped = np.exp(x / (2 * np.sqrt(np.abs(x)).mean()) ** 2)
        return logm(np.cov(mapped.T) + 1e-6 * np.eye(3)).ravel()

    xs, labels = labelled_sequences(0)
    xs[0] = xs[0][:2]  # fewer frames than features
    train, test = (np.array([describe(np.float64(x)) for x in part]) for part in (xs, QUERIES))
    svm = OneVsRestClassifier(SVC(C=10, gamma=0.5 / (2 * train.var(0).sum()))).fit(train, labels)
    model = KernelizedCOV(
        normalize="none", bandwidth=2, gamma=0.5, penalty=10, normalize_each=normalize_each
    )
    fit(model, toy_data(train=(xs, labels)))
    assert_allclose(np.concatenate(model.encode(QUERIES)), svm.decision_function(test), atol=5e-3)
    assert model.predict(QUERIES).tolist() == svm.predict(test).tolist()


def test_an_indrnn_layer_follows_its_recurrence():
    layer = fit(KINDS["indrnn"](), epochs=2).eval().embedder.encoder.layers[0]
    frames, state = torch.randn(5, 2, 3), torch.zeros(2, 16)
    with torch.no_grad():
        for frame, ours in zip(frames, layer(frames), strict=True):
            state = (layer.norm(frame @ layer.input.weight.T) + layer.recurrence * state).relu()
            assert_allclose(ours, state, atol=1e-5)
        layer.recurrence.fill_(9)
        layer.train()(frames)
    assert_allclose(layer.recurrence.detach() ** 6, 5, rtol=1e-5)


def test_ts_lstm_takes_the_geometric_mean_of_its_parts():
    model, parts = fit(KINDS["lstm"](), epochs=2), []
    for output in model.embedder.encoder.output:
        output.register_forward_hook(lambda _, __, logits: parts.append(logits.softmax(1).numpy()))
    ours = np.concatenate(model.encode(QUERIES))
    mean = np.prod(parts, 0) ** (1 / 4)
    assert_allclose(ours, mean / mean.sum(1, keepdims=True), rtol=1e-5)


def test_resampling_takes_the_middle_of_equal_segments():
    model = fit(KINDS["indrnn"](), epochs=1).eval()
    resampled = recurrent.resampled(rv.Sequences([[7.0], np.arange(13.0), [0.0, 12.0]]), 6, model)
    assert_allclose(resampled[..., 0], [[7] * 6, *[[1, 3, 5, 7, 9, 11]] * 2], rtol=1e-6)


@each_kind
@pytest.mark.parametrize(
    "front", [None, rv.LinearRVSML(select=True, select_lengths=[2]), small_deep()], ids=type
)
def test_testing_predicting_and_a_checkpoint_agree(make, front):
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", ".*eval mode")
        model = fit(make(rvsml=front, rvsml_epochs=2), toy_data(val_fraction=0.2), 2)
    assert not [one for one in caught if "eval mode" in str(one.message)]
    model.trainer.save_checkpoint("model.ckpt")
    loaded, labels = rv.load("model.ckpt"), model.predict(QUERIES)
    scores = np.concatenate(model.encode(QUERIES))
    assert labels.tolist() == [model.classes[i] for i in scores.argmax(1)]
    assert_allclose(np.concatenate(loaded.encode(QUERIES)), scores)
    assert score(model)["test/accuracy"] == pytest.approx(np.mean(labels == TRUTH))
    # Without the first class, the data numbers the others differently from the model.
    kept = np.flatnonzero(np.array(TRUTH) != "a")
    data = rv.SequenceDataModule(test=([QUERIES[i] for i in kept], np.array(TRUTH)[kept]))
    assert score(loaded, data)["test/accuracy"] == pytest.approx(np.mean((labels == TRUTH)[kept]))


@each_kind
def test_a_fitted_model_in_front_is_the_same_as_encoding_first(make):
    front = fit(small_deep())
    behind = fit(make(rvsml=front, l2_normalize=True), epochs=3)
    xs, labels = labelled_sequences(0)
    alone = fit(make(l2_normalize=True), toy_data(train=(front.encode(xs), labels), test=None), 3)
    ours, theirs = behind.encode(QUERIES), alone.encode(front.encode(QUERIES))
    assert_allclose(np.concatenate(ours), np.concatenate(theirs), atol=1e-3)
    assert_allclose(behind.rvsml.encode(QUERIES)[0], front.encode(QUERIES)[0])
    assert len(front.train_labels) == len(xs)  # the caller's model keeps its training set


def test_an_unfitted_model_in_front_learns_from_the_training_part_alone():
    data = toy_data(val_fraction=0.5)
    model = fit(KernelizedCOV(rvsml=rv.LinearRVSML(), rvsml_epochs=3), data)
    assert "val/accuracy" in model.trainer.callback_metrics
    assert_allclose(model.rvsml.weight, fit(rv.LinearRVSML(), data).weight.detach())


def test_a_baseline_can_stand_in_front():
    model = fit(KINDS["indrnn"](rvsml=LinearBaseline(method=RVML())), epochs=30)
    assert score(model)["test/accuracy"] == 1


def test_a_fit_resumes_with_its_model_in_front():
    model = fit(KINDS["indrnn"](rvsml=small_deep(), rvsml_epochs=2), epochs=2)
    model.trainer.save_checkpoint("model.ckpt")
    resumed = KINDS["indrnn"](rvsml=small_deep(), rvsml_epochs=1)
    trainer(4).fit(resumed, toy_data(), ckpt_path="model.ckpt")
    assert resumed.global_step == 4
    assert_allclose(resumed.rvsml.encode(QUERIES)[0], model.rvsml.encode(QUERIES)[0])


@each_kind
@pytest.mark.slow
def test_mixed_precision_works(make):
    data = toy_data(val=labelled_sequences(1))
    model = fit(make(rvsml=small_deep()), data, 30, precision="bf16-mixed")
    logged = model.trainer.callback_metrics
    assert logged["val/accuracy"] > 0.9  # chance is a third
    assert logged["val/map"] == pytest.approx(searched_map(model, data.splits["val"]), abs=0.02)


def test_predicting_needs_no_training_sequences():
    model = fit(KINDS["indrnn"](rvsml=rv.LinearRVSML(), keep_gallery=False))
    model.trainer.save_checkpoint("model.ckpt")
    assert not [key for key in torch.load("model.ckpt")["state_dict"] if "gallery" in key]
    assert rv.load("model.ckpt").predict(QUERIES).tolist() == model.predict(QUERIES).tolist()


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(InputError, match="such as LinearRVSML"):
        IndRNN(rvsml="linear")
    with pytest.raises(InputError, match=r"length must be .* at least 6"):
        TSLSTM(length=5)
    with pytest.raises(InputError, match=r"fitted on \(frames, 3\)"):
        fit(IndRNN(rvsml=fit(rv.LinearRVSML())), toy_data(train=([[0], [1]], [0, 1]), test=None))
    monkeypatch.setattr(kernelized_cov, "_MOST_VALUES", 100)
    with pytest.raises(InputError, match="cannot hold 24 sequences"):
        fit(KernelizedCOV())


def test_normalize_each_refuses_a_single_feature():
    data = toy_data(train=([[0, 1], [1, 0]], ["up", "down"]), test=None)
    with pytest.raises(rv.InputError, match="nothing of a single feature"):
        fit(KernelizedCOV(normalize_each=True), data)
