"""From TFLite to TOSA text, by tosa-converter-for-tflite."""

import io
import re
from pathlib import Path

import tosa_converter_for_tflite as converter

# The converter writes QUANTIZE as a cast to i32, an add of the zero point, and a narrowing cast.
# All have the location of that operator.
_ROUNDING = re.compile(rb"tosa\.cast \S+ : \(\S+xf\d+>\) -> \S+xi32> (loc\(\S+\))")
_NARROWING = re.compile(
    rb"(%\w+) = tosa\.cast (\S+) : \((tensor<\S*?)i32>\) -> (.+) (loc\(\S+\))",
)


def convert(folder: Path) -> None:
    """Reads standard input. The locations give profiles and diagnoses the layers' names."""
    text = io.BytesIO()
    form, locations = converter.TosaConverterOutputFormat, converter.TosaConverterDebugInfo
    converter.tflite_flatbuffer_to_tosa_mlir("-", text, form.Text, locations.Enable)
    (folder / "model.mlir").write_bytes(_with_saturation(text.getvalue()))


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
