"""Reads from a .tflite file what its converter drops: how inputs and results are quantised."""

import math
from enum import IntEnum
from mmap import mmap
from typing import Any, NamedTuple

from flatbuffers import number_types
from flatbuffers.table import Table

Quantization = tuple[float, int]  # A scale and a zero point.


class Subgraph(NamedTuple):
    name: bytes
    inputs: list[Quantization | None]
    results: list[Quantization | None]


# These are the numbers of fields in LiteRT's schema.fbs.
class _Field(IntEnum):
    MODEL_SUBGRAPHS = 2
    SUBGRAPH_TENSORS = 0
    SUBGRAPH_INPUTS = 1
    SUBGRAPH_OUTPUTS = 2
    SUBGRAPH_NAME = 4
    TENSOR_QUANTIZATION = 4
    QUANTIZATION_SCALE = 2
    QUANTIZATION_ZERO_POINT = 3


def read_subgraphs(data: mmap) -> list[Subgraph]:
    """The converter must have verified the file."""
    return [
        _subgraph(table) for table in _tables(_follow(Table(data, 0), 0), _Field.MODEL_SUBGRAPHS)
    ]


def _subgraph(table: Table) -> Subgraph:
    tensors = _tables(table, _Field.SUBGRAPH_TENSORS)
    inputs, results = (
        [_quantization(tensors[i]) for i in _numbers(table, field, number_types.Int32Flags)]
        for field in (_Field.SUBGRAPH_INPUTS, _Field.SUBGRAPH_OUTPUTS)
    )
    name = bytes(_numbers(table, _Field.SUBGRAPH_NAME, number_types.Uint8Flags))
    return Subgraph(name, inputs, results)


def _quantization(tensor: Table) -> Quantization | None:
    """None unless the whole tensor has one scale."""
    if not (offset := _offset(tensor, _Field.TENSOR_QUANTIZATION)):
        return None
    table = _follow(tensor, tensor.Pos + offset)
    scales = _numbers(table, _Field.QUANTIZATION_SCALE, number_types.Float32Flags)
    zero_points = _numbers(table, _Field.QUANTIZATION_ZERO_POINT, number_types.Int64Flags)
    is_per_tensor = len(scales) == len(zero_points) == 1
    return (scales[0], zero_points[0]) if is_per_tensor and 0 < scales[0] < math.inf else None


def _offset(table: Table, field: _Field) -> int:
    """0 if the field is absent. A vtable has two sizes and then the fields, all of two bytes."""
    return int(table.Offset(2 * (2 + field)))


def _follow(table: Table, position: int) -> Table:
    return Table(table.Bytes, table.Indirect(position))


def _positions(table: Table, field: _Field, width: int) -> range:
    """Where each element of a vector lies."""
    if not (offset := _offset(table, field)):
        return range(0)
    return range(start := table.Vector(offset), start + width * table.VectorLen(offset), width)


def _numbers(table: Table, field: _Field, kind: Any) -> list[Any]:
    return [table.Get(kind, at) for at in _positions(table, field, kind.bytewidth)]


def _tables(table: Table, field: _Field) -> list[Table]:
    width = number_types.UOffsetTFlags.bytewidth
    return [_follow(table, at) for at in _positions(table, field, width)]
