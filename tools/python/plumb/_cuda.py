"""Tensors in an NVIDIA GPU's memory, and the driver's calls that allocate and copy them."""

import contextlib
import ctypes
import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import Error

ALIGNMENT = 64  # What the runtime asks of device memory.


class DeviceTensor(NamedTuple):
    """Dense elements in a GPU's primary context. The extension reads the first two by position."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ordinal: int
    owner: object = None  # It keeps the memory allocated.
    is_read_only: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def suits(self, device: str) -> bool:
        """Whether a model on that device can use it where it lies."""
        return device == f"cuda://{self.ordinal}" and self.address % ALIGNMENT == 0

    def download(self) -> NDArray[Any]:
        array = np.empty(self.shape, self.dtype)
        self._copy("cuMemcpyDtoHAsync_v2", array.ctypes.data, self.address)
        return array

    def upload(self, array: NDArray[Any]) -> None:
        """The array must have this tensor's type and shape."""
        dense = np.ascontiguousarray(array)
        self._copy("cuMemcpyHtoDAsync_v2", self.address, dense.ctypes.data)

    def _copy(self, function: str, to: int, source: int) -> None:
        if self.nbytes:
            with _current(self.ordinal):
                _call(function, to, source, self.nbytes, 0)
                _call("cuCtxSynchronize")


class _Allocation:
    def __init__(self, size: int, ordinal: int) -> None:
        with _current(ordinal):
            self.address = _create("cuMemAlloc_v2", max(size, 1))
        weakref.finalize(self, _free, self.address, ordinal).atexit = False


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> DeviceTensor:
    memory = _Allocation(math.prod(shape) * dtype.itemsize, ordinal)
    return DeviceTensor(memory.address, shape, dtype, ordinal, memory)


def synchronize(ordinal: int) -> None:
    """Waits for all the GPU's streams, since a run does not order itself after other work."""
    with _current(ordinal):
        _call("cuCtxSynchronize")


def _free(address: int, ordinal: int) -> None:
    with _current(ordinal):
        _call("cuMemFree_v2", address)


@contextlib.contextmanager
def _current(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _context(ordinal))
    try:
        yield
    finally:
        _create("cuCtxPopCurrent_v2")


@functools.cache
def _context(ordinal: int) -> int:
    _call("cuInit", 0)
    return _create("cuDevicePrimaryCtxRetain", _create("cuDeviceGet", ordinal))


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error(f"a GPU's memory needs NVIDIA's driver: {error}") from None


def _call(function: str, *arguments: int) -> None:
    """Each argument goes as 64 bits, which also serves the narrower parameters."""
    if code := getattr(_driver(), function)(*map(ctypes.c_uint64, arguments)):
        raise Error(f"CUDA's {function} failed with error {code}")


def _create(function: str, *arguments: int) -> int:
    """Calls a function whose first parameter receives its result."""
    result = ctypes.c_uint64()
    _call(function, ctypes.addressof(result), *arguments)
    return result.value
