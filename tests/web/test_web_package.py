"""The files that a user ships, and the conformance cases through them."""

import re
import subprocess

import pytest

import check_cases
from helpers import ROOT, parse
from test_cases import CASES, REFUSED
from web_helpers import PACKAGE, RUNNER, WASM, run_script

RUNTIME = PACKAGE / "plumb-runtime.wasm"


def test_the_runtime_and_its_loader_are_under_100_kb():
    size = sum(path.stat().st_size for path in [RUNTIME, *PACKAGE.glob("*.js")])
    print(f"{size} bytes")
    assert size < 100_000


def test_the_runtime_imports_nothing_of_wasi(plumb):
    script = "return WebAssembly.Module.imports(await WebAssembly.compile(fs.readFileSync(path)));"
    assert {each["module"] for each in run_script(plumb, script, path=RUNTIME)} == {"host"}


def test_the_runtime_uses_only_the_conversions_that_format_c_has(tmp_path):
    dump = ["llvm-objcopy-22", "--dump-section=DATA=data", RUNTIME, "copy"]
    subprocess.run(dump, cwd=tmp_path, check=True)
    texts = re.findall(rb"[ -~]{2,}", (tmp_path / "data").read_bytes())
    conversions = set(re.findall(r"%[-+ #.*0-9hjlzt]*.", b"\n".join(texts).decode()))
    assert {"%s", "%lld"} <= conversions
    assert not [
        each for each in conversions if not re.fullmatch(r"%(s|\.\*s|(z|l|ll)?[dux])", each)
    ]


def test_the_statuses_are_those_of_the_header(plumb):
    header = (ROOT / "runtime/include/plumb/runtime.h").read_text()
    members = re.search(r"enum plumb_status \{(.*?)\}", header, re.DOTALL)[1]
    script = "return (await import(path)).STATUSES.map((name, i) => [name, `${i + 1}`]);"
    statuses = run_script(plumb, script, path=PACKAGE / "error.js")
    assert list(map(tuple, statuses)) == re.findall(r"PLUMB_(\w+) = (\d+)", members)[1:]


def test_the_installed_folder_is_a_package_with_types(plumb):
    subprocess.run(["cmake", "--install", PACKAGE.parent, "--prefix", plumb.folder], check=True)
    (plumb.folder / "node_modules").mkdir()
    (plumb.folder / "share/plumb/web").rename(plumb.folder / "node_modules/plumb-ml")
    module = plumb.compile(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), WASM)
    (plumb.folder / "use.mts").write_text(f"""
        import {{ load, type Model, PlumbError }} from "plumb-ml";
        const model: Model = await load("{module.name}");
        const {{ y }} = model.run({{ x: Float32Array.of(1, -2) }});
        // @ts-expect-error The type of the data is not known yet.
        let data: Float32Array = y.data;
        if (y.type === "f32") data = y.data;
        try {{
          // @ts-expect-error Text is no tensor.
          model.run({{ x: "text" }});
        }} catch (error) {{
          if (error instanceof PlumbError) console.log(data.join(), error.status);
        }}""")
    typescript = ["tsc", "--strict", "--skipDefaultLibCheck", "--module", "nodenext", "use.mts"]
    subprocess.run(typescript, cwd=plumb.folder, check=True)
    printed = subprocess.check_output(["node", "use.mjs"], cwd=plumb.folder, text=True)
    assert printed == "-1,2 TYPE_MISMATCH\n"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_conformance_case(case):
    options = check_cases.parse_options([str(case), f"--flag={WASM}", f"--runner={RUNNER}"])
    outcome, detail = check_cases.check(case, options)
    assert outcome == ("refused" if case.name in REFUSED else "passed"), detail
