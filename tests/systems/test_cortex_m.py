"""Standalone objects on QEMU's Cortex-M boards, linked with no library."""

import shutil
import subprocess

import board
import numpy as np
import pytest
from board import M3, M4, M7
from onnxruntime.quantization import QuantType
from tiny_networks import (
    FORMS,
    NETWORKS,
    case_of,
    channels_first,
    in_floats,
    keyword_spotter,
    quantize,
)

from helpers import ROOT, TOOLS, assert_close, assert_refusal, onnx_runtime, parse, random_floats
from layers import control_flow
from programs import HOST, emit, joined, run_standalone

TRIPLE = "--triple=thumbv7em-none-eabihf"


def on_board(plumb, model, runs, *flags, processor=M4):
    """`runs` has a list of inputs for each run."""
    path = emit(plumb, model, "standalone", *processor.flags, *flags)
    done = board.run(processor, path, [joined(inputs) for inputs in runs])
    assert [run.status for run in done] == [0] * len(runs)
    return path, done


def check_network(plumb, net, form, runs, processor=M4):
    case = case_of(net, form, plumb.folder, runs)
    path, done = on_board(plumb, case.model, [[x] for x in case.inputs], processor=processor)
    results = np.array([run.results[0] for run in done])
    # Other implementations round a few ties the other way, and later layers carry that on.
    np.testing.assert_allclose(results, case.expected, rtol=1e-4, atol=max(4 * case.step, 1e-5))
    assert len(np.unique(results, axis=0)) > 1
    if form != "f32":
        module = plumb.compile(case.model)
        on_host = np.array([plumb.run(module, [x])[0] for x in case.inputs])
        assert results.tobytes() == on_host.tobytes()
    assert int(board.macros_of(path)["ARENA_SIZE"]) <= 1.1 * case.live_bytes
    assert max(run.stack_bytes for run in done) <= 512
    return path


@pytest.mark.parametrize("form", FORMS)
def test_keyword_spotting_is_as_on_the_host_in_the_least_memory(plumb, form):
    """With 92 channels it has about 50 KB of weights."""
    path = check_network(plumb, keyword_spotter(channels=92), form, runs=6)
    code, data, bss = map(int, subprocess.check_output(["size", path]).split()[6:9])
    assert 45_000 < code < 75_000 and (data, bss) == (0, 0)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("keywords", "f32"),
        ("micro-speech", "qdq"),
        ("micro-speech", "tosa"),
        ("multiplier", "qlinear-uint8"),
        ("multiplier", "tosa"),
        ("grouped", "qdq"),
        ("resnet", "qdq"),
        ("resnet", "f32"),
        ("person", "tosa"),
        ("odd-sizes", "qdq"),
        ("odd-sizes", "qlinear-uint8"),
        ("autoencoder", "qdq-int8-ends"),
    ],
)
def test_other_networks(plumb, name, form):
    check_network(plumb, NETWORKS[name](), form, runs=2)


# Each takes `a`, of 16 channels by 490 pixels, and gives `b`. The number is of the channels that
# are live at once.
BLOCKS = {
    "pad": ("p = Pad(a, border)  b = Conv(p, wide)", "QDQ", 32),
    "concat": (
        "c = Conv(a, point)  d = Concat<axis = 1>(a, c)"
        "  b = MaxPool<kernel_shape = [7, 2], strides = [7, 2]>(d)",
        "QOperator",
        64,
    ),
    "normalization": ("n = BatchNormalization(a, g, g, g, g)  b = Relu(n)", "QOperator", 19),
    "gate": ("h = HardSwish(a)  m = GlobalAveragePool(h)  b = Mul(h, m)", "QDQ", 32),
}


@pytest.mark.parametrize(("lines", "form", "channels"), BLOCKS.values(), ids=BLOCKS)
def test_what_a_quantiser_computes_in_floats_is_stored_in_int8(plumb, lines, form, channels):
    graph = f"""g (float[1,1,49,10] x) => (float[1,?,1,1] y) {{
      a = Conv<pads = [1, 1, 1, 1]>(x, first)  {lines}  y = GlobalAveragePool(b) }}"""
    weights = {"first": random_floats(16, 1, 3, 3), "wide": random_floats(16, 16, 3, 3)}
    weights |= {"point": random_floats(16, 16, 1, 1), "g": np.abs(random_floats(16)) + 1}
    weights["border"] = np.int64([0, 0, 1, 1, 0, 0, 1, 1])
    samples = random_floats(2, 1, 1, 49, 10)
    model = quantize(parse(graph, weights), samples, plumb.folder, form)
    path, (run,) = on_board(plumb, model, [[samples[0]]])
    (expected,) = onnx_runtime(model, [samples[0]])
    assert_close(run.results, [expected], atol=np.abs(expected).max() / 50)
    assert_close(run.results, plumb.run(plumb.compile(model), [samples[0]]), rtol=1e-5)
    assert int(board.macros_of(path)["ARENA_SIZE"]) <= 1.1 * channels * 490


def test_weights_with_a_zero_point_store_no_accumulators(plumb):
    """Its pointwise layer has as many outputs as inputs."""
    net, uint8 = keyword_spotter(blocks=1), QuantType.QUInt8
    samples = np.array([channels_first(x) for x in net.samples(2)])
    model = quantize(
        in_floats(net), samples, plumb.folder, "QDQ", activation_type=uint8, weight_type=uint8
    )
    path, (run,) = on_board(plumb, model, [[samples[0]]])
    assert joined(run.results) == joined(plumb.run(plumb.compile(model), [samples[0]]))
    assert int(board.macros_of(path)["ARENA_SIZE"]) <= 1.1 * net.live_elements()


def test_an_integer_model_needs_no_fpu_and_no_dsp(plumb):
    check_network(plumb, keyword_spotter(channels=16, blocks=1), "tosa", runs=2, processor=M3)


def test_floats_are_rounded_as_by_the_default_object_for_x86_64(plumb):
    lines = "h = MatMul(x, w)  t = Tanh(h)  n = LayerNormalization(t, g)  y = Softmax(n)"
    weights = {"w": random_floats(700, 37) / 20, "g": random_floats(37)}
    model, x = (
        parse(f"g (float[5,700] x) => (float[5,37] y) {{ {lines} }}", weights),
        [random_floats(5, 700)],
    )
    _, (run,) = on_board(plumb, model, [x])
    assert_close(run.results, onnx_runtime(model, x))
    on_host = run_standalone(plumb, HOST, emit(plumb, model, "standalone"), x, run.results)
    assert joined(run.results) == joined(on_host)


def test_a_state_passes_from_run_to_run(plumb):
    graph = """g (float[1,1,10] x, float[1,1,24] h) => (float[1,1,24] y, float[1,1,24] next) {
      all, next = GRU<hidden_size = 24>(x, w, r, "", "", h)  y = Neg(next) }"""
    model = parse(graph, {"w": random_floats(1, 72, 10) / 3, "r": random_floats(1, 72, 24) / 5})
    frames, state = random_floats(3, 1, 1, 10), np.zeros((1, 1, 24), np.float32)
    _, done = on_board(plumb, model, [[x] for x in frames], "--state=h=next")
    for x, run in zip(frames, done, strict=True):
        y, state = onnx_runtime(model, [x, state])
        assert_close(run.results, [y])


@pytest.mark.parametrize(
    ("op", "gates", "direction"), [("LSTM", 4, "forward"), ("GRU", 3, "reverse")]
)
def test_a_recurrent_layer_keeps_no_gates_of_other_steps(plumb, op, gates, direction):
    layer = f'all, y = {op}<hidden_size = 32, direction = "{direction}">(x, w, r, b)'
    weights = {"w": random_floats(1, 32 * gates, 10) / 3, "r": random_floats(1, 32 * gates, 32) / 6}
    weights["b"] = random_floats(1, 64 * gates)
    model = parse(f"g (float[49,1,10] x) => (float[1,1,32] y) {{ {layer} }}", weights)
    inputs = [random_floats(49, 1, 10)]
    path, (run,) = on_board(plumb, model, [inputs])
    assert_close(run.results, onnx_runtime(model, inputs))
    assert int(board.macros_of(path)["ARENA_SIZE"]) <= 1.25 * 49 * 32 * 4


def test_an_input_that_needs_no_packing_may_lie_at_an_odd_address(plumb):
    graph = """g (int8[12,4] a, int8[32,4] b) => (int32[12,32] y) {
      t = Transpose(b)  y = MatMulInteger(a, t) }"""
    a, b = ((40 * random_floats(rows, 4)).astype(np.int8) for rows in (12, 32))
    _, (run,) = on_board(plumb, parse(graph), [[a, b]])
    assert_close(run.results, [a.astype(np.int32) @ b.T])


def test_loops_and_branches(plumb):
    model, runs = control_flow()[0], [control_flow(7, True)[1], control_flow(2, False)[1]]
    _, done = on_board(plumb, model, runs)
    for inputs, run in zip(runs, done, strict=True):
        assert_close(run.results, onnx_runtime(model, inputs))


def test_a_size_that_grows_in_a_loop_is_refused(plumb):
    graph = """g (int64 n, float[1] x) => (float s) {
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool more, float[?] w) {
        w = Concat<axis = 0>(v, v)  more = Identity(c) }>
      s = ReduceSum<keepdims = 0>(y) }"""
    plumb.refuses_model(parse(graph), "static shapes", flags=[TRIPLE, "--emit=standalone"])


def test_f64_needs_an_fpu_that_has_it(plumb):
    model = parse("g (double[7] x) => (double[7] y) { y = Tanh(x) }")
    x = random_floats(7, dtype=np.float64)
    _, (run,) = on_board(plumb, model, [[x]], processor=M7)
    assert_close(run.results, [np.tanh(x)], rtol=1e-14, atol=0)
    plumb.refuses_model(model, "f64", "cortex-m7", flags=[TRIPLE, "--emit=standalone"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([TRIPLE], "--emit=standalone"),
        (["--triple=thumbv7em-none-eabi", "--emit=standalone"], "ends in eabihf"),
        ([TRIPLE, "--emit=standalone", "--cpu=cortex-m0"], "thumb2"),
    ],
)
def test_refusals(plumb, flags, words):
    plumb.refuses_model(parse("g (float[4] x) => (float[4] y) { y = Exp(x) }"), words, flags=flags)


def test_linked_kernels_are_refused(plumb):
    model = plumb.save(parse("g (float[4] x) => (float[4] y) { y = Exp(x) }"))
    done = plumb.call("compile", model, TRIPLE, "--emit=object", "-o", "model.o")
    assert_refusal(done, "--emit=standalone")


@pytest.mark.parametrize("compiler", [board.CLANG, "arm-none-eabi-gcc"])
def test_the_example_builds_as_its_comment_says(plumb, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    settings = [f"-DCMAKE_C_COMPILER={compiler}", f"-DPLUMB_COMPILE={TOOLS}/plumb-compile"]
    toolchain = ["--toolchain", ROOT / "cmake/toolchains/cortex-m4.cmake"]
    folders = ["-S", board.EXAMPLE, "-B", plumb.folder]
    subprocess.run(["cmake", "-GNinja", *folders, *toolchain, *settings], check=True)
    subprocess.run(["cmake", "--build", plumb.folder], check=True)
    assert "It is a 7.\n" in board.emulate(M4, plumb.folder / "firmware")
