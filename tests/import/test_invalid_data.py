"""Data that a model's format calls an error fails the run, with the node and the value."""

import numpy as np
import pytest
from onnx_cases import integers, model_of, random_inputs

from helpers import assert_close, assert_refusal, onnx_reference, onnx_runtime, random_floats

TARGETS = ["cpu", "cuda", "vulkan", "metal"]
SMALLEST = np.iinfo(np.int64).min
WEIGHTS = random_inputs(
    table=(4, 3), row=(1, 3), pair=(2,), cache=(1, 4, 3), token=(1, 1, 3), head=(1, 1, 1, 6),
    keys=(1, 1, 4, 8), query=(1, 1, 8), steps=(4, 1, 3), images=(4, 1, 2, 2), pooled=(1, 1, 1),
    gates=(1, 3, 3), gates3=(1, 9, 3), gates4=(1, 12, 3), three=(3,), experts=(4, 3, 2),
)  # fmt: skip


def int32(*values):
    return integers(*values, dtype=np.int32)


# Each has the node, how its one input `i` is shaped, the lowest and highest values that are valid,
# and the opset. `i` holds one value.
CASES = {
    "Gather": ("y = Gather(table, i)", integers([0]), -4, 3),
    "Gather-scalar": ("y = Gather<axis = 1>(table, i)", np.array(0, np.int32), -3, 2),
    "GatherElements": ("y = GatherElements<axis = 1>(table, i)", int32([0]), -3, 2),
    "GatherND": ("y = GatherND(table, i)", integers([0]), -4, 3),
    "ScatterElements": ("y = ScatterElements(table, i, #[[2.0]])", integers([0]), -4, 3),
    "ScatterND": ('y = ScatterND<reduction = "add">(table, i, row)', integers([0]), -4, 3),
    "TensorScatter": ("y = TensorScatter(cache, token, i)", integers(0), 0, 3, 24),
    "RotaryEmbedding": ("y = RotaryEmbedding(head, table, table, i)", integers([0]), 0, 3, 24),
    "RotaryEmbedding-ms": (
        "y = com.microsoft.RotaryEmbedding(head, i, table, table)", integers(0), 0, 3),
    "Attention": ("y = Attention(keys, keys, keys, , , , i)", integers(0), 0, 4, 24),
    "GroupQueryAttention": (
        "y, _k, _v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>"
        "(query, query, query, keys, keys, i, #int32:5)", int32(0), 0, 4),
    "EmbedLayerNormalization": (
        "y, _m = com.microsoft.EmbedLayerNormalization(i, , table, table, , three, three)",
        int32([0]), 0, 3),
    "NegativeLogLikelihoodLoss": ("y = NegativeLogLikelihoodLoss(row, i)", integers(0), 0, 2),
    "SoftmaxCrossEntropyLoss": (
        "y = SoftmaxCrossEntropyLoss<ignore_index = -100>(row, i, three)", integers(0), 0, 2),
    "RNN": ("y = RNN<hidden_size = 3>(steps, gates, gates, , i)", int32(0), 0, 4),
    "GRU": ("y = GRU<hidden_size = 3>(steps, gates3, gates3, , i)", int32(0), 0, 4),
    "LSTM": ("y = LSTM<hidden_size = 3>(steps, gates4, gates4, , i)", int32(0), 0, 4),
    "ReverseSequence": ("y = ReverseSequence(steps, i)", integers(0), 0, 4),
    "MaxUnpool": (
        "y = MaxUnpool<kernel_shape = [2], strides = [2]>(pooled, i)", integers([[0]]), 0, 1),
    "RoiAlign": ("y = RoiAlign(images, #[[0.0, 0.0, 1.0, 1.0]], i)", integers(0), 0, 3),
    "SequenceAt": (
        "_s = SplitToSequence(table)  y = SequenceAt(_s, i)", np.array(0, np.int64), -4, 3),
}  # fmt: skip


def fails(plumb, module, inputs, *words, device="cpu"):
    flags = [f"--module={module}", f"--device={device}", *plumb.input_flags(inputs)]
    assert_refusal(plumb.call("run-module", *flags), *words)


def compile_for(plumb, model, target, *flags):
    return plumb.compile(model, f"--target={target}", *["--cpu=host"] * (target == "cpu"), *flags)


@pytest.mark.parametrize("name", CASES)
def test_the_ends_of_the_range_are_valid_and_their_neighbours_are_not(plumb, name):
    lines, like, low, high, *opset = CASES[name]
    used = {key: value for key, value in WEIGHTS.items() if key in lines}
    model = model_of(lines, {"i": like}, used, opset=(opset or [21])[0])
    module = plumb.check(model, [like + low], [like + high], flags=["--cpu=host"])
    for value in (low - 1, high + 1):
        fails(
            plumb,
            module,
            [like + value],
            "node 'y'",
            f"is {value}, but must be from {low} to {high}",
        )


@pytest.mark.parametrize("target", TARGETS)
def test_one_bad_index_among_many_is_named(plumb, target):
    ids = np.arange(3000).reshape(3, 1000) % 8 - 4
    shapes = {"table": ["rows", 3], "ids": ["batch", "length"]}
    model = model_of(
        "y = Gather(table, ids)", {"table": WEIGHTS["table"], "ids": ids}, shapes=shapes
    )
    module = compile_for(plumb, model, target)
    for valid in (ids, ids[:0]):
        inputs = [WEIGHTS["table"], valid]
        assert_close(plumb.run(module, inputs, f"--device={target}"), onnx_runtime(model, inputs))
    for value in (250000, -5, SMALLEST):
        ids[2, 777] = value
        fails(plumb, module, [WEIGHTS["table"], ids], "node 'y'", f"is {value},", device=target)


@pytest.mark.parametrize("target", TARGETS)
def test_assertions_in_loops_and_branches_count_only_where_they_run(plumb, target):
    lines = """
        _rows = Loop(trips, "") <body = b (int64 step, bool go) => (bool on, float[3] row) {
            on = Identity(go)  at = Mul(step, stride)  row = Gather(table, at) }>
        y = If(take) <then_branch = t () => (float[3] a) { a = Gather(table, #9) },
            else_branch = e () => (float[3] b) { b = ReduceSum<keepdims = 0>(_rows, #[0]) }>
    """

    def inputs(trips, stride, take):
        return [np.array(trips), np.array(stride), np.array(take)]

    names = dict(zip(["trips", "stride", "take"], inputs(0, 0, False), strict=True))
    model = model_of(lines, names, {"table": WEIGHTS["table"]})
    module = compile_for(plumb, model, target)
    for valid in (inputs(4, 1, False), inputs(1, 99, False), inputs(50, 0, False)):
        assert_close(plumb.run(module, valid, f"--device={target}"), onnx_runtime(model, valid))
    fails(plumb, module, inputs(7, 1, False), "node 'row'", "is 4,", device=target)
    fails(plumb, module, inputs(1, 1, True), "node 'a'", "is 9,", device=target)


def test_a_long_loop_is_checked_in_every_part(plumb):
    lines = """
        y = Loop(#20000, "") <body = b (int64 step, bool go) => (bool on, int64 q) {
            on = Identity(go)  d = Sub(step, bad)  q = Div(bad, d) }>
    """
    module = plumb.check(model_of(lines, {"bad": np.array(0)}), [np.array(20000)])
    for step in (0, 9000, 19999):
        fails(plumb, module, [np.array(step)], "node 'q' (Div)", "divided by 0")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("node", ["Div", "Mod", "Mod<fmod = 1>"])
def test_integer_division_by_zero(plumb, node, dtype):
    x, d = np.arange(40, dtype=dtype).reshape(2, 20), np.arange(1, 21).astype(dtype)
    d[0] = np.iinfo(dtype).max
    model = model_of(f"y = {node}(x, d)", {"x": x, "d": d}, shapes={"x": ["n", 20]})
    module = plumb.check(model, [x, d], flags=["--cpu=host"], oracle=onnx_reference)
    d[17] = 0
    fails(plumb, module, [x, d], "node 'y'", "divided by 0")
    assert plumb.run(module, [x[:0], d])[0].shape == (0, 20)


def test_division_by_a_size_of_zero(plumb):
    model = model_of("_n = Shape(x)  y = Div(#[6], _n)", random_inputs(x=(2,)), shapes={"x": ["n"]})
    fails(plumb, plumb.check(model, [random_floats(2)]), [random_floats(0)], "node 'y'", "by 0")


def test_values_that_no_result_needs_may_be_invalid(plumb):
    lines = """
        _rows = Gather(table, i)  size = Shape(_rows)
        _q = Div(#12, d)  _zero = Equal(d, #0)  masked = Where(_zero, #-1, _q)
        _all = Gather(table, i)  first = Slice(_all, #[0], #[1])
        _bad, kept = If(c) <
            then_branch = t () => (float[2, 3] a, float[4, 3] b) {
                a = Gather(table, i)  b = Neg(table) },
            else_branch = e () => (float[2, 3] a2, float[4, 3] b2) {
                a2 = Gather(table, i)  b2 = Abs(table) }>
    """
    table = WEIGHTS["table"]
    inputs = {"i": integers(2, 99), "d": integers(3, 0), "c": np.array(True)}
    module = plumb.compile(model_of(lines, inputs, {"table": table}))
    expected = [integers(2, 3), integers(4, -1), table[2:3], -table]
    assert_close(plumb.run(module, list(inputs.values()), results=4), expected)
    fails(plumb, module, [integers(99, 2), inputs["d"], inputs["c"]], "node '_all'", "is 99,")


def test_what_is_proved_in_range_is_not_checked_at_run_time(plumb):
    lines = """
        _c = Clip(i, #0, #3)  a = Gather(table, _c)  b = Gather(table, #[0, -4])
        c = Div(i, #[3, -2])
        _v, _top = TopK(table, #[2])  d = GatherElements<axis = 1>(table, _top)
    """
    inputs = {"table": WEIGHTS["table"], "i": integers(1, 2)}
    assert "assert" not in plumb.emit(model_of(lines, inputs), "dispatch")
    assert "assert" in plumb.emit(model_of("y = Gather(table, i)", inputs), "dispatch")


@pytest.mark.parametrize(
    "node",
    [
        "Conv<strides = [5]>(x, w)",
        "MaxPool<strides = [5], kernel_shape = [10]>(x)",
        "AveragePool<strides = [5], kernel_shape = [10]>(x)",
        "LpPool<strides = [5], kernel_shape = [10]>(x)",
    ],
)
def test_an_input_shorter_than_the_kernel(plumb, node):
    lines, weights = f"_c = {node}  y = GlobalMaxPool(_c)", random_inputs(w=(2, 1, 10))
    short = random_inputs(x=(1, 1, 9))
    model = model_of(lines, short, weights, shapes={"x": [1, 1, "n"]})
    module = plumb.check(model, [random_floats(1, 1, 10)], flags=["--cpu=host"])
    fails(plumb, module, [short["x"]], "node '_c'", "is 9, but must be at least 10")
    plumb.refuses_model(model_of(lines, short, weights), "node '_c'", "is 9")


@pytest.mark.parametrize("target", TARGETS)
def test_a_demoted_result_that_overflows(plumb, target):
    model = model_of("y = Mul(x, #-65536)", {"x": integers(1, 2)})
    module = compile_for(plumb, model, target, "--demote-i64")
    results = plumb.run(module, [int32(32768, -5)], f"--device={target}")
    assert_close(results, [int32(-(2**31), 327680)])
    fails(plumb, module, [int32(1, -32768)], "node 'y'", "is 2147483648", device=target)


def tosa(operation, arguments, result):
    names = ", ".join(f"%a{i}" for i in range(len(arguments)))
    signature = ", ".join(f"%a{i}: tensor<{t}>" for i, t in enumerate(arguments))
    types = ", ".join(f"tensor<{t}>" for t in arguments)
    return f"""func.func @main({signature}) -> tensor<{result}> {{
        %y = "{operation}"({names}) : ({types}) -> tensor<{result}>
        return %y : tensor<{result}> }}"""


def test_tosa_requires_valid_data(plumb):
    values, row = WEIGHTS["cache"], WEIGHTS["token"]
    gather = plumb.compile(tosa("tosa.gather", ["1x4x3xf32", "1x1xi32"], "1x1x3xf32"))
    scatter = plumb.compile(
        tosa("tosa.scatter", ["1x4x3xf32", "1x1xi32", "1x1x3xf32"], "1x4x3xf32")
    )
    for index in (-1, 4):
        fails(plumb, gather, [values, int32([index])], "'%y'", f"is {index},")
        fails(plumb, scatter, [values, int32([index]), row], "'%y'", f"is {index},")
    division = plumb.compile(tosa("tosa.intdiv", ["2xi32", "2xi32"], "2xi32"))
    fails(plumb, division, [int32(4, 5), int32(2, 0)], "'%y'", "divided by 0")


def test_stablehlo_clamps_as_it_specifies(plumb):
    text = """func.func @main(%x: tensor<4x3xf32>, %i: tensor<i32>) -> tensor<1x3xf32> {
        %y = stablehlo.dynamic_slice %x, %i, %i, sizes = [1, 3]
            : (tensor<4x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x3xf32>
        return %y : tensor<1x3xf32> }"""
    table = WEIGHTS["table"]
    assert_close(plumb.run(plumb.compile(text), [table, np.int32(99)]), [table[3:]])


def test_braces_in_a_name_take_no_value(plumb):
    model = model_of("y = Gather(table, i)", {"i": integers(0)}, {"table": WEIGHTS["table"]})
    model.graph.node[0].name = "a{}{{}}"
    fails(plumb, plumb.compile(model), [integers(7)], "node 'a{}{{}}' (Gather): an index is 7,")
