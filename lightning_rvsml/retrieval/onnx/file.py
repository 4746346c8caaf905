"""Writes the ONNX file, once it has been run and compared with the model."""

import json
import math
import os
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count, warn
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.labels import label_array
from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.core.padding import End
from lightning_rvsml.core.sequences import Sequences, as_sequences
from lightning_rvsml.data.queries import read_raw
from lightning_rvsml.retrieval.novelty import USUAL_SHARE
from lightning_rvsml.retrieval.onnx.front import through_front
from lightning_rvsml.retrieval.onnx.graph import DOUBLE, FLOAT, Graph, Value, onnxruntime
from lightning_rvsml.retrieval.onnx.outputs import Outputs
from lightning_rvsml.retrieval.onnx.precision import survives_float32
from lightning_rvsml.retrieval.onnx.searches import Query
from lightning_rvsml.retrieval.predictor import Predictor, Search

_MOST_BYTES = 2 * 10**9  # that ONNX's format holds
_PROBES, _RAW_PROBES = 64, 16  # sequences, unless the user gives some
_TOLERANCE = 0.02  # of a score; rounding stays far below it
# The share of labels that may differ, by the relative gap between the two classes' scores.
_WRONG_LABELS = {1e-4: 0.01, 0.0: 0.05}
_SAMPLED = 256  # sequences of the gallery, by which the type of the input is chosen
_GOOD_AGREEMENT = 0.9
_SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)  # that get a threshold
_UNFAITHFUL = (
    "The exported scores differ from the model's, so no file was written. A subclass or a hook "
    "that changes the encoding cannot be exported. If the values vary little beside their size, "
    "subtract an offset, or fit on float64 with normalize='standardize'."
)


def export(
    predictor: Predictor,
    destination: str | os.PathLike[str],
    xs: Any,
    prototypes: int | None,
    k: int,
    search: Search | None,
    *,
    recordings: bool,
    virtual_recordings: bool,
) -> dict[str, float]:
    """Write the file, as `SequenceModel.export` does for a model with this `k` and `search`.

    `virtual_recordings` says whether the virtual sequences were made from training sequences.
    """
    schema, search = predictor.schema, predictor.chosen_search(search)
    path = onnx_path(destination)
    if prototypes is not None:
        check_count("prototypes", prototypes)
    raw = _raw_probes(predictor) if xs is None else read_raw(schema, xs)[0]
    raw = schema.unpadded(raw.with_frames(raw.frames.detach().cpu()))
    outputs = Outputs(predictor, prototypes, k, search, recordings, virtual_recordings)
    narrow = schema.takes_sound or (
        survives_float32(_sample(predictor)) and (xs is None or survives_float32(raw))
    )
    thresholds = _thresholds(predictor)
    content = _content(outputs, predictor, thresholds, FLOAT if narrow else DOUBLE)
    inputs = raw.to(torch.float32 if narrow else torch.float64)
    queries = schema.through_front(inputs if xs is None else raw)  # the user's own stay unrounded
    try:
        session = one_core_session(content)
        *found, seconds = zip(*(_timed(session, frames) for frames in inputs), strict=True)
    except Exception as error:  # its errors have no base of their own
        raise InputError(f"{_UNFAITHFUL} onnxruntime says: {error}") from error
    (scores, novelty), expected = map(torch.stack, found), outputs.expected(queries)
    _check_scores(scores, expected[0], outputs.floor)
    threshold = next((value for share, value in thresholds.items() if share >= USUAL_SHARE), None)
    if threshold is not None:
        _check_novelty(novelty, expected[1], threshold)
    if xs is None and schema.front:  # made-up raw input is like no class, unlike made-up frames
        scores, novelty = outputs.expected(queries := _probes(predictor))
    own, report = predictor.assess(queries, k, search), {}
    if threshold is not None:
        assert own.novelty is not None
        same = (novelty > threshold) == (own.novelty > threshold)
        report = {"rejection_agreement": float(same.double().mean())}

    labels = label_array(predictor.gallery.all_classes)[scores.argmax(1).numpy()]
    agreement = float(np.mean(labels == own.labels))
    if agreement < _GOOD_AGREEMENT:
        remedy = "More prototypes" if recordings else "More prototypes, or recordings=True,"
        warn(
            f"The file agrees with predict on only {agreement:.0%} of {len(queries):,} "
            f"{'made-up ' * (xs is None)}sequences, since {outputs.count:,} prototypes stand in "
            f"for the gallery. {remedy} may come closer."
        )
    write_bytes(path, content)
    return report | {
        "agreement": agreement,
        "sequences": len(queries),
        "prototypes": outputs.count,
        "bytes": len(content),
        "milliseconds": 1000 * statistics.median(seconds),
    }


def onnx_path(destination: str | os.PathLike[str]) -> Path:
    """Check, before any work, that a file can be exported and that this is a name for it."""
    onnxruntime()
    path = Path(destination).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"The model is exported to a .onnx file, not to {destination}.")
    return path


def one_core_session(content: bytes) -> Any:
    """Open a file's content in onnxruntime."""
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _thresholds(predictor: Predictor) -> dict[float, float]:
    """Give the threshold of each share that the held-out sequences are enough for."""
    try:
        scale = predictor.learned_novelty().scale()
    except InputError:  # the model itself cannot reject
        return {}
    return {share: predictor.threshold(share) for share in _SHARES if scale.can_meet(share)}


def _sample(predictor: Predictor) -> Sequences:
    """Take sequences from all over the gallery, or make some up if there is none."""
    if (gallery := predictor.gallery.sequences) is None:
        return _probes(predictor)
    return gallery.view(torch.arange(0, len(gallery), 1 + len(gallery) // _SAMPLED))


def _content(
    outputs: Outputs, predictor: Predictor, thresholds: dict[float, float], precision: int
) -> bytes:
    graph, schema, classes = Graph(precision), predictor.schema, predictor.gallery.all_classes
    frames = Value(graph, "frames")
    # Minima would skip a NaN. This is NaN for one, for an infinity, and without frames.
    poison = (frames * 0.0).reduce("Sum", 0, 1, keep=False) / frames.length().cast()
    example = _probes(predictor)[0].to(schema.dtype)
    frames = _unpadded(frames, schema.padded_ends)
    if schema.front:
        frames = through_front(schema.front, frames, _raw_probes(predictor)[0])
    found = outputs.in_graph(Query(frames, example))
    if graph.size > _MOST_BYTES:
        raise InputError(
            f"The file would have {graph.size:,} bytes; the limit is {_MOST_BYTES:,}. Lower "
            "prototypes."
        )
    novelty = found.pop("novelty") + poison
    novelty = novelty.apply("Equal", novelty).where(novelty, math.inf)  # NaN passes no threshold
    shaped = {name: (value + poison, [len(classes)]) for name, value in found.items()}
    about: dict[str, Any] = {
        "classes": classes,
        "feature_names": schema.feature_names,
        "thresholds": thresholds,
    }
    if schema.takes_sound:
        about |= {"sample_rate": SAMPLE_RATE, "training_rate": schema.training_rate}
    return graph.serialized(
        {"frames": ["length", schema.input_features]},
        shaped | {"novelty": (novelty, [])},
        {name: json.dumps(values) for name, values in about.items()},
    )


def _unpadded(frames: Value, ends: tuple[End, ...]) -> Value:
    """Drop the frames of zeros at `ends`. A sequence of only zeros stays whole."""
    if not ends:
        return frames
    real = (frames.apply("Abs").reduce("Max", 1, keep=False) > 0.0).cast()
    start = real.apply("ArgMax") if "start" in ends else [0]
    last = real.apply("ArgMax", select_last_index=1)
    return frames.apply("Slice", start, last + 1 if "end" in ends else [2**62])


def _raw_probes(predictor: Predictor) -> Sequences:
    """Make up input for the file. A gallery holds only what a front has made of such input."""
    if (shape := predictor.schema.raw_shape) is None:
        return _probes(predictor)
    steps = np.random.default_rng(0).normal(size=(2, _RAW_PROBES, *shape)).cumsum(2)
    return as_sequences(np.float32(np.sin(steps[0] / 3) * np.sin(steps[1] / 30) ** 4))


def _probes(predictor: Predictor) -> Sequences:
    """Crop and disturb gallery sequences, which would find themselves; or make random walks."""
    random, schema, probes = np.random.default_rng(0), predictor.schema, []
    if predictor.gallery.sequences is None:
        low, high = (0, 1) if schema.usual_range is None else schema.usual_range.numpy()
        steps = random.normal(size=(_PROBES, schema.typical_length, schema.features))
        waves = np.sin(steps.cumsum(1) / 3 + 7 * steps[:, :1])
        return as_sequences(low + (high - low) * (0.5 + waves / 3)).to(schema.dtype)
    gallery = predictor.gallery.searched()
    for member in np.resize(random.permutation(len(gallery)), _PROBES).tolist():
        frames = gallery[member].sequences.frames.numpy()
        start, cut = random.integers(1 + len(frames) // 10, size=2)
        frames = frames[start : len(frames) - cut]
        noise = 0.1 * frames.std(0) * random.normal(size=frames.shape)
        probes.append(frames + noise.astype(frames.dtype))
    return as_sequences(probes)


def _timed(session: Any, frames: Tensor) -> tuple[Tensor, Tensor, float]:
    start = time.perf_counter()
    scores, novelty = session.run(["scores", "novelty"], {"frames": frames.numpy()})
    return torch.from_numpy(scores), torch.from_numpy(novelty), time.perf_counter() - start


def _check_scores(found: Tensor, expected: Tensor, floor: float) -> None:
    """Refuse other scores or other labels than expected. Near `floor`, distances are rounding."""
    errors = (found - expected).abs().amax(1) / expected.abs().amax(1).clamp_min(1e4 * floor)
    # A far class can hide the errors between near ones, so the labels are compared too.
    best, chosen = expected.amax(1), expected.gather(1, found.argmax(1, keepdim=True))[:, 0]
    mislabelled = any(
        (best - chosen > margin * best.abs()).sum() > math.ceil(share * len(found))
        for margin, share in _WRONG_LABELS.items()
    )
    if mislabelled or not errors.quantile(0.75) <= _TOLERANCE:
        raise InputError(_UNFAITHFUL)


def _check_novelty(found: Tensor, expected: Tensor, threshold: float) -> None:
    """Refuse another novelty than expected. Far below the threshold, errors do not matter."""
    errors = (found - expected).abs() / expected.clamp_min(threshold)
    if not errors.quantile(0.75) <= _TOLERANCE:
        raise InputError(
            "The exported novelty differs from the model's, so no file was written. Without "
            "validation data a closed form measures it, which rounding upsets on constant or "
            "very short sequences. Fit the model with a val_fraction."
        )
