"""Scores enrolling and rejecting, on data whose test set has other people than its training set.

    python benchmarks/strangers.py --data DIR --model rocket
    python benchmarks/strangers.py --data DIR --model ensemble --sets SAD hapt

DIR holds the folders sad, msr_action3d, hapt and archive. Every third class is left out of
training. Each run is recorded in after_training.json, and the tables are rewritten.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from after_training import fitted, percent
from after_training_tables import STRANGERS
from records import AFTER_TRAINING, run_name
from sklearn.metrics import roc_auc_score
from tables import rewrite_tables
from threadpoolctl import threadpool_limits
from timing import quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import FileDataModule, MSRAction3D, SpokenArabicDigit

EXAMPLES, DRAWS, REJECT = 3, 8, 0.05  # the draws are shared among the classes that are left out
MOST_QUERIES, MOST_EXPORTED, MADE_UP = 700, 300, 100


def splits(folder: Path, name: str) -> tuple[SequenceSet, SequenceSet]:
    data: Any = FileDataModule(train=folder / "archive" / name, interpolate=True)
    if name == "SAD":
        data = SpokenArabicDigit(root=folder / "sad")
    elif name == "Action3D":
        data = MSRAction3D(root=folder / "msr_action3d")
    elif name == "hapt":
        data = FileDataModule(train=folder / "hapt", cut_events=True, path_pattern="{group}/*.csv")
    data.setup()
    train = data.splits["gallery"]
    if name == "hapt":
        odd = np.array([int(group[1:]) % 2 == 1 for group in train.groups])
        return train.subset(odd), train.subset(~odd)
    return train, data.splits["test"].thinned(MOST_QUERIES, 0)


def right(model: rv.SequenceModel, queries: SequenceSet) -> np.ndarray:
    return (model.predict(queries.sequences()) == queries.labels).numpy()


def turned_away(model: rv.SequenceModel, xs: Any) -> np.ndarray:
    return np.asarray(model.predict(xs, reject=REJECT, unknown=-1) == -1)


def draws(split: SequenceSet, classes: list[int], seed: int) -> Iterator[tuple[int, np.ndarray]]:
    """Draw each class's examples in turn, as a mask."""
    random = np.random.default_rng(seed)
    for label in classes * math.ceil(DRAWS / len(classes)):
        chosen = random.permutation(np.flatnonzero(split.labels == label))[:EXAMPLES]
        yield label, np.isin(np.arange(len(split)), chosen)


def enrolling(model: Any, train: SequenceSet, test: SequenceSet, seed: int) -> dict[str, float]:
    """Enroll one class at a time, from other people and from one person of the test set."""
    old, new = (test.labels % 3 != 2).numpy(), test.labels[test.labels % 3 == 2].unique().tolist()
    before, rows, own, known = right(model, test), [], [], []
    for label, chosen in draws(train, new, seed):
        model.enroll(train.subset(chosen).sequences(), label)
        asked = old | (test.labels == label).numpy()
        after, was_old = right(model, test.subset(asked)), old[asked]
        rows.append((percent(before[old]) - percent(after[was_old]), percent(after[~was_old])))
        model.forget(labels=label)
    for turn, person in enumerate([] if test.groups is None else np.unique(test.groups)):
        theirs, label = test.groups == person, new[turn % len(new)]
        if len(chosen := np.flatnonzero(theirs & (test.labels == label).numpy())[:EXAMPLES]):
            model.enroll(test.take(chosen).sequences, label)
            after = right(model, test.subset(theirs & old))
            own.append(percent(before[theirs & old]) - percent(after))
            model.forget(labels=label)
    for label, chosen in draws(test, test.labels[old].unique().tolist()[:4], seed):
        ids = [f"example {i}" for i in range(chosen.sum())]
        model.enroll(test.subset(chosen).sequences(), label, ids)
        rest = old & ~chosen
        known.append(percent(before[rest]) - percent(right(model, test.subset(rest))))
        model.forget(ids=ids)
    loss, recall = np.mean(rows, 0)
    scores = {"before": percent(before[old]), "loss": loss, "recall": recall}
    return scores | {"known_loss": np.mean(known)} | ({"own_loss": np.mean(own)} if own else {})


def rejecting(model: Any, train: SequenceSet, test: SequenceSet, seed: int) -> dict[str, float]:
    """Negatives are the training sequences of every other class that was left out."""
    strange, novelty = (test.labels % 3 == 2).numpy(), model.novelty(test.sequences())
    random, frames = torch.Generator().manual_seed(seed), model.gallery.stored().sequences().frames
    lengths = test.lengths[torch.randint(len(test), [MADE_UP], generator=random)].tolist()
    mean, spread = frames.mean(0), frames.std(0)
    noise = [mean + spread * torch.randn(n, len(mean), generator=random) for n in lengths]
    levels = [0 * mean, mean, *frames[torch.randint(len(frames), [MADE_UP - 2], generator=random)]]
    constant = [level.repeat(n, 1) for level, n in zip(levels, lengths, strict=True)]
    away, new, rows = turned_away(model, test.sequences()), test.labels[strange].unique(), []
    for taken in (new[::2], new[1::2]):
        negatives = train.subset(torch.isin(train.labels, taken).numpy()).sequences()
        ids, rest = [f"other {i}" for i in range(len(negatives))], ~np.isin(test.labels, taken)
        after = model.enroll(negatives, ids=ids, negative=True).novelty(test.sequences())
        known = percent((after > model.as_predictor().threshold(REJECT))[~strange])
        rows.append([roc_auc_score(strange[rest], one[rest]) for one in (novelty, after)] + [known])
        model.forget(ids=ids)
    names = "auroc_without_negatives", "auroc_with_negatives", "known_with_negatives"
    return dict(zip(names, np.mean(rows, 0), strict=True)) | {
        "auroc": roc_auc_score(strange, novelty),
        "known": percent(away[~strange]),
        "strangers": percent(away[strange]),
        "noise": percent(turned_away(model, noise)),
        "constant": percent(turned_away(model, constant)),
    }


def exporting(model: Any, train: SequenceSet, test: SequenceSet, seed: int) -> dict[str, float]:
    """Compare the file's labels and rejections with Python's."""
    xs, scores = test.thinned(MOST_EXPORTED, seed).sequences(), {}
    for prefix, options in (("averages", {}), ("recordings", {"recordings": True})):
        most = {"prototypes": len(train)} if options else {}
        with tempfile.TemporaryDirectory() as folder:
            report = model.export(Path(folder, "model.onnx"), xs=xs, **options, **most)
        scores[f"{prefix}_labels"] = 100 * report["agreement"]
        scores[f"{prefix}_rejections"] = 100 * report["rejection_agreement"]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=[*STRANGERS[0], *STRANGERS[1]])
    parser.add_argument("--model", default="ensemble", help="as in RVSMLClassifier")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    quiet_trainer()  # for its silencing of Lightning's banners
    for name in given.sets:
        row, run, scores = f"strangers/{given.model}/{name}", run_name(given.seed, None), {}
        if run in AFTER_TRAINING.of(row):
            continue
        with threadpool_limits(1):
            train, test = splits(given.data, name)
            known = train.subset((train.labels % 3 != 2).numpy())
            model = fitted(given.model, known, known.labels.numpy(), given.seed)
            for trial in (enrolling, rejecting, exporting):
                scores |= trial(model, train, test, given.seed)
        AFTER_TRAINING.add(row, run, {k: round(float(v), 4) for k, v in scores.items()})
        print(row, run, AFTER_TRAINING.of(row)[run], flush=True)
    rewrite_tables()


if __name__ == "__main__":
    main()
