"""The measures as users call them: peers, input forms, bad input and resources."""

import multiprocessing
import os
import signal
import threading
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
import reference
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import random_sequences, table
from torch.nn.utils.rnn import pack_sequence

import lightning_rvsml as rv
from lightning_rvsml.measures import index as search
from lightning_rvsml.measures.kernels import threads, variants
from lightning_rvsml.measures.kernels.gallery import PackedGallery
from lightning_rvsml.measures.kernels.solver import Kind

MEASURES = [rv.DTW(), rv.OPW(), rv.Sinkhorn(), rv.SoftDTW(), rv.ExactOT()]
every_measure = pytest.mark.parametrize("measure", MEASURES, ids=lambda m: type(m).__name__)


def padded(xs, value):
    out = np.full((len(xs), max(map(len, xs)) + 2, xs[0].shape[1]), value, xs[0].dtype)
    for row, x in zip(out, xs, strict=True):
        row[: len(x)] = x
    return out


def test_dtw_and_soft_dtw_agree_with_aeon_and_tslearn():
    import aeon.distances
    import tslearn.metrics

    xs = random_sequences(0, 5, shortest=4, longest=30)
    ours = rv.DTW().pairwise(xs)
    assert_allclose(ours, table(lambda x, y: aeon.distances.dtw_distance(x.T, y.T), xs, xs))
    assert_allclose(ours, table(tslearn.metrics.dtw, xs, xs) ** 2)
    x, y = random_sequences(1, 2, shortest=25, longest=25)
    banded = tslearn.metrics.dtw(x, y, global_constraint="sakoe_chiba", sakoe_chiba_radius=2)
    assert rv.DTW(window=2).distance(x, y) == pytest.approx(banded**2)
    for x in xs:
        plan, value = tslearn.metrics.soft_dtw_alignment(x, y, gamma=0.7)
        aligned = rv.SoftDTW(gamma=0.7).align(x, y)
        assert_allclose(aligned.plan, plan, atol=1e-9)
        assert aligned.objective == pytest.approx(value, rel=1e-9)
        assert value == pytest.approx(aeon.distances.soft_dtw_distance(x.T, y.T, gamma=0.7))


def test_transport_agrees_with_pot():
    import ot

    xs = random_sequences(2, 4, shortest=3)
    for x, y in zip(xs, xs[::-1], strict=True):
        costs, a, b = reference.costs(x, y), ot.unif(len(x)), ot.unif(len(y))
        assert rv.ExactOT().distance(x, y) == pytest.approx(ot.emd2(a, b, costs))
        converged = rv.Sinkhorn(reg=2, max_iter=5000, tol=1e-10)
        assert_allclose(converged.align(x, y).plan, ot.sinkhorn(a, b, costs, 2), atol=1e-8)
        assert converged.distance(x, y) == pytest.approx(ot.sinkhorn2(a, b, costs, 2))


def test_objectives_follow_their_equations():
    x, y = random_sequences(3, 2, shortest=5)
    aligned = rv.OPW(lambda1=3, lambda2=2, sigma=4, cost_scale=0.5).align(x, y)
    moment, log_prior = reference.opw_terms(len(x), len(y), 4)
    plan = aligned.plan
    regularizer = 2 * (plan * (np.log(plan) - log_prior)).sum() - 3 * (plan * moment).sum()
    assert aligned.objective == pytest.approx(aligned.cost + regularizer / 0.5)
    aligned = rv.Sinkhorn(reg=2).align(x, y)
    assert rv.Sinkhorn(reg=2).regularizer(aligned.plan) == pytest.approx(
        aligned.objective - aligned.cost
    )
    entropy = (aligned.plan * np.log(aligned.plan)).sum()
    assert aligned.objective == pytest.approx(aligned.cost + 2 * entropy)


@pytest.mark.parametrize(
    "measure",
    [
        rv.DTW(),
        rv.DTW(max_run=2, strict=True),
        rv.SoftDTW(gamma=0.5),
        rv.OPW(lambda1=1, lambda2=2, sigma=3, cost_scale=0.7, max_iter=500),
        rv.Sinkhorn(reg=2, max_iter=500),
        rv.ExactOT(),
    ],
    ids=repr,
)
def test_gradcheck(measure):
    x, y = (torch.tensor(a, requires_grad=True) for a in random_sequences(5, 2, 2, 4, 6))
    assert torch.autograd.gradcheck(lambda x, y: measure.align(x, y).objective, (x, y))


@every_measure
def test_every_call_gives_the_same_values_and_gradients(measure):
    arrays = random_sequences(6, 4)
    xs = [torch.tensor(x, requires_grad=True) for x in arrays]
    matrix = measure.pairwise(xs[:2], xs[2:])
    assert_allclose(matrix.detach(), measure.pairwise(arrays[:2], arrays[2:]))
    distances, indices = measure.nearest(xs[:2], xs[2:], k=2)
    nearest = int(indices[1, 0])
    pair = xs[1], xs[2 + nearest]
    values = [matrix[1, nearest], distances[1, 0], measure.distance(*pair)]
    expected = torch.autograd.grad(measure.align(*pair).cost, pair)
    for value in values:
        torch.testing.assert_close(torch.autograd.grad(value, pair), expected)


@pytest.mark.parametrize("measure", MEASURES[:2], ids=repr)
def test_every_form_of_a_collection_gives_the_same_distances(measure):
    xs = random_sequences(7, 5, dtype=np.float32)
    lengths, tensors = [len(x) for x in xs], [torch.from_numpy(x) for x in xs]
    expected = measure.pairwise(xs)
    as_numpy = [padded(xs, np.nan), np.array(xs, dtype=object), tuple(xs)]
    as_numpy += [(padded(xs, value), lengths) for value in (0, 1e6, np.nan)]
    for form in as_numpy:
        found = measure.pairwise(form)
        assert isinstance(found, np.ndarray)
        assert_array_equal(found, expected)
    as_tensors = [tensors, pack_sequence(tensors, enforce_sorted=False)]
    as_tensors += [torch.tensor(padded(xs, np.nan)), rv.Sequences(padded(xs, 9), lengths=lengths)]
    for form in as_tensors:
        assert torch.equal(measure.pairwise(form), torch.from_numpy(expected))


def test_dtypes_and_layouts_give_the_result_of_a_clean_copy():
    x, y = (np.round(100 * a).astype(np.float32) // 2 for a in random_sequences(8, 2, shortest=5))
    expected = rv.DTW().distance(x, y)
    assert expected.dtype == np.float32
    read_only = x.copy()
    read_only.flags.writeable = False
    forms = [x.astype(np.int16), x.astype(np.float16), x.astype(">f4"), read_only]
    forms += [np.asfortranarray(x), x.repeat(2, 0)[::2], x[::-1].copy()[::-1]]
    forms += [torch.tensor(x).bfloat16(), torch.tensor(x.T.copy()).T]
    for form in forms:
        assert rv.DTW().distance(form, y) == expected
        assert rv.DTW().pairwise([form, y])[0, 1] == expected
    assert rv.DTW().distance(x.astype(np.float64), y).dtype == np.float64
    assert rv.DTW().distance(x[:, 0], y[:, 0]) == rv.DTW().distance(x[:, :1], y[:, :1])
    assert rv.DTW().distance(x[:1][::-1], y) == rv.DTW().distance(x[:1], y)


def test_autocast_leaves_distances_alone():
    x, y = (torch.tensor(a + 50, dtype=torch.float32) for a in random_sequences(9, 2, shortest=5))
    with torch.autocast("cpu", torch.bfloat16):
        inside = rv.DTW().align(x.requires_grad_(), y).cost
    assert inside == rv.DTW().align(x, y).cost


@every_measure
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.zeros((0, 3)), r"xs\[1\] is empty"),
        (np.full((4, 3), np.nan), r"xs\[1\] has NaN"),
        (
            np.array([[0, 0, 0], [0, np.nan, 0], [0, 0, 0]]),
            r"xs\[1\] has NaN at frame 1, feature 1",
        ),
        (np.array([[0, 0, 0], [0, 0, -np.inf]]), r"xs\[1\] has inf at frame 1, feature 2"),
        (np.array([["a", "b", "c"]]), r"xs\[1\] must hold real numbers"),
        (np.ones((3, 9)), r"xs\[1\] has shape \(3, 9\) but xs\[0\] has shape \(5, 3\).*transpose"),
        (np.ones((2, 2, 3)), r"xs\[1\] has shape \(2, 2, 3\)"),
    ],
)
def test_a_bad_sequence_is_named(measure, bad, message):
    with pytest.raises(ValueError, match=message):
        measure.pairwise([np.ones((5, 3)), bad])


def test_bad_collections():
    dtw, block = rv.DTW(), np.ones((2, 4, 3))
    with pytest.raises(ValueError, match="no sequences"):
        dtw.pairwise([])
    with pytest.raises(ValueError, match=r"\[xs\] for one sequence"):
        dtw.pairwise(np.ones((4, 3)))
    with pytest.raises(ValueError, match="lengths must be 2 whole numbers from 1 to 4"):
        dtw.pairwise((block, [4, 5]))
    with pytest.raises(ValueError, match=r"xs\[1\] is empty or all NaN"):
        dtw.pairwise(block * np.array([1, np.nan])[:, None, None])
    with pytest.raises(ValueError, match="overflow"):
        dtw.distance(np.float32([1e30]), np.float32([-1e30]))
    with pytest.raises(ValueError, match="overflow"):
        dtw.align(np.float32([1e30]), np.float32([-1e30]))


def test_other_features_give_both_shapes_and_suggest_a_fitting_transpose():
    with pytest.raises(ValueError, match=r"\(30, 13\).*\(13, 40\).*transpose"):
        rv.DTW().distance(np.ones((30, 13)), np.ones((13, 40)))
    with pytest.raises(ValueError, match=r"\(13, 30\).*\(13, 40\).*transpose"):
        rv.DTW().distance(np.ones((13, 30)), np.ones((13, 40)))
    with pytest.raises(ValueError, match=r"\(30, 12\).*\(40, 13\).*same features"):
        rv.DTW().distance(np.ones((30, 12)), np.ones((40, 13)))


@pytest.mark.parametrize(
    "build",
    [
        lambda: rv.DTW(window=-1),
        lambda: rv.DTW(window=0.1),
        lambda: rv.DTW(max_run=0),
        lambda: rv.OPW(lambda2=0),
        lambda: rv.OPW(sigma=float("nan")),
        lambda: rv.Sinkhorn(max_iter=0),
        lambda: rv.SoftDTW(gamma=-1),
    ],
)
def test_bad_options(build):
    with pytest.raises(ValueError, match="must be"):
        build()


@pytest.mark.parametrize("lengths", [(100, 10), (10, 100), (1, 7), (1, 1), (9, 8)])
def test_the_narrowest_band_still_has_a_path(lengths):
    x, y = (np.random.default_rng(n).normal(size=(n, 2)) for n in lengths)
    aligned = rv.DTW(window=0).align(x, y)
    assert aligned.plan.any(0).all() and aligned.plan.any(1).all()
    assert rv.DTW().distance(x, y) <= rv.DTW(window=0).distance(x, y) == pytest.approx(aligned.cost)


def test_an_infeasible_pair_gets_an_error():
    for call in (rv.DTW(max_run=3).distance, rv.DTW(max_run=3).align):
        with pytest.raises(ValueError, match=r"10 frames with 3 .* Raise max_run to 4"):
            call(np.ones(10), np.ones(3))
    with pytest.raises(ValueError, match="both window=0 and max_run=3"):
        rv.DTW(window=0, max_run=3).distance(np.ones(12), np.ones(4))


@pytest.mark.parametrize("window", [None, 2])
def test_dtw_is_symmetric_and_zero_on_itself(window):
    xs = random_sequences(10, 12, dtype=np.float32)
    matrix = rv.DTW(window=window).pairwise(xs, list(xs))
    assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_costs_with_little_regularisation(dtype):
    x, y = random_sequences(11, 2, shortest=8, dtype=dtype)
    y = y + dtype(6)
    assert reference.costs(x, y).mean() > 80
    assert rv.Sinkhorn().distance(x, y) == pytest.approx(reference.sinkhorn(x, y)[0], rel=1e-5)
    assert rv.OPW().distance(x, y) == pytest.approx(reference.opw(x, y)[0], rel=1e-5)


def test_a_missed_tolerance_warns_once():
    xs = random_sequences(12, 9, shortest=5)
    with pytest.warns(RuntimeWarning, match=r"tol=1e-09.*off by \d.*Raise max_iter") as caught:
        rv.Sinkhorn(reg=0.01, max_iter=3, tol=1e-9).pairwise(xs)
    assert len(caught) == 1
    assert caught[0].filename == __file__


@pytest.mark.parametrize("measure", MEASURES[:4], ids=repr)
def test_offsets_and_outliers_spoil_nothing(measure):
    xs = [np.round(x * 8).astype(np.float32) / 8 for x in random_sequences(13, 10)]
    expected = measure.pairwise(xs)
    assert_array_equal(measure.pairwise([x + np.float32(1e6) for x in xs]), expected)
    assert_array_equal(measure.pairwise([*xs, xs[0] + np.float32(1e9)])[:-1, :-1], expected)


@every_measure
def test_nearest_equals_a_stable_sort_and_skips_self_by_index(measure, monkeypatch):
    monkeypatch.setattr(search.Index, "distances_at_once", 30)
    xs = random_sequences(14, 4) * 3
    matrix = measure.pairwise(xs)
    distances, indices = measure.nearest(xs, xs, k=5)
    assert_array_equal(indices, matrix.argsort(1, kind="stable")[:, :5])
    assert_array_equal(distances, np.sort(matrix, 1)[:, :5])
    np.fill_diagonal(matrix, np.inf)
    assert_array_equal(measure.nearest(xs, k=11)[1], matrix.argsort(1, kind="stable")[:, :11])
    with pytest.raises(ValueError, match="k is 12, but there are only 11"):
        measure.nearest(xs, k=12)


def test_offsets_past_two_billion(tmp_path):
    # Sparse files, so that only the few pages that are touched exist.
    far = 2**31 + 8
    frames = np.memmap(tmp_path / "frames", np.float32, "w+", shape=(far + 3, 1))
    frames[far:, 0] = [1, 2, 4]
    gallery = PackedGallery(frames, np.array([far, far + 2, far + 3]), Kind.WARP)
    found, _ = gallery.distances(rv.DTW()._solver(), frames, np.array([far, far + 3]))
    assert found.tolist() == [[4, 13]]

    variant, out = (
        variants.load("scalar", frames.dtype),
        np.memmap(tmp_path / "out", np.float32, "w+", shape=(2, far)),
    )
    one, two = np.ones(2, np.int64), np.array([far, far + 2])
    packed = np.zeros((1, 1, 1), np.float32), np.array([0, 1]), one[:1, None]
    variant.distances(
        vars(rv.DTW()._solver()), frames, two, one, *packed, out, np.zeros(1, np.intc)
    )
    assert out[:, 0].tolist() == [1, 16]


def test_top_k_never_holds_the_matrix(monkeypatch):
    monkeypatch.setattr(search.Index, "distances_at_once", 2**16)
    xs = np.random.default_rng(0).normal(size=(2000, 1, 1))
    tracemalloc.start()
    indices = rv.DTW().nearest(xs, xs)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(indices[:, 0], np.arange(2000))
    assert peak < 2000 * 2000 * 8 / 5


def test_nothing_is_padded_to_an_outlier():
    xs = [*random_sequences(15, 20, shortest=8, longest=10), np.ones((5000, 3))]
    sequences = rv.Sequences(xs)
    gallery = PackedGallery(sequences.frames.numpy(), sequences.offsets.numpy(), Kind.WARP)
    assert sum(part.packed.size for part in gallery._parts) < 1.05 * sequences.frames.numel()
    assert rv.DTW().pairwise(xs)[0, -1] == pytest.approx(reference.dtw(xs[0], xs[-1])[0])


def test_huge_plans_are_refused_at_once_but_dtw_needs_only_rows():
    x = np.arange(100_000, dtype=np.float32)
    for call in (rv.DTW().align, rv.OPW().distance):
        with pytest.raises(ValueError, match=r"100,000 frames with 100,000 would need 111\.8 GiB"):
            call(x, x)
    assert rv.DTW(window=5).distance(x, x[::-1][::-1] + 1) == 2


def _distances_in_a_worker(queue):
    queue.put(rv.DTW().pairwise(random_sequences(16, 150, longest=40)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_does_not_hang(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(threads, "SMALLEST_CHUNK", 10_000)
    expected = rv.DTW().pairwise(random_sequences(16, 150, longest=40))
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    worker = context.Process(target=_distances_in_a_worker, args=(queue,), daemon=True)
    worker.start()
    assert_array_equal(queue.get(timeout=60), expected)
    worker.join()


@pytest.mark.parametrize("measure", [rv.DTW(), rv.SoftDTW(), rv.DTW(max_run=2)], ids=repr)
@pytest.mark.slow
def test_ctrl_c_stops_even_a_single_pair(measure):
    x = np.zeros(1_000_000, np.float32)  # hours of work, so returning at all shows that it stopped
    running = threading.active_count()
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        measure.distance(x, x)
    timer.join()
    assert threading.active_count() <= running


def test_a_measure_of_ones_own_needs_only_a_plan():
    @dataclass(frozen=True)
    class AllPairs(rv.Measure):
        def plan(self, costs):
            return torch.full_like(costs, 1 / costs.numel())

    xs = random_sequences(17, 4)
    assert_allclose(
        AllPairs().pairwise(xs), table(lambda x, y: reference.costs(x, y).mean(), xs, xs)
    )
    assert_allclose(
        rv.DTW().plan(torch.tensor(reference.costs(*xs[:2]))), reference.dtw(*xs[:2])[1]
    )
