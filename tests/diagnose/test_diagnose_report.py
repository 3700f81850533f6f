"""The figures and the page that describe a mismatch, and the tool that saves golden values."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from diagnosis import EXACTLY, Perceptron, diagnose, named

from helpers import TOOLS, assert_refusal, onnx_runtime, random_floats

NET = Perceptron()
[Y] = onnx_runtime(NET.model(), [NET.x])
NOISY = Y + np.float32(0.2) * random_floats(*Y.shape, seed=9)


def golden_dir(plumb, *arguments, python=(sys.executable,)):
    command = [*python, TOOLS / "plumb-golden-dir", *arguments]
    return subprocess.run(command, cwd=plumb.folder, capture_output=True, text=True)


def test_similarity_is_numpys(plumb):
    found = diagnose(plumb, NET.model(), [NET.x], [NOISY])["similarity"]
    norm = np.linalg.norm
    tops = [np.argsort(-y)[:, :5] for y in (Y, NOISY)]
    expected = {
        "cosine": np.vdot(Y, NOISY) / norm(Y) / norm(NOISY),
        "relative_error": norm(Y - NOISY) / norm(NOISY),
        "sqnr": 20 * np.log10(norm(NOISY) / norm(Y - NOISY)),
        "top1": np.mean(tops[0][:, 0] == tops[1][:, 0]),
        "top5": np.mean([len({*ours} & {*theirs}) for ours, theirs in zip(*tops, strict=True)]) / 5,
    }
    assert 0 < expected["top1"] < 1 and found.pop("result") == "y"
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_error_along_the_graph_is_that_of_the_golden_values(plumb):
    np.save(plumb.folder / "x.npy", NET.x)
    for folder, gelu in ("right", "none"), ("golden", "tanh"):
        assert golden_dir(plumb, plumb.save(NET.model(gelu)), folder, "x.npy").returncode == 0
    drift = diagnose(plumb, NET.model(), [NET.x], [], "--golden-dir=golden")["drift"]
    assert [value["node"] for value in drift] == ["first", "gelu1", "second", "gelu2", "y"]
    assert drift[2]["golden"] < 1e-6 and drift[4]["actual"] < 1e-6
    for value in drift[3:]:
        right, golden = (
            np.load(plumb.folder / f / f"{value['name']}.npy") for f in ("right", "golden")
        )
        error = np.linalg.norm(golden - right) / np.linalg.norm(right)
        assert value["golden"] == pytest.approx(error, rel=0.4)


def test_the_page_starts_from_the_mismatch_and_uses_words(plumb):
    found = diagnose(plumb, NET.model(), [NET.x], [NOISY], "--report=page.html")
    page = (plumb.folder / "page.html").read_text()
    assert re.findall("<h2>(.*?)</h2>", page)[:3] == [
        "Expected against actual values of 'y'",
        "The error along the graph",
        "Causes that were ruled out",
    ]
    assert f"{found['similarity']['sqnr']:.1f} dB" in page and "Top-5 overlap" in page
    assert len(found["ruled_out"]) >= 7
    assert all(cause["reason"] in page for cause in found["ruled_out"])
    assert found["evidence"] and not any(key in page for key in found["evidence"])


@pytest.mark.parametrize("value", [0, np.nan, -np.inf, 3e38])
def test_the_page_holds_only_finite_coordinates(plumb, value):
    x = np.full(40, value, np.float32)
    diagnose(plumb, named("y = Neg(x)", {"x": x}, {}), [x], [x], "--report=page.html")
    plots = re.findall("<svg.*?</svg>", (plumb.folder / "page.html").read_text(), re.S)
    assert plots and not re.search(r"='[^']*(nan|inf)", "".join(plots))


@pytest.mark.skipif(
    len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="it needs two cores on Linux"
)
def test_the_reference_gives_the_same_bits_on_one_core(plumb):
    x, k = random_floats(1, 9, 70, 70), random_floats(40, 9, 3, 3, seed=1)
    model = named("_c = Conv(x, k)  _r = Relu(_c)  y = ReduceSum(_r, #[1])", {"x": x}, {"k": k})
    [y] = onnx_runtime(model, [x])
    on_all = diagnose(plumb, model, [x], [y], *EXACTLY, "--threads=2")
    assert on_all["verdict"] == "rounding"
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert diagnose(plumb, model, [x], [y], *EXACTLY, "--threads=2") == on_all
    finally:
        os.sched_setaffinity(0, cores)


def test_the_tool_is_suggested_only_for_onnx(plumb):
    assert "plumb-golden-dir" in diagnose(plumb, NET.model(), [NET.x], [NOISY])["explanation"]
    text = """func.func @main(%x: tensor<24x48xf32>) -> tensor<24x48xf32> {
      %y = stablehlo.abs %x : tensor<24x48xf32>
      return %y : tensor<24x48xf32>
    }"""
    said = diagnose(plumb, text, [Y], [NOISY])["explanation"]
    assert "--golden-dir" in said and "plumb-golden-dir" not in said and "ONNX" not in said


def test_the_tool_refuses_in_one_sentence(plumb):
    model = plumb.save(NET.model())
    np.save(plumb.folder / "x.npy", NET.x[:, :3])
    assert_refusal(golden_dir(plumb, model, "out"), "takes 1 inputs")
    assert_refusal(golden_dir(plumb, model, "out", "x.npy"), "cannot run")
    assert_refusal(golden_dir(plumb, "missing.onnx", "out"), "missing.onnx")
    assert_refusal(golden_dir(plumb, model, "out", python=(sys.executable, "-S")), "pip install")
    assert not (plumb.folder / "out").exists()
