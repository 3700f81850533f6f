"""Reading .onnx files: what is accepted, and how everything else is refused."""

import random

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_cases import model_of

from helpers import assert_refusal, from_nodes, parse, random_floats

X = random_floats(2, 3)
ADD = "g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }"


def write(plumb, data):
    path = plumb.new_path(".bin")
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b"PK\3\4" + bytes(26) + b"model/data.pkl", "PyTorch"),
        (b"PK\3\4" + bytes(26) + b"module.fb", "vmfb"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"<!DOCTYPE html>", "web page"),
        (b"Dear reader,\n", "text"),
        (bytes(range(256)), "not an ONNX model"),
    ],
)
def test_foreign_files_are_named(plumb, data, cause):
    plumb.refuses_model(write(plumb, data), cause)


def test_module_is_not_a_model(plumb):
    plumb.refuses_model(plumb.compile(parse(ADD, {"w": X})), "Plumb module")


def test_truncated_files(plumb):
    data = parse(ADD, {"w": X}).SerializeToString()
    for length in 1, 2, len(data) // 2, len(data) - 6, len(data) - 1:
        plumb.refuses_model(write(plumb, data[:length]), "truncated")


def test_damaged_files_never_crash(plumb):
    lines = "_a = Conv<pads = [1, 1]>(x, #[[[1.0, 2.0]]])  _b = Reshape(_a, #[-1])  y = Softmax(_b)"
    data = model_of(lines, {"x": random_floats(1, 1, 4)}).SerializeToString()
    generator = random.Random(0)
    for _ in range(40):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.randrange(256)
        done = plumb.call("compile", write(plumb, damaged), "--emit=tensor")
        if done.returncode:
            assert_refusal(done)


def test_deeply_nested_graphs_are_refused(plumb):
    def field(number, content):
        length = bytes((len(content) >> shift) & 127 | 128 for shift in (0, 7)) + bytes(
            [len(content) >> 14]
        )
        return bytes([number << 3 | 2]) + length + content

    graph = b""
    for _ in range(3000):
        graph = field(1, field(5, field(6, graph)))
    plumb.refuses_model(write(plumb, b"\x08\x08" + field(7, graph)), "nested too deeply", "100")


@pytest.mark.parametrize("raw", [False, True])
def test_initializers_of_every_type(plumb, raw):
    names = [
        "float32",
        "float64",
        "float16",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "bool",
    ]
    narrow = [
        "bfloat16",
        "int4",
        "uint4",
        "float8_e4m3fn",
        "float8_e5m2",
        "float8_e4m3fnuz",
        "float4_e2m1fn",
    ]
    types = [*map(np.dtype, names), *(np.dtype(getattr(ml_dtypes, name)) for name in narrow)]
    arrays = [np.array([3, 0, 6 if t.name[0] == "u" else -2]).astype(t) for t in types]
    nodes = [helper.make_node("Cast", [f"w{i}"], [f"y{i}"], to=1) for i in range(len(arrays))]
    model = from_nodes(nodes, {}, [node.output[0] for node in nodes], opset=23)
    for i, array in enumerate(arrays):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        typed = helper.make_tensor(f"w{i}", code, [3], array)
        model.graph.initializer.append(numpy_helper.from_array(array, f"w{i}") if raw else typed)
    actual = [y.tolist() for y in plumb.evaluate(model, [])]
    assert actual == [array.astype(np.float32).tolist() for array in arrays]


def test_sparse_initializers(plumb):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    for indices in [1, 5], [[0, 1], [1, 2]], [1, 6]:
        model = parse(ADD)
        places = numpy_helper.from_array(np.int64(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
        if indices == [1, 6]:
            plumb.refuses_model(model, "'w'", "out of range")
        else:
            plumb.check(model, [X])


def test_short_initializer(plumb):
    model = parse(ADD, {"w": X})
    model.graph.initializer[0].raw_data = bytes(20)
    plumb.refuses_model(model, "'w'", "20 bytes", "24")


def test_initializer_that_is_also_an_input_is_no_argument(plumb):
    plumb.check(parse(ADD.replace(" x)", " x, float[2, 3] w)"), {"w": X}), [X])


def graph(body, result="float[2, 3] y", **options):
    return parse(f"g (float[2, 3] x, int64[2, 3] i) => ({result}) {{ {body} }}", **options)


def test_nodes_come_in_any_order_and_unneeded_ones_are_skipped(plumb):
    model = graph("y = Neg(t)  unused = NoSuchThing(y)  t = Abs(x)")
    assert plumb.evaluate(model, [X, np.int64(X)])[0].tolist() == (-abs(X)).tolist()


def test_notes_of_runtimes_change_nothing(plumb):
    x = np.float32([[np.inf, -np.inf, 1]] * 2)
    model = graph("k = Constant<__note = 1, value_float = 0.0>()  y = Clip<__note = 1>(x, k)")
    assert plumb.evaluate(model, [x, np.zeros((2, 3), int)])[0].tolist() == x.clip(0).tolist()


def test_unsupported_operators_are_all_listed(plumb):
    model = graph("a = Foo(x)  b = some.where.Bar(a)  y = Foo(b)")
    model.graph.node[0].name = "start"
    plumb.refuses_model(model, "Foo (2 nodes, first 'start')", "some.where.Bar (1 node, 'b')")


def test_long_list_of_unsupported_operators_loses_none(plumb):
    chain = " ".join(f"v{k + 1} = Unknown{k}(v{k})" for k in range(60))
    said = plumb.refuses_model(graph(f"v0 = Abs(x) {chain} y = Abs(v60)"), "more")
    assert all(f"Unknown{k} (1 node" in said for k in range(60))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add(x, t)  t = Neg(y)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", "defined twice"),
        ("y = Neg(nothing)", "'nothing' is not defined"),
        ("y = Add(x)", "needs 2 inputs"),
        ("y = Neg(x, x)", "at most 1 input"),
        ('y = Add("", x)', "cannot be left out"),
        ("y, z = Neg(x)", "2 outputs"),
        ("y = Add(x, i)", "int64"),
        ("y = Sqrt(i)", "cannot have type int64"),
        ("y = Neg(i)", "declared as f32"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ("y = Softmax<axis = 1.0>(x)", "must be an integer"),
        ("y = Relu<leak = 1.0>(x)", "'leak'"),
        ('y = Gelu<approximate = "fast">(x)', "'fast'"),
        ("y = ReduceSum<keepdims = 2>(x)", "'keepdims'"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ("y = Transpose<perm = [0, 0]>(x)", "twice"),
        ("y = MatMul(x, x)", "3"),
        ("y = Cast<to = 8>(x)", "string"),
        ("k = Constant<value_ints = [0, 2]>()  y = Gather(x, k)", "an index is 2"),
        ("s = Constant<value_ints = [4, -1]>()  y = Reshape(x, s)", "multiple of 4"),
    ],
)
def test_invalid_nodes_are_named(plumb, body, cause):
    said = plumb.refuses_model(graph(body), cause)
    assert "'y'" in said


def test_types_and_versions_beyond_plumb(plumb):
    plumb.refuses_model(graph("y = Neg(x)", opset=999), "opset 999")
    plumb.refuses_model(
        parse("g (string[2] x) => (string[2] y) { y = Identity(x) }"), "'x'", "string"
    )
    model = parse("g (seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }")
    plumb.refuses_model(model, "'x'", "sequence")


DYNAMIC = "g (float[n, ?] x, float[n, 1] b) => (float[n, ?] y) { y = Add(x, b) }"


@pytest.mark.parametrize("flag", ["--dim=n=2", "--dim=x_1=3", "--input-shape=b=2x1"])
def test_flags_fix_dimensions(plumb, flag):
    module = plumb.check(parse(DYNAMIC), [X, X[:, :1]], flags=[flag])
    plumb.refuses_inputs(module, [random_floats(4, 4), random_floats(4, 1)])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--dim=m=2", "it has 'n', 'x_1'"),
        ("--dim=n", "NAME=N"),
        ("--dim=n=-1", "whole number"),
        ("--dim=n=2 --dim=n=3", "already 2"),
        ("--input-shape=z=2", "it has 'x', 'b'"),
        ("--input-shape=x=2", "rank 2"),
        ("--input-shape=b=2x2", "already 1"),
        ("--input-shape=x=2x3 --input-shape=x=4x3", "already 2"),
        ("--input-shape=x=2x3 --dim=n=4", "already 2"),
    ],
)
def test_flags_that_do_not_fit_the_model(plumb, flags, cause):
    plumb.refuses_model(parse(DYNAMIC), flags.split()[-1], cause, flags=flags.split())


def test_shapes_that_a_node_cannot_relate_are_refused(plumb):
    flags = ["--input-shape=x=2x3", "--input-shape=b=4x1"]
    plumb.refuses_model(parse(DYNAMIC), "(Add)", "[2, 3] and [4, 1]", flags=flags)


def test_input_of_unknown_rank_needs_its_shape(plumb):
    model = parse("g (float[] x) => (float[] y) { y = Neg(x) }")
    plumb.refuses_model(model, "'x'", "--input-shape")
    plumb.check(model, [X], flags=["--input-shape=x=2x3"])


def test_demotion_changes_the_signature(plumb):
    model = parse(
        "g (int64[2] i, double[2] x) => (int64[2] j, double[2] y) { j = Min(i, t) y = Mul(x, w) }",
        {"t": np.int64(2**63 - 1), "w": np.float64(0.5)},
    )
    flags = "--iree-input-demote-i64-to-i32", "--iree-input-demote-f64-to-f32"
    j, y = plumb.evaluate(model, [np.int32([-1, 7]), np.float32([1, 3])], *flags)
    assert (j.dtype, j.tolist(), y.dtype, y.tolist()) == (np.int32, [-1, 7], np.float32, [0.5, 1.5])


def test_metadata_reaches_the_module(plumb):
    model = parse(ADD, {"w": X})
    helper.set_model_props(model, {"labels": "cat,dog"})
    assert "cat,dog" in plumb.succeed("dump-module", plumb.compile(model))
