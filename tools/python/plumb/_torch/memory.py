"""NumPy's views of the memory of tensors.

Tensor.numpy() takes no bf16, and stops the tensor from ever being resized.
"""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from .._tensors import Array

_REALS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
NUMPY_TYPES = {getattr(torch, name): np.dtype(name) for name in _REALS.split()}
NUMPY_TYPES[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)

TORCH_TYPES = {numpy_type: dtype for dtype, numpy_type in NUMPY_TYPES.items()}

_Memory: Any = ctypes.c_char * sys.maxsize


def array_at(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """The array does not keep the memory alive."""
    return np.ndarray(shape, dtype, _Memory.from_address(address) if address else None)


def array_of(tensor: torch.Tensor) -> Array:
    """The tensor must be contiguous, and outlive the array."""
    return array_at(tensor.data_ptr(), tensor.shape, NUMPY_TYPES[tensor.dtype])


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """The tensor must be contiguous, and outlive the view."""
    return array_at(tensor.data_ptr(), (tensor.nbytes,), np.dtype(np.uint8)).data


def extent(tensor: torch.Tensor) -> range:
    """The addresses from its first element to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    elements = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + elements * tensor.itemsize)
