"""Operators that move elements, with sizes that are constant, symbolic or from data."""

import numpy as np
import pytest
from onnx_cases import check_lines, integers, model_of, random_inputs

from helpers import onnx_reference, random_floats

END = 2**63 - 1


def test_rearrangements_of_dynamic_shapes(plumb):
    lines = """
        a = Reshape(x, #[0, -1, 2])  b = Flatten<axis = 2>(x)  c = Flatten<axis = 0>(x)
        d = Transpose(x)  e = Transpose<perm = [1, 2, 0]>(x)  f = Unsqueeze(x, #[-1, 1])
        g = Squeeze(f, #[1])  h = Concat<axis = -2>(x, x)  i = Tile(x, #[2, 1, 3])
        j = Expand(f, #[2, 1, 1, 3])  s = Shape<start = -2>(x)  n = Size(x)
        k = ConstantOfShape<value = int32[1] {7}>(s)  l = EyeLike<k = 1>(b)
        _rows = Gather(s, #0)  r = Range(_rows, #-3, #-2)  t = Trilu<upper = 0>(x, #1)
        p, q = Split<axis = 2>(x, #[1, 3])  u, v, w = Split<axis = 2, num_outputs = 3>(h2)
    """
    lines = "h2 = Concat<axis = 2>(x, x)" + lines
    check_lines(plumb, lines, {"x": random_floats(2, 3, 4)}, {"x": random_floats(1, 5, 4)})


def test_depth_and_space(plumb):
    lines = """
        a = DepthToSpace<blocksize = 2>(x)  b = DepthToSpace<blocksize = 2, mode = "CRD">(x)
        c = SpaceToDepth<blocksize = 2>(x)  d = CenterCropPad<axes = [2, 3]>(x, #[7, 3])
    """
    check_lines(plumb, lines, {"x": random_floats(2, 8, 4, 6)})


def test_slices_clamp_their_bounds(plumb):
    bounds = [(1, 3, 1), (-2, END, 1), (0, -1, 2), (3, 1, 1), (100, -100, -1), (-1, -END, -2)]
    bounds += [(4, 0, -3), (-100, 2, 1), (2, 100, END), (0, 2**31 - 1, 1), (-100, -200, -1)]
    lines = "\n".join(
        f"y{i} = Slice(x, #[{start}], #[{end}], #[-1], #[{step}])"
        for i, (start, end, step) in enumerate(bounds)
    )
    check_lines(plumb, lines, *({"x": random_floats(2, size)} for size in (7, 1, 3)))


def test_slices_of_an_axis_longer_than_32_bits(plumb):
    size, far = 3 << 32, 2**32 + 1
    slices = [(far, far + 2, 1), (0, -far, 1), (1, END, far), (-1, 0, -far), (5, 0, -END)]
    lines = f"_all = Expand(x, #[{size}])" + "".join(
        f" _{i} = Slice(_all, #[{start}], #[{end}], #[0], #[{step}])  y{i} = Size(_{i})"
        for i, (start, end, step) in enumerate(slices)
    )
    x = random_floats(1)
    expected = [len(range(size)[slice(*bounds)]) for bounds in slices]
    assert plumb.evaluate(model_of(lines, {"x": x}), [x]) == expected


def test_ranges_near_the_largest_integer(plumb):
    ranges = [
        (0, 10, END),
        (0, END, 2**62),
        (5, -END + 9, -END),
        (0, -3, -END - 1),
        (END - 2, END, 1),
    ]
    lines = " ".join(f"y{i} = Range(#{a}, #{b}, #{c})" for i, (a, b, c) in enumerate(ranges))
    actual = plumb.evaluate(model_of(lines, {}), [])
    assert [y.tolist() for y in actual] == [list(range(*each)) for each in ranges]


def test_slice_with_everything_from_data(plumb):
    def bounds(*lists):
        return dict(zip("seap", map(np.int64, lists), strict=True))

    first = {"x": random_floats(4, 5, 6)} | bounds([1, 0], [3, END], [0, 2], [1, 2])
    others = bounds([-1, 9], [-END, 1], [-2, 0], [-2, -1]), bounds([3, 0], [1, 2], [1, 2], [1, 1])
    check_lines(plumb, "y = Slice(x, s, e, a, p)", first, *others)


def test_shapes_and_axes_from_data(plumb):
    lines = """
        a = Reshape(x, shape)  b = Unsqueeze(x, axes)  c = Squeeze(b, axes)
        d = ReduceSum(x, axes)  e = ReduceMean<keepdims = 0>(x, axes)  f = Expand(x, grown)
        g = Tile(x, grown)  h = ConstantOfShape(grown)  i = Pad(x, pads, #1.5, axes)
        _first = Gather(axes, #0)  j = CumSum(x, _first)  k = Range(#0, _first, #1)
    """
    first = {
        "x": random_floats(2, 1, 6),
        "shape": integers(0, -1, 2),
        "axes": integers(2, 0),
        "grown": integers(2, 3, 1),
        "pads": integers(1, 0, -2, 2),
    }
    second = {"shape": integers(3, 4, 1), "axes": integers(-1, 1), "grown": integers(1, 1, 6)}
    check_lines(plumb, lines, first, second)


def test_bad_sizes_from_data_fail_the_run(plumb):
    inputs = {"x": random_floats(2, 3), "shape": integers(3, 2), "axes": integers(0)}
    module = plumb.compile(model_of("y = Reshape(x, shape)  z = ReduceSum(x, axes)", inputs))
    for bad in {"shape": integers(4, 2)}, {"shape": integers(-2, -3)}, {"axes": integers(2)}:
        node = "'z'" if "axes" in bad else "'y'"
        plumb.refuses_inputs(module, list((inputs | bad).values()), node)


def test_padding(plumb):
    lines = """
        a = Pad(x, #[1, 0, 0, 2], #2.0)  b = Pad(x, #[-1, 2, 1, -3])
        c = Pad<mode = "edge">(x, #[2, 1, 0, 3])  d = Pad<mode = "reflect">(x, #[2, 1, 1, 3])
        e = Pad<mode = "wrap">(x, #[1, 2], , #[-1])  f = Pad<mode = "edge">(x, #[0, -1, 0, 2])
    """
    check_lines(plumb, lines, {"x": random_floats(3, 4)}, {"x": random_floats(3, 6)})


def test_attributes_of_older_opsets(plumb):
    lines = """
        a = Slice<starts = [1], ends = [9], axes = [1]>(x)  b = Unsqueeze<axes = [0]>(x)
        c = Squeeze(b)  d = Pad<pads = [0, 1, 0, 0, 0, 2], value = 3.0>(x)
        e, f = Split<axis = 1, split = [1, 2]>(x)  g = Clip<min = 0.0>(x)  h = Softmax(x)
        i, j = TopK<k = 2>(x)  k = ReduceSum<axes = [1]>(x)  l = Hardmax(x)  m = LogSoftmax(x)
        n = Upsample<mode = "linear">(d4, #[1.0, 1.0, 2.0, 1.5])  o = Dropout(x)
    """
    inputs = {"x": random_floats(2, 3, 4), "d4": random_floats(1, 2, 3, 4)}
    check_lines(plumb, lines, inputs, opset=9)


def test_gathers(plumb):
    lines = """
        a = Gather<axis = 1>(x, i)  b = Gather<axis = -1>(x, #-1)  c = Gather(x, #[[1], [0]])
        d = GatherElements<axis = 2>(x, e)  f = GatherND(x, i)  g = GatherND<batch_dims = 1>(x, i)
        h = OneHot<axis = 1>(i, #3, #[2.0, 5.0])  r = ReverseSequence(x, #[2, 1, 2])
    """
    inputs = {"x": random_floats(2, 3, 4), "i": integers([1, -3], [-2, 2])}
    check_lines(plumb, lines, inputs | {"e": integers([[3, -1], [0, 2]])})


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min", "mean"])
def test_scatters(plumb, reduction):
    lines = f"""
        a = ScatterElements<axis = 1, reduction = "{reduction}">(x, i, u)
        b = ScatterND<reduction = "{reduction}">(x, #[[2], [-1]], u)
    """
    inputs = {"x": random_floats(3, 3), "i": integers([1, -2, 0], [2, 0, 2])}
    check_lines(plumb, lines, inputs | {"u": random_floats(2, 3)}, oracle=onnx_reference, opset=29)


def test_positions_beyond_their_table_fail_the_run(plumb):
    lines = "_s = Size(x)  _positions = Range(#0, _s, #1)  y = Gather(#[1.0, 2.0, 3.0], _positions)"
    model = model_of(lines, {"x": random_floats(3)}, shapes={"x": ["length"]})
    module = plumb.check(model, [random_floats(3)])
    plumb.refuses_inputs(module, [random_floats(4)], "length <= 3")


def test_sizes_that_depend_on_values(plumb):
    lines = """
        a = NonZero(x)  _m = Cast<to = 9>(k)  b = Compress<axis = 1>(x, _m)  c = Compress(x, _m)
        u, first, inverse, counts = Unique(x)  v, f2, i2, c2 = Unique<sorted = 0>(x)
        w, f3, i3, c3 = Unique<axis = 1>(x)  _k = Slice(k, #[0], #[1])  top, at = TopK(x, _k)
        low, where = TopK<axis = 0, largest = 0>(x, #[2])
    """
    first = {"x": np.float32([[2, 0, 2, 1], [0, 5, 0, 5], [3, 3, 3, 0]]), "k": integers(2, 0, 1)}
    check_lines(plumb, lines, first, {"x": np.zeros((3, 4), np.float32), "k": integers(0, 0, 0)})


def test_ngram_counts(plumb):
    lines = "\n".join(
        f"""y{mode} = TfIdfVectorizer<mode = "{mode}", min_gram_length = 1, max_gram_length = 2,
            max_skip_count = {skips}, ngram_counts = [0, 2], ngram_indexes = [1, 0, 3, 2],
            pool_int64s = [5, 3, 5, 6, 3, 3], weights = [0.5, 2.0, 3.0, 4.0]>(x)"""
        for mode, skips in (("TF", 2), ("IDF", 0), ("TFIDF", 1000))
    )
    x = integers([3, 3, 1, 3, 5], [5, 5, 6, 0, 6])
    check_lines(plumb, lines, {"x": x})
    check_lines(plumb, lines, {"x": x}, {"x": x[:, :1]})


def test_sizes_computed_in_floats_need_no_read_back(plumb):
    lines = """
        _shape = Shape(x)  _real = Cast<to = 1>(_shape)  _third = Div(_real, #3.0)
        _up = Ceil(_third)  _sizes = Cast<to = 7>(_up)  a = ConstantOfShape(_sizes)
        _less = Sub(_third, #2.0)  b = Floor(_less)  c = Cast<to = 7>(_less)
        _scaled = Mul(_real, #[0.75, 1.5])  _whole = Cast<to = 7>(_scaled)  d = Expand(#1.0, _whole)
        e = Resize(x, , #[1.0, 2.5])  _n = Size(x)  _minus = Neg(_n)  f = Mod(_minus, #4)
    """
    check_lines(plumb, lines, {"x": random_floats(7, 3)}, {"x": random_floats(2, 11)})
    model = model_of(lines, {"x": random_floats(1, 1)}, shapes={"x": ["m", "n"]})
    assert "plumb_tensor.bind" not in plumb.emit(model, "tensor")


def test_a_size_times_a_vast_number_wraps(plumb):
    lines = f"_n = Shape(x)  _hash = Mul(_n, #[{2**62}])  y = Less(_hash, #[0])"
    check_lines(plumb, lines, *(random_inputs(x=(n,)) for n in (1, 2, 4)))
