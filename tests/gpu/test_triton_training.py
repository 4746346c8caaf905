"""Models and losses with the GPU's kernels switched on."""

import traceback
import warnings
from contextlib import contextmanager

import lightning as L
import pytest
import torch
from numpy.testing import assert_allclose
from on_gpu import DEVICE, by_kernels
from reference import labelled_sequences
from training import fit, small_deep, small_temporal, trainer

import lightning_rvsml as rv

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

VECTORS = dict(zip("abc", (torch.eye(3) + 0.1).tolist(), strict=True))
MODELS = {
    "deep": small_deep,
    "temporal": lambda: small_temporal(measure=rv.OPW(max_iter=2)),
    "push": lambda: small_temporal(encoder=rv.PyramidEncoder(width=8), push=1),
    "skeleton": lambda: small_temporal(
        encoder=rv.SkeletonEncoder(skeleton=[-1], width=8, inputs=["joints", "motion"]),
        augmentation=rv.Augmentation(rotation=9, mirror=[0]),
    ),
    "words": lambda: small_temporal(
        encoder=rv.WindowedEncoder(width=8, depth=1),
        measure=rv.Sinkhorn(max_iter=2),
        virtual=rv.Semantic(),
        push=1,
    ),
    "stored words": lambda: small_deep(measure=rv.SoftDTW(), virtual=rv.Semantic()),
}


def data():
    train, test = ([[x[:6] for x in xs], y] for xs, y in map(labelled_sequences, (0, 1), (2, 1)))
    return rv.SequenceDataModule(
        train=tuple(train), test=tuple(test), val_fraction=0, word_vectors=VECTORS
    )


@pytest.fixture
def gpu(monkeypatch):
    """Give a device, a maker of a Trainer's options, and a context that lists the waits."""

    @contextmanager
    def real_waits():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            yield (found := [])
            torch.cuda.set_sync_debug_mode("default")
        found += [f"{w.filename}:{w.lineno}" for w in caught if "called a synchr" in str(w.message)]

    @contextmanager
    def pretended_waits():
        def note(operation):
            ours = [one for one in traceback.extract_stack() if "lightning_rvsml" in one.filename]
            found.extend(f"{one.filename}:{one.lineno}: {one.line}" for one in ours[-1:])

        with monkeypatch.context() as patch:
            patch.setattr(fake_device.Remote, "on_wait", note)
            yield (found := [])

    if DEVICE.type == "cuda":
        yield DEVICE, lambda: {"accelerator": "cuda", "devices": 1}, real_waits
        return
    import fake_device

    with fake_device.in_use(float64=True) as device:
        yield device, lambda: fake_device.on_the_device({}), pretended_waits


@pytest.mark.parametrize("kind", MODELS)
def test_a_training_step_does_not_wait_for_the_device(kind, gpu):
    (_, options, waits), model, found = gpu, MODELS[kind](), []
    step = model.training_step

    def watched(*args):
        with waits() as own:
            loss = step(*args)
            loss.backward(retain_graph=True)
        found.extend(own * (model.global_step > 0))  # the first may put constants there
        return loss

    model.training_step = watched
    with by_kernels():
        fit(model, data(), 3, **options())
    assert model.global_step == 3
    if kind == "skeleton":  # it picks the bodies that are present, once in a step
        assert len(found) == 2 and all("skeleton.py" in one for one in found)
        return
    assert not found, "\n".join(sorted(set(found)))


@pytest.mark.parametrize("measure", [rv.DTW(), rv.SoftDTW(), rv.Sinkhorn(max_iter=2)], ids=repr)
def test_the_losses_do_not_wait_either(measure, gpu):
    device, _, waits = gpu
    x = torch.randn(2, 4, 8).to(device).requires_grad_()
    losses = [rv.RVSMLLoss(2, measure=measure, push=push).to(device) for push in (0, 1)]
    with by_kernels(), waits() as found:
        total = rv.AlignmentLoss(measure, divergence=True)(x, x.flip(0), [4, 2])
        total = total + sum(loss(x, [1, 0], [4, 2]) for loss in losses)
        total.backward()
    assert not found, "\n".join(sorted(set(found)))
    with waits() as found:  # without the kernels, there are some to find
        rv.AlignmentLoss(measure)(x, x)
    assert found


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_deep])
def test_the_refresh_tests_and_predictions_give_what_the_cpu_does(make, gpu):
    (device, options, _), xs = gpu, data().test[0]
    L.seed_everything(0, verbose=False)
    expected = fit(make(), data(), 2, **options())
    scores = trainer(**options()).test(expected, data(), verbose=False)
    with by_kernels():
        L.seed_everything(0, verbose=False)
        model = fit(make(), data(), 2, **options())
    with by_kernels():
        assert trainer(**options()).test(model, data(), verbose=False) == [pytest.approx(scores[0])]
    with by_kernels():
        found = model.to(device).nearest(xs, 2)
    assert_allclose(found, expected.nearest(xs, 2), rtol=1e-3)


def test_a_fit_that_diverges_ends_with_its_epoch(gpu):
    model = small_temporal()
    model.encoder.register_forward_hook(lambda _, __, out: out.with_frames(out.frames / 0))
    with by_kernels(), pytest.raises(ValueError, match="diverged"):
        fit(model, data(), 2, **gpu[1]())
    assert model.global_step == 1


def test_the_kernels_run_only_on_request_and_say_what_they_need(monkeypatch):
    from lightning_rvsml.measures.gpu import switch

    assert not switch.uses_kernels(torch.device("cuda"))
    monkeypatch.setenv("RVSML_GPU_KERNELS", "1")
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    assert switch.uses_kernels(torch.device("cuda")) and not switch.uses_kernels(
        torch.device("cpu")
    )
    monkeypatch.setattr(switch, "_triton_version", lambda: (3, 2))
    with pytest.raises(ImportError, match="needs Triton"):
        switch.uses_kernels(torch.device("cuda"))
