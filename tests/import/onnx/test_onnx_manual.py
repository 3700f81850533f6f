"""docs/operators.md lists the operators of the compiler's tables. Run this file to renew it."""

import re
import textwrap

import onnx.defs

from helpers import ROOT

MANUAL = ROOT / "docs/operators.md"
MARK = "<!-- The rest is written by tests/import/onnx/test_onnx_manual.py. -->\n"


def families():
    """The operators in each file's table."""
    for path in sorted((ROOT / "compiler/import/onnx/ops").glob("*.c")):
        _, _, table = path.read_text().partition("\nconst onnx_op plumb_onnx_")
        if table:
            yield path.stem, sorted(re.findall(r'\{\s*"([\w.]+)",\s*(?:plumb_)?lower_', table))


def generated():
    lines = ["", "## Supported", "", "| family | operators |", "|---|---|"]
    lines += [f"| {name.replace('_', ' ')} | {', '.join(ops)} |" for name, ops in families()]
    supported = {op for _, ops in families() for op in ops}
    defined = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    missing = textwrap.fill(", ".join(sorted(defined - supported)) + ".", 100)
    return "\n".join([*lines, "", "## Refused", "", "Of the default domain:", "", missing, ""])


def test_manual_lists_the_operators_of_the_compiler():
    assert MANUAL.read_text().partition(MARK)[2] == generated()


if __name__ == "__main__":
    MANUAL.write_text(MANUAL.read_text().partition(MARK)[0] + MARK + generated())
