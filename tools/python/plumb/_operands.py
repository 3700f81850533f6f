"""Giving models to a tool, in whatever form the caller holds them."""

import contextlib
import os
import tempfile
from typing import IO, Protocol, runtime_checkable

from . import _tools
from ._errors import CompileError
from ._frameworks import kinds
from ._frameworks.conversion import convert
from ._model import Bytes, FilePath


@runtime_checkable
class Message(Protocol):
    """Such as an onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


Source = FilePath | Bytes | Message


class Operands(contextlib.ExitStack):
    """The models on one command line. Their temporary files last until this is closed."""

    def __init__(self) -> None:
        super().__init__()
        self.words: list[str] = []
        self.flags: list[str] = []  # They go before the caller's, which then prevail.
        self.stdin = b""
        self.files: list[IO[bytes]] = []

    def add(
        self,
        model: object,
        function: str | None = None,
        example_inputs: object = None,
        dynamic_shapes: object = None,
    ) -> None:
        """Adds a Source or a framework's object, as MODEL or as FUNCTION=MODEL."""
        if function is not None and (not function or "=" in function or "/" in function):
            raise CompileError(f"a function's name cannot be empty or hold = or /: {function!r}")
        model, name, kind = identify(model)
        has_examples = example_inputs is not None or dynamic_shapes is not None
        if has_examples and (kind is not kinds.PYTORCH or isinstance(model, str | bytes)):
            raise CompileError("example_inputs and dynamic_shapes are only for a torch.nn.Module")
        prefix = f"{function}=" if function else ""
        if kind:
            scratch = self.enter_context(tempfile.TemporaryDirectory())
            converted = convert(kind, model, name, scratch, example_inputs, dynamic_shapes)
            self.flags += [f"--converted={prefix}{name}={converted}", *kind.flags]
        elif isinstance(model, bytes) and function:  # Only one could come from standard input.
            self.files.append(self.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
            self.files[-1].write(model)
            name = _tools.path_of(self.files[-1])
        elif isinstance(model, bytes):
            name, self.stdin = "-", model
        self.words.append(prefix + name)


def identify(model: object) -> tuple[object, str, kinds.Kind | None]:
    """The model as a path, bytes or an object; its name in messages; and its framework."""
    if kind := kinds.kind_of_object(model):
        return model, f"<{getattr(model, 'fun_name', type(model).__name__)}>", kind
    if isinstance(model, Message):
        return model.SerializeToString(), "<bytes>", None
    if isinstance(model, Bytes):
        data = bytes(model)
        return data, "<bytes>", kinds.kind_of_bytes(data[: kinds.HEAD_BYTES])
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            "a model must be a path, bytes, an onnx.ModelProto, a torch.nn.Module, an"
            f" ExportedProgram or a jax.export.Exported, not {type(model).__name__}"
        )
    path = os.fspath(model)
    if path.startswith("-"):
        path = os.path.join(os.curdir, path)
    return path, path, kinds.kind_of_file(path)
