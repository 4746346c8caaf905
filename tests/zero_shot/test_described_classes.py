"""Classes that are enrolled by their descriptions."""

import copy
import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_zero_shot import CLASSES, UNSEEN, VECTORS, data, linear, sequences, trainer

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.core.errors import InputError

SEEN = [label for label in CLASSES if label not in UNSEEN]
(XS, LABELS), NEW = sequences(1, 10), np.isin(CLASSES * 10, UNSEEN)


@pytest.fixture(scope="module")
def trained():
    model = linear(center=True)
    trainer().fit(model, data(train=sequences(0, 9), val_fraction=0.3))
    return model


@pytest.fixture
def model(trained):
    return copy.deepcopy(trained).enroll(descriptions=UNSEEN, word_vectors=VECTORS)


def test_they_are_predicted_and_the_old_classes_keep_theirs(model, trained):
    right = model.predict(XS) == LABELS
    assert model.classes == CLASSES and model.descriptions == {label: label for label in UNSEEN}
    assert right[NEW].mean() > 0.9
    assert right[~NEW].mean() > np.mean(trained.predict(XS) == LABELS, where=~NEW) - 0.03
    chances = model.predict_proba(XS)
    assert_allclose(chances.sum(1), 1)
    assert np.array(CLASSES)[chances.argmax(1)].tolist() == model.predict(XS).tolist()


def test_one_description_takes_less_through_a_gate_than_several():
    xs, labels = sequences(1, 30, noise=0.5)
    known = [x for x, label in zip(xs, labels, strict=True) if label in SEEN]
    trainer().fit(model := linear(), data(train=sequences(0, 30, 0.5), val_fraction=0.3))
    model.calibration = replace(model.calibration, gate=0.6)
    taken = []
    for phrases in (UNSEEN[:1], UNSEEN):
        found = model.enroll(descriptions=phrases, word_vectors=VECTORS).predict(known)
        taken.append(np.isin(found, UNSEEN).mean())
    assert_allclose(taken, [0.4, 0.6], atol=0.12)  # two standard errors, for 81 held-out sequences
    assert taken[1] - taken[0] > 0.15


def test_they_are_saved_and_need_no_vectors(model):
    model.save("model.ckpt")
    loaded = rv.load("model.ckpt")
    assert loaded.descriptions == model.descriptions
    assert_allclose(loaded.predict_proba(XS), model.predict_proba(XS))


def test_reject_accepts_them_and_turns_away_noise(model, trained):
    before, after = (one.predict(XS, reject=0.05)[NEW] == "?" for one in (trained, model))
    assert before.mean() > 0.9 and after.mean() < 0.1
    rng, shape = np.random.default_rng(0), (20, 12, 5)
    for noise in (rng.normal(0, 1, shape), rng.random(shape), rng.normal(0, 0.1, shape)):
        assert (model.predict(list(noise), reject=0.05) == "?").all()
    found = model.forget(labels=UNSEEN[0]).predict(XS, reject=0.05)
    assert (found[np.array(LABELS) == UNSEEN[0]] == "?").all()


def test_negatives_favour_no_description(model):
    model.enroll(
        [x for x, label in zip(*sequences(2, 5), strict=True) if label == UNSEEN[0]], negative=True
    )
    found, own = model.predict(XS, reject=0.05), np.array(LABELS) == UNSEEN[0]
    assert (found[own] == "?").mean() > 0.8 and (found == LABELS)[NEW & ~own].mean() > 0.8


def test_examples_improve_a_class_that_is_badly_described(trained):
    model, own = copy.deepcopy(trained), np.array(LABELS) == "wave kick"
    phrases = {label: label for label in UNSEEN} | {"wave kick": "jump"}
    model.enroll(descriptions=phrases, word_vectors=VECTORS)
    before = model.predict(XS) == LABELS
    model.enroll(
        [x for x, label in zip(*sequences(2, 2), strict=True) if label == "wave kick"], "wave kick"
    )
    after = model.predict(XS) == LABELS
    assert before[own].mean() < 0.3 and after[own].mean() > 0.9
    assert after[~own].mean() >= before[~own].mean() - 0.02 and model.classes == CLASSES


def test_forgetting_gives_the_model_as_it_was(model, trained):
    model.forget(labels=UNSEEN[0]).enroll(descriptions={UNSEEN[1]: "clap"}, word_vectors=VECTORS)
    assert model.descriptions == {UNSEEN[2]: UNSEEN[2], UNSEEN[1]: "clap"}
    assert model.forget(labels=UNSEEN[1:]).classes == SEEN
    assert_allclose(model.predict_proba(XS), trained.predict_proba(XS))


def test_descriptions_cannot_stay_alone(model):
    with pytest.raises(InputError, match="one of those must stay"):
        model.forget(labels=SEEN)
    assert model.classes == CLASSES


def test_a_trainer_scores_and_predicts_them(model):
    module = rv.SequenceDataModule(test=(XS, LABELS))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The training set has none")
        [scores] = trainer().test(model, module, verbose=False)
    assert scores["test/accuracy"] == pytest.approx(np.mean(model.predict(XS) == LABELS))
    found = np.concatenate([block["labels"] for block in trainer().predict(model, module)])
    assert found.tolist() == model.predict(XS).tolist()


@pytest.mark.slow
def test_the_exported_file_has_them(model):
    import onnxruntime

    model.enroll(
        [x for x, label in zip(*sequences(2, 2), strict=True) if label == UNSEEN[0]], UNSEEN[0]
    )
    report = model.export("model.onnx", xs=XS, recordings=True)
    assert report["agreement"] == report["rejection_agreement"] == 1
    session = onnxruntime.InferenceSession("model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES
    found = [session.run(["probabilities", "novelty"], {"frames": x}) for x in XS[:12]]
    assert_allclose([one[0] for one in found], model.predict_proba(XS[:12]), atol=2e-3)
    assert_allclose([one[1] for one in found], model.novelty(XS[:12]), rtol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"descriptions": {"wave": "jump"}}, "was trained on 'wave'"),
        ({"descriptions": {"new": "Wave!"}}, "'new' cannot be told apart from that of 'wave'"),
        ({"descriptions": {"new": "kick wave"}}, "from that of 'wave kick'"),
        ({"descriptions": {"new": "jump"}, "xs": XS}, "separate calls"),
        ({}, "Say what to enroll"),
    ],
)
def test_mistakes_change_nothing(model, options, message):
    with pytest.raises(InputError, match=message):
        model.enroll(word_vectors=VECTORS, **options)
    assert model.classes == CLASSES


def test_numbers_in_a_file_stay_numbers():
    (xs, labels), model = sequences(0), linear()
    numbered = {
        "train": (xs, [CLASSES.index(c) for c in labels]),
        "test": None,
        "unseen_classes": [0],
    }
    trainer().fit(model, data(**numbered, descriptions=dict(enumerate(CLASSES))))
    Path("new.csv").write_text(f"class,description\n0,{CLASSES[0]}\n")
    model.enroll(descriptions="new.csv", word_vectors=VECTORS)
    assert model.classes == list(range(12)) and model.predict(xs[:1]).tolist() == [0]


def test_descriptions_before_setup_are_no_empty_dict():
    with pytest.raises(InputError, match="setup"):
        data().class_descriptions()


def test_a_model_without_words_says_so():
    trainer().fit(model := rv.LinearRVSML(), data())
    with pytest.raises(InputError, match="virtual=Semantic"):
        model.enroll(descriptions=UNSEEN)


def test_the_commands(trained, model, capsys):
    trained.save("model.ckpt")
    rows = (f"{word} {' '.join(map(str, vector))}\n" for word, vector in VECTORS.items())
    Path("words.txt").write_text("".join(rows))
    Path("new.csv").write_text("Class;Description\n" + "".join(f"{c};{c}\n" for c in UNSEEN))
    np.savez("new.npz", *XS)
    enroll = [
        "enroll",
        "--ckpt_path=model.ckpt",
        "--output=more.ckpt",
        "--data.word_vectors=words.txt",
    ]
    main([*enroll, "--data.descriptions=new.csv"])
    printed = capsys.readouterr().out
    assert "Phrases read: 3\n  'bend jump'" in printed and "may take about 15% of" in printed
    with pytest.raises(SystemExit):
        main([*enroll, "--data.descriptions={leap: jump}"])
    assert "descriptions that would be lost" in capsys.readouterr().err
    predict = ["predict", "--ckpt_path=more.ckpt", "--data.predict=new.npz", "--output=found.csv"]
    main(predict)
    assert pd.read_csv("found.csv").label.tolist() == model.predict(XS).tolist()
    main([*predict, "--phrases=[wave, then kick,jump]", "--data.word_vectors=words.txt"])
    assert "Phrases read: 3\n  'wave'\n  'then kick'\n  'jump'" in capsys.readouterr().out
    main(["enroll", "--ckpt_path=more.ckpt", "--output=more.ckpt", "--forget_labels=wave kick"])
    assert "Descriptions forgotten: 1" in capsys.readouterr().out
    assert list(rv.load("more.ckpt").descriptions) == UNSEEN[:2]
