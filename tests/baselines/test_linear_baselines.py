"""Each linear baseline against a general solver, or on a problem whose answer is plain."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from training import fit, score, toy_data

import lightning_rvsml as rv
from lightning_rvsml.baselines import ITML, LDMLT, LMNN, RVML, SCML, SWMD, LinearBaseline
from lightning_rvsml.baselines.lmnn import _objective
from lightning_rvsml.baselines.sampling import ClassMembers, mates_and_strangers, nearest_among
from lightning_rvsml.baselines.scml import _fisher, _triplets
from lightning_rvsml.core.errors import InputError

METHODS = [
    ITML(gamma=1, pairs=200),
    LMNN(max_frames=150),
    SCML(bases=12, max_frames=200, steps=100),
    RVML(),
    LDMLT(lr=0.3, cycles=3, triplets=20),
    SWMD(steps=30, lr=0.05, length=6),
]
each_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)


def blobs(count=30, classes=3, features=3):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    frames = rng.normal(size=(classes, features))[labels] + rng.normal(size=(count, features))
    return torch.from_numpy(frames), torch.from_numpy(labels)


def single_frames(frames):
    return rv.Sequences(frames[:, None])


@each_method
def test_the_loud_noise_is_turned_down(method):
    model = fit(LinearBaseline(method=method, normalize="center"))
    x, y, noise = model.weight.norm(dim=1)
    # LMNN keeps its Euclidean neighbours close, and LDMLT stops once the ranking is right.
    assert noise < {LMNN: 0.6, LDMLT: 0.4}.get(type(method), 0.25) * min(x, y)
    assert score(model)["test/map"] > 0.9 > 0.8 > score(fit(rv.PlainDistance()))["test/map"]
    encoded = np.concatenate(model.encode(toy_data().train[0]))
    assert encoded.var(0).sum() == pytest.approx(1, rel=1e-4)


@each_method
def test_awkward_training_sets_give_a_finite_projection(method):
    rng = np.random.default_rng(0)
    xs = [rng.normal(size=(length, 9)) + 1e4 for length in (1, 2, 2, 1)]
    xs = [np.c_[x, x[:, 0], np.ones(len(x))] for x in xs]  # a duplicate and a constant
    for labels in ("aabb", "abcd", "aaab"):
        model = fit(LinearBaseline(method=method), toy_data(train=(xs, list(labels)), test=None))
        assert model.weight.isfinite().all() and model.weight.dtype == torch.float64
        assert model.predict(xs).tolist() == list(labels)


def test_itml_reaches_the_optimum_of_its_convex_problem():
    rng = np.random.default_rng(1)
    differences, similar, gamma = rng.normal(size=(8, 2)), np.arange(8) % 2 == 0, 2.0
    bounds, signs = np.where(similar, 0.5, 3.0), np.where(similar, 1, -1)

    def parts(values):
        factor = np.array([[values[0], 0], [values[1], values[2]]])
        return factor @ factor.T, np.exp(values[3:])

    def divergence(values):
        metric, slack = parts(values)
        ratios = slack / bounds
        own = np.trace(metric) - np.linalg.slogdet(metric)[1]
        return own + gamma * (ratios - np.log(ratios)).sum()

    def room(values):
        metric, slack = parts(values)
        return signs * (slack - (differences @ metric * differences).sum(1))

    start = np.r_[1, 0, 1, np.log(bounds)]
    best = minimize(divergence, start, constraints={"type": "ineq", "fun": room}, tol=1e-12)
    found = ITML(gamma=gamma, max_iter=500)._solve(differences, similar, bounds)
    assert_allclose(found, parts(best.x)[0], atol=2e-3)
    assert np.abs(found - np.eye(2)).max() > 0.1


def test_lmnn_has_the_objective_and_gradient_of_its_definition():
    frames, labels = blobs(14, classes=5)  # one class has fewer mates than are asked for
    mates, strangers = mates_and_strangers(labels)
    targets, exists = nearest_among(torch.cdist(frames, frames), mates, 2)
    points, total = frames.clone().requires_grad_(), 0
    for i in range(len(points)):
        squares = (points - points[i]).square().sum(1)
        own = [j for j in squares.argsort().tolist() if j != i and labels[j] == labels[i]]
        for j in own[:2]:
            total += squares[j] + (1 + squares[j] - squares[labels != labels[i]]).relu().sum()
    ours = len(points) * _objective(points, targets, exists, strangers)
    assert ours.item() == pytest.approx(total.item())
    assert_allclose(*(torch.autograd.grad(loss, points)[0] for loss in (ours, total)), atol=1e-9)


def test_lmnn_stops_at_a_margin_of_one():
    frames = torch.tensor([[0.0], [0.1], [0.5], [0.6]])
    weight = LMNN(neighbors=1).learn(single_frames(frames), torch.tensor([0, 0, 1, 1]))
    assert float(weight) ** 2 == pytest.approx(1 / (0.4**2 - 0.1**2), rel=0.01)


def test_scml_comes_close_to_the_optimum_of_its_linear_programme():
    torch.manual_seed(0)
    frames, labels = blobs(features=6)
    triplets, beta = _triplets(frames, labels), 0.05
    anchor, mate, stranger = (frames[rows].numpy() for rows in triplets.T)
    gaps, count = (anchor - mate) ** 2 - (anchor - stranger) ** 2, len(triplets)
    assert count == 30 * 3 * 10 and (labels[triplets[:, 0]] == labels[triplets[:, 1]]).all()
    best = linprog(
        np.r_[[beta] * 6, [1 / count] * count], np.c_[gaps, -np.eye(count)], -np.ones(count)
    )
    weights = SCML(beta=beta, steps=500)._weights(frames, triplets).numpy()
    assert (1 + gaps @ weights).clip(0).mean() + beta * weights.sum() < 1.01 * best.fun


def test_scmls_bases_are_fishers_directions():
    frames, labels = blobs(300)
    ours = _fisher([frames[labels == label] for label in range(3)], 2).numpy()
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(frames, labels).scalings_[:, :2]
    assert_allclose(np.abs((ours * theirs).sum(0)), np.linalg.norm(theirs, axis=0), rtol=1e-3)


def test_rvml_is_ridge_regression():
    frames, labels = blobs(9000)
    ridge = Ridge(alpha=0.1 * 9000, fit_intercept=False).fit(frames, np.eye(3)[labels])
    assert_allclose(RVML(beta=0.1).learn(single_frames(frames), labels), ridge.coef_.T)


def test_an_update_of_ldmlt_adds_to_the_inverse_metric():
    anchor, weight = torch.zeros(1, 2).double(), torch.tensor([[1.0, 0.2], [0.0, 0.8]]).double()
    mate, stranger = torch.tensor([[[3.0, 0], [2, 1]], [[0, 1], [0, 1]]]).double()
    metric, change = weight @ weight.T, mate.T @ mate - stranger.T @ stranger
    largest = 1 / -np.linalg.eigvals(metric @ change).min()  # M^-1 + eta change is then singular
    expected = np.linalg.inv(np.linalg.inv(metric.numpy()) + 0.5 * largest * change.numpy())
    updated = LDMLT(lr=0.5)._update(weight, anchor, mate, stranger)
    assert_allclose(updated @ updated.T, 2 * expected / np.trace(expected))
    assert LDMLT()._update(weight, anchor, stranger, mate) is weight


def test_ldmlt_finds_a_difference_that_lies_in_the_order_alone():
    rng, ramp = np.random.default_rng(0), np.linspace(-1, 1, 10)
    xs = [np.c_[ramp[:: 1 - 2 * (n % 2)], 3 * rng.normal(size=10)] for n in range(20)]
    data = toy_data(train=(xs, np.arange(20) % 2), test=None)
    model = LinearBaseline(method=LDMLT(lr=0.2, cycles=3, triplets=20), normalize="center")
    order, noise = fit(model, data).weight.norm(dim=1)
    assert order > 3 * noise


def test_swmd_compares_by_the_sinkhorn_distance():
    torch.manual_seed(0)
    anchors, others = torch.rand(2, 5, 3), torch.rand(2, 4, 5, 3)
    measure = rv.Sinkhorn(reg=0.2, max_iter=200)
    expected = [measure.pairwise(x[None], ys)[0] for x, ys in zip(anchors, others, strict=True)]
    assert_allclose(SWMD(reg=0.2)._transport(anchors, others), torch.stack(expected), rtol=1e-3)


def test_swmd_finds_a_difference_that_the_means_lack():
    rng, swing = np.random.default_rng(0), np.array([-1.0, 1.0] * 4)
    noise = rng.normal(size=(20, 8))
    xs = [np.c_[swing * (n % 2), 3 * (noise[n] - noise[n].mean())] for n in range(20)]
    model = LinearBaseline(method=SWMD(steps=40, lr=0.05, length=8), normalize="center")
    spread, noise = fit(model, toy_data(train=(xs, np.arange(20) % 2), test=None)).weight.norm(
        dim=1
    )
    assert spread > 3 * noise


def test_draws_cover_exactly_the_class_or_the_rest():
    torch.manual_seed(0)
    labels = torch.tensor([2, 0, 1, 0, 2, 2])
    for label in range(3):
        members, asked = ClassMembers(labels), torch.full([200], label)
        assert torch.equal(members.within(asked).unique(), (labels == label).nonzero()[:, 0])
        assert torch.equal(members.outside(asked).unique(), (labels != label).nonzero()[:, 0])


def test_components_keep_the_directions_of_most_variance():
    model = fit(LinearBaseline(method=RVML(), components=1, normalize="center"))
    assert model.weight.shape == (3, 1) and model.weight[:, 0].abs().argmax() == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: LinearBaseline(method="itml"), "such as ITML"),
        (lambda: LMNN(max_frames=10**6), "at most 10,000"),
        (lambda: LDMLT(lr=1), "below 1"),
        (lambda: fit(LinearBaseline(method=SCML(beta=1e4, steps=20))), "no direction"),
        (
            lambda: fit(LinearBaseline(), toy_data(train=([[1, 1], [1]], [0, 1]), test=None)),
            "nothing to learn",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
