"""Safetensors, GGUF and IRPA files, written as their specifications lay them out."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path

import ml_dtypes
import numpy as np

from helpers import Array

Tensors = Mapping[str, Array]

DTYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"f{n}") for n in (2, 4, 8)},
}
GGML_TYPES = {"float32": 0, "float16": 1, "int8": 24, "int32": 26, "int64": 27, "bfloat16": 30}


def padded(data: bytes, alignment: int) -> bytes:
    return data + bytes(-len(data) % alignment)


def safetensors(tensors: Tensors) -> bytes:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, array in tensors.items():
        dtype = next(key for key, value in DTYPES.items() if value == array.dtype)
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def read_safetensors(path: Path) -> dict[str, Array]:
    """Also demands that the tensors fill the file, as the format does."""
    data = path.read_bytes()
    start = end = 8 + struct.unpack_from("<Q", data)[0]
    tensors = {}
    for name, entry in sorted(
        json.loads(data[8:start]).items(), key=lambda e: e[1]["data_offsets"]
    ):
        assert start + entry["data_offsets"][0] == end
        stored = data[end : (end := start + entry["data_offsets"][1])]
        tensors[name] = np.frombuffer(stored, DTYPES[entry["dtype"]]).reshape(entry["shape"])
    assert end == len(data)
    return tensors


def gguf(
    tensors: Tensors, blocks: Mapping[str, tuple[int, tuple[int, ...]]] | None = None
) -> bytes:
    """`blocks` gives the ggml type and the shape of each tensor that is quantised bytes."""

    def string(text: str) -> bytes:
        return struct.pack("<Q", len(text.encode())) + text.encode()

    alignment, u32, text, array = 64, 4, 8, 9
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 2)
    header += string("tokens") + struct.pack("<IIQ", array, text, 2) + string("a") + string("bc")
    header += string("general.alignment") + struct.pack("<II", u32, alignment)
    data = b""
    for name, value in tensors.items():
        code, shape = (blocks or {}).get(name) or (GGML_TYPES[value.dtype.name], value.shape)
        header += string(name)
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], code, len(data))
        data += padded(value.tobytes(), alignment)
    return padded(header, alignment) + data


def irpa(tensors: Tensors, following: bytes = b"") -> bytes:
    """An array of one value is a splat. `following` is an archive to link after this one."""
    entries = names = storage = b""
    for name, array in tensors.items():
        if (array == array.flat[0]).all():
            first = array.tobytes()[: array.itemsize]
            kind, body = 1, struct.pack("<Q16sB", array.nbytes, first, len(first))
        else:
            kind, body = 2, struct.pack("<QQ", len(storage), array.nbytes)
            storage += padded(array.tobytes(), 64)
        name_range = len(names), len(name.encode())
        head = struct.pack("<QIQ2Q2QQ", 60 + len(body), kind, 0, *name_range, 0, 0, 64)
        entries += padded(head + body, 16)
        names += name.encode()
    index = padded(bytes(96) + entries + names, 64)
    segments = 96, len(entries), 96 + len(entries), len(names), len(index), len(storage)
    link = len(index + storage) if following else 0
    header = b"IRPA" + struct.pack("<HHQQQQ6Q", 0, 0, 88, link, 0, len(tensors), *segments)
    return header + index[len(header) :] + storage + following
