"""The columns of DataFrames have their roles in measures, and are matched by name."""

import numpy as np
import pandas as pd
import pytest
from layouts import CASES
from numpy.testing import assert_allclose, assert_array_equal
from training import fit

import lightning_rvsml as rv
from lightning_rvsml import plots

pytestmark = pytest.mark.filterwarnings("error::UserWarning:lightning_rvsml", "ignore:.*left out")

XS = [np.random.default_rng(n).normal(size=(n, 2)) for n in (5, 9, 7, 12)]
EXTRAS = {
    "time": lambda i, steps: {"time": 100 * i + steps / 10},
    "dates": lambda i, steps: {"Time": pd.to_datetime(100 * i + steps, unit="s")},
    "clocks": lambda i, steps: {"timestamp": 1e9 + 100 * i + steps, "frame": steps},
    "keys": lambda i, steps: {"id": i, "label": f"class {i}", "group": 7 * i},
    "row ids": lambda i, steps: {"id": steps},
}


def frames(extra="time"):
    return [
        pd.DataFrame(x, columns=["x", "y"]).assign(**EXTRAS[extra](i, np.arange(len(x))))
        for i, x in enumerate(XS)
    ]


def test_a_query_is_found_by_its_signal_and_not_by_its_time():
    query, stream = (pd.read_csv(CASES / f"find_time_column/{n}.csv") for n in ("query", "stream"))
    _, starts, stops = rv.DTW().find(query, stream)
    assert (starts.tolist(), stops.tolist()) == ([90], [105])


CALLS = {
    "distance": lambda xs, ys: rv.DTW().distance(xs[0], ys[1]),
    "align": lambda xs, ys: rv.DTW().align(xs[0], ys[1]).cost,
    "transport": lambda xs, ys: rv.OPW().align(xs[0], ys[1]).plan,
    "find": lambda xs, ys: rv.DTW().find(xs[0], ys[3], k=2),
    "pairwise": lambda xs, ys: rv.SoftDTW().pairwise(xs, ys),
    "within": lambda xs, ys: rv.DTW().pairwise([xs[0], ys[1]]),
    "nearest": lambda xs, ys: rv.DTW().nearest(xs, ys, k=2),
    "barycenter": lambda xs, ys: rv.barycenter([xs[0], *ys], length=3),
}


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_only_features_count_in_whatever_order(call, extra):
    reordered = [frame[frame.columns[::-1]] for frame in frames(extra)]
    assert_allclose(call(frames(extra), reordered), call(XS, XS), atol=1e-12)


def test_sides_may_differ_in_all_but_their_features():
    expected = rv.DTW().pairwise(XS, XS)
    backwards = [frame[::-1].rename(columns=str.upper) for frame in frames()]
    long = pd.concat(frames("keys"))
    for ys in (XS, backwards, long, long.groupby("id"), iter(frames("dates"))):
        assert_array_equal(rv.DTW().pairwise(frames("clocks"), ys), expected)


def test_a_signal_with_a_clocks_name_counts_if_it_falls_on_either_side():
    query = pd.DataFrame({"x": 0, "T": [20, 21, 22]})
    stream = pd.DataFrame({"T": [25, 19, 20, 21, 22, 18], "x": 0})
    assert [one.tolist() for one in rv.DTW().find(query, stream)] == [[0], [2], [5]]


def test_other_features_are_refused_and_arrays_go_by_position():
    x, y = (pd.DataFrame(XS[0], columns=list(names)) for names in ("xy", "xz"))
    with pytest.raises(rv.InputError, match=r"x has no column 'z'.*to_numpy"):
        rv.DTW().distance(x, y)
    assert rv.DTW().distance(x, y.to_numpy()) == rv.DTW().distance(x, pd.DataFrame(XS[0])) == 0


def test_several_sequences_are_not_taken_for_one():
    long = pd.concat(frames("keys")).drop(columns="label")
    with pytest.raises(rv.InputError, match=r"the id changes.*groupby"):
        rv.DTW().find(long[:3], long)


def test_the_picture_of_an_alignment_shows_the_features():
    first, second, *_ = frames()
    title = plots.alignment(first, second[["time", "y", "x"]]).get_suptitle()
    assert title == f"DTW distance {rv.DTW().distance(XS[0], XS[1]):.4g}"


def test_the_picture_of_distances_matches_labels_by_id():
    labels = pd.Series(list("aabb"))
    model = fit(rv.PlainDistance(), rv.SequenceDataModule(train=(XS, labels), val_fraction=0))
    long = pd.concat(frames("keys")).drop(columns="label")
    found, expected = (
        plots.class_distances(model, *given).axes[0].images[0].get_array()
        for given in ((long, labels[::-1]), (XS, labels))
    )
    assert_array_equal(found, expected)


def test_the_picture_of_stages_shows_the_features():
    data = rv.SequenceDataModule(train=(frames(), list("aabb")), val_fraction=0)
    model, shuffled = fit(rv.LinearRVSML(), data), frames()[0][["y", "time", "x"]]
    found, expected = (plots.virtual_alignment(model, x, "a") for x in (shuffled, XS[0]))
    assert found.get_suptitle() == expected.get_suptitle()
