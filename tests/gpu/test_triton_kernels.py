"""The GPU's kernels against the CPU's and the references: on a GPU, or in Triton's interpreter."""

import numpy as np
import pytest
import reference
import torch
from numpy.testing import assert_allclose, assert_array_equal
from on_gpu import DEVICE, by_kernels, there
from reference import GOLDEN, random_sequences, table

import lightning_rvsml as rv
from lightning_rvsml.measures.base import align_batch

pytest.importorskip("triton")
# The interpreter's NumPy warns of inf - inf in lanes that are masked.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SMOOTH = [rv.SoftDTW(gamma=0.5), rv.Sinkhorn(reg=0.5, max_iter=3), rv.OPW(lambda1=1, max_iter=3)]
MEASURES = [rv.DTW(), rv.DTW(window=1), rv.DTW(strict=True), rv.DTW(strict=True, window=0), *SMOOTH]


def rtol(dtype):
    return 5e-5 if dtype == np.float32 else 1e-10


def pairwise(measure, xs, ys, **options):
    with by_kernels():
        return measure.index(there(ys), **options).distances(there(xs)).numpy()


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut small problems into several tiles, programs and blocks of pairs."""
    from lightning_rvsml.measures.gpu import index, launch, products

    for name, size in {
        "gallery": 16,
        "cost_tile": 8,
        "warp_cells": 64,
        "transport_cells": 32,
    }.items():
        monkeypatch.setattr(launch.BLOCKS, name, size)
    monkeypatch.setattr(index, "_CELLS_AT_ONCE", 500)
    monkeypatch.setattr(products, "_MOST_PROGRAMS", 3)


@pytest.mark.parametrize("pair", GOLDEN["pairs"])
def test_golden_values(dtype, pair):
    x, y = np.array(pair["x"], dtype), np.array(pair["y"], dtype)
    settings = {key: pair["opw"][key] for key in ("lambda1", "lambda2", "sigma")}
    opw = rv.OPW(**settings, max_iter=pair["opw"]["iterations"])
    assert_allclose(pairwise(rv.DTW(), [x], [y]), pair["dtw"]["distance"], rtol=1e-5)
    with by_kernels():
        path, found = (one.align(*there([x]), *there([y])) for one in (rv.DTW(), opw))
    assert path.plan.nonzero().tolist() == pair["dtw"]["path"]
    assert_allclose(found.cost.cpu(), pair["opw"]["distance"], rtol=rtol(dtype) + 1e-9)
    assert_allclose(found.plan.cpu(), pair["opw"]["plan"], atol=max(rtol(dtype) / 10, 1e-9))


@pytest.mark.parametrize("measure", MEASURES, ids=repr)
def test_ragged_searches_agree_with_the_cpu(measure, dtype, small_blocks):
    xs, ys = (random_sequences(s, n, longest=m, dtype=dtype) for s, n, m in ((0, 2, 11), (1, 3, 9)))
    as_rows = dtype == np.float32
    expected = measure.index(rv.Sequences(ys), as_rows=as_rows).distances(rv.Sequences(xs))
    found = pairwise(measure, xs, ys, as_rows=as_rows)
    assert found.dtype == dtype
    assert_allclose(found, expected, rtol=rtol(dtype))


@pytest.mark.parametrize("features", [5, 60])
def test_products_over_several_tiles(features, small_blocks, monkeypatch):
    from lightning_rvsml.measures.gpu import products

    monkeypatch.setattr(products, "_MOST_CANCELLATION", 1e6)  # so that nothing is computed again
    xs, ys = (random_sequences(n, n, features, longest=9, dtype=np.float32) for n in (18, 21))
    expected = table(lambda x, y: reference.dtw(x, y)[0], xs, ys)
    assert_allclose(pairwise(rv.DTW(), xs, ys), expected, rtol=5e-5)


def test_offsets_outliers_and_equal_sequences():
    ys = [y + np.float32(1e4) for y in random_sequences(2, 5, longest=6, dtype=np.float32)]
    ys[1][0, 0] = 1e12
    ys += [ys[2].copy(), ys[1] + np.float32(0.01)]
    found = pairwise(rv.DTW(), ys[:3], ys)
    assert_allclose(found, table(lambda x, y: reference.dtw(x, y)[0], ys[:3], ys), rtol=5e-5)
    assert not found.diagonal().any()
    assert_array_equal(found[:, 2], found[:, 5])


def test_dtw_of_a_set_with_itself_is_symmetric_in_any_number_of_blocks(monkeypatch):
    from lightning_rvsml.measures.gpu.index import GPUIndex

    monkeypatch.setattr(GPUIndex, "distances_at_once", 24)
    xs = random_sequences(5, 8, longest=6, dtype=np.float32)
    with by_kernels():
        found = rv.DTW().pairwise(there(xs)).cpu()
    assert found.equal(found.T)
    assert_allclose(found, rv.DTW().pairwise(xs), rtol=5e-5)


def test_the_nearest_keep_the_order_of_ties():
    ys = list(np.float32(np.random.default_rng(0).integers(0, 2, (7, 2, 1))))
    with by_kernels():
        index = rv.DTW().index(there(ys))
        found = index.search(there(ys), 3, skip_self=True), index.search(there(ys), 2, shortlist=4)
    index = rv.DTW().index(ys := rv.Sequences(ys))
    expected = index.search(ys, 3, skip_self=True), index.search(ys, 2, shortlist=4)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("measure", MEASURES, ids=repr)
def test_plans_agree_with_the_cpu_also_where_paths_tie(measure, dtype, small_blocks):
    rng = np.random.default_rng(3)
    count = 3 if measure in SMOOTH else 24
    rows, columns = (torch.from_numpy(rng.integers(1, most, count)) for most in (12, 7))
    costs = rv.Sequences.from_frames(dtype(rng.integers(0, 3, (int(rows.sum()), 6))), rows)
    expected = align_batch(measure, costs, columns)
    with by_kernels():
        found = align_batch(measure, costs.to(DEVICE), columns)
    assert_allclose(found.weights.cpu(), expected.weights, atol=rtol(dtype) * (measure in SMOOTH))
    assert_allclose(found.regularizers.cpu(), expected.regularizers, atol=rtol(dtype))


@pytest.mark.parametrize("measure", [rv.DTW(), *SMOOTH], ids=repr)
def test_gradients_of_losses_and_distances_agree_with_the_cpu(measure, dtype, small_blocks):
    def results(device):
        rng = np.random.default_rng(4)
        x, y = (torch.from_numpy(dtype(rng.normal(size=(2, n, 3)))).to(device) for n in (6, 5))
        sides, scales = (x.requires_grad_(), y.requires_grad_()), x.new_tensor([1, -2])
        losses = rv.AlignmentLoss(measure, reduction="none")(x, y, [6, 1], [3, 5])
        distances = measure.pairwise([x[0], x[1, :2]], [y[0]])[:, 0]
        found = [(one, *torch.autograd.grad(one @ scales, sides)) for one in (losses, distances)]
        return [one.detach().cpu() for some in found for one in some]

    with by_kernels():
        found = results(DEVICE)
    torch.testing.assert_close(found, results("cpu"), rtol=10 * rtol(dtype), atol=10 * rtol(dtype))


@pytest.mark.parametrize("scale", [1e-12, 1e4, 1e15])
@pytest.mark.parametrize(
    "measure", [rv.OPW(max_iter=4), rv.Sinkhorn(reg=1e-9), rv.SoftDTW()], ids=repr
)
def test_stable_for_any_cost(measure, scale):
    x, y = (x * np.float32(scale) for x in random_sequences(10, 2, longest=7, dtype=np.float32))
    assert_allclose(pairwise(measure, [x], [y]), measure.distance(x, y), rtol=1e-3)


def test_potentials_may_grow_beyond_what_float32_can_exponentiate():
    x, y = random_sequences(8, 2, shortest=4, longest=7, dtype=np.float32)
    expected = reference.sinkhorn(x, y, reg=0.005, max_iter=150)[0]
    assert_allclose(pairwise(rv.Sinkhorn(reg=0.005, max_iter=150), [x], [y]), expected, rtol=1e-3)


@pytest.mark.parametrize("measure", [rv.DTW(), *SMOOTH], ids=repr)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_show(measure, bad):
    x = torch.ones(1, 3, 1, device=DEVICE)
    with by_kernels():
        assert not rv.AlignmentLoss(measure)(x * x.new_tensor([[1], [bad], [1]]), x).isfinite()
        with pytest.raises(ValueError, match="overflow"):
            measure.pairwise(x * 1e30, x)
        with pytest.raises(ValueError, match="overflow"):
            measure.align((x[0] * 1e30).requires_grad_(), x[0])


@pytest.mark.parametrize(
    ("measure", "length"),
    [(rv.DTW(max_run=3), 4), (rv.Sinkhorn(tol=1e-3, reg=9), 4), (rv.DTW(), 1025)],
)
def test_the_cpu_solves_what_the_kernels_do_not(measure, length):
    x, y = np.random.default_rng(0).normal(size=(2, length, 1))
    with by_kernels(launches=False):
        found = measure.pairwise(there([x[:3]]), there([y])), measure.align(*there([x[:3], y])).cost
    assert_allclose([one.item() for one in found], measure.distance(x[:3], y))
