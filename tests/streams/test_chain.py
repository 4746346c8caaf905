"""The chain kernel against enumeration, and its online form against a plain reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lightning_rvsml.measures.kernels.chain import Chain


def extensions(path, classes, stages):
    """A path lists a (state, whether a segment starts) for each step."""
    background = classes * stages
    if not path:
        return [(state, True) for state in range(background + 1)]
    state = path[-1][0]
    if state < background and state % stages < stages - 1:
        return [(state, False), (state + 1, False)]
    entries = [*range(0, background, stages)] + [background] * (state != background)
    return [(state, False), *((entry, True) for entry in entries)]


def cost_of(path, costs, prices, stages):
    paid = sum(prices[s // stages] for s, new in path if new and s < costs.shape[1] - 1)
    return sum(costs[step, state] for step, (state, _) in enumerate(path)) + paid


def events_of(path, classes, stages):
    starts = [step for step, (_, new) in enumerate(path) if new]
    stops = [*starts[1:], len(path)]
    segments = [(a, b, path[a][0] // stages) for a, b in zip(starts, stops, strict=True)]
    return [one for one in segments if one[2] < classes]


def problem(seed, most_steps):
    rng = np.random.default_rng(seed)
    classes, stages, steps = rng.integers(1, [4, 4, most_steps + 1]).tolist()
    costs = 3 * rng.random((steps, classes * stages + 1))
    return costs, rng.random((steps, classes + 1)), classes, stages, rng.random(classes)


@pytest.mark.parametrize("seed", range(60))
def test_the_chain_is_the_cheapest_of_all(seed):
    costs, scores, classes, stages, price = problem(seed, 6)
    paths = [[]]
    for _ in costs:
        paths = [[*path, step] for path in paths for step in extensions(path, classes, stages)]
    expected = events_of(
        min(paths, key=lambda p: cost_of(p, costs, price, stages)), classes, stages
    )
    chain = Chain(price, stages, steps=len(costs))
    assert chain.push(costs[:2], scores[:2]) + chain.push(costs[2:], scores[2:]) == []
    found = chain.finish()
    assert [segment[:3] for segment in found] == expected
    assert_allclose([one[3] for one in found], [scores[a:b, c].mean() for a, b, c in expected])


@pytest.mark.parametrize("seed", range(40))
def test_with_a_lag_each_stop_is_that_of_the_cheapest_path_so_far(seed):
    costs, scores, classes, stages, price = problem(seed, 40)
    lag, paths = seed % 6, [[]]

    def cost(path):
        return cost_of(path, costs, price, stages)

    def stops(path, step):
        return path[step][1] and path[step - 1][0] < classes * stages

    for step in range(len(costs)):
        longer = [[*path, one] for path in paths for one in extensions(path, classes, stages)]
        paths = {path[-1][0]: path for path in sorted(longer, key=cost, reverse=True)}.values()
        if step > lag:
            final = stops(min(paths, key=cost), step - lag)
            paths = [path for path in paths if stops(path, step - lag) == final]
    chain, found = Chain(price, stages, lag=lag), []
    for step in range(len(costs)):
        new = chain.push(costs[step : step + 1], scores[step : step + 1])
        assert [segment[1] for segment in new] in ([], [step - lag])
        found += new
    found += chain.finish()
    assert [segment[:3] for segment in found] == events_of(min(paths, key=cost), classes, stages)
    whole = Chain(price, stages, lag=lag)
    assert whole.push(costs, scores) + whole.finish() == found


def test_an_event_may_take_longer_than_the_lag_to_earn_its_price():
    costs = np.repeat([[1.0, 0], [0, 1], [1, 0]], [10, 30, 40], axis=0)
    chain = Chain(np.array([20.0]), 1, lag=2)
    assert [one[:3] for one in chain.push(costs, 1 - costs)] == [(10, 40, 0)]
