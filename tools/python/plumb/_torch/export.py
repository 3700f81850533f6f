"""What plumb.compile does with a torch.nn.Module, an ExportedProgram or a .pt2 file."""

import inspect
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.onnx._internal.exporter._dynamic_shapes import convert_str_to_export_dim
from torch.onnx._internal.exporter._ir_passes import rename_axis
from torch.utils import _pytree as pytree

from .._errors import CompileError
from . import convert


def to_onnx(
    model: object, folder: Path, example_inputs: object = None, dynamic_shapes: object = None
) -> Path:
    """Writes the model into `folder` as an ONNX file, with its weights beside it."""
    if isinstance(model, torch.nn.Module):
        program = _capture(model, example_inputs, dynamic_shapes)
    elif example_inputs is not None or dynamic_shapes is not None:
        raise CompileError(
            "an exported program has its inputs and dynamic shapes already;"
            " give example_inputs and dynamic_shapes only with a torch.nn.Module"
        )
    else:
        program = model if isinstance(model, ExportedProgram) else _load(model)
    with convert.quietly("convert the model to ONNX"):
        onnx, functional = convert.translate(program)
    _refuse_side_effects(functional, isinstance(model, torch.nn.Module) and model.training)
    arguments = _arguments(program)
    names = _input_names(program, arguments)
    convert.name_signature(onnx.graph, names, _result_names(program, names))
    onnx.graph.name = "forward"
    rename_axis(onnx, _dimension_names(program, arguments, dynamic_shapes))
    path = folder / "model.onnx"
    ir.save(onnx, path, external_data="weights.bin")
    return path


def _load(source: Any) -> ExportedProgram:
    is_path = isinstance(source, str | os.PathLike)
    with (
        open(source, "rb") if is_path else io.BytesIO(source) as file,
        convert.quietly("read the .pt2 file"),
    ):
        return torch.export.load(file)


def _capture(module: torch.nn.Module, examples: Any, dynamic_shapes: Any) -> ExportedProgram:
    module = getattr(module, "_orig_mod", module)  # What torch.compile has wrapped.
    if isinstance(examples, torch.Tensor):
        examples = (examples,)
    if not isinstance(examples, tuple | list | Mapping):
        raise CompileError(
            "a torch.nn.Module needs example inputs: a tensor, a tuple of its arguments, or a dict"
            " of its keyword arguments, as in plumb.compile(module, (x,))"
        )
    args, kwargs = ((), dict(examples)) if isinstance(examples, Mapping) else (examples, {})
    with convert.quietly("export the module") as warnings:
        # One tensor that is the example of two inputs would be traced as only one of them.
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, lambda x: x.detach().clone(), (args, kwargs)
        )
        if isinstance(dynamic_shapes, Mapping):  # Arguments that it does not name are static.
            given = list(inspect.signature(module.forward).parameters)[: len(args)]
            dynamic_shapes = {**dict.fromkeys((*given, *kwargs)), **dynamic_shapes}
        program = convert.capture(
            module, args, kwargs, convert_str_to_export_dim(dynamic_shapes)[0]
        )
    # The exporter only warns of a tensor that is assigned. One that is also read is state.
    for text in (str(warning.message) for warning in warnings):
        for name in re.findall(r"self\.([\w.]+)", text) if "assigned during export" in text else ():
            if name in program.constants:
                raise _keeps_state(f"attribute '{name}'")
    return program


def _keeps_state(what: str) -> CompileError:
    return CompileError(
        f"the model changes its {what}, which a compiled module cannot; return the new value"
        ' and pass it to the next call, or use torch.compile(model, backend="plumb")'
    )


def _refuse_side_effects(program: ExportedProgram, is_training: bool) -> None:
    """torch.onnx would drop them. Training mode is refused only where it changes the results."""
    changed = [s for s in program.graph_signature.output_specs if s.kind != OutputKind.USER_OUTPUT]
    if is_training and (
        any(spec.kind == OutputKind.BUFFER_MUTATION for spec in changed)
        or any(map(_drops_out, program.graph.nodes))
    ):
        raise CompileError(
            "the module is in training mode, in which it drops values or updates its buffers;"
            " call its eval() first"
        )
    for spec in changed:
        kind = spec.kind.name.removesuffix("_MUTATION").removeprefix("USER_").lower()
        raise _keeps_state(f"{kind} '{spec.target}' in place")


def _drops_out(node: torch.fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    names = (argument.name for argument in node.target._schema.arguments)
    given = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    if "dropout_p" in given:
        return bool(given["dropout_p"])
    is_dropout = (
        "dropout" in str(node.target) or "bernoulli" in str(node.target) or "train" in given
    )
    return is_dropout and all(given.get(name, True) for name in ("train", "p", "dropout"))


def _arguments(program: ExportedProgram) -> dict[str, Any]:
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


def _user_inputs(program: ExportedProgram) -> list[Any]:
    return [s.arg for s in program.graph_signature.input_specs if s.kind == InputKind.USER_INPUT]


def _input_names(program: ExportedProgram, arguments: Mapping[str, Any]) -> list[str]:
    names, inputs = _leaf_names(arguments), _user_inputs(program)
    return [names[i] for i, each in enumerate(inputs) if not isinstance(each, ConstantArgument)]


def _result_names(program: ExportedProgram, inputs: Sequence[str]) -> list[str]:
    spec = program.call_spec.out_spec
    names = _leaf_names(spec.unflatten(range(spec.num_leaves)))
    specs = [s for s in program.graph_signature.output_specs if s.kind == OutputKind.USER_OUTPUT]
    kept = [names[i] for i, s in enumerate(specs) if not isinstance(s.arg, ConstantArgument)]
    return [
        f"output.{name}".rstrip(".") if not name or name[0].isdigit() or name in inputs else name
        for name in kept
    ]


def _dimension_names(
    program: ExportedProgram, arguments: Mapping[str, Any], dynamic_shapes: Any
) -> dict[str, str]:
    """The user's name for each of the exporter's symbols."""
    values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    inputs = [values[each.name] for each in _user_inputs(program)]
    names: dict[str, str] = {}
    for index, axis, dim in _named_axes(arguments, dynamic_shapes):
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
