"""Runs the zero-shot recipes on the MSR datasets and prints the figures of docs/results.md.

    python benchmarks/zero_shot.py --data DIR --word-vectors FILE

Split k leaves the classes k, k + 4, k + 8 and so on unseen. Each cell is the mean over the four
splits, with its mean and standard deviation over the seeds. The rows generalised, gate and no_gate
score only the even subjects. The others have no test set, and score all subjects.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import run_recipe

from lightning_rvsml.data import MSRAction3D, MSRDailyActivity3D

DATASETS = {"msr_action3d": MSRAction3D, "msr_daily_activity3d": MSRDailyActivity3D}
SPLITS = 4
WORD2VEC = "--data.word_vectors={word_vectors}", "--trainer.callbacks=[]"
# Each row's recipe and options.
ROWS = {
    "sentences": ("zero_shot_sentences",),
    "shuffled_sentences": ("zero_shot_sentences",),
    "words": ("zero_shot", *WORD2VEC),
    "vec": ("zero_shot", *WORD2VEC, "--model.virtual.sentence_vectors=mean"),
    "shuffled": ("zero_shot", *WORD2VEC),
    "uncentred": ("zero_shot", *WORD2VEC, "--model.virtual.center=false"),
    "generalised": ("zero_shot", *WORD2VEC, "--data.test_subjects=[2,4,6,8,10]"),
    "gate": ("generalized_zero_shot",),
    "no_gate": ("generalized_zero_shot", "--trainer.callbacks=[]"),
}
GENERALISED_ROWS = ("generalised", "gate", "no_gate")
GENERALISED = [f"generalized_{n}" for n in ("seen_accuracy", "unseen_accuracy", "harmonic_mean")]


def run(recipe: str, options: list[str], phrases: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "phrases.json")).write_text(json.dumps(phrases))
        return run_recipe(recipe, f"--data.descriptions={path}", *options)[0]


def measure(name: str, row: str, arguments: argparse.Namespace) -> str:
    recipe, *own = ROWS[row]
    described = None if recipe == "zero_shot" else "sentences"
    data = DATASETS[name](root=arguments.data, descriptions=described)
    data.setup()
    phrases = list(data.class_descriptions().values())
    names = GENERALISED if row in GENERALISED_ROWS else ["zero_shot_accuracy"]
    scores = np.zeros((len(names), len(arguments.seeds), SPLITS))
    for i, seed in enumerate(arguments.seeds):
        for split in range(SPLITS):
            shuffled = np.random.default_rng([seed, split]).permutation(phrases).tolist()
            options = [
                f"--data.root={arguments.data}",
                f"--data.unseen_classes={list(range(split, len(phrases), SPLITS))}",
                f"--seed_everything={seed}",
                *(option.format(word_vectors=arguments.word_vectors) for option in own),
            ]
            metrics = run(f"{name}/{recipe}", options, shuffled if "shuffled" in row else phrases)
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
        for row in arguments.rows or list(ROWS)[: None if name == "msr_action3d" else 5]:
            print(f"| {name} | {row} | {measure(name, row, arguments)} |", flush=True)
