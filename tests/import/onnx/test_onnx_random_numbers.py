"""Random operators: their distributions, and which draws are the same."""

import math

import numpy as np
import pytest
from onnx_cases import model_of

from helpers import assert_close, assert_refusal

COUNT = 20000


def assert_distribution(samples, cdf):
    """Kolmogorov and Smirnov's test, which a true sample fails once in 100,000 times."""
    expected = np.vectorize(cdf)(np.sort(samples.astype(float), axis=None))
    assert abs(expected - np.linspace(0, 1, samples.size)).max() < 2.5 / math.sqrt(samples.size)


def test_distributions(plumb):
    lines = f"""
        a = RandomUniformLike<low = -1.0, high = 3.0>(x)
        b = RandomNormalLike<mean = 2.0, scale = 0.5, dtype = 11>(x)
        c = RandomNormal<shape = [2, {COUNT // 2}]>()
        d = Bernoulli<dtype = 9>(x)
        _logs = Log(#[[1.0, 0.0, 3.0, 4.0]])  e = Multinomial<sample_size = {COUNT}>(_logs)
    """
    x = np.full(COUNT, 0.25, np.float32)
    module = plumb.compile(model_of(lines, {"x": x}, shapes={"x": ["n"]}))
    a, b, c, d, e = plumb.run(module, [x], "--seed=1", results=5)
    assert [y.dtype for y in (a, b, c, d, e)] == ["f4", "f8", "f4", "?", "i4"]
    assert_distribution(a, lambda y: (y + 1) / 4)
    assert_distribution(b, lambda y: math.erfc((2 - y) * math.sqrt(2)) / 2)
    assert_distribution(c, lambda y: math.erfc(-y / math.sqrt(2)) / 2)
    assert abs(np.corrcoef([a, b, c.ravel(), np.roll(a, 1)]) - np.eye(4)).max() < 0.04
    assert abs(d.mean() - 0.25) < 0.015
    np.testing.assert_allclose(np.bincount(e[0]) / COUNT, [1 / 8, 0, 3 / 8, 1 / 2], rtol=0.1)


def test_draws_differ_between_nodes_and_iterations(plumb):
    lines = """
        a = RandomUniformLike<seed = 1.0>(x)  same = RandomUniformLike<seed = 1.0>(x)
        b = RandomUniformLike<seed = 2.0>(x)  c = RandomUniformLike(x)  d = RandomUniformLike(x)
        e = Loop(#3, "") <body = g (int64 i, bool go) => (bool on, float[4] y) {
            on = Identity(go)  y = RandomUniform<shape = [4], seed = 1.0>() }>
    """
    x = np.zeros(4, np.float32)
    a, same, *others = plumb.run(
        plumb.compile(model_of(lines, {"x": x})), [x], "--seed=1", results=6
    )
    np.testing.assert_array_equal(a, same)
    assert len(np.unique(np.vstack([a, *others]))) == 7 * 4


def test_each_copy_of_an_unrolled_graph_draws_its_own_numbers(plumb):
    lines = """
        _rows = SplitToSequence(x)
        _same, a = Loop(#3, "", _rows) <body = g (int64 i, bool go, seq(float) s)
            => (bool go, seq(float) s, float[1, 4] y) { y = RandomUniform<shape = [1, 4]>() }>
        _drawn = SequenceMap(_rows) <body = h (float[] p) => (float[] q) {
            q = RandomUniformLike<seed = 1.0>(p) }>
        b = ConcatFromSequence<axis = 0>(_drawn)
    """
    x = np.zeros((3, 4), np.float32)
    results = plumb.run(plumb.compile(model_of(lines, {"x": x})), [x], "--seed=1", results=2)
    assert [len(np.unique(y)) for y in results] == [12, 12]


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan", "metal"])
def test_only_a_seed_makes_two_processes_draw_alike(plumb, target):
    lines = "a = RandomUniform<shape = [9000]>()  b = RandomUniform<shape = [4], seed = 3.0>()"
    module = plumb.compile(model_of(lines, {}), f"--target=cpu,{target}")

    def draw(*flags):
        return plumb.run(module, [], f"--device={target}", *flags, results=2)

    draws = [draw(), draw(), draw("--seed=0"), draw(f"--seed={2**64 - 1}")]
    assert len({a.tobytes() for a, _ in draws}) == 4
    assert len({b.tobytes() for _, b in draws}) == 1
    for threads in (1, 3):
        again = draw("--seed=0", "--device=cpu", f"--threads={threads}")
        assert_close(again, draws[2], rtol=0, atol=0)


def test_each_call_of_a_function_draws_afresh(plumb):
    text = """func.func @main() -> (tensor<8xf32>, tensor<8xf32>) {
          %a = call @draw() : () -> tensor<8xf32>
          %b = call @draw() : () -> tensor<8xf32>
          return %a, %b : tensor<8xf32>, tensor<8xf32> }
        func.func private @draw() -> tensor<8xf32> {
          %low = stablehlo.constant dense<0.0> : tensor<f32>
          %high = stablehlo.constant dense<1.0> : tensor<f32>
          %shape = stablehlo.constant dense<8> : tensor<1xi64>
          %r = stablehlo.rng %low, %high, %shape, distribution = UNIFORM
              : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<8xf32>
          return %r : tensor<8xf32> }"""
    module = plumb.compile(text)
    draws = [y.tobytes() for _ in range(2) for y in plumb.run(module, [], results=2)]
    assert len(set(draws)) == 4


def test_a_diagnosis_follows_the_seed(plumb):
    model = plumb.save(model_of("y = RandomNormal<shape = [100]>()", {}))
    plumb.succeed("run-module", f"--module={plumb.compile(model)}", "--seed=7", "--output=@y.npy")
    assert "verdict: match" in plumb.succeed("diagnose", model)
    assert "verdict: match" in plumb.succeed(
        "diagnose", model, "--seed=7", "--expected_output=@y.npy"
    )
    assert plumb.call("diagnose", model, "--seed=8", "--expected_output=@y.npy").returncode == 1
    for seed in ("-1", "1.5", "", str(2**64)):
        assert_refusal(plumb.call("diagnose", model, f"--seed={seed}"), "--seed")
