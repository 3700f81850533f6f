"""Random operators: their distributions, and which draws are the same."""

import math

import numpy as np
from onnx_cases import model_of

from helpers import assert_close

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
    a, b, c, d, e = plumb.evaluate(model_of(lines, {"x": x}, shapes={"x": ["n"]}), [x])
    assert [y.dtype for y in (a, b, c, d, e)] == ["f4", "f8", "f4", "?", "i4"]
    assert_distribution(a, lambda y: (y + 1) / 4)
    assert_distribution(b, lambda y: math.erfc((2 - y) * math.sqrt(2)) / 2)
    assert_distribution(c, lambda y: math.erfc(-y / math.sqrt(2)) / 2)
    assert abs(np.corrcoef([a, b, c.ravel(), np.roll(a, 1)]) - np.eye(4)).max() < 0.04
    assert abs(d.mean() - 0.25) < 0.015
    np.testing.assert_allclose(np.bincount(e[0]) / COUNT, [1 / 8, 0, 3 / 8, 1 / 2], rtol=0.1)


def test_draws_repeat_between_runs_but_not_between_nodes_or_iterations(plumb):
    lines = """
        a = RandomUniformLike<seed = 1.0>(x)  same = RandomUniformLike<seed = 1.0>(x)
        b = RandomUniformLike<seed = 2.0>(x)  c = RandomUniformLike(x)  d = RandomUniformLike(x)
        e = Loop(#3, "") <body = g (int64 i, bool go) => (bool on, float[4] y) {
            on = Identity(go)  y = RandomUniform<shape = [4], seed = 1.0>() }>
    """
    x = np.zeros(4, np.float32)
    model = model_of(lines, {"x": x})
    a, same, *others = results = plumb.evaluate(model, [x])
    assert_close(plumb.evaluate(model, [x]), results, rtol=0, atol=0)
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
    results = plumb.evaluate(model_of(lines, {"x": x}), [x])
    assert [len(np.unique(y)) for y in results] == [12, 12]
