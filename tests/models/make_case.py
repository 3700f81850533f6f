"""Write a case for any ONNX model: `make_case.py MODEL INPUTS FOLDER`.

The inputs are the input_N.npy in the folder INPUTS, and otherwise seeded. The expected values are
ONNX Runtime's, with its graph optimisations off.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

# Of the largest result: several times what separates two correct runtimes on large f32 models.
TOLERANCE_SHARE = 5e-5
HALF_TOLERANCE_SHARE = 1e-2
LATER_DYNAMIC_SIZE = 32
NUMPY_NAMES = {"float": "float32", "double": "float64"}


def seeded(argument: Any, seed: int) -> np.ndarray:
    """The first dimension is usually a batch. 0 and 1 are valid as indices and as a mask."""
    shape = [
        size if isinstance(size, int) else LATER_DYNAMIC_SIZE if axis else 1
        for axis, size in enumerate(argument.shape)
    ]
    name = argument.type.removeprefix("tensor(").removesuffix(")")
    dtype = np.dtype(NUMPY_NAMES.get(name, name))
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape) if dtype.kind == "f" else random.random(shape) < 0.75
    return np.asarray(values).astype(dtype)


def open_session(model: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def write_case(
    folder: Path,
    session: Any,
    feed: dict[str, np.ndarray],
    share: float,
    results: list[str] | None = None,
) -> None:
    """The tolerance is `share` of the largest float result. It is written last."""
    for index, argument in enumerate(session.get_inputs()):
        np.save(folder / f"input_{index}.npy", feed[argument.name])
    largest = 0.0
    for index, result in enumerate(session.run(results, feed)):
        np.save(folder / f"expected_{index}.npy", result)
        if result.dtype.kind == "f":
            largest = max(largest, float(np.abs(result[np.isfinite(result)]).max(initial=0)))
    (folder / "tolerance").write_text(f"0 {share * largest:.3g}\n")


def main(model: Path, inputs: Path, folder: Path) -> None:
    session = open_session(model)
    feed = {}
    for index, argument in enumerate(session.get_inputs()):
        given = inputs / f"input_{index}.npy"
        feed[argument.name] = np.load(given) if given.exists() else seeded(argument, index)
    has_halves = any("float16" in result.type for result in session.get_outputs())
    write_case(folder, session, feed, HALF_TOLERANCE_SHARE if has_halves else TOLERANCE_SHARE)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
