"""A query never finds itself in a score, and a checkpoint predicts as it was scored."""

import numpy as np
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from numpy.testing import assert_array_equal
from reference import dtw
from sklearn.metrics import average_precision_score
from torch.utils.data import DataLoader
from training import fit, small_ensemble, trainer

import lightning_rvsml as rv
from lightning_rvsml.callbacks import KNNEvaluation

RNG = np.random.default_rng(0)
XS = [RNG.normal(size=(RNG.integers(5, 9), 2)) for _ in range(60)]
LABELS = RNG.integers(4, size=60).tolist()  # nothing to learn


def loader(members, dtype=np.float64):
    return DataLoader([(XS[i].astype(dtype), LABELS[i]) for i in members], 7, collate_fn=list)


def scores(stage, model, data, **options):
    [found] = getattr(trainer(**options), stage)(model, data, verbose=False)
    return [value for _, value in sorted(found.items())]


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_ensemble])
def test_the_held_out_part_scores_the_same_however_it_comes_back(make):
    data = rv.SequenceDataModule(train=(XS, LABELS), val_fraction=0.3)
    fit(make(), data).save("model.ckpt")
    model, held = rv.load("model.ckpt"), data.splits["val"].ids
    expected = pytest.approx(scores("validate", model, data), abs=1e-6)
    assert expected.expected[0] < 0.5
    pair = [XS[i] for i in held], [LABELS[i] for i in held]
    for stage, given in [
        ("validate", loader(held)),
        ("validate", loader(held, np.float32)),
        ("validate", data.val_dataloader()),
        ("validate", rv.SequenceDataModule(val=pair)),
        ("test", loader(held)),
        ("test", rv.SequenceDataModule(test=pair)),
    ]:
        assert scores(stage, model, given) == expected


def test_training_sequences_are_scored_against_the_others():
    distances = np.array([[dtw(x, y)[0] for y in XS] for x in XS])
    labels, others = np.array(LABELS), ~np.eye(60, dtype=bool)
    accuracy = np.mean(labels[np.where(others, distances, np.inf).argmin(1)] == labels)
    precisions = [
        average_precision_score(labels[mask] == label, -row[mask])
        for label, row, mask in zip(labels, distances, others, strict=True)
    ]
    expected = pytest.approx([accuracy, np.mean(precisions)], abs=1e-6)
    model = fit(rv.PlainDistance(), loader(range(60)))
    both = rv.SequenceDataModule(train=(XS, LABELS), val=(XS, LABELS))
    assert scores("test", model, loader(range(60))) == expected
    assert scores("validate", model, both) == expected
    scoring = KNNEvaluation(data=both)
    trainer(callbacks=[scoring]).validate(model, loader([0]), verbose=False)
    assert list(scoring.report.scores().values()) == expected


def test_a_copy_beside_the_query_itself_is_still_found():
    model = fit(rv.PlainDistance(), loader([*range(60)] * 2))
    assert scores("test", model, loader(range(60)))[0] == 1


def test_a_monitored_checkpoint_of_a_large_set_predicts_as_it_was_scored():
    xs = RNG.normal(size=(44, 250, 400)).astype(np.float32)  # over 2**22 values
    data = rv.SequenceDataModule(train=(rv.Sequences(xs), LABELS[:44]), val_fraction=0.2)
    first = ModelCheckpoint(".", monitor="train/weight_change", mode="max")
    fit(rv.LinearRVSML(tol=0), data, 2, callbacks=[first], enable_checkpointing=True)
    assert "epoch=0" in first.best_model_path
    assert_array_equal(rv.load(first.best_model_path).predict(xs), LABELS[:44])
