"""Quantised layers as the TFLite converter writes them: their kernels, and their diagnosis."""

import numpy as np
import pytest
from diagnosis import diagnose
from tosa_graphs import Graph, check, random_codes, reference

UNIT = 1 << 30  # With a shift of 30, it is the factor 1.


def convolution(g, x, taps, channels, rounding):
    weights = g.const(random_codes(np.int8, channels, taps, taps, channels, seed=taps))
    bias = g.const(random_codes(np.int32, channels, bits=14))
    window = {"pad": [taps // 2] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "i32"}
    sums = g.op("conv2d", x, weights, bias, g.one(-3, "i8"), g.one(0, "i8"), to="i32", **window)
    multipliers = np.linspace(1.1e9, 2.1e9, channels)
    return g.rescale(sums, multipliers, [38 + taps // 2] * channels, "i8", (0, -3), rounding)


def addition(g, x, y, rounding):
    x, y = g.rescale(x, UNIT, 11, "i32", (-3, 0)), g.rescale(y, UNIT, 10, "i32", (-3, 0))
    y = g.rescale(y, 1700000000, 32, "i32", rounding=rounding)
    return g.rescale(g.op("add", x, y), 1900000000, 50, "i8", (0, -3), rounding)


def network(conv="DOUBLE_ROUND", dense="DOUBLE_ROUND", rest="DOUBLE_ROUND"):
    g = Graph()
    x = g.input(random_codes(np.int8, 1, 16, 16, 16))
    y = addition(g, x, convolution(g, x, 3, 16, conv), rest)
    y = convolution(g, g.op("reshape", y, g.shape(256, 1, 1, 16)), 1, 16, dense)
    g.give(g.rescale(y, 1431655765, 32, "i8", rounding=rest))
    return g


def test_rescales_fuse_into_integer_matmuls(plumb):
    g = network()
    check(plumb, g)
    kernels = plumb.emit(g.text(), "dispatch", "--cpu=x86-64-v4").split("dispatch.kernel")[1:]
    assert [k.count("plumb_tensor.contract") for k in kernels if "shift_right" in k] == [1, 1]
    assert not any("f32" in kernel for kernel in kernels)


@pytest.mark.parametrize(
    ("single", "where", "name"),
    [
        (
            ["conv", "dense"],
            "after each convolution or dense layer, which affects 2",
            "single-after-layers",
        ),
        (["dense"], "after each dense layer, which affects 1", "litert"),
        (["conv", "dense", "rest"], "in every rescale", "single"),
    ],
)
def test_single_rounding_is_recognised_and_its_flag_gives_it(plumb, single, where, name):
    g, other = network(), network(**dict.fromkeys(single, "SINGLE_ROUND"))
    expected = reference(plumb, other.static_text(g.inputs), g.inputs, 1)
    found = diagnose(plumb, g.text(), g.inputs, expected)
    assert (found["verdict"], found["cause"]) == ("quantization-step", "single-rounding")
    assert f"bit for bit by single rounding {where}" in found["explanation"]
    flag = f"--rescale-rounding={name}"
    assert f"compile with {flag}." in found["explanation"]
    module = plumb.compile(g.text(), "--cpu=host", flag)
    np.testing.assert_array_equal(plumb.run(module, g.inputs)[0], expected[0])
    assert flag in plumb.succeed("dump-module", module)
    assert diagnose(plumb, g.text(), g.inputs, expected, f"--module={module}")["verdict"] == "match"


def test_an_unknown_rounding_is_refused(plumb):
    plumb.refuses_model(network().text(), "tosa", "litert", flags=["--rescale-rounding=up"])


def test_a_quantized_value_that_is_just_wrong_is_not_put_down_to_rounding(plumb):
    g = network()
    expected = reference(plumb, g.static_text(g.inputs), g.inputs, 1)
    expected[0][::7] += 1
    assert diagnose(plumb, g.text(), g.inputs, expected)["verdict"] == "unexplained"


def softmax(g, scores):
    """A shorter one than the converter's, of the same steps."""
    x = g.rescale(scores, UNIT, 30, "i32", (4, 0), "SINGLE_ROUND")
    x = g.rescale(g.op("sub", x, g.op("reduce_max", x, axis=2)), UNIT, 23, "i16", (0, 0))
    powers = np.exp(np.minimum(np.arange(513) - 256, 0) / 30) * 2**22
    parts = [g.const((powers.astype(int) >> shift & 0x3FFF).astype(np.int16)) for shift in (14, 0)]
    high, low = (g.op("table", x, part, to="i32") for part in parts)

    def number(value):
        return g.const(np.full((1, 1, 1), value, np.int32))

    high = g.op("logical_left_shift", high, number(7))
    weights = g.op("add", high, g.op("arithmetic_right_shift", low, number(7), round=True))
    size = g.op("sub", number(25), g.op("clz", g.op("reduce_sum", weights, axis=2)))
    weights = g.op("arithmetic_right_shift", weights, size, round=True)
    return g.rescale(weights, UNIT, 30, "i8", (0, -128), "SINGLE_ROUND")


def test_integer_attention_is_one_kernel_with_one_table(plumb):
    g = Graph()
    shapes = [(2, 40, 8), (2, 8, 40), (2, 40, 8)]
    q, k, v = (g.input(random_codes(np.int8, *s, seed=i)) for i, s in enumerate(shapes))
    scores = g.op("matmul", q, k, g.one(3, "i8"), g.one(-8, "i8"), to="i32")
    weights = softmax(g, g.rescale(scores, 1300000000, 39, "i8", (0, 4)))
    g.give(g.op("matmul", weights, v, g.one(-128, "i8"), g.one(2, "i8"), to="i32"))
    check(plumb, g)
    dispatches = plumb.emit(g.text(), "dispatch", "--cpu=host")
    assert (
        dispatches.count('root "staged_attention"') == dispatches.count("plumb_tensor.gather") == 1
    )
