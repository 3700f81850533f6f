"""Each pass has its own tests, in the folder of tests/ir that has its name."""

import re
import runpy

from helpers import ROOT

# The folders of tests/ir that test something other than a pass.
OTHERS = {"import", "emitters"}


def pass_names(plumb):
    return {line.split()[0] for line in plumb.succeed("opt", "--list-passes").splitlines()}


def test_the_folders_are_the_passes(plumb):
    folders = {test.relative_to(ROOT / "tests/ir").parts[0] for test in ROOT.glob("tests/ir/*/*")}
    assert folders - OTHERS == pass_names(plumb)


def test_a_folder_runs_its_pass_alone_and_in_the_pipeline(plumb):
    for name in pass_names(plumb):
        text = "".join(test.read_text() for test in (ROOT / "tests/ir" / name).iterdir())
        assert re.search(rf"RUN: plumb-opt .*--passes=(\S+,)?{name}[ ,]", text), name
        assert f"RUN: after {name} " in text, name


def test_each_emitter_that_the_script_switches_off_is_still_there():
    script = runpy.run_path(str(ROOT / "scripts/switch_off.py"))
    for mutation in [script["ANY_PASS_MAY_GO"], *script["EMITTERS"].values()]:
        source, text = script["mutate"](mutation)
        assert text != source.read_text()
