"""Layers of image models that the passes rearrange, against ONNX Runtime."""

import re

import numpy as np
import pytest
from onnx_cases import check_on_host, model_of, random_inputs

from helpers import random_floats


def emit(plumb, lines, inputs, weights, form="dispatch"):
    return plumb.emit(model_of(lines, inputs, weights), form)


@pytest.mark.parametrize(
    ("size", "attributes", "taps"),
    [
        ((5, 9), "dilations = [6, 6], pads = [6, 6, 6, 6]", "1x3"),
        ((1, 1), "pads = [1, 1, 1, 1]", "1x1"),
        ((2, 2), "pads = [1, 1, 1, 1], strides = [2, 2]", "2x2"),
        ((3, 4), "dilations = [4, 3], pads = [9, 0, 1, 7], strides = [1, 5]", "1x2"),
        ((2, 3), "dilations = [3, 1], pads = [4, 1, 1, 1]", "2x3"),
    ],
)
def test_taps_that_meet_only_padding(plumb, size, attributes, taps):
    lines = f"y = Conv<{attributes}>(x, w)"
    inputs, weights = random_inputs(x=(2, 7, *size)), {"w": random_floats(11, 7, 3, 3)}
    assert f"tensor<{taps}x7x11xf32>" in emit(plumb, lines, inputs, weights, "tensor")
    check_on_host(plumb, lines, inputs, weights=weights)


@pytest.mark.parametrize(
    ("kernel", "attributes", "columns"),
    [
        ((3, 40, 3, 3), "pads = [1, 0, 2, 1]", 9),
        ((1, 40, 3, 5), "pads = [1, 4, 1, 4], dilations = [1, 2]", 15),
        ((3, 40, 5, 9), "pads = [2, 4, 2, 4], strides = [2, 1]", 27),
        ((2, 40, 7), "pads = [3, 3]", 14),
    ],
)
def test_convolution_with_few_outputs(plumb, kernel, attributes, columns):
    lines = f"_c = Conv<{attributes}>(x, w, bias)  y = Tanh(_c)"
    weights = {"w": random_floats(*kernel) / 16, "bias": random_floats(kernel[0])}
    rank = len(kernel) - 2
    first, second = (
        random_inputs(x=(n, 40, *size[-rank:])) for n, *size in [(1, 9, 21), (2, 4, 3)]
    )
    assert re.search(rf"contract\(.*x{columns}xf32>", emit(plumb, lines, first, weights))
    check_on_host(plumb, lines, first, weights=weights)
    check_on_host(plumb, lines, first, second, weights=weights)


@pytest.mark.parametrize("outputs", [2, 3])
def test_depthwise_convolution_with_several_outputs(plumb, outputs):
    lines = "y = Conv<group = 20, strides = [2, 1], pads = [1, 2, 1, 2]>(x, w, bias)"
    weights = {"w": random_floats(20 * outputs, 1, 3, 5), "bias": random_floats(20 * outputs)}
    first, second = random_inputs(x=(2, 20, 9, 11)), random_inputs(x=(1, 20, 2, 3))
    assert "contract" not in emit(plumb, lines, first, weights)
    check_on_host(plumb, lines, first, second, weights=weights)


BETWEEN_CONVOLUTIONS = [
    '_r = Resize<mode = "linear">(_c, , #[1.0, 1.0, 2.0, 0.6])',
    '_r = Resize<mode = "cubic">(_c, , #[1.0, 1.0, 1.5, 3.0])',
    "_r = Resize(_c, , #[1.0, 1.0, 2.0, 3.0])",
    '_r = Pad<mode = "reflect">(_c, #[0, 0, 1, 2, 0, 0, 2, 1])',
    "_r = GridSample(_c, grid)",
    "_r = GroupNormalization<num_groups = 4>(_c, channels, channels)",
    """_g = Reshape(_c, #[0, 4, -1])  _n = InstanceNormalization(_g, groups, groups)
       _shape = Shape(_c)  _r = Reshape(_n, _shape)""",
]


@pytest.mark.parametrize("layer", BETWEEN_CONVOLUTIONS)
def test_channels_stay_last(plumb, layer):
    lines = f"_c = Conv(x, w, offset)\n{layer}\ny = Conv(_r, v)"
    weights = {"w": random_floats(24, 3, 1, 1), "v": random_floats(17, 24, 1, 1) / 4}
    weights |= {"offset": random_floats(24, seed=1) * 3 + np.float32(20)}
    weights |= {"channels": random_floats(24), "groups": random_floats(4)}
    first = random_inputs(x=(2, 3, 5, 7), grid=(2, 6, 9, 2))
    assert not re.search(r"tensor<2x24x([2-9]|\d\d)", emit(plumb, lines, first, weights))
    second = random_inputs(x=(1, 3, 8, 4), grid=(1, 3, 2, 2))
    check_on_host(plumb, lines, first, second, weights=weights, atol=2e-4)


DYNAMIC_SIZES = [
    # Neither image can be proved to have any rows.
    "_r = Conv<strides = [2, 2]>(_c, k)  _s = Relu(_r)  _t = Conv(_s, k)  _u = Relu(_t)",
    # The two sizes are equal only by a check, or broadcast.
    """_r = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(_c)
       _s = Resize(_r, , #[1.0, 1.0, 2.0, 2.0])  _t = Relu(_s)  _u = Add(_t, _c)""",
    """_r = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(_c)
       _s = Resize(_r, , #[1.0, 1.0, 2.0, 2.0])  _t = Concat<axis = 1>(_s, _c)
       _u = Conv<group = 24>(_t, pairs)""",
]


@pytest.mark.parametrize("layers", DYNAMIC_SIZES)
def test_channels_stay_last_with_dynamic_sizes(plumb, layers):
    lines = f"_a = Conv(x, w)  _c = Relu(_a)\n{layers}\ny = Conv(_u, v)"
    weights = random_inputs(
        w=(24, 3, 1, 1), k=(24, 24, 2, 2), pairs=(24, 2, 1, 1), v=(17, 24, 1, 1)
    )
    first, second = random_inputs(x=(2, 3, 6, 8)), random_inputs(x=(1, 3, 4, 10))
    model = model_of(lines, first, weights, shapes={"x": ["n", 3, "h", "w"]})
    assert not re.search(r"tensor<\?x(24|48)x\?", plumb.emit(model, "dispatch"))
    check_on_host(plumb, lines, first, second, weights=weights, atol=1e-3)
