"""The simulator reports each kind of faulty kernel, and lets the correct one beside it pass."""

import numpy as np
import pytest

from cuda_driver import DriverError, kernel, words

ILLEGAL, MISALIGNED, FAILED = 700, 716, 719
LOCAL = ".local .align 4 .b8 stack[8];"
WRITE, READ = "st.shared.u32 [%s], %t;", "ld.shared.u32 %r0, [%s];"
COPY = "cp.async.ca.shared.global [%s], [%g], 4; cp.async.commit_group;"
WAIT, BARRIER, WARP_BARRIER = "cp.async.wait_group 0;", "bar.sync 0;", "bar.warp.sync -1;"
NEXT_LANE, OTHER_WARP = "xor.b32 %s, %s, 4;", "xor.b32 %s, %s, 128;"
LOW = "setp.lt.u32 %p, %t, 16;"


def run(cuda, *body):
    """Two warps, with a word each in the buffer."""
    function = cuda.load(kernel(" ".join(body)))
    return cuda.run(function, [np.arange(64, dtype=np.uint32)], block=(64, 1, 1))[0]


FAULTS = [
    ("ld.global.u32 %r0, [%g+4];", ILLEGAL, "thread 63: out-of-range global load of 4 bytes"),
    ("st.global.u8 [%g+-1], %t;", ILLEGAL, "thread 0: out-of-range global store of 1 bytes"),
    ("st.u32 [0], %t;", ILLEGAL, "thread 0: out-of-range global store"),
    ("red.global.add.u32 [%g+8], 1;", ILLEGAL, "thread 62: out-of-range global atomic"),
    ("ld.shared.u32 %r0, [%s+4];", ILLEGAL, "thread 63: out-of-range shared load"),
    ("ld.shared.u32 %r0, [%s+-4];", ILLEGAL, "offset -4 in 256 bytes"),
    ("cvta.shared.u64 %d0, tile; ld.u32 %r0, [%d0+256];", ILLEGAL, "out-of-range shared load"),
    (LOCAL + "st.local.u32 [stack+8], 1;", ILLEGAL, "out-of-range local store"),
    ("ld.param.u32 %r0, [buffer+8];", ILLEGAL, "out-of-range parameter load"),
    ("cp.async.ca.shared.global [%s], [%g+4], 4;", ILLEGAL, "out-of-range global cp.async"),
    ("st.global.u32 [%g+2], %t;", MISALIGNED, "thread 0: misaligned global store"),
    ("ld.shared.v2.u32 {%r0, %r1}, [%s];", MISALIGNED, "thread 1: misaligned shared load of 8"),
    (LOCAL + "ld.local.u32 %r0, [stack+1];", MISALIGNED, "misaligned local load"),
    ("ld.param.u32 %r0, [buffer+2];", MISALIGNED, "misaligned parameter load"),
    ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%s];", MISALIGNED, "shared ldmatrix"),
    (WRITE + NEXT_LANE + READ, FAILED, "thread 0: race: it reads shared byte 4, which thread 1 wr"),
    (WRITE + WARP_BARRIER + OTHER_WARP + READ, FAILED, "thread 32: race: it writes shared byte"),
    (READ + NEXT_LANE + WRITE, FAILED, "writes shared byte 4, which thread 1 read"),
    ("ld.shared.u32 %r0, [tile];" + WRITE, FAILED, "writes shared byte 0, which thread 0 and oth"),
    ("st.shared.u32 [tile], %t;", FAILED, "thread 1: race: it writes shared byte 0"),
    (WRITE + "red.shared.add.u32 [tile], 1;", FAILED, "thread 1: race"),
    (COPY + BARRIER + READ, FAILED, "before thread 0 has waited for its cp.async"),
    (COPY + "cp.async.wait_group 1;" + READ, FAILED, "has waited for its cp.async"),
    (COPY.split(";")[0] + ";" + WAIT + READ, FAILED, "has waited for its cp.async"),
    (COPY + BARRIER + WAIT + NEXT_LANE + READ, FAILED, "which thread 1 wrote with no barrier"),
    (
        READ + OTHER_WARP + COPY + BARRIER,
        FAILED,
        "thread 32: race: it reads shared byte 128 before",
    ),
    ("cp.async.ca.shared.global [%s], [%g], 4, 5;", FAILED, "4 bytes from a source of 5"),
    (LOW + "@%p bar.sync 0; shfl.sync.idx.b32 %r0, %t, 0, 31, -1;", FAILED, "deadlock"),
    ("shfl.sync.idx.b32 %r0, %t, 0, 31, 1;", FAILED, "thread 1: it is not in its member mask"),
    (
        LOW + "@%p ret; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];",
        FAILED,
        "only lanes 0xffff0000",
    ),
    ("T: .branchtargets L, L; brx.idx %t, T; L: ret;", FAILED, "thread 2: branch to target 2 of 2"),
    (LOW + "@!%p trap;", FAILED, "thread 16: trap"),
]


@pytest.mark.parametrize(("body", "code", "message"), FAULTS)
def test_fault_is_reported_and_sticks(cuda, capfd, body, code, message):
    with pytest.raises(DriverError, match=f"cuCtxSynchronize returned {code}"):
        run(cuda, body)
    report = capfd.readouterr().err
    assert report.startswith("cuda simulator: kernel k, line 10, block (0, 0, 0), thread ")
    assert message in report
    assert cuda.status("cuMemAlloc_v2", words(0), 4) == code


def test_report_names_the_block(cuda, capfd):
    function = cuda.load(kernel("mov.u32 %r0, %ctaid.y;\n setp.eq.u32 %p, %r0, 2;\n @%p trap;"))
    with pytest.raises(DriverError):
        cuda.run(function, [0], grid=(2, 3, 1))
    assert "line 12, block (0, 2, 0)" in capfd.readouterr().err


THREADS = np.arange(64)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (WRITE + READ, THREADS),
        (WRITE + WARP_BARRIER + NEXT_LANE + READ + WARP_BARRIER + WRITE, THREADS ^ 1),
        (WRITE + BARRIER + OTHER_WARP + READ + BARRIER + WRITE, THREADS ^ 32),
        (COPY + WAIT + READ, THREADS),
        (COPY + "cp.async.commit_group; cp.async.wait_group 1;" + READ, THREADS),
        (COPY + WAIT + BARRIER + OTHER_WARP + READ, THREADS ^ 32),
        ("cp.async.ca.shared.global [%s], [0], 4, 0; cp.async.wait_all;" + READ, 0),
        ("st.shared.u32 [tile], 7;" + BARRIER + "ld.shared.u32 %r0, [tile];", 7),
        (
            "mov.u32 %r1, tile; add.u32 %r1, %r1, %t; st.shared.u8 [%r1], %t;"
            "ld.shared.u8 %r0, [%r1];",
            THREADS,
        ),
        (
            WRITE + BARRIER + "red.shared.add.u32 [tile], %t;" + BARRIER + READ,
            [THREADS.sum(), *THREADS[1:]],
        ),
        (READ, 0xFFFFFFFF),
        (LOCAL + "ld.local.u32 %r0, [stack];", 0xFFFFFFFF),
    ],
)
def test_ordered_accesses_are_no_fault(cuda, body, expected):
    np.testing.assert_array_equal(run(cuda, body, "st.global.u32 [%g], %r0;"), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.u32 %r0;", "'frobnicate.u32' is not an instruction"),
        ("add.fancy.u32 %r0, %t, %t;", "'add.fancy.u32' is not an instruction"),
        ("fma.f32 %r0, %t, %t, %t;", "'fma.f32' is not an instruction"),
        ("add.u32 %r0, %t;", "does not take these operands"),
        ("add.u64 %r0, %g, %g;", "does not take these operands"),
        ("mov.u32 4, %t;", "does not take these operands"),
        ("ld.global.v4.u32 {%r0, %r1}, [%g];", "does not take these operands"),
        ("mov.u32 %r8, 0;", "'%r8' is not declared"),
        ("{ .reg .b32 %x; } mov.u32 %x, 0;", "'%x' is not declared"),
        ("bra nowhere;", "there is no label 'nowhere'"),
        ("@%t ret;", "a guard is not a predicate"),
        ("griddepcontrol.wait;", "needs a later target"),
        (".shared .b8 more[49000];", "'more' does not fit"),
    ],
)
def test_bad_ptx_is_refused_with_a_log(cuda, body, message):
    log = np.zeros(200, np.uint8)
    options = (2, np.array([5, 6], np.int32), words(log.ctypes.data, log.size))
    assert cuda.status("cuModuleLoadDataEx", words(0), kernel(body).encode(), *options) == 218
    assert log.tobytes().startswith(b"line 10: ")
    assert message.encode() in log.tobytes()


def test_text_that_is_cut_short_is_refused(cuda):
    text = kernel(LOCAL + COPY + "T: .branchtargets L; L: @%p mov.b64 {%r0, _}, %g;").encode()
    for length in range(text.index(b".entry") + 1, len(text)):
        assert cuda.status("cuModuleLoadData", words(0), text[:length]) == 218
