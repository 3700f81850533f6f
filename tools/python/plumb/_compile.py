"""Compiling a model."""

import contextlib
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

import numpy as np

from . import _tools
from ._errors import CompileError
from ._operands import Message, Operands, Source

__all__ = ["Message", "Source", "compile", "compile_into"]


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
    models: object,
    example_inputs: object,
    dynamic_shapes: object,
    options: Mapping[str, _tools.Option],
    files: Sequence[IO[bytes]],
) -> None:
    with Operands() as operands:
        options = _with_saved_samples(options, operands)
        if isinstance(models, Mapping):
            examples = _by_function("example_inputs", example_inputs, models)
            shapes = _by_function("dynamic_shapes", dynamic_shapes, models)
            for name, model in models.items():
                operands.add(model, name, examples.get(name), shapes.get(name))
        else:
            operands.add(models, None, example_inputs, dynamic_shapes)
        arguments = [*operands.flags, *_tools.flags(options), "--", *operands.words]
        files = [*files, *operands.files]
        report = _tools.run("plumb-compile", arguments, operands.stdin, CompileError, files).stdout
    print(report.decode(errors="replace"), end="", file=sys.stderr)


def _by_function(keyword: str, given: object, models: Mapping[str, object]) -> Mapping[str, object]:
    if given is None:
        return {}
    if isinstance(given, Mapping) and given.keys() <= models.keys():
        return given
    raise CompileError(f"for a dict of models, {keyword} must be a dict by the models' names")


def compile(
    model: object,
    example_inputs: object = None,
    *,
    dynamic_shapes: object = None,
    **options: _tools.Option,
) -> bytes:
    """Compiles a model into a module's bytes.

    The model is a file's path or bytes, an onnx.ModelProto, a jax.export.Exported, an
    ExportedProgram, or a torch.nn.Module with `example_inputs` and torch.export's `dynamic_shapes`.
    The models of a dict become the functions of one module, and share equal weights.
    The options are the flags of plumb-compile: `target="cuda"`, `cpu="host"`, `strip=True`,
    `dim={"batch": 1}`, `input_shape={"x": (1, 128)}`, `typical_dim={"sequence": 512}`.
    With `max_error`, `samples` is a folder of .npz files, or a list of dicts of arrays.
    With `output=PATH` the module is written there, and no bytes are returned.
    """
    if options.get("output") not in (None, "-"):
        _run_compiler(model, example_inputs, dynamic_shapes, options, [])
        return b""
    # Through a pipe, the compiler's copy of the weights and ours would be in memory together.
    with tempfile.TemporaryFile() as file:
        compile_into(
            file, model, example_inputs=example_inputs, dynamic_shapes=dynamic_shapes, **options
        )
        file.seek(0)
        return file.read()


def compile_into(
    file: IO[bytes],
    model: object,
    file_options: Mapping[str, IO[bytes]] | None = None,
    /,
    *,
    example_inputs: object = None,
    dynamic_shapes: object = None,
    **options: _tools.Option,
) -> None:
    """`file_options` are further flags, whose values are temporary files."""
    files = {**(file_options or {}), "output": file}
    paths = {flag: _tools.path_of(each) for flag, each in files.items()}
    _run_compiler(model, example_inputs, dynamic_shapes, {**options, **paths}, [*files.values()])
