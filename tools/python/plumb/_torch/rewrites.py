"""Python's numbers in a decomposed graph, where torch.onnx would mistake them."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true


def apply(graph: Graph) -> None:
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node.target is operator.floordiv:
                _round_down(node)
            elif torch.Tag.pointwise in getattr(node.target, "tags", ()):
                _start_with_tensor(node)


def _value(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, Node) else argument


def _round_down(node: Node) -> None:
    """torch.onnx rounds the // of two sizes toward zero, which breaks -(-n // k)."""
    x, y = map(_value, node.args)
    if not (statically_known_true(x >= 0) and statically_known_true(y >= 0)):
        remainder = node.graph.call_function(operator.mod, node.args)
        multiple = node.graph.call_function(operator.sub, (node.args[0], remainder))
        remainder.meta["val"], multiple.meta["val"] = x % y, x - x % y
        node.update_arg(0, multiple)


def _start_with_tensor(node: Node) -> None:
    """torch.onnx cannot promote types in `1.0 - mask`, whose first operand is a number."""
    first, result = _value(node.args[0]), node.meta["val"]
    if torch.is_tensor(first) or str(node.target._schema.arguments[0].type) != "Tensor":
        return
    dtype = torch.result_type(first, _value(node.args[1]))
    target = torch.ops.aten.scalar_tensor.default
    tensor = node.graph.call_function(target, node.args[:1], {"dtype": dtype})
    with result.fake_mode:
        tensor.meta["val"] = torch.empty((), dtype=dtype)
    node.update_arg(0, tensor)
