"""The faster routes through the kernels keep the precision of the plain ones."""

import numpy as np
import pytest
import reference
import torch
from dtaidistance import dtw_ndim
from numpy.testing import assert_allclose, assert_array_equal
from reference import random_sequences, table

import lightning_rvsml as rv
from lightning_rvsml.measures.kernels import threads

MEASURES = [
    rv.DTW(),
    rv.DTW(window=1),
    rv.DTW(max_run=20),
    rv.DTW(strict=True),
    rv.OPW(),
    rv.Sinkhorn(),
    rv.SoftDTW(),
]


def peer_dtw(x, y):
    return dtw_ndim.distance_fast(np.float64(x), np.float64(y), use_pruning=False) ** 2


def few_roundings(dtype):
    return 25 * float(np.finfo(dtype).eps)


def with_outlier(x, rng):
    x = x.copy()
    x[rng.integers(len(x)), rng.integers(x.shape[1])] = 1e7
    return x


AWKWARD = {
    "plain": lambda xs, rng: xs,
    "one offset": lambda xs, rng: [x + 1e5 for x in xs],
    "far clusters": lambda xs, rng: [x + 1e4 * (i % 3) for i, x in enumerate(xs)],
    "outliers": lambda xs, rng: [with_outlier(x, rng) if i % 4 else x for i, x in enumerate(xs)],
    "a shared step": lambda xs, rng: [np.vstack([x, x + 1e3]) for x in xs],
    "one loud feature": lambda xs, rng: [
        np.c_[x, np.full(len(x), i % 2 * 1e6)] for i, x in enumerate(xs)
    ],
    "equal": lambda xs, rng: xs[:6] * 4,
    "all nearly equal": lambda xs, rng: [xs[0] + 1e-3 * rng.normal(size=xs[0].shape) for _ in xs],
    "every nearness": lambda xs, rng: [
        xs[0] + noise * rng.normal(size=xs[0].shape) for noise in np.geomspace(1e-4, 2, 40)
    ],
    "tiny": lambda xs, rng: [x * 1e-15 for x in xs],
    "norms that overflow": lambda xs, rng: [x * 1e17 for x in xs],
}


@pytest.mark.parametrize("features", [13, 48, 130])
@pytest.mark.parametrize("kind", AWKWARD)
def test_dot_products_lose_no_precision(instruction_set, dtype, kind, features):
    xs = AWKWARD[kind](random_sequences(0, 24, features), np.random.default_rng(1))
    xs = [x.astype(dtype) for x in xs]
    found = rv.DTW().pairwise(xs, list(xs))
    assert_allclose(found, table(peer_dtw, xs, xs), rtol=few_roundings(dtype))
    assert_array_equal(found, found.T)


def test_dot_products_of_whole_numbers_are_exact(instruction_set):
    xs = [np.float32(np.round(3 * x) + 500) for x in random_sequences(2, 20, 16)]
    assert_array_equal(rv.DTW().pairwise(xs), table(lambda x, y: reference.dtw(x, y)[0], xs, xs))


@pytest.mark.parametrize("kind", ["plain", "far clusters", "every nearness"])
def test_dot_products_ignore_threads_and_chunks(instruction_set, monkeypatch, kind):
    xs = AWKWARD[kind](random_sequences(3, 40, 14), np.random.default_rng(4))
    xs = [np.float32(x) for x in xs]
    whole = rv.DTW().pairwise(xs, list(xs))
    assert_array_equal(np.vstack([rv.DTW().pairwise([x], xs) for x in xs]), whole)
    monkeypatch.setattr(threads, "SMALLEST_CHUNK", 500)
    monkeypatch.setattr(threads, "LARGEST_CHUNK", 20_000)
    assert_array_equal(rv.DTW().pairwise(xs), whole)


@pytest.mark.parametrize("noise", [1e-4, 0.3])
def test_pruning_with_dot_products_finds_the_nearest(instruction_set, noise):
    rng = np.random.default_rng(5)
    shapes = [100 * x for x in random_sequences(6, 7, 13, shortest=9)]
    xs = [np.float32(x + 100 * noise * rng.normal(size=x.shape)) for x in shapes * 100]
    matrix = rv.DTW().pairwise(xs[:20], xs)
    distances, indices = rv.DTW().nearest(xs[:20], xs, k=3)
    assert_array_equal(indices, matrix.argsort(1, kind="stable")[:, :3])
    assert_array_equal(distances, np.sort(matrix)[:, :3])


def test_one_pair_of_any_shape(instruction_set, dtype):
    rng = np.random.default_rng(7)
    for rows in (1, 2, 4, 5, 23, 70):
        for columns in (1, 2, 3, 16, 31, 32, 33, 64, 65, 150):
            x, y = (rng.normal(size=(n, 2)).astype(dtype) for n in (rows, columns))
            found = rv.DTW().distance(x, y)
            assert found == pytest.approx(peer_dtw(x, y), rel=few_roundings(dtype))
            assert found == rv.DTW().pairwise([x], [y])[0, 0]


@pytest.mark.parametrize("count", [1, 2])
def test_a_large_pair_meets_in_the_middle(instruction_set, monkeypatch, count):
    monkeypatch.setattr(threads, "SMALLEST_CHUNK", 1)
    monkeypatch.setattr(threads, "LARGEST_CHUNK", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: count)
    xs = random_sequences(8, 12, longest=60) + random_sequences(9, 4, longest=2)
    assert_allclose(table(rv.DTW().distance, xs, xs), table(peer_dtw, xs, xs), rtol=1e-13)


def test_a_few_long_sequences(instruction_set):
    xs = random_sequences(10, 2, shortest=400, longest=500) + random_sequences(11, 5)
    assert_allclose(rv.DTW().pairwise(xs), table(peer_dtw, xs, xs), rtol=1e-13)


@pytest.mark.parametrize("measure", MEASURES, ids=repr)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_one_pair_names_a_bad_value_wherever_it_is(instruction_set, measure, value):
    pair = dict(zip("xy", random_sequences(12, 2, shortest=6, longest=9), strict=True))
    for name, sequence in pair.items():
        for frame in range(len(sequence)):
            broken = sequence.copy()
            broken[frame, 1] = value
            for call in (measure.distance, measure.align):
                with pytest.raises(rv.InputError, match=f"{name} has .* at frame {frame}, feat"):
                    call(**pair | {name: broken})


def test_a_huge_pair_with_a_bad_value_is_refused_before_any_work():
    x = np.zeros(5_000_000, np.float32)
    x[-1] = np.nan
    with pytest.raises(rv.InputError, match="x has NaN"):
        rv.DTW().distance(x, x)


def negated_view(x):
    return torch.tensor(-1j * x).conj().imag


@pytest.mark.parametrize("measure", MEASURES, ids=repr)
@pytest.mark.parametrize(
    "given",
    [
        np.float32,
        np.float64,
        np.asfortranarray,
        lambda x: x[::-1],
        lambda x: x[:, 0],
        torch.tensor,
        negated_view,
    ],
)
def test_one_pair_comes_back_as_from_the_general_route(measure, given):
    x, y = map(given, random_sequences(13, 2, shortest=5))
    for other in (y, np.float32(y.tolist())):
        found, expected = measure.align(x, other), rv.Measure.align(measure, x, other)
        pairs = [(measure.distance(x, other), rv.Measure.distance(measure, x, other))]
        for ours, general in [
            *pairs,
            *zip(vars(found).values(), vars(expected).values(), strict=True),
        ]:
            assert (type(ours), ours.dtype, ours.shape) == (
                type(general),
                general.dtype,
                general.shape,
            )
            assert_allclose(ours, general, rtol=1e-4)


@pytest.mark.parametrize("given", [np.float64, list])
def test_the_warning_of_one_pair_names_the_caller(given):
    x, y = random_sequences(15, 2, shortest=5)
    with pytest.warns(RuntimeWarning, match="did not reach") as caught:
        rv.Sinkhorn(max_iter=1, tol=1e-9).distance(given(x), y)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"cost_scale": 0.01},
        {"cost_scale": 0.3},
        {"cost_scale": 0.01, "lambda1": 0},
        {"cost_scale": 0.01, "sigma": 0.05},
        {"cost_scale": 0.05, "sigma": 1e4, "max_iter": 200},
    ],
    ids=str,
)
def test_the_band_of_opw_leaves_out_nothing_that_counts(instruction_set, dtype, settings, swapped):
    """Steps at other times, and an outlier, move mass far from the diagonal."""
    xs = random_sequences(14, 12, shortest=25, longest=70)
    xs += [np.repeat([[0.0] * 3, [9.0] * 3], [n, 50 - n], 0) for n in (5, 25, 45)]
    xs[0][7] = 25
    xs = [x.astype(dtype) for x in xs]
    queries = [xs[i] for i in (1, 12, 2, 0, 14, 3)]
    gallery = rv.OPW(**settings).index(rv.Sequences(xs), as_rows=swapped)
    expected = table(
        lambda x, y: reference.opw(*((y, x) if swapped else (x, y)), **settings)[0], queries, xs
    )
    tolerance = 1e-3 if dtype == np.float32 else 1e-10
    assert_allclose(gallery.distances(rv.Sequences(queries)), expected, tolerance, 1e-20)
