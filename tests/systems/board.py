#!/usr/bin/env python3
"""Runs standalone objects on QEMU's Cortex-M boards.

As a program, it runs conformance cases there: see tests/conformance/check_cases.py for their form.
A case whose shapes are dynamic counts as refused.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "conformance"))
import check_cases

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[1] / "examples/cortex-m"
CLANG = shutil.which("clang-22") or "clang"
# With -icount shift=0 an instruction takes a nanosecond, and the boards' clock has 25 MHz.
INSTRUCTIONS_PER_TICK = 40


@dataclass(frozen=True)
class Board:
    machine: str
    triple: str
    cpu: str

    @property
    def flags(self) -> list[str]:
        return [f"--triple={self.triple}", f"--cpu={self.cpu}"]


M3 = Board("mps2-an385", "thumbv7em-none-eabi", "cortex-m3")
M4 = Board("mps2-an386", "thumbv7em-none-eabihf", "cortex-m4")
M7 = Board("mps2-an500", "thumbv7em-none-eabihf", "cortex-m7")


@dataclass(frozen=True)
class Run:
    results: list[np.ndarray]
    status: int
    instructions: int
    stack_bytes: int


def macros_of(path: Path) -> dict[str, str]:
    """Of the header beside an object, without their prefix."""
    return dict(re.findall(r"(?m)^#define MODEL_(\w+) (.+)", path.with_suffix(".h").read_text()))


def tensors_of(path: Path, kind: str) -> list[np.dtype]:
    """Each one's shape and element type, as one NumPy type. bf16 is given as its bits."""
    macros = macros_of(path)
    tensors: list[np.dtype] = []
    while f"{(name := f'{kind}_{len(tensors)}')}_RANK" in macros:
        shape = tuple(int(macros[f"{name}_DIM_{i}"]) for i in range(int(macros[f"{name}_RANK"])))
        element = macros[f"{name}_TYPE"].strip('"')
        plain = f"{element[0]}{int(element.lstrip('abcfiu')) // 8}"
        tensors.append(np.dtype((check_cases.STORAGE.get(element, plain), shape)))
    return tensors


def emulate(board: Board, program: Path) -> str:
    command = ["qemu-system-arm", "-machine", board.machine, "-icount", "shift=0", "-nographic"]
    command += ["-nic", "none", "-monitor", "none", "-semihosting", "-kernel", program.name]
    done = subprocess.run(
        command, cwd=program.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=300
    )
    if done.returncode:
        raise check_cases.Failure("crashed", f"status {done.returncode}: {done.stderr[-200:]!r}")
    return done.stderr.decode()


def link(board: Board, path: Path, runs: int, program: Path) -> None:
    """With no library at all, so an object that needs one fails here."""
    tensors = [f"{k}({i})" for k in ("INPUT", "RESULT") for i in range(len(tensors_of(path, k)))]
    command = [CLANG, f"--target={board.triple}", f"-mcpu={board.cpu}", "-O1", "-ffreestanding"]
    command += [
        "-nostdlib",
        "-fuse-ld=lld",
        f"-I{EXAMPLE}",
        f"-T{EXAMPLE}/mps2-an386.ld",
        f"-DRUNS={runs}",
    ]
    command += [f'-DHEADER="{path.with_suffix(".h")}"', f"-DTENSORS={','.join(tensors)}"]
    sources = [HERE / "board_run.c", EXAMPLE / "startup.c", path]
    check_cases.call([*command, *sources, "-o", program], path.parent, 60)


def run(board: Board, path: Path, inputs: Sequence[bytes]) -> list[Run]:
    """Each item of `inputs` has those of one run, end to end. A state passes from run to run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        link(board, path, len(inputs), folder / "program")
        (folder / "inputs").write_bytes(b"".join(inputs))
        emulate(board, folder / "program")
        data = (folder / "results").read_bytes()
    fields = [("", tensor) for tensor in tensors_of(path, "RESULT")] + [("", "i4")] * 3
    return [
        Run([np.asarray(y) for y in results], status, INSTRUCTIONS_PER_TICK * ticks, stack)
        for *results, status, ticks, stack in np.frombuffer(data, fields)
    ]


def bytes_of_input(case: Path, flag: str) -> bytes:
    file = case / flag.partition("@")[2]
    return bytes(np.load(file).tobytes()) if file.suffix == ".npy" else file.read_bytes()


def check(case: Path, board: Board, options: argparse.Namespace) -> tuple[str, str]:
    def run_case(flags: list[str]) -> None:
        inputs = b"".join(bytes_of_input(case, x) for x in flags if x.startswith("--input="))
        (done,) = run(board, path, [inputs])
        if done.status:
            raise check_cases.Failure("failed", f"status {done.status}")
        outputs = [Path(x.partition("@")[2]) for x in flags if x.startswith("--output=")]
        for output, y in zip(outputs, done.results, strict=True):
            if output.suffix == ".npy":
                np.save(output, y)
            else:
                y.tofile(output)

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.o")
        try:
            check_cases.compile_case(case, path, ["--emit=standalone", *board.flags], options)
            check_cases.judge(case, run_case)
        except check_cases.Failure as failure:
            return failure.args[0], failure.args[1]
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="run only every Nth case")
    parser.add_argument("--cpu", choices=[M3.cpu, M4.cpu, M7.cpu], default=M4.cpu)
    check_cases.add_case_options(parser)
    options = parser.parse_args()
    (board,) = (board for board in (M3, M4, M7) if board.cpu == options.cpu)
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        found = [case for path in options.paths for case in check_cases.find_cases(path, scratch)]
        cases = check_cases.choose(found, options.only, options.skip)[:: options.every]
        verdicts = pool.map(lambda case: check(case, board, options), cases)
        for case, (kind, detail) in zip(cases, verdicts, strict=True):
            tally[kind] += 1
            if kind != "passed":
                print(f"{kind:8}{case.name}: {detail}", flush=True)
    print(check_cases.summary(tally))
    return bool(set(tally) - {"passed", "refused"})


if __name__ == "__main__":
    sys.exit(main())
