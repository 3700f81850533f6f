"""The C programs in examples/, built and run as their comments say."""

import struct
import zlib

import numpy as np
import onnx
import pytest
from onnx_cases import model_of

import tiny_chat
from helpers import ROOT, onnx_runtime, parse, random_floats
from programs import HOST

EXAMPLES = ROOT / "examples"
DIGITS = EXAMPLES / "digits"


@pytest.mark.parametrize("language", [["-xc", "-std=c99"], ["-xc++", "-std=c++20"]])
def test_minimal_is_c_and_c_plus_plus(plumb, language):
    graph = "g (float[4] x) => (float[4] y) { y = LeakyRelu<alpha = 0.25>(x) }"
    plumb.compile(parse(graph)).rename(plumb.folder / "leaky_relu.plumb")
    source = EXAMPLES / "minimal/minimal.c"
    program = HOST.link(plumb, *language, "-pedantic", source, "-xnone", *HOST.runtime)
    assert HOST.call(plumb, program, check=True).stdout == b"-0.5\n"


def png_of(pixels):
    """Rows of RGB bytes, as the PNG specification lays them out."""
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    )


def classify(plumb, model, picture):
    program = HOST.link(plumb, EXAMPLES / "classify/classify.c", *HOST.runtime, "-lpng")
    done = HOST.call(plumb, program, plumb.compile(model, "--cpu=host"), picture, check=True)
    lines = [line.removeprefix("class ").split(": ") for line in done.stdout.decode().splitlines()]
    return [int(number) for number, _ in lines], [float(score) for _, score in lines]


def test_classify_reads_the_sample_digit(plumb):
    classes, scores = classify(plumb, DIGITS / "model.onnx", DIGITS / "sample.png")
    assert classes[0] == np.load(DIGITS / "expected_0.npy")[0].argmax()
    assert scores[0] > 0.9


def test_classify_scales_and_normalises_colour(plumb):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 15, 3), np.uint8)
    picture = plumb.new_path(".png")
    picture.write_bytes(png_of(pixels))
    cells = pixels.reshape(4, 2, 5, 3, 3).mean((1, 3)) / 255
    image = (cells - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = image.transpose(2, 0, 1)[None].astype(np.float32)
    model = model_of("_f = Flatten(x)  y = MatMul(_f, w)", {"x": x}, {"w": random_floats(60, 20)})
    expected = onnx_runtime(model, [x])[0][0]
    classes, scores = classify(plumb, model, picture)
    assert classes == list(np.argsort(-expected)[:3])
    np.testing.assert_allclose(scores, expected[classes], rtol=1e-4)


@pytest.mark.parametrize("exporter", ["genai", "optimum"])
def test_generate_chooses_the_tokens_of_onnx_runtime(plumb, exporter):
    path, prompt = tiny_chat.export(plumb.folder, exporter), [*range(256), 1, 2, 3]  # Two chunks.
    flags = "--state=past_key_values.*=present.*", "--last-position=logits", "--cpu=host"
    program = HOST.link(plumb, EXAMPLES / "generate/generate.c", *HOST.runtime)
    done = HOST.call(
        plumb, program, plumb.compile(path, *flags), *map(str, [8, *prompt]), check=True
    )
    assert [*map(int, done.stdout.split())] == tiny_chat.greedy(path, prompt, 8)


def test_standalone_reads_its_drawing(plumb):
    source = EXAMPLES / "standalone/standalone.c"
    flags = ["--dim=batch=1", "--emit=standalone", "-o", "digits.o"]
    plumb.succeed("compile", DIGITS / "model.onnx", *flags)
    printed = HOST.call(plumb, HOST.link(plumb, "-I.", source, "digits.o"), check=True).stdout
    marks = [mark == "#" for row in source.read_text().split('"')[3:19:2] for mark in row]
    image = np.float32(marks).reshape(1, 1, 8, 8)
    (expected,) = onnx_runtime(onnx.load(DIGITS / "model.onnx"), [image])
    assert printed.decode() == f"3, with probability {expected[0, 3]:.2f}\n"
