"""The newer forms of ONNX Runtime's operators for language models, against it."""

import numpy as np
import onnx
import pytest
from onnx_cases import check_on_host, integers, model_of, random_bytes, random_inputs

from helpers import assert_close, onnx_runtime

GROUPED = "com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2"
MULTI_HEAD = "com.microsoft.MultiHeadAttention<num_heads = 2"
# The rows of a cache that hold no token are unspecified.
RESIDENT = "nk = Where(resident, _k, #0.0)  nv = Where(resident, _v, #0.0)"
TABLES = random_inputs(cos=(24, 8), sin=(24, 8))


def step(queries, keys, capacity, *lengths):
    n, total = len(lengths), max(lengths)
    new, cache = (n, keys, 32), (n, 2, capacity, 16)
    inputs = random_inputs(
        q=(n, queries, 64), k=new, v=new, pk=cache, pv=cache, bias=(n, 1, queries, total)
    )
    return inputs | {"last": integers(*lengths, dtype=np.int32) - 1, "total": np.int32(total)}


def resident_rows(capacity, *counts):
    return {"resident": np.arange(capacity)[:, None] < np.reshape(counts, (-1, 1, 1, 1))}


@pytest.mark.parametrize("last_keys", [0, 2])
def test_attention_with_no_new_keys(plumb, last_keys):
    """The number of keys is static in one case, and in the other differs between the runs."""
    lines = f"""y, nk, nv = {GROUPED}, do_rotary = 1, local_window_size = 3>(
        q, k, v, pk, pv, last, total, cos, sin)"""
    steps = step(4, 0, 4, 4, 4), step(1, 0, 8, 6, 2), step(2, last_keys, 5, 5 + last_keys)
    check_on_host(plumb, lines, *steps, weights=TABLES)


def test_cache_of_a_sliding_window(plumb):
    lines = f"""y, _k, _v = {GROUPED}, do_rotary = 1, local_window_size = 3,
        sliding_window_cache = 1>(q, k, v, pk, pv, last, total, cos, sin, "", bias) {RESIDENT}"""
    steps = [
        step(2, 2, 5, 2) | resident_rows(5, 2),
        step(7, 7, 3, 7) | resident_rows(3, 3),
        step(1, 1, 5, 5, 6, 11) | resident_rows(5, 5, 3, 5),
        step(6, 6, 4, 13) | resident_rows(4, 3),
    ]
    check_on_host(plumb, lines, *steps, weights=TABLES)


@pytest.mark.parametrize("window", ["", ", local_window_size = 4, sliding_window_cache = 1"])
def test_padded_chunks(plumb, window):
    """The results for the padding are unspecified, so they are masked."""
    lines = f"""
        _y, _k, _v = {GROUPED}, do_rotary = 1{window}>(
            q, k, v, pk, pv, last, total, cos, sin, "", "", "", "", "", "", "", counts)
        y = Where(real, _y, #0.0)  {RESIDENT}
    """
    counts = integers(3, 1, 0, 2, dtype=np.int32)
    inputs = step(3, 3, 5 if window else 12, 3, 9, 4, 7) | {"counts": counts}
    inputs |= resident_rows(5, 3, 5, 4, 5) if window else resident_rows(12, 3, 9, 4, 7)
    inputs["real"] = (np.arange(3) < counts[:, None])[..., None]
    check_on_host(plumb, lines, inputs, weights=TABLES)


@pytest.mark.parametrize(("bits", "kind"), [(8, "PER_TENSOR"), (4, "PER_CHANNEL")])
def test_quantized_cache(plumb, bits, kind):
    lines = f"""y, nk, nv = {GROUPED}, k_quant_type = "{kind}", v_quant_type = "{kind}",
        kv_cache_bit_width = {bits}>(q, k, v, pk, pv, last, total, "", "", "", "", "", sk, sv)"""
    shape = (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)
    scales = {k: (1 + abs(x)) / 2**bits for k, x in random_inputs(sk=shape, sv=shape).items()}
    steps = step(3, 3, 0, 3), step(1, 1, 4, 5)
    for inputs in steps:
        cache = random_bytes(2, *inputs["pk"].shape[:3], 2 * bits, dtype="b" if bits == 8 else "B")
        inputs["pk"], inputs["pv"] = cache
    check_on_host(plumb, lines, *steps, weights=scales)


def test_scores_of_grouped_attention(plumb):
    lines = f"""
        a, _k, _v, raw = {GROUPED}, qk_output = 1, softcap = 2.0, local_window_size = 3>(
            q, k, v, pk, pv, last, total, "", "", "", bias)
        b, _l, _w, weights = {GROUPED}, qk_output = 2, smooth_softmax = 1>(
            q, k, v, pk, pv, last, total)
    """
    check_on_host(plumb, lines, step(2, 2, 3, 5))


def test_normalized_queries_and_keys(plumb):
    """ONNX Runtime's CPU kernel lacks this form, so it gets heads that NumPy has normalised."""
    inputs, scales = step(2, 2, 3, 5), random_inputs(sq=(16,), sk=(16,))
    operands = "q, k, v, pk, pv, last, total, cos, sin"
    lines = f"""y, nk, nv = {GROUPED}, do_rotary = 1, qk_norm_epsilon = 0.5, k_norm_epsilon = 2.0>(
        {operands}, "", "", "", "", "", sq, sk)"""
    plain = dict(inputs)
    for name, epsilon in ("q", 0.5), ("k", 2.0):
        x = inputs[name].reshape(1, 2, -1, 16)
        x = x / np.sqrt((x * x).mean(3, keepdims=True) + epsilon) * scales[f"s{name}"]
        plain[name] = x.reshape(1, 2, -1)
    model = model_of(f"y, nk, nv = {GROUPED}, do_rotary = 1>({operands})", plain, TABLES)
    expected = onnx_runtime(model, list(plain.values()))
    check_on_host(plumb, lines, inputs, weights=TABLES | scales, oracle=lambda *_: expected)


def test_multi_head_attention_in_a_shared_buffer(plumb):
    lines = f"""
        a, ak, av = {MULTI_HEAD}, unidirectional = 1>(q, k, v, "", "", "", pk, pv, used)
        b, bk, bv = {MULTI_HEAD}>(one, one, one, "", "", "", pk, pv, used, beams)
    """
    new, cache = (4, 2, 8), (4, 2, 6, 4)
    inputs = random_inputs(q=new, k=new, v=new, one=(4, 1, 8), pk=cache, pv=cache)
    inputs |= {"used": np.int32([3]), "beams": random_bytes(2, 2, 6, dtype=np.int32) % 2}
    check_on_host(plumb, lines, inputs, {"used": np.int32([0])})


def test_multi_head_attention_with_unequal_lengths_gives_its_scores(plumb):
    lines = f"""
        y, _k, _v, scores = {MULTI_HEAD}, unidirectional = 1>(q, k, v, "", mask, bias)
    """
    inputs = random_inputs(q=(2, 3, 8), k=(2, 5, 8), v=(2, 5, 6), bias=(1, 2, 3, 5))
    inputs["mask"] = np.int32([4, 2, 0, 3, 6, 0, 5, 10])
    model = model_of(lines, inputs)
    model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    plumb.check(model, list(inputs.values()), flags=["--cpu=host"])


def test_multi_head_attention_with_packed_inputs(plumb):
    """ONNX Runtime's CPU kernel lacks these forms, so it gets the parts."""
    inputs = random_inputs(q=(2, 3, 8), k=(2, 3, 8), v=(2, 3, 8), bias=(24,))
    model = model_of(f"y = {MULTI_HEAD}>(q, k, v, bias)", inputs)
    expected = onnx_runtime(model, list(inputs.values()))
    qkv = np.stack([inputs[name].reshape(2, 3, 2, 4) for name in "qkv"], 3)
    inputs |= {"qkv": qkv, "kv": qkv[:, :, :, 1:].copy()}
    lines = f'a = {MULTI_HEAD}>(qkv, "", "", bias)  b = {MULTI_HEAD}>(q, kv, "", bias)'
    actual = plumb.evaluate(model_of(lines, inputs), list(inputs.values()), "--cpu=host")
    assert_close(actual, expected * 2)


def test_forms_of_rotary_embedding(plumb):
    lines = """
        a = com.microsoft.RotaryEmbedding<is_packed_batching = 1, scale = 2.0>(x, places, cos, sin)
        b = com.microsoft.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(
            x, places, cos, sin)
        c = com.microsoft.MRotaryEmbedding<mrope_section = [2, 3, 3], interleaved = 1, scale = 2.0,
            num_heads = 2>(x, grid, cos, sin)
        d = com.microsoft.MRotaryEmbedding<mrope_section = [4, 3, 1], mrope_layout = 1,
            num_heads = 1, rotary_embedding_dim = 16>(x, grid, cos, sin)
    """
    grid = random_bytes(3, 2, 5, dtype=np.int64) % 24
    inputs = random_inputs(x=(2, 5, 32)) | {"places": grid[0], "grid": grid}
    check_on_host(plumb, lines, inputs, weights=TABLES)


def test_layers_of_a_gated_delta_network(plumb):
    lines = """
        decay, rate = com.microsoft.LinearAttentionGate(a, shift, #[-0.5, -1.0, -0.1, -2.0], b)
        y, next = com.microsoft.LinearAttention<q_num_heads = 2, kv_num_heads = 4,
            state_window = 0>(q, k, v, state, decay, rate)
        z, _z = com.microsoft.LinearAttention<q_num_heads = 8, kv_num_heads = 4,
            update_rule = "linear">(wide, k, v)
        n = com.microsoft.GatedRMSNorm(y, scale, v)
        s = com.microsoft.GatedRMSNorm<activation = "sigmoid", epsilon = 0.5>(y, scale, v)
        g = com.microsoft.GatedAdd(a, b, gate)
        c, kept = com.microsoft.CausalConvWithState<ndim = 1, activation = "silu">(q, kernel)
    """
    inputs = random_inputs(a=(2, 3, 4), b=(2, 3, 4), q=(2, 3, 8), k=(2, 3, 8), v=(2, 3, 20))
    inputs |= random_inputs(state=(2, 4, 4, 5), gate=(2, 3, 1), wide=(2, 3, 32))
    weights = random_inputs(shift=(4,), scale=(5,), kernel=(3, 1, 3))
    check_on_host(plumb, lines, inputs, weights=weights, atol=1e-4)


def test_statistics_of_f16_skip_normalization_are_f32(plumb):
    lines = "y, mean, inverse, sum = com.microsoft.SkipLayerNormalization(x, skip, scale)"
    inputs = random_inputs(x=(2, 3, 8), skip=(2, 3, 8), scale=(8,))
    inputs = {name: x.astype(np.float16) for name, x in inputs.items()}
    y, *statistics, total = plumb.evaluate(
        model_of(lines, inputs), list(inputs.values()), "--cpu=host"
    )
    x = inputs["x"].astype(np.float32) + inputs["skip"]
    assert y.dtype == total.dtype == np.float16
    assert_close(statistics, [x.mean(2, keepdims=True), 1 / x.std(2, keepdims=True)], rtol=1e-5)
