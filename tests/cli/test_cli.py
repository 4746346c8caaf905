"""The `rvsml` command, in this process unless a test is about the process."""

import csv
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from fake_datasets import WRITERS
from reference import labelled_sequences
from training import searched_map

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.cli.folder import create_folder
from lightning_rvsml.cli.recipes import FOLDER, folder_recipes

LINEAR = ["--model=LinearRVSML", "--data.train=train.csv"]
# The zero-shot recipes need word vectors, and have tests of their own.
NAMES = folder_recipes()
BASELINES = [name for name in NAMES if name.startswith("baselines/")]
RECIPES = [name for name in NAMES if name not in BASELINES and "zero" not in name]


def write_table(path, seed, columns=("x", "y", "noise"), classes=("a", "=1+1", "c")):
    xs, labels = labelled_sequences(seed, classes=classes)
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "label", *columns])
        order = [("x", "y", "noise").index(name.lower()) for name in columns]
        for i, (x, label) in enumerate(zip(xs, labels, strict=True)):
            writer.writerows([f"s{seed}-{i}", label, *frame[order]] for frame in x)
    return xs, labels


@pytest.fixture(autouse=True)
def tables(scratch_folders):
    write_table("train.csv", 0)
    write_table("test.csv", 1)


def rvsml(*args):
    """Run a command, and return its new folder."""
    before = set(Path().glob("runs/*"))
    figures = ["--figures=false"] if args[0] == "run" else []
    main([args[0], "--trainer.enable_progress_bar=false", *figures, *map(str, args[1:])])
    [folder] = set(Path().glob("runs/*")) - before or [None]
    return folder


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_real_run_is_quiet_and_fills_its_folder():
    command = [sys.executable, "-m", "lightning_rvsml", "run", "--data.train", "train.csv"]
    command += ["--plain", "raw"]
    done = subprocess.run([*command, "--data.test", "test.csv"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "warn" not in (done.stdout + done.stderr).lower()
    [folder] = Path("runs").iterdir()
    names = {path.name for path in folder.iterdir()}
    assert names >= {"config.yaml", "model.ckpt", "metrics.json", "confusion_matrix.png"}
    assert "last.ckpt" not in names
    scores = metrics(folder)
    assert scores["test/map"] > 0.95 > 0.8 > scores["test/plain_map"]
    assert f"{100 * scores['test/plain_map']:.2f}" in done.stdout and "Plain DTW" in done.stdout


@pytest.mark.slow
def test_the_demo_shows_learning_beside_plain_dtw(capsys):
    main(["demo"])
    lines = [line.rsplit(None, 2) for line in capsys.readouterr().out.splitlines() if "DTW" in line]
    assert lines[0] == ["Plain DTW", "78.41", "94.86"]
    assert len(lines) >= 3 and all(float(line[1]) > 84 for line in lines[1:])
    assert not list(Path().glob("*/"))


@pytest.fixture(scope="module")
def fake_roots(tmp_path_factory):
    return {name: write(tmp_path_factory.mktemp(name)) for name, write in WRITERS.items()}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.slow
def test_every_recipe_runs(recipe, fake_roots, capsys):
    config = yaml.safe_load((FOLDER / f"{recipe}.yaml").read_text())
    options = [f"--data.root={fake_roots[recipe.split('/')[0]]}", "--trainer.max_epochs=2"]
    if config["model"]["class_path"] in ("DeepRVSML", "TemporalRVSML"):
        options.append("--model.encoder.width=16")
    if recipe.startswith("ntu/indrnn"):
        options += ["--model.width=16", "--model.rvsml_epochs=1"]
    if config["model"].get("init_args", {}).get("select"):
        options += ["--model.select_lengths=[2]", "--model.select_betas=[0.1]"]
    folder = rvsml("run", "--config", recipe, *options, "--plain=false")
    model, saved = rv.load(folder), yaml.safe_load((folder / "config.yaml").read_text())["data"]
    (data := pkgutil.resolve_name(saved["class_path"])(**saved["init_args"])).setup("test")
    expected = searched_map(model, data.splits["test"])
    assert metrics(folder)["test/map"] == pytest.approx(expected, abs=1e-3)
    assert type(model).__name__ == config["model"]["class_path"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.slow
def test_a_baseline_takes_the_data_and_measure_of_a_plain_recipe(baseline, fake_roots, capsys):
    options = [f"--data.root={fake_roots['sad']}", "--trainer.max_epochs=2"]
    folder = rvsml("run", "--config=sad/plain_opw", f"--config={baseline}", *options)
    chosen = yaml.safe_load((FOLDER / f"{baseline}.yaml").read_text())["model"]["init_args"]
    name, model = (chosen.get("method") or chosen["loss"])["class_path"], rv.load(folder)
    assert model.measure == rv.OPW(cost_scale=0.01) and model.display_name() == f"{name}, OPW"
    assert metrics(folder)["test/map"] > 0.5
    printed = capsys.readouterr()
    assert f"{name}, OPW (test)" in printed.out and not printed.err


@pytest.mark.slow
def test_a_classifier_behind_rvsml_is_fitted_tested_and_used():
    options = ["--model=KernelizedCOV", "--model.rvsml=LinearRVSML", "--model.rvsml.beta=0.1"]
    folder = rvsml(
        "run", *options, "--data.train=train.csv", "--data.test=test.csv", "--figures=true"
    )
    assert (folder / "confusion_matrix.png").exists() and rv.load(folder).rvsml.beta == 0.1
    again = rvsml("test", "--ckpt_path", folder, "--data.test=test.csv")
    assert metrics(again)["test/accuracy"] == metrics(folder)["test/accuracy"]
    rvsml("predict", "--ckpt_path", folder, "--data.predict=test.csv", "--output=out.csv")
    truth = labelled_sequences(1, classes=("a", "'=1+1", "c"))[1]
    right = [row["label"] == label for row, label in zip(rows("out.csv"), truth, strict=True)]
    assert np.mean(right) == pytest.approx(metrics(folder)["test/accuracy"])


@pytest.mark.slow
def test_a_model_that_fits_in_one_go_is_never_resumed():
    first = rvsml("fit", "--config=baselines/rvml", "--data.train=train.csv")
    options = ["--trainer.max_epochs=3", "--model.method.beta=100", "--data.train=train.csv"]
    again = rv.load(rvsml("fit", "--ckpt_path", first, *options))
    assert again.weight.equal(rv.load(rvsml("fit", "--config=baselines/rvml", *options)).weight)
    assert not again.weight.allclose(rv.load(first).weight, rtol=0.1)


def test_a_front_that_was_saved_before_an_option_existed_is_unchanged():
    folder = rvsml("fit", "--model=KernelizedCOV", "--model.rvsml=PlainDistance", LINEAR[1])
    checkpoint = torch.load(folder / "model.ckpt")
    del checkpoint["hyper_parameters"]["rvsml"]["init_args"]["shorten_to"]
    torch.save(checkpoint, "old.ckpt")
    long_config = "--config={" + " " * 300 + '"data": {"test": "test.csv"}}'
    assert metrics(rvsml("test", "--ckpt_path=old.ckpt", long_config))["test/accuracy"] > 0.5


def test_a_part_in_the_wrong_place_is_explained(capsys):
    folder = rvsml("fit", "--model=KernelizedCOV", "--model.rvsml=PlainDistance", LINEAR[1])
    for options, message in [
        (["--model=ITML"], "--model.method ITML"),
        (["--ckpt_path", folder, "--model.rvsml.normalize=center"], "stays as it is"),
    ]:
        with pytest.raises(SystemExit):
            rvsml("fit", *options, LINEAR[1])
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [("sad/plain_dtw", (56.58, 96.36)), ("msr_action3d/plain_dtw", (57.50, 79.85))],
)
def test_plain_recipes_give_the_known_rows(recipe, expected, real_data):
    scores = metrics(rvsml("test", "--config", recipe, "--data.root", real_data))
    assert (100 * scores["test/map"], 100 * scores["test/accuracy"]) == pytest.approx(
        expected, abs=0.05
    )


def test_the_linear_recipe_reaches_the_papers_row(real_data):
    scores = metrics(
        rvsml("run", "--config=sad/linear_dtw", "--data.root", real_data, "--plain=false")
    )
    assert 100 * scores["test/map"] > 60.24 - 0.5 and 100 * scores["test/accuracy"] > 96.23 - 0.5


@pytest.mark.slow
def test_fit_then_validate_test_and_predict_from_its_config_and_checkpoint():
    fitted = rvsml(
        "fit",
        *LINEAR,
        "--data.test=test.csv",
        "--data.val_fraction=0.25",
        "--model.measure.window=2",
    )
    saved = ["--ckpt_path", fitted / "model.ckpt", "--config", fitted / "config.yaml"]
    assert metrics(rvsml("validate", *saved))["val/map"] == metrics(fitted)["val/map"]
    tested = metrics(rvsml("test", *saved))
    assert tested == metrics(rvsml("test", *saved[:2], "--data.test=test.csv"))
    assert len(rows(rvsml("predict", *saved) / "predictions.csv")) == 24
    again = rvsml("run", *saved[2:])
    assert metrics(again)["test/map"] == tested["test/map"]
    assert rv.load(again / "model.ckpt").measure == rv.DTW(window=2)


def test_flags_beat_the_checkpoint():
    checkpoint = rvsml("fit", *LINEAR, "--model.measure.window=0", "--model.k=3") / "model.ckpt"
    for flags, expected in [
        ([], (0, 3)),
        (["--model.measure.window", "null", "--model.k=1"], (None, 1)),
    ]:
        folder = rvsml("test", "--ckpt_path", checkpoint, "--data.test=test.csv", *flags)
        used = yaml.safe_load((folder / "config.yaml").read_text())["model"]["init_args"]
        assert (used["measure"]["init_args"]["window"], used["k"]) == expected


@pytest.mark.parametrize("search", ["exact", "shortlist", "virtual"])
@pytest.mark.slow
def test_predictions_need_no_training_file_and_match_columns_by_name(search):
    checkpoint = rvsml("fit", *LINEAR) / "model.ckpt"
    Path("train.csv").unlink()
    xs, labels = write_table("new.csv", 2, columns=("NOISE", "y", "x"))
    options = ["--data.predict=new.csv", "--output=out.csv", f"--search={search}"]
    rvsml("predict", "--ckpt_path", checkpoint, *options)
    table, model = rows("out.csv"), rv.load(checkpoint)
    assert [row["id"] for row in table] == [f"s2-{i}" for i in range(24)]
    assert [row["label"] for row in table] == [label.replace("=", "'=") for label in labels]
    if search != "virtual":
        distances, neighbors = model.nearest(xs, 5)
        assert [json.loads(row["neighbors"]) for row in table] == model.train_ids[
            neighbors
        ].tolist()
        assert [float(row["distance"]) for row in table] == pytest.approx(distances[:, 0], 1e-4)


def test_without_a_test_file_the_run_scores_held_out_data(capsys):
    scores = metrics(rvsml("run", *LINEAR, "--model.measure=OPW"))
    assert {"val/map", "val/plain_map"} <= set(scores) and "test/map" not in scores
    assert "Plain OPW (validation)" in capsys.readouterr().out
    assert "val/plain_map" not in metrics(rvsml("run", *LINEAR, "--plain=false"))


def test_cross_validation_reports_the_mean_and_the_deviation(capsys):
    folder = rvsml("run", *LINEAR, "--folds=3", "--plain=raw")
    scores = metrics(folder)
    folds = [scores[f"cv/plain_map_fold{i}"] for i in range(3)]
    assert len(set(folds)) == 3
    assert scores["cv/plain_map"] == pytest.approx(np.mean(folds))
    assert scores["cv/plain_map_std"] == pytest.approx(np.std(folds, ddof=1))
    assert f"{100 * scores['cv/map']:.2f} ± " in capsys.readouterr().out
    assert len(rv.load(folder / "model.ckpt").train_ids) == 24


def test_a_monitored_checkpoint_is_the_one_that_is_scored_and_saved():
    worst = {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val/map", "mode": "min"}}
    options = ["--model=DeepRVSML", "--model.encoder.width=8", "--trainer.max_epochs=8"]
    folder = rvsml(
        "run", "--data.train=train.csv", *options, f"--trainer.callbacks={json.dumps(worst)}"
    )
    curve = [float(row["val/map"]) for row in rows(folder / "metrics.csv") if row["val/map"]]
    assert metrics(folder)["val/map"] == pytest.approx(min(curve)) and min(curve) < curve[7]


@pytest.mark.slow
def test_predict_reads_files_as_training_did_and_needs_no_others():
    renamed = Path("train.csv").read_text().replace("id,", "clip,", 1)
    Path("train.csv").write_text(renamed)
    folder = rvsml("fit", *LINEAR, "--data.id_column=clip")
    Path("train.csv").rename("new.csv")
    for config in ([], ["--config", folder / "config.yaml"]):
        rvsml("predict", *config, "--ckpt_path", folder, "--data.predict=new.csv", "--output=o.csv")
        assert len(rows("o.csv")) == 24


@pytest.mark.parametrize(("epochs", "steps"), [(2, 2), (5, 5)])
@pytest.mark.slow
def test_a_finished_model_trains_on_with_new_data(epochs, steps):
    deep = ["--model=DeepRVSML", "--model.encoder.width=8", "--trainer.max_epochs=3"]
    first = rvsml("fit", *deep, "--data.train=train.csv")
    second = rvsml(
        "fit", "--ckpt_path", first, "--data.train=test.csv", f"--trainer.max_epochs={epochs}"
    )
    before, after = rv.load(first), rv.load(second)
    assert torch.load(second / "model.ckpt")["global_step"] == steps
    assert not torch.equal(before.encoder.layers[1].weight, after.encoder.layers[1].weight)
    assert after.train_ids[0] == "s1-0"


def test_a_run_says_what_it_learns_from_and_why_it_has_no_score(capsys):
    rvsml("run", *LINEAR, "--data.val_fraction=0")
    printed = capsys.readouterr()
    assert "24 training sequences, 3 classes, 3 features: x, y, noise" in printed.out
    assert "warning: There is no score" in printed.err


def test_two_runs_never_share_a_folder():
    assert len({create_folder(Path("runs"), "run") for _ in range(5)}) == 5


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("run --config sad/linear_dtw --data.root nowhere", "nowhere does not exist"),
        ("run --data.train missing.csv", "missing.csv"),
        ("run --data.train nan.csv", "row 3"),
        ("run --data.train train.csv --data.test narrow.csv", "noise"),
        ("run --config sad/linear", "sad/{"),
        ("run", "--data.train"),
        ("run --data.train train.csv --model LinearRVSML --model.beta -1", "beta must be"),
        ("run --data.train train.csv --model.measure Nope", "Nope"),
        ("run --data.train train.csv --folds 99", "folds must be"),
        ("run --data.train train.csv --model.measure dtw", "DTW, ExactOT, OPW"),
        ("run --data.train train.csv --data.features x,y", '"[x,y]"'),
        ("run --data.train train.csv --output p.csv", "option of rvsml predict"),
        ("run --data.train train.csv --trainer.accelerator cuda0", "cuda0"),
        ("run --data.train train.csv --trainer.max_epochs 0", "train nothing"),
        ("run --data.train train.csv --model.k 50", "Lower k"),
        (
            "fit --data.train train.csv --data.test test.csv --trainer.callbacks EarlyStopping "
            "--trainer.callbacks.monitor val/map",
            "--data.val_fraction",
        ),
        ("predict --data.predict test.csv --output ./test.csv", "would overwrite"),
        ("run --nope 1", "--nope"),
        ("test --data.train train.csv --data.test test.csv", "--ckpt_path"),
        ("predict --ckpt_path train.csv --data.predict test.csv", "train.csv is damaged"),
        ("predict --ckpt_path none.ckpt", "no checkpoint file"),
        ("train", "no command 'train'"),
    ],
)
@pytest.mark.slow
def test_a_mistake_gives_one_message_and_a_failing_status(args, message, capsys):
    Path("nan.csv").write_text("id,label,x\n1,a,1\n1,a,nan\n2,b,3\n")
    write_table("narrow.csv", 1, columns=("x", "y"))
    with pytest.raises(SystemExit) as stopped:
        main(args.split())
    error = capsys.readouterr().err
    assert stopped.value.code and error.startswith("error: ") and message in error
    assert len(error.splitlines()) <= 2


def test_help_lists_the_recipes_and_the_options(capsys):
    main(["--help"])
    text = capsys.readouterr().out
    starts = ("upgrade ", "best ", "fast ", "stream ", "wandb ", "baselines/{", "sad/{")
    places = [text.index(f"\n  {start}") for start in starts]
    assert places == sorted(places) and "_shared" not in text
    with pytest.raises(SystemExit) as stopped:
        main(["run", "--data.help", "FileDataModule"])
    assert not stopped.value.code and "tells sequences apart" in capsys.readouterr().out
