"""Writes a module into a `Graph` with torch's exporter, so that no encoder is written twice."""

import copy
import io
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.core.sequences import Sequences, tracing
from lightning_rvsml.encoders.base import FrameNorm
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.retrieval.onnx.fingerprint import fingerprint
from lightning_rvsml.retrieval.onnx.graph import DOUBLE, FLOAT, OPSET, Value, onnxruntime
from lightning_rvsml.retrieval.onnx.quantization import quantized
from lightning_rvsml.retrieval.onnx.recurrent import RecurrentLayers

_SHORTEST_EXAMPLE = 16  # frames; the exporter takes a size of 1 for a constant
_CHECKED_LENGTHS = (1, 2, 3, 4, 7, 60, 64, 129)
_FINGERPRINT_LENGTH = 67
_KEPT_TRACES = 64
_LONGEST_CHECK = 10_000  # frames
_TOLERANCE = 1e-3  # of the encoding's norm
_REMEDY = (
    "Write forward with torch operations alone: no NumPy or Python numbers taken from tensors, no "
    "branch on values or on the length, no loop over frames, and x.shape[0] in place of len(x)."
)
_exporting = threading.Lock()  # torch's exporter keeps its state in globals
_traces: dict[str, "_Trace"] = {}  # by fingerprint


def traced(module: nn.Module, frames: Value, example: Tensor, *, quantize: bool = False) -> Value:
    """Add what a module computes for one sequence of any length to the graph of `frames`.

    Networks compute in float32. A `Normalizer` and an encoder with `keeps_precision` keep float64.

    Args:
        module: Maps `Sequences` to `Sequences`. It is left unchanged.
        frames: One sequence in the graph, (frames, features).
        example: A real sequence, (frames, features), in the model's dtype.
        quantize: Keep the weights of its linear layers in 8 bits.

    Returns:
        The encoded sequence, (encoded frames, dimension), in the graph's precision.

    Raises:
        InputError: If the module cannot be traced, or its trace does not hold for all lengths.
    """
    onnxruntime()
    require("onnxscript", extra="onnx")
    graph = frames.graph
    with _exporting, _silenced(), torch.inference_mode(False), torch.no_grad():
        try:
            twin = _OnFrames(module)
            dtype = twin.input_dtype(example.dtype, graph.precision)
            model = _checked_model(twin, example.detach().cpu().to(dtype, copy=True))
            model = quantized(model, twin) if quantize else model
        except Exception as error:  # the exporter's and onnxruntime's have no common base
            raise InputError(
                f"A model with {_encoder_name(module)} cannot be exported. {_reason(error)}"
            ) from error
    return graph.splice(
        model.graph, frames.cast(DOUBLE if dtype == torch.float64 else FLOAT)
    ).cast()


class _OnFrames(nn.Module):
    """A copy of a module that takes and gives the frames of one sequence."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).cpu().requires_grad_(False)
        self.eval()
        for part in self.modules():
            if type(part) is FrameNorm and part.affine and part.track_running_stats:
                part.__class__ = _FixedNorm
        for weight in self._network_weights():  # onnxruntime lacks many operators in float64
            weight.data = weight.data.float()

    def forward(self, frames: Tensor) -> Tensor:
        if torch.jit.is_tracing():  # old exporters fall back on it
            raise RuntimeError("TorchScript's tracer would fix every branch on a value")
        with RecurrentLayers() if tracing.active else nullcontext():
            return self.module(Sequences.from_frames(frames, [frames.shape[0]])).frames

    def input_dtype(self, own: torch.dtype, precision: int) -> torch.dtype:
        """Take the wider of the model's and the graph's dtype, except for a bare network."""
        if self._network_weights() and not any(map(_keeps_precision, self.modules())):
            return torch.float32
        return torch.float64 if precision == DOUBLE else own

    def _network_weights(self) -> list[Tensor]:
        parts = [part for part in self.modules() if not _keeps_precision(part)]
        tensors = (chain(part.parameters(False), part.buffers(False)) for part in parts)
        return [tensor for tensor in chain(*tensors) if tensor.is_floating_point()]


class _FixedNorm(FrameNorm):
    """`FrameNorm` in eval mode as plain arithmetic, since torch 2.6 fails to export batch_norm."""

    def forward(self, frames: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None
        gain = self.weight / (self.running_var + self.eps).sqrt()
        return (frames - self.running_mean) * gain + self.bias


def _keeps_precision(module: nn.Module) -> bool:
    return isinstance(module, Normalizer) or getattr(module, "keeps_precision", False)


@dataclass(frozen=True)
class _Trace:
    """What torch's exporter made of a module, without its weights."""

    model: Any  # a ModelProto
    weight_names: list[str]
    edges: list[int]  # the lengths just outside the ranges that the exporter assumed

    def with_weights(self, weights: dict[str, Tensor]) -> Any:
        """Make the complete ModelProto."""
        onnx, model = require("onnx", extra="onnx"), copy.deepcopy(self.model)
        for name in self.weight_names:
            values = weights[name].numpy(force=True)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        return model


def _checked_model(twin: _OnFrames, example: Tensor) -> Any:
    """Make a ModelProto of `twin`, and compare the two on sequences of many lengths."""
    example = _resized(example, max(len(example), _SHORTEST_EXAMPLE))
    weights: dict[str, Tensor] = dict(twin.named_buffers(remove_duplicate=False))
    weights.update(twin.named_parameters(remove_duplicate=False))
    key = None  # unless the module takes sequences of this length
    with _one_sequence(), suppress(RuntimeError, ValueError, IndexError):
        key = fingerprint(twin, _resized(example, _FINGERPRINT_LENGTH), weights)
    trace = _traces[key] if key in _traces else _trace(twin, example, weights)
    model = trace.with_weights(weights)
    _check(model, twin, example, trace.edges)
    if key is not None:
        _traces[key] = trace
    if len(_traces) > _KEPT_TRACES:
        del _traces[next(iter(_traces))]
    return model


def _trace(twin: _OnFrames, example: Tensor, weights: dict[str, Tensor]) -> _Trace:
    """Run torch's exporter, which takes seconds."""
    with _one_sequence():
        program: Any = torch.onnx.export(
            twin,
            (example,),
            dynamo=True,
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            optimize=False,  # it would mix weights into constants; onnxruntime does it on loading
            verbose=False,
        )
    _hide_proxies(twin)
    ranges = program.exported_program.range_constraints.values()
    edges = [edge for bounds in ranges for edge in (bounds.lower - 1, bounds.upper + 1)]
    model = require("onnx.inliner", extra="onnx").inline_local_functions(program.model_proto)
    _name_cast_types(model)
    initializers = list(model.graph.initializer)
    names = [tensor.name for tensor in initializers if tensor.name in weights]
    del model.graph.initializer[:]
    model.graph.initializer.extend(tensor for tensor in initializers if tensor.name not in weights)
    # Only a copy lets go of the memory that the weights took.
    return _Trace(copy.deepcopy(model), names, [int(e) for e in edges if 1 <= e <= _LONGEST_CHECK])


def _hide_proxies(twin: nn.Module) -> None:
    """Rename the subclasses that the exporter makes of layers, with their very names.

    Until they are collected, a command line would find such a name ambiguous.
    """
    for kind in {type(layer) for layer in twin.modules()}:
        for proxy in kind.__subclasses__():
            if (proxy.__module__, proxy.__qualname__) == (kind.__module__, kind.__qualname__):
                proxy.__qualname__ = f"export.<locals>.{kind.__name__}"


def _name_cast_types(model: Any) -> None:
    """Turn each CastLike into a Cast, since onnxruntime would warn of it on every load."""
    onnx = require("onnx", extra="onnx")
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in inferred.value_info}
    for node in model.graph.node:
        if node.op_type == "CastLike" and types.get(node.output[0]):
            node.op_type = "Cast"
            del node.input[1]
            node.attribute.append(onnx.helper.make_attribute("to", types[node.output[0]]))


def _check(model: Any, twin: _OnFrames, example: Tensor, edges: list[int]) -> None:
    """Refuse a trace that differs from the module, as one does that took a branch on the length."""
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    for length in (len(example), len(example) + 1, *_CHECKED_LENGTHS, *edges):
        frames = _resized(example, length)
        try:
            expected = twin(frames.clone())
        except (RuntimeError, ValueError, IndexError):  # the module itself refuses this length
            continue
        found = None  # where the trace fixed the length, or fails on it
        with suppress(Exception):
            found = session.run(None, {model.graph.input[0].name: frames.numpy()})[0]
        if found is None or not _agrees(torch.from_numpy(found), expected, twin, frames):
            raise InputError(
                f"Traced on {len(example)} frames, it does not give Python's encoding at length "
                f"{length}. {_REMEDY}"
            )


def _agrees(found: Tensor, expected: Tensor, twin: _OnFrames, frames: Tensor) -> bool:
    """Allow more than `_TOLERANCE` only where the module itself magnifies rounding."""
    if found.shape != expected.shape:
        return False
    error = (found - expected).double().norm()
    if not error > _TOLERANCE * expected.double().norm():
        return bool(found.isfinite().all() or not expected.isfinite().all())
    noise = torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))
    return bool(error <= 30 * (twin(frames + frames * noise * 1e-6) - expected).double().norm())


def _resized(example: Tensor, length: int) -> Tensor:
    """Take `length` frames from the middle of the example on, starting over at its end."""
    return example[(torch.arange(length) + len(example) // 2) % len(example)]


@contextmanager
def _one_sequence() -> Iterator[None]:
    """Have `Sequences` and `Timeline` take the paths that can be traced."""
    tracing.active = True
    try:
        yield
    finally:
        tracing.active = False


@contextmanager
def _silenced() -> Iterator[None]:
    """Hide the exporter's warnings, its log and the partial graphs that it prints on failing."""
    disabled, sink = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(disabled)


def _encoder_name(module: nn.Module) -> str:
    encoders = (part.encoder for part in module.modules() if hasattr(part, "encoder"))
    return type(next(encoders, module)).__name__


def _reason(error: BaseException) -> str:
    """Give the first line of the error's original cause, and the remedy."""
    while error.__cause__ is not None:
        error = error.__cause__
    line = str(error).strip().partition("\n")[0]
    if isinstance(error, InputError):
        return line
    if "Constraints violated" in line or "user-specified ranges" in line:
        return f"Its trace holds for only one length. {_REMEDY}"
    return f"{type(error).__name__}: {line[:300].rstrip('.')}. {_REMEDY}"
