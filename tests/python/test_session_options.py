"""Each of ONNX Runtime's options is honoured, or cannot matter to results, or is refused."""

import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import plumb
import plumb._session
import pytest

from helpers import assert_close, parse, random_floats

AFFINE = parse(
    "g (float[n, 4] x) => (float[n, 3] y) { p = MatMul(x, w)  q = Mul(p, scale)  y = Add(q, b) }",
    {"w": random_floats(4, 3), "scale": np.float32(2), "b": np.zeros(3, np.float32)},
).SerializeToString()
FEED = {"x": random_floats(5, 4)}
EXPECTED = onnxruntime.InferenceSession(AFFINE).run(None, FEED)
CUDA = ["CUDAExecutionProvider"]
needs_cuda = pytest.mark.skipif("cuda://0" not in plumb.devices(), reason="no CUDA")


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_the_attributes_are_onnx_runtimes(kind):
    ours, theirs = getattr(plumb, kind)(), getattr(onnxruntime, kind)()
    for name in dir(theirs):
        if not name.startswith("_") and not callable(value := getattr(theirs, name)):
            assert getattr(ours, name) == getattr(value, "value", value), name
            setattr(ours, name, value)
    with pytest.raises(AttributeError, match="intra_op_threads"):
        ours.intra_op_threads = 1


def test_an_unknown_key_is_refused():
    with pytest.raises(plumb.InputError, match=r"did you mean 'session.disable_cpu_ep_fallback'"):
        plumb.SessionOptions().add_session_config_entry("session.disable_cpu_fallback", "1")
    with pytest.raises(plumb.InputError, match=r"cannot honour the session option 'ep.context_"):
        plumb.SessionOptions().add_session_config_entry("ep.context_enable", "1")
    with pytest.raises(plumb.InputError, match="cannot honour the run option 'speed'"):
        plumb.RunOptions().add_run_config_entry("speed", "1")
    with pytest.raises(plumb.InputError, match="did you mean 'device_id'"):
        plumb.InferenceSession(AFFINE, providers=[("CPUExecutionProvider", {"deviceid": 1})])
    with pytest.warns(UserWarning, match="no device here"):
        plumb.InferenceSession(AFFINE, providers=[(*CUDA, {"device_id": 9, "anything": 1})])
    with pytest.raises(plumb.InputError, match="cannot load the custom operators"):
        plumb.SessionOptions().register_custom_ops_library("ops.so")
    with pytest.warns(UserWarning, match="ignores the keyword 'provider'"):
        plumb.InferenceSession(AFFINE, provider=CUDA)


def test_profiling_is_not_ignored_in_silence():
    options = plumb.SessionOptions()
    options.enable_profiling = True
    with pytest.warns(UserWarning, match="writes no profile"):
        session = plumb.InferenceSession(AFFINE, options)
    with pytest.raises(plumb.Error, match="plumb-benchmark-module --profile"):
        session.end_profiling()


def test_terminate_ends_a_run_that_would_never_end():
    model = parse("""g (int64 n, float x) => (float y) {
      y = Loop<body = step (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go)  b = Cos(a) }>(n, "", x) }""")
    session, options = plumb.InferenceSession(model), plumb.RunOptions()
    endless, once = ({"n": np.array(n), "x": np.array(0, np.float32)} for n in (2**62, 1))
    timer = threading.Timer(0.05, setattr, [options, "terminate", True])
    timer.start()
    with pytest.raises(plumb.CancelledError):
        session.run(None, endless, options)
    timer.join()
    with pytest.raises(plumb.CancelledError):
        session.run(None, once, options)
    assert session.run(None, once) == [1]
    options.terminate = False
    assert session.run(None, once, options) == [1]


def test_a_late_cancellation_does_not_reach_the_next_run():
    session, options, done = plumb.InferenceSession(AFFINE), plumb.RunOptions(), threading.Event()

    def toggle():
        while not done.wait(1e-5):
            options.terminate = not options.terminate

    toggler = threading.Thread(target=toggle)
    toggler.start()
    try:
        for _ in range(3000):
            try:
                results = session.run(None, FEED, options)
            except plumb.CancelledError:
                results = EXPECTED
            assert_close(results + session.run(None, FEED), EXPECTED * 2)
    finally:
        done.set()
        toggler.join()


def test_shrinking_the_arenas_keeps_the_results():
    session, options = plumb.InferenceSession(AFFINE), plumb.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    for _ in range(2):
        assert_close(session.run(None, FEED, options), EXPECTED)


def test_initializers_can_be_replaced():
    values = {"w": random_floats(4, 3, seed=1), "scale": np.array(-3, "f"), "b": random_floats(3)}
    options, now = plumb.SessionOptions(), {"w": random_floats(4, 3), "scale": 2, "b": 0}
    for name, value in values.items():
        now[name] = value
        options.add_initializer(name, plumb.OrtValue.ortvalue_from_numpy(now[name]))
        results = plumb.InferenceSession(AFFINE, options).run(None, FEED)
        assert_close(results, [FEED["x"] @ now["w"] * now["scale"] + now["b"]])


def with_external_weights(folder):
    folder.mkdir()
    model = onnx.load_from_string(AFFINE)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w", size_threshold=48)
    assert (folder / "w").stat().st_size == 48
    return folder / "m.onnx"


def test_external_initializers_need_no_file(tmp_path):
    model, w = with_external_weights(tmp_path / "a").read_bytes(), random_floats(4, 3, seed=2)
    options = plumb.SessionOptions()
    options.add_external_initializers(["w", "typo"], [plumb.OrtValue.ortvalue_from_numpy(w)] * 2)
    with pytest.warns(UserWarning, match="no initializer 'typo'"):
        assert_close(plumb.InferenceSession(model, options).run(None, FEED), [2 * FEED["x"] @ w])


def test_the_optimized_model_is_onnx_unless_its_name_asks_for_a_module(tmp_path):
    path, options = with_external_weights(tmp_path / "a"), plumb.SessionOptions()
    for library, name in (onnxruntime, "b.onnx"), (onnxruntime, "a/m.onnx"), (plumb, "b.plumb"):
        options.optimized_model_filepath = str(tmp_path / name)
        plumb.InferenceSession(path, options)
        assert_close(library.InferenceSession(tmp_path / name).run(None, FEED), EXPECTED)
    assert plumb.load(tmp_path / "b.plumb").device == "cpu"
    (tmp_path / "w").write_text("another model's")
    for name, cause in ("c.onnx", "would overwrite"), ("c.ort", "the .ort format"):
        options.optimized_model_filepath = str(tmp_path / name)
        with pytest.raises(plumb.InputError, match=cause):
            plumb.InferenceSession(path, options)


def test_a_pickled_session_is_the_same_model_whatever_has_changed(tmp_path):
    path, options = with_external_weights(tmp_path / "a"), plumb.SessionOptions()
    session = plumb.InferenceSession(path, options)
    options.add_initializer("b", plumb.OrtValue.ortvalue_from_numpy(np.ones(3, np.float32)))
    (tmp_path / "a/w").write_bytes(bytes(48))
    assert_close(pickle.loads(pickle.dumps(session)).run(None, FEED), EXPECTED)


def test_set_seed_makes_draws_repeatable(monkeypatch):
    model = parse("g (float[9] x) => (float[9] y) { y = RandomNormalLike(x) }")
    monkeypatch.setattr(plumb._session.environment, "seed", None)

    def draw():
        return plumb.InferenceSession(model).run(None, {"x": random_floats(9)})[0].tolist()

    assert draw() != draw()
    plumb.set_seed(7)
    assert draw() == draw()


@pytest.mark.parametrize("library", [plumb, onnxruntime])
@pytest.mark.filterwarnings("ignore:Plumb cannot see")
def test_the_cpu_can_be_ruled_out(library):
    options = library.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for providers in None, ["CPUExecutionProvider"], [(*CUDA, {"device_id": 9})]:
        with pytest.raises(plumb.Error, match="disable_cpu_ep_fallback"):
            plumb.InferenceSession(AFFINE, options, providers)


@needs_cuda
def test_providers_can_be_changed_and_pickled():
    session = plumb.InferenceSession(AFFINE)
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    session.set_providers(CUDA, [{"use_tf32": 0}])
    for each in session, pickle.loads(pickle.dumps(session)):
        assert each.get_provider_options() == {CUDA[0]: {"use_tf32": "0", "device_id": "0"}}
        assert_close(each.run(None, FEED), EXPECTED)


BROKEN_GPU = """
import sys, numpy as np, plumb
options = plumb.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", sys.argv[1])
session = plumb.InferenceSession(sys.stdin.buffer.read(), options, ["CUDAExecutionProvider"])
if sys.argv[2] == "1":
    session.disable_fallback()
print(session.get_providers(), end=" ")
print(f"{session.run(None, {'x': np.ones((1, 4), 'f')})[0].sum():.3f}", session.get_providers())
"""


@needs_cuda
@pytest.mark.parametrize("refusals", ["00", "10", "01"])
def test_a_gpu_that_cannot_build_a_kernel_gives_way(refusals):
    environment = {**os.environ, "PLUMB_SIM_FAIL_CALL": "cuModuleGetFunction:1"}
    command = [sys.executable, "-c", BROKEN_GPU, *refusals]
    done = subprocess.run(command, input=AFFINE, env=environment, capture_output=True)
    if refusals == "00":
        total = 2 * random_floats(4, 3).sum()
        assert done.stdout.decode() == f"{CUDA} {total:.3f} ['CPUExecutionProvider']\n"
        assert b"Plumb passes over cuda://0" in done.stderr
    else:
        assert done.returncode == 1 and b"plumb._errors.Error" in done.stderr
