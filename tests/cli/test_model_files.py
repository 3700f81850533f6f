"""Text as people save it, and files that they mistake for a model."""

import codecs
import io
import pickle
import zipfile

import pytest
from mlir_text import function

VECTOR = "!torch.vtensor<[3],f32>"
TEXTS = {
    "stablehlo": function('%y = stablehlo.negate %v : <3xf32> loc("négatif")', "%y: <3xf32>"),
    "tosa": function("%y = tosa.abs %v : (<3xf32>) -> <3xf32> // \U0001f600", "%y: <3xf32>"),
    "torch": f"""func.func @main(%v: {VECTOR}) -> {VECTOR}
        attributes {{torch.onnx_meta.opset_version = 21 : si64}} {{
      %y = torch.operator "onnx.Neg"(%v) : ({VECTOR}) -> {VECTOR}
      return %y : {VECTOR}
    }}""",
}
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def write(plumb, data):
    path = plumb.new_path(".bin")
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("dialect", TEXTS)
def test_every_encoding_and_line_end_gives_the_same_model(plumb, dialect):
    clean = plumb.emit(TEXTS[dialect], "imported")
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        for line_end in "\n", "\r\n", "\r":
            saved = ("\ufeff" + TEXTS[dialect].replace("\n", line_end)).encode(encoding)
            assert plumb.emit(write(plumb, saved), "imported") == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_ir_text_in_every_encoding_and_line_end(plumb, encoding, line_end):
    def save(text):
        return write(plumb, ("\ufeff// Négatif.\n" + text).replace("\n", line_end).encode(encoding))

    clean = plumb.emit(TEXTS["stablehlo"], "imported", "--with-weights")
    assert plumb.succeed("opt", save(clean)) == clean
    assert plumb.emit(save(clean), "imported", "--with-weights") == clean
    plumb.refuses_model(save(clean + "!"), f"line {len(clean.splitlines()) + 2}:1")


def test_a_binary_file_that_powershell_took_for_text(plumb):
    mangled = codecs.BOM_UTF16_LE + "\x08\x0a\x12\x07pytorch".encode("utf-16-le")
    plumb.refuses_model(write(plumb, mangled), "UTF-16", "-o")
    plumb.refuses_model(write(plumb, TEXTS["tosa"].encode("utf-16")[:-1]), "UTF-16")


def zipped(name):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), pickle.dumps({}))
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "kind", "remedy"),
    [
        (LFS_POINTER.encode(), "Git LFS", "git lfs pull"),
        (LFS_POINTER.encode("utf-16"), "Git LFS", "git lfs pull"),
        (b"\x20\0\0\0TFL3\0\0\0\0", "TensorFlow Lite", "tosa-converter-for-tflite"),
        (zipped("model/data.pkl"), "PyTorch", "export the model to ONNX"),
        # Before it wrote archives, torch.save began with this number.
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch", "export the model to ONNX"),
        (zipped("module.fb"), ".vmfb", "compile its source"),
        (b"\xb4\x11\0\0\x08\0\0\0IREE", ".vmfb", "compile its source"),
    ],
    ids=["lfs", "lfs-utf16", "tflite", "pt", "legacy-pt", "vmfb", "bare-vmfb"],
)
def test_a_foreign_file_is_refused_with_what_to_do_instead(plumb, data, kind, remedy):
    plumb.refuses_model(write(plumb, data), kind, remedy)


@pytest.mark.parametrize(
    "start",
    [
        '#name = loc("linalg.norm")',
        '#name = loc("onnx.Add"(unknown))',
        '#names = {inputs = "onnx.input", tosa.level = 1}',
    ],
)
def test_only_an_operation_tells_the_dialect(plumb, start):
    assert "neg" in plumb.emit(start + "\n" + TEXTS["stablehlo"], "imported")


def test_text_that_is_cut_anywhere_is_called_truncated(plumb):
    body = """%w = stablehlo.constant dense<"0x0000803F0000004000004040"> : <3xf32>
    %y = stablehlo.slice %w [0:3] : (<3xf32>) -> <3xf32>"""
    text = function(body, "%y: <3xf32>")
    for length in range(20, len(text) - 2, 7):
        if "{" in text[:length] or ")" not in text[:length]:
            plumb.refuses_model(text[:length], "truncated")
