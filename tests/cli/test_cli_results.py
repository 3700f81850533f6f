"""What the tools that run a module print, compare, trace and measure."""

import json
import shlex

import numpy as np
import pytest

from helpers import assert_close, assert_refusal, parse, random_floats

SAME = "g (float[n] x) => (float[n] y) { y = Identity(x) }"
PAIR = "g (float[2] a, float[2] b) => (float[2] s, float[2] d) { s = Add(a, b) d = Sub(a, b) }"
LOOKUP = """g (int64[batch, length] ids, float[batch, length, 4] x) => (float[batch, length, 4] y)
    <float[2, 4] table = {1, 2, 3, 4, 5, 6, 7, 8}> {
  rows = Gather(table, ids)
  [sum] y = Add(rows, x)
}"""


def same(element, *shape):
    tensor = f"{element}[{', '.join(map(str, shape))}]" if shape else element
    return f"g ({tensor} x) => ({tensor} y) {{ y = Identity(x) }}"


@pytest.mark.parametrize(
    ("graph", "given", "printed"),
    [
        (same("float"), "f32=2", "f32=2"),
        (same("float", 2, 2), "2x2xf32=1,2 3, 4", "2x2xf32=[1 2][3 4]"),
        (same("int32", 1, 2, 2), "1x2x2xsi32=[[1 2][3 -4]]", "1x2x2xi32=[[1 2][3 -4]]"),
        (same("bool", 2), "2xi1=01 00", "2xi1=01 00"),
        (same("uint8", 2), "2xi8=255 -2", "2xui8=255 254"),
        (same("float16", 2), "2xf16=0.1 inf", "2xf16=0.0999756 INF"),
        (same("float", 2, 2), "2x2xf32=[1, 2, 3, 4]", "2x2xf32=[1 2][3 4]"),
        (same("float", 2, 2), "2x2xf32= [[1, 2],\r\n [3, 4]] ", "2x2xf32=[1 2][3 4]"),
        (same("float", 1, 2, 2), "1x2x2xf32=[1 2][3 4]", "1x2x2xf32=[[1 2][3 4]]"),
        (same("float", 2, 1), "2x1xf32=[1][2]", "2x1xf32=[1][2]"),
        (same("float", 2, 0), "2x0xf32=[[], []]", "2x0xf32="),
        (same("int8", 2), "2xi8=200 255", "2xi8=-56 -1"),
        (SAME, "4xf32=nan -inf 1e-7 1.23456789", "4xf32=NAN -INF 1E-07 1.23457"),
        (SAME, "2xf32=+7\t+8", "2xf32=7 8"),
        (SAME, "3xf32=+7", "3xf32=7 7 7"),
        (SAME, "3xf32", "3xf32=0 0 0"),
        (SAME, "0xf32=", "0xf32="),
    ],
)
def test_tensors_are_read_and_printed_as_iree_does(plumb, compiled, graph, given, printed):
    text = plumb.succeed("run-module", f"--module={compiled(graph)}", f"--input={given}")
    assert text.startswith("EXEC @")
    assert text.splitlines()[1:] == ["result[0]: hal.buffer_view", printed]


def test_long_tensors_are_cut_short(plumb, compiled):
    flags = ["--input=3x2xf32=1", "--output=-", "--output_max_element_count=3"]
    text = plumb.succeed("run-module", f"--module={compiled(same('float', 3, 2))}", *flags)
    assert text.splitlines()[1:] == ["3x2xf32=[1 1][1...][...]"]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (["2xf32"], ["2 inputs", "b: 2xf32"]),
        (["2xf32"] * 3, ["function has 2"]),
        (["2xf32=1 2 3", "2xf32"], ["3 values", "2xf32"]),
        (["2xf32=1 two", "2xf32"], ["'two'"]),
        (["2xf33=1", "2xf32"], ["'2xf33'"]),
        (["c=2xf32", "2xf32"], ["'c'", "a: 2xf32"]),
        (["a=2xf32", "a=2xf32"], ["'a' a second time"]),
        (["2xi32", "2xf32"], ["i32", "f32"]),
        (["3xf32", "2xf32"], ["3", "2"]),
        (["99999999999x99999999999xf32", "2xf32"], ["too large"]),
    ],
)
def test_bad_inputs_are_named(plumb, compiled, inputs, words):
    flags = [f"--input={text}" for text in inputs]
    assert_refusal(plumb.call("run-module", f"--module={compiled(PAIR)}", *flags), *words)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("2x2xf32=[[1,2,3],[4]]", "3 values in a pair of brackets where 2x2xf32 needs 2"),
        ("3x2xf32=[1 2 3][4 5 6]", "3 values in a pair of brackets"),
        ("2x2xf32=[1][2][3][4]", "1 values in a pair of brackets"),
        ("2x2xf32=[[1 2 3 4]]", "4 values in a pair of brackets"),
        ("2x2xf32=[[1 2]][[3 4]]", "2 values in a pair of brackets"),
        ("2x2xf32=[7]", "1 values in a pair of brackets"),
        ("2x2xf32=[]", "0 values in a pair of brackets"),
        ("2x2xf32=[1 2]  [3 4] [5 6]", "6 values"),
        ("2x2xf32=[1 2] 3 4", "different depths"),
        ("2x2xf32=[[1 2][3 4]", "not closed"),
        ("2x2xf32=1 2 3 4]", "closes nothing"),
        ("2x2xf32=" + "[" * 100, "too deeply"),
        *[
            (f"2x2xf32={values}", "a comma that does not stand between two values")
            for values in ("1,,2,3,4", "1, ,2,3,4", ",1,2,3,4", "7,", ",", "[1,2,],[3,4]")
        ],
        ("f16=70000", "'70000' is not a value of type f16"),
        ("bf16=1e39", "type bf16"),
        ("f32=-1e39", "type f32"),
        ("f64=1e999", "type f64"),
        ("cf32=1+1e39i", "type cf32"),
        ("si8=200", "'200' is not a value of type si8"),
    ],
)
@pytest.mark.parametrize("flag", ["input", "expected_output"])
def test_malformed_inline_tensor_is_refused(plumb, compiled, flag, given, words):
    tensors = {"input": "1xf32", flag: given}
    flags = [f"--{name}={text}" for name, text in tensors.items()]
    assert_refusal(plumb.call("run-module", f"--module={compiled(SAME)}", *flags), words)


def test_named_inputs_leave_the_rest_in_order(plumb, compiled):
    flags = ["--input=2xf32=1", "--input=a=2xf32=5", "--output=", "--output=-"]
    assert plumb.succeed("run-module", f"--module={compiled(PAIR)}", *flags).endswith("2xf32=4 4\n")


@pytest.mark.parametrize(
    ("actual", "expected", "flags", "status"),
    [
        ("1", "1.0001", [], 0),
        ("1", "1.00012", [], 1),
        ("1000", "1000.01", [], 0),
        ("1000", "1000.01", ["--expected_rtol=0"], 1),
        ("1", "1.4", ["--expected_f32_threshold=0.5"], 0),
        ("nan", "nan", [], 0),
        ("nan", "1", [], 1),
        ("1", "nan", [], 1),
        ("inf", "inf", [], 0),
        ("1", "inf", [], 1),
        ("-inf", "inf", [], 1),
        ("0", "-0", [], 0),
        ("0", "-0", ["--equality_mode=exact"], 1),
    ],
)
def test_tolerance_rule(plumb, compiled, actual, expected, flags, status):
    tensors = [f"--input=1xf32={actual}", f"--expected_output=1xf32={expected}"]
    done = plumb.call("run-module", f"--module={compiled(SAME)}", *tensors, *flags)
    assert done.returncode == status
    assert ("[FAILED]" if status else "[SUCCESS]") in done.stdout


def test_large_integers_are_compared_exactly(plumb, compiled):
    flags = [f"--input=1xi64={2**60}", f"--expected_output=1xi64={2**60 + 1}"]
    assert (
        plumb.call("run-module", f"--module={compiled(same('int64', 1))}", *flags).returncode == 1
    )


def test_mismatch_says_how_much_and_where(plumb, compiled):
    flags = [
        f"--module={compiled(same('float', 2, 2))}",
        "--input=2x2xf32=1 2.5 3 104",
        "--expected_output=2x2xf32=1 2 3 100",
        "--expected_rtol=0.001",
    ]
    done = plumb.call("run-module", *flags, "--output=@y.npy")
    assert done.returncode == 1
    *report, command = done.stdout.splitlines()
    assert report[1:6] == [
        "[FAILED] result[0]: element at index 1 (2.5) does not match the expected (2); expected "
        "that the view is equal to contents of a view of 2x2xf32",
        "  2 of 4 elements differ (50%)",
        "  largest absolute error: 4 at [1, 1] (104, expected 100)",
        "  largest relative error: 0.25 at [0, 1] (2.5, expected 2)",
        "  expected values range from 1 to 100",
    ]
    tool, model, *rest = shlex.split(command)
    assert (tool, rest) == ("plumb-diagnose", flags) and model.endswith(".onnx")
    assert np.load(plumb.folder / "y.npy").tolist() == [[1, 2.5], [3, 104]]


@pytest.mark.parametrize(
    ("expected", "status", "text"),
    [
        (["(ignored)", "2xf32=0"], 0, "[SUCCESS]"),
        (["2xf32=2"], 1, "[FAILED] expected 1 list elements but 2 provided"),
        (["2xf32=2", "f32"], 1, "result[1]: metadata is 2xf32; expected that the view matches f32"),
        (["2xi32=2", "2xf32"], 1, "result[0]: metadata is 2xf32"),
        (["2xf32"] * 3, 2, "function has 2"),
    ],
)
def test_one_expectation_for_each_result(plumb, compiled, expected, status, text):
    flags = ["--input=2xf32=1"] * 2 + [f"--expected_output={each}" for each in expected]
    done = plumb.call("run-module", f"--module={compiled(PAIR)}", *flags)
    assert done.returncode == status and text in done.stdout + done.stderr


def test_trace_saves_intermediates_and_changes_no_bit(plumb):
    first, second, x = random_floats(8, 16), random_floats(16, 4), random_floats(3, 8)
    graph = """g (float[3, 8] x) => (float[3, 4] y) {
      product = MatMul(x, first)
      "layer/hidden" = Relu(product)
      y = MatMul("layer/hidden", second)
    }"""
    module = plumb.compile(parse(graph, {"first": first, "second": second}))
    [traced] = plumb.run(module, [x], "--trace_dispatches=a/b")
    assert traced.tobytes() == plumb.run(module, [x])[0].tobytes()
    index = json.loads((plumb.folder / "a/b/index.json").read_text())
    assert {entry["name"]: entry["file"] for entry in index}["layer/hidden"] == "layer_hidden.npy"
    assert_close([np.load(plumb.folder / "a/b/layer_hidden.npy")], [np.maximum(x @ first, 0)])


def benchmark(plumb, module, *flags):
    text = plumb.succeed(
        "benchmark-module", f"--module={module}", "--seconds=0.02", "--json", *flags
    )
    return json.loads(text)


def test_benchmark_reports_its_figures(plumb, compiled):
    report = benchmark(plumb, compiled(LOOKUP), "--threads=2")
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert min(report["load_ms"], report["first_run_ms"], report["peak_rss_bytes"]) > 0
    assert report["threads"] == 2


@pytest.mark.parametrize(
    ("flags", "inputs"),
    [
        ([], ["1x1xi64", "1x1x4xf32"]),
        (["--dim=length=50"], ["1x50xi64", "1x50x4xf32"]),
        (["--input=x=2x3x4xf32"], ["2x3xi64", "2x3x4xf32"]),
    ],
)
def test_benchmark_makes_the_inputs_left_out(plumb, compiled, flags, inputs):
    assert benchmark(plumb, compiled(LOOKUP), *flags)["inputs"] == inputs


def test_benchmark_refuses_an_unknown_dimension(plumb, compiled):
    done = plumb.call("benchmark-module", f"--module={compiled(LOOKUP)}", "--dim=size=3")
    assert_refusal(done, "size=3", "batch, length")


def test_profile_and_trace_name_the_source_nodes(plumb, compiled):
    report = benchmark(plumb, compiled(LOOKUP), "--profile", "--trace=t.json")
    assert any("sum" in row["nodes"] for row in report["profile"])
    assert all(row["peak"] in ("FMA", "memory") for row in report["profile"])
    events = json.loads((plumb.folder / "t.json").read_text())["traceEvents"]
    assert len(events) == sum(row["calls"] for row in report["profile"])
    table = plumb.succeed(
        "benchmark-module", f"--module={compiled(LOOKUP)}", "--seconds=0", "--profile"
    )
    assert "GFLOP/s" in table and "sum" in table


def test_a_profile_sums_by_kernel(plumb, compiled):
    layers = "a = CumSum(x, axis)  b = Exp(a)  c = CumSum(b, axis)  y = Exp(c)"
    module = compiled(f"g (float[9, 9] x) => (float[9, 9] y) <int64 axis = {{1}}> {{ {layers} }}")
    kernels = [row["kernel"] for row in benchmark(plumb, module, "--profile")["profile"]]
    sums = benchmark(plumb, module, "--by_kernel")["profile"]
    assert len(sums) == len(set(kernels)) < len(kernels)
    for row in sums:
        assert row["calls"] == kernels.count(row["kernel"])
        assert row["dispatch"] == kernels.index(row["kernel"])


def test_stripped_module_can_be_profiled(plumb, compiled):
    profile = benchmark(plumb, compiled(LOOKUP, "--strip"), "--profile")["profile"]
    assert profile and all((row["calls"], row["nodes"]) == (1, []) for row in profile)
