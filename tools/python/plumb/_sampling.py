"""Choosing the next token from its logits.

A step of a small model takes about a millisecond, and sorting a vocabulary takes several. So each
filter first finds a few candidates by a bound that is cheap to compute, and sorts only those.
"""

import math
import operator

import numpy as np

from ._errors import Error
from ._tensors import Array

_GROUP = 64  # The tokens that share one maximum or one sum.


class Sampler:
    """Divides the logits by the temperature, keeps the top k, and of those the top p.

    Tokens that tie with the last one kept are kept too. A temperature of 0 takes the likeliest
    token, and that is the default unless `top_k` or `top_p` is given.
    """

    def __init__(
        self,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> None:
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        if not 0 <= temperature < math.inf:
            raise ValueError(f"the temperature must be 0 or more, not {temperature}")
        if top_k is not None and operator.index(top_k) < 0:
            raise ValueError(f"top-k must be 0 or more, not {top_k}")
        if top_p is not None and not 0 < top_p <= 1:
            raise ValueError(f"top-p must be above 0 and at most 1, not {top_p}")
        if seed is not None and operator.index(seed) < 0:
            raise ValueError(f"the seed must be 0 or more, not {seed}")
        self._temperature = np.float32(min(temperature, float(np.finfo(np.float32).max)))
        self._top_k, self._top_p = top_k or 0, top_p or 1
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: Array) -> int:
        logits = logits.astype(np.float32, copy=False)
        best = int(logits.argmax())  # If there is a NaN, this finds it.
        highest = logits[best]
        if not math.isfinite(highest):
            raise Error(f"the model gave token {best} the logit {highest}")
        if not self._temperature:
            return best
        tokens = _top_k(logits, self._top_k) if 0 < self._top_k < len(logits) else None
        weights = (logits if tokens is None else logits[tokens]) - highest
        with np.errstate(over="ignore", under="ignore"):
            weights /= self._temperature
            np.exp(weights, out=weights)
        if self._top_p < 1:
            nucleus = _top_p(weights, self._top_p)
            tokens, weights = nucleus if tokens is None else tokens[nucleus], weights[nucleus]
        drawn = self._draw(weights)
        return drawn if tokens is None else int(tokens[drawn])

    def _draw(self, weights: Array) -> int:
        """A running sum is not vectorised, so a group is drawn first, and then a token in it."""
        if len(weights) <= _GROUP * _GROUP:
            return self._draw_from_few(weights)
        sums = np.add.reduceat(weights, np.arange(0, len(weights), _GROUP))
        start = _GROUP * self._draw_from_few(sums)
        return start + self._draw_from_few(weights[start : start + _GROUP])

    def _draw_from_few(self, weights: Array) -> int:
        sums = weights.cumsum(dtype=np.float64)
        # The target is above 0, so a token of weight 0 is never drawn.
        return int(sums.searchsorted((1 - self._random.random()) * sums[-1]))


def _top_k(logits: Array, k: int) -> Array:
    """The indices of the k highest logits."""
    groups = len(logits) // _GROUP
    # The kth highest of the groups' maxima is no higher than the kth highest of all.
    maxima = logits[: groups * _GROUP].reshape(_GROUP, -1).max(axis=0) if groups >= k else logits
    candidates = np.flatnonzero(logits >= np.partition(maxima, -k)[-k])
    values = logits[candidates]
    kept: Array = candidates[values >= np.partition(values, -k)[-k]]
    return kept


def _top_p(weights: Array, p: float) -> Array:
    """The indices of the fewest highest weights that make up the share p of their sum."""
    total = float(weights.sum())
    # All the weights below this bound together are less than the share that is left out.
    candidates = np.flatnonzero(weights >= min((1 - p) * total / len(weights), 1))
    values = weights[candidates]
    descending = np.sort(values)[::-1]
    last = int(descending.cumsum(dtype=np.float64).searchsorted(p * total))
    kept: Array = candidates[values >= descending[min(last, len(descending) - 1)]]
    return kept
