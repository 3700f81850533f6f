"""Named parameters in IREE's text, and the three formats of file that give them values."""

import numpy as np
import pytest
from mlir_text import function, spelled
from parameter_files import gguf, irpa, read_safetensors, safetensors

from helpers import assert_close, assert_refusal, random_floats

# As iree-import-onnx --externalize-params writes it.
TORCH = """module {
  util.global private @fc.weight = #stream.parameter.named<"model"::"fc.weight"> : tensor<4x6xf32>
  util.global private @"q/1" = #stream.parameter.named<"model"::"q/1"> : tensor<6xi8>
  func.func @g(%arg0: !torch.vtensor<[2,4],f32>) -> !torch.vtensor<[2,6],f32>
      attributes {torch.onnx_meta.opset_version = 17 : si64} {
    %fc.weight = util.global.load @fc.weight : tensor<4x6xf32>
    %0 = torch_c.from_builtin_tensor %fc.weight : tensor<4x6xf32> -> !torch.vtensor<[4,6],f32>
    %q2F1 = util.global.load @"q/1" : tensor<6xi8>
    %1 = torch_c.from_builtin_tensor %q2F1 : tensor<6xi8> -> !torch.vtensor<[6],ui8>
    %none = torch.constant.none
    %2 = torch.operator "onnx.MatMul"(%arg0, %0) : (!torch.vtensor<[2,4],f32>,
        !torch.vtensor<[4,6],f32>) -> !torch.vtensor<[2,6],f32>
    %3 = torch.operator "onnx.Cast"(%1) {torch.onnx.to = 1 : si64}
        : (!torch.vtensor<[6],ui8>) -> !torch.vtensor<[6],f32>
    %4 = torch.operator "onnx.Add"(%2, %3)
        : (!torch.vtensor<[2,6],f32>, !torch.vtensor<[6],f32>) -> !torch.vtensor<[2,6],f32>
    return %4 : !torch.vtensor<[2,6],f32>
  }
}"""
NAME = 'b "é😀'
GLOBAL = spelled('util.global private @w = #stream.parameter.named<"base"::"w"> : <2x3xf32>\n')
BODY = r"""%w = util.global.load @w : <2x3xf32>
    %b = flow.tensor.constant #flow.parameter.named<"b \22\C3\A9\F0\9F\98\80"> : <2x3xf32>"""
STABLEHLO = GLOBAL + function(
    BODY + "\n%p = stablehlo.multiply %x, %w : <2x3xf32>\n%y = stablehlo.add %p, %b : <2x3xf32>",
    "%y: <2x3xf32>",
    "%x: <2x3xf32>",
)
TOSA = GLOBAL + function(
    BODY
    + "\n%p = tosa.maximum %x, %w : (<2x3xf32>, <2x3xf32>) -> <2x3xf32>"
    + "\n%y = tosa.add %p, %b : (<2x3xf32>, <2x3xf32>) -> <2x3xf32>",
    "%y: <2x3xf32>",
    "%x: <2x3xf32>",
)
X, W, B = random_floats(2, 3), random_floats(2, 3, seed=1), np.full((2, 3), 1.5, np.float32)
WEIGHTS = {"w": W, NAME: B}
each_format = pytest.mark.parametrize("form", [safetensors, gguf, irpa])


def flag_for(plumb, form, tensors, scope=""):
    path = plumb.new_path("." + form.__name__)
    path.write_bytes(form(tensors))
    return f"--parameters={scope}{path.name}"


def refusal(plumb, module, *flags):
    return plumb.call("run-module", f"--module={module}", *flags)


@each_format
def test_a_file_is_given_when_opening_or_when_compiling(plumb, form):
    flag = flag_for(plumb, form, {"unused": random_floats(5), **WEIGHTS})
    assert_close(plumb.run(plumb.compile(STABLEHLO, "--cpu=host"), [X], flag), [X * W + B])
    assert_close(plumb.run(plumb.compile(STABLEHLO, "--cpu=host", flag), [X]), [X * W + B])


def test_tosa(plumb):
    actual = plumb.run(plumb.compile(TOSA, "--cpu=host"), [X], flag_for(plumb, irpa, WEIGHTS))
    assert_close(actual, [np.maximum(X, W) + B])


def test_the_text_of_iree_import_onnx(plumb):
    x, w, q = random_floats(2, 4), random_floats(4, 6), np.uint8([0, 1, 127, 128, 200, 255])
    flag = flag_for(plumb, irpa, {"fc.weight": w, "q/1": q}, "model=")
    assert_close(plumb.run(plumb.compile(TORCH, "--cpu=host"), [x], flag), [x @ w + q])
    embedded = plumb.compile(
        TORCH, "--cpu=host", flag.replace("--parameters", "--iree-parameter-import")
    )
    assert_close(plumb.run(embedded, [x]), [x @ w + q])
    assert_refusal(
        plumb.call("diagnose", plumb.save(TORCH), "--cpu=host"), "parameter", "--parameters"
    )


def test_ir_keeps_its_parameters(plumb):
    text = plumb.save_ir(plumb.emit(STABLEHLO, "imported", "--with-weights"))
    flag = flag_for(plumb, safetensors, WEIGHTS)
    assert_close(plumb.run(plumb.compile(text, "--cpu=host"), [X], flag), [X * W + B])
    assert_close(plumb.run(plumb.compile(text, "--cpu=host", flag), [X]), [X * W + B])


def test_the_weights_of_mlir_are_named_after_their_globals_or_ops(plumb):
    values = f'dense<"0x{W.tobytes().hex()}"> : <2x3xf32>'
    body = f"""%w = util.global.load @first : <2x3xf32>
        %second = stablehlo.constant {values}
        %y = stablehlo.subtract %w, %second : <2x3xf32>"""
    text = spelled("util.global private @first = dense<1.5> : <2x3xf32>\n")
    text += function(body, "%y: <2x3xf32>", "")
    module = plumb.compile(text, "--cpu=host", "--external-weights=w.safetensors")
    written = read_safetensors(plumb.folder / "w.safetensors")
    assert_close([written["first"], written["second"]], [B, W])
    assert_close(plumb.run(module, [], flag_for(plumb, gguf, {"first": X, "second": B})), [X - B])


def test_a_scope_comes_before_a_file_with_none_and_then_the_first_file_wins(plumb):
    module = plumb.compile(STABLEHLO, "--cpu=host")
    flags = [
        flag_for(plumb, safetensors, {"w": X, NAME: X}, "other="),
        flag_for(plumb, gguf, {"w": X, NAME: B}),
        flag_for(plumb, irpa, {"w": W}, "base="),
        flag_for(plumb, safetensors, {NAME: X}),
    ]
    assert_close(plumb.run(module, [X], *flags), [X * W + B])
    assert_refusal(refusal(plumb, module, flags[0]), "is not in other=")
    (plumb.folder / "lr=1.irpa").write_bytes(irpa({"w": W}, following=irpa({NAME: B})))
    assert_close(plumb.run(module, [X], "--parameters=./lr=1.irpa"), [X * W + B])


@each_format
def test_a_missing_misshapen_or_mistyped_parameter_is_refused_by_name(plumb, form):
    module = plumb.compile(STABLEHLO, "--cpu=host")
    faults = [{}, {"w": W[:1]}, {"w": np.float16(W)}]
    if form is not irpa:  # It states only lengths.
        faults += [{"w": W.T}, {"w": W.view(np.int32)}]
    for fault in faults:
        flag = flag_for(plumb, form, {NAME: B, **fault})
        assert_refusal(refusal(plumb, module, flag), "parameter 'w'", "2x3xf32")
        plumb.refuses_model(STABLEHLO, "parameter 'w'", "2x3xf32", flags=[flag])
    assert_refusal(refusal(plumb, module), "has no value", "--parameters")


def test_quantised_gguf_tensors_are_bytes_and_booleans_are_made_canonical(plumb):
    body = """%q = flow.tensor.constant #flow.parameter.named<"q"> : <68xi8>
        %m = flow.tensor.constant #flow.parameter.named<"m"> : <3xi1>
        %n = stablehlo.convert %m : (<3xi1>) -> <3xi32>"""
    module = plumb.compile(function(body, "%q: <68xi8>, %n: <3xi32>", ""), "--cpu=host")
    blocks, q8_0 = np.arange(68, dtype=np.int8), 8
    (plumb.folder / "q.gguf").write_bytes(gguf({"q": blocks}, {"q": (q8_0, (2, 32))}))
    flags = "--parameters=q.gguf", flag_for(plumb, irpa, {"m": np.uint8([0, 2, 255])})
    assert_close(plumb.run(module, [], *flags, results=2), [blocks, np.int32([0, 1, 1])])


@each_format
def test_a_damaged_file_is_refused_in_a_sentence(plumb, form):
    module, whole = plumb.compile(STABLEHLO, "--cpu=host"), form({NAME: B, "w": W})
    path, random = plumb.folder / "damaged", np.random.default_rng(0)
    needed = whole.index(W.tobytes()) + W.nbytes
    for length in [0, 3, 9, *random.integers(10, needed, 6), needed - 1]:
        path.write_bytes(whole[:length])
        assert_refusal(refusal(plumb, module, "--parameters=damaged"), "damaged")
    inputs = plumb.input_flags([X])
    for at in random.integers(0, needed - W.nbytes, 20):
        path.write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
        done = refusal(plumb, module, "--parameters=damaged", *inputs)
        if done.returncode:
            assert_refusal(done, "damaged")
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert_refusal(refusal(plumb, module, "--parameters=damaged"), "Git LFS pointer")
    assert_refusal(refusal(plumb, module, "--parameters=absent"), "absent")
