"""The types of element, as ONNX names and numbers them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._errors import InputError
from .._foreign import bfloat16

# NumPy's names, by the numbers of TensorProto.DataType.
_NAMES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
    16: "bfloat16",
}  # fmt: skip
_NUMBERS = {name: number for number, name in _NAMES.items()}
_ONNX_NAMES = {"float32": "float", "float64": "double"}  # The others have NumPy's.
_TEXTS = {name: f"tensor({_ONNX_NAMES.get(name, name)})" for name in _NUMBERS}
NAMES_BY_TEXT = {text: name for name, text in _TEXTS.items()}


def dtype_of(element: int | DTypeLike) -> np.dtype[Any]:
    """An element's type may be given as NumPy's, or by its number."""
    if not isinstance(element, int):
        return np.dtype(element)
    if element not in _NAMES:
        raise InputError(f"Plumb has no tensors of ONNX's element type {element}; cast them")
    return named(_NAMES[element])


def named(name: str) -> np.dtype[Any]:
    return bfloat16() if name == "bfloat16" else np.dtype(name)


def number_of(dtype: np.dtype[Any]) -> int:
    return _NUMBERS[dtype.name]


def type_text(dtype: np.dtype[Any]) -> str:
    return _TEXTS.get(dtype.name, "tensor(string)")
