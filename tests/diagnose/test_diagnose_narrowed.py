"""Modules with a precision plan or --weights: their loss is no miscompile, and hides no fault."""

import platform

import numpy as np
import pytest
from diagnosis import EXACTLY, diagnose, named, ruled_out, weights_of

from helpers import onnx_runtime, random_floats

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")

X = random_floats(24, 128)
WEIGHTS = weights_of({"a": (128, 96), "b": (96, 160), "c": (160, 64)}, slice(1))
PLANS = ["int16-fine", "int16", "bf16", "int8"]
NARROWINGS = [*PLANS, *(f"--weights={kind}" for kind in ("f16", "bf16", "int8", "int4"))]


def perceptron(**changed):
    lines = """_first = MatMul(x, a)  _g = Gelu(_first)  _second = MatMul(_g, b)
        _r = Relu(_second)  y = MatMul(_r, c)"""
    return named(lines, {"x": X}, WEIGHTS | changed)


def narrowed(plumb, model, narrowing, layers=("first", "second", "y"), head=""):
    if narrowing in PLANS:
        plan = plumb.new_path(".plan")
        plan.write_text(head + "".join(f"{narrowing} {layer}\n" for layer in layers))
        narrowing = f"--precision-plan={plan}"
    return plumb.compile(model, "--cpu=host", narrowing)


@pytest.mark.parametrize("narrowing", NARROWINGS)
def test_the_loss_is_named_and_another_fault_is_not_hidden(plumb, narrowing):
    model = perceptron()
    module = narrowed(plumb, model, narrowing)
    [y], [actual] = onnx_runtime(model, [X]), plumb.run(module, [X])
    for expected in [y], []:
        found = diagnose(plumb, model, [X], expected, f"--module={module}", *EXACTLY)
        assert found["verdict"] == "quantization-loss"
        # A module with layers in bf16 stores no value between them in f32.
        layers = {"y"} if narrowing == "bf16" else {"first", "second", "y"}
        assert {layer["node"] for layer in found["layers"]} >= layers
    loss = np.linalg.norm(actual - y) / np.linalg.norm(y)
    assert found["evidence"]["narrowing_error"] == pytest.approx(loss, rel=0.05)

    wide = f"--expected_f32_threshold={2 * abs(actual - y).max()}"
    assert diagnose(plumb, model, [X], [y], f"--module={module}", wide)["verdict"] == "match"
    as_large = y + (actual - y).std() * random_floats(*y.shape, seed=7)
    one_element = y.copy()
    one_element[0, 0] += 3
    for wrong in as_large, one_element:
        found = diagnose(plumb, model, [X], [wrong], f"--module={module}", *EXACTLY)
        assert found["verdict"] == "unexplained"
        assert "The loss from narrowing the module" in ruled_out(found)


@pytest.mark.parametrize("narrowing", ["int16", "int8", "--weights=f16", "--weights=int8"])
def test_a_planted_fault_is_found_at_its_node(plumb, narrowing):
    faulty = WEIGHTS["b"].copy()
    faulty[:, 5] *= -1
    module = narrowed(plumb, perceptron(b=faulty), narrowing)
    found = diagnose(plumb, perceptron(), [X], [], f"--module={module}")
    assert (found["verdict"], found["node"]) == ("stale-module", "second")


@pytest.mark.parametrize("layer", ["first", "second"])
def test_the_only_narrow_layer_is_blamed_and_the_others_keep_their_bounds(plumb, layer):
    module = narrowed(plumb, perceptron(), "int8", [layer])
    found = diagnose(plumb, perceptron(), [X], [], f"--module={module}")
    assert (found["verdict"], found["nodes"]) == ("quantization-loss", [layer])
    assert found["values"][-1]["bound"] < 1e-3


@pytest.mark.parametrize(("budget", "advice"), [(0.1, "smaller budget"), (1e-3, "exceeds")])
def test_the_budget_is_compared_with_the_error(plumb, budget, advice):
    module = narrowed(plumb, perceptron(), "int8", head=f"max-error {budget}\n")
    explanation = diagnose(plumb, perceptron(), [X], [], f"--module={module}")["explanation"]
    assert f"--max-error={budget}" in explanation and advice in explanation


def assert_only_a_loss(plumb, model, inputs, narrowing, layers):
    flag = f"--module={narrowed(plumb, model, narrowing, layers)}"
    found = diagnose(plumb, model, inputs, onnx_runtime(model, inputs), flag, *EXACTLY)
    assert found["verdict"] == "quantization-loss"


@pytest.mark.parametrize("narrowing", ["int16", "int8", "--weights=int4"])
def test_convolutions_with_empty_windows_beside_large_pixels(plumb, narrowing):
    x = random_floats(1, 64, 24, 24) * (random_floats(24, 24, seed=1) > 1.5)
    weights = weights_of({"a": (64, 64, 3, 3), "b": (96, 64, 1, 1)}, slice(1, None))
    weights |= {"gain": 0.1 + random_floats(64, seed=5) ** 2, "zero": np.zeros(64, "f4")}
    lines = """_first = Conv<pads=[1,1,1,1]>(x, a)
        _n = BatchNormalization(_first, gain, zero, zero, gain)  _r = Relu(_n)  y = Conv(_r, b)"""
    model = named(lines, {"x": x}, weights)
    assert_only_a_loss(plumb, model, [x], narrowing, ["first", "y"])


def test_attention_narrows_both_its_matmuls(plumb):
    inputs = {name: 3 * random_floats(2, 200, 64, seed=i) for i, name in enumerate("qkv")}
    lines = """_t = Transpose<perm=[0,2,1]>(k)  _s = MatMul(q, _t)  _p = Softmax(_s)
        y = MatMul(_p, v)"""
    assert_only_a_loss(plumb, named(lines, inputs, {}), list(inputs.values()), "int16", ["y"])


def test_each_model_of_a_module_has_its_own_precisions(plumb):
    plan, module = plumb.new_path(".plan"), plumb.new_path(".plumb")
    plan.write_text("f32 a:first\nf32 a:second\nf32 a:y\nint8 b:first\nf32 b:second\nf32 b:y\n")
    source = plumb.save(perceptron())
    plumb.succeed("compile", f"a={source}", f"b={source}", f"--precision-plan={plan}", "-o", module)
    wide, narrow = (
        diagnose(plumb, perceptron(), [X], [], f"--module={module}", f"--function={name}")
        for name in "ab"
    )
    assert wide["verdict"] == "match" and all(value["bound"] < 1e-3 for value in wide["values"])
    assert (narrow["verdict"], narrow["nodes"]) == ("quantization-loss", ["first"])


@pytest.mark.parametrize("narrowing", [*PLANS, "--weights=int8"])
def test_tiny_rows_and_columns_are_no_miscompile(plumb, narrowing):
    x, w = X.copy(), WEIGHTS["a"].copy()
    x[0] *= np.float32(1e-36)
    w[:, 3] *= np.float32(1e-38)
    model = named("y = MatMul(x, w)", {"x": x}, {"w": w})
    module = narrowed(plumb, model, narrowing, ["y"])
    found = diagnose(plumb, model, [x], [], f"--module={module}", "--expected_f32_threshold=1")
    assert found["verdict"] == "match"


def test_the_nans_from_an_infinity_are_mentioned(plumb):
    x = X.copy()
    x[0, 0] = np.inf
    model = named("_m = MatMul(x, a)  y = Tanh(_m)", {"x": x}, {"a": WEIGHTS["a"]})
    found = diagnose(plumb, model, [x], [], f"--module={narrowed(plumb, model, 'int8', ['m'])}")
    assert "holds an infinity" in found["explanation"]
