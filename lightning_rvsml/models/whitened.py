"""A closed form for frames that already tell much, such as a pretrained network's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.whitening import Whitening
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.calibration import ConfidenceScale, Evidence, fit_scale
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.retrieval.comparison import query_blocks
from lightning_rvsml.retrieval.search import EncodedGallery
from lightning_rvsml.retrieval.views import FusedView, View
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.left_out import units_per_class
from lightning_rvsml.training.objectives.within_class import Whitenings, whitenings
from lightning_rvsml.training.virtual.base import Targets

_FOLDS, _MOST_QUERIES, _MOST_SEARCHED = 4, 150, 4000  # the last two in each fold


class WhitenedDistance(SequenceModel):
    """Nearest neighbours on frames in which what varies within a class is played down.

    It aligns sequences of one class, and whitens the covariance of their differences. That also
    suits classes that are enrolled later. With one example of each class, or if cross-validation
    shows no gain, it only whitens the main components. The fit takes no epochs.

    Args:
        measure: How sequences are compared. Distances are divided by the sum of the lengths.
        dimension: The most values in an encoded frame.
        shorten_to: Average pairs of adjacent frames, as often as it takes to bring the median
            training sequence down to this length.
        k: How many neighbours vote on a label.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
    """

    refits, fits_quickly, learns = True, True, False
    transient = (*SequenceModel.transient, "_scale")
    _scale: ConfidenceScale | None = None

    def __init__(
        self,
        *,
        measure: Measure = DTW(),
        dimension: int = 96,
        shorten_to: int = 32,
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            measure=measure, normalize="standardize", k=k, class_weight=class_weight, front=front
        )
        check_count("dimension", dimension)
        check_count("shorten_to", shorten_to)
        self.dimension, self.shorten_to = dimension, shorten_to
        self.embedder = Embedder(Whitening(dimension, shorten_to))
        self._without_gradients()
        self._record_settings()

    def configure_views(self) -> list[View]:
        learned = self.calibration.trained is not None
        return [FusedView(self.embedder, self.measure, memorizes=learned)]

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> None:
        def solved(train: SequenceSet) -> Whitenings:
            return whitenings(train, self.embedder.normalize, self.dimension, data.seed)

        whole, errors_saved, samples = solved(data.split), 0, []
        for fold in () if whole.learned is None else _folds(data.split, data.seed):
            maps = solved(fold.learned)
            before, sample = self._tried(maps.unlearned, fold)
            if maps.learned is not None:
                after, sample = self._tried(maps.learned, fold)
                errors_saved += before - after
            samples.append(sample)
        self._scale = fit_scale(samples) if errors_saved >= 0 else None
        weight = whole.unlearned if whole.learned is None or self._scale is None else whole.learned
        self.embedder.encoder.get_buffer("weight").copy_(weight)

    def _tried(self, weight: Tensor, fold: "_Fold") -> tuple[int, Tensor]:
        """Count the errors of a map on a fold's queries, and give their rows for `fit_scale`."""
        encoder, searched = self.embedder.encoder, fold.searched
        assert isinstance(encoder, Whitening)
        view = FusedView(self.embedder.with_encoder(encoder.with_weight(weight)), self.measure)
        gallery, classes = EncodedGallery(view, searched), len(searched.classes)
        errors, rows = 0, []
        for batch in query_blocks(fold.queries.sequences(), len(searched)):
            labels = fold.queries.labels[batch.indices]
            hidden = None if fold.hidden is None else fold.hidden[batch.indices]
            by_class = gallery.compare(batch).by_class(searched.labels, classes, hidden)
            evidence = Evidence.of(by_class, classes)
            errors += int((evidence.margins.argmin(1) != labels).sum())
            rows.append(evidence.sample(labels))
        return errors, torch.cat(rows)

    def _start_gallery(self, data: TrainingData) -> None:
        super()._start_gallery(data)
        self.calibration = replace(self.calibration, trained=self._scale)


@dataclass(frozen=True)
class _Fold:
    learned: SequenceSet
    queries: SequenceSet
    searched: SequenceSet
    hidden: Tensor | None = None  # marks the (queries, searched) that belong together


def _folds(train: SequenceSet, seed: int) -> Iterator[_Fold]:
    """Hold out groups. If each class has only a few, that would cost the map most of its pairs.

    Whole classes are then held out from the map, and their members search the other groups.
    """
    units, labels = torch.from_numpy(train.units()), train.labels.unique(return_inverse=True)[1]
    spread = units_per_class(labels, units)
    few = 2 <= spread.median() <= _FOLDS <= len(spread) and len(train) <= _MOST_SEARCHED
    if not few:
        for rest, held in train.folds(min(_FOLDS, len(train)), seed):
            yield _Fold(rest, held.thinned(_MOST_QUERIES, 0), rest.thinned(_MOST_SEARCHED, 0))
        return
    for fold in range(_FOLDS):
        own = (labels % _FOLDS == fold).numpy()
        yield _Fold(train.subset(~own), train.subset(own), train, units[own, None] == units)
