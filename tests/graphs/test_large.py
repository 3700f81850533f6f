"""Long and wide graphs give the right values, and compile on the small stack of a thread.

Their speed is for tests/bench/scaling to judge.
"""

import numpy as np
import pytest
from onnx import helper

from helpers import assert_close, cap, onnx_runtime, parse, random_floats
from large import COSTLY, GRAPHS, Graph, repeated


def compile_capped(plumb, model, *flags):
    module = plumb.new_path(".plumb")
    plumb.succeed("compile", plumb.save(model), *flags, "-o", module, preexec_fn=cap)
    return module


def check(plumb, model, inputs, flag="--cpu=host"):
    actual = plumb.run(compile_capped(plumb, model, flag), inputs, results=len(model.graph.output))
    assert_close(actual, onnx_runtime(model, inputs), rtol=1e-3, atol=1e-3)


def check_shape(plumb, name, size, flag="--cpu=host"):
    graph = Graph(dynamic=True)
    check(plumb, graph.model(GRAPHS[name](graph, size)), graph.inputs, flag)


@pytest.mark.parametrize("name", GRAPHS)
def test_shape(plumb, name):
    sizes = dict.fromkeys(COSTLY, 20) | {"views": 3000, "codes": 3000}
    check_shape(plumb, name, sizes.get(name, 450))


@pytest.mark.parametrize("target", ["cuda", "vulkan", "metal"])
@pytest.mark.parametrize("name", ["elementwise", "siblings"])
def test_shape_on_a_gpu(plumb, name, target):
    check_shape(plumb, name, 80, f"--target={target}")


def test_loops_within_loops(plumb):
    graph = Graph()
    x = graph.input(4)
    names = [x + "in" * depth for depth in range(29)]
    body = [helper.make_node("Neg", [f"{names[-1]}in"], [f"{names[-1]}out"])]
    for name in reversed(names[1:]):
        repeated(graph, name, body, 3 if name == names[-1] else 1)
        body = [graph.nodes.pop()]
        body[0].output[0] = f"{name.removesuffix('in')}out"
    model = graph.model([repeated(graph, x, body, 3)])
    assert_close(plumb.run(compile_capped(plumb, model), graph.inputs), [-graph.inputs[0]])


@pytest.mark.parametrize("count", [70, 4096])
def test_many_positions_after_a_dynamic_length(plumb, count):
    graph = f"""g (float[n] x, int64[{count}] z) => (int64[{count}] y, int64[{count}] p) {{
        length = Shape(x) p = Add(steps, length) y = Mul(p, z) }}"""
    model = parse(graph, {"steps": np.arange(count) ** 2})
    check(plumb, model, [random_floats(5), np.arange(count) % 7])


def test_a_long_list_of_sizes(plumb):
    nodes = " ".join(f"s{i + 1} = Concat<axis = 0>(s{i}, s{i})" for i in range(11))
    graph = f"g (float[n, m] x) => (int64[4096] s11) {{ s0 = Shape(x) {nodes} }}"
    check(plumb, parse(graph), [random_floats(5, 3)])


def test_costly_functions_in_a_row(plumb):
    nodes = " ".join(f"s{i} = Sin(v{i}) v{i + 1} = Softmax(s{i})" for i in range(20))
    graph = f"""g (float[1, 32, 12, 12] x) => (float[1, 32, 10, 10] v20) {{
        c = Conv(x, w) a = Sin(c) b = Cos(a) v0 = Tan(b) {nodes} }}"""
    check(
        plumb, parse(graph, {"w": random_floats(32, 32, 3, 3) / 16}), [random_floats(1, 32, 12, 12)]
    )


# Each has a weight that is one number, or one row, repeated.
REPEATED = {
    "conv": ("float[1, {0}, 12, 12]", "y = Conv(x, w)", np.float32(0.5), lambda n: [n, n, 3, 3]),
    "floats": (
        "float[1, {0}]",
        "p = MatMul(x, w) s = Mul(p, c) y = Add(s, c)",
        np.float32(0.5),
        lambda n: [n, n - 1],
    ),
    "bytes": ("uint8[1, {0}]", "y = MatMulInteger(x, w, zero)", np.int8(3), lambda n: [n, n]),
    "blocks": (
        "float[1, {0}]",
        "r = Expand(scale, shape) f = Cast<to = 1>(w) d = Mul(f, r) y = MatMul(x, d)",
        np.int8(3),
        lambda n: [n, n],
    ),
}


@pytest.mark.parametrize("name", REPEATED)
def test_a_repeated_weight_is_not_written_out(plumb, name):
    argument, nodes, number, shape = REPEATED[name]

    def model(n):
        result = "int32" if name == "bytes" else "float"
        graph = f"g ({argument.format(n)} x) => ({result}[] y) {{ w = Expand(c, shape) {nodes} }}"
        weights = {"c": number, "shape": shape(n), "zero": np.uint8(9), "scale": np.float32(0.25)}
        return parse(graph, weights)

    assert compile_capped(plumb, model(1 << 16), "--cpu=host").stat().st_size < 1 << 20
    sizes = [d.dim_value for d in model(64).graph.input[0].type.tensor_type.shape.dim]
    x = random_floats(*sizes)
    check(plumb, model(64), [np.uint8(abs(x) * 50) if name == "bytes" else x])


def test_padding_that_multiplies_is_left_to_the_run(plumb):
    nodes = " ".join(f"c{i + 1} = Pad(c{i}, p{i})" for i in range(6))
    graph = f"g (int64[1] i) => (float[1] y) {{ {nodes} y = Gather(c6, i) }}"
    weights = {"c0": np.float32([3, 4])} | {f"p{i}": [0, 4096 * 15**i] for i in range(6)}
    assert compile_capped(plumb, parse(graph, weights)).stat().st_size < 32 << 20


@pytest.mark.parametrize(
    ("shape", "first", "step", "weight"),
    [
        (
            (1, 32, 16, 16),
            "Identity(w)",
            "Conv<pads = [1, 1, 1, 1]>",
            random_floats(32, 32, 3, 3) / 17,
        ),
        ((2, 256), "DequantizeLinear(w, scale)", "MatMul", np.int8(random_floats(256, 256) * 16)),
    ],
)
def test_layers_that_share_a_weight_share_its_new_form(plumb, shape, first, step, weight):
    counts = []
    for layers in (1, 3):
        nodes = " ".join(f"v{i + 1} = {step}(v{i}, shared)" for i in range(layers))
        ends = f"(float{list(shape)} v0) => (float{list(shape)} v{layers})"
        graph = f"g {ends} {{ shared = {first} {nodes} }}"
        model = parse(graph, {"w": weight, "scale": np.float32(1 / 256)})
        counts.append(plumb.emit(model, "dispatch").count('buffer "weight"'))
    assert counts[0] == counts[1] > 0
    check(plumb, model, [random_floats(*shape)])
