"""The tools run one step of a model that keeps state, from variables that are given as inputs."""

import copy
import json

import numpy as np
import pytest
from diagnosis import diagnose
from state_models import CACHES, DECODER, LSTM, WINDOW, step

from helpers import assert_close, onnx_runtime, parse, random_floats

INPUTS = [*step(5, 2), random_floats(1, 2, 5, 8), random_floats(1, 2, 5, 8, seed=1)]
EMPTY = np.zeros((1, 2, 0, 8), np.float32)


@pytest.fixture
def module(plumb):
    return plumb.compile(DECODER, "--cpu=host", f"--state={CACHES}")


def test_run_module_starts_from_given_or_initial_variables(plumb, module):
    assert_close(plumb.run(module, INPUTS), onnx_runtime(DECODER, INPUTS)[:1])
    assert_close(
        plumb.run(module, step(0, 3)), onnx_runtime(DECODER, [*step(0, 3), EMPTY, EMPTY])[:1]
    )


def test_the_benchmark_repeats_one_step(plumb, module):
    flags = [f"--module={module}", "--seconds=0.01", "--json", "--profile"]
    assert json.loads(plumb.succeed("benchmark-module", *flags))["runs"] > 1
    longer = plumb.succeed("benchmark-module", *flags, "--dim=p=5000", "--dim=total=5001")
    assert json.loads(longer)["inputs"] == ["1x1xi64", "1x5001xf32"]


def test_the_benchmark_gives_a_recurrent_model_the_same_state_each_time(plumb):
    inputs = [random_floats(2, 1, 3), random_floats(1, 1, 4), random_floats(1, 1, 4, seed=1)]
    module = plumb.compile(LSTM, "--cpu=host", "--state=*=*_next")
    flags = [*plumb.input_flags(inputs), "--seconds=0.01", "--output=@y.npy"]
    plumb.succeed("benchmark-module", f"--module={module}", *flags)
    assert_close([np.load(plumb.folder / "y.npy")], onnx_runtime(LSTM, inputs)[:1])


def test_a_size_that_the_operators_fix_is_not_dynamic(plumb):
    model = copy.deepcopy(DECODER)
    for past in model.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "width"
    module = plumb.compile(model, "--cpu=host", f"--state={CACHES}")
    assert "cache past.key: {b}x2x{p}x8xf32" in plumb.succeed("dump-module", module)


@pytest.mark.parametrize(("declared", "flags"), [("float16", []), ("float", ["--state-type=f16"])])
def test_a_concat_between_casts_is_a_cache(plumb, declared, flags):
    """An f16 model that computes in f32, and an f32 one that was converted to compute in f16."""
    own, other = ("10", "1") if declared == "float16" else ("1", "10")
    graph = """g (T[n] x, T[p] past) => (T y, T[t] present) {
      old = Cast<to = OTHER>(past)  new = Cast<to = OTHER>(x)  all = Concat<axis = 0>(old, new)
      present = Cast<to = OWN>(all)  top = ReduceMax<keepdims = 0>(all)  y = Cast<to = OWN>(top)
    }"""
    model = parse(graph.replace("OTHER", other).replace("OWN", own).replace("T", declared))
    module = plumb.compile(model, "--cpu=host", "--state=past=present", *flags)
    assert "cache past: {p}xf16" in plumb.succeed("dump-module", module)
    x = random_floats(3, dtype=np.float16 if declared == "float16" else np.float32)
    assert plumb.run(module, [x, np.float16([-9, 7.5])]) == [7.5]


def test_the_report_names_a_variable_that_is_copied(plumb):
    def report(model):
        return plumb.succeed(
            "compile", plumb.save(model), f"--state={CACHES}", "--report", "-o", "m"
        )

    assert "is written whole by each run" in report(WINDOW)
    assert "is written whole" not in report(DECODER)


def test_dump_module_lists_the_variables(plumb, module):
    assert "cache past.key: {b}x2x{p}x8xf32" in plumb.succeed("dump-module", module)
    variables = json.loads(plumb.succeed("dump-module", module, "--json"))["variables"]
    assert [(x["name"], x["cache_axis"]) for x in variables] == [("past.key", 2), ("past.value", 2)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_diagnose_judges_results_and_variables(plumb, device):
    expected, flags = onnx_runtime(DECODER, INPUTS), [f"--state={CACHES}", f"--device={device}"]
    assert diagnose(plumb, DECODER, INPUTS, expected, *flags)["verdict"] == "match"
    expected[2] = expected[2].swapaxes(2, 3).copy()
    found = diagnose(plumb, DECODER, INPUTS, expected, *flags)
    assert found["verdict"] == "golden-wrong"
    assert "present.value" in found["explanation"]


def test_diagnose_learns_the_state_from_the_module(plumb, module):
    expected = onnx_runtime(DECODER, [*step(0, 3), EMPTY, EMPTY])[:1]
    found = diagnose(plumb, DECODER, step(0, 3), expected, f"--module={module}")
    assert found["verdict"] == "match"


def test_diagnose_simplifies_a_narrowed_model_with_state(plumb):
    module = plumb.compile(DECODER, "--cpu=host", f"--state={CACHES}", "--weights=int8")
    found = diagnose(plumb, DECODER, step(0, 3), [], f"--module={module}")
    assert found["verdict"] == "match" and "--weights=int8" in found["explanation"]


def test_diagnose_blames_a_cache_in_f16(plumb):
    flags = [
        f"--state={CACHES}",
        "--state-type=f16",
        "--expected_f32_threshold=1e-6",
        "--expected_rtol=0",
    ]
    found = diagnose(plumb, DECODER, INPUTS, onnx_runtime(DECODER, INPUTS)[:1], *flags)
    assert found["verdict"] == "rounding"
    assert "--state-type" in found["explanation"]
    wrong = onnx_runtime(DECODER, INPUTS)[0] + 0.01 * random_floats(1, 2, 2, 8)
    assert diagnose(plumb, DECODER, INPUTS, [wrong], *flags)["verdict"] == "unexplained"
