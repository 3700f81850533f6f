"""The summary of --report: its figures, and each slow path beside a model without it."""

import os
import re

import numpy as np
import pytest
from onnx_cases import model_of

from helpers import random_floats


def summary_of(plumb, lines, inputs, weights=None, *flags):
    model = plumb.save(model_of(lines, inputs, weights=weights))
    report = plumb.succeed(
        "compile", model, "--report", "-o", os.devnull, *(flags or ["--cpu=host"])
    )
    assert report.startswith("Summary of ")
    return report.partition("\nfunction ")[0]


def test_work_and_memory(plumb):
    weights = {"w": random_floats(500, 800), "v": random_floats(800, 160)}
    lines = "_h = MatMul(x, w)  y = MatMul(_h, v)"
    # On some hosts the fast inner product would add a launch and a temporary.
    flags = "--cpu=host", "--disable-pass=fast-inner-product"
    summary = summary_of(plumb, lines, {"x": random_floats(100, 500)}, weights, *flags)
    launches, gflop, _, share = re.search(r"matmul and convolution(.*)", summary)[1].split()
    assert (launches, share) == ("2", "100%")
    assert float(gflop) == 2 * 100 * (500 * 800 + 800 * 160) / 1e9
    assert "weights 2.112 MB, arena 0.32 MB, inputs and results 0.264 MB" in summary
    assert "Slow paths: none found" in summary


def test_a_loop_counts_each_trip(plumb):
    weights = {"w": random_floats(1, 8, 4), "r": random_floats(1, 8, 8)}
    summary = summary_of(
        plumb, "y = RNN<hidden_size = 8>(x, w, r)", {"x": random_floats(35, 2, 4)}, weights
    )
    assert re.search(r"matmul and convolution +36 ", summary)


def test_each_target_has_its_own_slow_paths(plumb):
    inputs, weights = {"x": random_floats(1, 64, 32, 32)}, {"w": abs(random_floats(64, 64, 3, 3))}
    model = plumb.save(model_of("y = Conv(x, w)", inputs, weights=weights))
    report = plumb.succeed(
        "compile", model, "--target=cpu,cuda", "--cpu=host", "--report", "-o", os.devnull
    )
    cpu, cuda = report.split("Summary of ")[1:]
    assert "Winograd" in cpu and "Winograd" not in cuda


IMAGE, FILTERS = {"x": random_floats(1, 64, 32, 32)}, random_floats(64, 64, 3, 3)
SQUARE = random_floats(400, 400)
TOKENS = random_floats(1, 520, 520)
ATTENTION = "_s = MatMul(x, x)  _l = {}  _p = Softmax(_l)  y = MatMul(_p, x)"
ROWS = {"x": SQUARE, "i": np.zeros((400, 400), np.int64)}
WIDE, BYTES = ({"x": SQUARE.astype(dtype)} for dtype in (np.int32, np.uint8))

# The words of a slow path, a model that takes it, and a like model that does not.
SLOW_PATHS = {
    "Winograd's algorithm would be inaccurate": [
        ("y = Conv(x, w)", IMAGE, {"w": abs(FILTERS)}),
        ("y = Conv(x, w)", IMAGE, {"w": FILTERS}),
    ],
    "packed or padded by a copy": [
        ("_t = Transpose(w)  y = MatMul(x, _t)", {"x": SQUARE, "w": SQUARE[:390]}),
        ("_t = Transpose(w)  y = MatMul(x, _t)", {"x": SQUARE}, {"w": SQUARE[:390]}),
    ],
    "not known to fit 16 bits": [
        ("y = MatMul(x, x)", WIDE),
        ("y = MatMulInteger(x, x)", BYTES),
    ],
    "not written as a matmul": [
        ("_a = Unsqueeze(x, #[1])  _p = Mul(_a, x)  y = ReduceSum(_p, #[2])", {"x": SQUARE}),
        ("_p = Mul(x, x)  y = ReduceSum(_p, #[1])", {"x": SQUARE}),
    ],
    "softmax stores its whole matrix": [
        ("p = Softmax(x)  y = MatMul(p, x)", {"x": SQUARE}),
        ("_s = MatMul(x, x)  _p = Softmax(_s)  y = MatMul(_p, x)", {"x": SQUARE[None]}),
    ],
    "since it is in f64": [
        (ATTENTION.format("Identity(_s)"), {"x": TOKENS.astype(np.float64)}),
        (ATTENTION.format("Identity(_s)"), {"x": TOKENS}),
    ],
    "more is done to them": [
        (ATTENTION.format("Mul(_s, x)"), {"x": TOKENS}),
        (ATTENTION.format("Add(_s, x)"), {"x": TOKENS}),
    ],
    "scatter runs on one thread": [
        ("y = ScatterElements(x, i, x)", ROWS),
        ("y = GatherElements(x, i)", ROWS),
    ],
    "only one row": [
        ("y = CumSum(x, #0)", {"x": SQUARE.ravel()}),
        ("y = CumSum(x, #1)", {"x": SQUARE}),
    ],
    "depends on data": [
        ("y = NonZero(x)", {"x": SQUARE[:4]}),
        ("y = Shape(x)", {"x": SQUARE[:4]}),
    ],
}


@pytest.mark.parametrize("words", SLOW_PATHS)
def test_slow_path(plumb, words):
    slow, fast = (summary_of(plumb, *model) for model in SLOW_PATHS[words])
    assert re.search(rf"- .*{words}.*\n.* Nodes: \S", slow), slow
    assert words not in fast


def test_attention_that_is_not_raised_is_listed_once(plumb):
    """With more than 2,048 keys a GPU stores the scores, which the pass has already explained."""
    x = {"x": random_floats(1, 2100, 2100)}
    summary = summary_of(plumb, ATTENTION.format("Mul(_s, x)"), x, None, "--target=cuda")
    assert "Attention s" in summary
    assert "softmax stores its whole matrix" not in summary
