"""Seen and unseen classes together."""

import csv
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from test_zero_shot import CLASSES, UNSEEN, VECTORS, data, deep, linear, sequences, trainer

import lightning_rvsml as rv
from lightning_rvsml.callbacks import NoveltyGate, ZeroShotEvaluation
from lightning_rvsml.cli import main
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.zero_shot import gate

SEEN = [label for label in CLASSES if label not in UNSEEN]


def fitted(model, module, *callbacks):
    L.seed_everything(0, verbose=False)
    runner = trainer(ZeroShotEvaluation(figures=False), *callbacks)
    runner.fit(model, module)
    return runner.test(model, module, verbose=False)[0]


@pytest.mark.parametrize("val_fraction", [0, 0.3])
def test_the_scores_are_those_of_predict_with_the_stored_gate(val_fraction):
    model, (xs, labels) = linear(), sequences(1, 6)
    module = data(train=sequences(0, 9), test=(xs, labels), val_fraction=val_fraction)
    found = fitted(model, module, NoveltyGate(rehearsals=2))
    model.save("model.ckpt")
    model = rv.load("model.ckpt")
    predicted = model.predict(xs, phrases=UNSEEN, word_vectors=VECTORS, reject="gate")
    right, unseen = predicted == labels, np.isin(labels, UNSEEN)
    assert found["test/generalized_seen_accuracy"] == pytest.approx(right[~unseen].mean())
    assert found["test/generalized_unseen_accuracy"] == pytest.approx(right[unseen].mean())
    assert found["test/generalized_harmonic_mean"] > 0.8

    share = model.calibration.gate
    plain, described = model.predict(xs, reject=share), {"phrases": UNSEEN, "word_vectors": VECTORS}
    mixed = np.where(plain == "?", model.predict(xs, **described), plain)
    assert model.predict(xs, reject=share, **described).tolist() == mixed.tolist()
    model.enroll(descriptions=UNSEEN, word_vectors=VECTORS)
    assert model.predict(xs).tolist() == predicted.tolist()
    with pytest.raises(InputError, match="already use the gate"):
        model.predict(xs, reject="gate")

    model.forget(labels=UNSEEN[0])
    beside = model.predict(xs, phrases=UNSEEN[:1], word_vectors=VECTORS, reject="gate")
    assert beside.tolist() == predicted.tolist()  # the enrolled descriptions still compete


def test_rehearsals_see_only_seen_classes_and_leave_the_fit_alone(monkeypatch):
    twins, fit = [], gate._fitted_twin
    monkeypatch.setattr(gate, "_fitted_twin", lambda *a: twins.append(fit(*a)) or twins[-1])
    with_gate, without = deep(), deep()
    fitted(with_gate, data(val_fraction=0), NoveltyGate())
    fitted(without, data(val_fraction=0))
    played = [sorted({*SEEN} - {*twin.classes}) for twin in twins]
    assert len(twins) == 4 and sorted(label for some in played for label in some) == SEEN
    assert not any({*twin.classes} & {*UNSEEN} for twin in twins)
    for ours, theirs in zip(with_gate.parameters(), without.parameters(), strict=True):
        assert torch.equal(ours, theirs)
    with pytest.raises(InputError, match="has no gate"):
        without.predict(sequences(2, 1)[0], reject="gate")


def test_a_gate_belongs_to_one_fit_and_to_classes_that_stay_unseen():
    model, (xs, labels) = linear(), sequences(2, 1)
    fitted(model, data(), NoveltyGate(rehearsals=1))
    model.enroll([xs[labels.index(UNSEEN[0])]], UNSEEN[0])
    with pytest.raises(InputError, match="have been enrolled"):
        trainer(ZeroShotEvaluation()).test(model, data())
    with pytest.warns(UserWarning, match="undoes enroll"):
        trainer().fit(model, data())
    assert model.calibration.gate is None
    with pytest.raises(InputError, match="Set max_epochs"):
        trainer(NoveltyGate(), max_epochs=-1).fit(model, data())


def test_the_share_balances_the_two_accuracies_and_ignores_a_lucky_peak():
    shares = np.arange(1, 19) / 20
    unseen = np.minimum(2 * shares, 1)
    exact = shares[(unseen * (1 - shares) / (unseen + 1 - shares)).argmax()]
    assert gate.best_share(1 - shares, unseen) == pytest.approx(exact, abs=0.051)
    unseen[2] = 0.7
    assert gate.best_share(1 - shares, unseen) == pytest.approx(exact, abs=0.051)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (rv.LinearRVSML(), {}, "virtual=Semantic"),
        (linear(), {"unseen_classes": CLASSES[3:]}, "needs four seen classes"),
        (linear(), {"train": sequences(0, 1)}, "at least three sequences"),
        (linear(), {"train": sequences(0, 2)}, "at least three sequences"),
    ],
)
def test_a_gate_that_cannot_be_rehearsed(model, options, message):
    with pytest.raises(InputError, match=message):
        trainer(NoveltyGate()).fit(model, data(val_fraction=0, **options))


def test_the_command_line_predicts_through_the_gate():
    with Path("words.txt").open("w") as file:
        file.writelines(f"{word} {' '.join(map(str, v))}\n" for word, v in VECTORS.items())
    model, (xs, _) = linear(), sequences(2, 1)
    fitted(model, data(train=sequences(0, 9), word_vectors="words.txt"), NoveltyGate(rehearsals=1))
    model.save("model.ckpt")
    np.savez("new.npz", *xs)
    options = ["--ckpt_path=model.ckpt", "--data.predict=new.npz", "--output=found.csv"]
    main(["predict", *options, f"--phrases=[{','.join(UNSEEN)}]", "--reject=gate"])
    with Path("found.csv").open(encoding="utf-8-sig") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    assert labels == model.predict(xs, phrases=UNSEEN, reject="gate").tolist()
    assert {*labels} & {*SEEN} and {*labels} & {*UNSEEN}
