"""Opsets 1 to 6, withdrawn operators and loose files, against NumPy or ONNX Runtime."""

import numpy as np
import pytest
from onnx_cases import check_on_host, model_of, random_inputs

from helpers import onnx_runtime, random_floats


def check_with(plumb, lines, inputs, expected, opset, **options):
    results = [np.asarray(x) for x in expected]
    check_on_host(plumb, lines, inputs, opset=opset, oracle=lambda *_: results, **options)


def test_second_operand_begins_at_an_axis(plumb):
    lines = """
        a = Add<broadcast = 1, axis = 1>(x, m)  b = Sub<broadcast = 1, axis = 0>(x, n)
        c = Mul<broadcast = 1>(x, v)  d = Div<broadcast = 1, axis = 2>(x, #[[2.0]])
        e = Less<broadcast = 1, axis = 1>(x, v)  _f = Greater<broadcast = 1>(v, #0.0)
        f = Xor<broadcast = 1, axis = 2>(e, _f)  g = Gemm<broadcast = 1>(m, m, v)
    """
    inputs = random_inputs(x=(2, 3, 3, 3), m=(3, 3), n=(2,), v=(3,))
    x, m, n, v = inputs.values()
    less = x < v[:, None, None]
    expected = [x + m[..., None], x - n[:, None, None, None], x * v, x / 2, less]
    check_with(plumb, lines, inputs, [*expected, less ^ (v > 0)[:, None], m @ m + v], opset=6)
    model = model_of("y = Add<broadcast = 1, axis = 3>(x, m)", inputs, opset=6)
    plumb.refuses_model(model, "rank 2", "axis 3")
    model = model_of("y = Add<broadcast = 1, axis = 1>(x, m)", inputs, opset=7)
    plumb.refuses_model(model, "attribute", "not supported")


def test_forms_of_opset_1(plumb):
    lines = """
        a = Relu<consumed_inputs = [0]>(x)  b = Reshape<shape = [0, -1]>(x)  c = Concat(x, x)
        d = Pad<paddings = [0, 0, 1, 0, 0, 0, 0, 2], value = 7.0>(x)  e = Tile(x, #3.0, #2.0)
        f = Upsample<height_scale = 2.0, width_scale = 3.0>(x)  g = Cast<to = "INT32">(x)
        h, i = Split<axis = 1>(x, #[1.0, 2.0])  j = GlobalLpPool<p = 1.5>(x)  k = PRelu(x, slopes)
        l = Selu(x)  m = Dropout<is_test = 1, ratio = 0.9>(x)
    """
    inputs = random_inputs(x=(2, 3, 4, 3), slopes=(3,))
    x, slopes = inputs.values()
    expected = [
        np.maximum(x, 0),
        x.reshape(2, -1),
        np.concatenate([x, x], 1),
        np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], constant_values=7),
        np.tile(x, (1, 1, 3, 1)),
        x.repeat(2, 2).repeat(3, 3),
        x.astype(np.int32),
        *np.split(x, [1], 1),
        (abs(x) ** 1.5).sum((2, 3), keepdims=True) ** (1 / 1.5),
        np.where(x < 0, x * slopes[:, None, None], x),
        1.0507 * np.where(x < 0, 1.6732 * np.expm1(x), x),
        x,
    ]
    check_with(plumb, lines, inputs, expected, opset=1, rtol=5e-6, atol=1e-6)


def test_early_forms_equal_their_successors(plumb):
    inputs = random_inputs(x=(1, 2, 3, 3), s=(3, 1, 2), w=(1, 4, 2), r=(1, 4, 4))
    early = """
        a = Upsample<mode = "bilinear", height_scale = 2.0, width_scale = 1.5>(x)
        b, c = RNN<hidden_size = 4, output_sequence = 1>(s, w, r)
    """
    later = """
        a = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)
        b, c = RNN<hidden_size = 4>(s, w, r)
    """
    expected = onnx_runtime(model_of(later, inputs, opset=7), list(inputs.values()))
    check_with(plumb, early, inputs, expected, opset=1)


def test_batch_normalization_before_opset_7(plumb):
    lines = """
        a = BatchNormalization<is_test = 1, spatial = 0>(x, s, t, m, v)
        b = BatchNormalization(x, s, t, m, v)  c = BatchNormalization<is_test = 0>(x, s, t, m, v)
    """
    inputs = random_inputs(x=(4, 3, 3), s=(3,), t=(3,), m=(3,)) | {"v": abs(random_floats(3))}
    x, (s, t, m, v) = inputs["x"], (inputs[name][:, None] for name in "stmv")
    tested = (x - m) / np.sqrt(v + 1e-5) * s + t
    m, v = x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True)
    check_with(plumb, lines, inputs, [tested, tested, (x - m) / np.sqrt(v + 1e-5) * s + t], opset=6)


@pytest.mark.parametrize(
    ("line", "opset", "shape"),
    [
        ("y = BatchNormalization<spatial = 0>(x, s, t, m, v)", 7, (3, 2, 5)),
        ("y, a, b, c, d = BatchNormalization<momentum = 0.7>(x, s, t, m, v)", 9, (3,)),
    ],
)
def test_batch_normalization_before_opset_14(plumb, line, opset, shape):
    inputs = random_inputs(x=(4, 3, 2, 5), s=shape, t=shape, m=shape)
    check_on_host(plumb, line, inputs | {"v": abs(random_floats(*shape))}, opset=opset)


def test_withdrawn_operators(plumb):
    lines = """
        a = ImageScaler<scale = 0.5, bias = [1.0, -2.0, 3.0]>(x)  b = Scale<scale = 3.0>(x)
        c = Crop<border = [1, 2, 0, 1]>(x)  d = Crop<border = [2, 1, 9, 9], scale = [3, 2]>(x)
        e = Affine<alpha = 2.0, beta = 0.5>(x)  f = ScaledTanh<alpha = 2.0, beta = 0.5>(x)
        g = ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)
        h = DynamicSlice(x, #[1, -3], #[9, -1], #[1, 3])
        i = MeanVarianceNormalization<across_channels = 1, normalize_variance = 1>(x)
        j = MeanVarianceNormalization<across_channels = 0, normalize_variance = 0>(x)
    """
    runs = random_inputs(x=(2, 3, 5, 4)), random_inputs(x=(2, 3, 6, 7))
    check_on_host(plumb, lines, *runs, opset=8)
    model = model_of("y = Crop<border = [0, 3, 0, 3]>(x)", runs[0], opset=8)
    plumb.refuses_model(model, "the height")


def test_constant_fill(plumb):
    lines = """
        a = ConstantFill<value = 2.0, extra_shape = [4]>(x)
        _s = Shape(x)  b = ConstantFill<input_as_shape = 1, dtype = 6, value = 3.0>(_s)
        c = ConstantFill<shape = [2, 1]>()
    """
    expected = np.full((2, 3, 4), 2, "f"), np.full((2, 3), 3, "i"), np.zeros((2, 1), "f")
    check_with(plumb, lines, random_inputs(x=(2, 3)), expected, opset=6)


def test_microsoft_domain_needs_no_import(plumb):
    inputs = random_inputs(x=(2, 3))
    model = model_of("y = com.microsoft.QuickGelu(x)", inputs)
    (default,) = (entry for entry in model.opset_import if not entry.domain)
    model.ClearField("opset_import")
    model.opset_import.append(default)
    plumb.check(model, [inputs["x"]], flags=["--cpu=host"])


def test_dropout_in_training_mode(plumb):
    x = random_floats(100, 100)
    inputs = {"x": x, "ratio": np.float32(0.25), "mode": np.array(True)}
    model = model_of("y, mask = Dropout(x, ratio, mode)  z = Dropout(x, ratio, mode)", inputs)
    module = plumb.compile(model, "--cpu=host")
    y, mask, z = plumb.run(module, list(inputs.values()), "--seed=1", results=3)
    np.testing.assert_allclose(y, x * mask / 0.75, rtol=1e-6)
    assert abs(mask.mean() - 0.75) < 0.02
    assert abs(((y != 0) & (z != 0)).mean() - 0.75**2) < 0.02
    y, mask, _ = plumb.run(module, [x, inputs["ratio"], np.array(False)], results=3)
    assert mask.all()
    np.testing.assert_array_equal(y, x)
    plumb.refuses_inputs(module, [x, np.float32(1), np.array(True)], "ratio")


def test_dropout_before_opset_7_trains_when_told(plumb):
    inputs = {"x": np.ones(10000, np.float16)}
    model = model_of("y, mask = Dropout<is_test = 0, ratio = 0.75>(x)", inputs, opset=6)
    y, mask = plumb.run(plumb.compile(model, "--cpu=host"), [inputs["x"]], "--seed=1", results=2)
    np.testing.assert_array_equal(y, 4 * mask, strict=True)
    assert abs(mask.mean() - 0.25) < 0.02
