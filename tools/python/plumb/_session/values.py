"""OrtValue: a tensor in the memory of the CPU or of an NVIDIA GPU."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _cuda, _foreign
from .._cuda import DeviceTensor
from .._errors import InputError
from .._tensors import Array, view
from . import elements

Tensor = Array | DeviceTensor


class OrtValue:
    """One that is made of a contiguous array shares its memory, as does what `numpy` returns."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        if not is_gpu(device_type):
            return cls(_dense(array))
        tensor = _cuda.allocate(array.shape, array.dtype, device_id)
        tensor.upload(array)
        return cls(tensor)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: Array, /, onnx_element_type: int
    ) -> "OrtValue":
        return cls(_dense(array).view(elements.dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        sizes, dtype = tuple(map(operator.index, shape)), elements.dtype_of(element_type)
        if is_gpu(device_type):
            return cls(_cuda.allocate(sizes, dtype, device_id))
        return cls(np.zeros(sizes, dtype))

    @classmethod
    def from_dlpack(cls, tensor: object, /) -> "OrtValue":
        is_capsule = type(tensor).__name__ == "PyCapsule"
        seen = _foreign.from_capsule(tensor) if is_capsule else view(tensor, "the tensor")
        return cls(seen if isinstance(seen, DeviceTensor) else _dense(seen))

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has memory of its own, also on a GPU."""
        ordinal = getattr(self._tensor, "ordinal", 0)
        return self.ortvalue_from_numpy, (self.numpy().copy(), self.device_name(), ordinal)

    def numpy(self) -> Array:
        return self._tensor.download() if isinstance(self._tensor, DeviceTensor) else self._tensor

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> object:
        if isinstance(self._tensor, DeviceTensor):
            raise BufferError("Plumb cannot export a GPU's tensor; bind one of your own instead")
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        if isinstance(self._tensor, DeviceTensor):
            return _foreign.CUDA, self._tensor.ordinal
        return self._tensor.__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        array, own = np.asarray(data), self._tensor
        if array.dtype != own.dtype or array.size != np.prod(own.shape):
            raise InputError(
                f"a tensor of {own.dtype}{list(own.shape)} cannot take"
                f" {array.dtype}{list(array.shape)}"
            )
        if isinstance(own, DeviceTensor):
            own.upload(array)
        else:
            own[...] = array.reshape(own.shape)

    def data_ptr(self) -> int:
        own = self._tensor
        return own.address if isinstance(own, DeviceTensor) else own.ctypes.data

    def device_name(self) -> str:
        return "cuda" if isinstance(self._tensor, DeviceTensor) else "cpu"

    def shape(self) -> list[int]:
        return [*self._tensor.shape]

    def data_type(self) -> str:
        return elements.type_text(self._tensor.dtype)

    def element_type(self) -> int:
        return elements.number_of(self._tensor.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


def _dense(array: Array) -> Array:
    """Programs hand `data_ptr` on, with no strides."""
    return np.require(np.asarray(array), requirements=["C_CONTIGUOUS", "ALIGNED"])


def is_gpu(device_type: str) -> bool:
    if device_type.lower() not in ("cpu", "cuda"):
        raise InputError(f"Plumb has no tensors on '{device_type}'; use 'cpu' or 'cuda'")
    return device_type.lower() == "cuda"


def tensor_at(
    device_type: str, device_id: int, element: int | DTypeLike, shape: Sequence[int], address: int
) -> Tensor:
    """Memory that the caller owns, and keeps for as long as it is bound."""
    sizes, dtype = tuple(map(operator.index, shape)), elements.dtype_of(element)
    if is_gpu(device_type):
        return DeviceTensor(address, sizes, dtype, device_id)
    return _foreign.array_at(address, sizes, dtype)
