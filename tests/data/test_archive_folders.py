"""The folder of a UEA or UCR dataset, as it is downloaded."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from reference import dtw, labelled_sequences, table

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.data import FileDataModule, read

QUIET = "--trainer.enable_progress_bar=false"


def ts(xs, labels):
    rows = (
        ":".join([*(",".join(map(str, one)) for one in x.T), y])
        for x, y in zip(xs, labels, strict=True)
    )
    return "@problemName Toy\n@classLabel true 1 2 3\n@data\n" + "\n".join(rows)


def wide(xs, labels, separator):
    return "\n".join(
        separator.join([y, *map(str, x[:8, 0])]) for x, y in zip(xs, labels, strict=True)
    )


WRITERS = {
    ".ts": ts,
    ".tsv": lambda *part: wide(*part, "\t"),
    ".txt": lambda *part: wide(*part, "  "),
    ".arff": lambda *part: "@relation Toy",
}


def download(suffixes=(".ts", ".txt", ".arff"), name="Toy", spell=str):
    """24 training and 15 test sequences."""
    (folder := Path("archive", name)).mkdir(parents=True)
    for note in ("README.md", f"{name}.txt", ".DS_Store"):
        (folder / note).write_text("About this dataset")
    for split, part in (("TRAIN", (0, 8)), ("TEST", (1, 5))):
        for suffix in suffixes:
            text = WRITERS[suffix](*labelled_sequences(*part, classes="123"))
            (folder / spell(f"{name}_{split}{suffix}")).write_text(text)
    return folder


def sizes(**options):
    (data := FileDataModule(**options)).setup()
    return {name: len(split) for name, split in data.splits.items() if name != "val_gallery"}


@pytest.mark.parametrize(
    ("suffixes", "spell"),
    [
        ((".ts", ".txt", ".arff"), str),
        ((".ts",), str.lower),
        ((".tsv",), str.upper),
        ((".txt", ".arff"), str),
    ],
)
def test_the_folder_brings_both_sets_and_nothing_is_held_out(suffixes, spell):
    (data := FileDataModule(train=download(suffixes, spell=spell))).setup()
    assert "val" not in data.splits and len(data.splits["train"]) == 24
    expected = labelled_sequences(1, 5)[0][0]
    expected = expected if ".ts" in suffixes else expected[:8, :1]
    np.testing.assert_allclose(data.splits["test"].sequences()[0], expected, rtol=1e-6)


def test_bare_numbers_under_another_spelling_need_their_layout_named():
    folder = download([".tsv"], spell=str.lower)
    with pytest.raises(rv.InputError, match="layout='wide'"):
        sizes(train=folder)
    assert sizes(train=folder, layout="wide")["test"] == 15


def test_a_named_test_set_wins_and_the_folder_alone_is_its_test_set():
    folder = download()
    assert sizes(train=folder, test=folder / "Toy_TRAIN.ts")["test"] == 24
    assert sizes(test=folder, predict=folder) == {"test": 15, "predict": 15}
    with pytest.raises(rv.InputError, match=r"Name one of them: Toy_TRAIN\.ts or Toy_TEST\.ts"):
        read(folder)


def test_what_a_run_leaves_in_the_folder_does_not_hide_the_dataset():
    ((folder := download()) / "runs").mkdir()
    (folder / "predictions.csv").write_text("id,label\n0,1\n")
    assert sizes(train=folder)["test"] == 15


@pytest.mark.parametrize("suffix", [".ts", ".txt"])
@pytest.mark.parametrize("other", ["Toy_VAL.ts", "more.npz", "more.mat"])
def test_recordings_beside_a_dataset_are_not_dropped(suffix, other):
    ((folder := download([suffix])) / other).write_text(
        ts(*labelled_sequences(2, 2, classes="123"))
    )
    (folder / "Toy.jpg").touch()
    with pytest.raises(rv.InputError, match=rf"{other} may hold.*ignore_files=\['{other}'\]"):
        sizes(train=folder)
    assert sizes(train=folder, ignore_files=[other])["test"] == 15
    if (suffix, other) == (".ts", "Toy_VAL.ts"):
        assert sizes(train=folder, val=folder / other)["val"] == 6


def test_any_other_bare_path_is_pointed_to_its_flag(capsys):
    with pytest.raises(SystemExit):
        main(["run", "train.csv"])
    assert "--data.train" in capsys.readouterr().err


@pytest.mark.parametrize("other", ["walk", "bus_walk", "bus_stop_train"])
def test_recordings_that_happen_to_have_such_names_are_all_read(other):
    (folder := Path("new")).mkdir()
    for name in ("bus_train", "bus_test", other):
        (folder / f"{name}.txt").write_text("x,y\n1,2\n3,4\n")
    assert sizes(predict=folder) == {"predict": 3}


@pytest.mark.slow
@pytest.mark.parametrize(("config", "kind"), [("fast", rv.RocketRVSML), ("best", rv.EnsembleRVSML)])
def test_the_command_takes_the_folder_by_itself(config, kind, capsys):
    folder = str(download())
    main(["run", "--config", config, folder, "--trainer.max_epochs=8", QUIET])
    [run] = Path("runs").iterdir()
    scores = json.loads((run / "metrics.json").read_text())
    assert scores["test/accuracy"] > 0.9 and (run / "class_distances.png").exists()
    assert type(rv.load(run)) is kind and not capsys.readouterr().err
    main(["predict", f"--ckpt_path={run}", f"--data.predict={folder}", "--output=out.csv", QUIET])
    labels = np.loadtxt("out.csv", delimiter=",", usecols=1, skiprows=1)
    assert np.mean(labels == [1, 2, 3] * 5) == pytest.approx(scores["test/accuracy"])


def test_several_folders_are_not_taken_for_the_last(capsys):
    with pytest.raises(SystemExit):
        main(["run", str(download()), str(download(name="Other"))])
    assert "error:" in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.slow
def test_the_benchmark_scores_each_set_once_and_resumes(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    archive, runs = importlib.import_module("archive"), []
    download(), download([".tsv"], "Other")
    score = archive.score

    def interrupted_once(folder, method, seed):
        runs.append(f"{folder.name}/{method}")
        if len(runs) == 2:
            raise KeyboardInterrupt
        return score(folder, method, seed)

    monkeypatch.setattr(archive, "score", interrupted_once)
    command = ["--data=archive", "--output=scores", "--methods", "DTW", "rocket"]
    with pytest.raises(KeyboardInterrupt):
        archive.main(command)
    archive.main(command)
    assert runs == ["Other/DTW", "Other/rocket", "Other/rocket", "Toy/DTW", "Toy/rocket"]
    (xs, labels), (queries, truth) = labelled_sequences(0), labelled_sequences(1, 5)
    nearest = table(lambda x, y: dtw(x, y)[0], queries, xs).argmin(1)
    recorded = json.loads(Path("scores/archive.json").read_text())["Toy/DTW"]["seed 0"]
    assert recorded["accuracy"] == pytest.approx(
        100 * np.mean(np.array(labels)[nearest] == truth), abs=1e-3
    )
    assert "over 2 sets" in capsys.readouterr().out and Path("scores/archive.png").exists()
