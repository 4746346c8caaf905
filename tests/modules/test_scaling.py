"""Several processes, other precisions and devices, and data that stays on disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences
from training import fit, score, small_deep, small_temporal, toy_data, trainer
from two_ranks import MODELS, OnLists, theirs, uneven_data, zero_shot

import lightning_rvsml as rv
from lightning_rvsml.measures import compiled
from lightning_rvsml.training.workarounds import DefaultEpochs

EVERY_MODEL = pytest.mark.parametrize("make", [rv.LinearRVSML, small_deep, small_temporal])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("two_ranks.py")
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=os.environ
        | {
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        },
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return folder, [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("name", ["linear", "margin"])
def test_the_linear_weights_on_two_ranks_equal_those_on_one(two_ranks, name):
    alone = fit(MODELS[name](), uneven_data())
    together = rv.load(two_ranks[0] / f"{name}.ckpt")
    assert_allclose(together.weight.detach(), alone.weight.detach(), atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_one_checkpoint_scores_the_same_on_one_rank_and_on_two(two_ranks, name):
    folder, (first, second) = two_ranks
    alone = score(rv.load(folder / f"{name}.ckpt"), uneven_data())
    assert first[name]["scores"] == second[name]["scores"] == pytest.approx(alone, abs=1e-6)
    assert alone["test/map"] < 0.99  # or a sample counted twice might not show


def test_users_loaders_on_two_ranks_count_each_sequence_once(two_ranks):
    folder, (first, second) = two_ranks
    for name in ("loader_linear", "loader_temporal"):
        model = rv.load(folder / f"{name}.ckpt")
        assert first[name] == second[name] == pytest.approx(score(model, uneven_data()), abs=1e-6)
        assert model.train_ids.tolist() == list(range(21))
    weights = (rv.load(folder / f"{name}.ckpt").weight for name in ("loader_linear", "linear"))
    torch.testing.assert_close(*weights)


def test_a_default_fit_takes_as_many_steps_on_two_ranks_as_on_one(two_ranks):
    model = small_temporal(encoder=rv.TemporalEncoder(width=2, depth=0))
    fit(model, toy_data(batch_size=12), 1, callbacks=[DefaultEpochs()])
    assert two_ranks[1][0]["default_steps"] == model.global_step == 300


def test_each_rank_aligns_and_scores_only_its_share(two_ranks):
    first, second = (rank["linear"] for rank in two_ranks[1])
    assert (first["aligned"], second["aligned"]) == (3 * 11, 3 * 10)
    assert (first["scored"], second["scored"]) == (8, 7)


def test_a_resume_on_two_ranks_gives_the_same_model(two_ranks):
    resumed, unbroken = (rv.load(two_ranks[0] / f"{name}.ckpt") for name in ("resumed", "temporal"))
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


def test_the_metrics_and_the_callback_on_two_ranks(two_ranks):
    plain = score(rv.PlainDistance(), uneven_data())
    for rank in two_ranks[1]:
        assert rank["metric"] == pytest.approx(plain["test/map"])
        assert rank["callback"] == pytest.approx(plain)


def test_the_callbacks_share_a_users_loaders_between_two_ranks(two_ranks):
    plain, test = score(rv.PlainDistance(), uneven_data()), theirs(uneven_data().test)
    [alone] = trainer(callbacks=[zero_shot()]).test(OnLists(), test, verbose=False)
    for rank in two_ranks[1]:
        assert rank["whole"] == pytest.approx(plain) == rank["shares"]
        assert rank["zero_shot"] == pytest.approx(alone)
    assert [rank["encoded"] for rank in two_ranks[1]] == [12 + 8, 9 + 7]


def test_one_rank_can_go_on_alone(two_ranks):
    assert two_ranks[1][0]["alone"] == pytest.approx(two_ranks[1][0]["linear"]["scores"])


def test_the_command_on_two_ranks_writes_one_folder(two_ranks):
    [run] = two_ranks[0].glob("runs/*-run")
    scores = json.loads((run / "metrics.json").read_text())
    assert 100 * scores["test/plain_map"] == pytest.approx(78.41, abs=0.005)
    assert (run / "confusion_matrix.png").exists()
    assert len(list(run.glob("wandb/offline-run-*"))) == 1
    assert len((two_ranks[0] / "predictions.csv").read_text().splitlines()) == 1 + 370


def check_precision(make, precision, accelerator, monkeypatch):
    seen, solve = set(), compiled.solve_plans

    def watched(solver, costs, *rest):
        seen.add((costs.dtype.name, costs.shape[1]))
        return solve(solver, costs, *rest)

    monkeypatch.setattr(compiled, "solve_plans", watched)
    data, options = (
        toy_data(batch_size=4),
        {"precision": precision, "accelerator": accelerator, "devices": 1},
    )
    model = fit(make(), data, 10, **options)
    assert seen == {("float64" if precision == "64-true" else "float32", 4)}
    assert trainer(**options).test(model, data, verbose=False)[0]["test/map"] > 0.95
    model.trainer.save_checkpoint("model.ckpt")
    torch.testing.assert_close(
        rv.load("model.ckpt").state_dict(), model.cpu().state_dict(), rtol=0, atol=0
    )


@EVERY_MODEL
@pytest.mark.filterwarnings("ignore:.*16-mixed")  # on the CPU Lightning makes it bf16
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "64-true"])
@pytest.mark.slow
def test_precisions(make, precision, monkeypatch):
    check_precision(make, precision, "cpu", monkeypatch)


@pytest.mark.parametrize("make", [rv.PlainDistance, rv.LinearRVSML, small_temporal])
def test_float16_with_a_gradient_scaler(make):
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256))
    expected = score(fit(make(), epochs=10))["test/map"]
    assert score(fit(make(), epochs=10, plugins=[plugin]))["test/map"] == pytest.approx(
        expected, abs=0.03
    )


@needs_gpu
@EVERY_MODEL
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed", "64-true"])
def test_precisions_on_a_gpu(make, precision, monkeypatch):
    check_precision(make, precision, "cuda", monkeypatch)


@needs_gpu
def test_results_stay_on_the_gpu():
    xs = [torch.tensor(x, device="cuda", requires_grad=True) for x in labelled_sequences(0)[0][:3]]
    for distances in (rv.OPW().pairwise(xs), rv.OPW().pairwise([x.detach() for x in xs])):
        assert distances.is_cuda
        assert_allclose(
            distances.detach().cpu(), rv.OPW().pairwise([x.detach().cpu() for x in xs]), 1e-4
        )
    assert fit(small_deep()).cuda().encode(xs)[0].is_cuda


@EVERY_MODEL
@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}], ids=str
)
@pytest.mark.filterwarnings("ignore:.*(worker processes|fork)")
@pytest.mark.slow
def test_training_streams_from_a_read_only_map(make, workers):
    xs, labels = labelled_sequences(0)
    np.save("frames.npy", np.concatenate(xs))
    frames = np.load("frames.npy", mmap_mode="r")
    mapped = rv.Sequences.from_frames(frames, [len(x) for x in xs])
    model = fit(make(), toy_data(train=(mapped, labels), batch_size=7, **workers))
    assert model.gallery.sequences.source.frames.data_ptr() == frames.ctypes.data
    assert_array_equal(model.encode(xs)[0], fit(make(), toy_data(batch_size=7)).encode(xs)[0])


def test_sizes_past_the_limits_are_refused_with_the_memory_they_need():
    with pytest.raises(ValueError, match=r"10,000,001 frames.*GiB"):
        rv.DTW().distance(torch.zeros(1, 1).expand(10_000_001, 30), torch.zeros(1, 30))
    with pytest.raises(ValueError, match=r"100,001 features.*GiB"):
        rv.Sequences([np.zeros((1, 100_001))])
    with pytest.raises(ValueError, match=r"40,000 features to 8 outputs would need 48 GiB"):
        train = np.eye(2, 40_000)[:, None], [0, 1]
        fit(rv.LinearRVSML(), toy_data(train=train, test=None, channels_first=False))
