"""From jax.export's models, and StableHLO's portable bytecode, to StableHLO text, by jaxlib."""

import sys
from pathlib import Path
from typing import Any

import jax
from jax.extend import mlir
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters.mlir import dtype_to_ir_type, make_ir_context

from .._errors import CompileError
from .kinds import BYTECODE_MARK


def convert(folder: Path) -> None:
    """Reads standard input."""
    data = sys.stdin.buffer.read()
    if data.startswith(BYTECODE_MARK):
        _write(data, None, folder)
        return
    try:
        exported = jax.export.deserialize(bytearray(data))
    except ValueError as error:
        if "unregistered" not in str(error):
            raise
        raise CompileError(
            "its arguments or results hold a class that only your program has registered;"
            " give plumb.compile the result of jax.export.deserialize"
        ) from error
    convert_exported(exported, folder)


def convert_exported(exported: Any, folder: Path) -> Path:
    return _write(exported.mlir_module_serialized, exported, folder)


def _write(bytecode: bytes, exported: Any, folder: Path) -> Path:
    path = folder / "model.mlir"
    with make_ir_context() as context, ir.Location.unknown():
        module = mlir.deserialize_portable_artifact(bytes(bytecode), context)
        symbols = ir.SymbolTable(module.operation)
        if "main" in symbols:
            _name_arguments(symbols["main"], symbols)
        if exported:
            _restore_signature(symbols["main"], exported)
        with open(path, "wb") as file:
            module.operation.print(file=file, binary=True, enable_debug_info=True)
    return path


def _attributes(function: Any) -> list[dict[str, Any]]:
    """Those of each argument."""
    if "arg_attrs" not in function.attributes:
        return [{} for _ in function.arguments]
    return [{each.name: each.attr for each in own} for own in function.arg_attrs]


def _name_of(argument: Any, symbols: Any) -> str | None:
    """JAX names an argument by its location, which may be in a function that main wraps."""
    if isinstance(argument.location, ir.NameLoc):
        return str(argument.location.name_str)
    for use in argument.uses:
        if isinstance(use.owner, func.CallOp):
            return _name_of(symbols[use.owner.callee.value].arguments[use.operand_number], symbols)
    return None


def _name_arguments(main: Any, symbols: Any) -> None:
    attributes = _attributes(main)
    for argument, own in zip(main.arguments, attributes, strict=True):
        if name := _name_of(argument, symbols):
            own.setdefault("jax.arg_info", ir.StringAttr.get(name))
    main.arg_attrs = [ir.DictAttr.get(own) for own in attributes]


def _type_of(aval: Any) -> Any:
    """JAX drops no argument of a function that has symbols, so the shape is static."""
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        aval = jax.eval_shape(jax.random.key_data, aval)
    return ir.RankedTensorType.get(aval.shape, dtype_to_ir_type(aval.dtype))


def _restore_signature(main: Any, exported: Any) -> None:
    """Gives main the arguments of `exported.call`.

    JAX has dropped those that are unused, and for several platforms has added the index of one.
    """
    block, attributes = main.entry_block, _attributes(main)
    old = list(zip(block.arguments, attributes, strict=True))
    if len(exported.platforms) > 1:
        index, _ = old.pop(0)
        number = exported.platforms.index("cpu") if "cpu" in exported.platforms else 0
        value = ir.IntegerAttr.get(index.type.element_type, number)
        with ir.InsertionPoint.at_block_begin(block):
            index.replace_all_uses_with(
                stablehlo.constant(ir.DenseElementsAttr.get_splat(index.type, value))
            )
        block.erase_argument(0)
    tokens = len(exported.ordered_effects)
    kept = dict(zip(exported.module_kept_var_idx, old[tokens:], strict=True))
    attributes = [own for _, own in old[:tokens]]
    # Arguments can only be appended, so all are made anew, and then the old ones are erased.
    for number, aval in enumerate(exported.in_avals):
        argument, own = kept.get(number, (None, {}))
        type_ = argument.type if argument else _type_of(aval)
        new = block.add_argument(type_, ir.Location.unknown())
        if argument:
            argument.replace_all_uses_with(new)
        attributes.append(own)
    for _ in kept:
        block.erase_argument(tokens)
    signature = ir.FunctionType.get([each.type for each in block.arguments], main.type.results)
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    main.arg_attrs = [ir.DictAttr.get(own) for own in attributes]
