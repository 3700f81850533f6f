"""Graphs that chance seldom makes, run against guard pages."""

import numpy as np
import pytest

from compare import run_guarded
from helpers import Plumb, assert_close, onnx_runtime, parse, random_floats


@pytest.fixture
def check(tmp_path):
    def compare(graph, *runs, weights=None, tiles=""):
        """A tuple among the inputs stands for random floats of that shape."""
        model = parse(graph, weights)
        runs = [
            [random_floats(*x) if isinstance(x, tuple) else np.asarray(x) for x in run]
            for run in runs
        ]
        for inputs, actual in zip(
            runs, run_guarded(Plumb(tmp_path), model, runs, tiles=tiles), strict=True
        ):
            assert_close(actual, onnx_runtime(model, inputs), atol=1e-4)

    return compare


@pytest.mark.parametrize("tiles", ["avx", "avx512"])
def test_product_whose_few_rows_are_dynamic(check, tiles):
    """The gather shows that there is a row, and the slice that there are at most five."""
    graph = """g (float[n, 40] x) => (float[?, 24] y, float[40] first) {
        first = Gather(x, zero)
        rows = Slice(x, start, end)
        y = MatMul(rows, w)
    }"""
    weights = {"zero": 0, "start": [0], "end": [5], "w": random_floats(40, 24)}
    check(graph, *([(n, 40)] for n in range(1, 7)), weights=weights, tiles=tiles)


@pytest.mark.parametrize("rows", [7, 9])
def test_product_whose_rows_vary_too_little_to_change_a_tiles_height(check, rows):
    graph = f"""g (float[{rows}, 40] a, float[n, 40] x) => (y, first) {{
        first = Gather(x, zero)
        more = Slice(x, zero, two)
        all = Concat<axis = 0>(a, more)
        y = MatMul(all, w)
    }}"""
    weights = {"zero": [0], "two": [2], "w": random_floats(40, 64)}
    check(graph, *([(rows, 40), (n, 40)] for n in (1, 2)), weights=weights, tiles="avx")


def test_empty_sum_reads_nothing(check):
    """The gather does not vary along the sum, so it could be moved out of the empty loop."""
    graph = """g (float[n] table, int64[3, 1] at, float[3, n] x) => (float[3, 1] y) {
        shape = Shape(x)
        all = Expand(at, shape)
        picked = Gather(table, all)
        terms = Mul(picked, x)
        y = ReduceSum(terms, axes)
    }"""
    at = np.zeros((3, 1), np.int64)
    check(graph, [(4,), at, (3, 4)], [(0,), at, (3, 0)], weights={"axes": [1]})


@pytest.mark.parametrize("axis", [0, 1])
def test_empty_sum_reads_no_constant_index(check, axis):
    graph = """g (float[n, 1] table, float[n, 20] x) => (y) {
        count = Shape<end = 1>(x)
        all = Expand(zero, count)
        picked = Gather(table, all)
        terms = Mul(picked, x)
        turned = Transpose(terms)
        y = ReduceSum(SUMMED, axes)
    }""".replace("SUMMED", "turned" if axis else "terms")
    check(graph, [(4, 1), (4, 20)], [(0, 1), (0, 20)], weights={"zero": 0, "axes": [axis]})


def test_product_over_several_axes_of_which_an_outer_is_empty(check):
    graph = """g (float[n, 3, m, 2, k] x, float[n, m, k, 5] w) => (float[3, 2, 5] y) {
        y = Einsum<equation = "aibjc,abcz->ijz">(x, w)
    }"""
    sizes = [(2, 3, 4), (0, 3, 4), (2, 0, 4), (2, 3, 0)]
    check(graph, *([(n, 3, m, 2, k), (n, m, k, 5)] for n, m, k in sizes))


def test_map_of_an_empty_repetition_reads_nothing(check):
    graph = """g (float[n] table, int64 at, float[n] x) => (float[n] y) {
        shape = Shape(x)
        all = Expand(at, shape)
        picked = Gather(table, all)
        y = Tanh(picked)
    }"""
    check(graph, [(4,), 1, (4,)], [(0,), 0, (0,)])


def test_extreme_slice_bounds_from_data(check):
    graph = """g (float[n] x, int64[1] a, int64[1] b, int64[1] c) => (float[?] y) {
        y = Slice(x, a, b, axes, c)
    }"""
    low, high = np.iinfo(np.int64).min, np.iinfo(np.int64).max
    bounds = [(low, high, 1), (high, low, -1), (0, low, 1), (2, high, high), (4, low, low)]
    check(graph, *([(7,), *([each] for each in run)] for run in bounds), weights={"axes": [0]})


def test_inputs_constants_and_repeats_as_results(check):
    graph = """g (float[n, 3] x) => (float[n, 3] x, float[3] w, y, y, z) {
        y = Add(x, w)
        z = Concat<axis = 0>(y, x, y)
    }"""
    check(graph, [(5, 3)], [(0, 3)], weights={"w": random_floats(3)})


def test_carried_values_that_swap_and_transpose(check):
    graph = """g (int64 trips, float[n, n] a, float[n, n] b) => (float[n, n] y, float[n, n] z) {
        y, z = Loop<body = step (int64 i, bool more, p, q) => (again, turned, same) {
            again = Identity(more)
            turned = Transpose(q)
            same = Identity(p)
        }>(trips, "", a, b)
    }"""
    check(
        graph,
        *([trips, (n, n), random_floats(n, n, seed=1)] for trips, n in [(3, 70), (0, 2), (2, 0)]),
    )


def test_long_chain_of_views_that_do_not_compose(check):
    steps = (f"t{i} = Transpose(x{i}) x{i + 1} = Reshape(t{i}, shape)" for i in range(100))
    check(
        "g (float[6, 10] x0) => (x100) {" + " ".join(steps) + "}",
        [(6, 10)],
        weights={"shape": [6, 10]},
    )


def test_extreme_constants_are_not_folded_into_weights(check):
    """Adding and then subtracting 1.5 * 2^23 rounds to a whole number."""
    graph = """g (float[3, 1] x) => (scaled, rounded) {
        small = Mul(x, tiny)
        product = MatMul(small, large)
        scaled = Mul(product, huge)
        other = MatMul(x, w)
        shifted = Add(other, shift)
        rounded = Sub(shifted, shift)
    }"""
    weights = {
        "tiny": 1e-30,
        "large": [[1e25, 2e25]],
        "huge": 1e20,
        "w": [[3.3, 7.7]],
        "shift": 1.5 * 2**23,
    }
    check(graph, [(3, 1)], weights={name: np.float32(w) for name, w in weights.items()})


def test_products_around_a_row_that_is_reduced_elsewhere(check):
    graph = """g (float[5, 4] q, float[4, 6] k, float[6, 3] v, float[5, 6] z) => (y, peak) {
        scores = MatMul(q, k)
        peak = ReduceMax(z, axes)
        row = Tanh(peak)
        weights = Sub(scores, row)
        y = MatMul(weights, v)
    }"""
    check(graph, [(5, 4), (4, 6), (6, 3), (5, 6)], weights={"axes": [1]})


def test_loop_that_grows_a_value_until_its_data_stops_it(check):
    """As greedy decoding does: each step reads all the rows so far, and appends one."""
    graph = """g (float[n, 6] x, int64 most) => (float[?, 6] y, float[6] last, float[?] sums) {
        start = ReduceSum <keepdims = 0> (x, rows)
        grown, last, sums = Loop (most, yes, x, start) <body = b (
            int64 i, bool go, float[?, 6] all, float[6] old
        ) => (bool on, float[?, 6] more, float[6] new, float total) {
            product = MatMul (all, w)
            mixed = ReduceMean (product, rows)
            row = Add (mixed, old)
            squashed = Tanh (row)
            more = Concat <axis = 0> (all, squashed)
            new = Squeeze (squashed, rows)
            total = ReduceSum <keepdims = 0> (more)
            size = Size (more)
            on = Less (size, limit)
        }>
        y = Relu (grown)
    }"""
    weights = {"rows": [0], "yes": True, "limit": 240, "w": random_floats(6, 6)}
    check(graph, [(1, 6), 1], [(3, 6), 1000], [(2, 6), 5], [(50, 6), 9], weights=weights)


def test_nested_loops_that_swap_shrink_and_grow_their_values(check):
    graph = """g (float[n, 3] x, float[2, m] z, int64 trips) => (float[?, ?] p, float[?, ?] q) {
        p, q = Loop (trips, yes, x, z) <body = outer (
            int64 i, bool go, float[?, ?] a, float[?, ?] b
        ) => (bool on, float[?, ?] next_a, float[?, ?] next_b) {
            on = Identity (go)
            next_a = Transpose (b)
            less = Slice (a, one, end, rows)
            next_b = Loop (i, yes, less) <body = inner (
                int64 k, bool again, float[?, ?] c
            ) => (bool still, float[?, ?] twice) {
                still = Identity (again)
                negated = Neg (c)
                twice = Concat <axis = 1> (c, negated)
            }>
        }>
    }"""
    weights = {"rows": [0], "one": [1], "end": [1000], "yes": True}
    check(graph, *([(9, 3), (2, 7), trips] for trips in (0, 1, 4, 2)), weights=weights)


@pytest.mark.parametrize("shape", ["n", "1000000", "n, 8", "n, 8, 2", "250000, 8, 2"])
def test_long_sums_stay_accurate(tmp_path, shape):
    """In a single chain of float additions, equal terms would all round the same way."""
    sizes = [int(size) for size in shape.replace("n", "500003").split(",")]
    model = parse(
        f"g (float[{shape}] x) => (y) {{ y = ReduceMean(x, axes) }}",
        {"axes": [0, 2][: 1 + len(sizes) // 3]},
    )
    [[mean]] = run_guarded(Plumb(tmp_path), model, [[np.full(sizes, 0.7, np.float32)]])
    np.testing.assert_allclose(mean, 0.7, rtol=2e-5)


def test_scatter_in_a_branch_whose_target_is_used_outside(check):
    graph = """g (float[6] x, bool c) => (float[6] y, float[6] z) {
        t = Neg (x)
        y = If (c) <then_branch = a () => (float[6] s) { s = ScatterElements (t, i, u) },
                    else_branch = b () => (float[6] n) { n = Abs (t) }>
        z = Exp (t) }"""
    weights = {"i": [4, 1], "u": random_floats(2)}
    check(graph, [(6,), True], [(6,), False], weights=weights)
