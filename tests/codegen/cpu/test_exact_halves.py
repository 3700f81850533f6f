"""f32 weights that fit f16 or bf16 are stored so, and give the same bits."""

import ml_dtypes
import numpy as np
import pytest

from helpers import parse, random_floats

K, N = 64, 2051
MATMUL = f"g (float[n, {K}] x) => (float[n, {N}] y) {{ y = MatMul(x, w) }}"


def every_normal_value(dtype):
    """With the subnormals too for f16, which are normal in f32."""
    values = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    values = values[np.isfinite(values) & ((values == 0) | (abs(values) > 1e-37))]
    return np.resize(values, (K, N))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_value_survives(plumb, dtype):
    w = every_normal_value(dtype)
    module = plumb.compile(parse(MATMUL, {"w": w}), "--cpu=host")
    assert module.stat().st_size < 0.6 * w.nbytes
    np.testing.assert_array_equal(plumb.run(module, [np.eye(K, dtype=np.float32)])[0], w)


@pytest.mark.parametrize("last", [2049, 65536, 2.0**-25, 3 * 2.0**-25, 1e-45])
def test_one_value_that_does_not_fit_keeps_f32(plumb, last):
    w = every_normal_value(np.float16)
    w[-1, -1] = last
    assert "f16" not in plumb.emit(parse(MATMUL, {"w": w}), "dispatch", "--cpu=host")


def test_the_bits_are_those_of_f32_weights(plumb):
    model = parse(MATMUL, {"w": random_floats(K, N, dtype=np.float16).astype(np.float32)})
    flags = "--cpu=host", "--disable-pass=narrow-exact-weights"
    narrow, wide = plumb.compile(model, flags[0]), plumb.compile(model, *flags)
    for x in random_floats(1, K), random_floats(37, K):
        assert plumb.run(narrow, [x])[0].tobytes() == plumb.run(wide, [x])[0].tobytes()
