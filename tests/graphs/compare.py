"""Compares Plumb with ONNX Runtime on seeded random graphs. tests/graphs/run calls this.

A seed decides the graph, its type of float, and the processor and tiles to compile for.
On a machine with no GPU, --target=cuda needs build/simulators in LD_LIBRARY_PATH.
"""

import argparse
import concurrent.futures
import functools
import os
import platform
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from families import random_graph
from graph import RUNS
from helpers import Array, Model, Plumb, load

# The error allowed, in proportion to the largest value on the way. The oracle works in float32.
TOLERANCES: dict[Any, float] = {
    np.float32: 5e-5,
    np.float64: 5e-5,
    np.float16: 1e-2,
    ml_dtypes.bfloat16: 6e-2,
}
REALS = [np.float32] * 7 + [np.float64, np.float64, np.float16, ml_dtypes.bfloat16]
# A processor, and the class of tiles that it borrows.
MACHINES = [("host", ""), ("host", "avx512"), ("host", "neon")]
if platform.machine() == "x86_64":
    MACHINES.append(("x86-64-v2", ""))


def run_guarded(
    plumb: Plumb, model: Model, runs: Sequence[Sequence[Array]], cpu: str = "host", tiles: str = ""
) -> list[list[Array]]:
    """The results of one module on each list of inputs. See guarded_run.c for what that checks."""
    module, stems = plumb.new_path(".plumb"), [plumb.new_path("") for _ in runs]
    flags = [f"--cpu={cpu}", *([f"--tile-class={tiles}"] if tiles else [])]
    plumb.succeed("compile", plumb.save(model), *flags, "-o", module)
    for stem, inputs in zip(stems, runs, strict=True):
        np.savez(stem, *inputs)
    done = plumb.call("guarded-run", module, *stems)
    assert done.returncode == 0, f"the run ended with status {done.returncode}: {done.stderr}"
    results = range(len(model.graph.output))
    return [[load(Path(f"{stem}.{i}.npy")) for i in results] for stem in stems]


def run_on_gpu(
    plumb: Plumb, model: Model, runs: Sequence[Sequence[Array]], target: str
) -> list[list[Array]]:
    module = plumb.compile(model, f"--target={target}")
    return [plumb.run(module, inputs, results=len(model.graph.output)) for inputs in runs]


def check_seed(plumb: Plumb, seed: int, target: str = "cpu") -> None:
    real, machine = REALS[seed % len(REALS)], MACHINES[seed % len(MACHINES)]
    g = random_graph(seed, real, 2 + seed % (9 if np.dtype(real).itemsize > 2 else 3))
    results = g.choose_results()
    model = g.model(results)
    listing = [f"{x} is {x.dtype} {x.shape}" for x in g.named.values()] + g.lines
    (plumb.folder / "graph.txt").write_text("\n".join([f"{real} {machine}", *listing, ""]))
    runs = [[g.typed(x.runs[run]) for x in g.inputs] for run in range(RUNS)]
    if target == "cpu":
        actuals = run_guarded(plumb, model, runs, *machine)
    else:
        actuals = run_on_gpu(plumb, model, runs, target)
    for run, actual in enumerate(actuals):
        for x, got in zip(results, actual, strict=True):
            wanted, where = x.runs[run], f"{x} in run {run}"
            assert got.dtype == g.typed(wanted).dtype, f"{where} has the type {got.dtype}"
            assert got.shape == wanted.shape, f"{where} is {got.shape}, not {wanted.shape}"
            error = np.abs(got.astype(float) - wanted).max(initial=0)
            allowed = 0 if x.exact else TOLERANCES[real] * x.scale
            assert error <= allowed, f"{where} is off by {error:.3g}, over {allowed:.3g}"


def try_seed(target: str, seed: int) -> bool:
    """A failure leaves its files behind."""
    folder = Path(tempfile.mkdtemp(prefix=f"graph-{seed}-"))
    try:
        check_seed(Plumb(folder), seed, target)
    except (AssertionError, subprocess.TimeoutExpired) as error:
        print(f"{folder}: {traceback.format_exception_only(error)[0].strip()}", flush=True)
        return False
    for path in folder.iterdir():
        path.unlink()
    folder.rmdir()
    return True


def seeds_in(text: str) -> range:
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/graphs/run", description=__doc__)
    parser.add_argument(
        "seeds", nargs="*", type=seeds_in, default=[range(2000)], help="N, or FIRST:END"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    seeds = [seed for some in options.seeds for seed in some]
    with concurrent.futures.ProcessPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(functools.partial(try_seed, options.target), seeds))
    print(f"{sum(passed)} of {len(passed)} graphs agree with ONNX Runtime")
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
