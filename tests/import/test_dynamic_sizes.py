"""Valid inputs run at every size, invalid ones fail, and common sizes pay nothing for rare ones."""

import json
import re

import numpy as np
import pytest
from onnx_cases import model_of

from helpers import assert_close, onnx_reference, parse, random_floats

HOST = ["--cpu=host"]
TARGETS = [HOST, ["--target=cuda"], ["--target=vulkan"], ["--target=metal"]]


def graph(lines, **shapes):
    """A model on f32 inputs, whose results have no declared shapes for ONNX Runtime to enforce."""
    inputs = {name: np.zeros([1] * len(shape), np.float32) for name, shape in shapes.items()}
    model = model_of(lines, inputs, shapes=shapes)
    del model.graph.value_info[:]
    for result in model.graph.output:
        result.type.tensor_type.elem_type = result.type.tensor_type.elem_type or 1
        result.type.tensor_type.ClearField("shape")
    return model


def floats(*shapes):
    return [random_floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def signature(plumb, module):
    return json.loads(plumb.succeed("dump-module", "--json", module))["functions"][0]


def count_of(name, plumb, model, form="dispatch"):
    return len(re.findall(rf"plumb_\w+\.{name} ", plumb.emit(model, form)))


# ---- Sizes of 0 and 1 ----


@pytest.mark.parametrize("flags", TARGETS, ids=" ".join)
def test_slices_clamp_on_an_empty_axis(plumb, flags):
    lines = """_old = Slice(x, #[1], #[9223372036854775807])  y = Concat<axis=0>(_old, new)
               last = Slice(x, #[-1], #[9223372036854775807])"""
    model = graph(lines, x=["n", 3], new=[1, 3])
    module = plumb.check(model, *(floats((n, 3), (1, 3)) for n in (0, 1, 4)), flags=flags)
    described = signature(plumb, module)
    assert described["conditions"] == []
    assert described["results"][0]["shape"] == ["y_0", 3]  # It is n, but 1 where n is 0.


def test_a_pad_may_turn_into_a_crop(plumb):
    lines = """_n = Shape<end=1>(x)  _less = Sub(_n, #[1])  _pads = Concat<axis=0>(#[2], _less)
               y = Pad(x, _pads, #5.0)"""
    plumb.check(graph(lines, x=["n"]), *(floats((n,)) for n in (0, 1, 3)), flags=HOST)


def test_an_axis_may_be_longer_than_the_bounds_of_a_slice(plumb):
    lines = """_s = Slice(x, #[1], #[2147483647], #[1])  y = Shape(_s)
               _t = Slice(x, #[0], #[9223372036854775807], #[1], #[2147483647])  z = Shape(_t)
               _u = Slice(x, #[-1], #[-2147483648], #[1], #[-1])  w = Shape(_u)"""
    sizes = [(2, 0), (2, 5), (0, 2**31 + 5)]
    plumb.check(graph(lines, x=["a", "n"]), *([np.zeros(s, np.float32)] for s in sizes), flags=HOST)


def test_a_computed_0_copies_a_size_and_a_computed_minus_1_is_inferred(plumb):
    lines = "_n = Shape(like)  _shape = Concat<axis=0>(_n, #[-1])  y = Reshape(x, _shape)"
    runs = [floats((4, 3), (n,)) for n in (0, 1, 2, 6)]
    module = plumb.check(graph(lines, x=["a", 3], like=["n"]), *runs, flags=HOST)
    plumb.refuses_inputs(module, floats((4, 3), (5,)), "12", "multiple of 5")
    lines = """_n = Shape(like)  _m = Sub(_n, #[4])  _shape = Concat<axis=0>(#[2], _m)
               y = Reshape(x, _shape)"""
    runs = [floats((2, 3), (n,)) for n in (3, 4, 7)]
    plumb.check(graph(lines, x=["a", "b"], like=["n"]), *runs, flags=HOST)


@pytest.mark.parametrize("flags", TARGETS, ids=" ".join)
def test_a_broadcast_is_kept_through_a_reshape(plumb, flags):
    lines = """_s = Add(x, mask)  _b = Shape<end=1>(x)  _shape = Concat<axis=0>(_b, #[-1])
               y = Reshape(_s, _shape)"""
    runs = [floats((a, 6), (b, 6)) for a, b in [(3, 3), (3, 1), (1, 3)]]
    module = plumb.check(graph(lines, x=["a", 6], mask=["b", 6]), *runs, flags=flags)
    plumb.refuses_inputs(module, floats((3, 6), (2, 6)), "does not broadcast")


def test_a_broadcast_is_kept_through_a_reshape_in_tosa(plumb):
    module = plumb.compile(
        """func.func @main(%x: tensor<?x6xf32>, %y: tensor<?x6xf32>) -> tensor<?x4xf32> {
          %sum = tosa.add %x, %y : (tensor<?x6xf32>, tensor<?x6xf32>) -> tensor<?x6xf32>
          %z = tosa.reshape %sum {new_shape = array<i64: -1, 4>}
              : (tensor<?x6xf32>) -> tensor<?x4xf32>
          return %z : tensor<?x4xf32> }""",
        *HOST,
    )
    for a, b in [(2, 2), (4, 1), (1, 2), (0, 1)]:
        x, y = floats((a, 6), (b, 6))
        assert_close(plumb.run(module, [x, y]), [(x + y).reshape(-1, 4)])


def test_a_dynamic_scale_may_have_one_value(plumb):
    model = graph("y = QuantizeLinear(x, scale)", x=[2, "c"], scale=["n"])
    scales = [np.array(scale, np.float32) for scale in ([0.01], [0.01, 0.02, 0.03])]
    plumb.check(model, *([random_floats(2, 3), scale] for scale in scales), flags=HOST)


def test_a_dynamic_mask_may_have_starts_as_well_as_ends(plumb):
    lines = """_m = Cast<to=6>(mask)
               y = com.microsoft.Attention<num_heads=2>(x, w, bias, _m)"""
    model = graph(lines, x=["batch", 3, 4], w=[4, 12], bias=[12], mask=["n"])
    inputs = floats((2, 3, 4), (4, 12), (12,))
    runs = [[*inputs, np.array(mask, np.float32)] for mask in ([2, 3], [3, 3, 1, 2])]
    module = plumb.check(model, *runs, flags=HOST)
    plumb.refuses_inputs(module, [*inputs, np.ones(3, np.float32)], "the length of the mask is 3")


def test_a_version_for_empty_inputs_holds_no_weights(plumb):
    text = """g (float[n,8] x) => (float[?,8] y) {
        starts = Constant<value_ints=[1]>()  ends = Constant<value_ints=[9223372036854775807]>()
        rest = Slice(x, starts, ends)  y = MatMul(rest, w) }"""
    model = parse(text, {"w": random_floats(8, 8)})
    plumb.check(model, *(floats((n, 8)) for n in (0, 1, 5)), flags=HOST)
    usual, empty = plumb.emit(model, "dispatch").split("plumb_dispatch.program")[1:]
    assert "max(" not in usual
    assert "weight" in usual
    assert "weight" not in empty


def test_versions_share_their_weights(plumb):
    text = """g (float[n,64] x, float[1,64] new) => (float[?,64] y) {
        rest = Slice(x, one, end)  all = Concat<axis=0>(rest, new)  y = MatMul(all, w) }"""
    model = parse(text, {"one": [1], "end": [2**63 - 1], "w": random_floats(64, 64)})
    module = plumb.check(model, *(floats((n, 64), (1, 64)) for n in (0, 3)), flags=HOST)
    listing = plumb.succeed("dump-module", module)
    uses = re.findall(r"weight\d+", listing)
    assert len(uses) == 2
    assert len(set(uses)) == 1


def test_many_guards_share_one_general_version(plumb):
    names = "abcde"
    lines = "  ".join(f"y{x} = Slice({x}, #[1], #[9223372036854775807])" for x in names)
    model = graph(lines, **{x: [f"n{x}"] for x in names})
    assert count_of("function", plumb, model, "imported") == 2
    sizes = [(2, 3, 4, 5, 6), (2, 0, 1, 0, 3), (0, 0, 0, 0, 0)]
    plumb.check(model, *(floats(*zip(each)) for each in sizes), flags=HOST)


@pytest.mark.parametrize("control", ["If", "Loop"])
def test_what_an_empty_input_makes_invalid_fails_only_if_it_runs(plumb, control):
    body = "first = Gather(x, zero)  t = Add(first, first)"
    nodes = {
        "If": f"""y = If(go) <then_branch = a () => (float t) {{ {body} }},
            else_branch = b () => (float e) {{ e = ReduceSum<keepdims=0>(x) }}>""",
        "Loop": f"""trips = Cast<to=7>(go)  start = Constant<value_float=0.0>()
            y = Loop(trips, "", start) <body = a (int64 i, bool c, float s) => (bool d, float t) {{
                d = Identity(c)  {body} }}>""",
    }
    text = f"""g (float[n] x, bool go) => (float[?] rest, float y) {{
        rest = Slice(x, one, end)  {nodes[control]} }}"""
    model = parse(text, {"zero": 0, "one": [1], "end": [2**63 - 1]})
    runs = [[random_floats(n), np.array(go)] for n, go in [(3, True), (3, False), (0, False)]]
    module = plumb.check(model, *runs, flags=HOST)
    plumb.refuses_inputs(module, [random_floats(0), np.array(True)], "Gather")


def test_diagnose_follows_the_version_that_ran(plumb):
    lines = "_old = Slice(x, #[1], #[9223372036854775807])  y = Concat<axis=0>(_old, new)"
    source = plumb.save(graph(lines, x=["n", 3], new=[1, 3]))
    for n in (0, 3):
        plumb.succeed("diagnose", source, *plumb.input_flags(floats((n, 3), (1, 3))))


# ---- Squeeze with no axes ----


def test_a_squeeze_removes_any_axes_that_turn_out_to_be_1(plumb):
    lines = "_s = Squeeze(x)  y = Flatten<axis=0>(_s)  _shape = Shape(_s)  rank = Size(_shape)"
    runs = [floats((a, 1, b)) for a in (0, 1, 2) for b in (0, 1, 3)]
    model = graph(lines, x=["a", 1, "b"])
    model.graph.output[1].type.tensor_type.elem_type = 7
    plumb.check(model, *runs, flags=HOST)


def test_a_squeeze_fails_only_where_the_rank_of_a_result_would_vary(plumb):
    module = plumb.check(
        graph("y = Squeeze(x)", x=["n", 1, 3]), floats((0, 1, 3)), floats((2, 1, 3))
    )
    plumb.refuses_inputs(module, floats((1, 1, 3)), "Squeeze", "rank", "n != 1")


def test_a_model_may_need_a_squeeze_to_remove_a_dynamic_axis(plumb):
    model = graph("_s = Squeeze(x)  y = Gemm(_s, w)", x=["n", 2, 3], w=[3, 4])
    module = plumb.check(model, floats((1, 2, 3), (3, 4)), flags=HOST)
    plumb.refuses_inputs(module, floats((2, 2, 3), (3, 4)), "shape")


def test_what_one_rank_needs_is_not_required_of_another(plumb):
    lines = "_s = Squeeze(x)  _last = Gather(_s, #2)  y = ReduceSum<keepdims=0>(_last)"
    module = plumb.check(graph(lines, x=["n", 3]), floats((4, 3)), floats((1, 3)), flags=HOST)
    plumb.refuses_inputs(module, floats((2, 3)), "n >= 3")


@pytest.mark.parametrize("flags", TARGETS, ids=" ".join)
def test_a_squeeze_of_a_size_from_data(plumb, flags):
    found = "_p = Greater(x, #0.0)  _at = NonZero(_p)  _s = Squeeze(_at)  _v = Gather(x, _s)"
    runs = [[np.array(x, np.float32)] for x in ([-1, -2, -3], [-1, 2, -3], [1, -2, 3])]
    plumb.check(graph(found + "  y = Reshape(_v, #[-1])", x=["n"]), *runs, flags=flags)
    module = plumb.check(graph(found + "  y = Neg(_v)", x=["n"]), runs[0], runs[2], flags=flags)
    plumb.refuses_inputs(module, runs[1], "Squeeze", "rank")


# ---- Axes of one name ----


def test_unrelated_axes_of_one_name_may_differ(plumb):
    lines = "_t = Transpose(k)  y = MatMul(q, _t)  z = Neg(square)"
    model = graph(lines, q=["n", 4], k=["n", 4], square=["n", "n"])
    module = plumb.check(model, floats((2, 4), (5, 4), (3, 1)), flags=HOST)
    described = signature(plumb, module)
    assert described["symbols"] == ["n"]
    assert [x["shape"] for x in described["inputs"]] == [["n", 4], ["n", 4], ["n", "n"]]
    assert [y["shape"] for y in described["results"]] == [["n", "n"], ["n", "n"]]


def test_flags_fix_axes_of_one_name_together_or_apart(plumb):
    model = graph("y = Concat<axis=0>(a, b)", a=["n"], b=["n"])
    for flags, size in [
        (["--dim=n=3"], 6),
        (["--input-shape=a=3"], 6),
        (["--input-shape=a=3", "--input-shape=b=5"], 8),
    ]:
        module = plumb.compile(model, *HOST, *flags)
        assert signature(plumb, module)["results"][0]["shape"] == [size]


def test_a_sum_of_axes_of_one_name_does_not_bind_them(plumb):
    model = graph("_c = Concat<axis=0>(a, b)  y = Add(_c, total)", a=["n"], b=["n"], total=["t"])
    plumb.check(model, floats((2,), (3,), (5,)), floats((0,), (3,), (1,)), flags=HOST)


def test_related_axes_of_one_name_are_one_symbol(plumb):
    model = graph("_s = Add(a, other)  y = Mul(_s, b)", a=["n"], other=["m"], b=["n"])
    assert "symbols [n, m]" in plumb.emit(model, "imported")
    module = plumb.check(model, floats((3,), (1,), (3,)), flags=HOST)
    plumb.refuses_inputs(module, floats((3,), (3,), (2,)), "input 'a' has made it 3")


@pytest.mark.parametrize("flags", TARGETS, ids=" ".join)
def test_a_branch_binds_axes_of_one_name_only_if_it_runs(plumb, flags):
    model = parse("""g (float[n,4] x, float[n,4] past, bool cached) => (float[n,4] y) {
        doubled = Add(past, past)
        y = If(cached) <then_branch = a () => (float[?,4] t) { t = Add(x, doubled) },
                        else_branch = b () => (float[?,4] e) { e = Neg(x) }> }""")
    first, later = floats((3, 4), (0, 4)), floats((3, 4), (3, 4))
    module = plumb.check(model, [*first, np.array(False)], [*later, np.array(True)], flags=flags)
    plumb.refuses_inputs(module, [*first, np.array(True)], "past.n is 0, but must be 3")
    imported = plumb.emit(model, "imported")
    assert "broadcast" not in imported
    assert "branch_size" not in imported


@pytest.mark.parametrize("flags", TARGETS, ids=" ".join)
def test_layers_share_kernels_though_their_caches_differ_in_length(plumb, flags):
    def decoder(layers):
        lines = "  ".join(
            f"_k{i} = Transpose(cache{i})  _s{i} = MatMul(_x{i}, _k{i})  _p{i} = Softmax(_s{i})"
            f"  _x{i + 1} = MatMul(_p{i}, cache{i})"
            for i in range(layers)
        )
        caches = {f"cache{i}": ["past", 8] for i in range(layers)}
        return graph(f"_x0 = Identity(x)  {lines}  y = Identity(_x{layers})", x=["n", 8], **caches)

    assert count_of("kernel", plumb, decoder(4)) == count_of("kernel", plumb, decoder(1))
    inputs = floats((2, 8), (5, 8), (1, 8), (40, 8), (3, 8))
    assert_close(plumb.evaluate(decoder(4), inputs, *flags), onnx_reference(decoder(4), inputs))


def test_hundreds_of_axes_of_one_name_are_bound_at_once(plumb):
    inputs = {f"x{i}": ["n", "width"] for i in range(150)}
    lines = "  ".join(f"_y{i} = MatMul(x{i}, w)" for i in range(150))
    lines += f"  y = Sum({', '.join(f'_y{i}' for i in range(150))})"
    assert "symbols [n] {" in plumb.emit(graph(lines, **inputs, w=[4, 2]), "imported")
