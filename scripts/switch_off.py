#!/usr/bin/env python3
"""Shows that the tests in tests/ir notice when a pass or a specialised emitter is switched off.

A pass is switched off by --disable-pass, once in plumb-opt and once in plumb-compile's pipeline,
and a test in its own folder must fail each time. An emitter is switched off in a scratch copy of
its source, which is linked with the rest of the build. Nothing in the checkout changes.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
TESTS = ROOT / "tests/ir"


class Mutation(NamedTuple):
    """Rewrites each match of a pattern, in the one source file below `folder` that has any."""

    folder: str
    pattern: str
    replacement: str


def returning(folder: str, function: str, value: str = "") -> Mutation:
    """The function returns at once."""
    return Mutation(folder, rf"(?m)^\w[^(\n]*\b{function}\([^;{{]*\{{", rf"\g<0> return {value};")


def without_microkernel(intrinsic: str) -> Mutation:
    """No processor has the feature that the rows of this instruction ask for."""
    return Mutation(CPU, rf'(?m)"[\w.]+"(?=,.*"llvm\.[\w.]*{intrinsic})', '"none"')


CPU, GPU = "compiler/codegen/cpu", "compiler/codegen/gpu"

# Each is noticed by a test in the folder of tests/ir/emitters that its name begins with. Where
# there is a general emitter to fall back on, the mutation does that, so results stay right.
EMITTERS = {
    "cpu/matmul": returning(CPU, "plumb_emit_matmul"),
    "cpu/matmul-vnni": without_microkernel("vpdpbusd"),
    "cpu/matmul-pmaddwd": without_microkernel("pmadd"),
    "cpu/matmul-sdot": without_microkernel("sdot"),
    "cpu/matmul-smlad": Mutation(CPU, r'"dsp"(?=,.*emit_smlad)', '"none"'),
    "cpu/matmul-bf16": without_microkernel("dpbf16ps"),
    "cpu/matmul-smmla": without_microkernel("smmla"),
    "cpu/matmul-bfmmla": without_microkernel("bfmmla"),
    "cpu/matmul-fast-product": returning(CPU, "plumb_emit_fast_product"),
    "cpu/scaled-blocks": returning(CPU, "plumb_emit_scale_blocks"),
    "cpu/scaled-blocks-tile": returning(CPU, "emit_int16_period"),
    "cpu/scaled-attention": returning(CPU, "plumb_multiply_int16_tile"),
    "cpu/matmul-saturation": returning(CPU, "plumb_split_panel"),
    "cpu/scatter-run": returning(CPU, "counts_up", "false"),
    "cpu/strided-windows": returning(CPU, "has_only_even_lanes", "false"),
    "cpu/long-body": Mutation(CPU, "has_many \\? LONG", "has_many && 0 ? LONG"),
    "cpu/balance": returning(CPU, "plumb_emit_balance"),
    "cpu/matmul-dequantize": returning(CPU, "dequantize_block"),
    "cpu/matmul-blocks": returning(CPU, "emit_gemm"),
    "cpu/quantize": returning(CPU, "quantize_block"),
    "cpu/matmul-register-epilogue": returning(CPU, "plumb_suits_register_epilogue", "false"),
    "cpu/matmul-prefetch": returning(CPU, "plumb_prefetch_in_k_loop"),
    "cpu/transpose": returning(CPU, "plumb_emit_transposing_map", "false"),
    "cpu/transpose-dynamic": returning(CPU, "transpose_through_scratch", "false"),
    "cpu/matmul-transposed": returning(CPU, "plumb_suits_transposed_epilogue", "false"),
    "cpu/interleave": returning(CPU, "plumb_emit_interleaving_map", "false"),
    "cpu/resample": returning(CPU, "plumb_emit_resampling_map", "false"),
    "cpu/short-stride": returning(CPU, "short_stride", "0"),
    "cpu/broadcast": Mutation(
        CPU, r"if \(lanes\.stride && plumb_is_unit_or_zero", "if (0 && plumb_is_unit_or_zero"
    ),
    "cpu/column-reduction": returning(CPU, "plumb_emit_column_reduction", "false"),
    "cpu/lookup-table": returning(CPU, "look_up_small_table", "(MlirValue){0}"),
    "cpu/depthwise": returning(CPU, "choose_neighbours", "1"),
    "cpu/row-reduction": returning(CPU, "emit_rows"),
    "cpu/softmax-reuse": returning(CPU, "choose_cached_step", "-1"),
    "cpu/topk": Mutation(CPU, r"if \(kept == length", "if (true"),
    "cpu/fft": returning(CPU, "move_squares", "plumb_code_index(m->t->c, 0)"),
    "cpu/scan": returning(CPU, "neighbouring_rows", "-1"),
    "cpu/scatter": returning(CPU, "may_be_adjacent", "false"),
    "cpu/winograd-transform": returning(CPU, "plumb_emit_transform"),
    "cpu/winograd-direct": returning(CPU, "plumb_convolve_flagged_pixels"),
    "cpu/attention-prefill": returning(CPU, "plumb_emit_prefill"),
    "cpu/attention-decode": returning(CPU, "plumb_emit_decode"),
    "cpu/attention-stages": returning(CPU, "plumb_emit_staged_attention"),
    "cpu/staged-rows": returning(CPU, "plumb_emit_staged_rows"),
    "gpu/staged-rows": returning(GPU, "plumb_gpu_emit_staged_rows"),
    "gpu/attention-flash": returning(GPU, "plumb_gpu_emit_flash_attention"),
    "gpu/attention-mma": returning(GPU, "plumb_gpu_attend_on_tensor_cores", "false"),
    "gpu/attention-shared-keys": returning(GPU, "warps_share_keys", "false"),
    "gpu/attention-vector-copy": Mutation(GPU, r"p\.converts = [^;]+;", "p.converts = true;"),
    "gpu/attention-stages": returning(GPU, "plumb_gpu_emit_staged_attention"),
    "gpu/fft": returning(GPU, "plumb_gpu_emit_fft"),
    "gpu/matmul": returning(GPU, "plumb_gpu_emit_matmul"),
    "gpu/matmul-dequantize": returning(GPU, "plumb_gpu_dequantize", "registers[0]"),
    "gpu/matmul-mma": returning(GPU, "plumb_gpu_has_mma", "false"),
    "gpu/matmul-cooperative": returning(GPU, "matrix_size", "k->thread"),
    "gpu/matmul-dot": returning(GPU, "multiplies_words", "false"),
    "gpu/matmul-async-copy": Mutation(GPU, r"is_async = [^;]+;", "is_async = false;"),
    "gpu/matmul-prefetch": returning(GPU, "plumb_gpu_prefetch_weights"),
    "gpu/reduction": returning(GPU, "plumb_gpu_emit_reduce"),
    "gpu/reduction-in-registers": Mutation(GPU, r"\b(r\.\w+) = \(int\)\w+;", r"\1 = 0;"),
    "gpu/vector-access": returning(GPU, "plumb_gpu_vector_width", "1"),
}

# So that the passes which no compilation can do without are tried too.
ANY_PASS_MAY_GO = Mutation("compiler/passes", r"if \(pass->is_required\)", "if (false)")


def output_of(*command: str | Path, folder: Path = ROOT) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def mutate(mutation: Mutation) -> tuple[Path, str]:
    """The file that the mutation applies to, and its new text."""
    found = []
    for source in (ROOT / mutation.folder).rglob("*.c"):
        text, count = re.subn(mutation.pattern, mutation.replacement, source.read_text())
        if count:
            found.append((source, text))
    if len(found) != 1:
        raise LookupError(f"{len(found)} files in {mutation.folder} match {mutation.pattern}")
    return found[0]


def link_mutant(build: Path, mutation: Mutation, tools: list[str], folder: Path) -> None:
    """The mutated object comes before the libraries, so the linker never takes the original."""
    source, text = mutate(mutation)
    (folder / "mutant.c").write_text(text)
    commands = json.loads((build / "compile_commands.json").read_text())
    entry = next(entry for entry in commands if Path(entry["file"]) == source)
    words = shlex.split(entry["command"])
    compiler = words[: words.index("-o")]
    files = "-c", folder / "mutant.c", "-o", folder / "mutant.o"
    output_of(*compiler, "-O0", "-w", *files, folder=Path(entry["directory"]))
    for tool in tools:
        line = output_of("ninja", "-t", "commands", "-s", f"bin/{tool}", folder=build).split("&&")[
            1
        ]
        words = [word for word in shlex.split(line) if "dependency-file" not in word]
        at = words.index("-o")
        words[at + 1 : at + 2] = str(folder / tool), str(folder / "mutant.o")
        output_of(*words, folder=build)


def failing_tests(build: Path, tests: str, tools: Path) -> Iterator[Path]:
    """Runs the tests of one folder, with `tools` in the place of the build's own."""
    cache = (build / "CMakeCache.txt").read_text()
    llvm = re.findall(r"(?m)^PLUMB_LLVM_TOOLS:INTERNAL=(.*)", cache)
    path = [str(tools), str(build / "bin"), *llvm, os.environ["PATH"]]
    environment = os.environ | {"PATH": os.pathsep.join(path)}
    for test in sorted((TESTS / tests).glob("*")):
        if subprocess.run([TESTS / "run", test], env=environment, capture_output=True).returncode:
            yield test.relative_to(TESTS)


class Trial(NamedTuple):
    what: str
    tests: str  # A folder of tests/ir.
    tools: Path


def trials(build: Path, wanted: re.Pattern[str], scratch: Path) -> Iterator[Trial]:
    tools = ["plumb-opt", "plumb-compile"]
    listing = output_of(build / "bin/plumb-opt", "--list-passes")
    link_mutant(build, ANY_PASS_MAY_GO, tools, scratch)
    for name in filter(wanted.search, re.findall(r"(?m)^\S+", listing)):
        for tool in tools:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                wrapper = Path(folder, tool)
                command = shlex.join([str(scratch / tool), f"--disable-pass={name}"])
                wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
                wrapper.chmod(0o755)
                yield Trial(f"{name} in {tool}", name, Path(folder))
    for name in filter(wanted.search, EMITTERS):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            link_mutant(build, EMITTERS[name], ["plumb-compile"], Path(folder))
            yield Trial(name, f"emitters/{name.split('/')[0]}", Path(folder))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the names to try")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a Ninja build folder")
    options = parser.parse_args()
    build = options.build.resolve()
    output_of("ninja", "plumb-opt", "plumb-compile", folder=build)
    sound: set[str] = set()
    unnoticed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for trial in trials(build, re.compile(options.only), Path(scratch)):
            # The control is the tools that were relinked in scratch, with nothing switched off.
            if trial.tests not in sound:
                for test in failing_tests(build, trial.tests, Path(scratch)):
                    sys.exit(f"{test} fails with nothing switched off")
                sound.add(trial.tests)
            failure = next(failing_tests(build, trial.tests, trial.tools), None)
            unnoticed += failure is None
            print(f"{trial.what:45} {f'fails {failure}' if failure else 'UNNOTICED'}", flush=True)
    print(f"{unnoticed} unnoticed")
    return 1 if unnoticed else 0


if __name__ == "__main__":
    sys.exit(main())
