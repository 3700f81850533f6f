"""Each folder in cases/ pins a point of a specification that is easy to get wrong."""

import re
from pathlib import Path

import pytest

import check_cases
from helpers import Plumb

HERE = Path(__file__).resolve().parent
CASES = sorted((HERE / "cases").iterdir())
REFUSED = re.findall(r"(?m)^[^#\s]\S*", (HERE / "refused.txt").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("flags", [[], ["--through-ir"]], ids=["directly", "through-ir"])
def test_case(case, flags):
    outcome, detail = check_cases.check(case, check_cases.parse_options([str(case), *flags]))
    assert outcome == ("refused" if case.name in REFUSED else "passed"), detail


@pytest.fixture(scope="module")
def optional_passes():
    def may_go(name):
        return (
            not Plumb(HERE).call("opt", "-", f"--disable-pass={name}", input="axes {}").returncode
        )

    names = re.findall(r"(?m)^\S+", Plumb(HERE).succeed("opt", "--list-passes"))
    return ",".join(filter(may_go, names))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_with_only_the_required_passes(case, optional_passes):
    assert "cse" in optional_passes
    test_case(case, ["--flag=--cpu=host", f"--flag=--disable-pass={optional_passes}"])


def test_every_refusal_names_a_case():
    assert set(REFUSED) <= {case.name for case in CASES}
