"""From a module to an ExportedProgram to ONNX, by torch.export and the steps of torch.onnx.

torch.onnx.export itself would drop what a program changes in place, takes no further
decompositions, and spends a second on its registry in every call.
"""

import contextlib
import functools
import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import onnxscript.version_converter
import torch
from torch.export import ExportedProgram
from torch.onnx._internal.exporter import (
    _capture_strategies,
    _core,
    _decomp,
    _fx_passes,
    _registration,
)

from .._errors import CompileError
from . import decompositions, rewrites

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
    except CompileError as error:  # The tracer appends the node and its stack to the sentence.
        raise CompileError(str(error).partition("\n")[0]) from None
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise CompileError(f"PyTorch could not {step}: {_cause(error)}") from error
    finally:
        logging.disable(disabled)


def _cause(error: BaseException) -> str:
    """The exporter wraps the cause in pages of advice, which stay in the exception's chain."""
    operator = re.search(r"target=(?:torch\.ops\.)?([\w.]+?)(\.default)?\]", str(error))
    while error.__cause__ and isinstance(error, torch.onnx.OnnxExporterError):
        error = error.__cause__
    text = " ".join(str(error).strip().split("\n\n")[0].split())
    if operator and text.startswith("No ONNX function found"):
        return f"ONNX has no translation of {operator[1]}; write it with other operators"
    if unknown := re.match(r"Found <class '[\w.]*?(\w+)'> in output", text):
        return (
            f"it returns a {unknown[1]}, and not only tensors, tuples and dicts; leave that out, as"
            " use_cache=False does in transformers"
        )
    if isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
        return (
            "Python code depends on the values in a tensor; use torch.where or torch.cond there,"
            " or let torch.compile break the graph"
        )
    return text or type(error).__name__


@contextlib.contextmanager
def _tracing(is_dynamic: object) -> Iterator[None]:
    """As in torch.onnx, a size that is 1 in the example, or an RNN's length, may be dynamic."""
    with (
        torch.no_grad(),
        _capture_strategies.patch_dynamic_shape_rnn_decompositions(is_dynamic),
        torch.fx.experimental._config.patch(backed_size_oblivious=True),
    ):
        yield


class _DataAsView(torch.overrides.TorchFunctionMode):
    """torch.export loses sight of a tensor at `.data`, and then drops a write to it or fails."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            raise CompileError("the model assigns to a tensor's .data; use copy_ or a new tensor")
        return function(*args, **kwargs or {})


def capture(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> ExportedProgram:
    with _tracing(dynamic_shapes), _DataAsView():
        return torch.export.export(
            module, tuple(args), dict(kwargs), dynamic_shapes=dynamic_shapes, strict=False
        )


def nodes_of(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    return (node for module in program.graph_module.modules() for node in module.graph.nodes)


def is_random(node: torch.fx.Node) -> bool:
    """Dropout, attention and recurrent layers are so only with some of their arguments."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    arguments = node.target._schema.arguments
    given = {each.name: each.default_value for each in arguments if each.has_default_value()}
    given |= dict(zip((each.name for each in arguments), node.args, strict=False)) | node.kwargs
    return all(given.get(name, True) for name in ("train", "training", "p", "dropout", "dropout_p"))


def _translations() -> tuple[Any, dict[Any, Any]]:
    """torch.onnx's registry of translations, and the decompositions of all other operators."""
    return _translations_of(len(torch._C._dispatch_get_all_op_names()))


@functools.lru_cache(1)
def _translations_of(operator_count: int) -> tuple[Any, dict[Any, Any]]:
    """Importing a library such as torchvision adds operators, which the registry must then have."""
    registry = _registration.ONNXRegistry.from_torchlib(OPSET)
    kept = set(_decomp.get_onnx_implemented_overloads(registry)) - decompositions.MISTRANSLATED
    return registry, _decomp.create_onnx_friendly_decomposition_table(kept)


def functionalize(program: ExportedProgram) -> ExportedProgram:
    """The program in operators that ONNX has, with a further result for each tensor it changes."""
    with _tracing(program.range_constraints):
        program = program.run_decompositions(_translations()[1] | decompositions.table())
        for module in program.graph_module.modules():
            rewrites.apply(module.graph)
        _fx_passes.insert_type_promotion_nodes(program.graph_module)
        _fx_passes.remove_assertion_nodes(program.graph_module)
    return program


def translate(functional: ExportedProgram) -> ir.Model:
    """The rest of torch.onnx.export, without its optimiser, which takes longer than Plumb does."""
    model = _core._exported_program_to_onnx_program(functional, registry=_translations()[0]).model
    onnxscript.version_converter.convert_version(model, OPSET)
    return model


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
