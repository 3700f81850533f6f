"""Every operation of TOSA 1.0 and of the 1.1 draft, against the reference model."""

import ml_dtypes
import numpy as np
import pytest
from tosa_graphs import Graph, check, random_codes, tensor

from helpers import random_floats

NO_PADDING = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}


def test_float_functions(plumb):
    g = Graph()
    x, y = g.input(3 * random_floats(3, 7)), g.input(random_floats(1, 7))
    positive, no_shift, zero = g.op("abs", x), g.one(0, "i8"), g.one(0, "f32")
    g.give(*(g.op(op, x) for op in ["ceil", "floor", "cos", "sin", "erf", "exp", "identity"]))
    g.give(*(g.op(op, x) for op in ["sigmoid", "tanh", "reciprocal"]))
    g.give(g.op("log", positive), g.op("rsqrt", positive), g.op("pow", positive, y))
    g.give(g.op("add", x, y), g.op("sub", x, y), g.op("mul", x, y, no_shift))
    g.give(g.op("negate", x, zero, zero))
    g.give(g.op("select", g.op("greater", x, y, to="i1"), x, y, to="f32"))
    check(plumb, g)


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
def test_nan_modes(plumb, mode):
    values = random_floats(1, 4, 4, 3)
    values[0, :2, :2, 0] = values[0, 3, :, 1] = values[0, 2, 1, 2] = np.nan
    values[0, 1, :, 2] = [np.nan, -np.inf, -np.inf, np.nan]
    g = Graph()
    x, y = g.input(values), g.input(values[:, ::-1].copy())
    g.give(*(g.op(op, x, y, nan_mode=mode) for op in ["maximum", "minimum"]))
    g.give(*(g.op(op, x, axis=2, nan_mode=mode) for op in ["reduce_max", "reduce_min"]))
    g.give(g.op("argmax", x, to="i32", axis=2, nan_mode=mode))
    g.give(g.op("clamp", x, min_val="-0.5 : f32", max_val="0.25 : f32", nan_mode=mode))
    g.give(g.op("max_pool2d", x, kernel=[2, 2], stride=[1, 1], pad=[1, 0, 0, 1], nan_mode=mode))
    check(plumb, g)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_bits(plumb, dtype):
    g = Graph()
    x, y = g.input(random_codes(dtype, 4, 32)), g.input(random_codes(dtype, 1, 32))
    amounts = g.input((np.arange(32)[None] % np.iinfo(dtype).bits).astype(dtype))
    g.give(g.op("bitwise_not", x), *(g.op(f"bitwise_{op}", x, y) for op in ["and", "or", "xor"]))
    g.give(*(g.op(f"logical_{side}_shift", x, amounts) for side in ["left", "right"]))
    g.give(*(g.op("arithmetic_right_shift", x, amounts, round=r) for r in [False, True]))
    g.give(g.op("mul", x, y, g.one(0, "i8"), to="i32"))
    check(plumb, g)


def test_integer_arithmetic(plumb):
    g = Graph()
    x, y = (g.input(random_codes(np.int32, n, 33, bits=24)) for n in (3, 1))
    powers = g.input(
        np.array([0, -1, *(1 << np.arange(31)), *((2 << np.arange(30)) - 1)], np.int32)
    )
    codes = g.input(np.arange(-128, 128, dtype=np.int8))
    g.give(*(g.op(op, x, y) for op in ["add", "sub", "intdiv", "maximum", "minimum"]))
    g.give(*(g.op("mul", x, y, g.one(shift, "i8")) for shift in (17, 31)))
    g.give(g.op("abs", x), g.op("clz", powers), g.op("reduce_sum", x, axis=1))
    g.give(g.op("negate", codes, g.one(7, "i8"), g.one(-20, "i8")))
    g.give(g.op("clamp", codes, min_val="-3 : i8", max_val="90 : i8"))
    g.give(g.op("argmax", codes, to="i32", axis=0))
    p, q = g.op("greater_equal", x, y, to="i1"), g.op("equal", x, g.op("abs", x), to="i1")
    g.give(g.op("logical_not", p), *(g.op(f"logical_{op}", p, q) for op in ["and", "or", "xor"]))
    g.give(g.op("reduce_all", p, axis=0), g.op("reduce_any", q, axis=0))
    check(plumb, g)


def test_casts_round_to_even_saturate_and_wrap(plumb):
    g = Graph()
    reals = g.input(np.array([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, -300, 4e4, 3e9, -3e9], np.float32))
    wide = g.input(random_codes(np.int32, 9, bits=18))
    g.give(*(g.op("cast", reals, to=to) for to in ["i8", "i16", "i32", "f16", "bf16"]))
    g.give(*(g.op("cast", wide, to=to) for to in ["i1", "i8", "i16", "f32", "bf16"]))
    g.give(g.op("cast", g.op("cast", wide, to="i1"), to="i8"))
    check(plumb, g, rtol=0, atol=0)


@pytest.mark.parametrize("rounding", ["SINGLE_ROUND", "DOUBLE_ROUND"])
def test_rescale_rounds_as_specified(plumb, rounding):
    g = Graph()
    # Every value near zero, where a small shift has many ties of either sign.
    sums = g.input(np.arange(-600, 600, dtype=np.int32).reshape(-1, 4))
    large = g.input(random_codes(np.int32, 50, 4))
    codes = g.input(np.arange(-128, 128, dtype=np.int8))
    multipliers = [1 << 30, 1518500250, (1 << 31) - 1, 1234567890]
    g.give(g.rescale(sums, multipliers, [32, 33, 31, 29], "i8", (0, -7), rounding))
    g.give(g.rescale(sums, 1431655765, 33, "i16", rounding=rounding))
    g.give(g.rescale(large, multipliers, [32, 40, 55, 62], "i32", rounding=rounding))
    # A power of two is a shift, in 32 bits only where nothing can overflow.
    scaled = g.rescale(codes, 1 << 30, 10, "i32", (-5, 0), rounding)
    g.give(scaled, *(g.rescale(scaled, 1 << 30, s, "i32", rounding=rounding) for s in (31, 32, 51)))
    g.give(*(g.rescale(large, 1 << 30, s, "i32", rounding=rounding) for s in (32, 50)))
    check(plumb, g)


@pytest.mark.parametrize("cpu", ["host", "x86-64"])
def test_rescales_that_fit_in_32_bits(plumb, cpu):
    g, rng = Graph(), np.random.default_rng(0)
    halves = g.input(np.concatenate([random_codes(np.int16, 30, 37, bits=n) for n in (16, 6)]))
    multipliers = [0, (1 << 31) - 1, 3 << 29, *rng.integers(1 << 30, 1 << 31, 34)]
    # 30 bits are the most for which the upper half of a product is enough.
    for bits, least, most in [(16, 17, 40), (16, 31, 48), (30, 31, 60), (31, 32, 60), (16, 31, 62)]:
        x = g.op(
            "logical_left_shift", g.op("cast", halves, to="i32"), g.const(np.int32([[bits - 16]]))
        )
        shifts = np.linspace(least, most, 37)
        for rounding in ("SINGLE_ROUND", "DOUBLE_ROUND"):
            g.give(g.rescale(x, multipliers, shifts, "i32", rounding=rounding))
    check(plumb, g, flags=[f"--cpu={cpu}"])
    assert plumb.emit(g.text(), "tensor").count("mul_high") >= 3


def test_rescale_of_unsigned_and_wide_types(plumb):
    g, once = Graph(), {"rounding": "SINGLE_ROUND"}
    codes, halves = g.input(random_codes(np.int8, 64)), g.input(random_codes(np.int16, 64))
    wide = g.input(random_codes(np.int64, 32, 2, bits=46), element="i48")
    g.give(g.rescale(codes, 1 << 30, 30, "i8", (-128, 3), input_unsigned=True, **once))
    g.give(g.rescale(codes, 1500000000, 30, "i8", (3, -56), output_unsigned=True, **once))
    g.give(g.rescale(halves, 1500000000, 31, "i16", (-32768, 0), input_unsigned=True, **once))
    g.give(
        g.rescale(
            halves, 20000, 14, "i16", (0, -32768), output_unsigned=True, scale32=False, **once
        )
    )
    g.give(g.rescale(wide, [16385, 32767], [44, 47], "i16", scale32=False, **once))
    check(plumb, g)


@pytest.mark.parametrize("flags", [["--cpu=host"], ["--cpu=x86-64"]])
def test_tables(plumb, flags):
    g = Graph()
    codes = g.input(np.resize(np.arange(-128, 128, dtype=np.int8), (5, 103)))
    halves = g.input(random_codes(np.int16, 515))
    small = [g.const(random_codes(np.int8, 256, seed=seed)) for seed in range(2)]
    large = [g.const(random_codes(np.int16, 513, bits=15, seed=seed)) for seed in range(2)]
    g.give(g.op("table", codes, small[0]), g.op("table", halves, large[0], to="i32"))
    g.give(g.op("table", codes, g.input(random_codes(np.int8, 256, seed=2))))
    # Several looks that depend on one code become one.
    g.give(g.op("table", g.op("table", codes, small[0]), small[1]))
    spread = g.rescale(codes, 1700000000, 23, "i16", (9, 0))
    g.give(g.op("sub", *(g.op("table", spread, table, to="i32") for table in large)))
    check(plumb, g, flags=flags)


# The types of the input, the weights and the sum, and the two zero points.
PRODUCTS = {
    "i8": ("i8", "i8", "i32", 11, -3),
    "i4": ("i8", "i4", "i32", -128, 0),
    "i16": ("i16", "i8", "i48", 0, 5),
    "f32": ("f32", "f32", "f32", 0, 0),
    "f16": ("f16", "f16", "f16", 0, 0),
}


def elements(element, *shape):
    if element[0] != "i":
        dtype = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}[element]
        return random_floats(*shape, dtype=dtype)
    dtype = {"i4": np.int8, "i48": np.int64}.get(element) or f"int{element[1:]}"
    return random_codes(dtype, *shape, bits={"i4": 3, "i32": 16, "i48": 40}.get(element))


@pytest.mark.parametrize("kind", PRODUCTS)
def test_convolutions(plumb, kind):
    source, weight, total, input_zero, weight_zero = PRODUCTS[kind]
    g = Graph()

    def convolve(op, x, weights, biases, **more):
        constants = [g.const(elements(weight, *weights), weight)]
        constants.append(g.const(elements(total, biases), total))
        zeros = g.one(input_zero, source), g.one(weight_zero, weight)
        accumulator = total if total[0] == "i" else "f32"
        g.give(g.op(op, x, *constants, *zeros, to=total, acc_type=accumulator, **more))

    x = g.input(elements(source, 2, 8, 7, 4))
    window = {"pad": [1, 2, 0, 1], "stride": [2, 1], "dilation": [1, 2]}
    convolve("conv2d", x, (5, 3, 2, 4), 5, **window)
    convolve("conv2d", x, (3, 1, 1, 4), 1, **NO_PADDING)
    convolve("depthwise_conv2d", x, (3, 2, 4, 1), 4, **window)
    convolve("depthwise_conv2d", x, (2, 2, 4, 3), 12, **NO_PADDING)
    convolve("transpose_conv2d", x, (3, 3, 2, 4), 3, out_pad=[-1, 2, 1, -1], stride=[2, 3])
    volume = g.input(elements(source, 1, 4, 5, 3, 2))
    window = {"pad": [1, 0, 0, 2, 1, 1], "stride": [1, 2, 1], "dilation": [2, 1, 1]}
    convolve("conv3d", volume, (3, 2, 3, 2, 2), 3, **window)
    check(plumb, g, **({"rtol": 2e-3, "atol": 1e-2} if kind == "f16" else {}))


def test_matmul(plumb):
    g = Graph()
    for source, total, zeros in [
        ("i8", "i32", (-9, 77)),
        ("i16", "i48", (0, 0)),
        ("f32", "f32", (0, 0)),
        ("bf16", "f32", (0, 0)),
    ]:
        x, y = g.input(elements(source, 2, 5, 18)), g.input(elements(source, 2, 18, 7))
        g.give(g.op("matmul", x, y, *(g.one(zero, source) for zero in zeros), to=total))
    check(plumb, g)


def test_zero_points_and_factors_from_data(plumb):
    g = Graph()
    x, y = g.input(elements("i8", 1, 5, 6)), g.input(elements("i8", 1, 6, 3))
    zero, shift = g.input(np.array([-17], np.int8)), g.input(np.array([37], np.int8))
    sums = g.op("matmul", x, y, zero, zero, to="i32")
    flags = dict.fromkeys(["per_channel", "input_unsigned", "output_unsigned"], False)
    factors = g.input(np.array([1987654321], np.int32)), shift, g.one(0, "i32"), zero
    g.give(
        g.op(
            "rescale", sums, *factors, to="i8", scale32=True, rounding_mode="DOUBLE_ROUND", **flags
        )
    )
    g.give(g.op("mul", sums, sums, g.input(np.array([9], np.int8))))
    check(plumb, g)


@pytest.mark.parametrize(("element", "zeros"), [("i8", (5, -9)), ("i16", (0, 0)), ("f32", (0, 0))])
def test_pools(plumb, element, zeros):
    g = Graph()
    x, points = g.input(elements(element, 2, 7, 9, 5)), [g.one(zero, element) for zero in zeros]
    for window in [
        {"kernel": [3, 4], "stride": [2, 1], "pad": [1, 1, 3, 2]},
        {"kernel": [7, 9], "stride": [1, 1], "pad": [0] * 4},
        {"kernel": [1, 1], "stride": [3, 2], "pad": [0] * 4},
    ]:
        g.give(g.op("avg_pool2d", x, *points, acc_type=f"{element[0]}32", **window))
        g.give(g.op("max_pool2d", x, **window))
    check(plumb, g)


@pytest.mark.parametrize(("element", "total"), [("i8", "i32"), ("i16", "i48"), ("f32", "f32")])
def test_resize(plumb, element, total):
    g = Graph()
    x = g.input(elements(element, 2, 5, 4, 3))
    # Half-pixel centres have a negative offset, where a quotient must be rounded down.
    for scale, offset, border in [
        ((4, 2, 6, 2), (-1, -2), (1, 2)),
        ((2, 3, 5, 3), (1, 0), (-1, 0)),
    ]:
        places = g.shape(*scale), g.shape(*offset), g.shape(*border)
        g.give(g.op("resize", x, *places, to=total, mode="BILINEAR"))
        g.give(g.op("resize", x, *places, mode="NEAREST_NEIGHBOR"))
    check(plumb, g)


def test_fourier_transforms(plumb):
    g = Graph()
    halves = [g.input(random_floats(2, 4, 8, seed=seed)) for seed in range(2)]
    for inverse in (False, True):
        g.give(*g.emit("fft2d", halves, [halves[0].type] * 2, inverse=inverse))
    g.give(*g.emit("rfft2d", halves[:1], [tensor([2, 4, 5], "f32")] * 2))
    check(plumb, g)


def test_layout(plumb):
    g = Graph()
    x, rows = g.input(random_codes(np.int8, 2, 5, 3)), g.input(random_codes(np.int8, 2, 3, 3))
    indices = g.input(np.array([[4, 0, 2], [1, 3, 0]], np.int32))
    g.give(g.op("concat", x, rows, x, axis=1), g.op("reverse", x, axis=1))
    g.give(g.op("pad", x, g.shape(0, 1, 2, 0, 1, 3), g.one(-7, "i8")))
    g.give(g.op("reshape", x, g.shape(3, 10)), g.op("tile", x, g.shape(2, 1, 3)))
    g.give(g.op("slice", x, g.shape(1, 1, 0), g.shape(1, 3, 2)))
    g.give(g.op("transpose", x, perms=[2, 0, 1]))
    g.give(g.op("gather", x, indices), g.op("scatter", x, indices, rows))
    g.give(g.op("reduce_product", g.input(random_floats(3, 4)), axis=1))
    check(plumb, g)


def test_operations_of_the_next_version(plumb):
    g = Graph()
    x, image = g.input(elements("i8", 2, 6, 4)), g.input(elements("i8", 1, 5, 4, 2))
    zero, window = g.one(3, "i8"), [g.shape(3, 2), g.shape(2, 1), g.shape(1, 1, 0, 1)]
    weights, starts = g.const(elements("i8", 1, 3, 4)), g.input(np.array([[4], [1]], np.int32))
    g.give(g.op("argmin", x, to="i32", shape=[2, 4], axis=1))
    g.give(g.op("matmul_t", x, weights, zero, zero, to="i32", shape=[2, 6, 3]))
    g.give(g.op("row_gather", x, starts, g.one(2, "i32"), shape=[2, 2, 4]))
    g.give(g.op("max_pool2d_adaptive", image, *window, shape=[1, 3, 4, 2]))
    g.give(
        g.op("avg_pool2d_adaptive", image, zero, zero, *window, shape=[1, 3, 4, 2], acc_type="i32")
    )
    check(plumb, g)


def test_arithmetic_on_shapes(plumb):
    """The reference model wants these folded, so NumPy is the judge."""
    g = Graph()
    x = g.input(np.ones((13, 3), np.int32), dynamic=[0])

    def on_shapes(op, *operands, **more):
        return g.emit(op, operands, [f"!tosa.shape<{more.pop('rank', 1)}>"], **more)[0]

    n, four = on_shapes("dim", x, axis=0), g.shape(4)
    pairs = ["add", "sub", "mul", "div_floor", "div_ceil", "mod", "max", "min"]
    sizes = [on_shapes(f"{op}_shape", n, four) for op in pairs]
    sizes += [on_shapes(f"{op}_shape", n) for op in ["log2_floor", "log2_ceil"]]
    sizes.append(on_shapes("exp2_shape", four))
    everything = on_shapes("concat_shape", *sizes, rank=len(sizes))
    g.emit(
        "assert_equal_shape", [on_shapes("dim", x, axis=1), g.shape(3)], [], allow_broadcast=False
    )
    for i in range(len(sizes)):
        size = on_shapes("slice_shape", everything, g.one(i, "i32"), g.one(1, "i32"))
        g.give(g.op("tile", g.one(1, "i8"), size))
    module = plumb.compile(g.text())
    for n in (13, 8):
        results = plumb.run(module, [np.ones((n, 3), np.int32)], results=len(sizes))
        logarithms = [np.floor(np.log2(n)), np.ceil(np.log2(n))]
        expected = [n + 4, n - 4, n * 4, n // 4, -(-n // 4), n % 4, n, 4, *logarithms, 16]
        assert [result.size for result in results] == expected


def test_one_module_takes_any_batch_height_and_width(plumb):
    g = Graph()
    x, zero = g.input(elements("i8", 2, 9, 7, 4), dynamic=[0, 1, 2]), g.one(-4, "i8")
    constants = (
        g.const(elements("i8", 6, 3, 3, 4)),
        g.const(elements("i32", 6)),
        zero,
        g.one(0, "i8"),
    )
    window = {"pad": [1] * 4, "stride": [2, 2]}
    y = g.op("conv2d", x, *constants, to="i32", acc_type="i32", dilation=[1, 1], **window)
    y = g.rescale(y, 1357924680, 40, "i8", (0, -4))
    g.give(
        g.op("avg_pool2d", y, zero, zero, acc_type="i32", kernel=[3, 3], pad=[1] * 4, stride=[1, 1])
    )
    g.give(g.op("max_pool2d", x, kernel=[3, 3], **window))
    g.give(
        g.op(
            "resize",
            y,
            g.shape(4, 2, 4, 2),
            g.shape(-1, -1),
            g.shape(1, 1),
            to="i32",
            mode="BILINEAR",
        )
    )
    g.give(
        g.op(
            "transpose_conv2d",
            x,
            *constants,
            to="i32",
            acc_type="i32",
            out_pad=[0, -1, 0, -1],
            stride=[2, 2],
        )
    )
    g.give(g.op("pad", y, g.shape(0, 0, 1, 2, 0, 1, 0, 0), zero))
    check(plumb, g, [elements("i8", 1, 1, 13, 4)], [elements("i8", 3, 21, 3, 4)])
