"""The shared runtime as an application's linker sees it."""

import re
import subprocess

import pytest

from helpers import ROOT, TOOLS

LIBRARY = TOOLS.parent / "lib/libplumb-runtime.so"
HEADER = ROOT / "runtime/include/plumb/runtime.h"


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def dynamic_entries(kind):
    return re.findall(rf"\({kind}\).*\[(.*)\]", output_of("readelf", "--dynamic", LIBRARY))


@pytest.fixture(autouse=True)
def plain_build():
    if "__asan_init" in output_of("nm", "--dynamic", LIBRARY):
        pytest.skip("a sanitizer adds symbols and libraries of its own")


def test_exactly_the_header_is_exported():
    declared = re.findall(r"^PLUMB_API [^(]*\b(\w+)\(", HEADER.read_text(), re.MULTILINE)
    exported = output_of("nm", "--dynamic", "--defined-only", "-j", LIBRARY).split()
    assert sorted(exported) == sorted(declared)
    assert all(name.startswith("plumb_") for name in exported)


def test_the_soname_has_a_version():
    assert dynamic_entries("SONAME") == ["libplumb-runtime.so.0"]


def test_only_the_c_library_is_needed():
    parts_of_libc = r"(libc|libpthread|libdl|ld-linux.*)\.so\..*"
    assert dynamic_entries("NEEDED")
    assert all(re.fullmatch(parts_of_libc, name) for name in dynamic_entries("NEEDED"))
