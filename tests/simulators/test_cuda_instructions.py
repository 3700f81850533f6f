"""Instructions that neither the recordings nor plain LLVM IR reach, by the rules of the PTX ISA."""

import numpy as np
import pytest

from cuda_driver import kernel

T = np.arange(32)
ODD = "and.b32 %r1, %t, 1; setp.ne.u32 %p, %r1, 0;"
ONE_AND_A_BIT = "0f3F800000, 0f00000001;"

# Each body leaves its result in %r0.
CASES = {
    "loop of a different length in each lane": (
        "mov.u32 %r0, 0; mov.u32 %r1, %t;"
        "L: add.u32 %r0, %r0, %r1; sub.s32 %r1, %r1, 1; setp.gt.s32 %p, %r1, 0; @%p bra L;",
        T * (T + 1) // 2,
    ),
    "shuffle waits for a path that is placed after it": (
        ODD + "mov.u32 %r2, %t; @%p bra SIDE;"
        "JOIN: shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1; bra END;"
        "SIDE: add.u32 %r2, %t, 100; bra JOIN; END:",
        (T ^ 1) + 100 * (1 - T % 2),
    ),
    "barrier does not wait for lanes that exit": (
        ODD + "@%p bra LEAVE; bar.sync 0; mov.u32 %r0, 5; bra END; LEAVE: exit; END:",
        5 * (1 - T % 2),
    ),
    "branch table": (
        "rem.u32 %r1, %t, 3; T: .branchtargets B, A, B; brx.idx %r1, T;"
        "A: mov.u32 %r0, 1; bra END; B: mov.u32 %r0, 2; END:",
        2 - (T % 3 == 1),
    ),
    "scopes have their own registers and labels": (
        "mov.u32 %r0, 1; { .reg .b32 %r0; bra L; L: mov.u32 %r0, 9; }"
        "{ .reg .b32 x; mov.u32 x, 2; bra L; mov.u32 x, 4; L: add.u32 %r0, %r0, x; }",
        3,
    ),
    "guarded result keeps its value in other lanes": (
        ODD + "mov.u32 %r0, 7; add.u32 %r2, %t, 1; @!%p mov.u32 %r0, %r2;",
        np.where(T % 2, 7, T + 1),
    ),
    "local memory is private": (
        ".local .align 4 .b8 stack[8]; cvta.local.u64 %d0, stack; st.u32 [%d0+4], %t;"
        "ld.local.u32 %r0, [stack+4];",
        T,
    ),
    "generic addresses of two spaces in one load": (
        ODD + "st.shared.u32 [%s], 3; cvt.u64.u32 %d0, %s; cvta.shared.u64 %d0, %d0;"
        "selp.b64 %d0, %d0, %g, %p; ld.u32 %r0, [%d0];",
        3 * (T % 2),
    ),
    "table": (
        ".const .align 2 .b16 table[32] = {5, -2}; mov.u64 %d0, table;"
        "mad.wide.u32 %d0, %t, 2, %d0; ld.const.s16 %r0, [%d0];",
        [5, -2] + [0] * 30,
    ),
    "combined predicates": (
        ODD + "setp.lt.and.u32 %p|%q, %t, 8, !%p; selp.u32 %r0, 1, 0, %p; @%q mov.u32 %r0, 2;",
        np.where(T % 2, 0, 1 + (T >= 8)),
    ),
    "carry": ("add.cc.u32 %r1, %t, -16; addc.u32 %r0, 0, 0;", T >= 16),
    "borrow": ("sub.cc.u64 %d0, 1, 2; subc.u64 %d0, 5, 1; cvt.u32.u64 %r0, %d0;", 3),
    "vote": (ODD + "vote.sync.ballot.b32 %r0, !%p, -1;", 0x55555555),
    "reduction in halves": (
        "setp.lt.u32 %p, %t, 16; selp.b32 %r1, 0xFFFF, 0xFFFF0000, %p;"
        "redux.sync.min.u32 %r0, %t, %r1;",
        T & 16,
    ),
    "sum rounded up": ("add.rp.f32 %r0, " + ONE_AND_A_BIT, 0x3F800001),
    "difference rounded to zero": ("sub.rz.f32 %r0, " + ONE_AND_A_BIT, 0x3F7FFFFF),
    "subnormal flushed": ("add.rp.ftz.f32 %r0, " + ONE_AND_A_BIT, 0x3F800000),
    "saturation": ("mul.sat.f32 %r0, 0f40000000, 0f40000000;", 0x3F800000),
    # 1.5 * (1 + 2^-7) is a tie, which the tiny negative term breaks.
    "fused bf16 rounds once": ("fma.rn.bf16x2 %r0, 0x3FC0, 0x3F81, 0x8080;", 0x3FC1),
    "64-bit integer rounds once": ("cvt.rn.f32.u64 %r0, 0x8000008000000001;", 0x5F000001),
    "classes": (
        "testp.subnormal.f32 %p, %t; testp.finite.f64 %q, 0d7FF0000000000000;"
        "xor.pred %p, %p, %q; selp.u32 %r0, 1, 0, %p;",
        T > 0,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_instructions(cuda, name):
    body, expected = CASES[name]
    function = cuda.load(kernel(body + " st.global.u32 [%g], %r0;"))
    (got,) = cuda.run(function, [np.zeros(32, np.uint32)])
    np.testing.assert_array_equal(got, np.asarray(expected).astype(np.uint32))


@pytest.mark.parametrize(
    ("update", "dtype", "expected"),
    [
        ("add.u32 %r0, [%d0], %t", np.int32, 5 + T.sum()),
        ("max.s32 %r0, [%d0], %r1", np.int32, 15),
        ("min.s32 %r0, [%d0], %r1", np.int32, -16),
        ("min.u32 %r0, [%d0], %r1", np.int32, 0),
        ("or.b32 %r0, [%d0], %t", np.int32, 31),
        ("inc.u32 %r0, [%d0], 9", np.int32, (5 + 32) % 10),
        ("cas.b32 %r0, [%d0], %t, 100", np.int32, 100),
        ("add.f32 %r0, [%d0], 0f3F000000", np.float32, 21),
        ("add.f64 %d1, [%d0], 0d3FE0000000000000", np.float64, 21),
        ("add.noftz.f16x2 %r0, [%d0], 0x38003800", np.float16, [21, 21]),
    ],
)
def test_atomics(cuda, update, dtype, expected):
    body = f"ld.param.u64 %d0, [buffer]; sub.s32 %r1, %t, 16; atom.global.{update};"
    (got,) = cuda.run(cuda.load(kernel(body)), [np.full(np.size(expected), 5, dtype)])
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    ("form", "dtype", "sums"),
    [
        ("m16n8k8.row.col.f32.f16.f16.f32", np.float16, np.float32),
        ("m16n8k4.row.col.f32.tf32.tf32.f32", np.float32, np.float32),
        ("m16n8k16.row.col.s32.s8.s8.s32", np.int8, np.int32),
    ],
)
def test_shallow_mma(cuda, form, dtype, sums):
    depth = 16 // np.dtype(dtype).itemsize
    a, b = np.split(np.random.default_rng(0).integers(-9, 9, (24, depth)).astype(dtype), [16])
    body = (
        "ld.global.b32 %r0, [%g]; ld.global.b32 %r1, [%g+128]; ld.global.b32 %r2, [%g+256];"
        f"mma.sync.aligned.{form} {{%r4, %r5, %r6, %r7}}, {{%r0, %r1}}, {{%r2}}, {{0, 0, 0, 0}};"
        "mad.wide.u32 %g, %t, 4, %g;"
        "st.global.v2.b32 [%g], {%r4, %r5}; st.global.v2.b32 [%g+256], {%r6, %r7};"
    )
    (got,) = cuda.run(cuda.load(kernel(body)), [np.concatenate([a, b, b])])
    np.testing.assert_array_equal(got.view(sums).reshape(16, 8), a.astype(sums) @ b.astype(sums).T)


def test_turings_integer_mma(cuda):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 8, 16), np.int8)
    body = (
        "ld.global.b32 %r0, [%g]; ld.global.b32 %r1, [%g+128];"
        "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r4, %r5}, {%r0}, {%r1}, {7, 7};"
        "mad.wide.u32 %g, %t, 4, %g; st.global.v2.b32 [%g], {%r4, %r5};"
    )
    (got,) = cuda.run(cuda.load(kernel(body)), [np.concatenate([a, b])])
    np.testing.assert_array_equal(got.view("i4").reshape(8, 8), a.astype("i4") @ b.T + 7)
