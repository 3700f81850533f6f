"""Times Plumb against ONNX Runtime on each workload of workloads.py.

A row has each side's least time, the speed (ONNX Runtime's time over Plumb's, so above 1 Plumb
leads) and the time to compile. Both sides get the same inputs and their results are compared. The
exit status is 0 only if every workload compiles, agrees, and has a speed of at least 0.9. --keep
leaves each model, its inputs, its --report and its --profile.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from workloads import WORKLOADS, Graph, Workload

FLOOR = 0.9
TIMEOUT_S = 30


class Timing(NamedTuple):
    plumb_ms: float
    peer_ms: float
    compile_s: float


def least_ms(run: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


def call(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, check=False)
    if done.returncode:
        raise RuntimeError(
            (done.stderr.strip() or f"status {done.returncode}").splitlines()[0][:150]
        )
    return done.stdout + (done.stderr if "--report" in command else "")


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """The bounds are loose, since this is no test of accuracy. Near ties may swap indices."""
    if ours.shape != theirs.shape:
        return False
    if theirs.dtype.kind != "f":
        return bool(np.mean(ours != theirs) <= 0.01)
    error = np.linalg.norm(ours.astype(np.float64) - theirs)
    return bool(error <= 0.02 * np.linalg.norm(theirs.astype(np.float64)))


def time_plumb(
    source: Path,
    inputs: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    theirs: float,
    flags: argparse.Namespace,
) -> Timing:
    """Compiles, checks and times the model, beside which it leaves its files."""
    folder = source.parent
    for i, array in enumerate(inputs):
        np.save(folder / f"input_{i}.npy", array)
    compiler = [flags.tools / "plumb-compile", source, "-o", folder / "model.plumb"]
    compiler += flags.flag
    start = time.perf_counter()
    call(*compiler)
    compile_s = time.perf_counter() - start

    timer = [
        flags.tools / "plumb-benchmark-module",
        f"--module={folder}/model.plumb",
        f"--threads={flags.threads}",
        f"--seconds={flags.seconds}",
        *(f"--input=@{folder}/input_{i}.npy" for i in range(len(inputs))),
    ]
    outputs = [f"--output=@{folder}/got_{i}.npy" for i in range(len(expected))]
    ours = json.loads(call(*timer, "--json", *outputs))["min_ms"]
    if flags.keep:
        (folder / "report.txt").write_text(call(*compiler, "--report"))
        (folder / "profile.txt").write_text(call(*timer, "--profile"))
    if not all(agree(np.load(folder / f"got_{i}.npy"), array) for i, array in enumerate(expected)):
        raise RuntimeError(f"the results differ (Plumb {ours:.3f} ms, the peer {theirs:.3f} ms)")
    return Timing(ours, theirs, compile_s)


def loosen(model: onnx.ModelProto) -> None:
    """Makes the inputs' sizes dynamic, but for those that weights usually fix: the channels of an
    image, and otherwise the last axis. Equal sizes get one name."""
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        fixed = 1 if len(dims) > 3 else len(dims) - 1 if len(dims) > 1 else None
        for axis, dim in enumerate(dims):
            if axis != fixed and dim.HasField("dim_value"):
                dim.dim_param = f"size_{dim.dim_value}"


def measure(build: Workload, folder: Path, flags: argparse.Namespace) -> Timing:
    g = Graph()
    model = g.model(build(g))
    if flags.dynamic:
        loosen(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = flags.threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    expected = session.run(None, g.feed)
    theirs = least_ms(partial(session.run, None, g.feed), flags.seconds)
    del session  # Its idle threads spin.

    for result, array in zip(model.graph.output, expected, strict=True):
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        result.type.CopyFrom(helper.make_tensor_type_proto(element, [None] * array.ndim))
    onnx.save(model, folder / "model.onnx")
    return time_plumb(folder / "model.onnx", list(g.feed.values()), expected, theirs, flags)


def run_sweep(
    description: str,
    peer: str,
    workloads: Mapping[str, Any],
    measure: Callable[[Any, Path, argparse.Namespace], Timing],
    floor: float,
    has_dynamic: bool = False,
) -> int:
    """Prints a row for each workload that the command line chooses, and gives the exit status."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tools", type=Path, metavar="TOOLS_DIR")
    parser.add_argument("--only", default="", metavar="REGEX")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1)
    parser.add_argument("--flag", action="append", default=[], help="an option of plumb-compile")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    if has_dynamic:
        parser.add_argument("--dynamic", action="store_true", help="make the inputs' sizes dynamic")
    flags = parser.parse_args()
    chosen = {name: build for name, build in workloads.items() if re.search(flags.only, name)}
    if not chosen:
        parser.error("no workload matches --only")

    speeds: dict[str, float] = {}
    failed = []
    print(f"{'workload':28}{'Plumb ms':>11}{peer + ' ms':>11}{'speed':>9}{'compile s':>11}")
    for name, build in chosen.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = flags.keep / name if flags.keep else Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                ours, theirs, compile_s = measure(build, folder, flags)
            except Exception as error:  # One workload's failure is a row, not the end.
                failed.append(name)
                print(f"{name:28} FAILED: {str(error)[:200]}", flush=True)
                continue
        speeds[name] = theirs / ours
        print(
            f"{name:28}{ours:11.3f}{theirs:11.3f}{speeds[name]:9.3f}{compile_s:11.2f}", flush=True
        )

    if speeds:
        mean, worst = (
            statistics.geometric_mean(speeds.values()),
            min(speeds, key=speeds.__getitem__),
        )
        print(
            f"geometric mean {mean:.2f}, worst {speeds[worst]:.3f} ({worst}), "
            f"{sum(s < 1 for s in speeds.values())} of {len(speeds)} below 1, {len(failed)} failed"
        )
    return 0 if not failed and min(speeds.values()) >= floor else 1


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    sys.exit(run_sweep(__doc__, "ORT", WORKLOADS, measure, FLOOR, has_dynamic=True))
