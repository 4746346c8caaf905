"""Subsequence DTW against enumeration and against tslearn."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import costs

import lightning_rvsml as rv


def all_stretches(query, stream):
    """The distance of the query to stream[start:stop], by (start, stop)."""
    found, table = {}, costs(query, stream)
    for start in range(len(stream)):
        column = np.cumsum(table[:, start])
        found[start, start + 1] = column[-1]
        for stop in range(start + 1, len(stream)):
            before, column = column, np.empty(len(query))
            for i in range(len(query)):
                ways = [before[i], before[i - 1], column[i - 1]] if i else [before[0]]
                column[i] = table[i, stop] + min(ways)
            found[start, stop + 1] = column[-1]
    return found


@pytest.mark.parametrize("seed", range(8))
def test_each_match_is_the_best_that_is_left(seed, instruction_set, dtype):
    rng = np.random.default_rng(seed)
    rows, length, features = rng.integers(1, [7, 70, 4])
    query, stream = (rng.normal(size=(n, features)).cumsum(0).astype(dtype) for n in (rows, length))
    stretches, found = all_stretches(query, stream), rv.DTW().find(query, stream, 100)
    assert found[0].dtype == dtype
    for distance, start, stop in zip(*found, strict=True):
        assert_allclose([distance, stretches[start, stop]], min(stretches.values()), rtol=1e-4)
        stretches = {(a, b): d for (a, b), d in stretches.items() if b <= start or a >= stop}
    assert not stretches


def test_a_match_may_cross_every_lanes_part(instruction_set, dtype):
    stream = np.r_[9, 9, 0, np.full(3000, 5), 1, 9].astype(dtype)
    found = rv.DTW().find(np.array([0, 5, 1], dtype), stream)
    assert [one.tolist() for one in found] == [[0], [2], [3004]]


@pytest.mark.parametrize("features", [1, 5])
def test_it_agrees_with_tslearn(features):
    from tslearn.metrics import dtw_subsequence_path

    rng = np.random.default_rng(features)
    query, stream = (rng.normal(size=(n, features)) for n in (12, 700))
    path, root = dtw_subsequence_path(query, stream)
    [distance], [start], [stop] = rv.DTW().find(query, stream)
    assert (start, stop) == (path[0][1], path[-1][1] + 1)
    assert_allclose(distance, root**2)


def test_tensors_give_tensors_and_a_query_may_be_the_longer():
    distances, starts, stops = rv.DTW().find(torch.tensor([1.0, 1, 2, 2]), [1, 2], 3)
    assert all(map(torch.is_tensor, (distances, starts, stops)))
    assert_array_equal(torch.stack([distances, starts, stops]), [[0], [0], [2]])


@pytest.mark.parametrize(
    ("measure", "arguments", "message"),
    [
        (rv.DTW(window=3), ([1], [1]), "plain DTW"),
        (rv.DTW(), ([1], [1], 0), "k must be"),
        (rv.DTW(), ([[1, 2]], [1, 2, 3]), "2 features"),
        (rv.DTW(), ([1], [1, np.nan]), "NaN"),
        (rv.DTW(), ([], [1]), "empty"),
        (rv.DTW(), (np.float32([3e38]), np.float32([-3e38])), "overflow"),
    ],
)
def test_bad_input_is_named(measure, arguments, message):
    with pytest.raises(rv.InputError, match=message):
        measure.find(*arguments)
