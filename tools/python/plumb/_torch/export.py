"""What plumb.compile does with a torch.nn.Module, an ExportedProgram or a .pt2 file."""

import functools
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch._dynamo.convert_frame import compile_lock
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.onnx._internal.exporter._dynamic_shapes import convert_str_to_export_dim
from torch.onnx._internal.exporter._ir_passes import rename_axis
from torch.utils import _pytree as pytree

from .._errors import CompileError
from . import conditions, convert, signature


def to_onnx(
    model: object, folder: Path, example_inputs: object = None, dynamic_shapes: object = None
) -> Path:
    """Writes the model into `folder` as an ONNX file, with its weights beside it."""
    with compile_lock:  # Tracing changes state that Dynamo's own compilations rely on.
        return _to_onnx(model, folder, example_inputs, dynamic_shapes)


def _to_onnx(model: object, folder: Path, example_inputs: object, dynamic_shapes: object) -> Path:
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
        functional = convert.functionalize(program)
        _refuse_side_effects(functional, isinstance(model, torch.nn.Module) and model.training)
        onnx = convert.translate(functional)
    names = signature.input_names(program)
    results = signature.result_names(program, names.values())
    convert.name_signature(onnx.graph, list(names.values()), results)
    onnx.graph.name = "forward"
    rename_axis(onnx, signature.dimension_names(program, dynamic_shapes))
    needed = conditions.of(program, functional)
    if isinstance(model, torch.nn.Module):
        needed = _without_needless(needed, model, program)
    conditions.require(onnx.graph, needed, dict(zip(names, onnx.graph.inputs, strict=True)))
    path = folder / "model.onnx"
    ir.save(onnx, path, external_data="weights.bin")
    return path


def _load(path: Any) -> ExportedProgram:
    with open(path, "rb") as file, convert.quietly("read the .pt2 file"):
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
        or any(map(_drops_out, convert.nodes_of(program)))
    ):
        raise CompileError(
            "the module is in training mode, in which it drops values or updates its buffers;"
            " call its eval() first"
        )
    for spec in changed:
        kind = spec.kind.name.removesuffix("_MUTATION").removeprefix("USER_").lower()
        raise _keeps_state(f"{kind} '{spec.target}' in place")


def _drops_out(node: torch.fx.Node) -> bool:
    """A model may well sample in either mode, as a VAE does."""
    return convert.is_random(node) and not re.search("rand|normal|multinomial", str(node.target))


def _without_needless(
    needed: list[str], module: torch.nn.Module, program: ExportedProgram
) -> list[str]:
    """Drops each condition that a size is not 1, if the trace agrees with the module where it is.

    Much code asks that only to take a short cut, as attention does for a single token.
    """
    examples = pytree.tree_leaves(program.example_inputs)
    agrees = functools.cache(functools.partial(_agrees_at_one, module, program))
    kept = list(needed)
    for condition in needed:
        if excluded := re.fullmatch(r"args\[(\d+)\]\.size\(\)\[(\d+)\] (!=|>) 1", condition):
            size = examples[int(excluded[1])].shape[int(excluded[2])]
            if agrees(size):
                kept.remove(condition)
    return kept


def _agrees_at_one(module: torch.nn.Module, program: ExportedProgram, size: int) -> bool:
    """Tries the example inputs, with 1 for each dynamic dimension that has this size."""
    examples = pytree.tree_leaves(program.example_inputs)
    for i, traced in enumerate(signature.input_values(program)):
        for axis, symbol in enumerate(getattr(traced, "shape", ())):
            if isinstance(symbol, torch.SymInt) and examples[i].shape[axis] == size:
                examples[i] = examples[i].narrow(axis, 0, 1).contiguous()
    args, kwargs = program.call_spec.in_spec.unflatten(examples)
    try:
        with convert.quietly("run the module"), torch.no_grad():
            results = program.module(check_guards=False)(*args, **kwargs), module(*args, **kwargs)
            torch.testing.assert_close(*map(pytree.tree_leaves, results))
    except CompileError:
        return False
    return True
