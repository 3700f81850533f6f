"""The networks of MLPerf Tiny with seeded weights, in the forms in which people have them.

ONNX Runtime's own quantiser makes the int8 ONNX models, and the TFLite converter makes the TOSA.
"""

import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tflite_writer
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper, numpy_helper
from onnxruntime import quantization

from helpers import Array, initializers, onnx_runtime

Pair = tuple[int, int]


@dataclass(eq=False)
class Layer:
    name: str
    op: str  # As ONNX calls it.
    inputs: list["Layer"]
    shape: tuple[int, ...]  # With the channels last, and no batch.
    has_relu: bool = False
    weights: list[Array] = field(default_factory=list)  # In ONNX's layout, and then a bias.
    window: Pair = (1, 1)
    stride: Pair = (1, 1)
    groups: int = 1


class Net:
    """Convolutions are padded as TensorFlow's SAME, and poolings not at all."""

    def __init__(self, *shape: int) -> None:
        self.random = np.random.default_rng(shape)
        self.layers = [Layer("x", "Input", [], shape)]

    @property
    def last(self) -> Layer:
        return self.layers[-1]

    def add(self, op: str, inputs: list[Layer], shape: tuple[int, ...], **more: Any) -> Layer:
        self.layers.append(Layer(f"{op.lower()}{len(self.layers)}", op, inputs, shape, **more))
        return self.last

    def draw(self, *shape: int) -> list[Array]:
        weights = self.random.normal(0, (2 / math.prod(shape[1:])) ** 0.5, shape)
        return [weights.astype(np.float32), self.random.normal(0, 0.1, shape[0]).astype(np.float32)]

    def conv(self, x: Layer, channels: int, window: Pair, stride: Pair, **more: Any) -> Layer:
        sizes = [-(-size // step) for size, step in zip(x.shape[:2], stride, strict=True)]
        weights = self.draw(channels, x.shape[2] // more.get("groups", 1), *window)
        more = {"has_relu": True, "weights": weights, "window": window, "stride": stride} | more
        return self.add("Conv", [x], (*sizes, channels), **more)

    def separable(self, channels: int, stride: int = 1) -> Layer:
        width = self.last.shape[2]
        x = self.conv(self.last, width, (3, 3), (stride, stride), groups=width)
        return self.conv(x, channels, (1, 1), (1, 1))

    def pool(self, op: str, window: Pair) -> Layer:
        height, width, channels = self.last.shape
        shape = (height // window[0], width // window[1], channels)
        return self.add(op, [self.last], shape, window=window, stride=window)

    def dense(self, width: int, has_relu: bool = True) -> Layer:
        if len(self.last.shape) > 1:
            self.add("Flatten", [self.last], (math.prod(self.last.shape),))
        weights = self.draw(width, self.last.shape[0])
        return self.add("Gemm", [self.last], (width,), has_relu=has_relu, weights=weights)

    def classify(self, classes: int) -> "Net":
        self.pool("AveragePool", (self.last.shape[0], self.last.shape[1]))
        self.add("Softmax", [self.dense(classes, has_relu=False)], (classes,))
        return self

    def live_elements(self, counts_ends: bool = False) -> int:
        """The most that are live at once. The ends are the input and the result."""
        last_use = {x: i for i, layer in enumerate(self.layers) for x in [layer, *layer.inputs]}
        last_use |= {x.inputs[0]: last_use[x] for x in self.layers if x.op == "Flatten"}
        counted = self.layers if counts_ends else self.layers[1:-1]
        counted = [x for x in counted if x.op != "Flatten"]  # It shares its input's memory.
        return max(
            sum(math.prod(x.shape) for x in counted if self.layers.index(x) <= now <= last_use[x])
            for now in range(len(self.layers))
        )

    def multiplications(self) -> int:
        return sum(math.prod(x.shape) * x.weights[0][0].size for x in self.layers if x.weights)

    def samples(self, count: int) -> Array:
        """Each is a batch of one, with the channels last."""
        shape = (count, 1, *self.layers[0].shape)
        random = np.random.default_rng(shape)
        # Each has a level of its own, or pooling would make all results alike.
        levels = random.normal(0, 1, (count,) + (1,) * (len(shape) - 1))
        return (random.normal(0, 1, shape) + levels).astype(np.float32)


def keyword_spotter(channels: int = 64, blocks: int = 4, stride: Pair = (2, 2)) -> Net:
    """DS-CNN, of "Hello Edge", on 49 frames of 10 cepstral coefficients."""
    net = Net(49, 10, 1)
    net.conv(net.last, channels, (10, 4), stride)
    for _ in range(blocks):
        net.separable(channels)
    return net.classify(12)


def micro_speech() -> Net:
    """One wide convolution of a spectrogram, and a dense layer."""
    net = Net(49, 40, 1)
    net.conv(net.last, 8, (10, 8), (2, 2))
    net.dense(12, has_relu=False)
    return net


def depth_multiplier() -> Net:
    """Its first window's rows are not whole k-groups, and it has three of them."""
    net = Net(49, 13, 1)
    net.conv(net.last, 20, (3, 3), (2, 2))
    net.conv(net.last, 40, (3, 3), (2, 1), groups=20)
    return net.classify(12)


def grouped() -> Net:
    """Each group has six channels."""
    net = Net(49, 10, 1)
    net.conv(net.last, 24, (10, 4), (2, 2))
    net.conv(net.last, 24, (3, 3), (1, 1), groups=4)
    return net.classify(12)


def person_detector() -> Net:
    """MobileNet at a quarter of its width."""
    net = Net(96, 96, 3)
    net.conv(net.last, 8, (3, 3), (2, 2))
    for channels in 16, 32, 32, 64, 64, 128, 128, 128, 128, 128, 128, 256, 256:
        net.separable(channels, 2 if 16 < channels != net.last.shape[2] else 1)
    return net.classify(2)


def resnet() -> Net:
    net = Net(32, 32, 3)
    x = net.conv(net.last, 16, (3, 3), (1, 1))
    for channels, step in (16, 1), (32, 2), (64, 2):
        y = net.conv(x, channels, (3, 3), (step, step))
        y = net.conv(y, channels, (3, 3), (1, 1), has_relu=False)
        if step > 1:
            x = net.conv(x, channels, (1, 1), (step, step), has_relu=False)
        x = net.add("Add", [x, y], y.shape, has_relu=True)
    return net.classify(10)


def autoencoder() -> Net:
    net = Net(640)
    for width in 128, 128, 128, 128, 8, 128, 128, 128, 128:
        net.dense(width)
    net.dense(640, has_relu=False)
    return net


def odd_sizes() -> Net:
    """No count of channels is a multiple of four, and a pooling leaves a row out."""
    net = Net(19, 13, 3)
    net.conv(net.last, 10, (3, 3), (1, 1))
    net.conv(net.last, 7, (5, 3), (1, 1))
    net.pool("MaxPool", (2, 2))
    net.conv(net.last, 14, (3, 3), (1, 1), groups=7)
    net.separable(10, 2)
    net.conv(net.last, 6, (3, 2), (1, 1), groups=2)
    net.dense(9)
    net.dense(5, has_relu=False)
    return net


NETWORKS: dict[str, Callable[[], Net]] = {
    "keywords": keyword_spotter,
    "micro-speech": micro_speech,
    "multiplier": depth_multiplier,
    "grouped": grouped,
    "person": person_detector,
    "resnet": resnet,
    "autoencoder": autoencoder,
    "odd-sizes": odd_sizes,
}


def channels_first(x: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(x, -1, 1))


def onnx_nodes(layer: Layer) -> Iterator[onnx.NodeProto]:
    fields: dict[str, Any] = {"transB": 1} if layer.op == "Gemm" else {}
    if layer.op in ("Conv", "MaxPool", "AveragePool"):
        fields = {"kernel_shape": layer.window, "strides": layer.stride}
    if layer.op == "Conv":
        sizes = zip(layer.inputs[0].shape, layer.shape, layer.window, layer.stride, strict=False)
        totals = [max((made - 1) * step + taps - given, 0) for given, made, taps, step in sizes]
        fields["pads"] = [total // 2 for total in totals] + [-(-total // 2) for total in totals]
        fields["group"] = layer.groups
    operands = [x.name for x in layer.inputs]
    operands += [f"{layer.name}_{i}" for i in range(len(layer.weights))]
    linear = f"{layer.name}_linear" if layer.has_relu else layer.name
    yield helper.make_node(layer.op, operands, [linear], **fields)
    if layer.has_relu:
        yield helper.make_node("Relu", [linear], [layer.name])


def in_floats(net: Net, results: list[Layer] | None = None) -> onnx.ModelProto:
    def declared(x: Layer) -> onnx.ValueInfoProto:
        shape = (1, x.shape[-1], *x.shape[:-1])
        return helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, shape)

    nodes = [node for layer in net.layers[1:] for node in onnx_nodes(layer)]
    weights = {f"{x.name}_{i}": w for x in net.layers for i, w in enumerate(x.weights)}
    outputs = [declared(x) for x in results or [net.last]]
    graph = helper.make_graph(nodes, "g", [declared(net.layers[0])], outputs, initializers(weights))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


def quantize(
    model: onnx.ModelProto, samples: Array, folder: Path, form: str, **settings: Any
) -> onnx.ModelProto:
    """`form` is QDQ, or QOperator for QLinearConv and its kin. It takes and gives floats."""

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"x": x} for x in samples)

        def get_next(self) -> dict[str, Array] | None:
            return next(self.feeds, None)

    path = folder / "quantized.onnx"
    quantization.quantize_static(
        model, path, Reader(), quant_format=quantization.QuantFormat[form], **settings
    )
    return onnx.load(path)


def quantized(net: Net, folder: Path, form: str, activations: str = "QInt8") -> onnx.ModelProto:
    samples = np.array([channels_first(x) for x in net.samples(8)])
    kind = quantization.QuantType[activations]
    return quantize(in_floats(net), samples, folder, form, activation_type=kind, per_channel=True)


def with_integer_ends(model: onnx.ModelProto) -> onnx.ModelProto:
    """Leaves out the quantisation of the input, and the dequantisation of the result."""
    graph = model.graph
    (first,) = (node for node in graph.node if node.input[0] == graph.input[0].name)
    (last,) = (node for node in graph.node if node.output[0] == graph.output[0].name)
    graph.input[0].name, graph.output[0].name = first.output[0], last.input[0]
    for end, node in (graph.input[0], first), (graph.output[0], last):
        (zero_point,) = (x for x in graph.initializer if x.name == node.input[2])
        end.type.tensor_type.elem_type = zero_point.data_type
        graph.node.remove(node)
    return model


def parameters_of(model: onnx.ModelProto, tensor: str) -> tuple[float, int]:
    """The scale and the zero point that ONNX Runtime's quantiser gave a tensor."""
    values = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    return float(values[f"{tensor}_scale"]), int(values[f"{tensor}_zero_point"])


def calibrated(net: Net) -> dict[Layer, tuple[float, int]]:
    model = in_floats(net, net.layers[1:])
    runs = [[x, *onnx_runtime(model, [channels_first(x)])] for x in net.samples(4)]
    found: dict[Layer, tuple[float, int]] = {}
    for layer, values in zip(net.layers, zip(*runs, strict=True), strict=True):
        low, high = float(np.min(values, initial=0)), float(np.max(values, initial=0))
        found[layer] = (high - low) / 255, round(-128 - 255 * low / (high - low))
        if layer.op in ("MaxPool", "AveragePool", "Flatten"):
            found[layer] = found[layer.inputs[0]]
        if layer.op == "Softmax":
            found[layer] = 1 / 256, -128
    return found


def as_tflite(net: Net) -> bytes:
    """In int8 from end to end, with a scale for each channel of a convolution."""
    model, parameters, tensors = tflite_writer.Network(), calibrated(net), {}
    for layer in net.layers:
        y = tensors[layer] = model.tensor(np.int8, [1, *layer.shape], *parameters[layer])
        inputs = [tensors[x] for x in layer.inputs]
        fields: dict[str, Any] = {"fusedActivationFunction": int(layer.has_relu)}
        fields |= {"strideH": layer.stride[0], "strideW": layer.stride[1]}
        is_depthwise = layer.groups > 1
        if layer.weights:
            w, bias = layer.weights
            scales = np.abs(w).max((1, 2, 3) if w.ndim > 2 else None, keepdims=True) / 127
            w = np.round(w / scales)
            if w.ndim > 2:
                w = w.transpose(1, 2, 3, 0) if is_depthwise else w.transpose(0, 2, 3, 1)
            inputs.append(model.tensor(np.int8, w.shape, scales, data=w, axis=3 * is_depthwise))
            scales = scales.ravel() * parameters[layer.inputs[0]][0]
            inputs.append(model.tensor(np.int32, bias.shape, scales, data=np.round(bias / scales)))
        if layer.op == "Flatten":
            inputs.append(model.tensor(np.int32, [2], data=np.array([1, *layer.shape])))
        if layer.op.endswith("Pool"):
            fields |= {"padding": 1, "filterHeight": layer.window[0]}
            fields |= {"filterWidth": layer.window[1]}
        name, options = {
            "Input": ("", ""),
            "Conv": ("CONV_2D", "Conv2DOptions"),
            "Gemm": ("FULLY_CONNECTED", "FullyConnectedOptions"),
            "Add": ("ADD", "AddOptions"),
            "AveragePool": ("AVERAGE_POOL_2D", "Pool2DOptions"),
            "MaxPool": ("MAX_POOL_2D", "Pool2DOptions"),
            "Flatten": ("RESHAPE", ""),
            "Softmax": ("SOFTMAX", "SoftmaxOptions"),
        }[layer.op]
        if is_depthwise:
            name, options = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
            fields["depthMultiplier"] = layer.shape[2] // layer.groups
        if name:
            model.operator(name, inputs, y, options, beta=1.0, **fields)
    return model.serialised(tensors[net.last])


def litert(tflite: bytes, x: Array) -> Array:
    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=tflite, experimental_op_resolver_type=kernels)
    return np.asarray(interpreter.get_signature_runner()(image=x)["scores"])


def as_tosa(tflite: bytes, folder: Path) -> Path:
    (folder / "model.tflite").write_bytes(tflite)
    converter = Path(sys.executable).with_name("tosa-converter-for-tflite")
    subprocess.run(
        [converter, "model.tflite", "--text", "-o", "model.mlir"], cwd=folder, check=True
    )
    return folder / "model.mlir"


def as_int8(x: Array, scale: float, zero_point: int) -> Array:
    return np.asarray(np.clip(np.round(x / scale) + zero_point, -128, 127), np.int8)


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto | Path
    inputs: list[Array]  # One for each run.
    expected: list[Array]  # From ONNX Runtime, or from LiteRT.
    step: float  # Between two values that a quantised result can have, or 0.
    live_bytes: int  # Of the graph's own activations, without the caller's input and result.


FORMS = ["qdq", "qdq-int8-ends", "qlinear-uint8", "tosa"]


def case_of(net: Net, form: str, folder: Path, runs: int) -> Case:
    """`form` is one of FORMS, or f32."""
    if form == "tosa":
        tflite, first = as_tflite(net), calibrated(net)[net.layers[0]]
        inputs = [as_int8(x, *first) for x in net.samples(runs)]
        expected = [litert(tflite, x) for x in inputs]
        return Case(as_tosa(tflite, folder), inputs, expected, 1, net.live_elements())
    inputs = [channels_first(x) for x in net.samples(runs)]
    if form == "f32":
        model, step, live = in_floats(net), 0.0, 4 * net.live_elements()
    else:
        kinds = ("QOperator", "QUInt8") if form == "qlinear-uint8" else ("QDQ", "QInt8")
        model = quantized(net, folder, *kinds)
        step, live = parameters_of(model, net.last.name)[0], net.live_elements(counts_ends=True)
    if form == "qdq-int8-ends":
        inputs = [as_int8(x, *parameters_of(model, "x")) for x in inputs]
        model, step, live = with_integer_ends(model), 1, net.live_elements()
    return Case(model, inputs, [onnx_runtime(model, [x])[0] for x in inputs], step, live)
