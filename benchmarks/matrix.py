"""The rows that results.py can run, as options of `rvsml`, and what each may tune."""

import math
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from lightning_rvsml.cli.recipes import folder_recipes

ACTION, DAILY = "msr_action3d", "msr_daily_activity3d"
MEASURES = ("dtw", "opw")
HAS_FOLDS = [0, 1, 2, 3, 4]
# The part of the training set that tuning holds out. On the MSR sets that is two subjects of five.
HELD_OUT = {"sad": 0.05, "has": 0.15, ACTION: 0.4, DAILY: 0.4, "chalearn": 0.1}
COST_SCALES = (0.3, 3.0, 30.0)

_NORMALIZE = {"model.normalize": ["center", "standardize"]}
_RATES = {"model.lr": [5e-5, 5e-4, 5e-3]}
_RIDGES = [1e-5, 1e-3, 3e-2]
LINEAR_BASELINES = {
    "itml": {"model.method.gamma": [0.001, 0.03, 1.0]} | _NORMALIZE,
    "lmnn": {"model.method.max_iter": [3, 10, 40]} | _NORMALIZE,
    "scml": {"model.method.beta": [1e-5, 1e-4, 1e-3]} | _NORMALIZE,
    "rvml": {"model.method.beta": _RIDGES} | _NORMALIZE,
    "ldmlt": {"model.method.lr": [0.005, 0.02, 0.08]} | _NORMALIZE,
    "swmd": {"model.method.lr": [0.001, 0.01, 0.03]} | _NORMALIZE,
}
DEEP_BASELINES = {
    "nca": _RATES | {"model.loss.scale": [4, 16]},
    "contrastive": _RATES | {"model.loss.margin": [0.5, 1.2]},
    "binomial": _RATES | {"model.loss.beta": [5, 50]},
    "lifted": _RATES | {"model.loss.scale": [4, 16]},
    # Its hinge is nearly always active, so the margin matters less than how hard the hardest is.
    "hard_triplet": _RATES | {"data.batch_size": [4, 32]},
    "semi_hard_triplet": _RATES | {"model.loss.margin": [0.1, 0.4]},
    "multi_similarity": _RATES | {"model.loss.beta": [5, 50]},
}
_BETAS = {"model.rvsml.beta": [0.01, 1.0, 100.0]}
# On raw sequences, and behind RVSML.
CLASSIFIERS = {
    "kernelized_cov": (
        {"model.bandwidth": [4, 16, 64], "model.normalize": ["rescale", "standardize"]},
        _BETAS | {"model.bandwidth": [8, 32]},
    ),
    **dict.fromkeys(
        ("ts_lstm", "indrnn"),
        (
            {"model.lr": [1e-3, 3e-3, 1e-2], "model.normalize": ["rescale", "standardize"]},
            _BETAS | {"model.lr": [1e-3, 1e-2]},
        ),
    ),
}

_DIRECTIONS = ("--data.features=[pair_directions]", "--data.l2_normalize=false")
_VIRTUAL = {
    "margin": '{"class_path": "LargeMargin"}',
    "barycenter": '{"class_path": "Barycenter", "init_args": {"length": 20}}',
}
# Training sequences, their mean length, and features.
_SIZES = {
    "sad": (6600, 40, 13),
    "has": (1995, 57, 22),
    ACTION: (284, 40, 570),
    DAILY: (160, 195, 570),
}


@dataclass(frozen=True)
class Row:
    """Options for a fit, and the values among which tuning chooses.

    `search` is a recipe whose measure scores the fit; if that is OPW, its cost scale is then tuned.
    `tuned_as` is the row whose fit this one shares.
    """

    options: tuple[str, ...]
    grid: dict[str, list[Any]] = field(default_factory=dict)
    search: str | None = None
    tuned_as: str | None = None

    def trials(self) -> list[str]:
        flags = [[f"--{name}={value}" for value in values] for name, values in self.grid.items()]
        return [" ".join(combination) for combination in product(*flags)]


def _recipes() -> dict[str, Row]:
    return {
        name: Row((f"--config={name}",))
        for name in folder_recipes()
        if not name.startswith("baselines/") and not name.endswith("zero_shot")
    }


def _baselines(dataset: str) -> dict[str, Row]:
    rows = {}
    for method, grid in (LINEAR_BASELINES | DEEP_BASELINES).items():
        options = (f"--config={dataset}/plain_dtw", f"--config=baselines/{method}")
        options += ("--data.val_fraction=0", *(_DIRECTIONS if dataset == DAILY else ()))
        if method in DEEP_BASELINES and dataset in (ACTION, DAILY):
            options += ("--model.dimension=64",)
        dtw = f"{dataset}/{method}_dtw"
        rows[dtw] = Row(options, grid, f"{dataset}/plain_dtw")
        rows[f"{dataset}/{method}_opw"] = Row(options, grid, f"{dataset}/plain_opw", tuned_as=dtw)
    return rows


def _variants(dataset: str, measure: str) -> dict[str, Row]:
    """RVSML's rows that have no recipe of their own."""
    linear, deep = (f"--config={dataset}/{kind}_{measure}" for kind in ("linear", "deep"))
    rows = {}
    for name, virtual in _VIRTUAL.items():
        targets = f"--model.virtual={virtual}"
        fixed = ("--model.select=false", "--model.beta=1e-5", "--model.normalize=center")
        rows[name] = Row((linear, targets, *fixed))
        free = ("--model.encoder.l2_normalize=false", "--model.normalize=center")
        rows[f"deep_{name}"] = Row((deep, targets, *free))
    if dataset in _SIZES:
        rows |= _on_equal_terms(dataset, measure)
    if dataset == DAILY:
        rows["plain_directions"] = Row((f"--config={dataset}/plain_{measure}", *_DIRECTIONS))
    return {f"{dataset}/{name}_{measure}": row for name, row in rows.items()}


def _on_equal_terms(dataset: str, measure: str) -> dict[str, Row]:
    """RVSML with the baselines' tuning: RVML's ridges, or 1,000 steps of 128 frames."""
    count, length, features = _SIZES[dataset]
    linear, deep = (f"--config={dataset}/{kind}_{measure}" for kind in ("linear", "deep"))
    mass = features * (length if measure == "dtw" else 1)  # a sequence's variance times its plan
    betas = {"model.beta": [float(f"{ridge * mass:.1g}") for ridge in _RIDGES]}
    scalings = {"model.normalize": ["rescale", "standardize"]}
    epochs = math.ceil(1000 / math.ceil(count / 32))
    narrow = (deep, "--model.encoder.width=256", "--model.weight_decay=0.01")
    narrow += ("--model.encoder.batch_norm=true", "--model.encoder.l2_normalize=true")
    narrow += (f"--trainer.max_epochs={epochs}", f"--model.refresh_every={epochs // 3 + 1}")
    narrow += (f"--model.frame_fraction={4 / length:.2f}", "--data.batch_size=32")
    search = f"{dataset}/plain_{measure}"
    return {
        "linear_equal": Row((linear, "--model.select=false"), betas | scalings, search),
        "deep_equal": Row(narrow, _RATES | {"model.virtual.length": [2, 4]}, search),
    }


def _classifiers(dataset: str) -> dict[str, Row]:
    rows = {}
    for name, (raw, encoded) in CLASSIFIERS.items():
        for recipe, grid in {name: raw, f"{name}_dtw": encoded, f"{name}_opw": encoded}.items():
            rows[f"{dataset}/{recipe}"] = Row((f"--config={dataset}/{recipe}",), grid)
    for name, virtual in _VIRTUAL.items():
        options = (f"--config={dataset}/kernelized_cov_opw", f"--model.rvsml.virtual={virtual}")
        options += ("--model.rvsml.normalize=rescale",)
        rows[f"{dataset}/kernelized_cov_{name}_opw"] = Row(
            options, CLASSIFIERS["kernelized_cov"][1]
        )
    return rows


def all_rows() -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for dataset in HELD_OUT:
        rows |= _baselines(dataset)
        for measure in MEASURES:
            rows |= _variants(dataset, measure)
    return rows | _recipes() | _classifiers(ACTION) | _classifiers(DAILY)
