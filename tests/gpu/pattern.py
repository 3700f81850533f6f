"""Gives an ONNX case large weights that compress to almost nothing, and results to match."""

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


def write_patterned(case: Path, folder: Path) -> None:
    """The tolerance is the same share of the largest result as in `case`."""
    model = onnx.load(case / "model.onnx")
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        weight = onnx.numpy_helper.to_array(tensor)
        is_numeric = weight.dtype.kind == "f" or weight.dtype in (np.int8, np.uint8)
        if is_numeric and weight.ndim >= 2 and weight.size >= LEAST_ELEMENTS:
            tensor.CopyFrom(onnx.numpy_helper.from_array(patterned(weight, random), tensor.name))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "weights").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    session = make_case.open_session(folder / "model.onnx")
    feed = {x.name: np.load(case / f"input_{i}.npy") for i, x in enumerate(session.get_inputs())}
    largest = max(float(np.abs(np.load(file)).max()) for file in case.glob("expected_*.npy"))
    share = float((case / "tolerance").read_text().split()[1]) / largest
    make_case.write_case(folder, session, feed, share)
