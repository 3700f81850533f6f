"""A signature's tensors in NumPy's terms, and the conversion of inputs that are not yet in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import Error, InputError

Array = NDArray[Any]

_DTYPES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "cf32": "complex64",
    "cf64": "complex128",
}


@dataclass(frozen=True)
class TensorInfo:
    """An input or a result. A dynamic dimension is its symbol, or an expression of symbols."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


def describe(name: str, element: str, shape: tuple[int | str, ...]) -> TensorInfo:
    return TensorInfo(name, _dtype(name, element), shape)


def _dtype(name: str, element: str) -> np.dtype[Any]:
    if element in _DTYPES:
        return np.dtype(_DTYPES[element])
    if element != "bf16":
        raise Error(f"'{name}' has the type {element}, which NumPy lacks")
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"'{name}' is bf16, for which NumPy needs `pip install ml_dtypes`") from None
    bf16: type[np.generic] = ml_dtypes.bfloat16
    return np.dtype(bf16)


def convert(value: ArrayLike, wanted: TensorInfo) -> Array:
    """`value` as the kernels read it, copied only if it must be."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"input '{wanted.name}' is not an array: {error}") from None
    if array.dtype == "V2" and wanted.dtype.name == "bfloat16":  # As numpy.load gives it.
        array = array.view(wanted.dtype)
    is_literal = isinstance(value, list | tuple | int | float | complex)
    if array.dtype != wanted.dtype and not _may_cast(array, wanted, is_literal):
        raise InputError(
            f"input '{wanted.name}' is {array.dtype}, but the model takes {wanted.dtype};"
            " convert it with astype if that is what you mean"
        )
    with np.errstate(over="ignore"):
        converted = np.require(array, wanted.dtype, ["C_CONTIGUOUS", "ALIGNED"])
    if is_literal and (overflowed := array[np.isinf(converted) & ~np.isinf(array)]).size:
        raise _misfit(overflowed[0], wanted)
    return converted


def _misfit(value: object, wanted: TensorInfo) -> InputError:
    return InputError(
        f"input '{wanted.name}' holds {value}, which does not fit the model's {wanted.dtype}"
    )


def _may_cast(array: Array, wanted: TensorInfo, is_literal: bool) -> bool:
    """No value may change, but Python's numbers have no width of their own, and are rounded.

    An integer array is never taken for floats: that is most often an image that was not scaled.
    """
    if is_literal and not array.size:
        return True
    if wanted.dtype.kind in "biu":
        if array.dtype.kind not in "biu":
            return False
        _check_range(array, wanted)
        return True
    if is_literal and array.dtype.kind in ("biufc" if wanted.dtype.kind == "c" else "biuf"):
        return True
    return array.dtype.kind not in "biu" and np.can_cast(array.dtype, wanted.dtype)


def _check_range(array: Array, wanted: TensorInfo) -> None:
    if np.can_cast(array.dtype, wanted.dtype) or not array.size:
        return
    is_bool = wanted.dtype.kind == "b"
    low, high = (0, 1) if is_bool else (np.iinfo(wanted.dtype).min, np.iinfo(wanted.dtype).max)
    for extreme in int(array.min()), int(array.max()):
        if not low <= extreme <= high:
            raise _misfit(extreme, wanted)
