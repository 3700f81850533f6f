"""Usage: PYTHONPATH=tests/support python tests/compatibility/freeze.py FOLDER [CASE...]

Writes a new set of kept modules with the tools in $PLUMB_TOOLS: one for each model and target, and
for each call of a function its inputs and the results of ONNX Runtime or NumPy. A set that has been
committed is never written again.
"""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx_cases import model_of

from helpers import Array, Model, Plumb, onnx_runtime, random_floats

TARGETS = {
    "x86_64": ["--triple=x86_64"],
    "aarch64": ["--triple=aarch64"],
    "armv7": ["--triple=armv7"],
    "riscv64": ["--triple=riscv64"],
    "wasm32": ["--triple=wasm32"],
    "cuda": ["--target=cuda"],
    "vulkan": ["--target=vulkan"],
    "metal": ["--target=metal"],
}


@dataclass
class Call:
    function: str
    inputs: Sequence[Array]
    expected: Sequence[Array]


@dataclass
class Case:
    model: Model | str
    calls: Sequence[Call]
    builds: Mapping[str, Sequence[str]]  # The flags for each module, whose name lists its targets.


def onnx_call(model: Model, inputs: Mapping[str, Array]) -> Call:
    arrays = list(inputs.values())
    return Call("main", arrays, onnx_runtime(model, arrays))


def control() -> Case:
    """Every instruction: sizes that are computed, checked and read back, a loop and a branch."""
    lines = """
        _sum = Add(x, y)
        part = Slice(_sum, #[1], #[-1], #[0], #[2])
        total = Loop(trips, #bool:True, x)
          <body = b (int64 i, bool c, float[n] v) => (bool more, float[n] w) {
            f = Cast<to = 1>(i)  w = Add(v, f)  more = Identity(c) }>
        chosen = If(go) <then_branch = t () => (float[n] r) { r = Neg(total) },
                         else_branch = e () => (float[n] r) { r = Identity(x) }>
        counted = Range(#0, trips, #1)
    """

    def inputs(n: int, m: int, trips: int, go: bool) -> dict[str, Array]:
        x, y = random_floats(n), random_floats(m, seed=1)
        return {"x": x, "y": y, "trips": np.array(trips), "go": np.array(go)}

    runs = [inputs(9, 1, 3, True), inputs(1, 6, 0, False)]
    model = model_of(lines, runs[0], shapes={"x": ["n"], "y": ["m"]})
    return Case(model, [onnx_call(model, run) for run in runs], TARGETS)


def layers() -> Case:
    """Weights, scratch, shared memory and subgroups, a value in another layout, and metadata."""
    lines = """
        _a = Conv<pads = [1, 1, 1, 1]>(x, taps, bias)  _b = Relu(_a)
        _c = Flatten(_b)  y = Softmax(_c)
    """
    inputs = {"x": random_floats(2, 3, 4, 4)}
    weights = {"taps": random_floats(4, 3, 3, 3) / 4, "bias": random_floats(4)}
    model = model_of(lines, inputs, weights)
    onnx.helper.set_model_props(model, {"labels": "ant,bee"})
    more = {
        "vulkan.baseline": ["--target=vulkan", "--vulkan-features=baseline"],
        "linked.o": ["--triple=x86_64", "--cpu=x86-64-v2", "--emit=object", "--name=model"],
    }
    return Case(model, [onnx_call(model, inputs)], TARGETS | more)


def functions() -> Case:
    """Several functions and targets in one module, a demoted input, and no value table."""
    text = """
      func.func @square(%x: tensor<4xi64>) -> tensor<4xi64> {
        %y = stablehlo.multiply %x, %x : tensor<4xi64>
        return %y : tensor<4xi64>
      }
      func.func @negate(%x: tensor<?xf32>) -> tensor<?xf32> {
        %y = stablehlo.negate %x : tensor<?xf32>
        return %y : tensor<?xf32>
      }"""
    i, x = np.array([-3, 0, 7, 46340]), random_floats(5)
    calls = [Call("square", [i], [(i * i).astype(np.int32)]), Call("negate", [x], [-x])]
    flags = ["--triple=x86_64", "--target=cpu,cuda,vulkan,metal", "--demote-i64", "--strip"]
    return Case(text, calls, {"x86_64+cuda+vulkan+metal": flags})


def types() -> Case:
    """Every element type."""
    dtypes = {
        "i1": bool, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
        "ui8": np.uint8, "ui16": np.uint16, "ui32": np.uint32, "ui64": np.uint64,
        "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
        "complex<f32>": np.complex64, "complex<f64>": np.complex128,
    }  # fmt: skip
    tensors = {f"%x{i}": f"tensor<3x{name}>" for i, name in enumerate(dtypes)}
    arguments = ", ".join(f"{value}: {tensor}" for value, tensor in tensors.items())
    values, results = ", ".join(reversed(tensors)), ", ".join(reversed(tensors.values()))
    text = f"func.func @main({arguments}) -> ({results}) {{ return {values} : {results} }}"
    inputs = [np.array([0, 1, 100]).astype(dtype) for dtype in dtypes.values()]
    builds = {name: TARGETS[name] for name in ("x86_64", "aarch64")}
    return Case(text, [Call("main", inputs, inputs[::-1])], builds)


def arguments() -> Case:
    """A launch with more arguments than Vulkan pushes, and more pointers than descriptors."""
    inputs = {f"x{i}": random_floats(5, seed=i) for i in range(33)}
    model = model_of(f"y = Sum({', '.join(inputs)})", inputs)
    return Case(model, [onnx_call(model, inputs)], TARGETS)


def assertions() -> Case:
    """An assertion about data, and the seed. A probability of 0 or 1 leaves no choice to a draw."""
    inputs = {"x": np.array([1, 0, 0, 1], np.float32), "i": np.array([3, -3, 0])}
    model = model_of("_p = Gather(x, i)  y = Bernoulli(_p)", inputs)
    return Case(model, [Call("main", list(inputs.values()), [inputs["x"][inputs["i"]]])], TARGETS)


def freeze(case: Case, folder: Path, plumb: Plumb) -> None:
    folder.mkdir(parents=True)
    source = plumb.save(case.model).rename(plumb.folder / folder.name)
    for name, flags in case.builds.items():
        output = name if name.endswith(".o") else f"{name}.plumb"
        plumb.succeed("compile", source.name, *flags, "-o", folder / output)
    for number, call in enumerate(case.calls):
        np.savez_compressed(folder / f"{call.function}.{number}.inputs.npz", *call.inputs)
        np.savez_compressed(folder / f"{call.function}.{number}.expected.npz", *call.expected)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for make in (control, layers, functions, types, arguments, assertions):
        if sys.argv[2:] and make.__name__ not in sys.argv[2:]:
            continue
        with tempfile.TemporaryDirectory() as work:
            freeze(make(), Path(sys.argv[1]).resolve() / make.__name__, Plumb(Path(work)))
