"""What was written against each release still builds, links and runs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from helpers import ROOT, TOOLS
from interface import KINDS
from programs import HOST

RELEASES = sorted(Path(__file__).parent.glob("release-*"))
HEADERS = [ROOT / "runtime/include", ROOT / "compiler/include"]
CLANG = Path(os.environ.get("PLUMB_LLVM_TOOLS", "/usr/lib/llvm-22/bin"), "clang")
# These lie in arrays, in other structs or in the caller's memory, with no size of their own.
FIXED = {"plumb_tensor", "plumb_error", "plumb_allocator", "plumb_sink"}
# The lists hold all that a release had, but only what its docs showed is promised.
UNDOCUMENTED = (
    "Diagnosis.__init__",
    "InferenceSession.model",
    "NodeArg.__init__",
    "TensorInfo.__init__",
)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def include_flags(folders):
    return [f"-I{folder}" for folder in folders]


@pytest.mark.parametrize("kind", KINDS)
def test_no_name_is_gone(plumb, monkeypatch, release, kind):
    if kind == "python_names":
        if not (TOOLS.parent / "python").exists():
            pytest.skip("this build has no Python package")
        monkeypatch.syspath_prepend(TOOLS.parent / "python")
    listed = (release / f"{kind}.txt").read_text().splitlines()
    promised = {fact for fact in listed if not fact.startswith(UNDOCUMENTED)}
    assert promised and not promised - set(KINDS[kind](plumb))


@pytest.mark.parametrize("rebuilt", [False, True])
def test_the_program_runs(plumb, release, rebuilt):
    includes = include_flags(HEADERS if rebuilt else [release / "include"])
    folder = TOOLS.parent / "lib"
    libraries = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lplumb-compiler", "-lplumb-runtime"]
    done = HOST.call(plumb, HOST.link(plumb, *includes, release / "program.c", *libraries))
    assert done.returncode == 0, done.stderr.decode()


def declarations(folders):
    """Each of Plumb's functions, typedefs, structs and enums, as Clang reads the headers."""
    command = [CLANG, "-fsyntax-only", "-Xclang", "-ast-dump=json", *include_flags(folders), "-xc"]
    tree = subprocess.check_output([*command, "-"], input=b"#include <plumb/diagnose.h>")
    return [
        node
        for node in json.loads(tree)["inner"]
        if node.get("name", "").startswith("plumb_") or node["kind"] == "EnumDecl"
    ]


def members(node, kind):
    return [m for m in node.get("inner", []) if m["kind"] == kind and m["name"] != "reserved"]


def types_in(nodes):
    for node in nodes:
        if "type" in node:
            yield node["name"], node["type"]["qualType"]
        for field in members(node, "FieldDecl"):
            yield node["name"], field["name"], field["type"]["qualType"]


def constants_in(nodes):
    """The expressions whose values a compiled program has built in."""
    yield from ["PLUMB_MAX_RANK", "PLUMB_MAX_DIMENSION", *(f"sizeof({name})" for name in FIXED)]
    for node in nodes:
        yield from (value["name"] for value in members(node, "EnumConstantDecl"))
        yield from (f"offsetof({node['name']}, {f['name']})" for f in members(node, "FieldDecl"))


def values_of(plumb, expressions, folders):
    lines = "".join(f'printf("%lld ", (long long)({e}));' for e in expressions)
    source = plumb.new_path(".c")
    source.write_text(f"#include <plumb/diagnose.h>\n#include <stdio.h>\nint main(){{{lines}}}")
    printed = HOST.call(plumb, HOST.link(plumb, *include_flags(folders), source), check=True).stdout
    return dict(zip(expressions, map(int, printed.split()), strict=True))


def test_types_layouts_and_constants_are_the_same(plumb, release):
    old = declarations([release / "include"])
    assert not set(types_in(old)) - set(types_in(declarations(HEADERS)))
    expressions = list(constants_in(old))
    then = values_of(plumb, expressions, [release / "include"])
    assert then["PLUMB_F32"] == 12 and then["offsetof(plumb_tensor, data)"] == 104
    assert values_of(plumb, expressions, HEADERS) == then


def test_a_struct_that_states_its_size_ends_in_no_padding(plumb):
    """Or else a later field could lie where today's programs leave rubbish."""
    paddings = [
        f"sizeof({node['name']}) - offsetof({node['name']}, {fields[-1]['name']})"
        f" - sizeof((({node['name']} *)0)->{fields[-1]['name']})"
        for node in declarations(HEADERS)
        if (fields := members(node, "FieldDecl")) and fields[0]["name"] == "size"
    ]
    assert len(paddings) >= 6 and not any(values_of(plumb, paddings, HEADERS).values())
