"""Finds events in continuous recordings, as a chain of virtual sequences. Not in the paper."""

import math
import statistics
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count, check_number, warn
from lightning_rvsml.core.events import border_times
from lightning_rvsml.core.labels import label_array, sorted_classes, warn_of_lookalikes
from lightning_rvsml.core.sequences import Sequences, holds_tensors
from lightning_rvsml.data.streams import WINDOWS_PER_EPOCH, StreamDataModule
from lightning_rvsml.encoders.base import run_encoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.checkpoint.settings import own_encoder
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.streams.encoder import StreamEncoder
from lightning_rvsml.streams.scoring import StreamOutcome, StreamScoring, numbered
from lightning_rvsml.streams.segmenter import OnlineSegmenter, Segmenter, one_recording
from lightning_rvsml.streams.windows import WindowLoss
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.source import TrainingSource, own_data

_WINDOWS_PER_BATCH = 16
_LONGEST_RATIO = 2.5  # of the length that sets the stride, to that of the briefest class
_FEWEST_EPOCHS, _MOST_EPOCHS = 30, 200  # in between, the square root of the events


class StreamRVSML(SequenceModel):
    """Learns from a `StreamDataModule` what happened when.

    Each class has a virtual sequence of `stages` unit vectors, and the background has the origin.
    A recording is explained as the cheapest chain of them. Validation and tests log
    `frame_accuracy` and `segment_f1`, as fractions.

    Args:
        encoder: The network. The model trains a copy, `model.encoder`.
        stages: The parts that each event goes through in order. Each takes a step at least.
        price: What each event costs, in units of log-probability. A higher one gives fewer, and
            may be set after the fit.
        lr: AdamW's highest rate. It rises for a tenth of the steps and then falls to 0.
        weight_decay: AdamW's weight decay.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
    """

    continuous, keep_gallery = True, False
    encoder: StreamEncoder
    last_segments: StreamOutcome | None = None  # of the latest validation or test

    def __init__(
        self,
        *,
        encoder: StreamEncoder = StreamEncoder(),
        stages: int = 4,
        price: float = 6.0,
        lr: float = 5e-3,
        weight_decay: float = 0.05,
        normalize: Normalization = "standardize",
    ) -> None:
        super().__init__(measure=DTW(), normalize=normalize, k=1)
        check_count("stages", stages)
        check_number("price", price, allow_zero=True)
        if not isinstance(copy := own_encoder(encoder), StreamEncoder):
            raise InputError(f"encoder must be a StreamEncoder, not {type(copy).__name__}.")
        self.encoder, self.stages, self.price = copy, stages, price
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        self._record_settings()

    def segment(self, stream: Any, *, times: Any = None) -> Any:
        """The events of one recording, as a DataFrame of start, stop, label and score.

        `stream` is (frames, features), or a DataFrame. Start and the exclusive stop are in `times`,
        one for each frame; else in the DataFrame's own time; else they count frames from 0. The
        score is the mean probability of the class over the event.
        """
        import pandas as pd

        segmenter = self._segmenter()
        frames, own = one_recording(segmenter.state, stream, "stream")
        if times is not None and len(own := pd.Index(times)) != len(frames):
            raise InputError(f"times must have one value for each of {len(frames):,} frames.")
        if own is not None and (own.dtype.kind not in "iufmM" or not own.is_monotonic_increasing):
            raise InputError("times must be numbers, dates or durations, in ascending order.")
        starts, stops, labels, scores = (
            list(zip(*segmenter.events(frames), strict=True)) or [()] * 4
        )
        table = {"start": np.array(starts, int), "stop": np.array(stops, int)}
        if own is not None:
            table = {name: border_times(own, borders) for name, borders in table.items()}
        return pd.DataFrame(table | {"label": label_array(labels), "score": np.array(scores)})

    def segment_online(self, delay: int) -> OnlineSegmenter:
        """Something to `push` chunks to. It gives each event within `delay` frames of its stop."""
        return OnlineSegmenter(self._segmenter(), delay)

    def find(self, query: Any, stream: Any, k: int = 1) -> tuple[Any, Any, Any]:
        """As `DTW.find`, in the learned space. Starts and stops count frames of the stream."""
        segmenter, step = self._segmenter(), self.encoder.step
        given = {"query": query, "stream": stream}
        short, long = (one_recording(segmenter.state, x, name)[0] for name, x in given.items())
        points, along = (torch.from_numpy(segmenter.root_chances(x)) for x in (short, long))
        distances, starts, stops = DTW().find(points, along, k)
        found = distances, starts * step, (stops * step).clamp_max(len(long))
        tensors = holds_tensors(query) or holds_tensors(stream)
        results: Any = tuple(one.to(long.device) if tensors else one.numpy() for one in found)
        return results

    def _labels_no_sequences(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError(
            "A stream model has no gallery and labels no whole sequences. Use its segment, "
            "segment_online or find."
        )

    predict = predict_proba = novelty = nearest = enroll = forget = _labels_no_sequences

    def display_name(self) -> str:
        return type(self).__name__

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        places = torch.tensor([int(one) for one in batch]) + torch.rand(len(batch)).double()
        loss = self._loss(self.as_predictor().embedder, places / WINDOWS_PER_EPOCH)
        return self._current_fit().logged(self, {"loss": loss}, len(batch))

    def on_test_epoch_start(self) -> None:
        self._start_scoring("test")

    def on_test_epoch_end(self) -> None:
        self._finish_scoring("test")

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        """Each recording's position, and the table of its events."""
        data, batch = self._own_data("predict"), batch.unrounded or batch
        times = data.times_of(data.predict_split())
        recordings = zip(batch.sequences, batch.indices.tolist(), strict=True)
        events = [self.segment(frames, times=times[i]) for frames, i in recordings]
        return {"indices": batch.indices, "events": events}

    def _start_fit(self, source: TrainingSource) -> Fit:
        assert isinstance(source.data, StreamDataModule)
        events, previous = source.data.events_of(source.train), self.fitted_state
        if not (spans := [span for own in events for span in own]):
            raise InputError("The training recordings have no labelled frame. Label some events.")
        warn_of_lookalikes(classes := sorted_classes(label for *_, label in spans))
        lengths = {c: statistics.median(b - a for a, b, x in spans if x == c) for c in classes}
        if previous is None or self._untrained:
            state = source.inspect(None, 1, learns=False)
            length = statistics.median(stop - start for start, stop, _ in spans)
            length = int(min(length, _LONGEST_RATIO * min(lengths.values())))
            bank = UnitBank(len(classes), self.stages)
            state = replace(
                state.without_gallery(), classes=classes, typical_length=length, bank=bank
            )
            self._set_state(
                state, source.normalizer(self.normalize, self._incoming, state.usual_range)
            )
        else:
            previous.check_classes(classes)
            previous.check_split(source.train, "train", source.data.feature_names)
            state = previous
        if brief := [c for c in classes if lengths[c] < self.stages * self.encoder.step]:
            warn(
                f"Events of {brief} are mostly shorter than {self.stages} stages with a stride of "
                f"{self.encoder.step}, so they will be missed. Lower stages, or the stride."
            )
        events = [numbered(own, classes) for own in events]
        self._loss = WindowLoss(source.train, events, len(classes), self.stages, self.encoder.step)
        epochs = min(max(round(math.sqrt(len(spans))), _FEWEST_EPOCHS), _MOST_EPOCHS)
        return Fit(state, source.training_data(state, self.normalizer), epochs=epochs)

    def _create_layers(self, state: FittedState) -> None:
        self.encoder.typical_length = state.typical_length
        self.encoder.build(state.features, len(state.classes) * self.stages)

    def _embed(self, normalized: Sequences) -> Sequences:
        return run_encoder(self.encoder, normalized)

    def _preferred_batches(self, sequences: int) -> tuple[int, bool]:
        return _WINDOWS_PER_BATCH, True

    def _default_epochs(self, source: TrainingSource) -> int:
        return self._current_fit().epochs

    def _segmenter(self) -> Segmenter:
        predictor, encoder = self.as_predictor(), self.encoder
        check_number("price", self.price, allow_zero=True)
        settings = self.stages, float(self.price), encoder.step, encoder.behind, encoder.ahead
        return Segmenter(predictor.embedder, predictor.state, *settings)

    def _own_data(self, stage: str) -> StreamDataModule:
        if not isinstance(data := own_data(self.trainer, stage), StreamDataModule):
            raise InputError("StreamRVSML needs the loaders of a StreamDataModule.")
        return data

    def _start_scoring(self, stage: str) -> None:
        data, ranks = (
            self._own_data("validate" if stage == "val" else stage),
            workarounds.ranks_of(self.trainer),
        )
        self._stream_scoring = StreamScoring(self._segmenter(), data, stage, ranks)

    def _score(self, batch: Any) -> None:
        self._stream_scoring.add(batch)

    def _finish_scoring(self, stage: str) -> None:
        self.last_segments = self._stream_scoring.outcome()
        scores = self.last_segments.scores().items()
        workarounds.log_shared(self, {f"{stage}/{name}": value for name, value in scores})
