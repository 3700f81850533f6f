"""What only Metal has, on the stand-in for its frameworks. test_gpu_kernels.py runs there too."""

import os
import re
import subprocess
from itertools import pairwise

import numpy as np
import pytest
import test_gpu_devices as devices
import test_vulkan as vulkan

from helpers import ROOT, assert_close, assert_refusal, parse, random_floats

METAL = ["--target=metal"]


@pytest.mark.parametrize(
    "test",
    [
        devices.test_devices_are_listed_and_chosen_by_number,
        devices.test_watching_a_run_changes_no_bit,
        devices.test_a_profile_times_every_launch,
    ],
)
def test_tools(plumb, compiled, test):
    test(plumb, compiled, "metal")


def test_control_flow(plumb):
    devices.test_sizes_and_trip_counts_may_come_from_data(plumb, "metal")


def test_no_arithmetic_is_simplified(plumb):
    vulkan.test_a_driver_simplifies_no_arithmetic(plumb, METAL)


def test_a_run_leaks_nothing_and_a_machine_without_metal_says_so(plumb, compiled):
    module = compiled(devices.ROWS, *METAL)
    done = devices.run_module(plumb, module, PLUMB_SIM_LEAKS="1")
    assert (done.returncode, done.stderr) == (0, "")
    assert_refusal(devices.run_module(plumb, module, LD_LIBRARY_PATH=os.devnull), "needs Metal")


def test_f64_is_refused_unless_it_is_demoted(plumb):
    model, x = parse("g (double[n] x) => (double[n] y) { y = Sqrt (x) }"), np.float32([2, 9])
    plumb.refuses_model(model, "Sqrt", "f64", "--demote-f64", flags=METAL)
    actual = plumb.evaluate(model, [x], *METAL, "--demote-f64")
    assert_close(actual, [np.sqrt(x)], rtol=0, atol=0)


def test_operands_beyond_the_buffers_share_them_whatever_their_types(plumb):
    inputs = {f"x{i}": random_floats(3, 4, seed=i) for i in range(10)}
    weights = {f"w{i}": random_floats(3, 4 if i % 2 else 1, seed=i) for i in range(40)}
    arguments = ", ".join(f"float[3,4] {name}" for name in inputs)
    graph = f"g ({arguments}) => (float[3,4] y) {{ y = Sum ({', '.join([*inputs, *weights])}) }}"
    model = parse(graph, weights)
    source = plumb.emit(model, "msl")
    assert max(int(slot) for slot in re.findall(r"buffer\((\d+)\)", source)) == 30
    assert "device void*" in source  # One buffer is read both as words and as vectors.
    plumb.check(model, list(inputs.values()), flags=METAL)


def test_a_kernel_that_cannot_share_enough_is_refused(plumb):
    names = [f"r{i}" for i in range(30)]
    results = ", ".join(f"float[4] {name}" for name in [*names, "y"])
    nodes = "\n".join(f"{name} = CumSum ({x}, axis)" for x, name in pairwise(["x", *names]))
    graph = f"g (float[4] x) => ({results}) {{ {nodes} \n y = Max ({', '.join(names)}) }}"
    plumb.refuses_model(parse(graph, {"axis": 0}), "Max", "needs 31 buffers", flags=METAL)


def test_the_source_forbids_fusing_without_slow_helpers_and_stores_no_shorts(plumb):
    graph = "g (float16[7] x) => (float16[7] y) { p = Mul (x, x) \n y = Add (p, x) }"
    source = plumb.emit(parse(graph), "msl")
    assert "#pragma METAL fp contract(off)" in source
    assert "optnone" not in source
    assert "uchar" in source  # Which alone may alias the words in which a buffer is read.
    assert not re.search(r"ushort \w+\[", source)  # That would be the array of a buffer.
    x = random_floats(7, dtype="f2")
    assert_close(plumb.evaluate(parse(graph), [x], *METAL), [x * x + x], rtol=2e-3)
    plumb.refuses_model(parse(graph), "--emit=msl", flags=[*METAL, "--emit=llvm"])


def test_spirv_cross_links_without_its_shared_library(tmp_path):
    """Homebrew has none."""
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(probe CXX)
        include({ROOT}/third_party/spirv.cmake)
        add_executable(probe probe.cpp)
        target_link_libraries(probe plumb_spirv)""")
    (tmp_path / "probe.cpp").write_text("""#include <spirv_cross/spirv_cross_c.h>
        int main() { spvc_context context; return spvc_context_create(&context); }""")
    for command in "cmake -GNinja -DPLUMB_SPIRV_CROSS=OFF .", "ninja", "./probe":
        subprocess.run(command.split(), cwd=tmp_path, check=True)
