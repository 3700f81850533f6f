"""Proposals for the next few nodes of a graph. Each takes the value to build on."""

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from graph import RUNS, Dropped, Graph, Size, Value, fixed, need

INTEGERS = (np.int8, np.uint8, np.int16, np.int32, np.int32, np.uint32, np.int64, np.int64)
SMOOTH = ("Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Gelu", "Erf", "HardSwish", "Softplus", "Relu")


def axis_of(g: Graph, x: Value) -> int:
    need(x.rank)
    return g.random.randrange(x.rank)


def axes_of(g: Graph, x: Value) -> list[int]:
    return sorted({axis_of(g, x) for _ in range(g.pick(1, 1, 2, 3))})


def is_filled(x: Value) -> bool:
    return all(array.size for array in x.runs)


def filled_size(g: Graph) -> Size:
    return tuple(max(n, 1) for n in g.size())


def like(g: Graph, x: Value, shape: list[Size], scale: float = 1) -> Value:
    """A value of x's type and of this shape: one that exists, or a new one."""
    known = [y for y in g.values if y.shape == shape and y.dtype == x.dtype]
    return g.pick(*known) if known and g.chance(0.7) else g.fresh(shape, x.dtype, scale)


def partner(g: Graph, x: Value) -> Value:
    """A value that broadcasts against x, perhaps in only one of the runs."""
    shape = [g.pick(size, size, size, fixed(1)) for size in x.shape]
    if g.chance(0.1):
        shape = [(size[0], 1, size[2]) if len(set(size)) > 1 else size for size in shape]
    other = g.value()
    if other.dtype == x.dtype and g.chance(0.5) and fits(x, other):
        return other
    return like(g, x, g.pick(x.shape, shape[g.random.randint(0, x.rank) :]))


def fits(x: Value, y: Value) -> bool:
    pairs = list(zip(x.shape[::-1], y.shape[::-1], strict=False))
    agree = all(a == b or fixed(1) in (a, b) for a, b in pairs)
    return agree and all(
        a.size * b.size < 1 << 22 or x.shape == y.shape for a, b in zip(x.runs, y.runs, strict=True)
    )


def length(g: Graph, x: Value, axis: int) -> Value:
    return g.aside(f"Shape<start = {axis}, end = {axis + 1}>({x})")


def elementwise(g: Graph, x: Value) -> None:
    if x.dtype == bool:
        g.add(g.pick(f"Not({x})", f"{g.pick('And', 'Or', 'Xor')}({x}, {partner(g, x)})"))
    elif g.chance(0.4):
        g.add(f"{g.pick(*SMOOTH) if x.is_float else g.pick('Neg', 'Abs', 'Sign')}({x})")
    else:
        y, z = g.random.sample([x, partner(g, x)], 2)
        g.add(f"{g.pick('Add', 'Add', 'Sub', 'Mul', 'Mul', 'Max', 'Min')}({y}, {z})")


def selection(g: Graph, x: Value) -> None:
    mask = g.add(f"{g.pick('Less', 'GreaterOrEqual', 'Equal')}({x}, {partner(g, x)})")
    y = like(g, g.value(), x.shape)
    g.add(f"Where({mask}, {y}, {partner(g, y)})")


def conversion(g: Graph, x: Value) -> None:
    target: Any = g.pick(*INTEGERS, bool)
    if x.is_float and np.dtype(target).kind == "u":
        x = g.add(f"Abs({x})")
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(target))
    g.add(f"Cast<to = {code if x.is_float or g.chance(0.3) else 'REAL'}>({x})")


def transpose(g: Graph, x: Value) -> None:
    need(x.rank > 1)
    g.add(f"Transpose<perm = {g.random.sample(range(x.rank), x.rank)}>({x})")


def reshape(g: Graph, x: Value) -> None:
    axis = axis_of(g, x)
    if g.chance(0.5):
        g.add(
            g.pick(
                f"Flatten<axis = {axis}>({x})",
                f"Unsqueeze({x}, {g.constant([axis])})",
                f"Squeeze({x}, {g.constant([axis])})",
            )
        )
        return
    parts = [length(g, x, i) for i in range(x.rank)]
    factor = g.pick(*[n for n in range(1, 18) if math.gcd(*x.shape[axis]) % n == 0])
    if factor > 1:
        split = [g.constant([factor]), g.aside(f"Div({parts[axis]}, {g.constant([factor])})")]
        parts[axis : axis + 1] = g.random.sample(split, 2)
    elif g.chance(0.5):
        g.random.shuffle(parts)
    else:
        need(is_filled(x))
        parts[axis : axis + 2] = [g.constant([-1])]
    shape = g.aside(f"Concat<axis = 0>({', '.join(map(str, parts))})")
    g.add(f"Reshape<allowzero = {int(not is_filled(x))}>({x}, {shape})")


def repetition(g: Graph, x: Value) -> None:
    shape = [g.pick(2, 3, 17) if size == fixed(1) else 1 for size in [fixed(1), *x.shape]]
    repeats = g.constant([g.pick(1, 1, 2, 3) for _ in x.shape], np.int64)
    other = g.value()
    if fits(x, other) and g.chance(0.5):
        g.add(f"Expand({x}, {g.aside(f'Shape({other})')})")
    else:
        g.add(
            g.pick(
                f"Expand({x}, {g.constant(shape[g.pick(0, 1) :], np.int64)})",
                f"Tile({x}, {repeats})",
            )
        )


def slicing(g: Graph, x: Value) -> None:
    axis, big = axis_of(g, x), np.iinfo(np.int64).max
    forward = [(1, big, 1), (0, -1, 1), (0, big, 2), (1, 4, 1), (-3, big, 1), (2, -1, 3)]
    start, end, step = g.pick(*forward, (-1, -big - 1, -1), (-1, 0, -2), (5, -big, -1))
    need(min(x.shape[axis]))  # Most bounds on an empty axis fail a check: see docs/operators.md.
    bounds = [g.constant([start]), g.constant([end])]
    if g.chance(0.15):
        bounds[0] = g.input([np.array([start + g.pick(0, 0, 1, -1)]) for _ in range(RUNS)])
    if g.chance(0.15):
        other = g.value()
        bounds[1] = g.pick(g.input([np.array([end])] * RUNS), length(g, other, axis_of(g, other)))
    if g.chance(0.2):
        need(min(x.shape[axis]) > 3)
        g.add_several(f"Split<axis = {axis}, num_outputs = 2>({x})", 2)
    else:
        g.add(f"Slice({x}, {bounds[0]}, {bounds[1]}, {g.constant([axis])}, {g.constant([step])})")


def concatenation(g: Graph, x: Value) -> None:
    axis, parts = axis_of(g, x), [x]
    for _ in range(g.pick(1, 1, 2, 3)):
        shape = x.shape
        shape[axis] = g.pick(shape[axis], shape[axis], g.size())
        parts.append(like(g, x, shape))
    g.random.shuffle(parts)
    g.add(f"Concat<axis = {axis}>({', '.join(map(str, parts))})")


def padding(g: Graph, x: Value) -> None:
    axes, mode = (
        axes_of(g, x),
        g.pick("constant", "constant", "constant", "edge", "reflect", "wrap"),
    )
    least = min(min(x.shape[axis]) for axis in axes)
    pads = [g.pick(0, 1, 2, 3, -1) for _ in axes * 2]
    if mode != "constant" or least < 3:  # ONNX does not say how cropping and these combine.
        pads = [abs(pad) for pad in pads]
    need(mode == "constant" or least > max(pads))
    amounts = g.input([np.array(pads)] * RUNS) if g.chance(0.1) else g.constant(pads)
    g.add(f'Pad<mode = "{mode}">({x}, {amounts}, {like(g, x, [])}, {g.constant(axes)})')


def positions(g: Graph, size: Size, shape: list[Size]) -> Value:
    need(min(size) and math.prod(map(max, shape)) < 50_000)
    shapes = [[each[run] for each in shape] for run in range(RUNS)]
    if shapes[0] == shapes[1] == shapes[2] and g.chance(0.5):
        return g.constant(g.data.integers(-min(size), min(size), shapes[0]))
    return g.input(
        [np.asarray(g.data.integers(-n, n, s)) for n, s in zip(size, shapes, strict=True)]
    )


def indexing(g: Graph, x: Value) -> None:
    axis, shape = axis_of(g, x), x.shape
    kind = g.pick("Gather", "Gather", "GatherElements", "ScatterElements")
    shape[axis] = g.size()
    if kind == "Gather":
        shape = g.shape(g.pick(0, 1, 1, 2))
        need(math.prod(map(max, shape)) * max(a.size for a in x.runs) < 1 << 22)
    at = positions(g, x.shape[axis], shape)
    if kind == "ScatterElements":
        how = g.pick("add", "max", "none")
        g.add(f'{kind}<axis = {axis}, reduction = "{how}">({x}, {at}, {like(g, x, shape)})')
    else:
        g.add(f"{kind}<axis = {axis}>({x}, {at})")


def one_row(g: Graph, x: Value) -> None:
    axis = axis_of(g, x)
    need(min(x.shape[axis]))
    g.add(f"Gather<axis = {axis}>({x}, {g.constant(g.pick(0, -1, [-1], min(x.shape[axis]) // 2))})")


def ordering(g: Graph, x: Value) -> None:
    axis = axis_of(g, x)
    need(is_filled(x))
    kind = g.pick("CumSum", "CumSum", "TopK", "ArgMax")
    if kind == "CumSum":
        g.add(
            f"CumSum<reverse = {g.pick(0, 1)}, exclusive = {g.pick(0, 1)}>({x}, {g.constant(axis)})"
        )
    elif kind == "TopK":
        count = g.constant([g.random.randint(1, min(x.shape[axis]))])
        g.add_several(f"TopK<axis = {axis}, largest = {g.pick(0, 1)}>({x}, {count})", 2)
    else:
        g.add(f"{g.pick('ArgMax', 'ArgMin')}<axis = {axis}, keepdims = {g.pick(0, 1)}>({x})")


def counting(g: Graph, x: Value) -> None:
    """Sizes as data, and data as sizes."""
    axis = axis_of(g, x)
    if g.chance(0.4):
        g.add(f"Compress<axis = {axis}>({x}, {g.fresh([x.shape[axis]], bool)})")
        return
    count = g.aside(f"Squeeze({length(g, x, axis)})")
    steps = g.add(f"Range({g.constant(0)}, {count}, {g.constant(1)})")
    ramp = g.add(f"CastLike({g.aside(f'Mod({g.pick(steps, count)}, {g.constant(5)})')}, {x})")
    if ramp.rank and axis < x.rank - 1:
        ramp = g.aside(f"Unsqueeze({ramp}, {g.constant(list(range(1, x.rank - axis)))})")
    g.add(f"Add({x}, {ramp})")


def reduced(g: Graph, x: Value, axes: list[int], keeps: int = 1) -> Value:
    kinds = ["Sum", "Max", "Min"] + ["Mean", "Mean", "L2"] * x.is_float
    if not all(min(x.shape[axis]) for axis in axes):
        kinds = ["Sum"]
    return g.add(f"Reduce{g.pick(*kinds)}<keepdims = {keeps}>({x}, {g.constant(axes)})")


def reduction(g: Graph, x: Value) -> None:
    reduced(g, x, axes_of(g, x), g.pick(0, 1))


def rows_of(g: Graph, x: Value, axes: list[int]) -> Value:
    """Reductions that are spread back out, mostly over these axes."""
    for _ in range(g.pick(1, 2, 3)):
        term = g.add(f"{g.pick(*SMOOTH)}({x})") if x.is_float and g.chance(0.5) else x
        row = reduced(g, term, axes if g.chance(0.8) else axes_of(g, x))
        if g.chance(0.5):
            row = g.add(f"{'Tanh' if x.is_float else 'Abs'}({row})")
        x = g.add(f"{g.pick('Sub', 'Mul', 'Max')}({g.pick(x, term)}, {row})")
    return x


def rows(g: Graph, x: Value) -> None:
    rows_of(g, x, axes_of(g, x))


def normalization(g: Graph, x: Value) -> None:
    axis = axis_of(g, x)
    need(x.is_float and min(map(min, x.shape[axis:])))
    if g.chance(0.5):
        g.add(f"{g.pick('Softmax', 'LogSoftmax')}<axis = {axis}>({x})")
    else:
        scale, shift = g.fresh(x.shape[axis:]), g.fresh(x.shape[axis:])
        g.add(f"LayerNormalization<axis = {axis}, epsilon = 0.5>({x}, {scale}, {shift})")


def epilogue(g: Graph, y: Value, channels: list[Size]) -> None:
    for _ in range(g.pick(0, 1, 2, 3)):
        vector = g.fresh(channels, y.dtype)
        y = g.add(
            g.pick(
                f"Add({y}, {vector})", f"Mul({vector}, {y})", f"Sub({y}, {vector})", f"Relu({y})"
            )
        )


def product(g: Graph, x: Value) -> None:
    need(x.rank and x.dtype != bool)
    left = x.rank == 1 or g.chance(0.7)
    depth = x.shape[-1 if left else -2]
    batch = [g.pick(size, size, fixed(1)) for size in x.shape[:-2]]
    matrix = [depth, g.pick(g.size(), g.size(), depth)]
    shape = g.pick([], batch) + matrix[:: 1 if left else -1]
    need(max(matrix[1]) * max(array.size for array in x.runs) < 1 << 24)
    other = like(g, x, g.pick(*[shape] * 7, [depth]), max(depth) ** -0.5)
    if other.rank > 1 and g.chance(0.3):
        order = [*range(other.rank - 2), other.rank - 1, other.rank - 2]
        other = like(g, x, [other.shape[axis] for axis in order], max(depth) ** -0.5)
        other = g.add(f"Transpose<perm = {order}>({other})")
    y = g.add(f"MatMul({x}, {other})" if left else f"MatMul({other}, {x})")
    epilogue(g, y, y.shape[-1:])


def einsum(g: Graph, x: Value) -> None:
    """Several axes may be summed at once, in any order."""
    need(x.rank and x.is_float and is_filled(x))  # ONNX Runtime can crash on an empty one.
    left, sizes = (
        list("abcdef"[: x.rank]),
        dict(zip("abcdef", x.shape, strict=False)) | {"z": filled_size(g)},
    )
    right = g.random.sample([*left, "z"], g.random.randint(1, x.rank + 1))
    summed = [axis for axis in right if axis in left and g.chance(0.8)]
    kept = [axis for axis in dict.fromkeys(left + right) if axis not in summed]
    need(math.prod(max(sizes[axis]) for axis in sizes) < 1 << 24)
    other = like(
        g,
        x,
        [sizes[axis] for axis in right],
        math.prod(max(sizes[axis]) for axis in summed) ** -0.5,
    )
    equation = "{},{}->{}".format(*map("".join, (left, right, g.random.sample(kept, len(kept)))))
    g.add(f'Einsum<equation = "{equation}">({x}, {other})')


def attention(g: Graph, x: Value) -> None:
    need(x.rank > 1 and x.is_float and min(x.shape[-1]))
    *batch, _, depth = x.shape
    batch, keys, known = (
        [g.pick(*[size] * 3, fixed(1)) for size in batch],
        filled_size(g),
        len(g.values),
    )
    need(max(keys) * max(array.size for array in x.runs) < 1 << 24)
    key = g.fresh([*batch, keys, depth], scale=max(depth) ** -0.5, weighs=0.1)
    value = g.fresh([*batch, keys, g.pick(depth, g.size())], scale=max(keys) ** -0.5, weighs=0.1)
    key = g.aside(f"Transpose<perm = {[*range(x.rank - 2), x.rank - 1, x.rank - 2]}>({key})")
    scores = g.add(f"MatMul({x}, {key})")
    for op in g.random.sample(["Mul", "Add"], g.pick(0, 1, 2)):
        scores = g.add(f"{op}({scores}, {partner(g, scores)})")
    y = g.add(f"Softmax({scores})") if g.chance(0.6) else rows_of(g, scores, [scores.rank - 1])
    if g.chance(0.8):  # Any other use of these keeps the three stages apart.
        del g.values[known:]
    epilogue(g, g.add(f"MatMul({y}, {value})"), value.shape[-1:])


def image(g: Graph, x: Value) -> Value:
    """x, if a window can slide over it, or else a new input."""
    if x.is_float and 3 <= x.rank <= 5 and min(map(min, x.shape[1:])):
        return x
    channels = fixed(g.pick(1, 3, 4, 8, 16, 24, 33, 40, 96, 130))
    space = [tuple(max(n, 1) for n in size) for size in g.shape(g.pick(1, 2, 2, 2, 3))]
    x = g.fresh([g.pick(fixed(1), fixed(2), g.size()), channels, *space])
    g.values.append(x)
    return x


def window(g: Graph, x: Value) -> tuple[list[int], str]:
    taps = [g.pick(1, 2, 3, 3, 3, 5, 9) for _ in x.shape[2:]]
    strides, dilations = [g.pick(1, 1, 1, 2, 3) for _ in taps], [g.pick(1, 1, 1, 2) for _ in taps]
    if g.chance(0.4):
        taps, strides, dilations = [g.pick(1, 3, 3)] * len(taps), [1] * len(taps), [1] * len(taps)
    pads = [g.pick(n // 2, g.random.randrange(n)) for n in taps * 2]
    for i, size in enumerate(x.shape[2:]):
        need(min(size) + pads[i] + pads[i + len(taps)] > (taps[i] - 1) * dilations[i])
        need(min(size) >= dilations[i])  # Or a window might hold only padding.
    return taps, f"pads = {pads}, strides = {strides}, dilations = {dilations}"


def convolution(g: Graph, x: Value) -> None:
    x = image(g, x)
    taps, moves = window(g, x)
    channels = x.shape[1]
    groups = g.pick(1, 1, 1, channels[0], channels[0], 2, 4)
    need(all(n % groups == 0 for n in channels))
    inputs = tuple(n // groups for n in channels)
    outputs = g.pick(1, 1, 2) if groups > 4 else g.number()
    need(max(array.size for array in x.runs) * outputs * math.prod(taps) < 1 << 25)
    op, shape = "Conv", [fixed(outputs * groups), inputs]
    if g.chance(0.15):
        op, shape = "ConvTranspose", [channels, fixed(outputs)]
    weights = g.fresh([*shape, *map(fixed, taps)], scale=(max(inputs) * math.prod(taps)) ** -0.5)
    bias = g.pick("", f", {g.fresh([fixed(outputs * groups)])}")
    y = g.add(f"{op}<{moves}, group = {groups}>({x}, {weights}{bias})")
    if g.chance(0.3):
        scale, shift, mean = (g.fresh([y.shape[1]]) for _ in range(3))
        variance = g.aside(f"Abs({g.fresh([y.shape[1]])})")
        y = g.add(f"BatchNormalization<epsilon = 0.5>({y}, {scale}, {shift}, {mean}, {variance})")
    epilogue(g, y, [y.shape[1]] + [fixed(1)] * len(taps))


def wide_convolution(g: Graph, x: Value) -> None:
    """Three by three over many channels, for which Winograd's algorithm pays."""
    if not (
        x.is_float and x.rank == 4 and min(x.shape[1]) == max(x.shape[1]) > 30 and is_filled(x)
    ):
        sides = [(n := g.random.randint(3, 26), *g.pick((n, n), (n, n), (9, 3))) for _ in range(2)]
        x = g.fresh(
            [g.pick(fixed(1), fixed(2), (2, 1, g.least)), fixed(g.pick(40, 64, 67, 96)), *sides]
        )
    outputs, inputs = g.pick(48, 64, 70, 100), x.shape[1][0]
    weights = g.constant(g.noise([outputs, inputs, 3, 3], np.float32, (9 * inputs) ** -0.5))
    y = g.add(f"Conv<pads = {[g.pick(1, 1, 1, 0, 2) for _ in range(4)]}>({x}, {weights})")
    epilogue(g, y, [y.shape[1], fixed(1), fixed(1)])


def codes(g: Graph, shape: list[Size], dtype: Any) -> Value:
    """Signed ones are small, since ONNX Runtime saturates pairs of products on some processors."""
    low, high = (0, 256) if dtype == np.uint8 else (-60, 60)
    need(math.prod(map(max, shape)) < 100_000)
    runs = [
        np.asarray(g.data.integers(low, high, [size[run] for size in shape]), dtype)
        for run in range(RUNS)
    ]
    return (
        g.constant(runs[0])
        if all(len(set(size)) == 1 for size in shape) and g.chance(0.8)
        else g.input(runs)
    )


def quantized(g: Graph, x: Value) -> None:
    """Products of integers, and of floats that are dequantised integers."""
    convolves = g.chance(0.5)
    x = image(g, x) if convolves else x
    need(g.real == np.float32 and x.is_float and x.rank > 1)
    step, zero, dtype = (
        g.constant(1 / 32, np.float32),
        codes(g, [], np.uint8),
        g.pick(np.uint8, np.int8),
    )
    left = g.add(f"QuantizeLinear({x}, {step}, {zero})")
    outputs, op, moves = fixed(g.pick(1, 5, 16, 24, 70)), "MatMul", ""
    shape = [x.shape[-1], outputs]
    if convolves:
        taps, moves = window(g, x)
        shape, op, moves = [outputs, x.shape[1], *map(fixed, taps)], "Conv", f"<{moves}>"
    right = codes(g, shape, dtype)
    if g.chance(0.4):
        sums = g.aside(f"{op}Integer{moves}({left}, {right}, {zero}, {codes(g, [], dtype)})")
        g.add(f"Mod({sums}, {g.constant(7, np.int32)})")
        return
    each = g.pick([], [outputs[0]])
    scale = g.constant(
        g.data.uniform(0.5, 1, each) / 100 * outputs[0] ** 0.5 / right.runs[0].size ** 0.5,
        np.float32,
    )
    offset = codes(g, [fixed(n) for n in each], dtype)
    right = g.aside(f"DequantizeLinear<axis = {int(not convolves)}>({right}, {scale}, {offset})")
    left = g.add(f"DequantizeLinear({left}, {step}, {zero})")
    epilogue(g, g.add(f"{op}{moves}({left}, {right})"), [])


def quantized_weights(g: Graph, x: Value) -> None:
    """Floats times codes in blocks, which stay codes until a kernel needs them."""
    need(g.real == np.float32)
    block, blocks, columns = g.pick(16, 32, 48, 128), g.pick(1, 2, 3, 9), g.number()
    x = g.fresh([*x.shape[-2:], fixed(block * blocks)], weighs=0)
    need(block * blocks * columns < 100_000)
    dtype, high = g.pick(np.uint8, np.int8), g.pick(16, 128)
    parts = [
        g.constant(g.data.integers(0, high, (block * blocks, columns)), dtype),
        g.constant(g.data.uniform(-1, 1, (blocks, columns)) / high / block, np.float32),
        g.constant(g.data.integers(0, high, (blocks, columns)), dtype),
    ]
    w = g.aside(f"DequantizeLinear<axis = 0, block_size = {block}>({', '.join(map(str, parts))})")
    epilogue(g, g.add(f"MatMul({x}, {w})"), [fixed(columns)])


def pooling(g: Graph, x: Value) -> None:
    x = image(g, x)
    taps, moves = window(g, x)
    moves += f", kernel_shape = {taps}"
    counted = f"count_include_pad = {g.pick(0, 1)}"
    g.add(
        g.pick(
            f"MaxPool<{moves}>({x})",
            f"AveragePool<{moves}, {counted}>({x})",
            f"GlobalAveragePool({x})",
        )
    )


def with_partly_known_size(g: Graph, x: Value) -> Value:
    """x with an axis whose range is narrow, or whose remainder by a vector's length is known."""
    axis, shape = axis_of(g, x), x.shape
    at = g.constant([axis])
    shape[axis] = (g.pick(1, 2, 3), g.pick(2, 4, 9), g.pick(1, g.least))
    part = g.fresh(shape, x.dtype)
    if min(shape[axis]):  # Taking an element proves that there is one.
        g.add(f"Gather<axis = {axis}>({part}, {g.constant(0)})")
    if g.chance(0.6):
        part = g.aside(
            f"Slice({part}, {g.constant([0])}, {g.constant([g.pick(2, 2, 3, 5)])}, {at})"
        )
    if g.chance(0.4):
        repeats = [g.pick(2, 4, 6, 16, 64) if i == axis else 1 for i in range(x.rank)]
        part = g.aside(f"Tile({part}, {g.constant(repeats)})")
    shape[axis] = fixed(g.pick(0, g.random.randint(1, 20), g.random.randint(1, 140), 511))
    return g.add(f"Concat<axis = {axis}>({g.fresh(shape, x.dtype)}, {part})")


def partly_known(g: Graph, x: Value) -> None:
    """The emitters leave out the code for sizes that they can prove will not occur."""
    for _ in range(g.pick(1, 2)):
        x = with_partly_known_size(g, x)
    g.pick(product, product, attention, rows, reduction, normalization, ordering, transpose)(g, x)


def repeated_index(g: Graph, x: Value) -> None:
    """One index many times or, even from an empty axis, none."""
    axis = axis_of(g, x)
    index = g.aside(f"Expand({g.constant(g.pick(0, -1))}, {length(g, x, axis)})")
    g.pick(reduction, rows, elementwise)(g, g.add(f"Gather<axis = {axis}>({x}, {index})"))


def many_operands(g: Graph, x: Value) -> None:
    need(x.is_float and not g.depth and max(array.size for array in x.runs) < 5000)
    operands = [x] + [partner(g, x) for _ in range(g.pick(8, 20, 40))]
    g.add(f"{g.pick('Max', 'Min', 'Mean')}({', '.join(map(str, operands))})")


def body(arguments: str, lines: list[str], results: list[Value]) -> str:
    return f"g ({arguments}) => ({', '.join(map(str, results))}) {{\n" + "\n".join(lines) + "\n}"


def kin(g: Graph, x: Value, shape: bool) -> Value:
    """A new name for the latest value of x's type and rank, and perhaps shape, or else another."""
    known = [
        y
        for y in g.values
        if (y.dtype, y.rank) == (x.dtype, x.rank) and (y.shape == x.shape or not shape)
    ]
    y = g.pick(known[-1], known[-1], g.pick(*known))
    return g.aside(f"{'Tanh' if y.is_float and g.chance(0.5) else 'Identity'}({y})")


def branch(g: Graph, x: Value) -> None:
    condition = g.input([np.array(truth) for truth in g.random.sample([True, False, True], RUNS)])
    if x.rank and g.chance(0.3):
        condition = g.aside(f"Less({length(g, x, axis_of(g, x))}, {g.constant([4])})")
    models, sides = [x] + [g.value() for _ in range(g.pick(0, 0, 1))], []
    for _ in range(2):
        with g.subgraph() as lines:
            grow(g, g.pick(0, 1, 2))
            sides.append(body("", lines, [kin(g, y, shape=False) for y in models]))
    g.add_several(
        f"If<then_branch = {sides[0]}, else_branch = {sides[1]}>({condition})", len(models)
    )


def loop(g: Graph, x: Value) -> None:
    """The body is grown on the first iteration's values. Integers are only counted, not carried."""
    initial = [x] + [g.value() for _ in range(g.pick(0, 1, 2))]
    need(all(y.is_float for y in initial))
    trips = g.constant(g.pick(1, 2, 3))
    if g.chance(0.4):
        trips = g.input([np.array(n) for n in (3, 2, g.least)])
    stops = g.chance(0.3)
    with g.subgraph() as lines:
        step, more = (g.name("v", [np.array(first)] * RUNS) for first in (0, True))
        carried = [g.name("v", y.runs, exact=False, scale=y.scale) for y in initial]
        g.values += carried
        with contextlib.suppress(Dropped):
            table = g.value()
            axis = axis_of(g, table)
            need(min(table.shape[axis]) >= 3)
            g.add(f"Gather<axis = {axis}>({table}, {step})")
        grow(g, g.pick(1, 2, 3))
        results = [g.aside(f"Less({step}, {g.constant(1)})" if stops else f"Identity({more})")]
        results += [kin(g, y, shape=True) for y in carried]
        # With no iteration, ONNX Runtime cannot know the shape of what is stacked.
        # And Plumb refuses to stack a value whose shape comes from data inside the loop.
        if trips.runs[-1] and not re.search("Compress|Slice|Pad|If|Loop", "".join(lines)):
            results += [g.aside(f"Identity({g.value()})") for _ in range(g.pick(0, 1, 2))]
        text = body(
            ", ".join([f"int64 {step}", f"bool {more}", *map(str, carried)]), lines, results
        )
    operands = ", ".join(map(str, [trips, g.constant(True), *initial]))
    g.add_several(f"Loop<body = {text}>({operands})", len(results) - 1)


FAMILIES: dict[Callable[[Graph, Value], None], float] = {
    elementwise: 10, selection: 1.5, conversion: 2, transpose: 5, reshape: 4, repetition: 1.5,
    slicing: 4, concatenation: 3, padding: 3, indexing: 3, ordering: 1.5, counting: 1.5,
    reduction: 3, rows: 2, normalization: 2, product: 5, convolution: 5, pooling: 2, branch: 1,
    loop: 1, einsum: 2, attention: 3, wide_convolution: 1, quantized: 3, one_row: 2,
    partly_known: 4, repeated_index: 1, many_operands: 0.5, quantized_weights: 1,
}  # fmt: skip


def grow(g: Graph, steps: int) -> None:
    """Makes proposals until `steps` of them have been taken whole."""
    weights = [
        weight + 15 * (family.__name__ in g.favourites) for family, weight in FAMILIES.items()
    ]
    while steps:
        family = g.random.choices(list(FAMILIES), weights)[0]
        lines, values = len(g.lines), len(g.values)
        try:
            family(g, g.value())
            steps -= 1
        except Dropped:
            del g.lines[lines:], g.values[values:]


def random_graph(seed: int, real: Any, steps: int) -> Graph:
    g = Graph(seed, real)
    g.favourites = [family.__name__ for family in g.random.sample(list(FAMILIES), g.pick(0, 2, 4))]
    dtype = g.pick(*[np.float32] * 40, *INTEGERS, bool)
    g.values.append(g.fresh(g.shape(g.pick(1, 2, 2, 3, 3, 4, 4)), dtype))
    grow(g, steps)
    return g
