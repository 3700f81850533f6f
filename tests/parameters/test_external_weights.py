"""A module that was compiled with one set of weights runs another, as fast as if it held them."""

import json
import math
import re

import numpy as np
import onnx
import pytest
from onnx_cases import model_of
from parameter_files import read_safetensors, safetensors

from helpers import assert_close, assert_refusal, initializers, onnx_runtime, parse, random_floats

TARGETS = {
    "cpu": "--cpu=host",
    "cuda": "--target=cuda",
    "vulkan": "--target=vulkan",
    "metal": "--target=metal",
}


def integers(seed, low, high, *shape, dtype=np.int8):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def floats(seed, dtype=np.float32, **shapes):
    return {
        name: (random_floats(*shape, seed=100 * seed + i) / 4).astype(dtype)
        for i, (name, shape) in enumerate(shapes.items())
    }


def dense(seed):
    lines = """_h = Gemm <transB = 1> (x, w, b)  _r = Relu(_h)
        _q = MatMul(_r, q)  _k = MatMul(_r, k)
        _s = Mul(_q, _k)  _n = LayerNormalization(_s, gamma, beta)  _c = MatMul(_n, head)
        y = Add(_c, last)"""
    shapes = {"w": (70, 90), "b": (70,), "q": (70, 32), "k": (70, 32), "head": (32, 1)}
    return lines, random_floats(5, 90), floats(seed, **shapes, gamma=(32,), beta=(32,), last=(1,))


def convolution(seed):
    lines = """_c = Conv <pads = [1, 1, 1, 1]> (x, w)
        _n = BatchNormalization(_c, gamma, beta, mean, variance)  _r = Relu(_n)
        _d = Conv <group = 20> (_r, depthwise)  y = Resize(_d, , #[1.0, 1.0, 2.0, 2.0])"""
    weights = floats(seed, w=(20, 3, 3, 3), depthwise=(20, 1, 3, 3))
    weights |= floats(seed + 2, **dict.fromkeys(["gamma", "beta", "mean", "variance"], (20,)))
    return lines, random_floats(2, 3, 7, 7), weights | {"variance": abs(weights["variance"]) + 1}


def half(seed):
    lines = "_w = Cast <to = 1> (w)  y = MatMul(x, _w)"
    return lines, random_floats(3, 96), floats(seed, np.float16, w=(96, 80))


def per_channel(seed):
    lines = "_w = DequantizeLinear <axis = 1> (w, scale, zero)  y = MatMul(x, _w)"
    weights = {"w": integers(seed, -128, 128, 100, 70), "zero": integers(seed, -9, 9, 70)}
    return lines, random_floats(3, 100) / 64, weights | floats(seed, scale=(70,))


def four_bits(seed, level=0, zero_points=""):
    lines = f"""y = com.microsoft.MatMulNBits <K = 160, N = 70, bits = 4, block_size = 32,
        accuracy_level = {level}> (x, w, scale {zero_points})"""
    weights = {"w": integers(seed, 0, 256, 70, 5, 16, dtype=np.uint8)} | floats(seed, scale=(70, 5))
    if zero_points:
        weights["zero"] = integers(seed, 0, 256, 70, 3, dtype=np.uint8)
    # Each block of these is exact in int8, so quantising the activations changes nothing.
    x = integers(0, -127, 128, 3, 160)
    x[:, ::16] = 127
    return lines, np.float32(x / 128), weights


def four_bits_with_zero_points(seed):
    return four_bits(seed, zero_points=", zero")


def four_bits_as_integers(seed):
    return four_bits(seed, level=4, zero_points=", zero")


def integer_matmul(seed):
    lines = "y = MatMulInteger(x, w, #uint8:7)"
    return lines, integers(0, 0, 128, 3, 90, dtype=np.uint8), {"w": integers(seed, -64, 64, 90, 70)}


def recalibrated(seed):
    lines = """_q = QuantizeLinear(x, step, zero)  _x = DequantizeLinear(_q, step, zero)
        _w = DequantizeLinear(w, scale)  y = MatMul(_x, _w)"""
    scalars = {"step": np.float32(0.031 + seed / 99), "zero": np.uint8(120 + seed)}
    weights = {"w": integers(seed, -64, 64, 96, 64), "scale": np.float32(0.003 + seed / 999)}
    return lines, random_floats(3, 96), weights | {k: np.array(v) for k, v in scalars.items()}


def quantized_embedding(seed):
    lines = "_w = DequantizeLinear <axis = 1, block_size = 32> (w, scale)  y = Gather(_w, x)"
    weights = {"w": integers(seed, -128, 128, 200, 64)} | floats(seed, scale=(200, 2))
    return lines, np.int64([3, 199, 0]), weights


def low_rank_update(seed):
    lines = "_d = MatMul(a, b)  _w = Add(w, _d)  y = MatMul(x, _w)"
    return lines, random_floats(3, 80), floats(seed, w=(80, 80), a=(80, 4), b=(4, 80))


def tied_embedding(seed):
    lines = "_e = Gather(w, x)  _t = Transpose(w)  y = MatMul(_e, _t)"
    return lines, np.int64([3, 1029, 0]), floats(seed, w=(1030, 64))


def recurrent(seed):
    lines = "y = LSTM <hidden_size = 40> (x, w, r, b)"
    return lines, random_floats(4, 2, 30), floats(seed, w=(1, 160, 30), r=(1, 160, 40), b=(1, 320))


# Each model, and how many times the size of its file its weights may take once they are packed.
MODELS = {
    dense: 1.3,
    convolution: 2,
    half: 1.01,
    per_channel: 2,
    four_bits: 1.3,
    four_bits_with_zero_points: 1.4,
    four_bits_as_integers: 1.4,
    integer_matmul: 1.3,
    recalibrated: 1.1,
    quantized_embedding: 1.01,
    low_rank_update: 1,
    tied_embedding: 1.02,
    recurrent: 1.2,
}
CASES = [(model, target) for model in MODELS for target in ("cpu", "cuda")]
CASES += [(model, target) for model in (dense, four_bits) for target in ("vulkan", "metal")]


def build(make, seed):
    lines, x, weights = make(seed)
    return model_of(lines, {"x": x}, weights, shapes={"x": ["n", *x.shape[1:]]}), x, weights


def summary_of(plumb, module):
    return json.loads(plumb.succeed("dump-module", module, "--json"))


def external(plumb, model, *flags):
    file = plumb.new_path(".safetensors")
    return plumb.compile(model, f"--external-weights={file}", *flags), file


def saved(plumb, tensors):
    file = plumb.new_path(".safetensors")
    file.write_bytes(safetensors(tensors))
    return f"--parameters={file}"


@pytest.mark.parametrize(("make", "target"), CASES)
def test_a_fine_tuned_file_runs_with_no_recompiling(plumb, make, target):
    model, x, weights = build(make, 0)
    module, file = external(plumb, model, TARGETS[target])
    written = read_safetensors(file)
    assert_close([written[name] for name in weights], list(weights.values()), rtol=0, atol=0)
    tuned, _, tuned_weights = build(make, 1)
    actual = plumb.run(module, [x], saved(plumb, tuned_weights))
    assert_close(actual, onnx_runtime(tuned, [x]), atol=1e-4)

    # A run launches no more than it does with embedded weights, which stay as narrow, and an
    # integer matmul stays one.
    dispatches = [
        plumb.emit(model, "dispatch", TARGETS[target], *flags)
        for flags in ([f"--external-weights={file}"], [])
    ]
    texts = [text.split('program "')[1] for text in dispatches]
    assert len({bool(re.search(r"contract\(.*xi32>", text)) for text in dispatches}) == 1
    assert texts[0].count(".launch ") <= texts[1].count(".launch ")
    buffers = re.findall(r'buffer "weight".*: tensor<((?:\d+x)*)[a-z]+(\d+)', texts[0])
    bits = sum(math.prod(map(int, shape.split("x")[:-1])) * int(n) for shape, n in buffers)
    assert bits / 8 <= MODELS[make] * sum(w.nbytes for w in weights.values()) + 256


def test_one_module_prepares_weights_for_each_of_its_targets(plumb):
    model, x, _ = build(dense, 0)
    module, file = external(plumb, model, "--target=cpu,cuda", "--cpu=host")
    for flags in (["--device=cpu", "--module_mode=mmap"], ["--device=cuda"]):
        actual = plumb.run(module, [x], f"--parameters={file}", *flags)
        assert_close(actual, onnx_runtime(model, [x]), atol=1e-4)


def test_models_share_the_weights_that_they_have_in_common(plumb):
    """Both call a weight `own`, so the second gets a suffix."""
    x, shared = random_floats(2, 128), floats(0, w=(128, 128))
    lines = "_h = MatMul(x, w)  y = Add(_h, own)"
    models = [model_of(lines, {"x": x}, shared | floats(seed, own=(128,))) for seed in (1, 2)]
    sources = [f"f{i}={plumb.save(model)}" for i, model in enumerate(models)]
    plumb.succeed("compile", *sources, "--cpu=host", "--external-weights=w.safetensors", "-o", "m")
    assert sorted(read_safetensors(plumb.folder / "w.safetensors")) == ["own", "own.1", "w"]
    for i, model in enumerate(models):
        flags = f"--function=f{i}", "--parameters=w.safetensors"
        assert_close(plumb.run("m", [x], *flags), onnx_runtime(model, [x]))
    done = plumb.call(
        "run-module", "--module=m", *plumb.input_flags([x]), *flags, "--print_statistics"
    )
    assert f"weights {4 * (128 * 128 + 2 * 128)} bytes" in done.stderr


def test_weights_in_branches_and_as_results(plumb):
    graph = """g (bool c, float[2, 80] x) => (float[2, 80] y, float[80, 80] same) {
        same = Identity(a)
        y = If (c) <then_branch = t () => (float[2, 80] u) { u = MatMul(x, a) },
                    else_branch = e () => (float[2, 80] v) { v = Gemm <transB = 1> (x, a) }> }"""
    model = parse(graph, floats(0, a=(80, 80)))
    module, file = external(plumb, model, "--cpu=host")
    for inputs in ([np.array(c), random_floats(2, 80)] for c in (True, False)):
        actual = plumb.run(module, inputs, f"--parameters={file}", results=2)
        assert_close(actual, onnx_runtime(model, inputs))


def test_int4_weights_are_bytes_in_the_file_and_four_bits_in_memory(plumb):
    x, values = random_floats(2, 128), integers(0, -8, 8, 128, 64)
    lines = "_w = DequantizeLinear <axis = 1> (w, scale)  y = MatMul(x, _w)"
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    model = model_of(lines, {"x": x}, {"w": values.astype(int4)} | floats(0, scale=(64,)))
    module, file = external(plumb, model, "--cpu=host")
    np.testing.assert_array_equal(read_safetensors(file)["w"], values)
    assert_close(
        plumb.run(module, [x], f"--parameters={file}"), onnx_runtime(model, [x]), atol=1e-4
    )
    assert "bits 4" in plumb.emit(model, "dispatch", "--cpu=host", f"--external-weights={file}")


def test_compiling_with_a_file_embeds_its_values(plumb):
    """The file need not have every weight."""
    model, x, _ = build(dense, 0)
    changed = floats(7, w=(70, 90), last=(1,))
    flag = saved(plumb, changed)
    module = plumb.compile(model, "--cpu=host", flag)
    kept = [weight for weight in model.graph.initializer if weight.name not in changed]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend([*kept, *initializers(changed)])
    for flags in ([], [flag]):
        assert_close(plumb.run(module, [x], *flags), onnx_runtime(model, [x]), atol=1e-4)
    plumb.refuses_model(model, "none of its weights", flags=[saved(plumb, {"other": x})])


def test_a_new_value_for_what_is_compiled_in_is_refused(plumb):
    x, weights = random_floats(2, 4), floats(0, w=(4,)) | {"power": np.array(2, np.float32)}
    model = model_of("_p = Pow(x, power)  y = Mul(_p, w)", {"x": x}, weights)
    module, _ = external(plumb, model, "--cpu=host")
    kinds = {p["name"]: p["embedded"] for p in summary_of(plumb, module)["parameters"]}
    assert kinds == {"w": False, "power": True}
    flag = saved(plumb, weights | {"power": np.array(3, np.float32)})
    assert_refusal(plumb.call("run-module", f"--module={module}", flag), "'power'", "compile")
    plain = plumb.compile(model, "--cpu=host")
    assert_refusal(plumb.call("run-module", f"--module={plain}", flag), "--external-weights")


def test_diagnosis_uses_the_same_files(plumb):
    model, x, _ = build(dense, 0)
    tuned, _, weights = build(dense, 1)
    module, _ = external(plumb, model, "--cpu=host")
    np.save(plumb.folder / "y.npy", onnx_runtime(tuned, [x])[0])
    flags = [plumb.save(model), *plumb.input_flags([x]), saved(plumb, weights), "--json"]
    for more in ([f"--module={module}"], ["--cpu=host", "--expected_output=@y.npy"]):
        verdict = json.loads(plumb.succeed("diagnose", *flags, *more))["verdict"]
        assert verdict in ("match", "rounding")


def test_what_cannot_be_written_is_refused(plumb):
    model, x, _ = build(dense, 0)
    flag = "--external-weights=w.safetensors"
    plumb.refuses_model(model, ".safetensors", flags=["--external-weights=w.irpa"])
    plumb.refuses_model(model_of("y = Relu(x)", {"x": x}), "no weights", flags=[flag])
    plumb.refuses_model(
        model, "standalone", "parameter", flags=[flag, "--dim=n=1", "--emit=standalone"]
    )
    given = saved(plumb, {"w": x})
    plumb.refuses_model(
        model, "overwrite", flags=[given, given.replace("parameters", "external-weights", 1)]
    )
