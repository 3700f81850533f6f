"""WebAssembly's own microkernels, in each variant, and the limits of its 32-bit indices."""

import subprocess

import numpy as np
import pytest
import test_block_matmuls as blocks
from onnx_cases import model_of
from test_cpu_matmuls import integer_case

from helpers import assert_close, assert_refusal, load, onnx_runtime, parse, random_floats
from kept import calls_of, modules_for, name_of
from layers import network
from web_helpers import RUNNER, WASM

VARIANTS = pytest.mark.parametrize("variant", ["generic+relaxed", "generic"])


def call(plumb, module, inputs, *flags):
    command = [RUNNER, f"--module={module}", *plumb.input_flags(inputs), *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def check(plumb, module, inputs, expected, *flags, **tolerance):
    paths = [plumb.new_path(".npy") for _ in expected]
    done = call(plumb, module, inputs, *flags, *(f"--output=@{path}" for path in paths))
    assert done.returncode == 0, done.stderr
    assert_close([load(path) for path in paths], expected, **tolerance)


@VARIANTS
def test_float_layers(plumb, variant):
    model, inputs = network("n")
    check(
        plumb,
        plumb.compile(model, WASM),
        inputs,
        onnx_runtime(model, inputs),
        f"--variant={variant}",
    )


@pytest.mark.parametrize("module", modules_for("wasm32"), ids=name_of)
def test_kept_modules(plumb, module):
    for function, inputs, expected in calls_of(module):
        check(plumb, module, inputs, expected, f"--function={function}")


def test_integer_products_are_exact(plumb):
    model, inputs, expected = integer_case()
    check(plumb, plumb.compile(model, WASM), inputs, expected)


@VARIANTS
@pytest.mark.parametrize("rows", [1, 7])
def test_each_encoding_of_weights(plumb, variant, rows):
    module = plumb.compile(blocks.model_of(blocks.LAYERS), WASM)
    check(plumb, module, *blocks.case(blocks.LAYERS, rows), f"--variant={variant}", atol=2e-5)


@VARIANTS
def test_f16_weights(plumb, variant):
    x, w = random_floats(29, 600), random_floats(600, 150, dtype=np.float16)
    model = model_of("_v = Cast<to = 1>(w)  y = MatMul(x, _v)", {"x": x}, {"w": w})
    expected = (x.astype(float) @ w.astype(float)).astype(np.float32)
    check(plumb, plumb.compile(model, WASM), [x], [expected], f"--variant={variant}", atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_positions_are_i64_although_indices_are_not(plumb, dtype):
    lines = """
        few, where = TopK(x, #[3])  many, order = TopK(x, #[200])
        moved = ScatterElements<axis = 1>(x, order, many)
        _start = Add(#1099511627776, n)  _end = Add(_start, #5)  far = Range(_start, _end, #1)"""
    x = np.random.default_rng(0).permutation(3000).reshape(3, 1000).astype(dtype)
    inputs = {"x": x, "n": np.array(7)}
    model = model_of(lines, inputs, shapes={"x": ["rows", "length"]})
    arrays = list(inputs.values())
    check(plumb, plumb.compile(model, WASM), arrays, onnx_runtime(model, arrays))


@pytest.mark.parametrize(("rows", "flags"), [(1_500_000, []), (70_001, ["--tile-class=micro"])])
def test_a_tall_matmul(plumb, rows, flags):
    """Its panels times its blocks of rows do not fit 32 bits."""
    x, w = random_floats(rows, 2), random_floats(2, 16)
    model = model_of("y = MatMul(x, w)", {"x": x}, {"w": w}, shapes={"x": ["n", 2]})
    check(plumb, plumb.compile(model, WASM, *flags), [x], [x @ w])


def test_a_large_angle_in_f64(plumb):
    x = np.array([1e22, -3e100, 7e300, 123456789012.5])
    module = plumb.compile(model_of("y = Sin(x)", {"x": x}), WASM)
    check(plumb, module, [x], [np.sin(x)], rtol=1e-15, atol=0)


def test_a_result_beyond_32_bits_is_refused(plumb):
    module = plumb.compile(parse("g (float[n,1] x, float[1,m] z) => (y) { y = Add (x, z) }"), WASM)
    x = random_floats(40_000, 1)
    assert_refusal(call(plumb, module, [x, x.T]), "too large", "40000x40000")


def test_a_loop_beyond_32_bits_is_refused(plumb):
    """No buffer is large, since the range is never stored."""
    graph = "g (int64 n) => (y) { r = Range (zero, n, one) y = ReduceMax (r) }"
    module = plumb.compile(parse(graph, {"zero": np.array(0), "one": np.array(1)}), WASM)
    check(plumb, module, [np.array(1000)], [np.array([999])])
    assert_refusal(call(plumb, module, [np.array(2**32 + 1000)]), "32-bit processor")
