"""Calls the simulated CUDA driver from Python."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from helpers import TOOLS, Array

LIBRARY = TOOLS.parent / "simulators/libcuda.so.1"


class DriverError(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} returned {code}")
        self.code = code


def as_argument(value: Any) -> Any:
    """Integers go as 64 bits, which also serves narrower parameters, and arrays by address."""
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_uint64(value) if isinstance(value, int) else value


def words(*values: int) -> Array:
    return np.array(values, np.uint64)


class Driver:
    """Holds the primary context, from which all is gone after `close`."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL(str(LIBRARY))
        self.call("cuInit", 0)
        self.context = self.create("cuDevicePrimaryCtxRetain", 0)
        self.call("cuCtxSetCurrent", self.context)

    def close(self) -> None:
        self.call("cuDevicePrimaryCtxRelease_v2", 0)

    def status(self, function: str, *arguments: Any) -> int:
        return int(self.library[function](*map(as_argument, arguments)))

    def call(self, function: str, *arguments: Any) -> None:
        if code := self.status(function, *arguments):
            raise DriverError(function, code)

    def create(self, function: str, *arguments: Any) -> int:
        """Calls a function whose first parameter receives a handle."""
        out = words(0)
        self.call(function, out, *arguments)
        return int(out[0])

    def upload(self, array: Array) -> int:
        address = self.create("cuMemAlloc_v2", array.nbytes)
        self.call("cuMemcpyHtoDAsync_v2", address, array, array.nbytes, 0)
        return address

    def download(self, address: int, like: Array) -> Array:
        out = np.empty_like(like)
        self.call("cuMemcpyDtoHAsync_v2", out, address, out.nbytes, 0)
        return out

    def load(self, ptx: str, entry: str = "k") -> int:
        module = self.create("cuModuleLoadData", ptx.encode())
        return self.create("cuModuleGetFunction", module, entry.encode())

    def launch(
        self,
        function: int,
        parameters: Sequence[int],
        grid: Sequence[int] = (1, 1, 1),
        block: Sequence[int] = (32, 1, 1),
        shared: int = 0,
        stream: int = 0,
    ) -> None:
        values = words(*parameters)
        pointers = words(*(values.ctypes.data + 8 * i for i in range(len(values))))
        self.call("cuLaunchKernel", function, *grid, *block, shared, stream, pointers, 0)

    def run(self, function: int, arguments: Sequence[Array | int], **geometry: Any) -> list[Any]:
        """Launches a kernel on copies of the arrays, and returns the arguments as it left them."""
        parameters = [a if isinstance(a, int) else self.upload(a) for a in arguments]
        self.launch(function, parameters, **geometry)
        self.call("cuCtxSynchronize")
        return [
            a if isinstance(a, int) else self.download(p, a)
            for a, p in zip(arguments, parameters, strict=True)
        ]


def kernel(body: str, directives: str = "", target: str = "sm_80") -> str:
    """A kernel `k` of one buffer, whose body starts on line 10.

    %t is the thread, %g the address of its word in the buffer, and %s that of its word in the 256
    bytes of shared `tile`. %p, %q, %h, %r0 to %r7 and %d0 to %d3 are free.
    """
    return f""".version 8.0
        .target {target}
        .address_size 64
        .visible .entry k(.param .u64 buffer) {directives} {{
        .reg .pred %p, %q; .reg .b16 %h; .reg .b32 %t, %s, %r<8>; .reg .b64 %g, %d<4>;
        .shared .align 16 .b8 tile[256];
        mov.u32 %t, %tid.x;
        ld.param.u64 %g, [buffer]; mad.wide.u32 %g, %t, 4, %g;
        mov.u32 %s, tile; mad.lo.u32 %s, %t, 4, %s;
        {body}
        }}"""
