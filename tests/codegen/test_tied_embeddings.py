"""A language model whose embedding is tied to its output matmul holds the table once."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

from helpers import assert_close, parse, random_floats

ROWS, K, BLOCK = 8200, 256, 32
TOKENS = np.array([[0, ROWS - 1, 17], [4097, -2, 15]])


def check(plumb, lines, weights, table, head, flag, bytes_per_weight):
    """`lines` look tokens up as `e`, and multiply the input `x` by the table to give `y`."""
    model = parse(
        f"""g (int64[a,b] tokens, float[1,{K}] x) => (float[a,b,{K}] e, float[1,{ROWS}] y) {{
            {lines} }}""",
        weights,
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    x = np.where(random_floats(1, K) > 0, 1, -1).astype("f4")  # It is exact in int8 blocks.
    embedded, logits = plumb.evaluate(model, [TOKENS, x], flag)
    assert_close([embedded], [table[TOKENS]], rtol=0, atol=0)
    assert_close([logits], [x @ head.T], atol=1e-3)
    text = plumb.emit(model, "dispatch", flag)
    buffers = re.findall(r'buffer "weight".*: tensor<((?:\d+x)+)[a-z]+(\d+)', text)
    size = sum(math.prod(map(int, shape.split("x")[:-1])) * int(n) // 8 for shape, n in buffers)
    assert size / table.size == pytest.approx(bytes_per_weight, abs=0.02)


def n_bit_weights(bits, scale_type):
    values = np.random.default_rng(bits).integers(0, 2**bits, (ROWS, K))
    scales = (random_floats(ROWS, K // BLOCK) / 2**bits).astype(scale_type).astype("f4")
    packed = (values.reshape(ROWS, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype("u1")
    table = (values - 2 ** (bits - 1)).astype("f4") * scales.repeat(BLOCK, 1)
    return {"rows": packed, "w": packed.reshape(ROWS, K // BLOCK, -1).copy(), "s": scales}, table


def n_bit_lines(bits, level):
    sizes = f"bits = {bits}, block_size = {BLOCK}"
    return f"""e = com.microsoft.GatherBlockQuantized <{sizes}> (rows, tokens, s)
        y = com.microsoft.MatMulNBits <K = {K}, N = {ROWS}, {sizes}, accuracy_level = {level}>
            (x, w, s)"""


@pytest.mark.parametrize(
    ("bits", "level", "scale_type", "flag", "bits_of_parameters"),
    [
        (4, 4, ml_dtypes.bfloat16, "--cpu=host", 16),
        (2, 4, np.float16, "--cpu=host", 16),
        (8, 4, np.float32, "--cpu=host", 32),
        (4, 0, np.float32, "--cpu=host", 32),
        (4, 4, np.float32, "--target=vulkan", 32),
    ],
)
def test_block_quantised(plumb, bits, level, scale_type, flag, bits_of_parameters):
    weights, table = n_bit_weights(bits, scale_type)
    size = (bits + bits_of_parameters / BLOCK) / 8
    check(plumb, n_bit_lines(bits, level), weights, table, table, flag, size)


def test_a_table_that_differs_in_one_value_is_kept(plumb):
    weights, head = n_bit_weights(4, np.float32)
    table = head.copy()
    weights["rows"][-1, -1] = 0x88
    table[-1, -2:] = 0
    check(plumb, n_bit_lines(4, 4), weights, table, head, "--cpu=host", 1 + 4 / BLOCK)


TIED = "e = Gather (v, tokens) y = Gemm <transB = 1> (x, v)"


def test_signed_values_behind_dequantize_linear(plumb):
    values = np.random.default_rng(0).integers(-128, 128, (ROWS, K), np.int8)
    scales = random_floats(ROWS, K // BLOCK) / 256
    table = values * scales.repeat(BLOCK, 1)
    lines = f"v = DequantizeLinear <axis = 1, block_size = {BLOCK}> (w, s) {TIED}"
    check(plumb, lines, {"w": values, "s": scales}, table, table, "--cpu=host", 1 + 4 / BLOCK)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_floats(plumb, dtype):
    w = random_floats(ROWS, K, dtype=dtype)
    table = w.astype("f4")
    check(plumb, f"v = Cast <to = 1> (w) {TIED}", {"w": w}, table, table, "--cpu=host", w.itemsize)
