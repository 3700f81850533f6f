"""Digests of content, by which the compile cache knows a model.

A warm start is mostly the hashing of weights, so each part is cut into blocks, which all the cores
hash. The hash is cryptographic, so that no model can be made to stand in for another.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import BinaryIO

Part = bytes | bytearray | memoryview | str | BinaryIO  # A file stands for its whole content.

_BLOCK = 4 << 20
_MOST_THREADS = 8  # More would only wait for memory.


def digest(parts: Iterable[Part]) -> str:
    """The same for equal content, whether that is in memory or in a file."""
    from . import _hash  # An installation without the compiler lacks it.

    sizes: list[int] = []
    jobs: list[Callable[[], bytes]] = []
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        if isinstance(data, bytes | bytearray | memoryview):
            view = memoryview(data)
            sizes.append(view.nbytes)
            blocks = (view.cast("B")[at : at + _BLOCK] for at in range(0, view.nbytes, _BLOCK))
            jobs += (functools.partial(_hash.of_bytes, block) for block in blocks)
        else:
            file = data.fileno()
            sizes.append(os.fstat(file).st_size)
            starts = range(0, sizes[-1], _BLOCK)
            jobs += (functools.partial(_hash.of_file, file, at, at + _BLOCK) for at in starts)
    digests = _results(jobs, min(sum(sizes) // _BLOCK, os.cpu_count() or 1, _MOST_THREADS))
    return _hash.of_bytes(repr(sizes).encode() + b"".join(digests)).hex()


def _results(jobs: list[Callable[[], bytes]], threads: int) -> list[bytes]:
    """An executor would refuse to work in a thread that outlives the main one."""
    done: dict[int, bytes] = {}
    waiting = enumerate(jobs)

    def work() -> None:
        with contextlib.suppress(OSError):  # The job is repeated below, and raises there.
            for index, job in waiting:
                done[index] = job()

    helpers = [threading.Thread(target=work) for _ in range(threads - 1)]
    with contextlib.suppress(RuntimeError):  # The system allows no more threads.
        for helper in helpers:
            helper.start()
    work()
    for helper in helpers:
        if helper.ident:
            helper.join()
    return [done.get(index) or job() for index, job in enumerate(jobs)]
