"""The mismatches that users meet, on trained models: `tests/models/run -k diagnose_full_size`.

Each cause has a control with another fault, which must not be explained by it. `--durations=0`
shows the times.
"""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from diagnosis import EXACTLY, diagnose
from huggingface_hub import hf_hub_download

from bench import fetch, run_exporter
from helpers import ROOT
from make_case import open_session

FOLDER = Path(os.environ.get("PLUMB_MODELS", ROOT / "build/models")).resolve()
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def model(name):
    return fetch(name, FOLDER) / "model.onnx"


@functools.cache
def session_of(path):
    return open_session(path)


def run(path, *inputs):
    session = session_of(path)
    names = [argument.name for argument in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


@functools.cache
def photograph(name):
    if not (FOLDER / "autocast" / f"{name}.npz").exists():
        run_exporter("autocast.py", FOLDER / "autocast")
    return dict(np.load(FOLDER / "autocast" / f"{name}.npz"))


def normalised(pixels):
    return (pixels / 255 - MEAN) / DEVIATION


def batch(name, prepare=normalised):
    image = prepare(photograph(name)["pixels"].astype(np.float32))
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)


MISTAKES = {
    "bgr": ("channel-order", lambda p: normalised(p[..., ::-1])),
    "0-255": ("normalization", lambda p: p),
    "plus-minus-1": ("normalization", lambda p: p / 127.5 - 1),
    "0-1": ("normalization", lambda p: p / 255),
    "bgr-0-255": ("channel-order+normalization", lambda p: p[..., ::-1]),
}


@pytest.mark.parametrize("side", ["golden", "input"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_preprocessing(plumb, mistake, side):
    cause, prepare = MISTAKES[mistake]
    images = [batch("astronaut"), batch("astronaut", prepare)]
    given, other = images if side == "golden" else images[::-1]
    found = diagnose(plumb, model("resnet50"), [given], run(model("resnet50"), other))
    assert (found["verdict"], found["cause"]) == ("golden-wrong", cause)


def test_a_mirrored_image_is_not_explained(plumb):
    mirrored = batch("astronaut", lambda p: normalised(p[:, ::-1]))
    found = diagnose(
        plumb, model("resnet50"), [batch("astronaut")], run(model("resnet50"), mirrored)
    )
    assert found["verdict"] == "unexplained"


@pytest.mark.parametrize("name", ["astronaut", "rocket"])
@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_autocast(plumb, precision, name):
    found = diagnose(plumb, model("resnet50"), [batch(name)], [photograph(name)[precision]])
    assert (found["verdict"], found["precision"]) == ("golden-precision", precision)


def test_autocast_of_another_image_is_not_explained(plumb):
    found = diagnose(plumb, model("resnet50"), [batch("coffee")], [photograph("chelsea")["bf16"]])
    assert found["verdict"] == "unexplained"


def test_noise_as_large_as_autocasts_is_not_explained(plumb):
    [y] = run(model("resnet50"), batch("coffee"))
    size = (photograph("coffee")["bf16"] - y).std()
    noisy = y + size * np.random.default_rng(0).standard_normal(y.shape, np.float32)
    assert (
        diagnose(plumb, model("resnet50"), [batch("coffee")], [noisy])["verdict"] == "unexplained"
    )


def sentence(text):
    tokenizer = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    vocabulary = json.loads(Path(tokenizer).read_text())["model"]["vocab"]
    ids = np.array([[vocabulary[word] for word in f"[CLS] {text} [SEP]".split()]])
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def inputs_of(name):
    """The inputs, and others of the same shape."""
    if name == "resnet50":
        return [batch("rocket")], [batch("rocket", lambda p: normalised(p[..., ::-1]))]
    text = "the train leaves the {} at seven , and we must not be late"
    return sentence(text.format("station")), sentence(text.format("city"))


@pytest.mark.parametrize("golden", ["float", "quantised", "other input"])
@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_quantisation(plumb, name, golden):
    inputs, others = inputs_of(name)
    quantised = model(f"{name}-int8")
    source = quantised if golden == "quantised" else model(name)
    expected = run(source, *(others if golden == "other input" else inputs))
    found = diagnose(plumb, quantised, inputs, expected)
    verdicts = {
        "float": ["quantization-loss"],
        "quantised": ["match", "rounding", "quantization-step"],
        "other input": ["unexplained"],
    }
    assert found["verdict"] in verdicts[golden]
    assert len(found["layers"]) > 30 or golden != "float"


def test_a_stable_model_only_rounds(plumb):
    x = batch("chelsea")
    found = diagnose(plumb, model("resnet50"), [x], run(model("resnet50"), x), *EXACTLY)
    assert found["verdict"] == "rounding"


@pytest.mark.parametrize("gain", [1, 8])
def test_kokoro(plumb, gain):
    """Its voices are not needed: any small style vector makes sound."""
    path = Path(hf_hub_download(KOKORO, "onnx/model.onnx"))
    tokenizer = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text())
    phonemes = "ðə tɹˈeɪn lˈiːvz æt sˈɛvən, ænd wiː mˈʌst nˈɑːt biː lˈeɪt."  # noqa: RUF001
    ids = np.array([[0, *(tokenizer["model"]["vocab"][c] for c in phonemes), 0]])
    style = np.float32(0.05) * np.random.default_rng(1).standard_normal((1, 256), np.float32)
    inputs = [ids, style, np.ones(1, np.float32)]
    found = diagnose(plumb, path, inputs, [run(path, *inputs)[0] * gain])
    if gain == 1:
        assert "NaN" not in found["explanation"]
        assert found["verdict"] == "unstable"
        assert found["node"] in [f"/decoder/decoder/generator/{op}" for op in ("Div", "Atan")]
    else:
        assert found["verdict"] == "unexplained"
