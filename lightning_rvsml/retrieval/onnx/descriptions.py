"""The log odds of the classes that were enrolled by description, in a graph."""

from lightning_rvsml.retrieval.comparison import sums_frames
from lightning_rvsml.retrieval.described_rivals import (
    FIT,
    FULL_FIT,
    NO_FIT,
    SHARPNESS,
    TINY,
    DescribedRivals,
)
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.onnx.measures import distances
from lightning_rvsml.retrieval.onnx.searches import Query


def described_outputs(rivals: DescribedRivals, query: Query, novelty: Value) -> tuple[Value, Value]:
    """Compute what `DescribedRivals.logits` and `DescribedRivals.novelty` do."""
    closeness, encoded = rivals.closeness, query.encoded(rivals.embedder)
    found = distances(closeness.measure, encoded, closeness.sequences, gallery_as_rows=False)
    if sums_frames(closeness.measure):
        found = found / encoded.length().cast()
    trained = found.take(list(range(closeness.count, len(closeness.sequences))))
    own = found.take(list(range(closeness.count)))
    scores = (trained.reduce("Mean", 0) - own - closeness.means) / closeness.spreads
    logs = (novelty + TINY).apply("Log")
    logits = (logs + scores * FIT + rivals.bias) * SHARPNESS
    misfit = (own.take(logits.apply("ArgMax")) - closeness.near) / closeness.gap
    explained = ((misfit - NO_FIT) / (FULL_FIT - NO_FIT)).apply("Relu").apply("Min", 1.0)
    explained = explained * (logits.reduce("Max", 0) > 0.0).cast()
    return logits, novelty * (explained * (logs - rivals.median).apply("Relu") * -1.0).apply("Exp")
