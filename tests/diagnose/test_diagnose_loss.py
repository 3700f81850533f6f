"""Quantised models against their float originals. ONNX Runtime's quantisers make them."""

import itertools

import numpy as np
import onnx
import pytest
from diagnosis import diagnose, named, ruled_out, weights_of
from onnxruntime import quantization

from helpers import onnx_runtime, random_floats

X = random_floats(2, 4, 9, 9)
SHAPES = {"a": (16, 4, 3, 3), "b": (16, 16, 3, 3), "c": (24, 16, 1, 1), "d": (24, 24, 1, 1)}
WEIGHTS = weights_of(SHAPES, slice(1, None))
LAYERS = """_first = Conv(x, a)  _r1 = Relu(_first)  _second = Conv(_r1, b)  _r2 = Relu(_second)
    _third = Conv(_r2, c)  _r3 = Relu(_third)  y = Conv(_r3, d)"""


def network(lines=LAYERS, **changed):
    return named(lines, {"x": X}, WEIGHTS | changed)


def quantised(plumb, model, form, samples=(X,)):
    class Samples(quantization.CalibrationDataReader):
        feeds = iter([{"x": sample} for sample in samples])

        def get_next(self):
            return next(self.feeds, None)

    source, result = plumb.save(model), plumb.new_path(".onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(source, result, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(
            source,
            result,
            Samples(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
        )
    return onnx.load(result)


FORMS = ["QDQ", "QOperator", "dynamic"]


@pytest.mark.parametrize("form", FORMS)
def test_float_golden_is_a_loss_and_another_fault_is_not(plumb, form):
    model = quantised(plumb, network(), form)
    [y] = onnx_runtime(network(), [X])
    found = diagnose(plumb, model, [X], [y])
    assert found["verdict"] == "quantization-loss"
    errors = [layer["error"] for layer in found["layers"]]
    assert len(errors) >= 4 and errors == sorted(errors, reverse=True)

    [own] = onnx_runtime(model, [X])
    assert diagnose(plumb, model, [X], [own])["verdict"] in ("match", "quantization-step")
    as_large = own + (y - own).std() * random_floats(*y.shape, seed=7)
    [retrained] = onnx_runtime(network(c=WEIGHTS["c"] * np.float32(1.1)), [X])
    one_element = y.copy()
    one_element[0, 0, 0, 0] += 0.5
    for wrong in as_large, retrained, one_element:
        found = diagnose(plumb, model, [X], [wrong])
        assert found["verdict"] == "unexplained"
        assert "The loss from quantising the model" in ruled_out(found)


@pytest.mark.parametrize(("form", "name"), list(itertools.product(FORMS, "bc")))
def test_the_layer_with_an_outlier_in_its_weights_is_first(plumb, form, name):
    # The outlier makes the steps coarse. It reads a channel of zeros, and so changes no activation.
    before = "a" if name == "b" else "b"
    changed = {key: WEIGHTS[key].copy() for key in (before, name)}
    changed[before][0] = 0
    changed[name][0, 0, 0, 0] = 8
    original = network(**changed)
    found = diagnose(plumb, quantised(plumb, original, form), [X], onnx_runtime(original, [X]))
    assert found["verdict"] == "quantization-loss"
    assert found["node"].startswith("second" if name == "b" else "third")
    worst = found["layers"][0]
    assert worst["node"] == found["node"] and worst["weights"] > 2 * worst["activations"]


def test_saturation_is_measured(plumb):
    lines = """_q = QuantizeLinear(x, #0.01, #int8:0)  _d = DequantizeLinear(_q, #0.01)
        _first = Conv(_d, a)  _p = QuantizeLinear(_first, #0.05, #int8:0)
        y = DequantizeLinear(_p, #0.05)"""
    found = diagnose(plumb, network(lines), [X], onnx_runtime(network("y = Conv(x, a)"), [X]))
    assert (found["verdict"], found["node"]) == ("quantization-loss", "q")
    steps = X / 0.01
    error = np.clip(np.rint(steps), -128, 127) - steps
    worst, other = found["layers"]
    assert worst["error"] == pytest.approx(np.linalg.norm(error) / np.linalg.norm(steps), rel=1e-3)
    assert worst["saturated"] == pytest.approx(np.mean(abs(error) > 1))
    assert (other["node"], other["quantizer"], other["saturated"]) == ("first", "p", 0)


@pytest.mark.parametrize("limit", [6.0, 2.0])
def test_a_clip_that_the_quantiser_dropped_is_no_error(plumb, limit):
    lines = f"_first = Conv(x, a)  _r = Clip(_first, #0.0, #{limit})  y = Conv(_r, b)"
    original = network(lines, a=WEIGHTS["a"] * 5)
    model = quantised(plumb, original, "QDQ")
    assert "Clip" not in [node.op_type for node in model.graph.node]
    found = diagnose(plumb, model, [X], onnx_runtime(original, [X]))
    assert found["verdict"] == "quantization-loss" and found["layers"][0]["error"] < 0.03


@pytest.mark.parametrize("how", ["DequantizeLinear(w, s)", "Mul(_cast, s)"])
def test_weights_alone_are_judged_by_the_size_of_the_error(plumb, how):
    x, w = random_floats(20, 96), random_floats(96, 80, seed=1)
    scale = abs(w).max(0) / 127
    weights = {"w": np.rint(w / scale).astype(np.int8), "s": scale}
    model = named(f"_cast = Cast<to = 1>(w)  _w = {how}  y = MatMul(x, _w)", {"x": x}, weights)
    found = diagnose(plumb, model, [x], [x @ w])
    assert (found["verdict"], found["node"]) == ("quantization-loss", "y")
    own = x @ (weights["w"] * scale)
    for factor in 0.1, 4:
        wrong = own + factor * (x @ w - own)
        assert diagnose(plumb, model, [x], [wrong])["verdict"] == "unexplained"


def test_blocks_of_int4_weights(plumb):
    x, w = random_floats(20, 96), random_floats(80, 3, 32, seed=1)
    scales = abs(w).max(2, keepdims=True) / 7
    values = (np.rint(w / scales) + 8).astype(np.uint8)
    weights = {"w": values[..., ::2] | values[..., 1::2] << 4, "s": scales.ravel()}
    lines = "y = com.microsoft.MatMulNBits<K = 96, N = 80, bits = 4, block_size = 32>(x, w, s)"
    model, y = named(lines, {"x": x}, weights), x @ w.reshape(80, 96).T
    assert diagnose(plumb, model, [x], [y])["verdict"] == "quantization-loss"
    assert diagnose(plumb, model, [x], [y * np.float32(1.4)])["verdict"] == "unexplained"
