"""The same model and flags give the same bytes. `scripts/test gcc` also varies the C compiler."""

import os
import subprocess
import sys

import pytest

from helpers import ROOT, Plumb, parse, random_floats

EVERY_ROOT = """g (float[n,3,9,9] x, float[16,m] k, int64[n,16] at) => (y, top, order) {
    image = Conv <pads = [1, 1, 1, 1]> (x, w)
    pooled = GlobalAveragePool (image)
    q = Flatten (pooled)
    v = Transpose (k)
    scores = MatMul (q, k)
    weights = Softmax (scores)
    mixed = MatMul (weights, v)
    sums = CumSum (mixed, one)
    y = ScatterElements <axis = 1, reduction = "add"> (sums, at, q)
    top, order = TopK (q, two) }"""


def on_one_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


@pytest.mark.parametrize(
    "flags",
    [["--target=cpu,cuda,vulkan,metal", "--cpu=host"], ["--emit=object", "--triple=aarch64"]],
    ids=["module", "object"],
)
def test_cores_folders_and_addresses_change_nothing(tmp_path, flags):
    model = parse(EVERY_ROOT, {"w": random_floats(16, 3, 3, 3), "one": 1, "two": [2]})
    # With these, glibc lays out the heap in another order, and fills it with other bytes.
    other_heap = os.environ | {"MALLOC_MMAP_THRESHOLD_": "4096", "MALLOC_PERTURB_": "85"}
    written = []
    for name, options in [("a", {}), ("another", {"preexec_fn": on_one_core, "env": other_heap})]:
        folder = tmp_path / name
        folder.mkdir()
        plumb = Plumb(folder)
        plumb.succeed("compile", plumb.save(model), *flags, "-o", folder / "out.o", **options)
        written.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert written[0] == written[1]


@pytest.mark.parametrize(
    ("statement", "is_ordered"),
    [
        ("use(make(), make());", False),
        ("int pair[] = {make(), 1 + wrapped()};", False),
        ("int sum = make() + e->load();", False),
        ("use(n ? make() : 0, wrapped());", False),
        ("int x = make(), y = make(); use(make(), plain());", True),
        ("if (make()) use(n ? make() : wrapped(), 0); else make();", True),
    ],
)
def test_the_linter_finds_calls_in_an_open_order(tmp_path, statement, is_ordered):
    source = tmp_path / "a.c"
    source.write_text(
        f"""int make(void) {{ return mlirOperationCreate(); }}
        int wrapped(void) {{ return make(); }}
        int plain(void) {{ return 1; }}
        void f(void) {{ {statement} }}"""
    )
    command = [sys.executable, ROOT / "scripts/check_order.py", source]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "a.c:4:" in done.stderr) == ((0, False) if is_ordered else (1, True))
