"""The user's locale changes nothing. Turkish has a decimal comma, and its own capital of 'i'."""

import os
import re
import subprocess
import sys

import pytest

from helpers import ROOT, TOOLS, Plumb, parse
from programs import HERE, HOST

TURKISH = "tr_TR.ISO-8859-9"
# A seed and an activation's name pass through text on their way into the module.
MODEL = parse("""g (float[4] x) => (float[4] y)
    <float[1, 1, 1] w = {0.75}, int64[3] shape = {4, 1, 1}, int64[1] flat = {4}> {
  noise = RandomUniformLike<seed = 1.5>(x)
  sum = Add(x, noise)
  steps = Reshape(sum, shape)
  states = RNN<hidden_size = 1, activations = ["SIGMOID"]>(steps, w, w)
  y = Reshape(states, flat)
}""")


@pytest.fixture(scope="module")
def environments(tmp_path_factory):
    """In the C locale, and in Turkish."""
    folder = tmp_path_factory.mktemp("locales")
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", folder / TURKISH], check=True)
    return [os.environ | {"LOCPATH": str(folder), "LC_ALL": name} for name in ("C", TURKISH)]


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    libraries = TOOLS.parent / "lib"
    return HOST.link(
        Plumb(tmp_path_factory.mktemp("application")),
        HERE / "in_locale.c",
        *(f"-I{ROOT}/{part}/include" for part in ("compiler", "runtime")),
        *(libraries / f"libplumb-{part}.so" for part in ("compiler", "runtime")),
        f"-Wl,-rpath,{libraries}",
    )


def test_tools(plumb, environments):
    module = plumb.compile(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), "--cpu=host")
    flags = [f"--module={module}", "--input=2xf32=1.5,-2.25", "--expected_rtol=0.5"]
    assert plumb.succeed("run-module", *flags, env=environments[1]).endswith("2xf32=-1.5 2.25\n")


@pytest.mark.parametrize("form", ["module", "imported"])
def test_application(plumb, environments, application, form):
    source = plumb.save(MODEL)
    usual, turkish = (
        HOST.call(plumb, application, source, form, name, env=environment, check=True).stdout
        for name, environment in zip(["usual", "turkish"], environments, strict=True)
    )
    assert (plumb.folder / "turkish").read_bytes() == (plumb.folder / "usual").read_bytes()
    if form == "module":
        explanation, numbers = usual.splitlines()
        assert re.search(rb"\d\.\de-", explanation)
        assert turkish.splitlines() == [explanation, numbers.replace(b".", b",")]


@pytest.mark.skipif(not (TOOLS.parent / "python").exists(), reason="the package is not built")
def test_python(plumb, environments):
    program = """if True:
        import locale, sys, zlib, numpy, plumb
        locale.setlocale(locale.LC_ALL, "")
        module, x = plumb.compile(sys.argv[1], cpu="host"), numpy.float32([0.5, 1.25, -2, 3])
        y = plumb.load(module)(x)
        found = plumb.diagnose(sys.argv[1], x, y * 1.25, module=module, expected_rtol=0.5)
        print(locale.str(0.5), zlib.crc32(module), y, found)"""
    package, command = {"PYTHONPATH": str(TOOLS.parent / "python")}, [sys.executable, "-c", program]
    source = plumb.save(MODEL)
    usual, turkish = (
        subprocess.check_output([*command, source], env=e | package) for e in environments
    )
    assert b"match" in usual and turkish == usual.replace(b"0.5", b"0,5", 1)
