"""Branches and loops whose values differ in rank from run to run, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_cases import check_on_host, model_of

from helpers import parse, random_floats

YES, NO = np.array(True), np.array(False)


def branch(outputs, condition, taken, otherwise, kind="float[]"):
    """An If whose branches are one expression each."""
    name = outputs.strip("_")
    return f"""{outputs} = If({condition}) <
        then_branch = a () => ({kind} {name}_a) {{ {name}_a = {taken} }},
        else_branch = b () => ({kind} {name}_b) {{ {name}_b = {otherwise} }}>\n"""


def squeeze(output, x, axis):
    """What PyTorch exports for `x.squeeze(axis)` if the axis is dynamic."""
    test = f"""{output}_s = Shape({x})  {output}_d = Gather({output}_s, #[{axis}])
               {output}_c = Equal({output}_d, #[1])\n"""
    return test + branch(output, f"{output}_c", f"Squeeze({x}, #[{axis}])", f"Identity({x})")


def test_later_nodes_see_the_rank_of_the_branch_that_ran(plumb):
    lines = f"""{squeeze("_t", "x", 0)} {squeeze("_u", "_t", -1)}
        _half = Constant<value_float = 0.5>()  _n = Shape(x)
        _s = Shape(_u)  rank = Size(_s)  _v = Mul(_u, _half)
        _w = Softmax<axis = 0>(_v)  _flat = Reshape(_w, #[-1])
        y = Add(_flat, _half)  z = Reshape(y, _n)"""
    runs = [{"x": random_floats(n, 3, k)} for n in (1, 2) for k in (1, 4)]
    check_on_host(plumb, lines, *runs)


def test_branches_on_one_condition_go_the_same_way(plumb):
    lines = branch("_t", "c", "Unsqueeze(x, #[0])", "Identity(x)") + "_u = Softmax<axis = 0>(_t)"
    lines += branch("y", "c", "Squeeze(_u, #[0])", "Identity(_u)")
    check_on_host(plumb, lines, {"x": random_floats(1, 3), "c": YES}, {"c": NO})


def test_fork_goes_on_outside_its_branch(plumb):
    lines = f"""
        _t = If(c) <then_branch = p () => (float[] _q) {{ {squeeze("_q", "x", 0)} }},
                    else_branch = r () => (float[] s) {{ s = Unsqueeze(x, #[1]) }}>
        _u = Softmax<axis = 0>(_t)  y = Reshape(_u, #[-1])  shape = Shape(_t)"""
    two = {"x": random_floats(2, 3)}
    check_on_host(plumb, lines, {"x": random_floats(1, 3), "c": YES}, two, two | {"c": NO})


def test_sides_join_so_that_a_chain_grows_linearly(plumb):
    def chain(length):
        lines = "_x0 = Identity(x)"
        for i in range(length):
            lines += f" _c{i} = Gather(c, #{i}) "
            lines += branch(f"_t{i}", f"_c{i}", f"Unsqueeze(_x{i}, #[0])", f"Neg(_x{i})")
            lines += f"_u{i} = Sin(_t{i})  _x{i + 1} = Reshape(_u{i}, #[3])"
        return lines + f" y = Identity(_x{length})"

    inputs = {"x": random_floats(3), "c": random_floats(40) > 0}
    assert plumb.emit(model_of(chain(40), inputs), "imported").count('"sin"') == 2 * 40
    check_on_host(plumb, chain(7), inputs)


def test_too_many_combinations_of_ranks_are_refused(plumb):
    lines = "_t0 = Identity(x)"
    for i in range(10):
        lines += f" _c{i} = Gather(c, #{i}) "
        lines += branch(f"_t{i + 1}", f"_c{i}", f"Unsqueeze(_t{i}, #[0])", f"Neg(_t{i})")
    model = model_of(lines + "y = Shape(_t10)", {"x": random_floats(3), "c": np.ones(10, bool)})
    plumb.refuses_model(model, "32 combinations of ranks", "--dim")


def test_too_many_branches_that_cannot_work_are_refused(plumb):
    lines = "_x0 = Identity(x)"
    for i in range(101):
        lines += f" _c{i} = Gather(c, #{i}) "
        lines += branch(f"_x{i + 1}", f"_c{i}", f"Neg(_x{i})", f"MatMul(_x{i}, x)")
    inputs = {"x": random_floats(1, 3), "c": np.ones(101, bool)}
    plumb.refuses_model(model_of(lines + "y = Neg(_x101)", inputs), "limit of 100 restarts")


def test_rank_that_a_later_node_cannot_take_fails_only_its_runs(plumb):
    x, w = random_floats(2, 4, 1), random_floats(4, 3)
    lines = squeeze("_t", "x", 2) + "y = Gemm(_t, w)"
    module = plumb.check(model_of(lines, {"x": x}, {"w": w}, shapes={"x": ["n", 4, "k"]}), [x])
    plumb.refuses_inputs(module, [random_floats(2, 4, 2)], "takes {n}x4x1xf32")


@pytest.mark.parametrize(("declared", "works", "fails"), [("[3]", 1, 2), ("[n, 3]", 2, 1)])
def test_declared_rank_of_a_result_chooses_the_branch(plumb, declared, works, fails):
    model = model_of(squeeze("_t", "x", 0) + "y = Neg(_t)", {"x": random_floats(1, 3)},
                     shapes={"x": ["n", 3]})  # fmt: skip
    plumb.refuses_model(model, "'y'", "declare its rank")
    model.graph.output[0].CopyFrom(parse(f"g () => (float{declared} y) {{}}").graph.output[0])
    module = plumb.check(model, [random_floats(works, 3)])
    plumb.refuses_inputs(
        module, [random_floats(fails, 3)], "takes 1x3xf32" if works == 1 else "would vary"
    )


def test_branch_that_cannot_take_these_sizes_fails_only_its_runs(plumb):
    x, weights = random_floats(1, 8), {"w8": random_floats(8, 2), "w4": random_floats(4, 2)}
    model = model_of(
        branch("y", "c", "MatMul(x, w8)", "MatMul(x, w4)"), {"x": x, "c": YES}, weights
    )
    plumb.check(model, [x, YES], oracle=lambda *_: [x @ weights["w8"]])
    plumb.refuses_inputs(plumb.compile(model), [x, NO], "one branch cannot take", "MatMul")
    neither = branch("y", "c", "MatMul(x, w4)", "Gemm(x, w4)")
    plumb.refuses_model(model_of(neither, {"x": x, "c": YES}, weights), "must have shape")


@pytest.mark.parametrize(
    ("otherwise", "words"),
    [("Not(x)", "cannot have type"), ("Neg(z)", "not defined"), ("IsNaN(x)", "differs in type")],
)
def test_malformed_branch_refuses_the_model(plumb, otherwise, words):
    model = model_of(branch("y", "c", "Abs(x)", otherwise), {"x": random_floats(2), "c": YES})
    plumb.refuses_model(model, words)


SUM = """{results} = Loop(n, go, #0.5, #1.0) <body = g (int64 i, bool c, float[] s, float[] t)
    => (bool more, float[] sum, float[] late, float[] seen) {{
    row = Gather(x, i)  sum = Add(s, row)  late = Mul(t, s)  seen = Neg(sum)  more = {more} }}>"""


@pytest.mark.parametrize("more", ["Identity(c)", "Less(i, #2)"])
def test_carried_values_gain_a_rank_on_the_first_two_trips(plumb, more):
    lines = SUM.format(results="_s, _t, _seen", more=more)
    lines += "s = Reshape(_s, #[-1])  t = Reshape(_t, #[-1])  a = Shape(_s)"
    lines += "seen = Reshape(_seen, #[-1])"
    first = {"x": random_floats(5, 3), "n": np.array(5), "go": YES}
    check_on_host(plumb, lines, first, *({"n": np.array(n)} for n in range(3)), {"go": NO})


def test_result_has_the_rank_that_a_loop_settles_on(plumb):
    inputs = {"x": random_floats(5, 3), "n": np.array(4), "go": YES}
    model = model_of(SUM.format(results="y, _t, _seen", more="Identity(c)"), inputs)
    x = inputs["x"]
    module = plumb.check(model, [x, np.array(4), YES], [x, np.array(1), YES])
    plumb.refuses_inputs(module, [x, np.array(0), YES], "number of trips", "'y'")


def test_rank_that_never_settles_is_refused(plumb):
    lines = """_y = Loop(n, "", x) <body = g (int64 i, bool c, float[] s) => (bool d, float[] t) {
        d = Identity(c)  t = Unsqueeze(s, #[0]) }>  y = Shape(_y)"""
    model = model_of(lines, {"x": random_floats(2), "n": np.array(2)})
    plumb.refuses_model(model, "still changes its rank after 4 trips")


def test_counter_and_condition_may_be_declared_as_vectors(plumb):
    lines = """y, counts, flags = Loop(n, "", x) <body = g (int64[1] i, bool[1] c, float[3] s)
        => (bool[1] d, float[3] t, int64[1] count, bool[1] flag) {
        d = Less(i, #2)  j = Squeeze(i, #[0])  f = Cast<to = 1>(j)  t = Add(s, f)
        count = Identity(i)  flag = Identity(c) }>"""
    check_on_host(plumb, lines, {"x": random_floats(3), "n": np.array(5)}, {"n": np.array(2)})


def test_optional_that_only_one_branch_fills(plumb):
    lines = branch("_o", "c", "Optional(x)", "Optional<type = float[3]>()", "optional(float[3])")
    lines += "_has = OptionalHasElement(_o)"
    lines += branch("y", "_has", "OptionalGetElement(_o)", "Neg(x)")
    check_on_host(plumb, lines, {"x": random_floats(3), "c": YES}, {"c": NO})


def loop(outputs, operands, carried, results, body):
    return f"""{outputs} = Loop({operands}) <body = g (int64 i, bool c, {carried}) =>
        (bool d, {results}) {{ d = Identity(c)  {body} }}>\n"""


@pytest.mark.parametrize("trips", ["n", "#3"])
def test_a_loop_is_compiled_for_each_rank_that_shapes_give_its_body(plumb, trips):
    body = squeeze("k", "x", 0)
    summed = body + "t = Add(s, k)  row = Sin(k)"
    lines = loop("_y, _rows", f'{trips}, "", #0.5', "float[] s", "float[] t, float[] row", summed)
    lines += "_none = SequenceEmpty()\n"
    appended = body + "t = SequenceInsert(s, k)"
    lines += loop("_all", f'{trips}, "", _none', "seq(float[]) s", "seq(float[]) t", appended)
    lines += """_joined = ConcatFromSequence<axis = 0>(_all)  y = Reshape(_y, #[-1])
        z = Reshape(_joined, #[-1])  a = Shape(_y)  b = Shape(_rows)  e = Shape(_joined)"""
    runs = [{"x": random_floats(rows, 3), "n": np.array(n)} for rows in (2, 1) for n in (1, 4)]
    check_on_host(plumb, lines, *runs)


def test_a_sequence_that_starts_empty_keeps_the_static_sizes_of_its_items(plumb):
    body = "item = Gather(x, i)  t = SequenceInsert(s, item, #0)"
    lines = "_none = SequenceEmpty()\n"
    lines += loop("_all", 'n, "", _none', "seq(float[]) s", "seq(float[]) t", body)
    lines += "_first = SequenceAt(_all, #0)  y = Squeeze(_first)"
    x = random_floats(4, 1, 3)
    model = model_of(lines, {"x": x, "n": np.array(3)})
    np.testing.assert_array_equal(plumb.evaluate(model, [x, np.array(3)])[0], x[2, 0])


def test_the_body_of_a_loop_of_no_trips_need_not_work(plumb):
    lines = loop("y", '#0, "", x', "float[] s", "float[] t", "t = Reshape(s, #[5, 7])")
    x = random_floats(2, 3)
    np.testing.assert_array_equal(plumb.evaluate(model_of(lines, {"x": x}), [x])[0], x)
