"""Time a case in ONNX Runtime on the CPU, and print JSON: `ort_peer.py CASE THREADS SECONDS`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from peers import numbered, onnx_runtime
from timing import median_ms


def main(case: str, threads: str, seconds: str) -> None:
    inputs = [np.load(path) for path in numbered(Path(case), "input")]
    run = onnx_runtime(onnxruntime, Path(case), inputs, int(threads))
    figures = {"median_ms": median_ms(run, float(seconds)), "version": onnxruntime.__version__}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
