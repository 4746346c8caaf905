"""Optimizers, schedulers, weight averaging and the Tuner."""

import sys

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import (
    EMAWeightAveraging,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.tuner import Tuner
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from training import (
    fit,
    score,
    small_deep,
    small_ensemble,
    small_pyramid,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml.baselines import DeepBaseline, LinearBaseline
from lightning_rvsml.classifiers import IndRNN

QUERIES = labelled_sequences(1)[0]
NETWORKS = {
    "deep": small_deep,
    "temporal": small_temporal,
    "ensemble": lambda: rv.EnsembleRVSML(members=[small_pyramid(), rv.LinearRVSML()]),
    "baseline": lambda: DeepBaseline(encoder=rv.MLPEncoder(width=8, depth=1), lr=0.02),
    "indrnn": lambda: IndRNN(rvsml=rv.LinearRVSML(), width=8, depth=1, length=4, lr=0.03),
}
each_network = pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)


def flat(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()])


class Steps(L.Callback):
    """The rates and the weights of each step."""

    def __init__(self):
        self.rates, self.weights = [], []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.rates.append([group["lr"] for group in optimizer.param_groups])

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.weights.append(flat(pl_module))


def rates(configure):
    class Own(rv.DeepRVSML):
        configure_optimizers = configure

    model, steps = Own(encoder=rv.MLPEncoder(width=4, depth=1), lr=0.03), Steps()
    fit(model, toy_data(batch_size=6), 5, callbacks=[steps])
    return np.array(steps.rates)


def test_the_default_rate_rises_and_falls():
    step = np.arange(20)
    expected = 0.03 * np.minimum(1, (step + 1) / 3) * (1 + np.cos(np.pi * step / 20)) / 2
    assert_allclose(rates(rv.DeepRVSML.configure_optimizers)[:, 0], expected)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_an_overridden_optimizer_keeps_its_rates(kind):
    def configure(model):
        first, *rest = model.parameters()
        return kind([{"params": [first], "lr": 0.03}, {"params": rest}], lr=0.005)

    assert_array_equal(rates(configure), [[0.03, 0.005]] * 20)


def test_an_added_group_follows_the_schedule_unless_it_has_a_rate():
    def configure(model):
        optimizer = rv.DeepRVSML.configure_optimizers(model)
        for rate in ({}, {"lr": 0.5}):
            optimizer.add_param_group({"params": [torch.nn.Parameter(torch.ones(1))], **rate})
        return optimizer

    first, second, third = rates(configure).T
    assert first.tolist() == second.tolist() and first[-1] < 0.001 and set(third) == {0.5}


@pytest.mark.parametrize("make", [small_deep, small_ensemble])
def test_a_tuned_model_is_still_free_to_learn_other_data(make):
    model, data = make(), toy_data(train=labelled_sequences(0, classes="xy"), test=None)
    Tuner(trainer()).lr_find(model, toy_data(batch_size=6), num_training=20)
    assert fit(model, data).classes == ["x", "y"]


def test_the_default_optimizer_keeps_a_rate_or_a_scheduler_that_it_is_given():
    def changed(model):
        optimizer = rv.DeepRVSML.configure_optimizers(model)
        optimizer.param_groups[0]["lr"] = 0.001
        return optimizer

    def scheduled(model):
        optimizer = rv.DeepRVSML.configure_optimizers(model)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    assert_array_equal(rates(changed), [[0.001]] * 20)
    assert_allclose(rates(scheduled)[:, 0], 0.03 * 0.5 ** (np.arange(20) // 4))


@pytest.mark.filterwarnings("ignore:.*(will be overridden|No seed found)")
def test_a_users_own_lightning_cli_trains_the_layers_made_in_setup(monkeypatch):
    options = "--optimizer=SGD --optimizer.lr=0.5 --model.encoder.width=4 --trainer.max_epochs=2"
    options += " --trainer.logger=false --trainer.accelerator=cpu"
    monkeypatch.setattr(sys, "argv", ["cli", *options.split()])
    cli, steps = LightningCLI(rv.DeepRVSML, run=False, save_config_callback=None), Steps()
    cli.trainer.callbacks.append(steps)
    cli.trainer.fit(cli.model, toy_data())
    [group] = cli.trainer.optimizers[0].param_groups
    assert list(map(id, group["params"])) == list(map(id, cli.model.parameters()))
    assert steps.rates == [[0.5]] * 2 and not torch.equal(*steps.weights)


@each_network
@pytest.mark.parametrize("decay", [None, 0.8])
def test_averaging_gives_the_average_of_the_steps(make, decay):
    steps, data = Steps(), toy_data(batch_size=6, val_fraction=0.25)
    averaging = WeightAveraging() if decay is None else EMAWeightAveraging(decay=decay)
    model = fit(make(), data, callbacks=[steps, averaging])
    expected = torch.stack(steps.weights).mean(0) if decay is None else steps.weights[0]
    for weights in steps.weights[1:] if decay else ():
        expected = decay * expected + (1 - decay) * weights
    torch.testing.assert_close(flat(model), expected)
    assert not torch.allclose(flat(model), steps.weights[-1])
    validated = float(model.trainer.callback_metrics["val/map"])
    assert trainer().validate(model, data, verbose=False)[0]["val/map"] == pytest.approx(validated)
    for weights_only in (False, True):
        model.trainer.save_checkpoint("model.ckpt", weights_only=weights_only)
        assert_array_equal(rv.load("model.ckpt").nearest(QUERIES)[0], model.nearest(QUERIES)[0])


def test_an_averaged_fit_resumes_and_its_checkpoints_have_the_gallery():
    def run(**resume):
        L.seed_everything(0, verbose=False)
        callbacks = [EMAWeightAveraging(decay=0.8), ModelCheckpoint(".", "{epoch}", save_top_k=-1)]
        model, options = small_deep(), {"callbacks": callbacks, "enable_checkpointing": True}
        trainer(4, **options).fit(model, toy_data(batch_size=6), **resume)
        return model

    unbroken = run()
    assert len(rv.load("epoch=1.ckpt").train_ids) == 24
    assert_array_equal(rv.load("epoch=3.ckpt").nearest(QUERIES)[0], unbroken.nearest(QUERIES)[0])
    with pytest.warns(UserWarning, match="not empty"):
        torch.testing.assert_close(flat(run(ckpt_path="epoch=1.ckpt")), flat(unbroken))


def test_stochastic_weight_averaging_averages_the_epochs():
    steps, averaging = Steps(), StochasticWeightAveraging(0.01, swa_epoch_start=2)
    model = small_deep(encoder=rv.MLPEncoder(width=8, depth=1, batch_norm=False))
    fit(model, epochs=4, callbacks=[steps, averaging])
    torch.testing.assert_close(flat(model), torch.stack(steps.weights[:3]).mean(0))


def test_a_solved_model_is_not_averaged():
    with pytest.warns(UserWarning, match="no weights to average"):
        model = fit(rv.LinearRVSML(), toy_data(batch_size=6), callbacks=[WeightAveraging()])
    torch.testing.assert_close(model.weight, fit(rv.LinearRVSML()).weight)


@each_network
@pytest.mark.slow
def test_lr_find_sets_the_rate_and_changes_nothing_else(make):
    L.seed_everything(0, verbose=False)
    model, tuned, data = make(), trainer(4), toy_data(batch_size=6)
    found = Tuner(tuned).lr_find(model, data, min_lr=1e-4, num_training=30)
    assert_allclose(np.diff(np.log(found.results["lr"][1:])), np.log(1e4) / 30, rtol=1e-6)
    assert model.lr == found.suggestion()
    tuned.fit(model, data)
    direct = make()
    direct.lr = model.lr
    torch.testing.assert_close(flat(model), flat(fit(direct, toy_data(batch_size=6), 4)))


@pytest.mark.slow
def test_scale_batch_size_sets_the_size_that_the_fit_uses():
    model, tuned, data = small_temporal(), trainer(4), toy_data()
    size = Tuner(tuned).scale_batch_size(model, datamodule=data, max_trials=2)
    tuned.fit(model, data)
    assert data.batch_size == size == tuned.train_dataloader.batch_size
    assert tuned.global_step == 4 * -(-24 // size) and score(model)["test/accuracy"] > 0.8
    with pytest.raises(rv.InputError, match="method='fit'"):
        Tuner(tuned).scale_batch_size(model, datamodule=data, method="test")


@pytest.mark.parametrize("search", ["lr_find", "scale_batch_size"])
@pytest.mark.parametrize("make", [rv.LinearRVSML, rv.PlainDistance, LinearBaseline])
def test_the_tuner_refuses_solved_models_and_leaves_the_trainer_usable(make, search):
    model, tuned = make(), trainer()
    with pytest.raises(rv.InputError, match="without gradient steps"):
        getattr(Tuner(tuned), search)(model, datamodule=toy_data())
    tuned.fit(model, toy_data())
    assert tuned.global_step and model.classes == list("abc")
