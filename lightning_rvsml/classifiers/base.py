"""What the classifiers share: the RVSML model in front, and deciding by class scores."""

from copy import copy
from typing import Any

from torch import nn
from torch.nn import functional

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.workarounds import hide_validation
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.loading import own_model
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.fit import device_settings, fit_alone
from lightning_rvsml.training.fit_state import FitState
from lightning_rvsml.training.virtual.base import Targets, unit_targets


class Classifier(SequenceModel):
    """Encodes a sequence as one frame of class scores.

    Each class has a unit vector for its virtual sequence, so the nearest is the highest score.
    MAP ranks the training sequences by the distance between scores.
    """

    def __init__(
        self,
        encoder: Encoder,
        *,
        rvsml: SequenceModel | None,
        rvsml_epochs: int | None,
        l2_normalize: bool,
        normalize: Normalization,
        keep_gallery: bool,
        class_weight: ClassWeight,
        front: Steps,
    ) -> None:
        super().__init__(
            measure=DTW(), normalize=normalize, k=1, class_weight=class_weight, front=front
        )
        if rvsml_epochs is not None:
            check_count("rvsml_epochs", rvsml_epochs)
        if rvsml is not None:
            rvsml = own_model(rvsml, name="rvsml", example="LinearRVSML()")
            if rvsml.front:
                raise InputError("The model rvsml may have no front. Give that to the classifier.")
        self.rvsml, self.rvsml_epochs, self.l2_normalize = rvsml, rvsml_epochs, l2_normalize
        self.keep_gallery, self.can_hold_out = keep_gallery, rvsml is None
        steps: list[nn.Module] = [] if rvsml is None else [_Frozen(rvsml.embedder)]
        self.embedder = Embedder(encoder, steps + [_UnitLength()] * l2_normalize)

    def display_name(self) -> str:
        front = "" if self.rvsml is None else f" on {self.rvsml.display_name()}"
        return type(self).__name__ + front

    def configure_targets(self, data: TrainingData) -> Targets:
        return unit_targets(data)

    def start_fit(self, data: TrainingData, *, fresh: bool) -> FitState:
        if self.rvsml is not None:
            self._fit_and_freeze(self.rvsml, data)
        fit = super().start_fit(data, fresh=fresh)
        # Only to avoid Lightning's warning: the front always runs `rvsml` in eval mode.
        for part in self.modules():
            part.training = True
        return fit

    def _fit_and_freeze(self, rvsml: SequenceModel, data: TrainingData) -> None:
        """Make `rvsml` a fixed front step, which keeps no second copy of the training set."""
        if rvsml.schema is None:
            self._fit_alone(rvsml, data)
        names = data.datamodule.feature_names
        rvsml.fitted_schema().check_features(data.split.source, "train", names)
        rvsml.gallery, rvsml.keep_gallery = rvsml.gallery.without_sequences(), False
        rvsml.freeze()
        self._record_settings()

    def _fit_alone(self, rvsml: SequenceModel, data: TrainingData) -> None:
        trainer, own = self.trainer, copy(data.datamodule)
        if trainer.world_size > 1:
            raise InputError(
                "An unfitted rvsml model is fitted on one device. Use one (--trainer.devices 1), "
                "or fit that model first and pass rvsml=lightning_rvsml.load(...)."
            )
        own.batch_size = None  # the user's batch size is meant for the classifier
        hide_validation(own, False)
        fit_alone(
            rvsml,
            own,
            **device_settings(trainer.strategy.root_device),
            max_epochs=self.rvsml_epochs,
            limit_val_batches=0,
            enable_progress_bar=trainer.progress_bar_callback is not None,
        )
        rvsml.trainer = trainer

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        inner = f"{prefix}rvsml."
        entries = {
            key.removeprefix(inner): t for key, t in state_dict.items() if key.startswith(inner)
        }
        if self.rvsml is not None and entries:  # first, since our layers take their size from it
            self.rvsml.load_state_dict(entries)
        super()._restore(fitted, state_dict, prefix)


class _Frozen(nn.Module):
    """A front step that applies another model's embedder, whose weights stay that model's."""

    def __init__(self, embedder: Embedder) -> None:
        super().__init__()
        self._embedders = (embedder,)  # in a tuple, so that it is not registered as a child

    def forward(self, sequences: Sequences) -> Sequences:
        encoded = self._embedders[0].evaluated(sequences)
        return encoded.to(sequences.frames.device).to(sequences.frames.dtype)


class _UnitLength(nn.Module):
    def forward(self, sequences: Sequences) -> Sequences:
        return sequences.with_frames(functional.normalize(sequences.frames))
