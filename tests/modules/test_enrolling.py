"""Adding sequences to a fitted model, taking some out, and saving it."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import dtw, labelled_sequences
from training import (
    fit,
    score,
    small_deep,
    small_ensemble,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml import plots
from lightning_rvsml.baselines import RVML, LinearBaseline
from lightning_rvsml.callbacks import KNNEvaluation
from lightning_rvsml.classifiers import IndRNN
from lightning_rvsml.estimators import RVSMLClassifier

TESTS = Path(__file__).parents[1]
KINDS = {
    "plain": lambda: rv.PlainDistance(normalize="standardize"),
    "linear": rv.LinearRVSML,
    "baseline": lambda: LinearBaseline(method=RVML()),
    "deep": small_deep,
    "temporal": small_temporal,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
    "indrnn": lambda: IndRNN(width=4, depth=1, length=4),
}
TRAIN, LABELS = labelled_sequences(0)
QUERIES, TRUTH = labelled_sequences(1, 2)


def zigzags(seed, count=3):
    """A class that is like no curve of the others."""
    rng = np.random.default_rng(seed)
    shape = np.tile([[2.0, -2, 0], [-2, 2, 0]], (6, 1))
    return [np.float32(shape + rng.normal(0, 0.05, shape.shape)) for _ in range(count)]


def searches(model):
    return [None, "exact", "shortlist"] + ["virtual"] * (model.bank is not None)


def everything(model):
    """All that a user can see of the gallery."""
    queries = QUERIES + zigzags(1)
    labels = [model.predict(queries, search=search).tolist() for search in searches(model)]
    facts = model.classes, model.train_ids.tolist(), model.train_labels.tolist(), labels
    numbers = model.nearest(queries, 3)[0], model.predict_proba(queries), model.novelty(queries)
    return facts, np.concatenate([values.ravel() for values in numbers])


def assert_alike(first, second):
    assert first[0] == second[0]
    assert_allclose(first[1], second[1], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_every_search_sees_the_change_and_a_checkpoint_keeps_it(kind):
    model = fit(KINDS[kind]())
    weights, before = copy.deepcopy([*model.parameters(), *model.buffers()]), everything(model)
    assert model.enroll(zigzags(0), ["aa"] * 3) is model
    model.forget(ids=[0, 2], labels="b")
    assert model.classes == ["a", "aa", "c"]
    assert model.train_ids.tolist() == [i for i in range(3, 24) if LABELS[i] != "b"] + [24, 25, 26]
    for search in searches(model):
        assert model.predict(zigzags(0), search=search).tolist() == ["aa"] * 3
        assert "b" not in model.predict(QUERIES, search=search)
    torch.testing.assert_close([*model.parameters(), *model.buffers()], weights, rtol=0, atol=0)

    model.save("folder/model.ckpt")
    torch.load("folder/model.ckpt", weights_only=True)
    for other in (rv.load("folder"), type(model).load_from_checkpoint("folder/model.ckpt")):
        assert_alike(everything(other), everything(model))
    assert everything(model)[0] != before[0]


@pytest.mark.parametrize("kind", KINDS)
def test_forgetting_what_was_enrolled_restores_the_model(kind):
    model = fit(KINDS[kind]())
    before = everything(model)
    model.enroll(zigzags(0), "new").enroll(QUERIES[:1], "a", ids="mine")
    everything(model.enroll(zigzags(2), ids=["p", "q", "r"], negative=True))
    assert_alike(everything(model.forget(ids=["mine", *"pqr"], labels=["new"])), before)


@pytest.mark.parametrize("seed", range(5))
def test_any_series_of_changes_gives_the_neighbours_of_a_plain_list(seed):
    rng, model = np.random.default_rng(seed), fit(rv.PlainDistance())
    gallery = dict(enumerate(zip(TRAIN, LABELS, strict=True)))
    for step in range(6):
        if rng.random() < 0.6:
            x, label = rng.normal(size=(rng.integers(1, 9), 3)), str(rng.choice(list("abxy")))
            model.enroll([x], [label], [f"step {step}"])
            gallery[f"step {step}"] = x, label
        else:
            gone = [list(gallery)[i] for i in rng.choice(len(gallery), 4, replace=False)]
            model.forget(ids=gone)
            gallery = {id: member for id, member in gallery.items() if id not in gone}
        distances, [[index]] = model.nearest(QUERIES[:1])
        best = min(gallery, key=lambda id: dtw(gallery[id][0], QUERIES[0])[0])
        assert (model.train_ids[index], model.train_labels[index]) == (best, gallery[best][1])
        assert_allclose(distances[0, 0], dtw(gallery[best][0], QUERIES[0])[0], rtol=1e-5)
        assert model.classes == sorted({label for _, label in gallery.values()})


@pytest.mark.parametrize("kind", ["temporal", "ensemble"])
def test_only_the_new_sequences_are_encoded(kind):
    model, seen = fit(KINDS[kind]()), []
    network = model.members[0] if kind == "ensemble" else model
    network.encoder.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    model.predict(QUERIES[:1])
    assert sum(seen) == len(TRAIN) + 1
    seen.clear()
    model.enroll(zigzags(0), "new").forget(labels="a").predict(QUERIES[:1])
    assert seen == [3, 1]


def test_with_a_new_class_an_ensemble_compares_inner_frames_and_the_direction_of_scores():
    model = fit(small_ensemble(weights=[2, 1, 0])).enroll(zigzags(0, 1), "new").eval()
    network, rocket, _ = model.members
    blocks = []
    network.encoder.blocks[0].register_forward_hook(lambda *call: blocks.append(call[2].numpy()))
    pairs = [[QUERIES[0]], [TRAIN[0]], zigzags(0, 1)]
    scores = [rocket.encode(one)[0] for one in pairs]
    scores[1] = np.eye(3)[:1]
    for one in pairs:
        network.encode(one)
    inner, scores = (
        [x / np.linalg.norm(x, axis=1)[:, None] for x in xs] for xs in (blocks, scores)
    )
    distances, indices = model.nearest(pairs[0], len(TRAIN) + 1)
    for place, index in ((1, 0), (2, len(TRAIN))):
        frames = dtw(inner[0], inner[place])[0] / (len(inner[0]) + len(inner[place]))
        expected = frames ** (2 / 3) * (dtw(scores[0], scores[place])[0] / 2) ** (1 / 3)
        assert_allclose(distances[indices == index], expected, rtol=1e-3)


@pytest.mark.filterwarnings("error:This searches")
@pytest.mark.parametrize("kind", ["linear", "rocket", "ensemble"])
def test_tests_callbacks_and_pictures_see_the_change(kind):
    test = QUERIES + zigzags(1), TRUTH + ["new"] * 3
    model = fit(KINDS[kind](), data := toy_data(test=test)).enroll(zigzags(0), "new")
    model.forget(labels="b")
    expected = model.predict(test[0])
    assert expected[-3:].tolist() == ["new"] * 3
    for given in (data, toy_data(train=None, test=test)):
        with pytest.warns(UserWarning, match=r"has none of \['b'\]"):
            assert score(model, given)["test/accuracy"] == pytest.approx(
                np.mean(expected == test[1])
            )
    assert "new" in model.last_evaluation.gallery.present_classes()
    assert {"class_distances", "confusion_matrix"} <= set(model.figures(data.split("test")))

    callback = KNNEvaluation()
    with pytest.warns(UserWarning, match="has none of"):
        trainer(callbacks=[callback]).test(model, data, verbose=False)
    assert [callback.classes[i] for i in callback.report.predicted[-3:]] == ["new"] * 3
    assert model.forget(labels="new").last_evaluation is None


def test_a_validation_searches_the_enrolled_sequences_but_not_its_own():
    model = fit(rv.LinearRVSML(), data := toy_data(val_fraction=0.25)).enroll(zigzags(0), "new")
    trainer().validate(model, data, verbose=False)
    assert model.last_evaluation.gallery.ids == [*data.split("train").ids, 24, 25, 26]


def test_a_picture_of_virtual_sequences_says_that_an_enrolled_class_has_none():
    model = fit(rv.LinearRVSML())
    before = plots.virtual_alignment(model, QUERIES[2], "c").get_suptitle()
    model.enroll(zigzags(0), "aa").forget(labels="b")
    assert plots.virtual_alignment(model, QUERIES[2], "c").get_suptitle() == before
    with pytest.raises(rv.InputError, match="no virtual sequence for the enrolled 'aa'"):
        plots.virtual_alignment(model, QUERIES[0], "aa")


@pytest.mark.filterwarnings("ignore:.*far from this feature")
@pytest.mark.parametrize("searched", [False, True])
def test_a_failed_call_changes_nothing(searched):
    model, new = fit(small_deep(normalize="none")), zigzags(0, 2)
    next(model.encoder.parameters()).data *= 100  # so that a huge value overflows
    before = everything(model if searched else copy.deepcopy(model))
    calls = [
        (lambda: model.enroll(new, ["x"]), "2 sequences but 1 labels"),
        (lambda: model.enroll(new, ["x", None]), r"labels\[1\] is None"),
        (lambda: model.enroll([new[0], new[1] * np.nan], "x"), "NaN"),
        (lambda: model.enroll([new[0][:, :2]], "x"), "2 features"),
        (lambda: model.enroll([np.full((4, 3), 1e300)], "x"), "inf"),
        (lambda: model.enroll([np.full((4, 3), 3e38, "f")], "x"), "encoder gave NaN"),
        (lambda: model.enroll([], []), "no sequences"),
        (lambda: model.enroll(new, "x", ids=["p", "3"]), "id 3 would be in the gallery twice"),
        (lambda: model.enroll(new, "x", ids=["p", "p"]), "id 'p' would be"),
        (lambda: model.forget(), "Say what to forget"),
        (lambda: model.forget(ids=[1, 99]), "no id 99"),
        (lambda: model.forget(ids=[1], labels=["a", "x"]), "no label 'x'"),
    ]
    for call, message in calls:
        with pytest.raises(rv.InputError, match=message):
            call()
    assert_alike(everything(model), before)


@pytest.mark.parametrize("kind", ["plain", "rocket", "ensemble"])
def test_a_gallery_can_be_emptied_and_filled_anew(kind):
    model = fit(KINDS[kind]())
    model.predict(QUERIES)
    model.forget(labels=model.classes).save("model.ckpt")
    model = rv.load("model.ckpt")
    assert model.classes == [] == model.train_ids.tolist()
    for search in searches(model):
        with pytest.raises(rv.InputError, match="forgotten all"):
            model.predict(QUERIES, search=search)
    model.enroll([*zigzags(0, 1), QUERIES[0]], [7, 8])
    assert model.predict([*zigzags(1, 1), QUERIES[0]]).tolist() == [7, 8]


def test_labels_keep_their_spelling_and_the_callers_arrays_are_not_kept():
    model = fit(
        rv.PlainDistance(), toy_data(train=labelled_sequences(0, classes=(1, 2)), test=None)
    )
    new = zigzags(0, 2)
    assert model.enroll(new, ["2", 1.0]).classes == [1, 2]
    new[0][:] = 0
    assert model.nearest(zigzags(0, 1))[0] == 0
    with pytest.warns(UserWarning, match="taken as two classes"):
        model.enroll(new, ["Wave", "wave"])


def test_the_labels_of_a_long_table_are_taken_as_in_a_fit():
    new = pd.DataFrame(np.concatenate([zigzags(0)[0], -zigzags(0)[0]]), columns=list("xyz"))
    new = new.assign(id=[101] * 12 + [100] * 12, label=["p"] * 12 + ["q"] * 12)
    fitted = RVSMLClassifier("linear").fit(TRAIN, LABELS)
    for labels in (None, new["label"], new.groupby("id").label.first()):
        estimator = copy.deepcopy(fitted).enroll(new, labels)
        assert estimator.predict(new).tolist() == ["p", "q"]
        assert estimator.forget(ids=torch.tensor(101)).classes_.tolist() == [*"abcq"]
    with pytest.raises(rv.InputError, match="not sorted"):
        fitted.enroll(new, ["p", "q"])


def test_enrolled_sequences_do_not_drown_the_virtual_ones():
    (xs, labels), (queries, truth) = (labelled_sequences(s, 10, "abcde", 0.2) for s in (0, 1))
    model = fit(rv.LinearRVSML(), toy_data(train=(xs, labels), test=None))
    model.enroll(queries[:1], "a").enroll(zigzags(0), "new")
    assert np.mean(model.predict(queries, search="virtual") == truth) > 0.95
    assert_array_equal(model.predict(zigzags(1), search="virtual"), "new")


def test_one_example_is_enough_however_many_neighbours_vote():
    model = fit(rv.LinearRVSML(k=5)).enroll(zigzags(0, 1), "new")
    assert_array_equal(model.predict(zigzags(1)), "new")


def test_forgetting_nothing_changes_nothing():
    model = fit(small_rocket())
    assert model.forget(ids=[]).gallery.enrolled is None


def test_models_without_a_gallery_say_so():
    with pytest.raises(rv.InputError, match="not fitted"):
        rv.LinearRVSML().enroll(zigzags(0), "new")
    with pytest.raises(rv.InputError, match="not fitted"):
        rv.LinearRVSML().save("model.ckpt")
    with pytest.raises(rv.InputError, match="keep_gallery=True"):
        fit(rv.LinearRVSML(keep_gallery=False)).enroll(zigzags(0), "new")


def test_another_fit_says_that_it_undoes_the_changes():
    model = fit(small_deep()).enroll(zigzags(0), "new")
    with pytest.warns(UserWarning, match="undoes enroll and forget"):
        fit(model)
    assert (model.classes, len(model.train_ids)) == (["a", "b", "c"], len(TRAIN))


@pytest.mark.parametrize("path", sorted(TESTS.glob("checkpoints/*-v1.ckpt")), ids=lambda p: p.stem)
def test_checkpoints_of_format_1_can_be_enrolled_into(path):
    rv.load(path).enroll(zigzags(0), "new").save("model.ckpt")
    assert torch.load("model.ckpt")["rvsml"]["format_version"] > 1
    assert_array_equal(rv.load("model.ckpt").predict(zigzags(0)), "new")


def test_saving_a_run_of_format_1_keeps_how_its_files_were_read():
    checkpoint = torch.load(TESTS / "releases/0.1.0/run/model.ckpt")
    checkpoint["FileDataModule"]["label_column"] = "kind"
    torch.save(checkpoint, "old.ckpt")
    rv.load("old.ckpt").save("model.ckpt")
    assert rv.load("model.ckpt").schema.reading["label_column"] == "kind"


@pytest.mark.parametrize("options", [{}, {"search": "virtual"}, {"encoder": "rocket"}])
def test_the_estimator_enrolls_forgets_and_saves(options):
    estimator = RVSMLClassifier(random_state=0, **{"encoder": "linear"} | options).fit(
        TRAIN, LABELS
    )
    assert estimator.enroll(zigzags(0), ["aa"] * 3).forget(labels=["b"]) is estimator
    assert estimator.classes_.tolist() == ["a", "aa", "c"]
    assert estimator.score(zigzags(1), ["aa"] * 3) == 1
    assert estimator.predict_proba(zigzags(1)).argmax(1).tolist() == [1] * 3
    estimator.save("model.ckpt")
    assert rv.load("model.ckpt").classes == ["a", "aa", "c"]
