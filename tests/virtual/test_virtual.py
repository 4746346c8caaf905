"""Virtual sequences and starting plans, against their descriptions in the paper."""

import numpy as np
import pytest
import reference
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import labelled_sequences, random_sequences, table

import lightning_rvsml as rv
from lightning_rvsml.core.ranks import ALONE
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.measures.starts import start_plans
from lightning_rvsml.retrieval.bank import Bank, UnitBank
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.virtual import large_margin


def generate(virtual, xs, labels, measure=rv.DTW()):
    indices, split = (
        np.unique(labels, return_inverse=True)[1],
        SequenceSet.of(rv.Sequences(xs), labels),
    )
    training = TrainingData(None, split, split, True, ALONE)
    targets = virtual.generate(training, measure)
    assert_array_equal(targets.bank.classes[targets.index], indices)
    return [targets.bank.sequences()[i].numpy() for i in targets.index.tolist()]


def test_temporal_structure_is_a_block_of_the_identity_for_each_class():
    virtual = generate(rv.TemporalStructure(length=2), random_sequences(0, 3), ["b", "a", "b"])
    assert_array_equal(virtual, [np.eye(4)[2:], np.eye(4)[:2], np.eye(4)[2:]])


def test_both_banks_give_the_sums_of_their_definitions():
    generator = torch.Generator().manual_seed(0)
    frames, which = torch.randn(20, 6, generator=generator).double(), torch.arange(20) * 2 % 3
    ragged = Bank(rv.Sequences([x + 100 for x in random_sequences(1, 3, 6)]), torch.arange(3))
    for bank in (UnitBank(3, 2), ragged):
        plans = torch.rand(20, bank.width, generator=generator).double()
        costs, total = bank.costs(frames, which), 0
        for i, virtual in enumerate(bank.sequences()[which].to(torch.float64)):
            assert_allclose(
                costs[i, : len(virtual)], reference.costs(frames[i : i + 1], virtual)[0]
            )
            total += frames[i, :, None] * (plans[i, : len(virtual)] @ virtual)
        assert_allclose(bank.correlate(frames, plans, which), total)


def test_starting_plans():
    lengths, columns = torch.tensor([4, 2]), torch.tensor([2, 3])
    diagonal = start_plans("diagonal", lengths, columns, 3)
    assert_allclose(4 * diagonal[0], [[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0]])
    assert_allclose(3 * diagonal[1], [[1, 1, 0], [0, 0, 1]])
    uniform = start_plans("uniform", lengths, columns, 3)
    assert_allclose(8 * uniform[0], [[1, 1, 0]] * 4)
    assert_allclose(6 * uniform[1], np.ones((2, 3)))


def test_large_margin_follows_section_4_4_in_blocks(monkeypatch):
    monkeypatch.setattr(large_margin, "_QUERIES_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    labels = np.arange(45) % 3
    xs = [rng.normal(size=(rng.integers(3, 8), 2)) / 2 + rng.normal(size=2) + c for c in labels]
    distances = table(lambda x, y: reference.dtw(x, y)[0], xs, xs)
    others = ~np.eye(45, dtype=bool)
    same, different = (labels[:, None] == labels) & others, labels[:, None] != labels
    margin = lambda how, n: how(distances[n, different[n]]) - how(distances[n, same[n]])  # noqa: E731
    expected, counts = {}, []
    for label in range(3):
        members = np.flatnonzero(labels == label)
        candidates = [n for n in members if margin(np.min, n) > 0 and margin(np.mean, n) > 0]
        targets = []
        for n in sorted(candidates, key=lambda n: -margin(np.mean, n)):
            if not targets or distances[n, targets].min() > distances[others].mean() / 2:
                targets.append(n)
        counts.append(len(targets))
        expected |= {n: targets[distances[n, targets].argmin()] for n in members}
    assert max(counts) > 1
    for n, virtual in enumerate(generate(rv.LargeMargin(), xs, labels)):
        assert_array_equal(virtual, xs[expected[n]])


@pytest.mark.parametrize("measure", [rv.DTW(), rv.DTW(strict=True), rv.OPW(max_iter=300)], ids=repr)
def test_a_barycenter_lowers_the_objective_until_it_is_its_own_average(measure):
    xs = [x.astype(np.float64) / 3 for x in labelled_sequences(0, classes="a")[0]]
    centers = [rv.barycenter(xs, length=5, measure=measure, max_iter=n) for n in (0, 1, 2, 100)]
    objectives = [np.mean([measure.align(x, c).objective for x in xs]) for c in centers]
    assert (np.diff(objectives) <= 1e-6).all() and objectives[-1] < objectives[0]
    plans = np.concatenate([measure.align(x, centers[-1]).plan for x in xs])
    assert_allclose(centers[-1], plans.T @ np.concatenate(xs) / plans.sum(0)[:, None], atol=1e-3)


def test_the_dtw_barycenter_equals_tslearns():
    from tslearn.barycenters import dtw_barycenter_averaging

    xs = random_sequences(2, 6, shortest=8)
    start = rv.barycenter(xs, length=6, max_iter=0)
    expected = dtw_barycenter_averaging(xs, init_barycenter=start, max_iter=3, tol=0)
    assert_allclose(rv.barycenter(xs, length=6, max_iter=3), expected)


@pytest.mark.parametrize("measure", [rv.DTW(), rv.OPW()], ids=repr)
def test_clusters_separate_the_modes_of_a_class(measure):
    offsets = [0, 20, 0, 20, 0, 20, 7, 7]
    xs = [
        x / 10 + offset
        for x, offset in zip(random_sequences(3, 8, shortest=4), offsets, strict=True)
    ]
    virtual = generate(rv.Barycenter(length=3, clusters=2), xs, [0] * 6 + [1] * 2, measure)
    assert_allclose([v.mean() for v in virtual], offsets, atol=0.2)
    merged = generate(rv.Barycenter(length=3), xs, [0] * 6 + [1] * 2, measure)
    assert_array_equal(merged[0], merged[1])
