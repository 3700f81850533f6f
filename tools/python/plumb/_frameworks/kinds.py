"""Which framework a model comes from, told without importing any."""

import codecs
import os
import re
import sys
from typing import NamedTuple


class Kind(NamedTuple):
    name: str  # For a sentence.
    extra: str  # Of the distribution plumb-ml.
    modules: tuple[str, ...]  # What the extra installs.
    flags: tuple[str, ...] = ()  # Defaults for compiling it.


PYTORCH = Kind("a PyTorch model", "torch", ("torch", "onnxscript"))
TURBINE = Kind("torch.aten text", "turbine", ("torch_mlir",))
JAX = Kind("a jax.export.Exported", "jax", ("jax", "jaxlib"))
SERIALISED_JAX = Kind("a serialised jax.export.Exported", "jax", (*JAX.modules, "flatbuffers"))
STABLEHLO = Kind("StableHLO's portable bytecode", "jax", JAX.modules)
TFLITE = Kind(
    "a TFLite model",
    "tflite",
    ("tosa_converter_for_tflite", "flatbuffers"),
    ("--rescale-rounding=litert",),
)

# No more of a file is read. It has room for the names of 25,000 parameters before turbine's first
# function.
HEAD_BYTES = 4 << 20
BYTECODE_MARK = b"ML\xefR"

_PORTABLE_MARK = re.compile(BYTECODE_MARK + rb".StableHLO_v", re.DOTALL)
# An ordinary checkpoint is a zip archive too, and begins with data.pkl.
_PT2_MARK = re.compile(rb"PK\x03\x04.{26}[^/]+/(data/[a-z]|models/|archive_format)", re.DOTALL)


def kind_of_object(model: object) -> Kind | None:
    """A framework that has made an object has been imported already."""
    for module, name, kind in (
        ("torch.nn", "Module", PYTORCH),
        ("torch.export", "ExportedProgram", PYTORCH),
        ("jax.export", "Exported", JAX),
    ):
        if isinstance(model, getattr(sys.modules.get(module), name, ())):
            return kind
    return None


def kind_of_file(path: str) -> Kind | None:
    """The tool reports a file that cannot be read. It also gets a pipe, which reading drains."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        # On macOS, /dev/stdin shares its position with the tool, which pread leaves alone.
        return kind_of_bytes(os.pread(file.fileno(), HEAD_BYTES, 0))


def kind_of_bytes(head: bytes) -> Kind | None:
    """None for what the compiler reads or refuses by itself."""
    if head[4:8] == b"TFL3":
        return TFLITE
    if _PT2_MARK.match(head):
        return PYTORCH
    if _PORTABLE_MARK.match(head):
        return STABLEHLO
    # This flatbuffer has no mark. It begins with a small offset, and holds portable bytecode.
    if head[1:4] == b"\0\0\0":
        return SERIALISED_JAX if _PORTABLE_MARK.search(head) else None
    if head.startswith((b"\x08", BYTECODE_MARK)):  # ONNX and TOSA are spared the search.
        return None
    text = text_of(head)
    # The compiler itself reads torch-ONNX text, which has the same types.
    has_aten = "!torch.vtensor" in text and "torch.aten." in text and '"onnx.' not in text
    return TURBINE if has_aten else None


def text_of(data: bytes) -> str:
    """In the encodings that the compiler takes."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
