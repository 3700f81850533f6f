"""Products of narrow types on every kind of processor, against NumPy and ONNX's reference."""

import json
import platform

import ml_dtypes
import numpy as np
import pytest

from helpers import assert_close, onnx_reference, parse, random_floats

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


def codes(dtype, *shape, seed=0):
    """Half are extreme, which would saturate a sum of pairs in 16 bits."""
    rng, limits = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    extreme = rng.choice([limits.min, limits.max], shape)
    anything = rng.integers(limits.min, limits.max + 1, shape)
    return np.where(rng.random(shape) < 0.5, extreme, anything).astype(dtype)


INTEGERS = """g (uint8[13,70] u, int8[2,7,2101] s, int8[2,2101,19] w, uint8 zu,
        uint8[1,3,9,11] image)
    => (int32[?,?] plain, int32[?,?] shifted, int32[?,?,?] changing, int32[?,?,?] both,
        int32[?,?,?,?] stem, int32[?,?,?,?] depthwise) {
    plain = MatMulInteger (u, signed_weights)
    shifted = MatMulInteger (u, unsigned_weights, zu, column_zeros)
    changing = MatMulInteger (s, w, zs)
    both = MatMulInteger (s, w, zs, zs)
    stem = ConvInteger <pads = [1, 2, 1, 0], strides = [1, 2]> (image, taps, zu)
    depthwise = ConvInteger <pads = [1, 1, 1, 1], group = 3> (image, filters, zu, zs) }"""


def integer_case():
    weights = {
        "signed_weights": codes(np.int8, 70, 100),
        "unsigned_weights": codes(np.uint8, 70, 65),
        "column_zeros": codes(np.uint8, 65),
        "zs": np.int8(-7),
        "taps": codes(np.int8, 20, 3, 3, 3),
        "filters": codes(np.int8, 3, 1, 3, 3),
    }
    inputs = [codes(np.uint8, 13, 70), codes(np.int8, 2, 7, 2101), codes(np.int8, 2, 2101, 19)]
    inputs += [np.array(201, np.uint8), codes(np.uint8, 1, 3, 9, 11)]
    model = parse(INTEGERS, weights)
    return model, inputs, onnx_reference(model, inputs)


def variants_that_run(plumb, module, inputs, results):
    for variant in json.loads(plumb.succeed("dump-module", module, "--json"))["variants"]:
        flag = f"--variant={variant['name']}"
        done = plumb.call("run-module", f"--module={module}", flag, *plumb.input_flags(inputs))
        if "this processor lacks" not in done.stderr:
            yield plumb.run(module, inputs, flag, results=results)


def test_integer_products_are_exact_in_every_variant(plumb):
    model, inputs, expected = integer_case()
    module = plumb.compile(model)
    runs = list(variants_that_run(plumb, module, inputs, len(expected)))
    assert runs
    for results in runs:
        assert_close(results, expected)


def test_the_few_weights_that_would_saturate_are_exact_too(plumb):
    """The activations are extreme, and so are some pairs of weights, on both sides of the limit."""

    def mostly_small(*shape, k_axis):
        rng = np.random.default_rng(shape)
        w = rng.integers(-64, 65, shape)
        pairs = np.moveaxis(w, k_axis, -1)[..., : shape[k_axis] // 2 * 2]
        extremes = np.array(
            [[127, 127], [-128, -128], [-128, -1], [127, 2], [-128, 0], [-128, 127]]
        )
        chosen = np.argwhere(rng.random(pairs[..., ::2].shape) < 0.008)
        for *place, pair in chosen:
            pairs[(*place, slice(2 * pair, 2 * pair + 2))] = rng.choice(extremes)
        return w.astype(np.int8)

    graph = """g (uint8[n,2102] u, int8[n,70] s, uint8[1,12,7,9] image)
        => (int32[?,?] long, int32[?,?] narrow, int32[?,?,?,?] layer) {
        long = MatMulInteger (u, wide)
        narrow = MatMulInteger (s, few)
        layer = ConvInteger <pads = [1, 1, 1, 1]> (image, taps) }"""
    weights = {"wide": mostly_small(2102, 86, k_axis=0), "few": mostly_small(70, 7, k_axis=0)}
    model = parse(graph, weights | {"taps": mostly_small(40, 12, 3, 3, k_axis=1)})
    assert plumb.emit(model, "dispatch").count("small_pairs") == 3
    module = plumb.compile(model)
    for rows in (1, 23):
        inputs = [
            codes(np.uint8, rows, 2102),
            codes(np.int8, rows, 70),
            codes(np.uint8, 1, 12, 7, 9),
        ]
        for results in variants_that_run(plumb, module, inputs, 3):
            assert_close(results, onnx_reference(model, inputs))


def test_only_a_module_with_integer_products_demands_a_dot_product(plumb, compiled):
    graph = "g (uint8[4,64] x, int8[64,32] w) => (int32[4,32] y) { y = MatMulInteger (x, w) }"
    assert "vpdpbusd" in plumb.emit(parse(graph), "asm")
    assert "avxvnni" in plumb.succeed("dump-module", compiled(graph))
    floats = "g (float[5,40] x, float[40,33] w) => (float[5,33] y) { y = MatMul (x, w) }"
    assert "vnni" not in plumb.succeed("dump-module", compiled(floats))


def test_bytes_in_a_layout_that_another_user_chose(plumb):
    graph = """g (uint8[9,24] x) => (uint8[24,9] t, int32[9,5] y) {
        twice = Add (x, x)
        t = Transpose (twice)
        y = MatMulInteger (twice, w) }"""
    model = parse(graph, {"w": codes(np.int8, 24, 5)})
    x = codes(np.uint8, 9, 24)
    for results in variants_that_run(plumb, plumb.compile(model), [x], 2):
        assert_close(results, onnx_reference(model, [x]))


def test_bf16_rounds_both_operands_and_sums_in_f32(plumb):
    x, w = random_floats(11, 70), random_floats(70, 37, seed=1)
    model = parse("g (float[n,70] x) => (float[n,37] y) { y = MatMul (x, w) }", {"w": w})
    module = plumb.compile(model, "--precision=bf16")
    assert "avx512bf16" in plumb.succeed("dump-module", module)
    left, right = (array.astype(ml_dtypes.bfloat16).astype(float) for array in (x, w))
    for results in variants_that_run(plumb, module, [x], 1):
        assert_close(results, [(left @ right).astype(np.float32)])
    flags = [f"--module={module}", *plumb.input_flags([x]), "--json"]
    verdict = json.loads(plumb.call("diagnose", plumb.save(model), *flags).stdout)["verdict"]
    assert verdict in ("match", "rounding")


@pytest.mark.parametrize("rows", [1, 11])
def test_bf16_matmul_for_this_processor(plumb, rows):
    x, w = (random_floats(*shape).astype(ml_dtypes.bfloat16) for shape in ((rows, 70), (70, 37)))
    lines = "h = Cast<to = 16>(x) p = MatMul (h, w) y = Cast<to = 1>(p)"
    model = parse(f"g (float[n,70] x) => (float[n,37] y) {{ {lines} }}", {"w": w})
    module = plumb.compile(model, "--cpu=host")
    for [y] in variants_that_run(plumb, module, [x.astype(np.float32)], 1):
        np.testing.assert_allclose(y, x.astype(float) @ w.astype(float), rtol=2**-8, atol=1e-5)


def check_narrow_weights(plumb, model, weights, bits):
    """Every variant gives x times `weights`, from a module that holds about `bits` for each."""
    module = plumb.compile(model)
    for rows in (1, 29):
        x = random_floats(rows, len(weights))
        for results in variants_that_run(plumb, module, [x], 1):
            assert_close(results, [(x.astype(float) @ weights).astype(np.float32)], atol=1e-4)
    timing = plumb.succeed("benchmark-module", f"--module={module}", "--seconds=0", "--json")
    assert json.loads(timing)["weight_bytes"] * 8 <= weights.size * bits * 1.1


def test_f16_weights_stay_f16(plumb):
    w = random_floats(600, 150, dtype=np.float16)
    graph = "g (float[n,600] x) => (float[n,150] y) { v = Cast <to = 1> (w) y = MatMul (x, v) }"
    check_narrow_weights(plumb, parse(graph, {"w": w}), w.astype(float), 16)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "block", "bits"),
    [(np.int8, -128, 128, 320, 9.5), (np.int8, -8, 8, 32, 7), (np.uint8, 0, 256, 16, 14)],
)
def test_quantized_weights_stay_codes(plumb, dtype, low, high, block, bits):
    rng = np.random.default_rng(0)
    w = rng.integers(low, high, (320, 235)).astype(dtype)
    zeros = rng.integers(low, high, (320 // block, 235)).astype(dtype)
    scales = random_floats(*zeros.shape) / high
    graph = f"""g (float[n,320] x) => (float[n,235] y) {{
        v = DequantizeLinear <axis = 0, block_size = {block}> (w, scales, zeros)
        y = MatMul (x, v) }}"""
    weights = (w - zeros.repeat(block, 0).astype(float)) * scales.repeat(block, 0)
    check_narrow_weights(
        plumb, parse(graph, {"w": w, "scales": scales, "zeros": zeros}), weights, bits
    )


@pytest.mark.parametrize(
    ("processor", "variant"), [("cortex-a53", "generic"), ("neoverse-n1", "generic+dotprod")]
)
def test_integer_products_on_arm(plumb, run_on_arm, processor, variant):
    model, inputs, expected = integer_case()
    module = plumb.compile(model, "--triple=aarch64")
    chosen, results = run_on_arm(processor, module, inputs, expected)
    assert chosen == variant
    assert_close(results, expected)


def test_matrix_instructions_on_arm(plumb, run_on_arm):
    """Rows are odd and even, K has several blocks or axes, and N leaves narrow tiles."""
    graph = """g (uint8[23,2104] u, int8[2,9,40] s, int8[2,40,19] w, uint8[1,16,7,9] image)
        => (int32[?,?] long, int32[?,?,?] changing, int32[?,?,?,?] layer) {
        long = MatMulInteger (u, weights, zero)
        changing = MatMulInteger (s, w)
        layer = ConvInteger <pads = [1, 1, 1, 1]> (image, taps, zero) }"""
    weights = {"weights": codes(np.int8, 2104, 86), "taps": codes(np.int8, 40, 16, 3, 3)}
    model = parse(graph, weights | {"zero": np.uint8(201)})
    listing = plumb.emit(model, "asm", "--triple=aarch64", "--cpu=neoverse-v2")
    assert "smmla" in listing and "sdot" not in listing
    module = plumb.compile(model, "--triple=aarch64")
    inputs = [codes(np.uint8, 23, 2104), codes(np.int8, 2, 9, 40), codes(np.int8, 2, 40, 19)]
    inputs.append(codes(np.uint8, 1, 16, 7, 9))
    expected = onnx_reference(model, inputs)
    chosen, results = run_on_arm("max", module, inputs, expected)
    assert chosen == "generic+i8mm"
    assert_close(results, expected)


@pytest.mark.parametrize(("k", "instruction"), [(1100, "bfmmla"), (70, "bfdot")])
def test_bf16_on_arm(plumb, run_on_arm, k, instruction):
    x, w = random_floats(11, k), random_floats(k, 37, seed=1) / 32
    model = parse(f"g (float[11,{k}] x) => (float[11,37] y) {{ y = MatMul (x, w) }}", {"w": w})
    flags = ["--triple=aarch64", "--precision=bf16"]
    assert instruction in plumb.emit(model, "asm", *flags)
    module = plumb.compile(model, *flags)
    left, right = (array.astype(ml_dtypes.bfloat16).astype(float) for array in (x, w))
    expected = [(left @ right).astype(np.float32)]
    for processor, variant in [("max", "generic+bf16"), ("neoverse-n1", "generic")]:
        chosen, results = run_on_arm(processor, module, [x], expected)
        assert chosen == variant
        assert_close(results, expected)


def test_float_layers_on_arm(plumb, run_on_arm):
    graph = """g (float[1,64,12,12] x) => (float[1,144,64] y) {
        wide = Conv <pads = [1, 1, 1, 1]> (x, taps)
        narrow = Conv <pads = [1, 1, 1, 1], group = 64> (wide, filters)
        keys = Reshape (narrow, shape)
        tokens = Transpose <perm = [0, 2, 1]> (keys)
        scores = MatMul (tokens, keys)
        weights = Softmax (scores)
        mixed = MatMul (weights, tokens)
        y = Erf (mixed) }"""
    weights = {"taps": random_floats(64, 64, 3, 3) / 24, "filters": random_floats(64, 1, 3, 3) / 8}
    model = parse(graph, weights | {"shape": np.int64([1, 64, 144])})
    inputs = [random_floats(1, 64, 12, 12, seed=1)]
    expected = onnx_reference(model, inputs)
    module = plumb.compile(model, "--triple=aarch64")
    assert_close(run_on_arm("cortex-a53", module, inputs, expected)[1], expected)
