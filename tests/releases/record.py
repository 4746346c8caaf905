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

import lightning as L
from reference import labelled_sequences
from releases.interface import interface

from lightning_rvsml import TemporalEncoder
from lightning_rvsml.cli import main
from lightning_rvsml.estimators import RVSMLClassifier

# In float64: AdamW magnifies float32's rounding, which differs between processors.
COMMON = ["--data.train=train.csv", "--data.batch_size=5", "--data.val_fraction=0"]
COMMON += ["--trainer.max_epochs=4", "--trainer.precision=64-true", "--trainer.accelerator=cpu"]
COMMON += ["--trainer.enable_progress_bar=false"]
SMALL = "--model.encoder.width=4 --model.encoder.depth=1"
FITS = {
    "linear": "--model=LinearRVSML --model.tol=0",
    "deep": f"--model=DeepRVSML {SMALL} --model.frame_fraction=0.5",
    "temporal": f"--model=TemporalRVSML {SMALL}",
    "deep_baseline": f"--model=DeepBaseline {SMALL}",
    "indrnn": "--model=IndRNN --model.width=4 --model.depth=1 --model.rvsml=LinearRVSML",
}


class KeepUnfinished(L.Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 2:
            shutil.copy(Path(trainer.default_root_dir, "last.ckpt"), "unfinished.ckpt")


def write_table(path, seed):
    lines = ["id,label,x,y,noise"]
    for i, (x, label) in enumerate(zip(*labelled_sequences(seed, 4, noise=0.8), strict=True)):
        lines += [f"{i},{label}," + ",".join(f"{value:.2f}" for value in frame) for frame in x]
    Path(path).write_text("\n".join(lines) + "\n")


def command(*args):
    """Run a command, and return its folder."""
    shutil.rmtree("runs", ignore_errors=True)
    main(args)
    [folder] = Path("runs").iterdir()
    return folder


def record(release):
    for name, seed in (("train.csv", 0), ("test.csv", 1)):
        write_table(name, seed)
        shutil.copy(name, release)
    (release / "interface.json").write_text(json.dumps(interface(), separators=(",", ":")) + "\n")

    options = [*COMMON, *FITS["temporal"].split(), "--data.test=test.csv", "--figures=false"]
    kept = shutil.ignore_patterns("metrics.csv", "hparams.yaml")
    run = shutil.copytree(command("run", *options), release / "run", ignore=kept)
    output = f"--output={release}/predictions.csv"
    command("predict", f"--ckpt_path={run}", "--data.predict=test.csv", output)

    for name, options in FITS.items():
        (folder := release / "unfinished" / name).mkdir(parents=True)
        shutil.copy(command("fit", *COMMON, *options.split()) / "config.yaml", folder)
        keep = "--trainer.callbacks=__main__.KeepUnfinished"
        shutil.copy(command("fit", *COMMON, *options.split(), keep) / "model.ckpt", folder)
        shutil.copy("unfinished.ckpt", folder / "last.ckpt")

    fitted = [
        RVSMLClassifier(encoder, max_epochs=3, random_state=0).fit(*labelled_sequences(0, 4))
        for encoder in ("linear", TemporalEncoder(width=4, depth=1))
    ]
    found = [one.kneighbors(labelled_sequences(1, 1)[0], 2)[0].tolist() for one in fitted]
    (release / "estimators.pickle").write_bytes(pickle.dumps(list(zip(fitted, found, strict=True))))


if __name__ == "__main__":
    (release := Path(__file__).absolute().with_name(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(release)
