"""Times Plumb against XLA's CPU back end on small JAX programs, on one core.

The rows are those of sweep.py. Plumb gets the StableHLO that JAX lowers for a CPU. The exit status
is 0 only if every program compiles, agrees, and has a speed of at least 0.5.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from sweep import Timing, least_ms, run_sweep, time_plumb

FLOOR = 0.5
random = np.random.default_rng(0)

# A function, and then its arguments.
Program = Sequence[Any]


def noise(*shape: int, size: float = 1.0) -> np.ndarray:
    return (random.standard_normal(shape) * size).astype(np.float32)


def definite(*shape: int) -> np.ndarray:
    """The last size is the order of the matrices."""
    n = shape[-1]
    a = noise(*shape, n)
    return np.asarray(a @ a.mT / n + np.eye(n), np.float32)


def descend(loss: Callable[..., jax.Array]) -> Callable[..., list[jax.Array]]:
    """One step of gradient descent."""
    return lambda x, *weights: [
        w - 0.1 * g for w, g in zip(weights, jax.grad(loss)(weights, x), strict=True)
    ]


def mlp_loss(w: Sequence[jax.Array], x: jax.Array) -> jax.Array:
    return -jax.nn.log_softmax(jax.nn.relu(jax.nn.relu(x @ w[0]) @ w[1]) @ w[2])[:, 0].mean()


def cnn_loss(w: Sequence[jax.Array], x: jax.Array) -> jax.Array:
    layouts, window = ("NHWC", "HWIO", "NHWC"), (1, 2, 2, 1)
    for kernel in w:
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layouts)
        x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, window, window, "VALID")
    return (x**2).mean()


def rnn(x: jax.Array, w: jax.Array) -> jax.Array:
    return lax.scan(lambda h, row: (jnp.tanh(h @ w + row),) * 2, x[0], x)[1]


def linear_recurrence(gates: jax.Array, x: jax.Array) -> Any:
    return lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (gates, x))[1]


def pendulum(state: jax.Array) -> jax.Array:
    def step(s: jax.Array) -> jax.Array:
        return s + 0.001 * jnp.stack([s[1], -jnp.sin(s[0])])

    return lax.while_loop(lambda s: s[0] < 10000, lambda s: (s[0] + 1, step(s[1])), (0, state))[1]


def long_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    n = x.shape[-1]
    return jnp.fft.irfft(jnp.fft.rfft(x, 2 * n) * jnp.fft.rfft(kernel, 2 * n))[..., :n]


PROGRAMS: dict[str, Program] = {
    "sort": (jnp.sort, noise(100000)),
    "argsort-rows": (jnp.argsort, noise(128, 1024)),
    "median-of-9": (lambda x: jnp.sort(x)[:, 4], noise(50000, 9)),
    "top-k": (lambda x: lax.top_k(x, 40)[0], noise(4, 50257)),
    "last-of-argsort": (lambda x: jnp.argsort(x)[:, -10:], noise(16, 8192)),
    "scan-rnn": (rnn, noise(500, 8, 128), noise(128, 128, size=0.05)),
    "associative-scan": (linear_recurrence, noise(2048, 256, size=0.5), noise(2048, 256)),
    "cumsum-first": (lambda x: jnp.cumsum(x, 0), noise(2048, 512)),
    "integral-image": (lambda x: x.cumsum(1).cumsum(2), noise(2, 240, 320, 3)),
    "while-pendulum": (pendulum, noise(2)),
    "fft-2d": (lambda x: jnp.abs(jnp.fft.fft2(x)), noise(512, 512)),
    "fft-3d": (lambda x: jnp.abs(jnp.fft.rfftn(x, axes=(1, 2, 3))), noise(4, 48, 48, 48)),
    "fft-convolution": (long_convolution, noise(64, 4096), noise(64, 4096)),
    "rfft-prime": (lambda x: jnp.abs(jnp.fft.rfft(x)), noise(4, 4099)),
    "cholesky": (jnp.linalg.cholesky, definite(512)),
    "cholesky-batch": (jnp.linalg.cholesky, definite(256, 16)),
    "triangular-solve": (jax.scipy.linalg.solve_triangular, definite(384), noise(384, 128)),
    "solve": (jnp.linalg.solve, definite(256), noise(256, 16)),
    "scatter-add": (
        lambda x, i: jax.ops.segment_sum(x, i, 10000),
        noise(50000, 64),
        random.integers(0, 10000, 50000, np.int32),
    ),
    "histogram": (lambda i: jnp.bincount(i, length=256), random.integers(0, 256, 500000, np.int32)),
    "random-normal": (
        lambda seed: jax.random.normal(jax.random.key(seed), (512, 1024)),
        np.int32(1),
    ),
    "gradient-mlp": (
        descend(mlp_loss),
        noise(128, 784),
        noise(784, 512, size=0.03),
        noise(512, 512, size=0.04),
        noise(512, 10, size=0.04),
    ),
    "gradient-cnn": (
        descend(cnn_loss),
        noise(16, 32, 32, 3),
        noise(3, 3, 3, 32, size=0.2),
        noise(3, 3, 32, 64, size=0.06),
    ),
}


def measure(program: Program, folder: Path, flags: argparse.Namespace) -> Timing:
    function, *arguments = program
    jitted, placed = jax.jit(function), jax.device_put(arguments)
    expected = [np.asarray(x) for x in jax.tree.leaves(jitted(*placed))]
    theirs = least_ms(lambda: jax.block_until_ready(jitted(*placed)), flags.seconds)
    (folder / "model.mlir").write_text(jitted.lower(*arguments).as_text())
    return time_plumb(folder / "model.mlir", arguments, expected, theirs, flags)


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # XLA sizes its pools by this.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    sys.exit(run_sweep(__doc__, "XLA", PROGRAMS, measure, FLOOR))
