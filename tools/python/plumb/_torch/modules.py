"""The modules of a graph from Dynamo: from the compile cache, or else exported and compiled."""

import ctypes
import functools
import itertools
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import onnx
import onnx_ir as ir
import onnxscript
import torch

from .. import _cache, _native, _tools
from .._compile import compile_into
from .._digest import Part, digest
from .._errors import CompileError
from .._model import Model, load
from . import conditions, memory
from .graph import Graph

Floats = tuple[tuple[int, float], ...]  # The position and value of each float that is a constant.


@functools.cache
def _pool(threads: int) -> "_native.Pool":
    """PyTorch's OpenMP threads spin for milliseconds after each operator, and would keep any others
    from their cores. So all graphs run on those, or without OpenMP share one pool.
    """
    gomp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
    return _native.pool(threads, ctypes.cast(gomp_parallel, ctypes.c_void_p).value or 0)


class Module:
    """A graph with some of its arguments as constants, for the sizes that `accepts` allows."""

    def __init__(self, graph: Graph, model: Model) -> None:
        self._model = model
        self.inputs = [graph.names.index(tensor.name) for tensor in model.inputs]
        self.changed: list[int] = json.loads(model.metadata["changed"])
        self.accepts = conditions.predicate(json.loads(model.metadata["conditions"]))
        self._is_random = json.loads(model.metadata["is_random"])
        self._layouts = [graph.layouts.get(i) for i in self.inputs]
        self._result_types = [memory.TORCH_TYPES[tensor.dtype] for tensor in model.results]

    def run(self, args: Sequence[Any]) -> list[torch.Tensor]:
        model, results = self._model, []
        inputs = [
            layout.dense(args[i]) if layout else torch.tensor(args[i])
            for i, layout in zip(self.inputs, self._layouts, strict=True)
        ]

        def allocate(index: int, shape: tuple[int, ...]) -> object:
            results.append(torch.empty(shape, dtype=self._result_types[index], device="cpu"))
            return memory.array_of(results[-1])

        if self._is_random:  # So torch.manual_seed makes the draws repeatable.
            model._native.runs = int(torch.randint(1 << 62, (), device="cpu"))
        arrays = tuple(map(memory.array_of, inputs))
        done = model._native.run(
            arrays, model._input_types, model._result_types, None, allocate, None
        )
        assert done is not None
        return results


class Builder:
    """Keeps the graph's exports, which have no weights, so new weights need only the compiler."""

    def __init__(self, graph: Graph, options: Mapping[str, _tools.Option]) -> None:
        self._graph = graph
        self._options = {"cpu": "host", **options}
        self._identity = graph.identity()
        self._exports: dict[Floats, list[onnx.ModelProto]] = {}
        self._load_options: dict[str, Any] = {"threads": _pool(torch.get_num_threads()), "seed": 0}

    def module(self, args: Sequence[Any], weights: Sequence[int], floats: Floats) -> Module:
        """A module that accepts `args`, and has those at `weights` and the `floats` as constants.

        Which sizes a module accepts is known only once it is exported. So the cache numbers a
        graph's modules, and the first that accepts these is taken.
        """
        stored = {i: self._graph.layouts[i].dense(args[i].detach()) for i in weights}
        build = functools.partial(self._compile, args, stored, floats)
        if any(map(_names_data, self._options.items())):
            with tempfile.TemporaryFile() as file:
                build(file)
                return Module(self._graph, load(_tools.path_of(file), **self._load_options))
        source = self._identity or [self._export(args, floats).SerializeToString()]
        parts: list[Part] = [*source, repr((weights, floats)), *_tools.flags(self._options)]
        parts += [torch.__version__, onnxscript.__version__]
        key = digest([*parts, *map(memory.bytes_of, stored.values())])
        models = (
            _cache.load([key, str(n)], build, **self._load_options) for n in itertools.count()
        )
        modules = (Module(self._graph, model) for model in models)
        return next(module for module in modules if module.accepts(args))

    def _export(self, args: Sequence[Any], floats: Floats) -> onnx.ModelProto:
        exports = self._exports.setdefault(floats, [])
        for export in exports:
            if conditions.predicate(_fact(export, "conditions"))(args):
                return export
        exports.append(ir.to_proto(self._graph.export(args, dict(floats))))
        assert conditions.predicate(_fact(exports[-1], "conditions"))(args)
        return exports[-1]

    def _compile(
        self,
        args: Sequence[Any],
        weights: Mapping[int, torch.Tensor],
        floats: Floats,
        file: IO[bytes],
    ) -> None:
        model = onnx.ModelProto()
        model.CopyFrom(self._export(args, floats))
        names = self._graph.names
        constants = {names[i]: weights[i] for i in weights.keys() - _fact(model, "changed")}
        with tempfile.TemporaryDirectory() as folder:
            path = _save(model, constants, Path(folder))
            try:
                compile_into(file, path, **self._options)
            except CompileError as error:
                raise CompileError(str(error).removeprefix(f"{path}: ")) from None


def _names_data(option: tuple[str, _tools.Option]) -> bool:
    """The cache's key does not cover the content of samples, or of a file."""
    name, value = option
    return name == "samples" or (isinstance(value, str | os.PathLike) and os.path.isfile(value))


def _fact(model: onnx.ModelProto, key: str) -> Any:
    return next(json.loads(entry.value) for entry in model.metadata_props if entry.key == key)


def _save(model: onnx.ModelProto, constants: Mapping[str, torch.Tensor], folder: Path) -> Path:
    """Turns the inputs of those names into initializers, whose data is in a file of its own."""
    graph = model.graph
    with (folder / "weights.bin").open("wb") as file:
        for value in [value for value in graph.input if value.name in constants]:
            tensor = constants[value.name]
            element = value.type.tensor_type.elem_type
            weight = graph.initializer.add(name=value.name, data_type=element, dims=tensor.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": "weights.bin", "offset": file.tell(), "length": tensor.nbytes}
            for key, fact in place.items():
                weight.external_data.add(key=key, value=str(fact))
            file.write(memory.bytes_of(tensor))
            file.write(bytes(-tensor.nbytes % 64))
            graph.input.remove(value)
    (folder / "graph.onnx").write_bytes(model.SerializeToString())
    return folder / "graph.onnx"
