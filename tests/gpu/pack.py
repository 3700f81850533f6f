"""Pack a folder that checks and times Plumb on a machine with a GPU and no LLVM.

    scripts/gpu-bundle
    build/bundle/run.py    # There. It needs Python 3.10 and NumPy.

With no PATH it packs the standard run, within 60 MB and eight minutes: a sample of each suite for
CUDA and Vulkan, and four models and a decoder to time on those and on the CPU.

    scripts/gpu-bundle bundle build/models/minilm tests/conformance/cases \\
        --build='--target=cuda' --build='--target=cuda --precision=f16' --build='--target=vulkan'

Each PATH is a case or a suite, as for tests/conformance/check_cases.py. A case given by itself is
timed as well as checked. Packing PATHs into an existing bundle replaces only what is packed again.

The other machine is like this one, or with --macos a Mac with Apple silicon.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bench
import check_cases
from decode_step import decode_step
from halves import in_halves
from pattern import with_patterned_weights
from workload import DECODE, MODELS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TOOLS = ["plumb-run-module", "plumb-benchmark-module", "plumb-dump-module", "plumb-run-many"]
MACOS_TOOLS = ROOT / "build/aarch64-macos/bin"
RUNNER = "run machine children schedule report timing workload torch_peer ort_peer"
SCRIPTS = [
    *(HERE / f"{name}.py" for name in RUNNER.split()),
    ROOT / "tests/conformance/check_cases.py",
    ROOT / "tests/bench/peers.py",
]
# A machine that is set up only for CUDA has NVIDIA's Vulkan driver, but not the loaders it needs.
LOADERS = ["libvulkan.so.1", "libEGL.so.1", "libGLdispatch.so.0"]
CASE_FILES = ["*.npy", "*.bin", "tolerance", check_cases.IO_FLAGS]
MOST_BYTES = 60_000_000
DEADLINE_SECONDS = 450  # This leaves half a minute of the eight to start and to clean up.
CPU = "--target=cpu"


def archive(path: Path, files: Iterable[tuple[Path, Path]]) -> None:
    with tarfile.open(path, "w:xz", preset=1, dereference=True) as packed:
        for file, name in files:
            packed.add(file, name)
    print(f"{path.name}: {path.stat().st_size / 1e6:.2f} MB", flush=True)


def build_name(flags: list[str]) -> str:
    """The values of the flags: cuda-f16 for --target=cuda --precision=f16."""
    return "-".join(re.sub(r"\W+", "_", flag.split("=", 1)[-1].lstrip("-")) for flag in flags)


def pack_build(
    group: str, cases: dict[Path, Path], build: str, options: argparse.Namespace
) -> bool:
    """Returns whether the compiler took or cleanly refused every case.

    Where it wrote no module, what it said travels instead, so that the report can tell.
    """
    name = build_name(build.split())
    outcomes = set()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:

        def compile_one(index: int, case: Path) -> tuple[Path, Path]:
            file = Path(scratch, f"{index}.plumb")
            try:
                check_cases.compile_case(case, file, build.split(), options)
            except check_cases.Failure as failure:
                print(f"{failure.args[0]:8}{case.name} ({name}): {failure.args[1]}", flush=True)
                outcomes.add(failure.args[0])
                file = file.with_suffix(".absent")
                file.write_text(json.dumps(failure.args))
            return file, cases[case] / (name + file.suffix)

        files = pool.map(compile_one, range(len(cases)), cases)
        archive(options.bundle / "data" / f"{group}.{name}.tar.xz", files)
    return outcomes <= {"refused"}


def pack_cases(
    group: str,
    cases: dict[Path, Path],
    kinds: list[str],
    builds: list[str],
    options: argparse.Namespace,
) -> bool:
    """`cases` gives each case's folder here and in the bundle, and `kinds` the files to take."""
    files = [(f, cases[c] / f.name) for c in cases for kind in kinds for f in sorted(c.glob(kind))]
    archive(options.bundle / "data" / f"{group}.tar.xz", files)
    outcomes = [pack_build(group, cases, build, options) for build in builds]
    return all(outcomes)


def pack_timed(case: Path, builds: list[str], options: argparse.Namespace) -> bool:
    """On the CPU the peer is ONNX Runtime, which needs the model itself."""
    kinds = [*CASE_FILES, "model.*"] if CPU in builds else CASE_FILES
    return pack_cases(case.name, {case: Path("timed", case.name)}, kinds, builds, options)


def pack_path(path: Path, options: argparse.Namespace) -> bool:
    group = path.resolve().name.removesuffix(".tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        cases = check_cases.find_cases(path, scratch)
        if cases == [path.resolve()]:
            is_patterned = options.pattern_weights and (path / "model.onnx").exists()
            case = with_patterned_weights(cases[0], options.cache) if is_patterned else cases[0]
            return pack_timed(case, options.build, options)
        known = ROOT / f"tests/conformance/skip-{group}.txt"
        skip = options.skip or (known if known.exists() else None)
        cases = check_cases.choose(cases, options.only, skip)[:: options.every]
        count = min(len(cases), options.sample or len(cases))
        cases = [cases[i * len(cases) // count] for i in range(count)]
        if not cases:
            sys.exit(f"no cases found in {path}")
        places = {case: Path("suites", group, case.name) for case in cases}
        return pack_cases(group, places, CASE_FILES, options.build, options)


def pack_standard(options: argparse.Namespace) -> bool:
    shutil.rmtree(options.bundle / "data")
    (options.bundle / "data").mkdir()
    left_out = {}
    suites = [p for p in sorted(options.suites.glob("*")) if p.is_dir() or p.suffix == ".xz"]
    if not suites:
        left_out["the public suites"] = "They were not found. Name their folder with --suites."
    outcomes = [pack_path(p, options) for p in [ROOT / "tests/conformance/cases", *suites]]
    cache = options.cache / "standard"
    for name in options.model:
        if name == DECODE:
            outcomes.append(pack_timed(in_halves(decode_step(cache)), options.build, options))
            continue
        try:
            source = bench.fetch(name, options.models)
        except (OSError, subprocess.CalledProcessError):
            left_out[name] = f"It could not be exported. `tests/bench/run {name}` shows why."
            continue
        case = with_patterned_weights(source, cache, fix_shapes=True)
        outcomes.append(pack_timed(case, [*options.build, CPU], options))
        outcomes.append(pack_timed(in_halves(case), options.build, options))
    for what, why in left_out.items():
        print(f"Left out: {what}. {why}")
    plan = {"deadline": DEADLINE_SECONDS, "left_out": left_out}
    (options.bundle / "plan.json").write_text(json.dumps(plan))
    return all(outcomes)


def pack_runner(options: argparse.Namespace) -> None:
    for folder in ("bin", "lib", "data"):
        (options.bundle / folder).mkdir(parents=True, exist_ok=True)
    tools = MACOS_TOOLS if options.macos else options.tools
    for tool in TOOLS:
        shutil.copy(tools / tool, options.bundle / "bin")
    for script in SCRIPTS:
        shutil.copy(script, options.bundle)
    libraries = Path("/usr/lib", f"{os.uname().machine}-linux-gnu")
    for loader in [] if options.macos else LOADERS:
        if (libraries / loader).exists():
            shutil.copy(libraries / loader, options.bundle / "lib")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gpu-bundle", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("bundle", metavar="FOLDER", type=Path, nargs="?", default=ROOT / "build/bundle")
    add("paths", metavar="PATH", type=Path, nargs="*")
    check_cases.add_case_options(parser)
    add("--build", action="append", metavar="FLAGS", help="of plumb-compile, once for each module")
    add("--macos", action="store_true", help="pack the tools for Apple silicon, and Metal")
    add("--every", type=int, default=1, metavar="N", help="of a suite's cases")
    add("--sample", type=int, metavar="N", help="cases of each suite at most (standard: 60)")
    add(
        "--pattern-weights",
        action="store_true",
        help="give each ONNX case that is timed large weights that compress, and new results",
    )
    add("--cache", type=Path, default=ROOT / "build/patterned", help="for those cases")
    add = parser.add_argument_group("the standard run").add_argument
    suites = os.environ.get("PLUMB_SUITES", ROOT / "build/suites")
    add("--suites", type=Path, default=suites, help="the public ones: $PLUMB_SUITES, build/suites")
    models = os.environ.get("PLUMB_MODELS", ROOT / "build/models")
    add("--models", type=Path, default=models, help="the exports: $PLUMB_MODELS, build/models")
    add("--model", action="append", choices=[*MODELS, DECODE], help="one to time (default: all)")
    options = parser.parse_intermixed_args()
    targets = ["metal"] if options.macos else ["cuda"] if options.paths else ["cuda", "vulkan"]
    options.build = options.build or [f"--target={target}" for target in targets]
    options.model = options.model or [*MODELS, DECODE]
    if not options.paths:
        options.sample = options.sample or 60
        if options.macos:
            parser.error("the standard run is for Linux, so give --macos a FOLDER and PATHs")
    return options


def main() -> int:
    options = parse_options()
    pack_runner(options)
    outcomes = [pack_path(path, options) for path in options.paths] or [pack_standard(options)]
    size = sum(file.stat().st_size for file in options.bundle.rglob("*"))
    print(f"{options.bundle}: {size / 1e6:.1f} MB")
    if not options.paths and size > MOST_BYTES:
        sys.exit(f"That is over {MOST_BYTES / 1e6:.0f} MB. Lower --sample, or choose with --model.")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
