import csv
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import reference
import yaml
from fake_datasets import WRITERS
from test_zero_shot import UNSEEN, VECTORS, sequences
from training import fit

import lightning_rvsml as rv
from lightning_rvsml import load
from lightning_rvsml.cli import main
from lightning_rvsml.data import NTU, MSRAction3D, MSRDailyActivity3D
from lightning_rvsml.data.datasets import msr, ntu
from lightning_rvsml.zero_shot.word_vectors import tokenize

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
CLASSES = {"ntu": ntu.CLASSES} | {d.name: d.classes for d in (msr._ACTION3D, msr._DAILY_ACTIVITY)}
REWORDED = "handshake running photo sneezing ache stomach phone computer"


def run(*options):
    main(["run", *QUIET, "--figures=false", "--trainer.max_epochs=2", *options])
    [folder] = Path("runs").iterdir()
    return folder, json.loads((folder / "metrics.json").read_text())


def write_vectors(vectors):
    rows = [f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors.items()]
    Path("vectors.txt").write_text("".join(rows))
    return "--data.word_vectors=vectors.txt"


def assert_scores_are_right(folder, metrics, vector, unseen, *, everybody, in_context=False):
    """Compare with the nearest description by the reference solver, for the encoded frames."""
    model, config = load(folder), yaml.safe_load((folder / "config.yaml").read_text())["data"]
    kinds = {kind.__name__: kind for kind in (NTU, MSRAction3D, MSRDailyActivity3D)}
    options = config["init_args"] | {"unseen_classes": None}
    data = kinds[config["class_path"].rpartition(".")[2]](**options)
    data.setup()

    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    words = {
        label: unit(
            np.array(
                [
                    vector(word.lower())
                    for word in tokenize(phrase)
                    if not in_context or word.lower() != "and"
                ]
            )
        )
        for label, phrase in data.class_descriptions().items()
    }
    center = np.vstack([words[label] for label in data.classes if label not in unseen]).mean(0)
    targets, right = [unit(words[label] - center) for label in unseen], {c: [] for c in unseen}
    trained = [unit(words[label] - center) for label in data.classes if label not in unseen]

    def leads(x):
        costs = [
            reference.sinkhorn(x.numpy(), y, model.measure.reg)[0]
            for y in targets + trained * in_context
        ]
        return np.mean(costs[len(targets) * in_context :]) - np.array(costs[: len(targets)])

    mean, spread = 0, 1
    if in_context:
        typical = np.array([leads(x) for x in model.encode(model.gallery.sequences.sequences())])
        mean, spread = typical.mean(0), np.sqrt(typical.std(0))
    for name in {"gallery", "test"} & {*data.splits} if everybody else ["test"]:
        split = data.splits[name]
        for x, index in zip(model.encode(split.sequences()), split.labels, strict=True):
            if (label := data.classes[index]) in unseen:
                right[label].append(unseen[np.argmax((leads(x) - mean) / spread)] == label)
    prefix = "test/zero_shot_class_accuracy/"
    found = {
        data.classes[int(name.removeprefix(prefix).partition("_")[0])]: value
        for name, value in metrics.items()
        if name.startswith(prefix)
    }
    assert found == pytest.approx({label: np.mean(own) for label, own in right.items()})
    assert metrics["test/zero_shot_accuracy"] == pytest.approx(np.hstack([*right.values()]).mean())


@pytest.mark.parametrize(
    ("name", "options", "actions"),
    [
        ("ntu", [], [15, 17, 44, 50, 59]),
        ("ntu", ["--data.unseen_classes=furthest"], [11, 25, 42, 53, 56]),
        ("msr_action3d", [], [1, 5, 9, 13, 17]),
        ("msr_action3d", ["--data.test_subjects=[2,3]"], [1, 5, 9, 13, 17]),
        ("msr_daily_activity3d", ["--data.unseen_classes=[eat,15]"], [2, 16]),
    ],
)
@pytest.mark.slow
def test_the_recipes_run(name, options, actions):
    words = tokenize(" ".join(CLASSES[name]) + f" {REWORDED}")
    table = dict(zip(words, np.random.default_rng(0).normal(size=(999, 8)), strict=False))
    vectors, has_test = write_vectors(table), name == "ntu" or "test_subjects" in str(options)
    small = ["--model.encoder.width=16", "--trainer.max_epochs=1"]
    root = f"--data.root={WRITERS[name](name)}"
    folder, metrics = run(f"--config={name}/zero_shot", root, vectors, *small, *options)
    unseen = [CLASSES[name][action - 1] for action in actions]
    everybody = name == "ntu" or not has_test  # the paper's NTU splits score all performers
    assert_scores_are_right(folder, metrics, table.get, unseen, everybody=everybody)
    assert ("test/generalized_harmonic_mean" in metrics) == has_test
    assert set(load(folder / "model.ckpt").classes) == set(CLASSES[name]) - set(unseen)
    assert (folder / "figures" / "test_word_alignment.png").is_file()


@pytest.mark.parametrize(
    ("recipe", "options", "gated"),
    [
        ("ntu/zero_shot_sentences", ["--model.encoder.width=8", "--model.encoder.depth=1"], True),
        ("msr_action3d/generalized_zero_shot", ["--trainer.callbacks.rehearsals=1"], True),
        ("msr_action3d/zero_shot_sentences", [], False),
        ("msr_daily_activity3d/zero_shot_sentences", [], False),
    ],
)
@pytest.mark.slow
def test_the_recipes_with_sentences_run(recipe, options, gated, monkeypatch):
    def vector(model, word):
        return np.random.default_rng(list(word.encode())).normal(size=8)

    monkeypatch.setattr(
        "lightning_rvsml.zero_shot.descriptions.vectors_in_context",
        lambda model, words: [vector(model, word.lower()) for word in words],
    )
    monkeypatch.setattr("lightning_rvsml.zero_shot.descriptions.pinned_model", lambda n, _: n)
    root = WRITERS[recipe.split("/")[0]]("data")
    folder, metrics = run(
        f"--config={recipe}", f"--data.root={root}", "--trainer.max_epochs=2", *options
    )
    model = load(folder)
    unseen = [label for label in CLASSES[recipe.split("/")[0]] if label not in model.classes]
    assert len(unseen) == (4 if "daily" in recipe else 5) and model.bank.width > 15
    assert_scores_are_right(
        folder, metrics, partial(vector, None), unseen, everybody=not gated, in_context=True
    )
    assert ("test/generalized_harmonic_mean" in metrics) == gated
    assert (model.calibration.gate is not None) == gated


def test_from_files_to_predictions_among_phrases(capsys):
    xs, labels = sequences(0)
    codes = {label: f"c{i}" for i, label in enumerate(dict.fromkeys(labels))}
    Path("classes.csv").write_text("".join(f"{code},{text}\n" for text, code in codes.items()))
    for name, columns in (("train", "abcde"), ("new", "edcba")):
        rows = [
            f"{i},{codes[labels[i]]},{','.join(str(frame['abcde'.index(c)]) for c in columns)}\n"
            for i, x in enumerate(xs)
            for frame in x
            if name == "train" or labels[i] in UNSEEN
        ]
        Path(f"{name}.csv").write_text(f"id,label,{','.join(columns)}\n" + "".join(rows))
    folder, metrics = run(
        *("--data.train", "train.csv", "--data.descriptions", "classes.csv"),
        *("--data.unseen_classes", f"[{','.join(codes[label] for label in UNSEEN)}]"),
        *("--model", "LinearRVSML", "--model.virtual", "Semantic", write_vectors(VECTORS)),
    )
    assert metrics["test/zero_shot_accuracy"] == 1
    assert "Unseen classes" in capsys.readouterr().out

    predict = ["predict", f"--ckpt_path={folder}/model.ckpt", "--data.predict=new.csv", *QUIET]
    for phrases, spell in ((f"[{','.join(UNSEEN)}]", str), ("classes.csv", codes.get)):
        main([*predict, "--phrases", phrases, "--output=out.csv"])
        rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
        assert [row["label"] for row in rows] == [spell(c) for c in labels if c in UNSEEN]


@pytest.mark.parametrize(
    ("options", "measure", "setting"),
    [
        (
            "--model DeepRVSML --model.virtual Semantic --model.measure.reg 2",
            "Sinkhorn",
            {"reg": 2},
        ),
        ("--config words.yaml", "Sinkhorn", {}),
        ("--config words.yaml --model.measure DTW --model.measure.window 3", "DTW", {"window": 3}),
        ("--config words.yaml --model.virtual LargeMargin", "DTW", {}),
        ("--model.measure.window 3", "DTW", {"window": 3}),
    ],
)
def test_the_default_measure(options, measure, setting, capsys):
    Path("words.yaml").write_text("model: {class_path: DeepRVSML, init_args: {virtual: Semantic}}")
    with pytest.raises(SystemExit, match="0"):
        main(["fit", *options.split(), "--print_config"])
    found = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]["measure"]
    assert found["class_path"].endswith(measure)
    assert setting.items() <= found["init_args"].items()


def test_padding_is_trimmed_before_phrases_are_chosen():
    xs, labels = sequences(0)
    data = rv.SequenceDataModule(train=(xs, labels), word_vectors=VECTORS, val_fraction=0)
    fit(rv.LinearRVSML(virtual=rv.Semantic()), data).save("model.ckpt")
    found = []
    for value in (np.nan, 0):
        np.savez("new.npz", x=rv.Sequences([*xs, np.ones((60, 5))]).padded(value).numpy())
        options = ["--ckpt_path=model.ckpt", "--data.predict=new.npz", write_vectors(VECTORS)]
        main(["predict", *options, f"--phrases=[{','.join(UNSEEN)}]", "--output=out.csv", *QUIET])
        found.append(Path("out.csv").read_text())
    assert found[0] == found[1]
