"""KNNEvaluation on other people's modules, and our models frozen inside them."""

import copy
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import reference
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from sklearn.metrics import average_precision_score
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

import lightning_rvsml as rv
from lightning_rvsml.callbacks import KNNEvaluation

# Any warning fails, except those that Lightning gives about the machine, itself, and
# every frozen submodule.
pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*(many workers|LeafSpec|available but not used|in eval mode)"
)

TRAIN, VAL, TEST = (reference.labelled_sequences(seed, per_class=4) for seed in range(3))


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(callback, ModelCheckpoint) for callback in callbacks)
    options = {"max_epochs": 2, "accelerator": "cpu", "enable_checkpointing": saves} | options
    return L.Trainer(callbacks=list(callbacks), **quiet, **options)


def our_data(**options):
    return rv.SequenceDataModule(**{"train": TRAIN, "val": VAL, "test": TEST} | options)


def own_loader():
    def collate(members):
        labels = ["abc".index(TRAIN[1][i]) for i in members]
        return [torch.tensor(TRAIN[0][i]) for i in members], torch.tensor(labels)

    return DataLoader(range(len(TRAIN[0])), batch_size=6, collate_fn=collate)


class TrainsOnly(L.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.loss = rv.RVSMLLoss(3)
        self.layers = nn.Sequential(nn.Linear(3, self.loss.dimension), nn.Dropout(0.2))

    def encode(self, sequences):
        return [self.layers(sequence) for sequence in sequences]

    def training_step(self, batch, batch_idx):
        assert self.layers.training
        xs, labels = (batch.sequences, batch.labels) if hasattr(batch, "labels") else batch
        return self.loss(self.encode(xs), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class Foreign(TrainsOnly):
    def validation_step(self, batch, batch_idx):
        pass

    def test_step(self, batch, batch_idx):
        pass


def expected_scores(module, stage, queries):
    layer = copy.deepcopy(module.layers[0]).float().requires_grad_(False)
    encoded = ([layer(torch.tensor(x)).numpy() for x in xs] for xs in (queries[0], TRAIN[0]))
    distances = reference.table(lambda x, y: reference.dtw(x, y)[0], *encoded)
    same = np.equal.outer(np.array(queries[1], dtype=object), TRAIN[1])
    scores = {
        f"{stage}/accuracy": same[range(len(same)), distances.argmin(1)].mean(),
        f"{stage}/map": average_precision_score(same, -distances, average="samples"),
    }
    return pytest.approx(scores)


def logged(fitted):
    return {name: value.item() for name, value in fitted.callback_metrics.items()}


def test_scores_come_from_the_trainers_datamodule():
    module, data, scoring = Foreign(), our_data(), KNNEvaluation()
    run = trainer(scoring)
    assert run.validate(module, data, verbose=False) == [expected_scores(module, "val", VAL)]
    run.fit(module, data)
    assert logged(run) == expected_scores(module, "val", VAL)
    assert run.test(module, data, verbose=False) == [expected_scores(module, "test", TEST)]
    assert scoring.queries is data.split("test") and scoring.gallery is data.split("gallery")
    assert [scoring.classes[i] for i in scoring.report.labels] == TEST[1]


def test_the_host_keeps_its_own_loaders():
    module, scoring, seen = Foreign(), KNNEvaluation(data=our_data()), []
    watcher = LambdaCallback(on_validation_end=lambda *_: seen.append(scoring.report))
    run = trainer(watcher, scoring)
    run.fit(module, own_loader(), own_loader())
    assert logged(run) == expected_scores(module, "val", VAL)
    assert [report is None for report in seen] == [True, False, False]  # the sanity check first
    assert run.test(module, own_loader(), verbose=False) == [expected_scores(module, "test", TEST)]


@pytest.mark.parametrize("kind", [Foreign, TrainsOnly])
def test_checkpoints_and_early_stopping_monitor_the_scores(kind):
    best = ModelCheckpoint("best", monitor="val/map", mode="max")
    stop = EarlyStopping("val/accuracy", mode="max", min_delta=1, patience=2)
    run = trainer(best, stop, KNNEvaluation(data=our_data()), max_epochs=9)
    run.fit(kind(), own_loader(), own_loader() if kind is Foreign else None)
    saved = kind.load_from_checkpoint(best.best_model_path, weights_only=True)
    assert best.best_model_score.item() == pytest.approx(
        expected_scores(saved, "val", VAL).expected["val/map"]
    )
    assert run.current_epoch == 3


@pytest.mark.parametrize(
    ("options", "epochs"), [({"check_val_every_n_epoch": 2}, 1), ({"limit_val_batches": 0}, 0)]
)
def test_without_a_validation_loop_the_trainers_schedule_holds(options, epochs):
    module, calls = TrainsOnly(), []
    scoring = KNNEvaluation(data=our_data(), encode=lambda xs: calls.append(xs) or xs)
    trainer(scoring, max_epochs=3, **options).fit(module, own_loader())
    assert len(calls) == 2 * epochs  # the gallery and the queries


@pytest.mark.parametrize(
    "form",
    [
        lambda xs: rv.Sequences(xs),
        lambda xs: rv.Sequences(xs).padded(1e6),
        lambda xs: (rv.Sequences(xs).padded(1e6), [len(x) for x in xs]),
        lambda xs: pack_sequence(xs, enforce_sorted=False),
    ],
    ids=["sequences", "padded", "pair", "packed"],
)
def test_a_given_function_may_return_any_form(form):
    module = Foreign()
    scoring = KNNEvaluation(encode=lambda xs: form(module.encode(xs)))
    scores = trainer(scoring).test(module, our_data(), verbose=False)
    assert scores == [expected_scores(module, "test", TEST)]


@pytest.mark.parametrize("precision", ["32-true", "64-true", "bf16-mixed", "bf16-true"])
def test_float64_data_reaches_the_module_in_its_own_precision(precision):
    wide = {"test": ([np.float64(x) for x in TEST[0]], TEST[1])}
    run = trainer(KNNEvaluation(data=our_data(**wide)), precision=precision)
    (scores,) = run.test(Foreign(), own_loader(), verbose=False)
    expected = expected_scores(Foreign(), "test", TEST).expected
    assert scores["test/map"] == pytest.approx(expected["test/map"], abs=0.01)


def test_the_measure_and_k_are_used():
    scoring = KNNEvaluation(encode=lambda xs: xs, measure=rv.OPW(), k=5)
    trainer(scoring).test(Foreign(), our_data(), verbose=False)
    distances = reference.table(lambda x, y: reference.opw(y, x)[0], TEST[0], TRAIN[0])
    np.testing.assert_allclose(scoring.report.distances, np.sort(distances)[:, :5], rtol=1e-3)
    voters = np.array(TRAIN[1])[distances.argsort()[:, :5]].tolist()
    predicted = [scoring.classes[i] for i in scoring.report.predicted]
    assert predicted == [max(row, key=row.count) for row in voters]


def test_a_stage_without_data_logs_nothing():
    scoring = KNNEvaluation(data=our_data(test=None))
    assert trainer(scoring).test(Foreign(), own_loader(), verbose=False) == [{}]


def test_validating_on_what_the_host_may_train_on_warns():
    with pytest.warns(UserWarning, match="Give the data val="):
        trainer(KNNEvaluation(data=our_data(val=None))).fit(TrainsOnly(), own_loader())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "Give one as gallery="),
        ({"encode": "forward"}, "pass a function as encode="),
        ({"encode": lambda xs: xs.padded().mean(1)}, r"returned the shape \(12, 3\)"),
        ({"encode": lambda xs: xs.padded()[:, ::2]}, r"\(padded, lengths\) pair"),
        ({"encode": lambda xs: xs[1:]}, "11 sequences for 12"),
        ({"encode": lambda xs: xs.with_frames(xs.frames / 0)}, "NaN or inf for sequence 0"),
        ({"k": 13}, "Lower k"),
    ],
)
def test_mistakes_are_named(options, message):
    scoring = KNNEvaluation(**{"data": our_data()} | options)
    with pytest.raises(ValueError, match=message):
        trainer(scoring).test(Foreign(), own_loader())


TWINS = {
    "linear": rv.LinearRVSML,
    "deep": lambda: rv.DeepRVSML(encoder=rv.MLPEncoder(width=8, depth=1)),
}


class Host(L.LightningModule):
    def __init__(self, kind, path=None):
        super().__init__()
        self.save_hyperparameters()
        self.before = nn.Linear(3, 3)
        self.front = (rv.load(path) if path else TWINS[kind]()).freeze()
        self.head = nn.Linear(12, 3)

    def forward(self, xs):
        encoded = self.front([self.before(x) for x in xs])
        return self.head(torch.stack([frames.mean(0) for frames in encoded]))

    def training_step(self, batch, batch_idx):
        assert self.training and is_frozen(self.front)
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.front.predict(batch[0])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.05)


def is_frozen(model):
    awake = any(part.training for part in model.modules())
    return not awake and not any(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize("kind", TWINS)
@pytest.mark.parametrize("route", ["load", "twin"])
@pytest.mark.slow
def test_a_frozen_model_survives_its_hosts_fit_and_checkpoint(kind, route):
    model, run = TWINS[kind](), trainer()
    run.fit(model, our_data())
    run.save_checkpoint("front.ckpt")

    def check(host):
        assert is_frozen(host.train().front)
        torch.testing.assert_close(host.front.state_dict(), model.state_dict(), rtol=0, atol=0)
        np.testing.assert_equal(host.front.nearest(TEST[0], 3), model.nearest(TEST[0], 3))
        np.testing.assert_equal(host.front.predict(TEST[0]), model.predict(TEST[0]))

    host = Host(kind, "front.ckpt" if route == "load" else None)
    if route == "twin":
        host.front.load_state_dict(rv.load("front.ckpt").state_dict())
        Path("front.ckpt").unlink()
    start, run = host.before.weight.detach().clone(), trainer()
    run.fit(host.train(), own_loader(), own_loader())
    assert (host.before.weight - start).abs().max() > 0.05  # gradients pass through the model
    check(host)

    run.save_checkpoint("host.ckpt")
    check(Host.load_from_checkpoint("host.ckpt", weights_only=True))
    resumed = Host(**host.hparams).train()
    trainer(max_epochs=3).fit(resumed, own_loader(), own_loader(), ckpt_path="host.ckpt")
    check(resumed)


def test_a_twin_that_was_unfrozen_again_trains():
    model = TWINS["deep"]().freeze().unfreeze()
    trainer().fit(model, our_data())
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_loaded_model_that_is_not_frozen_trains_on_with_its_batch_norms():
    run = trainer()
    run.fit(TWINS["deep"](), our_data())
    run.save_checkpoint("front.ckpt")
    model = rv.load("front.ckpt")
    norm = model.encoder.layers[0]
    batches = int(norm.num_batches_tracked)
    trainer().fit(model, our_data())
    assert norm.num_batches_tracked > batches
