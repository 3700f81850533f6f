"""A signature's tensors in NumPy's terms, and the conversion of inputs that are not yet in them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._cuda import DeviceTensor
from ._errors import Error, InputError
from ._foreign import REFUSALS, bfloat16, from_dlpack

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
    return bfloat16(f"'{name}'")


def view(value: object, name: str) -> Array | DeviceTensor:
    """`value` where it lies, if it is a tensor, and otherwise an array that is made of it."""
    if isinstance(value, np.ndarray | DeviceTensor):
        return value
    unshared: Exception | None = None
    if hasattr(value, "__dlpack__"):
        try:
            return from_dlpack(value)
        except REFUSALS as error:
            unshared = error  # Its library may still be able to copy it.
    try:
        if unshared is None or hasattr(value, "__array__"):
            return np.asarray(value)
    except REFUSALS as error:
        unshared = unshared or error
    raise InputError(f"{name} is not an array that Plumb can read: {unshared}")


def prepare(value: object, wanted: TensorInfo, device: str) -> Array | DeviceTensor:
    """Like `convert`, but a tensor that suits the model's GPU stays there."""
    if isinstance(value, DeviceTensor) or hasattr(value, "__dlpack__"):
        value = view(value, f"input '{wanted.name}'")
        if isinstance(value, DeviceTensor) and value.dtype == wanted.dtype and value.suits(device):
            return value
    return convert(value, wanted)


def convert(value: object, wanted: TensorInfo) -> Array:
    """`value` as the kernels read it in the host's memory, copied only if it must be."""
    tensor = view(value, f"input '{wanted.name}'")
    array = tensor.download() if isinstance(tensor, DeviceTensor) else np.asarray(tensor)
    if array.dtype == wanted.dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    if array.dtype == "V2" and wanted.dtype.name == "bfloat16":  # As numpy.load gives it.
        array = array.view(wanted.dtype)
    is_literal = isinstance(value, list | tuple | int | float | complex) and value is not tensor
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
