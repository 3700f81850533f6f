"""Elementwise operators, casts and quantisation, against ONNX Runtime or ONNX's reference."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_cases import check_lines, integers

from helpers import onnx_reference, random_floats

SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 3.5, 30, -30, 200, np.inf, -np.inf, np.nan])


def test_functions_of_one_operand(plumb):
    names = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Neg"
    names += " Reciprocal Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
    lines = "\n".join(f"y{name} = {name}(x)" for name in names.split())
    lines += "\n up = IsInf<detect_negative = 0>(x)  down = IsInf<detect_positive = 0>(x)"
    check_lines(plumb, lines, {"x": SPECIAL}, oracle=onnx_reference)


def test_activations(plumb):
    lines = """
        a = Celu<alpha = 2.0>(x)  b = Elu<alpha = 0.5>(x)  c = Gelu(x)
        d = Gelu<approximate = "tanh">(x)  e = HardSigmoid<alpha = 0.3, beta = 0.4>(x)
        f = HardSwish(x)  g = LeakyRelu<alpha = 2.0>(x)  h = Mish(x)  i = Relu(x)  j = Selu(x)
        k = Shrink<bias = 0.25>(x)  l = Softplus(x)  m = Softsign(x)  n = ThresholdedRelu(x)
        o = PRelu(x, #[0.5])  p = Clip(x, #-1.0, #2.0)  q = Clip(x, , #0.0)  r = Clip(x, #2.0, #1.0)
    """
    check_lines(plumb, lines, {"x": np.concatenate([SPECIAL[:9], random_floats(20)])})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float32])
def test_arithmetic_broadcasts(plumb, dtype):
    names = "Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
    lines = "\n".join(f"z{name} = {name}(x, y)" for name in names.split())
    lines += "\n remainder = Mod<fmod = 1>(x, y)  modulus = Mod(x, y)  sign = Sign(x)"
    least = 1 if np.dtype(dtype).kind == "u" else -7
    inputs = {"x": integers([least], [0], [9], [100]), "y": integers(2, 3, least, 100)}
    inputs = {name: x.astype(dtype) for name, x in inputs.items()}
    check_lines(plumb, lines, inputs, oracle=onnx_reference, opset=28)


def test_logic_and_bits(plumb):
    lines = """
        a = And(p, q)  o = Or(p, q)  e = Xor(p, q)  n = Not(p)  w = Where(p, x, y)
        ba = BitwiseAnd(x, y)  bo = BitwiseOr(x, y)  bx = BitwiseXor(x, y)  bn = BitwiseNot(x)
        l = BitShift<direction = "LEFT">(x, y)  r = BitShift<direction = "RIGHT">(x, y)
    """
    inputs = {"p": np.array([[True], [False]]), "q": np.array([True, False])}
    check_lines(plumb, lines, inputs | {"x": np.uint8([200, 7]), "y": np.uint8([[3], [1]])})


def test_powers_of_mixed_types(plumb):
    lines = """
        a = Pow(x, #2.0)  b = Pow(x, #3)  c = Pow(x, i)  d = Pow(i, #2)  e = Pow(i, #[2.0])
        f = Pow(x, x)  g = Sum(x, x, x)  h = Mean(x, #[1.0], x)
    """
    check_lines(plumb, lines, {"x": np.float32([-2, 0.5, 3]), "i": integers(3, 2, 5)})


def test_casts_between_plain_types(plumb):
    codes = [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13]
    lines = "\n".join(f"x{c} = Cast<to = {c}>(x)  i{c} = CastLike(i, x{c})" for c in codes)
    inputs = {"x": np.float32([0, 0.9, 1.5, 100.7]), "i": integers(0, -1, 300, 2049)}
    check_lines(plumb, lines, inputs)


@pytest.mark.parametrize("saturate", [0, 1])
def test_casts_through_float8(plumb, saturate):
    codes = range(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2FNUZ + 1)
    lines = "\n".join(
        f"_{c} = Cast<to = {c}, saturate = {saturate}>(x)  y{c} = Cast<to = 1>(_{c})" for c in codes
    )
    ties = np.float32([1.0625, 1.1875, 1.125, 1.375, 464, 465, 61440, 1e-3, 2**-10, 2**-17, 1e-9])
    x = np.concatenate([SPECIAL, ties, -ties, random_floats(40) * 50])
    check_lines(plumb, lines, {"x": x}, oracle=onnx_reference, opset=24, rtol=0, atol=0)


def test_quantization_rounds_ties_to_even_and_saturates(plumb):
    lines = """
        q = QuantizeLinear(x, #0.5, #int8:3)  d = DequantizeLinear(q, #0.5, #int8:3)
        u = QuantizeLinear(x, #0.25)  w = QuantizeLinear(x, #0.001, #int16:0)
        rows = QuantizeLinear<axis = 0>(x, #[0.5, 2.0], #uint8:[1, 128])
        back = DequantizeLinear<axis = 0>(rows, #[0.5, 2.0], #uint8:[1, 128])
        blocks = QuantizeLinear<block_size = 2>(x, #[[1., 2., 3.], [4., 5., 6.]], zeros)
        _n = QuantizeLinear<output_dtype = 22>(x, #0.5)  nibbles = DequantizeLinear(_n, #0.5)
        y, scale, zero = DynamicQuantizeLinear(x)
    """
    x = np.float32([[0.25, 0.75, -0.25, 100, -100], [1, 3, 5, -7, 0]])
    weights = {"zeros": np.int8([[0, 1, 2], [3, 4, 5]])}
    check_lines(plumb, lines, {"x": x}, {"x": 0 * x}, weights=weights, rtol=1e-6, atol=0)


def test_integer_matmuls_and_convolutions(plumb):
    generator = np.random.default_rng(0)
    lines = """
        m = MatMulInteger(x, b, #uint8:9, #int8:[1, 2, 3])
        c = ConvInteger<pads = [1, 1, 1, 1]>(x, w, #uint8:100, #uint8:120)
        qm = QLinearMatMul(x, #0.03, #uint8:9, b, #0.02, #int8:0, #0.37, #uint8:128)
        qc = QLinearConv(x, #0.03, #uint8:100, w, #[0.02, 0.01], #uint8:[120, 120], #0.23,
                         #uint8:128, #int32:[500, -900])
    """
    weights = {
        "b": generator.integers(-60, 60, (5, 3), np.int8),
        "w": generator.integers(90, 150, (2, 3, 3, 3), np.uint8),
    }
    x = generator.integers(0, 256, (1, 3, 4, 5), np.uint8)
    check_lines(plumb, lines, {"x": x}, weights=weights)
