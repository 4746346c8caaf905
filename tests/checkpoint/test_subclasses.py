"""A user's subclass comes back from a checkpoint as the same model, or says what it lacks."""

from functools import partial

import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from recordings import small_stream, stream_data
from reference import labelled_sequences
from releases.record import command, write_table
from training import fit, small_deep, small_rocket

import lightning_rvsml as rv
from lightning_rvsml.encoders.fixed import Function

QUERIES = labelled_sequences(1, noise=1.0)[0]


def scaled(xs, by):
    return xs.with_frames(xs.frames**by)


class Passing(rv.LinearRVSML):
    def __init__(self, w=1, **kw):
        super().__init__(**kw)
        self.gain = 2 * w
        self.embedder.front.append(Function(partial(scaled, by=self.gain)))


class Saving(Passing):
    def __init__(self, w=1, **kw):
        super().__init__(w, **kw)
        self.save_hyperparameters()


class Fixing(Passing):
    def __init__(self, *args, **kw):
        super().__init__(*args, beta=0.5, **kw)


@pytest.mark.parametrize("by_trainer", [False, True])
@pytest.mark.parametrize("kind", [Passing, Saving, Fixing])
def test_a_model_that_passes_on_its_keywords_loads_as_it_was(kind, by_trainer):
    model = fit(kind(w=3, measure=rv.OPW(sigma=2), k=5))
    (model.trainer.save_checkpoint if by_trainer else model.save)("model.ckpt")
    loaded = rv.load("model.ckpt")
    assert (loaded.measure, loaded.k, loaded.gain) == (rv.OPW(sigma=2), 5, 6)
    for one in (loaded, kind.load_from_checkpoint("model.ckpt")):
        assert_array_equal(one.nearest(QUERIES)[0], model.nearest(QUERIES)[0])
    assert_array_equal(loaded.predict(QUERIES), model.predict(QUERIES))


def test_such_a_model_serves_the_command_and_an_ensemble():
    write_table("test.csv", 1)
    model = fit(Saving(3, measure=rv.OPW(), k=5))
    model.save("model.ckpt")
    folder = command("predict", "--ckpt_path=model.ckpt", "--data.predict=test.csv")
    xs = rv.data.read("test.csv")[0]
    found = pd.read_csv(folder / "predictions.csv")
    assert found["distance"].tolist() == pytest.approx(model.nearest(xs)[0][:, 0], rel=1e-4)

    members = [Passing(3, measure=rv.OPW()), small_rocket()]
    fit(rv.EnsembleRVSML(members=members)).save("ensemble.ckpt")
    first = rv.load("ensemble.ckpt").members[0]
    assert (first.measure, first.gain) == (rv.OPW(), 6)


class Scaled(rv.MLPEncoder):
    def __init__(self, gain=1.0, **kw):
        super().__init__(**kw)
        self.factor = gain

    def forward(self, sequences):
        return super().forward(sequences.with_frames(sequences.frames * self.factor))


class Banded(rv.DTW):
    def __init__(self, halves=1, **kw):
        super().__init__(window=2 * halves, **kw)


def test_parts_that_pass_on_their_keywords_load_as_they_were():
    encoder = Scaled(3.0, width=4, depth=1, l2_normalize=False)
    (model := fit(small_deep(encoder=encoder, measure=Banded(2, max_run=9)))).save("model.ckpt")
    loaded = rv.load("model.ckpt")
    assert (loaded.measure.window, loaded.measure.max_run) == (4, 9)
    assert_array_equal(loaded.encode(QUERIES)[0], model.encode(QUERIES)[0])


class Holding(rv.LinearRVSML):
    def __init__(self, change=None, token=None, layer=None, **kw):
        super().__init__(**kw)
        self.change, self.layer = change, layer
        self.save_hyperparameters(ignore=["token", "layer"] if token else "change")


@pytest.mark.filterwarnings("ignore:Attribute 'layer'")
def test_a_layer_comes_back_and_what_cannot_or_must_not_be_stored_is_asked_for():
    fit(Holding(layer=torch.nn.Linear(2, 3))).save("model.ckpt")
    assert rv.load("model.ckpt").layer.out_features == 3
    for name, value in (("change", torch.tanh), ("token", "swordfish")):
        fit(Holding(**{name: value}, measure=rv.OPW())).save("model.ckpt")
        assert name not in torch.load("model.ckpt")["hyper_parameters"]
        for load in (rv.load, Holding.load_from_checkpoint):
            with pytest.raises(ValueError, match=f"lacks the argument '{name}'"):
                load("model.ckpt")
        assert Holding.load_from_checkpoint("model.ckpt", **{name: value}).measure == rv.OPW()


def test_settings_that_are_changed_after_a_fit_are_saved():
    model = fit(Passing())
    model.measure, model.k = rv.OPW(), 3
    model.save("model.ckpt")
    assert (rv.load("model.ckpt").measure, rv.load("model.ckpt").k) == (rv.OPW(), 3)
    stream = fit(small_stream(), stream_data(), 1, limit_train_batches=1)
    stream.price = 9.0
    stream.trainer.save_checkpoint("stream.ckpt")
    assert rv.load("stream.ckpt").price == 9


def test_an_older_checkpoint_of_such_a_model_opens_and_says_what_it_lacks():
    fit(Passing()).save("model.ckpt")
    checkpoint = torch.load("model.ckpt")
    del checkpoint["hyper_parameters"], checkpoint["rvsml"]["unstored"]
    torch.save(checkpoint, "model.ckpt")
    with pytest.warns(UserWarning, match=r"lacks what Passing passed on"):
        assert rv.load("model.ckpt").classes == list("abc")
