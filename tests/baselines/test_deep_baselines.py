"""Each deep baseline's loss against its formula in NumPy, and in training."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from training import fit, score

import lightning_rvsml as rv
from lightning_rvsml import baselines
from lightning_rvsml.baselines import DeepBaseline
from lightning_rvsml.core.errors import InputError, MissingExtraError

FRAMES, LABELS = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 3
FRAMES /= np.linalg.norm(FRAMES, axis=1, keepdims=True)
COSINES = FRAMES @ FRAMES.T
DISTANCES = np.sqrt((2 - 2 * COSINES).clip(0))
OTHER = LABELS[:, None] != LABELS
SAME = ~OTHER & ~np.eye(12, dtype=bool)
# For each anchor, the distances to its class and to the others.
NEAR, FAR = DISTANCES[SAME].reshape(12, 3), DISTANCES[OTHER].reshape(12, 8)


def mean_of_active(values):
    return values[values > 0].mean()


def nca():
    mates, strangers = np.exp(-2 * NEAR**2).sum(1), np.exp(-2 * FAR**2).sum(1)
    return -np.log(mates / (mates + strangers)).mean()


def binomial():
    pull, push = -3 * (COSINES[SAME] - 0.2), 7 * (COSINES[OTHER] - 0.2)
    return np.logaddexp(0, pull).mean() + np.logaddexp(0, push).mean()


def semi_hard():
    gaps = FAR[:, None] - NEAR[:, :, None]
    return (0.3 - gaps[(gaps > 0) & (gaps <= 0.3)]).mean()


def multi_similarity():
    total = 0
    for near, far in zip(1 - NEAR**2 / 2, 1 - FAR**2 / 2, strict=True):
        near, far = near[near - 0.1 < far.max()], far[far + 0.1 > near.min()]
        total += np.log1p(np.exp(-3 * (near - 0.2)).sum()) / 3
        total += np.log1p(np.exp(7 * (far - 0.2)).sum()) / 7
    return total / 12


FORMULAS = {
    baselines.NCA(scale=2): nca,
    baselines.Contrastive(margin=1.2): lambda: NEAR.mean() + mean_of_active(1.2 - FAR),
    baselines.BinomialDeviance(alpha=3, beta=7, base=0.2): binomial,
    baselines.LiftedStructure(scale=3, margin=0.7): lambda: (
        (logsumexp(3 * NEAR, 1) + logsumexp(0.7 - 3 * FAR, 1)).clip(0).mean()
    ),
    baselines.HardTriplet(margin=0.3): lambda: mean_of_active(NEAR.max(1) - FAR.min(1) + 0.3),
    baselines.SemiHardTriplet(margin=0.3): semi_hard,
    baselines.MultiSimilarity(alpha=3, beta=7, base=0.2): multi_similarity,
}
each_loss = pytest.mark.parametrize("loss", FORMULAS, ids=lambda loss: type(loss).__name__)


def small(loss, **options):
    return DeepBaseline(loss=loss, encoder=rv.MLPEncoder(width=16, depth=1), lr=0.03, **options)


@each_loss
def test_a_loss_is_its_formula(loss):
    value = loss(torch.from_numpy(FRAMES), torch.from_numpy(LABELS))
    assert float(value) == pytest.approx(FORMULAS[loss]())


@each_loss
def test_training_learns_to_ignore_the_noise(loss):
    model = fit(small(loss, normalize="center"), epochs=30)
    assert score(model)["test/map"] > 0.97
    signal, noisy = model.encode([[[1.0, 0, 0]], [[1.0, 0, 3]]])
    assert (
        np.abs(signal - noisy).sum() < np.abs(signal - model.encode([[[-1.0, 0, 0]]])[0]).sum() / 3
    )


@each_loss
def test_a_batch_of_one_class_has_a_finite_gradient(loss):
    frames = torch.ones(4, 3, requires_grad=True)
    loss(frames, torch.zeros(4, dtype=torch.int64)).backward()
    assert frames.grad.isfinite().all()


def test_the_output_has_the_size_of_the_input_unless_one_is_given():
    for dimension, expected in ((None, 3), (5, 5)):
        model = fit(small(baselines.NCA(), dimension=dimension), epochs=1)
        assert model.encode([np.ones((4, 3))])[0].shape == (4, expected)


def test_mistakes_are_named(monkeypatch):
    with pytest.raises(InputError, match="single frames"):
        DeepBaseline(encoder=rv.TemporalEncoder())
    with pytest.raises(InputError, match="margin must be"):
        baselines.Contrastive(margin=-1)
    monkeypatch.setitem(sys.modules, "pytorch_metric_learning.losses", None)
    with pytest.raises(MissingExtraError, match="'baselines'"):
        fit(small(baselines.NCA()))


@pytest.mark.slow
def test_the_core_imports_no_baseline_until_a_checkpoint_names_one():
    fit(small(baselines.NCA()), epochs=1).trainer.save_checkpoint("model.ckpt")
    script = (
        "import sys, lightning_rvsml as rv\n"
        "print([m for m in sys.modules if 'rvsml.baselines' in m or 'rvsml.classifiers' in m])\n"
        "print(rv.load('model.ckpt').loss, 'pytorch_metric_learning' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "NCA(scale=8.0) False"], done.stderr
