"""Writes an ONNX graph as if it were array code.

The alignments and the class scores are written so, since torch's exporter cannot follow compiled
kernels. It does write the encoders, which `Graph.splice` takes in.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count
from typing import Any

import numpy as np
from torch import Tensor

from lightning_rvsml.core.errors import require

FLOAT, DOUBLE, INT64, BOOL = 1, 11, 7, 9  # ONNX's codes of these types
OPSET, _IR_VERSION = 18, 8  # old enough for the onnxruntime of most devices


def onnxruntime() -> Any:
    """Import onnxruntime, so that it does not report its use."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", extra="onnx")


class Graph:
    """Python floats become constants of the `precision` and ints int64: write 2.0 beside frames."""

    def __init__(self, precision: int = FLOAT) -> None:
        self.precision = precision  # of the inputs, the outputs and what lies between
        self._onnx = require("onnx", extra="onnx")
        self._names = (f"v{number}" for number in count())
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._known: dict[tuple[Any, ...], Value] = {}
        self.size = 0  # of the constants, in bytes

    def constant(self, values: Any) -> "Value":
        """Add a constant. Tensors take the graph's precision; NumPy arrays keep their own."""
        if isinstance(values, Value):
            return values
        array = np.asarray(values.numpy(force=True) if isinstance(values, Tensor) else values)
        if array.dtype.kind == "f" and not isinstance(values, np.ndarray):
            if self.precision == FLOAT:
                array = array.astype(np.float32)
            elif array.dtype != np.float64:  # widened on loading, which keeps the file small
                return self.constant(array.astype(np.float32)).cast()
        # Equal constants are one, so that onnxruntime sees what two encoders have in common.
        key = array.dtype, array.shape, blake2b(array.tobytes()).digest()
        if key not in self._known:
            value, self.size = Value(self, next(self._names)), self.size + array.nbytes
            self._constants.append(self._onnx.numpy_helper.from_array(array, value.name))
            self._known[key] = value
        return self._known[key]

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> "Value":
        return self._add(operator, inputs, 1, attributes)[0]

    def smallest(self, values: "Value", count: int) -> list["Value"]:
        """Find the `count` smallest of a vector, and their positions."""
        return self._add("TopK", (values, [count]), 2, {"largest": 0})

    def loop(
        self, times: Any, start: Sequence[Any], step: Callable[..., Sequence["Value"]]
    ) -> list["Value"]:
        """Replace the real values `start` by `step(index, *values)`, `times` times over."""
        helper, kinds = self._onnx.helper, self._onnx.TensorProto
        outer, self._nodes = self._nodes, []
        index, going, *carried = (Value(self, next(self._names)) for _ in range(2 + len(start)))
        still_going, results = going.apply("Identity"), step(index, *carried)
        body = helper.make_graph(
            self._nodes,
            next(self._names),
            [self._typed(index, kinds.INT64, []), self._typed(going, kinds.BOOL, [])]
            + [self._typed(value) for value in carried],
            [self._typed(still_going, kinds.BOOL, [])] + [self._typed(value) for value in results],
        )
        self._nodes = outer
        return self._add("Loop", (times, True, *start), len(start), {"body": body})

    def either(
        self,
        condition: "Value",
        chosen: Callable[[], Sequence["Value"]],
        otherwise: Callable[[], Sequence["Value"]],
        kind: int | None = None,
    ) -> list["Value"]:
        """Compute only one of two lists of values, whose type is `kind` or else the precision."""
        branches = {}
        for name, compute in {"then_branch": chosen, "else_branch": otherwise}.items():
            outer, self._nodes = self._nodes, []
            outputs = [self._typed(value.apply("Identity"), kind) for value in compute()]
            nodes, self._nodes = self._nodes, outer
            branches[name] = self._onnx.helper.make_graph(nodes, next(self._names), [], outputs)
        return self._add("If", [condition], len(outputs), branches)

    def splice(self, other: Any, argument: "Value") -> "Value":
        """Apply `other`, a GraphProto with one input and one output, to `argument`.

        Only what its output needs is copied, under new names and without any metadata, in which
        torch's exporter records source files and stack traces.
        """
        names = {"": "", other.input[0].name: argument.name}  # "" is an input left out
        self._nodes += self._copy_nodes(other, names)
        return Value(self, names[other.output[0].name])

    def serialized(
        self,
        inputs: dict[str, list[Any]],
        outputs: dict[str, tuple["Value", list[Any]]],
        metadata: dict[str, str],
        *,
        kinds: Mapping[str, int] | None = None,
        optional: Collection[str] = (),
    ) -> bytes:
        """Make the file's content. The lists are shapes; an input is `Value(graph, its name)`.

        Inputs have the graph's precision unless `kinds` gives another type.
        """
        helper = self._onnx.helper
        given = [self._typed(Value(self, n), (kinds or {}).get(n), s) for n, s in inputs.items()]
        given = [
            helper.make_value_info(one.name, helper.make_optional_type_proto(one.type))
            if one.name in optional
            else one
            for one in given
        ]
        named = [helper.make_node("Identity", [v.name], [name]) for name, (v, _) in outputs.items()]
        graph = helper.make_graph(
            self._nodes + named,
            "rvsml",
            given,
            [self._typed(Value(self, name), shape=shape) for name, (_, shape) in outputs.items()],
            self._constants,
        )
        _drop_unused(graph)  # of which onnxruntime would warn on every load
        model = helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="lightning-rvsml",
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _add(
        self, operator: str, inputs: Sequence[Any], outputs: int, attributes: dict[str, Any]
    ) -> list["Value"]:
        given = [self.constant(value).name for value in inputs]
        names = [next(self._names) for _ in range(outputs)]
        # Named, or onnxruntime 1.19 gives the nodes that it fuses one and the same name.
        node = self._onnx.helper.make_node(operator, given, names, names[0], **attributes)
        self._nodes.append(node)
        return [Value(self, name) for name in names]

    def _copy_nodes(self, other: Any, names: dict[str, str]) -> list[Any]:
        """Take over the constants of `other` and copy its nodes. `names` gains the new names."""
        helper, to_array = self._onnx.helper, self._onnx.numpy_helper.to_array
        nodes, needed = _needed(other)
        for tensor in other.initializer:
            if tensor.name in needed:
                names[tensor.name] = self.constant(to_array(tensor)).name
        copies = []
        for node in nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                names[node.output[0]] = self.constant(to_array(node.attribute[0].t)).name
                continue
            inputs = [names[name] for name in node.input]
            copy = helper.make_node(node.op_type, inputs, [], next(self._names))
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    body = self._copy_body(attribute.g, dict(names))
                    attribute = helper.make_attribute(attribute.name, body)
                copy.attribute.append(attribute)
            names |= {name: next(self._names) for name in node.output if name}
            copy.output.extend(names[name] for name in node.output)
            copies.append(copy)
        return copies

    def _copy_body(self, body: Any, names: dict[str, str]) -> Any:
        """Copy the body of a loop, or a branch."""
        helper = self._onnx.helper
        names |= {value.name: next(self._names) for value in body.input}
        nodes, outputs = self._copy_nodes(body, names), []
        for value in body.output:  # it may be a constant, which now lies outside the body
            name = next(self._names)
            nodes.append(helper.make_node("Identity", [names[value.name]], [name], name))
            outputs.append(helper.make_value_info(name, value.type))
        inputs = [helper.make_value_info(names[value.name], value.type) for value in body.input]
        return helper.make_graph(nodes, next(self._names), inputs, outputs)

    def _typed(
        self, value: "Value", kind: int | None = None, shape: list[Any] | None = None
    ) -> Any:
        return self._onnx.helper.make_tensor_value_info(value.name, kind or self.precision, shape)


def _needed(graph: Any) -> tuple[list[Any], set[str]]:
    """Find the nodes and the names of the values on which a GraphProto's outputs depend."""
    nodes, names = [], {value.name for value in graph.output}
    for node in reversed(graph.node):
        if any(name in names for name in node.output if name):
            nodes.append(node)
            names.update(node.input, *(_needed(a.g)[1] for a in node.attribute if a.HasField("g")))
    return nodes[::-1], names


def _drop_unused(graph: Any) -> None:
    names = _needed(graph)[1]
    for place in reversed(range(len(graph.node))):
        if not names.intersection(graph.node[place].output):
            del graph.node[place]
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in names:
            del graph.initializer[place]


def _binary(operator: str) -> Callable[["Value", Any], "Value"]:
    return lambda first, second: first.apply(operator, second)


@dataclass(frozen=True, eq=False)
class Value:
    """An array in a graph. `/` rounds towards 0 for integers."""

    graph: Graph
    name: str

    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__, __matmul__ = _binary("Div"), _binary("MatMul")
    __lt__, __gt__ = _binary("Less"), _binary("Greater")
    __le__, __ge__ = _binary("LessOrEqual"), _binary("GreaterOrEqual")
    __and__, __or__ = _binary("And"), _binary("Or")

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.apply(operator, self, *others, **attributes)

    def length(self) -> "Value":
        """Take the size of the first axis."""
        return self.apply("Shape").take(0)

    def range(self) -> "Value":
        """List the integers from 0 to below this one."""
        return self.graph.apply("Range", 0, self, 1)

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self.apply("Gather", indices, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        """Reshape. A size of 0 keeps the size of the same axis."""
        return self.apply("Reshape", shape)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.apply("Unsqueeze", axes)

    def reduce(self, kind: str, *axes: int, keep: bool = True) -> "Value":
        """Reduce over `axes` by Sum, Mean, Min, Max, L2, SumSquare or LogSumExp."""
        return self.apply(f"Reduce{kind}", axes, keepdims=int(keep))

    def cast(self, kind: int | None = None) -> "Value":
        """Convert to the type `kind`, by default the graph's precision."""
        return self.apply("Cast", to=kind or self.graph.precision)

    def where(self, chosen: Any, otherwise: Any) -> "Value":
        return self.apply("Where", chosen, otherwise)


def joined(values: Sequence[Any], axis: int) -> Value:
    graph = next(value.graph for value in values if isinstance(value, Value))
    return graph.apply("Concat", *values, axis=axis)
