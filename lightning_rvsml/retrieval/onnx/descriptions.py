"""The log odds of the classes that were enrolled by description, in a graph."""

from lightning_rvsml.retrieval.comparison import sums_frames
from lightning_rvsml.retrieval.described_rivals import (
    FIT,
    MEMBERS_DEVIATION,
    MEMBERS_MEAN,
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
    leads = trained.reduce("Mean", 0) - found.take(list(range(closeness.count)))
    scores = (leads - closeness.means) / closeness.spreads
    logits = ((novelty + TINY).apply("Log") + scores * FIT + rivals.bias) * SHARPNESS
    misfit = (scores.reduce("Max", 0) - MEMBERS_MEAN) / -MEMBERS_DEVIATION
    own = (misfit * rivals.deviation + rivals.median).apply("Exp")
    own = own.apply("Max", novelty * rivals.least_factor).apply("Min", novelty)
    return logits, (logits.reduce("Max", 0) > 0.0).where(own, novelty)
