"""ONNX Runtime's own operators, as its tools write them and in their other forms, against it."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_cases import check_on_host, integers, model_of, random_bytes, random_inputs
from onnxruntime import quantization

from helpers import random_floats


def check(plumb, lines, *inputs, **options):
    """`@` stands for the domain."""
    check_on_host(plumb, lines.replace("@", "com.microsoft."), *inputs, **options)


def int32(*values):
    return integers(*values, dtype=np.int32)


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node if node.domain}


def optimized(plumb, source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(plumb.new_path(".onnx"))
    onnxruntime.InferenceSession(plumb.save(source), options)
    return options.optimized_model_filepath


def small_network():
    lines = """
        _a = Conv<pads = [1, 1, 1, 1]>(x, kernel, bias)  _b = LeakyRelu<alpha = 0.2>(_a)
        _c = Sigmoid(_b)  _d = Mul(_c, x)  _e = Add(_d, x)  _f = Concat<axis = 1>(_e, _d)
        _g = AveragePool<kernel_shape = [2, 2]>(_f)  _h = GlobalAveragePool(_g)  _i = Flatten(_h)
        _j = Gemm<transB = 1>(_i, w, bias)  _k = Relu(_j)  y = MatMul(_k, w)  z = Softmax(y)
    """
    inputs = random_inputs(x=(2, 4, 5, 5))
    return model_of(lines, inputs, random_inputs(kernel=(4, 4, 3, 3), bias=(4,), w=(4, 8))), inputs


def test_output_of_the_optimiser(plumb):
    model, inputs = small_network()
    path = optimized(plumb, model)
    assert operators_in(path) >= {"FusedConv", "FusedGemm"}
    plumb.check(onnx.load(path), [inputs["x"]])


def test_output_of_the_static_quantiser(plumb):
    model, inputs = small_network()

    class Reader(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    path = plumb.new_path(".onnx")
    quantization.quantize_static(
        plumb.save(model),
        path,
        Reader(),
        quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QUInt8,
    )
    names = [
        "Add",
        "AveragePool",
        "Concat",
        "GlobalAveragePool",
        "LeakyRelu",
        "Mul",
        "Sigmoid",
        "Softmax",
    ]
    assert operators_in(path) >= {"QGemm", *("QLinear" + name for name in names)}
    plumb.check(onnx.load(path), [inputs["x"]])


def test_output_of_the_dynamic_quantiser(plumb):
    lines = """
        a = com.microsoft.Attention<num_heads = 2>(x, qkv, bias, lengths)
        d, words = com.microsoft.EmbedLayerNormalization(ids, ids, qkv, table, table, bias, shift,
            ids)
        _p = MatMul(x, qkv)  b = Add(_p, bias)  _r = Relu(x)  c = MatMul(_r, qkv)
    """
    inputs = {"x": random_floats(2, 3, 8), "lengths": int32(3, 2), "ids": int32([1, 1, 0])}
    model = model_of(
        lines, inputs, random_inputs(qkv=(8, 24), bias=(24,), table=(4, 24), shift=(24,))
    )
    path = plumb.new_path(".onnx")
    quantization.quantize_dynamic(
        plumb.save(model), path, weight_type=quantization.QuantType.QUInt8
    )
    path = optimized(plumb, path)
    assert operators_in(path) >= {
        "QAttention",
        "QEmbedLayerNormalization",
        "DynamicQuantizeMatMul",
        "MatMulIntegerToFloat",
    }
    plumb.check(onnx.load(path), list(inputs.values()), atol=1e-4)


def test_fused_layers(plumb):
    lines = """
        a = @Gelu(x)  b = @BiasGelu(x, v)  c = @FastGelu(x, v)  d = @QuickGelu<alpha = 1.5>(x)
        e, mean, inverse, sum = @SkipLayerNormalization<epsilon = 0.1>(x, skip, v, w, w)
        f, none, scale, other = @SkipSimplifiedLayerNormalization(x, x, v, w)
        g, factor = SimplifiedLayerNormalization<epsilon = 0.1>(x, v)
        h = @FusedMatMul<alpha = 0.5, transB = 1>(x, skip)
        i = @FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, x)
        j, words, k = @EmbedLayerNormalization(ids, mask, table, table, table, v, w, mask)
        l, _n = @EmbedLayerNormalization(ids, "", table, table, "", v, w, "", mask)
        m = @FusedConv<activation = "Clip", activation_params = [-1.0, 0.5]>(x, kernel, "", x)
    """
    inputs = random_inputs(x=(2, 3, 4), skip=(1, 3, 4))
    inputs |= {"ids": int32([4, 0, 2], [1, 1, 3]), "mask": int32([1, 1, 0], [1, 0, 0])}
    weights = random_inputs(v=(4,), w=(4,), table=(5, 4), kernel=(3, 3, 1))
    check(plumb, lines, inputs, {"x": random_floats(1, 3, 4)}, weights=weights)


def test_attention_with_every_mask(plumb):
    lines = """
        a = @Attention<num_heads = 2>(x, qkv, bias, lengths)
        b = @Attention<num_heads = 2, scale = 0.2>(x, qkv, bias, bounds, "", relative)
        c = @Attention<num_heads = 2, qkv_hidden_sizes = [6, 6, 12], mask_filter_value = -2.0>(
            x, qkv, bias, square)
        d, present = @Attention<num_heads = 2, unidirectional = 1>(x, qkv, bias, mask, past)
        e, keys, values = @MultiHeadAttention<num_heads = 2, unidirectional = 1>(
            x, x, x, bias, mask, "", cache, cache)
        f = @MultiHeadAttention<num_heads = 2>(x, cache, cache, bias)
        g = @MultiHeadAttention<num_heads = 2>(x, x, x, "", lengths, relative)
    """
    inputs = random_inputs(
        x=(2, 3, 8), relative=(1, 2, 3, 3), past=(2, 2, 2, 2, 4), cache=(2, 2, 2, 4)
    )
    inputs |= {"lengths": int32(3, 1), "bounds": int32(3, 2, 1, 0)}
    inputs |= {
        "mask": int32([0, 1, 1, 1, 1], [1, 1, 1, 0, 1]),
        "square": random_bytes(2, 3, 3, dtype=np.int32) % 2,
    }
    check(plumb, lines, inputs, weights=random_inputs(qkv=(8, 24), bias=(24,)), atol=1e-4)


def test_rotary_embedding(plumb):
    lines = """
        a = @RotaryEmbedding(x, places, cos, sin)
        b = @RotaryEmbedding<interleaved = 1>(heads, #[2], cos, sin)
        c = @RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(x, places, cos, sin)
    """
    inputs = random_inputs(x=(2, 3, 12), heads=(2, 2, 3, 4)) | {
        "places": integers([0, 1, 2], [5, 3, 4])
    }
    check(plumb, lines, inputs, weights=random_inputs(cos=(8, 2), sin=(8, 2)))


def test_group_query_attention_from_prompt_to_tokens(plumb):
    heads = "num_heads = 4, kv_num_heads = 2"
    lines = f"""
        a, ak, av = @GroupQueryAttention<{heads}, do_rotary = 1>(
            q, k, v, pk, pv, last, total, cos, sin)
        _packed = Concat<axis = 2>(q, k, v)
        b, _bk, _bv = @GroupQueryAttention<{heads}, local_window_size = 2, softcap = 1.5,
            smooth_softmax = 1>(
            _packed, "", "", pk, pv, last, total)
        c, _ck, _cv = @GroupQueryAttention<{heads}, do_rotary = 1, rotary_interleaved = 1,
            scale = 0.1>(
            q, k, v, pk, pv, last, total, cos, sin, places, bias, sinks)
    """

    def step(new, capacity, *lengths):
        n, total = len(lengths), max(lengths)
        cache = (n, 2, capacity, 16)
        inputs = random_inputs(
            q=(n, new, 64),
            k=(n, new, 32),
            v=(n, new, 32),
            pk=cache,
            pv=cache,
            bias=(n, 1, new, total),
        )
        places = random_bytes(n, new, dtype=np.int64) % 8
        return inputs | {
            "last": int32(*lengths) - 1,
            "total": np.array(total, np.int32),
            "places": places,
        }

    steps = step(4, 0, 4, 2), step(1, 4, 5, 3), step(3, 2, 5), step(1, 8, 2, 6)
    check(plumb, lines, *steps, weights=random_inputs(cos=(16, 8), sin=(16, 8), sinks=(4,)))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_of_few_bits(plumb, bits):
    sizes = f"K = 40, N = 5, block_size = 16, bits = {bits}"
    lines = f"""
        a = @MatMulNBits<{sizes}>(x, codes, scales)
        b = @MatMulNBits<{sizes}>(x, codes, scales, zeros, "", bias)
        c = @GatherBlockQuantized<block_size = 16, bits = {bits}>(table, ids, scales, zeros)
        d = @GatherBlockQuantized<block_size = 16, bits = {bits}>(table, ids, scales)
        e = @GatherBlockQuantized<block_size = 16>(nibbles, ids, scales)
    """
    weights = random_inputs(scales=(5, 3), bias=(5,)) | {
        "codes": random_bytes(5, 3, 2 * bits),
        "zeros": random_bytes(5, -(-3 * bits // 8)),
        "table": random_bytes(5, 6 * bits),
        "nibbles": (random_bytes(5, 40, dtype=np.int8) // 16).astype(ml_dtypes.int4),
    }
    inputs = {"x": random_floats(2, 3, 40), "ids": integers([4, 0], [-2, 1])}
    check(plumb, lines, inputs, weights=weights, atol=1e-3)


def test_distances(plumb):
    lines = 'y = com.microsoft.CDist<metric = "euclidean">(a, b)'
    check_on_host(plumb, lines, random_inputs(a=(5, 19), b=(3, 19)), random_inputs(a=(1, 19)))


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm(plumb, per_channel):
    lines = 'y, h, c = LSTM<hidden_size = 20, direction = "bidirectional">(x, w, r, bias)'
    weights = random_inputs(w=(2, 80, 12), r=(2, 80, 20), bias=(2, 160))
    weights = {name: values / 4 for name, values in weights.items()}
    inputs, path = random_inputs(x=(4, 2, 12)), plumb.new_path(".onnx")
    source = plumb.save(model_of(lines, inputs, weights))
    quantization.quantize_dynamic(source, path, per_channel=per_channel, reduce_range=True)
    assert operators_in(path) == {"DynamicQuantizeLSTM"}
    plumb.check(onnx.load(path), list(inputs.values()), flags=["--cpu=host"], atol=1e-4)


def test_quantised_weights_beside_axes_of_one_name(plumb):
    """Kernels are rewritten in terms of the first axis of each name, as for a decoder's caches."""
    lines = """
        y = com.microsoft.MatMulNBits<K = 64, N = 32, bits = 4, block_size = 32>(x, w, scales)
        z = com.microsoft.MatMulNBits<K = 64, N = 32, bits = 4, block_size = 32>(other, w, scales)
    """
    weights = {"w": random_bytes(32, 2, 16), "scales": random_floats(64)}
    runs = (random_inputs(x=(n, 64), other=(n, 64)) for n in (3, 5))
    check_on_host(plumb, lines, *runs, weights=weights, atol=1e-3)
