"""Compiling a model."""

import os
from typing import IO, Protocol, runtime_checkable

from . import _tools
from ._errors import CompileError
from ._model import Bytes, FilePath


@runtime_checkable
class Message(Protocol):
    """Such as an onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


Source = FilePath | Bytes | Message


def operand(model: Source) -> tuple[str, bytes]:
    """The model's name on a tool's command line, and the tool's standard input."""
    if isinstance(model, Message):
        return "-", model.SerializeToString()
    if isinstance(model, Bytes):
        return "-", bytes(model)
    path = os.fspath(model)
    return os.path.join(os.curdir, path) if path.startswith("-") else path, b""


def compile(model: Source, **options: _tools.Option) -> bytes:
    """Compiles a model, from its path, its bytes or an onnx.ModelProto, into a module's bytes.

    The options are the flags of plumb-compile: `target="cuda"`, `cpu="host"`, `strip=True`,
    `dim={"batch": 1}`, `input_shape={"x": (1, 128)}`, `typical_dim={"sequence": 512}`.
    """
    name, data = operand(model)
    return _tools.run("plumb-compile", [name, *_tools.flags(options)], data, CompileError).stdout


def compile_into(file: IO[bytes], model: Source, **options: _tools.Option) -> None:
    name, data = operand(model)
    flags = _tools.flags({**options, "output": _tools.path_of(file)})
    _tools.run("plumb-compile", [name, *flags], data, CompileError, [file])
