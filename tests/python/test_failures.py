"""A full disk, an interrupt or no memory is an exception, and leaves no file behind."""

import os
import signal
import subprocess
import sys

import pytest

from helpers import parse, random_floats

MODEL = parse(
    "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", {"w": random_floats(64, 64)}
)
PRELUDE = """
import os, resource, signal, numpy, plumb
x = numpy.ones((1, 64), numpy.float32)
def limit(kind, value):
    resource.setrlimit(kind, (value, value))
"""


@pytest.fixture
def python(tmp_path):
    """Starts a program whose folder is also that for temporary files, and must stay as it is."""
    (tmp_path / "model.onnx").write_bytes(MODEL.SerializeToString())
    (tmp_path / "out").write_text("previous")
    os.mkfifo(tmp_path / "pipe")
    yield lambda program: subprocess.Popen(
        [sys.executable, "-B", "-c", PRELUDE + program],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "out", "pipe"]
    assert (tmp_path / "out").read_text() == "previous"


def last_words(process):
    return process.communicate(timeout=300)[1].splitlines()[-1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("compile('model.onnx', cpu='host', output='out')", "CompileError: cannot write out"),
        ("InferenceSession('model.onnx')", "CompileError: cannot write a temporary file in /"),
        ("diagnose('model.onnx', x, cpu='host', report='out')", "Error: cannot write out"),
    ],
)
def test_full_disk(python, call, words):
    assert words in last_words(python(f"limit(resource.RLIMIT_FSIZE, 500); plumb.{call}"))


def test_no_memory(python):
    program = """
model = plumb.load(plumb.compile('model.onnx', cpu='host'), threads=1)
x = numpy.zeros((1 << 22, 64), numpy.float32)
limit(resource.RLIMIT_AS, int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize())
model(x)"""
    assert "MemoryError" in last_words(python(program))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt(python, tmp_path, number):
    """The tool waits for a pipe. Only the interpreter gets the signal, as in a notebook."""
    process = python("plumb.diagnose('pipe', x, x, report='out')")
    with open(tmp_path / "pipe", "wb"):
        process.send_signal(number)
        assert process.wait() == -number
    process.communicate()
