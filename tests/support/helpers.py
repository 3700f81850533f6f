"""Builds ONNX models, drives Plumb's tools on them, and judges the results independently.

    def test_relu(plumb):
        model = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
        plumb.check(model, [random_floats(5)])

The tools are those in $PLUMB_TOOLS, or in build/bin.
"""

import itertools
import os
import resource
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnx.reference
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
Model = onnx.ModelProto
Oracle = Callable[[Model, Sequence[Array]], list[Array]]
Done = subprocess.CompletedProcess[str]

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("PLUMB_TOOLS", ROOT / "build/bin")).resolve()
IR_VERSION = 10
OPSET = 21


def random_floats(*shape: int, seed: int = 0, dtype: Any = np.float32) -> Array:
    """Standard normal values, which differ from shape to shape."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def parse(text: str, weights: Mapping[str, Any] | None = None, *, opset: int = OPSET) -> Model:
    """A model from a graph in ONNX's text syntax, with `weights` as its initializers."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(initializers(weights))
    return model


def initializers(weights: Mapping[str, Any] | None) -> list[onnx.TensorProto]:
    return [onnx.numpy_helper.from_array(np.asarray(w), n) for n, w in (weights or {}).items()]


def from_nodes(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Array],
    outputs: Sequence[str],
    weights: Mapping[str, Any] | None = None,
    *,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    opset: int = OPSET,
) -> Model:
    """A model whose inputs are typed like the given arrays; `shapes` makes some symbolic."""
    arguments = [
        onnx.helper.make_tensor_value_info(
            name,
            onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
            (shapes or {}).get(name, array.shape),
        )
        for name, array in inputs.items()
    ]
    results = [onnx.helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = onnx.helper.make_graph(nodes, "main", arguments, results, initializers(weights))
    versions = dict.fromkeys((node.domain for node in nodes), 1) | {"": opset}
    imports = [onnx.helper.make_opsetid(*pair) for pair in versions.items()]
    model = onnx.helper.make_model(graph, ir_version=IR_VERSION, opset_imports=imports)
    return onnx.shape_inference.infer_shapes(model)


def feed(model: Model, inputs: Sequence[Array]) -> dict[str, Array]:
    weights = {weight.name for weight in model.graph.initializer}
    names = [argument.name for argument in model.graph.input if argument.name not in weights]
    return dict(zip(names, map(np.asarray, inputs), strict=True))


def onnx_runtime(model: Model, inputs: Sequence[Array]) -> list[Array]:
    """The results of ONNX Runtime, with its graph optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return list(session.run(None, feed(model, inputs)))


def onnx_reference(model: Model, inputs: Sequence[Array]) -> list[Array]:
    """The results of the ONNX project's reference implementation."""
    with np.errstate(all="ignore"):
        results = onnx.reference.ReferenceEvaluator(model).run(None, feed(model, inputs))
    return [np.asarray(result) for result in results]


def load(path: Path) -> Array:
    array: Array = np.load(path)
    return array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array


def assert_close(
    actual: Sequence[Array], expected: Sequence[Array], *, rtol: float = 1e-4, atol: float = 1e-5
) -> None:
    """Types and shapes must be equal, and so must values other than floats."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            wide = complex if wanted.dtype.kind == "c" else float
            np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol, atol)


def assert_refusal(done: Done, *words: str) -> None:
    """Exit status 2 and one sentence with all the words; only indented details may follow it."""
    assert done.returncode == 2, done.stderr
    assert "internal error" not in done.stderr
    sentence, *details = done.stderr.splitlines()
    assert all(line.startswith(" ") for line in details), done.stderr
    for word in words:
        assert word in sentence


def cap() -> None:
    """For `preexec_fn`: little time and memory, and the small stack of an application's thread."""
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    # AddressSanitizer has larger frames, and reserves terabytes.
    if "-fsanitize" not in os.environ.get("PLUMB_CC", ""):
        resource.setrlimit(resource.RLIMIT_STACK, (512 << 10, 512 << 10))
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


class Plumb:
    """The tools, with `folder` as their working directory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.serial = itertools.count()

    def new_path(self, suffix: str) -> Path:
        return self.folder / f"file{next(self.serial)}{suffix}"

    def call(self, tool: str, *arguments: object, **options: Any) -> Done:
        """Runs plumb-TOOL, whatever comes of it. `options` are those of subprocess.run."""
        command = [str(TOOLS / f"plumb-{tool}"), *map(str, arguments)]
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.run(
            command, cwd=self.folder, text=True, errors="replace", timeout=300, **pipes | options
        )

    def succeed(self, tool: str, *arguments: object, **options: Any) -> str:
        """Runs plumb-TOOL, which must succeed, and returns what it printed."""
        done = self.call(tool, *arguments, **options)
        assert done.returncode == 0, done.stderr + (done.stdout or "")
        return done.stdout

    def save(self, model: Model | str | Path) -> Path:
        """The path of an ONNX model, of MLIR text, or of a file that already exists."""
        if isinstance(model, Path):
            return model
        path = self.new_path(".mlir" if isinstance(model, str) else ".onnx")
        path.write_bytes(model.encode() if isinstance(model, str) else model.SerializeToString())
        return path

    def save_ir(self, text: str) -> Path:
        """The path of text in Plumb's own IR."""
        path = self.new_path(".ir")
        path.write_text(text)
        return path

    def input_flags(self, inputs: Sequence[Array]) -> list[str]:
        paths = [self.new_path(".npy") for _ in inputs]
        for path, array in zip(paths, inputs, strict=True):
            np.save(path, array)
        return [f"--input=@{path}" for path in paths]

    def compile(self, model: Model | str | Path, *flags: str) -> Path:
        module = self.new_path(".plumb")
        self.succeed("compile", self.save(model), *flags, "-o", module)
        return module

    def emit(self, model: Model | str | Path, form: str, *flags: str) -> str:
        return self.succeed("compile", self.save(model), f"--emit={form}", *flags)

    def run(
        self, module: Path, inputs: Sequence[Array], *flags: str, results: int = 1
    ) -> list[Array]:
        paths = [self.new_path(".npy") for _ in range(results)]
        outputs = [f"--output=@{path}" for path in paths]
        self.succeed(
            "run-module", f"--module={module}", *self.input_flags(inputs), *outputs, *flags
        )
        return [load(path) for path in paths]

    def evaluate(self, model: Model, inputs: Sequence[Array], *flags: str) -> list[Array]:
        """Compiles with `flags` and runs."""
        return self.run(self.compile(model, *flags), inputs, results=len(model.graph.output))

    def check(
        self,
        model: Model,
        *input_sets: Sequence[Array],
        flags: Sequence[str] = (),
        run_flags: Sequence[str] = (),
        oracle: Oracle = onnx_runtime,
        rtol: float = 1e-4,
        atol: float = 1e-5,
    ) -> Path:
        """Compiles once, compares with the oracle on each set of inputs, and returns the module."""
        assert input_sets
        module = self.compile(model, *flags)
        for inputs in input_sets:
            actual = self.run(module, inputs, *run_flags, results=len(model.graph.output))
            assert_close(actual, oracle(model, inputs), rtol=rtol, atol=atol)
        return module

    def refuses_model(
        self, model: Model | str | Path, *words: str, flags: Sequence[str] = ()
    ) -> str:
        """The compiler must refuse with these words and write nothing. Returns all it said."""
        source = self.save(model)
        before = set(self.folder.iterdir())
        done = self.call("compile", source, *flags, "-o", self.new_path(".plumb"))
        assert_refusal(done, *words)
        assert set(self.folder.iterdir()) == before
        return done.stderr

    def refuses_inputs(self, module: Path, inputs: Sequence[Array], *words: str) -> None:
        done = self.call("run-module", f"--module={module}", *self.input_flags(inputs))
        assert_refusal(done, *words)
