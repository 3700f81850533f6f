"""The files that tools are given: streams, links, odd paths, and files of the wrong kind."""

import gzip
import io
import os
import pickle
import pty
import shutil
import subprocess
import zipfile

import numpy as np
import onnx
import pytest

from helpers import TOOLS, assert_refusal, parse, random_floats

NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
PAIR = "g (float[n] x) => (float[n] a, float[n] b) { a = Neg(x) b = Abs(x) }"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_model_and_module_pass_through_standard_streams(plumb):
    with plumb.save(parse(NEGATE)).open("rb") as model, open(plumb.folder / "m", "wb") as module:
        plumb.succeed("compile", "-", stdin=model, stdout=module)
    with open(plumb.folder / "m", "rb") as module:
        text = plumb.succeed("run-module", "--module=-", "--input=1xf32=3", stdin=module)
    assert text.endswith("1xf32=-3\n")


def test_report_with_the_module_discarded(plumb):
    assert plumb.succeed("compile", plumb.save(parse(NEGATE)), "--report", "-o", os.devnull)
    assert os.stat(os.devnull).st_rdev


def test_failure_keeps_the_previous_file(plumb):
    (plumb.folder / "bad.onnx").write_text("no model")
    (plumb.folder / "m").write_text("previous")
    assert_refusal(plumb.call("compile", "bad.onnx", "-o", "m"), "bad.onnx")
    assert (plumb.folder / "m").read_text() == "previous"
    assert names(plumb.folder) == ["bad.onnx", "m"]


def test_output_is_written_through_a_link_and_keeps_its_mode(plumb):
    real = plumb.folder / "real"
    real.touch(0o600)
    (plumb.folder / "link").symlink_to("real")
    plumb.succeed("compile", plumb.save(parse(NEGATE)), "-o", "link")
    assert (plumb.folder / "link").is_symlink()
    assert real.stat().st_size and real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent/m", "No such"),
        (".", "folder"),
        ("file0.onnx", "the model itself"),
        ("m" * 300, "too long"),
    ],
)
def test_bad_destination_is_named(plumb, path, cause):
    assert_refusal(plumb.call("compile", plumb.save(parse(NEGATE)), "-o", path), path, cause)


@pytest.mark.parametrize("second", ["a.npy", "./a.npy", "link/a.npy"])
def test_one_file_cannot_take_two_outputs(plumb, compiled, second):
    (plumb.folder / "link").symlink_to(".")
    flags = ["--input=2xf32", "--output=@a.npy", f"--output=@{second}"]
    assert_refusal(plumb.call("run-module", f"--module={compiled(PAIR)}", *flags), "two outputs")


@pytest.mark.parametrize(
    ("tool", "flag"), [("run-module", "--output=@m"), ("benchmark-module", "--trace=m")]
)
def test_module_is_not_overwritten(plumb, compiled, tool, flag):
    shutil.copy(compiled(NEGATE), plumb.folder / "m")
    assert_refusal(plumb.call(tool, "--module=m", "--input=2xf32", flag), "the module itself")


def test_result_may_take_the_place_of_its_trace(plumb, compiled):
    flags = ["--input=2xf32=3", "--trace_dispatches=.", "--output=@y.npy"]
    plumb.succeed("run-module", f"--module={compiled(NEGATE)}", *flags)
    assert names(plumb.folder) == ["index.json", "y.npy"]
    assert np.load(plumb.folder / "y.npy").tolist() == [-3, -3]


def test_paths_may_have_spaces_and_accents(plumb):
    folder = plumb.folder / "mes modèles, 模型 (v2) 100%"
    folder.mkdir()
    x, w = random_floats(2000), random_floats(2000, seed=1)
    model = parse("g (float[2000] x) => (float[2000] y) { y = Add(x, w) }", {"w": w})
    source, module = folder / "été=1.onnx", folder / ("é" * 124 + ".plumb")
    onnx.save(model, source, save_as_external_data=True, location="poids d'été")
    np.save(folder / "à=b.npy", x)
    np.save(folder / "espéré.npy", x + w)
    tensors = [f"--input=x=@{folder}/à=b.npy", f"--expected_output=@{folder}/espéré.npy"]
    plumb.succeed("compile", source, "--cpu=host", "-o", module)
    plumb.succeed("run-module", f"--module={module}", *tensors, f"--trace_dispatches={folder}/ç a")
    assert (np.load(folder / "ç a/y.npy") == x + w).all()
    assert "été=1.onnx" in plumb.succeed("dump-module", module)
    plumb.succeed("diagnose", source, f"--module={module}", *tensors, f"--report={folder}/ü.html")
    assert str(source) in (folder / "ü.html").read_text()
    plumb.succeed("compile", source, "--emit=standalone", "-o", folder / "1 été.o")
    assert "int model_1___t___run(" in (folder / "1 été.h").read_text()


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, b"contents")
    return file.getvalue()


# As Git LFS's specification has it. It is as long as the file that it stands for.
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 128\n"


@pytest.mark.parametrize(
    ("content", "kind", "for_a_module", "for_a_tensor"),
    [
        (POINTER, "Git LFS pointer", "git lfs pull", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite", "tosa-converter", "numpy.save"),
        (zipped("model/data.pkl", "model/version"), "PyTorch", "to ONNX", "numpy.save"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch", "to ONNX", "numpy.save"),
        (zipped("module.fb"), ".vmfb", "plumb-compile", "numpy.save"),
        (parse(NEGATE).SerializeToString(), "ONNX model", "plumb-compile", "numpy.save"),
        (b"module @m {}", "MLIR model", "plumb-compile", "numpy.save"),
        (gzip.compress(b"anything"), "gzip", "unpack", "unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistaken_file_is_recognised(plumb, compiled, content, kind, for_a_module, for_a_tensor):
    (plumb.folder / "f").write_bytes(content)
    for command in ["run-module", "--module=f"], ["dump-module", "f"]:
        assert_refusal(plumb.call(*command), "f is not a Plumb module", kind, for_a_module)
    run = ["run-module", f"--module={compiled(NEGATE)}"]
    assert_refusal(plumb.call(*run, "--input=@f"), "f is not a tensor", kind, for_a_tensor)
    assert_refusal(plumb.call(*run, "--input=999xf32=@f"), kind)


@pytest.mark.parametrize(
    ("content", "given", "kind"),
    [
        (POINTER, f"{len(POINTER) // 4}xf32=@x.pb.bin", "Git LFS"),
        (POINTER, "@x.pb", "Git LFS"),
        (parse(NEGATE).SerializeToString(), "@x.pb", "ONNX model"),
    ],
    ids=["raw", "pointer", "model"],
)
def test_mistaken_file_is_recognised_where_data_has_no_mark(plumb, compiled, content, given, kind):
    (plumb.folder / given.split("@")[1]).write_bytes(content)
    assert_refusal(
        plumb.call("run-module", f"--module={compiled(NEGATE)}", f"--input={given}"), kind
    )


def test_long_work_shows_progress_on_a_terminal(plumb, compiled):
    screen, terminal = pty.openpty()
    flags = [f"--module={compiled(NEGATE)}", "--seconds=100"]
    with subprocess.Popen([TOOLS / "plumb-benchmark-module", *flags], stderr=terminal) as process:
        os.close(terminal)
        shown = os.read(screen, 100)
        process.terminate()
    os.close(screen)
    assert b"timing" in shown


def test_module_is_not_printed_on_a_terminal(plumb):
    screen, terminal = pty.openpty()
    done = plumb.call("compile", plumb.save(parse(NEGATE)), stdout=terminal)
    os.close(screen)
    os.close(terminal)
    assert_refusal(done, "-o")
