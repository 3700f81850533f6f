"""Asking why a model's results differ from those expected."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from . import _tools
from ._model import Bytes, FilePath
from ._operands import Operands
from ._tensors import Array

Tensors = Array | Sequence[ArrayLike | None] | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class Diagnosis:
    verdict: str  # Such as "match", "rounding" or "miscompile".
    benign: bool  # Nothing needs mending.
    explanation: str
    node: str | None  # The source node to look at first.
    details: dict[str, Any] = field(repr=False)  # All that `plumb-diagnose --json` prints.

    def __str__(self) -> str:
        return f"{self.verdict}: {self.explanation}"


def diagnose(
    model: object,
    inputs: Tensors = (),
    expected: Tensors = (),
    *,
    module: Bytes | FilePath | None = None,
    example_inputs: object = None,
    dynamic_shapes: object = None,
    **options: _tools.Option,
) -> Diagnosis:
    """Says why the model's results on `inputs` differ from `expected`, or from the reference's.

    The model, `example_inputs` and `dynamic_shapes` are as for `compile`.
    Tensors are one array, a sequence in order, or a mapping by name. An expected None is not
    judged. `module` is judged instead of a fresh compilation. The options are the flags of
    plumb-diagnose: `device="cuda"`, `expected_rtol=1e-3`, `report="why.html"`.
    """
    with (
        Operands() as operands,
        TemporaryFile() as given,
        TemporaryFile() as wanted,
        TemporaryFile() as compiled,
    ):
        operands.add(model, None, example_inputs, dynamic_shapes)
        if isinstance(module, Bytes):
            compiled.write(module)
            module = _tools.path_of(compiled)
        arguments = [
            *operands.words,
            *operands.flags,
            *_tensor_flags("input", inputs, given),
            *_tensor_flags("expected_output", expected, wanted),
            *_tools.flags({**options, "module": module, "json": True}),
        ]
        files = [given, wanted, compiled]
        done = _tools.run("plumb-diagnose", arguments, operands.stdin, files=files)
    facts = json.loads(done.stdout.decode(errors="replace"))
    benign = done.returncode == 0
    return Diagnosis(facts["verdict"], benign, facts["explanation"], facts["node"], facts)


def _tensor_flags(flag: str, tensors: Tensors, file: IO[bytes]) -> Iterator[str]:
    """Saves the tensors one after another."""
    entries: list[tuple[str, ArrayLike | None]]
    if isinstance(tensors, Mapping):
        entries = [(f"{name}=", value) for name, value in tensors.items()]
    else:
        entries = [
            ("", value) for value in (tensors if isinstance(tensors, Sequence) else [tensors])
        ]
    for prefix, value in entries:
        if value is None:
            yield f"--{flag}={prefix}(ignored)"
        else:
            np.save(file, value, allow_pickle=False)
            yield f"--{flag}={prefix}+{_tools.path_of(file)}"
