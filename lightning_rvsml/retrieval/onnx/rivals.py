"""The log odds of the enrolled classes and the negatives, in a graph."""

import torch

from lightning_rvsml.retrieval.extension import LIKENESS, LIKENESS_FLOOR, OWN_SCORE, Extension
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.onnx.searches import Query, by_class, weighted
from lightning_rvsml.retrieval.rivals import NEARNESS, NOVELTY_SHARE, Rivals, shares
from lightning_rvsml.retrieval.search import GallerySearch


def rival_logits(rivals: Rivals, query: Query) -> Value:
    """Compute what `Rivals.logits` does."""
    terms = [_learned(one, query) * rivals.weights[p] for p, one in rivals.extensions.items()]
    if rivals.aligning_weights:
        terms.append(_margins(rivals, query) * NEARNESS)
    return sum(terms[1:], terms[0]).take(torch.arange(-rivals.count, 0)) + rivals.biases


def novelty_factor(rivals: Rivals, logits: Value) -> Value:
    """Compute what `Rivals.novelty_factors` does."""
    enrolled = logits.take([0]) * 0.0
    if rivals.classes:
        enrolled = logits.take(torch.arange(len(rivals.classes))).reduce("Max", 0).apply("Relu")
    shift = enrolled * (0.0 if rivals.alone else -1.0)
    if rivals.has_negatives:
        lead = logits.take([-1]) - enrolled  # Softplus would not take float64
        shift = (
            shift
            + lead.apply("Relu")
            + ((lead.apply("Abs") * -1.0).apply("Exp") + 1.0).apply("Log")
        )
    return (shift * NOVELTY_SHARE).apply("Exp")


def _learned(extension: Extension, query: Query) -> Value:
    found, (count, trained) = query.encoded(extension.extended).reshape(-1), extension.centers.shape
    scores = found.take(torch.arange(trained))
    logits = (
        found.take(trained + torch.arange(len(extension.biases))) * OWN_SCORE + extension.biases
    )
    if not count:
        return logits
    to_trained = query.graph.constant(torch.ones(1))
    if len(extension.trained):
        highest = scores.take(extension.trained).reduce("Max", 0)
        to_trained = (scores.reduce("SumSquare", 0) + 1.0 - highest * 2.0).apply("Relu")
    to_new = (scores - extension.centers).reduce("SumSquare", 1, keep=False)
    likeness = ((to_trained + LIKENESS_FLOOR) / (to_new + LIKENESS_FLOOR)).apply("Log")
    likeness = likeness * LIKENESS
    if extension.direction_weight:
        centered = scores - scores.reduce("Mean", 0)
        direction = centered / (centered.reduce("SumSquare", 0) + 1e-24).apply("Sqrt")
        cosines = (direction * extension.directions).reduce("Sum", 1, keep=False)
        apart = (cosines * -2.0 + (2 + LIKENESS_FLOOR)).apply("Log")
        likeness = likeness + (apart.reduce("Min", 0) - apart) * extension.direction_weight
    return logits + likeness.apply("Pad", [0, len(extension.biases) - count])


def _margins(rivals: Rivals, query: Query) -> Value:
    def fused(search: GallerySearch) -> Value:
        parts = [part for part in search.parts if not part.view.is_closed_form]
        return weighted([query.to_gallery(one).ranking for one in parts], rivals.aligning_weights)

    graph, trained, examples = query.graph, rivals.searched.trained.transfer, rivals.searched.rivals
    logs, labels = fused(trained), graph.constant(trained.gallery.labels)
    nearest = labels.take(logs.apply("ArgMin"))
    counts = shares(trained.gallery.labels.bincount()[:, None], examples.gallery.labels.bincount())
    own = labels.apply("Equal", nearest).where(logs, torch.inf)
    closest, counted = (
        graph.smallest(own, int(counts.max()))[0],
        graph.constant(counts).take(nearest),
    )
    to_trained = closest.apply("CumSum", 0).take(counted - 1) / counted.cast()
    return to_trained.reshape(-1) - by_class(fused(examples), examples.gallery.labels)
