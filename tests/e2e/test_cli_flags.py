"""The syntax of flags, and IREE's spellings of them."""

import numpy as np
import pytest

from helpers import assert_refusal, parse

NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
PRINTED = "result[0]: hal.buffer_view\n2xf32=-1 -2\n"
TOOLS = ["compile", "run-module", "benchmark-module", "dump-module"]


@pytest.mark.parametrize("tool", TOOLS)
def test_help_has_an_example_and_version_a_number(plumb, tool):
    assert f"Example:\n  plumb-{tool} " in plumb.succeed(tool, "--help")
    name, version = plumb.succeed(tool, "--version").split()
    assert name == f"plumb-{tool}" and version.count(".") == 2


@pytest.mark.parametrize("tool", TOOLS)
def test_no_arguments_points_to_help(plumb, tool):
    assert_refusal(plumb.call(tool), "--help")


@pytest.mark.parametrize(
    "flags",
    [
        ["--input=2xf32=1 2"],
        ["--input", "2xf32=1 2"],
        ["-input=2xf32=1 2"],
        ["--function_input=2xf32=1 2", "--device=local-sync"],
        ["--function-input=2xf32=1 2", "--device=local-task://", "--task_topology_group_count=2"],
        ["--input=2xf32=1 2", "--serialize-dispatches", "--module_mode=mmap"],
    ],
)
def test_spellings_mean_the_same(plumb, compiled, flags):
    assert plumb.succeed("run-module", f"--module={compiled(NEGATE)}", *flags).endswith(PRINTED)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--expected_ouput=f32=1"], ["--expected_ouput", "did you mean --expected_output?"]),
        (["--threads=two"], ["--threads", "'two'"]),
        (["--threads=-1"], ["--threads", "'-1'"]),
        (["--threads"], ["--threads needs a value"]),
        (["--expected_rtol=1,5"], ["--expected_rtol", "'1,5'"]),
        (["--equality_mode=close"], ["--equality_mode", "'close'"]),
        (["--serialize_dispatches=maybe"], ["true or false"]),
        (["3"], ["'3' is not a flag"]),
        (["--device=hip"], ["hip"]),
        (["--variant=z80"], ["z80"]),
        (["--function=absent"], ["absent"]),
        (["--parameters=w.irpa"], ["--parameters", "cannot be honoured"]),
        (["--flagfile=absent"], ["absent", "No such file"]),
    ],
)
def test_bad_flags_are_named(plumb, compiled, flags, words):
    done = plumb.call("run-module", f"--module={compiled(NEGATE)}", "--input=2xf32", *flags)
    assert_refusal(done, *words)


@pytest.mark.parametrize("flag", ["--list_devices", "--list_drivers", "--dump_devices"])
def test_devices_are_listed_without_a_module(plumb, flag):
    assert plumb.succeed("run-module", flag).startswith("cpu")


def test_flagfile_expands_in_place(plumb, compiled):
    (plumb.folder / "inner").write_text("--input 2xf32=1 2")
    text = f"\ufeff--module={compiled(NEGATE)}\r\n\r\n# a\r\n// b\r\n  --flagfile=inner  \r\n"
    (plumb.folder / "outer").write_bytes(text.encode())
    assert plumb.succeed("run-module", "--flagfile=outer").endswith(PRINTED)


@pytest.mark.parametrize(("text", "word"), [("bare", "not a flag"), ("--flagfile=f", "itself")])
def test_bad_flagfile_is_refused(plumb, text, word):
    (plumb.folder / "f").write_text(text)
    assert_refusal(plumb.call("run-module", "--flagfile=f"), word)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--iree-hal-target-backends=llvm-cpu", ""),
        (
            "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu "
            "--iree-input-demote-f64-to-f32=false --iree-opt-level=O0",
            "",
        ),
        (
            "--iree-mlir-to-vm-bytecode-module --iree-hal-target-backends=dylib-llvm-aot "
            "-iree-input-type=onnx --iree-vm-bytecode-module-output-format=flatbuffer-binary "
            "--iree-llvm-embedded-linker-path=iree-lld --mlir-print-debuginfo "
            "--mlir-print-op-on-diagnostic=false --iree-stream-resource-index-bits=64 "
            "--iree-vm-target-index-bits=64 -iree-vulkan-target-triple=m1-moltenvk-macos",
            "",
        ),
        ("--iree-llvm-target-cpu-features=host", "--cpu=host"),
        (
            "--iree-hal-target-device=vulkan --iree-vulkan-target=vp_android_baseline_2022",
            "--target=vulkan --vulkan-features=baseline",
        ),
        ("--iree-flow-demote-i64-to-i32 --iree-mhlo-demote-i64-to-i32=false", "--demote-i64"),
    ],
)
def test_iree_compile_flags_give_the_same_module(plumb, theirs, ours):
    model = plumb.save(parse(NEGATE))
    cpu = "--target=cpu"
    first, second = (plumb.compile(model, cpu, *flags.split()) for flags in (theirs, ours))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    "flag",
    [
        "--iree-hal-target-backends=rocm",
        "--output-format=vm-c",
        "--iree-llvmcpu-link-static=true",
        "--iree-opt-export-parameters=w.irpa",
        "--compile-to=flow",
    ],
)
def test_iree_flags_that_cannot_be_honoured_are_refused(plumb, flag):
    plumb.refuses_model(parse(NEGATE), flag, "cannot be honoured", flags=[flag])


def test_iree_debugging_flags_name_the_run_flag(plumb):
    flags = ["--iree-flow-trace-dispatch-tensors", "--iree-stream-partitioning-favor=debug"]
    done = plumb.call("compile", plumb.save(parse(NEGATE)), *flags, "-o", "m")
    assert done.returncode == 0
    assert "--trace_dispatches" in done.stderr and "--serialize_dispatches" in done.stderr


def test_demoted_argument_takes_both_widths(plumb, compiled):
    graph = "g (int64[2] x) => (int64[2] y) { y = Add(x, x) }"
    module = compiled(graph, "--iree-input-demote-i64-to-i32")
    for dtype in (np.int32, np.int64):
        [y] = plumb.run(module, [np.array([-3, 4], dtype)])
        assert y.dtype == np.int32 and y.tolist() == [-6, 8]
    plumb.refuses_inputs(module, [np.array([1, 2**31])], "2147483648", "does not fit")
