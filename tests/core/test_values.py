"""No value and no label changes without a word."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from training import fit, score, small_rocket, small_temporal, toy_data

import lightning_rvsml as rv
from lightning_rvsml.baselines import LinearBaseline
from lightning_rvsml.core.outliers import outliers, usual_range
from lightning_rvsml.data import FileDataModule, JapaneseVowels, read
from lightning_rvsml.estimators import RVSMLClassifier

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml")
XS, LABELS = labelled_sequences(0)


def vowels():
    (data := JapaneseVowels(val_fraction=0)).setup()
    parts = (data.splits[name] for name in ("train", "test"))
    return [([x.numpy().copy() for x in part.sequences()], part.labels.tolist()) for part in parts]


@pytest.mark.parametrize("value", [-9999, 9.97e36])
@pytest.mark.parametrize("make", [rv.LinearRVSML, small_temporal, small_rocket])
@pytest.mark.parametrize("features", [slice(3, 4), slice(3, None)])
@pytest.mark.slow
def test_one_wild_frame_is_named_and_does_not_ruin_the_model(value, make, features):
    train, test = vowels()
    clean = fit(make(), toy_data(train=train, test=None))
    train[0][17][4, features] = value
    with pytest.warns(UserWarning, match="train, sequence 17, frame 4, feature 3 is"):
        model = fit(make(), toy_data(train=train, test=None))
    assert_allclose(model.embedder.normalizer.scale, clean.embedder.normalizer.scale, rtol=0.01)
    model.trainer.save_checkpoint("model.ckpt")
    found, expected = (
        np.mean(m.predict(test[0]) == test[1]) for m in (rv.load("model.ckpt"), clean)
    )
    assert found > expected - 0.02
    with pytest.warns(UserWarning, match="xs, sequence 1, frame 0, feature 0 is -999"):
        clean.predict([test[0][0], np.full((3, 12), -999.0)])


def test_fill_values_count_as_outliers_however_many_but_heavy_tails_do_not():
    rng = np.random.default_rng(0)
    bursts = rng.normal(size=5000) * np.where(rng.random(5000) < 0.01, 100, 1)
    filled = np.where(rng.random(5000) < 0.3, -9999, rng.normal(size=5000) * 300)
    frames = torch.tensor(
        np.c_[bursts, rng.lognormal(0, 2, 5000), rng.random(5000) < 0.001, filled]
    )
    assert_array_equal(outliers(frames, usual_range(frames)), frames == -9999)


def test_emptied_fill_values_are_interpolated():
    xs = [x.copy() for x in XS]
    xs[2][1, 0] = -9999
    np.savez("a.npz", *xs, y=LABELS)
    with pytest.warns(UserWarning, match=r"'arr_2', frame 1, feature 0.*interpolate=True"):
        fit(rv.LinearRVSML(), FileDataModule(train="a.npz"))
    np.savez("a.npz", *(np.where(x == -9999, np.nan, x) for x in xs), y=LABELS)
    assert read("a.npz", interpolate=True)[0][2][1, 0] == pytest.approx(xs[2][[0, 2], 0].mean())


@pytest.mark.parametrize("hold", [np.array, torch.tensor, list, lambda v: np.array(v, np.uint32)])
def test_large_integers_keep_their_differences(hold):
    assert rv.DTW().distance(hold([10**9]), hold([10**9 + 2])) == 4


def test_integers_that_nothing_holds_are_pointed_out():
    with pytest.warns(UserWarning, match="Subtract an offset"):
        rv.DTW().distance([2**60], [2**60 + 2])
    pd.DataFrame({"x": [2**60 + 2, 2**60]}).to_csv("a.csv")
    with (
        pytest.warns(UserWarning, match="like a clock"),  # as large as a timestamp
        pytest.warns(UserWarning, match=r"column 'x'.*Subtract an offset"),
    ):
        read("a.csv")


def test_masked_values_are_missing():
    x = np.ma.masked_equal([[1, 2], [-1, 4], [-1, -1]], -1)
    for given in ([x], [list(x)], x[None]):
        with pytest.raises(rv.InputError, match="NaN at frame 1, feature 0"):
            rv.Sequences(given)
    assert rv.Sequences(x[None, ::2]).frames.tolist() == [[1, 2]]


@pytest.mark.parametrize("scale", [1e-170, 1e160])
@pytest.mark.parametrize("normalize", ["standardize", "rescale"])
@pytest.mark.parametrize("make", [rv.LinearRVSML, rv.PlainDistance, small_temporal, small_rocket])
def test_extreme_scales_give_the_same_model_or_a_message(make, normalize, scale):
    def distances(factor, normalize):
        xs = [x.astype(np.float64) * factor for x in XS]
        model = fit(make(normalize=normalize), toy_data(train=(xs, LABELS), test=None), 1)
        return model.nearest(xs, 3)[0]

    assert_allclose(distances(scale, normalize), distances(1, normalize), rtol=1e-3, atol=1e-6)
    with pytest.raises(rv.InputError, match="normalize='standardize'"):
        distances(scale, "center")


@pytest.mark.parametrize("trained", [[0.0, 1.0], [0, 1], ["0.0", "1.0"], ["0", "1"]], ids=repr)
@pytest.mark.parametrize("tested", [[0.0, 1.0], [0, 1], ["0.0", "1"]], ids=repr)
def test_equal_labels_in_another_spelling_are_the_same(trained, tested):
    train, test = (labelled_sequences(0, classes=classes) for classes in (trained, tested))
    model = fit(rv.PlainDistance(), data := toy_data(train=train, test=test))
    np.savez("a.npz", *test[0], y=test[1])
    for one in (data, rv.SequenceDataModule(test=test), FileDataModule(test="a.npz")):
        assert score(model, one)["test/accuracy"] == 1


@pytest.mark.parametrize("classes", [("Walk", "walk"), ("sit down", "sit_down"), ("0.5", "0.50")])
def test_labels_that_look_alike_are_pointed_out(classes):
    with pytest.warns(UserWarning, match="taken as two classes"):
        toy_data(train=labelled_sequences(0, classes=classes), test=None).setup()


def test_huge_labels_stay_apart():
    classes = np.array([2**63 + 1, 2**63 + 2, 5], np.uint64)
    xs, labels = labelled_sequences(0, classes=classes)
    classifier = RVSMLClassifier("linear").fit(xs, np.array(labels))
    assert classifier.predict(xs).tolist() == classes.tolist() * 8


@pytest.mark.parametrize(
    "shape", [lambda y: np.array(y)[:, None], pd.DataFrame, lambda y: [[v] for v in y]]
)
def test_labels_may_be_a_column(shape):
    assert RVSMLClassifier("linear").fit(XS, shape(LABELS)).predict(XS).tolist() == LABELS


def test_other_shapes_get_a_remedy_that_works():
    one_hot, joints = pd.get_dummies(LABELS), np.random.default_rng(0).normal(size=(24, 9, 3, 2))
    with pytest.raises(rv.InputError, match=r"one-hot.*argmax"):
        RVSMLClassifier("linear").fit(XS, one_hot)
    assert RVSMLClassifier("linear").fit(XS, np.argmax(one_hot, axis=1)).classes_.tolist() == [
        0,
        1,
        2,
    ]
    measured = np.linspace(0.1, 2.9, 24)
    with pytest.raises(rv.InputError, match=r"measurements.*digitize"):
        RVSMLClassifier("linear").fit(XS, measured)
    assert len(RVSMLClassifier("linear").fit(XS, np.digitize(measured, [1, 2])).classes_) == 3
    for given, remedy in ((joints, r"\(24, 9, -1\)"), (list(joints), r"\(9, -1\)")):
        with pytest.raises(rv.InputError, match=f"reshape{remedy}"):
            RVSMLClassifier("linear").fit(given, LABELS)
    assert RVSMLClassifier("linear").fit(joints.reshape(24, 9, -1), LABELS).n_features_in_ == 6


def test_aeons_arrays_are_refused_and_can_be_taken():
    datasets = pytest.importorskip("aeon.datasets")
    train, test = (datasets.load_basic_motions(split=split) for split in ("train", "test"))
    for make in (
        lambda: RVSMLClassifier("linear").fit(*train),
        toy_data(train=train, test=None).setup,
    ):
        with pytest.raises(rv.InputError, match=r"100 features.*channels_first=True"):
            make()
    toy_data(train=train, test=None, channels_first=False).setup()
    expected = RVSMLClassifier("linear").fit(train[0].swapaxes(1, 2), train[1])
    classifier = RVSMLClassifier("linear", channels_first=True).fit(*train)
    assert_array_equal(
        classifier.kneighbors(list(test[0])), expected.kneighbors(test[0].swapaxes(1, 2))
    )
    data = toy_data(train=train, test=test, channels_first=True)
    assert score(fit(rv.LinearRVSML(), data), data)["test/accuracy"] > 0.9


def test_smooth_sequences_of_many_features_raise_no_doubt():
    rng = np.random.default_rng(0)
    poses = rng.normal(size=(6, 1, 150)) + rng.normal(size=(6, 20, 150)).cumsum(1) / 10
    assert RVSMLClassifier("linear").fit(poses, [0, 1] * 3).n_features_in_ == 150


@pytest.mark.parametrize("make", [rv.LinearRVSML, LinearBaseline])
def test_a_linear_model_says_that_one_feature_teaches_it_nothing(make):
    data = toy_data(train=([x[:, :1] for x in XS], LABELS), test=None)
    with pytest.warns(UserWarning, match=r"[Oo]ne feature.*TemporalRVSML"):
        fit(make(), data)
    fit(small_temporal(), data, 1)


def test_a_test_says_when_it_searches_another_gallery_than_predict():
    model = fit(rv.LinearRVSML(), toy_data(train=labelled_sequences(0, classes="ab"), test=None))
    with pytest.warns(UserWarning, match=r"DataModule's training set.*24 sequences of 3 classes"):
        score(model, toy_data())
    xs, labels = labelled_sequences(1)
    with pytest.warns(UserWarning, match=r"none of \['c'\]"):
        found = score(model, toy_data(train=None))["test/accuracy"]
    assert found == pytest.approx(np.mean(model.predict(xs) == labels))


def test_far_values_that_many_sequences_have_are_events():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    xs = rng.normal(size=(60, 100, 3)) * 0.02
    xs[labels == 1, rng.integers(100, size=30), 0] = rng.uniform(2, 4, 30)
    classifier = RVSMLClassifier("linear").fit(xs[:40], labels[:40])
    assert_allclose(classifier.model_.embedder.normalizer.scale, xs[:40].std((0, 1)))
    assert classifier.score(xs[40:], labels[40:]) > 0.9


@pytest.mark.parametrize(("levels", "value"), [(5, -9999), (2, 9.97e36)])
def test_a_fill_value_among_few_levels_is_found(levels, value):
    xs = [np.c_[x, np.arange(len(x)) % levels] for x in XS]
    xs[3][2, 3] = value
    with pytest.warns(UserWarning, match="sequence 3, frame 2, feature 3"):
        assert RVSMLClassifier("linear").fit(xs, LABELS).model_.embedder.normalizer.scale[3] < 2
