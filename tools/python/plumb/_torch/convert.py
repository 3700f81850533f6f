"""From a module to an ExportedProgram to ONNX, by torch.export and torch.onnx."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.onnx._internal.exporter._capture_strategies import (
    patch_dynamic_shape_rnn_decompositions,
)

from .._errors import CompileError, Error
from . import decompositions

OPSET = 23  # The first with Attention and RMSNormalization.


@contextlib.contextmanager
def quietly(step: str) -> Iterator[list[warnings.WarningMessage]]:
    """Holds back what PyTorch prints, and turns its failure into one sentence about `step`."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(record=True) as caught,
            contextlib.redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("always")
            yield caught
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        raise CompileError(f"PyTorch could not {step}: {_cause(error)}") from error
    finally:
        logging.disable(disabled)


def _cause(error: BaseException) -> str:
    """The exporter wraps the cause in pages of advice, which stay in the exception's chain."""
    while error.__cause__ and isinstance(error, torch.onnx.OnnxExporterError):
        error = error.__cause__
    text = " ".join(str(error).strip().split("\n\n")[0].split())
    if missing := re.match(r"No ONNX function found for <\w+\(op='([^']+)'", text):
        return f"ONNX has no translation of {missing[1]}; write it with other operators"
    if isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
        return (
            "Python code depends on the values in a tensor; use torch.where or torch.cond there,"
            " or let torch.compile break the graph"
        )
    return text or type(error).__name__


def capture(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> ExportedProgram:
    """Traces the module. As in torch.onnx, a size that is 1 in the example may still be dynamic."""
    with (
        torch.no_grad(),
        patch_dynamic_shape_rnn_decompositions(dynamic_shapes),
        torch.fx.experimental._config.patch(backed_size_oblivious=True),
    ):
        return torch.export.export(
            module, tuple(args), dict(kwargs), dynamic_shapes=dynamic_shapes, strict=False
        )


def translate(program: ExportedProgram) -> tuple[ir.Model, ExportedProgram]:
    """The ONNX model, and the program without side effects from which it was translated.

    The model is not optimised, since that takes longer than Plumb does to compile it.
    """
    with torch.no_grad():
        converted = torch.onnx.export(
            decompositions.apply(program), opset_version=OPSET, optimize=False, verbose=False
        )
    return converted.model, converted.exported_program


def name_signature(graph: ir.Graph, inputs: Sequence[str], results: Sequence[str]) -> None:
    """Each result gets a node of its own, since it may also be an input or another result."""
    for i, value in enumerate(graph.outputs):
        copy = ir.node("Identity", [value], outputs=[ir.Value(type=value.type, shape=value.shape)])
        graph.append(copy)
        graph.outputs[i] = copy.outputs[0]
    wanted = {*inputs, *results}
    inner = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*graph.initializers.values(), *inner):
        if value.name in wanted:
            value.name = f"{value.name}/inner"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *results), strict=True):
        value.name = name
