"""Sampling, against its definition on a sorted vocabulary."""

import numpy as np
import plumb
import pytest
from plumb._sampling import Sampler

DRAWS = 3000


def probabilities(logits, temperature=1, top_k=None, top_p=None):
    order = np.argsort(-logits, kind="stable")[:top_k]
    shares = np.exp((logits[order] - logits.max()).astype(np.float64) / temperature)
    shares /= shares.sum()
    count = len(order) if top_p is None else int((shares.cumsum() - shares < top_p).sum())
    result = np.zeros(len(logits))
    result[order[:count]] = shares[:count] / shares[:count].sum()
    return result


@pytest.mark.parametrize("size", [50, 5003])
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.7},
        {"top_k": 5},
        {"top_p": 0.6},
        {"temperature": 2, "top_k": 40, "top_p": 0.8},
        {"temperature": 0.5, "top_k": 200},
        {"top_p": 1e-9},
    ],
    ids=str,
)
def test_draws_follow_the_distribution(size, options):
    logits = np.random.default_rng(size).normal(0, 3, size).astype(np.float32)
    logits[::7], logits[-1] = -np.inf, logits.max() - 0.5  # The last group of tokens is partial.
    expected, sample = probabilities(logits, **options), Sampler(**options, seed=1)
    counts = np.bincount([sample(logits) for _ in range(DRAWS)], minlength=size)
    assert not counts[expected == 0].any()
    assert counts[expected * DRAWS > 12].all()
    # By the Dvoretzky-Kiefer-Wolfowitz inequality, chance exceeds this less than once in 10,000.
    assert np.abs((counts / DRAWS - expected).cumsum()).max() < (5 / DRAWS) ** 0.5


def test_a_seed_repeats_the_draws():
    def draws(seed):
        sample = Sampler(1, seed=seed)
        return [sample(np.zeros(1000, np.float16)) for _ in range(8)]

    assert draws(1) == draws(1) != draws(2)
    assert draws(None) != draws(None)


@pytest.mark.parametrize("temperature", [None, 0, 1e-60, 1e-40])
def test_no_temperature_takes_the_likeliest(temperature):
    assert Sampler(temperature)(np.float32([1, 3, 2.999, -np.inf])) == 1


@pytest.mark.parametrize("logits", [[1, np.nan, 2], [1, np.inf], [-np.inf, -np.inf]])
def test_logits_that_give_no_distribution_are_an_error(logits):
    with pytest.raises(plumb.Error, match="the logit"):
        Sampler()(np.float32(logits))


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_k": -1}, {"top_p": 0}, {"seed": -1}],
)
def test_a_bad_setting_is_refused(options):
    with pytest.raises(ValueError, match="must be"):
        Sampler(**options)
