"""Quantised types, against the specification's formulas in NumPy and JAX."""

from dataclasses import dataclass

import numpy as np
import pytest
from jax import lax
from mlir_text import function

from jax_cases import assert_runs, compile_text


@dataclass
class Quantized:
    scale: object
    zero_point: object = 0
    storage: str = "i8"
    axis: int | None = None
    limits: tuple[int, int] | None = None
    expressed: str = "f32"

    def of(self, *shape):
        pairs = zip(*np.atleast_1d(*np.broadcast_arrays(self.scale, self.zero_point)), strict=True)
        listed = ", ".join(f"{scale:e}:{zero_point}" for scale, zero_point in pairs)
        limits = "<{}:{}>".format(*self.limits) if self.limits else ""
        rest = f", {listed}" if self.axis is None else f":{self.axis}, {{{listed}}}"
        sizes = "".join(f"{size}x" for size in shape)
        return f"tensor<{sizes}!quant.uniform<{self.storage}{limits}:{self.expressed}{rest}>>"

    def parameters(self, x):
        shape = [-1 if axis == self.axis else 1 for axis in range(np.ndim(x))]
        scale = np.reshape(self.scale, shape).astype(f"float{self.expressed[1:]}")
        return scale, np.reshape(self.zero_point, shape if np.ndim(self.zero_point) else [])

    def quantize(self, x):
        scale, zero_point = self.parameters(x)
        bits, signed = int(self.storage[1:]), self.storage[0] == "i"
        low, high = self.limits or (-signed << bits - 1, (1 << bits - signed) - 1)
        shifted = np.asarray(x) / scale + zero_point.astype(scale.dtype)
        held = f"{'' if signed else 'u'}int{max(bits, 8)}"
        return np.clip(np.rint(shifted).astype(float), low, high).astype(held)

    def dequantize(self, x):
        scale, zero_point = self.parameters(x)
        return (x.astype(np.int64) - zero_point).astype(scale.dtype) * scale


def int8(*shape, seed=0):
    return np.random.default_rng(seed).integers(-127, 128, shape).astype(np.int8)


def constant(name, values, declared):
    plain = "x".join(map(str, [*values.shape, f"i{values.itemsize * 8}"]))
    value = f"dense<{values.tolist()}> : tensor<{plain}>"
    return f"{name} = stablehlo.constant() {{value = {value}}} : () -> {declared}"


def program(arguments, lines, results):
    """The arguments and the results map names to types."""
    head = ", ".join(f"{name}: {kind}" for name, kind in arguments.items())
    kinds = ", ".join(results.values())
    end = f"return {', '.join(results)} : {kinds}"
    return "\n".join([f"func.func @main({head}) -> ({kinds}) {{", *lines, end, "}"])


# The scales are mostly powers of two, so that sums are exact in any order and ties are common.
A, B, OUT = Quantized(0.125, -5), Quantized(0.25, 2), Quantized(0.5, 3)


def test_conversions_follow_the_specification_at_ties_and_limits(plumb):
    x = (np.arange(-300, 300, dtype=np.float32) / 16).reshape(3, 200)
    kinds = [
        A,
        Quantized(0.1, 128, "u8"),
        Quantized([0.125, 0.3, 0.0625], [1, 0, -7], axis=0, limits=(-127, 127)),
        Quantized(0.5, 1, "i4"),
        Quantized(2, 9, "u4"),
        Quantized(0.0003, -11, "i16"),
        Quantized(0.000001, 70001, "i32"),
    ]
    lines, results, expected = [], {}, []
    for i, kind in enumerate(kinds):
        plain, declared, other = "tensor<3x200xf32>", kind.of(3, 200), OUT.of(3, 200)
        lines += [
            f"%q{i} = stablehlo.uniform_quantize %x : ({plain}) -> {declared}",
            f"%d{i} = stablehlo.uniform_dequantize %q{i} : ({declared}) -> {plain}",
            f"%r{i} = stablehlo.uniform_quantize %q{i} : ({declared}) -> {other}",
        ]
        results |= {f"%q{i}": declared, f"%d{i}": plain, f"%r{i}": other}
        real = kind.dequantize(kind.quantize(x))
        expected += [kind.quantize(x), real, OUT.quantize(real)]
    text = program({"%x": "tensor<3x200xf32>"}, lines, results)
    assert_runs(plumb, compile_text(plumb, text), [x], expected)


def test_operations_dequantize_compute_and_quantize(plumb):
    a, b, out, rows = A.of(4, 6), B.of(4, 6), OUT.of(4, 6), Quantized([1, 2, 4, 0.5], 1, axis=0)
    columns, wide = Quantized(rows.scale, 1, axis=1), Quantized(0.0625, 7, "i32")
    x, y = int8(4, 6), int8(4, 6, seed=1)
    u, v = A.dequantize(x), B.dequantize(y)

    def body(op, scalar):
        block = f"^bb0(%p: {scalar}, %q: {scalar}): %s = stablehlo.{op} %p, %q : {scalar}"
        return f"({{ {block}\n stablehlo.return %s : {scalar} }})"

    window = "{window_dimensions = array<i64: 2, 2>, window_strides = array<i64: 2, 2>}"
    padding = "low = [1, 0], high = [0, 0], interior = [0, 0]"
    cases = {
        f"stablehlo.add %x, %y : ({a}, {b})": (out, OUT.quantize(u + v)),
        f"stablehlo.multiply %x, %y : ({a}, {b})": (out, OUT.quantize(u * v)),
        f"stablehlo.maximum %x, %y : ({a}, {b})": (out, OUT.quantize(np.maximum(u, v))),
        f"stablehlo.abs %x : ({a})": (a, A.quantize(abs(u))),
        f"stablehlo.tanh %x : ({a})": (a, A.quantize(np.tanh(u))),
        f"stablehlo.compare LT, %x, %y : ({a}, {b})": ("tensor<4x6xi1>", u < v),
        f"stablehlo.bitcast_convert %x : ({a})": ("tensor<4x6xi8>", x),
        f"stablehlo.add %x, %z : ({a}, {rows.of(4, 6)})": (
            rows.of(4, 6),
            rows.quantize(u + rows.dequantize(y)),
        ),
        f"stablehlo.transpose %z, dims = [1, 0] : ({rows.of(4, 6)})": (columns.of(6, 4), y.T),
        f"stablehlo.concatenate %x, %y, dim = 0 : ({a}, {b})": (
            OUT.of(8, 6),
            OUT.quantize(np.concatenate([u, v])),
        ),
        f"stablehlo.pad %x, %zero, {padding} : ({a}, {A.of()})": (
            A.of(5, 6),
            np.pad(x, [(1, 0), (0, 0)], constant_values=-5),
        ),
        "stablehlo.iota dim = 1": (out, OUT.quantize(np.indices((4, 6), np.float32)[1])),
        f'"stablehlo.reduce"(%x, %zero) {body("add", wide.of())} {{dimensions = array<i64: 1>}}'
        f" : ({a}, {A.of()})": (wide.of(4), wide.quantize(u.sum(1))),
        f'"stablehlo.reduce_window"(%x, %zero) {body("maximum", A.of())} {window}'
        f" : ({a}, {A.of()})": (A.of(2, 3), x.reshape(2, 2, 3, 2).max((1, 3), initial=-5)),
    }
    lines = [constant("%zero", np.int8(-5), A.of())]
    for i, (op, (kind, _)) in enumerate(cases.items()):
        lines.append(f"%{i} = {op} {'->' if ':' in op else ':'} {kind}")
    results = {f"%{i}": kind for i, (kind, _) in enumerate(cases.values())}
    text = program({"%x": a, "%y": b, "%z": rows.of(4, 6)}, lines, results)
    assert_runs(plumb, compile_text(plumb, text), [x, y, y], [e for _, e in cases.values()])


def layer(op, is_hybrid):
    """The text of a layer whose weights are quantised per channel, its input and its result."""
    x, w = (int8(5, 64), int8(64, 32)) if op == "dot" else (int8(1, 6, 6, 8), int8(3, 3, 8, 32))
    weights = Quantized(2.0 ** -(np.arange(32) % 3 + 4), axis=w.ndim - 1, limits=(-127, 127))
    u, v = A.dequantize(x), weights.dequantize(w)
    if op == "dot":
        y, call = u @ v, "dot_general %x, %w, contracting_dims = [1] x [0]"
    else:
        y = lax.conv_general_dilated(u, v, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        call = """convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
            window = {pad = [[1, 1], [1, 1]]}
            {batch_group_count = 1 : i64, feature_group_count = 1 : i64}"""
    out = Quantized(4, 3)
    given, result = A.of(*x.shape), out.of(*y.shape)
    if is_hybrid:
        given, result = (f"tensor<{'x'.join(map(str, z.shape))}xf32>" for z in (x, y))
    lines = [
        constant("%w", w, weights.of(*w.shape)),
        f"%y = stablehlo.{call} : ({given}, {weights.of(*w.shape)}) -> {result}",
    ]
    text = program({"%x": given}, lines, {"%y": result})
    return (text, u, y) if is_hybrid else (text, x, out.quantize(y))


@pytest.mark.parametrize("op", ["dot", "convolution"])
@pytest.mark.parametrize("is_hybrid", [False, True])
def test_layers_keep_their_integers(plumb, op, is_hybrid):
    text, x, y = layer(op, is_hybrid)
    assert_runs(plumb, compile_text(plumb, text), [x], [y])
    lines = plumb.emit(text, "dispatch", "--cpu=x86-64-v4").splitlines()
    (matmul,) = [line for line in lines if "plumb_tensor.contract" in line]
    assert matmul.endswith("xf32>" if is_hybrid else "xi32>")
    assert any('buffer "weight"' in line and "i8, " in line for line in lines)


@pytest.mark.parametrize(
    ("op", "element", "words"),
    [
        ("convert", "i8:f32, 0.5", ["uniform_quantize", "bitcast_convert"]),
        ("uniform_quantize", "i8:f32:0, {0.5, 0.25}", ["quantised axis", "3", "2"]),
        ("uniform_quantize", "i8:f32:1, {0.5, 0.25, 1.0}", ["rank 1", "axis 1"]),
        ("uniform_quantize", "i8:f32:{0:3}, {0.5}", ["not in blocks"]),
        ("uniform_quantize", "i8:f32, 0.0", ["positive"]),
        ("uniform_quantize", "i8:f32, 0.5:200", ["zero point is out of range"]),
        ("uniform_quantize", "f8E5M2:f32, 0.5", ["stored as an integer"]),
    ],
)
def test_refusals_name_their_cause(plumb, op, element, words):
    line = f"%y = stablehlo.{op} %v : (<3xf32>) -> tensor<3x!quant.uniform<{element}>>"
    plumb.refuses_model(function(line, "%v: <3xf32>"), *words)


def test_bodies_loops_and_indices_on_a_dynamic_batch(plumb):
    a, one, wide = A.of("?", 4), A.of(), Quantized(0.0625, 7, "i32")
    w, rows = wide.of(), A.of(2, 4)
    add = (
        f"{{ ^bb0(%p: {w}, %q: {w}): %s = stablehlo.add %p, %q : {w}\n stablehlo.return %s : {w} }}"
    )
    less = f"""{{ ^bb0(%p: {one}, %q: {one}):
        %s = stablehlo.compare LT, %p, %q : ({one}, {one}) -> tensor<i1>
        stablehlo.return %s : tensor<i1> }}"""
    lines = f"""
    %i = stablehlo.constant dense<[[2], [2]]> : tensor<2x1xi32>
    %rows = "stablehlo.gather"(%x, %i) {{dimension_numbers = #stablehlo.gather<offset_dims = [1],
      collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
      slice_sizes = array<i64: 1, 4>}} : ({a}, tensor<2x1xi32>) -> {rows}
    %added = "stablehlo.scatter"(%x, %i, %rows) ({add}) {{scatter_dimension_numbers =
      #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0],
      scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}
      : ({a}, tensor<2x1xi32>, {rows}) -> {wide.of("?", 4)}
    %sorted = "stablehlo.sort"(%x) ({less}) {{dimension = 1 : i64}} : ({a}) -> {a}
    %first = stablehlo.constant dense<true> : tensor<i1>
    %loop:2 = stablehlo.while(%go = %first, %v = %x) : tensor<i1>, {a}
    cond {{ stablehlo.return %go : tensor<i1> }} do {{
      %stop = stablehlo.not %go : tensor<i1>
      %twice = stablehlo.add %v, %v : {a}
      stablehlo.return %stop, %twice : tensor<i1>, {a}
    }}"""
    results = {"%rows": rows, "%added": wide.of("?", 4), "%sorted": a, "%loop#1": a}
    module = compile_text(plumb, program({"%x": a}, [lines], results))
    for x in int8(3, 4), int8(9, 4):
        u = A.dequantize(x)
        added = u * np.where(np.arange(len(x)) == 2, 3, 1)[:, None]
        expected = [x[[2, 2]], wide.quantize(added), np.sort(x), A.quantize(u + u)]
        assert_runs(plumb, module, [x], expected)
