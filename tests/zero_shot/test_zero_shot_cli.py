import csv
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from fake_datasets import WRITERS
from test_zero_shot import UNSEEN, VECTORS, sequences

from lightning_rvsml import load
from lightning_rvsml.cli import main
from lightning_rvsml.data import msr, ntu
from lightning_rvsml.zero_shot.word_vectors import tokenize

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]


def run(*options):
    main(["run", *QUIET, "--figures=false", "--trainer.max_epochs=2", *options])
    [folder] = Path("runs").iterdir()
    return folder, json.loads((folder / "metrics.json").read_text())


def write_vectors(vectors):
    rows = [f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors.items()]
    Path("vectors.txt").write_text("".join(rows))
    return "--data.word_vectors=vectors.txt"


@pytest.mark.parametrize(
    ("name", "options", "actions"),
    [
        ("ntu", [], [15, 17, 44, 50, 59]),
        ("ntu", ["--data.unseen_classes=furthest"], [11, 25, 42, 53, 56]),
        ("msr_action3d", [], [1, 5, 9, 13, 17]),
        ("msr_daily_activity3d", ["--data.unseen_classes=[eat,15]"], [2, 16]),
    ],
)
@pytest.mark.slow
def test_the_recipes_run(name, options, actions):
    datasets = {"ntu": ntu.CLASSES} | {
        d.name: d.classes for d in (msr._ACTION3D, msr._DAILY_ACTIVITY)
    }
    words = tokenize(" ".join(datasets[name]) + " handshake running")
    vectors = write_vectors(
        dict(zip(words, np.random.default_rng(0).normal(size=(999, 8)), strict=False))
    )
    small = ["--model.encoder.width=16", "--trainer.max_epochs=1"]
    root = f"--data.root={WRITERS[name](name)}"
    folder, metrics = run(f"--config={name}/zero_shot", root, vectors, *small, *options)
    unseen = {datasets[name][action - 1] for action in actions}
    prefix = "test/zero_shot_accuracy/"
    assert {key.removeprefix(prefix) for key in metrics if key.startswith(prefix)} == unseen
    assert 0 <= metrics["test/zero_shot_accuracy"] <= 1
    assert ("test/generalized_harmonic_mean" in metrics) == (name == "ntu")
    assert set(load(folder / "model.ckpt").classes) == set(datasets[name]) - unseen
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

    monkeypatch.setattr("lightning_rvsml.zero_shot.descriptions.text_vector", vector)
    root = WRITERS[recipe.split("/")[0]]("data")
    folder, metrics = run(
        f"--config={recipe}", f"--data.root={root}", "--trainer.max_epochs=2", *options
    )
    model = load(folder)
    assert 0 <= metrics["test/zero_shot_accuracy"] <= 1 and model.fitted_state.bank.width > 15
    assert ("test/generalized_harmonic_mean" in metrics) == gated
    assert (model.fitted_state.gate is not None) == gated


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
