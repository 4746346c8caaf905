"""Attempts to read recordings back from the constants of an exported file."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from reference import dtw, labelled_sequences
from training import fit, small_deep, small_ensemble, small_rocket, small_temporal, toy_data

import lightning_rvsml as rv
from lightning_rvsml.baselines import RVML, LinearBaseline

pytestmark = pytest.mark.filterwarnings("ignore:The file agrees with predict")

MODELS = {
    "plain": rv.PlainDistance,
    "opw": lambda: rv.PlainDistance(measure=rv.OPW(max_iter=3), normalize="standardize"),
    "linear": rv.LinearRVSML,
    "baseline": lambda: LinearBaseline(method=RVML()),
    "deep": small_deep,
    "temporal": small_temporal,
    "ensemble": lambda: rv.EnsembleRVSML(members=[rv.LinearRVSML(), rv.PlainDistance()]),
}
XS, LABELS = labelled_sequences(0)
NEW = labelled_sequences(2, 3, classes=("new",))[0]


def fitted(model, xs=XS, labels=LABELS):
    return fit(model, toy_data(train=(xs, labels), test=None), 2)


def stored(path="model.onnx"):
    """Undo the layout of each set of prototypes, [-2 (x - centre), its squared norm, 1]."""
    graph = onnx.load(path).graph
    named = {one.name: onnx.numpy_helper.to_array(one) for one in graph.initializer}
    subtracted = {node.input[1] for node in graph.node if node.op_type == "Sub"}
    centers, found = [], []
    for name, array in named.items():
        centers += [array] * (name in subtracted)
        for table in (array, array.transpose(2, 0, 1)) if array.ndim == 3 else ():
            frames = table[..., :-2] / -2
            laid_out = table.shape[2] > 2 and (table[..., -1] == 1).all()
            if laid_out and np.allclose(table[..., -2], np.square(frames).sum(2), 1e-3):
                center = next(one for one in centers[::-1] if one.shape == frames.shape[2:])
                lengths = [np.flatnonzero(one.any(1)).max(initial=0) + 1 for one in frames]
                found.append([one[:n] + center for one, n in zip(frames, lengths, strict=True)])
    assert found, "the layout has changed"
    return found


def first_view():
    """Give its prototypes of the trained classes, and those of the enrolled one."""
    spaces = stored()
    return spaces[0], next(one for one in spaces if len(one) < len(spaces[0]))


def closest(xs, spaces):
    """Find each sequence's least distance to a stored one, up to any affine map of the frames.

    The distance is the share of the variance that is left. An attacker who inverts a projection
    or a normalisation can do no better.
    """

    def left(x, prototype):
        inputs = np.c_[np.float64(prototype), np.ones(len(x))]
        rest = x - inputs @ np.linalg.lstsq(inputs, x, rcond=1e-4)[0]
        return (rest.var(0) / x.var(0)).mean()

    everything = [one for space in spaces for one in space]
    return np.array([min([1, *(left(x, p) for p in everything if len(p) == len(x))]) for x in xs])


def as_searched(model, xs):
    with torch.no_grad():
        encoded = model.as_predictor().embedder.for_search().encode_all(rv.Sequences(xs))
    return [one.numpy() for one in encoded]


def nearest_frame(xs, prototypes):
    """Find how near any frame of `xs` comes to any stored one."""
    return torch.cdist(*(torch.tensor(np.concatenate(s)).double() for s in (xs, prototypes))).min()


@pytest.mark.parametrize("kind", ["plain", "opw", "linear", "ensemble"])
def test_no_affine_map_of_the_file_gives_a_recording(kind):
    model = fitted(MODELS[kind]()).enroll(NEW, "new")
    model.export("model.onnx")
    assert closest(XS + NEW, stored()).min() > 0.02
    model.export("model.onnx", recordings=True)  # shows that the attack works
    assert np.median(closest(XS + NEW, stored())) < 1e-8


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("prototypes", [None, 1])
def test_no_frame_is_stored_as_it_is_encoded(make, prototypes):
    model = fitted(make()).enroll(NEW, "new")
    encoded = as_searched(model, XS + NEW)
    report = model.export("model.onnx", prototypes=prototypes)
    trained, enrolled = first_view()
    assert nearest_frame(encoded, trained + enrolled) > 1e-3
    assert report["prototypes"] == len(trained + enrolled) <= (4 if prototypes else 7)
    model.export("model.onnx", prototypes=prototypes, recordings=True)
    assert max(nearest_frame(encoded, one) for one in first_view()) < 1e-5


def test_a_closed_form_holds_no_sequence_of_an_enrolled_class():
    assert fitted(small_rocket()).enroll(NEW, "new").export("model.onnx")["prototypes"] == 0
    with pytest.raises(AssertionError, match="layout"):
        stored()


def test_each_recording_has_an_equal_share_of_exactly_one_average():
    """Each recording marks a feature of its own, so an average shows who is in it."""
    lengths = [5, 40, 9, 300, 12, 7, 8, 6, 30, 11, 10, 9, 8]
    random, marks = np.random.default_rng(0), np.eye(len(lengths))
    xs = [np.c_[random.normal(size=n), marks[[i] * n]].astype("f") for i, n in enumerate(lengths)]
    labels = [0] * 11 + [1] * 2
    fitted(rv.PlainDistance(), xs, labels).export("model.onnx")
    shares = np.stack([one[0, 1:] for one in stored()[0]])
    members = shares > 1e-6
    assert members.sum(0).tolist() == [1] * len(xs)
    assert (members[:-1].sum(1) >= 3).all() and members[-1].tolist() == [False] * 11 + [True] * 2
    for prototype, inside in zip(stored()[0], members, strict=True):
        assert_allclose(prototype[:, 1:], [inside / inside.sum()] * len(prototype), atol=1e-6)


def test_every_member_of_an_ensemble_holds_the_encodings_of_the_same_averages():
    """Averages of a network's encodings, or along other alignments, would be more equations."""
    model = fitted(rv.EnsembleRVSML(members=[small_deep(), rv.PlainDistance()], weights=[1, 1]))
    model.export("model.onnx")
    learned, raw = stored()
    assert len(raw) <= len(XS) // 3
    for found, expected in zip(learned, as_searched(model.members[0], raw), strict=True):
        assert_allclose(found, expected, atol=1e-4)


def test_fewer_prototypes_are_among_the_default_ones():
    model = fitted(rv.PlainDistance(), *labelled_sequences(0, 20))
    model.export("all.onnx")
    assert model.export("few.onnx", prototypes=2)["prototypes"] == 6
    [whole], [few] = stored("all.onnx"), stored("few.onnx")
    assert len(whole) <= 18
    assert max(min(dtw(one, other)[0] for other in whole) for one in few) < 1e-9


def copies_of(x):
    noise = np.random.default_rng(0).normal(0, 0.01, x.shape) * x.std(0)
    return [x, x.copy(), x.round(3), x.repeat(2, 0), np.float32(x + noise)]


def test_copies_count_once():
    xs = [copy for x in XS for copy in copies_of(x)]
    report = fitted(rv.PlainDistance(), xs, np.repeat(LABELS, 5)).export("model.onnx")
    assert nearest_frame(XS, stored()[0]) > 0.01
    assert report["prototypes"] <= len(XS) // 3


def test_overlapping_windows_of_a_recording_count_once():
    walks = np.random.default_rng(0).normal(size=(6, 45, 3)).cumsum(1).astype("f")
    xs = [walk[start : start + 40] for walk in walks for start in range(5)]
    assert (
        fitted(rv.PlainDistance(), xs, [0] * 15 + [1] * 15).export("model.onnx")["prototypes"] == 2
    )
    assert nearest_frame(xs, stored()[0]) > 0.01


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_rocket, small_ensemble])
@pytest.mark.parametrize("examples", [NEW[:1], copies_of(NEW[0]), [NEW[0][:1]] * 3])
def test_a_class_of_one_recording_is_refused_by_name(make, examples):
    model = fitted(make()).enroll(examples, "Ada")
    with pytest.raises(rv.InputError, match=r"the class 'Ada'\..*recordings=True"):
        model.export("model.onnx")
    assert not Path("model.onnx").exists()
    held = model.export("model.onnx", recordings=True)["prototypes"]
    assert held == (0 if make is small_rocket else len(XS) + len(examples))


@pytest.mark.filterwarnings("ignore:.*far from this feature")
def test_a_fill_value_stays_out_of_the_averages():
    xs = [x.copy() for x in XS]
    xs[0][:, 0] = 999
    fitted(rv.PlainDistance(normalize="center"), xs).export("model.onnx")
    assert np.abs(np.concatenate(stored()[0])[:, 0]).max() < 3


@pytest.mark.parametrize("virtual", [rv.LargeMargin(), rv.Barycenter(length=8, clusters=8)])
def test_virtual_sequences_that_may_be_recordings_stay_out(virtual):
    xs = [x[:8] for x in XS]
    model = fitted(rv.LinearRVSML(virtual=virtual, keep_gallery=False), xs)
    model.search = "virtual"
    model.export("model.onnx")
    assert closest(xs, stored()).min() > 0.02
    model.save("model.ckpt")
    with pytest.raises(rv.InputError, match=r"keep_gallery=True.*recordings=True"):
        rv.load("model.ckpt").export("model.onnx")
    rv.load("model.ckpt").export("model.onnx", recordings=True)
    assert closest(xs, stored()).min() < 1e-8


def test_virtual_sequences_of_words_need_no_gallery():
    words = dict(zip("abc", np.eye(3, 4), strict=True))
    model = rv.LinearRVSML(virtual=rv.Semantic(), keep_gallery=False)
    fit(model, toy_data(word_vectors=words)).save("model.ckpt")
    assert rv.load("model.ckpt").export("model.onnx", xs=XS)["agreement"] == 1


@pytest.mark.parametrize("change", [np.multiply, np.add])
def test_scaled_or_shifted_copies_are_one_recording(change):
    one = np.random.default_rng(0).normal(size=(20, 3))
    model = fit(rv.PlainDistance()).enroll([change(one, by) for by in (0.8, 1.0, 1.2)], "new")
    with pytest.raises(ValueError, match=r"only one recording.*'new'"):
        model.export("model.onnx")


def test_many_recordings_that_hardly_differ_are_averaged():
    rng = np.random.default_rng(0)
    states = [np.eye(3)[np.repeat([0, 1, 2], rng.integers(3, 9, 3))] for _ in range(12)]
    before = (model := fit(rv.PlainDistance())).export("model.onnx")["prototypes"]
    report = model.enroll(states, "states").export("model.onnx", xs=states)
    assert (report["agreement"], report["prototypes"]) == (1, before + 1)
