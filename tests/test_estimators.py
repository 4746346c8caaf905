import logging
import os
import pickle
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import lightning_rvsml as rv
from lightning_rvsml.estimators import RVSMLClassifier

pytestmark = pytest.mark.filterwarnings("error")

XS, LABELS = reference.labelled_sequences(0)
QUERIES, TRUTH = reference.labelled_sequences(1)


def network(**options):
    defaults = {"encoder": rv.MLPEncoder(width=16, depth=1), "max_epochs": 2, "batch_size": 8}
    return RVSMLClassifier(**defaults | options)


def encoding(classifier):
    return np.concatenate(classifier.fit(XS, LABELS).transform(QUERIES))


def process_state():
    loggers = ["", "lightning", "lightning.pytorch", "lightning.fabric"]
    return (
        random.getstate(),
        pickle.dumps(np.random.get_state()),  # noqa: NPY002
        torch.get_rng_state().tolist(),
        torch.is_grad_enabled(),
        dict(os.environ),
        [logging.getLogger(name).level for name in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    )


@pytest.fixture(scope="module")
def fitted():
    return RVSMLClassifier("linear").fit(XS, LABELS)


def test_it_learns_from_all_the_data(fitted):
    def purity(neighbors):
        return np.mean(np.array(LABELS)[neighbors] == np.array(TRUTH)[:, None])

    assert fitted.score(QUERIES, TRUTH) == 1
    assert purity(fitted.kneighbors(QUERIES, 8)[1]) > purity(rv.DTW().nearest(QUERIES, XS, 8)[1])
    assert isinstance(fitted.model_, rv.LinearRVSML) and is_classifier(fitted)
    assert len(fitted.model_.fit_state.data.split) == len(XS)
    assert (fitted.classes_.tolist(), fitted.n_features_in_) == (["a", "b", "c"], 3)


def test_a_network_learns_with_the_models_own_number_of_epochs():
    classifier = network(max_epochs=None, batch_size=None, lr=0.02, random_state=0).fit(XS, LABELS)
    assert classifier.score(QUERIES, TRUTH) > 0.9 and classifier.n_iter_ > 5


def test_neighbours_are_those_of_the_transformed_sequences(fitted):
    table = reference.table(
        lambda x, y: reference.dtw(x, y)[0], fitted.transform(QUERIES[:4]), fitted.transform(XS)
    )
    distances, indices = fitted.kneighbors(QUERIES[:4], 3)
    np.testing.assert_allclose(distances, np.sort(table)[:, :3], rtol=1e-4)
    np.testing.assert_array_equal(indices, table.argsort()[:, :3])
    assert fitted.kneighbors(QUERIES[:4], return_distance=False).tolist() == indices[:, :1].tolist()


@pytest.mark.parametrize("k", [2, 4, 24])
def test_probabilities_are_vote_shares_whose_argmax_is_the_prediction(k):
    shuffled = np.random.default_rng(0).permutation([7, -1, 30] * 8)
    classifier = RVSMLClassifier("linear", n_neighbors=k, max_epochs=1, probabilities="votes").fit(
        XS, shuffled
    )
    voters = shuffled[classifier.kneighbors(QUERIES)[1]].tolist()
    shares = np.array([[row.count(label) / k for label in (-1, 7, 30)] for row in voters])
    winners = [max(row, key=row.count) for row in voters]  # the first, so nearest, of a tie
    assert classifier.classes_[shares.argmax(1)].tolist() != winners, "no tie was tested"
    probabilities = classifier.predict_proba(QUERIES)
    np.testing.assert_allclose(probabilities, shares, rtol=1e-14)
    assert classifier.classes_[probabilities.argmax(1)].tolist() == winners
    assert classifier.predict(QUERIES).tolist() == winners
    assert classifier.model_.predict(QUERIES).tolist() == winners


@pytest.mark.parametrize(
    "convert",
    [
        lambda xs: np.array(xs, dtype=object),
        lambda xs: rv.Sequences(xs).padded(np.nan).numpy(),
        lambda xs: [torch.tensor(x, requires_grad=True) for x in xs],
    ],
    ids=["objects", "padded", "tensors"],
)
def test_every_form_of_x_gives_the_same_model(fitted, convert):
    classifier = RVSMLClassifier("linear").fit(convert(XS), np.array(LABELS, dtype=object))
    distances = classifier.kneighbors(convert(QUERIES))[0]
    assert isinstance(distances, np.ndarray)
    np.testing.assert_array_equal(distances, fitted.kneighbors(QUERIES)[0])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("OPW", rv.OPW),
        ("soft_dtw", rv.SoftDTW),
        ("sinkhorn", rv.Sinkhorn),
        ("exact_ot", rv.ExactOT),
    ],
)
def test_options_reach_the_model(name, kind):
    classifier = RVSMLClassifier(
        "linear", measure=name, length=2, beta=0, normalize="none", max_epochs=1
    )
    model = classifier.fit(XS, LABELS).model_
    assert (model.measure, model.beta, model.normalize) == (kind(), 0, "none")
    assert classifier.transform(XS)[0].shape == (len(XS[0]), 6) and classifier.n_iter_ == 1


def test_named_networks_and_other_virtual_sequences():
    classifier = RVSMLClassifier("mlp", virtual=rv.Barycenter(), length=3, lr=0.5, max_epochs=1)
    model = classifier.fit(XS[:6], LABELS[:6]).model_
    assert isinstance(model.encoder, rv.MLPEncoder)
    assert (model.virtual, model.lr) == (rv.Barycenter(length=3), 0.5)


def test_pipeline_and_cross_validation():
    halve = FunctionTransformer(lambda xs: [x[::2] for x in xs])
    pipeline = make_pipeline(
        halve, RVSMLClassifier("linear", max_epochs=2), RVSMLClassifier("linear", max_epochs=2)
    )
    assert cross_val_score(pipeline, XS, LABELS, cv=2, error_score="raise").min() > 0.8


@pytest.mark.slow
def test_a_parallel_search_equals_a_serial_one():
    def scores(jobs):
        grid = {"n_neighbors": np.array([3, 7]), "max_epochs": np.array([1])}
        search = GridSearchCV(
            network(random_state=0), grid, cv=2, n_jobs=jobs, scoring="neg_log_loss", refit=False
        )
        return search.fit(XS, LABELS).cv_results_["mean_test_score"].tolist()

    assert scores(2) == scores(1)


def test_fits_in_threads_do_not_disturb_each_other():
    expected, before = encoding(network(random_state=0)), process_state()
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(encoding, [network(random_state=0) for _ in range(3)]))
    np.testing.assert_array_equal(results, [expected] * 3)
    assert process_state() == before


@pytest.mark.parametrize("classifier", [RVSMLClassifier("linear", measure=rv.OPW()), network()])
def test_pickle_and_clone(classifier):
    expected = classifier.fit(XS, LABELS).kneighbors(QUERIES, 3)
    np.testing.assert_equal(pickle.loads(pickle.dumps(classifier)).kneighbors(QUERIES, 3), expected)
    for method in ("predict", "predict_proba", "transform", "kneighbors"):
        with pytest.raises(NotFittedError):
            getattr(clone(classifier), method)(QUERIES)


def test_the_random_state_alone_decides_the_model(monkeypatch):
    classifier = network(random_state=3)
    first = encoding(classifier)
    torch.rand(5)
    monkeypatch.setenv("PL_GLOBAL_SEED", "9")
    np.testing.assert_array_equal(encoding(classifier), first)
    assert not np.allclose(encoding(network(random_state=4)), first)
    assert not np.allclose(encoding(network()), encoding(network()))


@pytest.mark.parametrize("random_state", [None, 0, np.random.RandomState(0)])
def test_fitting_leaves_the_process_and_the_parameters_alone(random_state, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "9")
    monkeypatch.setenv("WORLD_SIZE", "1")  # Lightning deletes this one
    classifier = network(random_state=random_state)
    parameters = pickle.dumps(classifier.get_params())
    with torch.no_grad():
        before = process_state()
        classifier.fit(XS, LABELS).predict(QUERIES)
        assert process_state() == before
    assert pickle.dumps(classifier.get_params()) == parameters


@pytest.mark.parametrize("classifier", [RVSMLClassifier("linear"), network()])
def test_a_fit_prints_nothing_and_writes_nothing(classifier, capfd, caplog, monkeypatch):
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        monkeypatch.setattr(logging.getLogger(name), "propagate", True)
    with caplog.at_level(logging.INFO, "lightning.pytorch"):
        classifier.fit(XS, LABELS).predict(QUERIES)
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
    assert not list(Path.cwd().iterdir())


def test_verbose_shows_progress_and_our_own_warnings_always_show(capsys):
    classifier = RVSMLClassifier("linear", measure=rv.OPW(max_iter=1, tol=1e-9), max_epochs=1)
    with pytest.warns(RuntimeWarning, match="did not reach tol"):
        classifier.fit(XS, LABELS)
    RVSMLClassifier("linear", max_epochs=1, verbose=True).fit(XS, LABELS)
    assert "Epoch" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["build", "forward"])
def test_ctrl_c_raises_keyboard_interrupt(method, monkeypatch):
    def interrupt(*args):
        signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(rv.MLPEncoder, method, interrupt)
    classifier, before = network(), process_state()
    with pytest.raises(KeyboardInterrupt):
        classifier.fit(XS, LABELS)
    assert process_state() == before and not hasattr(classifier, "model_")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "gru"}, "encoder must be 'rocket', 'linear', 'mlp'"),
        ({"encoder": torch.nn.Identity()}, "an instance of Encoder"),
        ({"measure": rv.DTW}, "measure must be 'dtw', 'opw'"),
        ({"n_neighbors": 25}, "only 24 training sequences"),
        ({"n_neighbors": 0}, "n_neighbors must be"),
        ({"max_epochs": 0}, "max_epochs must be"),
        ({"random_state": -1}, "random_state must be"),
        ({"virtual": rv.LargeMargin(), "length": 2}, "no length to set"),
    ],
)
def test_bad_options_are_named_by_fit(options, message):
    classifier = RVSMLClassifier(**{"encoder": "linear"} | options)
    with pytest.raises(ValueError, match=message):
        classifier.fit(XS, LABELS)


def test_bad_data_is_named(fitted):
    with pytest.raises(ValueError, match="24 sequences but 23 train labels"):
        RVSMLClassifier("linear").fit(XS, LABELS[1:])
    with pytest.raises(ValueError, match=r"X\[:, :, None\]"):
        RVSMLClassifier("linear").fit(np.zeros((24, 9)), LABELS)
    with pytest.raises(ValueError, match="transpose"):
        fitted.predict([XS[0].T])
