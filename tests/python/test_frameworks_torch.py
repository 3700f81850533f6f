"""The ways to give a PyTorch model, beside eager PyTorch's results."""

import sys

import plumb
import pytest
import torch
from console import command
from torch import nn

from helpers import Plumb, assert_close


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 400)

    def forward(self, x):
        return self.linear(x).tanh()


LAYER, X = Layer().eval().requires_grad_(False), torch.randn(3, 8)
SHAPES = {"x": {0: torch.export.Dim("batch")}}


def check(model, batch):
    x = torch.randn(batch, 8)
    assert_close([model(x=x.numpy())], [LAYER(x).numpy()])


@pytest.fixture(scope="module")
def program():
    return torch.export.export(LAYER, (X,), dynamic_shapes=SHAPES)


def test_a_module_takes_examples_and_dynamic_shapes():
    model = plumb.load(plumb.compile(LAYER, (X,), dynamic_shapes=SHAPES, cpu="host"))
    assert model.inputs[0].shape == ("batch", 8)
    check(model, 5)
    found = plumb.diagnose(LAYER, X.numpy(), LAYER(X).numpy(), example_inputs=(X,), cpu="host")
    assert found.verdict == "match"


def test_a_dict_takes_examples_by_name(program):
    models = {"one": LAYER, "three": LAYER, "any": program}
    model = plumb.load(plumb.compile(models, {"one": X[:1], "three": X}, cpu="host"))
    for name, batch in ("one", 1), ("three", 3), ("any", 7):
        check(model.select(name), batch)


def test_the_command_takes_a_pt2_file(tmp_path, program):
    torch.export.save(program, tmp_path / "layer.pt2")
    done = command("compile", "layer.pt2", "--cpu=host", "-o", "layer.plumb", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    check(plumb.load(tmp_path / "layer.plumb"), 5)
    assert "source: layer.pt2 " in Plumb(tmp_path).succeed("dump-module", "layer.plumb")


def test_a_truncated_pt2_is_refused(tmp_path, program):
    torch.export.save(program, path := tmp_path / "layer.pt2")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(plumb.CompileError, match=r"layer.pt2: PyTorch could not read the \.pt2"):
        plumb.compile(path)


def test_a_module_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(plumb.CompileError, match=r"^<Layer>: .*pip install 'plumb-ml\[torch\]'$"):
        plumb.compile(LAYER, X)
