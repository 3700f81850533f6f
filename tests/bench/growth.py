"""Measure how the time and memory of compiling grow with a model's nodes and weights.

Ten times the size may cost twelve times as much; and gigabytes of weights 1.3 times their size in
memory; the exit status is 1 if they cost more. Each model is compiled on a stack of 512 KB. For the
CPU, its module is then run and compared with ONNX Runtime. Times are those of the processor, in the
tool and the system: the mean of the runs.

A SHAPE is a name from tests/graphs/large.py, or `graphs` or `weights` for all of that kind.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from helpers import TOOLS, Array, assert_close
from large import COSTLY, GRAPHS, WEIGHTS, Graph

ALLOWED = 1.2  # The growth of a cost over that of the size.
# The peak over the size of the weights, where they dwarf the compiler. A single matrix is resident
# twice while it is packed.
LARGE_BYTES, COPIES, COPIES_OF_ONE = 10**9, 1.3, 2.3
STACK_BYTES = 512 << 10


@dataclass
class Cost:
    seconds: float
    system_seconds: float  # A part of those.
    megabytes: float


def shrink_stack() -> None:
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES))


def spent_by_children() -> Array:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([usage.ru_utime + usage.ru_stime, usage.ru_stime])


def measure(folder: Path, seconds: float, *command: str | Path) -> Cost:
    """GNU time gives the peak, since a child of this process would inherit this one's."""
    timed = ["time", "--format=%M", "--output=peak", *command]
    start, runs = spent_by_children(), 0
    while not runs or spent_by_children()[0] - start[0] < seconds:
        subprocess.run(
            timed, cwd=folder, check=True, preexec_fn=shrink_stack, stdout=subprocess.DEVNULL
        )
        runs += 1
    kibibytes = int((folder / "peak").read_text())
    total, system = (spent_by_children() - start) / runs
    return Cost(total, system, kibibytes * 1024 / 1e6)


def write_case(folder: Path, name: str, size: int, dynamic: bool) -> tuple[list[Array], int]:
    """Returns the inputs and the number of results."""
    graph = Graph(dynamic, folder / "weights" if name in WEIGHTS else None)
    results = (GRAPHS | WEIGHTS)[name](graph, size)
    (folder / "model.onnx").write_bytes(graph.model(results).SerializeToString())
    np.savez(folder / "inputs.npz", *graph.inputs)
    flags = ["--input=@inputs.npz", "--output=@results.npy", "--threads=1"]
    flags += ["--output=+results.npy"] * (len(results) - 1)
    (folder / "flags").write_text("\n".join(flags))
    return graph.inputs, len(results)


def check(folder: Path, inputs: list[Array], count: int) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = options.enable_mem_pattern = False  # They take quadratic time.
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    expected = session.run(None, {f"x{i}": x for i, x in enumerate(inputs)})
    with (folder / "results.npy").open("rb") as file:
        actual = [np.load(file) for _ in range(count)]
    largest = max(float(np.abs(result).max()) for result in expected)
    assert_close(actual, expected, rtol=0, atol=2e-3 * largest)


def grows_fairly(name: str, dynamic: bool, options: argparse.Namespace) -> bool:
    sizes = [size * 10**6 for size in options.megabytes] if name in WEIGHTS else options.nodes
    sizes = [size // 10 for size in sizes] if name in COSTLY else sizes
    costs, runs = [], []
    for size in sizes:
        with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
            folder = Path(scratch)
            inputs, count = write_case(folder, name, size, dynamic)
            command = [options.tools / "plumb-compile", "model.onnx", *options.flag, "-o", "module"]
            costs.append(measure(folder, options.seconds, *command))
            if any(flag.startswith("--target") for flag in options.flag):
                continue
            command = [options.tools / "plumb-run-module", "--module=module", "--flagfile=flags"]
            runs.append(measure(folder, options.seconds / 10, *command).seconds)
            if not options.unchecked:
                check(folder, inputs, count)

    def series(values: list[float], digits: int) -> tuple[str, bool]:
        steps = list(itertools.pairwise(zip(values, sizes, strict=False)))
        ratios = [y / x * 10 * m / n for (x, m), (y, n) in steps]
        text = " / ".join(f"{value:.{digits}f}" for value in values)
        worst = max(ratios, default=0)
        return f"{text} | {worst:.1f}" if ratios else f"{text} |", worst <= 10 * ALLOWED

    times, is_quick = series([cost.seconds for cost in costs], 2)
    peaks, is_small = series([cost.megabytes for cost in costs], 0)
    own, _ = series([cost.seconds - cost.system_seconds for cost in costs], 2)
    label = name + " (static)" * (not dynamic)
    print(f"| {label} | {times} | {own} | {peaks} | {series(runs, 3)[0]} |", flush=True)
    if name in WEIGHTS and sizes[-1] >= LARGE_BYTES:
        copies = COPIES_OF_ONE if name == "one-block-weight" else COPIES
        is_small &= costs[-1].megabytes * 1e6 <= copies * sizes[-1]
    return is_quick and is_small


def parse_options() -> argparse.Namespace:
    def numbers(text: str) -> list[int]:
        return [int(word) for word in text.split(",")]

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", metavar="SHAPE", nargs="*", default=["graphs", "weights"])
    add("--nodes", type=numbers, default="1000,10000,100000", help=f"a tenth for {COSTLY}")
    add("--megabytes", type=numbers, default="30,300,3000", help="of weights")
    add("--static", action="store_true", help="fix the inputs' first dimension")
    add("--seconds", type=float, default=2, help="for which to repeat a quick compilation")
    add("--flag", action="append", default=[], help="passed to plumb-compile")
    add("--unchecked", action="store_true", help="leave out ONNX Runtime, which can take minutes")
    add("--tools", type=lambda text: Path(text).resolve(), default=TOOLS)
    add("--scratch", type=Path, help="a folder with room for twice the weights")
    options = parser.parse_args()
    groups = {"graphs": list(GRAPHS), "weights": list(WEIGHTS)}
    options.names = [name for word in options.names for name in groups.get(word, [word])]
    for name in set(options.names) - set(GRAPHS | WEIGHTS):
        parser.error(f"there is no shape '{name}' among {', '.join(GRAPHS | WEIGHTS)}")
    return options


def main() -> int:
    options = parse_options()
    columns = ["compile, s", "less the system's", "peak, MB", "open and run, s"]
    print("| shape |", *(f"{column} | ratio |" for column in columns))
    print("| --- |" + " --: | --: |" * len(columns))
    verdicts = [grows_fairly(name, not options.static, options) for name in options.names]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
