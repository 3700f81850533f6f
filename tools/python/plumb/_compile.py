"""Compiling a model."""

import contextlib
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Protocol, runtime_checkable

import numpy as np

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


def _named_operand(
    name: str, model: Source, files: list[IO[bytes]], stack: contextlib.ExitStack
) -> str:
    if not name or "=" in name or "/" in name:
        raise CompileError(f"a function's name cannot be empty or hold = or /: {name!r}")
    path, data = operand(model)
    if path == "-":  # Only one model could come from standard input.
        files.append(stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        files[-1].write(data)
        path = _tools.path_of(files[-1])
    return f"{name}={path}"


def _with_saved_samples(
    options: Mapping[str, _tools.Option], stack: contextlib.ExitStack
) -> Mapping[str, _tools.Option]:
    """The compiler takes a folder, so samples that are given as dicts of arrays go into one."""
    samples = options.get("samples")
    if isinstance(samples, str) or not isinstance(samples, Iterable):
        return options
    if isinstance(samples, Mapping):
        raise CompileError("samples must be a folder, or a list with one dict for each sample")
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    for number, sample in enumerate(samples):
        if not isinstance(sample, Mapping):
            raise CompileError(f"sample {number} must be a dict of arrays, by the inputs' names")
        # np.savez would take an input that is called "file" for its own argument.
        with zipfile.ZipFile(os.path.join(folder, f"{number:06}.npz"), "w") as archive:
            for name, array in sample.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, np.asarray(array), allow_pickle=False)
    return {**options, "samples": folder}


def _run_compiler(
    models: Source | Mapping[str, Source],
    options: Mapping[str, _tools.Option],
    files: Sequence[IO[bytes]],
) -> None:
    files = list(files)
    with contextlib.ExitStack() as stack:
        options = _with_saved_samples(options, stack)
        if isinstance(models, Mapping):
            operands, data = [_named_operand(*each, files, stack) for each in models.items()], b""
        else:
            path, data = operand(models)
            operands = [path]
        arguments = [*_tools.flags(options), "--", *operands]
        report = _tools.run("plumb-compile", arguments, data, CompileError, files).stdout
    print(report.decode(errors="replace"), end="", file=sys.stderr)


def compile(model: Source | Mapping[str, Source], **options: _tools.Option) -> bytes:
    """Compiles a model, from its path, its bytes or an onnx.ModelProto, into a module's bytes.

    The models of a dict become the functions of one module, and share equal weights.
    The options are the flags of plumb-compile: `target="cuda"`, `cpu="host"`, `strip=True`,
    `dim={"batch": 1}`, `input_shape={"x": (1, 128)}`, `typical_dim={"sequence": 512}`.
    With `max_error`, `samples` is a folder of .npz files, or a list of dicts of arrays.
    With `output=PATH` the module is written there, and no bytes are returned.
    """
    if options.get("output") not in (None, "-"):
        _run_compiler(model, options, [])
        return b""
    # Through a pipe, the compiler's copy of the weights and ours would be in memory together.
    with tempfile.TemporaryFile() as file:
        compile_into(file, model, **options)
        file.seek(0)
        return file.read()


def compile_into(
    file: IO[bytes],
    model: Source | Mapping[str, Source],
    file_options: Mapping[str, IO[bytes]] | None = None,
    /,
    **options: _tools.Option,
) -> None:
    """`file_options` are further flags, whose values are temporary files."""
    files = {**(file_options or {}), "output": file}
    paths = {flag: _tools.path_of(each) for flag, each in files.items()}
    _run_compiler(model, {**options, **paths}, [*files.values()])
