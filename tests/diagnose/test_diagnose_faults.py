"""plumb-diagnose finds planted faults, and no others. PLUMB_FAULTS sets how many are planted.

A fault is planted by compiling a changed model, so the verdict is `stale-module`. It is found as a
miscompilation would be, which tests/unit/diagnose_determinism.c plants in a module's own bytes.
"""

import os
import random

import numpy as np
import onnx
import pytest
from diagnosis import BENIGN, EXACTLY, diagnose, named, weights_of

from helpers import ROOT, assert_close, onnx_runtime, random_floats

# Each {a|b|c} is a choice. The model takes the first, and a faulty module another, at one place.
LINES = """
_conv1 = Conv<pads = [{1,1,1,1|2,0,0,2|0,1,2,1|1,2,1,0}]>(x, k1)
_norm = BatchNormalization<epsilon = {0.00001|0.001|0.1}>(_conv1, gain, shift, shift, gain)
_act1 = {Relu|Abs|Elu|Softplus|HardSwish}(_norm)
_pool = {MaxPool|AveragePool}<kernel_shape=[3,3], strides=[2,2], pads=[{1,1,0,0|0,0,1,1}]>(_act1)
_depth = Conv<group=8, {pads=[1,1,1,1]|pads=[2,2,2,2], dilations=[2,2]|pads=[0,0,2,2]}>(_pool, k2)
_act2 = LeakyRelu<alpha = {0.1|0.11|0.0|0.2}>(_depth)
_skip = {Add|Sub|Mul|Max|Min}(_act2, _pool)
_edge = Pad<mode = "{reflect|edge|constant|wrap}">(_skip, #[0,0,1,1,0,0,1,1])
_conv2 = Conv(_edge, k3)
_both = Concat<axis = 1>({_conv2, _skip|_skip, _conv2})
_flat = Reshape(_both, #[16, 16])
_layer = LayerNormalization<{epsilon = 0.00001|epsilon = 0.01|epsilon = 0.5}>(_flat, row)
_query = Gemm<{alpha = 1.0|alpha = 1.01|transA = 1|transB = 1|beta = 0.9}>(_layer, m1, row)
_keys = Transpose<perm = [{1,0|0,1}]>(_layer)
_score = MatMul(_query, _keys)
_scale = {Div|Mul}(_score, #{4.0|4.1|16.0})
_soft = {Softmax|LogSoftmax}<axis = {1|0}>(_scale)
_nan = IsNaN(_soft)
_safe = Where(_nan, #0.0, _soft)
_mixed = MatMul(_safe, _layer)
_wide = MatMul(_mixed, m2)
_gelu = Gelu<approximate = "{none|tanh}">(_wide)
_part = Slice(_gelu, {#[0], #[20]|#[1], #[21]|#[4], #[24]}, #[1])
_clip = Clip(_part, #{-0.1|-0.05}, #{0.9|0.8})
_pick = Gather(_clip, #[{3,1,4,9|3,1,5,9|3,1,4,-9}])
_mean = {ReduceMean|ReduceSum|ReduceMax|ReduceL2}(_pick, #[0])
y = {Tanh|Sigmoid|Erf|Softsign|Sin}(_mean)
"""
X = random_floats(1, 3, 8, 8)
WEIGHTS = {
    **weights_of({"k1": (8, 3, 3, 3), "k2": (8, 1, 3, 3), "k3": (8, 8, 3, 3)}, slice(1, 4)),
    **weights_of({"m1": (16, 16), "m2": (16, 24), "shift": (8,)}, slice(1)),
    "gain": 1 + random_floats(8, seed=7) ** 2,
    "row": 1 + random_floats(16, seed=8) / 4,
}
USERS = {"k1": "conv1", "k2": "depth", "k3": "conv2", "m1": "query", "m2": "wide"}
PIECES = LINES.replace("}", "{").split("{")


def build(place=None, choice=0, weights=WEIGHTS):
    text = "".join(p.split("|")[choice if i == place else 0] for i, p in enumerate(PIECES))
    return named(text, {"x": X}, weights)


def with_row_changed(name, row):
    weight = WEIGHTS[name].copy()
    weight[row] = [weight[row] * 1.01, weight[row - 1], 0][row % 3]
    return build(weights={**WEIGHTS, name: weight})


def planted_faults():
    faults = []
    for place in range(1, len(PIECES), 2):
        node = "".join(PIECES[:place]).splitlines()[-1].split()[0].lstrip("_")
        for choice in range(1, PIECES[place].count("|") + 1):
            faults.append(pytest.param(node, build, (place, choice), id=f"{node}-{place}-{choice}"))
    for name, node in USERS.items():
        for row in range(len(WEIGHTS[name])):
            faults.append(pytest.param(node, with_row_changed, (name, row), id=f"{name}-{row}"))
    return random.Random(0).sample(
        faults, min(int(os.environ.get("PLUMB_FAULTS", 16)), len(faults))
    )


@pytest.mark.parametrize(("node", "make", "arguments"), planted_faults())
def test_planted_fault_is_found_at_its_node(plumb, node, make, arguments):
    module = plumb.compile(make(*arguments), "--cpu=host")
    found = diagnose(plumb, build(), [X], [], f"--module={module}")
    assert found["verdict"] == "stale-module"
    assert node in found["nodes"] and len(found["nodes"]) <= 8


def test_sound_module_uses_little_of_its_bounds(plumb):
    found = diagnose(plumb, build(), [X], onnx_runtime(build(), [X]), *EXACTLY)
    assert found["verdict"] == "rounding" and len(found["values"]) >= 10
    assert all(v["error"] <= v["bound"] < 1e-3 and not v["unbounded"] for v in found["values"])


def test_stripped_module_is_compared_by_its_results(plumb):
    model = named("_h = Relu(x)  y = ReduceSum(_h, #[2])", {"x": X}, {})
    other = named("_h = Abs(x)  y = ReduceSum(_h, #[2])", {"x": X}, {})
    for source, verdict in ((model, "match"), (other, "stale-module")):
        module = plumb.compile(source, "--cpu=host", "--strip")
        assert diagnose(plumb, model, [X], [], f"--module={module}")["verdict"] == verdict


def test_fault_in_a_quantized_layer_is_found_there(plumb):
    def layers(second):
        lines = "".join(
            f"""_q{i} = QuantizeLinear({x}, #0.05, #int8:3)
            _d{i} = DequantizeLinear(_q{i}, #0.05, #int8:3)
            _w{i} = DequantizeLinear(w{i}, #0.003)  {y} = MatMul(_d{i}, _w{i})  """
            for i, (x, y) in enumerate([("x", "_first"), ("_first", "_second"), ("_second", "y")])
        )
        return named(lines, {"x": x}, {"w0": codes, "w1": second, "w2": codes.T})

    x, codes = random_floats(8, 32), (random_floats(32, 32, seed=1) * 40).astype(np.int8)
    module = plumb.compile(layers(codes + np.eye(32, dtype=np.int8)), "--cpu=host")
    found = diagnose(plumb, layers(codes), [x], [], f"--module={module}")
    assert (found["verdict"], found["node"]) == ("stale-module", "second")
    assert "first" not in found["nodes"] and "y" not in found["nodes"]


def test_reproducer_is_the_faulty_dispatch_alone(plumb):
    module = plumb.compile(with_row_changed("k3", 2), "--cpu=host")
    found = diagnose(plumb, build(), [X], [], f"--module={module}", "--reproducer=case")
    assert found["node"] == "conv2"
    assert not found["reproducer"]["confirmed"]  # The fault is the module's, not the compiler's.
    small = onnx.load(plumb.folder / "case/model.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert "conv2" in [node.name for node in small.graph.node] and len(small.graph.node) <= 3
    inputs = [np.load(path) for path in sorted(plumb.folder.glob("case/input_*.npy"))]
    assert_close([np.load(plumb.folder / "case/expected_0.npy")], onnx_runtime(small, inputs))


def test_fault_in_one_step_of_a_recurrence_is_found(plumb):
    x, weights = (
        random_floats(60, 1, 8),
        weights_of({"w": (1, 48, 8), "r": (1, 48, 16)}, slice(2, 3)),
    )
    lines = "y = GRU<hidden_size = 16>(x, w, r)"
    module = plumb.compile(
        named(lines, {"x": x}, {**weights, "r": weights["r"] * 1.001}), "--cpu=host"
    )
    assert (
        diagnose(plumb, named(lines, {"x": x}, weights), [x], [])["evidence"]["elements_unbounded"]
        == 0
    )
    found = diagnose(plumb, named(lines, {"x": x}, weights), [x], [], f"--module={module}")
    assert (found["verdict"], found["node"]) == ("stale-module", "y")


def test_winograd_beside_large_values_is_no_fault(plumb):
    x = np.zeros((1, 64, 28, 28), np.float32)
    x[:, :, ::7, ::5] = 1000 * random_floats(1, 64, 4, 6)
    model = named("y = Conv<pads = [1,1,1,1]>(x, k)", {"x": x}, {"k": random_floats(64, 64, 3, 3)})
    assert "winograd" in plumb.succeed("dump-module", plumb.compile(model, "--cpu=host"))
    assert diagnose(plumb, model, [x], [])["verdict"] in BENIGN


def test_depthwise_convolution_of_f16_constants_sums_unrounded_products(plumb):
    weights = {"c": random_floats(1, 8, 9, 9), "k": random_floats(8, 1, 3, 3, seed=1)}
    halves = {name: weight.astype(np.float16) for name, weight in weights.items()}
    model = named("y = Conv<group = 8>(c, k)  z = Neg(x)", {"x": X}, halves)
    assert diagnose(plumb, model, [X], [])["verdict"] in BENIGN


def test_trace_undoes_layouts_and_padding(plumb):
    plumb.run(plumb.compile(build(), "--cpu=host"), [X], "--trace_dispatches=trace")
    names = [path.stem for path in plumb.folder.glob("trace/_*.npy")]
    assert "_act1" in names and not any("@" in name for name in names)
    model = build()
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    traced = [np.load(plumb.folder / f"trace/{name}.npy") for name in names]
    assert_close(traced, onnx_runtime(model, [X])[1:])


@pytest.mark.parametrize(
    "case", sorted((ROOT / "tests/conformance/cases").iterdir()), ids=lambda c: c.name
)
def test_reference_agrees_with_each_regression_case(plumb, case):
    inputs, expected = (
        [np.load(f) for f in sorted(case.glob(f"{s}_*"))] for s in ("input", "expected")
    )
    model = case / ("model.onnx" if (case / "model.onnx").exists() else "model.mlir")
    assert diagnose(plumb, model, inputs, expected)["verdict"] == "match"
