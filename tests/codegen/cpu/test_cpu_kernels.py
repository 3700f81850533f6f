"""The kernels that only large or particular layers reach, at every vector width, against NumPy."""

import platform
import subprocess

import numpy as np
import pytest

from helpers import TOOLS, assert_close, assert_refusal, parse, random_floats

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


@pytest.fixture(params=["sse", "avx", "avx512"])
def build(request, plumb):
    """build(MODEL, WORD) is a module with one class's tiles, whose dispatches hold the word."""

    def compile_with(model, word):
        assert word in plumb.emit(model, "dispatch")
        return plumb.compile(model, "--cpu=host", f"--tile-class={request.param}")

    return compile_with


def convolve(x, w, pads):
    x = np.pad(x.astype(float), [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w.astype(float), optimize=True)


@pytest.mark.parametrize(
    ("shape", "sizes", "pads", "width"),
    [
        ("2,100,23,26", [(2, 100, 23, 26)], (1, 0, 2, 1), 6),
        ("1,100,10,9", [(1, 100, 10, 9)], (1, 1, 1, 1), 4),
        ("n,100,h,w", [(1, 100, 1, 1), (2, 100, 13, 8), (0, 100, 5, 5)], (1, 1, 1, 1), 6),
    ],
)
def test_winograd_convolution(plumb, build, shape, sizes, pads, width):
    w, bias = random_floats(70, 100, 3, 3, seed=1) / 32, random_floats(70, seed=2)
    graph = f"""g (float[{shape}] x) => (float[?,?,?,?] y) {{
        c = Conv <pads = {list(pads)}> (x, w, bias)
        y = Relu (c) }}"""
    module = build(parse(graph, {"w": w, "bias": bias}), f"tensor<{width}x{width}x")
    for size in sizes:
        x = random_floats(*size)
        expected = np.maximum(convolve(x, w, pads) + bias[:, None, None], 0)
        assert_close(plumb.run(module, [x]), [expected.astype(np.float32)], atol=3e-5)


ATTENTION = """g (float[b,3,n,20] q, float[b,3,20,m] k, float[b,3,m,17] v, float[b,1,1,m] mask)
    => (float[b,n,3,17] y) {
    products = MatMul (q, k)
    scores = Add (products, mask)
    weights = Softmax (scores)
    mixed = MatMul (weights, v)
    y = Transpose <perm = [0, 2, 1, 3]> (mixed) }"""


def test_attention_in_stages(plumb, build):
    """The attention op takes only f32."""
    module = build(parse(ATTENTION.replace("float", "double")), '"staged_attention_')
    for b, n, m in [(1, 1, 1), (2, 7, 33), (1, 101, 600), (1, 0, 4), (2, 3, 0)]:
        q, k = random_floats(b, 3, n, 20), random_floats(b, 3, 20, m, seed=1)
        v, mask = random_floats(b, 3, m, 17, seed=2), np.zeros((b, 1, 1, m), np.float32)
        mask[..., 1::3] = -np.inf
        weights = np.exp(q.astype(float) @ k + mask)
        expected = (weights / weights.sum(-1, keepdims=True) @ v).transpose(0, 2, 1, 3)
        results = plumb.run(module, [x.astype(float) for x in (q, k, v, mask)], "--threads=3")
        assert_close(results, [expected])


def test_dequantized_convolution_sums_exactly(plumb, build):
    """Extreme codes would saturate a byte dot product, and padding is the zero point, not 0."""
    rng = np.random.default_rng(0)
    x = rng.choice(np.uint8([0, 255, 254, 7]), (1, 9, 11, 32))
    w = rng.choice(np.int8([-128, 127, 3]), (19, 32, 3, 3))
    scales = np.float32(2.0 ** rng.integers(-9, -3, 19))
    graph = """g (uint8[1,9,11,32] x) => (float[1,19,9,11] y) {
        image = Transpose <perm = [0, 3, 1, 2]> (x)
        real = DequantizeLinear (image, step, zero)
        weights = DequantizeLinear <axis = 0> (w, scales)
        y = Conv <pads = [1, 1, 1, 1]> (real, weights) }"""
    constants = {"w": w, "scales": scales, "step": np.float32(0.25), "zero": np.uint8(3)}
    module = build(parse(graph, constants), "contract_")
    sums = convolve(x.transpose(0, 3, 1, 2) - 3.0, w, (1, 1, 1, 1))
    expected = (sums * 0.25 * scales[:, None, None]).astype(np.float32)
    assert_close(plumb.run(module, [x]), [expected], rtol=0, atol=0)


def test_batched_integer_product_of_two_inputs(plumb, build):
    graph = """g (uint8[2,n,1100] x, int8[2,1100,m] w, uint8 zero) => (int32[2,n,m] y) {
        y = MatMulInteger (x, w, zero) }"""
    module = build(parse(graph), "contract_")
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (2, 13, 1100)), rng.integers(-128, 128, (2, 1100, 37))
    results = plumb.run(module, [x.astype(np.uint8), w.astype(np.int8), np.uint8(200)])
    assert_close(results, [((x - 200) @ w).astype(np.int32)])


LAYER = "g (float[5,40] x, float[40,33] w) => (float[5,33] y) { p = MatMul (x, w) y = Tanh (p) }"


def emulate(plumb, processor, module, *flags):
    if b"__asan_init" in (TOOLS / "plumb-run-module").read_bytes():
        pytest.skip("the emulator cannot hold AddressSanitizer's shadow memory")
    command = ["qemu-x86_64", "-cpu", processor, TOOLS / "plumb-run-module", f"--module={module}"]
    return subprocess.run([*command, *flags], cwd=plumb.folder, capture_output=True, text=True)


@on_x86
@pytest.mark.parametrize("processor", ["Nehalem", "Haswell"])
def test_portable_module_runs_on_an_older_processor(plumb, compiled, processor):
    x, w = random_floats(5, 40), random_floats(40, 33, seed=1) / 8
    flags = [*plumb.input_flags([x, w]), "--output=@y.npy"]
    assert emulate(plumb, processor, compiled(LAYER), *flags).returncode == 0
    assert_close([np.load(plumb.folder / "y.npy")], [np.tanh(x @ w)])


@on_x86
def test_module_for_a_newer_processor_is_refused(plumb, compiled):
    assert_refusal(emulate(plumb, "Nehalem", compiled(LAYER, "--cpu=x86-64-v3")), "avx2")


@pytest.mark.parametrize("token", [0, -1])
def test_only_the_token_that_is_read_is_computed(plumb, token):
    graph = """g (float[b,n,24] x) => (float[b,24] y) {
        keys = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul (x, keys)
        weights = Softmax (scores)
        mixed = MatMul (weights, x)
        projected = MatMul (mixed, w)
        sum = Add (projected, x)
        normal = LayerNormalization (sum, gain)
        y = Gather <axis = 1> (normal, token) }"""
    constants = {"w": random_floats(24, 24), "gain": random_floats(24), "token": np.int64(token)}
    model = parse(graph, constants)
    assert '"b, n, n"' not in plumb.emit(model, "tensor")
    plumb.check(model, [random_floats(3, 9, 24)], [random_floats(1, 1, 24)], atol=1e-4)


def test_look_ups_of_one_small_integer_become_one(plumb):
    graph = """g (int8[n,50] x) => (int32[n,50] y) {
        wide = Cast <to = 6> (x)
        peak = ReduceMax (wide, last)
        gap = Sub (peak, wide)
        coarse = Div (gap, sixteen)
        fine = Mod (gap, sixteen)
        base = Gather (bases, coarse)
        slope = Gather (slopes, fine)
        y = Mul (base, slope) }"""
    rng = np.random.default_rng(0)
    tables = {name: rng.integers(-999, 999, 16, np.int32) for name in ("bases", "slopes")}
    model = parse(graph, tables | {"last": np.int64([1]), "sixteen": np.int32(16)})
    assert plumb.emit(model, "dispatch").count("gather(") == 1
    x = rng.integers(-128, 128, (9, 50), np.int8)
    x[0, :2] = -128, 127
    plumb.check(model, [x])


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
def test_nan_wins_in_any_lane_of_a_long_row(plumb, op):
    graph = f"g (float[m,n] x) => (float[m,1] y) {{ y = {op} (x, last) }}"
    x = random_floats(70, 69)
    np.fill_diagonal(x, np.nan)
    expected = (np.max if op == "ReduceMax" else np.min)(x, 1, keepdims=True)
    assert_close(plumb.evaluate(parse(graph, {"last": np.int64([1])}), [x]), [expected])


def test_tied_embedding_is_stored_once(plumb):
    graph = """g (int64[b,n] ids) => (float[b,n,1001] y) {
        x = Gather (table, ids)
        columns = Transpose (table)
        y = MatMul (x, columns) }"""
    table = random_floats(1001, 72)
    module = plumb.check(
        parse(graph, {"table": table}), [np.int64([[0, 17, 1000], [-1, 999, 31]])], atol=1e-4
    )
    assert module.stat().st_size < 1.5 * table.nbytes


def test_loop_packs_an_operand_that_it_does_not_change_only_once(plumb):
    graph = """g (float[n,1,6] x, float[1,20,6] w, float[1,20,20] r) => (float[n,1,1,20] y) {
        y = RNN <hidden_size = 20> (x, w, r) }"""
    program = plumb.emit(parse(graph), "dispatch")
    assert '"halo_' not in program.partition("plumb_dispatch.loop")[2]
    plumb.check(
        parse(graph),
        [random_floats(5, 1, 6), random_floats(1, 20, 6), random_floats(1, 20, 20) / 4],
    )


def test_quantized_activation_is_one_look_up(plumb):
    graph = """g (int8[n] x) => (uint8[n] y) {
        real = DequantizeLinear (x, step)
        gate = Sigmoid (real)
        product = Mul (real, gate)
        y = QuantizeLinear (product, step, zero) }"""
    model = parse(graph, {"step": np.float32(0.047), "zero": np.uint8(9)})
    assert "sigmoid" not in plumb.emit(model, "dispatch")
    x = np.arange(-128, 128)
    expected = np.rint(x / (1 + np.exp(-0.047 * x))) + 9
    assert_close(plumb.evaluate(model, [x.astype(np.int8)]), [expected.astype(np.uint8)])


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("int8", np.int8)])
def test_transposition_in_squares(plumb, build, name, dtype):
    graph = f"""g ({name}[n,37,3,21] x) => ({name}[n,21,3,37] y) {{
        y = Transpose <perm = [0, 3, 2, 1]> (x) }}"""
    x = (random_floats(2, 37, 3, 21) * 30).astype(dtype)
    assert_close(
        plumb.run(build(parse(graph), '"map_'), [x]), [x.transpose(0, 3, 2, 1)], rtol=0, atol=0
    )


def test_a_matrix_with_a_partial_panel_is_packed_right(plumb):
    graph = """g (float[6,300] x) => (float[6,259] y, float[6,259] z) {
        y = MatMul (x, w)  z = Gemm <transB = 1> (x, t) }"""
    model = parse(graph, {"w": random_floats(300, 259), "t": random_floats(259, 300)})
    plumb.check(model, [random_floats(6, 300)], flags=["--cpu=host"], atol=1e-4)
