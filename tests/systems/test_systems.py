"""The runtime's other builds, which `scripts/test systems` and `scripts/test wine` make first."""

import importlib
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from state_models import CACHES, DECODER

from helpers import ROOT, assert_close, load, onnx_runtime, parse, random_floats
from kept import calls_of, modules_for, name_of
from layers import control_flow, network
from programs import (
    ARM,
    CORTEX_A7,
    RVV128,
    WINDOWS,
    emit,
    link_kernels,
    link_standalone,
    run_linked,
    run_standalone,
)

BUILD = ROOT / "build"
SYSTEMS = pytest.mark.parametrize(
    "system", [ARM, CORTEX_A7, RVV128, WINDOWS], ids=["aarch64", "armv7", "riscv64", "wine"]
)


def output_of(*command):
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(("build", "kilobytes"), [("small-cpu", 66), ("small", 112)])
def test_size(build, kilobytes):
    text = int(
        output_of("size", BUILD / build / "lib/libplumb-runtime.so").splitlines()[1].split()[0]
    )
    print(f"{build}: {text} bytes")
    assert text <= kilobytes * 1024


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_threads_do_not_race(plumb, target):
    """Not Vulkan: ThreadSanitizer misjudges lavapipe and the validation layer, built without it."""
    graph = "g (float[n,24] x) => (float[n,20] y) { a = MatMul (x, w)  y = Softmax (a) }"
    model = network("n")[0] if target == "cpu" else parse(graph, {"w": random_floats(24, 20)})
    module = plumb.compile(model, f"--target={target}", "--cpu=host")
    # ThreadSanitizer needs the address layout that it knows.
    checks = [BUILD / "thread/bin/plumb-promises", module, "threads", "pool", "failures"]
    subprocess.run(["setarch", "-R", *checks], check=True, timeout=300)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_threads_with_their_own_states_do_not_race(plumb, target):
    module = plumb.compile(DECODER, f"--target={target}", "--cpu=host", f"--state={CACHES}")
    checks = [BUILD / "thread/bin/plumb-state-promises", module, "threads"]
    subprocess.run(["setarch", "-R", *checks], check=True, timeout=300)


@pytest.mark.parametrize(
    ("system", "module"),
    [
        pytest.param(system, module, id=name_of(module))
        for name, system in [("aarch64", ARM), ("armv7", CORTEX_A7), ("riscv64", RVV128)]
        for module in modules_for(name)
    ],
)
def test_kept_modules_run_under_qemu(plumb, system, module):
    for function, inputs, expected in calls_of(module):
        results = system.run(plumb, module, inputs, f"--function={function}", results=len(expected))
        assert_close(results, expected)


def test_windows_needs_only_its_own_libraries_and_exports_only_the_header():
    header = (ROOT / "runtime/include/plumb/runtime.h").read_text()
    declared = set(re.findall(r"^PLUMB_API [^(]*\b(\w+)\(", header, re.MULTILINE))
    for name, exports in [("libplumb-runtime.dll", declared), ("plumb-run-module.exe", set())]:
        facts = output_of("x86_64-w64-mingw32-objdump", "-p", WINDOWS.build / "bin" / name)
        assert set(re.findall(r"DLL Name: (\S+)", facts)) == {"KERNEL32.dll", "msvcrt.dll"}
        assert set(re.findall(r"^\t\[ *\d+\] (\w+)$", facts, re.MULTILINE)) == exports


@pytest.mark.parametrize("name", ["lib/libplumb-runtime.dylib", "bin/plumb-run-module"])
def test_macos_needs_only_system_libraries_and_is_signed(name):
    facts = output_of(
        "llvm-objdump-22", "--macho", "--private-headers", "--syms", BUILD / "aarch64-macos" / name
    )
    libraries = re.findall(r"LC_LOAD_DYLIB\n.*\n +name (\S+)", facts)
    assert set(libraries) == {"/usr/lib/libSystem.B.dylib"}
    for needed in (
        "ARM64",
        "LC_CODE_SIGNATURE",
        "_plumb_metal_driver",
        "_pthread_jit_write_protect",
    ):
        assert needed in facts


@pytest.mark.parametrize(
    ("triple", "headers", "platform", "called", "forbidden"),
    [
        (
            "arm64-apple-ios15",
            "darwin",
            "posix",
            "_sysctlbyname",
            ["_mprotect", "_getentropy", "_pthread_jit_write_protect_np"],
        ),
        (
            "aarch64-w64-mingw32",
            "windows",
            "windows",
            "IsProcessorFeaturePresent",
            ["getauxval"],
        ),
    ],
    ids=["ios", "windows-on-arm"],
)
def test_the_runtime_compiles_for(tmp_path, triple, headers, platform, called, forbidden):
    """There are no libraries to link with. The headers are those of the package ziglang."""
    ziglang = Path(importlib.import_module("ziglang").__path__[0])
    for name in "vulkan", "vk_video":
        (tmp_path / name).symlink_to(Path("/usr/include", name))
    runtime = ROOT / "runtime"
    patterns = "*/*.c", "devices/*/*.c", f"platform/{platform}/*.c"
    sources = [path for pattern in patterns for path in runtime.glob(pattern)]
    flags = [f"--target={triple}", "-std=gnu17", "-nostdlibinc", "-idirafter", tmp_path]
    flags += ["-idirafter", ziglang / f"lib/libc/include/any-{headers}-any"]
    flags += [f"-I{runtime}", f"-I{runtime}/include", '-DPLUMB_VERSION=""', "-D_GNU_SOURCE"]
    flags += [f"-DPLUMB_WITH_{part}" for part in ("CUDA", "VULKAN", "METAL", "PARAMETERS")]
    flags += ["-Wall", "-Wextra", "-Wshadow", "-Wno-missing-field-initializers", "-Werror"]
    objects = [tmp_path / f"{i}.o" for i in range(len(sources))]
    for source, path in zip(sources, objects, strict=True):
        subprocess.run(["clang-22", *flags, "-c", source, "-o", path], check=True)
    imports = set(output_of("llvm-nm-22", "--undefined-only", "-j", *objects).split())
    assert called in imports
    assert not imports & set(forbidden)


def test_objects_link_for_windows(plumb):
    model = parse("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    kernels = link_kernels(plumb, WINDOWS, emit(plumb, model, "object", *WINDOWS.flags))
    whole = link_standalone(plumb, WINDOWS, emit(plumb, model, "standalone", *WINDOWS.flags), 1, 1)
    assert kernels.read_bytes()[:2] == whole.read_bytes()[:2] == b"MZ"


@SYSTEMS
def test_run_module_takes_any_path_and_any_number_of_threads(plumb, system):
    model, (x,) = network("n")
    folder = plumb.folder / "é 漢😀"
    folder.mkdir()
    plumb.compile(model, *system.flags).rename(folder / "ü.plumb")
    np.savez(folder / "ж.npz", x=x)
    flags = [f"--module={folder.name}/ü.plumb", f"--input=@{folder.name}/ж.npz"]
    results = []
    for threads in (1, 3):
        output = f"--output=@{folder.name}/ŷ.npy"
        system.run_module(plumb, *flags, output, f"--threads={threads}", check=True)
        results.append(load(folder / "ŷ.npy"))
    assert_close(results[:1], onnx_runtime(model, [x]))
    assert results[0].tobytes() == results[1].tobytes()
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_flag_file_in_utf16_under_wine(plumb, encoding):
    module = plumb.compile(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), *WINDOWS.flags)
    text = f"\ufeff--module={module.name}\r\n--input=2xf32=1,2\r\n--output=@é漢😀.npy"
    (plumb.folder / "flags").write_bytes(text.encode(encoding))
    WINDOWS.run_module(plumb, "--flagfile=flags", check=True)
    assert load(plumb.folder / "é漢😀.npy").tolist() == [-1, -2]
    (plumb.folder / "flags").write_bytes((text + "\ud800").encode(encoding, "surrogatepass"))
    assert b"not valid UTF-16" in WINDOWS.run_module(plumb, "--flagfile=flags").stderr


@SYSTEMS
def test_a_module_of_many_chunks_is_read_or_mapped_and_verified(plumb, system):
    graph = "g (int64[3] i) => (float[3, 1024] y) { y = Gather(w, i) }"
    table, rows = random_floats(2500, 1024), np.int64([0, 1234, 2499])
    module = plumb.compile(parse(graph, {"w": table}), *system.flags)
    flags = [f"--module={module.name}", *plumb.input_flags([rows]), "--output=@y.npy"]
    for mode in "preload", "mmap":
        system.run_module(plumb, *flags, f"--module_mode={mode}", "--threads=3", check=True)
        assert_close([load(plumb.folder / "y.npy")], [table[rows]], rtol=0, atol=0)
    module.write_bytes(module.read_bytes()[:-4] + bytes(4))
    assert b"checksum of its weights" in system.run_module(plumb, *flags).stderr


@SYSTEMS
def test_random_operators_differ_between_runs_unless_seeded(plumb, system):
    graph = "g () => (float[64] y) { y = RandomUniform <shape = [64]> () }"
    module = plumb.compile(parse(graph), *system.flags)

    def draw(*flags):
        system.run_module(plumb, f"--module={module.name}", "--output=@y.npy", *flags, check=True)
        return load(plumb.folder / "y.npy").tobytes()

    assert draw() != draw()
    assert draw("--seed=7") == draw("--seed=7")


@SYSTEMS
def test_bytes_pass_through_the_standard_streams(plumb, system):
    module = plumb.compile(
        parse("g (uint8[256] x) => (uint8[256] y) { y = Abs(x) }"), *system.flags
    )
    flags = [f"--module={module.name}", "--input=256xi8=@-", "--output=@-"]
    done = system.run_module(plumb, *flags, input=bytes(range(256)), check=True)
    assert done.stdout == bytes(range(256))


@SYSTEMS
def test_a_file_that_is_no_module_is_named(plumb, system):
    (plumb.folder / "é").mkdir()
    (plumb.folder / "è").touch()
    for name, cause in [("ü", "cannot read ü: "), ("é", "é: it is a folder"), ("è", "è is empty")]:
        done = system.run_module(plumb, f"--module={name}")
        assert done.returncode == 2 and cause in done.stderr.decode()


@SYSTEMS
def test_linked_kernels(plumb, system):
    model, inputs = network("n")
    expected = onnx_runtime(model, inputs)
    kernels = emit(plumb, model, "object", *system.flags)
    assert_close(run_linked(plumb, system, kernels, inputs, expected), expected)


@SYSTEMS
@pytest.mark.parametrize("case", [network, control_flow])
def test_standalone(plumb, system, case):
    model, inputs = case()
    expected = onnx_runtime(model, inputs)
    path = emit(plumb, model, "standalone", *system.flags)
    assert_close(run_standalone(plumb, system, path, inputs, expected), expected)
