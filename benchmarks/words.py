"""Scores spoken words, with other speakers in the test set than in training.

    python benchmarks/words.py --data DIR arabic digits fast best speed

DIR holds words/arabic/WORD/sNN.flac and words/digits/DIGIT_SPEAKER_TAKE.wav. Each run is recorded
in words.json and is not repeated, and the tables are rewritten. A run gets one core.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from after_training import percent
from records import WORDS
from sklearn.metrics import roc_auc_score
from tables import rewrite_tables
from threadpoolctl import threadpool_limits
from timing import quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.cli.recipes import find_config
from lightning_rvsml.core.front import SAMPLE_RATE, Front
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.data.in_memory import SetDataModule
from lightning_rvsml.training.fit import fit_alone
from lightning_rvsml.training.objectives.within_class import whitenings

PATTERNS = {"arabic": "{label}/{group}", "digits": "{label}_{group}_#"}
DRAWS = 15

Runs = Iterator[tuple[str, str, Callable[[], dict[str, float]]]]  # a row, a run, and its trial


def recipe_front() -> Front:
    [step] = yaml.safe_load(Path(find_config("words")).read_text())["model"]["init_args"]["front"]
    return Front(rv.Pretrained(**step["init_args"]))


@cache
def clips(folder: Path, name: str) -> SequenceSet:
    return FileDataModule(train=folder / "words" / name, path_pattern=PATTERNS[name]).training_set()


@cache
def frames(folder: Path, name: str) -> SequenceSet:
    """The frames of `words`, which are made once for all its fits."""
    return recipe_front().of_set(clips(folder, name))


def fitted(model: Any, train: SequenceSet) -> Any:
    own = replace(SequenceSet.of(train.sequences(), train.labels), groups=train.groups)
    fit_alone(model, SetDataModule(train=own, val_fraction=0), seed=0, accelerator="cpu")
    return model


def accuracy(model: Any, test: SequenceSet) -> float:
    return percent(model.predict(test.sequences()) == test.labels)


def words(train: SequenceSet, test: SequenceSet) -> dict[str, float]:
    """Score `words` with and without what it learns, and without every third word."""
    model, strange = fitted(rv.WhitenedDistance(), train), (test.labels % 3 == 2).numpy()
    scores = {"accuracy": accuracy(model, test)}
    plain = whitenings(train, model.embedder.normalize, model.dimension, 0).unlearned
    model.embedder.encoder.weight.copy_(plain)
    scores["unlearned"] = accuracy(model, test)
    model = fitted(rv.WhitenedDistance(), train.subset((train.labels % 3 != 2).numpy()))
    scores["auroc"] = roc_auc_score(strange, novelty := model.novelty(test.sequences()).numpy())
    if train.labels.bincount().max() > 1:
        for share in (0.05, 0.2):
            away = novelty > model.as_predictor().threshold(share)
            scores[f"known_{share}"] = percent(away[~strange])
            scores[f"strangers_{share}"] = percent(away[strange])
    return scores


def arabic(folder: Path) -> Runs:
    """The examples come from odd speakers, and the even ones are the test set."""
    groups, random = clips(folder, "arabic").groups, np.random.default_rng(0)
    odd = sorted({one for one in groups if int(one[1:]) % 2})
    draws = [*([one] for one in odd), *(random.permutation(odd)[:3] for _ in range(DRAWS)), odd]

    def trial(speakers: Any) -> dict[str, float]:
        whole = frames(folder, "arabic")
        return words(whole.subset(np.isin(groups, speakers)), whole.subset(~np.isin(groups, odd)))

    for speakers in draws:
        yield f"words/arabic/{len(speakers)}", " ".join(sorted(speakers)), partial(trial, speakers)


def digits(folder: Path, recipe: str = "words") -> Runs:
    """Each speaker is left out in turn."""
    groups = clips(folder, "digits").groups

    def trial(speaker: str) -> dict[str, float]:
        whole = (frames if recipe == "words" else clips)(folder, "digits")
        train, test = whole.subset(groups != speaker), whole.subset(groups == speaker)
        if recipe == "words":
            return words(train, test)
        kind = rv.EnsembleRVSML if recipe == "best" else rv.RocketRVSML
        return {"accuracy": accuracy(fitted(kind(front=[rv.LogMel()]), train), test)}

    for speaker in np.unique(groups).tolist():
        yield f"{recipe}/digits", speaker, partial(trial, speaker)


def speed(folder: Path) -> Runs:
    """Time clips of one second, one at a time, on the model of all odd speakers."""

    def trial() -> dict[str, float]:
        whole = clips(folder, "arabic")
        odd = np.array([int(one[1:]) % 2 == 1 for one in whole.groups])
        model = fitted(rv.WhitenedDistance(front=recipe_front()), whole.subset(odd))
        test = whole.subset(~odd)
        xs, [step] = test.sequences(), model.front
        with tempfile.TemporaryDirectory() as scratch:
            report = model.export(Path(scratch, "model.onnx"), xs=xs)
        hum = [
            x + 0.1 * x.abs().max() * torch.sin(torch.arange(SAMPLE_RATE))[:, None]
            for x in xs[:100]
        ]
        scores = {name: report[name] for name in ("agreement", "rejection_agreement", "bytes")}
        with tempfile.TemporaryDirectory() as scratch:
            untrimmed = model.export(Path(scratch, "model.onnx"), xs=hum)
        scores |= {"onnx": report["milliseconds"], "onnx_untrimmed": untrimmed["milliseconds"]}
        for suffix, some in (("", xs[::6]), ("_untrimmed", hum)):
            scores[f"python{suffix}"] = median_time(lambda x: model.predict([x], reject=0.05), some)
            scores[f"network{suffix}"] = median_time(lambda x: step(rv.Sequences([x])), some)
        return scores

    yield "words/speed", "seed 0", trial


def median_time(call: Callable[[Any], Any], xs: Any) -> float:
    times = []
    for x in xs:
        start = time.perf_counter()
        call(x)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


TRIALS = {"arabic": arabic, "digits": digits, "speed": speed}
TRIALS |= {recipe: partial(digits, recipe=recipe) for recipe in ("fast", "best")}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trials", nargs="+", choices=list(TRIALS))
    parser.add_argument("--data", type=Path, required=True)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".*far from this feature")  # a model with the front is silent
    quiet_trainer()  # for its silencing of Lightning's banners
    for name in given.trials:
        for row, run, trial in TRIALS[name](given.data):
            if run not in WORDS.of(row):
                with threadpool_limits(1):
                    WORDS.add(row, run, {k: round(float(v), 4) for k, v in trial().items()})
                print(row, run, WORDS.of(row)[run], flush=True)
    rewrite_tables()


if __name__ == "__main__":
    main()
