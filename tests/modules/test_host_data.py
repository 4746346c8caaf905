"""Our models on what other projects have: masks, loaders, augmentation, trained networks."""

import copy
import random

import lightning as L
import numpy as np
import pytest
import torch
from reference import labelled_sequences
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from training import fit, toy_data, trainer

import lightning_rvsml as rv

TRAIN, VAL, TEST = (labelled_sequences(seed, 4, noise=2) for seed in range(3))


def loader(part, collate=list):
    pairs = [(torch.from_numpy(x), label) for x, label in zip(*part, strict=True)]
    return DataLoader(pairs, 5, collate_fn=collate)


def masked(items, *, invert=False, dtype=torch.bool):
    xs, labels = zip(*items, strict=True)
    padded = pad_sequence([*xs, torch.ones(40, 3)], True, 9.0)[:-1]  # so that no mask is full
    real = torch.arange(40) < torch.tensor([len(x) for x in xs])[:, None]
    return padded, list(labels), (real ^ invert).to(dtype)


@pytest.mark.parametrize("options", [{}, {"invert": True}, {"dtype": torch.int64}], ids=str)
def test_a_mask_gives_the_same_as_lists(options):
    model, expected, run = rv.LinearRVSML(), fit(rv.LinearRVSML(), loader(TRAIN)), trainer()
    train, test = (loader(part, lambda items: masked(items, **options)) for part in (TRAIN, TEST))
    run.fit(model, train)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    assert run.test(model, test, verbose=False) == run.test(model, loader(TEST), verbose=False)
    found = np.concatenate([block["labels"] for block in run.predict(model, test)])
    assert found.tolist() == model.predict(TEST[0]).tolist()


@pytest.mark.parametrize("stage", ["fit", "test", "predict"])
@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("first", [0, 1])
def test_an_index_is_refused(stage, as_list, first):
    def indexed(items):
        padded, labels, _ = masked(items)
        return (
            [x for x, _ in items] if as_list else padded,
            labels,
            torch.arange(len(items)) + first,
        )

    model = rv.LinearRVSML() if stage == "fit" else fit(rv.LinearRVSML(), loader(TRAIN))
    with pytest.raises(ValueError, match="such as an index"):
        getattr(trainer(), stage)(model, loader(TRAIN, indexed))


def test_arbitrary_padding_is_accepted_with_a_warning():
    members = [(torch.randn(9, 3), i % 2, 9 - i) for i in range(6)]
    with pytest.warns(UserWarning, match="do not look like padding"):
        model = fit(rv.LinearRVSML(), DataLoader(members, 3))
    assert model.gallery.sequences.lengths.tolist() == [9, 8, 7, 6, 5, 4]


def test_each_of_several_loaders_is_scored_alone():
    model, run, loaders = rv.LinearRVSML(), trainer(), [loader(VAL), loader(TEST)]
    run.fit(model, loader(TRAIN), loaders)
    together = {name: float(value) for name, value in run.callback_metrics.items()}
    alone = [run.validate(model, one, verbose=False)[0]["val/map"] for one in loaders]
    assert [together[f"val/map/dataloader_idx_{i}"] for i in (0, 1)] == alone and len({*alone}) == 2
    assert [blocks[0]["indices"][0] for blocks in run.predict(model, loaders)] == [0, 0]


@pytest.mark.parametrize(
    "change", [lambda x: x + torch.randn(3), lambda x: x[random.randint(0, 1) :]]
)
def test_a_random_draw_does_not_become_the_gallery(change):
    augmented = loader(TRAIN, lambda items: [(change(x), label) for x, label in items])
    with pytest.raises(ValueError, match=r"at random.*model\.gallery_loader"):
        trainer().fit(rv.LinearRVSML(), augmented)

    class Theirs(L.LightningDataModule):
        def train_dataloader(self):
            return augmented

        def gallery_dataloader(self):
            return loader(TRAIN)

    told = rv.LinearRVSML()
    told.gallery_loader = loader(TRAIN)
    for model in (fit(rv.LinearRVSML(), Theirs()), fit(told, augmented)):
        assert torch.equal(model.gallery.sequences.source.frames, rv.Sequences(TRAIN[0]).frames)


def pretrained():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 8))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for x in torch.randn(20, 16, 3):
        optimizer.zero_grad()
        (network(x)[:, :3] - x).square().mean().backward()
        optimizer.step()
    return network


@pytest.mark.parametrize("in_ensemble", [False, True])
def test_a_pretrained_network_is_fine_tuned_on_frames_as_they_are(in_ensemble):
    network, seen = pretrained(), []
    model = rv.TemporalRVSML(encoder=rv.PaddedEncoder(network))
    whole = rv.EnsembleRVSML(members=[model, rv.PlainDistance()]) if in_ensemble else model
    tuned = whole.embedder.encoder.network
    tuned.register_forward_pre_hook(
        lambda own, given: seen.append(given[0]) if own.training else None
    )
    fit(whole, toy_data(train=TRAIN, val_fraction=0), 8)
    before, after = (nn.utils.parameters_to_vector(one.parameters()) for one in (network, tuned))
    assert 0 < (after - before).norm() < 0.01 * before.norm()
    given = torch.cat([batch.flatten(0, 1) for batch in seen])
    assert torch.isin(given[given.any(1)], rv.Sequences(TRAIN[0]).frames).all()
    whole.save("model.ckpt")
    assert rv.load("model.ckpt").embedder.encoder.pretrained


def test_a_new_network_is_told_from_a_trained_one():
    new = [nn.GRU(3, 4, batch_first=True), nn.Conv1d(3, 9, 5), nn.TransformerEncoderLayer(4, 2)]
    new += [nn.LSTM(3, 4), nn.Transformer(4, 2, 1, 1, 4, batch_first=True), nn.Linear(9, 3, False)]
    nn.init.orthogonal_(new[0].weight_hh_l0), nn.init.kaiming_normal_(new[1].weight)
    nn.init.ones_(new[3].bias_hh_l0[4:8])
    assert not any(rv.PaddedEncoder(network).pretrained for network in new)
    assert rv.PaddedEncoder(new[0], pretrained=True).pretrained
    encoder = rv.PaddedEncoder(copy.deepcopy(pretrained()), pretrained=False)
    assert rv.TemporalRVSML(encoder=encoder).normalize == "standardize"


def test_an_ensembles_own_rate_reaches_its_networks():
    model = rv.EnsembleRVSML(members=[rv.TemporalRVSML(lr=0.01), rv.TemporalRVSML(lr=0.02)])
    model.lr = 1e-4
    assert [group["lr"] for group in model.configure_optimizers().param_groups] == [1e-4, 2e-4]


def test_a_losss_fixed_targets_are_saved_and_a_frozen_parameter_can_thaw():
    first, second = (rv.RVSMLLoss(2, virtual=torch.randn(2, 3, 4)) for _ in range(2))
    second.load_state_dict({})  # as earlier releases saved it
    second.load_state_dict(first.state_dict())
    x, frozen = torch.randn(2, 5, 4), nn.Parameter(torch.randn(2, 3, 4), requires_grad=False)
    assert first(x, [0, 1]) == second(x, [0, 1])
    loss = rv.RVSMLLoss(2, virtual=frozen)
    frozen.requires_grad_()
    loss(x, [0, 1]).backward()
    assert frozen.grad.any()


def test_a_frame_of_zeros_has_a_bounded_cosine_gradient():
    x = torch.tensor([[[0.0, 0], [1, 2]]], requires_grad=True)
    rv.AlignmentLoss(cost="cosine")(x, torch.ones(1, 2, 2)).backward()
    assert x.grad.abs().max() < 2
