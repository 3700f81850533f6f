"""Calling plumb-diagnose, and the models that its tests share."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx_cases import model_of

from helpers import Array, Model, Plumb, random_floats

BENIGN = {"match", "rounding", "golden-precision", "quantization-step"}
EXACTLY = ("--expected_f32_threshold=0", "--expected_rtol=0")


def diagnose(
    plumb: Plumb, model: Any, inputs: Sequence[Array], expected: Sequence[Array], *flags: str
) -> dict[str, Any]:
    """The JSON object. Its verdict must agree with the exit status."""
    golden = [f.replace("--input", "--expected_output", 1) for f in plumb.input_flags(expected)]
    arguments = [*plumb.input_flags(inputs), *golden, *flags]
    done = plumb.call("diagnose", plumb.save(model), "--cpu=host", "--json", *arguments)
    assert done.returncode in (0, 1), done.stderr
    found: dict[str, Any] = json.loads(done.stdout)
    assert (done.returncode == 0) == (found["verdict"] in BENIGN)
    return found


def ruled_out(found: Mapping[str, Any]) -> list[str]:
    return [entry["cause"] for entry in found["ruled_out"]]


def named(lines: str, inputs: Mapping[str, Array], weights: Mapping[str, Any]) -> Model:
    """As model_of, with each node named like its first output, less any underscore."""
    model = model_of(lines, inputs, weights)
    for node in model.graph.node:
        node.name = node.output[0].lstrip("_")
    return model


def weights_of(shapes: Mapping[str, tuple[int, ...]], depth_axes: slice) -> dict[str, Array]:
    """Scaled so that a layer keeps the size of its input."""
    return {
        name: random_floats(*shape, seed=seed + 1) / math.sqrt(math.prod(shape[depth_axes]))
        for seed, (name, shape) in enumerate(shapes.items())
    }


class Perceptron:
    """Three layers with a GELU between them, as a model and in NumPy."""

    def __init__(self) -> None:
        self.x = random_floats(24, 64)
        self.weights = weights_of({"a": (64, 96), "b": (96, 80), "c": (80, 48)}, slice(1))

    def model(self, second_gelu: str = "none") -> Model:
        lines = f"""_first = MatMul(x, a)  _gelu1 = Gelu(_first)  _second = MatMul(_gelu1, b)
            _gelu2 = Gelu<approximate = "{second_gelu}">(_second)  y = MatMul(_gelu2, c)"""
        return named(lines, {"x": self.x}, self.weights)

    def compute(self, round_factor: Any, round_result: Any) -> Array:
        x = self.x
        for name, weight in self.weights.items():
            x = round_result(round_factor(x) @ round_factor(weight))
            if name != "c":
                erf = np.vectorize(math.erf)(x / math.sqrt(2))
                x = round_result((x * (1 + erf) / 2).astype(np.float32))
        return x
