"""Recognising frameworks' models, and what is said when their converters are missing."""

import io
import pickle
import re
import subprocess
import sys
import zipfile

import plumb
import pytest
from console import command
from plumb._frameworks import kinds

from helpers import Plumb, parse

NEGATE = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
ATEN = """func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.aten.neg %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}"""
PORTABLE = b"ML\xefR\rStableHLO_v1.15.0\0vhlo\0"


def zipped(name):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(name, pickle.dumps({}))
    return data.getvalue()


FILES = [
    pytest.param(zipped("m/data/weights/weight_0"), "torch", "onnxscript", id="pt2"),
    pytest.param(ATEN.encode(), "turbine", "torch_mlir", id="aten"),
    pytest.param(b"<\0\0\0" + bytes(300) + PORTABLE, "jax", "flatbuffers", id="exported"),
    pytest.param(PORTABLE, "jax", "jaxlib", id="portable"),
    pytest.param(b"\x20\0\0\0TFL3\0\0\0\0", "tflite", "tosa_converter_for_tflite", id="tflite"),
]


@pytest.mark.parametrize(("data", "extra", "module"), FILES)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, data, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    path = tmp_path / "model.bin"
    path.write_bytes(data)
    remedy = re.escape(f"needs its converter: pip install 'plumb-ml[{extra}]'")
    with pytest.raises(plumb.CompileError, match=f"^{path}: .* {remedy}$"):
        plumb.compile(path)
    with pytest.raises(plumb.CompileError, match=f"^<bytes>: .* {remedy}$"):
        plumb.diagnose(data)


def test_only_a_file_that_is_named_so_is_loaded_as_a_pt2(tmp_path, monkeypatch):
    for module in kinds.PYTORCH.modules:
        monkeypatch.setitem(sys.modules, module, object())
    data = zipped("m/data/weights/weight_0")
    for name in "model.onnx", "model.pt2":
        (tmp_path / name).write_bytes(data)
    for source in data, tmp_path / "model.onnx":
        with pytest.raises(plumb.CompileError, match="can run code when it is loaded"):
            plumb.compile(source)
    with pytest.raises(plumb.CompileError, match="a session cannot open a PyTorch model"):
        plumb.InferenceSession(tmp_path / "model.pt2")


@pytest.mark.parametrize(("data", "extra", "module"), FILES)
def test_the_native_compiler_names_the_extra(tmp_path, data, extra, module):
    path = tmp_path / "model.bin"
    path.write_bytes(data)
    Plumb(tmp_path).refuses_model(path, "Python package", f"pip install 'plumb-ml[{extra}]'")


@pytest.mark.parametrize(
    "data",
    [
        NEGATE.SerializeToString(),
        zipped("m/data.pkl"),
        zipped("m/data/0"),
        ATEN.replace("torch.aten.neg %x", 'torch.operator "onnx.Neg"(%x)').encode()
        + b"// It was torch.aten.neg.",
        b'%y = stablehlo.negate %x : tensor<2xf32> loc("torch.aten.neg")',
        b"ML\xefR\rMLIR22.0.0\0tosa\0",
    ],
    ids=["onnx", "checkpoint", "torchscript", "torch-onnx", "stablehlo", "tosa"],
)
def test_other_files_are_left_to_the_compiler(data):
    assert kinds.kind_of_bytes(data) is None


def test_only_the_start_of_a_file_is_read(tmp_path):
    with open(tmp_path / "huge.mlir", "w") as file:
        file.write(ATEN)
        file.truncate(1 << 40)
    assert kinds.kind_of_file(file.name) is kinds.TURBINE


def test_compiling_onnx_imports_no_framework(tmp_path):
    program = "import plumb, sys; plumb.compile(sys.argv[1], cpu='host'); print(*sys.modules)"
    path = Plumb(tmp_path).save(NEGATE)
    modules = subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    frameworks = {"torch", "torch_mlir", "jax", "jaxlib", "tosa_converter_for_tflite", "onnx"}
    assert "plumb._compile" in modules and not frameworks & {*modules}


def test_what_is_no_model_or_takes_no_examples_is_refused():
    with pytest.raises(TypeError, match=r"a model must be a path, .* not function"):
        plumb.compile(lambda x: x)
    with pytest.raises(plumb.CompileError, match=r"only for a torch\.nn\.Module"):
        plumb.compile(NEGATE, (1,))
    with pytest.raises(plumb.CompileError, match="a dict by the models' names"):
        plumb.compile({"a": NEGATE}, {"b": (1,)})


def test_the_command_passes_on_a_pipe_that_it_has_looked_at():
    done = command("compile", "-", "--cpu=host", input=NEGATE.SerializeToString())
    assert done.stdout == plumb.compile(NEGATE, cpu="host")


def test_the_command_leaves_standard_input_alone_if_it_holds_no_model(tmp_path):
    done = command("compile", Plumb(tmp_path).save(NEGATE), "-o", "-", input=ATEN.encode()[:-9])
    assert plumb.load(done.stdout)([1, -2]).tolist() == [-1, 2]
