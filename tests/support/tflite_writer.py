"""Writes TFLite models with LiteRT's schema, so that no test needs TensorFlow."""

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from helpers import Array


def table(kind: str, **fields: Any) -> Any:
    made = getattr(schema, f"{kind}T")()
    vars(made).update(fields)
    return made


class Network:
    """One subgraph. If it is serialised alone, its signature takes `image` and gives `scores`."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: list[Any] = []
        self.buffers = [table("Buffer")]

    def tensor(
        self,
        dtype: Any,
        shape: Sequence[int],
        scale: Any = None,
        zero_point: int = 0,
        data: Array | None = None,
        axis: int = 0,
    ) -> int:
        """A size of -1 is dynamic. An array of scales runs along `axis`."""
        tensor = table("Tensor", name=f"t{len(self.tensors)}", shape=[abs(n) for n in shape])
        tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor.shapeSignature = shape
        if np.any(scale):
            scales = np.ravel(scale).tolist()
            fields = {"scale": scales, "zeroPoint": [zero_point] * len(scales)}
            tensor.quantization = table("QuantizationParameters", quantizedDimension=axis, **fields)
        if data is not None:
            tensor.buffer = len(self.buffers)
            self.buffers.append(table("Buffer", data=data.astype(dtype).ravel().view(np.uint8)))
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def operator(
        self, name: str, inputs: Sequence[int], output: int, options: str = "", **fields: Any
    ) -> int:
        code = getattr(schema.BuiltinOperator, name)
        self.codes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code))
        operator = table("Operator", opcodeIndex=len(self.operators), inputs=inputs)
        operator.outputs = [output]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            operator.builtinOptions = table(options, **fields)
        self.operators.append(operator)
        return output

    def serialised(self, result: int) -> bytes:
        return serialised({"serving_default": (self, {"image": 0}, {"scores": result})})


Ports = dict[str, int]  # A tensor for each name.


def serialised(
    parts: dict[str, tuple[Network, Ports, Ports]], has_signatures: bool = True
) -> bytes:
    """Each part is a subgraph, with the inputs and the results of its signature."""
    model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[], signatureDefs=[])
    for index, (key, (original, inputs, results)) in enumerate(parts.items()):
        net = copy.deepcopy(original)
        for tensor in net.tensors:
            tensor.buffer += len(model.buffers) if tensor.buffer else 0
        for operator in net.operators:
            operator.opcodeIndex += len(model.operatorCodes)
        model.buffers += net.buffers
        model.operatorCodes += net.codes
        graph = table("SubGraph", name=key, tensors=net.tensors, operators=net.operators)
        graph.inputs, graph.outputs = sorted(inputs.values()), sorted(results.values())
        model.subgraphs.append(graph)
        signature = table("SignatureDef", signatureKey=key, subgraphIndex=index)
        signature.inputs, signature.outputs = (
            [table("TensorMap", name=name, tensorIndex=tensor) for name, tensor in ports.items()]
            for ports in (inputs, results)
        )
        model.signatureDefs += [signature] * has_signatures
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
