"""What plumb-diagnose says of expected values that were made in known ways."""

import math
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from diagnosis import EXACTLY, Perceptron, diagnose, named

from helpers import TOOLS, assert_refusal, onnx_runtime, random_floats

NET = Perceptron()


def through(dtype):
    return lambda x: x.astype(dtype).astype(np.float32)


def test_rounding_gives_a_tolerance_that_passes(plumb):
    expected = [NET.compute(through(np.float32), through(np.float32))]
    found = diagnose(plumb, NET.model(), [NET.x], expected, *EXACTLY)
    assert found["verdict"] == "rounding" and found["tolerance"] < 1e-5
    tolerance = f"--expected_f32_threshold={found['tolerance']}"
    assert (
        diagnose(plumb, NET.model(), [NET.x], expected, *EXACTLY, tolerance)["verdict"] == "match"
    )


@pytest.mark.parametrize("ending", ["Identity(_wide)", "Add(_wide, _wide)"])
def test_f16_model_that_returns_f32_is_judged_as_f16(plumb, ending):
    """Many of a naive evaluation's values are exactly the reference's, but only by luck."""
    w = random_floats(64, 64, dtype=np.float16) / 8
    lines = f"""_narrow = Cast<to = 10>(x)  _first = MatMul(_narrow, w)  _bent = Tanh(_first)
        _second = MatMul(_bent, w)  _wide = Cast<to = 1>(_second)  y = {ending}"""
    model = named(lines, {"x": NET.x}, {"w": w})
    y = np.tanh(NET.x @ w.astype(np.float32)) @ w.astype(np.float32) * (2 if "Add" in ending else 1)
    assert diagnose(plumb, model, [NET.x], [y], *EXACTLY)["verdict"] == "rounding"
    assert diagnose(plumb, model, [NET.x], [y * np.float32(1.05)])["verdict"] == "unexplained"


def test_one_rounding_of_a_result_is_that_of_the_type_it_was_cast_from(plumb):
    """The naive evaluation has no error at all here, and the expected values are not rounded."""
    lines = "_narrow = Cast<to = 10>(x)  y = Cast<to = 1>(_narrow)"
    found = diagnose(plumb, named(lines, {"x": NET.x}, {}), [NET.x], [NET.x], *EXACTLY)
    assert found["verdict"] == "rounding"


def test_without_expected_values_the_reference_stands_in(plumb):
    assert diagnose(plumb, NET.model(), [NET.x], [])["verdict"] == "match"
    assert diagnose(plumb, NET.model(), [NET.x], [], *EXACTLY)["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("precision", "factors", "results"),
    [
        ("tf32", np.float16, np.float32),  # At these sizes, f16 and TF32 round alike.
        ("f16", np.float16, np.float16),
        ("bf16", ml_dtypes.bfloat16, ml_dtypes.bfloat16),
    ],
)
def test_narrow_golden_is_named(plumb, precision, factors, results):
    found = diagnose(plumb, NET.model(), [NET.x], [NET.compute(through(factors), through(results))])
    assert (found["verdict"], found["precision"]) == ("golden-precision", precision)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f16", np.float16)]
)
def test_autocast_rounds_the_weights_before_a_scale_is_folded_into_them(plumb, precision, dtype):
    narrow = through(dtype)
    x = NET.x
    for name, folded in NET.weights.items():
        scale = np.float32(1.3) + abs(random_floats(folded.shape[1], seed=3))
        inner = np.float32(1.1) + abs(random_floats(x.shape[1], seed=4))
        x = narrow(narrow(narrow(x * inner) @ narrow(folded / scale / inner[:, None])) * scale)
        if name != "c":
            x = narrow(x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2)
    found = diagnose(plumb, NET.model(), [NET.x], [x])
    assert (found["verdict"], found["precision"]) == ("golden-precision", precision)
    assert abs(found["evidence"][f"{precision}_correlation"]) < 0.2

    # Neither the size of the error nor the grid is enough alone.
    [y] = onnx_runtime(NET.model(), [NET.x])
    noise = (x - y).std() * random_floats(*y.shape, seed=9)
    for wrong in y + noise, narrow(y + 8 * noise):
        assert diagnose(plumb, NET.model(), [NET.x], [wrong])["verdict"] == "unexplained"


@pytest.mark.parametrize("fault", ["noise", "one element", "nan"])
def test_error_of_no_known_pattern_is_unexplained(plumb, fault):
    [y] = onnx_runtime(NET.model(), [NET.x])
    if fault == "noise":
        y += 2e-4 * random_floats(*y.shape, seed=9)
    else:
        y[3, 5] += np.nan if fault == "nan" else 1e-3
    found = diagnose(plumb, NET.model(), [NET.x], [y])
    assert found["verdict"] == "unexplained" and "--golden-dir" in found["explanation"]


def test_golden_folder_names_the_node_and_the_reproducer_holds_only_it(plumb):
    other = NET.model("tanh")
    expected = onnx_runtime(other, [NET.x])
    assert diagnose(plumb, NET.model(), [NET.x], expected)["verdict"] == "unexplained"
    np.save(plumb.folder / "x.npy", NET.x)
    script = [sys.executable, TOOLS / "plumb-golden-dir", plumb.save(other), "golden", "x.npy"]
    subprocess.run(script, cwd=plumb.folder, check=True)
    found = diagnose(plumb, NET.model(), [NET.x], [], "--golden-dir=golden", "--reproducer=case")
    assert (found["verdict"], found["node"]) == ("unexplained", "gelu2")
    assert found["reproducer"]["confirmed"]
    small = onnx.load(plumb.folder / "case/model.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert [node.name for node in small.graph.node] == ["gelu2"]
    for made, saved in (("golden/_second", "case/input_0"), ("golden/_gelu2", "case/expected_0")):
        np.testing.assert_array_equal(*(np.load(plumb.folder / f"{f}.npy") for f in (made, saved)))
    assert diagnose(plumb, other, [NET.x], [], "--golden-dir=golden")["golden_node"] is None


def test_reproducer_keeps_every_kind_of_attribute(plumb):
    lines = """
        _a = Constant<value_floats = [1.0, -2.0, 3.0]>()
        _c = Constant<value = bool {1}>()
        _s = Add(x, _a)
        _g = Gelu<approximate = "tanh">(_s)
        _t = Transpose<perm = [1, 0, 2]>(_g)
        _r = RNN<hidden_size = 3, activations = ["Sigmoid"]>(_t, w, w)
        y = If(_c) <
            then_branch = yes () => (_p) { _p = LeakyRelu<alpha = 0.25>(_r) },
            else_branch = no () => (_n) { _n = Neg(_r) }
        >"""
    x = random_floats(2, 4, 3)
    model = named(lines, {"x": x}, {"w": random_floats(1, 3, 3)})
    wrong = random_floats(4, 1, 2, 3, seed=5)
    assert diagnose(plumb, model, [x], [wrong], "--reproducer=case")["reproducer"]["confirmed"]
    written = onnx.load(plumb.folder / "case/model.onnx")
    onnx.checker.check_model(written)

    def attributes(model):
        return {
            (node.name, a.name): a.g.node[0].attribute[:] if a.HasField("g") else repr(value(a))
            for node in model.graph.node
            for a in node.attribute
        }

    def value(attribute):
        if attribute.HasField("t"):
            return onnx.numpy_helper.to_array(attribute.t)
        return onnx.helper.get_attribute_value(attribute)

    assert attributes(written) == attributes(model)
    np.testing.assert_array_equal(onnx_runtime(written, [x]), onnx_runtime(model, [x]))


def test_wrong_golden_values_fail_without_any_expected_result(plumb):
    (plumb.folder / "golden").mkdir()
    np.save(plumb.folder / "golden/_second.npy", random_floats(24, 80))
    found = diagnose(plumb, NET.model(), [NET.x], [], "--golden-dir=golden")
    assert (found["verdict"], found["node"]) == ("unexplained", "second")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


MISTAKES = {
    "NHWC": ("layout", lambda a, b: [(a - b).transpose(0, 2, 3, 1), softmax(a)]),
    "NHWC bytes": (
        "layout",
        lambda a, b: [(a - b).transpose(0, 2, 3, 1).reshape(a.shape), softmax(a)],
    ),
    "flattened": ("shape", lambda a, b: [(a - b).reshape(2, -1), softmax(a)]),
    "results": ("result-order", lambda a, b: [softmax(a), a - b]),
    "inputs": ("input-order", lambda a, b: [b - a, softmax(b)]),
    "input NHWC": (
        "input-layout",
        lambda a, b: [a - b.transpose(0, 2, 3, 1).reshape(b.shape), softmax(a)],
    ),
    "extra softmax": ("softmax", lambda a, b: [softmax(a - b), softmax(a)]),
    "missing softmax": ("softmax", lambda a, b: [a - b, a]),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_is_named(plumb, mistake):
    inputs = {"a": random_floats(2, 3, 4, 5), "b": random_floats(2, 3, 4, 5, seed=1)}
    model = named("y = Sub(a, b)  z = Softmax<axis = 1>(a)", inputs, {})
    cause, make = MISTAKES[mistake]
    found = diagnose(plumb, model, list(inputs.values()), make(**inputs))
    assert (found["verdict"], found["cause"]) == ("golden-wrong", cause)


def test_result_that_only_rounds_does_not_hide_a_mistake_in_a_smaller_one(plumb):
    a = random_floats(6, 50)
    model = named("y = Softmax<axis = 1>(a)  z = Slice(a, #[0], #[4], #[1])", {"a": a}, {})
    found = diagnose(plumb, model, [a], [softmax(a), a[:, :4].T.reshape(6, 4)], *EXACTLY)
    assert (found["verdict"], found["cause"]) == ("golden-wrong", "layout")


def codes(*shape, seed):
    return np.random.default_rng(seed).integers(-20, 21, shape).astype(np.int8)


def away(x):
    return np.trunc(x + np.copysign(0.5, x))


def quantized_layers(scale, first, second):
    lines = f"""_a = DequantizeLinear(x, #{scale})  _w = DequantizeLinear(first, #0.125)
        _h = MatMul(_a, _w)  _q = QuantizeLinear(_h, #2.0, #int8:0)  _d = DequantizeLinear(_q, #2.0)
        _v = DequantizeLinear(second, #0.03125)  _g = MatMul(_d, _v)
        _r = QuantizeLinear(_g, #4.0, #int8:0)  y = DequantizeLinear(_r, #4.0)"""
    return named(lines, {"x": X}, {"first": first, "second": second})


def quantized_result(scale, first, second, whole, whole_again):
    h = whole(X.astype(float) @ first * float(np.float32(scale)) / 16).clip(-128, 127)
    return (whole_again(h @ second / 64).clip(-128, 127) * 4).astype(np.float32)


X, FIRST, SECOND = codes(40, 16, seed=0), codes(16, 24, seed=1), codes(24, 20, seed=2)


@pytest.mark.parametrize(
    ("cause", "whole"), [("ties-away", away), ("ties-up", lambda x: np.floor(x + 0.5))]
)
def test_other_rule_for_ties_is_named_with_its_first_node(plumb, cause, whole):
    expected = quantized_result(0.5, FIRST, SECOND, whole, whole)
    found = diagnose(plumb, quantized_layers(0.5, FIRST, SECOND), [X], [expected])
    assert (found["verdict"], found["cause"], found["node"]) == ("quantization-step", cause, "q")


@pytest.mark.parametrize(
    ("value", "scale", "cause"),
    [(0.25, 0.1, "near-ties"), (0.75, 0.3, "near-ties"), (1.25, 0.5, "ties-away")],
)
def test_one_flip_shows_a_rule_only_at_an_exact_tie(plumb, value, scale, cause):
    x = random_floats(300)
    x[7] = value
    quotients = x / np.float32(scale)
    assert abs(quotients[7] - 2.5) < 3e-7
    expected = np.rint(quotients).astype(np.int8)
    expected[7] = 3
    model = named(f"y = QuantizeLinear(x, #{scale}, #int8:0)", {"x": x}, {})
    found = diagnose(plumb, model, [x], [expected])
    assert (found["verdict"], found["cause"], found["node"]) == ("quantization-step", cause, "y")


def test_near_tie_does_not_excuse_another_element(plumb):
    x = random_floats(300)
    x[7], x[8] = 0.25, 0.2
    expected = np.rint(x / np.float32(0.1)).astype(np.int8)
    expected[8] += 1
    model = named("y = QuantizeLinear(x, #0.1, #int8:0)", {"x": x}, {})
    assert diagnose(plumb, model, [x], [expected])["verdict"] == "unexplained"


def test_near_ties_may_fall_either_way(plumb):
    # A tenth is not an f32, so every 160th sum is almost a tie.
    expected = quantized_result(0.1, FIRST, SECOND, lambda x: np.rint(x * (1 - 1e-6)), np.rint)
    found = diagnose(plumb, quantized_layers(0.1, FIRST, SECOND), [X], [expected])
    assert (found["verdict"], found["cause"]) == ("quantization-step", "near-ties")


@pytest.mark.parametrize("scale", [0.5, 0.1])
def test_golden_from_other_weights_is_not_excused(plumb, scale):
    other = FIRST + codes(16, 24, seed=3) // 10
    expected = quantized_result(scale, other, SECOND, np.rint, np.rint)
    found = diagnose(plumb, quantized_layers(scale, FIRST, SECOND), [X], [expected])
    assert found["verdict"] == "unexplained"


def test_double_rounding_is_named(plumb):
    lines = "y = QLinearMatMul(x, #0.3, #int8:0, w, #0.25, #int8:0, #1.0, #int8:0)"
    fraction, exponent = np.frexp(float(np.float32(0.3)) / 4)
    product = np.floor(X.astype(float) @ FIRST * fraction + 0.5)
    expected = away(np.ldexp(product, exponent)).clip(-128, 127).astype(np.int8)
    found = diagnose(plumb, named(lines, {"x": X}, {"w": FIRST}), [X], [expected])
    assert (found["verdict"], found["cause"]) == ("quantization-step", "double-rounding")


def test_justified_tolerance_covers_each_type(plumb):
    x = random_floats(500)
    inputs = {"x": x, "z": x.astype(np.float64)}
    model = named("a = Exp(x)  b = Exp(z)", inputs, {})
    expected = [np.nextafter(np.exp(value), np.inf) for value in inputs.values()]
    exactly = [*EXACTLY, "--expected_f64_threshold=0"]
    found = diagnose(plumb, model, [*inputs.values()], expected, *exactly)
    advice = re.findall(r"--expected_\w+=\S*\d", found["explanation"])
    assert found["verdict"] == "rounding" and len(advice) == 2
    assert (
        diagnose(plumb, model, [*inputs.values()], expected, *exactly, *advice)["verdict"]
        == "match"
    )


def test_no_tolerance_is_offered_for_another_type(plumb):
    x = random_floats(5)
    found = diagnose(plumb, named("y = Exp(x)", {"x": x}, {}), [x], [np.exp(x.astype(np.float64))])
    assert found["tolerance"] is None and "5xf64 was expected" in found["explanation"]


def test_function_without_results_is_refused(plumb):
    model = plumb.save("func.func @main(%x: tensor<2xf32>) { return }")
    assert_refusal(plumb.call("diagnose", model, "--input=2xf32", "--cpu=host"), "no results")


def test_bad_requests_are_refused(plumb):
    model, x = plumb.save(NET.model()), plumb.input_flags([NET.x])
    (plumb.folder / "empty").mkdir()
    (plumb.folder / "model.onnx").write_text("mine")
    for flags, words in [
        (["--cpu=host"], "no --input"),
        ([*x, "--golden-dir=missing"], "not a folder"),
        ([*x, f"--report={model}"], "overwrite"),
        ([*x, "--reproducer=."], "already holds"),
        ([*x, "--cpu=host", "--golden-dir=empty"], "nothing to compare"),
    ]:
        assert_refusal(plumb.call("diagnose", model, *flags), words)
