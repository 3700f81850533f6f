"""The benchmark models on CUDA's simulator, unless this machine has NVIDIA's driver, and their
kernels in the compilers of real GPUs."""

import ctypes.util
import os
import subprocess
import sys

import pytest

from bench import GROUPS, run_exporter
from helpers import ROOT, TOOLS, assert_close
from test_full_size import CORE, FOLDER, arrays, fetch, tolerance
from vendor_compilers import MESA, NVIDIA, assert_within_budget

MODELS = [*CORE, "albert", "bert-base", "resnet50-int8"]
BENCHMARK = GROUPS["main"].split()
GPUS = [*MESA, *NVIDIA]


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    if not ctypes.util.find_library("cuda"):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(TOOLS.parent / "simulators"))


@pytest.mark.parametrize("name", MODELS)
def test_agrees_on_cuda(plumb, name):
    module = plumb.compile(fetch(name, FOLDER) / "model.onnx", "--target=cuda")
    actual = plumb.run(module, arrays(name, "input"))
    assert_close(actual, arrays(name, "expected"), **tolerance(name))


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", BENCHMARK)
def test_no_kernel_spills(plumb, name, gpu):
    assert_within_budget(plumb, gpu, fetch(name, FOLDER) / "model.onnx")


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", GROUPS["floats"].split())
def test_no_kernel_spills_in_f16(plumb, name, gpu):
    assert_within_budget(plumb, gpu, fetch(name, FOLDER) / "model.onnx", "--precision=f16")


@pytest.mark.parametrize("gpu", GPUS)
def test_no_kernel_spills_in_the_chat_model(plumb, gpu):
    folder = FOLDER / "chat"
    if not (folder / "int4.gguf").exists():  # The exporter writes it last.
        run_exporter("chat_model.py", folder, "--weights=int4")
    flags = "--state=past_key_values.*=present.*", "--state-type=f16", "--last-position=logits"
    assert_within_budget(plumb, gpu, folder / "int4/model.onnx", *flags)


def test_every_tested_kernel_assembles():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/codegen/gpu/test_gpu_kernels.py",
        "-k",
        "cuda",
    ]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"PLUMB_ASSEMBLE": "1"}, check=True)
