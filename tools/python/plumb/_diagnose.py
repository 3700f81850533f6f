"""Asking why a model's results differ from those expected."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _tools
from ._compile import Source, operand
from ._model import Bytes, FilePath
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
    model: Source,
    inputs: Tensors = (),
    expected: Tensors = (),
    *,
    module: Bytes | FilePath | None = None,
    **options: _tools.Option,
) -> Diagnosis:
    """Says why the model's results on `inputs` differ from `expected`, or from the reference's.

    Tensors are one array, a sequence in order, or a mapping by name. An expected None is not
    judged. `module` is judged instead of a fresh compilation. The options are the flags of
    plumb-diagnose: `device="cuda"`, `expected_rtol=1e-3`, `report="why.html"`.
    """
    name, data = operand(model)
    with tempfile.TemporaryDirectory(prefix="plumb-") as temporary:
        folder = Path(temporary)
        if isinstance(module, Bytes):
            (folder / "module.plumb").write_bytes(module)
            module = folder / "module.plumb"
        arguments = [
            name,
            *_tensor_flags("input", inputs, folder),
            *_tensor_flags("expected_output", expected, folder),
            *_tools.flags({**options, "module": module, "json": True}),
        ]
        done = _tools.run("plumb-diagnose", arguments, data)
    facts = json.loads(done.stdout.decode(errors="replace"))
    benign = done.returncode == 0
    return Diagnosis(facts["verdict"], benign, facts["explanation"], facts["node"], facts)


def _tensor_flags(flag: str, tensors: Tensors, folder: Path) -> Iterator[str]:
    entries: list[tuple[str, ArrayLike | None]]
    if isinstance(tensors, Mapping):
        entries = [(f"{name}=", value) for name, value in tensors.items()]
    else:
        entries = [
            ("", value) for value in (tensors if isinstance(tensors, Sequence) else [tensors])
        ]
    for index, (prefix, value) in enumerate(entries):
        if value is None:
            yield f"--{flag}={prefix}(ignored)"
        else:
            path = folder / f"{flag}_{index}.npy"
            np.save(path, value, allow_pickle=False)
            yield f"--{flag}={prefix}@{path}"
