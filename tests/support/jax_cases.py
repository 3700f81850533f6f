"""Exports JAX functions as StableHLO, and judges Plumb's results by JAX's own.

A case is a function followed by its arguments. Many cases share one compilation.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np

from helpers import Array, Plumb

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_disable_most_optimizations", True)

Cases = Mapping[str, Sequence[Any]]

FLOATS = ["float32", "float64", "float16", "bfloat16"]
COMPLEX = ["complex64", "complex128"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = FLOATS + COMPLEX + INTEGERS
TOLERANCE = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 2e-5, "complex64": 2e-5}


def types(*usual: str, of: Sequence[str]) -> Sequence[str]:
    """The types that CI has time for, or with PLUMB_EVERY_TYPE set, all of them."""
    return of if os.environ.get("PLUMB_EVERY_TYPE") else usual


def sample(dtype: str, *shape: int, seed: int = 0, scale: float = 3) -> Array:
    """Normal values. Integers are the nearest ones, and unsigned ones their sizes."""
    real, imaginary = np.random.default_rng([seed, *shape]).normal(0, scale, (2, *shape))
    if dtype in COMPLEX:
        return np.asarray(real + 1j * imaginary).astype(dtype)
    if dtype == "bool":
        return np.asarray(real > 0)
    real = real if dtype in FLOATS else np.rint(abs(real) if dtype[0] == "u" else real)
    return np.asarray(real).astype(jnp.dtype(dtype))


def mismatch(got: Array, wanted: Array, floor: float = 1) -> str | None:
    """Values below `floor` in size are allowed the error of one that is that large."""
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype}{got.shape} for {wanted.dtype}{wanted.shape}"
    same = got == wanted
    if wanted.dtype.kind not in "biu":
        tolerance = TOLERANCE.get(wanted.dtype.name, 1e-12)
        floor = max(tolerance * floor, float(jnp.finfo(wanted.dtype).tiny))
        wide = np.result_type(np.float64, wanted.dtype if wanted.dtype.kind == "c" else np.float64)
        with np.errstate(all="ignore"):
            same = np.isclose(got.astype(wide), wanted.astype(wide), tolerance, floor, True)
    wrong = np.flatnonzero(~same)
    return (
        f"at {wrong[:4]}, {got.flat[wrong[:4]]} for {wanted.flat[wrong[:4]]}"
        if wrong.size
        else None
    )


def compile_text(plumb: Plumb, text: str | Path, *flags: str) -> Path:
    return plumb.compile(text, "--cpu=host", *flags)


def assert_runs(plumb: Plumb, module: Path, inputs: Any, expected: Any, floor: float = 1) -> None:
    """The inputs and the expected results are trees of arrays."""
    wanted = jax.tree.leaves_with_path(expected)
    actual = plumb.run(module, jax.tree.leaves(inputs), results=len(wanted))
    found = {
        jax.tree_util.keystr(path): mismatch(got, np.asarray(leaf), floor)
        for got, (path, leaf) in zip(actual, wanted, strict=True)
    }
    assert not any(found.values()), "\n".join(f"{k}: {v}" for k, v in found.items() if v)


def batch(cases: Cases) -> tuple[Any, dict[str, Sequence[Any]]]:
    """One function for all the cases, and its argument."""

    def together(arguments: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
        return {name: cases[name][0](*given) for name, given in arguments.items()}

    return jax.jit(together, keep_unused=True), {name: case[1:] for name, case in cases.items()}


def export(function: Any, *arguments: Any, platform: str = "cpu") -> str:
    return str(jax.export.export(function, platforms=[platform])(*arguments).mlir_module())


def check_cases(plumb: Plumb, cases: Cases, platform: str = "cpu") -> None:
    """For a TPU, JAX writes the operations that on a CPU it leaves to LAPACK."""
    function, arguments = batch(cases)
    module = compile_text(plumb, export(function, arguments, platform=platform))
    assert_runs(plumb, module, arguments, function(arguments))


def run_with_xla(text: str, inputs: Sequence[Array]) -> list[Array]:
    """For operations that no function of JAX's gives."""
    backend = jax.extend.backend.get_backend()
    program = backend.compile_and_load(text, backend.devices()[:1])
    return [np.asarray(result) for result in program.execute([jax.device_put(x) for x in inputs])]
