"""Long, wide and heavy graphs of any size, for test_large.py and tests/bench/scaling.

Each shape adds about `size` nodes, or bytes of weights, to a graph. None lets its values die out or
blow up, so a fault anywhere shows in the results.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from helpers import IR_VERSION, OPSET, Array, Model

ROWS, WIDTH = 6, 16


class Graph:
    """With `dynamic`, the inputs' first dimension is a symbol. Large weights go to `data`."""

    def __init__(self, dynamic: bool = False, data: Path | None = None) -> None:
        self.dynamic, self.data = dynamic, data
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.arguments: list[onnx.ValueInfoProto] = []
        self.inputs: list[Array] = []

    def floats(self, *shape: int) -> Array:
        return self.random.random(shape, np.float32) * 2 - 1

    def input(self, *shape: int) -> str:
        name = f"x{len(self.inputs)}"
        self.inputs.append(self.floats(ROWS, *shape))
        declared = ["rows" if self.dynamic else ROWS, *shape]
        self.arguments.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, declared))
        return name

    def weight(self, values: Any) -> str:
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        tensor = numpy_helper.from_array(array, f"w{len(self.weights)}")
        if self.data and array.nbytes > 4096:
            with self.data.open("ab") as file:
                place = file.tell(), file.write(tensor.raw_data)
            onnx.external_data_helper.set_external_data(tensor, self.data.name, *place)
            tensor.ClearField("raw_data")
            tensor = onnx.TensorProto.FromString(tensor.SerializeToString())  # Frees the bytes.
        self.weights.append(tensor)
        return str(tensor.name)

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        """An operand that is not a name becomes a weight."""
        names = [x if isinstance(x, str) else self.weight(x) for x in operands]
        result = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [result], f"n{result}", **attributes))
        return result

    def rotation(self) -> Array:
        return np.linalg.qr(self.floats(WIDTH, WIDTH).astype(float))[0]

    def model(self, results: list[str]) -> Model:
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        graph = helper.make_graph(self.nodes, "main", self.arguments, outputs, self.weights)
        imports = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=imports)


Shape = Callable[[Graph, int], list[str]]


def chain(step: Callable[[Graph, str], str], *shape: int) -> Shape:
    def build(g: Graph, size: int) -> list[str]:
        x = g.input(*shape or [WIDTH])
        while len(g.nodes) < size:
            x = step(g, x)
        return [x]

    return build


def elementwise(g: Graph, x: str) -> str:
    return g.op("Neg", g.op("Add", x, g.floats(WIDTH)))


def product(g: Graph, x: str) -> str:
    return g.op("Add", g.op("MatMul", x, g.rotation()), g.floats(WIDTH))


def reduction(g: Graph, x: str) -> str:
    """A reflection of each row, and a shift."""
    mean = g.op("ReduceMean", x, [1])
    return g.op("Add", g.op("Sub", x, g.op("Add", mean, mean)), g.floats(WIDTH))


def different(g: Graph, x: str) -> str:
    """A number of its own gives each step a kernel of its own."""
    x = g.op("MatMul", x, g.rotation())
    return g.op("Add", g.op("Max", x, -100.0 - len(g.nodes)), g.floats(WIDTH))


def view(g: Graph, x: str) -> str:
    """Such views do not compose."""
    turned = g.op("Transpose", g.op("Reshape", x, [-1, 5, 3]), perm=[0, 2, 1])
    return g.op("Reshape", turned, [-1, 15])


def convolution(g: Graph, x: str) -> str:
    return g.op("Add", x, g.op("Tanh", g.op("Conv", x, g.floats(4, 4, 3) / 999, pads=[1, 1])))


def quantized(g: Graph, x: str) -> str:
    shuffle = g.random.permutation(np.eye(WIDTH, dtype=np.int8))
    steps = g.op("DequantizeLinear", g.op("QuantizeLinear", x, 1 / 64, np.int8(0)), 1 / 64)
    return g.op("MatMul", steps, g.op("DequantizeLinear", shuffle, 1.0))


def scatter(g: Graph, x: str) -> str:
    column = g.random.integers(WIDTH, size=(ROWS, 1))
    return g.op("ScatterElements", x, column, g.floats(ROWS, 1), axis=1, reduction="add")


def branch(g: Graph, x: str) -> str:
    def side(name: str) -> onnx.GraphProto:
        node = helper.make_node("Add", [x, g.weight(g.floats(WIDTH))], [name])
        return helper.make_graph([node], name, [], [helper.make_empty_tensor_value_info(name)])

    condition = g.op("Greater", g.op("ReduceMax", g.op("Mul", "x0", g.floats(WIDTH))), 0.85)
    return g.op("If", condition, then_branch=side(f"{x}a"), else_branch=side(f"{x}b"))


def loop(g: Graph, x: str) -> str:
    step = helper.make_node("Add", [f"{x}in", g.weight(g.floats(WIDTH))], [f"{x}out"])
    return repeated(g, x, [step], 2)


def repeated(g: Graph, x: str, body: list[onnx.NodeProto], trips: int) -> str:
    """`body` computes `{x}out` from `{x}in`."""
    typed = helper.make_tensor_value_info
    going = typed(f"{x}going", onnx.TensorProto.BOOL, [])
    arguments = [typed(f"{x}step", onnx.TensorProto.INT64, []), going]
    arguments.append(typed(f"{x}in", onnx.TensorProto.FLOAT, None))
    results = [going, typed(f"{x}out", onnx.TensorProto.FLOAT, None)]
    return g.op("Loop", trips, "", x, body=helper.make_graph(body, "body", arguments, results))


def size_from_data(g: Graph, x: str) -> str:
    """Each step has a symbol of its own, and so kernels of its own."""
    return g.op("Add", x, g.op("ReduceMax", g.op("Tile", g.floats(2), ones_from_data(g))))


def ones_from_data(g: Graph) -> str:
    peak = g.op("ReduceMax", g.op("Abs", g.op("Mul", "x0", g.floats(WIDTH))), [0, 1])
    return g.op("Cast", g.op("Ceil", g.op("Reshape", peak, [1])), to=onnx.TensorProto.INT64)


def codes(g: Graph, size: int) -> list[str]:
    """All of it is a function of one byte, which would make a table if it were short."""
    x = g.op("DequantizeLinear", g.op("QuantizeLinear", g.input(WIDTH), 1 / 64), 1 / 64)
    x = g.op("Sigmoid", x)
    while len(g.nodes) < size:
        x = g.op("Neg", g.op("Add", x, 0.25))
    return [x, g.op("QuantizeLinear", x, 1 / 64, np.int8(0))]


def transformer_layer(g: Graph, x: str) -> str:
    def linear(y: str, inputs: int = WIDTH, outputs: int = WIDTH) -> str:
        return g.op("Add", g.op("MatMul", y, g.floats(inputs, outputs) / 16), g.floats(outputs))

    def heads(y: str, *order: int) -> str:
        return g.op("Transpose", g.op("Reshape", linear(y), [-1, 2, WIDTH // 2]), perm=order)

    def normal(y: str) -> str:
        return g.op("LayerNormalization", y, g.floats(WIDTH), g.floats(WIDTH))

    y = normal(x)
    scores = g.op("Mul", g.op("MatMul", heads(y, 1, 0, 2), heads(y, 1, 2, 0)), 0.35)
    mixed = g.op("MatMul", g.op("Softmax", scores), heads(y, 1, 0, 2))
    merged = g.op("Reshape", g.op("Transpose", mixed, perm=[1, 0, 2]), [-1, WIDTH])
    x = g.op("Add", x, linear(merged))
    hidden = g.op("Gelu", linear(normal(x), outputs=4 * WIDTH))
    return g.op("Add", x, linear(hidden, inputs=4 * WIDTH))


def shifts(g: Graph, size: int) -> list[str]:
    """They all fold into one product's bias."""
    x = g.op("MatMul", g.input(WIDTH), g.rotation())
    for _ in range(size - 1):
        x = g.op("Add", x, g.floats(WIDTH))
    return [x]


def into_concat(g: Graph, size: int) -> list[str]:
    x = g.input(WIDTH)
    return [g.op("Concat", *(g.op("Add", x, g.floats(WIDTH)) for _ in range(size)), axis=1)]


def into_sum(g: Graph, size: int) -> list[str]:
    x = g.op("MatMul", g.input(WIDTH), g.rotation())
    return [g.op("Sum", *(g.op("Mul", x, g.floats(WIDTH)) for _ in range(size)))]


def siblings(g: Graph, size: int) -> list[str]:
    x = g.input(WIDTH)
    return [g.op("Concat", *(product(g, x) for _ in range(size // 2)), axis=1)]


def duplicates(g: Graph, size: int) -> list[str]:
    x = g.input(WIDTH)
    return [g.op("Concat", *(g.op("Abs", x) for _ in range(size)), axis=1)]


def ports(g: Graph, size: int) -> list[str]:
    return [g.op("Neg", g.input(WIDTH)) for _ in range(size)]


def long_lives(g: Graph, size: int) -> list[str]:
    """As in a U-Net, the first value to be computed is the last to be read."""
    kept = [g.input(WIDTH)]
    for _ in range(size // 3):
        kept.append(g.op("MatMul", kept[-1], g.rotation()))
    x = kept.pop()
    while kept:
        x = g.op("Add", g.op("MatMul", x, g.rotation()), kept.pop())
    return [x]


def unrolled(g: Graph, size: int) -> list[str]:
    """A recurrence, written out. Each step reads a slice of one value, and shares one weight."""
    steps = g.op("Abs", g.input(size // 3 * WIDTH))
    states, weight = [g.input(WIDTH)], g.weight(g.rotation())
    for start in range(0, size // 3 * WIDTH, WIDTH):
        step = g.op("Slice", steps, [start], [start + WIDTH], [1])
        states.append(g.op("Add", g.op("MatMul", states[-1], weight), step))
    return [g.op("Concat", *states, axis=1)]


GRAPHS: dict[str, Shape] = {
    "elementwise": chain(elementwise),
    "products": chain(product),
    "reductions": chain(reduction),
    "different": chain(different),
    "views": chain(view, 15),
    "convolutions": chain(convolution, 4, 8),
    "quantized": chain(quantized),
    "scatters": chain(scatter),
    "branches": chain(branch),
    "loops": chain(loop),
    "sizes": chain(size_from_data),
    "codes": codes,
    "shifts": shifts,
    "concat": into_concat,
    "sum": into_sum,
    "siblings": siblings,
    "duplicates": duplicates,
    "ports": ports,
    "long-lives": long_lives,
    "unrolled": unrolled,
    "transformer": chain(transformer_layer),
}
COSTLY = ["different", "loops", "sizes"]  # LLVM compiles a kernel for each of their steps.


def many_weights(g: Graph, size: int) -> list[str]:
    x = g.input(1000)
    for _ in range(size // (3 * 10**6 * 2)):
        hidden = g.op("MatMul", x, g.floats(1000, 750) / 999)
        x = g.op("Add", x, g.op("Gemm", hidden, g.floats(1000, 750) / 99, transB=1))
    return [x]


def two_weights(g: Graph, size: int) -> list[str]:
    """As a language model's last layer has. A tensor of ONNX holds less than 2 GiB."""
    x = g.input(1000)
    return [g.op("Gemm", x, g.floats(size // 8000, 1000), transB=1) for _ in range(2)]


def quantized_weights(g: Graph, size: int) -> list[str]:
    x = g.input(1024)
    for _ in range(round(size / 2**20)):
        stored = g.random.integers(-127, 128, (1024, 1024), np.int8)
        weights = g.op("DequantizeLinear", stored, (g.floats(1024) + 2) / 2**20)
        x = g.op("Add", x, g.op("MatMul", x, weights))
    return [x]


def block_weights(g: Graph, size: int) -> list[str]:
    """MatMulNBits of 4 bits in blocks of 32. A tenth is in the last, as in a model of 3B."""
    width = 2048
    column_bytes = width // 2 + width // 32 * 4

    def matmul(x: str, columns: int) -> str:
        values = g.random.integers(0, 256, (columns, width // 32, 16), np.uint8)
        scales = (g.floats(columns, width // 32) + 2) / 2**17
        settings = {"K": width, "N": columns, "bits": 4, "block_size": 32, "accuracy_level": 4}
        return g.op("MatMulNBits", x, values, scales, domain="com.microsoft", **settings)

    x = g.input(width)
    for _ in range(round(0.9 * size / (width * column_bytes))):
        x = g.op("Add", x, matmul(x, width))
    return [matmul(x, size // 10 // column_bytes)]


def one_block_weight(g: Graph, size: int) -> list[str]:
    """The same in one matrix, as the output layer of a small language model is much of it."""
    k, n = 2048, size * 8 // 5 // 2048
    values = g.random.integers(0, 256, (n, k // 32, 16), np.uint8)
    settings = {"K": k, "N": n, "bits": 4, "block_size": 32, "accuracy_level": 4}
    inputs = g.input(k), values, g.floats(n, k // 32)
    return [g.op("MatMulNBits", *inputs, domain="com.microsoft", **settings)]


WEIGHTS: dict[str, Shape] = {
    "many-weights": many_weights,
    "two-weights": two_weights,
    "quantized-weights": quantized_weights,
    "block-weights": block_weights,
    "one-block-weight": one_block_weight,
}
