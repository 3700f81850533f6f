"""--emit=object and --emit=standalone, linked into programs for this machine."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx_cases import model_of

from helpers import assert_close, assert_refusal, onnx_runtime, parse, random_floats
from large import GRAPHS, Graph
from layers import control_flow, network
from programs import (
    HOST,
    emit,
    joined,
    link_kernels,
    link_standalone,
    run_linked,
    run_raw,
    run_standalone,
    split,
)

NEGATION = parse("g (float[4] x) => (float[4] y) { y = Neg(x) }")
SQUARE = parse("g (float[4] x) => (float[4] y) { y = Mul(x, x) }")


def llvm(tool, *arguments):
    path = shutil.which(tool, path=os.environ.get("PLUMB_LLVM_TOOLS")) or f"{tool}-22"
    return subprocess.check_output([path, *arguments], text=True)


def test_linked_kernels_run_with_no_executable_mapping(plumb):
    model, inputs = network("n")
    expected = onnx_runtime(model, inputs)
    kernels = emit(plumb, model, "object")
    assert_close(run_linked(plumb, HOST, kernels, inputs, expected), expected)
    dump = json.loads(plumb.succeed("dump-module", kernels.with_suffix(".plumb"), "--json"))
    assert {(v["code_bytes"], v["linked_symbol"]) for v in dump["variants"]} == {
        (0, "model_kernels")
    }


def test_variants_that_share_an_image_are_linked_once(plumb):
    """The weights suit the fast inner product, so Zen has a variant of its own."""
    graph = "g (float[48,192] x) => (float[48,192] y) { y = MatMul(x, w) }"
    model, inputs = parse(graph, {"w": random_floats(192, 192) / 16}), [random_floats(48, 192)]
    expected = onnx_runtime(model, inputs)
    kernels = emit(plumb, model, "object")
    assert_close(run_linked(plumb, HOST, kernels, inputs, expected), expected)
    dump = json.loads(plumb.succeed("dump-module", plumb.compile(model), "--json"))
    images = {v["name"].removesuffix("+zen"): v["code_bytes"] for v in dump["variants"]}
    assert kernels.stat().st_size < sum(images.values()) + min(images.values())


def test_an_ordinary_module_does_map_its_code(plumb):
    program = link_kernels(plumb, HOST, None)
    done = run_raw(plumb, HOST, program, plumb.compile(NEGATION), [random_floats(4)])
    assert int(done.stderr.split()[0]) > 0


def test_kernels_and_module_must_belong_together(plumb):
    ours, other = (emit(plumb, model, "object") for model in (NEGATION, SQUARE))
    program = link_kernels(plumb, HOST, ours)
    for module, words in [
        (other.with_suffix(".plumb"), b"the kernels are not the module's"),
        (plumb.compile(NEGATION), b"the module holds its own code"),
    ]:
        done = run_raw(plumb, HOST, program, module, [random_floats(4)])
        assert done.returncode == 2 and words in done.stderr
    plumb.refuses_inputs(ours.with_suffix(".plumb"), [random_floats(4)], "no code", "model_kernels")


def test_a_gpu_keeps_its_code_in_the_module(plumb):
    module = emit(plumb, NEGATION, "object", "--target=cuda,cpu").with_suffix(".plumb")
    variants = json.loads(plumb.succeed("dump-module", module, "--json"))["variants"]
    assert {(v["target"], v["code_bytes"] > 0) for v in variants} == {
        ("cuda", True),
        ("cpu", False),
    }


@pytest.mark.parametrize(
    ("triple", "file_format", "symbol"),
    [
        ("x86_64-linux-gnu", "elf64-x86-64", "model"),
        ("aarch64", "elf64-littleaarch64", "model"),
        ("x86_64-pc-windows-msvc", "COFF-x86-64", "model"),
        ("aarch64-w64-mingw32", "COFF-ARM64", "model"),
        ("x86_64-apple-darwin", "Mach-O 64-bit x86-64", "_model"),
        ("arm64-apple-ios17-simulator", "Mach-O arm64", "_model"),
    ],
)
def test_the_triple_decides_the_format(plumb, triple, file_format, symbol):
    for form, suffix in [("object", "kernels"), ("standalone", "run")]:
        path = emit(plumb, NEGATION, form, f"--triple={triple}")
        assert f"Format: {file_format}\n" in llvm("llvm-readobj", path)
        assert llvm("llvm-nm", "--extern-only", "-j", path).split() == [f"{symbol}_{suffix}"]


def test_names_and_companions_follow_the_output(plumb):
    for form, companion, symbol in [("object", "plumb", "kernels"), ("standalone", "h", "run")]:
        plumb.succeed("compile", plumb.save(NEGATION), f"--emit={form}", "-o", "3d-net.v2.o")
        assert (plumb.folder / f"3d-net.v2.{companion}").exists()
        assert f"model_3d_net_v2_{symbol}" in llvm("llvm-nm", plumb.folder / "3d-net.v2.o")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--emit=object", "two files"),
        ("--emit=standalone -o /dev/null", "two files"),
        ("--emit=object -o a.plumb", "beside the object"),
        ("--emit=object -o a.o --name=a-b", "C identifier"),
        ("--emit=object -o a.o --target=cuda", "needs cpu"),
        ("--emit=standalone -o a.o --target=cpu,cuda", "--target=cpu"),
        ("--emit=standalone -o a.o --triple=x86_64 --cpu=x86-64-v2,x86-64-v3", "one processor"),
    ],
)
def test_flags_that_cannot_work_are_refused(plumb, flags, words):
    source = plumb.save(NEGATION)
    assert_refusal(plumb.call("compile", source, *flags.split()), words)
    assert list(plumb.folder.iterdir()) == [source]


@pytest.mark.parametrize("flags", [[], ["--cpu=host"]])
def test_standalone_needs_nothing(plumb, flags):
    model, inputs = network()
    expected = onnx_runtime(model, inputs)
    path = emit(plumb, model, "standalone", *flags)
    assert llvm("llvm-nm", "--undefined-only", path) == ""
    assert not re.search(r"\.t?(data|bss)", llvm("llvm-size", "-A", path))
    assert_close(run_standalone(plumb, HOST, path, inputs, expected), expected)


@pytest.mark.parametrize("shape", ["products", "branches"])
def test_standalone_takes_a_long_program(plumb, shape):
    graph = Graph()
    model = graph.model(GRAPHS[shape](graph, 900))
    expected = onnx_runtime(model, graph.inputs)
    path = emit(plumb, model, "standalone", "--cpu=host")
    assert llvm("llvm-nm", "--undefined-only", path) == ""
    assert_close(run_standalone(plumb, HOST, path, graph.inputs, expected), expected, atol=1e-3)


def test_standalone_control_flow_may_depend_on_data(plumb):
    model, _ = control_flow()
    program = link_standalone(plumb, HOST, emit(plumb, model, "standalone"), 3, 3)
    for trips, go in [(7, True), (0, True), (2, False)]:
        inputs = control_flow(trips, go)[1]
        expected = onnx_runtime(model, inputs)
        done = HOST.call(plumb, program, input=joined(inputs), check=True)
        assert_close(split(done.stdout, expected), expected)


def test_standalone_calculates_with_sizes_from_data(plumb):
    lines = """
        _some = Slice(x, #[4], end, #[0], #[3])  _trips = Size(_some)
        y = Loop(_trips, #bool:True, x)
          <body = b (int64 i, bool c, float[12] v) => (bool more, float[12] w) {
            w = Add(v, x)  more = Identity(c) }>
    """
    x = random_floats(12)
    model = model_of(lines, {"x": x, "end": np.array([0])})
    program = link_standalone(plumb, HOST, emit(plumb, model, "standalone"), 2, 1)
    for end in (-20, -3, 0, 3, 4, 5, 7, 8, 99):
        done = HOST.call(plumb, program, input=joined([x, np.array([end])]), check=True)
        assert_close(split(done.stdout, [x]), [x * np.float32(1 + len(x[4:end:3]))])


def test_standalone_says_which_condition_failed(plumb):
    inputs = {"x": random_floats(3), "ratio": np.array(1.5, np.float32), "mode": np.array(True)}
    path = emit(plumb, model_of("y = Dropout(x, ratio, mode)", inputs), "standalone")
    done = HOST.call(plumb, link_standalone(plumb, HOST, path, 3, 1), input=joined(inputs.values()))
    status = int(done.stderr.split()[0])
    (sentence,) = re.findall(
        f"define MODEL_FAILURE_{status} .*", path.with_suffix(".h").read_text()
    )
    assert "training mode" in sentence


def test_standalone_has_every_function_and_holds_equal_weights_once(plumb):
    values = ", ".join(f"{i}.0" for i in range(1000))
    text = "".join(
        f"""func.func @{op}(%x: tensor<1000xf32>) -> tensor<1000xf32> {{
          %w = stablehlo.constant dense<[{values}]> : tensor<1000xf32>
          %y = stablehlo.{op} %x, %w : tensor<1000xf32>
          return %y : tensor<1000xf32> }}\n"""
        for op in ("add", "multiply")
    )
    path = emit(plumb, text, "standalone")
    assert '#define MODEL_1_FUNCTION "multiply"' in path.with_suffix(".h").read_text()
    assert path.read_bytes().count(np.arange(1000, dtype=np.float32).tobytes()) == 1
    source = plumb.new_path(".c")
    source.write_text(
        f'#include "{path.with_suffix(".h")}"\n'
        "char arena[MODEL_ARENA_SIZE + MODEL_1_ARENA_SIZE]; float x[1000], y[1000], z[1000];\n"
        "int main(void) { x[7] = 2; model_run(arena, x, y); model_1_run(arena, y, z);\n"
        "  return (int)z[7]; }\n"
    )
    assert HOST.call(plumb, HOST.link(plumb, source, path)).returncode == (2 + 7) * 7


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("g (float[n] x) => (float[n] y) { y = Neg(x) }", ["input 'x'", "'n'", "--dim"]),
        ("g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }", ["result 'y'"]),
        (
            "g (float[4] x) => (int64 y) { at = NonZero(x)  y = ReduceSum<keepdims = 0>(at) }",
            ["known only at run time", "node"],
        ),
    ],
)
def test_standalone_refuses_sizes_that_vary(plumb, graph, words):
    plumb.refuses_model(parse(graph), "static shapes", *words, flags=["--emit=standalone"])


def test_a_models_names_stay_text_in_the_header(plumb):
    name = 'a "b"\\\n*/ ??/ #error é1 %s'
    x = np.zeros(2, np.float32)
    model = model_of("y = Neg(x)", {"x": x})
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.name = name
    onnx.checker.check_model(model)
    path = emit(plumb, model, "standalone")
    source = plumb.new_path(".c")
    source.write_text(
        f'#include "{path.with_suffix(".h")}"\n#include <stdio.h>\n'
        "int main(void) { float x[2] = {0}, y[2]; char arena[MODEL_ARENA_SIZE];\n"
        "  return fputs(MODEL_INPUT_0_NAME, stdout) < 0 || model_run(arena, x, y); }\n"
    )
    for language in (["-xc", "-std=c99"], ["-xc++", "-std=c++11"]):
        program = HOST.link(plumb, *language, "-pedantic", source, "-xnone", path)
        assert HOST.call(plumb, program, check=True).stdout == name.encode()


def test_standalone_names_the_node_and_the_value_that_is_invalid(plumb):
    inputs = {"table": random_floats(4, 3), "ids": np.array([1, -250000])}
    model = model_of("y = Gather(table, ids)", inputs)
    model.graph.node[0].name = "a{}"
    program = link_standalone(plumb, HOST, emit(plumb, model, "standalone"), 2, 1)
    done = HOST.call(plumb, program, input=joined(inputs.values()))
    assert done.stderr == b"1 node 'a{}' (Gather): an index is -250000, but must be from -4 to 3\n"
    HOST.call(plumb, program, input=joined([inputs["table"], np.array([3, -4])]), check=True)


def test_standalone_draws_afresh_unless_it_is_seeded(plumb):
    x = random_floats(8)
    model = model_of("y = RandomUniformLike(x)", {"x": x})
    path = emit(plumb, model, "standalone")
    fresh = link_standalone(plumb, HOST, path, 1, 1)
    assert (
        len({HOST.call(plumb, fresh, input=joined([x]), check=True).stdout for _ in range(3)}) == 3
    )
    seeded = link_standalone(plumb, HOST, path, 1, 1, "-DSEED=5")
    (expected,) = plumb.run(plumb.compile(model), [x], "--seed=5")
    assert HOST.call(plumb, seeded, input=joined([x]), check=True).stdout == expected.tobytes()
