"""Fixtures: the built tools, working in the test's own folder, and shared modules."""

import functools
import hashlib
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

pytest.register_assert_rewrite("helpers")

from helpers import ROOT, TOOLS, Plumb, parse  # noqa: E402

LARGEST_SEED = 32 << 10

# The stand-ins for GPUs, as tests/CMakeLists.txt sets them for every test that CTest runs.
LIBRARIES = [str(TOOLS.parent / "simulators"), os.environ.get("LD_LIBRARY_PATH")]
os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, LIBRARIES))
os.environ.setdefault("VK_LOADER_DRIVERS_SELECT", "*lvp*")
os.environ.setdefault("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
os.environ.setdefault("VK_LAYER_SETTINGS_PATH", str(ROOT / "tests/vk_layer_settings.txt"))


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    """No test reads or fills the user's."""
    os.environ["PLUMB_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """PLUMB_TEST_EVERY=N keeps only every Nth test, and PLUMB_TEST_PHASE chooses which."""
    every = int(os.environ.get("PLUMB_TEST_EVERY", "1"))
    # A file with fewer tests than that still keeps one, or pytest would call it a failure.
    first = int(os.environ.get("PLUMB_TEST_PHASE", "0")) % max(1, min(every, len(items)))
    items[:] = items[first::every]


def keep_seeds(folder, seeds):
    """Keeps the small files that a test wrote, by their suffixes, for the fuzzers to start from."""
    for path in folder.glob("*.*"):
        if path.is_file() and path.stat().st_size <= LARGEST_SEED and os.access(path, os.R_OK):
            data = path.read_bytes()
            (seeds / path.suffix[1:]).mkdir(parents=True, exist_ok=True)
            (seeds / path.suffix[1:] / hashlib.sha1(data).hexdigest()).write_bytes(data)


@pytest.fixture
def plumb(tmp_path, request):
    yield Plumb(tmp_path)
    # A model that runs into a limit would cost a fuzzer seconds each time.
    if "PLUMB_SEEDS" in os.environ and request.path.name != "test_limits.py":
        keep_seeds(tmp_path, Path(os.environ["PLUMB_SEEDS"]))


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """compiled(GRAPH, FLAG...) is the module of a graph in ONNX's text syntax, built only once."""
    tools = Plumb(tmp_path_factory.mktemp("modules"))
    return functools.cache(lambda graph, *flags: tools.compile(parse(graph), *flags))


@pytest.fixture(scope="session")
def run_on_arm(tmp_path_factory):
    """Runs a module in qemu. Gives the variant that ran, and results like the expected ones."""
    runner, runtime = tmp_path_factory.mktemp("arm") / "raw-run", ROOT / "runtime"
    flags = [
        "-static",
        "-D_GNU_SOURCE",
        '-DPLUMB_VERSION=""',
        f"-I{runtime}",
        f"-I{runtime}/include",
    ]
    sources = [
        ROOT / "tests/support/raw_run.c",
        *set(runtime.rglob("*.c"))
        - set(runtime.rglob("windows/*"))
        - set(runtime.rglob("web/**/*.c")),
    ]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, *sources, "-o", runner], check=True)

    def run(processor, module, inputs, expected):
        command = ["qemu-aarch64", "-cpu", processor, runner, module]
        output = subprocess.check_output(command, input=b"".join(x.tobytes() for x in inputs))
        variant, _, data = output.partition(b"\n")
        fields = np.frombuffer(data, [("", y.dtype, y.shape) for y in expected])
        return variant.decode(), list(fields[0])

    return run
