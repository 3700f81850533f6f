"""From the torch.aten dialect, as IREE's turbine writes it, to StableHLO text, by torch-mlir."""

import re
import sys
from pathlib import Path
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import torch
from torch_mlir.passmanager import PassManager

from .._errors import CompileError
from .aten_gaps import operations, refusal, refuse_miscompiled, wrap_negative_indices
from .kinds import text_of

# These are the steps of torch-backend-to-stablehlo-backend-pipeline, but for its verifier, which
# rejects globals, and its expansion of CHLO, which Plumb reads and has better kernels for.
_LOWER_OPERATIONS = """builtin.module(
    torchdynamo-export-to-torch-backend-pipeline,
    func.func(convert-torch-to-stablehlo, convert-torch-to-arith, canonicalize, cse))"""
_LOWER_TYPES = """builtin.module(
    torch-func-backend-type-conversion-for-stablehlo,
    func.func(canonicalize, torch-finalizing-backend-type-conversion-for-stablehlo))"""

# Turbine keeps large weights and named parameters in the globals of IREE's `util` dialect, whose
# syntax torch-mlir does not know. In MLIR's generic syntax they pass through it to Plumb.
_NAME = r'@(?P<quote>"?)(?P<name>(?<=")[^"]*|[\w$.-]+)(?P=quote)'
_GLOBAL = rf"util\.global (?:(?:private|public|mutable) )*{_NAME}(?: \{{[^}}]*\}})?"
_END = r"(?= loc\(|$)"
_GENERIC_FORMS = {
    rf"{_GLOBAL} = (?P<value>.*?){_END}": (
        r'"util.global"() {sym_name = "\g<name>", initial_value = \g<value>} : () -> ()'
    ),
    rf"{_GLOBAL} : \S+": r'"util.global"() {sym_name = "\g<name>"} : () -> ()',
    rf"util\.global\.load (?:immutable )?{_NAME} :": (
        r'"util.global.load"() {global = @"\g<name>"} : () ->'
    ),
    rf"util\.global\.store (?P<value>\S+), {_NAME} : (?P<type>\S+)": (
        r'"util.global.store"(\g<value>) {global = @"\g<name>"} : (\g<type>) -> ()'
    ),
}


def convert(folder: Path) -> None:
    """Reads standard input."""
    with ir.Context() as context:
        torch.register_dialect(context)
        context.allow_unregistered_dialects = True
        _run(_LOWER_TYPES, ir.Module.create(ir.Location.unknown()))  # Only a pass loads torch_c.
        module = _parse(sys.stdin.buffer.read())
        refuse_miscompiled(module)
        wrap_negative_indices(module)
        _name_dimensions(module)
        _run(_LOWER_OPERATIONS, module)
        _refuse_unlowered(module)
        _run(_LOWER_TYPES, module)
        with open(folder / "model.mlir", "wb") as file:
            module.operation.print(file=file, binary=True)


def _parse(data: bytes) -> Any:
    try:
        return ir.Module.parse(_with_generic_globals(text_of(data)))
    except ir.MLIRError as error:
        raise CompileError(
            f"torch-mlir cannot read it ({_cause(error)}), so it may be damaged; export it again"
        ) from error


def _with_generic_globals(text: str) -> str:
    code, mark, weights = text.partition("{-#")
    code = re.sub(r"\r\n?", "\n", code)
    for custom, generic in _GENERIC_FORMS.items():
        code = re.sub(custom, generic, code, flags=re.MULTILINE)
    return code + mark + weights


def _cause(error: Any) -> str:
    first = error.error_diagnostics[0]
    line = re.search(r":(\d+):\d+", str(first.location))
    sentence = first.message.splitlines()[0].partition(": %")[0][:200]
    return f"line {line[1]}: {sentence}" if line else str(sentence)


def _name_dimensions(module: Any) -> None:
    """Moves the symbols of arguments to an attribute, since torch-mlir lowers none of them."""
    for binding in (
        each for each in operations(module) if each.name == "torch.bind_symbolic_shape"
    ):
        tensor, *symbols = binding.operands
        if isinstance(tensor, ir.BlockArgument):
            names = [symbol.owner.attributes["symbol_name"].value for symbol in symbols]
            sizes = binding.attributes["shape_expressions"].value.results
            by_text = {f"s{i}": name for i, name in enumerate(names)}
            dims = [ir.StringAttr.get(by_text.get(str(size), "")) for size in sizes]
            _set_attribute(tensor, "plumb.dim_names", ir.ArrayAttr.get(dims))
        binding.erase()


def _set_attribute(argument: Any, name: str, value: Any) -> None:
    attributes = argument.owner.owner.attributes
    empty = [ir.DictAttr.get()] * len(argument.owner.arguments)
    each = list(attributes["arg_attrs"]) if "arg_attrs" in attributes else empty
    own = {entry.name: entry.attr for entry in each[argument.arg_number]}
    each[argument.arg_number] = ir.DictAttr.get({**own, name: value})
    attributes["arg_attrs"] = ir.ArrayAttr.get(each)


def _run(pipeline: str, module: Any) -> None:
    try:
        PassManager.parse(pipeline).run(module.operation)
    except ir.MLIRError as error:
        _refuse_unlowered(module, ("torch.operator",))
        raise refusal(_cause(error)) from error


def _refuse_unlowered(
    module: Any, prefixes: tuple[str, ...] = ("torch.operator", "torch.aten.", "torch.prims.")
) -> None:
    """torch-mlir's own message would blame only a constant that one of them uses."""
    names = {
        each.attributes["name"].value if each.name == "torch.operator" else each.name
        for each in operations(module)
        if each.name.startswith(prefixes)
    }
    if names:
        raise refusal(f"it lacks {', '.join(sorted(names))}")
