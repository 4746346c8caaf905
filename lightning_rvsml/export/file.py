"""Writes the ONNX file, once it has been run and compared with the model."""

import json
import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count, require, warn
from lightning_rvsml.core.labels import label_array
from lightning_rvsml.core.sequences import Sequences, as_sequences
from lightning_rvsml.export.graph import Graph, Value
from lightning_rvsml.export.prototypes import choose_prototypes
from lightning_rvsml.export.scores import GalleryScores, VirtualScores
from lightning_rvsml.io.writing import replacing
from lightning_rvsml.retrieval.predictor import Predictor, Search
from lightning_rvsml.retrieval.state import FittedState

_MOST_BYTES = 2 * 10**9  # that ONNX's format holds
_PROBES = 64  # sequences, unless the user gives some
_TOLERANCE = 0.02  # of a score; rounding stays far below it
_GOOD_AGREEMENT = 0.9
_UNFAITHFUL = (
    "The exported scores differ from the model's, so no file was written. A subclass or a hook "
    "that changes the encoding cannot be exported, nor can values beyond float32."
)


def export(
    predictor: Predictor,
    destination: str | os.PathLike[str],
    xs: Any,
    prototypes: int | None,
    k: int,
    search: Search,
    *,
    recordings: bool,
) -> dict[str, float]:
    """As `SequenceModel.export`, for a model that predicts with this `k` and `search`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the check would report its use
    runtime, state = require("onnxruntime", extra="onnx"), predictor.state
    if (path := Path(destination).expanduser()).suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"The model is exported to a .onnx file, not to {destination}.")
    if prototypes is not None:
        check_count("prototypes", prototypes)
    queries = _probes(state) if xs is None else state.checked(xs)
    rounded = as_sequences(queries.with_frames(queries.frames.detach().cpu().float()))
    scores = (
        VirtualScores(predictor)
        if search == "virtual" and state.enrolled is None
        else GalleryScores(predictor, choose_prototypes(predictor, prototypes))
    )
    content = _content(scores, state)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    try:
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        found, seconds = zip(*(_timed(session, frames) for frames in rounded), strict=True)
    except Exception as error:  # its errors have no base of their own
        raise InputError(f"{_UNFAITHFUL} onnxruntime says: {error}") from error
    _check_faithful(torch.stack(found), scores.expected(rounded.to(state.dtype)), scores.floor)

    labels = label_array(state.current_classes())[torch.stack(found).argmax(1).numpy()]
    agreement = float(np.mean(labels == predictor.decide(queries, k, search)["labels"]))
    if agreement < _GOOD_AGREEMENT:
        warn(
            f"The file agrees with predict on only {agreement:.0%} of {len(queries):,} "
            f"{'made-up ' * (xs is None)}sequences. It takes the nearest of its "
            "prototypes, in float32: raise prototypes, or set k to 1."
        )
    with replacing(path) as unfinished:
        unfinished.write_bytes(content)
    return {
        "agreement": agreement,
        "sequences": len(queries),
        "prototypes": scores.count,
        "bytes": len(content),
        "milliseconds": 1000 * statistics.median(seconds),
    }


def _content(scores: GalleryScores | VirtualScores, state: FittedState) -> bytes:
    graph, classes = Graph(), state.current_classes()
    frames = Value(graph, "frames")
    # Minima would skip a NaN. This is NaN for one, for an infinity, and without frames.
    poison = (frames * 0.0).reduce("Sum", 0, 1, keep=False) / frames.length().cast()
    output = scores.in_graph(frames) + poison
    if graph.size > _MOST_BYTES:
        raise InputError(
            f"The file would have {graph.size:,} bytes; the limit is {_MOST_BYTES:,}. Lower "
            "prototypes."
        )
    names = {"classes": classes, "feature_names": state.feature_names}
    return graph.serialized(
        {"frames": ["length", state.features]},
        {"scores": (output, [len(classes)])},
        {name: json.dumps(values) for name, values in names.items()},
    )


def _probes(state: FittedState) -> Sequences:
    """Cropped and noisy, since a prototype would find itself. Without a gallery, random walks."""
    random, probes = np.random.default_rng(0), []
    if state.gallery is None:
        low, high = (0, 1) if state.usual_range is None else state.usual_range.numpy()
        steps = random.normal(size=(_PROBES, state.typical_length, state.features))
        waves = np.sin(steps.cumsum(1) / 3 + 7 * steps[:, :1])
        return as_sequences(low + (high - low) * (0.5 + waves / 3))
    gallery = state.searched_gallery()
    for member in np.resize(random.permutation(len(gallery)), _PROBES).tolist():
        frames = gallery[member].sequences.frames.numpy()
        start, cut = random.integers(1 + len(frames) // 10, size=2)
        frames = frames[start : len(frames) - cut]
        noise = 0.1 * frames.std(0) * random.normal(size=frames.shape)
        probes.append(frames + noise.astype(frames.dtype))
    return as_sequences(probes)


def _timed(session: Any, frames: Tensor) -> tuple[Tensor, float]:
    start = time.perf_counter()
    [scores] = session.run(None, {"frames": frames.numpy()})
    return torch.from_numpy(scores), time.perf_counter() - start


def _check_faithful(found: Tensor, expected: Tensor, floor: float) -> None:
    """Near `floor`, distances are mostly rounding."""
    errors = (found - expected).abs().amax(1) / expected.abs().amax(1).clamp_min(1e4 * floor)
    if not errors.quantile(0.75) <= _TOLERANCE:
        raise InputError(_UNFAITHFUL)
