"""The layers of language models, with dynamic lengths, against ONNX's reference implementation."""

import numpy as np
import pytest
from onnx_cases import check_on_host, integers, model_of, random_bytes, random_inputs

from helpers import onnx_reference, random_floats


def test_attention_from_an_empty_cache_to_one_token(plumb):
    lines = """
        _q = RotaryEmbedding<num_heads = 4, rotary_embedding_dim = 4>(q, cos, sin, places)
        _k = RotaryEmbedding<num_heads = 2, interleaved = 1, rotary_embedding_dim = 4>(
            k, cos, sin, places)
        a, keys, values, scores = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1,
            softcap = 2.0, qk_matmul_output_mode = 3>(_q, _k, v, "", past_k, past_v)
        b = Attention<q_num_heads = 4, kv_num_heads = 2, left_window_size = 1, scale = 0.3>(
            q, k, v, mask)
    """

    def step(new, old):
        return random_inputs(
            q=(2, new, 24),
            k=(2, new, 12),
            v=(2, new, 10),
            past_k=(2, 2, old, 6),
            past_v=(2, 2, old, 5),
        ) | {
            "places": np.arange(2 * new).reshape(2, new) + old,
            "mask": random_floats(new, new) > 0,
        }

    weights = random_inputs(cos=(16, 2), sin=(16, 2))
    steps = step(5, 0), step(1, 5), step(2, 6)
    check_on_host(plumb, lines, *steps, weights=weights, opset=25, oracle=onnx_reference)


def test_attention_over_a_cache_that_is_updated_in_place(plumb):
    lines = """
        keys = TensorScatter(cache, k, starts)
        ring = TensorScatter<mode = "circular">(cache, k, lengths)
        y = Attention<is_causal = 1>(k, keys, cache, "", "", "", lengths)
    """
    inputs = random_inputs(cache=(2, 2, 6, 4), k=(2, 2, 2, 4))
    inputs |= {"starts": integers(0, 3), "lengths": integers(1, 5)}
    check_on_host(plumb, lines, inputs, opset=24, oracle=onnx_reference)


def test_layers_with_a_state_take_any_number_of_tokens(plumb):
    lines = """
        a, next, all = LinearAttention<q_num_heads = 4, kv_num_heads = 2>(
            q, k, k, state, decay, beta)
        b, history = CausalConvWithState<dilation = 2, activation = "silu">(x, w, bias, past)
    """

    def tokens(n):
        return random_inputs(
            q=(2, n, 12), k=(2, n, 6), decay=(2, n, 2), beta=(2, n, 1), x=(2, 3, n)
        )

    inputs = tokens(3) | random_inputs(state=(2, 2, 3, 3), past=(2, 3, 4))
    weights = random_inputs(w=(3, 1, 3), bias=(3,))
    check_on_host(
        plumb, lines, inputs, tokens(1), tokens(0), weights=weights, opset=29, oracle=onnx_reference
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y = Attention(x, x, x)", "q_num_heads"),
        ("y = Attention<q_num_heads = 3, kv_num_heads = 2>(x, x, x)", "Attention"),
        ("y, s = LinearAttention<q_num_heads = 2, kv_num_heads = 2>(x, x, x)", "decay"),
        ("y = TensorScatter<axis = 0>(x, x)", "batch"),
    ],
)
def test_refusals(plumb, line, words):
    plumb.refuses_model(model_of(line, random_inputs(x=(1, 2, 6)), opset=29), words)


def test_packing_and_unpacking(plumb):
    ways = [
        "bits = 3",
        "bits = 4",
        "bits = 8",
        "radix = 3, group_size = 5",
        "radix = 5, group_size = 17",
    ]
    lines = "_count = Gather(_shape, #0)".join(["_shape = Shape(x) ", "\n"]) + "".join(
        f"packed{i} = Pack<{way}, axis = 0, output_type = {12 if i % 2 else 2}>(x)"
        f" back{i} = Unpack<{way}, axis = 0>(packed{i}, _count)\n"
        for i, way in enumerate(ways)
    )
    runs = [{"x": random_bytes(n, 2) % 3} for n in (19, 40, 0)]
    check_on_host(plumb, lines, *runs, opset=29, oracle=onnx_reference)


def test_block_formats(plumb):
    sizes = {
        32: {
            "iq4_nl": 18,
            "mxfp4": 17,
            "q4_0": 18,
            "q4_1": 20,
            "q5_0": 22,
            "q5_1": 24,
            "q8_0": 34,
            "q8_1": 36,
        },
        64: {"q2_0": 18},
        128: {"q1_0": 18},
        256: {
            "iq4_xs": 136,
            "q2_k": 84,
            "q3_k": 110,
            "q4_k": 144,
            "q5_k": 176,
            "q6_k": 210,
            "q8_k": 292,
            "tq2_0": 66,
        },
    }
    lines, inputs = "", {}
    for elements, formats in sizes.items():
        for name, size in formats.items():
            lines += f'y{name} = DequantizePacked<format = "gguf:{name}", '
            lines += f"shape = [2, {elements}]>({name})\n"
            inputs[name] = random_bytes(2 * size)
    check_on_host(plumb, lines, inputs, opset=29, oracle=onnx_reference)
