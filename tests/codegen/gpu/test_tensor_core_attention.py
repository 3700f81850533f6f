"""Attention on CUDA's tensor cores, on the simulator, against the formula in f64."""

import re

import ml_dtypes
import numpy as np
import pytest
from diagnosis import diagnose

from helpers import Array, Model, Plumb, assert_close, parse, random_floats
from vendor_compilers import assert_within_budget

CUDA, TURING = ("--target=cuda",), ("--target=cuda", "--cuda-arch=sm_75")
TYPES = {"float": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
LOWEST = np.finfo(np.float32).min


@pytest.fixture
def flags(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> tuple[str, ...]:
    given: tuple[str, ...] = request.param
    if "--cuda-arch=sm_75" in given:
        monkeypatch.setenv("PLUMB_SIM_ARCHITECTURE", "75")
    return given


def require_tensor_cores(plumb: Plumb, model: Model, *flags: str) -> None:
    kernels = re.split(r"(?=\.entry )", plumb.emit(model, "ptx", *flags))[1:]
    attentions = [text for text in kernels if "attention" in text.split("(")[0]]
    assert attentions
    assert all(text.startswith(".entry flash") and "mma.sync" in text for text in attentions)


def attend(q: Array, k: Array, v: Array, scale: float, bias: Array | float = 0) -> Array:
    k, v = (np.repeat(x.astype(float), q.shape[1] // k.shape[1], 1) for x in (k, v))
    logits = scale * q.astype(float) @ k.swapaxes(-1, -2) + bias
    with np.errstate(invalid="ignore"):
        weights = np.exp(logits - logits.max(-1, keepdims=True, initial=-np.inf))
        y: Array = weights / weights.sum(-1, keepdims=True) @ v
    return y


def operands(dtype: type, *shapes: tuple[int, ...]) -> list[Array]:
    return [random_floats(*shape, seed=i).astype(dtype) for i, shape in enumerate(shapes)]


# The table of the bias bounds the number of keys.
SPELLED_OUT = """g ({t}[b,2,n,{size}] q, {t}[b,2,m,{size}] k, {t}[b,2,m,{value_size}] v) => (y) {{
    count = Shape <start = 2, end = 3> (k)
    bias = Slice (table, zero, count)
    keys = Transpose <perm = [0, 1, 3, 2]> (k)
    scores = MatMul (q, keys)
    scaled = Mul (scores, scale)
    logits = Add (scaled, bias)
    weights = Softmax (logits)
    y = MatMul (weights, v) }}"""


def spelled_out(name: str, size: int, value_size: int) -> tuple[Model, Array]:
    table = random_floats(300, seed=3).astype(TYPES[name])
    weights = {"table": table, "zero": [0], "scale": np.array(0.25, table.dtype)}
    return parse(SPELLED_OUT.format(t=name, size=size, value_size=value_size), weights), table


# Each weight is rounded once, and so is each operand that is not narrow already.
@pytest.mark.parametrize(
    ("flags", "name", "size", "value_size", "atol"),
    [
        (CUDA, "float16", 32, 48, 2e-3),
        (CUDA, "bfloat16", 20, 17, 2e-2),
        (TURING, "float16", 24, 128, 2e-3),
        ((*CUDA, "--precision=f16"), "float", 16, 6, 4e-3),
        ((*CUDA, "--precision=tf32"), "float", 12, 20, 4e-3),
    ],
    indirect=["flags"],
)
def test_any_lengths(
    plumb: Plumb, flags: tuple[str, ...], name: str, size: int, value_size: int, atol: float
) -> None:
    model, table = spelled_out(name, size, value_size)
    require_tensor_cores(plumb, model, *flags)
    module = plumb.compile(model, *flags)
    # The last has tiles enough for each warp to take its own rows.
    for b, n, m in [(1, 1, 1), (1, 3, 0), (2, 21, 300), (17, 70, 70)]:
        q, k, v = operands(TYPES[name], (b, 2, n, size), (b, 2, m, size), (b, 2, m, value_size))
        [y] = plumb.run(module, [q, k, v])
        assert_close([y.astype(float)], [attend(q, k, v, 0.25, table[:m].astype(float))], atol=atol)


WINDOWED = """g ({t}[1,{heads},n,16] q, {t}[1,2,n,16] k, {t}[1,2,n,16] v, {t}[1,2,p,16] past_k,
                 {t}[1,2,p,16] past_v) => (y, keys, values) {{
    y, keys, values = Attention <is_causal = 1, left_window_size = 150, scale = 0.5>
        (q, k, v, "", past_k, past_v) }}"""


@pytest.mark.parametrize(
    ("flags", "name"), [(CUDA, "bfloat16"), (TURING, "float16")], indirect=["flags"]
)
def test_a_grouped_causal_window_over_a_cache(
    plumb: Plumb, flags: tuple[str, ...], name: str
) -> None:
    """ONNX's operator is imported with f32 weights, so only its result may be rounded."""
    dtype, heads = TYPES[name], 12
    model = parse(WINDOWED.format(t=name, heads=heads), opset=25)
    require_tensor_cores(plumb, model, *flags)
    module = plumb.compile(model, *flags)
    # Up to eight queries split their keys. In bf16, the last gives each warp its own rows.
    for n, m in [(1, 530), (8, 105), (30, 300), (360 if name == "bfloat16" else 120, 360)]:
        q, k, v = operands(dtype, (1, heads, n, 16), (1, 2, m, 16), (1, 2, m, 16))
        distances, past = np.arange(m - n, m)[:, None] - np.arange(m), m - n
        expected = attend(q, k, v, 0.5, np.where((distances >= 0) & (distances <= 150), 0, -np.inf))
        inputs = [q, k[:, :, past:], v[:, :, past:], k[:, :, :past], v[:, :, :past]]
        y = plumb.run(module, inputs, results=3)[0].astype(float)
        assert_close([y], [expected], rtol=float(ml_dtypes.finfo(dtype).eps) / 2, atol=1e-5)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_weights_in_f32_keep_their_accuracy_and_their_special_values(
    plumb: Plumb, name: str
) -> None:
    graph = f"""g ({name}[1,2,40,16] q, {name}[1,2,16,1100] transposed, {name}[1,2,1100,8] v,
                   float[40,1100] bias) => (y) {{
        queries = Cast <to = 1> (q)
        keys = Cast <to = 1> (transposed)
        values = Cast <to = 1> (v)
        scores = MatMul (queries, keys)
        logits = Add (scores, bias)
        weights = Softmax (logits)
        y = MatMul (weights, values) }}"""
    model = parse(graph)
    require_tensor_cores(plumb, model, *CUDA)
    q, k, v = operands(TYPES[name], (1, 2, 40, 16), (1, 2, 1100, 16), (1, 2, 1100, 8))
    q /= 4
    bias = np.tile(np.where(np.arange(1100) < 200, 0, LOWEST).astype(np.float32), (40, 1))
    bias[17] = LOWEST  # This row attends to all keys alike, so its tile must not skip any.
    bias[35] = -np.inf
    v[0, 1, 7, 3] = np.inf
    expected = attend(q, k, v, 1, bias).astype(np.float32)
    assert np.isinf(expected).sum() == 39
    inputs = [q, np.ascontiguousarray(k.swapaxes(2, 3)), v, bias]
    assert_close(plumb.evaluate(model, inputs, *CUDA), [expected], rtol=0, atol=2e-6)


LAYER = """g ({t}[1,50,32] x) => (y) {{
    joined = MatMul (x, w)
    heads = Reshape (joined, shape)
    moved = Transpose <perm = [0, 2, 1, 3]> (heads)
    q, k, v = Split <axis = 1, num_outputs = 3> (moved)
    keys = Transpose <perm = [0, 1, 3, 2]> (k)
    scores = MatMul (q, keys)
    weights = Softmax (scores)
    y = MatMul (weights, v) }}"""


@pytest.mark.parametrize(("name", "precision"), [("float16", "strict"), ("float", "bf16")])
def test_a_layer_is_within_its_bounds(plumb: Plumb, name: str, precision: str) -> None:
    x, w = operands(TYPES[name], (1, 50, 32), (32, 96))
    w /= 8
    model = parse(LAYER.format(t=name), {"w": w, "shape": [1, 50, 6, 16]})
    flags = *CUDA, f"--precision={precision}"
    require_tensor_cores(plumb, model, *flags)
    # The projection stores Q, K and V narrow, so no launch converts them.
    launches = re.findall(r'launch "([a-z_]+)_', plumb.emit(model, "dispatch", *flags))
    assert launches[-2:] == ["contract", "flash_attention"]
    heads = (x.astype(float) @ w.astype(float)).reshape(1, 50, 6, 16).swapaxes(1, 2)
    q, k, v = np.split(heads, 3, 1)
    found = diagnose(plumb, model, [x], [attend(q, k, v, 1).astype(x.dtype)], *flags)
    assert found["verdict"] in ("match", "rounding"), found


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_the_largest_head_does_not_spill(plumb: Plumb, arch: str) -> None:
    model, _ = spelled_out("float16", 128, 128)
    assert_within_budget(plumb, arch, model)
