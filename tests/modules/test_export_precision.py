"""Values that float32 would blur, such as GPS positions, in an exported file."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from reference import labelled_sequences
from training import fit, small_deep, small_ensemble, small_rocket, small_temporal, toy_data

import lightning_rvsml as rv
from lightning_rvsml.baselines import RVML, LinearBaseline

MUNICH = np.array([48.137, 11.575, 520.0])
MODELS = {
    "plain": rv.PlainDistance,
    "centered": lambda: rv.PlainDistance(normalize="center", shorten_to=8),
    "window": lambda: rv.PlainDistance(measure=rv.DTW(window=1), k=3),
    "soft": lambda: rv.PlainDistance(measure=rv.SoftDTW(gamma=1e-11)),
    "linear": rv.LinearRVSML,
    "unscaled": lambda: rv.LinearRVSML(normalize="none"),
    "opw": lambda: rv.LinearRVSML(measure=rv.OPW(max_iter=3)),
    "sinkhorn": lambda: rv.LinearRVSML(measure=rv.Sinkhorn()),
    "baseline": lambda: LinearBaseline(method=RVML()),
    "deep": small_deep,
    "temporal": small_temporal,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
}


def tracks(seed, origins=(MUNICH,), scale=1e-5):
    xs, labels = labelled_sequences(seed)
    return [origins[i % len(origins)] + scale * np.float64(x) for i, x in enumerate(xs)], labels


def fitted(model, train):
    return fit(model, toy_data(train=train, test=None), 2)


def input_type():
    return onnxruntime.InferenceSession("model.onnx").get_inputs()[0].type


def run(xs):
    session = onnxruntime.InferenceSession("model.onnx")
    dtype = np.float64 if input_type() == "tensor(double)" else np.float32
    return np.stack([session.run(["scores"], {"frames": x.astype(dtype)})[0] for x in xs])


def assert_agrees(model, queries):
    labels = np.take(model.classes, run(queries).argmax(1))
    assert labels.tolist() == model.predict(queries).tolist()


@pytest.mark.parametrize("kind", MODELS)
def test_gps_positions_get_a_float64_input_and_the_models_answers(kind):
    model, queries = fitted(MODELS[kind](), tracks(0)), tracks(1)[0]
    model.export("model.onnx", xs=tracks(0)[0][:3], prototypes=8)
    assert input_type() == "tensor(double)"
    nearest = model.nearest(queries, 1)[0][:, 0]
    for changed in (False, True):
        if changed:
            model.enroll([x[::-1].copy() for x in tracks(2)[0][:3]], "new")
        model.export("model.onnx", recordings=True)
        assert_agrees(model, queries)
        if model.k == 1 and kind != "rocket":  # the trained classes keep their scores
            found = -run(queries)[:, :3].max(1)
            assert_allclose(found, nearest, rtol=5e-3)


@pytest.mark.parametrize("recordings", [False, True])
def test_tracks_in_several_cities_stay_apart_within_each(recordings):
    cities = (MUNICH, np.array([52.52, 13.405, 520.0]))
    train, (queries, labels) = tracks(0, cities), tracks(1, cities)
    for x in train[0] + queries:
        x[:, 2] = 520
    fitted(rv.PlainDistance(), train).export("model.onnx", recordings=recordings)
    assert np.take(["a", "b", "c"], run(queries).argmax(1)).tolist() == labels


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_rocket])
def test_a_model_without_a_gallery_knows_that_it_needs_float64(make):
    fitted(make(keep_gallery=False), tracks(0)).save("model.ckpt")
    (model := rv.load("model.ckpt")).export("model.onnx")
    assert input_type() == "tensor(double)"
    assert_agrees(model, tracks(1)[0])


@pytest.mark.filterwarnings("ignore:.*far from this feature")
def test_outliers_among_positions_are_tamed_in_float64():
    train, queries = tracks(0), tracks(1)[0]
    train[0][0][0, 0] = -9999
    model = fitted(rv.LinearRVSML(), train)
    for query, value in zip(queries, (0, -9999, 3e38, 1e300, 48.2), strict=False):
        query[2, 0] = value
    model.export("model.onnx", recordings=True)
    assert_allclose(-run(queries).max(1), model.nearest(queries, 1)[0][:, 0], rtol=1e-4)


def with_feature(values):
    xs, labels = tracks(0, [0], 1)
    return [np.c_[x, values(x)] for x in xs], labels


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        (tracks(0, [0], np.pi), "float"),
        (tracks(0, [1013.25], np.pi), "float"),
        (tracks(0, [0], 1e-9), "float"),
        (with_feature(lambda x: np.full(len(x), 0.1)), "float"),
        (with_feature(lambda x: 8e6 + x[:, 2].round()), "float"),  # integers that float32 holds
        (with_feature(lambda x: 1.7e9 + np.arange(len(x))), "double"),  # seconds since 1970
        (with_feature(lambda x: np.full(len(x), 48.137 + 1e-5 * x[0, 0])), "double"),
        (tracks(0, [0], 1e60), "double"),
    ],
)
def test_the_input_is_float32_unless_a_feature_would_suffer(train, expected):
    model = fitted(rv.LinearRVSML(), train)
    model.export("model.onnx", recordings=True)
    assert input_type() == f"tensor({expected})"
    assert_agrees(model, train[0])


def test_float64_queries_are_not_rounded_for_a_model_of_float32():
    xs, labels = tracks(0)
    model = fitted(rv.LinearRVSML(), ([np.float32(x) for x in xs], labels))
    queries = tracks(1)[0]
    model.export("model.onnx", xs=queries, recordings=True)
    assert_allclose(-run(queries).max(1), model.nearest(queries, 1)[0][:, 0], rtol=1e-4)


def test_labels_that_rounding_decides_are_refused():
    """In float32, the far class leaves no digits for the difference between the near ones."""
    xs, labels = labelled_sequences(0)
    xs = [x[:, :2] + np.float32(1e4) * (label != "a") for x, label in zip(xs, labels, strict=True)]
    far = [np.float32(x[:, :2]) for x in labelled_sequences(1, 30, classes=("a",))[0]]
    model = fitted(rv.PlainDistance(), (xs + far, labels + ["a"] * len(far)))
    with pytest.raises(rv.InputError, match="differ from the model's"):
        model.export("model.onnx", xs=xs, recordings=True)
    assert not Path("model.onnx").exists()
