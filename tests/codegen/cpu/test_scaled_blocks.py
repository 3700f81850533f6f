"""Layers in block-scaled int16 and int8, which a precision plan asks for.

The oracle is ONNX Runtime in f32. An error must lie in the range that the format's step size gives:
a smaller one would mean that the layer had stayed in f32.
"""

import platform

import numpy as np
import onnx
import pytest

from helpers import from_nodes, onnx_runtime, parse, random_floats

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")

ERRORS = {"int16-fine": (1e-5, 1.1e-4), "int16": (1e-5, 2.2e-4), "int8": (1e-3, 1.5e-2)}
MACHINES = [
    ["--cpu=host"],
    ["--cpu=x86-64-v3"],
    ["--cpu=x86-64"],
    ["--cpu=x86-64-v3", "--tile-class=avx512"],  # It takes the fast inner product anywhere.
]
# K is short, has no whole k-groups, needs padding or has many blocks. N leaves each kind of tail.
SIZES = [(6, 5), (37, 16), (300, 70), (768, 130)]
node = onnx.helper.make_node


def plan(plumb, precisions):
    path = plumb.new_path(".plan")
    path.write_text("".join(f"{precision} {name}\n" for name, precision in precisions.items()))
    return f"--precision-plan={path}"


def relative_error(actual, expected):
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def assert_errors(actual, expected, ranges):
    for got, wanted, (least, most) in zip(actual, expected, ranges, strict=True):
        assert got.shape == wanted.shape
        assert least < relative_error(got, wanted) < most


def matmuls(layers, rows="m"):
    """Each layer is (K, N, precision)."""
    names = [f"y{i}" for i in range(len(layers))]
    nodes = [node("MatMul", [f"x{i}", f"w{i}"], [name]) for i, name in enumerate(names)]
    weights = {f"w{i}": random_floats(k, n, seed=i) for i, (k, n, _) in enumerate(layers)}
    inputs = {f"x{i}": np.zeros((1, k), "f4") for i, (k, _, _) in enumerate(layers)}
    shapes = {name: [rows, x.shape[1]] for name, x in inputs.items()}
    model = from_nodes(nodes, inputs, names, weights, shapes=shapes)
    return model, {name: layer[2] for name, layer in zip(names, layers, strict=True)}


LAYERS = [(k, n, precision) for k, n in SIZES for precision in ("int16", "int8")]
LAYERS.append((300, 40, "int16-fine"))


@pytest.mark.parametrize("flags", MACHINES, ids=" ".join)
def test_each_size_with_any_number_of_rows(plumb, flags):
    model, precisions = matmuls(LAYERS if flags == MACHINES[0] else LAYERS[2:6])
    module = plumb.compile(model, plan(plumb, precisions), *flags)
    for rows in (3, 7, 230):
        inputs = [random_floats(rows, weight.dims[0]) for weight in model.graph.initializer]
        actual = plumb.run(module, inputs, results=len(inputs))
        assert_errors(actual, onnx_runtime(model, inputs), map(ERRORS.get, precisions.values()))


@pytest.mark.parametrize("processor", ["cortex-a53", "neoverse-n1", "max"])
def test_each_size_on_arm(plumb, run_on_arm, processor):
    model, precisions = matmuls(LAYERS[2:6], rows=9)
    module = plumb.compile(model, plan(plumb, precisions), "--triple=aarch64")
    inputs = [random_floats(9, weight.dims[0]) for weight in model.graph.initializer]
    expected = onnx_runtime(model, inputs)
    _, actual = run_on_arm(processor, module, inputs, expected)
    assert_errors(actual, expected, map(ERRORS.get, precisions.values()))


def test_the_fast_inner_product_gives_the_bits_of_the_plain_one(plumb):
    model, precisions = matmuls([(512, 64, "int16"), (100, 33, "int16")], rows=21)
    inputs = [random_floats(21, 512), random_floats(21, 100)]
    flags = [plan(plumb, precisions), "--cpu=x86-64-v3"]
    assert "_fast" in plumb.emit(model, "asm", *flags, "--tile-class=avx512")
    fast = plumb.evaluate(model, inputs, *flags, "--tile-class=avx512")
    for x, y in zip(fast, plumb.evaluate(model, inputs, *flags), strict=True):
        assert x.tobytes() == y.tobytes()


@pytest.mark.parametrize("flags", [MACHINES[0], MACHINES[3]], ids=" ".join)
@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_nothing_saturates_or_leaves_its_row(plumb, precision, flags):
    """Rows that are parallel to a column give the largest sums that a block can have."""
    weights = random_floats(256, 32)
    weights[:, 0], weights[:, 1], weights[:, 2] = 1, -1, np.eye(256)[2]
    model = parse("g (float[12,256] x) => (float[12,32] y) { y = MatMul(x, w) }", {"w": weights})
    x = random_floats(12, 256)
    x[:4] = weights[:, :4].T
    x[4] *= 1e30
    x[5] *= 1e-28
    x[6] = -np.abs(x[6])
    x[8] = 0
    expected = x.astype(float) @ weights
    x[9, 200], x[10, 3], x[11, 17] = np.nan, np.inf, -np.inf
    [y] = plumb.evaluate(model, [x], plan(plumb, {"y": precision}), *flags)
    for row in range(8):
        assert 0 < relative_error(y[row], expected[row]) < 2 * ERRORS[precision][1]
    assert not y[8].any()
    assert not np.isfinite(y[9:]).any()


CONVOLUTIONS = {
    "padded": ((2, 24, 9, 7), (20, 24, 3, 3), {"pads": [1] * 4}),
    "strided": ((1, 40, 9, 9), (33, 40, 1, 1), {"strides": [2, 2]}),
    "dilated": ((1, 10, 30), (16, 10, 5), {"dilations": [3], "pads": [4, 2]}),
    "grouped": ((1, 24, 6, 6), (32, 12, 3, 3), {"group": 2}),
    "of three channels": ((1, 3, 12, 12), (16, 3, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
}


@pytest.mark.parametrize("precision", ["int16", "int8", "bf16"])
def test_convolutions(plumb, precision):
    nodes, inputs, weights = [], {}, {}
    for i, (name, (image, kernel, attributes)) in enumerate(CONVOLUTIONS.items()):
        nodes.append(node("Conv", [f"x{i}", f"w{i}"], [f"y{i}"], name, **attributes))
        inputs[f"x{i}"], weights[f"w{i}"] = random_floats(*image), random_floats(*kernel)
    model = from_nodes(nodes, inputs, [each.output[0] for each in nodes], weights)
    arrays = list(inputs.values())
    flag = plan(plumb, dict.fromkeys(CONVOLUTIONS, precision))
    actual = plumb.evaluate(model, arrays, flag, "--cpu=host")
    ranges = [ERRORS.get(precision, (5e-4, 4e-3))] * len(nodes)
    assert_errors(actual, onnx_runtime(model, arrays), ranges)


@pytest.mark.parametrize(
    ("precision", "has_transform", "errors"),
    [("int16", True, (1e-4, 2e-3)), ("int16-fine", False, ERRORS["int16-fine"])],
)
def test_only_plain_int16_takes_winograds_convolution(plumb, precision, has_transform, errors):
    text = "g (float[1,64,24,24] x) => (float[1,64,24,24] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    model, inputs = parse(text, {"w": random_floats(64, 64, 3, 3)}), [random_floats(1, 64, 24, 24)]
    flags = [plan(plumb, {"y": precision}), "--cpu=host"]
    assert ("plumb_tensor.transform" in plumb.emit(model, "dispatch", *flags)) == has_transform
    assert_errors(plumb.evaluate(model, inputs, *flags), onnx_runtime(model, inputs), [errors])


def test_a_model_in_f16(plumb):
    weights = {"w": random_floats(96, 40, dtype=np.float16)}
    model = parse("g (float16[5,96] x) => (float16[5,40] y) { y = MatMul(x, w) }", weights)
    x = random_floats(5, 96, dtype=np.float16)
    actual = plumb.evaluate(model, [x], plan(plumb, {"y": "int8"}), "--cpu=host")
    assert_errors(actual, [x.astype(float) @ weights["w"]], [ERRORS["int8"]])


def attention(causal, width):
    """Four query heads share two of keys. The second matmul of the node stands for the layer."""
    inputs = {"q": np.zeros((1, 4, 1, width), "f4")}
    inputs |= {"k": np.zeros((1, 2, 1, width), "f4"), "v": np.zeros((1, 2, 1, 21), "f4")}
    shapes = {name: [*x.shape[:2], "n", x.shape[3]] for name, x in inputs.items()}
    nodes = [node("Attention", list(inputs), ["y"], "layer", is_causal=causal)]
    return from_nodes(nodes, inputs, ["y"], shapes=shapes, opset=23)


def attention_inputs(length, width):
    sizes = [(4, width), (2, width), (2, 21)]
    return [random_floats(1, heads, length, size, seed=i) for i, (heads, size) in enumerate(sizes)]


@pytest.mark.parametrize("flags", MACHINES, ids=" ".join)
@pytest.mark.parametrize(("causal", "width"), [(0, 64), (1, 10)])
def test_attention(plumb, causal, width, flags):
    """The lengths end within a k-group, with a block of keys, and within a later one."""
    model = attention(causal, width)
    module = plumb.compile(model, plan(plumb, {"layer (2)": "int16"}), *flags)
    for length in (11, 96, 211):
        inputs = attention_inputs(length, width)
        assert_errors(plumb.run(module, inputs), onnx_runtime(model, inputs), [(1e-5, 2.2e-4)])


def test_attention_within_a_window(plumb):
    """The first key that a tile sees lies inside a block of V."""
    model = parse(
        """g (float[2,300,16] q, float[2,300,16] k, float[2,300,16] v, bool[300,300] mask)
        => (float[2,300,16] y) {
          kt = Transpose<perm=[0,2,1]>(k)  scores = MatMul(q, kt)  logits = Where(mask, scores, low)
          weights = Softmax(logits)  y = MatMul(weights, v) }""",
        {"low": np.float32(-np.inf)},
    )
    positions = np.arange(300)
    mask = np.abs(positions[:, None] - positions) < 20
    inputs = [*(random_floats(2, 300, 16, seed=i) for i in range(3)), mask]
    actual = plumb.evaluate(model, inputs, plan(plumb, {"y": "int16"}), "--cpu=host")
    assert_errors(actual, onnx_runtime(model, inputs), [(1e-5, 2.2e-4)])


def test_attention_on_arm(plumb, run_on_arm):
    model, inputs = attention(1, 10), attention_inputs(101, 10)
    flags = [
        plan(plumb, {"layer (2)": "int16"}),
        "--triple=aarch64",
        "--cpu=generic",
        "--dim=n=101",
    ]
    expected = onnx_runtime(model, inputs)
    _, actual = run_on_arm("cortex-a53", plumb.compile(model, *flags), inputs, expected)
    assert_errors(actual, expected, [(1e-5, 2.2e-4)])
