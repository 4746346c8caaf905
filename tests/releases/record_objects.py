"""Stores pickles and other files of release 0.1.0 or 0.2.0, each with that release's answers.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE:tests python tests/releases/record_objects.py VERSION
"""

import contextlib
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import joblib
import pandas as pd
import torch
from lightning.pytorch import callbacks
from reference import labelled_sequences
from releases.own_classes import Learner, LinearWithEncoder, PlainWithWeight, Projection, Waves
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from training import trainer

import lightning_rvsml as rv
from lightning_rvsml.classifiers import KernelizedCOV
from lightning_rvsml.cli import main
from lightning_rvsml.estimators import RVSMLClassifier

XS, LABELS = labelled_sequences(0, 2)
QUERIES = labelled_sequences(1, 2, noise=1.0)[0]


def answers(one):
    """What an estimator, a search or a model says of the queries."""
    if isinstance(one, torch.nn.Module):
        return {"nearest": one.nearest(QUERIES, 6)[0].tolist(), "ids": one.train_ids.tolist()}
    found = {"probabilities": one.predict_proba(QUERIES).tolist()}
    return found | answers(getattr(one, "best_estimator_", [one])[-1].model_)


def fitted(model, xs=XS, **options):
    fitting = trainer(2, **options)
    fitting.fit(model, rv.SequenceDataModule(train=(xs, LABELS), val_fraction=0))
    fitting.save_checkpoint("model.ckpt", weights_only=True)
    return model.eval()


def record(folder, version):
    torch.manual_seed(0)
    wild = [x.copy() for x in XS]
    wild[0][0, 0] = 1e7
    tiny = rv.TemporalEncoder(width=2, depth=0)
    objects = {
        "votes": RVSMLClassifier(n_neighbors=3, lr=0.1, measure=rv.OPW()).fit(XS, LABELS),
        "own encoder": RVSMLClassifier(Projection(4), max_epochs=2).fit(XS, LABELS),
        "in front": fitted(
            KernelizedCOV(rvsml=rv.LinearRVSML(virtual=rv.TemporalStructure(length=1)))
        ),
        "augmented": fitted(rv.TemporalRVSML(encoder=tiny)),
    }
    if version != "0.1.0":
        network = rv.PaddedEncoder(Waves(2))
        objects["own network"] = RVSMLClassifier(network, max_epochs=2).fit(XS, LABELS)
    checkpoints = {
        "LinearWithEncoder": lambda: fitted(LinearWithEncoder(measure=rv.SoftDTW())),
        "PlainWithWeight": lambda: fitted(PlainWithWeight()),
        "outliers": lambda: fitted(rv.LinearRVSML(), wild),
        "averaged": lambda: fitted(
            rv.DeepRVSML(encoder=rv.MLPEncoder(width=2, depth=1)),
            callbacks=[callbacks.EMAWeightAveraging(decay=0.5)],
        ),
    }
    expected = {}
    for name, make in checkpoints.items():
        expected[name] = answers(model := make())
        shutil.copy("model.ckpt", folder / f"{name}.ckpt")
        if name == "LinearWithEncoder":
            objects[name] = model
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))

    grid = {"rvsmlclassifier__measure": [rv.DTW(window=2), rv.OPW()]}
    objects["search"] = GridSearchCV(make_pipeline(RVSMLClassifier()), grid, cv=2).fit(XS, LABELS)
    joblib.dump(objects["search"], folder / "search.joblib", compress=3)
    expected |= {name: answers(one) for name, one in objects.items()}

    learner, first = Learner(fitted(rv.LinearRVSML()).train()), trainer(1)
    first.fit(learner)
    first.save_checkpoint(folder / "learner.ckpt")
    trainer(2).fit(learner, ckpt_path=folder / "learner.ckpt", weights_only=False)
    expected["learner"] = [one.flatten().tolist() for one in learner.parameters()]
    (folder / "answers.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")

    if version != "0.1.0":
        tables = [pd.DataFrame(x, columns=["u", "v", "w"]) for x in XS]
        named = RVSMLClassifier().fit(tables, LABELS)
        unfitted = (
            RVSMLClassifier("rocket", measure="opw", max_epochs=3),
            RVSMLClassifier("mlp", beta=1.0),
        )
        (folder / "options.pickle").write_bytes(pickle.dumps((named, *unfitted)))
        (folder / "data.pickle").write_bytes(
            pickle.dumps(rv.SequenceDataModule(train=([[1.0]], [0])))
        )

    shutil.copy(folder.with_name("train.csv"), "train.csv")
    options = ["--model=TemporalRVSML", "--model.encoder.width=2", "--trainer.max_epochs=1"]
    options += [
        "--trainer.callbacks=lightning_rvsml.callbacks.WandbReport",
        "--trainer.logger=false",
    ]
    main(["fit", "--data.train=train.csv", *options])
    shutil.copy(next(Path("runs").glob("*/config.yaml")), folder / "config.yaml")


if __name__ == "__main__":
    (made := Path(__file__).absolute().with_name(sys.argv[1]) / "objects").mkdir()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(made, sys.argv[1])
