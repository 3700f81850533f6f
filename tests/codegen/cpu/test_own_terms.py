"""Every default path of convolution and matmul keeps the rule of own_terms.py, on hard inputs."""

import functools

import jax
import numpy as np
import pytest
from mlir_text import function

from helpers import assert_close, parse, random_floats
from jax_cases import export
from own_terms import assert_follows_own_terms, conv, conv_transpose, hard_inputs

CPU = ["--cpu=host"]
GPUS = ["cuda", "vulkan", "metal"]
# The simulators are slow, and a GPU may flush subnormals to zero.
FOR_GPUS = ["noise", "some nan", "some inf", "some 1000000.0", "empty half", "rows 30 orders apart"]


def typed(shape):
    return f"float[{','.join(map(str, shape))}]"


def layers(op, shape, kernels, fed=(), pad=0, stride=1, dilation=1, groups=1):
    """One result for each of the kernels, which share a compilation. Those in `fed` are inputs."""
    rank = len(shape) - 1
    weights = {f"w{i}": w for i, w in enumerate(kernels)}
    inputs = [f"{typed(('n', *shape))} x"] + [f"{typed(kernels[i].shape)} w{i}" for i in fed]
    results = [f"{typed('?' * (rank + 2))} y{name}" for name in weights]
    window = f"""pads = {[pad] * 2 * rank}, strides = {[stride] * rank},
        dilations = {[dilation] * rank}, group = {groups}"""
    lines = "\n".join(f"y{name} = {op} <{window}> (x, {name})" for name in weights)
    for i in fed:
        del weights[f"w{i}"]
    return parse(f"g ({', '.join(inputs)}) => ({', '.join(results)}) {{ {lines} }}", weights)


def batch_of(shape, target="cpu"):
    samples = hard_inputs(*shape)
    names = list(samples) if target == "cpu" else FOR_GPUS
    return names, np.stack([samples[name] for name in names])


def check_layers(plumb, op, shape, kernels, target="cpu", fed=(), flags=(), **window):
    """`kernels` are by name."""
    weights = [w.astype(np.float32) for w in kernels.values()]
    names, x = batch_of(shape, target)
    flags = [*flags, *(CPU if target == "cpu" else [f"--target={target}"])]
    model = layers(op, shape, weights, fed, **window)
    results = plumb.evaluate(model, [x, *(weights[i] for i in fed)], *flags)
    operator = functools.partial(conv if op == "Conv" else conv_transpose, **window)
    for kind, w, y in zip(kernels, weights, results, strict=True):
        assert_follows_own_terms(y, operator, x, w, [f"{kind} weights, {name}" for name in names])


def winograd_tile(plumb, model):
    """The m of F(m x m, 3x3), or None for a direct convolution."""
    text = plumb.emit(model, "dispatch")
    return None if "winograd" not in text else 4 if "tensor<6x6x" in text else 2


# Sizes that get each tile. All have partial tiles, and outputs that do not fill their last panel.
LARGE_TILES, SMALL_TILES = ((32, 18, 21), 35), ((100, 10, 9), 65)


@pytest.mark.parametrize("tile_class", ["sse", "avx", "avx512"])
@pytest.mark.parametrize(("sizes", "tile"), [(LARGE_TILES, 4), (SMALL_TILES, 2)])
def test_winograd(plumb, sizes, tile, tile_class):
    shape, outputs = sizes
    w = random_floats(outputs, shape[0], 3, 3) / 16
    assert winograd_tile(plumb, layers("Conv", shape, [w], pad=1)) == tile
    check_layers(plumb, "Conv", shape, {"normal": w}, flags=[f"--tile-class={tile_class}"], pad=1)


@pytest.mark.parametrize(("taps", "dilation"), [((2, 3), 1), ((3, 2), 1), ((3, 3), 2)])
def test_winograd_with_fewer_taps_or_dilated(plumb, taps, dilation):
    shape, w = (80, 15, 16), random_floats(83, 80, *taps) / 16
    window = {"pad": dilation, "dilation": dilation}
    assert winograd_tile(plumb, layers("Conv", shape, [w], **window))
    check_layers(plumb, "Conv", shape, {"normal": w}, **window)


def test_winograd_transforms_f16_weights_in_each_run(plumb):
    shape, w = (128, 18, 17), (random_floats(131, 128, 3, 3) / 16).astype(np.float16)
    graph = f"""g ({typed(("n", *shape))} x) => (float[?,?,?,?] y) {{
        wide = Cast <to = 1> (w) y = Conv <pads = [1, 1, 1, 1]> (x, wide) }}"""
    model = parse(graph, {"w": w})
    assert winograd_tile(plumb, model) == 2
    module = plumb.compile(model, *CPU)
    assert module.stat().st_size < 1.25 * w.nbytes + 50_000
    names, x = batch_of(shape)
    (y,) = plumb.run(module, [x])
    assert_follows_own_terms(y, functools.partial(conv, pad=1), x, w.astype(np.float32), names)


@pytest.mark.parametrize("pad", [0, 3])
def test_winograd_with_dynamic_sizes_and_any_number_of_threads(plumb, pad):
    w = random_floats(32, 32, 3, 3) / 16
    model = layers("Conv", (32, "h", "k"), [w], pad=pad)
    assert winograd_tile(plumb, model) == 4
    module = plumb.compile(model, *CPU)
    for size in [(3, 3), (14, 11)]:
        names, x = batch_of((32, *size))
        (y,), (shared,) = (plumb.run(module, [x], f"--threads={count}") for count in (1, 3))
        assert_follows_own_terms(y, functools.partial(conv, pad=pad), x, w, names)
        assert y.tobytes() == shared.tobytes()


def test_the_guard_leaves_ordinary_data_to_winograd(plumb):
    """Winograd's roundings depend on a pixel's place in its tile, and a direct sum's do not."""
    w = random_floats(32, 32, 3, 3)
    x = np.maximum(random_floats(1, 32, 25, 25), 0)
    both = np.concatenate([x[..., :24, :24], x[..., 1:, 1:]])
    module = plumb.compile(layers("Conv", (32, 24, 24), [w]), *CPU)
    for scale, share_of_direct_pixels in [(1, 0), (1e-6, 0), (1e6, 0), (1e20, 1)]:
        (y,) = plumb.run(module, [both * np.float32(scale)])
        unmoved = (y[0, :, 1:, 1:] == y[1, :, :-1, :-1]).all(0)
        assert unmoved.mean() == share_of_direct_pixels


def test_the_fallback_has_the_epilogue(plumb):
    w, bias = random_floats(40, 32, 3, 3) / 16, random_floats(40)
    graph = """g (float[1,32,24,24] x, float[1,40,24,24] skip) => (float[1,40,24,24] y) {
        c = Conv <pads = [1,1,1,1]> (x, w, bias)
        s = Add (c, skip)
        y = Relu (s) }"""
    model = parse(graph, {"w": w, "bias": bias})
    assert winograd_tile(plumb, model) == 4
    x = hard_inputs(32, 24, 24)["isolated pixels"][None]
    plumb.check(model, [x, random_floats(1, 40, 24, 24)], flags=CPU)


def unusual_weights(outputs, channels):
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((outputs, channels, 3, 3)) / 16
    centre = np.pad([[1.0]], 1)
    odd = (np.arange(outputs)[:, None] + np.arange(channels)) % 2

    def with_first_output(weights):
        return np.concatenate([weights[:1], dense[1:]])

    def with_one(value):
        return np.where(np.arange(dense.size).reshape(dense.shape) == 0, value, dense)

    return {
        "pruned": dense * (rng.random(dense.shape) < 0.3),
        "nearly pruned": dense * np.where(rng.random(dense.shape) < 0.3, 1, 1e-6),
        "one tap": dense * centre,
        "one weak tap": dense * (1 - 0.97 * centre),
        "identity and noise": np.eye(outputs, channels)[..., None, None] * centre + dense / 100,
        "blocks": dense * odd[..., None, None],
        "weak blocks": dense * (odd[..., None, None] + 1e-4),
        "one sparse output": with_first_output(dense * (rng.random(dense.shape) < 0.1)),
        "one output of zeros": with_first_output(dense * 0),
        "one positive output": with_first_output(abs(dense)),
        "an unused channel": dense * (np.arange(channels) > 0)[:, None, None],
        "mostly positive": dense + 1 / 16,
        "channels orders apart": dense * 10 ** rng.uniform(-4, 0, (channels, 1, 1)),
        "outputs orders apart": dense * 10 ** rng.uniform(-12, 0, (outputs, 1, 1, 1)),
        "tiny": dense * 1e-33,
        "huge": dense * 1e30,
        "one infinite": with_one(np.inf),
        "one NaN": with_one(np.nan),
    }


@pytest.mark.parametrize("sizes", [LARGE_TILES, SMALL_TILES], ids=["large", "small"])
def test_unusual_weights(plumb, sizes):
    shape, outputs = sizes
    check_layers(plumb, "Conv", shape, unusual_weights(outputs, shape[0]), pad=1)


def test_dead_channels_leave_a_layer_to_winograd(plumb):
    """As in trained ResNets, the dead inputs matter only to an output that is dead too."""
    shape, outputs = LARGE_TILES
    w = random_floats(outputs, shape[0], 3, 3)
    w[1:, :6] *= 1e-20
    w[0] *= 1e-10
    w[0, :6] *= 1e-4
    assert winograd_tile(plumb, layers("Conv", shape, [w], pad=1)) == 4
    check_layers(plumb, "Conv", shape, {"dead": w}, pad=1)


def test_weights_that_make_up_for_the_scales_of_their_channels(plumb):
    shape, outputs = LARGE_TILES
    scales = np.logspace(-4, 4, shape[0], dtype=np.float32)[:, None, None]
    w = random_floats(outputs, shape[0], 3, 3) / scales
    model = layers("Conv", shape, [w], pad=1)
    assert winograd_tile(plumb, model) == 4
    names, x = batch_of(shape)
    x = np.clip(x, -1e30, 1e30) * scales
    (y,) = plumb.evaluate(model, [x], *CPU)
    assert_follows_own_terms(y, functools.partial(conv, pad=1), x, w, names)


@pytest.mark.parametrize("unit", [1, 1 / 64])
def test_whole_numbers_are_summed_exactly(plumb, unit):
    """One such output among others is enough. None of its weights is zero."""
    shape, outputs = LARGE_TILES
    w = random_floats(outputs, shape[0], 3, 3)
    w[5] = np.sign(w[5]) * np.ceil(abs(w[5]) * 4) * unit
    x = np.rint(random_floats(1, *shape) * 50)
    (y,) = plumb.evaluate(layers("Conv", shape, [w], pad=1), [x], *CPU)
    np.testing.assert_array_equal(y[:, 5], conv(x.astype(float), w.astype(float), pad=1)[:, 5])


CONVOLUTIONS = {
    "strided": ((9, 11, 12), (20, 9, 3, 3), {"pad": 1, "stride": 2}),
    "depthwise": ((19, 9, 10), (19, 1, 3, 3), {"pad": 1, "groups": 19}),
    "grouped": ((6, 40), (10, 3, 5), {"pad": 2, "groups": 2}),
    "taps as columns": ((32, 9, 10), (2, 32, 3, 3), {"pad": 1}),
    "idle taps": ((8, 4, 5), (17, 8, 3, 3), {"pad": 6, "dilation": 6}),
    "volume": ((5, 4, 5, 6), (7, 5, 3, 3, 3), {"pad": 1}),
}
TRANSPOSED = {
    "equal phases": ((5, 6, 7), (5, 16, 4, 4), {"pad": 1, "stride": 2}),
    "unequal phases": ((5, 6, 7), (5, 16, 3, 3), {"pad": 1, "stride": 2}),
    "few outputs": ((5, 6, 7), (5, 3, 3, 5), {"stride": 2}),
    "phases with no taps": ((5, 6, 7), (5, 16, 2, 1), {"stride": 3}),
    "dilated": ((4, 20), (4, 17, 3), {"dilation": 3}),
    "strided and dilated": ((4, 5, 6), (4, 16, 4, 3), {"pad": 2, "stride": 3, "dilation": 2}),
    "a common factor": ((4, 20), (4, 16, 5), {"stride": 4, "dilation": 6}),
    "grouped": ((6, 20), (6, 16, 7), {"pad": 3, "stride": 3, "groups": 2}),
    "depthwise": ((18, 5, 6), (18, 1, 3, 3), {"stride": 2, "groups": 18}),
    "volume": ((3, 3, 4, 5), (3, 16, 3, 2, 3), {"stride": 2}),
}
LAYERS = {f"Conv, {name}": ("Conv", *row) for name, row in CONVOLUTIONS.items()} | {
    f"ConvTranspose, {name}": ("ConvTranspose", *row) for name, row in TRANSPOSED.items()
}


@pytest.mark.parametrize("name", LAYERS)
def test_other_convolutions(plumb, name):
    op, shape, kernel, window = LAYERS[name]
    w = random_floats(*kernel) / 16
    infinite = w.copy()
    infinite.flat[[0, -1]] = np.inf
    kernels = {"normal": w, "infinite": infinite, "infinite input": infinite}
    check_layers(plumb, op, shape, kernels, fed=[2], **window)


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("name", ["Conv, strided", "ConvTranspose, unequal phases"])
def test_convolutions_on_gpus(plumb, name, target):
    op, shape, kernel, window = LAYERS[name]
    check_layers(plumb, op, shape, {"normal": random_floats(*kernel) / 16}, target, **window)


@pytest.mark.parametrize("dilation", [1, 2])
def test_transposed_convolution_with_a_kernel_of_dynamic_size(plumb, dilation):
    graph = f"""g (float[n,4,m] x, float[4,5,k] w) => (float[?,?,?] y) {{
        y = ConvTranspose <strides = [3], dilations = [{dilation}]> (x, w) }}"""
    module = plumb.compile(parse(graph), *CPU)
    names, x = batch_of((4, 9))
    for taps in (1, 2, 3, 7):
        w = random_floats(4, 5, taps) / 16
        (y,) = plumb.run(module, [x, w])
        operator = functools.partial(conv_transpose, stride=3, dilation=dilation)
        assert_follows_own_terms(y, operator, x, w, names)


@pytest.mark.parametrize("weight", [0.5, np.inf])
def test_stablehlo_dilates_its_input_with_zeros(plumb, weight):
    """The specification makes terms of those zeros, and of none between the kernel's taps."""
    w = random_floats(16, 4, 3, 3) / 16
    w.flat[0] = weight
    names, x = batch_of((4, 5, 6))

    def dilated(x, w):
        spaced = np.zeros((*x.shape[:2], 13, 16))
        spaced[..., ::3, ::3] = x
        return conv(spaced, w, pad=2, dilation=2)

    model = jax.jit(
        lambda x: jax.lax.conv_general_dilated(x, w, (1, 1), [(2, 2)] * 2, (3, 3), (2, 2))
    )
    (y,) = plumb.run(plumb.compile(export(model, x), *CPU), [x])
    assert_follows_own_terms(y, dilated, x, w, names)


def test_tosa_transposed_convolution(plumb):
    names, x = batch_of((4, 5, 6))
    w, n = random_floats(4, 16, 3, 3) / 16, len(x)
    text = function(
        f"""%zero = "tosa.const"() {{values = dense<0.0> : <1xf32>}} : () -> <1xf32>
        %y = tosa.transpose_conv2d %x, %w, %zero, %zero, %zero
            {{acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}}
            : (<{n}x5x6x4xf32>, <16x3x3x4xf32>, <1xf32>, <1xf32>, <1xf32>) -> <{n}x11x13x16xf32>""",
        f"%y: <{n}x11x13x16xf32>",
        f"%x: <{n}x5x6x4xf32>, %w: <16x3x3x4xf32>",
    )
    inputs = [np.moveaxis(array, axis, -1).copy() for array, axis in ((x, 1), (w, 0))]
    (y,) = plumb.run(plumb.compile(text, *CPU), inputs)
    operator = functools.partial(conv_transpose, stride=2)
    assert_follows_own_terms(np.moveaxis(y, -1, 1), operator, x, w, names)


@pytest.mark.parametrize(
    ("weights", "target"),
    [(weights, "cpu") for weights in ("dense", "sparse", "quantised", "input")]
    + [("input", target) for target in GPUS],
)
def test_matmul(plumb, weights, target):
    """No size fills a tile, so padding in K or in the lanes would show."""
    rows, k, columns = (13, 2051, 37) if target == "cpu" else (7, 131, 19)
    w = random_floats(k, columns) / 16
    inputs, constants, lines = f"float[n,{rows},{k}] x", {"w": w}, ""
    if weights == "sparse":
        w *= random_floats(k, columns, seed=1) > 1.5
    elif weights == "quantised":
        constants = {"q": np.rint(w * 256).astype(np.int8), "scale": np.float32(0.003)}
        w, lines = constants["q"] * constants["scale"], "w = DequantizeLinear (q, scale)"
    elif weights == "input":
        w[[0, -1], [0, -1]] = np.inf
        inputs, constants = f"{inputs}, {typed(w.shape)} w", {}
    graph = f"g ({inputs}) => (float[n,{rows},{columns}] y) {{ {lines} \n y = MatMul (x, w) }}"
    names, x = batch_of((k, rows), target)
    x = x.swapaxes(1, 2).copy()
    flags = CPU if target == "cpu" else [f"--target={target}"]
    (y,) = plumb.evaluate(parse(graph, constants), [x] if constants else [x, w], *flags)
    assert_follows_own_terms(y, np.matmul, x, w, names)


@pytest.mark.parametrize(("size", "scale"), [(1e-25, 1e-25), (1e36, 1e4), (1, 0), (1, -3)])
def test_a_scale_folds_into_weights_only_where_they_stay_in_range(plumb, size, scale):
    w, scale = random_floats(40, 20) * np.float32(size), np.float32(scale)
    graph = "g (float[n,40] x) => (float[n,20] y) { p = MatMul (x, w) \n y = Mul (p, scale) }"
    x = random_floats(3, 40) / np.float32(size)
    x[1, 0], x[2] = np.inf, 0
    (y,) = plumb.evaluate(parse(graph, {"w": w, "scale": scale}), [x], *CPU)
    names = ["noise", "an infinity", "zeros"]
    assert_follows_own_terms(y, np.matmul, x, w.astype(float) * float(scale), names)


def test_batch_normalization_keeps_the_digits_of_data_with_a_large_mean(plumb):
    mean, variance = np.float32([1e6, -3e4]), np.float32([2, 0.5])
    x = mean + random_floats(9, 2)
    constants = {"scale": variance + 1, "bias": variance, "mean": mean, "variance": variance}
    graph = """g (float[9,2] x) => (float[9,2] y) {
        y = BatchNormalization <epsilon = 0.0> (x, scale, bias, mean, variance) }"""
    expected = (x - mean) / np.sqrt(variance) * (variance + 1) + variance
    assert_close(plumb.evaluate(parse(graph, constants), [x], *CPU), [expected])


@pytest.mark.parametrize(
    "mode", ['mode = "linear"', 'mode = "cubic"', 'mode = "linear", antialias = 1']
)
def test_resize_ignores_the_taps_that_have_no_weight(plumb, mode):
    """The sizes are data, so even the rows are resampled, each from itself."""
    graph = f"""g (float[3,5] x, int64[2] sizes) => (float[?,?] y) {{
        y = Resize <{mode}, coordinate_transformation_mode = "align_corners"> (x, , , sizes) }}"""
    x = random_floats(3, 5)
    x[1, 2], x[2, 4] = np.nan, np.inf
    (y,) = plumb.evaluate(parse(graph), [x, np.array([3, 9])], *CPU)
    assert_close([y[:, ::2]], [x])
    assert np.isfinite(y[0]).all()


def test_an_inverse_real_dft_ignores_the_frequencies_beyond_its_side(plumb):
    graph = """g (float[1,7,2] x) => (float[1,8,1] y) {
        y = DFT <inverse = 1, onesided = 1> (x, length) }"""
    x = random_floats(1, 7, 2)
    x[0, 5:] = np.nan
    expected = np.fft.irfft(x[:, :5, 0] + 1j * x[:, :5, 1], 8)[..., None].astype(np.float32)
    assert_close(plumb.evaluate(parse(graph, {"length": np.int64(8)}), [x], *CPU), [expected])
