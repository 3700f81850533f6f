"""The arena of a standalone object, and what its header says about quantised tensors."""

import re

import numpy as np
import pytest

from helpers import assert_close, onnx_runtime, parse, random_floats
from programs import HOST, emit, run_standalone


def macros_of(path):
    return dict(re.findall(r"(?m)^#define MODEL_(\w+) (.+)", path.with_suffix(".h").read_text()))


@pytest.mark.parametrize("seed", range(3))
def test_the_arena_is_the_most_that_is_live_at_once(plumb, seed):
    """Two slots would each be as large as their largest tensor, and first fit leaves holes."""
    widths = np.random.default_rng(seed).integers(1, 40, 24) * 16
    # A scan fuses with nothing, so each tensor is stored, and then scanned into another.
    lines = [f"s{i} = CumSum(t{i}, axis)  t{i + 1} = Gather(s{i}, w{i})" for i in range(23)]
    weights = {f"w{i}": np.arange(widths[i + 1]) % 2 for i in range(23)} | {"axis": np.int64(0)}
    graph = f"g (float[{widths[0]}] t0) => (float[{widths[23]}] t23) {{ {' '.join(lines)} }}"
    model, inputs = parse(graph, weights), [random_floats(widths[0])]
    path, expected = emit(plumb, model, "standalone"), onnx_runtime(model, inputs)
    assert_close(run_standalone(plumb, HOST, path, inputs, expected), expected)
    assert int(macros_of(path)["ARENA_SIZE"]) <= 4 * 2 * widths[1:-1].max() + 64


def parameters_of(path, tensor):
    macros = macros_of(path)
    if f"{tensor}_SCALE" not in macros:
        return None
    return np.float32(macros[f"{tensor}_SCALE"][:-1]), int(macros[f"{tensor}_ZERO_POINT"][1:-1])


PARAMETERS = {
    "s": np.float32(0.1),
    "z": np.int8(-7),
    "t": np.float32(1 / 3),
    "u": np.int8(100),
    "w": np.ones((4, 4), np.int8),
    "shape": np.array([2, 4]),
}


@pytest.mark.parametrize(
    "lines",
    [
        "r = Reshape(x, shape)  f = DequantizeLinear(r, s, z)  y = QuantizeLinear(f, t, u)",
        "p = QLinearMatMul(x, s, z, w, t, z, t, u)  y = Reshape(p, shape)",
    ],
)
def test_the_header_has_the_scales_and_zero_points_of_onnx(plumb, lines):
    model = parse(f"g (int8[1,2,4] x) => (int8[2,4] y) {{ {lines} }}", PARAMETERS)
    path, inputs = emit(plumb, model, "standalone"), [np.arange(8, dtype=np.int8).reshape(1, 2, 4)]
    assert parameters_of(path, "INPUT_0") == (np.float32(0.1), -7)
    assert parameters_of(path, "RESULT_0") == (np.float32(1 / 3), 100)
    expected = onnx_runtime(model, inputs)
    assert_close(run_standalone(plumb, HOST, path, inputs, expected), expected)


def test_a_tensor_with_two_scales_has_none_in_the_header(plumb):
    lines = "a = DequantizeLinear(x, s, z)  b = DequantizeLinear(x, t, z)  y = Add(a, b)"
    path = emit(
        plumb, parse(f"g (int8[4] x) => (float[4] y) {{ {lines} }}", PARAMETERS), "standalone"
    )
    assert parameters_of(path, "INPUT_0") is None and parameters_of(path, "RESULT_0") is None


def test_the_header_has_those_of_quantised_types(plumb):
    x, y = (f"tensor<4x!quant.uniform<i8:f32, {p}>>" for p in ("0.25:-3", "0.5"))
    text = f"""func.func @main(%x: {x}) -> {y} {{
      %y = stablehlo.uniform_quantize %x : ({x}) -> {y}
      return %y : {y}
    }}"""
    path = emit(plumb, text, "standalone")
    assert parameters_of(path, "INPUT_0") == (0.25, -3)
    assert parameters_of(path, "RESULT_0") == (0.5, 0)
