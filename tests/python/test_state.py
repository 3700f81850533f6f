"""State between calls, on every device."""

import copy
import functools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import plumb
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from state_models import CACHES, DECODER, LSTM, WINDOW, Oracle, decoder_oracle, step

from helpers import parse, random_floats

DEVICES = ["cpu", "cuda", "vulkan", "metal"]
MODELS = {"decoder": (DECODER, CACHES), "lstm": (LSTM, "*=*_next"), "window": (WINDOW, CACHES)}


@functools.cache
def load(name, device="cpu", **options):
    model, rule = MODELS[name]
    module = plumb.compile(model, target=device, cpu="host", state=rule, **options)
    return plumb.load(module, device=device)


def assert_near(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("batch", [1, 3])
def test_a_cache_grows_by_prompts_and_single_tokens(device, batch):
    model, oracle = load("decoder", device), decoder_oracle(batch)
    assert [x.name for x in model.inputs + model.results] == ["ids", "mask", "y"]
    state = model.state(capacity=80)
    for count in [1, 1, 5, 1, 1, 1, 0, 60, 1, 1, 1, 1, 1, 3]:
        inputs = step(state.length, count, batch)
        assert_near(model(*inputs, state=state), oracle(*inputs))
    assert (state.length, state.capacity) == (78, 80)
    assert_near(state["past.value"], oracle.state[1])


@pytest.mark.parametrize("device", DEVICES)
def test_truncate_copy_and_reset(device):
    model, oracle = load("decoder", device), decoder_oracle(2)
    state = model.state(capacity=16)
    model(*step(0, 6, 2), state=state)
    oracle(*step(0, 6, 2))
    whole, other = copy.copy(oracle), state.copy()
    state.truncate(4)
    oracle.state = [x[:, :, :4] for x in oracle.state]
    for _ in range(3):
        for kept, expected in [(state, oracle), (other, whole)]:
            inputs = step(kept.length, 1, 2)
            assert_near(model(*inputs, state=kept), expected(*inputs))
    assert (state.length, other.length) == (7, 9)
    with pytest.raises(plumb.Error, match="length 7 cannot be truncated to 8"):
        state.truncate(8)
    state.reset()
    assert_near(model(*step(0, 2), state=state), decoder_oracle()(*step(0, 2)))


@pytest.mark.parametrize("device", DEVICES)
def test_a_failed_run_leaves_the_state_as_it_was(device):
    model, oracle = load("decoder", device), decoder_oracle()
    state = model.state(capacity=6)
    for length in range(4):
        model(*step(length, 1), state=state)
        oracle(*step(length, 1))
    before = state["past.key"]
    with pytest.raises(plumb.StateFullError, match="7 positions, but the capacity is 6"):
        model(*step(4, 3), state=state)
    with pytest.raises(plumb.InputError, match="index"):  # Found only after the kernels have run.
        model([[50]], step(4, 1)[1], state=state)
    with pytest.raises(plumb.InputError):
        model(*step(3, 1), state=state)
    assert_array_equal(state["past.key"], before, strict=True)
    for length in [4, 5]:
        assert_near(model(*step(length, 1), state=state), oracle(*step(length, 1)))
    with pytest.raises(plumb.StateFullError):
        model(*step(6, 1), state=state)
    state.truncate(5)
    oracle.state = [x[:, :, :5] for x in oracle.state]
    assert_near(model(*step(5, 1), state=state), oracle(*step(5, 1)))


@pytest.mark.parametrize("device", DEVICES)
def test_a_streaming_lstm(device):
    model, zeros = load("lstm", device), np.zeros((1, 2, 4), np.float32)
    state, oracle = model.state(), Oracle(LSTM, zeros, zeros)
    for seed, frames in enumerate([1, 1, 1, 3, 1]):
        x = random_floats(frames, 2, 3, seed=seed)
        assert_near(model(x, state=state), oracle(x))
    with pytest.raises(plumb.InputError, match=r"holds 'h' as 1x2x4xf32.* size of 5 on axis 1"):
        model(random_floats(1, 5, 3), state=state)
    with pytest.raises(plumb.Error, match="each run replaces 'h'"):
        state.truncate(0)
    state["c"] = oracle.state[1] = random_floats(1, 2, 4)
    assert_near(model(x, state=state.copy()), oracle(x))


@pytest.mark.parametrize("device", DEVICES)
def test_a_sliding_window_is_replaced(device):
    model, oracle = load("window", device), Oracle(WINDOW, np.zeros(0, np.float32))
    state = model.state()
    for seed, count in enumerate([1, 2, 3, 1, 7, 1, 1]):
        x = random_floats(count, seed=seed)
        assert_near(model(x, state=state), oracle(x))


@pytest.mark.parametrize("device", DEVICES)
def test_state_can_be_stored_in_f16(device):
    model = load("decoder", device, state_type="f16")
    state, oracle = model.state(capacity=12), decoder_oracle(rounding=np.float16)
    for count in [5, 1, 1, 1]:
        inputs = step(state.length, count)
        assert_allclose(model(*inputs, state=state), oracle(*inputs), atol=2e-3)
    assert state["past.key"].dtype == np.float16
    assert_allclose(state["past.key"], oracle.state[0], atol=1e-3)


def test_threads_with_their_own_states_get_the_same_bits():
    model = load("decoder")

    def decode(_):
        state = model.state(capacity=40)
        return np.concatenate([model(*step(i, 1), state=state) for i in range(40)])

    alone = decode(None)
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(decode, range(8)):
            assert_array_equal(result, alone)


def test_results_go_to_the_callers_arrays():
    model, out = load("decoder"), np.zeros((1, 2, 3, 8), np.float32)
    state = model.state()
    for wrong in [out[:, :, :2].copy(), out.astype(float), out[..., ::-1]]:
        with pytest.raises(plumb.InputError, match=r"'y' must be .* float32 .* \(1, 2, 3, 8\)"):
            model(*step(0, 3), state=state, out=wrong)
    assert model(*step(0, 3), state=state, out={"y": out}) is out
    assert_near(out, decoder_oracle()(*step(0, 3)))


def test_an_input_may_be_called_state():
    graph = "g (float[2] state, float[2] out) => (float[2] y) { y = Sub(state, out) }"
    model = plumb.load(plumb.compile(parse(graph), cpu="host"))
    assert_array_equal(model(state=[5, 6], out=[1, 3]), [4, 3])


def test_a_missing_or_foreign_state_is_refused():
    with pytest.raises(plumb.InputError, match=r"keeps state.*model\.state\(\)"):
        load("decoder")(*step(0, 1))
    with pytest.raises(plumb.Error, match="another model"):
        load("decoder")(*step(0, 1), state=load("lstm").state())


APPENDER = parse("""g (float[b,s] x, float[b,p] p_k) => (float[b,t] y, float[b,t] n_k) {
    n_k = Concat <axis = 1> (p_k, x)  y = Neg (n_k) }""")


def load_graph(model, **options):
    return plumb.load(plumb.compile(model, cpu="host", state="p_*=n_*", **options))


def test_only_a_chosen_state_type_rounds_what_the_model_reads():
    graph = """g (float[s] x, float16[p] p_k) => (float[t] y, float16[t] n_k) {
        u = Cast <to = 1> (p_k)  a = Concat <axis = 0> (u, x)
        n_k = Cast <to = 10> (a)  y = Neg (a) }"""
    model, x = load_graph(parse(graph)), np.float32([1.0003, 2.5])
    state = model.state()
    assert_array_equal(model(x, state=state), -x)
    assert_array_equal(model(x, state=state), -np.float32([1, 2.5, *x]))
    assert state.length == 4


def test_caches_of_different_lengths_are_not_truncated():
    graph = """g (float[s] x, float[p] p_k, float[q] p_j)
        => (float[s] y, float[?] n_k, float[?] n_j) {
        n_k = Concat <axis = 0> (p_k, x)  n_j = Concat <axis = 0> (p_j, x, x)  y = Neg (x) }"""
    model = load_graph(parse(graph))
    state = model.state()
    model(random_floats(3), state=state)
    with pytest.raises(plumb.Error, match="another cache is longer than 'p_k'"):
        state.truncate(4)


def test_an_empty_cache_is_not_filled_to_suit_an_input():
    graph = """g (float[s] x, float[p] m, float[p] p_k) => (float[p] y, float[?] n_k) {
        n_k = Concat <axis = 0> (p_k, x)  y = Add (m, p_k) }"""
    model = load_graph(parse(graph))
    with pytest.raises(plumb.InputError, match="needs a size of 5 on axis 0"):
        model(random_floats(2), random_floats(5), state=model.state())


def test_a_size_that_one_function_fixes_leaves_the_others_free():
    sizes = {"prefill:p": 0, "prefill:s": 3, "step:s": 1, "one:b": 1}
    model = load_graph(dict.fromkeys(["prefill", "step", "one"], APPENDER), dim=sizes)
    state, x = model.state(), random_floats(2, 4)
    model.select("prefill")(x[:, :3], state=state)
    assert_array_equal(model.select("step")(x[:, 3:], state=state), -x)
    assert state.length == 4


def test_a_new_state_can_be_saved_and_restored():
    model, x = load_graph(APPENDER), random_floats(2, 3)
    new, used = model.state(), model.state()
    model(random_floats(1, 5), state=used)
    used["p_k"] = new["p_k"]
    assert_array_equal(model(x, state=used), -x)


def test_an_axis_starts_with_the_size_that_runs_give_it():
    graph = """g (float[b,2] x, float[N,2] p_h) => (float[?,2] y, float[?,2] n_h) {
        n_h = Mul (x, x)  y = Sub (x, p_h) }"""
    model, x = load_graph(parse(graph)), random_floats(3, 2)
    state = model.state()
    assert_array_equal(model(x, state=state), x)
    assert_near(model(x, state=state), x - x * x)


def test_a_session_refuses_a_module_with_state():
    with pytest.raises(plumb.InputError, match="keeps state"):
        plumb.InferenceSession(plumb.compile(APPENDER, cpu="host", state="p_*=n_*"))


def test_a_half_precision_cache_with_rotated_keys_is_read_where_it_lies():
    graph = """g (float16[1,s,64] q, float16[1,s,32] k, float16[1,s,32] v, float16[1,2,p,16] p_k,
                  float16[1,2,p,16] p_v, int32[1] l, int32 t)
        => (float16[1,s,64] y, float16[1,2,?,16] n_k, float16[1,2,?,16] n_v) {
        y, n_k, n_v = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1> (q, k, v, p_k, p_v, l, t, c, c) }"""
    model = parse(graph, {"c": random_floats(64, 8, dtype=np.float16)})
    model.opset_import.add(domain="com.microsoft", version=1)
    text = plumb.compile(model, cpu="host", state="p_*=n_*", emit="tensor").decode()
    assert re.findall(r"concat.*x(f\d+)>", text) == ["f16", "f16"]


def fixed_length():
    model = copy.deepcopy(WINDOW)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 2
    return model


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (LSTM, {"state": "h=hn"}, "pairs no input with a result; the inputs are 'x', 'h', 'c'"),
        (LSTM, {"state": "h"}, "must be INPUT=RESULT"),
        (LSTM, {"state": "*=h_next"}, "as many '\\*'"),
        (LSTM, {"state": "h=y"}, "both f32 of rank 3 and f32 of rank 4"),
        (LSTM, {"state": "h=h_next,h=c_next"}, "input 'h' with both 'h_next' and 'c_next'"),
        (LSTM, {"state": "h=h_next,c=h_next"}, "result 'h_next' with both 'h' and 'c'"),
        (DECODER, {"state": CACHES, "last_position": "present.key"}, "kept as state"),
        (APPENDER, {"state": "p_*=n_*", "dim": {"p": 3}}, "fixed size of 3"),
        (LSTM, {"state": "h=h_next", "state_type": "i8"}, "f16, bf16, f32"),
        (LSTM, {"state_type": "f16"}, "a model with no state"),
        (fixed_length(), {"state": CACHES}, "fixed size of 2 but its next value has 3"),
    ],
)
def test_rules_that_cannot_work_are_refused(model, options, words):
    with pytest.raises(plumb.CompileError, match=words):
        plumb.compile(model, cpu="host", **options)
