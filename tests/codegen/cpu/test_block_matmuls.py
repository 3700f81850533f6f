"""MatMulNBits with accuracy_level 4, whose activations a CPU quantises to int8.

The oracle is the operator's formula in NumPy, with the quantisation of docs/numerics.md.
"""

import json
import platform
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import pytest

from helpers import assert_close, from_nodes, onnx_runtime, random_floats

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


class Layer(NamedTuple):
    bits: int
    block: int
    k: int
    n: int
    zero_points: str | None = None  # "packed" or "float".
    scale_type: type = np.float32  # The scales are exact in it.
    seed: int = 0

    def random(self):
        return np.random.default_rng([self.bits, self.block, self.k, self.n, self.seed])

    def pack(self, values):
        count = 8 // self.bits
        values = np.pad(values, [(0, 0), (0, -values.shape[1] % count)])
        parts = values.reshape(self.n, -1, count) << np.arange(0, 8, self.bits)
        return parts.sum(-1).astype(np.uint8)

    def weights(self):
        """The node's inputs, and the matrix [n, k] that they stand for."""
        rng, blocks, top = self.random(), -(-self.k // self.block), 2**self.bits - 1
        values = rng.integers(0, top + 1, (self.n, blocks * self.block))
        values[:2] = [[top], [0]]  # These would overflow any sum that is too narrow.
        scales = (rng.uniform(-1, 1, (self.n, blocks)) / top).astype(self.scale_type).astype("f4")
        inputs = [self.pack(values).reshape(self.n, blocks, -1), scales]
        zeros = np.full(scales.shape, 2 ** (self.bits - 1))
        if self.zero_points == "packed":
            zeros = rng.integers(0, top + 1, scales.shape)
            inputs.append(self.pack(zeros))
        elif self.zero_points:
            zeros = rng.uniform(0, top, scales.shape).astype("f4")
            inputs.append(zeros)
        matrix = (values - zeros.repeat(self.block, 1)) * scales.repeat(self.block, 1).astype(float)
        return inputs, matrix[:, : self.k]

    def node(self, x, y, weights, level=4):
        """Adds its initializers to `weights`."""
        own = {f"{y}{i}": array for i, array in enumerate(self.weights()[0])}
        weights |= own
        sizes = {"K": self.k, "N": self.n, "bits": self.bits, "block_size": self.block}
        return onnx.helper.make_node(
            "MatMulNBits", [x, *own], [y], domain="com.microsoft", accuracy_level=level, **sizes
        )

    def in_blocks(self, x):
        length = 16 if self.block % 32 else 32
        return np.pad(x, [(0, 0), (0, -self.k % length)]).reshape(len(x), -1, length)

    def activations(self, rows):
        """No value is near a tie, so f32 and f64 round alike. Row 0 is all at the limit."""
        rng = self.random()
        q = self.in_blocks(rng.integers(-126, 127, (rows, self.k)).astype(float))
        q += rng.uniform(-0.4, 0.4, q.shape)
        q[:, :, 0] = rng.choice([-127, 127], q.shape[:2])
        q[0] = q[0, :, :1]
        x = q * rng.uniform(0.001, 0.01, (*q.shape[:2], 1))
        return x.reshape(rows, -1)[:, : self.k].astype("f4")

    def expected(self, x):
        blocks = self.in_blocks(x.astype(float))
        scale = np.maximum(np.abs(blocks).max(-1, keepdims=True), 1e-30) / 127
        quantised = (np.rint(blocks / scale) * scale).reshape(len(x), -1)[:, : self.k]
        return (quantised @ self.weights()[1].T).astype("f4")


def model_of(layers, rows="m", level=4):
    weights = {}
    nodes = [layer.node(f"x{i}", f"y{i}_", weights, level) for i, layer in enumerate(layers)]
    inputs = {f"x{i}": np.zeros((1, layer.k), "f4") for i, layer in enumerate(layers)}
    shapes = {name: [rows, x.shape[1]] for name, x in inputs.items()}
    return from_nodes(nodes, inputs, [node.output[0] for node in nodes], weights, shapes=shapes)


def case(layers, rows):
    inputs = [layer.activations(rows) for layer in layers]
    return inputs, [layer.expected(x) for layer, x in zip(layers, inputs, strict=True)]


LAYERS = [
    Layer(4, 32, 96, 48, scale_type=ml_dtypes.bfloat16),
    Layer(8, 32, 64, 35, scale_type=np.float16),
    Layer(2, 16, 45, 16, "packed"),
    Layer(8, 64, 160, 7, "packed"),
    Layer(4, 256, 300, 70, "float"),
]
PLAIN = LAYERS[0]


@pytest.mark.parametrize(
    "flags",
    [
        ["--cpu=host"],
        ["--cpu=x86-64-v3"],
        ["--cpu=x86-64-v2"],
        ["--cpu=x86-64"],
        ["--cpu=x86-64-v3", "--tile-class=avx512"],
    ],
    ids=" ".join,
)
def test_each_encoding_with_any_number_of_rows(plumb, flags):
    """The row counts take the GEMV, a partial tile, both, and several blocks of M."""
    module = plumb.compile(model_of(LAYERS), *flags)
    for rows in (1, 4, 7, 401):
        inputs, expected = case(LAYERS, rows)
        assert_close(plumb.run(module, inputs, results=len(LAYERS)), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("processor", "variant"), [("cortex-a53", "generic"), ("neoverse-n1", "generic+dotprod")]
)
def test_each_encoding_on_arm(plumb, run_on_arm, processor, variant):
    module = plumb.compile(model_of(LAYERS, rows=7), "--triple=aarch64")
    inputs, expected = case(LAYERS, 7)
    chosen, results = run_on_arm(processor, module, inputs, expected)
    assert chosen == variant
    assert_close(results, expected, atol=2e-5)


def test_it_quantises_as_onnx_runtime_does(plumb):
    model = model_of([PLAIN], rows=1)
    plumb.check(model, [PLAIN.activations(2)[1:]], flags=["--cpu=host"])


@pytest.mark.parametrize(
    ("level", "layer", "flag"),
    [
        (0, PLAIN, "--cpu=host"),
        (3, PLAIN, "--cpu=host"),
        (4, Layer(4, 8, 96, 48), "--cpu=host"),
        (4, PLAIN, "--target=cuda"),
        (4, LAYERS[2], "--target=vulkan"),
    ],
)
def test_what_keeps_f32_accuracy(plumb, level, layer, flag):
    x = layer.activations(3)
    expected = (x @ layer.weights()[1].T).astype("f4")
    assert_close(plumb.evaluate(model_of([layer], level=level), [x], flag), [expected])


def test_a_row_has_the_same_bits_alone_as_among_others_and_on_any_threads(plumb):
    layer = Layer(4, 32, 256, 200)
    module, x = plumb.compile(model_of([layer]), "--cpu=host"), random_floats(40, 256)
    [together] = plumb.run(module, [x], "--threads=3")
    [alone] = plumb.run(module, [x[17:18]], "--threads=1")
    assert alone.tobytes() == together[17].tobytes()


def test_special_values_stay_in_their_rows(plumb):
    x = PLAIN.activations(6)
    x[1], x[2] = 0, 1e-44
    expected = PLAIN.expected(x)
    x[3, 40], x[4, 70] = np.nan, -np.inf
    module = plumb.compile(model_of([PLAIN]), "--cpu=host")
    [y] = plumb.run(module, [x])
    assert not y[1].any()
    assert not np.isfinite(y[3:5]).any()
    assert_close([y[[0, 2, 5]]], [expected[[0, 2, 5]]])
    assert plumb.run(module, [x[:0]])[0].shape == (0, PLAIN.n)


def test_gated_mlp_is_one_matmul_kernel(plumb):
    """Its activations are transposed, so their rows are strided and have two axes."""
    gate, up, weights = Layer(4, 32, 96, 40), Layer(4, 32, 96, 40, seed=1), {}
    nodes = [
        onnx.helper.make_node("Transpose", ["x"], ["rows"], perm=[2, 1, 0]),
        gate.node("rows", "gate", weights),
        up.node("rows", "up", weights),
        onnx.helper.make_node("Sigmoid", ["gate"], ["sigmoid"]),
        onnx.helper.make_node("Mul", ["gate", "sigmoid"], ["silu"]),
        onnx.helper.make_node("Mul", ["silu", "up"], ["y"]),
    ]
    rows = gate.activations(12)
    x = np.ascontiguousarray(rows.reshape(3, 4, 96).T)
    model = from_nodes(nodes, {"x": x}, ["y"], weights, shapes={"x": [96, "a", "b"]})
    g = gate.expected(rows)
    expected = (g / (1 + np.exp(-g)) * up.expected(rows)).reshape(3, 4, 40)
    assert_close(plumb.evaluate(model, [x], "--cpu=host"), [expected], atol=1e-4)
    assert plumb.emit(model, "dispatch", "--cpu=host").count('launch "contract') == 1


@pytest.mark.parametrize("layer", [Layer(4, 32, 64, 37), Layer(8, 48, 100, 2)])
def test_three_matmuls_in_one_kernel_of_one_row(plumb, layer):
    layers, weights = [layer._replace(seed=seed) for seed in range(3)], {}
    nodes = [each.node("x", name, weights) for each, name in zip(layers, "abc", strict=True)]
    nodes.append(onnx.helper.make_node("Sum", ["a", "b", "c"], ["y"]))
    x = layer.activations(2)[1]
    model = from_nodes(nodes, {"x": x}, ["y"], weights)
    expected = sum(each.expected(x[None])[0] for each in layers)
    assert_close(plumb.evaluate(model, [x], "--cpu=host"), [expected])


def test_f16_with_a_bias(plumb):
    layer, weights = LAYERS[1], {}
    node = layer.node("x", "y", weights)
    node.input.extend(["", "", "bias"])
    weights |= {"y1": weights["y1"].astype("f2"), "bias": random_floats(layer.n, dtype="f2")}
    x = layer.activations(5).astype("f2")
    expected = (layer.expected(x) + weights["bias"]).astype("f2")
    model = from_nodes([node], {"x": x}, ["y"], weights)
    assert_close(plumb.evaluate(model, [x], "--cpu=host"), [expected], rtol=2e-3, atol=4e-3)


@pytest.mark.parametrize(("golden_level", "verdict"), [(4, "match"), (0, "rounding")])
def test_diagnosis_allows_for_the_quantisation(plumb, golden_level, verdict):
    x, golden = PLAIN.activations(4), plumb.new_path(".npy")
    np.save(golden, onnx_runtime(model_of([PLAIN], level=golden_level), [x])[0])
    flags = [*plumb.input_flags([x]), f"--expected_output=@{golden}", "--cpu=host", "--json"]
    done = plumb.call("diagnose", plumb.save(model_of([PLAIN])), *flags)
    assert json.loads(done.stdout)["verdict"] == verdict
