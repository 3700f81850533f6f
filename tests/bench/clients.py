# /// script
# requires-python = ">=3.11"
# dependencies = ["onnxruntime==1.32.0", "piper-tts==1.8.0", "faster-whisper==1.2.1",
#                 "fastembed==0.10.1", "optimum-onnx==0.1.0", "torch==2.16.0", "rapidocr==3.10.0"]
# ///
"""Runs libraries on ONNX Runtime and on Plumb in its place, and compares their results and times.

Each runs in a process of its own, and the two take turns. "Start" is the time spent in making
sessions, with Plumb's cache warm, and "job" is all that the library does for one request.
"""

import argparse
import importlib
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from client_programs import PROGRAMS, Job

TOLERANCE = 1e-3  # Of the largest value. A vocoder amplifies rounding a hundredfold.
STARTS, JOBS = 3, 7
PAUSE = 0.2  # In seconds. ONNX Runtime's threads spin for a while after a run.

job: Job
session_seconds = 0.0


def prepare(on_plumb: bool) -> None:
    if on_plumb:
        import plumb

        plumb.install_as_onnxruntime()
    library = importlib.import_module("onnxruntime")
    library.set_default_logger_severity(3)  # It would spend time on warnings about declared shapes.
    session = library.InferenceSession
    assert session.__module__.startswith("plumb") == on_plumb
    make = session.__init__

    def timed(*arguments: Any, **keywords: Any) -> None:
        global session_seconds
        began = time.perf_counter()
        make(*arguments, **keywords)
        session_seconds += time.perf_counter() - began

    session.__init__ = timed


def start(name: str) -> float:
    global job, session_seconds
    session_seconds = 0
    job = PROGRAMS[name]()
    return session_seconds


def run() -> tuple[float, list[Any]]:
    time.sleep(PAUSE)
    began = time.perf_counter()
    results = job()
    return time.perf_counter() - began, results


def difference(ours: list[Any], theirs: list[Any]) -> float:
    worst = 0.0
    for mine, other in zip(ours, theirs, strict=True):
        if isinstance(other, np.ndarray) and mine.shape == other.shape:
            worst = float(np.max([worst, np.abs(mine - other).max() / np.abs(other).max()]))
        elif isinstance(other, np.ndarray) or mine != other:
            return np.inf
    return worst


def compare(name: str) -> bool:
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, prepare, (False,)) as peer,
        ProcessPoolExecutor(1, spawn, prepare, (True,)) as ours,
    ):
        both = peer, ours
        starts = [[side.submit(start, name).result() for side in both] for _ in range(1 + STARTS)]
        runs = [[side.submit(run).result() for side in both] for _ in range(JOBS)]
    their_start, our_start = np.min(starts[1:], axis=0)
    their_job, our_job = np.min([[seconds for seconds, _ in pair] for pair in runs], axis=0)
    apart = difference(runs[-1][1][1], runs[-1][0][1])
    passes = bool(apart <= TOLERANCE and our_job <= their_job and our_start <= their_start)
    print(
        f"| {name} | {apart:.1g} | {our_job * 1e3:.0f} / {their_job * 1e3:.0f}"
        f" | {their_job / our_job:.2f} | {our_start * 1e3:.0f} / {their_start * 1e3:.0f} |"
        f"{'' if passes else ' FAILS'}",
        flush=True,
    )
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"of {', '.join(PROGRAMS)}")
    names = parser.parse_args().programs or PROGRAMS
    print("Times are Plumb's / ONNX Runtime's.\n")
    print("| program | difference | job, ms | speed-up | start, ms |\n|---|--:|--:|--:|--:|")
    return sum(not compare(name) for name in names) > 0


if __name__ == "__main__":
    sys.exit(main())
