"""What plumb.compile makes of PyTorch's modules and programs, beside eager PyTorch."""

import copy
import io
import math

import numpy as np
import plumb
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves


class Function(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def load(model, examples=None, shapes=None):
    return plumb.load(plumb.compile(model, examples, dynamic_shapes=shapes, cpu="host"))


def check(model, module, *args, **kwargs):
    results = model(*(x.numpy() for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)))
    with torch.no_grad():
        expected = [y.numpy() for y in tree_leaves(module(*args, **kwargs)) if y is not None]
    for y, z in zip(tree_leaves(results), expected, strict=True):
        np.testing.assert_allclose(y, z, rtol=1e-4, atol=1e-5, strict=True)


def signature(tensors):
    return {tensor.name: tensor.shape for tensor in tensors}


def test_names_carry_over_and_nothing_is_printed(capfd, recwarn):
    def forward(X, pair, double=False, mask=None):
        return {
            "add": X + pair[0].sum() - pair[1].sum(),
            "X": X,
            "none": None,
            "m": mask * (1 + double),
        }

    module, x = Function(forward), torch.randn(1, 3)
    examples = {"mask": x, "double": True, "X": x, "pair": (x, x)}
    model = load(module, examples, {"X": {0: "batch"}, "pair": (None, {1: Dim("n")})})
    inputs = {"mask": (1, 3), "X": ("batch", 3), "pair.0": (1, 3), "pair.1": (1, "n")}
    assert signature(model.inputs) == inputs
    assert signature(model.results) == {"add": ("batch", 3), "output.X": ("batch", 3), "m": (1, 3)}
    check(model, module, mask=-x, double=True, X=torch.randn(4, 3), pair=(x + 1, torch.randn(1, 7)))
    assert (capfd.readouterr(), recwarn.list) == (("", ""), [])


def test_a_program_and_its_file(tmp_path):
    module = nn.Linear(3, 2)
    shapes = [{0: Dim("batch", max=9)}]
    program = torch.export.export(module, (torch.randn(4, 3),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    models = load(program), load(tmp_path / "model.pt2")
    assert signature(models[0].inputs) == {"input": ("batch", 3)}
    for model in models:
        check(model, module, torch.randn(1, 3))
        with pytest.raises(plumb.InputError, match="<= 9"):
            model(np.zeros((10, 3), np.float32))
    with pytest.raises(plumb.CompileError, match=r"only with a torch\.nn\.Module"):
        load(program, torch.randn(4, 3))


def test_sizes_that_take_another_branch_are_refused_by_the_run():
    def forward(*inputs):
        x, y = inputs
        n, m = x.shape[0], y.shape[0]
        is_usual = math.trunc(n * 0.7) > 3 and n % 2 == 0 and m != n // 2
        return x + y.sum() if is_usual else -x

    module = Function(forward)
    model = load(module, (torch.randn(8), torch.randn(3)), (({0: "n"}, {0: "m"}),))
    check(model, module, torch.randn(6), torch.randn(4))
    for n, m in (4, 3), (7, 4), (10, 5):
        with pytest.raises(plumb.InputError, match="traced on condition that"):
            model(np.zeros(n, np.float32), np.zeros(m, np.float32))


def test_a_table_of_positions_bounds_the_length():
    table = torch.randn(9)
    module = Function(lambda x: x + table[: x.shape[0]])
    model = load(module, torch.randn(3), [{0: "n"}])
    check(model, module, torch.randn(9))
    with pytest.raises(plumb.InputError):
        model(np.zeros(10, np.float32))


def test_a_size_of_one_is_refused_only_if_its_branch_differs():
    short_cut = Function(lambda x: x.cumsum(0) if x.shape[0] > 1 else x)
    check(load(short_cut, torch.randn(3), [{0: "n"}]), short_cut, torch.randn(1))
    model = load(Function(lambda x: x + 1 if x.shape[0] > 1 else x), torch.randn(3), [{0: "n"}])
    with pytest.raises(plumb.InputError, match="> 1"):
        model(np.zeros(1, np.float32))


def test_a_recurrent_layer_keeps_a_dynamic_length():
    module = nn.LSTM(3, 4, batch_first=True)
    check(load(module, torch.randn(2, 5, 3), [{1: "length"}]), module, torch.randn(2, 7, 3))


def test_a_branch_on_data_needs_torch_cond():
    module = Function(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))
    model = load(module, torch.ones(3))
    for x in torch.ones(3), -torch.ones(3):
        check(model, module, x)
    with pytest.raises(plumb.CompileError, match="depends on the values in a tensor"):
        load(Function(lambda x: x if x.sum() > 0 else -x), torch.ones(3))


class Counter(nn.Module):
    def __init__(self, as_buffer):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(3)) if as_buffer else torch.zeros(3)

    def forward(self, x):
        self.total = self.total + x.sum(0)
        return self.total * 2


@pytest.mark.parametrize(
    ("module", "sentence"),
    [
        (nn.Dropout(), "call its eval"),
        (nn.BatchNorm1d(3), "call its eval"),
        (Function(lambda x: x.data.add_(1) * 2), "changes its input 'x' in place"),
        (Function(lambda x: setattr(x, "data", x + 1) or x * 2), "assigns to a tensor's .data"),
        (nn.ReLU(inplace=True), "changes its input 'input' in place"),
        (Counter(as_buffer=True).eval(), "changes its buffer 'total'"),
        (Counter(as_buffer=False).eval(), "changes its attribute 'total'"),
    ],
)
def test_side_effects_are_refused_and_do_not_happen(module, sentence):
    x = torch.randn(4, 3)
    state = x, module.state_dict(), getattr(module, "total", None), module.training
    before = copy.deepcopy(state)
    with pytest.raises(plumb.CompileError, match=sentence):
        load(module, x)
    after = x, module.state_dict(), getattr(module, "total", None), module.training
    torch.testing.assert_close(after, before)


def test_a_module_needs_examples_and_results_that_are_tensors():
    with pytest.raises(plumb.CompileError, match="it returns a BytesIO, and not only tensors"):
        load(Function(lambda x: (x + 1, io.BytesIO())), torch.ones(1))
    with pytest.raises(plumb.CompileError, match="needs example inputs"):
        load(nn.ReLU())
