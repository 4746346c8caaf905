"""Wherever `accelerator="auto"` lands: on a pretend device, and on a real one if there is any."""

import functools
import json

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import EMAWeightAveraging
from numpy.testing import assert_allclose
from recordings import recording, small_stream, stream_data
from reference import labelled_sequences
from releases.record import command, write_table
from torch.utils import backend_registration
from training import (
    fit,
    small_deep,
    small_ensemble,
    small_rocket,
    small_temporal,
    toy_data,
    trainer,
)

import lightning_rvsml as rv
from lightning_rvsml import plots
from lightning_rvsml.baselines import RVML, DeepBaseline, LinearBaseline
from lightning_rvsml.callbacks import KNNEvaluation, WordAlignment, ZeroShotEvaluation
from lightning_rvsml.classifiers import TSLSTM, IndRNN, KernelizedCOV
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.measures.index import Index
from lightning_rvsml.metrics import KNNAccuracy, MeanAveragePrecision

CAN_PRETEND = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
REAL = "cuda" if torch.cuda.is_available() else "mps" if MPSAccelerator.is_available() else None
AUTO = {"accelerator": "auto", "devices": 1}


@pytest.fixture(params=["like CUDA", "like MPS", "real"])
def device(request, monkeypatch):
    if request.param == "real":
        yield REAL or pytest.skip("there is no GPU")
        return
    if not CAN_PRETEND:
        pytest.skip("this torch has no backends in Python")
    import fake_device

    create = L.Trainer.__init__

    @functools.wraps(create)
    def placed(self, **options):
        create(self, **fake_device.on_the_device(options))

    monkeypatch.setattr(L.Trainer, "__init__", placed)
    with fake_device.in_use(float64=request.param == "like CUDA") as pretended:
        yield pretended


def offset(seed):
    """In float64, as text files are, and with an offset that float32 cannot carry."""
    xs, labels = labelled_sequences(seed, 3)
    return [x.astype(np.float64) + 1e9 for x in xs], labels


def tiny_mlp():
    return rv.MLPEncoder(width=8, depth=1)


MODELS = {
    "plain": rv.PlainDistance,
    "linear": lambda: rv.LinearRVSML(
        measure=rv.OPW(), select=True, select_lengths=[2], select_betas=[1]
    ),
    "deep": lambda: small_deep(virtual=rv.LargeMargin(), frame_fraction=0.5),
    "windowed": lambda: small_deep(
        encoder=rv.WindowedEncoder(width=8, depth=1), measure=rv.ExactOT()
    ),
    "temporal": lambda: small_temporal(
        augmentation=rv.Augmentation(rotation=5), virtual=rv.Barycenter()
    ),
    "rocket": small_rocket,
    "ensemble": small_ensemble,
    "padded": lambda: small_deep(encoder=rv.PaddedEncoder(torch.nn.GRU(3, 4, batch_first=True))),
    "linear_baseline": lambda: LinearBaseline(method=RVML()),
    "deep_baseline": lambda: DeepBaseline(encoder=tiny_mlp()),
    "cov": lambda: KernelizedCOV(rvsml=rv.LinearRVSML()),
    "ts_lstm": lambda: TSLSTM(width=2, length=6),
    "fitted_front": lambda: IndRNN(
        rvsml=fit(small_deep(), toy_data(train=offset(0))), width=4, depth=1, length=4
    ),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.slow
def test_a_model_fits_there_and_answers_as_on_the_cpu(kind, device):
    data, queries = toy_data(train=offset(0), val=offset(2), test=offset(1)), offset(1)[0]
    model = fit(MODELS[kind](), data, 2, **AUTO)
    model.trainer.save_checkpoint("model.ckpt")
    local = rv.load("model.ckpt")
    [scores], [expected] = (
        t.test(m, data, verbose=False) for t, m in ((trainer(**AUTO), model), (trainer(), local))
    )
    assert scores == pytest.approx(expected, abs=0.03)
    assert len(trainer(**AUTO).predict(model, data)[0]["labels"]) == 9
    distances = local.nearest(queries, 2)[0]
    assert distances.min() > 0
    assert_allclose(model.to(device).nearest(queries, 2)[0], distances, rtol=0.02, atol=1e-4)
    there = [torch.zeros(5, 3).to(device) + 1e9]
    assert model.nearest(there)[0].device == there[0].device
    plots.class_distances(model, *offset(1))
    for one in (model, local):
        one.enroll(queries[:1], "new")
    assert_allclose(model.predict_proba(queries[1:]), local.predict_proba(queries[1:]), atol=0.1)


@pytest.mark.slow
def test_a_stream_model_fits_there_and_segments_as_on_the_cpu(device):
    model, frames = (
        fit(small_stream(), stream_data(), 1, limit_train_batches=3, **AUTO),
        recording(9)[0],
    )
    model.save("model.ckpt")
    expected = rv.load("model.ckpt").segment_online(1000)
    assert "test/segment_f1" in trainer(**AUTO).test(model, stream_data(), verbose=False)[0]
    found = model.to(device).segment(frames).label.tolist()
    assert found == [event.label for event in expected.push(frames) + expected.finish()]


@pytest.mark.slow
def test_a_fit_resumes_and_averages_there(device):
    data = toy_data(train=offset(0), test=None)
    fit(small_deep(), data, 1, callbacks=[EMAWeightAveraging()], **AUTO).trainer.save_checkpoint(
        "a.ckpt"
    )
    resumed = trainer(2, callbacks=[EMAWeightAveraging()], **AUTO)
    resumed.fit(small_deep(), data, ckpt_path="a.ckpt")
    fit(rv.LinearRVSML(tol=0), data, 1).trainer.save_checkpoint("b.ckpt")
    trainer(2, **AUTO).fit(model := rv.LinearRVSML(tol=0), data, ckpt_path="b.ckpt")
    assert resumed.global_step == 2
    assert_allclose(
        model.weight.detach(), fit(rv.LinearRVSML(tol=0), data, 2).weight.detach(), atol=1e-4
    )


@pytest.mark.slow
def test_the_readmes_command_and_the_classifier_run_there(device):
    write_table("train.csv", 0)
    options = ["--trainer.max_epochs=2", "--model.encoder.width=8", "--trainer.devices=1"]
    folder = command("run", "--data.train=train.csv", *options)
    assert "val/map" in json.loads((folder / "metrics.json").read_text())
    assert len(list(folder.glob("*.png"))) == 4
    assert RVSMLClassifier("linear", accelerator="auto").fit(*offset(0)).score(*offset(1)) == 1


@pytest.mark.parametrize(
    "measure", [rv.DTW(), rv.OPW(), rv.SoftDTW(), rv.Sinkhorn(), rv.ExactOT()], ids=repr
)
@pytest.mark.slow
def test_a_measure_gives_there_what_it_gives_on_the_cpu(measure, device):
    def results(place):
        xs = [torch.from_numpy(x).to(place).requires_grad_() for x in labelled_sequences(0, 1)[0]]
        alignment, distance = measure.align(xs[0], xs[1]), measure.distance(xs[0], xs[1])
        loss = rv.RVSMLLoss(3, measure=measure, virtual=rv.TemporalStructure(length=1))(
            xs, [0, 1, 2]
        )
        found = [alignment.plan, alignment.objective, distance, loss, *measure.nearest(xs)]
        found += [
            *torch.autograd.grad(distance + loss, xs),
            measure.pairwise([x.detach() for x in xs]),
        ]
        found += [measure.distance(xs[0], np.ones((2, 3))).float()]
        assert {one.device.type for one in found} == {torch.device(place).type}
        plots.alignment(xs[0], xs[1], measure=measure)
        if not isinstance(measure, rv.SoftDTW):  # its regulariser needs the costs
            found.append(torch.as_tensor(measure.regularizer(alignment.plan)))
        return [one.detach().cpu() for one in found]

    torch.testing.assert_close(results(device), results("cpu"), rtol=1e-3, atol=1e-3)


def test_barycenters_and_metrics_there(device):
    xs = [torch.from_numpy(x) for x in labelled_sequences(0, 1)[0]]
    torch.testing.assert_close(
        rv.barycenter([x.to(device) for x in xs], length=4).cpu(), rv.barycenter(xs, length=4)
    )
    for metric in (KNNAccuracy(), MeanAveragePrecision()):
        metric.to(device).update(1 - torch.eye(3).to(device), [0, 1, 2], [0, 1, 2])
        assert float(metric.compute()) == 1


class Theirs(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def encode(self, sequences):
        return sequences.with_frames(self.linear(sequences.frames))

    def test_step(self, batch):
        assert batch.sequences.frames.device.type == self.device.type


@pytest.mark.slow
def test_the_callbacks_there(device):
    words = dict(zip("abc", np.eye(3) + 0.1, strict=True))
    data = toy_data(train=offset(0), test=offset(1), unseen_classes=["c"], word_vectors=words)
    semantic = fit(small_deep(virtual=rv.Semantic(center=True)), data, 1, **AUTO)
    for module, more in ((semantic, []), (Theirs(), [KNNEvaluation()])):
        callbacks = [ZeroShotEvaluation(), WordAlignment(), *more]
        [scores] = trainer(callbacks=callbacks, **AUTO).test(module, data, verbose=False)
        assert scores["test/zero_shot_accuracy"] == 1 and "test/map" in scores
    plots.virtual_alignment(semantic.to(device), offset(1)[0][0], "a")
    assert set(semantic.predict(offset(1)[0], phrases=["a", "b"], word_vectors=words)) <= {"a", "b"}


def test_the_pretend_device_refuses_what_real_ones_do(device, request):
    with pytest.raises(RuntimeError):
        torch.ones(2).to(device) + torch.ones(2)
    with pytest.raises(TypeError):
        torch.ones(2).to(device).numpy()
    if "MPS" in request.node.name:
        with pytest.raises(TypeError):
            torch.ones(2, dtype=torch.float64).to(device)


def test_a_sequences_mean_is_summed_in_float32(monkeypatch):
    summed, add = set(), torch.Tensor.index_add
    monkeypatch.setattr(torch.Tensor, "index_add", lambda t, *a: summed.add(t.dtype) or add(t, *a))
    (encoder := rv.TemporalEncoder(width=4)).build(1, 2)
    with torch.autocast("cpu", torch.bfloat16):
        encoder(rv.Sequences([torch.randn(1000)]))
    assert summed == {torch.float32}


def test_a_measure_can_search_where_the_model_is(device):
    def means(sequences):
        return torch.stack([x.mean(0) for x in sequences])

    class MeansIndex(Index):
        def scan(self, queries, bounds=None):
            devices.add(queries.frames.device.type)
            return (means(queries)[:, None] - means(self.sequences)).square().sum(2), 0.0

        def scan_among(self, queries, candidates):
            return self.scan(queries)[0].cpu().gather(1, candidates), 0.0

    class Means(rv.DTW):
        def index(self, sequences, *, as_rows=False, labels=None, device=None):
            return MeansIndex(self, sequences.to(device), as_rows)

    devices, (xs, labels) = set(), labelled_sequences(1)
    model = fit(small_deep(measure=Means()), **AUTO)
    [scores] = trainer(**AUTO).test(model, toy_data(), verbose=False)
    predicted = model.to(device).predict(xs)
    model.nearest(xs, shortlist=5)
    assert devices == {torch.device(device).type}
    assert np.mean(predicted == np.array(labels)) == pytest.approx(scores["test/accuracy"])
    assert predicted.tolist() == model.cpu().predict(xs).tolist()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.slow
def test_two_skeletons_are_pushed_towards_words_there(device, precision):
    rng, labels = np.random.default_rng(0), ["up", "down", "up down"] * 3
    xs = [np.float32(rng.normal(size=(60, 18))) for _ in labels]
    xs[0][20:, 9:] = 0
    model = rv.TemporalRVSML(
        encoder=rv.SkeletonEncoder(skeleton=[-1, 0, 0], bodies=2, across=[[1, 2]], width=8),
        virtual=rv.Semantic(),
        augmentation=rv.Augmentation(rotation=20, mirror=[0, 2, 1]),
        start="uniform",
        push=1,
    )
    data = rv.SequenceDataModule(train=(xs, labels), word_vectors={"up": [1, 0], "down": [0, 1]})
    fit(model, data, 4, precision=precision, **AUTO).save("model.ckpt")
    expected = rv.load("model.ckpt").encode(xs)[0]
    assert_allclose(model.to(device).encode(xs)[0], expected, atol=1e-3)
