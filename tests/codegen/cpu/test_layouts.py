"""Kernels that depend on how a tensor lies in memory, at every vector width, against ONNX Runtime.

The sizes leave a remainder of every vector, chunk and block. In the dynamic modules the later runs
are shorter than one vector, or than one group of neighbours.
"""

import re

import numpy as np
import pytest
from onnx_cases import check_lines, model_of, random_bytes, random_inputs

from helpers import assert_close, onnx_runtime, random_floats


@pytest.fixture(params=["sse", "avx", "avx512"])
def check(request, plumb):
    """Checks a module for the first inputs alone, and then one that takes them all."""

    def check_both(lines, inputs, *more_inputs, **options):
        options |= {"flags": ["--cpu=host", f"--tile-class={request.param}"]}
        options.setdefault("atol", 1e-4)
        check_lines(plumb, lines, inputs, **options)
        if more_inputs:
            check_lines(plumb, lines, inputs, *more_inputs, **options)

    return check_both


def images(channels, *sizes, dtype=np.float32):
    return [{"x": random_floats(1, channels, *size, dtype=dtype)} for size in sizes]


def test_pooling_with_the_channels_first(check):
    lines = """a = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
        b = AveragePool<kernel_shape = [2, 3], strides = [1, 3]>(x)
        c = MaxPool<kernel_shape = [9, 4], strides = [1, 4], pads = [4, 0, 4, 2]>(x)"""
    check(lines, *images(3, (23, 75), (3, 5), (2, 600), (40, 9)))


def test_pooling_of_bytes(check):
    lines = "y = MaxPool<kernel_shape = [2, 3], strides = [2, 2], pads = [0, 1, 0, 1]>(x)"
    check(lines, {"x": random_bytes(1, 2, 18, 71)}, {"x": random_bytes(1, 2, 4, 6)})


def test_a_nan_wins_in_each_window_and_column(plumb):
    x = random_floats(1, 1, 40, 300)
    x[0, 0, [0, 17, 39], [0, 150, 299]] = np.nan
    lines = "p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  m = ReduceMin(x, #[2])"
    expected = [x.reshape(1, 1, 20, 2, 150, 2).max((3, 5)), x.min(2, keepdims=True)]
    actual = plumb.evaluate(model_of(lines, {"x": x}), [x], "--cpu=host")
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("channels_last", [False, True])
def test_large_depthwise_kernels(check, channels_last):
    lines = "_x = Transpose<perm = [0, 3, 1, 2]>(x)" if channels_last else "_x = Identity(x)"
    lines += """ _y = Conv<group = 19, pads = [6, 4, 6, 4]>(_x, w)
        _z = Conv<group = 19, pads = [4, 5, 4, 5], strides = [2, 2]>(_x, v)"""
    perm = [0, 2, 3, 1] if channels_last else [0, 1, 2, 3]
    lines += f" y = Transpose<perm = {perm}>(_y)  z = Transpose<perm = {perm}>(_z)"
    runs = [{"x": run["x"].transpose(perm).copy()} for run in images(19, (17, 37), (2, 3), (9, 18))]
    check(lines, *runs, weights=random_inputs(w=(19, 1, 13, 9), v=(19, 1, 8, 11)))


def test_reductions_of_columns(check):
    lines = """s = ReduceSum(x, #[1])  t = Softmax<axis = 1>(x)  i = ArgMax<axis = 1>(x)
        _p = Greater(x, #2.5)  _n = Cast<to = 6>(_p)  n = ReduceSum(_n, #[1])"""
    shapes = [(2, 531, 301), (2, 1, 3), (2, 10, 1100)]
    check(lines, *(random_inputs(x=shape) for shape in shapes), atol=1e-3)


def test_a_long_column_is_summed_in_blocks(plumb):
    x = np.full((100_000, 64), 0.1, np.float32)
    [y] = plumb.evaluate(model_of("y = ReduceSum(x, #[0])", {"x": x}), [x], "--cpu=host")
    np.testing.assert_allclose(y, x.astype(float).sum(0, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_thin_matmuls(plumb, dtype):
    lines = """_v = MatMul(vector, b)  v = Relu(_v)  r = MatMul(rows, b)  c = MatMul(b, column)
        _t = Transpose(b)  t = MatMul(wide, _t)  h = MatMul(queries, keys)"""
    shapes = {"vector": (390,), "rows": (7, 390), "b": (390, 523), "column": (523, 1)}
    shapes |= {"wide": (3, 523), "queries": (2, 2, 40), "keys": (2, 40, 300)}
    inputs = {name: (x / 4).astype(dtype) for name, x in random_inputs(**shapes).items()}
    assert "contract" not in plumb.emit(model_of(lines, inputs), "dispatch")
    tolerance = 4e-3 if dtype == np.float16 else 1e-4
    check_lines(plumb, lines, inputs, flags=["--cpu=host"], atol=tolerance, rtol=tolerance)


def test_a_thin_matmul_of_dynamic_sizes(plumb, check):
    runs = [random_inputs(a=(3, k), b=(k, n)) for k, n in [(600, 301), (1, 2), (7, 1030)]]
    check("y = MatMul(a, b)", *runs, atol=1e-3)


@pytest.mark.parametrize(
    "line",
    [
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)",
        "_y = Conv<group = 40, pads = [2, 0, 1, 3]>(x, w, bias)  y = Relu(_y)",
    ],
)
def test_planes_that_are_padded_one_at_a_time(plumb, line):
    runs = [random_inputs(x=(n, 40, 45, 39)) for n in (2, 1, 0)]
    weights = random_inputs(w=(40, 1, 3, 3), bias=(40,)) if "Conv" in line else {}
    model = model_of(line, runs[0], weights=weights, shapes={"x": ["n", 40, 45, 39]})
    assert "staged_rows" in plumb.emit(model, "dispatch")
    plumb.check(model, *([run["x"]] for run in runs), flags=["--cpu=host"], atol=1e-4)


def test_any_number_of_rows_by_a_large_input(plumb):
    """One row, a few and many each have a kernel, for either layout of the right operand."""
    sizes = [(1, 301, 70), (1, 5, 3), (0, 40, 9), (2, 33, 600), (8, 64, 50), (9, 70, 31), (1, 0, 4)]
    runs = [random_inputs(a=(1, m, k), b=(k, n), c=(n, k)) for m, k, n in sizes]
    lines = "_y = MatMul(a, b)  y = Relu(_y)  _t = Transpose(c)  z = MatMul(a, _t)"
    model = model_of(lines, runs[0], shapes={"a": [1, "m", "k"], "b": ["k", "n"], "c": ["n", "k"]})
    assert plumb.emit(model, "dispatch").count("plumb_dispatch.if") == 3
    plumb.check(model, *(list(run.values()) for run in runs), flags=["--cpu=host"], atol=1e-4)


@pytest.mark.parametrize("least", [2, 8])
def test_rows_that_are_never_single_by_a_large_input(plumb, least):
    runs = [random_inputs(first=(least, 256), a=(m, 256), b=(256, 256)) for m in (3, 0, 20)]
    lines = "_rows = Concat<axis = 0>(first, a)  y = MatMul(_rows, b)"
    model = model_of(lines, runs[0], shapes={"a": ["m", 256]})
    # The matmul in the last branch stores straight into the result.
    text = plumb.emit(model, "dispatch")
    result = re.search(r'(%\d+) = plumb_dispatch.buffer "result"', text)[1]
    assert re.search(rf'launch "contract_\d+"\(.*{result}\)', text)
    plumb.check(model, *(list(run.values()) for run in runs), flags=["--cpu=host"], atol=1e-4)


def test_few_rows_that_are_only_typical(plumb):
    inputs = [random_inputs(a=(m, 100), b=(100, 200)) for m in (4, 1, 11)]
    model = model_of("y = MatMul(a, b)", inputs[0], shapes={"a": ["m", 100]})
    flags = ["--cpu=host", "--typical-dim=m=4"]
    assert "contract" not in plumb.emit(model, "dispatch", *flags)
    plumb.check(model, *(list(run.values()) for run in inputs), flags=flags, atol=1e-4)


def test_convolutions_whose_result_has_its_channels_first(check):
    """K is one block in the first, and several in the second. The third's result is padded."""
    lines = """_a = Conv(x, w, bias)  a = Add(_a, x)  b = Conv<pads = [2, 2, 2, 2]>(x, v)
        _c = Conv(x, u)  c = Pad(_c, #[0, 0, 1, 1, 0, 0, 2, 1])  d = Conv(x, few)"""
    weights = random_inputs(w=(70, 70, 1, 1), bias=(70,), v=(9, 70, 5, 5), u=(21, 70, 1, 1))
    weights["few"] = random_floats(3, 70, 1, 1)
    check(lines, *images(70, (13, 27), (1, 3), (20, 7)), weights=weights, atol=1e-3)


def test_first_layers_with_a_short_k(check):
    lines = """_a = Conv<strides = [1, 3]>(x, w, bias)  a = Relu(_a)
        b = Conv<pads = [1, 1, 1, 1]>(x, sobel)"""
    weights = random_inputs(w=(50, 1, 2, 3), bias=(50,), sobel=(2, 1, 3, 3))
    check(lines, *images(1, (3, 250), (2, 4)), weights=weights)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_short_strides_and_interleaving(check, dtype):
    lines = """_even = Slice(x, #[0], #[9999], #[3], #[2])  e = Identity(_even)
        _third = Slice(x, #[-1], #[-9999], #[3], #[-3])  t = Identity(_third)
        _three = Slice(x, #[0], #[3], #[1])  c = Transpose<perm = [0, 2, 3, 1]>(_three)
        l = Transpose<perm = [0, 2, 3, 1]>(x)
        _p = Reshape(x, #[2, 2, 5, -1])  _q = Transpose<perm = [2, 0, 3, 1]>(_p)  p = Flatten(_q)"""
    check(lines, *({"x": random_bytes(1, 20, *size, dtype=dtype)} for size in [(3, 71), (1, 2)]))


def test_a_costly_transposing_map(check):
    lines = "_t = Transpose(x)  _s = Sigmoid(_t)  y = Mul(_s, _t)"
    check(lines, *(random_inputs(x=shape) for shape in [(131, 67), (3, 70), (65, 1)]))


def test_axes_that_broadcast_at_run_time(check):
    shapes = [((3, 300), (3, 300)), ((3, 1), (1, 300)), ((1, 37), (3, 1)), ((2, 1), (2, 1))]
    lines = "y = Sub(a, b)  s = ReduceSum(y, #[1])"
    check(lines, *(random_inputs(a=a, b=b) for a, b in shapes))


def test_resizing_with_the_channels_first(check):
    lines = """a = Resize(x, , #[1.0, 1.0, 2.0, 3.0])  b = Resize(x, , #[1.0, 1.0, 0.75, 1.25])
        c = Resize<mode = "linear">(x, , #[1.0, 1.0, 1.0, 0.5])
        d = Resize<mode = "cubic">(x, , #[1.0, 1.0, 1.0, 2.5])
        e = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
            x, , #[1.0, 2.0, 1.0, 8.0])"""
    check(lines, *images(3, (15, 52), (2, 4), (4, 1100)))


def test_a_scale_that_is_nearly_whole_does_not_repeat(plumb):
    x = np.arange(10, dtype=np.float32)
    model = model_of("y = Resize(x, , #[2.09375])", {"x": x})
    expected = np.ceil((np.arange(20) + 0.5) / 2.09375 - 1).astype(np.float32)
    assert_close(plumb.evaluate(model, [x], "--cpu=host"), [expected])


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
def test_rows_gathered_at_indices_of_which_only_some_lie_close(check, dtype):
    indices = np.concatenate([np.arange(60) // 2, np.arange(41) * 7 % 30, np.full(20, 29)])
    runs = [{"x": random_bytes(37, n, dtype=dtype), "i": indices % n} for n in (30, 5)]
    check("y = Gather<axis = 1>(x, i)", *runs)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_from_the_tensor_itself(plumb, mode):
    lines = f'_r = Relu(x)  y = Pad<mode = "{mode}">(_r, #[0, 0, 2, 0, 0, 0, 1, 7])'
    runs = images(3, (9, 21), (2, 3), (1, 1))
    model = model_of(lines, runs[0], shapes={"x": [1, 3, "h", "w"]})

    def pad(_, inputs):
        return [np.pad(np.maximum(inputs[0], 0), [(0, 0), (0, 0), (2, 1), (0, 7)], mode)]

    plumb.check(model, *([run["x"]] for run in runs), flags=["--cpu=host"], oracle=pad)


def test_sampling_many_channels(check):
    runs = [random_inputs(x=(2, 19, *size), grid=(2, 9, 11, 2)) for size in [(12, 13), (2, 3)]]
    check("y = GridSample(x, grid)", *runs)


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((64, 64, 5, 5), "strides = [2, 2], pads = [2, 2, 2, 2], output_padding = [1, 1]"),
        ((64, 9, 7, 4), "strides = [2, 3], pads = [5, 3, 4, 0], dilations = [1, 2]"),
        ((64, 1, 4, 3), "group = 64, strides = [2, 2], pads = [1, 2, 3, 0]"),
    ],
)
def test_transposed_convolutions(plumb, kernel, attributes):
    weights = {"w": random_floats(*kernel) / 8}
    lines, runs = f"y = ConvTranspose<{attributes}>(x, w)", images(64, (24, 28), (3, 2))
    check_lines(plumb, lines, runs[0], weights=weights, flags=["--cpu=host"], atol=1e-4)
    check_lines(plumb, lines, *runs, weights=weights, flags=["--cpu=host"], atol=1e-4)


@pytest.mark.parametrize(
    ("taps", "attributes", "dtype"),
    [
        ((3, 2), "pads = [1, 0, 1, 1]", np.float32),
        ((2, 3), "pads = [1, 1, 0, 1]", np.float32),
        ((3, 3), "pads = [2, 3, 2, 1], dilations = [2, 3]", np.float32),
        ((3, 3), "pads = [1, 1, 1, 1]", np.float16),
    ],
)
def test_winograd_beyond_plain_3x3_kernels(plumb, taps, attributes, dtype):
    """The infinity takes the direct sums, and must reach only the results that it is a term of."""
    x, w = random_floats(1, 96, 31, 47, dtype=dtype), random_floats(104, 96, *taps, dtype=dtype)
    x[0, 5, 9, 14] = np.inf
    model = model_of(f"y = Conv<{attributes}>(x, w)", {"x": x}, {"w": w / dtype(32)})
    assert "winograd" in plumb.emit(model, "dispatch")
    tolerance = 2e-3 if dtype == np.float16 else 2e-5
    actual = plumb.evaluate(model, [x], "--cpu=host")
    assert_close(actual, onnx_runtime(model, [x]), atol=tolerance, rtol=tolerance)


def test_a_residual_block_in_f16(plumb):
    lines = "_a = Relu(x)  _c = Conv(_a, w)  _s = Add(_c, _a)  _d = Conv(_s, w)  y = Sub(_d, _s)"
    weights = {"w": random_floats(24, 24, 1, 1, dtype=np.float16) / np.float16(8)}
    [inputs] = images(24, (9, 11), dtype=np.float16)
    check_lines(plumb, lines, inputs, weights=weights, flags=["--cpu=host"], atol=1e-2, rtol=1e-2)


def test_channels_first_on_arm(plumb, run_on_arm):
    lines = """p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
        c = Conv(x, w)  r = Resize(x, , #[1.0, 1.0, 2.0, 2.0])  s = ReduceSum(x, #[1])
        l = Resize<mode = "linear">(x, , #[1.0, 1.0, 1.0, 2.0])"""
    [inputs] = images(20, (13, 37))
    model = model_of(lines, inputs, random_inputs(w=(21, 20, 1, 1)))
    expected = onnx_runtime(model, [inputs["x"]])
    module = plumb.compile(model, "--triple=aarch64")
    assert_close(run_on_arm("cortex-a53", module, [inputs["x"]], expected)[1], expected, atol=1e-4)
