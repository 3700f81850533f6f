"""StableHLO and CHLO as JAX writes them, against JAX."""

import itertools
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_cases import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    NUMBERS,
    assert_runs,
    batch,
    check_cases,
    compile_text,
    export,
    sample,
    types,
)

ANY = [*NUMBERS, "bool"]
INEXACT = ["float32", "float64", *COMPLEX]
ANALYTIC = "exp expm1 log log1p sqrt rsqrt logistic sin cos tan tanh sinh cosh"
INVERSES = "asin acos atan asinh acosh atanh"
SPECIAL = "erf erfc erf_inv lgamma digamma bessel_i1e cbrt"


def check_accuracy(plumb, cases, dtype, floor):
    """The operations of CHLO as they are, against their values in double precision."""
    function, arguments = batch(cases)
    module = compile_text(plumb, function.lower(arguments).as_text())
    wide = "complex128" if dtype in COMPLEX else "float64"
    exact = function(jax.tree.map(lambda x: x.astype(wide), arguments))
    assert_runs(plumb, module, arguments, jax.tree.map(lambda x: x.astype(dtype), exact), floor)


@pytest.mark.parametrize("dtype", types("float32", of=FLOATS))
def test_real_functions(plumb, dtype):
    edges = [0, 1, 2, -1, -2, 0.5, 1e-3, 0.999, 8, 9.5, 26, 100, -7.25, np.inf, -np.inf, np.nan]
    x = np.concatenate([sample("float64", 200, scale=s) for s in (0.5, 4)] + [edges])
    x = x.astype(jnp.dtype(dtype))
    cases = {n: (getattr(lax, n), x) for n in f"{ANALYTIC} {INVERSES} {SPECIAL}".split()}
    cases["digamma"] = lax.digamma, np.where(x < 0, -x, x)
    cases["reflected digamma"] = lax.digamma, -np.arange(0.25, 9, 0.125).astype(x.dtype)[::4]
    cases["lgamma"] = lax.lgamma, np.where(x < 0, np.floor(x) + x.dtype.type(0.125), x)
    cases["atan2"] = lax.atan2, x, x[::-1]
    cases["pow"] = lax.pow, x, np.clip(x[::-1], -3, 3).astype(x.dtype)
    q = abs(x[:400]) + x.dtype.type(0.25)
    cases["zeta"] = lax.zeta, q[::-1] + x.dtype.type(0.5), q
    cases["polygamma"] = lax.polygamma, (np.arange(400) % 4).astype(x.dtype), q
    check_accuracy(plumb, cases, dtype, floor=0.05)


@pytest.mark.parametrize("dtype", types("complex64", of=COMPLEX))
def test_complex_functions(plumb, dtype):
    cuts = [complex(x, zero) for x in (-3, -0.5, 0.5, 3) for zero in (1e-20, -1e-20)]
    z = np.concatenate([sample(dtype, 50, scale=s) for s in (1e-3, 1, 8)] + [cuts]).astype(dtype)
    cases = {n: (getattr(lax, n), z) for n in f"{ANALYTIC} {INVERSES} sign conj square".split()}
    w = sample(dtype, len(z), scale=1)
    cases |= {n: (getattr(lax, n), z, w) for n in ["mul", "div", "pow", "atan2"]}
    cases["abs"] = lambda z: lax.complex(abs(z), z.imag), z * 1e25
    check_accuracy(plumb, cases, dtype, floor=0.02)


@pytest.mark.parametrize("dtype", types("float32", "bfloat16", of=FLOATS))
def test_exact_functions_of_floats(plumb, dtype):
    edges = [0, -0.0, 0.5, -0.5, 1.5, 2.5, 0.49999997, 3e4, 1e-4, np.inf, -np.inf, np.nan]
    x = np.concatenate([sample("float64", 20), edges]).astype(jnp.dtype(dtype))
    bits = partial(lax.bitcast_convert_type, new_dtype=f"uint{8 * x.itemsize}")

    def exactly(function):
        return lambda *x: bits(jnp.nan_to_num(function(*x), nan=7, posinf=np.inf, neginf=-np.inf))

    unary = [lax.floor, lax.ceil, lax.sign, lax.abs, lax.neg, lax.round, jnp.rint]
    unary += [
        partial(lax.reduce_precision, exponent_bits=e, mantissa_bits=m)
        for e, m in [(5, 2), (3, 9), (8, 0)]
    ]
    cases = {f"unary {i}": (exactly(f), x) for i, f in enumerate(unary)}
    cases["nextafter"] = exactly(lax.nextafter), x[:, None], x[None, 18:]
    cases["is_finite"] = lax.is_finite, x
    cases["bytes"] = partial(lax.bitcast_convert_type, new_dtype="int8"), x[:-1]
    cases["from bytes"] = (
        lambda y: bits(lax.bitcast_convert_type(y, dtype)),
        sample("uint8", 3, x.itemsize),
    )
    cases["convert"] = lambda x: [x.astype(t) for t in ("int8", "uint32", "bool", "complex64")], x
    check_cases(plumb, cases)


@pytest.mark.parametrize("dtype", types("int8", "uint64", of=INTEGERS))
def test_functions_of_integers(plumb, dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, 12, dtype)
    x = np.concatenate(
        [x, np.array([0, 1, 2, 7, limits.min, limits.max], dtype), ~np.zeros(1, dtype)]
    )
    binary = "add sub mul div rem min max lt le gt ge eq ne bitwise_and bitwise_or bitwise_xor"
    binary += " shift_left shift_right_arithmetic shift_right_logical"

    def all_of(names, *x):
        return jnp.stack([getattr(lax, name)(*x).astype(dtype) for name in names.split()])

    cases = {
        "binary": (partial(all_of, binary), *np.meshgrid(x, x)),
        "unary": (partial(all_of, "neg sign bitwise_not population_count clz"), x),
        "clamp": (lax.clamp, x[13], x, x[15]),
    }
    check_cases(plumb, cases)


@pytest.mark.parametrize("dtype", types("complex64", of=ANY))
def test_moving_elements(plumb, dtype):
    x, value = sample(dtype, 4, 5, 6), sample(dtype)
    starts = np.array([[-3, 1], [2, 9], [1, 2], [0, 0]], np.int32)
    numbers = lax.GatherDimensionNumbers
    clip = partial(lax.gather, mode="promise_in_bounds")
    cases = {
        "views": (lambda x: x.transpose(2, 0, 1)[::-2, 1:, ::3].reshape(2, -1), x),
        "broadcast": (lambda x: lax.broadcast_in_dim(x[:, :1], (4, 2, 3, 6), (0, 2, 3)), x),
        "pad": (lambda x, v: lax.pad(x, v, [(1, -1, 0), (-2, 3, 2), (0, 0, 1)]), x, value),
        "concatenate": (lambda x: jnp.concatenate([x, x[:, :0], x[:, 2:]], 1), x),
        "slice": (
            lambda x, i: lax.dynamic_slice(x, (i[0], np.int32(1), i[1]), (2, 3, 4)),
            x,
            starts[1],
        ),
        "update": (
            lambda x, i: lax.dynamic_update_slice(x, x[2:, 1:, 3:], (i[0], np.int32(0), i[1])),
            x,
            starts[1],
        ),
        "windows": (lambda x, i: clip(x, i, numbers((0, 2), (0,), (2, 0)), (1, 4, 3)), x, starts),
        "batched": (
            lambda x, i: clip(x, i, numbers((1,), (1,), (1, 2), (0,), (0,)), (1, 1, 2)),
            x,
            starts,
        ),
        "unsigned": (
            lambda x, i: clip(x, i, numbers((1, 2), (0,), (0,)), (1, 5, 6)),
            x,
            starts[:, :1].astype("u8"),
        ),
        "sort": (lambda x: lax.sort((x, x[::-1]), 1), x),
    }
    check_cases(plumb, cases)


@pytest.mark.parametrize("dtype", types("float32", "complex64", of=NUMBERS))
def test_scatter(plumb, dtype):
    x, y = sample(dtype, 5, 4), sample(dtype, 6, 4, scale=1.5)
    rows = np.array([1, 7, 1, -9, 3, 1], np.int32)
    cases = {
        name: (lambda x, i, y, name=name: getattr(x.at[i], name)(y), x, rows, y)
        for name in ["add", "subtract", "multiply", "min", "max"]
    }
    cases["set"] = (
        lambda x, i, y: x.at[:, i].set(y.T[:1], unique_indices=True),
        x,
        rows[[0, 1, 4]],
        y[:3],
    )
    cases["batched"] = (
        jax.vmap(lambda x, i, y: x.at[i].add(y), (1, 0, 1)),
        x,
        np.tile(rows, (4, 1)),
        y,
    )
    cases["any body"] = lambda x, i: x.at[i].apply(lambda old: old + old), x, rows
    check_cases(plumb, cases)


def compose(first, second):
    """Of affine maps, which is associative but depends on the order."""
    return first[0] * second[0], first[1] * second[0] + second[1]


@pytest.mark.parametrize("dtype", types("float32", of=FLOATS + INTEGERS))
def test_reductions(plumb, dtype):
    x, one = sample(dtype, 3, 70, 5), jnp.dtype(dtype).type(1)
    if dtype in FLOATS:
        x[1, 9, 2] = x[1, 30, 2] = np.nan
    factors = 2 * sample("int32", 2, 77) + 1
    cases = {
        "max": (lambda x: lax.reduce(x, 2 * one, lax.max, (0, 2)), x),
        "sum": (lambda x: lax.reduce(x[:, :4], 0 * one, lax.add, (1,)), x),
        "nothing": (lambda x: x[:, :0].prod(1), x),
        "argmax": (lambda x: (x.argmax(1), x.argmin(1)), x),
        "both": (
            lambda x: lax.reduce(
                (x, x), (one, one), lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])), (1,)
            ),
            x,
        ),
        "any body": (
            lambda x: lax.reduce(x, 0 * one, lambda a, b: lax.max(abs(a), abs(b)), (0, 1)),
            x,
        ),
        "in order": (
            lambda a: lax.reduce((a, a[::-1]), (np.int32(1), np.int32(0)), compose, (1,)),
            factors,
        ),
        "truth": (lambda x: ((x > 1).any(0), (x > 1).all(2)), x),
        "top_k": (partial(lax.top_k, k=3), x),
        "approximate": (partial(lax.approx_max_k, k=2), sample("float32", 2, 9)),
        "two keys": (lambda x: lax.sort((x > 0, x // 2, x), 1, num_keys=2), x[::2]),
    }
    check_cases(plumb, cases)


@pytest.mark.parametrize("dtype", types("float32", of=[*FLOATS, "int8", "uint32"]))
def test_windows(plumb, dtype):
    x, zero = sample(dtype, 2, 7, 6, 3, scale=1), jnp.dtype(dtype).type(0)
    window = partial(lax.reduce_window, window_dimensions=(1, 3, 2, 1), window_strides=(1, 2, 1, 1))
    padding = [(0, 0), (2, 1), (-1, 1), (0, 0)]

    def largest(a, b):
        return jax.tree.map(partial(lax.select, a[0] >= b[0]), a, b)

    cases = {
        "dilated": (
            lambda x: window(
                x,
                zero,
                lax.add,
                padding=padding,
                base_dilation=(1, 2, 1, 1),
                window_dilation=(1, 1, 2, 1),
            ),
            x,
        ),
        "channels first": (
            lambda x: lax.reduce_window(x, zero, lax.max, (1, 1, 2, 2), (1, 1, 2, 1), "SAME"),
            x,
        ),
        "too long": (
            lambda x: lax.reduce_window(x, zero, lax.add, (1, 9, 1, 1), (1,) * 4, "VALID"),
            x,
        ),
        "two inputs": (lambda x: window((x, x + x), (zero, zero), largest, padding="SAME"), x),
        "running": (lambda x: (lax.cumsum(x, 1), lax.cummax(x, 2, reverse=True)), x),
    }
    if dtype in FLOATS:
        cases["any running body"] = partial(lax.cumlogsumexp, axis=1), x
        cases["select and scatter"] = (
            jax.grad(lambda x: (window(x, -np.inf, lax.max, padding="SAME") ** 2).sum()),
            x.round(),
        )
    check_cases(plumb, cases)


@pytest.mark.parametrize("dtype", types("float32", of=[*INEXACT, "int32", "uint8"]))
def test_dots(plumb, dtype):
    def conv(shape, kernel, strides, padding, **options):
        function = partial(
            lax.conv_general_dilated, window_strides=strides, padding=padding, **options
        )
        return function, sample(dtype, *shape, scale=1), sample(dtype, *kernel, scale=1)

    x, y = sample(dtype, 2, 3, 4, 5, scale=1), sample(dtype, 5, 3, 6, 2, scale=1)
    codes, truths = sample("int8", 3, 9, scale=40), sample("bool", 4, 2)
    cases = {
        "batched": (partial(jnp.einsum, "abcd,dbea->bace"), x, y),
        "two depths": (partial(jnp.tensordot, axes=((3, 1), (0, 1))), x, y),
        "outer": (
            partial(lax.dot_general, dimension_numbers=(((), ()), ((1,), (1,)))),
            x[0].transpose(1, 0, 2),
            y[:, :, 0],
        ),
        "vectors": (jnp.dot, x[0, 0, 0], y[:, 0, 0, 0]),
        "widening": (lambda a: lax.dot(a, a.T, preferred_element_type=np.int32), codes),
        "truths": (lambda a: lax.dot(a, a.T), truths),
        "grouped": conv(
            (2, 4, 7, 6),
            (6, 2, 3, 2),
            (2, 1),
            [(-1, 2), (1, -1)],
            rhs_dilation=(1, 2),
            feature_group_count=2,
        ),
        "transposed": conv(
            (1, 4, 3, 2),
            (3, 2, 2, 5),
            (1, 1),
            [(2, -1), (0, 3)],
            lhs_dilation=(2, 3),
            dimension_numbers=("NHWC", "HWIO", "CWNH"),
        ),
        "dilated and strided": conv((1, 2, 5), (3, 2, 2), (3,), [(1, 1)], lhs_dilation=(2,)),
        "grouped batch": conv((6, 2, 5), (9, 2, 3), (1,), "VALID", batch_group_count=3),
        "no spatial axis": conv((3, 4), (2, 4), (), "VALID"),
    }
    check_cases(plumb, cases)


def test_attention_is_one_kernel_and_weights_are_packed_once_whichever_side_they_are_on(plumb):
    weights = sample("float32", 16, 3, 2, 16, scale=0.2)

    @jax.jit
    def layer(x):
        return jax.nn.dot_product_attention(
            *jnp.einsum("btd,dchk->cbthk", x, weights), is_causal=True
        )

    x, module = sample("float32", 2, 16, 16, scale=1), plumb.new_path(".plumb")
    report = plumb.succeed(
        "compile", plumb.save(export(layer, x)), "--cpu=host", "--report", "-o", module
    )
    kernels = re.findall(r"\d ([a-z_]+)_\d+ +->", report)
    assert (kernels[0], kernels.count("contract"), kernels.count("staged_attention")) == (
        "contract",
        1,
        1,
    )
    assert_runs(plumb, module, [x], layer(x))


def test_ragged_dots_and_their_gradients(plumb):
    def both(x, w, sizes):
        y, pull_back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
        return y, pull_back(y)

    inputs = sample("float32", 6, 4, scale=1), sample("float32", 3, 4, 2), np.int32([2, 0, 3])
    text = jax.jit(both).trace(*inputs).lower(lowering_platforms=("tpu",)).as_text()
    assert text.count('"chlo.ragged_dot"(') == 3
    assert_runs(plumb, compile_text(plumb, text), inputs, both(*inputs))


@pytest.mark.parametrize("dtype", types("complex64", of=COMPLEX))
def test_fourier_transforms(plumb, dtype):
    z = sample(dtype, 2, 3, 5, scale=1)
    cases = {
        "fft": (jnp.fft.fftn, z),
        "ifft": (jnp.fft.ifft, z),
        "rfft": (jnp.fft.rfft2, z.real),
        "even irfft": (jnp.fft.irfft2, z),
        "odd irfft": (partial(jnp.fft.irfft, n=9), z),
    }
    check_cases(plumb, cases)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
@pytest.mark.parametrize("dtype", types("complex64", of=INEXACT))
def test_linear_algebra(plumb, dtype, platform):
    a, y = sample(dtype, 2, 4, 4, scale=0.5) + 3 * np.eye(4, dtype=dtype), sample(dtype, 2, 4, 3)
    cases = {"cholesky": (jnp.linalg.cholesky, a @ a.conj().mT)}
    forms = list(itertools.product([False, True], repeat=5))
    for form in forms[:: len(types(*range(11), of=[0]))]:
        names = ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"]
        solve = partial(lax.linalg.triangular_solve, **dict(zip(names, form, strict=True)))
        cases[str(form)] = solve, a, y if form[0] else y.mT
    if platform == "cpu":
        cases["lu"] = lax.linalg.lu, y
        cases["indefinite"] = jnp.linalg.cholesky, -a
    check_cases(plumb, cases, platform)


@pytest.mark.parametrize("dtype", types("float64", of=["float64", "complex128"]))
def test_large_matrices_go_by_panels(plumb, dtype):
    a, y = sample(dtype, 2, 101, 101, scale=0.02) + np.eye(101), sample(dtype, 2, 101, 5)
    solve = partial(lax.linalg.triangular_solve, left_side=True)
    cases = {
        "cholesky": (jnp.linalg.cholesky, a @ a.conj().mT),
        "lower": (partial(solve, lower=True), a, y),
        "upper": (partial(solve, unit_diagonal=True), a, y),
        "wide lu": (lax.linalg.lu, y.mT),
        "square lu": (lax.linalg.lu, a[0, ::-1]),
    }
    check_cases(plumb, cases)


def test_slices_of_a_sort(plumb):
    x = sample("int32", 3, 70).astype(np.float32)  # With many ties.
    x[0, 5] = np.nan
    cases = {
        "first": (lambda x: jnp.argsort(x)[:, :4], x),
        "last": (lambda x: jnp.argsort(x)[:, -4:], x),
        "reversed": (lambda x: jnp.argsort(x[0])[::-1][:5], x),
        "values": (lambda x: jnp.sort(x, descending=True)[1:, 2:9:3], x),
        "of columns": (lambda x: jnp.argsort(x, axis=0)[-2:], x.T),
        "two keys": (lambda x: jnp.lexsort(x)[:6], x),
    }
    check_cases(plumb, cases)


@pytest.mark.parametrize("dtype", types("uint32", of=["uint8", "uint16", "uint32", "uint64"]))
def test_random_bits_are_those_of_xla(plumb, dtype):
    state = np.array([1, 2**32 - 1, 2**32 - 2, 2**32 - 1], np.uint32)
    cases = {
        f"{algorithm.name} {shape}": (
            partial(lax.rng_bit_generator, shape=shape, dtype=dtype, algorithm=algorithm),
            state,
        )
        for algorithm in lax.RandomAlgorithm
        for shape in types((3, 5), of=[(), (3, 5), (3, 4, 2)])
    }
    check_cases(plumb, cases)


def test_control_flow(plumb):
    x, w = sample("float32", 5, 4, scale=1), sample("float32", 4, 4, scale=0.5)
    branches = [jnp.sin, lambda x: x * 1j.imag + 1, jnp.negative]

    def collatz(n):
        def step(state):
            return lax.cond(
                state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]
            ), state[1] * 1j

        return lax.while_loop(lambda state: state[0] != 1, step, (n, np.complex64(1)))

    def hash_step(i, total):
        return total ^ (i * np.int32(1103515245) + 12345)

    cases = {
        "scan": (
            lambda x, w: lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h), x[0], x, reverse=True),
            x,
            w,
        ),
        "while": (collatz, np.int32(27)),
        "never": (collatz, np.int32(1)),
        "counter wraps": (
            lambda s: lax.fori_loop(np.int32(2), np.int32(9), hash_step, s),
            np.int32(1),
        ),
        "data decides": (
            lambda n, x: lax.fori_loop(1, n, lambda i, x: x.at[i].add(x[i - 1]), x),
            np.int32(4),
            x,
        ),
        "case": (
            lambda i, x: lax.map(lambda i: lax.switch(i, branches, x), i),
            np.arange(-1, 4),
            x,
        ),
        "barrier": (lax.optimization_barrier, (x, w)),
    }
    check_cases(plumb, cases)


def test_a_loop_updates_in_place_only_what_it_has_done_reading(plumb):
    def filling(i, x):
        return x.at[i].set(x[i - 1] * 2).at[0].add(1)

    def reading_later(i, state):
        old, total = state
        return old.at[i].add(total), total + old.sum(0)

    def swapping(i, state):
        return state[1], state[0].at[i].set(state[1][0])

    x = sample("float32", 5, 4)
    loop = partial(lax.fori_loop, 1, 4)
    cases = {
        "filling": (partial(loop, filling), x),
        "reading later": (partial(loop, reading_later), (x, x[0])),
        "swapping": (partial(loop, swapping), (x, -x)),
    }
    check_cases(plumb, cases)
    source = plumb.save(export(jax.jit(cases["filling"][0]), x))
    report = plumb.succeed("compile", source, "--report", "--emit=dispatch", "-o", "program.txt")
    assert len(re.findall(r"map_\d+ +-> f32 \[5, 4\]", report)) == 2  # Into the loop, and out.


def test_shapes_are_symbolic_under_their_own_names(plumb):
    table, kernel = sample("float32", 9, 4), sample("float32", 2, 4, 3, scale=0.3)

    @jax.jit
    def model(ids, x):
        h = jnp.take(table, ids, axis=0) + x
        n = h.shape[1]
        return {
            "attention": jax.nn.softmax(h @ h.mT / 16 + jnp.tril(jnp.ones((n, n), h.dtype))) @ h,
            "running": lax.cumsum(h, 1),
            "conv": lax.conv_general_dilated(h.mT, kernel, (2,), "SAME"),
            "pad": lax.pad(h[:, 1::2], 0 * h[0, 0, 0], [(0, 0, 0), (n, 1, 1), (0, 0, 0)]),
            "top_k": lax.top_k(h[..., 0], n - 1),
            "gather": h[:, :, ids[0] % 4],
            "scan": lax.scan(lambda total, row: (total + row, total), h[0] * 0, h),
            "merged": h.reshape(-1, 2).argmax(0),
            "bits": lax.rng_bit_generator(np.arange(4, dtype=np.uint32), (n, 3))[1],
        }

    shapes = jax.export.symbolic_shape("b, n, 4", constraints=["n >= 2"])
    text = export(
        model, jax.ShapeDtypeStruct(shapes[:2], np.int32), jax.ShapeDtypeStruct(shapes, np.float32)
    )
    module = compile_text(plumb, text)
    for shape in [(1, 2), (3, 7)]:
        inputs = sample("uint8", *shape).astype(np.int32) % 9, sample("float32", *shape, 4)
        assert_runs(plumb, module, inputs, model(*inputs), floor=10)
    plumb.refuses_inputs(module, [inputs[0][:, :1], inputs[1][:, :1]], "n >= 2")
    plumb.refuses_inputs(module, [inputs[0], inputs[1][:2]], "b is 2")


def test_a_sharding_on_one_device_changes_nothing(plumb):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("x",))
    sharding = jax.NamedSharding(mesh, jax.P("x"))
    check_cases(
        plumb,
        {"sharded": (lambda x: lax.with_sharding_constraint(x, sharding) + 1, sample("int8", 4))},
    )
