"""torch.compile(model, backend="plumb"), beside eager PyTorch."""

import copy
import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import plumb
import pytest
import torch
import torch.nn.functional as F
from plumb._torch import compiled, graph, modules
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def calls_of(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)

    def counting(*args, **kwargs):
        calls.append(args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counting)
    return calls


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("PLUMB_CACHE_DIR", str(tmp_path / "cache"))
    return calls_of(monkeypatch, modules, "compile_into")


@pytest.fixture
def exports(monkeypatch, compilations):
    return calls_of(monkeypatch, graph.Graph, "export")


def by_plumb(function, **options):
    return torch.compile(function, backend="plumb", **{"fullgraph": True, **options})


def check(function, *calls, rtol=1e-4, atol=1e-5, **options):
    """Compares the results of each call, and what it does to its arguments."""
    fast = by_plumb(function, **options)
    for args in calls:
        theirs = copy.deepcopy(args)
        assert_close((fast(*args), args), (function(*theirs), theirs), rtol=rtol, atol=atol)


def network():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)
    return nn.Sequential(*layers).eval()


def test_each_way_to_change_weights_gives_the_new_result(exports, compilations):
    model, x = network(), torch.randn(2, 3, 4, 4)
    fast = by_plumb(model)

    def step():
        with torch.enable_grad():
            model(x).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()

    changes = [
        lambda: model.load_state_dict(network().state_dict()),
        lambda: model.load_state_dict(network().state_dict(), assign=True),
        step,
        lambda: setattr(model[4].weight, "data", torch.randn(5, 32)),
        lambda: model[4].weight.data.mul_(2),
        lambda: model[4].weight.data[2, 3:5].add_(1),
        lambda: model[4].weight.detach().numpy().__imul__(2),
        lambda: model[4].weight[2, 11:18].add_(1),
        lambda: model[1].running_mean.add_(1),
    ]
    fast(x)
    for change in changes:
        for _ in range(compiled._SHORT_LIFE):
            before = fast(x)
        change()
        assert not torch.allclose(before, model(x))
        assert_close(fast(x), model(x))
    assert (len(exports), len(compilations)) == (1, 1 + len(changes))


def test_a_graph_may_read_the_data_of_a_watched_parameter():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.bias.data

    model = Scaled(4, 4)
    fast = torch.compile(model, backend="plumb", fullgraph=True)
    for x in torch.randn(2, 4), torch.randn(3, 2, 4):  # The second is traced while it is watched.
        assert_close(fast(x), model(x))


def test_a_fused_optimiser_that_moves_a_few_rows_is_noticed():
    model, ids = nn.Embedding(100, 8), torch.tensor([5, 7])
    fast = by_plumb(model)
    before = fast(ids)
    with torch.enable_grad():
        model(ids).sum().backward()
    torch.optim.SGD(model.parameters(), 0.5, fused=True).step()
    assert_close(fast(ids), before - 0.5)


def test_threads_may_make_their_first_calls_together():
    model = nn.Sequential(nn.Linear(16, 16), nn.GELU()).requires_grad_(False)
    fast, inputs = by_plumb(model), [torch.randn(1 + i % 4, 16) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert_close([*pool.map(fast, inputs)], [*map(model, inputs)])


def test_instances_keep_their_own_modules_while_they_live(compilations, monkeypatch):
    made = calls_of(monkeypatch, compiled._Instance, "__init__")
    models, x = [network(), network()], torch.randn(2, 3, 4, 4)
    for i in 0, 1, 0, 1:
        assert_close(by_plumb(models[i])(x), models[i](x))
    assert len(compilations) == 2
    instances = [weakref.ref(args[0]) for args in made]
    del made[:], compilations[:], models[1]
    gc.collect()
    assert [instance() is None for instance in instances] == [False, True]


def test_weights_that_keep_changing_become_inputs(compilations):
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    fast = by_plumb(model)
    with pytest.warns(UserWarning, match="takes them as inputs"):
        for _ in range(8):
            model.weight.add_(1)
            assert_close(fast(x), model(x))
    assert len(compilations) == 1 + compiled._MOST_SHORT_LIVES


def test_a_model_made_in_inference_mode():
    with torch.inference_mode():
        model, x = network(), torch.randn(2, 3, 4, 4)
        fast = by_plumb(model)
        assert_close(fast(x), model(x))
        model.load_state_dict(network().state_dict())
        assert_close(fast(x), model(x))


def test_the_cache_spares_the_export(exports):
    model, x = network(), torch.randn(2, 3, 4, 4)
    for _ in range(2):
        torch.compiler.reset()
        check(model, (x,))
    assert len(exports) == 1


def test_the_cache_sees_into_functions_that_the_graph_only_names(compilations):
    for factor in 2, 3:
        torch.compiler.reset()
        scale = torch.compiler.allow_in_graph(lambda x, factor=factor: x * factor)
        check(lambda x, scale=scale: scale(x), (torch.randn(3),))
    assert len(compilations) == 2


def test_forward_works_with_gradients_and_backward_is_refused():
    model, x = network(), torch.randn(2, 3, 4, 4)
    with torch.enable_grad():
        y, label = by_plumb(lambda x: (y := model(x), y.argmax(1)))(x)
        assert_close((y, label), (model(x), model(x).argmax(1)))
        with pytest.raises(plumb.Error, match="is for inference"):
            y.add_(1).sum().backward()


def test_what_is_detached_or_checkpointed():
    def function(x):
        return x.detach()[1:], checkpoint(torch.sin, x, use_reentrant=False)

    x = torch.randn(3, requires_grad=True)
    with torch.enable_grad():
        results = by_plumb(function)(x)
        assert_close(results, function(x))
    assert [y.requires_grad for y in results] == [False, True]


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.hidden = nn.Linear(4, 4), torch.zeros(4)

    def forward(self, x):
        self.hidden = self.mix(self.hidden + x)
        return self.hidden


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_attribute_that_each_call_replaces(compilations, mode):
    model, x = Recurrence(), torch.randn(4)
    eager, fast = copy.deepcopy(model), by_plumb(model)
    with mode():
        for _ in range(8):
            assert_close(fast(x), eager(x))
    assert len(compilations) <= 1 + compiled._MOST_SHORT_LIVES


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 4)
        self.register_buffer("keys", torch.zeros(8, 4))

    def forward(self, x, position):
        self.keys[position] = self.project(x)
        return self.keys @ x


def test_a_buffer_that_the_graph_changes(compilations):
    model = Cache()
    eager, fast = copy.deepcopy(model), by_plumb(model)
    for position in torch.arange(5)[:, None]:
        x = torch.randn(4)
        assert_close((fast(x, position), model.keys), (eager(x, position), eager.keys))
    assert len(compilations) == 1


def test_training_mode_updates_the_statistics():
    model, x = nn.BatchNorm2d(3), torch.randn(4, 3, 5, 5)
    eager, fast = copy.deepcopy(model), by_plumb(model)
    for _ in range(2):
        assert_close((fast(x), model.state_dict()), (eager(x), eager.state_dict()))


def test_inputs_that_the_graph_changes():
    def update(x, y):
        x[1:].mul_(y[0])
        y.data.add_(x.sum())
        return x + 1

    fast = by_plumb(update)
    check(update, (torch.randn(4, 3).T, torch.randn(4)))
    x = torch.randn(4, 3).T
    with pytest.raises(plumb.InputError, match="share memory"):
        fast(x, x.T.flatten()[:4])


def test_outputs_share_memory_as_they_do_in_eager():
    def views(x):
        y = x.exp()
        return x[1:, 2], x.add_(1), y[0], y.T, x.clone()

    fast = by_plumb(views, dynamic=True)
    for rows in 3, 6:
        x = torch.randn(rows + 1, 4)[1:]
        eager_x = x.clone()
        results, expected = fast(x), views(eager_x)
        for each in results, expected:
            each[0].zero_()
            each[2].fill_(7)
        assert results[1] is x
        assert_close(results, expected, check_stride=True)


def test_tensors_are_not_copied(monkeypatch):
    seen = calls_of(monkeypatch, modules.memory, "array_of")
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    y = by_plumb(lambda x: x.sin())(x)
    assert [tensor.data_ptr() for (tensor,) in seen] == [x.data_ptr(), y.data_ptr()]
    assert_close(y, x.sin(), check_stride=True)
    assert x.resize_(1000).numel() == y.resize_(1000).numel()


def test_inputs_with_gaps_repeats_or_no_elements():
    def function(x, y, z):
        return x * y, z + 1

    fast, x = by_plumb(function), torch.randn(6, 8)
    args = x[::2, 1:5], x[0, :4].expand(3, 4), x[:0]
    assert_close(fast(*args), function(*args))


def test_element_types():
    def function(half, brain, wide, z, flag):
        return half * 2, brain + brain, wide.sqrt(), z * z.conj(), ~flag

    x = torch.rand(5)
    z = torch.complex(x, x + 1)
    check(function, (x.half(), x.bfloat16(), x.double(), z, x > 0.5))


def test_dynamic_sizes_need_one_module(compilations):
    def function(x, y, n):
        return (x + y).reshape(x.shape[0] * 2, -1)[:n] + n, x.shape[0] * n

    calls = [(torch.randn(b, 4), torch.randn(b, 4), n) for b, n in ((3, 2), (5, 3), (9, 7))]
    check(function, *calls, dynamic=True)
    assert len(compilations) == 1


def test_sizes_that_become_dynamic(compilations):
    check(nn.Linear(4, 3), *[(torch.randn(b, 4),) for b in (2, 3, 7, 4)])
    assert len(compilations) == 2


def test_an_export_that_assumes_more_than_dynamo_did(compilations):
    def function(x):
        return F.adaptive_avg_pool1d(x, 3)

    check(function, *[(torch.randn(3, n),) for n in (6, 8, 9, 7)], dynamic=True)
    assert len(compilations) > 1


def test_quotients_of_sizes_round_down():
    check(
        lambda x: x[: -(-x.shape[0] // 4)] * 2, (torch.randn(9),), (torch.randn(14),), dynamic=True
    )


def test_a_graph_that_computes_nothing():
    check(lambda x: x[0], (torch.randn(2, 3),))


def test_floats_that_change(compilations):
    def function(x, scale):
        return x * scale, (x > 0).long() * scale, scale / 3

    check(function, *[(torch.randn(4), f) for f in (0.1, 0.2, 0.3, 0.7)], dynamic=True)
    assert len(compilations) == 2


def test_floats_that_an_operator_needs_as_constants():
    def function(x, eps):
        return F.layer_norm(x, (4,), eps=eps)

    check(function, *[(torch.randn(2, 4), eps) for eps in (0.1, 0.5, 0.1)], dynamic=True)


def test_sizes_and_numbers_from_data():
    check(lambda x: (x.nonzero(), x.sum().item() * x), (torch.tensor([0.0, 2, 3]),))


def test_graph_breaks_run_on_pytorch_s_threads(monkeypatch):
    made = calls_of(monkeypatch, modules.Module, "__init__")

    def function(x):
        y = x.sin().T
        return (y.cos() if y.sum() > 0 else y).T.view(-1)

    before, x = torch.get_num_threads(), torch.rand(300, 400)
    try:
        torch.set_num_threads(1)
        check(function, (x,), fullgraph=False)
        torch.set_num_threads(3)
        function(x)
        threads = len(os.listdir("/proc/self/task"))
        check(function, (x,), fullgraph=False)
        assert len(os.listdir("/proc/self/task")) == threads
    finally:
        torch.set_num_threads(before)
    assert [model.threads for _, _, model in made] == [1, 1, 3, 3]


def test_random_draws_follow_the_seed():
    fast, x = by_plumb(lambda x: F.dropout(x, 0.25)), torch.ones(4000)
    torch.manual_seed(1)
    first, second = fast(x), fast(x)
    torch.manual_seed(1)
    assert torch.equal(fast(x), first) and not torch.equal(first, second)
    assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    assert abs(first.mean() - 1) < 0.05


def test_autocast():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8)), torch.randn(3, 8)
    check(model, (x,))
    with torch.autocast("cpu"):
        check(model, (x,), rtol=0.03, atol=0.03)


def test_a_change_of_grad_mode_outlasts_the_graph():
    by_plumb(lambda x: (torch.set_grad_enabled(True), x + 1)[1])(torch.ones(2))
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("norm_first", [False, True])
def test_fused_encoder_layer(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    causal = torch.ones(5, 5).triu(1).bool() if norm_first else None
    check(layer, (torch.randn(2, 5, 8), causal, padding))


def test_fused_attention():
    attention = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    check(lambda x: attention(x, x, x), (torch.randn(2, 5, 8),))


def test_a_recurrent_layer_is_compiled(compilations):
    model, x = nn.LSTM(4, 6, 2, bidirectional=True).eval(), torch.randn(5, 2, 4)
    fast = by_plumb(model)
    assert_close(fast(x), model(x))
    model.weight_hh_l1.mul_(2)
    assert_close(fast(x), model(x))
    assert len(compilations) == 2


def test_options_are_flags_of_the_compiler():
    layer, x = nn.Linear(256, 256), torch.randn(64, 256)

    def model(input):
        return layer(input)

    samples = [{"input": torch.randn(64, 256).numpy()} for _ in range(4)]
    for options in {"weights": "int8"}, {"max_error": 0.03, "samples": samples}:
        error = (by_plumb(model, options=options)(x) - model(x)).norm() / model(x).norm()
        assert 1e-6 < error < 0.03
    with pytest.raises(plumb.CompileError, match=r"max.autotune"):
        by_plumb(model, options={"max_autotune": True})(x)


def test_nothing_falls_back_to_eager():
    with pytest.raises(plumb.CompileError, match=r"no translation of aten\._linalg_eigh"):
        by_plumb(lambda x: torch.linalg.eigh(x), fullgraph=False)(torch.eye(3))
    with pytest.raises(
        plumb.CompileError, match="is on meta, but this back end takes only CPU tensors"
    ):
        by_plumb(lambda x: x + 1, fullgraph=False)(torch.ones(3, device="meta"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(plumb.CompileError, match=r"pip install 'plumb-ml\[torch\]'$"):
        by_plumb(lambda x: x + 1)(torch.ones(1))


def test_pytorch_finds_the_back_end_by_itself_and_it_prints_nothing():
    script = "import torch; print(torch.compile(lambda x: x + 1, backend='plumb')(torch.ones(1)))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("tensor([2.])\n", "")
