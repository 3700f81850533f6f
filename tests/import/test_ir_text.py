"""Plumb's own IR as a model: what the parser refuses, and what survives printing."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from helpers import assert_close, assert_refusal, from_nodes, onnx_runtime, parse, random_floats

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = {f"{s}i{n}": np.dtype(f"{s}int{n}") for s in ("", "u") for n in (8, 16, 32, 64)}


def function(*lines, head="", symbols=""):
    body = "".join(f"  {line}\n" for line in lines)
    return f'{head}plumb_tensor.function "main" symbols [{symbols}] {{\n{body}}}\n'


def constant(elements, tensor):
    line = f"%0 = plumb_tensor.constant value dense<{elements}> : tensor<{tensor}>"
    return function(line, "plumb_tensor.yield(%0)")


def reprinted(plumb, text):
    """The file that plumb-opt prints, once that has been seen to print the same again."""
    first = plumb.save_ir(plumb.succeed("opt", plumb.save_ir(text)))
    assert plumb.succeed("opt", first) == first.read_text()
    return first


def edge_values(name):
    """Eight, which is the most that print as a list."""
    if name == "i1":
        return np.array([0, 1, 1, 0, 1, 0, 0, 1], bool)
    if name in INTEGERS:
        info = np.iinfo(INTEGERS[name])
        values = [info.min, info.min + 1, 0, 1, 100, info.max // 2 + 1, info.max - 1, info.max]
        return np.array(values, info.dtype)
    info = ml_dtypes.finfo(FLOATS[name])
    values = [-0.0, info.smallest_subnormal, 1 / 3, info.max, np.inf, -np.inf, np.inf, -np.inf]
    array = np.array(values, FLOATS[name])
    # The last two become a signalling NaN, and a negative quiet one with a payload.
    bits = array.view(f"u{array.itemsize}")
    bits[-2:] |= np.array([1, 1 << info.nmant - 1 | 5], bits.dtype)
    return array


@pytest.mark.parametrize("name", ["i1", *INTEGERS, *FLOATS])
def test_every_bit_of_a_constant_survives(plumb, name):
    """Eight elements print as numbers. Twice as many, which repeat those, print as bytes."""
    data = edge_values(name).tobytes().hex().upper()
    listed = reprinted(plumb, constant(f'"0x{data}"', f"8x{name}")).read_text()
    assert data not in listed
    doubled = reprinted(plumb, listed.replace("tensor<8x", "tensor<16x")).read_text()
    assert doubled == constant(f'"0x{data}{data}"', f"16x{name}")


def test_a_short_list_repeats(plumb):
    (actual,) = plumb.run(plumb.compile(plumb.save_ir(constant("1, -2.5", "5xf32"))), [])
    np.testing.assert_array_equal(actual, [1, -2.5, 1, -2.5, 1])


@pytest.mark.parametrize(
    "name", ['a"b', "a\\22", "two\nlines", "\x01\x7f\t", "é模型", "// x", "%0}", "min", "7", "a b"]
)
def test_any_name_survives(plumb, name):
    """As the name of an input, a result, a node, a dimension and a property."""
    node = onnx.helper.make_node("Neg", [name], [f"{name}y"], name=name)
    model = from_nodes([node], {name: random_floats(3)}, [f"{name}y"], shapes={name: [name]})
    model.metadata_props.add(key=name, value=name)
    printed = reprinted(plumb, plumb.emit(model, "imported", "--with-weights"))
    assert printed.read_text().isascii()

    def described(source):
        lines = plumb.succeed("dump-module", plumb.compile(source, "--cpu=host")).splitlines()
        return [line for line in lines if "file" not in line and "source" not in line]

    assert described(printed) == described(model)


@pytest.mark.parametrize("name", ['""', r'"\FF\C3"'])
def test_a_name_may_be_empty_or_not_utf8(plumb, name):
    text = function(
        f"%0 = plumb_tensor.input {name} declared {name} : tensor<f32>",
        f'%1 = plumb_tensor.map "neg"(%0) source {name} : tensor<f32> loc({name}({name}))',
        f"plumb_tensor.yield(%1) labels [{name}]",
        head=f"metadata {name} = {name}\n",
    ).replace('"main"', name)
    printed = reprinted(plumb, text)
    assert printed.read_text() == text
    (actual,) = plumb.run(plumb.compile(printed, "--cpu=host", "--report"), [np.float32(2)])
    assert actual == -2


# Between them, these have every kind of symbol, region and version that the grammar has.
GRAPHS = {
    "versions": """g (float[n] x) => (float[m] y) <int64[1] one = {1}, int64[1] end = {99}> {
        rest = Slice(x, one, end)  y = Concat<axis = 0>(rest, x) }""",
    "size from data": """g (float[n] x) => (float[m] y) <float zero = {0}> {
        keep = Greater(x, zero)  y = Compress(x, keep) }""",
    "branches": """g (float[n] x) => (float[m] y) <float zero = {0}> {
        sum = ReduceSum<keepdims = 0>(x)  positive = Greater(sum, zero)
        y = If(positive) <then_branch = a () => (float[p] t) { t = Concat<axis = 0>(x, x) },
                          else_branch = b () => (float[q] e) { e = Neg(x) }> }""",
    "growing loop": """g (float[n] x) => (float[m] y) <int64 trips = {3}, bool go = {1}> {
        y = Loop(trips, go, x) <body = b (int64 i, bool c, float[p] s) => (bool d, float[q] t) {
            d = Identity(c)  t = Concat<axis = 0>(s, x) }> }""",
    "loop that ends early": """g (float[n] x) => (float[n] y) <int64 trips = {9}, bool go = {1}> {
        y = Loop(trips, go, x) <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t) {
            t = Add(s, s)  most = ReduceMax<keepdims = 0>(t)
            limit = Constant<value = float {8}>()  d = Less(most, limit) }> }""",
    "sort and scatter": """g (float[n] x) => (float[n] y) <int64[1] k = {2}, int64 axis = {0}> {
        top, at = TopK(x, k)  sums = CumSum(x, axis)  y = ScatterElements(sums, at, top) }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_symbols_and_regions_survive(plumb, name):
    model = parse(GRAPHS[name])
    for stage in ("dispatch", "tensor", "imported"):
        text = plumb.emit(model, stage, "--with-weights")
        printed = reprinted(plumb, text)
        assert printed.read_text() == text
    inputs = [random_floats(7)]
    actual = plumb.run(plumb.compile(printed, "--cpu=host"), inputs)
    assert_close(actual, onnx_runtime(model, inputs))


X = '%x = plumb_tensor.input "x" : tensor<4xf32>'


@pytest.mark.parametrize(
    ("line", "marker", "cause"),
    [
        ('%y = plumb_tensor.mop "exp"(%x) : tensor<4xf32>', "plumb", "is no operation"),
        ('%y = plumb_tensor.map "exp"(%z) : tensor<4xf32>', "%z", "%z is not defined"),
        ('%x = plumb_tensor.map "exp"(%x) : tensor<4xf32>', "%x", "%x is defined twice"),
        ('%y = plumb_tensor.map "exp"(%x %x) : tensor<4xf32>', "%x)", "expected ',' or ')'"),
        ('%y = plumb_tensor.map "exp"(%x) tensor<4xf32>', "tensor<", "expected ':'"),
        ('%y = plumb_tensor.map "exp"(%x) : tensor<4xf24>', "f24", "an element type"),
        ('%y = plumb_tensor.map "exp"(%x) : tensor<{m}xf32>', "m}", "'m' is not declared"),
        ('%y = plumb_tensor.map "exp"(%x) : tensor<5xf32>', "%y", "of another shape"),
        ('%y = plumb_tensor.map "exq"(%x) : tensor<4xf32>', "%y", "unknown function"),
        ('%y = plumb_tensor.input "y : tensor<4xf32>', '"y', "no closing quote"),
        ('%y = plumb_tensor.input "\\y" : tensor<4xf32>', 'y"', "two hexadecimal digits"),
        ("%y = plumb_tensor.view(%x) strides [1] : tensor<4xf32>", "%y", "'offset'"),
        ("%y = plumb_tensor.view(%x) strides [1] offset 1 : tensor<4xf32>", "%y", "reads outside"),
        ("%y = plumb_tensor.constant value dense<1, 2> : tensor<f32>", "2>", "only 1 elements"),
        ("%y = plumb_tensor.constant value dense<256> : tensor<ui8>", "256", "does not fit ui8"),
        ("%y = plumb_tensor.constant value dense<one> : tensor<f32>", "one", "expected a number"),
        ("%y = plumb_tensor.constant value dense<0x10000> : tensor<f16>", "0x", "16 bits"),
        ('%y = plumb_tensor.constant value dense<"0x00"> : tensor<f32>', '"0x', "4 bytes"),
        ("%y = plumb_tensor.iota : tensor<99999999999999999999xi64>", "999", "does not fit 64"),
    ],
)
def test_an_error_has_its_line_column_and_cause(plumb, line, marker, cause):
    source = plumb.save_ir(function(X, line, "plumb_tensor.yield(%x)"))
    place = f"{source}: line 3:{line.index(marker) + 3}:"
    assert_refusal(plumb.call("opt", source), place, cause)
    plumb.refuses_model(source, place, cause)


def test_text_that_is_cut_short_says_so(plumb):
    plumb.refuses_model(plumb.save_ir(function(X)[:-2]), "the text ends too soon")


def test_a_short_list_cannot_fill_much_memory(plumb):
    lines = [f"%{i} = plumb_tensor.constant value dense<1> : tensor<3000000xf32>" for i in (0, 1)]
    source = plumb.save_ir(function(*lines, "plumb_tensor.yield(%0, %1)"))
    plumb.refuses_model(source, "line 3:", "limit of 16 MiB")
