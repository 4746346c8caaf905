"""Runs the zero-shot recipes on the MSR datasets and prints the table of docs/zero-shot.md.

    python benchmarks/zero_shot.py --data DIR --word-vectors FILE

Split k leaves the classes k, k + 4, k + 8 and so on unseen. Each cell is the mean over the four
splits, with its mean and standard deviation over the seeds.
"""

import argparse
import contextlib
import io
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from lightning_rvsml.cli import main
from lightning_rvsml.data import MSRAction3D, MSRDailyActivity3D

DATASETS = {"msr_action3d": MSRAction3D, "msr_daily_activity3d": MSRDailyActivity3D}
SPLITS = 4
ROWS = {
    "words": [],
    "vec": ["--model.virtual.sentence_vectors=mean"],
    "shuffled": [],
    "uncentred": ["--model.virtual.center=false"],
    "generalised": ["--data.test_subjects=[2,4,6,8,10]"],
}
GENERALISED = ("seen_accuracy", "unseen_accuracy", "harmonic_mean")


def run(name: str, options: list[str], phrases: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        Path(folder, "phrases.json").write_text(json.dumps(phrases))
        quiet = ["--plain=false", "--figures=false", "--trainer.callbacks=[]"]
        quiet += ["--trainer.enable_progress_bar=false", "--trainer.enable_checkpointing=false"]
        where = [
            f"--trainer.default_root_dir={folder}",
            f"--data.descriptions={folder}/phrases.json",
        ]
        main(["run", f"--config={name}/zero_shot", *quiet, *where, *options])
        return json.loads(next(Path(folder).glob("*/metrics.json")).read_text())


def measure(name: str, row: str, arguments: argparse.Namespace) -> str:
    data = DATASETS[name](root=arguments.data)
    data.setup()
    phrases = list(data.class_descriptions().values())
    names = (
        [f"generalized_{n}" for n in GENERALISED]
        if row == "generalised"
        else ["zero_shot_accuracy"]
    )
    scores = np.zeros((len(names), len(arguments.seeds), SPLITS))
    for i, seed in enumerate(arguments.seeds):
        for split in range(SPLITS):
            shuffled = np.random.default_rng([seed, split]).permutation(phrases).tolist()
            options = [
                f"--data.root={arguments.data}",
                f"--data.word_vectors={arguments.word_vectors}",
                f"--data.unseen_classes={list(range(split, len(phrases), SPLITS))}",
                f"--seed_everything={seed}",
                *ROWS[row],
            ]
            metrics = run(name, options, shuffled if row == "shuffled" else phrases)
            scores[:, i, split] = [100 * metrics[f"test/{score}"] for score in names]
            print(name, row, f"seed {seed}, split {split}:", scores[:, i, split], file=sys.stderr)
    splits = ", ".join(f"{value:.1f}" for value in scores[-1].mean(0))
    return f"{' / '.join(summary(score.mean(1).tolist()) for score in scores)} | {splits}"


def summary(values: list[float]) -> str:
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds the datasets")
    parser.add_argument("--word-vectors", default="fse/word2vec-google-news-300")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--rows", nargs="+", choices=ROWS, help="by default those of the docs")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    print("| Dataset | Row | Accuracy % | By split |\n|---|---|---|---|")
    for name in arguments.datasets:
        for row in arguments.rows or list(ROWS)[: None if name == "msr_action3d" else 3]:
            print(f"| {name} | {row} | {measure(name, row, arguments)} |", flush=True)
