"""plumb.compile and plumb.diagnose."""

import subprocess
import sys

import numpy as np
import onnx
import plumb
import plumb._tools
import pytest
from parameter_files import safetensors

from helpers import TOOLS, Plumb, parse, random_floats

WEIGHTS = random_floats(3, 300)
MODEL = parse("g (float[n, m, 3] x) => (float[n, m, 300] y) { y = MatMul(x, w) }", {"w": WEIGHTS})
X = random_floats(2, 5, 3)


def test_options_are_the_tools_flags(tmp_path):
    tools = Plumb(tmp_path)
    path = tools.save(MODEL)
    flags = "--cpu=x86-64-v2,x86-64-v3", "--dim=n=2", "--input-shape=x=2x5x3", "--strip"
    options = {"dim": {"n": 2}, "input_shape": {"x": (2, 5, 3)}, "strip": True, "triple": None}
    module = plumb.compile(path, cpu=["x86-64-v2", "x86-64-v3"], demote_i64=False, **options)
    assert module == tools.compile(path, *flags).read_bytes()


def test_typical_dim_is_a_keyword(tmp_path):
    tools = Plumb(tmp_path)
    path = tools.save(MODEL)
    module = plumb.compile(path, cpu="host", typical_dim={"n": 500})
    assert module == tools.compile(path, "--cpu=host", "--typical-dim=n=500").read_bytes()
    with pytest.raises(plumb.CompileError, match="no dynamic dimension 'length'"):
        plumb.compile(path, typical_dim={"length": 500})


def test_a_dict_of_models_is_one_module(tmp_path):
    negate = parse("g (float[k] v) => (float[k] y) { y = Neg(v) }")
    models = {"first": Plumb(tmp_path).save(MODEL), "-x": negate, "again": MODEL}
    assert plumb.compile(models, cpu="host", output=tmp_path / "all.plumb") == b""
    first = plumb.load(tmp_path / "all.plumb")
    assert first.functions == ("first", "-x", "again")
    again = first.select("-x").select("again")
    assert first.select("-x")(np.float32([2])) == -2
    with pytest.raises(plumb.Error, match="absent"):
        first.select("absent")
    del first  # The module stays open for `again`.
    np.testing.assert_allclose(again(X), X @ WEIGHTS, atol=1e-5)
    with pytest.raises(plumb.CompileError, match="cannot be empty or hold = or /"):
        plumb.compile({"a=b": MODEL})


def test_the_flags_about_passes_are_keywords(capsys):
    text = plumb.compile(MODEL, emit="imported", with_weights=True)
    options = {
        "print_after": ["cse", "arrange-weights"],
        "disable_pass": "cse",
        "time_passes": True,
    }
    y = plumb.load(plumb.compile(text, cpu="host", **options))(X)
    np.testing.assert_allclose(y, X @ WEIGHTS, atol=1e-5)
    said = capsys.readouterr().err
    assert "After arrange-weights" in said and "After cse" not in said and "(total)" in said


def test_the_report_is_printed_and_is_no_part_of_the_module(capsys):
    assert plumb.compile(MODEL, cpu="host", report=True) == plumb.compile(MODEL, cpu="host")
    assert "Slow paths" in capsys.readouterr().err


def test_external_weights_are_found_beside_a_file_of_any_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy = onnx.load_from_string(MODEL.SerializeToString())
    onnx.save(copy, "-é =.onnx", save_as_external_data=True, location="weights")
    y = plumb.load(plumb.compile("-é =.onnx", cpu="host"))(X)
    np.testing.assert_allclose(y, X @ WEIGHTS, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("absent.onnx", {}, "absent.onnx"),
        (b"", {}, "empty"),
        (parse("g (float[1] x) => (float[1] y) { y = Imagined(x) }"), {}, "Imagined"),
        (MODEL, {"taget": "cpu"}, "^unknown flag --taget; did you mean --target"),
        (MODEL, {"precision": "f8"}, "precision cannot be 'f8'"),
    ],
)
def test_a_refusal_is_an_exception_with_the_compilers_message(model, options, words):
    with pytest.raises(plumb.CompileError, match=words):
        plumb.compile(model, **options)


def test_llvm_is_never_loaded_into_the_interpreter():
    program = "import plumb; plumb.load; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "_native" in maps and "libLLVM" not in maps and "libMLIR" not in maps


def test_numpy_is_imported_only_for_the_interface():
    program = (
        "import sys, plumb._tools; assert 'numpy' not in sys.modules; assert 'load' in dir(plumb);"
        " from plumb import *; load, __version__; assert not hasattr(plumb, 'absent')"
    )
    subprocess.check_call([sys.executable, "-c", program])


def test_a_missing_compiler_or_library_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(plumb._tools, "_FOLDER", tmp_path)
    with pytest.raises(plumb.CompileError, match=r"without its compiler.* plumb-ml wheel"):
        plumb.compile(MODEL)
    # The real tool, but it asks the loader for a library that no machine has.
    tool = tmp_path / "plumb-compile"
    tool.write_bytes((TOOLS / tool.name).read_bytes().replace(b"libMLIR.so", b"libGONE.so"))
    tool.chmod(0o755)
    with pytest.raises(plumb.CompileError, match=r"apt-get install libmlir-22 .* wheel.*libGONE"):
        plumb.compile(MODEL)


def test_right_values_are_a_match():
    found = plumb.diagnose(MODEL, X, X @ WEIGHTS, cpu="host")
    assert (found.verdict, found.benign, found.node) == ("match", True, None)
    assert plumb.diagnose(MODEL, [X], [None], cpu="host").verdict == "match"


def test_wrong_values_are_explained(tmp_path):
    module, page = plumb.compile(MODEL, cpu="host"), tmp_path / "why.html"
    wrong = {"y": X @ WEIGHTS + 1}
    found = plumb.diagnose(MODEL, {"x": X}, wrong, module=module, cpu="host", report=page)
    assert not found.benign and found.verdict in ("golden-wrong", "unexplained")
    assert found.details["explanation"] == found.explanation
    assert found.verdict in page.read_text()


def test_a_diagnosis_that_cannot_be_made_is_an_exception():
    with pytest.raises(plumb.Error, match="x"):
        plumb.diagnose(MODEL, X[0], cpu="host")


def test_weights_outside_the_module(tmp_path):
    file, tuned = tmp_path / "lr=1.safetensors", tmp_path / "tuned.safetensors"
    module = plumb.compile(MODEL, cpu="host", external_weights=file)
    tuned.write_bytes(safetensors({"w": -WEIGHTS}))
    for parameters, sign in ((file, 1), ([tuned, file], -1), ({"": str(tuned)}, -1)):
        y = plumb.load(module, parameters=parameters)(X)
        np.testing.assert_allclose(y, sign * X @ WEIGHTS, atol=1e-5)
    y = plumb.load(plumb.compile(MODEL, cpu="host", parameters=tuned))(X)
    np.testing.assert_allclose(y, -X @ WEIGHTS, atol=1e-5)
    tuned.write_bytes(safetensors({"w": WEIGHTS.T}))
    with pytest.raises(plumb.Error, match=r"'w' .* is 300x3xf32, but the model needs 3x300xf32"):
        plumb.load(module, parameters=tuned)


def test_samples_may_be_a_list_of_dicts(capsys):
    weights = random_floats(128, 128)
    model = parse(
        "g (float[n,128] file) => (float[n,128] y) { y = MatMul(file, w) }", {"w": weights}
    )
    samples = [{"file": random_floats(64, 128, seed=i)} for i in range(4)]
    module = plumb.compile(model, max_error=1e-3, samples=iter(samples), cpu="znver4,x86-64-v2")
    assert "chosen on 3 samples" in capsys.readouterr().err
    x = random_floats(9, 128)
    error = np.linalg.norm(plumb.load(module)(x) - x @ weights) / np.linalg.norm(x @ weights)
    assert 1e-5 < error < 1e-3
    with pytest.raises(plumb.CompileError, match="sample 0 must be a dict"):
        plumb.compile(model, max_error=1e-3, samples=[x])
    with pytest.raises(plumb.CompileError, match="one dict for each sample"):
        plumb.compile(model, max_error=1e-3, samples=samples[0])
