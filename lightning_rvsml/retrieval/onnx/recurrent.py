"""Recurrent layers as ONNX's own operators. torch's exporter would fix their input's length."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lightning_rvsml.core.errors import InputError

# For each of torch's functions: ONNX's operator, and its gates by their positions in torch.
_OPERATORS = {
    "gru": ("GRU", [1, 0, 2]),
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "rnn_tanh": ("RNN", [0]),
    "rnn_relu": ("RNN", [0]),
}


class RecurrentLayers(TorchFunctionMode):
    """Replaces the functions behind `nn.GRU`, `nn.LSTM` and `nn.RNN` while one sequence is traced.

    A lone sequence has no padding, so packing it only drops the batch axis.
    """

    def __init__(self) -> None:
        super().__init__()
        self._batch_sizes: list[Tensor] = []  # of packed sequences; layers read them as numbers

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "_pack_padded_sequence":
            padded, _, batch_first = args
            frames = padded.squeeze(0 if batch_first else 1)
            self._batch_sizes.append(torch.ones(frames.shape[0], dtype=torch.int64))
            return frames, self._batch_sizes[-1]
        if name == "__getitem__" and any(args[0] is sizes for sizes in self._batch_sizes):
            return 1
        if name == "_pad_packed_sequence":
            frames, batch_sizes, batch_first = args[:3]
            return frames.unsqueeze(0 if batch_first else 1), batch_sizes.sum(0, keepdim=True)
        if name not in _OPERATORS:
            return function(*args, **kwargs or {})
        if args[0].ndim == 2:  # packed
            frames, _, start, weights, biased, layers, _, _, two_way = args
            output, *ends = _run(name, frames[:, None], start, weights, biased, layers, two_way)
            return output[:, 0], *ends
        frames, start, weights, biased, layers, _, _, two_way, batch_first = args
        frames = frames.transpose(0, 1) if batch_first else frames
        output, *ends = _run(name, frames, start, weights, biased, layers, two_way)
        return output.transpose(0, 1) if batch_first else output, *ends


def _run(
    name: str,
    frames: Tensor,
    start: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    biased: bool,
    layers: int,
    two_way: bool,
) -> list[Tensor]:
    """Map (frames, batch, features) to the last layer's output, followed by the final states."""
    (operator, gates), directions = _OPERATORS[name], 1 + two_way
    states = [start] if isinstance(start, Tensor) else list(start)
    width, kinds = states[0].shape[2], 4 if biased else 2
    if len(weights) != layers * directions * kinds:
        raise InputError("ONNX's LSTM has no proj_size. Put an nn.Linear after the layer instead.")
    if not hasattr(torch.onnx, "ops"):
        raise InputError(f"Its {operator} takes a newer exporter. Install torch 2.8 or later.")
    options: dict[str, Any] = {"hidden_size": width}
    options["direction"] = "bidirectional" if two_way else "forward"
    if operator == "GRU":
        options["linear_before_reset"] = 1
    if name == "rnn_relu":
        options["activations"] = ["Relu"] * directions
    rows, ends = torch.arange(len(gates) * width).view(-1, width)[gates].flatten(), []
    for first in range(0, layers * directions, directions):
        own = weights[first * kinds : (first + directions) * kinds]
        ordered = [torch.stack(list(own[kind::kinds]))[:, rows] for kind in range(kinds)]
        bias = torch.cat(ordered[2:], 1) if biased else None
        starts = [state[first : first + directions] for state in states]
        output, *final = torch.onnx.ops.symbolic_multi_out(
            operator,
            [frames, *ordered[:2], bias, None, *starts],
            options,
            dtypes=[frames.dtype] * (1 + len(states)),
            shapes=[[frames.shape[0], *starts[0].shape], *(state.shape for state in starts)],
        )
        frames = output.transpose(1, 2).flatten(2)
        ends.append(final)
    return [frames, *(torch.cat(parts) for parts in zip(*ends, strict=True))]
