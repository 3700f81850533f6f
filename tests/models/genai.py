"""Checks the models of genai_models.py against ONNX Runtime: `genai.py FOLDER [FLAG...]`.

Each reads a prompt and then decodes, until its sliding windows have evicted tokens, and feeds its
own caches back. The flags are for plumb-compile. PYTHONPATH must name tests/support.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from helpers import Array, Model, Plumb, onnx_runtime

STEPS, WINDOW_CAPACITY = (5, 1, 1, 3, 1), 6
# Shares of the largest logit. A model with int4 weights asks for int8 activations, where one value
# that rounds the other way shows in the result. So it is also checked without them.
F32_TOLERANCE, INT8_TOLERANCE = 1e-4, 5e-2


def empty_caches(model: Model) -> dict[str, Array]:
    """The builder leaves the width of a head open, so it comes from the attention that reads it."""
    widths: dict[str, int] = {}
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            widths |= dict.fromkeys(node.input[3:5], head_width(model, node))
    caches = {}
    for port in model.graph.input:
        if port.name.startswith("past"):
            sizes = {"batch_size": 1, "past_sliding_length": WINDOW_CAPACITY}
            sizes["kv_cache_dim"] = widths.get(port.name, 0)
            dims = port.type.tensor_type.shape.dim
            shape = [dim.dim_value or sizes.get(dim.dim_param, 0) for dim in dims]
            caches[port.name] = np.zeros(shape, np.float32)
    return caches


def head_width(model: Model, attention: onnx.NodeProto) -> int:
    (result,) = (x for x in model.graph.value_info if x.name == attention.output[0])
    (heads,) = (a.i for a in attention.attribute if a.name == "num_heads")
    return int(result.type.tensor_type.shape.dim[2].dim_value // heads)


def step_inputs(model: Model, tokens: Array, start: int, caches: dict[str, Array]) -> list[Array]:
    known = caches | {"input_ids": tokens[:, start:], "attention_mask": np.ones_like(tokens)}
    for port in model.graph.input:
        if port.name == "position_ids":
            positions = np.arange(start, tokens.shape[1])[None]
            is_multimodal = len(port.type.tensor_type.shape.dim) == 3
            known[port.name] = np.stack([positions] * 3) if is_multimodal else positions
    return [known[port.name] for port in model.graph.input]


def use_f32_activations(model: Model) -> bool:
    """Returns whether that changed the model."""
    attributes = (a for node in model.graph.node for a in node.attribute)
    levels = [a for a in attributes if a.name == "accuracy_level" and a.i]
    for level in levels:
        level.i = 0
    return bool(levels)


def largest_error(model: Model, module: Path, plumb: Plumb) -> float:
    tokens = np.random.default_rng(0).integers(3, 256, (1, sum(STEPS)))
    names = [port.name for port in model.graph.output]
    ours = theirs = empty_caches(model)
    errors, start = [], 0
    for count in STEPS:
        seen = tokens[:, : start + count]
        actual = plumb.run(module, step_inputs(model, seen, start, ours), results=len(names))
        expected = onnx_runtime(model, step_inputs(model, seen, start, theirs))
        assert [x.shape for x in actual] == [x.shape for x in expected]
        errors.append(np.abs(actual[0] - expected[0]).max() / np.abs(expected[0]).max())
        presents = {past: names.index("present." + past.partition(".")[2]) for past in ours}
        ours = {past: actual[index] for past, index in presents.items()}
        theirs = {past: expected[index] for past, index in presents.items()}
        start += count
    return float(np.max(errors))


def main(folder: str, *flags: str) -> int:
    paths = sorted(Path(folder).resolve().glob("*/model.onnx"))
    failures = 0
    for path in paths:
        with tempfile.TemporaryDirectory() as scratch:
            plumb, model = Plumb(Path(scratch)), onnx.load(path)
            error = exact = largest_error(model, plumb.compile(path, *flags), plumb)
            if use_f32_activations(model):
                exact = largest_error(model, plumb.compile(model, *flags), plumb)
        agrees = error <= INT8_TOLERANCE and exact <= F32_TOLERANCE
        failures += not agrees
        verdict = "agrees" if agrees else "DIFFERS"
        print(f"{path.parent.name:22}{error:8.1e}, in f32 {exact:7.1e}  {verdict}", flush=True)
    return 1 if failures or not paths else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
