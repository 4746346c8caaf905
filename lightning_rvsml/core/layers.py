"""The structure of a user's network as text. Its weights are in the state dict."""

import json
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rvsml.core.class_paths import class_path, find_class
from lightning_rvsml.core.errors import InputError

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, dict, OrderedDict)}
_ACTIVATIONS = ("relu", "gelu", "silu", "elu", "leaky_relu", "softplus", "tanh", "sigmoid")
_NAMED = {
    **{name: getattr(nn.functional, name) for name in _ACTIVATIONS},
    **{str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)},
    **{f"torch.{one.__name__}": one for one in (torch.relu, torch.tanh, torch.sigmoid)},
}


def layout_of(network: nn.Module) -> str:
    """Each layer's class and attributes; or what stands in the way, for `rebuild` to report."""
    stored = {id(tensor) for tensor in network.state_dict(keep_vars=True).values()}
    numbers: dict[int, int] = {}  # so that what is shared stays shared

    def plain(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) in _CONTAINERS.values():
            items = value.items() if isinstance(value, dict) else value
            return [type(value).__name__, [plain(item) for item in items]]
        if not isinstance(value, Tensor | nn.Module):
            names = [name for name, known in _NAMED.items() if value is known]
            if not names:
                raise ValueError(f"it holds {value!r:.80}")
            return ["named", names[0]]
        if id(value) in numbers:
            return ["again", numbers[id(value)]]
        number = numbers[id(value)] = len(numbers)
        if isinstance(value, nn.Module):
            empty = vars(nn.Module())
            own = {k: v for k, v in value.__getstate__().items() if k not in empty or v != empty[k]}
            return ["layer", number, class_path(type(value)), plain(own)]
        learns = value.requires_grad if isinstance(value, nn.Parameter) else None
        content = None if id(value) in stored else value.tolist()
        return ["tensor", number, list(value.shape), str(value.dtype), learns, content]

    try:
        return json.dumps(plain(network))
    except (ValueError, RuntimeError, TypeError) as error:
        return json.dumps(["unstored", f"{type(network).__name__}: {error}"])


def is_whole(layout: str) -> bool:
    return not layout.startswith('["unstored"')


def rebuild(layout: str) -> nn.Module:
    """The network with blank weights. Only imported classes are found, and none is constructed."""
    made: dict[int, Any] = {}

    def value_of(plain: Any) -> Any:
        match plain:
            case ["named", name]:
                return _NAMED[name]
            case ["again", number]:
                return made[number]
            case ["layer", number, path, attributes]:
                layer = made[number] = object.__new__(find_class(path, nn.Module))
                layer.__setstate__(vars(nn.Module()) | value_of(attributes))
                return layer
            case ["tensor", number, shape, dtype, learns, content]:
                blank = torch.zeros(shape, dtype=_NAMED[dtype])
                tensor = blank if content is None else blank.new_tensor(content).view(shape)
                made[number] = tensor if learns is None else nn.Parameter(tensor, learns)
                return made[number]
            case ["unstored", reason]:
                raise InputError(
                    f"The checkpoint has the weights but not the structure of {reason}. Build the "
                    "encoder as for training, and pass it: load(path, encoder=...)."
                )
            case [container, items]:
                return _CONTAINERS[container](map(value_of, items))
        return plain

    return value_of(json.loads(layout))
