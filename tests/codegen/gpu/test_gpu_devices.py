"""The tools on GPU devices: choosing one, and watching a run."""

import json
import os

import numpy as np
import pytest
from diagnosis import Perceptron, diagnose

from helpers import assert_close, assert_refusal, onnx_runtime, parse, random_floats

TARGETS = ["cuda", "vulkan"]
ROWS = """g (float[n,8] x) => (float[n,8] y) <int64 axis = {0}> {
    s = Softmax (x)
    y = CumSum (s, axis) }"""
X = random_floats(5, 8)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


def run_module(plumb, module, *flags, **environment):
    arguments = [f"--module={module}", *plumb.input_flags([X]), *flags]
    return plumb.call("run-module", *arguments, env=os.environ | environment)


def test_devices_are_listed_and_chosen_by_number(plumb, compiled, target):
    assert f"\n{target}://0: " in plumb.succeed("run-module", "--list_devices")
    module = compiled(ROWS, f"--target={target}")
    assert run_module(plumb, module, f"--device={target}://0").returncode == 0
    assert_refusal(run_module(plumb, module, f"--device={target}://7"), f"{target}://7", "has 1")
    assert_refusal(run_module(plumb, module, f"--device={target}://first"), "name and number")
    assert_refusal(run_module(plumb, module, "--device=cpu"), "no variant", target)


def test_auto_takes_a_real_gpu_and_the_default_is_the_cpu(plumb, compiled):
    module = compiled(ROWS, f"--target=cpu,{','.join(TARGETS)}", "--cpu=host")
    assert "chose cuda://0" in run_module(plumb, module, "--device=auto").stderr
    for machine in ({"PLUMB_SIM_NO_DEVICE": "1"}, {"PLUMB_SIM_ARCHITECTURE": "75"}):
        assert "chose cpu" in run_module(plumb, module, "--device=auto", **machine).stderr
    timing = plumb.succeed("benchmark-module", f"--module={module}", "--seconds=0", "--json")
    assert json.loads(timing)["device"] == "cpu"


def test_one_module_runs_on_all_four_and_holds_each_layout_of_a_weight_once(plumb):
    graph = "g (int64[n] i) => (float[n,300] y) { x = Gather (table, i) \n y = MatMul (x, w) }"
    table, w, i = random_floats(500, 64), random_floats(64, 300), np.array([7, 499, 0])
    model, devices = parse(graph, {"table": table, "w": w}), ["cpu", "vulkan", "cuda", "metal"]
    module = plumb.compile(model, f"--target={','.join(devices)}", "--cpu=host")
    for device in devices:
        assert_close(plumb.run(module, [i], f"--device={device}"), [table[i] @ w])
    stored = json.loads(plumb.succeed("dump-module", "--json", module))["sizes"]["weights"]
    # The table for all, and the product's operand as a CPU packs it and as every GPU does.
    assert stored == pytest.approx(table.nbytes + 2 * w.nbytes, rel=0.02)


def test_a_missing_driver_is_one_sentence(plumb, compiled, target):
    if target == "cuda" and os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has NVIDIA's driver")
    module = compiled(ROWS, f"--target={target}")
    done = run_module(plumb, module, LD_LIBRARY_PATH="", VK_LOADER_DRIVERS_SELECT="none")
    assert_refusal(done, "cannot run here", "driver")


def test_watching_a_run_changes_no_bit(plumb, compiled, target):
    module = compiled(ROWS, f"--target={target}")
    plain = plumb.run(module, [X])
    assert_close(plain, onnx_runtime(parse(ROWS), [X]))
    for flag in ("--serialize_dispatches", "--trace_dispatches=trace"):
        assert_close(plumb.run(module, [X], flag), plain, rtol=0, atol=0)
    assert_close([np.load(plumb.folder / "trace/s.npy")], [np.exp(X) / np.exp(X).sum(1)[:, None]])


def test_a_profile_times_every_launch(plumb, compiled, target):
    flags = [f"--module={compiled(ROWS, f'--target={target}')}", "--dim=n=5", "--seconds=0"]
    report = json.loads(plumb.succeed("benchmark-module", *flags, "--profile", "--json"))
    assert report["device"] == target
    assert len(report["profile"]) >= 2
    assert all(launch["ms"] > 0 for launch in report["profile"])


def test_timing_may_leave_tensors_on_a_cuda_device(plumb, compiled):
    np.save(plumb.folder / "y.npy", onnx_runtime(parse(ROWS), [X])[0])
    flags = [*plumb.input_flags([X]), "--expected_output=@y.npy", "--seconds=0", "--device_memory"]
    plumb.succeed("benchmark-module", f"--module={compiled(ROWS, '--target=cuda')}", *flags)
    done = plumb.call("benchmark-module", f"--module={compiled(ROWS, '--cpu=host')}", *flags)
    assert_refusal(done, "only in host memory")


def test_sizes_and_trip_counts_may_come_from_data(plumb, target):
    graph = """g (float[n] x) => (float[n] y, int64[1,?] where) <float zero = {0}, bool go = {1}> {
        positive = Greater (x, zero)
        where = NonZero (positive)
        trips = Size (where)
        y = Loop (trips, go, x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w) {
            d = Identity (c)
            w = Add (v, x) }> }"""
    inputs = [random_floats(40)], [-np.ones(3, np.float32)]
    plumb.check(parse(graph), *inputs, flags=[f"--target={target}"])


def test_irees_spellings_name_the_target_and_the_device(plumb, target):
    backend = {"cuda": "cuda", "vulkan": "vulkan-spirv"}[target]
    flags = [f"--iree-hal-target-backends={backend}", "--iree-hal-cuda-llvm-target-arch=sm_80"]
    flags += ["-iree-vulkan-target-triple=m1-moltenvk-macos"]
    plumb.check(parse(ROWS), [X], flags=flags, run_flags=[f"--driver={target}"])


def test_diagnose_compiles_for_its_device(plumb, target):
    network = Perceptron()
    model, inputs = network.model(), [network.x]
    expected = onnx_runtime(model, inputs)
    found = diagnose(plumb, model, inputs, expected, f"--device={target}://0")
    assert found["verdict"] == "match"
    assert len(found["values"]) >= 3


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
def test_diagnose_judges_a_narrowed_module_by_its_own_bound(plumb, precision):
    network = Perceptron()
    model, inputs = network.model(), [network.x]
    flags = ["--device=cuda", f"--precision={precision}", "--expected_f32_threshold=1e-5"]
    found = diagnose(plumb, model, inputs, onnx_runtime(model, inputs), *flags)
    assert found["verdict"] == "rounding"
    assert max(value["error"] for value in found["values"]) > 1e-4
