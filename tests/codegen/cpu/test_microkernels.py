"""Each kind of processor gets the instruction and the register tile of its row of microkernels."""

import re

import numpy as np
import pytest

from helpers import assert_refusal, parse, random_floats

X86, ARM = "--triple=x86_64", "--triple=aarch64"
ARMV7, RISCV, WASM = "--triple=armv7", "--triple=riscv64", "--triple=wasm32"
MATMULS = {
    "f32": parse(
        "g (float[120,512] x) => (float[120,64] y) { y = MatMul (x, w) }",
        {"w": random_floats(512, 64)},
    ),
    "int8": parse(
        "g (uint8[120,512] x) => (int32[120,64] y) { y = MatMulInteger (x, w) }",
        {"w": np.random.default_rng(0).integers(-128, 128, (512, 64), np.int8)},
    ),
    "int4": parse(
        """g (float[m,64] x) => (float[m,64] y) {
            y = com.microsoft.MatMulNBits <K = 64, N = 64, block_size = 32, accuracy_level = 4>
                (x, w, scales) }""",
        {
            "w": np.random.default_rng(0).integers(0, 256, (64, 2, 16), np.uint8),
            "scales": random_floats(64, 2),
        },
    ),
    # With a zero point on each of two inputs, the operands are widened to i16.
    "i16": parse(
        """g (uint8[120,512] x, uint8[512,64] w, uint8 zx, uint8 zw) => (int32[120,64] y) {
            y = MatMulInteger (x, w, zx, zw) }"""
    ),
}
MATMULS["int4"].opset_import.add(domain="com.microsoft", version=1)


def accumulators(assembly, instruction):
    """The registers that an x86 instruction writes."""
    return set(re.findall(rf"\b{instruction}\s.*, %([xyz]mm\d+)$", assembly, re.M))


@pytest.mark.parametrize(
    ("kind", "flags", "instruction"),
    [
        ("int8", [X86, "--cpu=icelake-server"], r"vpdpbusd.*zmm"),
        ("int8", [X86, "--cpu=x86-64-v4"], r"vpmaddwd.*zmm"),
        ("int8", [X86, "--cpu=alderlake"], r"vpdpbusd.*ymm"),
        ("int8", [X86, "--cpu=x86-64-v3"], r"vpmaddwd.*ymm"),
        ("int8", [X86, "--cpu=x86-64-v2"], r"pmaddwd.*xmm"),
        ("int8", [ARM, "--cpu=neoverse-n1"], r"sdot"),
        ("int8", [ARM, "--cpu=generic"], r"\bmla\s"),
        ("int4", [X86, "--cpu=znver5"], r"vpdpbusd.*zmm"),
        ("int4", [X86, "--cpu=x86-64-v4"], r"vpmaddubsw.*zmm"),
        ("int4", [X86, "--cpu=alderlake"], r"vpdpbusd.*ymm"),
        ("int4", [X86, "--cpu=x86-64-v3"], r"vpmaddubsw.*ymm"),
        ("int4", [X86, "--cpu=x86-64-v2"], r"pmaddubsw.*xmm"),
        ("int4", [ARM, "--cpu=neoverse-n1"], r"sdot"),
        ("i16", [X86, "--cpu=icelake-server"], r"vpdpwssd.*zmm"),
        ("i16", [X86, "--cpu=alderlake"], r"vpdpwssd.*ymm"),
        ("f32", [X86, "--cpu=znver4", "--precision=bf16"], r"vdpbf16ps.*zmm"),
        ("f32", [X86, "--cpu=sandybridge"], r"vmulps.*ymm"),
        ("f32", [ARM, "--cpu=generic"], r"fmla"),
        ("f32", [WASM], r"f32x4\.relaxed_madd"),
        ("f32", [WASM], r"v128\.load\s+16\b"),  # The second vector of B has an immediate offset.
        ("int8", [WASM], r"i32x4\.dot_i16x8_s"),
        ("int4", [WASM], r"relaxed_dot_i8x16_i7x16_add_s"),
        ("int4", [WASM, "--cpu=generic"], r"i32x4\.dot_i16x8_s"),
        ("int8", [ARMV7, "--cpu=generic"], r"vpadal\.s16"),
    ],
)
def test_instruction(plumb, kind, flags, instruction):
    assert re.search(instruction, plumb.emit(MATMULS[kind], "asm", *flags))


@pytest.mark.parametrize(
    ("flags", "has_dsp"),
    [
        (["--triple=thumbv7em-none-eabi"], True),
        (["--triple=thumbv7m-none-eabi"], False),
        (["--triple=thumbv8m.main-none-eabi"], False),
        (["--triple=thumbv8m.main-none-eabi", "--cpu=cortex-m33"], True),
    ],
)
def test_a_cortex_m_has_dsp_only_if_its_triple_or_its_name_says_so(plumb, flags, has_dsp):
    assert ("smlad" in plumb.emit(MATMULS["int8"], "asm", *flags)) == has_dsp


@pytest.mark.parametrize(
    ("flags", "register", "count"),
    [
        (["--cpu=x86-64-v4"], "zmm", 6 * 4),
        (["--cpu=x86-64-v3"], "ymm", 6 * 2),
        (["--cpu=x86-64-v4", "--tile-class=avx"], "ymm", 6 * 2),
        (["--cpu=x86-64-v3", "--tile-class=sse"], "xmm", 4 * 2),
    ],
)
def test_register_tile(plumb, flags, register, count):
    used = accumulators(plumb.emit(MATMULS["f32"], "asm", X86, *flags), "vfmadd231ps")
    assert {name[:3] for name in used} == {register}
    assert len(used) == count


@pytest.mark.parametrize(
    ("kind", "flags", "instruction", "count"),
    [
        ("f32", [ARMV7, "--cpu=cortex-a7"], "vfma.f32", 4 * 2),
        ("f32", [ARMV7, "--cpu=cortex-a9"], "vmla.f32", 4 * 2),
        ("int8", [ARMV7, "--cpu=cortex-a7"], "vpadal.s16", 4 * 2),
        ("f32", [RISCV, "--cpu=generic"], "fmadd.s", 6 * 4),
        ("f32", [RISCV, "--cpu=sifive-p670"], "vfma(?:cc|dd).vf", 6 * 4),
        ("f32", [RISCV, "--cpu=spacemit-x60"], "vfma(?:cc|dd).vf", 6 * 4),
    ],
)
def test_the_k_loop_stays_in_registers(plumb, kind, flags, instruction, count):
    assembly = plumb.emit(MATMULS[kind], "asm", *flags)
    loops = re.findall(r"(?m)^(\.LBB\w+):.*\n((?:\s.*\n)*?)\tb\w*\t.*\1$", assembly)
    body = next(body for _, body in loops if re.search(instruction, body))
    assert len(set(re.findall(rf"{instruction}\t(\w+)", body))) >= count
    assert not re.search(r"Spill|\blbu\b", body)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tile-class=mmx"], "cannot be 'mmx'; its values are: avx512, avx, sse, neon"),
        (["--tile-class=avx", "--target=cuda"], "does nothing for --target=cuda"),
    ],
)
def test_a_wrong_tile_class_is_refused(plumb, flags, words):
    assert_refusal(plumb.call("compile", plumb.save(MATMULS["f32"]), *flags), words)
