"""The default tolerance follows a small result: garbage fails, and right values pass."""

import ml_dtypes
import numpy as np
import pytest
from diagnosis import BENIGN, diagnose, named

from helpers import onnx_runtime, random_floats

TYPES = {
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
LOGITS = random_floats(1, 50_000) / 4


def softmax(x):
    powers = np.exp(x.astype(float))
    return (powers / powers.sum()).astype(x.dtype)


def shuffled(x):
    return np.random.default_rng(0).permutation(x.ravel()).reshape(x.shape)


def check(plumb, module, x, expected, *flags):
    np.save(plumb.folder / "expected.npy", expected)
    tensors = [*plumb.input_flags([x]), "--expected_output=@expected.npy"]
    return plumb.call("run-module", f"--module={module}", *tensors, *flags)


def compare(plumb, compiled, actual, expected, *flags):
    module = compiled("g (float[n] x) => (float[n] y) { y = Identity(x) }")
    return check(plumb, module, np.float32(actual), np.float32(expected), *flags).returncode


@pytest.mark.parametrize("element", TYPES)
def test_wide_softmax_passes_only_its_own_values(plumb, element):
    x = LOGITS.astype(TYPES[element])
    model = named("y = Softmax(x)", {"x": x}, {})
    module, y = plumb.compile(model, "--cpu=host"), softmax(x)
    assert check(plumb, module, x, y).returncode == 0
    assert diagnose(plumb, model, [x], [y], f"--module={module}")["verdict"] == "match"
    for garbage in np.zeros_like(y), shuffled(y), np.full_like(y, 1 / y.size):
        done = check(plumb, module, x, garbage)
        assert done.returncode == 1 and "the expected values are small" in done.stdout
        assert diagnose(plumb, model, [x], [garbage], f"--module={module}")["verdict"] not in BENIGN


@pytest.mark.parametrize("spread", [1, 20, 80])
def test_softmax_of_another_runtime_passes(plumb, spread):
    x, weights = random_floats(2, 64), {"w": random_floats(64, 5000) * (spread / 32)}
    model = named("_logits = MatMul(x, w)  y = Softmax(_logits)", {"x": x}, weights)
    [y] = onnx_runtime(model, [x])
    assert check(plumb, plumb.compile(model, "--cpu=host"), x, y).returncode == 0


@pytest.mark.parametrize("centre", [-11, -14])
def test_small_sigmoid_of_another_runtime_passes(plumb, centre):
    x = random_floats(5000) + centre
    model = named("y = Sigmoid(x)", {"x": x}, {})
    module, [y] = plumb.compile(model, "--cpu=host"), onnx_runtime(model, [x])
    assert check(plumb, module, x, y).returncode == 0
    assert check(plumb, module, x, shuffled(y)).returncode == 1


@pytest.mark.parametrize("mask", [-np.inf, np.nan, -3e38, -1e9, -1e4, -100, 1e9])
@pytest.mark.parametrize("masked", [1, 990])
def test_masks_do_not_widen_the_tolerance(plumb, compiled, mask, masked):
    y, masks = random_floats(1000 - masked) * 1e-6, [mask] * masked
    assert compare(plumb, compiled, [*y, *masks], [*y * 1.0001, *masks]) == 0
    assert compare(plumb, compiled, [*y, *masks], [*shuffled(y), *masks]) == 1


@pytest.mark.parametrize(("threshold", "status"), [(1e-4, 0), (1e-12, 1)])
def test_explicit_threshold_is_taken_as_given(plumb, compiled, threshold, status):
    y, flag = random_floats(100) * 1e-6, f"--expected_f32_threshold={threshold}"
    for expected in y * 0, y * 1.0005:
        assert compare(plumb, compiled, y, expected, flag) == status


def test_rounding_noise_around_zero_passes(plumb, compiled):
    x = random_floats(1000)
    noise, other_noise = (x * np.float32(factor) / np.float32(factor) - x for factor in (3, 7))
    assert (noise != other_noise).any()
    assert compare(plumb, compiled, noise, other_noise) == 0
    assert compare(plumb, compiled, noise, x * 0) == 0
    # Values that are as small, but have all their digits or only one sign, are a result.
    assert compare(plumb, compiled, x * 1e-7, x * 0) == 1
    assert compare(plumb, compiled, np.full(1000, 2**-16), x * 0) == 1


def test_diagnosis_knows_noise_that_has_all_its_digits(plumb):
    x = random_floats(50, 300)
    lines = "_mean = ReduceMean(x, #[1])  _centred = Sub(x, _mean)  y = ReduceMean(_centred, #[1])"
    model = named(lines, {"x": x}, {})
    for expected in onnx_runtime(model, [x]), [np.zeros((50, 1), np.float32)]:
        assert diagnose(plumb, model, [x], expected)["verdict"] == "rounding"
