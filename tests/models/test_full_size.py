"""The benchmark models, whole: too slow for CI, so tests/models/run has them."""

import functools
import os
import platform
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto

from bench import fetch, run_exporter
from helpers import ROOT, TOOLS, Plumb, assert_close, feed, parse, random_floats
from peers import numbered
from programs import ARM, HOST, WINDOWS, emit, run_linked, run_standalone

FOLDER = Path(os.environ.get("PLUMB_MODELS", ROOT / "build/models")).resolve()
CORE = ["resnet50", "mobilenetv2", "minilm"]
TEXT = ["minilm-int8", "bert-base", "albert", "distilgpt2"]
OTHERS = ["resnet50-int8", "vit-base", "whisper-encoder", "piper"]
MORE = ["piper-high", "mpnet", "detr"]
UNTRAINED = ["convnext", "efficientnet", "swin", "deberta", "llama", "wav2vec2"]


@pytest.fixture(scope="session")
def module_of(tmp_path_factory):
    tools = Plumb(tmp_path_factory.mktemp("models"))
    return functools.cache(
        lambda name, *flags: tools.compile(fetch(name, FOLDER) / "model.onnx", *flags)
    )


def arrays(name, stem):
    return [np.load(path) for path in numbered(fetch(name, FOLDER), stem)]


def tolerance(name):
    rtol, atol = map(float, (FOLDER / name / "tolerance").read_text().split())
    return {"rtol": rtol, "atol": atol}


@pytest.mark.parametrize("name", CORE + TEXT + OTHERS + MORE + UNTRAINED)
def test_agrees_with_the_same_bits_on_any_number_of_threads(plumb, module_of, name):
    inputs = arrays(name, "input")
    first = plumb.run(module_of(name), inputs, "--threads=1")
    assert_close(first, arrays(name, "expected"), **tolerance(name))
    for threads in (2, 3, 16):
        again = plumb.run(module_of(name), inputs, f"--threads={threads}")
        assert again[0].tobytes() == first[0].tobytes()


def padded_tokens(batch, length):
    rng = np.random.default_rng([batch, length])
    mask = np.arange(length) < rng.integers((length + 1) // 2, length + 1, (batch, 1))
    ids = rng.integers(1000, 20000, (batch, length)) * mask
    return [ids, mask.astype(np.int64), rng.integers(0, 2, (batch, length)) * mask]


@pytest.mark.parametrize("name", ["minilm", *TEXT, "deberta", "llama"])
def test_one_module_takes_any_batch_and_length(plumb, module_of, name):
    shapes = [(1, 1), (3, 7), (2, 50)]
    if name == "minilm":
        shapes = [(batch, length) for batch in (1, 2, 3, 4) for length in (1, 7, 128, 512)]
    module = module_of(name)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(FOLDER / name / "model.onnx", options)
    names = [argument.name for argument in session.get_inputs()]
    for shape in shapes:
        inputs = padded_tokens(*shape)[: len(names)]
        expected = session.run(None, dict(zip(names, inputs, strict=True)))
        assert_close(plumb.run(module, inputs), expected, **tolerance(name))


@pytest.mark.parametrize("system", [ARM, WINDOWS], ids=["qemu", "wine"])
def test_minilm_on_another_system(plumb, module_of, system):
    # The module that runs here is the one for Windows too.
    module = module_of("minilm", *(system.flags if system is ARM else []))
    flags = [f"--module={module}", *plumb.input_flags(arrays("minilm", "input")), "--output=@y.npy"]
    system.run_module(plumb, *flags, check=True)
    expected = arrays("minilm", "expected")
    assert_close([np.load(plumb.folder / "y.npy")], expected, **tolerance("minilm"))


@pytest.mark.parametrize("system", [HOST, ARM, WINDOWS], ids=["host", "qemu", "wine"])
def test_minilm_from_linked_kernels(plumb, system):
    kernels = emit(plumb, fetch("minilm", FOLDER) / "model.onnx", "object", *system.flags)
    expected = arrays("minilm", "expected")
    results = run_linked(plumb, system, kernels, arrays("minilm", "input"), expected)
    assert_close(results, expected, **tolerance("minilm"))


@pytest.mark.parametrize("name", [*CORE, "resnet50-int8"])
def test_standalone(plumb, name):
    path = fetch(name, FOLDER) / "model.onnx"
    inputs, expected = arrays(name, "input"), arrays(name, "expected")
    shapes = [
        f"--input-shape={key}={'x'.join(map(str, array.shape))}"
        for key, array in feed(onnx.load(path), inputs).items()
    ]
    whole = emit(plumb, path, "standalone", "--cpu=host", *shapes)
    assert_close(run_standalone(plumb, HOST, whole, inputs, expected), expected, **tolerance(name))


def test_minilm_keeps_the_runtimes_promises(plumb, module_of):
    plumb.succeed("promises", module_of("minilm"), "threads", "pool", "fork", "repeat", "failures")


def test_a_decoder_generates_from_an_empty_cache():
    run_exporter("decoder.py", FOLDER)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the modules are for this machine")
@pytest.mark.parametrize("processor", ["Nehalem", "Haswell"])
@pytest.mark.parametrize("name", CORE)
def test_the_same_module_runs_on_older_processors(plumb, module_of, name, processor):
    command = ["qemu-x86_64", "-cpu", processor, TOOLS / "plumb-run-module"]
    result = plumb.new_path(".npy")
    flags = [f"--module={module_of(name)}", *plumb.input_flags(arrays(name, "input"))]
    subprocess.run([*command, *flags, f"--output=@{result}"], check=True)
    assert_close([np.load(result)], arrays(name, "expected"), **tolerance(name))


@pytest.mark.parametrize("name", CORE)
def test_variants_share_their_weights(module_of, name):
    assert module_of(name).stat().st_size <= 1.05 * module_of(name, "--cpu=host").stat().st_size


def test_weights_beyond_two_gibibytes(plumb):
    """A table of 2.4 GB, all a hole in its file but for its last row, and then a matrix."""
    rows, width = 600_000, 1024
    last, matrix = random_floats(width), random_floats(width, 8, seed=1)
    with open(plumb.folder / "weights.bin", "wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes() + matrix.tobytes())
    model = parse(
        "g (int64[2] ids) => (float[2,8] y) { x = Gather (table, ids) y = MatMul (x, w) }"
    )
    for name, shape, offset in [("table", (rows, width), 0), ("w", (width, 8), rows * last.nbytes)]:
        tensor = model.graph.initializer.add(name=name, dims=shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": "weights.bin", "offset": offset, "length": 4 * shape[0] * shape[1]}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
    results = plumb.evaluate(model, [np.array([-1, 5])])
    assert_close(results, [np.stack([last, 0 * last]) @ matrix], atol=1e-4)
