"""Seeded random graphs that rearrange tensors whose dynamic sizes are 0, 1 and more.

`python shape_graphs.py FIRST COUNT` compares that range of seeds with ONNX Runtime.
"""

import argparse
import itertools
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.reference
import onnxruntime

from compare import run_guarded, run_on_gpu
from helpers import OPSET, Array, Model, Plumb, assert_close, feed, from_nodes

RUNS = 12
SIZES = [0, 0, 1, 1, 1, 2, 3, 4]
BOUNDS = [0, 0, 1, 1, 2, 3, -1, -1, -2, -3, 2**31 - 1, 2**63 - 1, -(2**31), -(2**63)]


class InvalidError(Exception):
    """The operator that was drawn does not suit its operands."""


@dataclass
class Case:
    model: Model
    runs: list[list[Array]]
    expected: list[list[Array]]


class Generator:
    """Grows a graph, and keeps every value for each run on which the graph is still valid.

    The first run has no size below 2, and always stays valid.
    """

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.names = (f"v{i}" for i in itertools.count())
        self.weights: dict[str, Array] = {}
        self.runs: list[dict[str, Array]] = [{} for _ in range(RUNS)]
        self.shapes: dict[str, list[int | str]] = {}
        lengths = [dict(zip("abc", self.random.sample(range(2, 7), 3), strict=True))]
        lengths += [{name: self.random.choice(SIZES) for name in "abc"} for _ in range(RUNS - 1)]
        for index in range(self.random.randint(1, 3)):
            self.add_input(f"x{index}", lengths)
        self.tensors = list(self.shapes)

    def add_input(self, name: str, lengths: Sequence[dict[str, int]]) -> None:
        """An axis has the name of its length, or else one of its own, and may then be 1 instead."""
        choices: list[int | str] = ["a", "a", "b", "b", "c", 1, 2]
        axes = self.random.choices(choices, k=self.random.randint(1, 3))
        if self.shapes and self.random.random() < 0.5:
            axes = [size[0] if isinstance(size, str) else size for size in self.shapes["x0"]]
        self.shapes[name] = [
            f"{axis}_{name}_{i}" if isinstance(axis, str) and self.random.random() < 0.4 else axis
            for i, axis in enumerate(axes)
        ]
        for index, (run, length) in enumerate(zip(self.runs, lengths, strict=True)):
            shape = [
                size
                if isinstance(size, int)
                else 1
                if index and len(size) > 1 and self.random.random() < 0.25
                else length[size[0]]
                for size in self.shapes[name]
            ]
            values = np.random.default_rng(self.random.getrandbits(32)).integers(-4, 5, shape)
            run[name] = values.astype(np.float32)

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        name = f"c{len(self.weights)}"
        self.weights[name] = np.array(value, dtype)
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = next(self.names)
        node = onnx.helper.make_node(op, inputs, [name], **attributes)
        evaluator = onnx.reference.ReferenceEvaluator(node, opsets={"": OPSET})
        valid = []
        for run in self.runs:
            try:
                operands = {key: run.get(key, self.weights.get(key)) for key in inputs}
                (result,) = evaluator.run(None, operands)
                valid.append(run | {name: np.asarray(result)})
            except Exception as error:
                if run is self.runs[0]:
                    raise InvalidError from error
        if any(run[name].size > 4096 or run[name].ndim > 5 for run in valid):
            raise InvalidError
        self.runs = valid
        self.nodes.append(node)
        return name

    def tensor(self) -> str:
        return self.random.choice(self.tensors)

    def rank(self, x: str) -> int:
        return self.runs[0][x].ndim

    def axis(self, x: str) -> int:
        if not self.rank(x):
            raise InvalidError
        return self.random.randrange(-self.rank(x), self.rank(x))

    def size(self, x: str, axis: int | None = None) -> str:
        """One dimension of x, as a list."""
        index = self.constant([self.axis(x) if axis is None else axis])
        return self.node("Gather", self.node("Shape", x), index)

    def integer(self, constants: Sequence[int]) -> str:
        """A list of one entry: one of the constants, or a size that may be shifted or negated."""
        if self.random.random() < 0.7:
            return self.constant([self.random.choice(constants)])
        size = self.size(self.tensor())
        op, operand = self.random.choice([("Add", 0), ("Add", -1), ("Mul", -1), ("Div", 2)])
        return self.node(op, size, self.constant([operand]))

    def join(self, entries: Sequence[str]) -> str:
        if not entries:
            raise InvalidError
        return self.node("Concat", *entries, axis=0)

    def slice(self, x: str) -> str:
        step = self.random.choice([1, 1, 1, 1, 2, -1, -2, 2**31 - 1])
        start, end = self.integer(BOUNDS), self.integer(BOUNDS)
        return self.node(
            "Slice", x, start, end, self.constant([self.axis(x)]), self.constant([step])
        )

    def pad(self, x: str) -> str:
        pads = self.join([self.integer([0, 1, 2]) for _ in range(2)])
        mode = self.random.choice(["constant", "constant", "edge", "wrap"])
        value = self.constant(7, np.float32)
        return self.node("Pad", x, pads, value, self.constant([self.axis(x)]), mode=mode)

    def reshape(self, x: str) -> str:
        like = x if self.random.random() < 0.6 else self.tensor()
        entries = [self.size(like, axis) for axis in range(self.rank(like))]
        if self.random.random() < 0.4:
            self.random.shuffle(entries)
        if len(entries) > 1 and self.random.random() < 0.5:
            at = self.random.randrange(len(entries) - 1)
            entries[at : at + 2] = [self.node("Mul", *entries[at : at + 2])]
        for literal in (-1, 0):
            if entries and self.random.random() < (0.5 if literal else 0.2):
                entries[self.random.randrange(len(entries))] = self.constant([literal])
        return self.node("Reshape", x, self.join(entries))

    def squeeze(self, x: str) -> str:
        y = self.node("Squeeze", x)
        if self.random.random() < 0.3:
            y = self.node("Mul", y, self.node("Squeeze", self.tensor()))
        restore = self.random.choice(["Expand", "Reshape", "Add"])
        return self.node(restore, y, x if restore == "Add" else self.node("Shape", x))

    def concat(self, x: str) -> str:
        return self.node("Concat", *self.random.sample([x, self.tensor()], 2), axis=self.axis(x))

    def compress(self, x: str) -> str:
        """Gives an axis a size that comes from data."""
        axis = self.axis(x) % self.rank(x)
        others = self.constant([i for i in range(self.rank(x)) if i != axis])
        sums = self.node("ReduceSum", x, others, keepdims=0, noop_with_empty_axes=1)
        mask = self.node("Greater", sums, self.constant(0, np.float32))
        return self.node("Compress", x, mask, axis=axis)

    def positions(self, x: str) -> str:
        """Counts along the last axis, from and to bounds that may leave nothing."""
        bounds = [self.integer([0, 1]), self.size(x, -1), self.constant([1])]
        scalars = [self.node("Squeeze", bound, self.constant([0])) for bound in bounds]
        return self.node("Cast", self.node("Range", *scalars), to=onnx.TensorProto.FLOAT)

    def branch(self, x: str) -> str:
        """An If on data, whose branches may be valid for different sizes."""
        total = self.node("ReduceSum", self.tensor(), keepdims=0)
        condition = self.node("Greater", total, self.constant(0, np.float32))
        runs, graphs, sides = self.runs, {}, []
        for name in ("then_branch", "else_branch"):
            self.runs, count = runs, len(self.nodes)
            operator = self.random.choice([self.slice, self.reshape, self.concat, self.arithmetic])
            y = operator(x)
            result = onnx.helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, None)
            graphs[name] = onnx.helper.make_graph(self.nodes[count:], name, [], [result])
            sides.append({id(run["x0"]): run[y] for run in self.runs})
            del self.nodes[count:]
        if len({y.ndim for side in sides for y in side.values()}) > 1:
            raise InvalidError
        y = next(self.names)
        self.nodes.append(onnx.helper.make_node("If", [condition], [y], **graphs))
        taken = [(run, sides[not run[condition]].get(id(run["x0"]))) for run in runs]
        self.runs = [run | {y: value} for run, value in taken if value is not None]
        return y

    def arithmetic(self, x: str) -> str:
        return self.node(self.random.choice(["Add", "Sub", "Max"]), x, self.tensor())

    def operators(self) -> list[tuple[int, Callable[[str], str]]]:
        """Each with its weight."""
        node, constant = self.node, self.constant

        def transpose(x: str) -> str:
            order = self.random.sample(range(self.rank(x)), self.rank(x))
            return node("Transpose", x, perm=order) if order else x

        return [
            (6, self.slice),
            (2, self.pad),
            (6, self.reshape),
            (2, self.squeeze),
            (3, self.concat),
            (2, self.compress),
            (2, transpose),
            (6, self.arithmetic),
            (2, self.branch),
            (1, self.positions),
            (1, lambda x: node("CumSum", x, constant(self.axis(x)))),
            (2, lambda x: node("Expand", x, node("Shape", self.tensor()))),
            (1, lambda x: node("MatMul", x, self.tensor())),
            (1, lambda x: node("Unsqueeze", x, constant([self.axis(x)]))),
            (1, lambda x: node("Flatten", x, axis=self.axis(x))),
            (1, lambda x: node("ReduceSum", x, constant([self.axis(x)]))),
            (1, lambda x: node("Gather", x, self.integer([0, -1]), axis=self.axis(x))),
            (1, lambda x: node("Tile", x, constant([2] * self.rank(x)))),
        ]

    def grow(self) -> None:
        """Adds an operator to one of the latest tensors, unless that spoils too many runs."""
        runs, count = self.runs, len(self.nodes)
        weights, operators = zip(*self.operators(), strict=True)
        try:
            y = self.random.choices(operators, weights)[0](self.random.choice(self.tensors[-2:]))
            has_one_rank = len({run[y].ndim for run in self.runs}) == 1
            if not has_one_rank or not self.runs[0][y].size or 2 * len(self.runs) < RUNS:
                raise InvalidError
            self.tensors.append(y)
        except InvalidError:
            self.runs = runs
            del self.nodes[count:]


def random_case(seed: int) -> Case:
    """A graph, with the runs on which ONNX Runtime and the reference implementation agree."""
    g = Generator(seed)
    wanted = len(g.shapes) + g.random.randint(2, 7)
    while len(g.tensors) < wanted:
        g.grow()
    results = [g.node("Identity", y) for y in g.tensors[len(g.shapes) :]]
    inputs = {name: g.runs[0][name] for name in g.shapes}
    model = from_nodes(g.nodes, inputs, results, g.weights, shapes=g.shapes)
    # Inferred shapes hold only for some sizes, and ONNX Runtime would enforce them.
    branches = [a.g for node in model.graph.node for a in node.attribute if a.g.node]
    for graph in (model.graph, *branches):
        del graph.value_info[:]
        for result in graph.output:
            result.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
            result.type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_mem_reuse = False
    case = Case(model, [], [])
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception:
        return case
    for run in g.runs:
        arguments = [run[name] for name in inputs]
        try:
            expected = session.run(None, feed(model, arguments))
        except Exception:
            continue
        if all(np.array_equal(y, run[name]) for y, name in zip(expected, results, strict=True)):
            case.runs.append(arguments)
            case.expected.append(expected)
    return case


def check_seed(plumb: Plumb, seed: int, target: str = "cpu") -> int:
    """Returns the number of runs that were compared."""
    case = random_case(seed)
    if not case.runs:
        return 0
    if target == "cpu":
        actual = run_guarded(plumb, case.model, case.runs)
    else:
        actual = run_on_gpu(plumb, case.model, case.runs, target)
    for got, expected in zip(actual, case.expected, strict=True):
        assert_close(got, expected)
    return len(case.runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    runs = failures = 0
    for seed in range(options.first, options.first + options.count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                runs += check_seed(Plumb(Path(folder)), seed, options.target)
            except AssertionError as error:
                failures += 1
                print(f"seed {seed}: {str(error).strip()[:300]}", flush=True)
    print(f"{runs} runs agree, and {failures} of {options.count} graphs fail")
    return failures > 0


if __name__ == "__main__":
    raise SystemExit(main())
