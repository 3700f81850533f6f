"""From TFLite to TOSA text, by tosa-converter-for-tflite."""

import io
import mmap
import re
import sys
from pathlib import Path

import tosa_converter_for_tflite as converter

from .tflite_file import Quantization, Subgraph, read_subgraphs

# The converter writes QUANTIZE as a cast to i32, an add of the zero point, and a narrowing cast.
# All have the location of that operator.
_ROUNDING = re.compile(rb"tosa\.cast \S+ : \(\S+xf\d+>\) -> \S+xi32> (loc\(\S+\))")
_NARROWING = re.compile(
    rb"(%\w+) = tosa\.cast (\S+) : \((tensor<\S*?)i32>\) -> (.+) (loc\(\S+\))",
)
# The first line of a public function: its name, and all that comes before the brace of its body.
_FUNCTION = re.compile(rb'(?m)^  func\.func @(?:"([^"]*)"|([^("]+))\(.*(?= \{$)')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")


def convert(folder: Path) -> None:
    """Reads standard input. The locations give profiles and diagnoses the layers' names."""
    text = io.BytesIO()
    form, locations = converter.TosaConverterOutputFormat, converter.TosaConverterDebugInfo
    converter.tflite_flatbuffer_to_tosa_mlir("-", text, form.Text, locations.Enable)
    with mmap.mmap(sys.stdin.fileno(), 0, access=mmap.ACCESS_READ) as data:
        subgraphs = read_subgraphs(data)
    tosa = _with_quantization(_with_saturation(text.getvalue()), subgraphs)
    (folder / "model.mlir").write_bytes(tosa)


def _with_quantization(text: bytes, subgraphs: list[Subgraph]) -> bytes:
    """TOSA's tensors are plain integers, so attributes tell the compiler what they stand for."""

    def annotated(function: re.Match[bytes]) -> bytes:
        name = function[2] or _ESCAPE.sub(_unescaped, function[1])
        # A function has its subgraph's name, but the first may have been renamed.
        named = (s for i, s in enumerate(subgraphs) if name == (s.name or b"fn_%d" % i))
        subgraph = next(named, None)
        if name == b"main" and not subgraph:
            subgraph = subgraphs[0]
        if not subgraph:
            return function[0]
        added = b"plumb.input_quantization = %b, plumb.result_quantization = %b}" % (
            _as_attribute(subgraph.inputs),
            _as_attribute(subgraph.results),
        )
        if function[0].endswith(b"}"):
            return function[0][:-1] + b", " + added
        return function[0] + b" attributes {" + added

    return _FUNCTION.sub(annotated, text)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())


def _as_attribute(ports: list[Quantization | None]) -> bytes:
    entries = (b"{scale = %.17e, zero_point = %d}" % port if port else b"{}" for port in ports)
    return b"[" + b", ".join(entries) + b"]"


def _with_saturation(text: bytes) -> bytes:
    """LiteRT saturates a value that is out of range, but TOSA's cast between integers wraps it.

    Its cast from a float does saturate, so each QUANTIZE is made to end in one.
    """
    quantizers = set(_ROUNDING.findall(text))

    def through_float(cast: re.Match[bytes]) -> bytes:
        if cast[5] not in quantizers:
            return cast[0]
        return cast.expand(
            rb"%float_" + cast[1][1:] + rb" = tosa.cast \2 : (\3i32>) -> \3f32> \5\n"
            rb"\1 = tosa.cast %float_" + cast[1][1:] + rb" : (\3f32>) -> \4 \5"
        )

    return _NARROWING.sub(through_float, text)
