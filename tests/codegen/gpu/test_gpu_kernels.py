"""The corners of the GPU emitters, against NumPy. CUDA and Metal run on simulators."""

import json
import os
import re

import ml_dtypes
import numpy as np
import pytest
from diagnosis import diagnose

from helpers import assert_close, onnx_runtime, parse, random_floats
from vendor_compilers import assert_within_budget, usage

TARGETS = {
    "cuda": ["--target=cuda"],
    "turing": ["--target=cuda", "--cuda-arch=sm_75"],
    "vulkan": ["--target=vulkan"],
    "baseline": ["--target=vulkan", "--vulkan-features=baseline"],
    "metal": ["--target=metal"],
}
F32 = np.float32


USUAL = ["cuda", "vulkan", "metal"]


@pytest.fixture(params=USUAL)
def flags(request, monkeypatch):
    if request.param == "turing":
        monkeypatch.setenv("PLUMB_SIM_ARCHITECTURE", "75")
    return TARGETS[request.param]


# For what takes another path with little shared memory, no subgroups and no narrow stores.
also_as_baseline = pytest.mark.parametrize("flags", [*USUAL, "baseline"], indirect=True)
# For what takes another path with no `cp.async`, smaller tensor cores and 64 KiB of shared memory.
also_on_turing = pytest.mark.parametrize("flags", [*USUAL, "turing"], indirect=True)


@pytest.fixture(autouse=True)
def assemble_if_asked(plumb, monkeypatch):
    """tests/models/run asks, since NVIDIA's assembler takes too long for every run."""
    compile_module = plumb.compile

    def compile_and_assemble(model, *flags):
        for arch in ("sm_75", "sm_80", "sm_90") if "--target=cuda" in flags else ():
            usage(plumb, arch, model, *flags)
        return compile_module(model, *flags)

    if "PLUMB_ASSEMBLE" in os.environ:
        monkeypatch.setattr(plumb, "compile", compile_and_assemble)


def random_integers(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


@also_on_turing
def test_a_product_is_right_with_the_tile_for_each_row_count(plumb, flags):
    w, bias = random_floats(200, 70) / 16, random_floats(70)
    graph = "g (float[n,200] x) => (float[n,70] y) { p = MatMul (x, w) \n y = Add (p, bias) }"
    module = plumb.compile(parse(graph, {"w": w, "bias": bias}), *flags)
    for rows in (0, 1, 2, 3, 32, 33, 192, 193, 1024, 1025):
        x = random_floats(rows, 200)
        assert_close(plumb.run(module, [x]), [(x.astype(float) @ w + bias).astype(F32)])


@pytest.mark.parametrize("name", ["float", "double", "float16", "int64"])
def test_a_product_takes_any_sizes_and_layouts(plumb, flags, name):
    if name == "double" and flags == TARGETS["metal"]:
        pytest.skip("it has no f64")
    graph = f"""g ({name}[2,k,19] x, {name}[2,k,n] w) => ({name}[2,n,19] y) {{
        y = Einsum <equation = "bkm,bkn->bnm"> (x, w) }}"""
    module = plumb.compile(parse(graph), *flags)
    dtype = np.dtype("float32" if name == "float" else name)
    for k, n in ((0, 3), (1, 1), (301, 37)):
        if dtype.kind == "i":
            x, w = random_integers((2, k, 19), dtype), random_integers((2, k, n), dtype, 1)
        else:  # Small whole numbers, whose sums are exact in any order.
            x, w = (np.rint(random_floats(2, k, size)).astype(dtype) for size in (19, n))
        assert_close(plumb.run(module, [x, w]), [np.einsum("bkm,bkn->bnm", x, w)], rtol=0, atol=0)


def test_a_deep_product_is_split_for_few_rows(plumb, flags):
    w, bias = random_floats(16384, 6) / 128, random_floats(6)
    graph = "g (float[n,16384] x) => (float[n,6] y) { p = MatMul (x, w) \n y = Add (p, bias) }"
    model, flags = parse(graph, {"w": w, "bias": bias}), [*flags, "--typical-dim=n=3"]
    [(low, high)] = re.findall(r"m_range \[(\d+), (\d+)\]", plumb.emit(model, "dispatch", *flags))
    assert int(low) <= 3 <= int(high)
    module = plumb.compile(model, *flags)
    # All targets have the same branch, so only the quickest to run takes both sides.
    for rows in (0, 3, int(high), int(high) + 1) if "--target=vulkan" in flags else (3, 33):
        x = random_floats(rows, 16384)
        assert_close(plumb.run(module, [x]), [(x.astype(float) @ w + bias).astype(F32)], atol=3e-5)


def test_a_split_product_of_bytes_is_exact_and_keeps_a_lookup_in_its_epilogue(plumb, flags):
    graph = """g (uint8[2,3,65536] x, int8[2,65536,5] w, int64[2,3,5] i) => (int32[2,3,5] y) {
        p = MatMulInteger (x, w)
        q = Gather (table, i)
        y = Add (p, q) }"""
    x, w = random_integers((2, 3, 65536), "u1"), random_integers((2, 65536, 5), "i1", 1)
    table, i = random_integers(256, "i2").astype("i4"), random_integers((2, 3, 5), "u1").astype(int)
    model = parse(graph, {"table": table})
    assert "batch 2 depth 1" in plumb.emit(model, "dispatch", *flags)
    assert_close(plumb.evaluate(model, [x, w, i], *flags), [x.astype("i4") @ w + table[i]])


@pytest.mark.parametrize("precision", ["strict", "f16"])
def test_a_split_convolution_is_within_its_bound(plumb, precision):
    graph = """g (float[1,1024,3,3] x) => (float[1,4,3,3] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, deep, bias)
        b = Relu (a)
        y = Conv <pads = [1, 1, 1, 1]> (b, shallow) }"""
    weights = {"deep": random_floats(8, 1024, 3, 3) / 96, "shallow": random_floats(4, 8, 3, 3) / 8}
    model, x = parse(graph, weights | {"bias": random_floats(8)}), random_floats(1, 1024, 3, 3)
    flags = "--target=cuda", f"--precision={precision}"
    assert "batch 1 depth 3" in plumb.emit(model, "dispatch", *flags)
    [y] = onnx_runtime(model, [x])
    assert_close(
        plumb.evaluate(model, [x], *flags), [y], atol=1e-5 if precision == "strict" else 5e-3
    )
    found = diagnose(plumb, model, [x], [y], *flags)
    assert found["verdict"] in ("match", "rounding"), found


@pytest.mark.parametrize(("last", "products"), [("Identity", 1), ("Relu", 3)])
def test_products_of_one_operand_are_joined_with_their_epilogues(plumb, flags, last, products):
    graph = f"""g (float[n,24] x) => (float[n,16] q, float[n,32] k, float[n,48] v) {{
        a = MatMul (x, wq)
        b = Add (bq, a)
        q = Mul (b, scale)
        c = MatMul (x, wk)
        k = Mul (scale, c)
        d = MatMul (x, wv)
        e = Add (d, bv)
        v = {last} (e) }}"""
    weights = {name: random_floats(24, n) for name, n in (("wq", 16), ("wk", 32), ("wv", 48))}
    model = parse(
        graph, weights | {"bq": random_floats(16), "bv": random_floats(48), "scale": F32(3)}
    )
    assert plumb.emit(model, "dispatch", *flags).count('root "contract"') == products
    plumb.check(model, [random_floats(5, 24)], flags=flags)


def test_joined_products_leave_an_epilogue_in_its_branch(plumb):
    graph = """g (float[3,8] x, bool c) => (float[3,16] y) {
        a = MatMul (x, v)
        b = MatMul (x, w)
        y = If (c) <then_branch = t () => (float[3,16] s) { k = Constant <value_float = 2.5> ()
                                                            s = Mul (a, k) },
                    else_branch = e () => (float[3,16] n) { n = Neg (b) }> }"""
    model = parse(graph, {"v": random_floats(8, 16), "w": random_floats(8, 16, seed=1)})
    inputs = ([random_floats(3, 8), np.array(taken)] for taken in (True, False))
    plumb.check(model, *inputs, flags=["--target=cuda"])


def test_a_product_ignores_what_lies_beyond_its_depth(plumb, flags):
    graph = "g (float[5,48] x) => (float[5,8] y) { s = Slice (x, a, b, axis) \n y = MatMul (s, w) }"
    w, x = random_floats(20, 8), random_floats(5, 48)
    x[:, :4] = x[:, 24:] = np.nan
    model = parse(graph, {"w": w, "a": [4], "b": [24], "axis": [1]})
    assert_close(plumb.evaluate(model, [x], *flags), [x[:, 4:24] @ w])


@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize("flags", TARGETS, indirect=True)
def test_products_of_bytes_are_exact(plumb, flags, left, right):
    graph = f"""g ({left}[37,176] x, {right}[176,21] v) => (int32[37,50] y, int32[37,21] z) {{
        y = MatMulInteger (x, w, x_zero, w_zero)
        z = MatMulInteger (x, v, x_zero, w_zero) }}"""
    x, w = random_integers((37, 176), left), random_integers((176, 50), right, 1)
    v = random_integers((176, 21), right, 2)
    model = parse(graph, {"w": w, "x_zero": np.array(100, left), "w_zero": np.array(7, right)})
    expected = [(x.astype("i4") - 100) @ (m.astype("i4") - 7) for m in (w, v)]
    assert_close(plumb.evaluate(model, [x, v], *flags), expected)


@also_on_turing
def test_convolutions_and_pools_agree_with_onnx_runtime(plumb, flags):
    graph = """g (float[n,3,h,13] x) => (float[n,12,?,?] y, float[n,12,1,1] z) {
        a = Conv <pads = [2, 1, 0, 3], strides = [2, 1]> (x, stem)
        b = Conv <pads = [1, 1, 1, 1], group = 24> (a, depthwise)
        c = Conv <pads = [2, 2, 2, 2], dilations = [2, 2], group = 2> (b, grouped)
        y = MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (c)
        z = GlobalAveragePool (c) }"""
    weights = {
        "stem": random_floats(24, 3, 5, 3) / 6,
        "depthwise": random_floats(24, 1, 3, 3) / 3,
        "grouped": random_floats(12, 12, 3, 3) / 10,
    }
    inputs = [random_floats(1, 3, 3, 13)], [random_floats(2, 3, 22, 13)]
    plumb.check(parse(graph, weights), *inputs, flags=flags)


ATTENTION = """g ({t}[b,3,n,20] q, {t}[b,3,20,m] k, {t}[b,3,m,17] v) => ({t}[b,n,3,17] y) {{
    size = Shape <start = 3> (k)
    bias = Slice (table, zero, size)
    products = MatMul (q, k)
    scores = Add (products, bias)
    weights = Softmax (scores)
    mixed = MatMul (weights, v)
    y = Transpose <perm = [0, 2, 1, 3]> (mixed) }}"""


@pytest.mark.parametrize(("name", "dtype", "atol"), [("float", F32, 1e-5), ("float16", "f2", 1e-2)])
@also_on_turing
def test_attention_of_bounded_length_is_one_kernel(plumb, flags, name, dtype, atol):
    table = random_floats(250, dtype=dtype)
    model = parse(ATTENTION.format(t=name), {"table": table, "zero": [0]})
    root = "flash" if name == "float16" and "--target=cuda" in flags else "staged"
    assert f'"{root}_attention"' in plumb.emit(model, "dispatch", *flags)
    module = plumb.compile(model, *flags)
    for b, n, m in ((1, 1, 1), (2, 21, 128), (1, 5, 129), (1, 17, 250)):
        shapes = (b, 3, n, 20), (b, 3, 20, m), (b, 3, m, 17)
        q, k, v = (random_floats(*shape, dtype=dtype) / 2 for shape in shapes)
        expected = softmax(q.astype(float) @ k + table[:m]) @ v
        actual = plumb.run(module, [q, k, v])
        assert_close(actual, [expected.transpose(0, 2, 1, 3).astype(dtype)], atol=atol)


@also_as_baseline
def test_reductions_take_any_length_along_any_axis(plumb, flags):
    graph = """g (float[m,n] x) => (float[m,n] s, float[1,n] c, int64[m,1] a, float[1,1] t) {
        s = Softmax (x)
        c = ReduceSum (x, first)
        a = ArgMax <axis = 1> (x)
        t = ReduceL1 (x) }"""
    module = plumb.compile(parse(graph, {"first": [0]}), *flags)
    for shape in ((1, 1), (16, 256), (17, 257), (700, 5), (2, 70001)):
        x = random_floats(*shape)
        wide = x.astype(float)
        sums, total = wide.sum(0, keepdims=True), abs(wide).sum(keepdims=True)
        expected = [softmax(wide).astype(F32), sums.astype(F32), x.argmax(1, keepdims=True)]
        assert_close(plumb.run(module, [x], results=4), [*expected, total.astype(F32)], atol=3e-5)


def test_rows_that_stay_in_registers(plumb, flags):
    for width in (6, 100, 770, 2304):
        graph = (
            f"g (float[n,{width}] x) => (float[n,{width}] y) {{ y = LayerNormalization (x, g) }}"
        )
        plumb.check(
            parse(graph, {"g": random_floats(width)}), [random_floats(5, width)], flags=flags
        )


@also_as_baseline
def test_scan_and_stable_sort(plumb, flags):
    graph = """g (int64[m,n] x) => (int64[m,n] sums, int64[m,n] values, int64[m,n] places) {
        sums = CumSum (x, one)
        size = Shape <start = 1> (x)
        values, places = TopK (x, size) }"""
    module = plumb.compile(parse(graph, {"one": 1}), *flags)
    for shape in ((1, 1), (5, 256), (3, 257), (1, 3000)):
        x = random_integers(shape, np.int8).astype(np.int64) << 33
        places = np.argsort(-x, kind="stable")
        expected = [x.cumsum(1), np.take_along_axis(x, places, 1), places]
        assert_close(plumb.run(module, [x], results=3), expected)


@also_as_baseline
def test_updates_that_meet_are_applied_in_order(plumb, flags):
    graph = """g (float[700] x, int64[n] i, float[n] u, int8[700] b, int8[n] v)
        => (float[700] added, int8[700] replaced) {
        added = ScatterElements <reduction = "add"> (x, i, u)
        replaced = ScatterElements (b, i, v) }"""
    module = plumb.compile(parse(graph), *flags)
    for count, spread in ((0, 1), (5, 700), (3000, 700), (600, 2)):
        x, u = random_floats(700), random_floats(count)
        b, v = random_integers(700, np.int8), random_integers(count, np.int8, 1)
        i = np.random.default_rng(count).integers(0, spread, count)
        added, replaced = x.copy(), b.copy()
        for place, update, byte in zip(i, u, v, strict=True):
            added[place] += update
            replaced[place] = byte
        assert_close(
            plumb.run(module, [x, i, u, b, v], results=2), [added, replaced], rtol=0, atol=0
        )


def test_rows_that_are_scattered_to_one_place_are_applied_in_order(plumb, flags):
    graph = """g (float[5,130] x, int64[n,1] i, float[n,130] u)
        => (float[5,130] added, float[5,130] replaced) {
        added = ScatterND <reduction = "add"> (x, i, u)
        replaced = ScatterND (x, i, u) }"""
    x, i, u = random_floats(5, 130), np.array([[3], [0], [3], [-2]]), random_floats(4, 130)
    added, replaced = x.copy(), x.copy()
    for row, update in zip(i[:, 0], u, strict=True):
        added[row] += update
        replaced[row] = update
    assert_close(plumb.evaluate(parse(graph), [x, i, u], *flags), [added, replaced], rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(1, 1, 65000), (2, 70, 1, 600), (1, 65537, 1)])
def test_a_few_long_rows_are_reduced_in_two_steps(plumb, flags, shape):
    axes = tuple(range(1, len(shape)))
    graph = f"""g (float16{list(shape)} x) => (float16[?] y) {{
        y = ReduceSum <keepdims = 0> (x, axes) }}"""
    model, x = parse(graph, {"axes": axes}), random_floats(*shape, dtype="f2")
    is_prime = shape[1] == 65537
    assert plumb.emit(model, "dispatch", *flags).count("tensor.reduce") == (1 if is_prime else 2)
    expected = x.sum(axes, float).astype("f2")
    assert_close(plumb.evaluate(model, [x], *flags), [expected], rtol=1e-3)


def test_vectors_are_used_only_where_every_launch_is_aligned(plumb, flags):
    graph = """g (float[4,24] x, int64[3] i) => (float[4,8] a, float[4,8] b, float[3,8] c) {
        s = Slice (x, zero, eight, one)
        t = Slice (x, one, nine, one)
        a = Neg (s)
        b = Neg (t)
        rows = Gather (table, i)
        c = Slice (rows, zero, eight, one) }"""
    weights = {"zero": [0], "one": [1], "eight": [8], "nine": [9], "table": random_floats(5, 9)}
    plumb.check(parse(graph, weights), [random_floats(4, 24), np.array([3, 1, -1])], flags=flags)


@also_as_baseline
def test_values_beyond_32_bits_are_not_indices(plumb, flags):
    graph = "g (int64 first, int64 end) => (int64[?] y) { y = Range (first, end, one) }"
    inputs = [np.array(2**35), np.array(2**35 + 5)]
    assert_close(plumb.evaluate(parse(graph, {"one": 1}), inputs, *flags), [np.arange(*inputs)])


def test_more_elements_than_an_index_holds_are_refused(plumb, flags):
    graph = """g (float[1] x, int64[1] size) => (float[1] y) {
        wide = Expand (x, size)
        y = ReduceSum (wide) }"""
    module = plumb.compile(parse(graph), *flags)
    plumb.refuses_inputs(module, [np.ones(1, F32), np.array([2**32 + 1])], "GPU", "4294967297")


def to_tf32(x):
    return ((x.view("u4") + 0x1000) & 0xFFFFE000).view(F32)


@pytest.mark.parametrize(
    ("precision", "rounded"),
    [
        ("strict", lambda x: x),
        ("tf32", to_tf32),
        ("f16", lambda x: x.astype("f2")),
        ("bf16", lambda x: x.astype(ml_dtypes.bfloat16)),
    ],
)
def test_cuda_narrows_products_only_as_far_as_it_is_asked(plumb, precision, rounded):
    x, w = random_floats(40, 264), random_floats(264, 72) / 16
    model = parse("g (float[40,264] x) => (float[40,72] y) { y = MatMul (x, w) }", {"w": w})
    flags = "--target=cuda", f"--precision={precision}"
    assert ("mma.sync" in plumb.emit(model, "ptx", *flags)) == (precision != "strict")
    expected = rounded(x).astype(float) @ rounded(w).astype(float)
    assert_close(plumb.evaluate(model, [x], *flags), [expected.astype(F32)], rtol=1e-5)


def test_cuda_has_a_variant_for_older_gpus_unless_told_otherwise(plumb):
    model = parse("g (float[n] x) => (float[n] y) { y = Neg (x) }")
    module, x = plumb.compile(model, "--target=cuda"), random_floats(5)
    for variant in ("sm_80", "sm_90"):
        assert_close(plumb.run(module, [x], f"--variant={variant}"), [-x])
    newer = plumb.compile(model, "--target=cuda", "--cuda-arch=sm_90")
    assert "sm_80" not in plumb.succeed("dump-module", newer)
    plumb.refuses_model(model, "sm_70", "too old", flags=["--target=cuda", "--cuda-arch=sm_70"])
    plumb.refuses_model(model, "--cuda-arch", flags=["--target=cuda", "--cuda-arch=hopper"])


@pytest.mark.parametrize("flags", ["turing"], indirect=True)
@pytest.mark.parametrize(
    ("name", "dtype", "instruction"),
    [("float16", "f2", "mma.sync.aligned.m16n8k8"), ("bfloat16", ml_dtypes.bfloat16, "fma.rn.f32")],
)
def test_turing_runs_only_a_module_that_names_it(plumb, flags, name, dtype, instruction):
    model = parse(
        f"g ({name}[70,200] x, {name}[200,90] w) => ({name}[70,90] y) {{ y = MatMul (x, w) }}"
    )
    x, w = random_floats(70, 200, dtype=dtype), random_floats(200, 90, dtype=dtype)
    plumb.refuses_inputs(
        plumb.compile(model, "--target=cuda"), [x, w], "sm_80", "--cuda-arch=sm_75"
    )
    assert instruction in plumb.emit(model, "ptx", *flags)
    module = plumb.compile(model, *flags)
    variants = json.loads(plumb.succeed("dump-module", "--json", module))["variants"]
    assert [variant["name"] for variant in variants] == ["sm_90", "sm_80", "sm_75"]
    expected = (x.astype(float) @ w.astype(float)).astype(dtype)
    assert_close(
        plumb.run(module, [x, w]), [expected], rtol=float(ml_dtypes.finfo(dtype).eps), atol=1e-4
    )


@pytest.mark.parametrize("flags", ["turing"], indirect=True)
@pytest.mark.parametrize(("keys", "is_staged"), [(512, True), (1024, False)])
def test_attention_fits_turings_shared_memory(plumb, flags, keys, is_staged):
    graph = f"""g (float16[2,20,128] q, float16[2,128,{keys}] k, float16[2,{keys},128] v)
        => (float16[2,20,128] y) {{
        scores = MatMul (q, k)
        softmax = Softmax (scores)
        weights = Relu (softmax)  # So that it is no `attention` op.
        y = MatMul (weights, v) }}"""
    assert ('"staged_attention"' in plumb.emit(parse(graph), "dispatch", *flags)) == is_staged
    shapes = (2, 20, 128), (2, 128, keys), (2, keys, 128)
    q, k, v = (random_floats(*shape, dtype="f2") / 2 for shape in shapes)
    expected = softmax(q.astype(float) @ k) @ v
    assert_close(
        plumb.evaluate(parse(graph), [q, k, v], *flags), [expected.astype("f2")], atol=1e-2
    )


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
def test_nvidias_assembler_takes_the_ptx(plumb, arch):
    model = parse(ATTENTION.format(t="float16"), {"table": np.ones(99, "f2"), "zero": [0]})
    assert_within_budget(plumb, arch, model)


def test_metal_converts_every_f16_with_its_own_type(plumb):
    graph = """g (float16[n] h, float[m] x) => (float[n] wide, float16[m] narrow) {
        wide = Cast <to = 1> (h)
        narrow = Cast <to = 10> (x) }"""
    model, flags = parse(graph), TARGETS["metal"]
    assert "half(" in plumb.emit(model, "msl", *flags)
    h = np.arange(2**16, dtype="u2").view("f2")
    finite = np.unique(h[np.isfinite(h)]).astype(F32)
    ties = np.append((finite[1:] + finite[:-1]) / 2, F32(65520))
    x = np.concatenate([ties, np.nextafter(ties, F32(0)), F32([np.nan, -np.inf, 1e30])])
    with np.errstate(all="ignore"):
        expected = [h.astype(F32), x.astype("f2")]
        assert_close(plumb.evaluate(model, [h, x], *flags), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["int64", "uint64"])
def test_metal_computes_64_bit_integers_with_its_own_type(plumb, name):
    graph = f"""g ({name}[n] a, {name}[n] b)
        => ({name}[n] q, {name}[n] r, {name}[n] s, bool[n] l) {{
        q = Div (a, b)
        r = Mod (a, b)
        p = Mul (a, b)
        s = Sub (p, a)
        l = Less (a, b) }}"""
    model, flags = parse(graph), TARGETS["metal"]
    assert "as_type<ulong>" in plumb.emit(model, "msl", *flags)
    a = random_integers(128, name)
    b = random_integers(128, name, 1) >> (np.arange(128, dtype=name) // 2) | 1
    expected = [(a - np.fmod(a, b)) // b, a % b, a * b - a, a < b]
    assert_close(plumb.evaluate(model, [a, b], *flags), expected)
