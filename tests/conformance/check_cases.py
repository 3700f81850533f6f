#!/usr/bin/env python3
"""Compile and run cases with Plumb's tools, and judge the results with NumPy alone.

A case is a folder with model.onnx or model.mlir, and either input_N.npy and expected_N.npy or a
run_module_io_flags.txt that names raw files. Optional: `tolerance` ("RTOL ATOL"), `compile.flags`.
Each PATH is a case, a folder of cases, or a .tar.xz of cases. Exits 0 when at least --at-least of
them pass (default: all) and the compiler cleanly refused the rest.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

TOOLS = os.environ.get("PLUMB_TOOLS", str(Path(__file__).resolve().parents[2] / "build/bin"))
IO_FLAGS = "run_module_io_flags.txt"
STORAGE = {"i1": "u1", "bf16": "u2", "cf32": "c8", "cf64": "c16"}
TOLERANCE = {"f16": (1e-2, 1e-2), "bf16": (5e-2, 5e-2)}
DEFAULT_TOLERANCE = (1e-4, 1e-5)


class Failure(Exception):
    """args: the kind (refused, failed, crashed, hung, wrong) and a detail."""


def read_raw(path: Path, element: str) -> np.ndarray:
    kind, bits = re.split(r"(?=\d)", element, maxsplit=1)
    values = np.fromfile(
        path, STORAGE.get(element) or f"{kind[0].replace('s', 'i')}{int(bits) // 8}"
    )
    return (values.astype("u4") << 16).view("f4") if element == "bf16" else values


def describe(case: Path) -> tuple[list[str], list[tuple[str | None, Path]]]:
    """The --input flags, and each expected result's raw element type (None for .npy) and file."""
    if (case / IO_FLAGS).exists():
        lines = (case / IO_FLAGS).read_text().split()
        expected = [re.fullmatch(r"--expected_output=(?:\d+x)*(\w+)=@(.+)", line) for line in lines]
        return [x for x in lines if x.startswith("--input=")], [
            (m[1], case / m[2]) for m in expected if m
        ]

    def count(stem: str) -> range:
        return range(len(list(case.glob(f"{stem}_*.npy"))))

    return [f"--input=@input_{i}.npy" for i in count("input")], [
        (None, case / f"expected_{i}.npy") for i in count("expected")
    ]


def compare(actual: np.ndarray, expected: np.ndarray, tolerance: tuple[float, ...]) -> None:
    if actual.shape != expected.shape or actual.itemsize != expected.itemsize:
        raise Failure("wrong", f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}")
    if expected.dtype.kind in "fc":
        rtol, atol = tolerance
        wide = np.result_type(expected.dtype, "f8")
        same = np.isclose(actual.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    else:
        same = actual.view(expected.dtype) == expected
    if not same.all():
        at = int(np.argmin(same))
        raise Failure(
            "wrong",
            f"{(~same).sum()} of {same.size}; [{at}] is {actual.flat[at]}, not {expected.flat[at]}",
        )


def call(command: list[str | Path], case: Path, seconds: float) -> None:
    try:
        done = subprocess.run(
            command, cwd=case, capture_output=True, timeout=seconds, text=True, errors="replace"
        )
    except subprocess.TimeoutExpired:
        raise Failure("hung", Path(command[0]).name) from None
    if done.returncode:
        message = (done.stderr.strip() or "no message").splitlines()[0][:160]
        clean = "refused" if Path(command[0]).name == "plumb-compile" else "failed"
        is_clean = done.returncode == 2 and "internal error" not in done.stderr
        raise Failure(clean if is_clean else "crashed", message)


def words(file: Path) -> list[str]:
    return file.read_text().split() if file.exists() else []


def model_of(case: Path) -> list[str]:
    model = "model.onnx" if (case / "model.onnx").exists() else "model.mlir"
    return [model, *words(case / "compile.flags")]


def compile_case(case: Path, module: Path, flags: list[str], options: argparse.Namespace) -> None:
    command = [options.tools / "plumb-compile", *model_of(case), *flags, "-o", module]
    call(command, case, options.seconds)


def compile_through_ir(
    case: Path, module: Path, flags: list[str], options: argparse.Namespace
) -> None:
    """Compiles the case's imported IR, once the IR of each stage has been reprinted unchanged."""
    compiler, again = options.tools / "plumb-compile", module.with_name("again.ir")
    for stage in ("imported", "tensor", "dispatch"):
        text = module.with_name(f"{stage}.ir")
        emit = [f"--emit={stage}", "--with-weights", "-o", str(text)]
        call([compiler, *model_of(case), *flags, *emit], case, options.seconds)
        call([options.tools / "plumb-opt", text, "-o", again], case, options.seconds)
        if again.read_bytes() != text.read_bytes():
            raise Failure("wrong", f"plumb-opt changes the text of --emit={stage}")
    try:
        call(
            [compiler, module.with_name("imported.ir"), *flags, "-o", module], case, options.seconds
        )
    except Failure as failure:
        raise Failure("failed", failure.args[1]) from None


def largest(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def judge(case: Path, run: Callable[[list[str]], None], share: float = 0) -> float:
    """Checks what `run` writes, given the input and output flags, and returns the worst error.

    That is a share of the largest value of its result. Up to `share` is allowed for any float.
    """
    inputs, expected = describe(case)
    if not expected:
        sys.exit(f"{case} has no expected result")
    worst = 0.0
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        outputs = [
            Path(scratch, f"{i}.bin" if raw else f"{i}.npy") for i, (raw, _) in enumerate(expected)
        ]
        run([*inputs, *(f"--output=@{output}" for output in outputs)])
        for output, (raw, golden) in zip(outputs, expected, strict=True):
            if not output.exists():
                raise Failure("wrong", f"result {output.stem} was not written")
            got, wanted = (read_raw(f, raw) if raw else np.load(f) for f in (output, golden))
            usual = TOLERANCE.get(raw or f"f{wanted.itemsize * 8}", DEFAULT_TOLERANCE)
            rtol, atol = tuple(map(float, words(case / "tolerance"))) or usual
            scale = largest(wanted) if wanted.dtype.kind == "f" else 0
            compare(got, wanted, (rtol, max(atol, share * scale)))
            worst = max(worst, largest(got - wanted) / scale if scale else 0)
    return worst


def run_case(command: list[str | Path], case: Path, seconds: float, flags: list[str]) -> None:
    call([*command, *flags], case, seconds)


def check(case: Path, options: argparse.Namespace) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "module.plumb")
        device = f"--device={options.device or options.target}"
        try:
            make = compile_through_ir if options.through_ir else compile_case
            make(case, module, [f"--target={options.target}", *options.flag], options)
            for runner in options.runner or [[options.tools / "plumb-run-module"]]:
                command = [*runner, f"--module={module}", device]
                judge(case, partial(run_case, command, case, options.seconds))
        except Failure as failure:
            return failure.args[0], failure.args[1]
    return "passed", ""


def find_cases(path: Path, scratch: str) -> list[Path]:
    if path.name.endswith(".tar.xz"):
        with tarfile.open(path) as archive:
            path = Path(scratch, path.name)
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(path)
    return sorted(
        {
            model.parent
            for name in ("model.onnx", "model.mlir")
            for model in path.resolve().rglob(name)
        }
    )


def choose(cases: list[Path], only: str, skip: Path | None) -> list[Path]:
    skipped = re.findall(r"(?m)^\S+", skip.read_text()) if skip else []
    return [c for c in cases if re.search(only, c.name) and c.name not in skipped]


def summary(tally: Counter[str]) -> str:
    failures = "".join(f", {n} {kind}" for kind, n in sorted(tally.items()) if kind != "passed")
    return f"{tally['passed']} of {tally.total()} pass{failures}"


def add_case_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tools", type=lambda p: Path(p).resolve(), default=TOOLS)
    parser.add_argument("--only", default="", help="a regular expression over case names")
    parser.add_argument(
        "--skip",
        type=Path,
        help="a file with a line for each case to leave out: its name, then why",
    )
    parser.add_argument("--seconds", type=float, default=120, help="limit for one tool call")
    parser.add_argument("--jobs", type=int, default=2)


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+")
    add_case_options(parser)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--device", help="default: the target")
    parser.add_argument("--flag", action="append", default=[], help="passed to plumb-compile")
    parser.add_argument(
        "--runner",
        metavar="COMMAND",
        type=shlex.split,
        action="append",
        help="stands in for plumb-run-module, in the case's folder; each one given runs every case",
    )
    parser.add_argument(
        "--through-ir", action="store_true", help="print, reprint and compile each case's IR"
    )
    parser.add_argument("--at-least", type=float, default=1.0, help="the share that must pass")
    return parser.parse_args(arguments)


def main() -> int:
    options = parse_options(sys.argv[1:])
    if not (options.tools / "plumb-compile").exists():
        sys.exit("plumb-compile is not built")
    tally: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        found = [case for path in options.paths for case in find_cases(path, scratch)]
        cases = choose(found, options.only, options.skip)
        if not cases:
            sys.exit("no cases found")
        for case, (kind, detail) in zip(
            cases, pool.map(lambda c: check(c, options), cases), strict=True
        ):
            tally[kind] += 1
            if kind != "passed":
                print(f"{kind:8}{case.name}: {detail}", flush=True)
    print(summary(tally))
    return tally["passed"] < options.at_least * len(cases) or bool(
        set(tally) - {"passed", "refused"}
    )


if __name__ == "__main__":
    sys.exit(main())
