"""The names that the user gave to a program's inputs, results and dynamic dimensions."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree


def arguments(program: ExportedProgram) -> dict[str, Any]:
    """The arguments by their names, with the index of each leaf in place of its value."""
    spec = program.call_spec.in_spec
    args, kwargs = spec.unflatten(range(spec.num_leaves))
    names = program.module_call_graph[0].signature.forward_arg_names
    names = names or [f"input_{i}" for i in range(len(args))]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _leaf_names(tree: Any) -> dict[int, str]:
    """Such as "x", "pair.0" or "batch.ids"."""
    return {
        index: ".".join(re.sub(r"^\.|^\['?|'?\]$", "", str(key)) for key in path)
        for path, index in pytree.tree_leaves_with_path(tree)
    }


def input_values(program: ExportedProgram) -> list[Any]:
    """The fake tensor, symbol or constant that stands for each leaf of the arguments."""
    nodes, specs = program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs
    pairs = zip(nodes, specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def input_names(program: ExportedProgram) -> dict[int, str]:
    """The name of each leaf that is an input of the ONNX model, and not a constant."""
    names = _leaf_names(arguments(program))
    specs = [s for s in program.graph_signature.input_specs if s.kind == InputKind.USER_INPUT]
    return {i: names[i] for i, s in enumerate(specs) if not isinstance(s.arg, ConstantArgument)}


def result_names(program: ExportedProgram, inputs: Collection[str]) -> list[str]:
    spec = program.call_spec.out_spec
    names = _leaf_names(spec.unflatten(range(spec.num_leaves)))
    specs = [s for s in program.graph_signature.output_specs if s.kind == OutputKind.USER_OUTPUT]
    kept = [names[i] for i, s in enumerate(specs) if not isinstance(s.arg, ConstantArgument)]
    return [
        f"output.{name}".rstrip(".") if not name or name[0].isdigit() or name in inputs else name
        for name in kept
    ]


def dimension_names(program: ExportedProgram, dynamic_shapes: Any) -> dict[str, str]:
    """The user's name for each of the exporter's symbols."""
    inputs = input_values(program)
    names: dict[str, str] = {}
    for index, axis, dim in _named_axes(arguments(program), dynamic_shapes):
        size = inputs[index].shape[axis]
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
            names.setdefault(str(size), dim)
    for size in (s for x in inputs if isinstance(x, torch.Tensor) for s in x.shape):
        if isinstance(size, torch.SymInt):  # A program remembers each Dim, until it is saved.
            known = size.node.shape_env.source_name_to_debug_name
            for source in size.node.shape_env.var_to_sources.get(size.node.expr, ()):
                if source.name in known:
                    names.setdefault(str(size), known[source.name])
    return names


def _named_axes(tree: Any, shapes: Any) -> Iterator[tuple[int, int, str]]:
    """The input, the axis and the name of each string or Dim in `shapes`, which mirrors `tree`."""
    if not isinstance(shapes, Mapping | tuple | list):
        return
    if isinstance(tree, int):
        for axis, dim in shapes.items() if isinstance(shapes, Mapping) else enumerate(shapes):
            if isinstance(dim, str | Dim):
                yield tree, axis, dim if isinstance(dim, str) else dim.__name__
    elif isinstance(shapes, Mapping):
        for key in tree:
            yield from _named_axes(tree[key], shapes.get(key))
    else:
        children = pytree.tree_leaves(tree, is_leaf=lambda child: child is not tree)
        for child, shape in zip(children, shapes, strict=False):
            yield from _named_axes(child, shape)
