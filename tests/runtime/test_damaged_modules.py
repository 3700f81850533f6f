"""Truncated modules and flipped bits: each tool refuses them, or does what it would have done.

PLUMB_DAMAGE=10000 tries so many on the CPU, and a tenth as many on CUDA's simulator.
"""

import os
import random
import struct

import pytest

from helpers import assert_close, assert_refusal, load, onnx_runtime, parse, random_floats

COUNT = int(os.environ.get("PLUMB_DAMAGE", "200"))
GRAPH = """g (float[n,24] x) => (float[n,20] y) {
    a = MatMul (x, w)  b = Add (a, bias)  y = Softmax (b) }"""


def parts_of(module):
    """The header, the contents, the code and the weights, as docs/module-format.md places them."""
    code, weights, size = struct.unpack_from("<3Q", module, 16)
    parts = [range(64), range(64, code), range(code, weights), range(weights, size)]
    assert all(parts) and size == len(module)
    return parts


def damaged(module, count):
    """In each part in turn: a cut, one flipped bit twice, and up to eight that lie close."""
    dice = random.Random(1)
    for number in range(count):
        part, kind = parts_of(module)[number % 4], number // 4 % 4
        at = dice.choice(part)
        if kind == 0:
            yield f"cut at {at}", module[:at]
            continue
        near = range(8 * at, 8 * min(at + 16, part.stop))
        bits = dice.sample(near, dice.randint(2, 8) if kind == 3 else 1)
        data = bytearray(module)
        for bit in bits:
            data[bit // 8] ^= 1 << bit % 8
        yield f"bits {bits}", data


@pytest.mark.parametrize(("target", "count"), [("cpu", COUNT), ("cuda", COUNT // 10)])
def test_damage_is_refused_or_harmless(plumb, target, count):
    model = parse(GRAPH, {"w": random_floats(24, 20), "bias": random_floats(20)})
    inputs = [random_floats(3, 24)]
    expected = onnx_runtime(model, inputs)
    module = plumb.compile(model, f"--target={target}")
    assert_close(plumb.run(module, inputs), expected)
    listing = plumb.succeed("dump-module", module)
    output = plumb.new_path(".npy")
    flags = [f"--module={module}", *plumb.input_flags(inputs), f"--output=@{output}"]
    refused = 0
    for damage, data in damaged(module.read_bytes(), count):
        module.write_bytes(data)
        ran, dumped = plumb.call("run-module", *flags), plumb.call("dump-module", module)
        try:
            if ran.returncode == 0:
                assert_close([load(output)], expected)
                output.unlink()
            else:
                assert_refusal(ran, module.name)
                assert not output.exists()
                refused += 1
            if (dumped.returncode, dumped.stdout) != (0, listing):
                assert_refusal(dumped, module.name)
                assert not dumped.stdout
        except AssertionError as error:
            error.add_note(damage)
            raise
    print(f"{target}: {refused} of {count} were refused")


def test_only_a_mapped_benchmark_trusts_the_weights(plumb):
    module = plumb.compile(parse(GRAPH, {"w": random_floats(24, 20), "bias": random_floats(20)}))
    data = module.read_bytes()
    weights = parts_of(data)[3]
    module.write_bytes(data[: weights.start] + bytes(len(weights)))
    run = "run-module", f"--module={module}", "--input=1x24xf32=1"
    benchmark = "benchmark-module", f"--module={module}", "--seconds=0.001"
    for command in run, (*run, "--module_mode=mmap"), benchmark:
        assert_refusal(plumb.call(*command), "the checksum of its weights")
    plumb.succeed(*benchmark, "--module_mode=mmap")
