"""Short models that ask for too much are refused by a limit's name, under a cap on memory and time.

Those that only look vast compile.
"""

import numpy as np
import onnx.parser
import pytest
from onnx_cases import model_of

from helpers import assert_close, assert_refusal, cap, parse, random_floats


def compile_capped(plumb, model):
    module = plumb.new_path(".plumb")
    return module, plumb.call("compile", plumb.save(model), "-o", module, preexec_fn=cap)


def refuses(plumb, model, *words):
    module, done = compile_capped(plumb, model)
    assert_refusal(done, *words)
    assert not module.exists()


def compiles(plumb, model):
    module, done = compile_capped(plumb, model)
    assert done.returncode == 0, done.stderr
    return module


def onnx_functions(levels, calls, innermost):
    """Each function calls the one below it `calls` times."""
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    text = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
    text += f"g (float[2] x) => (float[2] y) {{ y = local.f{levels}(x) }}"
    text += f"{header} f0 (x) => (y) {{ y = {innermost}(x) }}"
    for level in range(levels):
        body = " ".join(f"v{i + 1} = local.f{level}(v{i})" for i in range(calls))
        text += f"{header} f{level + 1} (v0) => (v{calls}) {{ {body} }}"
    return onnx.parser.parse_model(text)


def hlo_functions(levels, calls, innermost):
    t = "tensor<2xf32>"
    bodies = [f"%v{calls} = {innermost} %v0 : {t}"] + [
        "\n".join(f"%v{i + 1} = call @f{level}(%v{i}) : ({t}) -> {t}" for i in range(calls))
        for level in range(levels)
    ]
    names = [f"private @f{level}" for level in range(levels)] + ["@main"]
    return "\n".join(
        f"func.func {name}(%v0: {t}) -> {t} {{\n{body}\nreturn %v{calls} : {t}\n}}"
        for name, body in zip(names, bodies, strict=True)
    )


@pytest.mark.parametrize(
    ("functions", "innermost"),
    [
        (onnx_functions, "Sin"),
        (onnx_functions, "Identity"),
        (hlo_functions, "stablehlo.sine"),
        (hlo_functions, "stablehlo.convert"),
    ],
)
def test_calls_that_multiply(plumb, functions, innermost):
    refuses(plumb, functions(12, 8, innermost), "limit of", "operations")


@pytest.mark.parametrize(
    ("functions", "innermost"), [(onnx_functions, "Neg"), (hlo_functions, "stablehlo.negate")]
)
def test_nested_calls(plumb, functions, innermost):
    x = random_floats(2)
    assert_close(plumb.run(compiles(plumb, functions(120, 1, innermost)), [x]), [-x])
    refuses(plumb, functions(130, 1, innermost), "nested too deeply", "128")


def test_rank(plumb):
    def through(rank):
        graph = (
            "g (float[2] x) => (float[2] y) { t = Reshape(x, up) n = Neg(t) y = Reshape(n, down) }"
        )
        return parse(graph, {"up": [1] * (rank - 1) + [2], "down": [2]})

    plumb.check(through(24), [random_floats(2)])
    refuses(plumb, through(25), "24")
    shape = ",".join("1" * 13)
    refuses(
        plumb, parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"), "limit of 12"
    )


def test_sizes(plumb):
    graph = "g (float[{0}] x) => (float[{0}] y) {{ y = Neg(x) }}"
    refuses(plumb, parse(graph.format(2**40 + 1)), "2^40")
    refuses(plumb, parse(graph.format(f"{2**25},{2**24}")), "2^48 elements")


def test_size_expressions(plumb):
    nodes = " ".join(f"a{i} = Add(s{i}, one) s{i + 1} = Mul(a{i}, s{i})" for i in range(8))
    graph = f"g (float[n] x) => (int64[1] s8) {{ s0 = Shape(x) {nodes} }}"
    refuses(plumb, parse(graph, {"one": [1]}), "too complex", "1024 terms")


def test_kernels_that_all_differ(plumb):
    graph = """g (float[n] x) => (float[n] y) {
        sizes = Range(one, end, one) parts = SplitToSequence(x, sizes)
        each = SequenceMap<body = f (float[] p) => (float[] q) { q = Softmax(p) }>(parts)
        y = ConcatFromSequence<axis = 0>(each) }"""
    refuses(plumb, parse(graph, {"one": 1, "end": 1200}), "different kernels", "limit of 10")


def test_constants_that_double(plumb):
    nodes = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(34))
    graph = f"g (int64[1] i) => (float[1] y) {{ {nodes} y = Gather(c34, i) }}"
    assert compiles(plumb, parse(graph, {"c0": np.float32([1, 2])})).stat().st_size < 32 << 20


def test_small_constants_beyond_number(plumb):
    """Each of 32,768 calls folds 32 KiB."""
    model = onnx_functions(5, 8, "Neg")
    graph = """g () => (double[4096] y) { x = Range(zero, end, one) y = local.f5(x) }"""
    model.graph.CopyFrom(parse(graph, {"zero": 0.0, "end": 4096.0, "one": 1.0}).graph)
    refuses(plumb, model, "limit of", "MiB")


def test_a_vast_constant_is_not_made_for_a_few_elements(plumb):
    graph = """g (float[1] x) => (float[1] y) {
        all = Expand(w, shape) turned = Transpose(all) flat = Reshape(turned, line)
        some = Slice(flat, start, end) y = ReduceSum(some) }"""

    def model(rows):
        weights = {"w": np.float32([3, 5, 7]), "shape": [rows, 3], "line": [-1]}
        return parse(graph, weights | {"start": [rows - 2], "end": [rows + 1]})

    compiles(plumb, model(2**29))
    plumb.check(model(2**16), [random_floats(1)])


def test_sparse_tensor(plumb):
    model = parse("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }")
    values = onnx.numpy_helper.from_array(np.float32([5]), "w")
    places = onnx.numpy_helper.from_array(np.int64([7]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2**32]))
    refuses(plumb, model, "'w'", "limit of 512 MiB")


@pytest.mark.parametrize(
    ("lines", "limit"),
    [
        (f"y = Pad(x, #[{2**63 - 1}, {2**63 - 1}], , #[2])", "2^40"),
        (f"y = Pad(x, #[{-(2**63)}, {-(2**63)}], , #[2])", "2^40"),
        (
            f"_w = ConstantOfShape(#[1, 1, {2**34 + 1}]) y = Conv<dilations = [{2**30}]>(x, _w)",
            "2^48",
        ),
        ("_s = Expand(#0, #[70000]) _q = SplitToSequence(x, _s) y = SequenceLength(_q)", "65536"),
        (
            """_t = Expand(x, #[4000, 1, 4]) _q = SplitToSequence(_t)
            _r = SequenceMap(_q) <body = b (float[] p) => (float[] o) {
                s = SequenceMap(_q) <body = c (float[] u) => (float[] u) {}>
                o = SequenceAt(s, #0) }>
            y = SequenceLength(_r)""",
            "operations",
        ),
    ],
)
def test_numbers_in_onnx_nodes(plumb, lines, limit):
    refuses(plumb, model_of(lines, {"x": random_floats(1, 1, 4)}), "limit of", limit)


def test_vast_onnx_tensors_are_left_to_the_run(plumb):
    lines = f"""
        a = Range(#0.0, #1e9, #0.5)  b = Tile(#[1.0, 2.0], #[{2**30}])  c = HannWindow(#{2**30})
        _w = ConstantOfShape(#[50000, 50000])  d = EyeLike(_w)  e = Pad(#[1.0], #[{2**30}, 0])
        f = OneHot(#[1, 2], #{2**30}, #[0.0, 1.0])  _i = Expand(#1, #[{2**24}])
    """
    lines += " ".join(f"g{k} = Gather(x, _i)" for k in range(8))
    assert compiles(plumb, model_of(lines, {"x": random_floats(4)})).stat().st_size < 1 << 20
