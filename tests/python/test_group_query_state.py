"""GroupQueryAttention with its KV cache as state, against ONNX Runtime with the cache fed back."""

import numpy as np
import plumb
import pytest
from onnx_cases import model_of

from helpers import assert_close, onnx_runtime, random_floats

LINES = """
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2,
        do_rotary = 1, local_window_size = 100>(qkv, "", "", past_k, past_v, last, total, cos, sin)
"""
SHAPES = {"qkv": (2, "n", 160), "past_k": (2, 2, "p", 16), "past_v": (2, 2, "p", 16)}
EMPTY = np.zeros((2, 2, 0, 16), np.float32)


def step_inputs(tokens, total, batch=2):
    return {
        "qkv": random_floats(batch, tokens, 160, seed=total),
        "last": np.full(batch, total - 1, np.int32),
        "total": np.array(total, np.int32),
    }


def load(device, **options):
    inputs = step_inputs(1, 1) | {"past_k": EMPTY, "past_v": EMPTY}
    angles = random_floats(200, 8)
    model = model_of(LINES, inputs, {"cos": np.cos(angles), "sin": np.sin(angles)}, shapes=SHAPES)
    module = plumb.compile(model, target=device, cpu="host", state="past_*=present_*", **options)
    return model, plumb.load(module, device=device)


@pytest.mark.parametrize(
    ("device", "state_type", "precision"),
    [("cpu", "f16", None), ("cpu", None, None), ("cuda", "f16", None), ("cuda", "f16", "f16")],
)
def test_a_prompt_and_then_tokens(device, state_type, precision):
    source, model = load(device, state_type=state_type, precision=precision)
    state, cache, total = model.state(capacity=150), [EMPTY, EMPTY], 0
    for tokens in (130, 1, 1):
        total += tokens
        inputs = step_inputs(tokens, total)
        expected, *cache = onnx_runtime(source, [*inputs.values(), *cache])
        y = model.run(inputs, state=state)["y"]
        assert_close([y], [expected], atol=3e-3 if state_type else 1e-5)


def test_padding_fails_the_run():
    _, model = load("cpu")
    state = model.state(capacity=8)
    with pytest.raises(plumb.Error, match="allows no padding: an entry of seqlens_k is 1"):
        model.run(step_inputs(4, 4) | {"last": np.int32([3, 1])}, state=state)
    assert state.length == 0


def test_a_sliding_window_and_a_layer_that_shares_its_cache():
    """ONNX Runtime gets a cache that keeps every token, which gives the same results."""
    lines = """
        y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2,
            local_window_size = 3, sliding_window_cache = 1>(
            qkv, "", "", past_k, past_v, last, total)
        z, _k, _v = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2,
            do_rotary = 1>(y, none, none, present_k, present_v, last, total, cos, cos)
    """
    inputs = step_inputs(1, 1) | {"past_k": EMPTY, "past_v": EMPTY}
    weights = {"none": np.zeros((2, 0, 32), np.float32), "cos": random_floats(9, 8)}
    sliding, whole = (
        model_of(text, inputs, weights, shapes=SHAPES)
        for text in (lines, lines.replace("cache = 1", "cache = 0"))
    )
    model = plumb.load(plumb.compile(sliding, cpu="host", state="past_*=present_*"))
    state, cache, total = model.state(capacity=9), [EMPTY, EMPTY], 0
    for tokens in (5, 1, 1):
        total += tokens
        inputs = step_inputs(tokens, total)
        y, *cache, z = onnx_runtime(whole, [*inputs.values(), *cache])
        results = model.run(inputs, state=state)
        assert_close([results["y"], results["z"]], [y, z])
