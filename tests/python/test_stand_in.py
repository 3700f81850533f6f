"""plumb.install_as_onnxruntime(), each time in a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT

LIBRARY = """
import numpy as np
import onnxruntime as ort
from onnxruntime import InferenceSession, SessionOptions
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def classify(folder):
    session = InferenceSession(f"{folder}/model.onnx", SessionOptions())
    [y] = session.run(None, {session.get_inputs()[0].name: np.load(f"{folder}/input_0.npy")})
    np.testing.assert_allclose(y, np.load(f"{folder}/expected_0.npy"), atol=1e-5)
    return {type(made).__module__.split(".")[0] for made in (session, ort.RunOptions())}
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)

    def run(program, *, has_onnxruntime=True):
        flags, path = [], os.environ["PYTHONPATH"]
        if not has_onnxruntime:
            for folder in Path(np.__file__).parents[1].glob("numpy*"):
                (tmp_path / folder.name).symlink_to(folder)
            flags = ["-S"]
        header = f"import plumb, sys\nDIGITS = {str(ROOT / 'examples/digits')!r}\n"
        (tmp_path / "main.py").write_text(header + program)
        environment = {**os.environ, "PYTHONPATH": path}
        subprocess.run([sys.executable, *flags, tmp_path / "main.py"], env=environment, check=True)

    return run


@pytest.mark.parametrize("has_onnxruntime", [True, False])
def test_libraries_get_plumb(run, has_onnxruntime):
    program = f"""
import importlib.metadata, importlib.util
assert bool(importlib.util.find_spec("onnxruntime")) == {has_onnxruntime}
plumb.install_as_onnxruntime()
import library, onnxruntime
plumb.install_as_onnxruntime()
assert library.classify(DIGITS) == {{"plumb"}} and sys.modules["onnxruntime"] is onnxruntime
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf
for error, call in [
    (InvalidArgument, lambda: onnxruntime.InferenceSession(DIGITS + "/model.onnx").run(None, {{}})),
    (InvalidProtobuf, lambda: onnxruntime.InferenceSession(b"no model")),
]:
    try:
        call()
        sys.exit("nothing was raised")
    except error:
        pass
"""
    run(program, has_onnxruntime=has_onnxruntime)


def test_the_type_helper_needs_no_onnx_runtime(run):
    program = """
import numpy as np
plumb.install_as_onnxruntime()
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert TypeHelper.ort_type_to_numpy_type("tensor(double)") is np.float64
assert TypeHelper.ort_type_to_onnx_type("tensor(int64)") == 7
"""
    run(program, has_onnxruntime=False)


def test_a_library_that_was_imported_first_gets_plumb_too(run):
    run("""
import library, onnxruntime as real, onnxruntime.datasets
assert library.classify(DIGITS) == {"onnxruntime"}
plumb.install_as_onnxruntime()
assert library.classify(DIGITS) == {"plumb"}
assert real.InferenceSession(DIGITS + "/model.onnx").get_providers() == ["CPUExecutionProvider"]
assert library.ort.datasets.get_example("mul_1.onnx")
assert library.InvalidArgument is plumb.InputError
assert real.InferenceSession is not plumb.InferenceSession
""")


def test_the_workers_of_multiprocessing_get_plumb(run):
    run("""
import multiprocessing
if __name__ == "__main__":
    plumb.install_as_onnxruntime()
    import library
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(library.classify, [DIGITS]) == {"plumb"}
""")


def test_onnx_runtimes_own_python_tools_still_work(run, tmp_path):
    run(f"""
plumb.install_as_onnxruntime()
from onnxruntime.quantization import quant_pre_process, quantize_dynamic
prepared = {str(tmp_path / "prepared.onnx")!r}
quant_pre_process(DIGITS + "/model.onnx", prepared, skip_symbolic_shape=True)
quantize_dynamic(prepared, {str(tmp_path / "quantized.onnx")!r})
assert "_pybind11_state.cpython" not in open("/proc/self/maps").read()
""")
    assert (tmp_path / "quantized.onnx").exists()
