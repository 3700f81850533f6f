"""The simulated driver orders work and refuses calls as NVIDIA's does, and fails on request."""

import ctypes
import errno
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cuda_driver import Driver, DriverError, kernel, words

ONES = np.ones(32, np.uint32)
PROGRAMMATIC = bytes([1, 0, 1, 0, 0, 0, 0, 0])


def append_digit(digit, before="", target="sm_80"):
    """Kernels that write the order in which they ran into each word."""
    body = f"ld.global.u32 %r0, [%g]; mad.lo.u32 %r0, %r0, 10, {digit}; st.global.u32 [%g], %r0;"
    return kernel(before + body, target=target)


def pinned(cuda):
    address = cuda.create("cuMemHostAlloc", ONES.nbytes, 0)
    array = np.ctypeslib.as_array((ctypes.c_uint32 * ONES.size).from_address(address))
    array[:] = ONES
    return array


def add_kernel(cuda, graph, ptx, buffer, *after):
    value = words(buffer)
    parameters = words(value.ctypes.data)
    node = struct.pack(
        "Q7I4Q", cuda.load(ptx), 1, 1, 1, 32, 1, 1, 0, parameters.ctypes.data, 0, 0, 0
    )
    return cuda.create("cuGraphAddKernelNode_v2", graph, words(*after), len(after), node)


def run_graph(cuda, graph):
    executable = cuda.create("cuGraphInstantiateWithFlags", graph, 0)
    cuda.call("cuGraphDestroy", graph)
    cuda.call("cuGraphLaunch", executable, 0)
    cuda.call("cuCtxSynchronize")


@pytest.mark.parametrize(
    ("directive", "geometry"),
    [
        ("", {"grid": (0, 1, 1)}),
        ("", {"grid": (1, 65536, 1)}),
        ("", {"block": (1024, 2, 1)}),
        ("", {"shared": 65536}),
        (".maxntid 16", {}),
        (".reqntid 64", {}),
    ],
)
def test_bad_launch(cuda, directive, geometry):
    with pytest.raises(DriverError, match=r"cuLaunchKernel returned 1$"):
        cuda.launch(cuda.load(kernel("", directive)), [0], **geometry)


def test_large_shared_memory_must_be_asked_for(cuda):
    function = cuda.load(kernel("st.shared.u32 [%s+232320], %t;"))
    assert cuda.status("cuFuncSetAttribute", function, 8, 232448 - 255) == 1
    cuda.call("cuFuncSetAttribute", function, 8, 232448 - 256)
    cuda.run(function, [0], shared=232448 - 256)


def test_error_codes(cuda):
    out, ptx, buffer = words(0), kernel(""), cuda.upload(ONES)
    module = cuda.create("cuModuleLoadData", ptx.encode())
    for code, *call in [
        (1, "cuMemAlloc_v2", out, 0),
        (1, "cuMemFree_v2", buffer + 4),
        (1, "cuMemcpyHtoDAsync_v2", buffer + 4, ONES, ONES.nbytes, 0),
        (1, "cuMemsetD8Async", buffer + 2, 0, ONES.nbytes, 0),
        (2, "cuMemAlloc_v2", out, 1 << 50),
        (101, "cuDeviceGet", out, 1),
        (218, "cuModuleLoadData", out, ptx.replace("sm_80", "sm_100").encode()),
        (222, "cuModuleLoadData", out, ptx.replace("8.0", "9.9").encode()),
        (500, "cuModuleGetFunction", out, module, b"other"),
        (0, "cuModuleUnload", module),
        (400, "cuModuleUnload", module),
    ]:
        assert cuda.status(*call) == code, call
    cuda.call("cuGetErrorString", 716, out)
    assert ctypes.string_at(int(out[0])) == b"misaligned address"


def test_each_thread_needs_the_context_and_may_link(cuda):
    def link(digit):
        text, image = append_digit(digit).encode(), words(0)
        assert cuda.status("cuLinkCreate_v2", 0, 0, 0, image) == 201
        cuda.call("cuCtxPushCurrent_v2", cuda.context)
        cuda.call("cuLinkCreate_v2", 0, 0, 0, image)
        linker = int(image[0])
        cuda.call("cuLinkAddData_v2", linker, 1, text, len(text) + 1, 0, 0, 0, 0)
        cuda.call("cuLinkComplete", linker, image, words(0))
        module = cuda.create("cuModuleLoadData", int(image[0]))
        function = cuda.create("cuModuleGetFunction", module, b"k")
        result = cuda.run(function, [ONES])[0][0]
        cuda.call("cuCtxPopCurrent_v2", 0)
        return result

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(link, range(8))) == list(range(10, 18))


def test_fresh_memory_is_poison_and_not_the_hosts(cuda, tmp_path):
    address = cuda.create("cuMemAlloc_v2", ONES.nbytes)
    assert np.isnan(cuda.download(address, ONES).view(np.float32)).all()
    with (tmp_path / "file").open("wb") as file:
        libc = ctypes.CDLL(None, use_errno=True)
        assert libc.write(file.fileno(), ctypes.c_void_p(address), ctypes.c_size_t(1)) == -1
    assert ctypes.get_errno() == errno.EFAULT


def test_work_happens_only_when_the_host_waits(cuda):
    host, stream = pinned(cuda), cuda.create("cuStreamCreate", 1)
    for digit in (2, 3):
        cuda.launch(cuda.load(append_digit(digit)), [host.ctypes.data], stream=stream)
    assert host[0] == 1
    cuda.call("cuStreamSynchronize", stream)
    assert host[0] == 123


def test_nodes_that_no_edge_orders_run_latest_first(cuda):
    graph, buffer, host = cuda.create("cuGraphCreate", 0), cuda.upload(ONES), pinned(cuda)
    fill = struct.pack("2Q2I2Q", buffer, 0, 7, 4, 32, 1)
    first = cuda.create("cuGraphAddMemsetNode", graph, 0, 0, fill, cuda.context)
    nodes = [add_kernel(cuda, graph, append_digit(digit), buffer, first) for digit in (1, 2, 3)]
    cuda.call("cuGraphAddDependencies_v2", graph, words(nodes[0]), words(nodes[1]), 0, 1)
    sides = words(0, 0, 0, 0, 2, 0, buffer, 0, 0, 0, 0, 0, 0, 0, 0, 1, host.ctypes.data, *[0] * 5)
    copy = np.concatenate([sides, words(host.nbytes, 1, 1)])
    cuda.create("cuGraphAddMemcpyNode", graph, words(*nodes), 3, copy, cuda.context)
    run_graph(cuda, graph)
    assert (host == 7312).all()


def test_cycle_is_refused(cuda):
    graph = cuda.create("cuGraphCreate", 0)
    first = add_kernel(cuda, graph, kernel(""), 0)
    second = add_kernel(cuda, graph, kernel(""), 0, first)
    cuda.call("cuGraphAddDependencies_v2", graph, words(second), words(first), 0, 1)
    assert cuda.status("cuGraphInstantiateWithFlags", words(0), graph, 0) == 1


@pytest.mark.parametrize("waits", [True, False])
def test_kernel_that_starts_early_must_wait_for_its_inputs(cuda, capfd, waits):
    graph, buffer = cuda.create("cuGraphCreate", 0), cuda.upload(ONES)
    weights = f"ld.global.u32 %r1, [{cuda.upload(ONES)}];"
    early = append_digit(3, weights + "griddepcontrol.wait;" * waits, "sm_90")
    edge = [words(add_kernel(cuda, graph, ptx, buffer)) for ptx in (append_digit(2), early)]
    cuda.call("cuGraphAddDependencies_v2", graph, *edge, PROGRAMMATIC, 1)
    if waits:
        run_graph(cuda, graph)
        assert cuda.download(buffer, ONES)[0] == 123
    else:
        with pytest.raises(DriverError, match="719"):
            run_graph(cuda, graph)
        assert "race: load before griddepcontrol.wait" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "value", "codes"),
    [
        ("FAIL_ALLOCATION", "2", [0, 2, 0]),
        ("FAIL_CALL", "cuMemAlloc_v2:3", [0, 0, 999]),
        ("FAIL_CALL", "4", [999, 0, 0]),
        ("MEMORY", "250", [0, 0, 2]),
        ("NO_DEVICE", "1", [3, 3, 3]),
    ],
)
def test_failure_on_request(cuda, monkeypatch, name, value, codes):
    """Calls are counted from the start of the process, so this needs a new one."""
    monkeypatch.setenv(f"PLUMB_SIM_{name}", value)
    script = f"""if True:
        from ctypes import *
        cuda, handle = CDLL({cuda.library._name!r}), c_void_p()
        cuda.cuInit(0)
        cuda.cuDevicePrimaryCtxRetain(byref(handle), 0)
        cuda.cuCtxSetCurrent(handle)
        print([cuda.cuMemAlloc_v2(byref(handle), c_size_t(100)) for _ in range(3)])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{codes}\n"


def test_leaks_are_reported(monkeypatch, capfd):
    monkeypatch.setenv("PLUMB_SIM_LEAKS", "1")
    cuda = Driver()
    cuda.call("cuMemFree_v2", cuda.upload(ONES))
    for _ in range(2):
        cuda.upload(ONES)
    cuda.load(kernel(""))
    for function in ("cuStreamCreate", "cuEventCreate", "cuGraphCreate"):
        cuda.create(function, 0)
    cuda.close()
    leaks = ["modules: 1", "streams: 1", "events: 1", "graphs: 1", "device allocations: 2"]
    assert capfd.readouterr().err.splitlines() == [f"cuda simulator: leaked {x}" for x in leaks]
