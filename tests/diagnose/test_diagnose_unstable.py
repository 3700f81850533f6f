"""Models that amplify rounding errors, beside ONNX Runtime."""

import numpy as np
from diagnosis import EXACTLY, diagnose, named, ruled_out

from helpers import onnx_runtime, random_floats

ANGLES = 2 * np.pi * np.outer(np.arange(40), np.arange(1, 17)) / 40
BASES = {"cos": np.float32(np.cos(ANGLES)), "sin": np.float32(np.sin(ANGLES))}
TONES = np.float32(
    np.cos(2 * np.pi * 3 * np.arange(40) / 40 + random_floats(50, 1)) + random_floats(50, 1, seed=1)
)


def phase_model(x, last="y = MatMul(_phase, w)"):
    lines = f"""_re = MatMul(x, cos)  _im = MatMul(x, sin)  _ratio = Div(_im, _re)
        _phase = Atan(_ratio)  {last}"""
    return named(lines, {"x": x}, BASES | {"w": random_floats(16, 30, seed=2)})


def other_runtime(x):
    """NumPy's FFT in f32, whose empty bins hold other noise than a matmul's."""
    spectrum = np.fft.rfft(x)[:, 1:17] + np.complex64(1e-12)
    return np.arctan(-spectrum.imag / spectrum.real) @ random_floats(16, 30, seed=2)


def test_the_phase_of_empty_bins_is_unstable(plumb):
    found = diagnose(plumb, phase_model(TONES), [TONES], [other_runtime(TONES)])
    assert found["verdict"] == "unstable" and found["node"] in ("ratio", "phase")


def test_a_larger_fault_is_not_put_down_to_the_noise(plumb):
    found = diagnose(plumb, phase_model(TONES), [TONES], [other_runtime(TONES) * 20])
    assert found["verdict"] == "unexplained"


def test_noise_that_an_exponential_spreads_is_compared_by_its_median(plumb):
    model = phase_model(TONES, "_s = MatMul(_phase, w)  _t = Mul(_s, #0.3)  y = Exp(_t)")
    y = np.exp(other_runtime(TONES) * np.float32(0.3))
    y[0, 0] = 1e15
    assert diagnose(plumb, model, [TONES], [y])["verdict"] == "unstable"
    assert diagnose(plumb, model, [TONES], [y * 1000])["verdict"] == "unexplained"


def test_the_same_model_is_stable_on_full_bins(plumb):
    x = random_floats(*TONES.shape)
    model, y = phase_model(x), other_runtime(x)
    assert diagnose(plumb, model, [x], [y], *EXACTLY)["verdict"] == "rounding"
    found = diagnose(plumb, model, [x], [y + np.float32(0.01)])
    assert found["verdict"] == "unexplained"
    assert "A model that amplifies rounding" in ruled_out(found)


def test_cancellation_names_the_subtraction(plumb):
    x = 300 + random_floats(64, 100)
    lines = """_squares = Mul(x, x)  _second = ReduceMean(_squares, #[1])
        _mean = ReduceMean(x, #[1])
        _first = Mul(_mean, _mean)  _variance = Sub(_second, _first)  y = Sqrt(_variance)"""
    expected = np.sqrt((x * x).mean(1, keepdims=True) - x.mean(1, keepdims=True) ** 2)
    found = diagnose(plumb, named(lines, {"x": x}, {}), [x], [expected])
    assert (found["verdict"], found["node"]) == ("unstable", "variance")


def test_error_that_doubles_in_each_step(plumb):
    x = np.random.default_rng(0).uniform(0.1, 0.9, 200).astype(np.float32)
    steps = [f"_d{i} = Sub(#1.0, _x{i})  _p{i} = Mul(_x{i}, _d{i})  " for i in range(24)]
    lines = "".join(f"{step}_x{i + 1} = Mul(_p{i}, #4.0)  " for i, step in enumerate(steps))
    model = named(f"_x0 = Identity(x)  {lines}y = Neg(_x24)", {"x": x}, {})
    y = x
    for _ in steps:
        y = 4 * y - 4 * y * y
    found = diagnose(plumb, model, [x], [-y])
    assert found["verdict"] == "unstable" and "grows over many nodes" in found["explanation"]
    assert 6 < int(found["node"][1:]) < 20


def test_a_nan_that_rounding_causes_is_traced(plumb):
    x = random_floats(200) * np.float32(1e-9)
    lines = """_sum = Add(x, #1.0)  _again = Sub(_sum, #1.0)
        _ratio = Div(_again, _again)  y = Exp(_ratio)"""
    model = named(lines, {"x": x}, {})
    assert np.isnan(onnx_runtime(model, [x])).all()
    found = diagnose(plumb, model, [x], [np.full_like(x, np.e)])
    assert (found["verdict"], found["node"]) == ("unstable", "again")
    assert "Plumb first stores a NaN" in found["explanation"] and found["similarity"] is None
