"""Random windows on the host, with a microcontroller's passes, which store no padding.

Guard pages around each tensor show any read that a test of the bounds should have prevented.
"""

import os

import numpy as np
import onnx
import pytest

from compare import run_guarded
from helpers import assert_close, from_nodes, onnx_runtime

SEEDS = range(int(os.environ.get("PLUMB_WINDOW_SEEDS", "6")))


def random_window(random, rank):
    taps = random.integers(1, 5, rank)
    pads = [int(random.integers(size)) for size in [*taps, *taps]]
    strides = random.integers(1, 3, rank).tolist()
    return {"kernel_shape": taps.tolist(), "pads": pads, "strides": strides}


def random_convolution(random, name, rank, channels, dtype):
    window = random_window(random, rank) | {"dilations": random.integers(1, 3, rank).tolist()}
    groups = int(random.choice([1, 1, channels, 2 - channels % 2]))
    outputs = groups * int(random.integers(1, 3 if groups > 2 else 20))
    shape = (outputs, channels // groups, *window["kernel_shape"])
    if dtype == np.float32:
        op, weights = "Conv", {f"{name}w": random.normal(size=shape).astype(dtype)}
    else:
        op, weights = "ConvInteger", {f"{name}w": random.integers(0, 256, shape).astype(dtype)}
        weights[f"{name}x0"] = random.integers(0, 256, ()).astype(dtype)
        weights[f"{name}w0"] = np.array(random.choice([0, 0, 0, 77]), dtype)
    node = onnx.helper.make_node(op, ["x", *weights], [name], group=groups, **window)
    return node, weights


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize("seed", SEEDS)
def test_windows(plumb, seed, dtype):
    """In half of the models the channels come last, as they do inside a network."""
    random = np.random.default_rng([seed, np.dtype(dtype).num])
    rank, channels = int(random.choice([1, 2, 2, 3])), int(random.choice([1, 3, 4, 6, 8, 13, 20]))
    shape = [int(random.integers(1, 3)), *random.integers(7, 10, rank), channels]
    given = random.normal(size=shape) if dtype == np.float32 else random.integers(0, 256, shape)
    order = [0, rank + 1, *range(1, rank + 1)]
    image = given.astype(dtype) if seed % 2 else given.astype(dtype).transpose(order).copy()
    nodes = [onnx.helper.make_node("Transpose", ["image"], ["x"], perm=order)]
    if seed % 2 == 0:
        nodes = [onnx.helper.make_node("Identity", ["image"], ["x"])]
    weights = {}
    for name in "abc":
        node, own = random_convolution(random, name, rank, channels, dtype)
        nodes.append(node)
        weights |= own
    pooling = "AveragePool" if dtype == np.float32 and seed % 3 else "MaxPool"
    nodes.append(onnx.helper.make_node(pooling, ["x"], ["d"], **random_window(random, rank)))
    model = from_nodes(nodes, {"image": image}, "abcd", weights)
    (results,) = run_guarded(plumb, model, [[image]], tiles="micro")
    assert_close(results, onnx_runtime(model, [image]), atol=1e-3)
