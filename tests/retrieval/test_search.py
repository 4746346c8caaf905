"""Pruned, shortlisted and nearest-virtual search."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences, random_sequences
from training import fit, small_deep, toy_data, trainer

import lightning_rvsml as rv
from lightning_rvsml.measures.kernels import gallery, variants


def clustered(seed, count, dtype=np.float32):
    return [
        x + dtype(i % 5 * 2) for i, x in enumerate(random_sequences(seed, count, 2, 1, 20, dtype))
    ]


@pytest.mark.parametrize("name", variants.supported())
@pytest.mark.parametrize("measure", [rv.DTW(), rv.DTW(window=1), rv.DTW(strict=True)], ids=repr)
def test_pruned_search_equals_brute_force(name, measure, monkeypatch):
    monkeypatch.setattr(variants, "widest", lambda: name)
    ys = [*clustered(0, 350) * 2, np.ones((90, 2), np.float32)]  # with ties, and an outlier
    xs = clustered(1, 30) + ys[-3:]
    matrix = measure.pairwise(xs, ys)
    labels = torch.arange(len(ys)) % 5
    searched = measure.index(rv.Sequences(ys), labels=labels)
    distances, indices = searched.search(rv.Sequences(xs), 3)
    assert_array_equal(indices, matrix.argsort(1, kind="stable")[:, :3])
    assert_array_equal(distances, np.sort(matrix, 1)[:, :3])
    given_up = searched._pruned(rv.Sequences(xs), 3).numpy() != matrix
    assert given_up.mean() > 0.3


def test_pruned_leave_one_out_equals_brute_force():
    xs = clustered(2, 700)
    matrix = rv.DTW().pairwise(xs)
    np.fill_diagonal(matrix, np.inf)
    assert_array_equal(rv.DTW().nearest(xs, k=2)[1], matrix.argsort(1, kind="stable")[:, :2])


@pytest.mark.parametrize("name", variants.supported())
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "measure",
    [rv.DTW(), rv.DTW(max_run=20), rv.OPW(max_iter=2), rv.SoftDTW(), rv.ExactOT()],
    ids=repr,
)
def test_a_shortlist_returns_true_distances_in_order(name, dtype, measure, monkeypatch):
    monkeypatch.setattr(variants, "widest", lambda: name)
    xs, ys = clustered(3, 4, dtype), clustered(4, 50, dtype)
    searched = measure.index(rv.Sequences(ys), as_rows=True)
    distances, indices = searched.search(rv.Sequences(xs), 5, shortlist=13)
    expected = np.take_along_axis(measure.pairwise(ys, xs).T, indices.numpy(), 1)
    assert_allclose(distances, expected, rtol=1e-4)
    assert (distances.diff() >= 0).all() and all(len(set(row)) == 5 for row in indices.tolist())


@pytest.mark.parametrize("make", [rv.LinearRVSML, small_deep])
def test_the_three_searches_of_a_model(make, monkeypatch):
    data = toy_data(train=labelled_sequences(0, 40))
    model, (xs, labels) = fit(make(), data), labelled_sequences(1)
    exact, rough = model.nearest(xs, 3)[1], model.nearest(xs, 3, search="shortlist")[1]
    assert np.mean(exact == rough) > 0.9
    assert_array_equal(model.nearest(xs, 3, shortlist=120)[1], exact)
    virtual = np.eye(12, dtype=np.float32).reshape(3, 4, 12)
    nearest_virtual = rv.DTW().pairwise(model.encode(xs), virtual).argmin(1)
    assert_array_equal(
        model.predict(xs, search="virtual"), np.array(model.classes)[nearest_virtual]
    )

    monkeypatch.setattr(gallery, "_pack", None)  # from here on, packing anything would fail
    for search in ("exact", "shortlist", "virtual"):
        assert np.mean(model.predict(xs, search=search) == labels) > 0.9
        model.search = search
        assert_array_equal(trainer().predict(model, data)[0]["labels"], model.predict(xs))


def test_bad_searches():
    xs = labelled_sequences(1)[0]
    model = fit(rv.PlainDistance())
    with pytest.raises(ValueError, match="needs an RVSML model"):
        model.predict(xs, search="virtual")
    with pytest.raises(ValueError, match="search must be one of"):
        model.predict(xs, search="fast")
    with pytest.raises(ValueError, match="shortlist must be a whole number of at least 5"):
        model.nearest(xs, 5, shortlist=2)
