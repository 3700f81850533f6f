"""TFLite models, which are written here with LiteRT's schema, beside LiteRT's own results."""

import contextlib
import os
import re
import struct

import numpy as np
import plumb
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from console import command
from plumb._frameworks.tflite_file import read_subgraphs
from tflite_writer import Network, serialised

from helpers import Plumb, assert_close, random_floats


def classifier(dtype):
    """A convolution and a dense layer. In int8 it still takes and gives floats."""
    net, is_int8 = Network(), dtype == np.int8

    def activation(shape, scale, zero_point):
        return net.tensor(dtype, shape, is_int8 and scale, zero_point)

    def weights(input_scale, *shape):
        w, b = random_floats(*shape).clip(-3, 3), random_floats(shape[0])
        if not is_int8:
            return net.tensor(dtype, shape, data=w), net.tensor(dtype, b.shape, data=b)
        scale = input_scale / 40
        bias = net.tensor(np.int32, b.shape, scale, data=b / scale)
        return net.tensor(dtype, shape, 1 / 40, data=w * 40), bias

    x = net.tensor(np.float32, [-1, 5, 5, 2])
    if is_int8:
        x = net.operator("QUANTIZE", [x], activation([-1, 5, 5, 2], 1 / 32, 9))
    inputs, y = [x, *weights(1 / 32, 4, 3, 3, 2)], activation([-1, 3, 3, 4], 0.13, -5)
    x = net.operator("CONV_2D", inputs, y, "Conv2DOptions", padding=1, strideW=1, strideH=1)
    inputs, y = [x, *weights(0.13, 50, 36)], activation([-1, 50], 0.7, 3)
    x = net.operator("FULLY_CONNECTED", inputs, y, "FullyConnectedOptions")
    if is_int8:
        x = net.operator("DEQUANTIZE", [x], net.tensor(np.float32, [-1, 50]))
    return net.serialised(x)


def litert(model, x, kernels=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    return interpreter.get_signature_runner()(image=x)["scores"]


FLOAT, INT8 = classifier(np.float32), classifier(np.int8)
X = random_floats(200, 5, 5, 2)


def test_a_float_model_keeps_its_signature_and_its_dynamic_batch():
    model = plumb.load(plumb.compile(FLOAT, cpu="host"))
    for x in X[:1], X[:7]:
        assert_close([model.run({"image": x})["scores"]], [litert(FLOAT, x)], atol=1e-4)


def test_an_int8_model_gives_the_bits_of_the_reference_kernels():
    expected = litert(INT8, X)
    np.testing.assert_array_equal(plumb.load(plumb.compile(INT8, cpu="host"))(X), expected)
    as_tosa = plumb.load(plumb.compile(INT8, cpu="host", rescale_rounding="tosa"))
    assert (as_tosa(X) != expected).any()


def test_single_rounding_is_nearer_to_xnnpack():
    expected = litert(INT8, X, OpResolverType.AUTO)
    single = plumb.load(plumb.compile(INT8, cpu="host", rescale_rounding="single"))
    assert np.mean(single(X) != expected) < np.mean(litert(INT8, X) != expected) / 4


def test_an_input_beyond_the_quantised_range_saturates():
    x = X[:5] * 10
    np.testing.assert_array_equal(plumb.load(plumb.compile(INT8, cpu="host"))(x), litert(INT8, x))


def test_a_cast_between_integers_still_wraps():
    net, x = Network(), np.float32([1, 200, -300])
    wide = net.operator("CAST", [net.tensor(np.float32, [3])], net.tensor(np.int32, [3]))
    model = net.serialised(net.operator("CAST", [wide], net.tensor(np.int8, [3])))
    assert_close([plumb.load(plumb.compile(model, cpu="host"))(x)], [litert(model, x)])


def test_an_operator_that_the_converter_lacks_is_named():
    net = Network()
    x, y = net.tensor(np.float32, [3]), net.tensor(np.int64, [-1, 1])
    with pytest.raises(plumb.CompileError, match=r"^<bytes>: unsupported operator: tfl\.where"):
        plumb.compile(net.serialised(net.operator("WHERE", [x], y)))


def test_a_truncated_file_is_refused(tmp_path):
    path = tmp_path / "cut.tflite"
    path.write_bytes(INT8[: len(INT8) // 2])
    with pytest.raises(plumb.CompileError, match=f"^{path}: the file is a TFLite model.*damaged"):
        plumb.compile(path)
    done = command("compile", path)
    assert done.returncode == 2 and done.stderr.startswith(f"plumb-compile: {path}: ".encode())


def test_the_reader_of_scales_gives_only_valid_ones_from_fuzzed_files():
    """The errors that it may raise end the converter's process, and so become a refusal."""
    rng, read = np.random.default_rng(0), 0
    model = serialised({"net": (difference(np.int8, 0.1, (3, -4, 5)), {"a": 0, "b": 1}, {"y": 2})})
    for _ in range(1000):
        data = np.frombuffer(model, np.uint8).copy()
        data[rng.integers(0, len(data), 4)] = rng.integers(0, 256, 4)
        with contextlib.suppress(struct.error, IndexError, TypeError):
            for subgraph in read_subgraphs(data.tobytes()):
                for scale, _ in filter(None, subgraph.inputs + subgraph.results):
                    assert 0 < scale < np.inf
                    read += 1
    assert read > 50


def test_the_command_takes_a_file_and_a_pipe_by_name_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "a=b.tflite").write_bytes(FLOAT)
    (scratch := tmp_path / "scratch").mkdir()
    options = {"cwd": tmp_path, "env": {**os.environ, "TMPDIR": str(scratch)}, "input": INT8}
    done = command("compile", "f32=a=b.tflite", "--cpu", "host", "i8=-", "-o", "both", **options)
    assert (done.returncode, done.stdout, done.stderr, os.listdir(scratch)) == (0, b"", b"", [])
    model = plumb.load(tmp_path / "both")
    assert_close([model(X)], [litert(FLOAT, X)], atol=1e-4)
    np.testing.assert_array_equal(model.select("i8")(X), litert(INT8, X))
    assert "source: a=b.tflite, <stdin> " in Plumb(tmp_path).succeed("dump-module", "both")


def test_the_commands_speak_of_the_users_file(tmp_path):
    (path := tmp_path / "net.tflite").write_bytes(INT8)
    np.save(tmp_path / "x.npy", X[:3])
    np.save(tmp_path / "y.npy", litert(INT8, X[:3]))
    flags = "--input=@x.npy", "--expected_output=@y.npy", "--cpu=host"
    assert b"match" in command("diagnose", "net.tflite", *flags, cwd=tmp_path).stdout
    assert b'plumb_tensor.input "image"' in command("opt", path).stdout
    assert b"would overwrite the model" in command("compile", path, f"-o={path}").stderr
    assert command("compile", path, "--cpu=host").stdout == plumb.compile(path, cpu="host")


def standalone_header(folder, model):
    (folder / "model.tflite").write_bytes(model)
    flags = "--triple=thumbv7em-none-eabihf", "--emit=standalone", "-o", "model.o"
    done = command("compile", "model.tflite", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    return dict(re.findall(r"(?m)^#define (\w+) (.+)", (folder / "model.h").read_text()))


def quantization_in(macros, name):
    """As LiteRT gives it, which is two zeros for a tensor that has none."""
    (tensor,) = (key.removesuffix("NAME") for key, text in macros.items() if text == f'"{name}"')
    scale, zero_point = macros.get(f"{tensor}SCALE", "0"), macros.get(f"{tensor}ZERO_POINT", "0")
    return float(np.float32(scale.rstrip("f"))), int(zero_point.strip("()"))


def difference(dtype, scale, zero_points):
    """It takes the tensors 0 and 1, and gives tensor 2."""
    net = Network()
    a, b, y = (net.tensor(dtype, [1, 4], scale * (i + 1), z) for i, z in enumerate(zero_points))
    net.operator("SUB", [a, b], y, "SubOptions", potScaleInt16=False)
    return net


def test_the_header_has_the_quantization_of_each_signature(tmp_path):
    kinds = [
        ("unsigned", np.uint8, 0.3, (200, 7, 128)),
        ('signed "\\é', np.int8, 0.07, (-128, 5, 0)),
        ("wide", np.int16, 1e-5, (0, 0, 0)),
        ("main", np.float32, 0, (0, 0, 0)),
    ]
    # A signature need not list its tensors in the order of its subgraph.
    parts = {
        name: (difference(*kind), {f"a{i}": 1, f"b{i}": 0}, {f"y{i}": 2})
        for i, (name, *kind) in enumerate(kinds)
    }
    macros = standalone_header(tmp_path, model := serialised(parts))
    interpreter = Interpreter(model_content=model)
    for runner in map(interpreter.get_signature_runner, parts):
        for name, details in (runner.get_input_details() | runner.get_output_details()).items():
            assert quantization_in(macros, name) == details["quantization"]
    assert sum(key.endswith("_SCALE") for key in macros) == 9


def test_the_header_has_the_quantization_of_a_model_with_no_signature(tmp_path):
    parts = {"net": (difference(np.int8, 0.1, (3, -4, 5)), {"a": 0, "b": 1}, {"y": 2})}
    macros = standalone_header(tmp_path, model := serialised(parts, has_signatures=False))
    interpreter = Interpreter(model_content=model)
    for details in interpreter.get_input_details() + interpreter.get_output_details():
        assert quantization_in(macros, details["name"]) == details["quantization"] != (0, 0)


def test_float_ends_of_an_int8_model_have_no_scale(tmp_path):
    net = Network()
    x, y = net.tensor(np.float32, [4]), net.tensor(np.float32, [4])
    net.operator("DEQUANTIZE", [net.operator("QUANTIZE", [x], net.tensor(np.int8, [4], 0.5, 3))], y)
    macros = standalone_header(tmp_path, net.serialised(y))
    assert quantization_in(macros, "image") == quantization_in(macros, "scores") == (0, 0)
