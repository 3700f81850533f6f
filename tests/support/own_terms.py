"""The rule for sums of products: an element is within 1e-5 of the sum of its own terms' magnitudes.

The operators are written here from their definitions, in f64, and multiply nothing but their terms.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from helpers import Array

Operator = Callable[[Array, Array], Array]

TOLERANCE = 1e-5
LARGEST = float(np.finfo(np.float32).max)
# Each of a few thousand terms may lose half of the smallest subnormal.
UNDERFLOW = 1e-41


def tap_products(x: Array, w: Array, groups: int) -> Array:
    """[n, channels, ...] times one tap's [groups, channels / groups, outputs / groups]."""
    rows = np.moveaxis(x.reshape(len(x), groups, -1, *x.shape[2:]), (1, 2), (0, -1))
    y = (rows.reshape(groups, -1, rows.shape[-1]) @ w).reshape(*rows.shape[:-1], -1)
    return np.moveaxis(y, (0, -1), (1, 2)).reshape(len(x), -1, *x.shape[2:])


def part(x: Array, index: Iterable[int | slice]) -> Array:
    """A view of x at `index` along its last axes."""
    whole: Any = (..., *index)
    return np.asarray(x[whole])


def reached(
    x: Array, tap: Sequence[int], counts: Iterable[int], stride: int, dilation: int
) -> Array:
    """A view of the positions that one tap meets in so many windows."""
    ends = [t * dilation + (count - 1) * stride + 1 for t, count in zip(tap, counts, strict=True)]
    return part(x, [slice(t * dilation, end, stride) for t, end in zip(tap, ends, strict=True)])


def conv(
    x: Array, w: Array, pad: int = 0, stride: int = 1, dilation: int = 1, groups: int = 1
) -> Array:
    """ONNX's Conv, whose padding is zeros."""
    x = np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * (x.ndim - 2))
    counts = (np.array(x.shape[2:]) - (np.array(w.shape[2:]) - 1) * dilation - 1) // stride + 1
    y = np.zeros((len(x), len(w), *counts))
    for tap in itertools.product(*map(range, w.shape[2:])):
        weights = part(w, tap).reshape(groups, -1, w.shape[1]).swapaxes(1, 2)
        y += tap_products(reached(x, tap, counts, stride, dilation), weights, groups)
    return y


def conv_transpose(
    x: Array, w: Array, pad: int = 0, stride: int = 1, dilation: int = 1, groups: int = 1
) -> Array:
    """ONNX's ConvTranspose, in which each element adds its products to the result."""
    sizes = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1
    y = np.zeros((len(x), w.shape[1] * groups, *sizes))
    for tap in itertools.product(*map(range, w.shape[2:])):
        weights = part(w, tap).reshape(groups, -1, w.shape[1])
        reached(y, tap, x.shape[2:], stride, dilation)[...] += tap_products(x, weights, groups)
    return part(y, [slice(pad, size - pad) for size in sizes])


def hard_inputs(*shape: int) -> dict[str, Array]:
    """Samples [channels, positions...], by what is hard about them."""
    rng = np.random.default_rng(shape)
    channels, positions = shape[0], shape[1:]
    by_channel = (channels,) + (1,) * len(positions)

    def noise() -> Array:
        return rng.standard_normal(shape)

    def scattered(share: float) -> Array:
        """Some positions, with the first and the last among them."""
        chosen = rng.random(positions) < share
        chosen.flat[[0, -1]] = True
        return chosen

    def with_value(value: float) -> Array:
        x = noise()
        x[rng.integers(channels), scattered(0.01)] = value
        return x

    def samples() -> Iterator[tuple[str, Array]]:
        yield "noise", noise()
        yield "zeros", np.zeros(shape)
        yield "positive", abs(noise())
        for value in (np.nan, np.inf, -np.inf, 300, 1e4, 1e6, 1e9, 1e30, 3e38):
            yield f"some {value}", with_value(value)
        for scale in (1e-42, 1e-30, 1e-11, 1e9, 1e37):
            yield f"scaled by {scale}", noise() * scale
        for scale in (10, 100, 1e4):
            yield f"pixels {scale} times larger", abs(noise()) * np.where(scattered(0.05), scale, 1)
        for threshold in (0, 1.5, 2.5):
            yield f"rectified at {threshold}", np.maximum(noise() - threshold, 0)
        rows = np.indices(positions)[0]
        yield "empty half", noise() * (rows < positions[0] // 2 + 1)
        yield "isolated pixels", noise() * scattered(0.03)
        yield "isolated subnormals", noise() * scattered(0.03) * 1e-40
        yield "rows 30 orders apart", noise() * np.where(rows % 7 < 3, 1e15, 1e-15)
        yield "rows down to 1e-30", noise() * np.where(rows % 7 < 3, 1, 1e-30)
        numbers = np.arange(channels).reshape(by_channel)
        yield "one-hot", 1.0 * (numbers == rng.integers(channels, size=positions))
        yield "two channels", noise() * (numbers < 2)
        yield "half the channels, and a spike", noise() * (numbers % 2 + 50 * scattered(0.02))
        yield "channels orders apart", noise() * 10 ** rng.uniform(-8, 8, by_channel)
        yield "heavy tails", noise() * np.exp(2 * noise())

    return {name: x.astype(np.float32) for name, x in samples()}


def assert_follows_own_terms(
    y: Array, operator: Operator, x: Array, w: Array, names: Sequence[str]
) -> None:
    """`names` are those of the samples along the first axis."""
    x, w = x.astype(float), w.astype(float)
    with np.errstate(all="ignore"):
        exact, terms = operator(x, w), operator(abs(x), abs(w))
        assert y.shape == exact.shape
        allowed = TOLERANCE * terms + UNDERFLOW * (terms > 0)
        same = (y == exact) | (np.isnan(y) & np.isnan(exact))
        right = np.where(np.isfinite(exact), abs(y - exact) <= allowed, same)
        right &= ~((exact == terms) & (y < 0))
        # A sum in f32 may overflow where its terms come near the limit.
        right |= np.isfinite(terms) & (terms > LARGEST)
    wrong = {name: int((~r).sum()) for name, r in zip(names, right, strict=True) if not r.all()}
    assert not wrong, wrong
