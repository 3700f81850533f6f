"""The entry point of torch.compile(model, backend="plumb")."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .. import _tools
from .._errors import CompileError
from .._frameworks.conversion import import_failure, require_converter
from .._frameworks.kinds import PYTORCH


def compile_graph(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, _tools.Option] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of plumb.compile. Inductor's modes have no counterpart, and need none.

    Refusals are left to the first call, since Dynamo may answer a back end's exception by running
    the graph in eager PyTorch.
    """
    try:
        require_converter(PYTORCH, "torch.compile")
        _tools.require("plumb-compile")
        from .compiled import CompiledGraph

        return CompiledGraph(graph, options or {})
    except CompileError as error:
        return _refusing(str(error))
    except ImportError as error:
        return _refusing(import_failure(PYTORCH.extra, error))


def _refusing(sentence: str) -> Callable[..., Any]:
    def refuse(*_: Any) -> None:
        raise CompileError(sentence)

    return refuse


def _trace_recurrent_layers() -> None:
    """Otherwise Dynamo leaves nn.LSTM and its kin to eager PyTorch, and says nothing."""
    torch._dynamo.config.allow_rnn = True


compile_graph._dynamo_backend_init = _trace_recurrent_layers  # type: ignore[attr-defined]
