"""Turns an f32 ONNX case into one with every float tensor in f16, as `model.half()` does."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from check_cases import largest
from pattern import is_stale, save_model
from workload import HALF, NARROW_SHARES


def narrowed(values: np.ndarray) -> np.ndarray:
    """A mask's lowest f32 becomes the lowest f16, since 0 times an infinity would be NaN."""
    if values.dtype != np.float32:
        return values
    limit = float(np.finfo(np.float16).max)
    return np.asarray(values.clip(-limit, limit), np.float16)


def narrow_graph(graph: onnx.GraphProto) -> None:
    tensors = list(graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                tensors.append(attribute.t)
            if node.op_type == "Cast" and (attribute.name, attribute.i) == (
                "to",
                TensorProto.FLOAT,
            ):
                attribute.i = TensorProto.FLOAT16
    for tensor in tensors:
        values = narrowed(numpy_helper.to_array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16


def in_halves(case: Path) -> Path:
    """The new case lies beside `case`, and expects the f32 model's results."""
    folder = case.with_name(case.name + HALF)
    if not is_stale(folder, case / "tolerance"):
        return folder
    model = onnx.load(case / "model.onnx")
    narrow_graph(model.graph)
    save_model(model, folder)
    for file in case.glob("*.npy"):
        np.save(folder / file.name, narrowed(np.load(file)))
    for file in case.glob("compile.flags"):
        shutil.copy(file, folder)
    scale = max(largest(np.load(file)) for file in case.glob("expected_*.npy"))
    (folder / "tolerance").write_text(f"0 {NARROW_SHARES['f16'] * scale:.3g}\n")
    return folder
