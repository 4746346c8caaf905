"""A distance that has learned nothing, so that it treats a gallery's sequences like new ones."""

from lightning_rvsml.core.outliers import usual_range_of
from lightning_rvsml.core.ranks import ALONE
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.encoders.timeline import shortened
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.views import View

_LONGEST = 128  # frames in a typical sequence


def unlearned_search(
    split: SequenceSet, measure: Measure = DTW(), longest: int = _LONGEST
) -> GallerySearch:
    """Search standardised frames, averaged until a typical sequence has at most `longest`."""
    normalizer = Normalizer(split.source.features, split.source.frames.dtype)
    chunks, typical = (b.sequences.frames for b in split.batches()), int(split.lengths.median())
    normalizer.fit("standardize", chunks, usual_range_of(split), split[0].sequences[0][0], ALONE)

    def encode(sequences: Sequences) -> Sequences:
        on_cpu = sequences.with_frames(sequences.frames.detach().cpu())
        return shortened(normalizer(on_cpu), typical, longest)

    return GallerySearch([View(Embedder.of(encode), measure)], split)
