"""Whisper in miniature: an encoder and two decoders in one module, beside ONNX Runtime."""

import numpy as np
import plumb
import pytest
from numpy.testing import assert_allclose

from helpers import onnx_runtime, parse, random_floats

WEIGHTS = {name: random_floats(16, 16) / n for n, name in enumerate(["wk", "wv", "wq"], 3)}
WEIGHTS |= {"table": random_floats(40, 16), "filters": random_floats(16, 5, 3) / 4}


def model_of(graph, *weights):
    return parse(graph, {name: WEIGHTS[name] for name in weights})


def decoder(inputs, results, caches, prefix):
    """Self-attention, cross-attention to `prefix`.k and .v, and a head tied to the table."""
    return f"""g (int64[b,s] ids, {inputs}) => (float[b,s,40] logits, {results}) {{
        x = Gather (table, ids)  {caches}
        turned = Transpose <perm = [0, 2, 1]> ("present.self")
        scores = MatMul (x, turned)  p = Softmax (scores)  a = MatMul (p, "present.self")
        q = MatMul (a, wq)  keys = Transpose <perm = [0, 2, 1]> ("{prefix}.k")
        cross = MatMul (q, keys)  r = Softmax (cross)  c = MatMul (r, "{prefix}.v")
        y = Add (a, c)  head = Transpose (table)  logits = MatMul (y, head) }}"""


ENCODER = model_of(
    """g (float[b,5,24] features) => (float[b,12,16] hidden) {
        c = Conv <pads = [1, 1], strides = [2]> (features, filters)
        t = Tanh (c)  hidden = Transpose <perm = [0, 2, 1]> (t) }""",
    "filters",
)
PROMPT = model_of(
    decoder(
        "float[b,12,16] hidden",
        'float[b,s,16] "present.self", float[b,12,16] "present.k", float[b,12,16] "present.v"',
        '"present.self" = Sin (x) "present.k" = MatMul (hidden, wk) '
        '"present.v" = MatMul (hidden, wv)',
        "present",
    ),
    *["table", "wq", "wk", "wv"],
)
STEP = model_of(
    decoder(
        'float[b,n,16] "past.self", float[b,12,16] "past.k", float[b,12,16] "past.v"',
        'float[b,t,16] "present.self"',
        'new = Sin (x) "present.self" = Concat <axis = 1> ("past.self", new)',
        "past",
    ),
    *["table", "wq"],
)


@pytest.mark.parametrize("device", ["cpu", "cuda", "vulkan", "metal"])
def test_one_decoder_writes_the_caches_that_the_other_reads(device):
    models = {"encode": ENCODER, "prompt": PROMPT, "step": STEP}
    module = plumb.compile(models, target=device, cpu="host", state="past.*=present.*")
    encode = plumb.load(module, device=device, function="encode")
    prompt, step, state = encode.select("prompt"), encode.select("step"), encode.state(capacity=8)
    for batch in (1, 2):  # A second recording, after a reset.
        features, ids = random_floats(batch, 5, 24), np.tile([3, 9, 27], (batch, 1))
        state.reset()
        logits = prompt(ids, encode(features), state=state)
        expected, own, *cross = onnx_runtime(PROMPT, [ids, *onnx_runtime(ENCODER, [features])])
        for _ in range(4):
            assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)
            ids = expected[:, -1:].argmax(-1)
            logits = step(ids, state=state)
            expected, own = onnx_runtime(STEP, [ids, own, *cross])
        assert_allclose(logits, expected, rtol=1e-4, atol=1e-4)
        assert state.length == 7
