"""Matmuls, windows, reductions, normalisation, resizing and recurrence, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx_cases import check_lines, integers, model_of

from helpers import onnx_reference, random_floats


def random_weights(**shapes):
    return {
        name: random_floats(*shape, seed=seed) / 2
        for seed, (name, shape) in enumerate(shapes.items())
    }


def test_matmuls(plumb):
    lines = """
        a = MatMul(x, w)  b = MatMul(x, v)  c = MatMul(v, stack)  d = MatMul(x, stack)
        e = MatMul(v, v)  f = Gemm<alpha = 0.5, beta = 2.0, transA = 1>(w, w, bias)
        g = Gemm<transB = 1>(w, w)
    """
    inputs = random_weights(x=(2, 1, 3, 4), v=(4,), w=(4, 5))
    weights = random_weights(stack=(3, 4, 2), bias=(5,))
    check_lines(plumb, lines, inputs, {"x": random_floats(1, 1, 7, 4)}, weights=weights)


def test_log_softmax_keeps_the_digits_of_a_probability_near_one(plumb):
    x = np.float32([[0, -17, -18], [-27, 3, -30], [2, 2, -20]])
    exact = x.astype(np.float64) - x.max(axis=1, keepdims=True)
    exact -= np.logaddexp.reduce(exact, axis=1, keepdims=True)
    (y,) = plumb.evaluate(model_of("y = LogSoftmax(x)", {"x": x}), [x])
    np.testing.assert_allclose(y, exact, rtol=1e-5)


def test_reductions(plumb):
    kinds = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
    lines = "\n".join(f"y{kind} = Reduce{kind}<keepdims = 0>(x, #[0, -1])" for kind in kinds)
    lines += """
        all = ReduceMax(x)  same = ReduceSum<noop_with_empty_axes = 1>(x)  a = Softmax<axis = 1>(x)
        b = LogSoftmax(x)  c = Hardmax<axis = 0>(x)  d = CumSum<exclusive = 1, reverse = 1>(x, #1)
        e = ArgMax<axis = 1>(i)  f = ArgMin<axis = 1, select_last_index = 1, keepdims = 0>(i)
        g = ReduceMean(i, #[1])
    """
    inputs = {
        "x": abs(random_floats(2, 3, 4)),
        "i": integers([1, 4, 1, 4], [-2, -2, 0, -3], dtype=np.int32),
    }
    check_lines(plumb, lines, inputs, {"x": abs(random_floats(1, 5, 4))})


def test_sums_of_exponentials_do_not_overflow(plumb):
    x = np.float32([[1000, 999, -1000], [-np.inf, -np.inf, -np.inf], [-200, 0, np.inf]])
    lines = "a = ReduceLogSumExp(x, #[1])  b = LogCumSumExp<axis = 1>(x)"

    def exact(model, inputs):
        running = np.logaddexp.accumulate(inputs[0], axis=1)
        return [running[:, -1:], running]

    check_lines(plumb, lines, {"x": x}, opset=29, oracle=exact)


def test_normalization(plumb):
    lines = """
        a = BatchNormalization<epsilon = 0.01>(x, c, c, c, #[1.0, 2.0, 3.0, 0.5])
        b = InstanceNormalization(x, c, c)  d = GroupNormalization<num_groups = 2>(x, c, c)
        e, mean, inverse = LayerNormalization<axis = 2>(x, s, s)  f = LpNormalization<p = 1>(x)
        g = MeanVarianceNormalization(x)  h = LRN<size = 3, alpha = 0.5>(x)
        i = RMSNormalization<axis = -2>(x, s)
    """
    weights = random_weights(c=(4,), s=(3, 5))
    check_lines(plumb, lines, {"x": random_floats(2, 4, 3, 5)}, weights=weights, opset=23)


def test_half_precision_statistics_are_taken_in_f32(plumb):
    lines = "a = LayerNormalization(x, s)  b = ReduceMean(x, #[1])  c = Softmax(x)"
    x = (random_floats(2, 300) * 300 + 400).astype(np.float16)
    check_lines(
        plumb, lines, {"x": x}, weights={"s": np.ones(300, np.float16)}, rtol=2e-3, atol=2e-3
    )


def test_convolutions(plumb):
    lines = """
        a = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, bias)
        b = Conv<dilations = [2, 1], group = 2>(x, grouped)
        c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)
        d = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)
        e = Conv<auto_pad = "VALID", group = 4, kernel_shape = [3, 3]>(x, depthwise)
        f = Conv<pads = [1, 1]>(line, w1)  g = Conv(volume, w3)
    """
    weights = random_weights(
        w=(6, 4, 3, 2),
        bias=(6,),
        grouped=(6, 2, 2, 2),
        depthwise=(8, 1, 3, 3),
        w1=(2, 3, 3),
        w3=(2, 2, 2, 1, 2),
    )
    inputs = random_weights(x=(2, 4, 7, 6), line=(1, 3, 9), volume=(1, 2, 3, 3, 3))
    check_lines(plumb, lines, inputs, {"x": random_floats(1, 4, 4, 9)}, weights=weights)


def test_transposed_convolutions(plumb):
    lines = """
        a = ConvTranspose(x, w, bias)
        b = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]>(x, w)
        c = ConvTranspose<strides = [2, 2], dilations = [2, 3], group = 2>(x, w)
        d = ConvTranspose<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w)
        e = ConvTranspose<strides = [2, 2], auto_pad = "SAME_LOWER">(x, w)
        f = ConvTranspose<strides = [2], output_shape = [8]>(line, w1)
    """
    weights = random_weights(w=(4, 3, 3, 2), bias=(3,), w1=(2, 3, 3))
    inputs = random_weights(x=(2, 4, 3, 4), line=(1, 2, 4))
    check_lines(plumb, lines, inputs, {"x": random_floats(2, 4, 5, 2)}, weights=weights)


@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pooling(plumb, ceil_mode):
    window = f"kernel_shape = [3, 2], strides = [2, 2], ceil_mode = {ceil_mode}"
    padded = window + ", pads = [1, 0, 1, 1]"
    lines = f"""
        a, ai = MaxPool<{padded}>(x)  b, bi = MaxPool<{window}, storage_order = 1>(x)
        c = MaxPool<{window}, dilations = [1, 2]>(x)  d = AveragePool<{padded}>(x)
        e = AveragePool<{padded}, count_include_pad = 1>(x)  f = LpPool<{window}, p = 3>(x)
        g = AveragePool<{window}, dilations = [2, 1]>(x)  h = GlobalAveragePool(x)
        i = GlobalMaxPool(x)  j = GlobalLpPool(x)
        k = AveragePool<kernel_shape = [2, 3], auto_pad = "SAME_LOWER">(x)
    """
    check_lines(plumb, lines, {"x": random_floats(2, 3, 6, 7)}, {"x": random_floats(2, 3, 7, 4)})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_by_each_mapping(plumb, mode):
    mappings = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    ]
    targets = ["#[1.0, 1.0, 2.0, 0.7]", ", #[1, 2, 1, 11]"]
    lines = "\n".join(
        f'y{i} = Resize<mode = "{mode}", coordinate_transformation_mode = "{m}">(x, , {target})'
        for i, (m, target) in enumerate(itertools.product(mappings, targets))
    )
    check_lines(plumb, lines, {"x": random_floats(1, 2, 5, 6)})


def test_resize_options(plumb):
    lines = "\n".join(
        f"""y{rule} = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "{rule}">
            (x, , #[1.0, 1.0, 2.0, 4.0])"""
        for rule in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    )
    lines += """
        a = Resize<mode = "linear", antialias = 1, axes = [3, 2]>(x, , scales)
        b = Resize<mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5, axes = [2, 3]>
            (x, , , sizes)
        c = Resize<keep_aspect_ratio_policy = "not_larger", axes = [2, 3]>(x, , , sizes)
        d = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize",
                   extrapolation_value = 9.0, axes = [2, 3]>(x, #[0.2, 0.3, 1.3, 0.9], , sizes)
    """
    inputs = {
        "x": random_floats(1, 1, 6, 8),
        "scales": np.float32([0.4, 1.5]),
        "sizes": integers(9, 4),
    }
    check_lines(plumb, lines, inputs, {"x": random_floats(1, 1, 5, 8)}, oracle=onnx_reference)


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, 'activations = ["LeakyRelu", "Tanh"], activation_alpha = [0.3]'),
        ("GRU", 3, "linear_before_reset = 0"),
        ("GRU", 3, "linear_before_reset = 1, clip = 0.7"),
        ("LSTM", 4, "clip = 0.7"),
        ("LSTM", 4, "input_forget = 1"),
    ],
)
def test_recurrence_in_both_directions_over_ragged_batches(plumb, op, gates, options):
    more_inputs, more_outputs = (", h, p", ", memory") if op == "LSTM" else ("", "")
    lines = f"""
        y, last{more_outputs} = {op}<hidden_size = 3, direction = "bidirectional", {options}>
            (x, w, r, b, lengths, h{more_inputs})
        plain = {op}<hidden_size = 3, direction = "reverse">(x, w1, r1)
    """
    rows = 3 * gates
    weights = random_weights(
        w=(2, rows, 4), r=(2, rows, 3), b=(2, 2 * rows), p=(2, 9), w1=(1, rows, 4), r1=(1, rows, 3)
    )
    inputs = random_weights(x=(5, 2, 4), h=(2, 2, 3)) | {"lengths": np.int32([5, 2])}
    shorter = {"x": random_floats(1, 2, 4), "lengths": np.int32([0, 1])}
    check_lines(plumb, lines, inputs, shorter, weights=weights)


def test_recurrence_with_the_batch_first(plumb):
    inputs = random_weights(x=(2, 5, 4), w=(1, 9, 4), r=(1, 9, 3))
    check_lines(
        plumb, "y, h = GRU<hidden_size = 3, layout = 1>(x, w, r)", inputs, oracle=onnx_reference
    )


def test_resize_to_nothing(plumb):
    x = random_floats(2, 8)
    model = model_of('y = Resize<mode = "linear", antialias = 1>(x, , , #[0, 4])', {"x": x})
    assert plumb.evaluate(model, [x])[0].shape == (0, 4)
