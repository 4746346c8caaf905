"""Slow, plain float64 versions of the measures, written from their definitions."""

import json
from pathlib import Path

import numpy as np

# Computed with the paper authors' MATLAB code on random inputs.
GOLDEN = json.loads((Path(__file__).parent / "golden.json").read_text())


def random_sequences(seed, count, features=3, shortest=1, longest=14, dtype=np.float64):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(shortest, longest + 1, count)
    return [rng.normal(size=(length, features)).astype(dtype) for length in lengths]


def labelled_sequences(seed, per_class=8, classes=("a", "b", "c"), noise=0.3):
    """Each class is a curve of its own in two features; a third is loud noise."""
    rng = np.random.default_rng(seed)
    xs, labels = [], []
    for _ in range(per_class):
        for number, label in enumerate(classes):
            time = np.linspace(0, 1, rng.integers(8, 16)) ** rng.uniform(0.7, 1.4)
            angle = 2 * np.pi * number / len(classes) + time
            curve = np.c_[np.cos(angle), np.sin(angle), np.zeros_like(time)]
            xs.append(curve + rng.normal(size=curve.shape) * [noise, noise, 3])
            labels.append(label)
    return [x.astype(np.float32) for x in xs], labels


def costs(x, y):
    return ((np.float64(x)[:, None] - np.float64(y)[None]) ** 2).sum(2)


def in_band(n, m, window):
    i, j = np.indices((n, m))
    return np.abs(i * (m - 1) - j * (n - 1)) <= (window + 0.5) * (max(n, m) - 1)


def dtw(x, y, window=None):
    """The distance and the plan, with ties going up, then left, then diagonally."""
    d = costs(x, y)
    if window is not None:
        d = np.where(in_band(*d.shape, window), d, np.inf)
    total = np.full((len(x) + 1, len(y) + 1), np.inf)
    total[0, 0] = 0
    for i, j in np.ndindex(d.shape):
        total[i + 1, j + 1] = d[i, j] + min(total[i, j + 1], total[i + 1, j], total[i, j])
    plan, cell = np.zeros(d.shape), d.shape
    while cell != (0, 0):
        i, j = cell
        plan[i - 1, j - 1] = 1
        cell = min([(i - 1, j), (i, j - 1), (i - 1, j - 1)], key=total.__getitem__)
    return total[-1, -1], plan


def all_paths(n, m):
    """Every monotone path as a 0/1 matrix; only for tiny sizes."""

    def extend(path):
        i, j = path[-1]
        if (i, j) == (n - 1, m - 1):
            yield path
        for cell in [(i + 1, j), (i, j + 1), (i + 1, j + 1)]:
            if cell[0] < n and cell[1] < m:
                yield from extend([*path, cell])

    paths = list(extend([(0, 0)]))
    plans = np.zeros((len(paths), n, m))
    for plan, path in zip(plans, paths, strict=True):
        plan[tuple(zip(*path, strict=True))] = 1
    return plans


def constrained_dtw(x, y, window=None, max_run=None, strict=False):
    """The cheapest path that meets the constraints, by enumeration; inf if there is none."""
    plans = all_paths(len(x), len(y))
    allowed = np.ones(len(plans), dtype=bool)
    if window is not None:
        allowed &= (plans <= in_band(len(x), len(y), window)).all((1, 2))
    if max_run is not None:
        allowed &= (plans.sum(1).max(1) <= max_run) & (plans.sum(2).max(1) <= max_run)
    if strict:
        allowed &= plans.sum((1, 2)) == max(len(x), len(y))
    return (plans[allowed] * costs(x, y)).sum((1, 2)).min(initial=np.inf)


def soft_dtw(x, y, gamma):
    """The value and the expected path, by enumeration."""
    plans = all_paths(len(x), len(y))
    exponents = -(plans * costs(x, y)).sum((1, 2)) / gamma
    total = np.logaddexp.reduce(exponents)
    return -gamma * total, np.tensordot(np.exp(exponents - total), plans, 1)


def scale(log_kernel, iterations):
    n, m = log_kernel.shape
    f = np.zeros((n, 1))
    for _ in range(iterations):
        g = -np.log(m) - np.logaddexp.reduce(log_kernel + f, axis=0, keepdims=True)
        f = -np.log(n) - np.logaddexp.reduce(log_kernel + g, axis=1, keepdims=True)
    return np.exp(log_kernel + f + g)


def opw_terms(n, m, sigma):
    """The weights of the inverse difference moment, and the log of the prior."""
    gap = np.arange(1, n + 1)[:, None] / n - np.arange(1, m + 1) / m
    spread = gap**2 / (1 / n**2 + 1 / m**2)
    return 1 / (gap**2 + 1), -spread / (2 * sigma**2) - np.log(sigma * np.sqrt(2 * np.pi))


def opw(x, y, lambda1=50, lambda2=0.1, sigma=1, cost_scale=1, max_iter=21):
    d = costs(x, y)
    moment, log_prior = opw_terms(*d.shape, sigma)
    plan = scale(log_prior + (lambda1 * moment - cost_scale * d) / lambda2, max_iter)
    return (plan * d).sum(), plan


def sinkhorn(x, y, reg=0.1, max_iter=21):
    d = costs(x, y)
    plan = scale(-d / reg, max_iter)
    return (plan * d).sum(), plan


def table(distance, xs, ys):
    return np.array([[distance(x, y) for y in ys] for x in xs])
