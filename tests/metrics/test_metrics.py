import numpy as np
import pytest
import reference
import torch
from sklearn.metrics import average_precision_score
from sklearn.neighbors import KNeighborsClassifier
from torchmetrics import MetricCollection

import lightning_rvsml as rv
from lightning_rvsml.metrics import KNNAccuracy, MeanAveragePrecision
from lightning_rvsml.retrieval.evaluation import evaluate


def problem(seed, classes=4):
    rng = np.random.default_rng(seed)
    labels, gallery = rng.integers(classes, size=23), rng.permutation(np.arange(31) % classes)
    return rng.random((23, 31)) + 0.2 * (labels[:, None] != gallery), labels, gallery


def sklearn_accuracy(distances, labels, gallery, k):
    knn = KNeighborsClassifier(k, metric="precomputed").fit(np.eye(len(gallery)), gallery)
    return knn.score(distances, labels)


def sklearn_map(distances, labels, gallery):
    rows = zip(distances, labels, strict=True)
    return np.mean([average_precision_score(gallery == label, -row) for row, label in rows])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("k", "classes"), [(1, 4), (3, 2), (7, 2)])  # no vote can tie
def test_accuracy_matches_sklearn(seed, k, classes):
    block = problem(seed, classes)
    assert KNNAccuracy(k)(*block).item() == pytest.approx(sklearn_accuracy(*block, k))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shift", [0, -5])
def test_map_matches_sklearn_whatever_the_sign(seed, shift):
    distances, *sides = problem(seed)
    score = MeanAveragePrecision()(distances + shift, *sides)
    assert score.item() == pytest.approx(sklearn_map(distances, *sides))


@pytest.mark.parametrize("k", [1, 4])
def test_metrics_match_the_evaluator(k):
    train = reference.labelled_sequences(0)
    test = reference.labelled_sequences(1, classes=("a", "b", "unseen"))
    data = rv.SequenceDataModule(train=train, test=test)
    data.setup()
    gallery, queries = data.split("gallery"), data.split("test")
    distances = reference.table(lambda x, y: reference.dtw(x, y)[0], test[0], train[0])
    block = distances, queries.labels, gallery.labels
    scores = {"accuracy": KNNAccuracy(k)(*block), "map": MeanAveragePrecision()(*block)}
    report = evaluate(lambda xs: xs, rv.DTW(), gallery, queries, k)
    assert report.scores() == pytest.approx({name: s.item() for name, s in scores.items()})


def test_a_tied_vote_goes_to_the_nearest_member():
    distances, gallery = [[4.0, 2, 1, 3, 0]], [0, 0, 7, 7, 3]
    assert [KNNAccuracy(5)(distances, [label], gallery) for label in (0, 3, 7)] == [0, 0, 1]


def test_equal_distances_rank_in_the_order_of_the_gallery():
    distances, gallery = torch.ones(1, 40), [1] + [0] * 38 + [1]
    assert KNNAccuracy()(distances, [1], gallery) == 1
    assert MeanAveragePrecision()(distances, [1], gallery).item() == pytest.approx((1 + 2 / 40) / 2)


def test_an_absent_class_is_wrong_for_accuracy_and_left_out_of_map():
    block = [[1.0, 2.0], [1.0, 2.0]], [0, 9], [0, 1]
    assert (KNNAccuracy()(*block), MeanAveragePrecision()(*block)) == (0.5, 1)
    assert MeanAveragePrecision()([[1.0, 2.0]], [9], [0, 1]) == 0


@pytest.mark.parametrize("size", [1, 5, 23])
@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_collection_gives_the_same_scores_for_any_block_size(size, call):
    distances, labels, gallery = problem(0, classes=2)
    # A perfect first query makes all states equal, which must not merge the metrics.
    distances[0] += 5 * (gallery != labels[0])
    metrics = MetricCollection(
        {"1": KNNAccuracy(), "5": KNNAccuracy(5), "map": MeanAveragePrecision()}
    ).clone()
    expected = {str(k): sklearn_accuracy(distances, labels, gallery, k) for k in (1, 5)}
    expected["map"] = sklearn_map(distances, labels, gallery)
    assert len(set(expected.values())) == 3
    for start in range(0, len(labels), size):
        rows = slice(start, start + size)
        getattr(metrics, call)(distances[rows], labels[rows], gallery)
    assert {name: s.item() for name, s in metrics.compute().items()} == pytest.approx(expected)


@pytest.mark.parametrize("metric", [KNNAccuracy, MeanAveragePrecision])
def test_half_precision_distances_with_gradients(metric):
    distances, *sides = problem(0)
    half = torch.tensor(distances, dtype=torch.bfloat16, requires_grad=True)
    assert metric()(half, *sides) == metric()(half.float(), *sides)


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (([[1.0], [2.0]], [0], [0, 1]), r"Pass \(queries, gallery\)"),
        (([[np.nan, 1]], [0], [0, 1]), "holds NaN"),
        (([[1.0, 2]], ["a"], ["a", "b"]), "must be numbers"),
        (([[1.0]], [0], [0]), "k is 2, but the gallery has 1"),
    ],
)
def test_mistakes_are_named(block, message):
    with pytest.raises(ValueError, match=message):
        KNNAccuracy(2).update(*block)
