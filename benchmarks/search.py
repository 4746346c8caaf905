"""Fast prediction on SAD, against aligning each query with the whole gallery.

python benchmarks/search.py --data DIR --ckpt_path MODEL     # from: rvsml run --config sad/temporal
"""

import argparse
import statistics
from dataclasses import replace

import numpy as np
import torch
from timing import best_of

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import SpokenArabicDigit
from lightning_rvsml.measures.index import smallest
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.predictor import SHORTLIST

K = 10


def throughput(model: SequenceModel, queries: rv.Sequences, truth: torch.Tensor) -> None:
    predictor, encoded = model.as_predictor(), model.encode(queries)
    encodings, labels = predictor.encodings(), predictor.gallery.stored().labels
    gallery, virtual = encodings.search.parts[0].index, encodings.virtual.index
    classes = encodings.virtual.labels
    searches = {
        "Brute force": lambda: smallest(gallery.distances(encoded), K)[1],
        "Exact, pruned": lambda: gallery.search(encoded, K)[1],
        "Shortlist": lambda: gallery.search(encoded, K, shortlist=SHORTLIST)[1],
    }
    timed = {name: best_of(2, search) for name, search in searches.items()}
    slowest, exact = timed["Brute force"]
    assert torch.equal(timed["Exact, pruned"][1], exact)
    print("| Search | Microseconds a query | Times faster | Accuracy | Recall of the top 10 |")
    for name, (seconds, found) in timed.items():
        recall = (found[:, :, None] == exact[:, None]).any(2).double().mean()
        accuracy = (labels[found[:, 0]] == truth).double().mean()
        print(
            f"| {name} | {1e6 * seconds / len(truth):.0f} | {slowest / seconds:.1f} | "
            f"{accuracy:.2%} | {recall:.1%} |"
        )
    seconds, found = best_of(3, lambda: virtual.search(encoded, 1)[1])
    accuracy = (classes[found[:, 0]] == truth).double().mean()
    print(
        f"| Virtual | {1e6 * seconds / len(truth):.1f} | "
        f"{slowest / seconds:.0f} | {accuracy:.2%} | |"
    )


def latency(model: SequenceModel, queries: rv.Sequences) -> None:
    """The median time of `predict` for one sequence, encoding included."""
    medians = []
    for search in ("exact", "shortlist", "virtual"):
        singles = [[x.numpy()] for x in queries[::22]]
        times = [best_of(1, lambda: model.predict(x, search=search))[0] for x in singles]  # noqa: B023
        medians.append(f"{1e3 * statistics.median(times):.1f}")
    print(f"| {len(model.train_ids):,} | {' | '.join(medians)} |")


def tenfold(gallery: SequenceSet) -> SequenceSet:
    """Ten noisy copies of each sequence."""
    copies = gallery.source[gallery.rows.repeat(10)]
    noise = 0.1 * copies.frames.std(0) * torch.randn(copies.frames.shape)
    rows = torch.arange(len(copies))
    noisy, labels = copies.with_frames(copies.frames + noise), gallery.labels.repeat(10)
    return SequenceSet(noisy, rows, labels, rows.tolist(), gallery.classes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder that holds SAD")
    parser.add_argument("--ckpt_path", required=True)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    data, model = SpokenArabicDigit(root=arguments.data), rv.load(arguments.ckpt_path)
    data.setup()
    test = data.splits["test"]
    np.testing.assert_equal(model.classes, data.classes)
    throughput(model, test.sequences(), test.labels)
    print("| Gallery | exact, ms | shortlist, ms | virtual, ms |")
    latency(model, test.sequences())
    model.gallery = replace(model.gallery, sequences=tenfold(model.gallery.stored()))
    latency(model, test.sequences())
