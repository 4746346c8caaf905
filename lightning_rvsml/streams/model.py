"""Finds events in continuous recordings, as a chain of virtual sequences. Not in the paper."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_rvsml.core.errors import InputError, check_choice, check_count, check_number, warn
from lightning_rvsml.core.front import Front
from lightning_rvsml.core.labels import Label, warn_of_lookalikes
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.streams import WINDOWS_PER_EPOCH, StreamDataModule
from lightning_rvsml.encoders.embedder import Embedder, check_encoded
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.model import HasEncoder, Model
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.streams import plot, whole
from lightning_rvsml.streams.alarms import frames_per_hour
from lightning_rvsml.streams.background import price_on
from lightning_rvsml.streams.discriminant import Moments
from lightning_rvsml.streams.encoder import StreamEncoder
from lightning_rvsml.streams.examples import named, read_background, read_clips
from lightning_rvsml.streams.export import export
from lightning_rvsml.streams.hearing import Hearing, hearing_of
from lightning_rvsml.streams.material import median_lengths, typical_length
from lightning_rvsml.streams.online import OnlineSegmenter
from lightning_rvsml.streams.repertoire import Repertoire
from lightning_rvsml.streams.scoring import StreamEvaluation, StreamScoring
from lightning_rvsml.streams.segmenter import Segmenter
from lightning_rvsml.streams.states import state_logits
from lightning_rvsml.streams.training_data import StreamData
from lightning_rvsml.streams.windows import WINDOWS_PER_BATCH
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.loaders import own_data, schema_for_files
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.settings import own_encoder
from lightning_rvsml.training.virtual.base import Targets

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_EPOCHS, _MOST_EPOCHS = 30, 200  # in between, the square root of the events
_SOUNDS_PER_EPOCH = 15  # spliced events of sound, each of which is changed in its own way
_BATCHES_FOR_MOMENTS = 24


class StreamRVSML(HasEncoder, Model):
    """Learns from a `StreamDataModule` what happened when.

    Each class has a virtual sequence of `stages` unit vectors, and the background has the origin.
    A recording is explained as the cheapest chain of them. Validation and tests log
    `frame_accuracy` and `segment_f1`, as fractions.

    Args:
        encoder: The network. The model trains a copy, `model.encoder`.
        stages: The parts that each event goes through in order. Each takes a step at least.
        price: What an event of 12 steps costs, in units of log-probability; classes of longer
            events cost more. A higher one gives fewer, and may be set after the fit.
        false_alarms_per_hour: Raise the price until background that the model has not learned from
            gives no more. The fit holds some out, and the model keeps it.
        frame_rate: The frames in a second, where the training data has no times in seconds.
        lr: AdamW's highest rate. It rises for a tenth of the steps and then falls to 0.
        weight_decay: AdamW's weight decay.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        front: One step for sound: `[LogMel()]`, the default for audio files, or `[Pretrained()]`.
    """

    continuous = True
    encoder: StreamEncoder
    last_evaluation: StreamEvaluation | None
    transient = (*Model.transient, "_windows", "_cached")
    false_alarms_per_hour: float | None = None
    frame_rate: float | None = None
    _repertoire: Repertoire | None = None
    _cached: tuple[Any, Segmenter] | None = None
    _is_stale = False  # whether the weights have changed since the repertoire's moments

    def __init__(
        self,
        *,
        encoder: StreamEncoder = StreamEncoder(),
        stages: int = 4,
        price: float = 6.0,
        false_alarms_per_hour: float | None = None,
        frame_rate: float | None = None,
        lr: float = 5e-3,
        weight_decay: float = 0.05,
        normalize: Normalization = "standardize",
        front: Steps = None,
    ) -> None:
        super().__init__(normalize=normalize, front=front)
        check_count("stages", stages)
        hearing_of(self.front, None)
        copy = own_encoder(encoder)
        if not isinstance(copy, StreamEncoder):
            raise InputError(f"encoder must be a StreamEncoder, not {type(copy).__name__}.")
        self.embedder, self.stages, self.price = Embedder(copy), stages, price
        self.false_alarms_per_hour, self.frame_rate = false_alarms_per_hour, frame_rate
        self._check_prices()
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        self._record_settings()

    @property
    def classes(self) -> list[Label]:
        """The labels that it finds: those it was trained on and has not forgotten, and enrolled."""
        return self._kept().classes if self.schema else []

    @property
    def gallery(self) -> Gallery:
        """The enrolled clips, and as its negatives the background that sets the price."""
        return self._kept().gallery

    def segment(self, stream: Any, *, times: Any = None) -> Any:
        """Find the events of one recording, as a DataFrame of start, stop, label and score.

        `stream` is (frames, features), a DataFrame or an audio file. Start and the exclusive stop
        are in `times`, one for each frame; else in the DataFrame's own time, or in seconds for
        sound; else they count frames from 0. The score is the mean probability of the class over
        the event. A recording with times is resampled to the training step, and no event spans a
        long gap in them.
        """
        return whole.table_of(self.segmenter(), stream, times)

    def segment_online(self, delay: int | None = None) -> OnlineSegmenter:
        """Make an object to `push` chunks to. Events come within `delay` frames of their stops.

        For sound the frames are samples. By default it is about the length of a typical event.
        """
        return OnlineSegmenter(self.segmenter(), delay)

    def find(self, query: Any, stream: Any, k: int = 1) -> tuple[Any, Any, Any]:
        """Match as `DTW.find` does, in the learned space. Starts and stops count raw frames."""
        return whole.matches_of(self.segmenter(priced=False), query, stream, k)

    def chosen_price(self) -> float:
        """Give the price in use: `price`, or the higher one that `false_alarms_per_hour` needs."""
        return self.segmenter().price

    def enroll(
        self,
        xs: Any,
        labels: Any = None,
        ids: Any = None,
        *,
        negative: bool = False,
        **options: Any,
    ) -> Self:
        """Add examples of new or known classes to the chain, in place and without training.

        Args:
            xs: Clips, or recordings with marked events: sequences, DataFrames, or a file or folder.
            labels: One for all, one for each clip, or one for each frame of each recording.
                DataFrames and files may bring their own.
            ids: A name for each event, for `forget`. By default those from files, or numbers. What
                the model already has is left out.
            negative: Take `xs` as background, from which `false_alarms_per_hour` finds the price.
                The network does not learn from it.
            **options: Reading options of `StreamDataModule`, such as `events`.
        """
        check_choice("negative", negative, (False, True))
        if negative and labels is not None:
            raise InputError("Negatives belong to no class. Give them no labels.")

        def change(kept: Repertoire) -> Repertoire:
            schema, hearing = schema_for_files(self), self._hearing()
            assert schema is not None
            if negative:
                found = read_background(schema, xs, hearing, options)
            else:
                found = read_clips(schema, xs, labels, options)
            found = named(found, kept.lacks(found, background=negative), xs, ids, kept.gallery.ids)
            if negative:
                return kept.with_background(found)
            return kept.with_clips(found, self.embedder, self.stages, hearing)

        return self._edit(change)

    def forget(self, ids: Any = None, labels: Any = None) -> Self:
        """Take out what was enrolled with these ids, and the classes with these labels.

        The events of a trained class then count as background. The weights stay as they are.
        """
        return self._edit(lambda kept: kept.without(ids, labels))

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        xs: Any = None,
        delay: int | None = None,
        quantize: bool = False,
    ) -> dict[str, float]:
        """Write an ONNX file that takes a chunk and a state, and gives `segment_online`'s events.

        Args:
            path: The file.
            xs: Recordings at the training step, on which it is checked; by default made-up ones.
            delay: As for `segment_online`.
            quantize: Store the networks' weights in 8 bits, by onnxruntime's dynamic quantisation.

        Returns:
            The `agreement` with `segment_online` as a segment F1, the number of `events` that
            `segment_online` found, the size in `bytes`, and the `frames_per_second` on one core.
        """
        return export(self.segmenter(), path, xs, delay, quantize=quantize)

    def segmenter(self, *, priced: bool = True) -> Segmenter:
        """Give what finds the events, without Lightning. `priced` heeds the false alarms."""
        if len(self.gallery.stored()):
            self._refresh()
        kept, wanted = self._kept(), self.false_alarms_per_hour if priced else None
        self._check_prices()
        key = kept, self.schema, self.embedder, self.price, wanted, self.frame_rate
        if (cached := self._cached) is not None and cached[0] == key:
            return cached[1]
        if not kept.classes:
            raise InputError("This model has forgotten all its classes. Enroll some first.")
        parts = kept.states(self.embedder, self.stages), self._hearing(), self.fitted_schema()
        found = Segmenter(
            *parts, kept.classes, kept.class_lengths(), self.stages, float(self.price)
        )
        if wanted is not None:
            price = price_on(kept.gallery.negatives, found, wanted, self.frame_rate)
            found = replace(found, price=price)
        self._cached = key, found
        return found

    def fitted_schema(self) -> Schema:
        schema = super().fitted_schema()
        hearing = hearing_of(self.front, schema.reading)
        return replace(schema, front=Front(hearing)) if hearing else schema

    def figures(self, examples: SequenceSet | None, *, ids: bool = True) -> dict[str, "Figure"]:
        if self.last_evaluation is None:
            return {}
        return plot.figures_of(self.last_evaluation, self.feature_names, ids=ids)

    # Lightning's hooks

    def through_front(self, data: TrainingData) -> StreamData:
        self._settle_front(data)
        self._check_prices()
        return StreamData.made_of(data, self.front, self.false_alarms_per_hour, self.frame_rate)

    def configure_targets(self, data: TrainingData) -> Targets:
        return Targets(UnitBank(len(self._fit.schema.classes), self.stages), data.labels)

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> None:
        """Make the windows for `training_step`, whose batches only say where they lie."""
        assert isinstance(data, StreamData)
        schema, step = self._fit.schema, self.encoder.step
        lengths = median_lengths(data.split.member_events())
        if brief := [label for label, length in lengths.items() if length < self.stages * step]:
            warn(
                f"Events of {brief} are mostly shorter than {self.stages} stages with a stride of "
                f"{step}, so they will be missed. Lower stages, or the stride."
            )
        self._windows = data.windows(schema.classes, self.stages, step)
        medians = list(lengths.values())
        kept = (
            self._kept().continued(medians)
            if self._fit.continues
            else Repertoire.of(schema, medians)
        )
        self._repertoire = kept if data.unlearned is None else kept.with_background(data.unlearned)

    def configure_scoring(self, stage: str, loader: int) -> StreamScoring:
        data = self._own_data("validate" if stage == "val" else stage)
        segmenter = self.segmenter(priced=self.trainer.state.fn != "fit")
        per_hour = frames_per_hour(
            segmenter.schema.takes_sound, segmenter.schema.step, self.frame_rate
        )
        return StreamScoring(segmenter, data, stage, workarounds.ranks_of(self.trainer), per_hour)

    def preferred_batches(self, train: SequenceSet, planned: bool) -> tuple[int, bool]:
        return WINDOWS_PER_BATCH, True

    def default_epochs(self, data: TrainingData) -> int:
        epochs = math.sqrt(sum(map(len, data.datamodule.split("train").member_events())))
        if data.front:
            epochs = max(epochs, sum(map(len, data.split.member_events())) / _SOUNDS_PER_EPOCH)
        return min(max(round(epochs), _FEWEST_EPOCHS), _MOST_EPOCHS)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        places = torch.tensor([int(one) for one in batch]) + torch.rand(len(batch)).double()
        windows, states = self._windows.draw(self.embedder, places / WINDOWS_PER_EPOCH)
        encoded = check_encoded(self.embedder.embed(windows), torch.arange(len(batch)))
        loss = cross_entropy(state_logits(encoded.frames), states, ignore_index=-1)
        self._is_stale, self._cached = True, None
        return self._fit.logged(self, {"loss": loss}, len(batch))

    def on_train_end(self) -> None:
        self._is_stale = True  # a callback may have put in averaged weights
        self._refresh()

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        """Give each recording's position, and the table of its events."""
        data, batch = self._own_data("predict"), batch.unrounded or batch
        times = data.predict_split().member_times()
        recordings = zip(batch.sequences, batch.indices.tolist(), strict=True)
        events = [self.segment(frames, times=times[i]) for frames, i in recordings]
        return {"indices": batch.indices, "events": events}

    def _inspect(self, data: TrainingData, previous: Schema | None) -> Schema:
        classes = list(median_lengths(events := data.split.member_events()))
        warn_of_lookalikes(classes)
        if previous is not None:
            previous.check_classes(classes)
            return data.schema(previous)
        return replace(data.schema(None), classes=classes, typical_length=typical_length(events))

    def _fitted(self) -> Fitted:
        assert self.schema is not None
        if not self._saves_gallery:  # a resumed fit makes all that again
            return Repertoire.of(self.schema, self._kept().lengths).fitted(self.schema, self.bank)
        self._refresh()
        return self._kept().fitted(self.schema, self.bank)

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        trainer = workarounds.attached_trainer(self)
        resumes = trainer is not None and trainer.state.fn == "fit" and not trainer.state.finished
        if not resumes or self._repertoire is None or fitted.gallery.is_edited:
            self._repertoire = Repertoire.restored(fitted)
        self._is_stale, self._cached = False, None
        super()._restore(fitted, state_dict, prefix)

    def _refresh(self) -> None:
        """Measure the moments for today's weights, while the training data is at hand."""
        if self._is_stale and "_windows" in vars(self):
            with seeded(0, gpu=False):
                moments = Moments.of(self._windows, self.embedder, _BATCHES_FOR_MOMENTS)
            parts = self.embedder, self.stages, self._hearing()
            self._repertoire, self._is_stale = self._kept().refreshed(moments, *parts), False

    def _kept(self) -> Repertoire:
        if self._repertoire is None:
            self._repertoire = Repertoire.of(self.fitted_schema())
        return self._repertoire

    def _edit(self, change: Callable[[Repertoire], Repertoire]) -> Self:
        with self._lock:
            self._refresh()
            self._repertoire, self.last_evaluation = change(self._kept()).edited(), None
        return self

    def _hearing(self) -> Hearing | None:
        return hearing_of(self.front, super().fitted_schema().reading)

    def _check_prices(self) -> None:
        check_number("price", self.price, allow_zero=True)
        for name in ("false_alarms_per_hour", "frame_rate"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))

    def _own_data(self, stage: str) -> StreamDataModule:
        data = own_data(self.trainer, stage)
        if not isinstance(data, StreamDataModule):
            raise InputError("StreamRVSML needs the loaders of a StreamDataModule.")
        return data
