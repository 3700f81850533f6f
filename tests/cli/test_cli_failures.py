"""A full disk, a closed pipe, an interrupt or no memory: one message, and every file as it was."""

import os
import resource
import shutil
import signal
import subprocess
from dataclasses import dataclass

import pytest

from helpers import TOOLS, assert_refusal, parse, random_floats

GRAPH = """g (float[64, 64] x) => (float[64, 64] a, float[64, 64] b) {
  hidden = MatMul(x, w)
  a = MatMul(hidden, w)
  b = Abs(x)
}"""
MODEL = parse(GRAPH, {"w": random_floats(64, 64)})
COMPILE = "compile model.onnx --cpu=host"
RUN = "--module=model.plumb --input=64x64xf32=1 --threads=1"
DIAGNOSE = f"diagnose model.onnx {RUN} --cpu=host --expected_output=64x64xf32"


@dataclass
class Job:
    command: str  # Each prints something too.
    outputs: str = ""  # Those that may exist before.


JOBS = {
    "module": Job(f"{COMPILE} --report -o out", "out"),
    "text": Job(f"{COMPILE} --report --emit=dispatch -o out", "out"),
    "object": Job(f"{COMPILE} --report --emit=object -o out.o", "out.o out.plumb"),
    "standalone": Job(f"{COMPILE} --report --emit=standalone -o out.o", "out.o out.h"),
    "results": Job(f"run-module {RUN} --output=@a.npy --output=+b.pb", "a.npy b.pb"),
    "trace": Job(f"run-module {RUN} --trace_dispatches=.", "hidden.npy b.npy index.json"),
    "new trace": Job(f"run-module {RUN} --trace_dispatches=new/trace"),
    "timeline": Job(f"benchmark-module {RUN} --seconds=0 --json --trace=t.json", "t.json"),
    "page": Job(f"{DIAGNOSE} --json --report=why.html", "why.html"),
    "reproducer": Job(f"{DIAGNOSE} --reproducer=new/case"),
    "dump": Job("dump-module model.plumb --json"),
}
WRITERS = [name for name in JOBS if name != "dump"]
IS_SANITIZED = b"__asan_init" in (TOOLS / "plumb-dump-module").read_bytes()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "model.onnx").write_bytes(MODEL.SerializeToString())
    command = [TOOLS / "plumb-compile", *COMPILE.split()[1:], "-o", "model.plumb"]
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture
def job(request, plumb, sources):
    """The job's words. Its outputs exist, and the test must leave the folder as it found it."""
    shutil.copytree(sources, plumb.folder, dirs_exist_ok=True)
    for name in JOBS[request.param].outputs.split():
        (plumb.folder / name).write_text("previous")
    before = contents(plumb.folder)
    yield JOBS[request.param].command.split()
    assert contents(plumb.folder) == before


def for_jobs(names):
    return pytest.mark.parametrize("job", names, indirect=True)


def limit(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


@for_jobs(WRITERS)
def test_full_disk(plumb, job):
    assert_refusal(plumb.call(*job, **limit(resource.RLIMIT_FSIZE, 300)), "cannot write", "large")


@for_jobs(["standalone"])
def test_companion_that_fits_does_not_replace_the_previous_one(plumb, job):
    assert_refusal(plumb.call(*job, **limit(resource.RLIMIT_FSIZE, 8000)), "out.o", "too large")


@for_jobs(["module", "results"])
def test_full_device(plumb, job):
    words = [word.replace("+b.pb", "@/dev/full") for word in job]
    words = ["/dev/full" if word == "out" else word for word in words]
    assert_refusal(plumb.call(*words), "/dev/full", "No space")


@for_jobs(JOBS)
def test_standard_output_that_is_full_unread_or_closed(plumb, job):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "wb") as full, open(writer, "wb") as unread:
        for options in {"stdout": full}, {"stdout": unread}, {"preexec_fn": lambda: os.close(1)}:
            assert_refusal(plumb.call(*job, **options), "cannot write to standard output")


def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    os.write(writer, bytes(1 << 20))
    os.set_blocking(writer, True)
    return open(reader, "rb"), open(writer, "wb")


@pytest.mark.parametrize(
    ("job", "number"),
    [(name, signal.SIGINT) for name in WRITERS]
    + [("object", signal.SIGTERM), ("trace", signal.SIGHUP), ("results", signal.SIGQUIT)],
    indirect=["job"],
)
def test_interrupt(plumb, job, number):
    """The tool cannot print, which holds it with its files written and not yet in place."""
    reader, writer = full_pipe()
    with (
        reader,
        writer,
        subprocess.Popen(
            [TOOLS / f"plumb-{job[0]}", *job[1:]],
            cwd=plumb.folder,
            stdout=writer,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        ) as process,
    ):
        wait_until_it_has_a_temporary_file(process, plumb.folder)
        process.send_signal(number)
        said = process.communicate()[1]
    assert_refusal(subprocess.CompletedProcess(job, process.returncode, "", said))


def wait_until_it_has_a_temporary_file(process, folder):
    for _ in range(6000):
        if any(folder.rglob(".*.tmp")):
            return
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)
    process.kill()
    pytest.fail("the tool wrote nothing")


def least_memory_to_start(plumb, tool):
    """With less, the system's loader fails before the tool is running."""
    low, high = 0, 1 << 31
    while high - low > 1 << 16:
        middle = (low + high) // 2
        try:
            starts = plumb.call(tool, "--version", **limit(resource.RLIMIT_AS, middle)).stdout
        except OSError:
            starts = False
        low, high = (low, middle) if starts else (middle, high)
    return high


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer reserves terabytes")
@pytest.mark.parametrize("name", ["object", "new trace", "timeline", "reproducer", "dump"])
def test_no_memory(plumb, sources, name):
    """The limit rises in steps that grow, until the job succeeds."""
    shutil.copytree(sources, plumb.folder, dirs_exist_ok=True)
    before, job = contents(plumb.folder), JOBS[name].command.split()
    size, step = least_memory_to_start(plumb, job[0]), 1 << 14
    while (done := plumb.call(*job, **limit(resource.RLIMIT_AS, size))).returncode not in (0, 1):
        assert_refusal(done)
        assert "memory" in done.stderr or "threads" in done.stderr
        assert contents(plumb.folder) == before
        size, step = size + step, step * 5 // 4


@pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer reserves terabytes")
def test_no_memory_for_an_input_or_a_result(plumb, compiled):
    module = compiled("g (float[n, 1] a, float[1, n] b) => (float[n, n] y) { y = Mul(a, b) }")
    for size in 10**5, 10**9:
        flags = [f"--input={size}x1xf32", f"--input=1x{size}xf32", "--output=@y", "--threads=1"]
        done = plumb.call(
            "run-module", f"--module={module}", *flags, **limit(resource.RLIMIT_AS, 1 << 30)
        )
        assert_refusal(done, "memory")
    assert not contents(plumb.folder)


@pytest.mark.parametrize(
    "flag", ["--target=cpu,cuda,vulkan,metal", "--emit=object", "--emit=standalone"]
)
def test_no_linker_or_temporary_folder_is_needed(plumb, flag):
    source = plumb.save(parse("g (float[3] x) => (float[3] y) { y = Exp(x) }"))
    plumb.succeed("compile", source, flag, "--name=m", "-o", "usual.o")
    bare = os.environ | {"PATH": "", "TMPDIR": "/absent", "HOME": "/absent"}
    plumb.succeed("compile", source, flag, "--name=m", "-o", "bare.o", env=bare)
    assert (plumb.folder / "bare.o").read_bytes() == (plumb.folder / "usual.o").read_bytes()
