"""Branches, loops and a model's own functions, against ONNX Runtime."""

import numpy as np
import onnx.parser
from onnx_cases import check_lines, integers

from helpers import parse, random_floats


def test_branches_read_outer_values_and_may_differ_in_size(plumb):
    lines = """
        _t = Relu(x)
        y = If(c) <then_branch = a () => (float[] r) { r = Concat<axis = 0>(_t, x) },
                   else_branch = b () => (float[] r) { r = Neg(_t) }>
        z = Exp(y)
    """
    check_lines(plumb, lines, {"x": random_floats(3), "c": np.array(True)}, {"c": np.array(False)})


def test_known_condition_imports_only_its_branch(plumb):
    model = parse("""g (float[2, 3] x) => (float[2, 3] y) {
        n = Size(x)  six = Constant<value_int = 6>()  c = Equal(n, six)
        y = If(c) <then_branch = a () => (float[2, 3] r) { r = Neg(x) },
                   else_branch = b () => (float[] r) { r = MatMul(x, x) }>
    }""")
    x = random_floats(2, 3)
    assert plumb.evaluate(model, [x])[0].tolist() == (-x).tolist()


def test_loops_stop_by_count_or_condition(plumb):
    def loop(name, count, condition):
        return f"""{name}, {name}_steps = Loop({count}, go, x)
            <body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w, float[2] seen) {{
                f = Cast<to = 1>(i)  u = Add(v, f)  w = Add(u, x)  seen = Neg(w)
                top = ReduceMax<keepdims = 0>(w)  more = {condition}
            }}>"""

    lines = loop("counted", "n", "Identity(c)") + loop("either", "n", "Less(top, limit)")
    lines += loop("bounded", "#5", "Less(top, limit)") + loop("unbounded", '""', "Less(top, limit)")
    first = {
        "x": np.float32([1, 2]),
        "n": np.array(3),
        "go": np.array(True),
        "limit": np.float32(40),
    }
    check_lines(
        plumb, lines, first, {"n": np.array(9), "limit": np.float32(8)}, {"go": np.array(False)}
    )


def test_scan_along_any_axis_and_direction(plumb):
    lines = """
        total, sums = Scan(start, x, k) <num_scan_inputs = 2, scan_input_axes = [1, 0],
            scan_input_directions = [1, 0], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] s, float[2] column, int64 weight) => (float[2] t, float[2] seen) {
                f = Cast<to = 1>(weight)  scaled = Mul(column, f)  t = Add(s, scaled)  seen = Neg(t)
            }>
    """
    first = {"start": random_floats(2), "x": random_floats(2, 3), "k": integers(1, 2, 3)}
    check_lines(plumb, lines, first, {"x": random_floats(2, 1), "k": integers(4)})


def with_functions(graph, *functions):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>\n'
    model = parse(graph)
    model.opset_import.add(domain="local", version=1)
    model.functions.extend(onnx.parser.parse_function(header + text) for text in functions)
    return model


def test_functions_take_attributes_defaults_and_missing_inputs(plumb):
    model = with_functions(
        """g (float[5] x, float top) => (float[5] y, float[5] z) {
            y = local.Outer<slope = 0.25>(x, top)  z = local.Inner(x)
        }""",
        """Outer <slope> (a, most) => (b) {
            t = local.Inner<leak: float = @slope>(a, most)
            b = Neg(t)
        }""",
        """Inner <leak: float = 3.0> (a, most) => (b) {
            t = LeakyRelu<alpha: float = @leak>(a)  b = Clip(t, , most)
        }""",
    )
    plumb.check(model, [random_floats(5), np.float32(0.1)])


def test_function_that_calls_itself_is_refused(plumb):
    model = with_functions(
        "g (float[5] x) => (float[5] y) { y = local.F(x) }", "F (a) => (b) { b = local.F(a) }"
    )
    plumb.refuses_model(model, "calls itself")


def test_graph_that_is_passed_to_a_function_does_not_read_its_values(plumb):
    model = with_functions(
        """g (float[5] x, bool c) => (float[5] y) {
            t = Abs(x)  y = local.F<branch = b () => (float[5] r) { r = Exp(x) }>(t, c)
        }""",
        """F <branch> (x, c) => (y) {
            y = If<then_branch: graph = @branch, else_branch: graph = @branch>(c)
        }""",
    )
    plumb.refuses_model(model, "passed to a function", "'x'")
