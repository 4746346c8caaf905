"""Runs the zero-shot recipes on three skeleton datasets and prints the figures of docs/results.md.

    python benchmarks/zero_shot.py --data DIR --word-vectors FILE

Of n splits, split k leaves the classes k, k + n, k + 2n and so on unseen. Each cell is the mean
over the splits, with its deviation over the seeds. The rows generalised and gate score only the
even subjects, and Northwestern-UCLA its third camera. The others score all subjects. The row gate
has its three scores, and then the same for descriptions that are enrolled without the gate.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from timing import run_recipe

from lightning_rvsml.data import MSRAction3D, MSRDailyActivity3D, NorthwesternUCLA

# Each dataset with its number of splits, and how many of the rows it has by default.
DATASETS = {
    "msr_action3d": (MSRAction3D, 4, None),
    "msr_daily_activity3d": (MSRDailyActivity3D, 4, 5),
    "nw_ucla": (NorthwesternUCLA, 3, 2),
}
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
}
GENERALISED_ROWS = ("generalised", "gate")
GENERALISED = [f"generalized_{n}" for n in ("seen_accuracy", "unseen_accuracy", "harmonic_mean")]


def run(recipe: str, options: list[str], phrases: list[str]) -> tuple[dict[str, float], Any]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "phrases.json")).write_text(json.dumps(phrases))
        return run_recipe(recipe, f"--data.descriptions={path}", *options)


def without_gate(model: Any, unseen: dict[str, str], root: str) -> list[float]:
    """Give Action3D's generalised scores for descriptions that are enrolled with no rehearsal."""
    data = MSRAction3D(root=root, features=["joints", "velocity"], smoothing=1.0)
    data.setup()
    model.calibration, labels = (
        replace(model.calibration, gate=None),
        data.split("test").member_labels(),
    )
    right = model.enroll(descriptions=unseen).predict(data.split("test").sequences()) == labels
    new = np.isin(labels, list(unseen))
    return [
        right[~new].mean(),
        right[new].mean(),
        statistics.harmonic_mean([right[~new].mean(), right[new].mean()]),
    ]


def measure(name: str, row: str, arguments: argparse.Namespace) -> str:
    recipe, *own = ROWS[row]
    described = None if recipe == "zero_shot" else "sentences"
    kind, count, _ = DATASETS[name]
    data = kind(root=arguments.data, descriptions=described)
    data.setup()
    phrases = list(data.class_descriptions().values())
    names = GENERALISED if row in GENERALISED_ROWS else ["zero_shot_accuracy"]
    scores = np.zeros((len(names) * (1 + (row == "gate")), len(arguments.seeds), count))
    for i, seed in enumerate(arguments.seeds):
        for split in range(count):
            shuffled = np.random.default_rng([seed, split]).permutation(phrases).tolist()
            options = [
                f"--data.root={arguments.data}",
                f"--data.unseen_classes={list(range(split, len(phrases), count))}",
                f"--seed_everything={seed}",
                *(option.format(word_vectors=arguments.word_vectors) for option in own),
            ]
            metrics, model = run(
                f"{name}/{recipe}", options, shuffled if "shuffled" in row else phrases
            )
            found = [metrics[f"test/{score}"] for score in names]
            if row == "gate":
                unseen = dict(list(data.class_descriptions().items())[split::count])
                found += without_gate(model, unseen, arguments.data)
            scores[:, i, split] = 100 * np.array(found)
            print(name, row, f"seed {seed}, split {split}:", scores[:, i, split], file=sys.stderr)
    splits = ", ".join(f"{value:.1f}" for value in scores[len(names) - 1].mean(0))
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
        for row in arguments.rows or list(ROWS)[: DATASETS[name][2]]:
            print(f"| {name} | {row} | {measure(name, row, arguments)} |", flush=True)
