"""The attention op's kernels, for each way of writing attention, against NumPy, ORT and JAX."""

import re

import jax
import numpy as np
import pytest
from onnx_cases import model_of

from helpers import assert_close, onnx_runtime, parse, random_floats
from jax_cases import export

LOWEST = np.finfo(np.float32).min
CPUS = ["sse", "avx", "avx512"]
GPUS = ["cuda", "vulkan", "metal"]


@pytest.fixture
def flags(request, monkeypatch):
    name = getattr(request, "param", "host")
    if name in CPUS:
        monkeypatch.setenv("PLUMB_TILE_CLASS", name)
    return [f"--target={name}" if name in GPUS else "--cpu=host"]


def on(*targets):
    return pytest.mark.parametrize("flags", targets, indirect=True)


def build(plumb, model, flags, *, skips=True):
    """Compiles a model, whose attention must reach the kernel and store nothing quadratic."""
    program = plumb.emit(model, "dispatch", *flags)
    ops = re.findall(r"plumb_tensor\.attention\((.*?)\)", program)
    assert ops
    assert any(operands.count("%") == 7 for operands in ops) == skips
    assert 'root "contract"' not in program
    temporaries = re.findall(r'buffer "temporary".* : tensor<(.*)>', program)
    assert temporaries or not skips
    for shape in temporaries:
        # An axis with a `min` has at most a few queries or splits.
        assert sum("min(" not in size for size in re.findall(r"{(.*?)}", shape)) < 2, shape
    return plumb.compile(model, *flags)


def attend(q, k, v, logits_of):
    """The formula, in f64. `logits_of` takes the products of queries and keys."""
    k, v = (np.repeat(x.astype(float), q.shape[1] // k.shape[1], 1) for x in (k, v))
    with np.errstate(all="ignore"):
        logits = logits_of(q.astype(float) @ k.swapaxes(-1, -2))
        weights = np.exp(logits - logits.max(-1, keepdims=True, initial=-np.inf))
        return weights / weights.sum(-1, keepdims=True), v


def mix(weights, v):
    with np.errstate(all="ignore"):
        return (weights @ v).astype(np.float32)


def operands(n, m, size=20, value_size=17):
    q, k = random_floats(1, 4, n, size), random_floats(1, 2, m, size, seed=1)
    return q, k, random_floats(1, 2, m, value_size, seed=2)


def distances(n, m):
    """How far each key lies before each of the last n positions."""
    return np.arange(m - n, m)[:, None] - np.arange(m)


WINDOWED = """g (float[1,4,n,20] q, float[1,2,n,20] k, float[1,2,n,17] v,
                 float[1,2,p,20] past_k, float[1,2,p,17] past_v) => (y, keys, values) {
    y, keys, values = Attention <is_causal = 1, left_window_size = 40, softcap = 3.0, scale = 0.5>
        (q, k, v, "", past_k, past_v) }"""


def run_windowed(plumb, module, q, k, v, *flags):
    past = k.shape[2] - q.shape[2]
    inputs = [q, k[:, :, past:], v[:, :, past:], k[:, :, :past], v[:, :, :past]]
    return plumb.run(module, inputs, *flags, results=3)[0]


def windowed(q, k, v):
    d = distances(q.shape[2], k.shape[2])
    visible = (d >= 0) & (d <= 40)
    return mix(*attend(q, k, v, lambda s: np.where(visible, 3 * np.tanh(s / 6), -np.inf)))


@on(*CPUS, *GPUS)
def test_grouped_window_with_a_cache(plumb, flags):
    module = build(plumb, parse(WINDOWED, opset=25), flags)
    for n, m in [(1, 1), (1, 530), (8, 105), (9, 9), (113, 150), (0, 4)]:
        q, k, v = operands(n, m)
        assert_close([run_windowed(plumb, module, q, k, v)], [windowed(q, k, v)])
    # The formula ignores a hidden key, but multiplies its value by 0, which for an infinity is NaN.
    # A decoding step does not read the keys outside its window at all.
    for n in (2, 20):
        q, k, v = operands(n, 200)
        unpoisoned = windowed(q, k, v)
        k[0, 0, 3], v[0, 1, 5, 2] = np.nan, np.inf
        expected = windowed(q, k, v)
        assert np.isnan(expected).sum() == 2 * n
        assert_close([run_windowed(plumb, module, q, k, v)], [unpoisoned if n == 2 else expected])


NARROW_CACHE = """g (float[1,{heads},n,{size}] q, {type}[1,2,m,{size}] k, {type}[1,m,2,{size}] v)
    => (y) {{
    keys = Cast <to = 1> (k)
    wide = Cast <to = 1> (v)
    values = Transpose <perm = [0, 2, 1, 3]> (wide)
    y = Attention <scale = 0.25> (q, keys, values) }}"""


@pytest.mark.parametrize(
    ("flags", "type", "group", "size"),
    [
        ("avx", "float16", 3, 64),
        ("avx", "bfloat16", 7, 20),
        ("avx512", "float16", 8, 80),
        ("sse", "float16", 1, 12),
        ("cuda", "float16", 2, 20),
        ("vulkan", "bfloat16", 2, 17),
        ("metal", "float16", 2, 17),
    ],
    indirect=["flags"],
)
def test_narrow_keys_and_values_are_read_where_they_lie(plumb, flags, type, group, size):
    model = parse(NARROW_CACHE.format(heads=2 * group, size=size, type=type), opset=23)
    assert 'root "map"' not in plumb.emit(model, "dispatch", *flags)
    module = build(plumb, model, flags, skips=False)
    for n, m in [(1, 301), (3, 5), (20, 100)]:
        q = random_floats(1, 2 * group, n, size)
        k, v = (random_floats(1, 2, m, size, seed=i).astype(np.dtype(type)) for i in (1, 2))
        inputs = [q, k, np.ascontiguousarray(v.swapaxes(1, 2))]
        assert_close(plumb.run(module, inputs), [mix(*attend(q, k, v, lambda s: s / 4))])


def test_jax_in_bf16(plumb, flags):
    layer = jax.jit(lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True))
    inputs = [
        random_floats(1, 150, h, 16, seed=i, dtype="bfloat16") for i, h in enumerate((4, 2, 2))
    ]
    [y] = plumb.run(build(plumb, export(layer, *inputs), flags), inputs)
    expected = np.asarray(layer(*(x.astype(np.float32) for x in inputs)))
    assert_close([y.astype(np.float32)], [expected], atol=1e-2)


def test_every_step_in_f16(plumb, flags):
    graph = """g (float16[1,2,n,20] q, float16[1,2,20,m] transposed, float16[1,2,m,17] v,
                  float16[n,m] bias) => (y) {
        scores = MatMul (q, transposed)
        scaled = Mul (scores, quarter)
        logits = Add (scaled, bias)
        weights = Softmax (logits)
        y = MatMul (weights, v) }"""
    module = build(plumb, parse(graph, {"quarter": np.float16(0.25)}), flags)
    for n in (2, 30):
        q, k, v = (x[:, :2].astype(np.float16) for x in operands(n, 100))
        bias = random_floats(n, 100, dtype=np.float16)
        expected = mix(*attend(q, k, v, lambda s, bias=bias: s / 4 + bias)).astype(np.float16)
        inputs = [q, np.ascontiguousarray(k.swapaxes(2, 3)), v, bias]
        assert_close(plumb.run(module, inputs), [expected], atol=1e-3)


def test_bits_do_not_depend_on_the_threads(plumb, flags):
    module = build(plumb, parse(WINDOWED, opset=25), flags)
    for n, m in [(3, 3000), (300, 400)]:
        one, three = (
            run_windowed(plumb, module, *operands(n, m), f"--threads={count}") for count in (1, 3)
        )
        assert one.tobytes() == three.tobytes()


# A decoder as Optimum and PyTorch write it: repeat_kv, and a bias from positions and padding.
EXPORTED = """g (float[1,4,n,20] q, float[1,2,m,20] k, float[1,2,m,17] v, int64[1,m] padding)
    => (y) {{
    n = Shape <start = 2, end = 3> (q)
    m = Shape <start = 2, end = 3> (k)
    queries = Squeeze (n)
    keys = Squeeze (m)
    past = Sub (keys, queries)
    columns = Range (zero, keys, one)
    counted = Range (zero, queries, one)
    positions = Add (counted, past)
    rows = Unsqueeze (positions, last)
    causal = LessOrEqual (columns, rows)
    real = Cast <to = 9> (padding)
    visible = And (causal, real)
    bias = Where (visible, nothing, fill)
    k5 = Unsqueeze (k, two)
    v5 = Unsqueeze (v, two)
    k6 = Expand (k5, repeats)
    v6 = Expand (v5, repeats)
    key_shape = Concat <axis = 0> (heads, m, last)
    repeated = Reshape (k6, key_shape)
    values = Reshape (v6, key_shape)
    transposed = Transpose <perm = [0, 1, 3, 2]> (repeated)
    left = Mul (q, half)
    right = Mul (transposed, half)
    scores = MatMul (left, right)
    logits = Add (scores, bias)
    softmax = Softmax (logits)
    undefined = IsNaN (softmax)
    safe = Where (undefined, nothing, softmax)
    y = MatMul ({weights}, values) }}"""


@pytest.mark.parametrize(
    ("flags", "fill", "weights"),
    [
        ("host", LOWEST, "softmax"),
        ("host", -np.inf, "softmax"),
        ("host", -np.inf, "safe"),
        ("cuda", LOWEST, "safe"),
    ],
    indirect=["flags"],
)
def test_exported_decoder_keeps_its_masked_rows(plumb, flags, fill, weights):
    """A query in the left padding sees no key: it attends to all alike, or gives NaN, or zeros."""
    constants = {"zero": 0, "one": 1, "last": [-1], "two": [2], "heads": [1, 4]}
    constants |= {"repeats": [1, 1, 2, 1, 1], "half": np.float32(0.5)}
    constants |= {"nothing": np.float32(0), "fill": np.float32(fill)}
    module = build(plumb, parse(EXPORTED.format(weights=weights), constants), flags)
    for n, m, padded, poison in [(140, 140, 3, 0), (2, 600, 599, 0), (70, 110, 0, np.nan)]:
        q, k, v = operands(n, m)
        k[0, 0, -1, 0] += poison  # Adding a mask to a NaN does not hide it.
        padding = (np.arange(m) >= padded).astype(np.int64)[None]
        bias = np.where((distances(n, m) >= 0) & (padding == 1), 0, fill)
        softmax, values = attend(q, k, v, lambda s, bias=bias: s / 4 + bias)
        expected = mix(np.nan_to_num(softmax) if weights == "safe" else softmax, values)
        assert_close(plumb.run(module, [q, k, v, padding]), [expected])


@on("avx", "avx512", "cuda")
def test_stored_mask_and_transposed_keys(plumb, flags):
    graph = """g (float[1,4,n,20] q, float[1,2,20,m] transposed, float[1,2,m,17] v,
                  bool[4,n,m] mask) => (y) {
        k = Transpose <perm = [0, 1, 3, 2]> (transposed)
        y = Attention <scale = 1.0> (q, k, v, mask) }"""
    module = build(plumb, parse(graph, opset=23), flags, skips=False)
    for n, m in [(3, 100), (35, 100), (12, 0), (2, 0)]:
        q, k, v = operands(n, m)
        mask = random_floats(4, n, m) > 0
        mask[1, 1] = False
        softmax, values = attend(q, k, v, lambda s, mask=mask: np.where(mask, s, -np.inf))
        inputs = [q, np.ascontiguousarray(k.swapaxes(2, 3)), v, mask]
        assert_close(plumb.run(module, inputs), [mix(np.nan_to_num(softmax), values)])


@on("host", "vulkan")
def test_a_mask_that_is_an_input_is_searched_for_its_bounds(plumb, flags):
    graph = """g (float[1,4,n,20] q, float[1,2,m,20] k, float[1,2,m,17] v, float[n,m] bias) => (y) {
        y = Attention <scale = 0.25> (q, k, v, bias) }"""
    module = build(plumb, parse(graph, opset=23), flags)
    for n, m, blind in [(2, 400, False), (2, 400, True), (70, 300, False), (70, 300, True)]:
        q, k, v = operands(n, m)
        d = distances(n, m)
        bias = np.where((d >= 20) & (d < 150), random_floats(n, m), LOWEST)
        if blind:  # This query then attends to all keys alike.
            bias[1] = LOWEST
        expected = mix(*attend(q, k, v, lambda s, bias=bias: s / 4 + bias))
        if (n, blind) == (2, False):  # Only a kernel that skips these keys is spared.
            v[:, :, :200] = v[:, :, -10:] = np.nan
        assert_close(plumb.run(module, [q, k, v, bias]), [expected])


def test_pytorchs_causal_mask_and_a_scale_from_data(plumb, flags):
    graph = """g (float[1,2,n,20] q, float[1,2,20,m] transposed, float[1,2,m,17] v, float root)
        => (y) {
        left = Mul (q, root)
        right = Mul (transposed, root)
        scores = MatMul (left, right)
        shape = Shape <start = 2> (scores)
        ones = Expand (one, shape)
        triangle = Trilu <upper = 0> (ones)
        hidden = Equal (triangle, zero)
        bias = Where (hidden, fill, zero)
        logits = Add (scores, bias)
        weights = Softmax (logits)
        y = MatMul (weights, v) }"""
    model = parse(graph, {"one": np.float32(1), "zero": np.float32(0), "fill": LOWEST})
    program = plumb.emit(model, "dispatch", *flags)
    assert not re.search(r'"temporary".*x(20x{m}|{m}x20)x', program)  # K is not scaled in a copy.
    assert not re.search(r'reduce "max".*xi64', program)  # No search.
    q, k, v = operands(130, 140)
    inputs = [q[:, :2], np.ascontiguousarray(k.swapaxes(2, 3)), v, np.float32(0.5)]
    assert_close(plumb.run(build(plumb, model, flags), inputs), onnx_runtime(model, inputs))


def test_a_mask_with_an_axis_of_its_own(plumb, flags):
    """Nothing says that `total` is p + n, and indeed it may be 1."""
    graph = """g (float[2,n,20] q, float[2,20,p] past_k, float[2,p,17] past_v, float[2,20,n] k,
                  float[2,n,17] v, float[n,total] bias) => (y) {
        keys = Concat <axis = 2> (past_k, k)
        values = Concat <axis = 1> (past_v, v)
        scores = MatMul (q, keys)
        logits = Add (scores, bias)
        weights = Softmax (logits)
        y = MatMul (weights, values) }"""
    model = parse(graph)
    assert 'root "flash_attention"' in plumb.emit(model, "dispatch", *flags)
    input_sets = [
        [
            random_floats(*shape)
            for shape in [(2, n, 20), (2, 20, p), (2, p, 17), (2, 20, n), (2, n, 17), (n, total)]
        ]
        for n, p, total in [(1, 140, 141), (12, 5, 17), (3, 4, 1)]
    ]
    plumb.check(model, *input_sets, flags=flags)


def test_onnx_runtimes_operators(plumb, flags):
    lines = """
        a, _k, _v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2,
            local_window_size = 50>(q, k, k, "", "", last, total)
        b = com.microsoft.MultiHeadAttention<num_heads = 4, unidirectional = 1>(q, q, q, "", mask)
    """
    inputs = {"q": random_floats(2, 520, 64), "k": random_floats(2, 520, 32)}
    inputs |= {"last": np.int32([519, 519]), "mask": np.int32(random_floats(2, 520) > -1)}
    inputs["mask"][:, 0] = 1
    model = model_of(lines, inputs, {"total": np.int32(520)})
    assert plumb.emit(model, "dispatch", *flags).count('launch "flash_attention') == 2
    results = plumb.run(build(plumb, model, flags), list(inputs.values()), results=2)
    assert_close(results, onnx_runtime(model, list(inputs.values())))


@pytest.mark.parametrize("mask", ["causal", "window", "lengths"])
def test_jax(plumb, flags, mask):
    @jax.jit
    def layer(q, k, v, lengths=None):
        options = {
            "causal": {"is_causal": True},
            "window": {"local_window_size": (30, 10)},
            "lengths": {"key_value_seq_lengths": lengths},
        }
        return jax.nn.dot_product_attention(q, k, v, **options[mask])

    inputs = [random_floats(2, 150, heads, 16, seed=i) for i, heads in enumerate((6, 2, 2))]
    if mask == "lengths":
        inputs.append(np.int32([150, 17]))
    module = build(plumb, export(layer, *inputs), flags)
    assert_close(plumb.run(module, inputs), [np.asarray(layer(*inputs))])


@on("host", "cuda")
def test_long_causal_attention_needs_little_memory(plumb, flags):
    graph = """g (float[1,32768,4096] q, float[1,32768,1024] k, float[1,32768,1024] v) => (y) {
        y = Attention <q_num_heads = 32, kv_num_heads = 8, is_causal = 1> (q, k, v) }"""
    program = plumb.emit(parse(graph, opset=23), "dispatch", *flags)
    [slots] = re.findall(r"allocate segment 0 slots \[(.*)\]", program)
    assert sum(map(int, slots.split(", "))) < 8 << 20
