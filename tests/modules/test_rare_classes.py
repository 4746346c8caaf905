"""Rare classes are found by default, and `class_weight` states another preference."""

import inspect
import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from releases.interface import exports
from training import fit, score, small_deep, small_ensemble, small_temporal, trainer

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.models.migrations import as_facts, facts_of
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.balance import fit_balance, rarity_of
from lightning_rvsml.training.objectives import ridge
from lightning_rvsml.training.objectives.left_out import LandmarkFit

CASE = Path(__file__).parents[1] / "io" / "cases" / "rare_class"
MODELS = {
    "rocket": lambda **options: rv.RocketRVSML(kernels=224, **options),
    "plain": rv.PlainDistance,
    "linear": rv.LinearRVSML,
    "deep": small_deep,
    "temporal": small_temporal,
    "ensemble": small_ensemble,
}


def sequences(sizes, seed, gap=1.5):
    """Noise, in which each class but the first has one feature raised by `gap`."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    xs = rng.normal(size=(len(labels), 12, 4)) + gap * np.eye(5)[labels][:, None, 1:]
    return list(xs.astype(np.float32)), labels


def data_of(sizes=(300, 6), gap=1.5, **options):
    train, test = sequences(sizes, 0, gap), sequences([100] * len(sizes), 1, gap)
    return rv.SequenceDataModule(train=train, test=test, **{"val_fraction": 0} | options)


@cache
def _fitted(name, sizes, gap):
    return pickle.dumps(fit(MODELS[name](), data_of(sizes, gap), 20 if name == "temporal" else 6))


def fitted(name, sizes=(300, 6), gap=1.5):
    return pickle.loads(_fitted(name, sizes, gap)).eval()


def unfavoured(model):
    copy = pickle.loads(pickle.dumps(model))
    copy.calibration = replace(copy.calibration, sizes=None)
    return copy


def recalls(model, classes=2, gap=1.5, **options):
    xs, labels = sequences([100] * classes, 1, gap)
    return (model.predict(xs, **options) == labels).reshape(classes, -1).mean(1)


def test_the_closed_form_finds_six_among_120():
    data = FileDataModule(train=CASE / "train.csv", test=CASE / "test.csv")
    model, test = fit(rv.RocketRVSML(), data), data.splits["test"]
    right = model.predict(test.sequences()) == np.array(test.member_labels())
    common = np.array(test.member_labels()) == "normal"
    assert right[~common].mean() >= 0.6 and right[common].mean() >= 0.9
    assert (
        model.predict_proba(test.sequences())[~common, model.classes.index("normal")].mean() < 0.5
    )


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("name", MODELS)
def test_every_model_finds_more_of_a_rare_class(name, k):
    model, options = fitted(name), {"k": k, "search": "exact" if k > 1 else None}
    before, (common, rare) = recalls(unfavoured(model), **options), recalls(model, **options)
    assert rare >= before[1] + 0.1 and common >= 0.9


def test_a_network_sees_a_rare_class_often_enough_to_learn_it():
    assert recalls(fitted("temporal"))[1] >= 0.4


def test_several_rare_classes_are_found():
    model = fitted("rocket", (150, 150, 5, 10))
    before, after = recalls(unfavoured(model), 4), recalls(model, 4)
    assert (after[2:] >= before[2:] + 0.2).all() and (after[:2] >= 0.85).all()


@pytest.mark.parametrize("name", MODELS)
def test_a_rare_class_that_nothing_sets_apart_does_not_flood(name):
    model = fitted(name, gap=0)
    assert recalls(model, gap=0)[0] >= recalls(unfavoured(model), gap=0)[0] - 0.03


@pytest.mark.parametrize("name", ["rocket", "plain"])
def test_classes_within_a_factor_of_three_are_left_alone(name):
    model, xs = fitted(name, (30, 10)), sequences((20, 20), 1)[0]
    assert_array_equal(model.predict_proba(xs), unfavoured(model).predict_proba(xs))


@pytest.mark.parametrize(
    ("name", "k", "edited"),
    [("rocket", 1, False), ("rocket", 3, True), ("plain", 5, False), ("plain", 1, True)],
)
def test_every_way_of_predicting_agrees(name, k, edited, tmp_path):
    model, data, (xs, labels) = fitted(name), data_of(), sequences((100, 100), 1)
    model.k = k
    if edited:
        model.enroll(*sequences((2, 2), 2)).forget(ids=[0, 1])
    expected = model.predict(xs)
    assert model.as_predictor().rule("exact") is not None
    assert edited or (expected != unfavoured(model).predict(xs)).sum() >= 5
    assert_array_equal(model.predict_proba(xs).argmax(1), expected)
    assert_array_equal(
        np.concatenate([x["labels"] for x in trainer().predict(model, data)]), expected
    )
    assert score(model, data)["test/accuracy"] == pytest.approx((expected == labels).mean())
    model.save(tmp_path / "model.ckpt")
    assert_array_equal(rv.load(tmp_path / "model.ckpt").predict(xs), expected)
    model.export(tmp_path / "model.onnx", recordings=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_array_equal([session.run(None, {"frames": x})[0].argmax() for x in xs], expected)


def test_validation_decides_as_predict_does():
    xs, labels = sequences((100, 100), 1)
    model = fit(MODELS["rocket"](), data_of(val=(xs, labels), val_fraction=None))
    logged = model.trainer.callback_metrics["val/accuracy"]
    assert logged == pytest.approx(recalls(model).mean())
    assert logged > recalls(unfavoured(model)).mean() + 0.05


@pytest.mark.parametrize("name", ["rocket", "ensemble"])
def test_enrolled_examples_of_a_rare_class_do_not_flood(name):
    common, rare = recalls(fitted(name).enroll(*sequences((0, 10), 2)))
    assert common >= 0.95 and rare >= recalls(fitted(name))[1]


def test_a_class_that_is_no_longer_rare_is_not_favoured():
    model, xs = fitted("rocket").forget(ids=range(290)), sequences((50, 50), 1)[0]
    assert_array_equal(model.predict_proba(xs), unfavoured(model).predict_proba(xs))


def test_a_rare_class_takes_no_labels_from_an_enrolled_one():
    model, xs = fitted("plain").enroll(*sequences((0, 0, 5), 2)), sequences((0, 50, 50), 1)[0]
    before, after = unfavoured(model).predict(xs), model.predict(xs)
    assert_array_equal(after == 2, before == 2)
    assert (after == 1).sum() > (before == 1).sum()


def test_a_rare_class_is_among_the_landmarks(monkeypatch):
    monkeypatch.setattr(ridge, "LANDMARKS", 64)
    model = fit(MODELS["rocket"](), data_of((600, 6)))
    assert min(recalls(model)) >= 0.8


def test_left_out_scores_are_those_of_a_regression_without_the_unit():
    points = torch.randn(12, 20, generator=torch.Generator().manual_seed(0)).double()
    labels, units = torch.arange(12) % 2, torch.tensor([0, 1, 0, 2, 2, 2, 3, 4, 0, 5, 5, 6])
    targets, points = torch.eye(2).double()[labels], points - points.mean(0)
    hat = points @ torch.linalg.solve(points.T @ points + 0.5 * torch.eye(20), points.T) + 1 / 12
    solved = LandmarkFit(torch.arange(12), hat @ targets, torch.linalg.cholesky(hat))
    found = solved.left_out(labels, units)
    for unit in units.unique():
        x, y = points[units != unit], targets[units != unit]
        centered = x - x.mean(0)
        weight = torch.linalg.solve(centered.T @ centered + 0.5 * torch.eye(20), centered.T @ y)
        expected = (points[units == unit] - x.mean(0)) @ weight + y.mean(0)
        assert_allclose(found[units == unit], expected, atol=1e-9)


@pytest.mark.parametrize("name", ["rocket", "plain"])
def test_a_rare_class_that_only_its_groups_set_apart_does_not_flood_new_groups(name):
    def recorded(labels, seed):
        rng = np.random.default_rng(seed)
        xs = rng.normal(size=(len(labels), 1, 12, 4)) + 0.3 * rng.normal(
            size=(len(labels), 5, 12, 4)
        )
        return list(xs.reshape(-1, 12, 4).astype(np.float32)), np.repeat(labels, 5)

    train, groups = recorded([0] * 40 + [1] * 3, 0), np.arange(43).repeat(5)
    data, xs = (
        rv.SequenceDataModule(train=train, groups=groups, val_fraction=0),
        recorded([0] * 60, 1)[0],
    )
    model = fit(MODELS[name](), data)
    assert model.predict(xs).mean() <= unfavoured(model).predict(xs).mean() + 0.03


def test_members_are_left_out_alone_if_no_class_spans_two_groups():
    split = SequenceSet.of(rv.Sequences(sequences((2, 2), 0)[0]), [0, 0, 1, 1])
    for groups, units in (("aabb", [0, 1, 2, 3]), ("abab", [0, 1, 0, 1])):
        assert replace(split, groups=np.array(list(groups))).units().tolist() == units


def test_without_examples_a_border_stops_short_of_the_other_classes():
    costs, sizes = torch.tensor([[0.0, 2], [0, 3], [0, 5]]), torch.tensor([100, 1])
    balance = fit_balance(costs, torch.zeros(3, dtype=torch.int64), sizes, rarity_of(sizes))
    assert balance.shifts[0] == 0 and 1 < balance.shifts[1] < 2


@pytest.mark.parametrize("name", MODELS)
def test_class_weight_moves_the_border_both_ways(name):
    model, found = fitted(name), []
    for model.class_weight in ({1: 1e-3}, None, "balanced", {1: 1e6}):
        found.append(recalls(model)[1])
    assert found == sorted(found) and found[0] < found[1] - 0.1 and found[-1] > found[1]


@pytest.mark.parametrize("encoder", ["rocket", "linear"])
def test_class_weight_acts_on_even_classes_and_is_pickled(encoder):
    (xs, labels), queries = sequences((30, 30), 0, 0.5), sequences((50, 50), 1, 0.5)[0]
    plain, weighted = (
        RVSMLClassifier(encoder, class_weight=weights, random_state=0).fit(xs, labels)
        for weights in (None, {np.int64(1): np.float32(20)})
    )
    expected = weighted.predict(queries)
    assert expected.mean() > plain.predict(queries).mean() + 0.15
    assert_array_equal(pickle.loads(pickle.dumps(weighted)).predict(queries), expected)
    weighted.set_params(probabilities="votes", n_neighbors=3)
    assert_array_equal(weighted.predict_proba(queries).argmax(1), weighted.predict(queries))


@pytest.mark.parametrize(("text", "stored"), [("balanced",) * 2, ("{normal: 9}", {"normal": 9})])
def test_the_command_takes_class_weight_and_stores_it(text, stored):
    files = [f"--data.{name}={CASE / name}.csv" for name in ("train", "test")]
    quick = ["--model.kernels=224", "--figures=false", "--diagnose=false", "--plain=false"]
    main(["run", "--config=fast", *files, f"--model.class_weight={text}", *quick])
    [path] = Path("runs").glob("*/model.ckpt")
    assert rv.load(path).class_weight == stored
    main(["test", f"--ckpt_path={path}", files[1]])


def test_every_sequence_model_takes_class_weight():
    kinds = [one for _, one in exports() if inspect.isclass(one) and issubclass(one, SequenceModel)]
    kinds = [kind for kind in kinds if not inspect.isabstract(kind)]
    assert len(kinds) >= 11
    assert all(kind(class_weight="balanced").hparams.class_weight == "balanced" for kind in kinds)


@pytest.mark.parametrize("bad", ["even", [1, 2], {0: -1}, {0: 0}, {0: np.nan}, {0: "2"}, {None: 1}])
def test_bad_weights_are_refused(bad):
    with pytest.raises(rv.InputError, match="class_weight"):
        rv.RocketRVSML(class_weight=bad)


def test_an_unknown_label_and_a_weighted_member_are_refused():
    with pytest.raises(rv.InputError, match="label 'cat', but the classes are 0, 1"):
        fit(rv.PlainDistance(class_weight={"cat": 2}), data_of())
    with pytest.raises(rv.InputError, match="Give class_weight to the ensemble"):
        rv.EnsembleRVSML(members=[rv.RocketRVSML(class_weight="balanced")])


def test_a_file_without_class_sizes_favours_no_class():
    model, loaded, xs = fitted("plain"), rv.PlainDistance(), sequences((0, 100), 1)[0]
    state = model.state_dict()
    facts = facts_of(state["fitted.facts"])
    facts["calibration"] = dict.fromkeys(["trained", "transfer", "gate"])
    loaded.load_state_dict(state | {"fitted.facts": as_facts(facts)})
    nearest = model.train_labels[model.nearest(xs)[1][:, 0]]
    assert_array_equal(loaded.predict(xs), nearest)
    assert (model.predict(xs) != nearest).any()
