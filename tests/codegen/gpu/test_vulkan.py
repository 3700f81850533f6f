"""What only Vulkan has: features, descriptors, and a driver's own arithmetic. Under ctest the
validation layer also runs spirv-val on every kernel."""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import Plumb, assert_close, onnx_runtime, parse, random_floats

VULKAN = ["--target=vulkan"]
BASELINE = [*VULKAN, "--vulkan-features=baseline"]
F32 = np.float32


def features_by_variant(plumb: Plumb, module: Path) -> dict[str, set[str]]:
    variants = json.loads(plumb.succeed("dump-module", "--json", module))["variants"]
    return {variant["name"]: set(variant["features"]) - {"guarded"} for variant in variants}


def features_of(plumb, model, *flags):
    variants = features_by_variant(plumb, plumb.compile(model, *flags))
    return next(features for features in variants.values() if "discreteGpu" not in features)


@pytest.mark.parametrize(
    ("graph", "needed"),
    [
        ("g (int64[n] i) => (int64[n] y) { y = Mul (i, i) }", set()),
        ("g (int8[8] x) => (int8[8] y) { y = Neg (x) }", set()),
        ("g (int8[7] x) => (int8[7] y) { y = Neg (x) }", {"storageBuffer8BitAccess"}),
        ("g (float16[7] x) => (float16[7] y) { y = Neg (x) }", {"storageBuffer16BitAccess"}),
        ("g (float[4,64] x) => (float[4,64] y) { y = Softmax (x) }", {"subgroupShuffle"}),
    ],
)
def test_a_variant_lists_only_what_its_kernels_use(plumb, graph, needed):
    special_values = {"shaderSignedZeroInfNanPreserveFloat32"}
    assert features_of(plumb, parse(graph), *VULKAN) == needed | special_values
    assert features_of(plumb, parse(graph), *BASELINE) == set()


def test_discrete_gpus_have_variants_of_their_own(plumb):
    graph = "g (float[n,768] x, float[768,384] w) => (float[n,384] y) { y = MatMul (x, w) }"
    module = plumb.compile(parse(graph), *VULKAN)
    features = features_by_variant(plumb, module)
    assert list(features) == ["vulkan-48k", "vulkan-discrete", "vulkan", "vulkan-portable"]
    assert ["discreteGpu" in names for names in features.values()] == [True, True, False, False]
    text = plumb.succeed("dump-module", "--brief", module)
    large, *others = map(int, re.findall(r"maxComputeSharedMemorySize=(\d+)", text))
    assert max(others) <= 32 * 1024 < large <= 48 * 1024


def test_a_kernel_that_converts_f16_asks_for_the_rules_of_ieee_754(plumb):
    model = parse("""g (float16[8] x, double[8] d) => (float16[8] y) {
        e = Cast <to = 10> (d)
        y = Add (x, e) }""")
    variants = features_by_variant(plumb, plumb.compile(model, *VULKAN))
    asked = {"shaderFloat16", "shaderInt16", "float16Controls", "shaderRoundingModeRTEFloat64"}
    assert variants["vulkan-discrete"] - variants["vulkan"] == asked | {"discreteGpu"}
    listing = plumb.emit(model, "spirv", *VULKAN)
    modes = set(re.findall(r"OpExecutionMode \S+ (\w+ \d+)$", listing, re.MULTILINE))
    assert {"DenormPreserve 16", "SignedZeroInfNanPreserve 16"} < modes
    assert {f"RoundingModeRTE {width}" for width in (16, 32, 64)} < modes


def test_a_discrete_variant_that_gains_nothing_is_left_out(plumb):
    module = plumb.compile(parse("g (float[8] x) => (float[8] y) { y = Neg (x) }"), *VULKAN)
    assert list(features_by_variant(plumb, module)) == ["vulkan", "vulkan-portable"]


def test_any_device_runs_a_discrete_variant_that_is_named(plumb):
    model = parse(
        "g (float[n,200] x) => (float[n,390] y) { y = MatMul (x, w) }",
        {"w": random_floats(200, 390)},
    )
    inputs = [[random_floats(rows, 200)] for rows in (20, 130, 1100)]
    plumb.check(model, *inputs, flags=VULKAN, run_flags=["--variant=vulkan-discrete"], atol=1e-4)


def test_the_last_variant_needs_no_optional_feature(plumb):
    graph = """g (float[2,9,16] q, float[2,16,500] k, float[2,500,15] v, float[3,2100,16] long)
        => (float16[2,9,15] y, float[3,2100,16] z) {
        scores = MatMul (q, k)
        weights = Softmax (scores)
        wide = MatMul (weights, v)
        y = Cast <to = 10> (wide)
        z = Softmax <axis = 1> (long) }"""
    model = parse(graph)
    shapes = (2, 9, 16), (2, 16, 500), (2, 500, 15), (3, 2100, 16)
    inputs = [random_floats(*shape) for shape in shapes]
    module = plumb.compile(model, *VULKAN)
    *_, usual, last = features_by_variant(plumb, module).values()
    optional = "shaderSignedZeroInfNanPreserveFloat32 subgroupShuffle storageBuffer16BitAccess"
    assert usual >= set(optional.split())
    assert all(name.startswith("max") for name in last)
    results = plumb.run(module, inputs, "--variant=vulkan-portable", results=2)
    assert_close(results, onnx_runtime(model, inputs), rtol=2e-3)


def test_only_the_baseline_refuses_f64(plumb):
    model = parse("g (double[n] x) => (double[n] y) { y = Sqrt (x) }")
    assert "shaderFloat64" in features_of(plumb, model, *VULKAN)
    plumb.refuses_model(model, "f64", "--demote-f64", flags=BASELINE)
    assert features_of(plumb, model, *BASELINE, "--demote-f64") == set()
    plumb.refuses_model(model, "default, baseline", flags=["--vulkan-features=all"])


@pytest.mark.parametrize("flags", [VULKAN, BASELINE])
def test_the_listing_is_valid_and_moves_whole_vectors(plumb, flags):
    graph = "g (float[64,256] x) => (float[64,64] y) { y = MatMul (x, w) }"
    listing = plumb.emit(parse(graph, {"w": random_floats(256, 64)}), "spirv", *flags)
    text = listing[listing.rindex("; kernel") :]
    for command in ("spirv-as", "-o", "kernel.spv", "-"), ("spirv-val", "kernel.spv"):
        command = *command, "--target-env", "vulkan1.1"
        subprocess.run(command, input=text, text=True, cwd=plumb.folder, check=True)
    assert "OpAccessChain %_ptr_StorageBuffer_v4uint" in text
    assert "OpAccessChain %_ptr_Workgroup_v4uint" in text
    rounded = re.findall(r"(%\d+) = (?:OpF(?:Add|Sub|Mul|Div)|OpExtInst .* Fma) ", text)
    assert rounded
    assert set(rounded) == set(re.findall(r"OpDecorate (%\d+) NoContraction", text))


@pytest.mark.parametrize("flags", [VULKAN, BASELINE])
def test_more_operands_than_descriptors_or_push_constants(plumb, flags):
    names = [f"x{i}" for i in range(20)]
    weights = {f"w{i}": random_floats(5, seed=i) for i in range(20)}
    arguments = ", ".join(f"float[n,5] {name}" for name in names)
    graph = f"g ({arguments}) => (float[n,5] y) {{ y = Max ({', '.join([*names, *weights])}) }}"
    plumb.check(
        parse(graph, weights), [random_floats(3, 5, seed=i) for i in range(20, 40)], flags=flags
    )


@pytest.mark.parametrize("flags", [VULKAN, BASELINE])
def test_a_driver_simplifies_no_arithmetic(plumb, flags):
    graph = """g (float[n] x) => (float[n] a, float[n] b, float[n] c, float[n] d, float[n] e) {
        a = Mul (x, zero)
        b = Add (x, zero)
        high = Add (x, large)
        c = Sub (high, large)
        half = Cast <to = 10> (x)
        d = Cast <to = 1> (half)
        e = Div (x, three) }"""
    zero, large, three = F32(0), F32(2**23), F32(3)
    x = np.array([np.nan, np.inf, -np.inf, -0.0, -1.3, 6, 1e-7, 7e4, 3e38], F32)
    model = parse(graph, {"zero": zero, "large": large, "three": three})
    with np.errstate(all="ignore"):
        expected = [x * zero, x + zero, x + large - large, x.astype("f2").astype(F32), x / three]
    actual = plumb.evaluate(model, [x], *flags)
    assert_close(actual, expected, rtol=0, atol=0)
    assert np.signbit(actual[0][3:5]).all()


def test_attention_fits_the_baselines_shared_memory(plumb):
    graph = """g (float[2,9,16] q, float[2,16,250] k, float[2,250,16] v) => (float[2,9,16] y) {
        scores = MatMul (q, k)
        weights = Softmax (scores)
        y = MatMul (weights, v) }"""
    assert '"staged_attention"' in plumb.emit(parse(graph), "dispatch", *BASELINE)
    inputs = [random_floats(2, 9, 16), random_floats(2, 16, 250), random_floats(2, 250, 16)]
    plumb.check(parse(graph), inputs, flags=BASELINE)


WINDOW_BYTES = 2**27  # The maxStorageBufferRange that the specification promises, and lavapipe's.


def test_a_weight_may_exceed_the_range_of_a_descriptor(plumb):
    """A table that is tied to the output layer, as in a language model."""
    graph = """g (int64[n] i) => (float[n,256] x, float[n,?] y) {
        x = Gather (table, i)
        transposed = Transpose (table)
        y = MatMul (x, transposed) }"""
    edge = WINDOW_BYTES // (256 * 4)
    table = np.resize(random_floats(100_003), (edge + 300, 256))
    i = np.array([edge - 1, edge, edge + 299])
    module = plumb.compile(parse(graph, {"table": table}), *VULKAN)
    features = features_by_variant(plumb, module)
    assert any(name.startswith("maxStorageBufferRange=") for name in features["vulkan-discrete"])
    assert "bufferWindows" in features["vulkan"] - features["vulkan-discrete"]
    assert_close(plumb.run(module, [i], results=2), [table[i], table[i] @ table.T], atol=1e-3)


@pytest.mark.parametrize("flags", [VULKAN, BASELINE])
def test_a_result_may_exceed_the_range_of_a_descriptor(plumb, flags):
    """Its rows are of an odd length, so each element is stored as half a word."""
    rows, columns = 8300, 8101
    assert rows * columns * 2 > WINDOW_BYTES
    graph = f"""g (int16[{rows},1] a, int16[{columns}] b) => (int16[{rows},{columns}] y) {{
        y = Add (a, b) }}"""
    a, b = np.arange(rows, dtype="i2")[:, None], np.arange(columns, dtype="i2") * 3
    (y,) = plumb.evaluate(parse(graph), [a, b], *flags)
    assert np.array_equal(y, a + b)


def test_a_dynamic_size_beyond_the_range_of_a_descriptor_is_refused(plumb):
    graph = "g (float[n,1] a, float[8192] b) => (float[n,8192] y) { y = Add (a, b) }"
    inputs = [random_floats(4100, 1), random_floats(8192)]
    module = plumb.compile(parse(graph), *VULKAN)
    plumb.refuses_inputs(module, inputs, "maxStorageBufferRange", "--dim")


def test_the_loader_is_found_by_its_name_on_android(plumb):
    """The dynamic linker stops at a file of the right name, even if it is no library."""
    ctypes.CDLL("libvulkan.so.1")
    maps = Path("/proc/self/maps").read_text()
    (loader,) = set(re.findall(r"/\S+/libvulkan\.so\S*", maps))
    for name in "libvulkan.so.1", "libvulkan.so":
        (plumb.folder / name).touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(plumb.folder)}
    assert "vulkan://0" not in plumb.succeed("run-module", "--list_devices", env=environment)
    (plumb.folder / "libvulkan.so").unlink()
    (plumb.folder / "libvulkan.so").symlink_to(loader)
    assert "vulkan://0" in plumb.succeed("run-module", "--list_devices", env=environment)


def test_a_loop_that_the_driver_cuts_short_is_an_error(plumb):
    graph = "g (int32[n,1] x, int32[1,n] z) => (int32[1,1] y) { y = MatMul (z, x) }"
    module = plumb.compile(parse(graph), *BASELINE)
    x = np.ones((5000, 1), np.int32)
    assert_close(plumb.run(module, [x, x.T]), [x.T @ x])
    x = np.ones((2**24, 1), np.int32)
    plumb.refuses_inputs(module, [x, x.T], "loops for longer", "vulkan://0")


def test_a_deep_matmul_fits_the_baselines_four_buffers(plumb):
    """Splitting K would add the partial sums to the buffers that the epilogue binds."""
    graph = """g (float[16,8192] x, float[16,64] r) => (float[16,64] s, float[16,64] y) {
      s = Softmax (r)  a = MatMul (x, w)  b = Add (a, bias)  c = Add (b, r)  y = Mul (c, s) }"""
    model = parse(graph, {"w": random_floats(8192, 64) / 90, "bias": random_floats(64)})
    inputs = [random_floats(16, 8192), random_floats(16, 64)]
    plumb.check(model, inputs, flags=BASELINE)
