"""Other libraries' tensors, seen in place: through DLPack, or by their address."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _cuda, _native
from ._cuda import DeviceTensor
from ._errors import Error

# DLPack's numbers for devices and for kinds of element.
_HOST_DEVICES = {1, 3}  # The CPU, and CUDA's pinned memory.
CUDA = 2
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT16 = (4, 16, 1)

# The protocol asks for BufferError if a tensor cannot be shared, but libraries raise all of these.
REFUSALS = BufferError, RuntimeError, TypeError, ValueError


class _Memory:
    """What NumPy makes an array of. The array keeps it, and so its owner, alive."""

    __slots__ = ("__array_interface__", "owner")
    __array_interface__: dict[str, object]
    owner: object


def array_at(
    address: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    owner: object = None,
    strides: tuple[int, ...] | None = None,
    is_read_only: bool = False,
) -> NDArray[Any]:
    """The strides count elements."""
    if 0 in shape:  # Its address is often 0, which NumPy refuses.
        return np.empty(shape, dtype)
    if not address:
        raise BufferError("its address is null")
    memory = _Memory()
    memory.owner = owner
    memory.__array_interface__ = {
        "data": (address, is_read_only),
        "shape": shape,
        "strides": strides and tuple([stride * dtype.itemsize for stride in strides]),
        "typestr": dtype.str,
    }
    array = np.asarray(memory)
    return array.view(dtype) if dtype.kind == "V" else array  # The interface cannot spell bf16.


def bfloat16(subject: str = "a tensor") -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"{subject} is bf16, for which NumPy needs `pip install ml_dtypes`") from None
    element: type[np.generic] = ml_dtypes.bfloat16
    return np.dtype(element)


def from_dlpack(tensor: Any) -> NDArray[Any] | DeviceTensor:
    """Raises one of REFUSALS for a tensor that cannot be shared."""
    # PyTorch may negate lazily, and then exports the memory without the negation.
    if hasattr(tensor, "is_neg") and tensor.is_neg():
        raise BufferError("it is negated lazily; call resolve_neg() on it")
    try:
        capsule = tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # The protocol's way to tell that the producer predates versions.
        capsule = tensor.__dlpack__()
    return from_capsule(capsule)


def from_capsule(capsule: object) -> NDArray[Any] | DeviceTensor:
    address, (device, ordinal), element, shape, strides, is_read_only = _native.read_dlpack(capsule)
    dtype = _dtype(element)
    if device in _HOST_DEVICES:
        return array_at(address, shape, dtype, capsule, strides, is_read_only)
    if device != CUDA:
        raise BufferError("it is in the memory of neither the CPU nor CUDA; move it to the CPU")
    if strides and not _is_dense(shape, strides):
        raise BufferError("it is on a GPU, and is not contiguous; make a contiguous copy there")
    _cuda.synchronize(ordinal)
    return DeviceTensor(address, shape, dtype, ordinal, capsule, is_read_only)


def _dtype(element: tuple[int, int, int]) -> np.dtype[Any]:
    code, bits, lanes = element
    if element == _BFLOAT16:
        return bfloat16()
    if code not in _KINDS or bits % 8 or lanes != 1:
        raise BufferError(f"Plumb has no type for its elements of {bits} bits; convert it")
    return np.dtype(f"{_KINDS[code]}{bits // 8}")


def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    step = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != step:
            return 0 in shape
        step *= size
    return True
