"""What a traced program assumes about the sizes of its inputs, and torch.onnx forgets.

A condition is a Python expression about `args`, the flat list of the program's inputs.
"""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import onnx_ir as ir
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils import _pytree as pytree

from .._errors import CompileError
from . import signature


def of(*programs: ExportedProgram) -> list[str]:
    """The conditions of a program, and of what it has been decomposed into."""
    paths = pytree.tree_leaves_with_path(signature.arguments(programs[0]))
    found = list(_ranges(programs[0]))
    for program in programs:
        for guard in program._guards_code:
            for path, index in paths:
                guard = re.sub(_source_pattern(path, index), f"args[{index}]", guard)
            found.append(guard)
    found += _ranges(programs[-1])
    return list(dict.fromkeys(found))


def _source_pattern(path: Sequence[Any], index: int) -> str:
    """How a guard may spell an input: by name, within *args or **kwargs, or by position."""
    name, rest = path[0].key, re.escape(pytree.keystr(path[1:]))
    starred = re.sub(r"^(\w+)_(\d+)$", r"['\1'][\2]", name)
    spellings = [re.escape(f"['{name}']"), re.escape(starred), rf"\['\w*kw\w*'\]\['{name}'\]"]
    return rf"\bL(?:{'|'.join(spellings)}){rest}|\bL\['flat_args'\]\[{index}\]"


def _ranges(program: ExportedProgram) -> Iterator[str]:
    """Like PyTorch, this takes a lower bound of 2 for an artefact of tracing."""
    first: dict[Any, str] = {}
    for index, value in enumerate(signature.input_values(program)):
        sizes = {f"args[{index}]": value}
        if isinstance(value, torch.Tensor):
            sizes = {f"args[{index}].size()[{axis}]": n for axis, n in enumerate(value.shape)}
        for code, size in sizes.items():
            if not isinstance(size, torch.SymInt):
                continue
            if first.setdefault(size.node.expr, code) != code:
                yield f"{code} == {first[size.node.expr]}"
            elif bounds := program.range_constraints.get(size.node.expr):
                if bounds.lower > 2:
                    yield f"{code} >= {bounds.lower}"
                if bounds.upper.is_Integer:
                    yield f"{code} <= {bounds.upper}"


def predicate(conditions: Sequence[str]) -> Callable[[Sequence[Any]], bool]:
    code = f"lambda args: ({') and ('.join(conditions) or True})"
    return cast(Callable[[Sequence[Any]], bool], eval(code, dict(SYMPY_INTERP)))


def require(graph: ir.Graph, conditions: Sequence[str], inputs: dict[int, ir.Value]) -> None:
    """Makes a run fail if it breaks a condition. `inputs` has the value of each of `args`.

    ONNX has no assertion. So each condition becomes a size that is negative if it is broken, and
    the first result is expanded by none of the axes of a tensor of that size.
    """
    emitter = _Emitter(graph, inputs)
    for condition in conditions if graph.outputs else ():
        text = re.sub(r"args\[(\d+)\]", lambda match: str(inputs[int(match[1])].name), condition)
        try:
            margin = emitter.margin(ast.parse(condition, mode="eval").body)
        except KeyError:
            raise CompileError(
                f"the model was traced on condition that {text}, which a module cannot check;"
                " leave those sizes out of dynamic_shapes"
            ) from None
        witness = emitter.node("ConstantOfShape", margin)
        witness.producer().name = f"traced on condition that {text}"
        no_axes = emitter.node("Shape", witness, end=0)
        result = graph.outputs[0]
        graph.outputs[0] = checked = emitter.node("Expand", result, no_axes)
        checked.name, result.name = result.name, checked.name
        checked.type, checked.shape = result.type, result.shape


class _Emitter:
    """Writes an expression as nodes on tensors of one element. KeyError is for what it lacks."""

    def __init__(self, graph: ir.Graph, inputs: dict[int, ir.Value]) -> None:
        self._graph, self._inputs = graph, inputs

    def node(self, op: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        result = ir.Value(name=f"condition/{len(self._graph)}")
        self._graph.append(ir.node(op, inputs, attributes, outputs=[result]))
        return result

    def margin(self, test: ast.expr) -> ir.Value:
        """An integer that is negative exactly if the test is false."""
        match test:
            case ast.BoolOp(op, values):
                return self.node("Min" if type(op) is ast.And else "Max", *map(self.margin, values))
            case ast.UnaryOp(ast.Not(), operand):
                return self.node("Sub", self._number(-1), self.margin(operand))
            case ast.Compare(left, [op], [right]):
                x, y = (right, left) if type(op) in (ast.Lt, ast.LtE) else (left, right)
                margin = self._value(ast.BinOp(x, ast.Sub(), y))
                is_strict = type(op) in (ast.Lt, ast.Gt, ast.NotEq)
                if type(op) in (ast.Eq, ast.NotEq):
                    ends = margin, self.node("Neg", margin)
                    margin = self.node("Max" if is_strict else "Min", *ends)
                if _is_float(x) or _is_float(y):
                    margin = self._rounded("Ceil" if is_strict else "Floor", margin)
                return self.node("Sub", margin, self._number(1)) if is_strict else margin
        raise KeyError(test)

    def _value(self, term: ast.expr) -> ir.Value:
        match term:
            case ast.Constant(int() | float() as number):
                return self._number(number)
            case ast.UnaryOp(ast.USub(), operand):
                return self.node("Neg", self._value(operand))
            case ast.BinOp(left, op, right):
                x, y = self._operands([left, right], _is_float(term))
                if type(op) is ast.FloorDiv:  # ONNX's Div truncates.
                    return self.node("Div", self.node("Sub", x, self.node("Mod", x, y)), y)
                return self.node(_OPERATORS[type(op)], x, y)
            case ast.Call(function, operands) if ast.unparse(function) in _FUNCTIONS:
                values = self._operands(operands, _is_float(term))
                return self.node(_FUNCTIONS[ast.unparse(function)], *values)
            case ast.IfExp(test, yes, no):
                holds = self.node("GreaterOrEqual", self.margin(test), self._number(0))
                return self.node("Where", holds, *self._operands([yes, no], _is_float(term)))
            case ast.Call(function, [operand]) if ast.unparse(function) in _ROOTS:
                return self.node("Sqrt", *self._operands([operand], True))
            case ast.Call(function, [operand]):
                [x], name = self._operands([operand], True), ast.unparse(function)
                return x if name in _TO_FLOAT else self._rounded(_ROUNDINGS[name], x)
        read = re.fullmatch(r"args\[(\d+)\](?:\.size\(\)\[(\d+)\])?", ast.unparse(term))
        if not read:
            raise KeyError(term)
        value = self._inputs[int(read[1])]
        if read[2] is None:
            return self.node("Reshape", value, self._number(1))
        return self.node("Shape", value, start=int(read[2]), end=int(read[2]) + 1)

    def _operands(self, terms: Sequence[ast.expr], as_floats: bool) -> list[ir.Value]:
        values = [self._value(term) for term in terms]
        return [self.node("Cast", x, to=ir.DataType.DOUBLE) if as_floats else x for x in values]

    def _rounded(self, op: str, x: ir.Value) -> ir.Value:
        return self.node("Cast", self.node(op, x), to=ir.DataType.INT64)

    def _number(self, number: float) -> ir.Value:
        dtype = ir.DataType.DOUBLE if isinstance(number, float) else ir.DataType.INT64
        return self.node("Constant", value=ir.tensor([number], dtype))


_OPERATORS = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Div: "Div",
    ast.Mod: "Mod",
    ast.Pow: "Pow",
}
_FUNCTIONS = {
    "abs": "Abs",
    "min": "Min",
    "max": "Max",
    "torch.sym_min": "Min",
    "torch.sym_max": "Max",
}
_ROUNDINGS = {
    "math.trunc": "Identity",
    "math.floor": "Floor",
    "math.ceil": "Ceil",
    "round": "Round",
}
_ROOTS = "math.sqrt", "torch._sym_sqrt"
_TO_FLOAT = "float", "torch.sym_float"


def _is_float(term: ast.AST) -> bool:
    match term:
        case ast.Constant(number):
            return isinstance(number, float)
        case ast.Call(function) if ast.unparse(function) not in _FUNCTIONS:
            return ast.unparse(function) in (*_TO_FLOAT, *_ROOTS)
    return isinstance(term, ast.Div) or any(map(_is_float, ast.iter_child_nodes(term)))
