"""Rules of the design that neither ruff nor the import check can see."""

import inspect
import typing

import pytest
import torch
from numpy.testing import assert_allclose
from reference import labelled_sequences
from releases.interface import exports
from training import fit, toy_data

import lightning_rvsml as rv
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.retrieval.calibration import Calibration
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.views import View

CLASSES = [value for _, value in exports() if inspect.isclass(value)]


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("lightning_rvsml")


def test_the_types_that_constructors_name_are_exported():
    def named(hint):
        return {hint} if is_ours(hint) else set().union(*map(named, typing.get_args(hint)))

    signatures = [inspect.signature(kind) for kind in CLASSES if kind is not rv.InputError]
    found = set().union(*(named(p.annotation) for s in signatures for p in s.parameters.values()))
    assert rv.VirtualSequences in found and found <= set(CLASSES)


def test_a_predictor_works_without_a_lightning_module():
    (xs, labels), queries = labelled_sequences(0), labelled_sequences(1)[0]
    sequences, encoder = SequenceSet.of(rv.Sequences(xs), labels), rv.MLPEncoder(width=4)
    schema, embedder = Schema(["other"], 3, None, torch.float32, 1), Embedder(encoder)
    embedder.build(schema, 2)
    views, gallery = [View(embedder, rv.DTW())], Gallery(schema.classes, sequences)
    predictor = Predictor(schema, views, gallery, Calibration())
    distances = rv.DTW().pairwise(*(embedder.encode_all(rv.Sequences(s)) for s in (queries, xs)))
    found = predictor.decide(rv.Sequences(queries), 1, "exact")
    assert_allclose(found.distances[:, 0], distances.amin(1), rtol=1e-5)
    assert found.labels.tolist() == [labels[i] for i in distances.argmin(1)]


@pytest.mark.filterwarnings("error:.*(Total length|val_dataloader)")
def test_data_without_validation_leaves_the_trainer_as_it_is():
    class Watch(rv.LinearRVSML):
        def on_train_epoch_start(self):
            limits.add(self.trainer.limit_val_batches)

    limits = set()
    model = fit(Watch(), limit_val_batches=0.5)
    model.trainer.limit_val_batches = 1.0
    assert limits == {0.5}
    assert "val/map" in model.trainer.validate(model, toy_data(val_fraction=0.2), verbose=False)[0]


def test_no_model_inherits_a_method_only_to_refuse_it():
    assert not {"predict", "nearest", "novelty", "as_predictor"} & set(dir(rv.StreamRVSML))


def test_a_new_encoder_replaces_the_one_that_is_trained():
    model, encoder = rv.DeepRVSML(), rv.MLPEncoder(width=4)
    model.encoder = encoder
    assert fit(model).embedder.encoder is encoder
    assert {name.partition(".")[0] for name, _ in model.named_parameters()} == {"embedder"}
