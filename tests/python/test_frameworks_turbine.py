"""What turbine itself writes, beside eager PyTorch's results."""

import plumb
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from iree.turbine import aot
from torch import nn

from helpers import assert_close

IMAGES = torch.randn(3, 3, 8, 8)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        return self.total.add_(x) * 2


def convolutions():
    """Its dense layer is large enough for turbine to put in a global."""
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_()
    layers = nn.Conv2d(3, 8, 3, padding=1), norm, nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(128, 40)).eval()


def compiled(model, *args, **options):
    text = str(aot.export(model, args=args or None, **options).mlir_module)
    return plumb.compile(text.encode(), cpu="host")


def check(model, module, x, **options):
    assert_close([model(x.numpy(), **options)], [module(x).detach().numpy()])


@pytest.mark.parametrize(
    ("module", "x"),
    [
        (convolutions(), IMAGES),
        (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(3, 5, 16)),
        (nn.Sequential(nn.Embedding(50, 8), nn.LayerNorm(8), nn.GELU()), torch.arange(3) * 9),
    ],
    ids=["convolutions", "encoder", "embedding"],
)
def test_the_batch_stays_dynamic_under_its_symbol(module, x):
    program = torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    model = plumb.load(compiled(program, import_symbolic_shape_expressions=True))
    assert [model.inputs[0].shape[0]] == [str(symbol) for symbol in program.range_constraints]
    check(model, module, x)
    check(model, module, x[:2])


def test_externalised_parameters_come_from_a_file(tmp_path):
    module, tuned = convolutions(), convolutions()
    aot.externalize_module_parameters(module)
    aot.save_module_parameters(tmp_path / "base.irpa", module)
    safetensors.torch.save_file(tuned.state_dict(), tmp_path / "tuned.safetensors")
    code = compiled(module, IMAGES)
    check(plumb.load(code, parameters=tmp_path / "base.irpa"), module, IMAGES)
    check(plumb.load(code, parameters=tmp_path / "tuned.safetensors"), tuned, IMAGES)


def test_a_buffer_that_changes_becomes_state():
    x, module = torch.randn(3), Total()
    model = plumb.load(compiled(Total(), x))
    state = model.state()
    check(model, module, x, state=state)
    check(model, module, x, state=state)


def test_a_negative_index_counts_from_the_end():
    def pick_and_put(x):
        index = x[:, 0, 0, :2].argmax(1) - 2
        return x[:, :, index].sum(2) + x.index_put((index[:1],), x[:1] * 2).sum(2)

    module = Function(pick_and_put)
    check(plumb.load(compiled(module, IMAGES)), module, IMAGES)


def test_masked_attention_is_named_and_compiles_once_it_is_decomposed():
    module = Function(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True))
    program = torch.export.export(module, (IMAGES,))
    with pytest.raises(plumb.CompileError, match=r"lacks torch\.aten\.scaled_dot_product_att"):
        compiled(program)
    table = torch.export.default_decompositions()
    attention = {op: table[op] for op in table if "scaled_dot_product" in str(op)}
    check(plumb.load(compiled(program.run_decompositions(attention))), module, IMAGES)


@pytest.mark.parametrize(
    ("module", "words"),
    [(nn.MaxPool2d(3, 2, ceil_mode=True), "ceil_mode"), (nn.PReLU(3), "slopes")],
)
def test_what_torch_mlir_would_get_wrong_is_refused(module, words):
    with pytest.raises(plumb.CompileError, match=words):
        compiled(module, IMAGES)
