"""Fill values, padding, transposed arrays and split tables give the right answer, or an error."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from recordings import fitted_stream, recording, small_stream, stream_data
from reference import labelled_sequences
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset
from training import (
    fit,
    score,
    small_ensemble,
    small_pyramid,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml.data import FileDataModule, JapaneseVowels
from lightning_rvsml.estimators import RVSMLClassifier

pytestmark = pytest.mark.filterwarnings("ignore:.*far from this feature")
STORED = Path(__file__).parents[1] / "checkpoints"
(XS, LABELS), (QUERIES, TRUTH) = labelled_sequences(0), labelled_sequences(1)


def ensemble():
    plain = rv.PlainDistance(normalize="standardize")
    return small_ensemble(members=[small_pyramid(), small_rocket(), plain])


MODELS = [rv.LinearRVSML, small_rocket, small_temporal, ensemble]


def with_value(xs, value, feature=0):
    xs = [x.copy() for x in xs]
    for x in xs:
        x[len(x) // 2, feature] = value
    return xs


@pytest.mark.parametrize(("kind", "least"), [(rv.LinearRVSML, 0.94), (rv.RocketRVSML, 0.97)])
@pytest.mark.slow
def test_a_fill_value_in_each_query_costs_little_on_japanese_vowels(kind, least):
    model = fit(kind(), data := JapaneseVowels(val_fraction=0), 10)
    test = data.splits["test"]
    queries = with_value([x.numpy() for x in test.sequences()], -9999)
    assert np.mean(model.predict(queries) == np.array(test.classes)[test.labels]) > least


@pytest.mark.parametrize("value", [-9999, 65535, 3e38, -500])
@pytest.mark.parametrize("make", MODELS)
def test_an_outlier_that_training_lacked_counts_as_the_nearest_usual_value(make, value):
    model, column = fit(make()), np.concatenate(XS)[:, 0]
    expected = model.nearest(with_value(QUERIES, column.max() if value > 0 else column.min()))
    model.save("model.ckpt")
    for one in (model, rv.load("model.ckpt"), pickle.loads(pickle.dumps(model))):
        assert_allclose(one.nearest(with_value(QUERIES, value))[0], expected[0], rtol=1e-4)


@pytest.mark.parametrize("value", [-9999, 3e38])
def test_so_does_a_fill_value_in_a_feature_that_never_varied(value):
    train, queries = ([np.c_[x, np.zeros(len(x), "f")] for x in xs] for xs in (XS, QUERIES))
    model = fit(small_rocket(), toy_data(train=(train, LABELS), test=None))
    assert_array_equal(model.nearest(with_value(queries, value, 3))[0], model.nearest(queries)[0])


@pytest.mark.parametrize("name", ["linear-v1", "linear-v2", "rocket-v2"])
def test_so_does_one_given_to_a_stored_model(name):
    model, column = rv.load(STORED / f"{name}.ckpt"), np.concatenate(XS[:6])[:, 0]
    found, expected = (model.nearest(with_value(QUERIES, v))[0] for v in (-9999, column.min()))
    assert_allclose(found, expected, rtol=1e-4)


def test_a_skeleton_model_tames_fill_values_and_leaves_a_distant_body_alone():
    model = fit(small_temporal(encoder=rv.SkeletonEncoder(skeleton=[-1], width=8, depth=1)))
    lowest = np.concatenate(XS)[:, 0].min()
    found, expected = (model.nearest(with_value(QUERIES, v))[0] for v in (-9999, lowest))
    assert_allclose(found, expected, rtol=1e-4)
    assert_allclose(model.encode([QUERIES[0] + 200])[0], model.encode(QUERIES[:1])[0], atol=1e-3)


@pytest.mark.parametrize("make", [rv.LinearRVSML, ensemble])
def test_enrolled_classes_far_beyond_training_are_not_taken_for_outliers(make):
    model = fit(make())
    before = model.nearest(with_value(QUERIES, 100))[0]
    loud = [x + np.float32([level, 0, 0]) for level in (100, 300) for x in QUERIES[:8]]
    model.enroll(loud[0::2], ["loud"] * 4 + ["louder"] * 4).save("model.ckpt")
    for one in (model, rv.load("model.ckpt"), copy.deepcopy(model)):
        assert one.predict(loud[1::2]).tolist() == ["loud"] * 4 + ["louder"] * 4
    model.forget(labels=["loud", "louder"])
    assert_allclose(model.nearest(with_value(QUERIES, 100))[0], before, rtol=1e-4)


def pushed(stream, chunks):
    return [event for chunk in chunks for event in stream.push(chunk)] + stream.finish()


def test_a_huge_value_does_not_stop_an_online_segmenter():
    model, (frames, spans) = fitted_stream(), recording(20)
    frames[3, 0] = 3e38
    events = pushed(model.segment_online(40), np.array_split(frames, 60))
    assert [event.label for event in events] == [label for *_, label in spans]


def test_without_normalising_that_chunk_is_refused_and_the_stream_goes_on():
    model = fit(small_stream(normalize="none"), stream_data()).eval()
    chunks, stream = np.array_split(recording(20)[0], 60), model.segment_online(40)
    with pytest.raises(ValueError, match="is left out"):
        stream.push(np.float32([[3e38, 0]]))
    assert pushed(stream, chunks) == pushed(model.segment_online(40), chunks) != []


def padded(xs, front=False, length=30):
    ends = [(length - len(x), 0) if front else (0, length - len(x)) for x in xs]
    return np.stack([np.pad(x, [end, (0, 0)]) for x, end in zip(xs, ends, strict=True)])


def lengths_of(model):
    return model.gallery.sequences.lengths.tolist()


@pytest.mark.parametrize("front", [False, True])
@pytest.mark.parametrize("form", [np.asarray, list, torch.as_tensor])
def test_zero_padding_is_trimmed_from_training_and_from_queries(form, front):
    clean = RVSMLClassifier("linear", random_state=0).fit(XS, LABELS)
    expected = clean.kneighbors(QUERIES)[0]
    trimmed = RVSMLClassifier("linear", random_state=0).fit(form(padded(XS, front)), LABELS)
    for classifier in (clean, trimmed):
        for queries in (QUERIES, form(padded(QUERIES, front, 40)), padded(QUERIES[:1], front)):
            assert_allclose(classifier.kneighbors(queries)[0], expected[: len(queries)], 1e-5)


def test_zero_padding_is_trimmed_in_files_datamodules_and_transposed_arrays():
    expected = score(fit(small_rocket()))
    np.savez("train.npz", x=padded(XS), y=LABELS)
    np.savez("test.npz", x=padded(QUERIES), y=TRUTH)
    turned = [(padded(xs).swapaxes(1, 2), y) for xs, y in ((XS, LABELS), (QUERIES, TRUTH))]
    for data in (
        FileDataModule(train="train.npz", test="test.npz"),
        toy_data(train=turned[0], test=turned[1], channels_first=True),
        toy_data(test=(padded(QUERIES), TRUTH)),
    ):
        model = fit(small_rocket(), data)
        assert score(model, data) == expected
        assert data.splits["test"].lengths.tolist() == list(map(len, QUERIES))
    model.save("model.ckpt")
    assert score(rv.load("model.ckpt"), FileDataModule(test="test.npz")) == expected
    classifier = RVSMLClassifier("linear", channels_first=True).fit(*turned[0])
    assert_allclose(classifier.kneighbors(turned[0][0])[0], 0, atol=1e-5)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(XS, LABELS, strict=True)

    def __len__(self):
        return len(XS)


@pytest.mark.parametrize("dataset", [list(Stream()), Stream()], ids=["listed", "streamed"])
def test_zero_padding_is_trimmed_from_a_loaders_batches(dataset):
    def zeros(items):
        xs, labels = zip(*items, strict=True)
        return pad_sequence(list(map(torch.as_tensor, xs)), batch_first=True), labels

    plain, filled = (DataLoader(dataset, 6, collate_fn=collate) for collate in (list, zeros))
    expected, model = fit(small_temporal(), plain), fit(small_temporal(), filled)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    items = list(zip(QUERIES, TRUTH, strict=True))
    plain, filled = (DataLoader(items, 6, collate_fn=collate) for collate in (list, zeros))
    assert score(model, filled) == score(model, plain)
    found = [trainer().predict(model, one)[0]["distances"] for one in (plain, filled)]
    torch.testing.assert_close(*found)


def test_zeros_stay_where_they_belong_to_the_signal_or_the_lengths_are_given():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5, (24, 20, 1)).astype(float)
    pulses = np.stack([np.roll(np.r_[1.0, 2, 1, [0] * 17], 2 + i % 9)[:, None] for i in range(24)])
    traffic = rng.poisson(3.5, (24, 20, 1)).astype(float)  # with a few zeros, by chance
    traffic[0, -2:] = 0
    stated = [(padded(XS), [30] * 24), rv.Sequences(padded(XS))]
    for xs, length in zip([counts, pulses, traffic, *stated], [20, 20, 20, 30, 30], strict=True):
        classifier = RVSMLClassifier("rocket").fit(xs, LABELS)
        assert lengths_of(classifier.model_) == [length] * 24
        queries = padded(XS) if length == 30 else xs
        assert_allclose(classifier.kneighbors(queries)[0], 0, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 40), (3, 40), (12, 20)])
def test_aeons_arrays_are_refused_until_their_layout_is_stated(shape):
    xs = np.random.default_rng(0).normal(size=(24, *shape)).cumsum(2)
    np.savez("train.npz", x=xs, y=LABELS)
    loader = DataLoader(list(zip(xs, LABELS, strict=True)), 6)
    for i, (x, label) in enumerate(zip(xs, LABELS, strict=True)):
        Path("folder", label).mkdir(parents=True, exist_ok=True)
        np.save(f"folder/{label}/{i}.npy", x)
    files = [FileDataModule(train=name) for name in ("train.npz", "folder")]
    for data in (toy_data(train=(list(xs), LABELS)), *files, loader):
        with pytest.raises(ValueError, match=r"looks like \(sequences, channels, frames\)"):
            fit(rv.PlainDistance(), data)
    with pytest.raises(ValueError, match="channels_first=True"):
        RVSMLClassifier("linear").fit(xs, LABELS)
    for first in (False, True):
        fitted = RVSMLClassifier("rocket", channels_first=first).fit(xs, LABELS)
        assert fitted.n_features_in_ == shape[not first]


def long_table(seed=0):
    """Each sequence stays near a point of its own, and its label is random."""
    rng = np.random.default_rng(seed)
    ids = np.arange(40).repeat(12)
    values = rng.normal(size=(40, 3))[ids] + 0.01 * rng.normal(size=(len(ids), 3))
    table = pd.DataFrame(values, columns=list("xyz"))
    return table.assign(id=ids, label=rng.integers(2, size=40)[ids])


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True, random_state=0)])
def test_folds_of_a_long_table_are_refused_with_a_form_that_works(cv):
    table, classifier = long_table(), RVSMLClassifier("linear", max_epochs=1)
    with pytest.raises(ValueError, match="split X by rows") as refusal:
        cross_val_score(classifier, table.drop(columns="label"), table["label"], cv=cv)
    with pytest.raises(ValueError, match="split X by rows"):
        GridSearchCV(make_pipeline(classifier), {}, cv=cv).fit(table)
    advice = str(refusal.value).rpartition("each sequence: ")[2].strip().removesuffix(".")
    exec(advice.replace(" and y", "; y"), names := {"table": table})
    assert cross_val_score(classifier, names["X"], names["y"], cv=cv).mean() < 0.7


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_score_on_other_rows_of_the_training_sequences_is_refused(shuffle):
    table = long_table()
    train, test = train_test_split(table, test_size=0.31, shuffle=shuffle, random_state=0)
    classifier = RVSMLClassifier("linear", max_epochs=1).fit(train, train["label"])
    for labels in (test["label"], None):
        with pytest.raises(ValueError, match="rows of the same sequences"):
            classifier.score(test, labels)
    classifier.fit(table[table["id"] < 30], None)
    for other in (table[table["id"] >= 30], long_table(1)):  # the second counts from 0 again
        assert classifier.score(other, other["label"]) < 0.9


def with_power_cuts():
    """Windows of one length, of which those of a further class end in real zeros."""
    rng = np.random.default_rng(0)
    labels = ["on", "cut", "low"] * 10
    xs = rng.normal(3, 0.1, (30, 20, 2)) - (np.array(labels) == "low")[:, None, None]
    for x in xs[1::3]:
        x[rng.integers(15, 20) :] = 0
    return xs, labels


def test_zeros_that_only_some_classes_have_are_refused_until_their_meaning_is_stated():
    xs, labels = with_power_cuts()
    np.savez("train.npz", x=xs, y=labels)
    with pytest.raises(ValueError, match=r"only sequences of \['cut'\].*zero_padding"):
        fit(rv.PlainDistance(), FileDataModule(train="train.npz"))
    with pytest.raises(ValueError, match="zero_padding"):
        RVSMLClassifier("linear").fit(xs, labels)
    for stated in (False, True):
        data = FileDataModule(train="train.npz", zero_padding=stated)
        classifier = RVSMLClassifier("linear", zero_padding=stated).fit(xs, labels)
        for model in (fit(rv.PlainDistance(), data), classifier.model_):
            assert (min(lengths_of(model)) < 20) == stated
            assert_allclose(model.nearest(xs)[0], 0, atol=1e-5)


def test_stated_lengths_and_enrolled_zeros_keep_a_querys_zeros():
    xs, labels = with_power_cuts()
    model = fit(rv.PlainDistance(), toy_data(train=(xs[::3], labels[::3]), test=None))
    stated = xs[1::3], [20] * 10
    expected = model.nearest(stated)[0]
    assert (expected > 10 * model.nearest(xs[1::3])[0]).all()
    loader = DataLoader(list(zip(xs[1::3], ["on"] * 10, [20] * 10, strict=True)), 10)
    for data in (rv.SequenceDataModule(test=(stated, ["on"] * 10)), loader):
        assert_allclose(trainer().predict(model, data)[0]["distances"][:, :1], expected, 1e-5)
        score(model, data)
        assert_allclose(model.last_evaluation.distances[:, :1], expected, 1e-5)
    assert model.enroll(stated, "cut").predict(xs[1::3]).tolist() == ["cut"] * 10
    assert_allclose(model.nearest(xs[1::3])[0], 0, atol=1e-5)


def test_padding_is_found_beside_a_stray_zero_and_with_two_lengths():
    xs = [x.copy() for x in XS]
    xs[0][:2] = 0
    two = [padded([x], False, 30 + 10 * (i % 2))[0] for i, x in enumerate(xs)]
    model = fit(rv.PlainDistance(), toy_data(train=(two, LABELS)))
    assert lengths_of(model) == list(map(len, XS))
    xs[1][-1] = 0
    model = fit(rv.PlainDistance(), toy_data(train=(xs, LABELS)))
    assert_allclose(model.nearest(padded(QUERIES))[0], model.nearest(QUERIES)[0], 1e-5)
