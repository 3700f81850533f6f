"""plumb-diagnose on results with a wide range: no mask or large value excuses an error in the other
elements, right values stay benign, and an overflow is named."""

import ml_dtypes
import numpy as np
import pytest
from diagnosis import BENIGN, EXACTLY, diagnose, named, weights_of

from helpers import onnx_runtime, random_floats

X = random_floats(16, 64)
EVERY_EIGHTH, MOST = np.arange(64) % 8 == 0, np.arange(64) > 2


class Masked:
    """Dense layers, and then a mask that is added. Worst-case bounds say nothing after twelve."""

    def __init__(self, depth, mask=-1e9, where=EVERY_EIGHTH, last="Identity"):
        self.weights = weights_of({f"w{i}": (64, 64) for i in range(depth)}, slice(1))
        self.mask, self.kept = np.where(where, mask, 0).astype(np.float32), ~where
        names = ["x", *(f"_h{i}" for i in range(depth))]
        lines = "".join(f"{names[i + 1]} = MatMul({names[i]}, w{i})  " for i in range(depth))
        lines += f"_masked = Add({names[-1]}, mask)  y = {last}(_masked)"
        self.model = named(lines, {"x": X}, {**self.weights, "mask": self.mask})

    def compute(self, dtype=np.float32):
        """Sums are in f64, since on some hosts NumPy's f32 sums have exactly Plumb's bits."""

        def rounded(x):
            return x.astype(dtype).astype(np.float32)

        y = X
        for weight in self.weights.values():
            y = rounded(rounded(y).astype(np.float64) @ rounded(weight))
        return rounded(y + rounded(self.mask))


@pytest.mark.parametrize("depth", [1, 12])
@pytest.mark.parametrize(("mask", "where"), [(-1e9, EVERY_EIGHTH), (-1e4, MOST), (3e38, MOST)])
def test_mask_excuses_nothing_else(plumb, depth, mask, where):
    net = Masked(depth, mask, where)
    module, y = f"--module={plumb.compile(net.model, '--cpu=host')}", net.compute()
    one_off = y.copy()
    one_off[3, 1] += 1e-3
    for wrong in np.where(net.kept, random_floats(16, 64, seed=5), y), y * ~net.kept, one_off:
        found = diagnose(plumb, net.model, [X], [wrong], module)
        assert (found["verdict"], found["tolerance"]) == ("unexplained", None)
    assert diagnose(plumb, net.model, [X], [y], module, *EXACTLY)["verdict"] in (
        "rounding",
        "match",
    )


def test_tolerance_on_offer_leaves_masks_out(plumb):
    net = Masked(2)
    y = net.compute()
    y = np.where(net.kept, y, np.nextafter(y, 0))
    found = diagnose(plumb, net.model, [X], [y], "--expected_f32_threshold=0")
    assert found["verdict"] == "rounding" and found["tolerance"] < 1e-5
    offer = f"--expected_f32_threshold={found['tolerance']}"
    assert diagnose(plumb, net.model, [X], [y], offer)["verdict"] == "match"
    found = diagnose(plumb, net.model, [X], [y], *EXACTLY)
    assert (found["verdict"], found["tolerance"]) == ("rounding", None)


def test_narrow_golden_is_compared_without_its_masks(plumb):
    net = Masked(3)
    y = net.compute(ml_dtypes.bfloat16)
    assert diagnose(plumb, net.model, [X], [y])["precision"] == "bf16"
    garbage = random_floats(16, 64, seed=5).astype(ml_dtypes.bfloat16).astype(np.float32)
    assert (
        diagnose(plumb, net.model, [X], [np.where(net.kept, garbage, y)])["verdict"] not in BENIGN
    )


def test_zeros_for_a_tiny_result_are_not_put_down_to_f16(plumb):
    model = named("y = Mul(x, #1e-20)", {"x": X}, {})
    assert diagnose(plumb, model, [X], [X * 0])["verdict"] == "unexplained"


def test_mistake_must_reproduce_more_than_the_masks(plumb):
    net = Masked(1)
    y = net.compute()
    assert diagnose(plumb, net.model, [X], [y.T])["cause"] == "layout"
    garbage = np.where(net.kept, random_floats(16, 64, seed=5), y)
    assert diagnose(plumb, net.model, [X], [garbage.T])["verdict"] == "unexplained"


def test_mistake_is_found_beside_masks(plumb):
    inputs = {"a": X, "b": X[::-1]}
    model = named("_d = Sub(a, b)  y = Add(_d, mask)", inputs, {"mask": Masked(1).mask})
    swapped = onnx_runtime(model, [X[::-1], X])
    assert diagnose(plumb, model, [*inputs.values()], swapped)["cause"] == "input-order"


@pytest.mark.parametrize("flips", [True, False])
def test_quantised_logits_beside_masks(plumb, flips):
    x, mask = X.copy(), Masked(1).mask
    x[0, 1] = 0.25
    lines = "_q = QuantizeLinear(x, #0.1, #int8:0)  _d = DequantizeLinear(_q, #0.1)  y = Add(_d, m)"
    model = named(lines, {"x": x}, {"m": mask})
    [y] = onnx_runtime(model, [x])
    y[0, 1] = 0.3
    if not flips:
        y[1:] = y[:0:-1].copy()
    assert diagnose(plumb, model, [x], [y])["cause"] == ("near-ties" if flips else None)


@pytest.mark.parametrize("depth", [1, 12])
def test_rows_that_a_mask_absorbs_excuse_no_other_row(plumb, depth):
    net = Masked(depth, where=(np.arange(16) < 8)[:, None], last="Softmax")
    [y] = onnx_runtime(net.model, [X])
    assert diagnose(plumb, net.model, [X], [y], *EXACTLY)["verdict"] == "rounding"
    for rows in slice(8, None), slice(8):
        wrong = y.copy()
        wrong[rows] = y[:7:-1]
        assert diagnose(plumb, net.model, [X], [wrong])["verdict"] == "unexplained"


def test_large_rows_excuse_no_small_row(plumb):
    x = X * np.float32(np.where(np.arange(16) < 8, 1e15, 1e-15)[:, None])
    model = named("y = MatMul(x, w)", {"x": x}, {"w": random_floats(64, 64)})
    [y] = onnx_runtime(model, [x.astype(np.float32)])
    y[0] = np.nextafter(y[0], 0)
    assert diagnose(plumb, model, [x], [y], *EXACTLY)["verdict"] == "rounding"
    y[12] *= 2
    assert diagnose(plumb, model, [x], [y], *EXACTLY)["verdict"] == "unexplained"


def test_golden_folder_is_compared_beside_masks(plumb):
    net = Masked(1)
    (plumb.folder / "golden").mkdir()
    np.save(plumb.folder / "golden/_masked.npy", net.compute() * ~net.kept)
    assert diagnose(plumb, net.model, [X], [], "--golden-dir=golden")["golden_node"] == "h0"


HALVES = {"x": np.float16(100 + X), "w": np.float16(20 + random_floats(64, 64))}


@pytest.mark.parametrize("flags", [[], ["--strip"]])
@pytest.mark.parametrize("ending", ["MatMul(_big, small)", "Softmax(_big)"])
def test_overflow_of_a_stored_f16_value_is_named(plumb, ending, flags):
    weights = {"w": HALVES["w"], "small": np.float16(random_floats(64, 8) / 1000)}
    model = named(f"_big = MatMul(x, w)  y = {ending}", {"x": HALVES["x"]}, weights)
    module = plumb.compile(model, "--cpu=host", *flags)
    big = np.float64(HALVES["x"]) @ HALVES["w"]
    powers = np.exp(big - big.max(1, keepdims=True))
    y = big @ weights["small"] if "small" in ending else powers / powers.sum(1, keepdims=True)
    found = diagnose(plumb, model, [HALVES["x"]], [np.float16(y)], f"--module={module}")
    assert (found["verdict"], found["node"]) == ("overflow", "big")
    assert found["evidence"]["overflow_value"] > 65504


def test_overflow_in_a_cast_is_named(plumb):
    x = X * 1e5
    model = named("_half = Cast<to = 10>(x)  y = Cast<to = 1>(_half)", {"x": x}, {})
    found = diagnose(plumb, model, [x], [x])
    assert (found["verdict"], found["node"]) == ("overflow", "half")


def test_overflow_that_both_sides_have_is_named_in_a_match(plumb):
    model = named("y = MatMul(x, w)", {"x": HALVES["x"]}, {"w": HALVES["w"]})
    found = diagnose(plumb, model, [HALVES["x"]], [np.full((16, 64), np.inf, np.float16)])
    assert found["verdict"] == "match" and "overflows f16 at node 'y'" in found["explanation"]


def test_mask_that_overflows_harmlessly_is_not_blamed(plumb):
    x, mask = np.float16(X * 4 - 30), np.float16(np.where(EVERY_EIGHTH, -65504, 0))
    model = named("_masked = Add(x, mask)  y = Softmax(_masked)", {"x": x}, {"mask": mask})
    [y] = onnx_runtime(model, [x])
    assert diagnose(plumb, model, [x], [y])["verdict"] in BENIGN
    assert diagnose(plumb, model, [x], [y[::-1]])["verdict"] == "unexplained"
