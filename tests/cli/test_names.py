"""A model's names stay text in all that Plumb writes, which real parsers then read."""

import html.parser
import json
import os
import shlex
import subprocess
import unicodedata

import numpy as np
import onnx
import pytest

from helpers import assert_close, assert_refusal, from_nodes, random_floats

MARKUP = "\"'</script><script>alert(1)</script><!-- &amp; \\ */ /* // ??/ %s%n {0} =@ "
PATHS = b"/../../../outside/C:\\..\\"
CONTROLS = b"\n#error\r\t\x1b[2J\x1b]0;title\x07\x7f\xc2\x9b"
NOT_UTF_8 = b"\xff\xc0\xaf\xed\xa0\x80\xe2\x82"
ATTACK = MARKUP.encode() + PATHS + CONTROLS + NOT_UTF_8 + b"\\"
ROLES = ["input", "result", "value", "node", "dimension", "function", "key", "entry"]
X, FIRST, SECOND = random_floats(3, 8), random_floats(8, 16), random_floats(16, 4)
HIDDEN = np.maximum(X @ FIRST, 0)


def network(names, **changes):
    name = names | changes
    nodes = [
        onnx.helper.make_node("MatMul", [name["input"], "first"], ["product"]),
        onnx.helper.make_node("Relu", ["product"], [name["value"]], name["node"]),
        onnx.helper.make_node("MatMul", [name["value"], "second"], [name["result"]]),
    ]
    model = from_nodes(
        nodes,
        {name["input"]: X},
        [name["result"]],
        {"first": FIRST, "second": SECOND},
        shapes={name["input"]: [name["dimension"], 8]},
    )
    model.graph.name = name["function"]
    model.metadata_props.add(key=name["key"], value=name["entry"])
    return model


class Case:
    """A model in which each name is its role and then the attack."""

    def __init__(self, plumb, attack):
        # Protobuf takes only UTF-8, so the attack replaces a filler of its length afterwards.
        filler = "~" * len(attack)
        model = network({role: role + filler for role in ROLES})
        self.path = plumb.new_path(".onnx")
        self.path.write_bytes(model.SerializeToString().replace(filler.encode(), attack))
        self.attack = attack

    def raw(self, role):
        return role.encode() + self.attack

    def text(self, role):
        """As in JSON, where each byte that is not UTF-8 becomes U+FFFD."""
        escaped = self.raw(role).decode(errors="surrogateescape")
        return "".join("\ufffd" if "\udc80" <= c <= "\udcff" else c for c in escaped)


@pytest.fixture(params=[0, 20000], ids=["short", "long"])
def case(request, plumb):
    return Case(plumb, "é".encode() * request.param + ATTACK)


def assert_harmless(text):
    """Undecodable bytes have become U+FFFD by now."""
    assert "\ufffd" not in text and "\n#error" not in text
    assert all(c == "\n" or unicodedata.category(c) != "Cc" for c in set(text))


def read_json(text):
    assert_harmless(text)
    return json.loads(text)


def test_modules_traces_and_profiles(plumb, case):
    module = plumb.new_path(".plumb")
    assert_harmless(plumb.succeed("compile", case.path, "--cpu=host", "--report", "-o", module))
    assert_harmless(plumb.succeed("dump-module", module))
    dump = read_json(plumb.succeed("dump-module", module, "--json"))
    [function] = dump["functions"]
    assert dump["metadata"] == {case.text("key"): case.text("entry")}
    assert function["inputs"][0]["name"] == case.text("input")
    assert function["inputs"][0]["shape"] == [case.text("dimension"), 8]

    [flag] = plumb.input_flags([X])
    by_name = flag.replace("=", f"={os.fsdecode(case.raw('input'))}=", 1)
    before = set(plumb.folder.rglob("*"))
    run = [f"--module={module}", by_name]
    assert_harmless(plumb.succeed("run-module", *run, "--trace_dispatches=a/b/c"))
    folder = plumb.folder / "a/b/c"
    assert {p.parent for p in set(plumb.folder.rglob("*")) - before if p.is_file()} == {folder}
    files = {e["name"]: e["file"] for e in read_json((folder / "index.json").read_text())}
    assert_close([np.load(folder / files[case.text("value")])], [HIDDEN])

    timing = ["benchmark-module", f"--module={module}", "--seconds=0", "--threads=1"]
    done = plumb.call(*timing, "--trace=t.json")
    assert_harmless(done.stdout + done.stderr)
    events = read_json((plumb.folder / "t.json").read_text())["traceEvents"]
    assert any(case.text("node") in event["args"]["nodes"] for event in events)


def test_refusals(plumb, case):
    module = f"--module={plumb.compile(case.path, '--cpu=host')}"
    for command in (
        ["compile", case.path, "--dim=other=1", "-o", "m"],
        ["compile", case.path, "--emit=standalone", "-o", "m.o"],
        ["run-module", module],
        ["run-module", module, "--input=other=f32"],
        ["run-module", module, "--input=3x9xf32"],
        ["benchmark-module", module, "--dim=other=1"],
    ):
        done = plumb.call(*command)
        assert_refusal(done)
        assert_harmless(done.stderr)
        assert done.stderr.count("\n") == 1
    case.path.write_bytes(case.path.read_bytes().replace(b"Relu", b"R\x1b\n!"))
    assert_harmless(plumb.refuses_model(case.path))


def test_long_name_does_not_crowd_out_the_cause(plumb):
    model = network({role: role for role in ROLES})
    model.graph.node[0].name = "n" * 5000
    model.graph.node[0].input[1] = "second"
    plumb.refuses_model(model, "node 'nnn", "(MatMul)", "8", "16")


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


def test_diagnosis(plumb, case):
    def page_of(model, *more):
        flags = [*plumb.input_flags([X]), "--expected_output=3x4xf32", "--report=page.html"]
        done = plumb.call("diagnose", model, "--cpu=host", *flags, *more)
        assert done.returncode == 1
        source = (plumb.folder / "page.html").read_text()
        assert_harmless(source + done.stdout)
        return Page(source), done.stdout

    page_of(case.path)
    page, said = page_of(case.path, "--json", "--reproducer=case")
    assert case.text("value") in [value["name"] for value in json.loads(said)["values"]]
    assert case.raw("result") in (plumb.folder / "case/model.onnx").read_bytes()
    assert_harmless((plumb.folder / "case/about.txt").read_text())
    assert (
        page.tags
        == page_of(plumb.save(network({role: role for role in ROLES})), "--reproducer=b")[0].tags
    )
    assert MARKUP in page.text


def test_header(plumb, case):
    fixed = f"--dim={os.fsdecode(case.raw('dimension'))}=3"
    plumb.succeed("compile", case.path, fixed, "--emit=standalone", "-o", "model.o")
    (plumb.folder / "main.c").write_text("""#include <stdio.h>
        #include "model.h"
        int main(void) { return fputs(MODEL_INPUT_0_NAME MODEL_RESULT_0_NAME, stdout) < 0; }""")
    compiler = shlex.split(os.environ.get("PLUMB_CC", "cc"))[0]
    command = [compiler, "-std=c11", "-Wall", "-Werror", "main.c", "model.o", "-o", "main"]
    subprocess.run(command, cwd=plumb.folder, check=True)
    assert subprocess.check_output(plumb.folder / "main") == case.raw("input") + case.raw("result")


@pytest.mark.parametrize(
    "form", ["imported", "tensor", "dispatch", "llvm", "asm", "ptx", "spirv", "msl"]
)
def test_listings(plumb, form):
    """Code has no name of the model's in it, and so is the same whatever they are."""
    listing = plumb.emit(Case(plumb, ATTACK).path, form, "--cpu=host")
    assert_harmless(listing.replace("\t", " "))
    if form not in ("imported", "tensor", "dispatch"):
        assert listing == plumb.emit(Case(plumb, b"plain").path, form, "--cpu=host")


@pytest.mark.parametrize("stem", ["a", "long" * 100])
def test_names_that_collide_once_cleaned(plumb, stem):
    model = network({role: role for role in ROLES}, value=f"{stem}/b", result=f"{stem}:b")
    plumb.run(plumb.compile(model, "--cpu=host"), [X], "--trace_dispatches=trace")
    index = json.loads((plumb.folder / "trace/index.json").read_text())
    saved = {entry["name"]: np.load(plumb.folder / "trace" / entry["file"]) for entry in index}
    assert_close([saved[f"{stem}/b"], saved[f"{stem}:b"]], [HIDDEN, HIDDEN @ SECOND])
    flags = [*plumb.input_flags([X]), "--cpu=host", "--golden-dir=trace"]
    assert_refusal(plumb.call("diagnose", plumb.save(model), *flags), "could hold either")
