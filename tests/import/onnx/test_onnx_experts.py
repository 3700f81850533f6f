"""MoE and QMoE against ONNX Runtime, and against NumPy in the forms that its CPU kernels lack."""

import numpy as np
import pytest
from onnx_cases import check_on_host, model_of, random_bytes, random_inputs

from helpers import random_floats

EXPERTS, HIDDEN, INNER = 3, 64, 32
SWIGLU = 'k = 2, activation_type = "swiglu", swiglu_fusion = 1'


def tokens(*shape):
    return random_inputs(x=(*shape, HIDDEN), scores=(int(np.prod(shape)), EXPERTS))


def float_weights():
    shapes = {"w1": (INNER, HIDDEN), "w2": (HIDDEN, INNER), "fused": (2 * INNER, HIDDEN)}
    shapes |= {"b1": (2 * INNER,), "b2": (HIDDEN,), "w3": (INNER, HIDDEN)}
    weights = random_inputs(**{name: (EXPERTS, *shape) for name, shape in shapes.items()})
    return {name: w / 4 for name, w in weights.items()}


def quantized_weights(bits, block, hidden=HIDDEN, inner=INNER):
    weights = {}
    for i, n, k in (1, 2 * inner, hidden), (2, hidden, inner):
        *outer, last = shape = (EXPERTS, n, k // block) if block else (EXPERTS, n)
        weights[f"w{i}"] = random_bytes(EXPERTS, n, k * bits // 8)
        weights[f"s{i}"] = abs(random_floats(*shape)) / 2**bits
        weights[f"z{i}"] = random_bytes(*outer, -(-last * bits // 8))
        weights[f"b{i}"] = random_floats(EXPERTS, n)
    return weights


def test_float_experts(plumb):
    lines = f"""
        a = com.microsoft.MoE(x, scores, w1, "", w2)
        b = com.microsoft.MoE<k = 2, activation_type = "gelu", normalize_routing_weights = 1>(
            x, scores, w1, "", w2, b2)
        c = com.microsoft.MoE<{SWIGLU}, activation_alpha = 1.7, activation_beta = 1.0,
            swiglu_limit = 1.5>(x, scores, fused, b1, w2, b2)
    """
    ties = tokens(1, 1) | {"scores": np.zeros((1, EXPERTS), np.float32)}
    check_on_host(plumb, lines, tokens(2, 9), ties, weights=float_weights(), atol=1e-4)


def test_experts_that_are_inputs_in_the_older_shape(plumb):
    line = 'y = com.microsoft.MoE<k = 3, activation_type = "silu">(x, scores, w1, "", w2)'
    weights = random_inputs(w1=(EXPERTS, HIDDEN, INNER), w2=(EXPERTS, INNER, HIDDEN))
    check_on_host(plumb, line, tokens(5) | weights, atol=1e-3)


def test_activations_that_onnx_runtime_has_only_for_cuda(plumb):
    lines = """
        a = com.microsoft.MoE<activation_type = "swiglu">(x, scores, w1, "", w2, "", w3)
        b = com.microsoft.MoE<activation_type = "silu">(x, scores, w1, "", w2, "", w3)
        c = com.microsoft.MoE<activation_type = "geglu", swiglu_fusion = 2>(
            x, scores, fused, "", w2)
        d = com.microsoft.MoE<activation_type = "relu2">(x, scores, w1, "", w2)
    """
    w, inputs = float_weights(), tokens(6)
    w["fused"] = np.concatenate([w["w1"], w["w3"]], 1)
    x, scores = inputs.values()

    def linear(name, rows):
        return np.einsum("tnk,tk->tn", w[name][scores.argmax(1)], rows)

    gate, up = linear("w1", x), linear("w3", x)
    silu = gate / (1 + np.exp(-gate))
    gelu = gate / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3)))
    share = (np.exp(scores.max(1)) / np.exp(scores).sum(1))[:, None]
    hidden = silu * up, silu * up, gelu * up, np.maximum(gate, 0) ** 2
    expected = [linear("w2", rows) * share for rows in hidden]
    check_on_host(plumb, lines, inputs, weights=w, oracle=lambda *_: expected, atol=1e-4)


@pytest.mark.parametrize(("bits", "block"), [(2, 32), (4, 0), (4, 16), (8, 0)])
def test_quantized_experts(plumb, bits, block):
    form = f"{SWIGLU}, expert_weight_bits = {bits}" + (f", block_size = {block}" if block else "")
    lines = f"""
        a = com.microsoft.QMoE<{form}>(x, scores, w1, s1, b1, w2, s2, b2)
        b = com.microsoft.QMoE<{form}, normalize_routing_weights = {int(bits == 4)}>(
            x, scores, w1, s1, "", w2, s2, "", "", "", "", z1, z2, "", shares)
    """
    inputs = tokens(7) | {"shares": abs(random_floats(7, EXPERTS))}
    check_on_host(plumb, lines, inputs, weights=quantized_weights(bits, block), atol=2e-3)


def test_experts_of_3_bits_in_f16(plumb):
    line = f"""y = com.microsoft.QMoE<{SWIGLU}, expert_weight_bits = 3, block_size = 32,
        weights_prepacked = 0>(x, scores, w1, s1, "", w2, s2)"""
    inputs, weights = (
        {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in arrays.items()}
        for arrays in (tokens(4), quantized_weights(3, 32))
    )
    check_on_host(plumb, line, inputs, weights=weights, rtol=1e-2, atol=0.05)


def test_experts_that_no_token_chose_are_not_read(plumb):
    """A dense formula would multiply their NaNs by a weight of 0."""
    weights, inputs = float_weights(), tokens(5)
    weights["w1"][1] = weights["w2"][1] = np.nan
    inputs["scores"][:, 1] = -9
    model = model_of('y = com.microsoft.MoE<k = 2>(x, scores, w1, "", w2)', inputs, weights)
    (y,) = plumb.evaluate(model, list(inputs.values()), "--cpu=host")
    assert np.isfinite(y).all()
    assert y.any()


def test_quantized_experts_stay_narrow(plumb):
    weights = quantized_weights(4, 32, hidden=512, inner=256)
    line = f'y = com.microsoft.QMoE<{SWIGLU}, block_size = 32>(x, scores, w1, s1, "", w2, s2)'
    inputs = random_inputs(x=(1, 512), scores=(1, EXPERTS))
    module = plumb.compile(model_of(line, inputs, weights), "--cpu=host")
    assert module.stat().st_size < 1.5 * (weights["w1"].size + weights["w2"].size)


@pytest.mark.parametrize(
    ("attribute", "word"),
    [
        ("use_sparse_mixer = 1", "use_sparse_mixer"),
        ("weights_prepacked = 1", "prepacked"),
        ('quant_type = "fp4"', "fp4"),
        ("block_size = 48", "blocks"),
    ],
)
def test_forms_for_other_hardware_are_refused(plumb, attribute, word):
    line = f'y = com.microsoft.QMoE<{SWIGLU}, {attribute}>(x, scores, w1, s1, "", w2, s2)'
    plumb.refuses_model(model_of(line, tokens(2), quantized_weights(4, 32)), word)
