"""The estimator, a Trainer and the command make the same model of the same data."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from training import fit

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.estimators import RVSMLClassifier

pytestmark = pytest.mark.filterwarnings("ignore:The threshold rests on only")
MODELS = {"rocket": rv.RocketRVSML, "linear": rv.LinearRVSML, "ensemble": rv.EnsembleRVSML}


def speakers(seed, count):
    """Each adds an offset of their own, so that a stranger lies further away than a known one."""
    xs, labels = labelled_sequences(seed, 2 * count)
    groups = [f"s{seed}{i // 6}" for i in range(len(xs))]
    offsets = np.random.default_rng(seed).normal(0, 0.7, (count, 3))
    return [(x + offsets[i // 6]).round(3) for i, x in enumerate(xs)], labels, groups


def as_table(xs, labels, groups):
    parts = (pd.DataFrame(x, columns=list("xyz")) for x in xs)
    return pd.concat(p.assign(id=i, label=labels[i], group=groups[i]) for i, p in enumerate(parts))


def command(*args):
    before = set(Path("runs").glob("*"))
    main([*args, "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"])
    [folder] = set(Path("runs").iterdir()) - before
    return folder


XS, LABELS, GROUPS = speakers(0, 4)
NOISE = list(np.random.default_rng(2).normal(0, 3, (6, 12, 3)).round(3))
QUERIES = speakers(1, 2)[0] + NOISE


@pytest.mark.parametrize("name", MODELS)
def test_all_three_give_the_same_splits_predictions_and_rejections(name):
    table, epochs = as_table(XS, LABELS, GROUPS), None if name == "rocket" else 3
    table.to_csv("train.csv", index=False)
    as_table(QUERIES, ["a"] * 18, ["new"] * 18).to_csv("new.csv", index=False)
    classifiers = [
        RVSMLClassifier(name, max_epochs=epochs, random_state=0).fit(*given)
        for given in ((XS, LABELS, GROUPS), (table, None))
    ]
    data = rv.SequenceDataModule(train=(XS, LABELS), groups=GROUPS, val_fraction=0)
    trained = fit(MODELS[name](), data, 3)
    options = [
        f"--model={MODELS[name].__name__}",
        "--data.train=train.csv",
        "--data.val_fraction=0",
    ]
    folder = command("fit", *options, "--trainer.max_epochs=3")

    expected = trained.predict(QUERIES, reject=0.1)
    assert 0 < np.mean(expected == "?") < 1
    for model in (*(one.model_ for one in classifiers), rv.load(folder)):
        assert model.gallery.sequences.groups.tolist() == GROUPS
        assert model.calibration == trained.calibration  # from the ensemble's held-out group
        assert getattr(model, "member_weights", 1) == getattr(trained, "member_weights", 1)
    for one in (*classifiers, rv.load(folder)):
        assert_array_equal(one.predict(QUERIES, reject=0.1), expected)
        assert_allclose(one.predict_proba(QUERIES), trained.predict_proba(QUERIES), atol=1e-6)
    written = command("predict", f"--ckpt_path={folder}", "--data.predict=new.csv", "--reject=0.1")
    assert pd.read_csv(written / "predictions.csv")["label"].tolist() == expected.tolist()


def test_groups_widen_the_threshold_for_new_people():
    """The closed form hardly notices these offsets. test_strangers.py tries it on accents."""
    fits = (RVSMLClassifier("linear", random_state=0).fit(XS, LABELS, g) for g in (GROUPS, None))
    thresholds = [one.model_.as_predictor().threshold(0.1) for one in fits]
    assert thresholds[0] > 1.2 * thresholds[1]


def test_a_trainer_and_the_command_hold_out_and_fold_the_same_groups():
    as_table(XS, LABELS, GROUPS).to_csv("train.csv", index=False)
    options = ["--model=LinearRVSML", "--data.train=train.csv", "--trainer.max_epochs=3"]
    folder = command("run", *options, "--data.val_fraction=0.25", "--folds=2", "--figures=false")
    data = rv.SequenceDataModule(train=(XS, LABELS), groups=GROUPS, val_fraction=0.25)
    held = fit(rv.LinearRVSML(), data).gallery.held_out
    assert rv.load(folder).gallery.held_out.equal(held)
    assert set(np.array(GROUPS)[held]).isdisjoint(np.array(GROUPS)[~held])
    metrics = json.loads((folder / "metrics.json").read_text())
    for fold in range(2):
        data.use_fold(fold, 2)
        [scores] = (model := fit(rv.LinearRVSML(), data)).trainer.test(model, data, verbose=False)
        assert scores["test/map"] == pytest.approx(metrics[f"cv/map_fold{fold}"])


@pytest.mark.parametrize("options", [{}, {"n_neighbors": 3}, {"search": "exact"}])
def test_a_saved_or_pickled_estimator_decides_as_it_did(options):
    shuffled = np.random.default_rng(0).permutation(LABELS)
    classifier = RVSMLClassifier(random_state=0, **options).fit(XS, shuffled)
    assert isinstance(classifier.model_, rv.RocketRVSML)
    classifier.save("model.ckpt")
    for one in (rv.load("model.ckpt"), pickle.loads(pickle.dumps(classifier))):
        assert_array_equal(one.predict_proba(QUERIES), classifier.predict_proba(QUERIES))


@pytest.mark.parametrize(
    ("encoder", "option", "able"),
    [
        ("rocket", {"measure": "opw"}, "'linear' or 'mlp' or 'temporal' or 'ensemble'"),
        ("rocket", {"measure": rv.DTW(window=2)}, "'linear'"),
        ("rocket", {"virtual": rv.Barycenter()}, "'linear'"),
        ("rocket", {"length": 2}, "'linear'"),
        ("rocket", {"max_epochs": 2}, "'linear'"),
        ("rocket", {"batch_size": 2}, "'linear'"),
        ("linear", {"lr": 0.1}, "'mlp'"),
        ("ensemble", {"beta": 0.1}, "'rocket' or 'linear'"),
        (rv.MLPEncoder(), {"beta": 0.1}, "'rocket' or 'linear'"),
    ],
)
def test_an_option_that_the_model_cannot_use_is_refused_with_one_that_can(encoder, option, able):
    with pytest.raises(ValueError, match=f"cannot use {next(iter(option))}.*encoder={able}"):
        RVSMLClassifier(encoder, **option).fit(XS, LABELS)


def test_the_default_estimator_learns_from_one_feature_and_exports():
    import onnxruntime

    rng, steps = np.random.default_rng(0), np.arange(60)
    xs = np.array([np.sin(steps * (0.5 + i % 2 / 4) + rng.uniform(0, 7)) for i in range(40)])
    xs, labels = (xs + rng.normal(0, 0.3, xs.shape))[:, None], np.arange(40) % 2
    classifier = RVSMLClassifier(channels_first=True, random_state=0).fit(xs[:20], labels[:20])
    assert classifier.score(xs[20:], labels[20:]) == 1
    assert classifier.export("model.onnx", xs=xs[20:])["agreement"] == 1
    session = onnxruntime.InferenceSession("model.onnx")
    found = [session.run(None, {"frames": np.float32(x.T)})[0].argmax() for x in xs[20:]]
    assert found == labels[20:].tolist()
