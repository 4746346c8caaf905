"""Stores what users of this version may hold, in a new folder that is never written again.

PYTHONPATH=tests python tests/releases/record.py VERSION
"""

import contextlib
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import lightning as L
import pandas as pd
from manual import ROOT, examples
from recordings import table
from reference import labelled_sequences
from releases.interface import interface
from torch import nn
from training import fit, small_ensemble, trainer

import lightning_rvsml as rv
from lightning_rvsml.cli import main
from lightning_rvsml.estimators import RVSMLClassifier

# In float64: AdamW magnifies float32's rounding, which differs between processors.
COMMON = ["--trainer.max_epochs=4", "--trainer.precision=64-true", "--trainer.accelerator=cpu"]
COMMON += ["--trainer.enable_progress_bar=false"]
CUT = "--data.train=train.csv --data.test=test.csv --data.batch_size=5 --data.val_fraction=0"
SMALL = "--model.encoder.width=4 --model.encoder.depth=1"
# The members of `best`, made small enough to store.
NETWORK = {
    "encoder": {"class_path": "PyramidEncoder", "init_args": {"width": 4, "depth": 1}},
    "augmentation": {"fit_to_data": True},
    "push": 1.0,
}
MEMBERS = [
    {"class_path": "TemporalRVSML", "init_args": NETWORK},
    {"class_path": "RocketRVSML", "init_args": {"kernels": 1}},
    {"class_path": "PlainDistance", "init_args": {"normalize": "standardize", "shorten_to": 256}},
]
RUNS = {
    "fast": f"--config=fast {CUT} --model.kernels=1",
    "best": f"--config=best {CUT} --model.members={json.dumps(MEMBERS, separators=(',', ':'))}",
    "stream": "--config=stream --data.train=train_stream.csv --data.test=test_stream.csv "
    "--data.val_fraction=0 --model.encoder.width=8 --model.encoder.depth=2 --model.lr=0.02",
}
FITS = RUNS | {
    "optimizer": f"--model=DeepRVSML {CUT} {SMALL} --optimizer=SGD --optimizer.lr=0.05 "
    "--optimizer.momentum=0.9 --lr_scheduler=ExponentialLR --lr_scheduler.gamma=0.9",
}


class KeepUnfinished(L.Callback):
    """Copies the resume point of the third epoch's start, or of the end of a shorter fit."""

    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 2:
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer, pl_module):
        if not Path("unfinished.ckpt").exists():
            shutil.copy(Path(trainer.default_root_dir, "last.ckpt"), "unfinished.ckpt")


class Host(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.front, self.head = rv.LinearRVSML().freeze(), nn.Linear(12, 1)

    def forward(self, xs):
        return self.head(self.front(xs).frames)


def write_table(path, seed, **options):
    lines = ["id,label,x,y,noise"]
    made = labelled_sequences(seed, 4, noise=0.8, **options)
    for i, (x, label) in enumerate(zip(*made, strict=True)):
        lines += [f"{i},{label}," + ",".join(f"{value:.2f}" for value in frame) for frame in x]
    Path(path).write_text("\n".join(lines) + "\n")


def write_streams(path, seeds):
    pd.concat(table(seed).assign(id=seed) for seed in seeds).round(2).to_csv(path, index=False)


def command(*args):
    """Run a command, and return its folder."""
    shutil.rmtree("runs", ignore_errors=True)
    main(args)
    [folder] = Path("runs").iterdir()
    return folder


def answers(folder):
    """The table that the model in a folder gives for the test data."""
    saved = f"--ckpt_path={folder}"
    if rv.load(folder).continuous:
        return command("segment", saved, "--data.predict=test_stream.csv") / "events.csv"
    return command("predict", saved, "--data.predict=test.csv") / "predictions.csv"


def record_runs(release):
    kept = shutil.ignore_patterns("*.csv", "hparams.yaml")
    for name, options in RUNS.items():
        made = command("run", *COMMON, *options.split(), "--figures=false")
        run = shutil.copytree(made, release / "runs" / name, ignore=kept)
        shutil.copy(answers(run), run)

    options = [f"--ckpt_path={release}/runs/best", "--data.enroll=new.csv", "--forget_labels=b"]
    enrolled = shutil.copytree(command("enroll", *options), release / "enrolled")
    shutil.copy(answers(enrolled), enrolled)


def record_unfinished_fits(release):
    for name, options in FITS.items():
        (folder := release / "unfinished" / name).mkdir(parents=True)
        shutil.copy(command("fit", *COMMON, *options.split()) / "config.yaml", folder)
        keep = "--trainer.callbacks=__main__.KeepUnfinished"
        shutil.copy(command("fit", *COMMON, *options.split(), keep) / "model.ckpt", folder)
        shutil.move("unfinished.ckpt", folder / "last.ckpt")


def record_python_objects(release):
    train, queries = labelled_sequences(0, 4), labelled_sequences(1, 1)[0]
    encoders = ("linear", rv.TemporalEncoder(width=4, depth=1), "rocket", "ensemble")
    small = small_ensemble().members
    for encoder in encoders:
        with mock.patch("lightning_rvsml.estimators.default_members", lambda **_: small):
            fitted = RVSMLClassifier(encoder, max_epochs=3, random_state=0).fit(*train)
        if encoder == "linear":
            fitted.enroll(labelled_sequences(2, 1)[0][:1], "d")
        results = fitted.kneighbors(queries, 2)[0].tolist(), fitted.predict_proba(queries).tolist()
        name = encoder if isinstance(encoder, str) else "temporal"
        (path := release / "estimators" / f"{name}.pickle").parent.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps((fitted, *results)))

    host, saving = Host(), trainer()
    host.front.load_state_dict(fit(rv.LinearRVSML()).state_dict())
    saving.strategy.connect(host)
    saving.save_checkpoint(release / "host.ckpt", weights_only=True)
    (release / "host.json").write_text(json.dumps(host(queries)[:, 0].tolist()) + "\n")


def record_manual(release, checkout=ROOT):
    """Store the code of a checkout's manual, which `test_manuals.py` runs."""
    text = json.dumps(examples(checkout), separators=(",", ":"))
    (release / "manual.json").write_text(text + "\n")


def record(release):
    write_table("train.csv", 0)
    write_table("test.csv", 1)
    write_table("new.csv", 2, classes=["d"])
    write_streams("train_stream.csv", range(3))
    write_streams("test_stream.csv", [3])
    for path in Path().glob("*.csv"):
        shutil.copy(path, release)
    (release / "interface.json").write_text(json.dumps(interface(), separators=(",", ":")) + "\n")
    record_manual(release)
    record_runs(release)
    record_unfinished_fits(release)
    record_python_objects(release)


if __name__ == "__main__":
    (release := Path(__file__).absolute().with_name(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(release)
