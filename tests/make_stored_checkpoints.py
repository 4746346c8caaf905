"""Adds a checkpoint to tests/checkpoints/ for each kind of model that has none in this format.

Existing ones are what users may hold, so they are never written again.
"""

import json
from pathlib import Path

from recordings import circles, fitted_stream, recording, with_circle
from reference import labelled_sequences
from sounds import words
from torch import nn
from training import (
    fit,
    small_deep,
    small_ensemble,
    small_pyramid,
    small_rocket,
    small_temporal,
    toy_data,
)

import lightning_rvsml as rv
from lightning_rvsml.baselines import RVML, DeepBaseline, LinearBaseline
from lightning_rvsml.classifiers import TSLSTM, IndRNN, KernelizedCOV
from lightning_rvsml.models.migrations import FORMAT_VERSION

FOLDER = Path(__file__).parent / "checkpoints"
MODELS = {
    "plain": lambda: rv.PlainDistance(measure=rv.DTW(window=2), k=3),
    "linear": lambda: rv.LinearRVSML(measure=rv.OPW(), virtual=rv.Barycenter(length=3)),
    "deep": lambda: small_deep(encoder=rv.MLPEncoder(width=4, depth=1)),
    "windowed": lambda: small_deep(encoder=rv.WindowedEncoder(width=4, depth=1)),
    "temporal": lambda: small_temporal(encoder=rv.TemporalEncoder(width=4)),
    "linear_baseline": lambda: LinearBaseline(method=RVML()),
    "deep_baseline": lambda: DeepBaseline(encoder=rv.MLPEncoder(width=4, depth=1), lr=0.03),
    "kernelized_cov": lambda: KernelizedCOV(rvsml=rv.LinearRVSML(virtual=rv.Barycenter(length=3))),
    "ts_lstm": lambda: TSLSTM(width=1, length=6, lr=0.05),
    "indrnn": lambda: IndRNN(width=4, depth=2, length=4, lr=0.05),
}
# The format that first had each later kind.
SINCE = dict.fromkeys(
    ["padded", "outlier", "pyramid", "rocket", "ensemble", "enrolled", "skeleton"], 2
)
SINCE |= {"negatives": 3, "whitened": 3, "described": 3}
MODELS |= {
    "whitened": rv.WhitenedDistance,
    "negatives": small_rocket,
    "described": lambda: rv.LinearRVSML(virtual=rv.Semantic(center=True)),
    "padded": lambda: small_deep(encoder=rv.PaddedEncoder(nn.GRU(3, 2, batch_first=True))),
    "outlier": rv.LinearRVSML,
    "pyramid": small_pyramid,
    "rocket": small_rocket,
    "ensemble": small_ensemble,
    "enrolled": small_ensemble,
    "skeleton": lambda: small_temporal(encoder=rv.SkeletonEncoder(skeleton=[-1], width=8, depth=1)),
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    index = FOLDER / "expected.json"
    queries = [x.astype(float).round(2).tolist() for x in labelled_sequences(1, 1)[0]]
    expected = json.loads(index.read_text()) if index.exists() else {"queries": queries}
    xs, labels = labelled_sequences(0, 2)
    for kind, make in MODELS.items():
        if (name := f"{kind}-v{FORMAT_VERSION}") not in expected:
            train = [x.repeat(3, 0) for x in xs]
            train[0][0, 0] = -9999 if kind == "outlier" else train[0][0, 0]
            if kind == "enrolled":
                groups = [i // 6 for i in range(24)]
                model = fit(make(), toy_data(test=None, groups=groups, val_fraction=0.25), 10)
                model.enroll(expected["queries"][:1], "aa").forget(labels="b")
                model.save(FOLDER / f"{name}.ckpt")
            elif kind == "described":
                words = {"a": [1, 0, 0], "b": [0, 1, 0], "c": [0, 0, 1]}
                model = fit(make(), toy_data(test=None, unseen_classes=["c"], word_vectors=words))
                model.enroll(descriptions=["c"], word_vectors=words).save(FOLDER / f"{name}.ckpt")
            elif kind == "negatives":
                model = fit(make(), toy_data(test=None, negatives=[-x for x in xs]))
                model.enroll(expected["queries"][:1], "aa").save(FOLDER / f"{name}.ckpt")
            else:
                model = fit(make(), toy_data(train=(train, labels), test=None), 10)
                model.trainer.save_checkpoint(FOLDER / f"{name}.ckpt", weights_only=False)
            expected[name] = {
                "labels": model.predict(expected["queries"]).tolist(),
                "distances": model.nearest(expected["queries"], 2)[0].tolist(),
                "novelty": model.novelty(expected["queries"]).tolist(),
                "threshold": model.as_predictor().threshold(0.5),
            }
    if (name := f"stream-v{FORMAT_VERSION}") not in expected:
        (model := fitted_stream()).save(FOLDER / f"{name}.ckpt")
        expected[name] = model.segment(recording(20)[0]).to_dict("list")
    if (name := f"stream_enrolled-v{FORMAT_VERSION}") not in expected:
        model = fitted_stream().enroll(circles(), "circle").forget(labels="up")
        model.false_alarms_per_hour, model.frame_rate = 3, 0.05
        model.enroll([recording(1)[0] / 2], negative=True).save(FOLDER / f"{name}.ckpt")
        expected[name] = model.segment(with_circle(20)[0]).to_dict("list")
    if (name := f"audio-v{FORMAT_VERSION}") not in expected:
        model = fit(
            rv.WhitenedDistance(front=[rv.LogMel(bands=8)]), toy_data(train=words(0, 2), test=None)
        )
        model.save(FOLDER / f"{name}.ckpt")
        expected[name] = model.nearest(words(1, 1)[0], 2)[0].tolist()
    index.write_text(json.dumps(expected) + "\n")
