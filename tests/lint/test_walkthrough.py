"""The listings of docs/architecture.md are what the compiler prints for the model there."""

import re

import pytest

from helpers import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
MODEL = re.search(r"```mlir\n(.*?)```", PAGE, re.S)[1]
LISTINGS = re.findall(r"```console\n\$ plumb-compile layer.mlir (.*?)\n(.*?)```", PAGE, re.S)
assert len(LISTINGS) == PAGE.count("```console") > 0


@pytest.mark.parametrize(("flags", "listing"), LISTINGS, ids=[flags for flags, _ in LISTINGS])
def test_listing(plumb, flags, listing):
    done = plumb.call("compile", plumb.save(MODEL), *flags.split())
    assert listing in done.stdout + done.stderr
