"""Digests of content, by which the compile cache knows a model.

A warm start is mostly the hashing of weights, so each part is cut into blocks, which all the cores
hash. SHA-256 keeps one model from being made to stand in for another.
"""

import hashlib
import os
from collections.abc import Iterable
from typing import BinaryIO

Part = bytes | bytearray | memoryview | str | BinaryIO  # A file stands for its whole content.

_BLOCK = 4 << 20
_PIECE = 256 << 10  # A file is read in pieces that are still in L2 when they are hashed.
_Block = memoryview | tuple[BinaryIO, int]  # The bytes, or where they start in a file.


def digest(parts: Iterable[Part]) -> str:
    """The same for equal content, whether that is in memory or in a file."""
    sizes: list[int] = []
    blocks: list[_Block] = []
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        if isinstance(data, bytes | bytearray | memoryview):
            view = memoryview(data)
            sizes.append(view.nbytes)
            blocks += (view.cast("B")[at : at + _BLOCK] for at in range(0, sizes[-1], _BLOCK))
        else:
            sizes.append(os.fstat(data.fileno()).st_size)
            blocks += ((data, at) for at in range(0, sizes[-1], _BLOCK))
    if sum(sizes) <= _BLOCK:
        digests = list(map(_hash_block, blocks))
    else:
        from concurrent.futures import ThreadPoolExecutor  # It is slow to import.

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            digests = list(pool.map(_hash_block, blocks))
    return hashlib.sha256(repr(sizes).encode() + b"".join(digests)).hexdigest()


def _hash_block(block: _Block) -> bytes:
    if isinstance(block, memoryview):
        return hashlib.sha256(block).digest()
    file, start = block
    hasher = hashlib.sha256()
    for at in range(start, start + _BLOCK, _PIECE):
        hasher.update(os.pread(file.fileno(), _PIECE, at))
    return hasher.digest()
