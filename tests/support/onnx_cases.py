"""Many nodes in one model, written a line each, so that one compilation checks them all.

    lines = "a = Slice(x, #[1], #[3])  \n  _t = Relu(x)  \n  b = Add(_t, #0.5)"

`#` begins a constant: int64 or float32, or of the NumPy type in `#int8:[1, 2]`. Every value whose
name does not begin with `_` is a result.
"""

import ast
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx.parser

from helpers import OPSET, Array, Model, Plumb, from_nodes, random_floats

CONSTANT = re.compile(r"#(?:(\w+):)?(\[[^#()]*\]|[-\w.]+)")


def model_of(
    lines: str,
    inputs: Mapping[str, Array],
    weights: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    opset: int = OPSET,
) -> Model:
    constants = dict(weights or {})

    def name_constant(match: re.Match[str]) -> str:
        value = np.array(ast.literal_eval(match[2]), match[1])
        name = f"constant{len(constants)}"
        constants[name] = (
            value.astype(np.float32) if value.dtype == float and not match[1] else value
        )
        return name

    text = CONSTANT.sub(name_constant, lines)
    nodes = onnx.parser.parse_graph("lines () => () {" + text + "}").node
    results = [name for node in nodes for name in node.output if name and name[0] != "_"]
    return from_nodes(nodes, inputs, results, constants, shapes=shapes, opset=opset)


def check_lines(
    plumb: Plumb,
    lines: str,
    inputs: Mapping[str, Array],
    *more_inputs: Mapping[str, Array],
    weights: Mapping[str, Any] | None = None,
    opset: int = OPSET,
    **options: Any,
) -> None:
    """Each of `more_inputs` replaces some inputs for another run of the same module.

    A dimension that differs between the runs is dynamic, and those that always agree share a name.
    """
    runs = [inputs, *({**inputs, **more} for more in more_inputs)]
    shapes = {
        name: [
            sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes))
            for sizes in zip(*(run[name].shape for run in runs), strict=True)
        ]
        for name in inputs
    }
    model = model_of(lines, inputs, weights, shapes=shapes, opset=opset)
    plumb.check(model, *(list(run.values()) for run in runs), **options)


# For formulas whose meaning does not depend on the processor: one variant compiles much sooner.
check_on_host = functools.partial(check_lines, flags=["--cpu=host"])


def integers(*values: Any, dtype: Any = np.int64) -> Array:
    return np.array(values, dtype)


def random_inputs(**shapes: Sequence[int]) -> dict[str, Array]:
    return {
        name: random_floats(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())
    }


def random_bytes(*shape: int, dtype: Any = np.uint8) -> Array:
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)
