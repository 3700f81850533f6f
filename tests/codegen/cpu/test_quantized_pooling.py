"""A max pool between a DequantizeLinear and a QuantizeLinear, which may run on the integers."""

import numpy as np
import pytest

from helpers import parse

GRAPH = """g ({type}[n,5,7,9] x) => ({type}[n,4,5,5] y) {{
    real = DequantizeLinear (x, scale, point)
    pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (real)
    moved = Transpose <perm = [0, 2, 3, 1]> (pooled)
    y = QuantizeLinear (moved, next_scale, point) }}"""


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("scale", "next_scale"), [(0.3, 0.3), (0.3, 0.77), (-0.3, -0.3)])
def test_max_pool(plumb, dtype, scale, next_scale):
    limits = np.iinfo(dtype)
    scale, next_scale, point = np.float32(scale), np.float32(next_scale), 17
    x = np.random.default_rng(0).integers(limits.min, limits.max + 1, (2, 5, 7, 9), dtype)
    x[0, 0] = limits.min  # The padding must not beat it.
    weights = {"scale": scale, "next_scale": next_scale, "point": dtype(point)}
    model = parse(GRAPH.format(type=dtype.__name__), weights)
    pools_floats = "xf32>" in plumb.emit(model, "tensor")
    assert pools_floats != (scale == next_scale > 0)

    real = (x.astype(np.float32) - point) * scale
    padded = np.pad(real, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    y = np.rint(windows.max((4, 5)) / next_scale) + point
    expected = y.clip(limits.min, limits.max).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(plumb.evaluate(model, [x])[0], expected)
