"""Pack a folder that checks and times Plumb on a machine with a GPU and no LLVM.

    scripts/gpu-bundle bundle build/models/minilm tests/conformance/cases \\
        --build='--target=cuda' --build='--target=cuda --precision=f16' --build='--target=vulkan'
    bundle/run.py    # There. It needs Python 3.10 and NumPy.

That machine is like this one, or with --macos a Mac with Apple silicon.

Each PATH is a case or a suite, as for tests/conformance/check_cases.py. A case given by itself is
timed as well as checked. Packing into an existing bundle replaces only what is packed again.
"""

import argparse
import re
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import check_cases
from pattern import write_patterned

HERE = Path(__file__).resolve().parent
TOOLS = ["plumb-run-module", "plumb-benchmark-module", "plumb-dump-module", "plumb-run-many"]
MACOS_TOOLS = HERE.parents[1] / "build/aarch64-macos/bin"
SCRIPTS = [HERE / "run.py", HERE / "torch_peer.py", Path(check_cases.__file__)]
CASE_FILES = ["*.npy", "*.bin", "tolerance", check_cases.IO_FLAGS]


def archive(path: Path, files: Iterable[tuple[Path, Path]]) -> None:
    with tarfile.open(path, "w:xz", preset=1, dereference=True) as packed:
        for file, name in files:
            packed.add(file, name)
    print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB", flush=True)


def build_name(flags: list[str]) -> str:
    """The values of the flags: cuda-f16 for --target=cuda --precision=f16."""
    return "-".join(re.sub(r"\W+", "_", flag.split("=", 1)[-1].lstrip("-")) for flag in flags)


def with_patterned_weights(case: Path, cache: Path) -> Path:
    folder = cache.resolve() / case.name
    made = folder / "tolerance"
    if not made.exists() or made.stat().st_mtime < (case / "model.onnx").stat().st_mtime:
        write_patterned(case, folder)
    return folder


def pack_build(
    group: str, cases: dict[Path, Path], build: str, options: argparse.Namespace
) -> bool:
    """Returns whether the compiler took or cleanly refused every case."""
    name = build_name(build.split())
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        modules = {case: Path(scratch, f"{i}.plumb") for i, case in enumerate(cases)}

        def compile_one(case: Path) -> str:
            try:
                check_cases.compile_case(case, modules[case], build.split(), options)
            except check_cases.Failure as failure:
                print(f"{failure.args[0]:8}{case.name} ({name}): {failure.args[1]}", flush=True)
                return str(failure.args[0])
            return "compiled"

        outcomes = set(pool.map(compile_one, cases))
        files = ((m, cases[case] / f"{name}.plumb") for case, m in modules.items() if m.exists())
        archive(options.bundle / "data" / f"{group}.{name}.tar.xz", files)
    return outcomes <= {"compiled", "refused"}


def choose_cases(path: Path, scratch: str, options: argparse.Namespace) -> dict[Path, Path]:
    """Each case's folder here and in the bundle, where those to be timed lie under `timed`."""
    cases = check_cases.find_cases(path, scratch)
    if cases == [path.resolve()]:
        is_patterned = options.pattern_weights and (path / "model.onnx").exists()
        case = with_patterned_weights(cases[0], options.cache) if is_patterned else cases[0]
        return {case: Path("timed", case.name)}
    chosen = check_cases.choose(cases, options)[:: options.every]
    return {case: Path("suites", path.name.removesuffix(".tar.xz"), case.name) for case in chosen}


def pack(path: Path, options: argparse.Namespace) -> bool:
    group = path.resolve().name.removesuffix(".tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        cases = choose_cases(path, scratch, options)
        if not cases:
            sys.exit(f"no cases found in {path}")
        files = [(f, cases[c] / f.name) for c in cases for kind in CASE_FILES for f in c.glob(kind)]
        archive(options.bundle / "data" / f"{group}.tar.xz", files)
        outcomes = [pack_build(group, cases, build, options) for build in options.build]
    return all(outcomes)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gpu-bundle", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bundle", metavar="FOLDER", type=Path)
    check_cases.add_case_options(parser)
    parser.add_argument(
        "--build",
        action="append",
        metavar="FLAGS",
        help="of plumb-compile (--target=cuda or metal)",
    )
    parser.add_argument("--macos", action="store_true", help="pack the tools for Apple silicon")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="of a suite's cases")
    parser.add_argument(
        "--pattern-weights",
        action="store_true",
        help="give each ONNX case that is timed large weights that compress, and new results",
    )
    parser.add_argument(
        "--cache", type=Path, default=HERE.parents[1] / "build/patterned", help="for those cases"
    )
    options = parser.parse_args()
    options.build = options.build or ["--target=metal" if options.macos else "--target=cuda"]
    return options


def main() -> int:
    options = parse_options()
    for folder in ("bin", "data"):
        (options.bundle / folder).mkdir(parents=True, exist_ok=True)
    for tool in TOOLS:
        shutil.copy(
            (MACOS_TOOLS if options.macos else options.tools) / tool, options.bundle / "bin"
        )
    for script in SCRIPTS:
        shutil.copy(script, options.bundle)
    outcomes = [pack(path, options) for path in options.paths]
    size = sum(file.stat().st_size for file in options.bundle.rglob("*"))
    print(f"{options.bundle}: {size / 1e6:.1f} MB")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
