"""Gives an ONNX case large weights that compress to almost nothing, and results to match."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx

import make_case

BLOCK = 32
LEAST_ELEMENTS = 1 << 15  # Smaller weights stay as they are.


def patterned(weight: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One random block, repeated over the first two axes with random signs.

    The signs keep sums from growing as they would over a mere repetition, and make a kernel that
    reads the wrong tile give a wrong answer. The mean and the spread are the weight's own.
    """
    rows, columns, *window = weight.shape
    sample = weight.ravel()[:: 1 + weight.size // 10**6].astype(np.float64)
    block = sample.std() * random.standard_normal((BLOCK, BLOCK, *window))
    both = sample.mean() + np.stack([block, -block])
    if weight.dtype.kind != "f":
        both = both.round().clip(sample.min(), sample.max())
    signs = random.integers(2, size=(-(-rows // BLOCK), -(-columns // BLOCK)))
    whole: np.ndarray = both.astype(weight.dtype)[signs].swapaxes(1, 2)
    return whole.reshape(-1, signs.shape[1] * BLOCK, *window)[:rows, :columns]


def pattern_weights(model: onnx.ModelProto) -> None:
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        weight = onnx.numpy_helper.to_array(tensor)
        is_numeric = weight.dtype.kind == "f" or weight.dtype in (np.int8, np.uint8)
        if is_numeric and weight.ndim >= 2 and weight.size >= LEAST_ELEMENTS:
            tensor.CopyFrom(onnx.numpy_helper.from_array(patterned(weight, random), tensor.name))


def save_model(model: onnx.ModelProto, folder: Path) -> None:
    """Empties the folder first, since ONNX appends to a file of weights that is there already."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.weights")


def is_stale(case: Path, source: Path) -> bool:
    """A case's tolerance is written last, so one that has it is whole."""
    made = case / "tolerance"
    return not made.exists() or made.stat().st_mtime < source.stat().st_mtime


def with_patterned_weights(case: Path, cache: Path, *, fix_shapes: bool = False) -> Path:
    """A case in `cache`, whose tolerance is the same share of the largest result as in `case`."""
    folder = cache.resolve() / case.name
    if folder == case.resolve():
        sys.exit(f"{case} lies in the cache and would be replaced. Give --cache another folder.")
    if not is_stale(folder, case / "model.onnx"):
        return folder
    model = onnx.load(case / "model.onnx")
    weights = {tensor.name for tensor in model.graph.initializer}
    arguments = [x for x in model.graph.input if x.name not in weights]
    feed = {x.name: np.load(case / f"input_{i}.npy") for i, x in enumerate(arguments)}
    for x in arguments if fix_shapes else []:
        for dim, size in zip(x.type.tensor_type.shape.dim, feed[x.name].shape, strict=True):
            dim.dim_value = size
    pattern_weights(model)
    largest = max(float(np.abs(np.load(file)).max()) for file in case.glob("expected_*.npy"))
    share = float((case / "tolerance").read_text().split()[1]) / largest
    save_model(model, folder)
    make_case.write_case(folder, make_case.open_session(folder / "model.onnx"), feed, share)
    return folder
