"""Sorts, top-k, Fourier transforms, scans and scatters against NumPy, at the sizes where their
algorithms change. CUDA and Metal run on simulators."""

import numpy as np
import pytest

from helpers import assert_close, parse, random_floats

TARGETS = {
    "cpu": ["--cpu=host"],
    "cuda": ["--target=cuda"],
    "vulkan": ["--target=vulkan"],
    "metal": ["--target=metal"],
}
on_every_target = pytest.mark.parametrize("target", TARGETS)
on_cpu_and_gpu = pytest.mark.parametrize("target", ["cpu", "vulkan"])
ONNX_TYPES = {"float32": "float", "float64": "double"}


def onnx_type(dtype, *sizes):
    return f"{ONNX_TYPES.get(dtype, dtype)}[{','.join(map(str, sizes))}]"


def awkward_rows(dtype, length):
    """Random, rising, falling and constant rows, and one of few values, which include extremes."""
    random = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        noise = random.standard_normal(length).astype(dtype)
        tiny = np.finfo(dtype).tiny
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny]
    else:
        limits = np.iinfo(dtype)
        noise = random.integers(limits.min, limits.max, length, dtype, endpoint=True)
        extremes = [limits.min, limits.max, 0, 1]
    extremes = np.array(extremes, dtype)
    constants = [np.full(length, value) for value in extremes[:4]]
    rising = np.sort(noise)
    return np.stack([noise, rising, rising[::-1], random.choice(extremes, length), *constants])


def stable_order(x, largest):
    """NaN is the largest value, the two zeros are equal, and a tie goes to the first."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, kind="stable")


def check_top_k(plumb, dtype, flags, sizes):
    graph = f"""g ({onnx_type(dtype, 8, "n")} x, int64[1] k)
        => (int64[8,?] most, int64[8,?] least) {{
        a, most = TopK (x, k)
        b, least = TopK <largest = 0> (x, k) }}"""
    module = plumb.compile(parse(graph), *flags)
    for length, k in sizes:
        x = awkward_rows(dtype, length)
        expected = [stable_order(x, largest)[:, :k] for largest in (True, False)]
        assert_close(plumb.run(module, [x, np.array([k])], results=2), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint32", "int64"])
def test_top_k_of_any_length_and_k(plumb, dtype):
    sizes = (0, 0), (1, 1), (7, 0), (7, 7), (33, 2), (300, 299), (1000, 20), (5001, 400)
    check_top_k(plumb, dtype, TARGETS["cpu"], sizes)


@pytest.mark.parametrize("target", ["cuda", "vulkan", "metal"])
def test_top_k_in_pieces_on_a_gpu(plumb, target):
    check_top_k(plumb, "float32", TARGETS[target], [(0, 0), (5, 5), (1030, 3), (700, 70)])


@pytest.mark.parametrize("dtype", ["float32", "uint8", "uint64"])
def test_static_sorts_along_either_axis(plumb, dtype):
    cases = [(9, 9), (65, 65), (257, 257), (17, 2), (30, 3), (64, 1), (777, 5)]
    inputs = ", ".join(f"{onnx_type(dtype, n, 8)} x{n}" for n, _ in cases)
    results = ", ".join(f"int64[{k},8] down{n}, int64[8,{k}] up{n}" for n, k in cases)
    nodes = "\n".join(
        f"""a{n}, down{n} = TopK <axis = 0> (x{n}, k{n})
            t{n} = Transpose (x{n})
            b{n}, up{n} = TopK <largest = 0> (t{n}, k{n})"""
        for n, _ in cases
    )
    model = parse(f"g ({inputs}) => ({results}) {{ {nodes} }}", {f"k{n}": [k] for n, k in cases})
    rows = [awkward_rows(dtype, n) for n, _ in cases]
    expected = []
    for x, (_, k) in zip(rows, cases, strict=True):
        expected += [stable_order(x, True)[:, :k].T, stable_order(x, False)[:, :k]]
    module = plumb.compile(model, *TARGETS["cpu"])
    assert_close(plumb.run(module, [x.T.copy() for x in rows], results=len(expected)), expected)


def assert_spectrum(got, x, axis, *, inverse=False, onesided=False):
    """The error is a few roundings of the spectrum's root mean square."""
    signal = x.astype(float) @ np.array([1, 1j])[: x.shape[-1]]
    transform = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    wanted = transform(signal.real if onesided else signal, axis=axis)
    assert got.shape == (*wanted.shape, 2)
    error = np.abs(got.astype(float) @ np.array([1, 1j]) - wanted).max(initial=0)
    assert error <= 40 * np.finfo(x.dtype).eps * np.linalg.norm(wanted) / max(wanted.size, 1) ** 0.5


# The shape, whose axis 1 is transformed, and the attributes.
STATIC_TRANSFORMS = {
    "every radix": [((19, 2 * 3 * 5 * 7, 2), {}), ((3, 11 * 13, 1), {"onesided": 1})],
    "short": [((1, 2, 2), {}), ((37, 3, 2), {"inverse": 1}), ((5, 16, 1), {"onesided": 1})],
    "columns": [((2, 96, 21, 2), {"inverse": 1}), ((1, 1200, 3, 1), {"onesided": 1})],
    "long": [((1, 4096, 2), {}), ((2, 61 * 12, 2), {"inverse": 1})],
    "prime": [((3, 521, 1), {"onesided": 1}), ((1, 2 * 521, 2), {"inverse": 1})],
}


def check_static_transforms(plumb, cases, dtype, flags):
    inputs = ", ".join(f"{onnx_type(dtype, *shape)} x{i}" for i, (shape, _) in enumerate(cases))
    results, nodes = [], []
    for i, (shape, attributes) in enumerate(cases):
        results.append(f"{onnx_type(dtype, *'?' * len(shape))} y{i}")
        settings = ", ".join(f"{k} = {v}" for k, v in ({"inverse": 0} | attributes).items())
        nodes.append(f'y{i} = DFT <{settings}> (x{i}, "", one)')
    graph = f"g ({inputs}) => ({', '.join(results)}) {{ {' '.join(nodes)} }}"
    module = plumb.compile(parse(graph, {"one": 1}), *flags)
    signals = [random_floats(*shape, dtype=dtype) for shape, _ in cases]
    spectra = plumb.run(module, signals, results=len(cases))
    for got, x, (_, attributes) in zip(spectra, signals, cases, strict=True):
        assert_spectrum(got, x, 1, **attributes)


@on_cpu_and_gpu
@pytest.mark.parametrize("kind", STATIC_TRANSFORMS)
def test_transforms_of_static_lengths(plumb, kind, target):
    check_static_transforms(plumb, STATIC_TRANSFORMS[kind], "float32", TARGETS[target])


@pytest.mark.parametrize("tile_class", ["sse", "avx512"])
def test_other_vector_widths(plumb, tile_class):
    flags = [*TARGETS["cpu"], f"--tile-class={tile_class}"]
    check_top_k(plumb, "float32", flags, [(33, 2), (300, 299), (1000, 20)])
    check_static_transforms(plumb, [((19, 60, 2), {}), ((1, 512, 1), {})], "float32", flags)


def test_transforms_in_f64(plumb):
    cases = [((9, 60, 2), {}), ((1, 131, 1), {"onesided": 1})]
    check_static_transforms(plumb, cases, "float64", TARGETS["cpu"])


@on_every_target
def test_a_transform_of_a_dynamic_length(plumb, target):
    graph = "g (float[b,n,2] x) => (float[b,n,2] y) { y = DFT (x) }"
    module = plumb.compile(parse(graph), *TARGETS[target])
    sizes = [(2, 1), (0, 8), (1, 3), (2, 64), (1, 100)]
    for shape in sizes + [(3, 2), (17, 32), (2, 2048), (3, 1009), (1, 70001)] * (target == "cpu"):
        x = random_floats(*shape, 2)
        assert_spectrum(plumb.run(module, [x])[0], x, 1)


def test_any_number_of_frames_of_a_short_time_transform(plumb):
    graph = "g (float[1,n,1] x) => (float[1,?,21,2] y) { y = STFT (x, hop, window) }"
    window = np.hanning(40).astype(np.float32)
    module = plumb.compile(parse(graph, {"hop": 10, "window": window}), *TARGETS["cpu"])
    for frames in (1, 7, 8, 16, 35):
        x = random_floats(1, 30 + 10 * frames, 1)
        windows = np.lib.stride_tricks.sliding_window_view(x[..., 0], 40, 1)[:, ::10] * window
        assert_spectrum(plumb.run(module, [x])[0], windows[..., None], 2, onesided=True)


@on_every_target
def test_scans_along_each_axis(plumb, target):
    graph = """g (float[a,b,c] x, float[3,8200] wide)
        => (float[a,b,c] y0, float[a,b,c] y1, float[a,b,c] y2, float[3,8200] z) {
        y0 = CumSum (x, zero)
        y1 = CumSum <reverse = 1, exclusive = 1> (x, one)
        y2 = CumSum (x, two)
        z = CumSum (wide, zero) }"""
    module = plumb.compile(parse(graph, {"zero": 0, "one": 1, "two": 2}), *TARGETS[target])
    wide = np.rint(8 * random_floats(3, 8200))  # Whole numbers have exact sums in any order.
    for shape in ((1, 1, 1), (2, 0, 3), (3, 7, 5), (2, 3, 300)):
        x = np.rint(8 * random_floats(*shape))
        expected = [x.cumsum(0), x[:, ::-1].cumsum(1)[:, ::-1] - x, x.cumsum(2), wide.cumsum(0)]
        assert_close(plumb.run(module, [x, wide], results=4), expected, rtol=0, atol=0)


def test_a_scan_of_f16_columns_accumulates_in_f32(plumb):
    graph = "g (float16[3000,19] x) => (float16[3000,19] y) { y = CumSum (x, zero) }"
    module = plumb.compile(parse(graph, {"zero": 0}), *TARGETS["cpu"])
    x = np.ones((3000, 19), np.float16)
    assert_close(plumb.run(module, [x]), [x.cumsum(0, float).astype(np.float16)], rtol=0, atol=0)


@pytest.mark.parametrize("width", [3, 16, 43])
def test_a_scatter_of_rows_that_are_adjacent_only_in_part(plumb, width):
    graph = """g (float[5,n] x, int64[9,n] i, float[9,n] u) => (float[5,n] sums, float[5,n] last) {
        sums = ScatterElements <reduction = "add"> (x, i, u)
        last = ScatterElements (x, i, u) }"""
    x, updates = random_floats(5, width), random_floats(9, width)
    rows = np.repeat(np.arange(9)[:, None] % 5, width, 1)
    rows[3, -1] = rows[7, 1] = 0
    sums, last = x.copy(), x.copy()
    for row, update in zip(rows, updates, strict=True):
        sums[row, np.arange(width)] += update
        last[row, np.arange(width)] = update
    module = plumb.compile(parse(graph), *TARGETS["cpu"])
    assert_close(plumb.run(module, [x, rows, updates], results=2), [sums, last], rtol=0, atol=0)
