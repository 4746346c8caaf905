"""AlignmentLoss against peers, and exact gradients of all that has a backward."""

import copy

import lightning as L
import numpy as np
import ot
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.autograd import gradcheck
from torch.testing import assert_close
from tslearn.metrics import soft_dtw, soft_dtw_alignment

import lightning_rvsml as rv

MEASURES = [
    rv.DTW(),
    rv.DTW(window=1),
    rv.SoftDTW(gamma=0.7),
    rv.Sinkhorn(),
    rv.Sinkhorn(reg=0.5, max_iter=2),
    rv.Sinkhorn(reg=1, max_iter=500, tol=1e-9),
    rv.OPW(),
    rv.OPW(lambda1=1, lambda2=0.5, sigma=2, cost_scale=0.5, max_iter=3),
    rv.ExactOT(),
]
each_measure = pytest.mark.parametrize("measure", MEASURES, ids=repr)


def batches(seed, count=19, longest=9, features=3, dtype=torch.float64):
    """Padded x and y, with NaN as padding, and their lengths."""
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(1, longest + 1, (2, count), generator=generator)
    frames = torch.randn(2, count, longest, features, generator=generator, dtype=torch.float64)
    frames[torch.arange(longest) >= lengths[..., None]] = torch.nan
    return *(one.to(dtype).requires_grad_() for one in frames), *lengths


def pairs(x, y, rows, columns):
    return [(a[:n], b[:m]) for a, b, n, m in zip(x, y, rows, columns, strict=True)]


@each_measure
def test_the_loss_is_each_pairs_objective(measure, instruction_set):
    given = batches(0)
    with torch.no_grad():
        expected = torch.stack([measure.align(*pair).objective for pair in pairs(*given)])
    assert_close(rv.AlignmentLoss(measure, reduction="none")(*given), expected)
    assert_close(rv.AlignmentLoss(measure)(*zip(*pairs(*given), strict=True)), expected.mean())
    assert_close(rv.AlignmentLoss(measure, reduction="sum")(*given), expected.sum())


@pytest.mark.filterwarnings("ignore:Sinkhorn did not reach")
@each_measure
def test_float32_has_the_values_and_gradients_of_float64(measure, instruction_set):
    found = []
    for dtype in (torch.float32, torch.float64):
        x, y, *lengths = batches(1, longest=30, dtype=dtype)
        losses = rv.AlignmentLoss(measure, reduction="none")(x + 1000, y + 1000, *lengths)
        found.append([losses, *torch.autograd.grad(losses.sum(), (x, y))])
    assert found[0][0].dtype == torch.float32
    assert_close(*found, rtol=1e-3, atol=2e-2, check_dtype=False)


def test_soft_dtw_and_its_gradient_are_tslearns():
    given = batches(2, 5)
    losses = rv.AlignmentLoss(rv.SoftDTW(gamma=0.3), reduction="none")(*given)
    [gradient] = torch.autograd.grad(losses.sum(), given[0])
    for loss, own, pair in zip(losses.tolist(), gradient, pairs(*given), strict=True):
        x, y = (one.detach().numpy() for one in pair)
        plan, value = soft_dtw_alignment(x, y, gamma=0.3)
        assert loss == pytest.approx(value)
        assert_allclose(own[: len(x)], 2 * (plan.sum(1)[:, None] * x - plan @ y), atol=1e-9)
        assert not own[len(x) :].any()


@pytest.mark.filterwarnings("ignore:Sinkhorn did not converge")
@pytest.mark.parametrize(("reg", "iterations"), [(0.5, 3), (0.002, 120)])
@pytest.mark.parametrize("cost", ["squared", "cosine"])
def test_sinkhorn_and_its_gradient_are_those_through_pots_iterations(reg, iterations, cost, dtype):
    measure, expected = rv.Sinkhorn(reg=reg, max_iter=iterations), []
    given = batches(3, 4, 30)
    for x, y in pairs(*given):
        squared = (x[:, None] - y).square().sum(2)
        costs = squared if cost == "squared" else 1 - torch.cosine_similarity(x[:, None], y, 2)
        masses = (costs.new_full([n], 1 / n) for n in costs.shape)
        plan = ot.bregman.sinkhorn_log(*masses, costs, reg, numItermax=iterations, stopThr=0)
        expected.append((plan * (costs + reg * plan.clamp_min(1e-300).log())).sum())
    expected = torch.stack(expected)
    x, y = (one.to(torch.float32 if dtype == np.float32 else torch.float64) for one in given[:2])
    found = rv.AlignmentLoss(measure, cost=cost, reduction="none")(x, y, *given[2:])
    sides = (
        [one.double(), *torch.autograd.grad(one.sum(), given[:2])] for one in (found, expected)
    )
    assert_close(*sides, rtol=0, atol=5e-3 if dtype == np.float32 else 1e-8)


def test_a_divergence_is_0_for_equal_sequences_and_else_above():
    x, y, rows, columns = batches(4, 6)
    for measure in (rv.SoftDTW(), rv.Sinkhorn(reg=1, max_iter=200)):
        loss = rv.AlignmentLoss(measure, divergence=True, reduction="none")
        assert not loss(x, x, rows, rows).any() and (loss(x, y, rows, columns) > 0).all()
    a, b = (one.detach().numpy() for one in pairs(x, y, rows, columns)[0])
    expected = soft_dtw(a, b) - (soft_dtw(a, a) + soft_dtw(b, b)) / 2
    assert rv.AlignmentLoss(divergence=True)([a], [b]).item() == pytest.approx(expected)


@each_measure
def test_every_backward_gives_the_gradient_of_its_value(measure):
    x, y, rows, columns = batches(5, 3, 4, 2)
    loss = rv.AlignmentLoss(measure, cost="cosine", divergence=True, reduction="none")

    def values(x, y):
        xs, ys = zip(*pairs(x, y, rows, columns), strict=True)
        own = measure.align(xs[0], ys[0])
        return (
            loss(x, y, rows, columns),
            rv.AlignmentLoss(measure)(x, y, rows, columns),
            measure.pairwise(xs, ys[:2]),
            measure.nearest(xs[:1], ys)[0],
            measure.distance(xs[1], ys[1]),
            torch.cat([own.plan.flatten(), own.cost[None], own.objective[None]]),
        )

    # Without gradients, as for the differences, the values come from the search kernels.
    assert gradcheck(values, (x, y), fast_mode=True, atol=1e-6)
    with torch.no_grad():
        expected = values(x, y)
    assert_close(values(x, y), expected)


@each_measure
@pytest.mark.parametrize(("push", "aligned"), [(0, True), (0.5, True), (0, False), (0.5, False)])
def test_rvsml_loss_has_exact_gradients_for_frames_and_targets(measure, push, aligned):
    x, virtual, lengths, sizes = batches(6, 3, 4, 2)
    targets = [nn.Parameter(one[:n].detach()) for one, n in zip(virtual, sizes, strict=True)]
    loss = rv.RVSMLLoss(3, measure=measure, virtual=targets, push=push, reduction="none")

    def values(x, *_):
        return loss(x, [2, 0, 2], lengths, aligned=aligned)

    assert gradcheck(values, (x, *targets), fast_mode=True, atol=1e-6)
    if aligned and not push:
        expected = measure.align(x[1, : lengths[1]], targets[0]).objective
        assert_close(values(x)[1], expected)


@pytest.mark.parametrize("form", [lambda x: x, list, lambda x: [x[0], x[1]]])
def test_the_rows_of_a_parameter_learn_step_after_step(form):
    whole, x = nn.Parameter(torch.zeros(2, 1, 3)), torch.ones(1, 4, 3)
    loss, optimizer = rv.RVSMLLoss(2, virtual=form(whole)), torch.optim.SGD([whole], 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        loss(x, [1]).backward()
        optimizer.step()
    assert_close(whole.detach()[:, 0], torch.tensor([[0.0] * 3, [1] * 3]))
    with pytest.raises(rv.InputError, match="computed from other tensors"):
        rv.RVSMLLoss(2, virtual=list(whole * 2))


def test_ignored_sequences_count_for_nothing():
    x, _, lengths, _ = batches(7, 4, features=8)
    for options in ({}, {"push": 1}):
        loss = rv.RVSMLLoss(2, ignore_index=9, **options)
        assert_close(loss(x, [1, 9, 0, 9], lengths), loss(x[::2], [1, 0], lengths[::2]))
        assert loss(x, [9] * 4, lengths) == 0


def test_the_diagonal_start_cuts_a_sequence_into_equal_parts():
    x = torch.tensor([[[1.0, 0], [0, 1], [0, 1], [0, 1]]])
    loss = rv.RVSMLLoss(1, virtual=rv.TemporalStructure(length=2))
    assert (loss(x, [0]), loss(x, [0], aligned=False)) == (0, 2)


def test_push_is_the_same_for_unit_vectors_however_they_are_given():
    x, _, lengths, _ = batches(8, 5, features=12)
    losses = (rv.RVSMLLoss(3, push=0.7, learn_virtual=learns) for learns in (False, True))
    assert_close(*(loss(x, [0, 1, 2, 1, 0], lengths) for loss in losses))


class Host(L.LightningModule):
    def __init__(self, loss):
        super().__init__()
        self.save_hyperparameters()
        self.loss = loss


@pytest.mark.filterwarnings("ignore:(Attribute 'loss'|The state dict in)")
@pytest.mark.parametrize(
    "loss",
    [
        rv.RVSMLLoss(2, measure=rv.OPW(sigma=2)),
        rv.RVSMLLoss(2, learn_virtual=True, push=1),
        rv.RVSMLLoss(2, virtual=np.ones((2, 3, 8))),
        rv.AlignmentLoss(rv.Sinkhorn(reg=2)),
    ],
)
def test_a_host_with_a_loss_among_its_hyperparameters_loads(loss):
    trainer = L.Trainer(logger=False)
    trainer.strategy.connect(Host(copy.deepcopy(loss)))
    trainer.save_checkpoint("host.ckpt")
    loaded = Host.load_from_checkpoint("host.ckpt", weights_only=True).loss
    x = torch.rand(2, 5, 8)
    other = x.flip(0) if isinstance(loss, rv.AlignmentLoss) else [0, 1]
    assert loaded(x, other) == loss(x, other)


def test_half_precision_is_computed_in_float32():
    x, y = torch.randn(2, 4, 6, 8).bfloat16()
    with torch.autocast("cpu"):
        assert rv.AlignmentLoss()(x, y) == rv.AlignmentLoss()(x.float(), y.float())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(2, 3), torch.ones(2, 3)), r"must be \(sequences, frames, features\)"),
        ((torch.ones(2, 3, 1), torch.ones(3, 3, 1)), "same numbers"),
        ((torch.ones(2, 3, 1), torch.ones(2, 3, 1), [3, 4]), "from 1 to 3"),
        ((torch.ones(2, 3, 1), torch.ones(2, 3, 1), None, [0, 1]), "y_lengths"),
        ((torch.ones(1, 3, 1), torch.full([1, 3, 1], torch.nan)), "NaN"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(rv.InputError, match=message):
        rv.AlignmentLoss()(*arguments)
