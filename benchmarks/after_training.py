"""Scores what a fitted model can do: new classes, rejection, probabilities, export and suspects.

    python benchmarks/after_training.py --data DIR new_classes --sets HAS FiftyWords Handwriting
    python benchmarks/after_training.py --data DIR confidence --sets Libras --seeds 0 1 2

DIR holds the folders has and archive. Each run is recorded in after_training.json as it ends and is
not repeated, and the tables of docs/results.md are rewritten. A run gets one core.
"""

import argparse
import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from records import AFTER_TRAINING, run_name
from sklearn.metrics import roc_auc_score
from tables import rewrite_tables
from threadpoolctl import threadpool_limits
from timing import quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import HAS, FileDataModule
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.retrieval.diagnosis import suspects

DRAWS, PREDICTED_DRAWS = 20, 3  # of one example, and of five
REJECT = 0.1
SWAPPED = 0.03


def splits(folder: Path, name: str) -> tuple[SequenceSet, SequenceSet]:
    if name == "HAS":
        data: Any = HAS(root=folder / "has")
    else:
        data = FileDataModule(train=folder / "archive" / name, interpolate=True)
    data.setup()
    classes = sorted(data.classes)
    return data.splits["gallery"].relabelled(classes), data.splits["test"].relabelled(classes)


def fitted(kind: str, train: SequenceSet, labels: np.ndarray, seed: int) -> rv.SequenceModel:
    estimator = RVSMLClassifier(kind, random_state=seed)
    return estimator.fit(train.sequences(), labels, train.groups).model_


def percent(right: Any) -> float:
    return 100 * float(np.mean(np.asarray(right)))


def new_classes(kind: str, train: SequenceSet, test: SequenceSet, seed: int) -> dict[str, float]:
    """Every third class is left out of training. Its examples are drawn from the training set."""
    known, others = (train.subset((train.labels % 3 == 2).numpy() == new) for new in (False, True))
    model = fitted(kind, known, known.labels.numpy(), seed)
    queries, truth, labels = test.sequences(), test.labels.numpy(), others.labels.numpy()
    new, random = truth % 3 == 2, np.random.default_rng(seed)
    scores = {
        "auroc": roc_auc_score(new, model.novelty(queries)),
        "known_before": percent((model.predict(queries).numpy() == truth)[~new]),
    }
    # By plain DTW and by `nearest`, one search of all examples serves every draw.
    whole = deepcopy(model).enroll(others.sequences(), labels)
    near, order = whole.nearest(queries, len(train))
    learned = near.scatter(1, order, near).numpy()
    gallery, everyone = whole.gallery.stored().sequences(), whole.train_labels
    plain = rv.DTW().pairwise(queries, gallery) / (queries.lengths[:, None] + gallery.lengths)
    scores["plain_auroc"] = roc_auc_score(new, plain[:, : len(known)].amin(1))

    def draw(count: int) -> np.ndarray:
        each = (random.permutation(np.flatnonzero(labels == one)) for one in np.unique(labels))
        return len(known) + np.concatenate([members[:count] for members in each])

    def by_nearest(distances: np.ndarray, draws: list[np.ndarray]) -> np.ndarray:
        return np.stack([everyone[d][distances[:, d].argmin(1)] == truth for d in draws])

    def enrolled(examples: np.ndarray) -> rv.SequenceModel:
        if added := sorted(set(model.classes) - trained):
            model.forget(labels=added)
        return model.enroll(gallery[examples], everyone[examples])

    ones, fives = [draw(1) for _ in range(DRAWS)], [draw(5) for _ in range(PREDICTED_DRAWS)]
    trained, strangers, one = set(model.classes), test.subset(new).sequences(), []
    for examples in ones:
        chances = enrolled(examples).predict_proba(strangers).numpy()
        chances[:, np.isin(model.classes, list(trained))] = -1
        one.append(np.take(model.classes, chances.argmax(1)) == truth[new])
    five = [enrolled(examples).predict(queries).numpy() == truth for examples in fives]
    refused = model.predict(queries, reject=REJECT, unknown=-1).numpy() == -1
    plain_five = by_nearest(plain.numpy(), [np.r_[: len(known), d] for d in fives])
    for prefix, found in (("", np.stack(five)), ("plain_", plain_five)):
        scores[f"{prefix}five_new"] = percent(found[:, new])
        scores[f"{prefix}five_known"] = percent(found[:, ~new])
    return scores | {
        "one_shot": percent(one),
        "nearest_one_shot": percent(by_nearest(learned, ones)[:, new]),
        "plain_one_shot": percent(by_nearest(plain.numpy(), ones)[:, new]),
        "refused_new": percent(refused[new]),
        "refused_known": percent(refused[~new]),
    }


def calibration_error(chances: np.ndarray, truth: np.ndarray, bins: int) -> float:
    """The gap between confidence and accuracy, averaged over bins of confidence of equal width."""
    confidence = chances.max(1)
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    gaps = np.bincount(which, confidence - (chances.argmax(1) == truth))
    return float(np.abs(gaps).sum() / len(truth))


def confidence(kind: str, train: SequenceSet, test: SequenceSet, seed: int) -> dict[str, float]:
    """Calibration, with all classes trained."""
    model = fitted(kind, train, train.labels.numpy(), seed)
    queries, truth = test.sequences(), test.labels.numpy()
    chances = model.predict_proba(queries).numpy()
    return {
        "accuracy": percent(model.predict(queries).numpy() == truth),
        **{f"ece_{bins}": calibration_error(chances, truth, bins) for bins in (10, 15)},
    }


def exported(kind: str, train: SequenceSet, test: SequenceSet, seed: int) -> dict[str, float]:
    """Score the ONNX files. A class of one sequence cannot be averaged, and is forgotten first."""
    model = fitted(kind, train, train.labels.numpy(), seed)
    queries, truth = test.sequences(), test.labels.numpy()
    lone = np.flatnonzero(train.labels.bincount() == 1).tolist()
    scores = {"accuracy": percent(model.predict(queries).numpy() == truth), "lone": len(lone)}
    averaged = deepcopy(model).forget(labels=lone) if lone else model
    for prefix, source, options in (
        ("averages", averaged, {}),
        ("few", averaged, {"prototypes": 2}),
        ("recordings", model, {"recordings": True}),
    ):
        with tempfile.TemporaryDirectory() as folder:
            report = source.export(path := Path(folder, "model.onnx"), **options)
            import onnxruntime  # only now that export has turned its telemetry off

            session = onnxruntime.InferenceSession(path)
        found = [
            session.run(["scores"], {"frames": x.float().numpy()})[0].argmax() for x in queries
        ]
        scores[f"{prefix}_accuracy"] = percent(np.take(source.classes, found) == truth)
        scores[f"{prefix}_megabytes"] = report["bytes"] / 1e6
        scores[f"{prefix}_milliseconds"] = report["milliseconds"]
    return scores


def wrong_labels(kind: str, train: SequenceSet, test: SequenceSet, seed: int) -> dict[str, float]:
    """Some training sequences get the label of another class, at random."""
    random, labels = np.random.default_rng(seed), train.labels.numpy().copy()
    swapped = random.choice(len(labels), round(SWAPPED * len(labels)), replace=False)
    shifts = random.integers(1, len(train.classes), len(swapped))
    labels[swapped] = (labels[swapped] + shifts) % len(train.classes)
    top = suspects(fitted(kind, train, labels, seed).as_predictor())["id"][: len(swapped)]
    return {"swapped": len(swapped), "found": int(np.isin(swapped, top).sum())}


TRIALS = {trial.__name__: trial for trial in (new_classes, confidence, exported, wrong_labels)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=list(TRIALS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", required=True)
    parser.add_argument("--model", default="ensemble", help="as in RVSMLClassifier")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    quiet_trainer()  # for its silencing of Lightning's banners
    for seed in given.seeds:
        for name in given.sets:
            row, run = f"{given.trial}/{given.model}/{name}", run_name(seed, None)
            if run not in AFTER_TRAINING.of(row):
                with threadpool_limits(1):
                    scores = TRIALS[given.trial](given.model, *splits(given.data, name), seed)
                AFTER_TRAINING.add(row, run, {k: round(float(v), 4) for k, v in scores.items()})
                print(row, run, AFTER_TRAINING.of(row)[run], flush=True)
    rewrite_tables()


if __name__ == "__main__":
    main()
