"""The outputs of a graph from Dynamo: which a module computes, and which are views.

An output that shares memory with an input or another output must do so here too, since the caller
may write to either.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, free_symbols
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from .layout import Layout

_NUMBER_TYPES = {torch.SymBool: torch.bool, torch.SymFloat: torch.float64, float: torch.float64}


def example_of(node: Node) -> Any:
    return node.meta.get("example_value")


class Outputs:
    computed: list[Node]  # The module's last results.
    layouts: list[Layout | None]  # Of each of those, or None for a number.

    def __init__(self, graph: Graph) -> None:
        self._inputs = {node: i for i, node in enumerate(graph.find_nodes(op="placeholder"))}
        self._symbols = {
            example_of(node).node.expr: i
            for node, i in self._inputs.items()
            if isinstance(example_of(node), torch.SymInt)
        }
        nodes = graph.output_node().args[0]
        bases = [self._base(node) for node in nodes]
        shared = {base for base, count in Counter(bases).items() if count > 1} | set(self._inputs)
        bases = [base if base in shared else node for node, base in zip(nodes, bases, strict=True)]
        self.computed = [base for base in dict.fromkeys(bases) if base not in self._inputs]
        self.examples = examples = list(map(example_of, self.computed))
        self.layouts = [Layout.of(x) if torch.is_tensor(x) else None for x in examples]
        code = "".join(f"{self._code(*pair)}, " for pair in zip(nodes, bases, strict=True))
        self._assemble: Callable[[Sequence[Any], Sequence[Any]], tuple[Any, ...]]
        self._assemble = eval(f"lambda args, results: ({code})", dict(SYMPY_INTERP))

    def stored(self, values: Sequence[Any]) -> list[torch.Tensor]:
        """The values of `computed` as the module's results."""
        stored = [
            layout.stored(value) if layout else _as_tensor(value, example_of(node))
            for node, layout, value in zip(self.computed, self.layouts, values, strict=True)
        ]
        return stored or [torch.zeros(0)]  # A module needs a result.

    def assemble(self, args: Sequence[Any], results: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        """The graph's outputs, from its arguments and the module's results."""
        pairs = zip(self.layouts, results, strict=False)
        return self._assemble(
            args, [layout.logical(y) if layout else y.item() for layout, y in pairs]
        )

    def _base(self, node: Node) -> Node:
        """The node that made the memory of which `node` is a view, if its place there is known."""
        view, base = example_of(node), node
        if not torch.is_tensor(view) or view.layout != torch.strided or view.is_nested:
            return node
        source: Node | None = node
        while source:
            base = source if torch.is_tensor(example_of(source)) else base
            source = next((n for n in source.all_input_nodes if _shares_memory(n, view)), None)
        whole = example_of(base)
        is_known = free_symbols([view, whole]) <= self._symbols.keys()
        return base if is_known and view.dtype == whole.dtype and not view.is_conj() else node

    def _code(self, node: Node, base: Node) -> str:
        is_input = base in self._inputs
        code = (
            f"args[{self._inputs[base]}]" if is_input else f"results[{self.computed.index(base)}]"
        )
        view, whole = example_of(node), example_of(base)
        if view is whole:
            return code
        code += ".detach()" if whole.requires_grad and not view.requires_grad else ""
        sizes, strides = (", ".join(map(self._size, each)) for each in (view.shape, view.stride()))
        offset = f"{self._size(view.storage_offset())} - {self._size(whole.storage_offset())}"
        return f"{code}.as_strided([{sizes}], [{strides}], {code}.storage_offset() + {offset})"

    def _size(self, size: int | torch.SymInt) -> str:
        if isinstance(size, int):
            return str(size)
        expression = size.node.expr
        names = {s: type(s)(f"args[{self._symbols[s]}]") for s in expression.free_symbols}
        return f"({PythonPrinter().doprint(expression.xreplace(names))})"


def _shares_memory(node: Node, view: torch.Tensor) -> bool:
    tensors = (x for x in pytree.tree_leaves(example_of(node)) if torch.is_tensor(x))
    return any(torch._C._is_alias_of(x, view) for x in tensors)


def _as_tensor(number: Any, example: Any) -> torch.Tensor:
    dtype = _NUMBER_TYPES.get(type(example), torch.bool if type(example) is bool else torch.int64)
    return number.to(dtype) if torch.is_tensor(number) else torch.scalar_tensor(number, dtype=dtype)
