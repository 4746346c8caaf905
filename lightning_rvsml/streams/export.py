"""Writes a stream model's ONNX file, once it has been run and compared with the model."""

import json
import os
import time
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError, check_choice, warn
from lightning_rvsml.core.events import Span
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.data.queries import read_raw
from lightning_rvsml.metrics.segments import SegmentF1
from lightning_rvsml.retrieval.onnx.file import one_core_session, onnx_path
from lightning_rvsml.retrieval.onnx.graph import BOOL, DOUBLE, FLOAT, INT64, Graph, Value
from lightning_rvsml.streams.graph import StreamGraph
from lightning_rvsml.streams.online import Delay, OnlineSegmenter
from lightning_rvsml.streams.scoring import numbered
from lightning_rvsml.streams.segmenter import Segmenter

_PROBE_STEPS, _CHUNK_STEPS = 600, 4
_LARGE_OFFSET = 1e4  # of a feature's range; float32 would blur its values
_GOOD_AGREEMENT = 0.95


def export(
    segmenter: Segmenter,
    destination: str | os.PathLike[str],
    xs: Any,
    delay: int | None,
    *,
    quantize: bool,
) -> dict[str, float]:
    """Write the file, as `StreamRVSML.export` does."""
    check_choice("quantize", quantize, (False, True))
    path, schema, plan = onnx_path(destination), segmenter.schema, Delay.of(segmenter, delay)
    probe, wide = _probe(segmenter), _needs_float64(schema)
    given = [probe] if xs is None else [x.numpy(force=True) for x in read_raw(schema, xs)[0]]
    content = _content(segmenter, plan, probe, wide=wide, quantize=quantize)
    session, size = one_core_session(content), _CHUNK_STEPS * segmenter.step
    agreement, count, seconds = SegmentF1(sync_on_compute=False), 0, 0.0
    for frames in given:
        online, start = OnlineSegmenter(segmenter, delay), time.perf_counter()
        found = _events(session, frames.astype(np.float64 if wide else np.float32), size)
        seconds += time.perf_counter() - start
        own: list[Span] = [one[:3] for one in online.push(frames) + online.finish()]
        agreement.update(found, np.array(numbered(own, segmenter.classes), int).reshape(-1, 3))
        count += len(own)
    share = float(agreement.compute()) if agreement.events else 1.0
    if share < _GOOD_AGREEMENT and not quantize:
        raise InputError(
            "The exported events differ from the model's, so no file was written. A subclass or a "
            "hook that changes the encoding cannot be exported."
        )
    if share < _GOOD_AGREEMENT and xs is not None:
        warn(
            f"With 8-bit weights, the file agrees with the model on only {share:.0%} of the events."
        )
    write_bytes(path, content)
    speed = sum(map(len, given)) / seconds
    return {"agreement": share, "events": count, "bytes": len(content), "frames_per_second": speed}


def _content(
    segmenter: Segmenter, delay: Delay, probe: np.ndarray, *, wide: bool, quantize: bool
) -> bytes:
    graph, schema = Graph(DOUBLE), segmenter.schema
    raw, finish = Value(graph, "frames").cast(), Value(graph, "finish")
    # A NaN would spoil the state for good, so it makes the call fail on an index instead.
    poison = (raw * 0.0).reduce("Sum", 0, 1, keep=False).apply("IsNaN").cast(INT64)
    zero = graph.constant([0]).take(poison)
    [given] = graph.either(
        finish.apply("OptionalHasElement"),
        lambda: [finish.apply("OptionalGetElement")],
        lambda: [graph.constant(False)],
        BOOL,
    )
    last = given.cast(INT64) + zero
    example = segmenter.frames_of(torch.from_numpy(probe)).to(
        torch.float64 if wide else torch.float32
    )
    writer = StreamGraph(graph, segmenter, delay.lag, quantize=quantize)
    events, state = writer.push(
        raw, Value(graph, "state"), last, example[: 16 * segmenter.states.step]
    )
    about: dict[str, Any] = {
        "classes": segmenter.classes,
        "feature_names": schema.feature_names,
        "delay": delay.frames,
        "price": segmenter.price,
        "time_step": schema.step and schema.step.value,
    }
    if schema.takes_sound:
        about |= {"sample_rate": SAMPLE_RATE, "time_step": 1 / SAMPLE_RATE}
    return graph.serialized(
        {"frames": ["length", schema.input_features], "state": ["values"], "finish": []},
        {"events": (events, ["events", 4]), "next_state": (state, ["next_values"])},
        {name: json.dumps(values) for name, values in about.items()},
        kinds={"frames": DOUBLE if wide else FLOAT, "finish": BOOL},
        optional=["finish"],
    )


def _events(session: Any, frames: np.ndarray, size: int) -> np.ndarray:
    """Run the file on chunks of that `size`, and give (events, 3) starts, stops and classes."""
    state, found = np.zeros(0), []
    for start in range(0, len(frames), size):
        finish = np.array(start + size >= len(frames))
        inputs = {"frames": frames[start : start + size], "state": state, "finish": finish}
        events, state = session.run(["events", "next_state"], inputs)
        found.append(events[:, :3].astype(int))
    return np.concatenate(found)


def _needs_float64(schema: Schema) -> bool:
    if schema.input_range is None or schema.dtype != torch.float64:
        return False
    low, high = schema.input_range
    return bool(((low.abs() > _LARGE_OFFSET * (high - low)) & (high > low)).any())


def _probe(segmenter: Segmenter) -> np.ndarray:
    """Make up a stream of random waves, within the range of the training data."""
    schema, random = segmenter.schema, np.random.default_rng(0)
    steps = _PROBE_STEPS // (4 if segmenter.hearing else 1)
    walks = random.normal(size=(2, steps * segmenter.step, schema.input_features)).cumsum(1)
    if schema.input_range is None:
        return (np.sin(walks[0] / 3) * np.sin(walks[1] / 30) ** 4).astype(np.float32)
    low, high = schema.input_range.double().numpy()
    waves = low + (high - low) * (0.5 + np.sin(walks[0] / (3 * segmenter.step**0.5)) / 2)
    return waves if _needs_float64(schema) else waves.astype(np.float32)
