"""`rvsml enroll` and `rvsml export`, confidence in predictions, and the tables of a run."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import labelled_sequences

import lightning_rvsml as rv
from lightning_rvsml.cli import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "deployment" / "predict_with_onnx.py"
STRANGE = [np.full((9, 3), [3, -3, step], "f") for step in range(3)]


def write(path, xs, labels, groups=None, names=("id", "kind", "x", "y", "noise"), separator=","):
    """The names are also the order of the columns."""
    rows = [
        {"id": i, "kind": labels[i], "group": groups and groups[i]}
        | dict(zip(("x", "y", "noise"), frame.tolist(), strict=True))
        for i, x in enumerate(xs)
        for frame in x
    ]
    pd.DataFrame(rows)[[*names] + ["group"] * bool(groups)].to_csv(path, index=False, sep=separator)


def command(*args):
    """Its new folder, if it makes one."""
    before = set(Path().glob("runs/*"))
    quiet = ["--trainer.enable_progress_bar=false"] * (args[0] not in ("enroll", "export"))
    main([*args, *quiet])
    return next(iter(set(Path().glob("runs/*")) - before), None)


def run(*options):
    fixed = ["--data.train=train.csv", "--data.label_column=kind", "--figures=false"]
    return command("run", "--model=LinearRVSML", *fixed, *options)


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def model():
    write("train.csv", *labelled_sequences(0, classes=(1, 2, 3)))
    write("new.csv", STRANGE, [7] * 3, names=("noise", "kind", "y", "id", "x"), separator=";")
    return f"--ckpt_path={run('--diagnose=false', '--data.val_fraction=0.3')}"


def test_from_a_run_to_new_classes_to_a_file_that_needs_no_torch(model, capsys):
    predict = ["predict", "--data.predict=new.csv", "--reject=0.2", "--unknown==none"]
    table = rows(command(*predict, model) / "predictions.csv")
    assert list(table[0])[-3:] == ["neighbor_distances", "confidence", "novelty"]
    assert [row["label"] for row in table] == ["'=none"] * 3
    old = rv.load(model.partition("=")[2])
    assert_allclose([float(row["novelty"]) for row in table], old.novelty(STRANGE), rtol=1e-5)
    confidence = [float(row["confidence"]) for row in table]
    assert_allclose(confidence, old.predict_proba(STRANGE).max(1), rtol=1e-5)

    folder = command("enroll", model, "--data.enroll=new.csv", "--forget_labels=2")
    said = capsys.readouterr().out
    assert "forgotten: 8\nSequences enrolled: 3\nNew classes: 7\nThe class 7 is most like" in said
    assert "the new classes take 0 (0.0%).\nSequences now: 19; classes: 3" in said
    assert rv.load(folder).classes == [1, 3, 7] and rv.load(model[12:]).classes == [1, 2, 3]
    table = rows(command(*predict, f"--ckpt_path={folder}") / "predictions.csv")
    assert [(row["label"], json.loads(row["neighbors"])[0]) for row in table] == [
        ("7", f"new.csv:{i}") for i in range(3)
    ]
    scores = command("test", f"--ckpt_path={folder}", "--data.test=new.csv") / "metrics.json"
    assert json.loads(scores.read_text())["test/accuracy"] == 1

    command("export", f"--ckpt_path={folder}", "--data.test=new.csv", "--output=model.onnx")
    assert "agrees with predict on 100.0% of 3 sequences of new.csv" in capsys.readouterr().out
    pd.DataFrame(STRANGE[0], columns=["x", "y", "noise"]).iloc[:, ::-1].to_csv("one.csv")
    check = "import runpy, sys; sys.modules['torch'] = None; sys.argv.pop(0); "
    check += "runpy.run_path(sys.argv[0], run_name='__main__')"
    pd.DataFrame(50 * labelled_sequences(1)[0][0], columns=["x", "y", "noise"]).to_csv("far.csv")
    example = [sys.executable, "-c", check, EXAMPLE, "model.onnx", "one.csv", "far.csv", "--reject"]
    printed = subprocess.check_output([*example, "0.2"], text=True)
    assert printed == "one.csv: 7 (100%)\nfar.csv: unknown\n"
    failed = subprocess.run([*example, "0.01"], capture_output=True, text=True, check=False)
    assert failed.stderr == "This file has thresholds for --reject 0, 0.2, 0.3, 0.5.\n"


def test_enroll_says_which_class_the_new_one_is_like_and_what_that_costs(model, capsys):
    xs, labels = labelled_sequences(1, classes=(1, 2, 3))
    write("twin.csv", labelled_sequences(2, 3)[0][1::3], [7] * 3)
    write("test.csv", xs + STRANGE, labels + [7] * 3)
    command("enroll", model, "--data.enroll=twin.csv")
    said = capsys.readouterr().out
    assert "The class 7 is most like 2, for which the model took 3 of 3 examples." in said
    assert "each left out in turn, the new classes take" in said and "2 loses most" in said
    after = rv.load(command("enroll", model, "--data.enroll=twin.csv", "--data.test=test.csv"))
    right = np.mean(after.predict(xs) == labels), np.mean(after.predict(STRANGE) == 7)
    assert right[0] < 1
    said = capsys.readouterr().out
    assert f"24 test sequences of the old classes: 100.0% before, {right[0]:.1%} now." in said
    assert f"3 test sequences of the new classes: {right[1]:.1%}." in said


def test_negatives_are_enrolled_once_never_lost_and_can_be_forgotten(model, capsys):
    write("other.csv", [np.concatenate(labelled_sequences(2, 3)[0]), STRANGE[0]], [0, 0])
    command("enroll", model, "--data.negatives=other.csv", "--output=a.ckpt")
    assert "enrolled: 2, with the ids 'other.csv:0' to 'other.csv:1'" in capsys.readouterr().out
    assert rv.load("a.ckpt").classes == [1, 2, 3]
    for options, message in (
        (["--ckpt_path=a.ckpt", "--data.negatives=other.csv"], "already has the sequences"),
        ([model, "--forget_ids=0"], "would be lost"),
    ):
        with pytest.raises(SystemExit):
            command("enroll", *options, "--output=a.ckpt")
        assert message in capsys.readouterr().err
    command("enroll", "--ckpt_path=a.ckpt", "--forget_ids=other.csv:0", "--output=a.ckpt")
    assert "Sequences forgotten: 1\n" in capsys.readouterr().out
    assert rv.load("a.ckpt").gallery.negatives.ids == ["other.csv:1"]


def rejection_of(folder):
    metrics = json.loads((folder / "metrics.json").read_text())
    return {name[7:]: value for name, value in metrics.items() if name.startswith("reject/")}


def test_a_run_says_how_well_the_model_rejects(capsys):
    write("train.csv", *labelled_sequences(0, 30))
    xs, labels = labelled_sequences(1, 20)
    write("test.csv", xs, labels)
    write("other.csv", [3 * x for x in labelled_sequences(2, 4)[0]], [0] * 12)
    folder = run("--data.test=test.csv", "--data.negatives=other.csv")
    found, known = rejection_of(folder), rv.load(folder).predict(xs, reject=0.05) == "?"
    assert set(found) == {"known", "noise", "constant", "negatives"}
    assert found["known"] == pytest.approx(known.mean())
    assert found["constant"] == found["negatives"] == 1
    assert "cannot tell whether new classes are turned away" in capsys.readouterr().out

    write("test.csv", xs + [3 * x for x in xs[:5]], labels + ["d"] * 5)
    found = rejection_of(run("--data.test=test.csv"))
    assert found["untrained"] == 1 and found["auroc"] > 0.95
    assert not rejection_of(run("--diagnose=false"))


@pytest.mark.parametrize("options", [["--data.val_fraction=0.4"], ["--folds=2"]])
@pytest.mark.parametrize("noise", [0.1, 5])
def test_a_quick_model_is_fitted_without_each_class_and_no_query_finds_itself(
    noise, options, capsys
):
    known, model = [], ["--model=PlainDistance", "--model.normalize=standardize"]
    for seed in range(3):  # one split in a hundred turns none away by chance
        write("train.csv", *labelled_sequences(seed, 100, noise=noise))
        found = rejection_of(run(*model, *options))
        known.append(found["known"])
        assert found["auroc"] > 0.9 if noise < 1 else found["left_out"] < 0.15
        assert ("too near to chance" in capsys.readouterr().out) == (noise > 1)
    assert np.mean(known) > 0.02 and max(known) < 0.15


def test_a_one_shot_class_is_exported_only_on_request(model, capsys):
    write("one.csv", STRANGE[:1], [7])
    command("enroll", model, "--data.enroll=one.csv", "--output=a.ckpt")
    with pytest.raises(SystemExit):
        command("export", "--ckpt_path=a.ckpt", "--output=model.onnx")
    assert "class 7." in capsys.readouterr().err and not Path("model.onnx").exists()
    command("export", "--ckpt_path=a.ckpt", "--output=model.onnx", "--recordings=true")
    assert "holds 25 prototypes" in capsys.readouterr().out


@pytest.mark.parametrize("step", [1e-6, 1])
def test_the_example_labels_positions_from_csv_files_as_the_model_does(step):
    xs, labels = labelled_sequences(0)
    xs = [48.137 + step * np.float64(x) for x in xs]
    write("train.csv", xs, labels)
    folder = run("--diagnose=false")
    command("export", f"--ckpt_path={folder}", "--output=model.onnx")
    frames = onnx.load("model.onnx").graph.input[0].type.tensor_type
    assert frames.elem_type == (onnx.TensorProto.FLOAT if step == 1 else onnx.TensorProto.DOUBLE)
    paths = [f"{i}.csv" for i in range(len(xs))]
    for path, x in zip(paths, xs, strict=True):
        pd.DataFrame(x, columns=["x", "y", "noise"]).to_csv(path)
    printed = subprocess.check_output([sys.executable, EXAMPLE, "model.onnx", *paths], text=True)
    assert printed.split()[1::3] == rv.load(folder).predict(xs).tolist() == labels


def test_unlabelled_files_are_enrolled_under_one_label_and_ids_can_be_forgotten(model):
    write("bare.csv", STRANGE[:1], [0], names=("x", "y", "noise"))
    command("enroll", model, "--data.enroll=bare.csv", "--label=1", "--output=a.ckpt")
    assert rv.load("a.ckpt").train_labels.tolist() == [1, 2, 3] * 8 + [1]
    command("enroll", "--ckpt_path=a.ckpt", "--forget_ids=[0,1]", "--output=a.ckpt")
    assert rv.load("a.ckpt").train_labels.tolist() == ([1, 2, 3] * 8 + [1])[2:]


def test_files_with_the_same_ids_can_be_enrolled_but_not_the_same_file(model, capsys):
    command("enroll", model, "--data.enroll=new.csv", "--output=a.ckpt")
    again = ["enroll", "--ckpt_path=a.ckpt", "--data.enroll=new.csv", "--output=a.ckpt"]
    with pytest.raises(SystemExit):
        command(*again)
    assert "already has the sequences of new.csv" in capsys.readouterr().err
    write("new.csv", [x + 1 for x in STRANGE], [7] * 3)
    command(*again)
    assert rv.load("a.ckpt").train_ids[-4:].tolist() == ["new.csv:2", 27, 28, 29]
    plain = command("predict", "--ckpt_path=a.ckpt", "--data.predict=new.csv", "--confidence=false")
    assert list(rows(plain / "predictions.csv")[0])[-1] == "neighbor_distances"


def test_mistakes_are_named_and_leave_nothing_behind(model, capsys):
    write("bare.csv", STRANGE, [0] * 3, names=("id", "x", "y", "noise"))
    write("narrow.csv", STRANGE, [0] * 3, names=("id", "kind", "x", "y"))
    before = set(Path().rglob("*"))
    for options, message in {
        "enroll": "Give --data.enroll FILE",
        "enroll --data.enroll bare.csv": "name it with --label",
        "enroll --data.enroll narrow.csv": "noise",
        "enroll --data.enroll new.csv --output new.csv": "to a .ckpt file",
        "enroll --forget_labels [1,9]": "no label 9",
        "export --output train.csv": "to a .onnx file",
        "export --prototypes 0": "prototypes must be",
        "export --prototypes few": "--prototypes",
        "predict --data.predict new.csv --reject 5": "reject is the share",
    }.items():
        with pytest.raises(SystemExit):
            command(*options.split(), model)
        assert message in capsys.readouterr().err
        if not options.startswith("predict"):
            assert set(Path().rglob("*")) == before


def test_a_run_points_to_weak_groups_wrong_labels_and_useless_features():
    xs, labels = labelled_sequences(0, 20, classes=("a", "=1+1", "c"))
    labels[4], labels[30] = "c", "=1+1"
    write("train.csv", xs, labels, [f"p{i // 15}" for i in range(60)])
    xs, labels = labelled_sequences(1, 6, classes=("a", "=1+1", "c"))
    write("test.csv", xs, labels[:12] + ["a"] * 6, ["good"] * 12 + ["@bad"] * 6)
    folder = run("--data.test=test.csv", "--folds=2")

    groups = pd.read_csv(folder / "groups.csv").set_index("group")
    assert groups.index[0] == "'@bad" and set(groups.index[1:]) == {"good", "p0", "p1", "p2", "p3"}
    assert groups.iloc[0].tolist()[:3] == ["test", 6, 0.3333]
    tested = groups[groups.scored == "test"]
    whole = json.loads((folder / "metrics.json").read_text())
    for name in ("accuracy", "map"):
        mean = np.average(tested[name], weights=tested.sequences)
        assert mean == pytest.approx(whole[f"test/{name}"], abs=1e-4)

    top = {(r["id"], r["label"], r["suggested"]) for r in rows(folder / "suspects.csv")[:2]}
    assert top == {("4", "c", "'=1+1"), ("30", "'=1+1", "a")}
    features = pd.read_csv(folder / "features.csv").set_index("feature").importance
    assert features.index[-1] == "noise" and abs(features["noise"]) < 0.05 < features["x"]


def test_a_test_file_needs_no_groups_though_the_training_file_names_them():
    xs, labels = labelled_sequences(0)
    write("train.csv", xs, labels, [i // 6 for i in range(1, 25)])
    Path("train.csv").write_text(Path("train.csv").read_text().replace("group", "person"))
    write("test.csv", *labelled_sequences(1))
    folder = run("--data.test=test.csv", "--data.group_column=person")
    assert {"suspects.csv", "features.csv"} <= (names := {path.name for path in folder.iterdir()})
    assert "groups.csv" not in names


def test_a_remembered_column_yields_to_a_file_without_it_and_to_a_flag(model, capsys):
    pd.read_csv("train.csv").rename(columns={"kind": "label"}).to_csv("plain.csv", index=False)
    assert (
        "label_column: kind"
        in (command("test", model, "--data.test=plain.csv") / "config.yaml").read_text()
    )
    with pytest.raises(SystemExit):
        command("test", model, "--data.test=plain.csv", "--data.label_column=kind")
    assert "no label column 'kind'" in capsys.readouterr().err

    pd.read_csv("train.csv").assign(label=9).to_csv("both.csv", index=False)
    for flags, accuracy in (([], 1), (["--data.label_column=label"], 0)):
        folder = command("test", model, "--data.test=both.csv", *flags)
        assert json.loads((folder / "metrics.json").read_text())["test/accuracy"] == accuracy
