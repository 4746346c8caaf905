"""The ONNX file, run by onnxruntime, against the model that it came from."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from reference import dtw, labelled_sequences, random_sequences
from torch import nn
from training import (
    fit,
    small_deep,
    small_ensemble,
    small_pyramid,
    small_rocket,
    small_temporal,
    toy_data,
)

import lightning_rvsml as rv
from lightning_rvsml.baselines import RVML, LinearBaseline
from lightning_rvsml.classifiers import TSLSTM, IndRNN

MODELS = {
    "plain": lambda: rv.PlainDistance(shorten_to=20),
    "window": lambda: rv.PlainDistance(measure=rv.DTW(window=1), normalize="standardize"),
    "soft": lambda: rv.LinearRVSML(measure=rv.SoftDTW(gamma=0.1)),
    "opw": lambda: rv.LinearRVSML(measure=rv.OPW(max_iter=3)),
    "sinkhorn": lambda: rv.LinearRVSML(measure=rv.Sinkhorn()),
    "baseline": lambda: LinearBaseline(method=RVML()),
    "deep": small_deep,
    "windowed": lambda: small_deep(encoder=rv.WindowedEncoder(width=8, depth=1, batch_norm=False)),
    "temporal": small_temporal,
    "pyramid": small_pyramid,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
}
LENGTHS = (1, 2, 3, 7, 8, 9, 33, 64, 201)
QUERIES = [random_sequences(n, 1, shortest=n, longest=n, dtype=np.float32)[0] for n in LENGTHS]


def long_data(**options):
    """Long enough to be halved three times."""
    xs, labels = labelled_sequences(0, 3)
    noise = np.random.default_rng(0)
    xs = [x.repeat(9, 0) + noise.normal(0, 0.1, (9 * len(x), 3)).astype("f") for x in xs]
    return toy_data(train=(xs, labels), test=None, **options)


def run(xs, path="model.onnx", output="scores"):
    session = onnxruntime.InferenceSession(path)
    return np.stack([session.run([output], {"frames": x})[0] for x in xs])


def nearest_of_each_class(model, xs):
    distances, indices = model.nearest(xs, len(model.train_ids))
    labels = model.train_labels[indices]
    return np.stack([np.where(labels == c, distances, np.inf).min(1) for c in model.classes], 1)


def to_unit_vectors(model, xs):
    return ((np.concatenate(model.encode(xs))[:, None] - np.eye(3)) ** 2).sum(2)


def assert_answers_alike(model, xs, **options):
    """All three outputs against those of Python."""
    chances, labels = run(xs, output="probabilities"), model.predict(xs, **options).tolist()
    assert_allclose(chances, model.predict_proba(xs, **options), atol=5e-3)
    assert_allclose(run(xs, output="novelty"), model.novelty(xs), rtol=1e-2)
    for found in (chances, run(xs)):
        assert [model.classes[i] for i in found.argmax(1)] == labels


@pytest.mark.parametrize("kind", MODELS)
def test_the_file_answers_as_the_model_at_any_length_and_after_any_change(kind):
    model = fit(MODELS[kind](), long_data(), 2)
    assert model.export("model.onnx", xs=QUERIES, recordings=True)["agreement"] == 1
    assert_answers_alike(model, QUERIES)
    scores = run(QUERIES)
    if kind != "rocket":
        assert_allclose(-scores, nearest_of_each_class(model, QUERIES), rtol=5e-3)
    new, negatives = random_sequences(5, 2), random_sequences(6, 2)
    model.enroll(new, "new").enroll(negatives, negative=True).forget(labels="a")
    queries = QUERIES + [np.float32(x + 0.3 * np.sin(9 * x)) for x in new + negatives]
    report = model.export("model.onnx", xs=queries, recordings=True)
    assert report["prototypes"] == (0 if kind == "rocket" else 10)
    assert_answers_alike(model, queries)
    assert_allclose(run(QUERIES)[:, :2], scores[:, 1:], rtol=5e-3)
    assert "new" in model.predict(queries)


@pytest.mark.parametrize("kind", ["plain", "rocket", "ensemble"])
def test_the_file_follows_weights_known_examples_and_a_gallery_of_new_classes_alone(kind):
    model, (xs, labels) = fit(MODELS[kind](), epochs=1), labelled_sequences(2, 2)
    queries = labelled_sequences(1, 3, noise=1)[0]
    model.class_weight = {"b": 3}
    model.enroll(xs, [{"c": "new"}.get(one, one) for one in labels]).forget(labels="c")
    model.export("model.onnx", xs=queries, recordings=True)
    assert_answers_alike(model, queries)
    model.forget(labels=["a", "b"]).enroll(xs[::3], "other")
    model.export("model.onnx", xs=queries, recordings=True)
    assert_answers_alike(model, queries)


def test_the_file_chooses_among_several_new_classes_as_the_closed_form_does():
    model, (xs, labels) = fit(MODELS["rocket"]()), labelled_sequences(3, 3, classes="xyz")
    queries = [-x for x in labelled_sequences(4, 5, noise=1, classes="xyz")[0]]
    model.enroll([-x for x in xs], labels).export("model.onnx", xs=queries)
    assert_answers_alike(model, queries)
    assert set("xyz") <= set(model.predict(queries))


@pytest.mark.parametrize("val_fraction", [0, 0.3])
@pytest.mark.parametrize("kind", ["opw", "temporal", "rocket", "ensemble"])
def test_a_file_of_averages_rejects_by_the_models_thresholds(kind, val_fraction):
    data = toy_data(train=labelled_sequences(0, 40), val_fraction=val_fraction)
    model, xs = fit(MODELS[kind](), data, 2), labelled_sequences(1, 50)[0]
    model.enroll([-x for x in labelled_sequences(2, 2)[0]], negative=True)
    report = model.export("model.onnx", xs=xs)
    about = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    thresholds, novelty = json.loads(about["thresholds"]), run(xs, output="novelty")
    assert "0.001" not in thresholds
    assert thresholds["0.2"] == model.as_predictor().threshold(0.2)
    assert 0.03 < np.mean(novelty > thresholds["0.2"]) < 0.4
    same = (novelty > thresholds["0.05"]) == (model.predict(xs, reject=0.05) == "?")
    assert report["rejection_agreement"] == pytest.approx(same.mean()) and same.mean() > 0.85
    assert run([np.zeros((12, 3), "f")], output="novelty") > max(thresholds.values())


def test_the_file_agrees_with_the_reference_and_holds_the_names():
    xs, labels = labelled_sequences(0, 1, classes=("b", "ä\n=", 7))
    xs = [x + np.float32(1000) for x in xs]
    model = fit(rv.PlainDistance(), toy_data(train=(xs, labels), test=None, feature_names="xyz"))
    report = model.export(Path("new", "model.onnx"), recordings=True)
    queries = [query + np.float32(1000) for query in QUERIES[:6]]
    expected = [[dtw(xs[labels.index(c)], query)[0] for c in model.classes] for query in queries]
    assert_allclose(-run(queries, "new/model.onnx"), expected, rtol=1e-4)
    onnx.checker.check_model(file := onnx.load("new/model.onnx"), full_check=True)
    names = {entry.key: json.loads(entry.value) for entry in file.metadata_props}
    assert names == {
        "classes": [7, "b", "ä\n="],
        "feature_names": ["x", "y", "z"],
        "thresholds": {},
    }
    assert "rejection_agreement" not in report  # one sequence of a class gives no threshold
    assert report["bytes"] == Path("new/model.onnx").stat().st_size
    assert [path.name for path in Path("new").iterdir()] == ["model.onnx"]


def test_the_closed_form_needs_no_prototypes():
    model = fit(small_rocket(stages=4), long_data())
    assert model.export("model.onnx")["prototypes"] == 0
    assert_allclose(-run(QUERIES), to_unit_vectors(model, QUERIES), rtol=5e-3)


@pytest.mark.parametrize(
    "make",
    [
        small_temporal,
        small_ensemble,
        lambda **options: rv.LinearRVSML(measure=rv.OPW(max_iter=2), **options),
        lambda **options: rv.LinearRVSML(virtual=rv.Barycenter(length=3), **options),
    ],
)
def test_a_model_without_a_gallery_scores_against_its_virtual_sequences(make):
    fit(make(keep_gallery=False), epochs=2).save("model.ckpt")
    model = rv.load("model.ckpt")
    averaged = isinstance(model.virtual, rv.Barycenter)  # perhaps from one recording
    assert model.export("model.onnx", recordings=averaged)["agreement"] > 0.95
    virtual = list(model.bank.sequences().padded().numpy())
    assert_allclose(-run(QUERIES), model.measure.pairwise(model.encode(QUERIES), virtual), 5e-3)


@pytest.mark.filterwarnings("ignore:.*far from this feature")
def test_outliers_are_tamed_as_in_the_model():
    xs, labels = labelled_sequences(0)
    xs[0][0, 0] = -9999
    model, queries = (
        fit(rv.LinearRVSML(), toy_data(train=(xs, labels))),
        labelled_sequences(1, 1)[0],
    )
    queries[0][1, 0], queries[1][2, 1], queries[2][0, 0] = 999, -500, 9
    model.export("model.onnx", xs=queries, recordings=True)
    assert_allclose(-run(queries), nearest_of_each_class(model, queries), rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*far from this feature")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["window", "soft", "temporal", "rocket", "ensemble"])
def test_huge_values_in_a_query_are_tamed_as_in_the_model(kind, dtype):
    xs, labels = labelled_sequences(0)
    model = MODELS[kind]()
    for one in getattr(model, "members", []):
        one.normalize = "standardize"  # "none" keeps outliers
    fit(model, toy_data(train=([x.astype(dtype) for x in xs], labels)), 1)
    queries = [x.astype(dtype) for x in labelled_sequences(1, 2)[0]]
    for query, value in zip(queries, (3e38, -3.4e38, -9999, 1e20, 999, 9), strict=True):
        query[1:3, 0] = value
    assert model.export("model.onnx", xs=queries, recordings=True)["agreement"] == 1
    found = run([query.astype(np.float32) for query in queries])
    expected = to_unit_vectors if kind == "rocket" else nearest_of_each_class
    assert_allclose(-found, expected(model, queries), rtol=5e-3)


@pytest.mark.filterwarnings("ignore:.*far from this feature")
@pytest.mark.parametrize("gap", [10, 1000])
def test_the_gap_and_a_constant_feature_are_treated_as_in_the_model(gap):
    xs, labels = labelled_sequences(0)
    for x in xs:
        x[:, 2] = 1
    model = fit(rv.LinearRVSML(), toy_data(train=(xs, labels)), 1)
    model.embedder.normalizer.gap = gap
    queries = [x.copy() for x in xs[:5]]
    changes = [(2, -9999), (2, 3e38), (2, 5), (0, 300), (0, 1e7)]
    for query, (feature, value) in zip(queries, changes, strict=True):
        query[1, feature] = value
    model.export("model.onnx", xs=queries, recordings=True)
    assert_allclose(-run(queries), nearest_of_each_class(model, queries), rtol=5e-3, atol=1e-4)


@pytest.mark.parametrize("k", [2, 3, 5])
@pytest.mark.parametrize("kind", ["plain", "ensemble"])
def test_as_many_neighbours_vote_as_in_the_model(kind, k):
    xs, labels = labelled_sequences(0)
    labels[:6] = labels[1:7]
    # Under learned weights the closed form leads, and all neighbours are of its class.
    model = small_ensemble(weights=[1, 0.1, 1]) if kind == "ensemble" else MODELS[kind]()
    fit(model, toy_data(train=(xs, labels)), 1)
    queries = xs + labelled_sequences(1)[0]
    nearest = nearest_of_each_class(model, queries)
    model.k = k
    expected = model.predict(queries)
    assert (np.take(model.classes, nearest.argmin(1)) != expected).any() == (k > 2)
    assert model.export("model.onnx", xs=queries, recordings=True)["agreement"] == 1
    scores = run(queries)
    assert np.take(model.classes, scores.argmax(1)).tolist() == expected.tolist()
    assert_allclose(
        run(queries, output="probabilities")[len(xs) :],
        model.predict_proba(queries)[len(xs) :],
        atol=5e-3,
    )
    own = nearest[range(len(queries)), scores.argmax(1)]
    assert_allclose(-scores.max(1)[len(xs) :], own[len(xs) :], rtol=5e-3)


def test_averages_cast_the_votes_of_their_members():
    """Class 1 has an island of three within class 0, which k=9 outvotes."""
    levels = [*range(6), 10, 11, 12, *range(17, 23), *range(100, 112)]
    xs = [np.full((4, 1), level, "f") for level in levels]
    labels = [0] * 6 + [1] * 3 + [0] * 6 + [1] * 12
    model = fit(rv.PlainDistance(k=9), toy_data(train=(xs, labels), test=None))
    model.export("model.onnx")
    assert run([xs[7], xs[-1]]).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["plain", "rocket", "ensemble"])
def test_missing_values_give_no_score(kind):
    fit(MODELS[kind](), epochs=1).export("model.onnx", xs=labelled_sequences(0, 1)[0])
    for bad in (np.nan, np.inf):
        query = QUERIES[4].copy()
        query[3, 1] = bad
        assert np.isnan([run([query]), run([query], output="probabilities")]).all()
        assert run([query], output="novelty") == np.inf


@pytest.mark.parametrize("recordings", [False, True])
def test_prototypes_cover_each_way_of_doing_a_class(recordings):
    ways = [0, 10, 20, 30]
    xs = [np.full((5, 1), way + step / 10, "f") for way in ways for step in range(-3, 4)]
    labels = [way % 20 for way in ways for _ in range(7)]
    model = fit(rv.PlainDistance(), toy_data(train=(xs, labels), test=None))
    assert model.export("model.onnx", xs=xs, recordings=recordings)["agreement"] == 1
    report = model.export("model.onnx", xs=xs, prototypes=2, recordings=recordings)
    assert (report["prototypes"], report["sequences"], report["agreement"]) == (4, 28, 1)
    with pytest.warns(UserWarning, match="agrees with predict on only"):
        report = model.export("model.onnx", xs=xs, prototypes=1, recordings=recordings)
    assert report["agreement"] == np.mean(np.take(model.classes, run(xs).argmax(1)) == labels) < 0.8


def test_one_class_can_be_checked_on_its_own_sequences():
    model = fit(rv.LinearRVSML()).forget(labels=["a", "b"])
    assert model.export("model.onnx", xs=labelled_sequences(0)[0][2::3])["agreement"] == 1


class Untraceable(rv.MLPEncoder):
    def forward(self, sequences):
        return super().forward(sequences.with_frames(torch.tensor(np.sort(sequences.frames))))


class Deceptive(rv.MLPEncoder):
    def forward(self, sequences):
        sign = -1 if torch.compiler.is_exporting() else 1
        return super().forward(sequences.with_frames(sign * sequences.frames))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: small_deep(encoder=Untraceable(width=4)), {}, "cannot be exported"),
        (lambda: rv.PlainDistance(measure=rv.DTW(strict=True)), {}, "strict=True.* cannot be"),
        (lambda: small_deep(encoder=Deceptive(width=4)), {}, "differ from the model's"),
        (rv.PlainDistance, {"prototypes": 0}, "prototypes must be"),
        (rv.PlainDistance, {"xs": [np.zeros((4, 2))]}, "2 features"),
        (rv.PlainDistance, {"path": "model.ckpt"}, "to a .onnx file"),
    ],
)
def test_what_cannot_be_exported_leaves_an_earlier_file_as_it_is(make, options, message):
    Path("model.onnx").write_text("earlier")
    with pytest.raises(rv.InputError, match=message):
        fit(make(), epochs=1).export(**{"path": "model.onnx"} | options)
    assert Path("model.onnx").read_text() == "earlier"


@pytest.mark.parametrize("zeros", [(0, 9), (9, 0), (0, 0)])
def test_the_file_trims_padding_as_the_model_does(zeros):
    model = fit(rv.LinearRVSML())
    model.export("model.onnx", recordings=True)
    queries = [np.pad(x, (zeros, (0, 0))) for x in QUERIES] + [np.zeros((4, 3), np.float32)]
    assert_allclose(-run(queries), nearest_of_each_class(model, queries), rtol=1e-3)


class Own(rv.Encoder):
    def build(self, features, dimension):
        self.convolution = nn.Conv1d(features, dimension, 3, padding=1)

    def forward(self, sequences):
        return rv.Sequences([self.convolution(x.T).T.tanh() for x in sequences])


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: small_deep(encoder=Own()),
        lambda: small_deep(encoder=rv.PaddedEncoder(nn.GRU(3, 4, batch_first=True))),
        lambda: IndRNN(width=4, depth=1, length=4, rvsml=rv.LinearRVSML(), l2_normalize=True),
        lambda: TSLSTM(width=2, length=6),
    ],
    ids=["own", "padded", "indrnn", "ts_lstm"],
)
def test_a_users_encoder_or_a_classifier_is_exported(make):
    model = fit(make())
    assert model.export("model.onnx", xs=QUERIES, recordings=True)["agreement"] == 1
    assert (
        np.take(model.classes, run(QUERIES).argmax(1)).tolist() == model.predict(QUERIES).tolist()
    )
