"""Quantised, f16 and bf16 weights give the right results and stay narrow, on every target.

CUDA and Metal run on simulators. The oracles are ONNX Runtime, ONNX's reference and NumPy.
"""

import math
import re

import ml_dtypes
import numpy as np
import onnx
import pytest

from helpers import from_nodes, onnx_reference, parse, random_floats

TARGETS = {
    "cpu": ["--cpu=host"],
    "cuda": ["--target=cuda"],
    "vulkan": ["--target=vulkan", "--vulkan-features=baseline"],
    "metal": ["--target=metal"],
}
# The three GPU targets share their passes and emitters, so most tests take one of them.
on_every_target = pytest.mark.parametrize("target", TARGETS)
on_cpu_and_gpu = pytest.mark.parametrize("target", ["cpu", "cuda"])


def integers(low, high, *shape, dtype=np.int8):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


def scales(*shape, dtype=np.float32):
    return (random_floats(*shape) / 256).astype(dtype)


def assert_narrow(plumb, model, flags, count, bits):
    """All buffers of static size, weights and temporaries alike, take `bits` for each weight."""
    text = plumb.emit(model, "dispatch", *flags)
    buffers = re.findall(r"plumb_dispatch\.buffer .*: tensor<((?:\d+x)+)[a-z]+(\d+)", text)
    total = sum(math.prod(map(int, shape.split("x")[:-1])) * int(n) for shape, n in buffers)
    assert count * min(bits, 4) / 2 <= total <= count * bits


def check(plumb, model, inputs, target, count, bits, **options):
    """The inputs must have a dynamic axis, so that their buffers are not counted."""
    plumb.check(model, *inputs, flags=TARGETS[target], **{"atol": 1e-4} | options)
    assert_narrow(plumb, model, TARGETS[target], count, bits)


def rows_of(k, dtype=np.float32):
    return [[random_floats(rows, k, dtype=dtype)] for rows in (1, 7)]


# The bytes and the elements of a block, the offsets of its halves, and the bits that Plumb takes.
GGUF = {
    "q4_0": (18, 32, [0], 6),
    "q8_0": (34, 32, [0], 10),
    "q4_k": (144, 256, [0, 2], 6),
    "q4_1": (20, 32, [0, 2], 6),
    "q5_0": (22, 32, [0], 10),
    "q2_k": (84, 256, [80, 82], 8),
    "q3_k": (110, 256, [108], 8),
    "q5_k": (176, 256, [0, 2], 10),
    "q6_k": (210, 256, [208], 12),
    "iq4_nl": (18, 32, [0], 10),
    "iq4_xs": (136, 256, [0], 10),
}


def gguf_weights(name, rows, k):
    """A node that gives `v`, its initializer, and the bits that a weight may take."""
    size, elements, halves, bits = GGUF[name]
    blocks = integers(0, 256, rows * k // elements, size, dtype=np.uint8)
    for at in halves:
        half = random_floats(len(blocks), 1, seed=at) / 4096
        blocks[:, at : at + 2] = half.astype(np.float16).view(np.uint8)
    node = f'v = DequantizePacked <format = "gguf:{name}", shape = [{rows}, {k}]> (w)'
    return node, {"w": blocks.ravel()}, bits


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "cpu") for name in GGUF]
    + [("q4_0", "cuda"), ("q8_0", "vulkan"), ("q4_k", "metal"), ("q6_k", "cuda")],
)
def test_gguf_matmul(plumb, name, target):
    node, weights, bits = gguf_weights(name, 48, 512)
    graph = f"g (float[3,512] x) => (float[3,48] y) {{ {node} y = Gemm <transB = 1> (x, v) }}"
    model = parse(graph, weights, opset=29)
    activations = 3 * (512 + 48) * 32 / (48 * 512)
    inputs = [[random_floats(3, 512)]]
    check(plumb, model, inputs, target, 48 * 512, bits + activations, oracle=onnx_reference)


def matmul_n_bits(bits, k, block, dtype=np.float32, zero_points=None):
    n, blocks = 48, -(-k // block)
    weights = {
        "w": integers(0, 256, n, blocks, block * bits // 8, dtype=np.uint8),
        "s": scales(n, blocks, dtype=dtype),
    }
    if zero_points == "float":
        weights["z"] = random_floats(n, blocks, dtype=dtype) + 8
    elif zero_points:
        weights["z"] = integers(0, 256, n, -(-blocks * bits // 8), dtype=np.uint8)
    sizes = {"K": k, "N": n, "bits": bits, "block_size": block}
    node = onnx.helper.make_node(
        "MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **sizes
    )
    inputs = {"x": np.zeros((1, k), dtype)}
    return from_nodes([node], inputs, ["y"], weights, shapes={"x": ["n", k]})


@on_every_target
def test_matmul_n_bits_whose_k_ends_within_a_block(plumb, target):
    model = matmul_n_bits(4, 317, 32, zero_points="packed")
    check(plumb, model, rows_of(317), target, 48 * 320, 6)


@on_cpu_and_gpu
def test_matmul_n_bits_with_fractional_zero_points(plumb, target):
    model = matmul_n_bits(4, 256, 64, zero_points="float")
    check(plumb, model, rows_of(256), target, 48 * 256, 5)


@on_every_target
def test_matmul_n_bits_in_f16(plumb, target):
    model = matmul_n_bits(4, 254, 32, np.float16)
    check(plumb, model, rows_of(254, np.float16), target, 48 * 256, 6, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
def test_tensor_cores_take_quantised_weights(plumb, precision):
    model, flags = matmul_n_bits(8, 256, 32), ["--target=cuda", f"--precision={precision}"]
    plumb.check(model, *rows_of(256), flags=flags, atol=0.1 if precision == "bf16" else 0.02)
    assert_narrow(plumb, model, flags, 48 * 256, 10)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@on_every_target
def test_cast_weights_of_a_matmul(plumb, target, dtype):
    graph = "g (float[n,190] x) => (float[n,48] y) { v = Cast <to = 1> (w) y = MatMul (x, v) }"
    model = parse(graph, {"w": random_floats(190, 48, dtype=dtype)})
    check(plumb, model, rows_of(190), target, 192 * 48, 16)


SPELLINGS = {
    "scale first": ("c = Cast <to = 1> (w) v = Mul (s, c)", 9),
    "added zero point": ("c = Cast <to = 1> (w) d = Add (c, s) v = Mul (d, s)", 9),
    "offset": ("c = Cast <to = 1> (w) d = Mul (c, s) v = Sub (d, s)", 9),
    "integer zero point": (
        "c = Cast <to = 6> (w) d = Sub (c, z) e = Cast <to = 1> (d) v = Mul (e, s)",
        9,
    ),
    "through f16": ("c = Cast <to = 10> (w) d = Cast <to = 1> (c) v = Mul (d, s)", 9),
    "masked out of words": (
        "m = BitwiseAnd (words, mask) d = Sub (m, z) e = Cast <to = 1> (d) v = Mul (e, s)",
        5,
    ),
    "16 bits": ("v = DequantizeLinear <axis = 1> (wide, s)", 17),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@on_cpu_and_gpu
def test_dequantisation_that_a_graph_spells_out(plumb, target, spelling):
    lines, bits = SPELLINGS[spelling]
    weights = {
        "w": integers(-128, 128, 256, 48),
        "wide": integers(-300, 300, 256, 48, dtype=np.int16),
        "s": scales(48),
        "z": integers(-5, 5, 48, dtype=np.int32),
        "words": integers(-(2**31), 2**31, 256, 48, dtype=np.int32),
        "mask": np.int32(15),
    }
    graph = f"g (float[n,256] x) => (float[n,48] y) {{ {lines} y = MatMul (x, v) }}"
    check(plumb, parse(graph, weights), rows_of(256)[1:], target, 256 * 48, bits)


@on_cpu_and_gpu
def test_weights_on_the_left(plumb, target):
    graph = """g (float[b,128,n] x) => (float[b,48,n] y) {
        v = DequantizeLinear <axis = 0> (w, s) y = MatMul (v, x) }"""
    model = parse(graph, {"w": integers(-128, 128, 48, 128), "s": scales(48)})
    check(plumb, model, [[random_floats(2, 128, 5)]], target, 48 * 128, 9)


@on_cpu_and_gpu
def test_scale_for_each_input_channel(plumb, target):
    graph = """g (float[1,64,n,m] x) => (float[1,32,p,48] y) {
        u = DequantizeLinear <axis = 1> (w, s, z) c = Conv <pads = [1, 1, 1, 1]> (x, u)
        v = DequantizeLinear <axis = 0> (dense, t) y = MatMul (c, v) }"""
    weights = {
        "w": integers(0, 256, 32, 64, 3, 3, dtype=np.uint8),
        "s": scales(64) / 8,
        "z": np.full(64, 128, np.uint8),
        "dense": integers(-128, 128, 96, 48),
        "t": scales(96),
    }
    inputs = [[random_floats(1, 64, 2, 96)]]
    check(plumb, parse(graph, weights), inputs, target, 32 * 64 * 9 + 96 * 48, 10)


def test_a_stack_of_weights_on_the_left(plumb):
    graph = "g (float[128,n] x) => (float[4,16,n] y) { v = Cast <to = 1> (w) y = MatMul (v, x) }"
    model = parse(graph, {"w": random_floats(4, 16, 128, dtype=np.float16)})
    check(plumb, model, [[random_floats(128, 5)]], "cpu", 64 * 128, 16)


@on_cpu_and_gpu
def test_transposed_convolution(plumb, target):
    graph = """g (float[1,32,n,m] x) => (float[1,32,p,q] y) {
        v = DequantizeLinear <axis = 1> (w, s) y = ConvTranspose <strides = [2, 2]> (x, v) }"""
    model = parse(graph, {"w": integers(-128, 128, 32, 32, 5, 5), "s": scales(32)})
    check(plumb, model, [[random_floats(1, 32, 4, 5)]], target, 32 * 32 * 25, 10.1)


def test_recurrent_layer(plumb):
    graph = """g (float[n,1,64] x) => (float[n,1,1,64] y) {
        v = Cast <to = 1> (w) u = Cast <to = 1> (r) y = LSTM <hidden_size = 64> (x, v, u) }"""
    w, r = (random_floats(1, 256, 64, seed=seed, dtype=np.float16) / 8 for seed in (0, 1))
    model = parse(graph, {"w": w, "r": r})
    check(plumb, model, [[random_floats(3, 1, 64)]], "cpu", 2 * 256 * 64, 17)


# The shape of the weights, and the attributes.
CONVOLUTIONS = {
    "aligned": ((32, 64, 3, 3), "pads = [1, 1, 1, 1]"),
    "odd channels": ((32, 51, 3, 3), "strides = [2, 1]"),
    "few channels": ((48, 3, 7, 7), "pads = [3, 3, 3, 3], dilations = [1, 2]"),
    "grouped": ((64, 20, 3, 3), "group = 2"),
    "depthwise": ((256, 1, 5, 5), "group = 256"),
}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
@pytest.mark.parametrize("stored", ["int8", "f16"])
@on_cpu_and_gpu
def test_convolution(plumb, target, stored, kind):
    shape, attributes = CONVOLUTIONS[kind]
    channels = {"grouped": 40, "depthwise": 256}.get(kind, shape[1])
    widen = "DequantizeLinear <axis = 0> (w, s)" if stored == "int8" else "Cast <to = 1> (h)"
    graph = f"""g (float[1,{channels},n,m] x) => (float[1,{shape[0]},p,q] y) {{
        v = {widen} y = Conv <{attributes}> (x, v) }}"""
    weights = {
        "w": integers(-128, 128, *shape),
        "s": scales(shape[0]),
        "h": random_floats(*shape, dtype=np.float16) / 8,
    }
    inputs = [[random_floats(1, channels, 6, 9)]]
    bits = 11 if stored == "int8" else 18
    check(plumb, parse(graph, weights), inputs, target, math.prod(shape), bits)


def test_winograd_adds_at_most_a_quarter_to_a_model_with_f16_weights(plumb):
    """Only the first layer's transform fits. The outlier takes the fallback, with f16 weights."""
    graph = """g (float[1,32,28,28] x)
        => (float[1,32,28,28] y, float[1,32,28,28] z, float[1,1,28,28] e) {
        a = Cast <to = 1> (first) y = Conv <pads = [1, 1, 1, 1]> (x, a)
        b = Cast <to = 1> (second) z = Conv <pads = [1, 1, 1, 1]> (x, b)
        i = ArgMax <axis = 1> (x) e = Gather (ballast, i) }"""
    weights = {
        "first": random_floats(32, 32, 3, 3, dtype=np.float16),
        "second": random_floats(32, 32, 3, 3, seed=1, dtype=np.float16),
        "ballast": random_floats(150_000),
    }
    model = parse(graph, weights)
    text = plumb.emit(model, "dispatch", "--cpu=host")
    assert len(re.findall(r'buffer "weight".*tensor<2x3x3x32x16xf16', text)) == 2
    assert len(re.findall(r'buffer "weight".*tensor<6x6x2x32x16xf32', text)) == 1
    x = random_floats(1, 32, 28, 28)
    x[0, 3, 10, 10] = 1e8
    plumb.check(model, [x], flags=["--cpu=host"], atol=1e-3, rtol=1e-3)


# How the table is widened, the shape of its parameters, and the bits of a weight.
TABLES = {
    "f16": ("Cast <to = 1> (h)", (), 16),
    "by tensor": ("DequantizeLinear (w, s, z)", (), 8),
    "by row": ("DequantizeLinear <axis = 0> (w, s, z)", (100,), 9),
    "by column": ("DequantizeLinear <axis = 1> (w, s, z)", (90,), 9),
    "blocks in rows": ("DequantizeLinear <axis = 1, block_size = 16> (w, s, z)", (100, 6), 13),
    "blocks of rows": ("DequantizeLinear <axis = 0, block_size = 32> (w, s, z)", (4, 90), 11),
    "4 bits": ("DequantizeLinear <axis = 1, block_size = 32> (nibbles, s)", (100, 3), 5.2),
}


@pytest.mark.parametrize("kind", TABLES)
@on_cpu_and_gpu
def test_embedding(plumb, target, kind):
    widen, shape, bits = TABLES[kind]
    weights = {
        "w": integers(-128, 128, 100, 90),
        "nibbles": integers(-8, 8, 100, 90),
        "h": random_floats(100, 90, dtype=np.float16),
        "s": scales(*shape),
        "z": integers(-9, 9, *shape),
    }
    graph = f"g (int64[b,n] i) => (float[b,n,90] y) {{ v = {widen} y = Gather (v, i) }}"
    inputs = [[np.array([[0, 99, 31], [32, -1, -100]])]]
    check(plumb, parse(graph, weights), inputs, target, 9000, bits + 0.05)


@on_cpu_and_gpu
def test_gguf_embedding(plumb, target):
    node, weights, bits = gguf_weights("q4_k", 40, 256)
    graph = f"g (int64[n] i) => (float[n,256] y) {{ {node} y = Gather (v, i) }}"
    model, inputs = parse(graph, weights, opset=29), [[np.array([39, 0, 7])]]
    check(plumb, model, inputs, target, 40 * 256, bits + 0.05, oracle=onnx_reference)


# How the weights are computed, and the bits that one may take. `k` has an entry for each row.
FURTHER = {
    "divided": ("c = Cast <to = 1> (w) v = Div (c, big)", 9),
    "scaled twice": ("d = DequantizeLinear <axis = 1> (w, s) v = Mul (s, d)", 9),
    "blocks scaled twice": (
        "d = DequantizeLinear <axis = 0, block_size = 32> (w, by_32) v = Div (d, big)",
        10,
    ),
    "shifted and scaled": (
        "d = DequantizeLinear <axis = 1> (w, s) e = Sub (d, s) f = Div (e, big) v = Add (s, f)",
        9,
    ),
    "smoothed": ("d = DequantizeLinear <axis = 1> (w, s) v = Mul (d, k)", 10),
    "few zero points along K": ("v = DequantizeLinear <axis = 0> (w, by_row, few)", 15),
    "many zero points along K": ("v = DequantizeLinear <axis = 0> (w, by_row, many)", 17),
    "blocks of 12": ("v = DequantizeLinear <axis = 0, block_size = 12> (w, by_12, z_12)", 19),
    "blocks of 100": ("v = DequantizeLinear <axis = 0, block_size = 100> (w, by_100)", 13),
}


def further_weights():
    return {
        "w": integers(-128, 128, 256, 48),
        "s": scales(48),
        "big": 200 + 50 * random_floats(48),
        "k": 3 * random_floats(256, 1),
        "by_row": scales(256),
        "few": integers(-3, 3, 256),
        "many": integers(-128, 128, 256),
        "by_12": scales(22, 48),
        "z_12": integers(-9, 9, 22, 48),
        "by_32": scales(8, 48),
        "by_100": scales(3, 48),
    }


@pytest.mark.parametrize(
    ("kind", "target"),
    [(kind, target) for kind in FURTHER for target in ("cpu", "cuda")]
    + [("blocks of 12", "vulkan"), ("many zero points along K", "metal")],
)
def test_weights_that_are_fitted_to_blocks(plumb, target, kind):
    lines, bits = FURTHER[kind]
    graph = f"g (float[n,256] x) => (float[n,48] y) {{ {lines} y = MatMul (x, v) }}"
    model = parse(graph, further_weights())
    check(plumb, model, rows_of(256)[1:], target, 256 * 48, bits, oracle=onnx_reference)


@pytest.mark.parametrize("kind", ["divided", "shifted and scaled", "smoothed"])
def test_embedding_that_is_computed_further(plumb, kind):
    graph = f"g (int64[n] i) => (float[n,48] y) {{ {FURTHER[kind][0]} y = Gather (v, i) }}"
    check(plumb, parse(graph, further_weights()), [[np.array([255, 0, 31])]], "cpu", 256 * 48, 9)


@pytest.mark.parametrize("kind", ["divided", "smoothed"])
def test_left_operand_that_is_computed_further(plumb, kind):
    graph = f"g (float[48,n] x) => (float[256,n] y) {{ {FURTHER[kind][0]} y = MatMul (v, x) }}"
    check(plumb, parse(graph, further_weights()), [[random_floats(48, 3)]], "cpu", 256 * 48, 14)


def test_padding_of_blocks_meets_no_infinity(plumb):
    lines, _ = FURTHER["blocks of 100"]
    graph = f"g (float[n,256] x) => (float[n,48] y) {{ {lines} y = MatMul (x, v) }}"
    x = random_floats(2, 256)
    x[0, 99] = np.inf
    weights = further_weights() | {"w": integers(1, 128, 256, 48)}
    plumb.check(parse(graph, weights), [x], flags=TARGETS["cpu"], atol=1e-4)


@pytest.mark.parametrize(
    ("target", "dtype"), [(target, np.float32) for target in TARGETS] + [("cpu", np.float16)]
)
def test_matmul_n_bits_with_a_permuting_g_idx(plumb, target, dtype):
    """ONNX Runtime 1.32 ignores packed zero points beside a g_idx, so NumPy is the oracle."""
    model = matmul_n_bits(4, 256, 32, dtype, zero_points="packed")
    groups = np.random.default_rng(0).permutation(256).astype(np.int32) // 32
    model.graph.initializer.append(onnx.numpy_helper.from_array(groups, "groups"))
    model.graph.node[0].input.append("groups")
    w, s, z = (onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer[:3])
    w, z = (np.stack([x & 15, x >> 4], -1).reshape(48, -1).astype(np.float64) for x in (w, z))
    weights = (w - z[:, groups]) * s[:, groups]
    options = {"atol": 2e-3, "rtol": 2e-3} if dtype == np.float16 else {}
    options["oracle"] = lambda _, inputs: [(inputs[0] @ weights.T).astype(dtype)]
    check(plumb, model, rows_of(256, dtype)[1:], target, 48 * 256, 8, **options)


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize(
    "attributes", ["axis = 1> (w, s, z)", "axis = 1, block_size = 20> (w, by_20)"]
)
def test_convolution_whose_parameters_change_with_its_input_channels(plumb, group, attributes):
    graph = f"""g (float[1,{60 * group},n,m] x) => (float[1,32,p,q] y) {{
        v = DequantizeLinear <{attributes}
        y = Conv <pads = [1, 1, 1, 1], group = {group}> (x, v) }}"""
    weights = {
        "w": integers(-128, 128, 32, 60, 3, 3),
        "s": scales(60),
        "z": integers(-1, 1, 60),
        "by_20": scales(32, 3, 3, 3),
    }
    inputs = [[random_floats(1, 60 * group, 4, 5)]]
    check(plumb, parse(graph, weights), inputs, "cpu", 32 * 60 * 9, 18, oracle=onnx_reference)


def test_a_stack_of_weights_in_odd_blocks(plumb):
    graph = """g (float[b,2,3,60] x) => (float[b,2,3,48] y) {
        v = DequantizeLinear <axis = 1, block_size = 20> (w, s) y = MatMul (x, v) }"""
    model = parse(graph, {"w": integers(-128, 128, 2, 60, 48), "s": scales(2, 3, 48)})
    check(plumb, model, [[random_floats(2, 2, 3, 60)]], "cpu", 2 * 60 * 48, 18)


@on_cpu_and_gpu
def test_weights_that_no_block_fits_are_widened_when_compiling(plumb, target):
    """Each weight has a scale of its own."""
    graph = """g (float[n,96] x) => (float[n,48] y) {
        c = Cast <to = 1> (w) v = Mul (c, s) y = MatMul (x, v) }"""
    model = parse(graph, {"w": integers(-128, 128, 96, 48), "s": scales(96, 48)})
    plumb.check(model, *rows_of(96), flags=TARGETS[target], atol=1e-4)
    assert '"map' not in plumb.emit(model, "dispatch", *TARGETS[target])
