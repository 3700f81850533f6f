"""Operations that torch-mlir does not lower as PyTorch defines them. Each is refused or mended."""

import re
from typing import Any

from torch_mlir import ir

from .._errors import CompileError

_INDEXING = re.compile(r"torch\.aten\.(index\.Tensor|_?index_put)")


def operations(module: Any) -> list[Any]:
    found: list[Any] = []

    def note(operation: Any) -> Any:
        found.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(note)
    return found


def refusal(cause: str) -> CompileError:
    return CompileError(
        f"torch-mlir cannot lower it to StableHLO ({cause}); give plumb.compile the PyTorch model"
        " itself, or decompose the operator before exporting"
    )


def refuse_miscompiled(module: Any) -> None:
    """torch-mlir lowers these without complaint, but to something other than PyTorch computes."""
    for each in operations(module):
        if each.name.startswith("torch.aten.remainder."):
            raise refusal(f"it gives {each.name} the sign of the dividend")
        if each.name.startswith("torch.aten.max_pool") and _is_true(each.operands[-1]):
            raise refusal(f"it misplaces the windows of {each.name} with ceil_mode")
        if each.name == "torch.aten.prelu":
            x, slopes = (str(operand.type).partition("]")[0] for operand in each.operands)
            if x.count(",") > 1 and not slopes.endswith("[1"):
                raise refusal(f"it applies the slopes of {each.name} to the last axis")


def _is_true(value: Any) -> bool:
    is_constant = isinstance(value, ir.OpResult) and value.owner.name == "torch.constant.bool"
    return is_constant and bool(value.owner.attributes["value"].value)


def wrap_negative_indices(module: Any) -> None:
    """PyTorch counts a negative index from the end, but torch-mlir passes it to gather as it is."""
    for each in operations(module):
        if not _INDEXING.match(each.name):
            continue
        x, indices = each.operands[0], each.operands[1].owner
        for axis, index in enumerate(indices.operands):
            if re.search(r",si\d+>", str(index.type)):
                with ir.InsertionPoint(each), each.location:
                    indices.operands[axis] = _wrapped(index, x, axis)
        indices.move_before(each)


def _wrapped(index: Any, x: Any, axis: int) -> Any:
    """where(index < 0, index + x.size(axis), index)"""

    def emit(name: str, type_: object, *operands: Any, **attributes: Any) -> Any:
        results = [ir.Type.parse(str(type_))]
        return ir.Operation.create(f"torch.{name}", results, operands, attributes).result

    def integer(value: int) -> Any:
        return emit("constant.int", "!torch.int", value=ir.Attribute.parse(f"{value} : i64"))

    size = emit("aten.size.int", "!torch.int", x, integer(axis))
    from_end = emit("aten.add.Scalar", index.type, index, size, integer(1))
    mask_type = re.sub(r"si\d+", "i1", str(index.type))
    is_negative = emit("aten.lt.Scalar", mask_type, index, integer(0))
    return emit("aten.where.self", index.type, is_negative, from_end, index)
