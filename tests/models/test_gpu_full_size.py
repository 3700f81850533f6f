"""The benchmark models on CUDA: on the simulator, unless this machine has NVIDIA's driver."""

import ctypes.util
import os
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, TOOLS, assert_close
from ptx import assemble
from test_full_size import CORE, FOLDER, arrays, fetch, tolerance

MODELS = [*CORE, "albert", "bert-base", "resnet50-int8"]
needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    if not ctypes.util.find_library("cuda"):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(TOOLS.parent / "simulators"))


@pytest.mark.parametrize("name", MODELS)
def test_agrees_on_cuda(plumb, name):
    module = plumb.compile(fetch(name, FOLDER) / "model.onnx", "--target=cuda")
    actual = plumb.run(module, arrays(name, "input"))
    assert_close(actual, arrays(name, "expected"), **tolerance(name))


@needs_ptxas
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", MODELS)
def test_no_kernel_spills(plumb, name, architecture):
    assemble(plumb, fetch(name, FOLDER) / "model.onnx", architecture=architecture, may_spill=False)


@needs_ptxas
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
