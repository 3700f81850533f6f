"""Vulkan's cooperative matrices and integer dot products, against NumPy.

Debian's lavapipe and validation layer predate cooperative matrices. `scripts/test` puts newer ones
in build/lavapipe where it can, and the tests that need them are skipped without that folder.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest

from helpers import (
    TOOLS,
    Array,
    Plumb,
    assert_close,
    assert_refusal,
    onnx_runtime,
    parse,
    random_floats,
)

VULKAN = "--target=vulkan"
LAVAPIPE = TOOLS.parent / "lavapipe"
MATRICES = {"cooperativeMatrix", "vulkanMemoryModel"}
F16, F32 = np.float16, np.float32


@pytest.fixture
def new_lavapipe(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    drivers = list(LAVAPIPE.glob("share/vulkan/icd.d/*.json"))
    if not drivers:
        pytest.skip(f"{LAVAPIPE} holds no lavapipe with cooperative matrices")
    monkeypatch.setenv("VK_DRIVER_FILES", str(drivers[0]))
    monkeypatch.setenv("VK_LAYER_PATH", str(LAVAPIPE / "share/vulkan/explicit_layer.d"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(LAVAPIPE / "lib"), prepend=os.pathsep)
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", "256")  # That gives subgroups of 8.
    # The newer layer has another name for the setting that checks barriers.
    settings = Path(os.environ["VK_LAYER_SETTINGS_PATH"]).read_text()
    path = tmp_path / "vk_layer_settings.txt"
    path.write_text(re.sub(r"\.enables = .*", ".validate_sync = true", settings))
    monkeypatch.setenv("VK_LAYER_SETTINGS_PATH", str(path))


needs_matrices = pytest.mark.usefixtures("new_lavapipe")


def features_by_variant(plumb: Plumb, module: Path) -> dict[str, set[str]]:
    variants = json.loads(plumb.succeed("dump-module", "--json", module))["variants"]
    return {variant["name"]: set(variant["features"]) for variant in variants}


def run_on_matrices(plumb: Plumb, module: Path, inputs: Sequence[Array]) -> list[Array]:
    return plumb.run(module, inputs, "--variant=vulkan-matrix")


def whole_numbers(*shape: int) -> Array:
    """So small that their sums are exact in any order."""
    return np.rint(random_floats(*shape)).astype(F16)


def random_bytes(dtype: str, *shape: int) -> Array:
    return np.random.default_rng(shape).integers(0, 256, shape, "u1").view(dtype)


@pytest.mark.parametrize(
    ("graph", "flags", "needed"),
    [
        ("(float[9,64] x, float[64,9] w) => (float[9,9] y) { y = MatMul (x, w) }", [], None),
        ("(float16[9] x) => (float16[9] y) { y = Neg (x) }", [], None),
        (
            "(float[9,64] x, float[64,9] w) => (float[9,9] y) { y = MatMul (x, w) }",
            ["--precision=f16"],
            "shaderFloat16",
        ),
        (
            "(uint8[9,64] x, int8[64,9] w) => (int32[9,9] y) { y = MatMulInteger (x, w) }",
            [],
            "shaderInt8",
        ),
    ],
)
def test_only_a_narrow_matmul_adds_the_variant(
    plumb: Plumb, graph: str, flags: list[str], needed: str | None
) -> None:
    variants = features_by_variant(plumb, plumb.compile(parse(f"g {graph}"), VULKAN, *flags))
    assert next(iter(variants)).startswith("vulkan-matrix") == bool(needed)
    variants.pop("vulkan-matrix-discrete", None)
    asked = variants.pop("vulkan-matrix", set()) & {*MATRICES, "shaderFloat16", "shaderInt8"}
    assert asked == ({*MATRICES, needed} if needed else set())
    assert "vulkan" in variants
    assert not any(MATRICES & features for features in variants.values())


def test_bytes_are_multiplied_by_dot_products_except_in_the_last_variant(plumb: Plumb) -> None:
    graph = "g (uint8[37,173] x) => (int32[37,50] y) { y = MatMulInteger (x, w) }"
    x, w = random_bytes("u1", 37, 173), random_bytes("i1", 173, 50)
    module = plumb.compile(parse(graph, {"w": w}), VULKAN)
    variants = features_by_variant(plumb, module)
    for name, has_dot_product in ("vulkan", True), ("vulkan-portable", False):
        assert ("shaderIntegerDotProduct" in variants[name]) == has_dot_product
        assert_close(plumb.run(module, [x], f"--variant={name}"), [x.astype("i4") @ w])


@needs_matrices
def test_a_matmul_is_exact_with_the_tile_for_each_row_count(plumb: Plumb) -> None:
    graph = "g (float16[n,200] x) => (float16[n,70] y) { p = MatMul (x, w) \n y = Add (p, bias) }"
    w, bias = whole_numbers(200, 70), whole_numbers(70)
    module = plumb.compile(parse(graph, {"w": w, "bias": bias}), VULKAN)
    for rows in 1, 33, 1025:
        x = whole_numbers(rows, 200)
        assert_close(run_on_matrices(plumb, module, [x]), [x @ w + bias], rtol=0, atol=0)


@needs_matrices
def test_a_discrete_gpu_has_matrices_with_tiles_of_its_own(plumb: Plumb) -> None:
    x, w = whole_numbers(128, 96), whole_numbers(96, 1152)
    model = parse("g (float16[128,96] x) => (float16[128,1152] y) { y = MatMul (x, w) }", {"w": w})
    module = plumb.compile(model, VULKAN)
    variants = features_by_variant(plumb, module)
    assert list(variants)[:2] == ["vulkan-matrix-discrete", "vulkan-matrix"]
    assert "discreteGpu" in variants["vulkan-matrix-discrete"] - variants["vulkan-matrix"]
    results = plumb.run(module, [x], "--variant=vulkan-matrix-discrete")
    assert_close(results, [(x.astype(F32) @ w.astype(F32)).astype(F16)], rtol=0, atol=0)


@pytest.mark.parametrize("lavapipe", ["Debian's", "new"])
def test_the_devices_own_conversions_of_f16_are_exact(
    plumb: Plumb, request: pytest.FixtureRequest, lavapipe: str
) -> None:
    """Every f16 is widened. Every tie between two is narrowed, as are the f32 on either side."""
    if lavapipe == "new":
        request.getfixturevalue("new_lavapipe")
    graph = """g (float16[n] h, float[m] x) => (float[n] wide, float16[m] narrow, float[m] back) {
        wide = Cast <to = 1> (h)
        narrow = Cast <to = 10> (x)
        negated = Neg (x)
        rounded = Cast <to = 10> (negated)
        back = Cast <to = 1> (rounded) }"""
    halves = np.arange(1 << 16, dtype="u2").view(F16)
    finite = np.append(halves[:0x7C00].astype(F32), F32(65536))
    ties = (finite[:-1] + finite[1:]) / 2
    near = [np.nextafter(ties, F32(side)) for side in (0, np.inf)]
    x = np.concatenate([ties, *near, finite, np.array([1e-40, 3e38, np.inf, np.nan], F32)])
    x = np.concatenate([x, -x])
    module = plumb.compile(parse(graph), VULKAN)
    assert "float16Controls" in features_by_variant(plumb, module)["vulkan-discrete"]
    results = plumb.run(module, [halves, x], "--variant=vulkan-discrete", results=3)
    with np.errstate(over="ignore"):
        expected = [halves.astype(F32), x.astype(F16), (-x).astype(F16).astype(F32)]
    for actual, wanted in zip(results, expected, strict=True):
        is_nan = np.isnan(wanted)
        assert np.array_equal(np.isnan(actual), is_nan)
        assert actual[~is_nan].tobytes() == wanted[~is_nan].tobytes()


@needs_matrices
@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "uint8")])
def test_a_convolution_of_bytes_is_exact(plumb: Plumb, left: str, right: str) -> None:
    graph = f"""g ({left}[2,12,9,7] x) => (int32[2,40,5,7] y) {{
        y = ConvInteger <pads = [1, 1, 1, 1], strides = [2, 1]> (x, w, x_zero, w_zero) }}"""
    x, w = random_bytes(left, 2, 12, 9, 7), random_bytes(right, 40, 12, 3, 3)
    model = parse(graph, {"w": w, "x_zero": np.array(100, left), "w_zero": np.array(7, right)})
    padded = np.pad(x.astype("i4") - 100, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2]
    expected = np.einsum("nchwij,fcij->nfhw", windows, w.astype("i4") - 7)
    assert_close(run_on_matrices(plumb, plumb.compile(model, VULKAN), [x]), [expected])


@needs_matrices
def test_every_variant_rounds_operands_to_f16_if_asked(plumb: Plumb) -> None:
    x, w = random_floats(40, 264), random_floats(264, 72) / 16
    model = parse("g (float[40,264] x) => (float[40,72] y) { y = MatMul (x, w) }", {"w": w})
    module = plumb.compile(model, VULKAN, "--precision=f16")
    expected = x.astype(F16).astype(float) @ w.astype(F16).astype(float)
    for variant in "vulkan-matrix", "vulkan-portable":
        results = plumb.run(module, [x], f"--variant={variant}")
        assert_close(results, [expected.astype(F32)], rtol=1e-5)


ATTENTION = """g (float[2,19,32] q, float[2,32,KEYS] k, float[2,KEYS,24] v) => (float[2,19,24] y) {
    scores = MatMul (q, k)
    weights = Softmax (scores)
    y = MatMul (weights, v) }"""


@needs_matrices
def test_attention_is_one_kernel_with_cooperative_matrices(plumb: Plumb) -> None:
    model = parse(ATTENTION.replace("KEYS", "150"))
    flags = VULKAN, "--precision=f16"
    roots = set(re.findall(r'root "(\w+)"', plumb.emit(model, "dispatch", *flags)))
    assert roots - {"map"} == {"staged_attention"}  # The maps round the inputs.
    inputs = [random_floats(2, 19, 32) / 4, random_floats(2, 32, 150), random_floats(2, 150, 24)]
    results = run_on_matrices(plumb, plumb.compile(model, *flags), inputs)
    assert_close(results, onnx_runtime(model, inputs), atol=2e-3)


def test_attention_whose_scores_leave_no_room_for_matrices_does_without(plumb: Plumb) -> None:
    model = parse(ATTENTION.replace("KEYS", "400"))
    module = plumb.compile(model, VULKAN, "--precision=f16")
    assert "vulkan-matrix" not in features_by_variant(plumb, module)
    inputs = [random_floats(2, 19, 32) / 4, random_floats(2, 32, 400), random_floats(2, 400, 24)]
    assert_close(plumb.run(module, inputs), onnx_runtime(model, inputs), atol=2e-3)


@needs_matrices
def test_a_device_whose_subgroups_fit_no_shape_takes_a_plain_variant(
    plumb: Plumb, monkeypatch: pytest.MonkeyPatch
) -> None:
    graph = "g (float16[9,64] x, float16[64,9] w) => (float16[9,9] y) { y = MatMul (x, w) }"
    module, x, w = plumb.compile(parse(graph), VULKAN), whole_numbers(9, 64), whole_numbers(64, 9)
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", "512")  # That gives subgroups of 16.
    done = plumb.call("run-module", f"--module={module}", "--variant=vulkan-matrix")
    assert_refusal(done, "cooperative matrices", "subgroups")
    assert_close(plumb.run(module, [x, w]), [x @ w])


def test_attention_that_stores_no_scores_does_without_matrices(plumb: Plumb) -> None:
    """Its online softmax must know which thread holds each score."""
    graph = """g (float16[2,64,64] q, float16[2,64,n] k, float16[2,n,64] v)
        => (float16[2,64,64] y) {
        scores = MatMul (q, k)
        weights = Softmax (scores)
        y = MatMul (weights, v) }"""
    assert '"flash_attention"' in plumb.emit(parse(graph), "dispatch", VULKAN)
    assert "vulkan-matrix" not in features_by_variant(plumb, plumb.compile(parse(graph), VULKAN))


@needs_matrices
def test_the_plain_variants_need_no_64_bit_integers(plumb: Plumb) -> None:
    graph = """g (int8[9,64] x, int64[9,16] a) => (int64[9,16] y) {
        sums = MatMulInteger (x, w)
        b = Cast <to = 7> (sums)
        quotient = Div (a, b)
        y = Mul (quotient, a) }"""
    x, w, a = random_bytes("i1", 9, 64), random_bytes("i1", 64, 16), random_bytes("i8", 9, 128)
    module = plumb.compile(parse(graph, {"w": w}), VULKAN)
    variants = features_by_variant(plumb, module)
    without = [name for name in variants if "shaderInt64" not in variants[name]]
    assert without == ["vulkan", "vulkan-portable"]
    b = x.astype("i8") @ w
    assert_close(run_on_matrices(plumb, module, [x, a]), [(a - np.fmod(a, b)) // b * a])


@needs_matrices
def test_matrices_in_software_do_not_win_over_a_discrete_gpu(
    plumb: Plumb, monkeypatch: pytest.MonkeyPatch
) -> None:
    """RADV's null device poses as a Navi 21, which has no matrices, and fails once it is chosen."""
    graph = "g (float16[9,64] x, float16[64,9] w) => (float16[9,9] y) { y = MatMul (x, w) }"
    module = plumb.compile(parse(graph), VULKAN)
    [radv, *_] = Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json")
    monkeypatch.setenv("VK_DRIVER_FILES", f"{os.environ['VK_DRIVER_FILES']}:{radv}")
    monkeypatch.setenv("RADV_FORCE_FAMILY", "navi21")
    monkeypatch.setenv("NODEVICE_SELECT", "1")
    for name in "VK_LOADER_DRIVERS_SELECT", "VK_INSTANCE_LAYERS":
        monkeypatch.delenv(name)
    done = plumb.call("benchmark-module", f"--module={module}", "--device=vulkan", "--seconds=0")
    assert "Vulkan could not open a stream" in done.stderr
