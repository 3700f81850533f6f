from collections.abc import Callable
from typing import Any, TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray

version: str

_Tensor = tuple[str, str, tuple[int | str, ...]]  # Name, type and shape.

class _Description(TypedDict):
    function: str
    inputs: tuple[_Tensor, ...]
    results: tuple[_Tensor, ...]
    conditions: tuple[str, ...]
    uses_state: bool
    variables: tuple[_Tensor, ...]
    functions: tuple[str, ...]
    metadata: tuple[tuple[str, str], ...]
    device: str
    variant: str
    threads: int

@type_check_only
class Pool: ...

@final
class State:
    def length(self) -> int: ...
    def capacity(self) -> int: ...
    def truncate(self, length: int, /) -> None: ...
    def reset(self) -> None: ...
    def copy(self) -> State: ...
    def get(self, index: int, dtype: np.dtype[Any], /) -> NDArray[Any]: ...
    def set(self, index: int, value: NDArray[Any], /) -> None: ...

@final
class Cancellation:
    is_set: bool

@final
class Function:
    runs: int  # The number of the next run, on which seeded draws depend.

    def __new__(
        cls,
        source: str | bytes | bytearray | memoryview,
        mapped: bool,
        device: str | None,
        variant: str | None,
        threads: int | Pool,
        function: str | None,
        seed: int | None,
        parameters: tuple[bytes, ...],
    ) -> Function:
        """`source` is the module, or as a str its path. `mapped` applies only to a path."""

    def select(self, function: str, /) -> Function: ...
    def describe(self) -> _Description: ...
    def state(self, capacity: int, /) -> State: ...
    def copy_module(self) -> bytes: ...
    def release_memory(self) -> None:
        """Frees the arenas and plans that no call is using."""

    def run(
        self,
        inputs: tuple[object, ...],
        input_types: tuple[np.dtype[Any], ...],
        result_types: tuple[np.dtype[Any], ...],
        state: State | None,
        out: tuple[object, ...] | Callable[[int, tuple[int, ...]], object] | None,
        cancellation: Cancellation | None,
        /,
    ) -> tuple[NDArray[Any], ...] | None:
        """None unless every input is a DeviceTensor or a contiguous, aligned array, of its type."""

def read_dlpack(
    capsule: object, /
) -> tuple[
    int, tuple[int, int], tuple[int, int, int], tuple[int, ...], tuple[int, ...] | None, bool
]:
    """Its address, device, element type, shape and strides, and whether it is read-only."""

def pool(threads: int, gomp_parallel: int, /) -> Pool:
    """Threads for functions to share: OpenMP's, or its own if that function's address is 0."""

def devices() -> list[str]:
    """The devices of this machine, such as "cpu" and "cuda://0"."""
