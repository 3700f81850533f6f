"""The generated files that are checked in are up to date."""

import runpy

from helpers import ROOT


def test_the_module_layout_follows_the_schema():
    script = "runtime/schema/generate_layout.py"
    files = runpy.run_path(str(ROOT / script))["generate"]()
    assert files
    for path, text in files.items():
        assert path.read_text() == text, f"run {script}"
