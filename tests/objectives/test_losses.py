import warnings
from functools import partial

import numpy as np
import pytest
import reference
import torch
from scipy.special import xlogy
from torch.nn.utils.rnn import pack_sequence, pad_sequence

import lightning_rvsml as rv

LABELS = [2, 0, 1, 1, 0]
UNITS = np.eye(6).reshape(3, 2, 6)
OWN = reference.random_sequences(1, 3, features=6, shortest=1, longest=4)


class Everything(rv.Measure):
    def plan(self, costs):
        return torch.ones_like(costs) / costs.numel()


def assignment(x, y):
    """Exact transport: with each side repeated to a common length, it is an assignment."""
    from scipy.optimize import linear_sum_assignment

    costs = reference.costs(x, y).repeat(len(y), 0).repeat(len(x), 1)
    return costs[linear_sum_assignment(costs)].mean()


def entropic(x, y):
    cost, plan = reference.sinkhorn(x, y)
    return cost + 0.1 * xlogy(plan, plan).sum()


def order_preserving(x, y):
    (cost, plan), (moment, log_prior) = reference.opw(x, y), reference.opw_terms(len(x), len(y), 1)
    return cost + (0.1 * (xlogy(plan, plan) - plan * log_prior) - 50 * plan * moment).sum()


ORACLES = {
    "dtw": (rv.DTW(), lambda x, y: reference.dtw(x, y)[0]),
    "banded": (rv.DTW(window=0), lambda x, y: reference.dtw(x, y, window=0)[0]),
    "opw": (rv.OPW(), order_preserving),
    "sinkhorn": (rv.Sinkhorn(), entropic),
    "soft_dtw": (rv.SoftDTW(), lambda x, y: reference.soft_dtw(x, y, 1.0)[0]),
    "exact_ot": (rv.ExactOT(), assignment),
    "own": (Everything(), lambda x, y: reference.costs(x, y).mean()),
}
every_measure = pytest.mark.parametrize("name", ORACLES)
both_virtuals = pytest.mark.parametrize("own", [False, True], ids=["units", "own"])


def make_loss(measure=ORACLES["dtw"][0], own=False):
    return rv.RVSMLLoss(3, measure=measure, virtual=OWN if own else rv.TemporalStructure(length=2))


def encoded(dtype=torch.float64):
    rng = np.random.default_rng(0)
    return [
        torch.tensor(rng.normal(size=(length, 6)), dtype=dtype, requires_grad=True)
        for length in (3, 6, 1, 4, 6)
    ]


def padded(xs, value):
    return pad_sequence(xs, batch_first=True, padding_value=value), [len(x) for x in xs]


FORMS = {
    "zeros": partial(padded, value=0.0),
    "millions": partial(padded, value=1e6),
    "nan_and_lengths": partial(padded, value=np.nan),
    "nan": lambda xs: (padded(xs, np.nan)[0], None),
    "pair": lambda xs: (padded(xs, 1e6), None),
    "packed": lambda xs: (pack_sequence(xs, enforce_sorted=False), None),
    "sequences": lambda xs: (rv.Sequences(xs), None),
}


@every_measure
@both_virtuals
def test_loss_is_the_mean_reference_objective(name, own):
    (measure, oracle), xs = ORACLES[name], encoded()
    targets = OWN if own else UNITS
    expected = [oracle(x.detach().numpy(), targets[c]) for x, c in zip(xs, LABELS, strict=True)]
    assert make_loss(measure, own)(xs, LABELS).item() == pytest.approx(np.mean(expected), rel=1e-7)


@every_measure
@both_virtuals
def test_every_form_gives_the_same_loss_and_gradients(name, own):
    loss, xs = make_loss(ORACLES[name][0], own), encoded(torch.float32)
    expected = loss(xs, LABELS)
    gradients = torch.autograd.grad(expected, xs)
    for form, convert in FORMS.items():
        batch, lengths = convert(xs)
        value = loss(batch, torch.tensor(LABELS), lengths)
        torch.testing.assert_close(value, expected, msg=form)
        torch.testing.assert_close(torch.autograd.grad(value, xs), gradients, msg=form)


def test_padding_gets_no_gradient():
    batch, lengths = padded(encoded(), np.nan)
    (gradient,) = torch.autograd.grad(make_loss()(batch, LABELS, lengths), batch)
    assert torch.equal(gradient == 0, batch.isnan())


@pytest.mark.parametrize("name", ["dtw", "banded", "exact_ot", "own"])
@both_virtuals
def test_gradcheck(name, own):
    loss = make_loss(ORACLES[name][0], own)
    assert torch.autograd.gradcheck(lambda *xs: loss(list(xs), LABELS), encoded(), fast_mode=True)


@pytest.mark.parametrize(
    "measure",
    [rv.SoftDTW(), rv.Sinkhorn(reg=2, max_iter=500), rv.OPW(lambda1=1, lambda2=2, max_iter=500)],
    ids=lambda measure: type(measure).__name__,
)
def test_smooth_measures_give_the_gradient_of_their_objective(measure):
    xs, rng = encoded(), np.random.default_rng(2)
    steps = [rng.normal(size=x.shape) for x in xs]

    def objective(size):
        moved = [x.detach().numpy() + size * step for x, step in zip(xs, steps, strict=True)]
        pairs = zip(moved, LABELS, strict=True)
        return np.mean([measure.align(x, OWN[c]).objective for x, c in pairs])

    gradients = torch.autograd.grad(make_loss(measure, own=True)(xs, LABELS), xs)
    slope = sum((g.numpy() * step).sum() for g, step in zip(gradients, steps, strict=True))
    assert slope == pytest.approx((objective(1e-5) - objective(-1e-5)) / 2e-5, rel=1e-5)


@every_measure
@both_virtuals
def test_bf16_autocast_leaves_the_loss_in_float32(name, own):
    loss, layer = make_loss(ORACLES[name][0], own), torch.nn.Linear(6, 6)
    batch, lengths = padded(encoded(torch.float32), 0.0)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = layer(batch)
        value = loss(outputs, LABELS, lengths)
    assert outputs.dtype == torch.bfloat16
    torch.testing.assert_close(value, loss(outputs.float(), LABELS, lengths))
    value.backward()
    assert layer.weight.grad.isfinite().all() and layer.weight.grad.any()


def test_own_virtual_sequences_are_fixed_copies():
    virtual = torch.tensor(UNITS)
    loss, xs = rv.RVSMLLoss(3, virtual=virtual), encoded()
    virtual += 5
    assert not list(loss.parameters())
    torch.testing.assert_close(loss(xs, LABELS), make_loss()(xs, LABELS))
    rv.RVSMLLoss(3, virtual=virtual.requires_grad_())(xs, LABELS).backward()
    assert virtual.grad.any()


def test_a_missed_tolerance_warns_once():
    loss = make_loss(rv.Sinkhorn(reg=0.01, max_iter=2, tol=1e-9))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loss(encoded(), LABELS)
        loss(encoded(), LABELS)
    assert ["did not reach tol" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize(
    "labels", [[0, 1], [0, 1, 2, 3, 0], [-1, 0, 0, 0, 0], [0.5] * 5, list("abcab"), None]
)
def test_labels_must_be_class_indices(labels):
    with pytest.raises(ValueError, match="5 class indices from 0 to 2"):
        make_loss()(encoded(), labels)


def test_other_mistakes_are_named():
    loss, xs = make_loss(), [x.detach() for x in encoded()]
    with pytest.raises(ValueError, match=r"loss\.dimension"):
        loss([x[:, :4] for x in xs], LABELS)
    with pytest.raises(ValueError, match="Leave it out"):
        loss(pack_sequence(xs, enforce_sorted=False), LABELS, [len(x) for x in xs])
    with pytest.raises(ValueError, match="lengths must be"):
        loss(pad_sequence(xs), LABELS, [len(x) for x in xs])  # time first
    xs[1][2, 0] = np.nan
    with pytest.raises(ValueError, match=r"encoded\[1\] has NaN at frame 2"):
        loss(xs, LABELS)
    with pytest.raises(ValueError, match="needs the training set"):
        rv.RVSMLLoss(3, virtual=rv.Barycenter())
    with pytest.raises(ValueError, match="3 sequences for 4 classes"):
        rv.RVSMLLoss(4, virtual=OWN)
