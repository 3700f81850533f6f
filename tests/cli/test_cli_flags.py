"""The syntax of flags, and IREE's spellings of them."""

import re

import numpy as np
import pytest

from helpers import assert_refusal, parse

NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
PRINTED = "result[0]: hal.buffer_view\n2xf32=-1 -2\n"
TOOLS = ["compile", "run-module", "benchmark-module", "dump-module", "diagnose"]


def flagfile(plumb, flags):
    path = plumb.new_path(".flags")
    path.write_text("\n".join(flags))
    return f"--flagfile={path}"


@pytest.mark.parametrize("tool", TOOLS)
def test_help_has_an_example_and_version_a_number(plumb, tool):
    assert f"Example:\n  plumb-{tool} " in plumb.succeed(tool, "--help")
    name, version = plumb.succeed(tool, "--version").split()
    assert name == f"plumb-{tool}" and version.count(".") == 2


def values_in_help(plumb, tool):
    listed = re.findall(r"--(\S+?)=.*\n +values: ((?:.*,\n)*.*)", plumb.succeed(tool, "--help"))
    return {flag: values.replace(",", " ").split() for flag, values in listed}


# As docs/cli.md has them.
COMPILE_VALUES = {
    "target": "cpu cuda vulkan metal",
    "tile-class": "avx512 avx sse neon rvv256 rv64 micro",
    "triple": "x86_64 aarch64 armv7 thumbv7em riscv64 wasm32",
    "vulkan-features": "default baseline",
    "state-type": "f16 bf16 f32",
    "precision": "strict tf32 f16 bf16",
    "weights": "f16 bf16 int8 int4",
    "rescale-rounding": "tosa litert single-after-layers single",
}
EMITS = "module object standalone imported tensor dispatch llvm asm ptx spirv msl"
RUN_VALUES = {"module_mode": "preload mmap", "equality_mode": "approximate exact"}


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        ("compile", {**COMPILE_VALUES, "emit": EMITS}),
        ("diagnose", {**COMPILE_VALUES, **RUN_VALUES}),
        ("run-module", RUN_VALUES),
        ("benchmark-module", {**RUN_VALUES, "time_unit": "ms us ns"}),
    ],
)
def test_help_lists_the_values_that_a_refusal_offers(plumb, compiled, tool, expected):
    listed = values_in_help(plumb, tool)
    assert {flag: set(values) for flag, values in listed.items()} == {
        flag: set(values.split()) for flag, values in expected.items()
    }
    given = [f"--module={compiled(NEGATE)}"] if "module" in tool else [plumb.save(parse(NEGATE))]
    for flag, values in listed.items():
        done = plumb.call(tool, *given, f"--{flag}=other")
        assert_refusal(done, f"--{flag} cannot be 'other'", ", ".join(values))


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
        (["--module_mode=map"], ["--module_mode", "preload, mmap"]),
        (["--threads=two"], ["--threads", "'two'"]),
        (["--threads=-1"], ["--threads", "'-1'"]),
        (["--threads"], ["--threads needs a value"]),
        (["--expected_rtol=1,5"], ["--expected_rtol", "'1,5'"]),
        (["--equality_mode=close"], ["--equality_mode", "'close'"]),
        (["--serialize_dispatches=maybe"], ["true or false"]),
        (["3"], ["'3'", "not a flag"]),
        (["--device=hip"], ["hip"]),
        (["--variant=z80"], ["z80"]),
        (["--function=absent"], ["absent"]),
        (["--flagfile=absent"], ["absent", "No such file"]),
    ],
)
def test_bad_flags_are_named(plumb, compiled, flags, words):
    for given in flags, [flagfile(plumb, flags)]:
        done = plumb.call("run-module", f"--module={compiled(NEGATE)}", "--input=2xf32", *given)
        assert_refusal(done, *words)


@pytest.mark.parametrize("flag", ["--list_devices", "--list_drivers", "--dump_devices"])
def test_devices_are_listed_without_a_module(plumb, flag):
    assert plumb.succeed("run-module", flag).startswith("cpu")


def test_flagfile_expands_in_place(plumb, compiled):
    (plumb.folder / "inner").write_text("--input 2xf32=1 2")
    text = f"\ufeff--module={compiled(NEGATE)}\r\n\r\n# a\r\n// b\r\n  --flagfile=inner  \r\n"
    (plumb.folder / "outer").write_bytes(text.encode())
    assert plumb.succeed("run-module", "--flagfile=outer").endswith(PRINTED)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_flagfile_as_windows_saves_it(plumb, compiled, encoding, line_end):
    name = "é 模型 🙂.npy"
    lines = ["\ufeff--input=2x1xf32=[+1],[2e0]", f"--output=@{name}", "", "--input=f32=1"]
    (plumb.folder / "saved.flags").write_bytes(line_end.join(lines).encode(encoding))
    module = compiled("g (float[2, 1] x, float k) => (float[2, 1] y) { y = Add(x, k) }")
    plumb.succeed("run-module", f"--module={module}", "--flagfile=saved.flags")
    assert np.load(plumb.folder / name).tolist() == [[2], [3]]


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"bare", "not a flag"),
        (b"--flagfile=f", "itself"),
        ("--help".encode("utf-16-le"), "byte-order mark"),
        ("--help".encode("utf-16")[:-1], "not valid UTF-16"),
        ("--help\ud800 ".encode("utf-16", "surrogatepass"), "not valid UTF-16"),
        ("--help\ud800".encode("utf-16", "surrogatepass"), "not valid UTF-16"),
        ("--help\udc00\udc00".encode("utf-16", "surrogatepass"), "not valid UTF-16"),
        ("--help".encode("utf-32"), "zero byte"),
        ("# a\r\n\r--output=@é.npy".encode("cp1252"), "line 3 has the byte 0xE9"),
    ],
)
def test_bad_flagfile_is_refused(plumb, content, word):
    (plumb.folder / "f").write_bytes(content)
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
        ("--iree-llvmcpu-target-cpu= --iree-llvmcpu-target-cpu-features=", ""),
        (
            "--iree-llvmcpu-target-triple=aarch64-linux-gnu --iree-llvmcpu-target-cpu=neoverse-n1 "
            "--iree-llvmcpu-target-cpu-features=-dotprod --input-shape=x=4",
            "--triple=aarch64-linux-gnu --cpu=neoverse-n1 --cpu-features=-dotprod "
            "--input-shape=x=4",
        ),
        (
            "--iree-hal-target-device=vulkan --iree-vulkan-target=vp_android_baseline_2022",
            "--target=vulkan --vulkan-features=baseline",
        ),
        (
            "--iree-hal-target-device=cuda --iree-cuda-target=a100 "
            "--iree-cuda-target-features=+ptx76",
            "--target=cuda",
        ),
        ("--target=cuda --iree-cuda-target=rtx4090", "--target=cuda --cuda-arch=sm_89"),
        ("--target=cuda --iree-cuda-target=turing", "--target=cuda --cuda-arch=sm_75"),
        (
            "--iree-hal-target-device=vulkan --iree-vulkan-dispatch-abi=bda "
            "--iree-vulkan-target-features=spirv:v1.3,cap:Shader",
            "--target=vulkan",
        ),
        (
            "--iree-hal-target-device=metal --iree-metal-target-platform=ios "
            "--iree-metal-compile-to-metallib=false",
            "--target=metal",
        ),
        ("--iree-flow-demote-i64-to-i32 --iree-mhlo-demote-i64-to-i32=false", "--demote-i64"),
    ],
)
def test_iree_compile_flags_give_the_same_module(plumb, theirs, ours):
    model = plumb.save(parse(NEGATE))
    cpu = "--target=cpu"
    first = plumb.compile(model, cpu, *theirs.split())
    second = plumb.compile(model, cpu, flagfile(plumb, ours.split()))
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
    plumb.refuses_model(parse(NEGATE), flag, "cannot be honoured", flags=[flagfile(plumb, [flag])])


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


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cpu=x86-64-v3,z80", ["'z80'"]),
        ("--cpu=x86-64-v2 --triple=x86_64-linux-gnu --cpu-features=+avx2,-sse2", ["sse2"]),
        ("--triple=wasm32 --emit=object", ["WebAssembly", "plumb.js"]),
        ("--triple=wasm32 --target=cpu,vulkan", ["only on the CPU"]),
        ("--triple=wasm32 --external-weights=w.safetensors", ["all its weights"]),
        ("--triple=arm-none-eabi --cpu=cortex-m4", ["thumbv7em-none-eabihf"]),
        ("--triple=armv7 --cpu=arm1176jzf-s", ["arm1176jzf-s cannot run"]),
        ("--triple=riscv64 --cpu=sifive-s21", ["feature d", "sifive-s21"]),
        ("--triple=armv7-pc-windows-msvc --emit=object", ["Windows", "aarch64"]),
        ("--triple=s390x-linux-gnu", ["s390x"]),
        ("--target=cpu,cuda --cuda-arch=sm_9999999999999999999999", ["--cuda-arch"]),
        ("--target=vulkan --vulkan-features=all", ["'all'", "baseline"]),
        ("--precision=f8", ["'f8'", "bf16"]),
        ("--precision=f16", ["--precision=f16", "for a CPU are: strict, bf16"]),
        (
            "--precision=tf32 --target=cpu,vulkan",
            ["CPU are: strict, bf16", "Vulkan are: strict, f16"],
        ),
        ("--precision=bf16 --target=metal", ["--precision=bf16", "Metal are: strict"]),
        ("--cuda-arch=sm_90", ["--cuda-arch=sm_90 does nothing", "add cuda"]),
        ("--target=metal --vulkan-features=baseline", ["--vulkan-features", "add vulkan"]),
        ("--target=cuda --triple=x86_64 --cpu=x86-64-v3", ["--cpu=x86-64-v3", "add cpu"]),
        ("--target=cuda --triple=x86_64 --cpu-features=+avx2", ["--cpu-features", "add cpu"]),
        ("--dim=n=99999999999999999999", ["--dim", "2^40"]),
        ("--input-shape=x=2x3", ["rank 1"]),
        ("--input-shape=x=2 --dim=n=3", ["already 2"]),
        ("--emit=object --triple=x86_64-pc-windows-msvc --name=a-b", ["--name", "'a-b'"]),
        ("--emit=standalone --triple=arm64-apple-macos --input-shape=x=2 --target=cuda", ["cpu"]),
    ],
)
def test_bad_compile_flags_are_named(plumb, flags, words):
    source, given = plumb.save(parse(NEGATE)), flagfile(plumb, flags.split())
    assert_refusal(plumb.call("compile", source, given, "-o", "m.o"), *words)


@pytest.mark.parametrize(
    "flags",
    [
        "--target=cpu,cuda --precision=f16",
        "--target=vulkan,cpu --precision=bf16",
        "--target=metal --precision=strict --cpu=host --cuda-arch=sm_80 --vulkan-features=default",
    ],
)
def test_a_flag_may_serve_only_some_targets_or_state_a_default(plumb, flags):
    assert plumb.compile(parse(NEGATE), *flags.split()).stat().st_size


def test_diagnose_takes_the_target_from_the_module(plumb):
    source = plumb.save(parse(NEGATE))
    module = plumb.compile(source, "--target=cuda", "--precision=f16")
    flags = f"--module={module}", "--precision=f16", "--input=2xf32=1 2"
    assert "match" in plumb.succeed("diagnose", source, *flags)
