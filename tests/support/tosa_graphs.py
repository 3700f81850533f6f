"""Builds TOSA 1.0 graphs, and compares Plumb with the TOSA reference model on them.

    g = Graph()
    g.give(g.op("abs", g.input(random_codes(np.int32, 5))))
    check(plumb, g)

Plumb gets results of unknown rank, and the reference model gets those that MLIR infers.
"""

import importlib.util
import json
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from helpers import Array, Plumb, assert_close, load

ELEMENTS = {"bool": "i1", "bfloat16": "bf16"}
ENUMERATIONS = {"mode": "resize_mode", "nan_mode": "nan_mode", "rounding_mode": "rounding_mode"}


def random_codes(dtype: Any, *shape: int, bits: int | None = None, seed: int = 0) -> Array:
    """Uniform over the type, or over a signed one of `bits`. The first two are its ends."""
    limit = 1 << ((bits or np.iinfo(dtype).bits) - 1)
    codes = np.random.default_rng([seed, *shape]).integers(-limit, limit, shape)
    codes.flat[:2] = [-limit, limit - 1]
    return codes.astype(dtype)


def element_of(array: Array) -> str:
    name = array.dtype.name
    return ELEMENTS.get(name) or f"{'ui' if name[0] == 'u' else name[0]}{8 * array.itemsize}"


def tensor(shape: Sequence[object] | None, element: str) -> str:
    return f"tensor<{''.join(f'{size}x' for size in ('*' if shape is None else shape))}{element}>"


def dense(array: Array) -> str:
    if array.dtype.kind in "biu":
        return f"dense<{json.dumps(array.tolist())}>"
    return f'dense<"0x{array.tobytes().hex()}">'


def attribute(name: str, value: object) -> str:
    if name in ENUMERATIONS:
        return f"#tosa.{ENUMERATIONS[name]}<{value}>"
    if isinstance(value, list):
        return f"array<{'i32' if name == 'perms' else 'i64'}: {', '.join(map(str, value))}>"
    if isinstance(value, bool):
        return json.dumps(value)
    return f"{value} : i32" if isinstance(value, int) else str(value)


@dataclass(frozen=True)
class Value:
    name: str
    type: str

    @property
    def element(self) -> str:
        return self.type.removeprefix("tensor<").removesuffix(">").split("x")[-1]


@dataclass
class Node:
    op: str
    operands: Sequence[Value]
    results: Sequence[Value]
    attributes: str


def names(values: Sequence[Value]) -> str:
    return ", ".join(x.name for x in values)


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Array] = []
        self.arguments: list[Value] = []
        self.nodes: list[Node] = []
        self.results: list[Value] = []

    def input(self, array: Array, dynamic: Sequence[int] = (), element: str = "") -> Value:
        shape = ["?" if axis in dynamic else size for axis, size in enumerate(array.shape)]
        self.inputs.append(array)
        name = f"%arg{len(self.arguments)}"
        self.arguments.append(Value(name, tensor(shape, element or element_of(array))))
        return self.arguments[-1]

    def emit(
        self, op: str, operands: Sequence[Value], types: list[str], **more: Any
    ) -> list[Value]:
        results = [Value(f"%v{len(self.nodes)}_{i}", type) for i, type in enumerate(types)]
        attributes = ", ".join(f"{name} = {attribute(name, value)}" for name, value in more.items())
        self.nodes.append(Node(op, operands, results, attributes))
        return results

    def const(self, array: Array, element: str = "") -> Value:
        type = tensor(array.shape, element or element_of(array))
        return self.emit("const", [], [type], values=f"{dense(array)} : {type}")[0]

    def one(self, number: float, element: str) -> Value:
        """A zero point, a shift or the like."""
        type = tensor([1], element)
        text = number if element[0] == "i" else float(number)
        return self.emit("const", [], [type], values=f"dense<{text}> : {type}")[0]

    def shape(self, *sizes: int) -> Value:
        values = f"dense<{list(sizes)}> : tensor<{len(sizes)}xindex>"
        return self.emit("const_shape", [], [f"!tosa.shape<{len(sizes)}>"], values=values)[0]

    def op(
        self,
        op: str,
        *operands: Value,
        to: str = "",
        shape: Sequence[int] | None = None,
        **more: Any,
    ) -> Value:
        """The result has elements of type `to`, or those of the first operand."""
        return self.emit(op, operands, [tensor(shape, to or operands[0].element)], **more)[0]

    def rescale(
        self,
        x: Value,
        multiplier: Any,
        shift: Any,
        to: str,
        zeros: tuple[int, int] = (0, 0),
        rounding: str = "DOUBLE_ROUND",
        **more: Any,
    ) -> Value:
        multipliers = np.array(
            multiplier, np.int32 if more.get("scale32", True) else np.int16, ndmin=1
        )
        factors = [self.const(multipliers), self.const(np.array(shift, np.int8, ndmin=1))]
        points = [self.one(zeros[0], x.element), self.one(zeros[1], to)]
        flags: dict[str, Any] = {
            "scale32": True,
            "input_unsigned": False,
            "output_unsigned": False,
        } | more
        flags["per_channel"] = multipliers.size > 1
        return self.op("rescale", x, *factors, *points, to=to, rounding_mode=rounding, **flags)

    def give(self, *results: Value) -> None:
        self.results += results

    def text(self, other_types: Mapping[Value, str] | None = None) -> str:
        def types(values: Sequence[Value]) -> str:
            return ", ".join((other_types or {}).get(x, x.type) for x in values)

        arguments = ", ".join(f"{x.name}: {types([x])}" for x in self.arguments)
        lines = [f"func.func @main({arguments}) -> ({types(self.results)}) {{"]
        for node in self.nodes:
            lines.append(
                f'{names(node.results)}{" = " * bool(node.results)}"tosa.{node.op}"'
                f"({names(node.operands)}) {{{node.attributes}}}"
                f" : ({types(node.operands)}) -> ({types(node.results)})"
            )
        return "\n".join([*lines, f"return {names(self.results)} : {types(self.results)}", "}"])

    def static_text(self, inputs: Sequence[Array]) -> str:
        """With the shapes of `inputs`, and those that follow from them."""
        types = {x: tensor(a.shape, x.element) for a, x in zip(inputs, self.arguments, strict=True)}
        if "*" in self.text():
            inferred = mlir_22(self.text(types), "--tosa-infer-shapes", "--mlir-print-op-generic")
            found = re.findall(r'"tosa\..* -> (.*)', inferred.decode())
            for node, type in zip(self.nodes, found, strict=True):
                types |= {x: type for x in node.results if "*" in x.type}
        return self.text(types)


def call(program: str | Path, *arguments: str | Path, text: str = "") -> bytes:
    done = subprocess.run([program, *arguments], input=text.encode(), capture_output=True)
    assert done.returncode == 0, (done.stderr + done.stdout).decode()[:2000]
    return done.stdout


def tosa_tool(name: str, *arguments: str | Path, text: str = "") -> bytes:
    """One of the reference model's programs, which are built on LLVM 24."""
    package = importlib.util.find_spec("tosa_tools")
    assert package and package.submodule_search_locations, "see tests/requirements-tosa.txt"
    return call(Path(package.submodule_search_locations[0], "bin", name), *arguments, text=text)


def mlir_22(text: str, *flags: str) -> bytes:
    return call(shutil.which("mlir-opt-22") or "mlir-opt", *flags, text=text)


def reference(plumb: Plumb, text: str, inputs: Sequence[Array], results: int) -> list[Array]:
    """What the reference model makes of a function in generic form, with static shapes."""
    graph, description = plumb.new_path(".tosa"), plumb.new_path(".json")
    tosa_tool("tosa-translate", "--serialize", "-o", graph, text=text)
    outputs = [plumb.new_path(".npy") for _ in range(results)]
    test = {
        "tosa_file": graph.name,
        "ifm_name": [f"TosaInput_{i}" for i in range(len(inputs))],
        "ifm_file": [Path(flag.split("@")[1]).name for flag in plumb.input_flags(inputs)],
        "ofm_name": [f"TosaOutput_{i}" for i in range(results)],
        "ofm_file": [path.name for path in outputs],
    }
    description.write_text(json.dumps(test))
    tosa_tool("tosa_reference_model", f"--test_desc={description}")
    return [load(path) for path in outputs]


def check(
    plumb: Plumb,
    graph: Graph,
    *more_inputs: Sequence[Array],
    model: str | Path | None = None,
    flags: Sequence[str] = ("--cpu=host",),
    rtol: float = 1e-5,
    atol: float = 1e-5,
) -> None:
    """Compiles the graph, or a `model` that means the same, once for all the inputs."""
    module, count = plumb.compile(model or graph.text(), *flags), len(graph.results)
    for inputs in (graph.inputs, *more_inputs):
        expected = reference(plumb, graph.static_text(inputs), inputs, count)
        assert_close(plumb.run(module, inputs, results=count), expected, rtol=rtol, atol=atol)
