"""What Lightning users bring to the command: optimizers, callbacks and DataModules."""

import json
from pathlib import Path

import lightning as L
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import labelled_sequences
from releases.record import command, write_table
from torch.utils.data import DataLoader

import lightning_rvsml as rv
from lightning_rvsml.cli import main

SMALL = ["--model.encoder.width=8", "--trainer.max_epochs=4", "--trainer.enable_progress_bar=false"]
FILES = ["--data.train=train.csv", "--data.val_fraction=0", *SMALL]
SGD = ["--optimizer", "SGD", "--optimizer.lr", "0.1", "--optimizer.momentum", "0.9"]
HALVING = ["--lr_scheduler", "ExponentialLR", "--lr_scheduler.gamma", "0.5"]


@pytest.fixture(autouse=True)
def table(scratch_folders):
    write_table("train.csv", 0)


def logged_rates(folder, name):
    return pd.read_csv(folder / "metrics.csv")[f"lr-{name}"].dropna()


@pytest.mark.parametrize(
    ("options", "name", "expected"),
    [
        (SGD, "SGD", [0.1] * 4),
        (SGD + HALVING, "SGD", [0.1, 0.05, 0.025, 0.0125]),
        ([*HALVING, "--model.lr=0.8"], "AdamW", [0.8, 0.4, 0.2, 0.1]),
    ],
)
@pytest.mark.slow
def test_the_optimizer_and_scheduler_are_used_and_saved(options, name, expected):
    monitor = [
        "--trainer.callbacks=LearningRateMonitor",
        "--trainer.callbacks.logging_interval=epoch",
    ]
    folder = command("fit", *FILES, *options, *monitor)
    assert_allclose(logged_rates(folder, name), expected)
    config = (folder / "config.yaml").rename("config.yaml")
    assert_allclose(logged_rates(command("fit", f"--config={config}"), name), expected)


@pytest.mark.slow
def test_a_resume_goes_on_with_the_chosen_optimizer(capsys):
    unbroken = rv.load(command("fit", *FILES, "--model=DeepRVSML", *SGD, *HALVING))
    half = command("fit", *FILES, "--model=DeepRVSML", *SGD, *HALVING, "--trainer.max_epochs=2")
    saved = f"--ckpt_path={(half / 'model.ckpt').rename('half.ckpt')}"
    resumed = rv.load(command("fit", *FILES, saved))
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())
    with pytest.raises(SystemExit):
        command("fit", *FILES, saved, "--optimizer=Adam")
    assert "keeps its optimizer" in capsys.readouterr().err


def test_a_rate_that_the_optimizer_ignores_is_pointed_out(capsys):
    command("fit", *FILES, *SGD, "--model.lr=0.5")
    assert "ignores --model.lr" in capsys.readouterr().err


def test_folds_use_the_chosen_optimizer(monkeypatch):
    made, step = set(), torch.optim.SGD.step
    monkeypatch.setattr(torch.optim.SGD, "step", lambda *a, **k: made.add(a[0]) or step(*a, **k))
    command("run", *FILES, *SGD, "--folds=2", "--figures=false")
    assert len(made) == 3


@pytest.mark.slow
def test_the_best_average_is_what_is_saved_and_scored():
    best = {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val/map", "mode": "min"}}
    callbacks = json.dumps(
        [{"class_path": "EMAWeightAveraging", "init_args": {"decay": 0.5}}, best]
    )
    options = [*FILES, "--data.val_fraction=0.5", "--model.lr=0.05", "--figures=false"]
    folder = command("run", *options, f"--trainer.callbacks={callbacks}")
    curve = pd.read_csv(folder / "metrics.csv")["val/map"].dropna()[:4]
    assert curve.min() < curve.iloc[-1]
    assert json.loads((folder / "metrics.json").read_text())["val/map"] == pytest.approx(
        curve.min()
    )


class Theirs(L.LightningDataModule):
    def __init__(self, noise: float = 0.1):
        super().__init__()
        self.noise = noise

    def made(self, seed):
        items = list(zip(*labelled_sequences(seed, noise=self.noise), strict=True))
        return DataLoader(items, batch_size=5, collate_fn=list)

    def train_dataloader(self):
        return self.made(0)

    def test_dataloader(self):
        return self.made(1)

    predict_dataloader = test_dataloader


@pytest.mark.slow
def test_the_command_takes_a_foreign_datamodule():
    data = [f"--data={__name__}.Theirs", "--data.noise=1.5"]
    folder = command("run", *data, "--model=LinearRVSML", "--plain=raw")
    scores, (xs, labels) = (
        json.loads((folder / "metrics.json").read_text()),
        labelled_sequences(1, noise=1.5),
    )
    predicted = rv.load(folder).predict(xs)
    assert scores["test/accuracy"] == pytest.approx((predicted == labels).mean())
    assert scores["test/plain_map"] < scores["test/map"]
    assert (folder / "confusion_matrix.png").exists()
    saved = f"--ckpt_path={(folder / 'model.ckpt').rename('model.ckpt')}"
    table = pd.read_csv(command("predict", *data, saved) / "predictions.csv")
    assert table["label"].tolist() == predicted.tolist()


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        ("--model LinearRVSML --optimizer SGD --data.train train.csv", "", "Leave out --optimizer"),
        ("--model.encoder SkeletonEncoder", "", "required: skeleton"),
        ("--model.lr abc --model.k 2", "", "--model.lr: "),
        (
            "--model.k 2 --model.measure dtw",
            "",
            "--model.measure takes no class dtw, but DTW, ExactOT, OPW",
        ),
        ("--config bad.yaml", "trainer: {devices: 1, max_epochs: many}", "--trainer.max_epochs: "),
        ("--config bad.yaml", "model: {init_args: {k: 2, encoder: Mlp}}", "no class Mlp, but MLP"),
        ("--config bad.yaml", "trainer: [", "line"),
    ],
)
def test_a_refused_setting_is_named(options, config, message, capsys):
    Path("bad.yaml").write_text(config)
    with pytest.raises(SystemExit):
        main(["run", *options.split()])
    assert message in capsys.readouterr().err.splitlines()[0]
