"""--weights makes modules smaller, and their results stay as near as the type allows.

The oracle is ONNX Runtime. For f16 and bf16 it gets weights that NumPy has rounded, and must agree
closely. For integers it gets the weights as they are, and the error is judged by its size.
"""

import ml_dtypes
import numpy as np
import pytest
from parameter_files import safetensors

from helpers import assert_close, onnx_runtime, parse, random_floats

TARGETS = {
    "cpu": ["--cpu=host"],
    "cuda": ["--target=cuda"],
    "vulkan": ["--target=vulkan"],
    "metal": ["--target=metal"],
}
HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
# The bits of a weight and its share of a 16-bit scale. A GPU's scales have 32 bits.
BITS = {"f16": 16, "bf16": 16, "int8": 8.5, "int4": 4.5}
# A step of max|w| / 127 on blocks of 32 normal numbers leaves a relative RMS error of 0.55%, and
# int8 activations add as much in quadrature. Q4_0 leaves 8.6%. These are for one layer.
ERRORS = {"f16": 3e-4, "bf16": 2.4e-3, "int8": 0.009, "int4": 0.092}
on_every_type = pytest.mark.parametrize("kind", BITS)
on_integers = pytest.mark.parametrize("kind", ["int8", "int4"])


def error_of(actual, expected):
    actual, expected = actual.astype(float), expected.astype(float)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def stored_bytes(plumb, module):
    text = plumb.succeed("dump-module", module)
    return int(text.split(", weights ")[1].split()[0])


def check(plumb, graph, weights, inputs, kind, target="cpu", layers=1):
    """Checks each result, and returns the bits that the module has for each float weight."""
    model = parse(graph, weights)
    module = plumb.compile(model, f"--weights={kind}", *TARGETS[target])
    actual = plumb.run(module, inputs, results=len(model.graph.output))
    for got, wanted in zip(actual, onnx_runtime(model, inputs), strict=True):
        assert ERRORS[kind] / 4 < error_of(got, wanted) < ERRORS[kind] * layers**0.5
    large = {name: w for name, w in weights.items() if w.size > 4096}
    if kind in HALVES:
        rounded = {name: w.astype(HALVES[kind]).astype(w.dtype) for name, w in large.items()}
        expected = onnx_runtime(parse(graph, weights | rounded), inputs)
        assert_close(actual, expected, atol=1e-5 * np.abs(expected[0]).max())
    return 8 * stored_bytes(plumb, module) / sum(w.size for w in large.values())


def allowed_bits(kind, target="cpu"):
    """With a little for the equalizers and the padding."""
    return BITS[kind] + (0.3 if target == "cpu" or kind in HALVES else 0.8)


LINEAR = "g (float[n,128] x) => (float[n,256] y) { y = MatMul(x, w) }"


@on_every_type
@pytest.mark.parametrize("target", TARGETS)
def test_matmul_convolution_and_embedding(plumb, kind, target):
    graph = """g (float[n,128] x, float[1,64,6,6] image, int64[m] i)
        => (float[n,256] y, float[1,32,4,4] z, float[m,64] e)
        { y = MatMul(x, w)  z = Conv(image, k)  e = Gather(t, i) }"""
    weights = {"w": random_floats(128, 256), "k": random_floats(32, 64, 3, 3)}
    weights["t"] = random_floats(900, 64)
    inputs = [random_floats(5, 128), random_floats(1, 64, 6, 6), np.arange(-1, 900, 30)]
    assert check(plumb, graph, weights, inputs, kind, target) < allowed_bits(kind, target)


@pytest.mark.parametrize(
    ("kind", "target", "is_stored_twice"),
    [(kind, "cpu", kind != "int8") for kind in BITS]
    + [("f16", "vulkan", False), ("int8", "metal", True), ("int4", "cuda", False)],
)
def test_tied_embedding_is_stored_once(plumb, kind, target, is_stored_twice):
    table = random_floats(8200, 256)
    head = "" if is_stored_twice else "head = Transpose(t)"
    graph = f"""g (int64[n] i) => (float[n,8200] y)
        {{ e = Gather(t, i)  {head}  h = Sin(e)  y = MatMul(h, head) }}"""
    weights = {"t": table} | ({"head": table.T.copy()} if is_stored_twice else {})
    bits = check(plumb, graph, weights, [np.array([0, 8199, 77])], kind, target, layers=3)
    assert bits * len(weights) < allowed_bits(kind, target)


FORMS = {
    "ragged": ("float[n,100] x", "float[n,250]", "MatMul(x, w)", (100, 250), (3, 100)),
    "on the left": ("float[128,n] x", "float[256,n]", "MatMul(w, x)", (256, 128), (128, 5)),
    "batched": ("float[3,n,64] x", "float[3,n,96]", "MatMul(x, w)", (3, 64, 96), (3, 5, 64)),
    "broadcast": (
        "float[n,4,2,64] x",
        "float[n,4,2,96]",
        "MatMul(x, w)",
        (4, 64, 96),
        (2, 4, 2, 64),
    ),
    "pointwise": (
        "float[n,128,5,5] x",
        "float[n,256,4,3]",
        "Conv<strides = [2, 2], pads = [1, 0, 1, 0]>(x, w)",
        (256, 128, 1, 1),
        (2, 128, 5, 5),
    ),
    "grouped": (
        "float[1,80,n] x",
        "float[1,96,m]",
        "Conv<group = 2>(x, w)",
        (96, 40, 3),
        (1, 80, 9),
    ),
    "transposed": (
        "float[1,64,4,4] x",
        "float[1,32,10,10]",
        "ConvTranspose<strides = [2, 2]>(x, w)",
        (64, 32, 4, 4),
        (1, 64, 4, 4),
    ),
    "winograd": (
        "float[1,64,30,30] x",
        "float[1,64,28,28]",
        "Conv(x, w)",
        (64, 64, 3, 3),
        (1, 64, 30, 30),
    ),
}


@pytest.mark.parametrize("kind", ["f16", "int4"])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_weights(plumb, form, kind):
    argument, result, node, weights, x = FORMS[form]
    graph = f"g ({argument}) => ({result} y) {{ y = {node} }}"
    bits = check(plumb, graph, {"w": random_floats(*weights)}, [random_floats(*x)], kind)
    padding = 1.35 if form == "ragged" else 1.1
    assert bits < allowed_bits(kind) * padding


def test_weights_that_a_loop_reads(plumb):
    graph = """g (float[2,3,64] x) => (float[2,1,3,96] y)
        { y = RNN<hidden_size = 96>(x, w, r) }"""
    weights = {"w": random_floats(1, 96, 64) / 32, "r": random_floats(1, 96, 96) / 32}
    bits = check(plumb, graph, weights, [random_floats(2, 3, 64)], "int8", layers=2)
    assert bits < allowed_bits("int8")


def test_normalization_is_folded_first(plumb):
    graph = """g (float[n,128] x) => (float[n,256] y) { h = MatMul(x, w)  y = Mul(h, gain) }"""
    w, gain, x = random_floats(128, 256), random_floats(256), random_floats(3, 128)
    actual = plumb.evaluate(parse(graph, {"w": w, "gain": gain}), [x], "--weights=bf16")
    assert_close(actual, [x @ (w * gain).astype(ml_dtypes.bfloat16).astype(np.float32)], atol=1e-4)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("is_widened", [False, True])
def test_f16_weights_are_quantized(plumb, is_widened, target):
    graph = LINEAR.replace("float", "float16")
    if is_widened:
        graph = LINEAR.replace("y = MatMul(x, w)", "v = Cast<to = 1>(w)  y = MatMul(x, v)")
    w = random_floats(128, 256, dtype=np.float16)
    x = random_floats(3, 128, dtype=np.float32 if is_widened else np.float16)
    assert check(plumb, graph, {"w": w}, [x], "int4", target) < allowed_bits("int4", target)


def test_small_channels_with_large_activations_keep_their_precision(plumb):
    sizes = np.where(np.arange(128) % 8, 1, 1 / 40).astype(np.float32)
    w, x = random_floats(128, 256) * sizes[:, None], random_floats(9, 128) / sizes
    check(plumb, LINEAR, {"w": w}, [x], "int4")


@on_integers
def test_what_the_rows_of_a_head_share_costs_no_precision(plumb, kind):
    graph = """g (int64[n] i, float[n,64] x) => (float[n,64] e, float[n,500] y)
        { rows = Gather(t, i)  e = Sub(rows, common)  logits = Gemm<transB = 1>(x, t)
          first = ReduceMean(logits, last)  y = Sub(logits, first) }"""
    common = 10 * random_floats(64)
    weights = {"t": random_floats(500, 64) + common, "common": common, "last": np.array([1])}
    check(plumb, graph, weights, [np.arange(20), random_floats(20, 64)], kind)


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_a_large_direction_of_a_head_costs_the_others_no_precision(plumb, target):
    graph = """g (int64[n] i, float[n,64] x) => (float[n,64] e, float[n,16400] y)
        { e = Gather(t, i)  y = Gemm<transB = 1>(x, t) }"""
    direction = np.sign(random_floats(64)) / 8
    table = random_floats(16400, 64) + 30 * random_floats(16400, 1) * direction
    x = random_floats(40, 64)
    x -= np.outer(x @ direction, direction)
    model, rows = parse(graph, {"t": table}), np.arange(0, 16400, 410)
    module = plumb.compile(model, "--weights=int4", *TARGETS[target])
    embedded, logits = plumb.run(module, [rows, x], results=2)
    assert error_of(embedded, table[rows]) < ERRORS["int4"] * 1.2
    assert error_of(logits, x @ table.T) < ERRORS["int4"] * 1.2


def test_stablehlo(plumb):
    w, x = random_floats(128, 256), random_floats(3, 128)
    text = f"""func.func @main(%x: tensor<3x128xf32>) -> tensor<3x256xf32> {{
      %w = stablehlo.constant dense<"0x{w.tobytes().hex()}"> : tensor<128x256xf32>
      %y = stablehlo.dot %x, %w : (tensor<3x128xf32>, tensor<128x256xf32>) -> tensor<3x256xf32>
      return %y : tensor<3x256xf32>
    }}"""
    module = plumb.compile(text, "--weights=int8", "--cpu=host")
    assert error_of(plumb.run(module, [x])[0], x @ w) < ERRORS["int8"]
    assert 8 * stored_bytes(plumb, module) / w.size == BITS["int8"]


def test_errors_of_a_convolution_cancel_on_a_flat_image(plumb):
    graph = "g (float[1,64,3,3] x) => (float[1,48,1,1] y) { y = Conv(x, w) }"
    w, x = random_floats(48, 64, 3, 3), np.ones((1, 64, 3, 3), np.float32)
    [y] = plumb.evaluate(parse(graph, {"w": w}), [x], "--weights=int4", "--cpu=host")
    assert error_of(y.ravel(), w.sum((1, 2, 3))) < ERRORS["int4"] / 5


def test_few_input_channels_and_rotary_tables_get_f16(plumb):
    graph = """g (float[1,3,9,9] image, float[n,32] x, int64[n] i)
        => (float[1,32,3,3] y, float[n,32] z)
        { y = Conv(image, w)  c = Gather(cosines, i)  z = Mul(x, c) }"""
    weights = {"w": random_floats(32, 3, 7, 7), "cosines": np.cos(random_floats(300, 32))}
    inputs = [random_floats(1, 3, 9, 9), random_floats(4, 32), np.array([0, 5, 299, 7])]
    rounded = {name: w.astype(np.float16).astype(np.float32) for name, w in weights.items()}
    actual = plumb.evaluate(parse(graph, weights), inputs, "--weights=int4", "--cpu=host")
    assert_close(actual, onnx_runtime(parse(graph, rounded), inputs), atol=1e-4)


@on_integers
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_integers_take_weights_of_any_size(plumb, kind, size):
    w = random_floats(128, 256) * np.float32(size)
    w[:, :3] = w[5] = 0
    assert check(plumb, LINEAR, {"w": w}, [random_floats(3, 128)], kind) < allowed_bits(kind)


@pytest.mark.parametrize(
    ("kind", "size", "first"),
    [
        ("f16", 1, 7e4),
        ("f16", 1e-7, 0),
        ("bf16", 1, 3.4e38),
        ("int8", 1, np.nan),
        ("int4", 1, np.inf),
    ],
)
def test_weights_out_of_range_stay_and_are_reported(plumb, kind, size, first):
    w = random_floats(128, 256) * np.float32(size)
    w[0, 0] = first
    model, flags = parse(LINEAR, {"w": w}), [f"--weights={kind}", "--cpu=host"]
    plumb.check(model, [random_floats(3, 128) / 8], flags=flags, atol=1e-5 * size)
    done = plumb.call("compile", plumb.save(model), *flags, "--report", "-o", "out.plumb")
    assert "--weights leaves weights as they are" in done.stdout + done.stderr


@on_every_type
def test_what_would_not_shrink_stays_as_it_is(plumb, kind):
    graph = """g (float[n,128] x, float[n,64] u, float[n,5000] v)
        => (float[n,256] a, float[n,64] b, float[n,1] c, float[n,128] d, float[128,128] e)
        { w = DequantizeLinear(q, scale)  a = MatMul(x, w)  b = MatMul(u, small)
          c = MatMul(v, column)  d = MatMul(x, shared)
          mean = ReduceMean(x)  e = Add(shared, mean) }"""
    weights = {"q": (random_floats(128, 256) * 2).astype(np.int8), "scale": np.float32(0.1)}
    weights |= {"small": random_floats(64, 64), "column": random_floats(5000, 1)}
    model = parse(graph, weights | {"shared": random_floats(128, 128)})
    as_it_is = plumb.emit(model, "tensor", "--with-weights")
    assert plumb.emit(model, "tensor", "--with-weights", f"--weights={kind}") == as_it_is


def test_module_records_the_flag(plumb):
    module = plumb.compile(parse(LINEAR, {"w": random_floats(128, 256)}), "--weights=int8")
    assert " --weights=int8" in plumb.succeed("dump-module", module)


def test_weights_from_a_file_are_rounded(plumb):
    w, x = random_floats(128, 256), random_floats(3, 128)
    (plumb.folder / "w.safetensors").write_bytes(safetensors({"w": w}))
    flags = ["--parameters=w.safetensors", "--weights=f16", "--cpu=host"]
    actual = plumb.evaluate(parse(LINEAR, {"w": 0 * w}), [x], *flags)
    assert_close(actual, [x @ w.astype(np.float16).astype(np.float32)], atol=1e-4)


def test_refusals(plumb):
    w = random_floats(128, 256)
    model = parse(LINEAR, {"w": w})
    plumb.refuses_model(model, "its values are: f16, bf16, int8, int4", flags=["--weights=int3"])
    flags = ["--weights=int8", "--external-weights=w.safetensors"]
    plumb.refuses_model(model, "leave one of the two flags out", flags=flags)
    (plumb.folder / "plan.txt").write_text("")
    flags = ["--weights=int8", "--precision-plan=plan.txt"]
    plumb.refuses_model(model, "leave out --weights", flags=flags)
    wide = parse(LINEAR.replace("float", "double"), {"w": w.astype(np.float64)})
    plumb.refuses_model(wide, "weights of f64", "--demote-f64", flags=["--weights=f16"])
    module = plumb.compile(wide, "--weights=f16", "--demote-f64", "--cpu=host")
    assert stored_bytes(plumb, module) < 2.1 * w.size
    open_ended = plumb.save_ir("""plumb_tensor.function "main" symbols [] {
        %x = plumb_tensor.input "x" : tensor<1x128xf32>
        %w = plumb_tensor.parameter "w" : tensor<128x256xf32>
        %y = plumb_tensor.contract(%x, %w) batch 0 depth 1 : tensor<1x256xf32>
        plumb_tensor.yield(%y)
    }""")
    plumb.refuses_model(open_ended, "give their file with --parameters", flags=["--weights=int4"])
