"""What a short model can ask of code generation: its code stays small, or it is refused."""

import pytest

from helpers import parse, random_floats

WIDE = 1 << 20
VAST = {
    "window": f"g (float[1,1,{2 * WIDE}] x) => (y) {{ y = MaxPool <kernel_shape = [{WIDE}]> (x) }}",
    "kernel": f"g (float[1,2,{2 * WIDE}] x, float[3,2,{WIDE}] w) => (y) {{ y = Conv (x, w) }}",
    "stride": f"""g (float[1,2,4] x, float[2,2,{WIDE}] w) => (y) {{
        y = ConvTranspose <strides = [{WIDE}]> (x, w) }}""",
}
BEYOND_GPUS = {
    "product": f"""g (uint8[{WIDE},{WIDE}] x, int8[{WIDE},{WIDE}] w) => (y) {{
        y = MatMulInteger (x, w) }}""",
    "attention": f"""g (float[{WIDE},8] q, float[8,{WIDE}] k, float[{WIDE},8] v)
        => (y, weights) {{
        scores = MatMul (q, k)
        weights = Softmax (scores)
        y = MatMul (weights, v) }}""",
    "row": f"g (float[{WIDE * WIDE}] x) => (y) {{ y = Softmax (x) }}",
}


@pytest.mark.parametrize("name", VAST)
def test_vast_windows_are_not_unrolled(plumb, name):
    module = plumb.compile(parse(VAST[name]), "--target=cpu,cuda,vulkan", "--cpu=host")
    assert module.stat().st_size < 1 << 20


@pytest.mark.parametrize("name", BEYOND_GPUS)
def test_vast_tensors_compile_only_for_a_cpu(plumb, name):
    model = parse(BEYOND_GPUS[name])
    assert plumb.compile(model, "--cpu=host").stat().st_size < 1 << 20
    plumb.refuses_model(model, "a GPU kernel takes at most", flags=["--target=vulkan"])


@pytest.mark.parametrize("triple", ["wasm32", "armv7"])
@pytest.mark.parametrize("name", BEYOND_GPUS)
def test_vast_tensors_are_refused_for_a_32_bit_processor(plumb, name, triple):
    model = parse(BEYOND_GPUS[name])
    plumb.refuses_model(model, "32-bit processor takes at most", flags=[f"--triple={triple}"])


def test_a_dynamic_size_beyond_a_gpus_indices_is_refused_when_run(plumb):
    model = parse("g (float[n,1] x, float[1,m] z) => (y) { y = Add (x, z) }")
    module = plumb.compile(model, "--target=vulkan")
    x = random_floats(50_000, 1)
    plumb.refuses_inputs(module, [x, x.T], "a GPU kernel takes at most", "needs 2500000000")


@pytest.mark.parametrize(("first", "op"), [("Conv (x, w)", "Sin"), ("Relu (x)", "Softmax")])
def test_a_long_body_is_not_copied_for_each_cell_or_pass(plumb, first, op):
    """Winograd's transform has sixteen results, and each softmax adds two passes."""
    steps = " ".join(f"x{i + 1} = {op} (x{i})" for i in range(100))
    graph = f"g (float[1,64,26,26] x) => (x100) {{ x0 = {first} {steps} }}"
    model = parse(graph, {"w": random_floats(64, 64, 3, 3)})
    assert len(plumb.emit(model, "llvm", "--triple=x86_64", "--cpu=x86-64-v3")) < 2 << 20


def test_a_size_that_only_an_emitter_makes_too_deep_is_refused(plumb):
    steps = (
        f"u{i} = Add (t{i}, one) t{i + 1} = Min (u{i}, m)"
        if i % 2
        else f"u{i} = Add (t{i}, m) t{i + 1} = Div (u{i}, two)"
        for i in range(197)
    )
    graph = f"""g (float[n] x, float[m] z, float[1,1] a) => (y) {{
        t0 = Shape (x)
        m = Shape (z)
        {" ".join(steps)}
        shape = Concat <axis = 0> (t197, one)
        rows = Expand (a, shape)
        y = Softmax <axis = 0> (rows) }}"""
    model = parse(graph, {"one": [1], "two": [2]})
    assert "reduce_" in plumb.emit(model, "dispatch")
    plumb.refuses_model(model, "node 'y'", "too complex")


def test_a_kernel_with_more_arguments_than_a_gpu_passes_is_refused(plumb):
    """Each operand has a stride of its own."""
    count = 130
    inputs = (f"bool[n,a{i}] c{i}, float[n,b{i}] x{i}" for i in range(count))
    steps = (
        f"""d{i} = Gather <axis = 1> (c{i}, zero) z{i} = Gather <axis = 1> (x{i}, zero)
            y{i + 1} = Where (d{i}, z{i}, y{i})"""
        for i in range(count)
    )
    graph = f"g (float[n] y0, {', '.join(inputs)}) => (y{count}) {{ {' '.join(steps)} }}"
    plumb.refuses_model(parse(graph, {"zero": 0}), "at most 512", flags=["--target=cuda"])
