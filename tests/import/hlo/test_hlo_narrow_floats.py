"""The floats of 8 bits and fewer, against ml_dtypes."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from mlir_text import function

from jax_cases import assert_runs, compile_text, export, sample

FORMATS = "f8E4M3FN f8E4M3FNUZ f8E4M3B11FNUZ f8E4M3 f8E5M2 f8E5M2FNUZ f8E3M4 f8E8M0FNU"
FORMATS += " f6E2M3FN f6E3M2FN f4E2M1FN"


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("name", FORMATS.split())
def test_every_value_and_every_tie(plumb, name):
    bits, dtype = int(name[1]), getattr(ml_dtypes, f"float{name[1]}_{name[2:].lower()}")
    patterns = np.arange(1 << bits, dtype=np.uint8)
    values = patterns.view(dtype).astype(np.float32)
    ordered = np.sort(values[np.isfinite(values)]).astype(float)
    ordered = np.append(ordered, [ordered[-1] * (1 + 2.0**-k) for k in range(1, 6)])
    ties = ((ordered[1:] + ordered[:-1]) / 2).astype(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([values, ties, *near, np.float32([0, -1e-30, 3e38, np.inf, -np.inf])])
    n, m = f"tensor<{patterns.size}x", f"tensor<{x.size}x"
    body = f"""
    %c = stablehlo.constant dense<"0x{patterns.tobytes().hex()}"> : {n}{name}>
    %values = stablehlo.convert %c : ({n}{name}>) -> {n}f32>
    %r = stablehlo.convert %x : ({m}f32>) -> {m}{name}>
    %rounded = stablehlo.convert %r : ({m}{name}>) -> {m}f32>
    %f = arith.bitcast %p : {n}i{bits}> to {n}{name}>
    %read = arith.extf %f : {n}{name}> to {n}f32>
    %written = arith.bitcast %f : {n}{name}> to {n}i{bits}>
    """
    results = f"%values: {n}f32>, %rounded: {m}f32>, %read: {n}f32>, %written: {n}i{bits}>"
    module = compile_text(plumb, function(body, results, f"%x: {m}f32>, %p: {n}i{bits}>"))
    signed = (patterns << 8 - bits).view(np.int8) >> 8 - bits
    constant, rounded, read, written = plumb.run(module, [x, signed], results=4)
    assert_same_floats(constant, values)
    assert_same_floats(read, values)
    with np.errstate(all="ignore"):
        assert_same_floats(rounded, x.astype(dtype).astype(np.float32))
    np.testing.assert_array_equal(written[~np.isnan(values)], signed[~np.isnan(values)])
    assert np.isnan(written[np.isnan(values)].view(dtype).astype(np.float32)).all()


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_each_operation_rounds_its_result(plumb, dtype):
    weights = sample("float32", 6, 5).astype(dtype)

    def model(x, y):
        x, y = x.astype(dtype), y.astype(dtype)
        results = [
            x * y + x,
            jnp.sqrt(abs(x)),
            jnp.where(x < y, x, -y).T,
            jnp.pad(x, 1)[::2],
            x.max(1),
            lax.sort(x),
            lax.iota(dtype, 40),
            lax.bitcast_convert_type(x, jnp.uint8),
            lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.uint8) >> 1, dtype),
            lax.dot(x, weights, preferred_element_type=jnp.float32),
            lax.fori_loop(0, 3, lambda _, total: total + y, x),
        ]
        return [result.astype(jnp.float32) for result in results]

    inputs = [sample("float32", 4, 6), sample("float32", 4, 6, seed=1)]
    # Run one operation at a time, JAX cannot skip a rounding.
    assert_runs(plumb, compile_text(plumb, export(jax.jit(model), *inputs)), inputs, model(*inputs))


@pytest.mark.parametrize(
    ("model", "dtype", "words"),
    [
        (lambda x: x.astype(jnp.float32), jnp.float8_e5m2, ["f8E5M2", "pass it as bf16"]),
        (lambda x: x.astype(jnp.float8_e5m2), jnp.float32, ["f8E5M2", "pass it as bf16"]),
        (
            lambda x: lax.reduce_precision(x.astype(jnp.float8_e5m2), 4, 1).astype(jnp.float32),
            jnp.float32,
            ["reduce_precision", "f8E5M2"],
        ),
    ],
)
def test_refusals_name_their_cause(plumb, model, dtype, words):
    plumb.refuses_model(export(jax.jit(model), np.ones(3, dtype)), *words)
