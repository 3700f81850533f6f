"""Models that carry state, and ONNX Runtime as their oracle, with the state fed back by hand."""

from typing import Any

import numpy as np
import onnxruntime

from helpers import Array, Model, parse, random_floats

CACHES = "past.*=present.*"

# One layer of attention as Optimum writes it, whose mask grows with the cache.
DECODER = parse(
    """g (int64[b, s] ids, float[b, total] mask, float[b, 2, p, 8] "past.key",
          float[b, 2, p, 8] "past.value")
       => (float[b, 2, s, 8] y, float[b, 2, t, 8] "present.key",
           float[b, 2, t, 8] "present.value") {
      x = Gather(table, ids)
      q = Transpose<perm = [0, 2, 1, 3]>(x)
      k = Sin(q)
      v = Cos(q)
      "present.key" = Concat<axis = 2>("past.key", k)
      "present.value" = Concat<axis = 2>("past.value", v)
      turned = Transpose<perm = [0, 1, 3, 2]>("present.key")
      scores = MatMul(q, turned)
      bias = Unsqueeze(mask, middle)
      masked = Add(scores, bias)
      weights = Softmax(masked)
      y = MatMul(weights, "present.value")
    }""",
    {"table": random_floats(50, 2, 8), "middle": np.array([1, 2])},
)
LSTM = parse(
    """g (float[t, b, 3] x, float[1, b, 4] h, float[1, b, 4] c)
       => (float[t, 1, b, 4] y, float[1, b, 4] h_next, float[1, b, 4] c_next) {
      y, h_next, c_next = LSTM<hidden_size = 4>(x, w, r, , , h, c)
    }""",
    {"w": random_floats(1, 16, 3), "r": random_floats(1, 16, 4)},
)
WINDOW = parse(
    """g (float[n] x, float[p] "past.x") => (float y, float[t] "present.x") {
      all = Concat<axis = 0>("past.x", x)
      y = ReduceSum<keepdims = 0>(all)
      "present.x" = Slice(all, begin, end)
    }""",
    {"begin": np.array([-4]), "end": np.array([1 << 40])},
)


class Oracle:
    """Feeds each result after the first to the input that is as far from the end."""

    def __init__(self, model: Model, *initial: Array, rounding: Any = np.float32) -> None:
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
        self.state, self.rounding = list(initial), rounding

    def __call__(self, *inputs: Array) -> Any:
        names = [argument.name for argument in self.session.get_inputs()]
        y, *state = self.session.run(None, dict(zip(names, [*inputs, *self.state], strict=True)))
        self.state = [x.astype(self.rounding).astype(x.dtype) for x in state]
        return y


def decoder_oracle(batch: int = 1, **options: Any) -> Oracle:
    empty = np.zeros((batch, 2, 0, 8), np.float32)
    return Oracle(DECODER, empty, empty, **options)


def step(length: int, count: int, batch: int = 1) -> tuple[Array, Array]:
    ids = np.random.default_rng([length, count]).integers(0, 50, (batch, count))
    return ids, random_floats(batch, length + count)
