"""8-bit weights, by onnxruntime's dynamic quantisation."""

import tempfile
from pathlib import Path
from typing import Any

from torch import nn

from lightning_rvsml.core.errors import require


def quantized(model: Any, module: nn.Module) -> Any:
    """Quantise the linear layers of `module` in the ModelProto that was traced from it.

    Other products, such as a Fourier transform's, need more than 8 bits and stay as they are.
    """
    onnx, tools = (require(name, extra="onnx") for name in ("onnx", "onnxruntime.quantization"))
    layers = (item for item in module.named_modules(remove_duplicate=False))
    linear = {f"{name}.weight" for name, layer in layers if isinstance(layer, nn.Linear)}
    tensors = {one.name: one for one in model.graph.initializer}
    # The tool takes only weights that go straight into a product.
    for node in [one for one in model.graph.node if one.op_type == "Transpose"]:
        if node.input[0] in linear:
            values, [name] = onnx.numpy_helper.to_array(tensors[node.input[0]]).T, node.output
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
            model.graph.node.remove(node)
            linear.add(name)
    others = [one.name for one in model.graph.node if not linear.intersection(one.input)]
    del model.graph.value_info[:]
    with tempfile.TemporaryDirectory() as folder:
        tools.quantize_dynamic(
            model,
            path := Path(folder, "quantized.onnx"),
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            weight_type=tools.QuantType.QUInt8,  # signed ones overflow on processors without VNNI
            nodes_to_exclude=others,
        )
        return onnx.load(path)
