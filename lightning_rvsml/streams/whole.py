"""The events and the matches in a whole recording, which may have times and gaps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.events import Times, border_times
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.labels import label_array
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequences import holds_tensors
from lightning_rvsml.core.timing import Piece
from lightning_rvsml.data.queries import read_recording
from lightning_rvsml.data.resampling import pieces_of
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.streams.segmenter import Scored, Segmenter


def table_of(segmenter: Segmenter, stream: Any, times: Any) -> Any:
    """Give the DataFrame of `StreamRVSML.segment`."""
    import pandas as pd

    frames, own = read_recording(segmenter.schema, stream, "stream", times)
    found, starts, stops = list[Scored](), list[Any](), list[Any]()
    for piece in _pieces(segmenter.schema, frames, own, "stream"):
        events = segmenter.events(_frames_of(piece, frames))
        borders = piece.raw_borders(np.array([one[:2] for one in events], int).reshape(-1, 2))
        borders = borders / SAMPLE_RATE if segmenter.hearing else borders
        for column, values in zip((starts, stops), borders.T, strict=True):
            # By the piece's own times, or its last event would reach across the gap.
            stamps = None if own is None else own[piece.first : piece.stop]
            column.append(pd.Series(values if own is None else border_times(stamps, values)))
        found += events
    start, stop = (pd.concat(column, ignore_index=True) for column in (starts, stops))
    labels, scores = label_array([one[2] for one in found]), np.array([one[3] for one in found])
    return pd.DataFrame({"start": start, "stop": stop, "label": labels, "score": scores})


def matches_of(segmenter: Segmenter, query: Any, stream: Any, k: int) -> tuple[Any, Any, Any]:
    """Give the distances, the starts and the stops of `StreamRVSML.find`."""
    schema = segmenter.schema
    short, times = read_recording(schema, query, "query")
    parts = [_frames_of(piece, short) for piece in _pieces(schema, short, times, "query")]
    points = torch.from_numpy(segmenter.root_chances(torch.cat(parts)))
    long, times = read_recording(schema, stream, "stream")
    matches = []
    for piece in _pieces(schema, long, times, "stream"):
        frames = _frames_of(piece, long)
        along = torch.from_numpy(segmenter.root_chances(frames))
        distances, *steps = DTW().find(points, along, k)
        borders = (torch.stack(steps) * segmenter.step).clamp_max(len(frames)).numpy()
        matches.append((distances, *torch.from_numpy(piece.first + piece.raw_borders(borders))))
    columns = [torch.cat(column) for column in zip(*matches, strict=True)]
    found = [column[columns[0].argsort(stable=True)[:k]] for column in columns]
    tensors = holds_tensors(query) or holds_tensors(stream)
    results: Any = tuple(one.to(long.device) if tensors else one.numpy() for one in found)
    return results


def _pieces(schema: Schema, frames: Tensor, times: Times | None, name: str) -> list[Piece]:
    return [Piece(0, len(frames))] if times is None else pieces_of(times, schema.step, name)


def _frames_of(piece: Piece, frames: Tensor) -> Tensor:
    if piece.positions is None:
        return frames[piece.first : piece.stop]
    return torch.from_numpy(piece.frames_of(frames.numpy(force=True)))
