"""The modules that earlier releases wrote still open, whole, and give their results.

tests/systems runs those for AArch64 under QEMU.
"""

import json
import platform
import re

import numpy as np
import pytest

from helpers import ROOT, assert_close, assert_refusal, load, random_floats
from kept import HERE, calls_of, modules_for, name_of
from programs import HOST, run_linked

MACHINE = platform.machine()
LAYERS = HERE / "format-1/layers"
RUNS = [
    pytest.param(module, device, id=f"{name_of(module).replace('+', '/')}-{device}")
    for device, target in [("cpu", MACHINE), *((gpu, gpu) for gpu in ("cuda", "vulkan", "metal"))]
    for module in modules_for(target)
]


def dump(plumb, module):
    return json.loads(plumb.succeed("dump-module", "--json", module))


@pytest.mark.parametrize(("module", "device"), RUNS)
def test_every_variant_gives_its_results(plumb, module, device):
    (plumb.folder / module.name).write_bytes(module.read_bytes())  # A seed for the fuzzer.
    *better, plainest = (v for v in dump(plumb, module)["variants"] if v["target"] == device)
    for variant in [*(v for v in better if v["runs_here"] or device != "cpu"), plainest]:
        for function, inputs, expected in calls_of(module):
            flags = [f"--device={device}", f"--variant={variant['name']}", f"--function={function}"]
            assert_close(plumb.run(module, inputs, *flags, results=len(expected)), expected)


@pytest.mark.skipif(MACHINE != "x86_64", reason="the object is for x86-64")
def test_linked_kernels_give_their_results(plumb):
    [(_, inputs, expected)] = calls_of(LAYERS / "linked.plumb")
    assert_close(run_linked(plumb, HOST, LAYERS / "linked.o", inputs, expected), expected)


def test_a_check_says_its_sentence(plumb):
    inputs = [random_floats(2), random_floats(3), np.array(1), np.array(True)]
    module = HERE / f"format-1/control/{MACHINE}.plumb"
    plumb.refuses_inputs(module, inputs, "'_sum' (Add)", "size 2", "size 3")


def test_metadata_and_the_value_table_are_read(plumb):
    module = LAYERS / f"{MACHINE}.plumb"
    assert dump(plumb, module)["metadata"] == {"labels": "ant,bee"}
    [(_, inputs, [y])] = calls_of(module)
    plumb.run(module, inputs, "--trace_dispatches=trace")
    e = np.exp(load(plumb.folder / "trace/_b.npy").reshape(y.shape))  # It is stored channels last.
    assert_close([e / e.sum(1, keepdims=True)], [y])


@pytest.mark.parametrize("target", ["x86_64", "aarch64", "cuda", "vulkan", "metal"])
def test_they_hold_every_instruction_that_the_compiler_writes(plumb, target):
    sources = "".join(path.read_text() for path in (ROOT / "compiler/module").glob("*.c"))
    written = {name.lower() for name in re.findall(r"PLUMB_DO_(\w+)", sources)}
    listings = "".join(plumb.succeed("dump-module", module) for module in modules_for(target))
    held = set(re.findall(r"^ +\d+  (?:r\d+ = )?(\w+)", listings, re.MULTILINE))
    assert len(written) >= 16 and not written - held


@pytest.mark.parametrize(
    "tool", ["run-module --module=", "benchmark-module --module=", "dump-module "]
)
def test_a_newer_format_is_refused_with_both_versions(plumb, tool):
    data = bytearray((LAYERS / f"{MACHINE}.plumb").read_bytes())
    data[8] = 200
    (plumb.folder / "new.plumb").write_bytes(data)
    done = plumb.call(*f"{tool}new.plumb".split())
    assert_refusal(done, "new.plumb", "format version 200", "reads version 1")
