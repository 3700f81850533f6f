"""torch.aten text in the forms that turbine writes. These tests need torch-mlir, but no PyTorch."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import plumb
import pytest

from helpers import Plumb, assert_close, random_floats

WEIGHTS, X = random_floats(3), random_floats(2, 3)
ROWS, ROW = "!torch.vtensor<[?,3],f32>", "!torch.vtensor<[3],f32>"
SCALE = f"""module @module {{
  util.global private @__auto.w$1 = dense_resource<w> : tensor<3xf32>
  func.func @main(%arg0: {ROWS}) -> {ROWS} {{
    %s = torch.symbolic_int "rows" {{min_val = 0, max_val = 99}} : !torch.int
    torch.bind_symbolic_shape %arg0, [%s], affine_map<()[s0] -> (s0, 3)> : {ROWS}
    %w = util.global.load @__auto.w$1 : tensor<3xf32>
    %0 = torch_c.from_builtin_tensor %w : tensor<3xf32> -> {ROW}
    %1 = torch.aten.mul.Tensor %arg0, %0 : {ROWS}, {ROW} -> {ROWS}
    return %1 : {ROWS}
  }}
}}
{{-#
  dialect_resources: {{ builtin: {{ w: "0x04000000{WEIGHTS.tobytes().hex()}" }} }}
#-}}
"""


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_globals_and_symbols_carry_over_in_any_encoding(encoding, end):
    model = plumb.load(plumb.compile(SCALE.replace("\n", end).encode(encoding), cpu="host"))
    assert model.inputs[0].shape == ("rows", 3)
    assert_close([model(X)], [X * WEIGHTS])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SCALE.partition("return")[0], r"cannot read it \(line 8: .*damaged"),
        (SCALE.replace("mul.Tensor", "logaddexp2_missing"), "line 8: .*logaddexp2_missing"),
        (SCALE.replace("mul.Tensor", "remainder.Tensor"), "remainder.Tensor the sign of"),
    ],
    ids=["truncated", "unknown", "miscompiled"],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, text, words):
    (path := tmp_path / "model.mlir").write_text(text)
    with pytest.raises(plumb.CompileError, match=f"^{path}: torch-mlir .*{words}"):
        plumb.compile(path)


def test_the_command_that_the_native_compiler_offers_works(tmp_path):
    tools = Plumb(tmp_path)
    path = tools.save(f"""func.func @main(%x: {ROWS}) -> {ROWS} {{
      %y = torch.aten.tanh %x : {ROWS} -> {ROWS}
      return %y : {ROWS}
    }}""")
    said = tools.call("compile", path, "-o", "never.plumb").stderr
    tool, *words = shlex.split(said.partition("convert it with: ")[2].replace("MODEL", path.name))
    subprocess.run([Path(sys.executable).with_name(tool), *words], cwd=tmp_path, check=True)
    assert_close([plumb.load(tools.compile(tmp_path / "model.mlir"))(X)], [np.tanh(X)])
