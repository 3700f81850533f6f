"""Winograd's fast inner product keeps the rule of own_terms.py, and its rows stay independent.

--tile-class gives the algorithm to any processor, so these tests do not need a Zen.
"""

import functools
import json
import platform

import numpy as np
import pytest

from helpers import assert_close, onnx_reference, parse, random_floats
from own_terms import assert_follows_own_terms, conv, hard_inputs

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")

FAST = ["--cpu=host", "--tile-class=avx512"]
PLAIN = [*FAST, "--disable-pass=fast-inner-product"]


def matmuls(*weights):
    k = len(weights[0])
    results = ", ".join(f"float[n,m,?] y{i}" for i in range(len(weights)))
    lines = "\n".join(
        f"v{i} = Cast <to = 1> (w{i}) y{i} = MatMul (x, v{i})" for i in range(len(weights))
    )
    graph = f"g (float[n,m,{k}] x) => ({results}) {{ {lines} }}"
    return parse(graph, {f"w{i}": w for i, w in enumerate(weights)})


def hard_rows(k, rows=13):
    samples = hard_inputs(k, rows)
    rng = np.random.default_rng(k)
    for count in (8, 31, 33, 40):  # On either side of the guard, in one block.
        positions = np.arange(k)[:, None] - rng.integers(60, size=rows)
        samples[f"{count} equal neighbours"] = positions // count == 0
    samples["an outlier in every block"] = (
        random_floats(k, rows) + 30 * (np.arange(k) % 64 == 0)[:, None]
    )
    for size in (10, 20, 25):  # Their product is a large correction.
        is_pair = np.arange(k)[:, None] // 2 == 93
        samples[f"a pair of {size}"] = np.where(is_pair, 2 * size, random_floats(k, rows))
    samples["constant"] = np.ones((k, rows))
    return list(samples), np.stack([x.T for x in samples.values()]).astype(np.float32, order="C")


@pytest.mark.parametrize(
    ("k", "n", "dtype"), [(768, 192, np.float32), (431, 203, np.float16), (512, 1050, np.float32)]
)
def test_hard_inputs(plumb, k, n, dtype):
    w = (random_floats(k, n) / 16).astype(dtype)
    names, x = hard_rows(k)
    module = plumb.compile(matmuls(w), *FAST)
    (y,), (shared,) = (plumb.run(module, [x], f"--threads={count}") for count in (1, 3))
    assert_follows_own_terms(y, np.matmul, x, w, names)
    assert y.tobytes() == shared.tobytes()


def unusual_weights(k, n):
    rng = np.random.default_rng(0)
    dense, rows, columns = rng.standard_normal((k, n)) / 16, *np.indices((k, n))
    return {
        "a sparse column": dense * ((columns != 5) | (rng.random((k, n)) < 0.1)),
        "a band of zeros": dense * ((columns != 5) | (rows // 30 != 1)),
        "a narrow band of zeros": dense * (rows // 5 != columns % 50),
        "a weak band": dense * np.where((columns == 40) & (rows < 100), 1e-4, 1),
        "columns and rows of zeros": dense * (columns % 9 > 0) * (rows % 3 > 0),
        "positive": abs(dense),
        "heavy tails": dense * np.exp(rng.standard_normal((k, n)) / 2),
        "an outlier in each column": np.where(rows == columns, 1.1, dense),
        "an outlier": np.where((rows == 7) & (columns == 9), 1e4, dense),
        "rows orders apart": dense * 10 ** rng.uniform(-20, 0, (k, 1)),
        "columns orders apart": dense * 10 ** rng.uniform(-24, 3, n),
        "a subnormal row": dense * np.where(rows == 3, 1e-40, 1),
        "a subnormal column": dense * np.where(columns == 3, 1e-40, 1),
        "tiny": dense * 1e-27,
        "huge": dense * 1e30,
        "one infinite": np.where(rows + columns == 0, np.inf, dense),
    }


def test_unusual_weights(plumb):
    kinds = {kind: w.astype(np.float32) for kind, w in unusual_weights(256, 192).items()}
    model = matmuls(*kinds.values())
    launches = plumb.emit(model, "dispatch", *FAST).count('launch "balance')
    assert launches == len(kinds) - 2  # The huge weights are whole numbers.
    names, x = hard_rows(256, 5)
    for (kind, w), y in zip(kinds.items(), plumb.evaluate(model, [x], *FAST), strict=True):
        assert_follows_own_terms(y, np.matmul, x, w, [f"{kind}, {name}" for name in names])


def test_rows_that_meet_only_a_band_of_weak_weights(plumb):
    """Eight columns have such a band, on either side of what their test allows."""
    w, rng = random_floats(256, 768), np.random.default_rng(0)
    for i, (zeros, size) in enumerate([(9, 0.02), (0, 0.02), (12, 0.05), (5, 0.04)] * 2):
        w[100:134, 32 * i] = np.where(np.arange(34) < zeros, 0, size * rng.choice([-1, 1], 34))
    x = np.zeros((1, 300, 256), np.float32)
    x[..., 100:134] = rng.uniform(0.9, 1.1, (300, 34))
    model = matmuls(w)
    assert "balance_blocks" in plumb.emit(model, "dispatch", *FAST)
    assert_follows_own_terms(plumb.evaluate(model, [x], *FAST)[0], np.matmul, x, w, ["the band"])


def test_ordinary_rows_are_fast_and_as_accurate_as_a_naive_sum(plumb):
    """The fast kernel rounds differently, so its rows can be told from the plain kernel's."""
    scales = np.logspace(-4, 4, 192, dtype=np.float32)
    w = random_floats(192, 192) / scales[:, None]
    x = np.maximum(random_floats(2, 50, 192, seed=1), 0) * scales
    x[1, ::2, 5:] = 0
    (fast,), (plain,) = (plumb.evaluate(matmuls(w), [x], *flags) for flags in (FAST, PLAIN))
    assert ((fast == plain).all(-1) == (x[..., 5:] == 0).all(-1)).all()
    exact, naive = x[0].astype(float) @ w, np.cumsum(x[0, :, :, None] * w, axis=1)[:, -1]
    assert np.std(fast[0] - exact) < 2 * np.std(naive - exact)


def test_a_row_does_not_depend_on_the_others(plumb):
    module = plumb.compile(matmuls(random_floats(400, 208)), *FAST)
    x = random_floats(1, 300, 400, seed=1)
    x[0, ::7, 9:] = 0
    spoilt, rng = x.copy(), np.random.default_rng(0)
    kept = rng.random(300) < 0.6
    spoilt[0, ~kept, rng.integers(400, size=(~kept).sum())] = np.nan
    (y,), (z,), (fewer,) = (plumb.run(module, [rows]) for rows in (x, spoilt, x[:, kept]))
    assert y[:, kept].tobytes() == z[:, kept].tobytes() == fewer.tobytes()


def test_whole_numbers_are_summed_exactly(plumb):
    """One such column among others is enough."""
    w = random_floats(256, 192)
    w[:, 5] = np.sign(w[:, 5]) * np.ceil(abs(w[:, 5]) * 40)
    x = np.rint(random_floats(1, 50, 256) * 500)
    (y,) = plumb.evaluate(matmuls(w), [x], *FAST)
    np.testing.assert_array_equal(y[..., 5], x.astype(float) @ w[:, 5].astype(float))


def test_a_strided_convolution(plumb):
    """K has three axes, and the result is stored transposed."""
    w = random_floats(192, 200, 3, 3) / 32
    graph = """g (float[n,200,9,11] x) => (float[n,192,5,6] y) {
        y = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w) }"""
    model, samples = parse(graph, {"w": w}), hard_inputs(200, 9, 11)
    assert "balance_blocks" in plumb.emit(model, "dispatch", *FAST)
    x = np.stack(list(samples.values()))
    (y,) = plumb.evaluate(model, [x], *FAST)
    assert_follows_own_terms(y, functools.partial(conv, pad=1, stride=2), x, w, list(samples))


def test_only_zen_takes_it_from_a_portable_module(plumb):
    graph = """g (float[n,256] x) => (float[n,256] y) {
        product = MatMul (x, w)
        sum = Add (product, x)
        y = Relu (sum) }"""
    model = parse(graph, {"w": random_floats(256, 256) / 16})
    module = plumb.compile(model)
    variants = json.loads(plumb.succeed("dump-module", module, "--json"))["variants"]
    names = ["x86-64-v4+zen", "x86-64-v4", "x86-64-v3", "x86-64-v2"]
    assert [variant["name"] for variant in variants] == names
    assert ["sse4a" in variant["features"] for variant in variants] == [True] + [False] * 3
    alone = plumb.compile(model, "--disable-pass=fast-inner-product")
    assert module.stat().st_size < 1.05 * alone.stat().st_size
    forced = plumb.compile(model, *FAST)
    for rows in (0, 39, 40):
        x = random_floats(rows, 256)
        for each in (module, forced):
            assert_close(plumb.run(each, [x]), onnx_reference(model, [x]))
