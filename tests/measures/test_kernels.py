"""Every compiled variant that this CPU runs, against the reference and the golden values."""

import numpy as np
import pytest
import reference
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import GOLDEN, random_sequences, table

import lightning_rvsml as rv
from lightning_rvsml.measures.base import align_batch
from lightning_rvsml.measures.kernels import threads, variants


def rtol(dtype, narrow=2e-5):
    return narrow if dtype == np.float32 else 1e-10


def golden_opw(pair):
    settings = {key: pair["opw"][key] for key in ("lambda1", "lambda2", "sigma")}
    return rv.OPW(**settings, max_iter=pair["opw"]["iterations"])


@pytest.mark.parametrize("pair", GOLDEN["pairs"])
def test_golden_distances(instruction_set, dtype, pair):
    x, y = np.array(pair["x"], dtype), np.array(pair["y"], dtype)
    # Two copies, because a lone sequence would take the scalar route.
    assert_allclose(rv.DTW().pairwise([x], [y, y]), pair["dtw"]["distance"], rtol=1e-6)
    assert_allclose(
        golden_opw(pair).pairwise([x], [y, y]), pair["opw"]["distance"], rtol=rtol(dtype) + 1e-9
    )


@pytest.mark.parametrize("pair", GOLDEN["pairs"])
def test_golden_plans(dtype, pair):
    x, y = np.array(pair["x"], dtype), np.array(pair["y"], dtype)
    assert np.argwhere(rv.DTW().align(x, y).plan).tolist() == pair["dtw"]["path"]
    plan = golden_opw(pair).align(x, y).plan
    assert plan.dtype == dtype
    assert_allclose(plan, pair["opw"]["plan"], atol=2e-6 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize("window", [None, 0, 1, 4])
def test_dtw(instruction_set, dtype, window):
    xs, ys = random_sequences(0, 7, dtype=dtype), random_sequences(1, 19, longest=22, dtype=dtype)
    expected = table(lambda x, y: reference.dtw(x, y, window)[0], xs, ys)
    found = rv.DTW(window=window).pairwise(xs, ys)
    assert found.dtype == dtype
    assert_allclose(found, expected, rtol=rtol(dtype))


@pytest.mark.parametrize("window", [None, 0, 2])
def test_dtw_paths_follow_the_tie_order(window):
    rng = np.random.default_rng(0)
    for _ in range(60):
        x, y = (rng.integers(0, 3, (rng.integers(1, 15), 2)) for _ in range(2))
        assert_array_equal(rv.DTW(window=window).align(x, y).plan, reference.dtw(x, y, window)[1])


@pytest.mark.parametrize(
    "settings",
    [
        {"max_run": 3},
        {"max_run": 50},
        {"strict": True},
        {"strict": True, "max_run": 3},
        {"strict": True, "window": 0},
        {"max_run": 4, "window": 1},
    ],
    ids=str,
)
def test_dtw_variants_equal_enumeration(instruction_set, dtype, settings):
    xs, ys = (random_sequences(seed, 5, 1, shortest=2, longest=6, dtype=dtype) for seed in (2, 3))
    expected = table(lambda x, y: reference.constrained_dtw(x, y, **settings), xs, ys)
    assert_allclose(rv.DTW(**settings).pairwise(xs, ys), expected, rtol=rtol(dtype))
    by_plan = table(lambda x, y: rv.DTW(**settings).align(x, y).cost, xs, ys)
    assert_allclose(by_plan, expected, rtol=rtol(dtype))


def test_constrained_plans_of_longer_pairs_meet_their_constraints(instruction_set):
    xs, ys = (random_sequences(seed, 6, 1, shortest=15, longest=40) for seed in (4, 5))
    for measure in (rv.DTW(max_run=3), rv.DTW(max_run=3, strict=True), rv.DTW(max_run=9, window=2)):
        distances = measure.pairwise(xs, ys)
        for i, (x, y) in enumerate(zip(xs, ys, strict=True)):
            aligned = measure.align(x, y)
            partners = np.r_[aligned.plan.sum(0), aligned.plan.sum(1)]
            assert partners.min() >= 1 and partners.max() <= measure.max_run
            assert not measure.strict or aligned.plan.sum() == max(len(x), len(y))
            assert aligned.cost == pytest.approx(distances[i, i])
    assert_allclose(rv.DTW(max_run=40).pairwise(xs, ys), rv.DTW().pairwise(xs, ys))


@pytest.mark.parametrize("gamma", [0.01, 1, 30])
def test_soft_dtw_equals_enumeration(instruction_set, dtype, gamma):
    xs, ys = (random_sequences(seed, 5, longest=6, dtype=dtype) for seed in (6, 7))
    measure = rv.SoftDTW(gamma=gamma)
    found = measure.pairwise(xs, ys)
    for i, j in np.ndindex(found.shape):
        value, plan = reference.soft_dtw(xs[i], ys[j], gamma)
        aligned = measure.align(xs[i], ys[j])
        assert_allclose(found[i, j], (plan * reference.costs(xs[i], ys[j])).sum(), rtol=rtol(dtype))
        assert_allclose(aligned.plan, plan, atol=rtol(dtype, 1e-4))
        assert_allclose(aligned.objective, value, atol=rtol(dtype, 1e-4))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("OPW", {}),
        ("OPW", {"lambda1": 10, "sigma": 12, "cost_scale": 0.3, "max_iter": 1}),
        ("OPW", {"lambda1": 0, "cost_scale": 10, "max_iter": 60}),
        ("Sinkhorn", {}),
        ("Sinkhorn", {"reg": 0.005, "max_iter": 400}),  # the scalings overflow unless absorbed
    ],
    ids=str,
)
def test_transport_in_both_orientations(instruction_set, dtype, kind, settings):
    xs, ys = random_sequences(8, 3, dtype=dtype), random_sequences(9, 9, longest=20, dtype=dtype)
    measure, oracle = getattr(rv, kind)(**settings), getattr(reference, kind.lower())
    expected = table(lambda x, y: oracle(x, y, **settings)[0], xs, ys)
    assert_allclose(measure.pairwise(xs, ys), expected, rtol=rtol(dtype, 1e-4))
    swapped = measure.index(rv.Sequences(xs), as_rows=True).distances(rv.Sequences(ys))
    assert_allclose(swapped.T, expected, rtol=rtol(dtype, 1e-4))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e4, 1e15])
@pytest.mark.parametrize("measure", [rv.OPW(), rv.Sinkhorn(reg=1e-9), rv.SoftDTW()], ids=repr)
def test_stable_for_any_cost(instruction_set, dtype, measure, scale):
    xs = [x * dtype(scale) for x in random_sequences(10, 6, dtype=dtype)]
    distances = measure.pairwise(xs[:2], xs[2:])
    for i, j in np.ndindex(distances.shape):
        costs, plan = reference.costs(xs[i], xs[2 + j]), measure.align(xs[i], xs[2 + j]).plan
        if isinstance(measure, rv.SoftDTW):
            assert plan[0, 0] == pytest.approx(1, rel=1e-4)
        else:
            assert_allclose(plan.sum(1), 1 / len(plan), rtol=1e-5)
        assert 0.999 * costs.min() <= distances[i, j] <= 1.001 * plan.sum() * costs.max()


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW(), rv.SoftDTW(), rv.ExactOT()], ids=repr)
def test_a_ragged_batch_equals_its_pairs(measure):
    xs, ys = random_sequences(11, 9), random_sequences(12, 9, longest=6)
    costs = [
        np.pad(reference.costs(x, y), [(0, 0), (0, 6 - len(y))])
        for x, y in zip(xs, ys, strict=True)
    ]
    stacked = rv.Sequences(costs)
    plans = align_batch(measure, stacked, torch.tensor([len(y) for y in ys]))
    for n, plan in enumerate(stacked.with_frames(plans.weights)):
        alone = measure.align(xs[n], ys[n])
        assert_allclose(plan, np.pad(alone.plan, [(0, 0), (0, 6 - len(ys[n]))]), atol=1e-12)
        assert plans.regularizers[n] == pytest.approx(alone.objective - alone.cost, abs=1e-9)


@pytest.mark.parametrize(
    "measure", [rv.DTW(), rv.DTW(window=1), rv.OPW(cost_scale=30), rv.SoftDTW()], ids=repr
)
def test_threads_chunks_and_neighbours_change_nothing(instruction_set, monkeypatch, measure):
    xs = random_sequences(13, 40, longest=18, dtype=np.float32)
    whole = measure.pairwise(xs, list(xs))
    assert_array_equal(measure.pairwise(xs, xs[::3]), whole[:, ::3])
    monkeypatch.setattr(threads, "SMALLEST_CHUNK", 500)
    monkeypatch.setattr(threads, "LARGEST_CHUNK", 5000)
    for count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        assert_array_equal(measure.pairwise(xs), whole)


@pytest.mark.parametrize("seed", range(8))
def test_random_shapes_agree_with_the_scalar_plans(instruction_set, seed):
    rng = np.random.default_rng(seed)
    features, longest = rng.integers(1, 40), rng.integers(1, 70)
    xs = random_sequences(seed, rng.integers(1, 20), features, longest=longest)
    xs.append(rng.normal(size=(200, features)))
    window = int(rng.integers(0, 5))
    for measure in (rv.DTW(window=window), rv.DTW(strict=True), rv.OPW(), rv.SoftDTW(gamma=5)):
        found = measure.pairwise(xs)
        for i, j in rng.integers(0, len(xs), (5, 2)):
            assert found[i, j] == pytest.approx(measure.align(xs[i], xs[j]).cost, rel=1e-8)


def test_the_kernels_leave_subnormals_switched_on():
    rv.OPW().pairwise(random_sequences(0, 3))
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("name", variants.supported())
def test_each_variant_has_its_own_width(name, dtype):
    width = {"scalar": dtype().nbytes, "baseline": 16, "avx2": 32, "avx512": 64}[name]
    assert variants.load(name, np.dtype(dtype)).lanes == width // dtype().nbytes
