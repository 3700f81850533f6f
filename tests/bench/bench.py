"""Time Plumb beside other runtimes, on the same model, inputs and threads.

They take turns, round after round, and each keeps its least time, so that a slow spell of the
machine falls on all alike. Plumb's results are checked first. Speed is the faster peer's time over
Plumb's: above 1, Plumb is the fastest.

A MODEL is a name from tests/models or a folder in --models. NAME:8x128 gives a text model a batch
of 8 and a length of 128. These stand for several: main, others, shapes and floats.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

from peers import PEERS, Peer, numbered
from results import MAPPED, PLUMB, Figures, Result, chart, print_costs, print_speeds

ROOT = Path(__file__).resolve().parents[2]
FLOATS = "resnet50 mobilenetv2 minilm bert-base albert vit-base distilgpt2 whisper-encoder"
GROUPS = {
    "floats": FLOATS,
    "main": f"{FLOATS} resnet50-int8 minilm-int8",
    "others": "convnext efficientnet swin deberta llama wav2vec2",
    "shapes": "mobilenetv2-batch8 minilm:8x128 minilm-int8:8x128 minilm:1x7 bert-base:1x7"
    " distilgpt2:1x7 minilm:1x512 minilm-int8:1x512 bert-base:1x512",
}


def run_exporter(script: str, *arguments: str | Path) -> None:
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    subprocess.run([uv, "run", ROOT / "tests/models" / script, *arguments], check=True)


def resize(case: Path, shape: str, resized: Path) -> None:
    """The same model, with each input repeated or cut to the shape."""
    resized.mkdir(exist_ok=True)
    for file in case.glob("model.*"):
        (resized / file.name).unlink(missing_ok=True)
        (resized / file.name).hardlink_to(file)
    for path in numbered(case, "input"):
        np.save(resized / path.name, np.resize(np.load(path), [*map(int, shape.split("x"))]))
    script = ROOT / "tests/models/make_case.py"
    subprocess.run([sys.executable, script, resized / "model.onnx", resized, resized], check=True)
    # The largest error among more elements is larger, above all where codes flip.
    rtol, atol = (case / "tolerance").read_text().split()
    (resized / "tolerance").write_text(f"{rtol} {2 * float(atol)}\n")


def fetch(name: str, folder: Path) -> Path:
    """The exporter writes `tolerance` last, so a case that has one is whole."""
    model, _, shape = name.partition(":")
    if (folder / name / "tolerance").exists():
        return folder / name
    if shape:
        resize(fetch(model, folder), shape, folder / name)
    else:
        run_exporter("tosa_models.py" if name.endswith("-tosa") else "onnx_models.py", folder, name)
    return folder / name


def compile_model(case: Path, module: Path, options: argparse.Namespace) -> Result:
    source = case / "model.onnx" if (case / "model.onnx").exists() else case / "model.mlir"
    flags = ["--cpu=x86-64-v3"] * options.avx2 + options.flag
    command = [options.tools / "plumb-compile", source, *flags, "-o", module]
    start = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError("Plumb cannot compile it")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Result(case.name, seconds, peak_bytes, module.stat().st_size)


def check(case: Path, run_flags: list[str], options: argparse.Namespace) -> None:
    tolerance = case / "tolerance"
    rtol, atol = tolerance.read_text().split() if tolerance.exists() else (0, 0)
    flags = [f"--expected_output=@{path}" for path in numbered(case, "expected")]
    flags += [f"--expected_rtol={rtol}", f"--expected_f32_threshold={atol}"]
    command = [options.tools / "plumb-run-module", *run_flags, *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise RuntimeError(f"Plumb's results are not the expected ones\n{done.stdout}")


def time_plumb(run_flags: list[str], seconds: float, tools: Path) -> tuple[float, float, int]:
    command = [str(tools / "plumb-benchmark-module"), *run_flags, f"--seconds={seconds}", "--json"]
    run = json.loads(subprocess.check_output(command))
    return run["min_ms"], run["load_ms"] + run["first_run_ms"], run["peak_rss_bytes"]


def race(case: Path, module: Path, threads: int, options: argparse.Namespace) -> dict[str, Figures]:
    run_flags = [f"--module={module}", f"--threads={threads}", *options.run_flag]
    run_flags += [f"--input=@{path}" for path in numbered(case, "input")]
    mapped_flags = [*run_flags, "--module_mode=mmap"]
    check(case, run_flags, options)
    names = [name for name, (_, file, _) in PEERS.items() if (case / file).exists()]
    settings = {}
    if options.avx2:
        names, settings = ["OpenVINO"], {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    figures = {name: Figures() for name in [PLUMB, MAPPED, *names]}
    with ExitStack() as stack:
        peers = [stack.enter_context(closing(Peer(n, case, threads, settings))) for n in names]
        for _ in range(options.rounds):
            figures[PLUMB].note(*time_plumb(run_flags, options.seconds, options.tools))
            figures[MAPPED].note(*time_plumb(mapped_flags, options.seconds, options.tools))
            for peer in peers:
                least_ms, peak_bytes = peer.time(options.seconds)
                figures[peer.name].note(least_ms, peer.first_ms, peak_bytes)
    return figures


def measure(case: Path, options: argparse.Namespace) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "model.plumb")
        result = compile_model(case, module, options)
        for threads in options.threads:
            result.races[threads] = race(case, module, threads, options)
            print(f"{case.name} on {threads}: {result.speed(threads):.2f}", file=sys.stderr)
    return result


def processor() -> str:
    facts = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else []
    return names[0] if names else os.uname().machine


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", metavar="MODEL", nargs="*", default=["resnet50", "mobilenetv2", "minilm"])
    add("--models", type=Path, default=ROOT / "build/models", help="where models are, or are put")
    add("--tools", type=Path, default=ROOT / "build/bin")
    add("--threads", type=lambda text: [int(n) for n in text.split(",")], default="1,2")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1, help="of one turn")
    add("--flag", action="append", default=[], help="passed to plumb-compile")
    add("--run-flag", action="append", default=[], help="passed to the tools that run")
    add("--avx2", action="store_true", help="hold Plumb and OpenVINO to AVX2, with no other peer")
    add("--chart", type=Path, help="also draw the speeds in this SVG file")
    add("--json", type=Path, help="also save every figure in this file")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    names = [name for group in options.names for name in GROUPS.get(group, group).split()]
    cases = [fetch(name, options.models) for name in names]
    print(f"{processor()}; least of {options.rounds} rounds of {options.seconds:g} s")
    results = []
    for case in cases:
        try:
            results.append(measure(case, options))
        except (RuntimeError, subprocess.CalledProcessError, BrokenPipeError) as error:
            print(f"{case.name}: {error}", file=sys.stderr)
    if results:
        print_speeds(results, options.threads)
        print_costs(results, options.threads[-1])
    if results and options.chart:
        options.chart.write_text(chart(results, options.threads))
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=2))
    return len(results) < len(cases)


if __name__ == "__main__":
    sys.exit(main())
