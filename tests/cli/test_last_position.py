"""plumb-compile --last-position."""

import re

import numpy as np
import pytest

import tiny_chat
from helpers import assert_close, onnx_runtime, parse, random_floats

FLAG = "--last-position=logits"
SOFTMAX = parse("g (float[n, m, k] x) => (float[n, m, k] y) { y = Softmax<axis = 1>(x) }")


@pytest.mark.parametrize("exporter", ["genai", "optimum"])
def test_a_decoder_gives_the_last_logits_and_the_whole_cache(plumb, exporter):
    model = tiny_chat.decoder(exporter)
    module = plumb.compile(model, FLAG, "--cpu=host")
    for batch, length, past in (1, 1, 0), (1, 1, 9), (1, 21, 5), (3, 7, 0):
        ids = np.random.default_rng(length).integers(0, 256, (batch, length))
        inputs = list(tiny_chat.inputs_for(model, ids, past).values())
        logits, *cache = onnx_runtime(model, inputs)
        actual = plumb.run(module, inputs, results=1 + len(cache))
        assert_close(actual, [logits[:, -1:], *cache], atol=1e-4)


@pytest.mark.parametrize("exporter", ["genai", "optimum"])
def test_of_the_last_layer_only_keys_and_values_have_every_position(plumb, exporter):
    flags = FLAG, "--dim=batch=1", "--cpu=host", "--print-after=raise-attention"
    done = plumb.call("compile", plumb.save(tiny_chat.decoder(exporter)), "--emit=dispatch", *flags)
    first_version = done.stderr.split("plumb_tensor.function")[1]

    def varies(op):
        types = re.findall(rf"plumb_tensor\.{op}\(.* : (tensor<.*)", first_version)
        return ["{" in result for result in types]

    # The first layer has six matmuls. Q, the output, up, down and the head then have one row.
    assert sorted(varies("contract")) == [False] * 5 + [True] * 8
    assert varies("attention") == [True, False]


def test_an_axis_can_be_given(plumb):
    x = random_floats(2, 3, 4)
    (y,) = onnx_runtime(SOFTMAX, [x])
    for setting, expected in {"y": y[:, -1:], "y=0": y[-1:], "y=-1": y[..., -1:]}.items():
        assert_close(
            plumb.evaluate(SOFTMAX, [x], f"--last-position={setting}", "--cpu=host"), [expected]
        )


def test_text_formats_take_it_too(plumb):
    text = """func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
      %y = stablehlo.negate %x : tensor<?x2xf32>
      return %y : tensor<?x2xf32>
    }"""
    module, x = plumb.compile(text, "--last-position=result0", "--cpu=host"), random_floats(5, 2)
    assert_close(plumb.run(module, [x]), [-x[-1:]])
    plumb.refuses_inputs(module, [x[:0]], "at least 1")
    ir = plumb.emit(text, "imported", "--with-weights")
    plumb.refuses_model(plumb.save_ir(ir), "settled", flags=["--last-position=result0"])


@pytest.mark.parametrize(
    ("setting", "words"),
    [("z", "no result has that name; the first is 'y'"), ("y=3", "rank 3, and so no axis 3")],
)
def test_a_wrong_setting_is_refused(plumb, setting, words):
    plumb.refuses_model(SOFTMAX, words, flags=[f"--last-position={setting}"])
