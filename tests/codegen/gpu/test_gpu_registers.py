"""A few of the hungriest kernels, through the compilers of real GPUs. tests/models/run gives them
every kernel of whole models."""

import numpy as np
import pytest

import vendor_compilers
from helpers import parse, random_floats
from vendor_compilers import assert_within_budget, usage

# With no regard for registers, each would get a tile whose threads have 8 x 8 accumulators.
MATMULS = """g (float[4096,384] x, int8[4096,384] q, float[1,3,224,224] image)
    => (float[4096,1152] y, int32[4096,1152] z, float[1,64,112,112] features) {
    y = MatMul (x, w)
    z = MatMulInteger (q, v)
    features = Conv <strides = [2, 2], pads = [3, 3, 3, 3]> (image, filters) }"""
WEIGHTS = {
    "w": random_floats(384, 1152),
    "v": (random_floats(384, 1152) * 20).astype(np.int8),
    "filters": random_floats(64, 3, 7, 7),
}
ATTENTION = """g (float16[12,128,32] q, float16[12,32,128] k, float16[12,128,32] v)
    => (float16[12,128,32] y) {
    scores = MatMul (q, k)
    weights = Softmax (scores)
    y = MatMul (weights, v) }"""
GPUS = ["navi21", "tigerlake", "sm_75", "sm_80", "sm_120"]


@pytest.mark.parametrize("gpu", GPUS)
def test_matmuls_fit(plumb, gpu):
    assert_within_budget(plumb, gpu, parse(MATMULS, WEIGHTS))


@pytest.mark.parametrize("gpu", GPUS)
def test_attention_fits(plumb, gpu):
    assert_within_budget(plumb, gpu, parse(ATTENTION))


def test_a_short_k_fits_on_turing(plumb):
    """`ptxas` would unroll the whole main loop if it had the registers, and then spill."""
    graph = "g (float[n,384] x) => (float[n,1152] y) { y = MatMul (x, w) }"
    assert_within_budget(plumb, "sm_75", parse(graph, {"w": WEIGHTS["w"]}), "--precision=f16")


def test_each_kind_of_gpu_takes_its_own_variant(plumb):
    """Tiger Lake has the shared memory for any variant, so that cannot be what decides."""
    model = parse("g (float[128,384] x) => (float[128,1152] y) { y = MatMul (x, w) }", WEIGHTS)
    assert usage(plumb, "navi21", model)[0].variant in ("vulkan-48k", "vulkan-discrete")
    assert usage(plumb, "tigerlake", model)[0].variant == "vulkan"


def test_a_gpu_that_cannot_convert_f16_takes_a_plain_variant(plumb, monkeypatch):
    polaris = vendor_compilers.MESA["navi21"] | {"RADV_FORCE_FAMILY": "polaris10"}
    monkeypatch.setitem(vendor_compilers.MESA, "polaris10", polaris)
    model = parse("g (float16[64] x) => (float16[64] y) { y = Exp (x) }")
    assert usage(plumb, "navi21", model)[0].variant == "vulkan-discrete"
    assert usage(plumb, "polaris10", model)[0].variant == "vulkan"


def test_a_spill_is_noticed_on_intel(plumb):
    """A discrete GPU's tiles are too large for it."""
    module = plumb.compile(parse(MATMULS, WEIGHTS), "--target=vulkan")
    kernels = vendor_compilers.build_pipelines(plumb, "tigerlake", module, "vulkan-discrete")
    assert any(kernel.spills for kernel in kernels)


def test_a_spill_is_noticed_on_nvidia(plumb):
    listing = plumb.emit(parse(MATMULS, WEIGHTS), "ptx", "--target=cuda")
    largest = max(vendor_compilers.split_kernels(listing), key=lambda text: text.count("fma."))
    starved = largest.replace(".maxntid", ".maxnreg 32 //")
    assert vendor_compilers.assemble(plumb.folder, "sm_80", starved).spills


def test_long_rows_of_staged_attention_fit_on_intel_and_stay_right(plumb):
    """With few rows in a tile, each thread would copy too much of V, which comes in halves."""
    graph = """g (float[2,197,64] q, float[2,64,197] k, float[2,197,64] v)
        => (float[2,197,64] y) {
        scores = MatMul (q, k)
        weights = Softmax (scores)
        y = MatMul (weights, v) }"""
    assert_within_budget(plumb, "tigerlake", parse(graph), "--precision=f16")
    inputs = [random_floats(2, 197, 64) / 8, random_floats(2, 64, 197), random_floats(2, 197, 64)]
    plumb.check(parse(graph), inputs, flags=["--target=vulkan", "--precision=f16"], atol=2e-3)
