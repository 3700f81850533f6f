"""--typical-dim changes what code is tuned for, and neither its results nor what it accepts."""

import json

import numpy as np
import pytest

from helpers import assert_close, assert_refusal, onnx_reference, parse, random_floats


def whole_numbers(*shape, seed=0):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(np.float32)


W = whole_numbers(300, 80)
LINEAR = parse("g (float[m,300] x) => (float[m,80] y) { y = MatMul (x, w) }", {"w": W})
OUTER = parse("g (float[b,m,k] x, float[b,k,n] w) => (float[b,m,n] y) { y = MatMul (x, w) }")
SOFTMAX = parse("g (float[m,n] x) => (float[m,n] y) { y = Softmax (x) }")


def code(plumb, model, *flags):
    return plumb.emit(model, "asm", *flags)


@pytest.mark.parametrize("typical", [1, 2000, 2**40])
def test_a_cpu_matmul_is_retiled_and_takes_every_size(plumb, typical):
    flags = ["--cpu=host", f"--typical-dim=m={typical}"]
    assert code(plumb, LINEAR, *flags) != code(plumb, LINEAR, "--cpu=host")
    module = plumb.compile(LINEAR, *flags)
    for m in (0, 1, 2, 7, 201):
        x = whole_numbers(m, 300)
        assert_close(plumb.run(module, [x]), [x @ W], rtol=0, atol=0)


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (1, 9, 20, 3000), (2**40,) * 4])
def test_a_matmul_with_no_static_size(plumb, sizes):
    flags = [f"--typical-dim={name}={size}" for name, size in zip("bmkn", sizes, strict=True)]
    module = plumb.compile(OUTER, "--cpu=host", *flags)
    for b, m, k, n in [(1, 1, 1, 1), (2, 13, 600, 277), (1, 3, 0, 5)]:
        x, w = whole_numbers(b, m, k), whole_numbers(b, k, n, seed=1)
        assert_close(plumb.run(module, [x, w]), [x @ w], rtol=0, atol=0)


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan", "metal"])
@pytest.mark.parametrize(
    ("model", "setting"), [(OUTER, "n=4000"), (SOFTMAX, "n=400")], ids=["matmul", "row"]
)
def test_every_target_is_tuned(plumb, target, model, setting):
    form = {"cpu": "asm", "cuda": "ptx", "vulkan": "spirv", "metal": "msl"}[target]
    flags = [f"--target={target}", "--cpu=host"]
    tuned = plumb.emit(model, form, *flags, f"--typical-dim={setting}")
    assert tuned != plumb.emit(model, form, *flags)


@pytest.mark.parametrize("target", ["cuda", "vulkan"])
def test_a_tuned_gpu_kernel_takes_other_sizes(plumb, target):
    sizes = ["--typical-dim=m=20", "--typical-dim=k=4", "--typical-dim=n=8"]
    x, w = whole_numbers(2, 25, 150), whole_numbers(2, 150, 37, seed=1)
    results = plumb.evaluate(OUTER, [x, w], f"--target={target}", *sizes)
    assert_close(results, [x @ w], rtol=0, atol=0)
    x = random_floats(2, 3001)
    results = plumb.evaluate(SOFTMAX, [x], f"--target={target}", "--typical-dim=n=400")
    assert_close(results, onnx_reference(SOFTMAX, [x]))


def test_long_rows_are_interleaved_and_short_ones_still_right(plumb):
    module = plumb.compile(SOFTMAX, "--cpu=host", "--typical-dim=n=4096")
    for n in (1, 7, 33, 4099):
        x = random_floats(3, n)
        assert_close(plumb.run(module, [x]), onnx_reference(SOFTMAX, [x]))


def test_winograd_is_chosen_for_the_typical_image(plumb):
    graph = "g (float[1,32,h,w] x) => (float[1,32,h,w] y) { y = Conv <pads = [1, 1, 1, 1]> (x, k) }"
    model = parse(graph, {"k": random_floats(32, 32, 3, 3) / 16})
    small = ["--typical-dim=h=3", "--typical-dim=w=3"]
    assert "winograd" in plumb.emit(model, "dispatch")
    assert "winograd" not in plumb.emit(model, "dispatch", *small)
    x = random_floats(1, 32, 14, 11)
    assert_close(plumb.evaluate(model, [x], *small), onnx_reference(model, [x]), atol=1e-5)


def test_either_name_of_two_equal_dimensions_tunes_both(plumb):
    graph = """g (float[1,m,300] a, float[1,n,300] b) => (float[2,m,80] y) {
        x = Concat <axis = 0> (a, b)
        y = MatMul (x, w) }"""
    model = parse(graph, {"w": W})
    by_m, by_n = (code(plumb, model, "--cpu=host", f"--typical-dim={name}=1") for name in "mn")
    assert by_m == by_n != code(plumb, model, "--cpu=host")


def test_printed_ir_can_be_tuned(plumb):
    ir = plumb.save_ir(plumb.emit(LINEAR, "imported", "--with-weights"))
    flags = ["--cpu=host", "--typical-dim=m=1"]
    assert code(plumb, ir, *flags) == code(plumb, LINEAR, *flags)


# The table of positions has 64 rows, so that n can be no larger.
BOUNDED = parse(
    """g (float[b,n,4] x) => (float[b,n,4] y) {
        n = Shape <start = 1, end = 2> (x)
        rows = Slice (table, zero, n)
        y = Add (x, rows) }""",
    {"table": random_floats(64, 4), "zero": np.int64([0])},
)


def test_the_signature_stays_and_the_module_records_the_flag(plumb):
    plain, tuned = (
        json.loads(plumb.succeed("dump-module", plumb.compile(BOUNDED, *flags), "--json"))
        for flags in ([], ["--typical-dim=n=50", "--typical-dim=b=1"])
    )
    assert tuned["functions"] == plain["functions"]
    assert "--typical-dim=n=50 --typical-dim=b=1" in tuned["compiler_flags"]


def test_the_report_counts_at_the_typical_size(plumb):
    flags = ["--report", "--typical-dim=m=777", "-o", plumb.new_path(".plumb")]
    assert "m = 777" in plumb.succeed("compile", plumb.save(LINEAR), "--cpu=host", *flags)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--typical-dim=n"], "expected NAME=N"),
        (["--typical-dim=length=4"], "no dynamic dimension 'length'; it has 'b', 'n'"),
        (["--typical-dim=n=4", "--dim=n=4"], "no dynamic dimension 'n' that --dim"),
        (["--typical-dim=n=65"], "needs 'n' to be at most 64"),
        (["--typical-dim=n=4", "--typical-dim=n=5"], "'n' was already given 4"),
        *(
            ([f"--typical-dim=b={value}"], "a whole number from 1 to 2^40")
            for value in ("", "0", "-1", "1.5", "8k", " 8", 2**40 + 1, 10**30)
        ),
    ],
)
def test_refusals(plumb, flags, words):
    done = plumb.call("compile", plumb.save(BOUNDED), *flags, "-o", plumb.new_path(".plumb"))
    assert_refusal(done, words)
