"""Networks that users bring, inside an encoder or through `PaddedEncoder`."""

from copy import deepcopy

import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from torch import nn
from training import fit, score, small_deep, small_temporal, toy_data

import lightning_rvsml as rv
from lightning_rvsml.cli import main

QUERIES = labelled_sequences(1)[0]


class OnBackbone(rv.Encoder):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def build(self, features, dimension):
        self.head = nn.Linear(8, dimension)

    def forward(self, sequences):
        return sequences.with_frames(self.head(self.backbone(sequences.frames)))


class Squashed(nn.Module):
    """Neither its arguments nor its attributes can be stored."""

    def __init__(self, width):
        super().__init__()
        self.linear, self.squash = nn.Linear(3, width), lambda x: x.tanh()

    def forward(self, frames):
        return self.squash(self.linear(frames))


class Described(Squashed):
    def __init__(self, width):
        super().__init__(width)
        self.width = width


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 16, batch_first=True)

    def forward(self, padded, lengths):
        return self.gru(padded)[0][torch.arange(len(lengths)), lengths - 1]


def reloaded(model, **options):
    model.trainer.save_checkpoint("model.ckpt")
    torch.load("model.ckpt", weights_only=True)
    return rv.load("model.ckpt", **options)


@pytest.mark.parametrize("make", [small_deep, small_temporal])
def test_a_frozen_backbone_keeps_its_weights_and_comes_back(make):
    backbone = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Tanh())
    backbone(torch.randn(50, 3))
    before = deepcopy(backbone.eval().requires_grad_(False).state_dict())
    with pytest.warns(UserWarning, match="eval mode"):
        model = fit(make(encoder=OnBackbone(backbone)), toy_data(val_fraction=0.2))
    loaded = reloaded(model)
    with pytest.warns(UserWarning, match="eval mode"):
        refitted = fit(reloaded(model))
    with pytest.raises(rv.InputError, match="Use WeightAveraging"):
        fit(reloaded(model), callbacks=[StochasticWeightAveraging(0.01)])
    for one in (model, loaded, refitted):
        torch.testing.assert_close(one.encoder.backbone.state_dict(), before, rtol=0, atol=0)
        assert not one.encoder.backbone[0].weight.requires_grad
    assert_array_equal(loaded.nearest(QUERIES)[0], model.nearest(QUERIES)[0])
    again = type(model).load_from_checkpoint("model.ckpt")
    assert_array_equal(again.nearest(QUERIES)[0], model.nearest(QUERIES)[0])


def test_fine_tuning_starts_from_the_given_weights_and_leaves_the_original():
    backbone = nn.Linear(3, 8)
    before = backbone.weight.detach().clone()
    model = fit(small_deep(encoder=OnBackbone(backbone), lr=1e-3))
    assert 0 < (model.encoder.backbone.weight - before).abs().max() < 0.01
    assert torch.equal(backbone.weight, before)


def test_a_network_that_cannot_be_stored_is_given_again():
    model = fit(small_deep(encoder=OnBackbone(Squashed(8))))
    with pytest.raises(rv.InputError, match=r"load\(path, encoder="):
        reloaded(model)
    loaded = reloaded(model, encoder=OnBackbone(Squashed(8)))
    assert_array_equal(loaded.nearest(QUERIES)[0], model.nearest(QUERIES)[0])
    model = fit(small_deep(encoder=OnBackbone(Described(8))))
    assert_array_equal(reloaded(model).nearest(QUERIES)[0], model.nearest(QUERIES)[0])


PADDED = {
    "gru": lambda: rv.PaddedEncoder(nn.GRU(3, 16, batch_first=True, bidirectional=True)),
    "strided": lambda: rv.PaddedEncoder(
        nn.Sequential(nn.Conv1d(3, 16, 3, 2, 1), nn.BatchNorm1d(16), nn.ReLU()), channels_first=True
    ),
    "attention": lambda: rv.PaddedEncoder(
        nn.Sequential(nn.Linear(3, 8), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    ),
    "pooled": lambda: rv.PaddedEncoder(Pooled()),
}


@pytest.mark.parametrize("make", [small_deep, small_temporal])
@pytest.mark.parametrize("kind", PADDED)
@pytest.mark.slow
def test_a_plain_module_learns_and_its_encodings_ignore_the_batch(kind, make):
    torch.manual_seed(0)
    model = fit(make(encoder=PADDED[kind]()), toy_data(batch_size=4), 8)
    assert score(model)["test/map"] > 0.9
    together = reloaded(model).encode(QUERIES)
    for query, encoded in zip(QUERIES[:6], together, strict=False):
        assert_allclose(model.encode([query])[0], encoded, atol=1e-5)


def test_the_adapter_is_the_network_then_a_linear_layer():
    encoder = rv.PaddedEncoder(nn.GRU(3, 5, batch_first=True), l2_normalize=False)
    encoder.build(3, 2)
    for query, encoded in zip(QUERIES, encoder(rv.Sequences(QUERIES)), strict=True):
        expected = encoder.head(encoder.network(torch.from_numpy(query))[0])
        torch.testing.assert_close(encoded, expected)


@pytest.mark.slow
def test_the_command_opens_such_a_model(capsys):
    data = rv.data.JapaneseVowels(val_fraction=0)
    model = fit(small_deep(encoder=rv.PaddedEncoder(nn.GRU(12, 8, batch_first=True))), data, 1)
    model.trainer.save_checkpoint("model.ckpt")
    main(["test", "--ckpt_path=model.ckpt", "--data=JapaneseVowels"])
    assert f"{100 * score(model, data)['test/map']:.2f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("network", "message"),
    [(nn.GRU(3, 4), "batch_first=True"), (nn.Conv1d(3, 4, 3), "channels_first=True")],
)
def test_a_network_with_other_axes_is_refused(network, message):
    with pytest.raises(rv.InputError, match=message):
        fit(small_deep(encoder=rv.PaddedEncoder(network)))
