"""Sampling at computed coordinates, and operators on boxes, against ONNX Runtime."""

import itertools

import numpy as np
from onnx_cases import check_on_host, integers, random_inputs

from helpers import onnx_reference, random_floats


def test_grid_sample_in_every_mode(plumb):
    ways = itertools.product(
        ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
    )
    lines = "".join(
        f'y{i} = GridSample<mode = "{mode}", padding_mode = "{padding}", '
        f"align_corners = {aligned}>(x, grid)\n"
        for i, (mode, padding, aligned) in enumerate(ways)
    )
    inputs = {"x": random_floats(2, 3, 4, 5), "grid": 1.5 * random_floats(2, 3, 6, 2)}
    check_on_host(plumb, lines, inputs, {"x": random_floats(2, 3, 2, 3)}, oracle=onnx_reference)


def test_affine_grid_into_a_volume(plumb):
    lines = "_size = Shape(x)  grid = AffineGrid(theta, _size)  y = GridSample(x, grid)"
    inputs = random_inputs(x=(2, 2, 3, 4, 5), theta=(2, 3, 4))
    check_on_host(plumb, lines, inputs, {"x": random_floats(2, 2, 2, 2, 7)})


def test_deformed_convolution(plumb):
    lines = """y = DeformConv<group = 2, offset_group = 3, strides = [2, 1], dilations = [1, 2],
        pads = [1, 0, 1, 2]>(x, w, offset, bias, mask)"""
    inputs = random_inputs(
        x=(2, 6, 5, 4), w=(4, 3, 3, 2), offset=(2, 36, 3, 4), bias=(4,), mask=(2, 18, 3, 4)
    )
    check_on_host(plumb, lines, inputs)


def test_windows_are_put_back(plumb):
    lines = """
        a = Col2Im<strides = [2, 1], pads = [1, 0, 1, 1], dilations = [1, 2]>(
            columns, size, #[3, 2])
        _top, _where = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        b = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(_top, _where)
    """
    inputs = random_inputs(columns=(2, 12, 12), x=(2, 2, 4, 6)) | {"size": integers(5, 5)}
    check_on_host(plumb, lines, inputs, {"size": integers(8, 4)})


def test_regions_of_interest(plumb):
    lines = """
        a = RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.5>(x, boxes, images)
        b = RoiAlign<mode = "max", output_height = 2, sampling_ratio = 2,
            coordinate_transformation_mode = "output_half_pixel">(x, boxes, images)
        c = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, regions)
    """

    def regions(*rows):
        rows = np.float32(rows)
        return {"boxes": rows[:, 1:], "images": rows[:, 0].astype(np.int64), "regions": rows}

    several = regions([0, 1, 1, 15, 9], [1, -6, 3.2, 4, 20], [1, 5, 5, 5, 5], [0, 30, 30, 40, 40])
    check_on_host(
        plumb, lines, {"x": random_floats(2, 3, 7, 9)} | several, regions([1, 0, 0, 3, 2])
    )


def test_non_max_suppression(plumb):
    lines = """
        a = NonMaxSuppression(boxes, scores, most, #0.2, #-0.5)
        b = NonMaxSuppression<center_point_box = 1>(boxes, scores, #9223372036854775807, #0.5)
        none = NonMaxSuppression(boxes, scores, most, #0.2, #100.0)
    """

    def candidates(count, most):
        scores = random_floats(2, 3, count).round(1)  # Some are tied.
        return {"boxes": abs(random_floats(2, count, 4)), "scores": scores, "most": integers(most)}

    check_on_host(
        plumb, lines, candidates(30, 4), candidates(1, 5), candidates(9, 0), candidates(0, 2)
    )
