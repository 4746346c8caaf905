"""Finds events in continuous recordings, as a chain of virtual sequences. Not in the paper."""

import math
import statistics
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count, check_number, warn
from lightning_rvsml.core.events import Span, Times, border_times
from lightning_rvsml.core.labels import Label, label_array, sorted_classes, warn_of_lookalikes
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import holds_tensors
from lightning_rvsml.core.timing import Piece
from lightning_rvsml.data.queries import read_recording
from lightning_rvsml.data.resampling import pieces_of
from lightning_rvsml.data.streams import WINDOWS_PER_EPOCH, StreamDataModule
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.model import HasEncoder, Model
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.streams.encoder import StreamEncoder
from lightning_rvsml.streams.plot import segments
from lightning_rvsml.streams.scoring import StreamEvaluation, StreamScoring, numbered
from lightning_rvsml.streams.segmenter import Event, OnlineSegmenter, Segmenter
from lightning_rvsml.streams.windows import WindowLoss
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.loaders import own_data
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.settings import own_encoder
from lightning_rvsml.training.virtual.base import Targets

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WINDOWS_PER_BATCH = 16
_LONGEST_RATIO = 2.5  # of the length that sets the stride, to that of the briefest class
_FEWEST_EPOCHS, _MOST_EPOCHS = 30, 200  # in between, the square root of the events


class StreamRVSML(HasEncoder, Model):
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

    continuous = True
    encoder: StreamEncoder
    last_evaluation: StreamEvaluation | None
    transient = (*Model.transient, "_loss")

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
        super().__init__(normalize=normalize)
        check_count("stages", stages)
        check_number("price", price, allow_zero=True)
        copy = own_encoder(encoder)
        if not isinstance(copy, StreamEncoder):
            raise InputError(f"encoder must be a StreamEncoder, not {type(copy).__name__}.")
        self.embedder, self.stages, self.price = Embedder(copy), stages, price
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        self._record_settings()

    def segment(self, stream: Any, *, times: Any = None) -> Any:
        """Find the events of one recording, as a DataFrame of start, stop, label and score.

        `stream` is (frames, features), or a DataFrame. Start and the exclusive stop are in `times`,
        one for each frame; else in the DataFrame's own time; else they count frames from 0. The
        score is the mean probability of the class over the event. A recording with times is
        resampled to the training step, and no event spans a long gap in them.
        """
        import pandas as pd

        segmenter = self._segmenter()
        frames, own = read_recording(segmenter.schema, stream, "stream")
        if times is not None:
            own = pd.Index(times)
            if len(own) != len(frames):
                raise InputError(f"times must have one value for each of {len(frames):,} frames.")
        if own is not None and (own.dtype.kind not in "iufmM" or not own.is_monotonic_increasing):
            raise InputError("times must be numbers, dates or durations, in ascending order.")
        found, starts, stops = list[Event](), list[Any](), list[Any]()
        for piece in self._pieces(frames, own, "stream"):
            events = segmenter.events(_frames_of(piece, frames))
            borders = piece.raw_borders(np.array([one[:2] for one in events], int).reshape(-1, 2))
            for column, values in zip((starts, stops), borders.T, strict=True):
                # By the piece's own times, or its last event would reach across the gap.
                stamps = None if own is None else own[piece.first : piece.stop]
                column.append(pd.Series(values if own is None else border_times(stamps, values)))
            found += events
        start, stop = (pd.concat(column, ignore_index=True) for column in (starts, stops))
        labels, scores = label_array([e.label for e in found]), np.array([e.score for e in found])
        return pd.DataFrame({"start": start, "stop": stop, "label": labels, "score": scores})

    def segment_online(self, delay: int) -> OnlineSegmenter:
        """Make an object to `push` chunks to. Events come within `delay` frames of their stops."""
        return OnlineSegmenter(self._segmenter(), delay)

    def find(self, query: Any, stream: Any, k: int = 1) -> tuple[Any, Any, Any]:
        """Match as `DTW.find` does, in the learned space. Starts and stops count raw frames."""
        segmenter, step = self._segmenter(), self.encoder.step
        short, times = read_recording(segmenter.schema, query, "query")
        parts = [_frames_of(piece, short) for piece in self._pieces(short, times, "query")]
        points = torch.from_numpy(segmenter.root_chances(torch.cat(parts)))
        long, times = read_recording(segmenter.schema, stream, "stream")
        matches = []
        for piece in self._pieces(long, times, "stream"):
            frames = _frames_of(piece, long)
            along = torch.from_numpy(segmenter.root_chances(frames))
            distances, *steps = DTW().find(points, along, k)
            borders = (torch.stack(steps) * step).clamp_max(len(frames)).numpy()
            matches.append((distances, *torch.from_numpy(piece.first + piece.raw_borders(borders))))
        columns = [torch.cat(column) for column in zip(*matches, strict=True)]
        found = [column[columns[0].argsort(stable=True)[:k]] for column in columns]
        tensors = holds_tensors(query) or holds_tensors(stream)
        results: Any = tuple(one.to(long.device) if tensors else one.numpy() for one in found)
        return results

    def figures(self, examples: SequenceSet | None, *, ids: bool = True) -> dict[str, "Figure"]:
        if (evaluation := self.last_evaluation) is None:
            return {}
        recordings = evaluation.queries
        i = recordings.typical(torch.arange(len(recordings)))
        frames, name = recordings[i].sequences.frames.numpy(), int(recordings.rows[i])
        rows = {"True": evaluation.true[i], "Found": evaluation.found[i]}
        title = recordings.ids[i] if ids else name
        return {"segments": segments(frames, rows, evaluation.times[i], self.feature_names, title)}

    def configure_targets(self, data: TrainingData) -> Targets:
        return Targets(UnitBank(len(self._fit.schema.classes), self.stages), data.labels)

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> None:
        """Make the loss for `training_step`, whose batches only say where its windows lie."""
        events, step = _events_of(data), self.encoder.step
        if brief := [c for c, n in _median_lengths(events).items() if n < self.stages * step]:
            warn(
                f"Events of {brief} are mostly shorter than {self.stages} stages with a stride of "
                f"{step}, so they will be missed. Lower stages, or the stride."
            )
        events = [numbered(own, self.classes) for own in events]
        self._loss = WindowLoss(data.split, events, len(self.classes), self.stages, step)

    def configure_scoring(self, stage: str) -> StreamScoring:
        data = self._own_data("validate" if stage == "val" else stage)
        return StreamScoring(self._segmenter(), data, stage, workarounds.ranks_of(self.trainer))

    def preferred_batches(self, train: SequenceSet, planned: bool) -> tuple[int, bool]:
        return _WINDOWS_PER_BATCH, True

    def default_epochs(self, data: TrainingData) -> int:
        events = sum(map(len, _events_of(data)))
        return min(max(round(math.sqrt(events)), _FEWEST_EPOCHS), _MOST_EPOCHS)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        places = torch.tensor([int(one) for one in batch]) + torch.rand(len(batch)).double()
        loss = self._loss(self.embedder, places / WINDOWS_PER_EPOCH)
        return self._fit.logged(self, {"loss": loss}, len(batch))

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        """Give each recording's position, and the table of its events."""
        data, batch = self._own_data("predict"), batch.unrounded or batch
        times = data.times_of(data.predict_split())
        recordings = zip(batch.sequences, batch.indices.tolist(), strict=True)
        events = [self.segment(frames, times=times[i]) for frames, i in recordings]
        return {"indices": batch.indices, "events": events}

    def _inspect(self, data: TrainingData, previous: Schema | None) -> Schema:
        events = _events_of(data)
        if not any(events):
            raise InputError("The training recordings have no labelled frame. Label some events.")
        lengths = _median_lengths(events)
        warn_of_lookalikes(list(lengths))
        if previous is not None:
            previous.check_classes(list(lengths))
            return data.schema(previous)
        length = statistics.median(stop - start for own in events for start, stop, _ in own)
        length = int(min(length, _LONGEST_RATIO * min(lengths.values())))
        return replace(data.schema(None), classes=list(lengths), typical_length=length)

    def _segmenter(self) -> Segmenter:
        schema, encoder = self.fitted_schema(), self.encoder
        check_number("price", self.price, allow_zero=True)
        settings = self.stages, float(self.price), encoder.step, encoder.behind, encoder.ahead
        return Segmenter(self.embedder, schema, *settings)

    def _pieces(self, frames: Tensor, times: Times | None, name: str) -> list[Piece]:
        if times is None:
            return [Piece(0, len(frames))]
        return pieces_of(times, self.fitted_schema().step, name)

    def _own_data(self, stage: str) -> StreamDataModule:
        data = own_data(self.trainer, stage)
        if not isinstance(data, StreamDataModule):
            raise InputError("StreamRVSML needs the loaders of a StreamDataModule.")
        return data


def _frames_of(piece: Piece, frames: Tensor) -> Tensor:
    if piece.positions is None:
        return frames[piece.first : piece.stop]
    return torch.from_numpy(piece.frames_of(frames.numpy(force=True)))


def _events_of(data: TrainingData) -> list[list[Span]]:
    assert isinstance(data.datamodule, StreamDataModule)
    return data.datamodule.events_of(data.split)


def _median_lengths(events: list[list[Span]]) -> dict[Label, float]:
    """Give the median length of each class's events, in the order of the classes."""
    spans = [span for own in events for span in own]
    classes = sorted_classes(label for *_, label in spans)
    return {c: statistics.median(b - a for a, b, label in spans if label == c) for c in classes}
