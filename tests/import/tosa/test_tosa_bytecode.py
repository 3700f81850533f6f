"""TOSA bytecode that is damaged or of another version. PLUMB_DAMAGE=1000 flips so many bits."""

import os
import random

from test_tosa_syntax import CONTROL
from tosa_graphs import mlir_22, tosa_tool

from helpers import assert_refusal, cap

FLIPS = int(os.environ.get("PLUMB_DAMAGE", "40"))


def save(plumb, bytecode):
    path = plumb.new_path(".mlirbc")
    path.write_bytes(bytecode)
    return path


def constant_of(size):
    kind = f"tensor<{size}xi8>"
    constant = f'"tosa.const"() <{{values = dense<{list(range(size))}> : {kind}}}>'
    text = f"func.func @main() -> {kind} {{ %0 = {constant} : () -> {kind} return %0 : {kind} }}"
    return mlir_22(text, "--emit-bytecode", "--strip-debuginfo")


def shape_of(size):
    """A shape of rank 1 is a marked 1, and then its size, doubled for its sign and marked."""
    return bytes([3, 4 * size + 1])


def test_another_version_says_how_to_get_text(plumb):
    generic = mlir_22(CONTROL, "--mlir-print-op-generic").decode()
    bytecode = tosa_tool("tosa-opt", "--emit-bytecode", text=generic)
    plumb.refuses_model(save(plumb, bytecode), "bytecode", "tosa-opt")


def test_a_constant_that_is_shorter_than_its_type(plumb):
    assert constant_of(45).count(shape_of(45)) == 1
    path = save(plumb, constant_of(45).replace(shape_of(45), shape_of(60)))
    plumb.refuses_model(path, "45 bytes", "60", "damaged")


def test_a_type_that_holds_itself_does_not_hang(plumb):
    bytecode = bytearray(constant_of(45))
    bytecode[bytecode.index(shape_of(45)) + 2] = 1  # The element type becomes number 0, the tensor.
    path = save(plumb, bytecode)
    plumb.refuses_model(path, path.name, "is damaged", "does not finish")


def test_elements_without_a_width_do_not_crash(plumb):
    i8 = bytes([1, 2 * (8 << 2) + 1])  # The code of an integer type, and its width and signedness.
    empty_tuple = bytes([2 * 15 + 1, 1])
    assert constant_of(45).count(i8) == 1
    path = save(plumb, constant_of(45).replace(i8, empty_tuple))
    plumb.refuses_model(path, path.name, "is damaged", "fails on it")
    assert_refusal(plumb.call("diagnose", path), path.name, "is damaged")


def test_a_flipped_bit_is_called_damage_or_gives_another_model(plumb):
    bytecode = mlir_22(CONTROL, "--emit-bytecode")
    refused = 0
    for bit in random.Random(0).sample(range(8 * len(bytecode)), FLIPS):
        damaged = bytearray(bytecode)
        damaged[bit // 8] ^= 1 << bit % 8
        done = plumb.call("compile", save(plumb, damaged), "--emit=tensor", preexec_fn=cap)
        if done.returncode:
            assert_refusal(done, "damaged")
            refused += 1
    assert refused > FLIPS // 2
