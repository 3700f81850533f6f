"""What is particular to 64-bit RISC-V and 32-bit Arm on Linux. Everything runs under QEMU."""

import json
import math
import re
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_cases import model_of
from parameter_files import read_safetensors

from helpers import ROOT, assert_close, load, onnx_runtime, parse, random_floats
from layers import network
from programs import CORTEX_A7, CORTEX_A9, RV64GC, RVV128, RVV256, emit, run_raw, run_standalone

ARMV7 = pytest.mark.parametrize("system", [CORTEX_A7, CORTEX_A9], ids=["a7", "a9"])


def evaluate(plumb, system, lines, **inputs):
    model = model_of(lines, inputs)
    module = plumb.compile(model, *system.flags)
    return system.run(plumb, module, list(inputs.values()), results=len(model.graph.output))


@pytest.mark.parametrize(
    "systems", [[CORTEX_A7, CORTEX_A9], [RV64GC, RVV128, RVV256]], ids=["armv7", "riscv64"]
)
def test_conformance_cases_pass_in_every_variant(systems):
    command = [sys.executable, ROOT / "tests/conformance/check_cases.py"]
    command += [ROOT / "tests/conformance/cases", f"--flag={systems[0].flags[0]}"]
    for system in systems:
        runner = [*system.launcher, str(system.build / "bin/plumb-run-module")]
        command.append(f"--runner={shlex.join(runner)}")
    subprocess.run(command, check=True)


@pytest.mark.parametrize(
    ("cpu", "able", "unable", "lacks"),
    [
        ("cortex-a7", CORTEX_A7, CORTEX_A9, "vfp4"),
        ("sifive-p670", RVV128, RV64GC, "needs v,"),
        ("spacemit-x60", RVV256, RVV128, "zvl256b"),
        ("sifive-p670", RVV256, RV64GC, "needs v,"),
    ],
)
def test_a_variant_runs_only_where_its_features_are(plumb, cpu, able, unable, lacks):
    model, inputs = network()
    module = plumb.compile(model, *able.flags, f"--cpu={cpu}")
    assert_close(able.run(plumb, module, inputs), onnx_runtime(model, inputs))
    done = unable.run_module(plumb, f"--module={module}")
    assert done.returncode == 2 and lacks in done.stderr.decode()


@pytest.mark.parametrize("system", [CORTEX_A9, RVV128], ids=["armv7", "riscv64"])
def test_int8_matmuls_are_exact(plumb, system):
    random = np.random.default_rng(0)
    x, w = (
        random.integers(-128, 128, (7, 70), np.int8),
        random.integers(-128, 128, (70, 19), np.int8),
    )
    x[0] = w[:, 0] = -128  # Two of their products overflow an i16.
    model = model_of("y = MatMulInteger(x, w)", {"x": x}, {"w": w})
    actual = system.run(plumb, plumb.compile(model, *system.flags), [x])
    assert_close(actual, [x.astype(np.int32) @ w.astype(np.int32)])


@pytest.mark.parametrize("system", [CORTEX_A9, RVV128], ids=["armv7", "riscv64"])
def test_kernels_round_to_nearest_and_the_caller_keeps_its_mode(plumb, system):
    x = random_floats(64, dtype=np.float64)
    module = plumb.compile(model_of("y = Mul(x, x)", {"x": x}), *system.flags)
    sources = ROOT / "tests/support/raw_run.c", ROOT / "tests/systems/round_upward.c"
    done = run_raw(plumb, system, system.link(plumb, *sources, *system.runtime, "-lm"), module, [x])
    assert done.returncode == 0 and done.stdout.partition(b"\n")[2] == (x * x).tobytes()


def integers_of_every_length(dtype, seed):
    """Also the ends of the range, and both sides of the ties of an f32 and an f64."""
    info, random = np.iinfo(dtype), np.random.default_rng(seed)
    values = random.integers(info.min, info.max, 2000, dtype, endpoint=True)
    values >>= random.integers(0, info.bits, values.size, dtype)
    ties = [
        (1 << 62) + (1 << 62 - precision) + step for precision in (24, 53) for step in (-1, 0, 1)
    ]
    special = [0, 1, info.min, info.max, *(tie for tie in ties if tie <= info.max)]
    return random.permutation(np.concatenate([values, np.array(special, dtype)]))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_division_by_libcalls(plumb, dtype):
    x, y = integers_of_every_length(dtype, 1), integers_of_every_length(dtype, 2)
    y[(y == 0) | (y.astype(np.int64) == -1)] = 3
    (quotient,) = evaluate(plumb, CORTEX_A9, "q = Div(x, y)", x=x, y=y)
    (remainder,) = evaluate(plumb, CORTEX_A9, "r = Mod<fmod = 1>(x, y)", x=x, y=y)
    assert_close([remainder, quotient], [np.fmod(x, y), (x - np.fmod(x, y)) // y])


@pytest.mark.parametrize(("dtype", "to"), [(np.int64, 7), (np.uint64, 13)])
def test_conversions_by_libcalls(plumb, dtype, to):
    x = integers_of_every_length(dtype, 1)
    f, d = (x // 2 * 1.3).astype(np.float32), x // 2 * 1.3
    lines = f"""
        a = Cast<to = 1>(x)
        b = Cast<to = 11>(x)
        c = Cast<to = {to}>(f)
        e = Cast<to = {to}>(d)"""
    expected = [x.astype(np.float32), x.astype(np.float64), f.astype(dtype), d.astype(dtype)]
    assert_close(evaluate(plumb, CORTEX_A9, lines, x=x, f=f, d=d), expected, rtol=0, atol=0)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_riscv_vectors_truncate_and_saturate(plumb, real):
    types = {3: np.int8, 4: np.uint16, 6: np.int32, 12: np.uint32, 7: np.int64, 13: np.uint64}
    sizes = [2.0**power + step for power in range(66) for step in (-1.5, -0.7, -0.5, -0.3, 0, 0.5)]
    x = np.array([*sizes, *(-size for size in sizes)], real)
    lines = "\n".join(f"y{to} = Cast<to = {to}>(x)" for to in types)
    expected = [
        np.array([min(max(int(value), np.iinfo(t).min), np.iinfo(t).max) for value in x], t)
        for t in types.values()
    ]
    assert_close(evaluate(plumb, RVV128, lines, x=x), expected)
    assert ".rtz." not in plumb.emit(model_of(lines, {"x": x}), "asm", *RVV128.flags)


@ARMV7
def test_neon_converts_every_f16(plumb, system):
    """NEON flushes f32's denormals, which must leave f16's alone."""
    h = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    h[np.isnan(h)] = np.nan  # NumPy warns of those that signal.
    with np.errstate(all="ignore"):
        wide = h.astype(np.float32)
        f = np.concatenate([wide, (wide[1:] + wide[:-1]) / 2, np.float32([1e-40, -1e-45])])
        expected = [wide, f.astype(np.float16)]
    actual = evaluate(plumb, system, "a = Cast<to = 1>(h) \n b = Cast<to = 10>(f)", h=h, f=f)
    assert_close(actual, expected, rtol=0, atol=0)


IN_NUMPY = ["Floor", "Ceil", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]
REFERENCES = {
    **{name: getattr(np, name.lower()) for name in IN_NUMPY},
    **{f"A{name.lower()}": getattr(np, f"arc{name.lower()}") for name in IN_NUMPY[5:]},
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Erf": np.vectorize(math.erf),
    "Round": np.rint,
    "Div": np.divide,
    "Pow": np.power,
    "Mod<fmod = 1>": np.fmod,
}


@ARMV7
def test_neon_keeps_the_error_bounds_of_normal_numbers(plumb, system):
    table = re.findall(
        r"(?m)^\| (`.*`) \| ([\d.]+) \| [\d.]+ \|", (ROOT / "docs/math.md").read_text()
    )
    bounds = {name: float(ulp) for names, ulp in table for name in re.findall(r"\w+", names)}
    bounds["mod"] = bounds["rem"]
    random, limits = np.random.default_rng(0), np.finfo(np.float32)

    def arguments():
        exponents = [random.uniform(*ends, 8000) for ends in [(-126, 127), (-126, -100), (-8, 8)]]
        sizes = random.permutation(np.exp2(np.concatenate(exponents)))
        return (sizes * random.choice([-1, 1], sizes.size)).astype(np.float32)

    x, y = arguments(), arguments()
    arities = [getattr(reference, "nin", 1) for reference in REFERENCES.values()]
    lines = [
        f"y{i} = {op}({'x, y' if arity == 2 else 'x'})"
        for i, (op, arity) in enumerate(zip(REFERENCES, arities, strict=True))
    ]
    results = evaluate(plumb, system, "\n".join(lines), x=x, y=y)
    beyond = {}
    for (op, reference), arity, actual in zip(REFERENCES.items(), arities, results, strict=True):
        with np.errstate(all="ignore"):
            exact = reference(*[x.astype(float), y.astype(float)][:arity])
            ulps = np.abs(actual - exact) / np.exp2(np.floor(np.log2(np.abs(exact))) - limits.nmant)
        # Without FMA, erf of a smaller number has a product on the way that is flushed.
        least = 1e-36 if (op, system) == ("Erf", CORTEX_A9) else limits.tiny
        ulps = np.where((least <= np.abs(exact)) & (np.abs(exact) <= limits.max), ulps, 0)
        worst = np.argmax(ulps)
        if not ulps[worst] <= bounds[op.partition("<")[0].lower()]:
            beyond[op] = f"{ulps[worst]} ULP at {x[worst]}, {y[worst]}"
    assert not beyond


@pytest.mark.parametrize(
    ("system", "privileged"), [(CORTEX_A7, "mrc"), (RV64GC, "rdcycle")], ids=["armv7", "riscv64"]
)
def test_standalone_random_numbers_need_no_privilege(plumb, system, privileged):
    model = parse("g (float[64] x) => (float[64] y) { y = RandomUniformLike (x) }")
    path, x = emit(plumb, model, "standalone", *system.flags), random_floats(64)
    assert privileged not in subprocess.check_output(["llvm-objdump-22", "-d", path], text=True)
    (y,) = run_standalone(plumb, system, path, [x], [x])
    assert len(set(y)) == y.size and 0 <= y.min() < 0.2 and 0.8 < y.max() < 1


@pytest.mark.parametrize(
    ("triple", "is_hard"),
    [("armv7", True), ("armv7-linux-gnueabihf", True), ("armv7a-linux-androideabi28", False)],
)
def test_an_object_has_the_float_abi_of_its_triple(plumb, triple, is_hard):
    path = emit(plumb, network()[0], "object", f"--triple={triple}", "--cpu=generic")
    attributes = subprocess.check_output(["llvm-readelf-22", "--arch-specific", path], text=True)
    assert ("ABI_VFP_args" in attributes) == is_hard


def test_weights_are_read_from_beyond_4_gb(plumb):
    w, x = random_floats(64, 64), random_floats(2, 64)
    model = model_of("y = MatMul(x, w)", {"x": x}, {"w": w})
    module = plumb.compile(model, *CORTEX_A7.flags, "--external-weights=w.safetensors")
    ((name, stored),) = read_safetensors(plumb.folder / "w.safetensors").items()
    gap = 5 << 30
    header = json.dumps(
        {
            "gap": {"dtype": "U8", "shape": [gap], "data_offsets": [0, gap]},
            name: {"dtype": "F32", "shape": stored.shape, "data_offsets": [gap, gap + w.nbytes]},
        }
    ).encode()
    with (plumb.folder / "w.safetensors").open("wb") as file:  # The gap takes no space.
        file.write(struct.pack("<Q", len(header)) + header)
        file.seek(gap, 1)
        file.write(stored.tobytes())
    flags = [f"--module={module}", "--parameters=w.safetensors", "--output=@y.npy"]
    CORTEX_A7.run_module(plumb, *flags, *plumb.input_flags([x]), check=True)
    (plumb.folder / "w.safetensors").unlink()
    assert_close([load(plumb.folder / "y.npy")], [x @ w])


def xxh64_of_seven_words(words):
    """XXH64 with seed 0, from its specification, for one stripe and three more words."""
    p1, p2, p3, p4 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63
    mask = (1 << 64) - 1

    def rotate(x, bits):
        return ((x & mask) << bits | (x & mask) >> 64 - bits) & mask

    def mix(lane, word):
        return rotate(lane + word * p2, 31) * p1 & mask

    lanes = list(map(mix, [p1 + p2, p2, 0, -p1], words[:4]))
    total = sum(map(rotate, lanes, [1, 7, 12, 18]))
    for lane in lanes:
        total = (total ^ mix(0, lane)) * p1 + p4
    total += 8 * len(words)
    for word in words[4:]:
        total = rotate(total ^ mix(0, word), 27) * p1 + p4 & mask
    for shift, prime in [(33, p2), (29, p3), (32, 1)]:
        total = (total ^ total >> shift) * prime & mask
    return total


@pytest.mark.parametrize("mode", ["preload", "mmap"])
def test_a_module_beyond_32_bits_is_refused(plumb, mode):
    """Its size differs by 2^32 from the right one, so truncating it would hide the change."""
    module = plumb.compile(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), *CORTEX_A7.flags)
    words = list(struct.unpack_from("<7Q", module.read_bytes()))
    words[4] += 1 << 32
    with module.open("r+b") as file:
        file.write(struct.pack("<8Q", *words, xxh64_of_seven_words(words)))
        file.truncate(words[4])
    done = CORTEX_A7.run_module(plumb, f"--module={module}", f"--module_mode={mode}")
    module.unlink()
    assert done.returncode == 2 and b"a 32-bit process holds only" in done.stderr


def test_the_runtime_narrows_no_size_in_silence():
    commands = json.loads((CORTEX_A7.build / "compile_commands.json").read_text())
    entries = [e for e in commands if Path(e["file"]).is_relative_to(ROOT / "runtime")]
    flags = [word for word in shlex.split(entries[0]["command"]) if word[:2] in ("-D", "-I")]
    flags += ["--target=armv7-linux-gnueabihf", "-fsyntax-only", "-Wshorten-64-to-32", "-Werror"]
    subprocess.run(["clang-22", *flags, *(entry["file"] for entry in entries)], check=True)
