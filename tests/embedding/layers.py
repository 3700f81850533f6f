"""Small models that between them reach most kinds of kernel and every instruction of a program."""

import numpy as np
from onnx_cases import model_of

from helpers import Array, Model, random_floats

Case = tuple[Model, list[Array]]


def network(batch: int | str = 3) -> Case:
    lines = """
        _a = Conv<pads = [1, 1, 1, 1]>(x, taps)  _b = Relu(_a)
        _c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(_b)
        _keys = Reshape(_c, #[0, 32, 36])  _tokens = Transpose<perm = [0, 2, 1]>(_keys)
        _scores = MatMul(_tokens, _keys)  _weights = Softmax(_scores)
        y = MatMul(_weights, _tokens)
    """
    x = random_floats(3, 8, 12, 12)
    weights = {"taps": random_floats(32, 8, 3, 3) / 16}
    return model_of(lines, {"x": x}, weights, shapes={"x": [batch, 8, 12, 12]}), [x]


def control_flow(trips: int = 7, go: bool = True) -> Case:
    """Loops of a fixed and of a given length, and a branch, among tensors of fixed sizes."""
    lines = """
        states = GRU<hidden_size = 4, direction = "reverse">(x, input_weights, state_weights)
        total = Loop(trips, #bool:True, x)
          <body = b (int64 i, bool c, float[9, 1, 3] v) => (bool more, float[9, 1, 3] w) {
            f = Cast<to = 1>(i)  w = Add(v, f)  more = Identity(c) }>
        chosen = If(go) <then_branch = t () => (float[9, 1, 3] r) { r = Neg(total) },
                         else_branch = e () => (float[9, 1, 3] r) { r = Tanh(x) }>
    """
    inputs = {"x": random_floats(9, 1, 3), "trips": np.array(trips), "go": np.array(go)}
    weights = {"input_weights": random_floats(1, 12, 3), "state_weights": random_floats(1, 12, 4)}
    return model_of(lines, inputs, weights), list(inputs.values())
