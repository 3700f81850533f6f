"""The compiler holds little more than one copy of the weights."""

import os
import subprocess
import sys

import pytest

from helpers import TOOLS, assert_close, onnx_runtime
from large import WEIGHTS, Graph

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or "-fsanitize" in os.environ.get("PLUMB_CC", ""),
    reason="it needs Linux's count of resident pages, and the usual allocator",
)

# A small process starts the tool, since a child of this one would inherit its peak.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def peak_bytes(folder, shape, size, copies):
    graph = Graph(data=folder / f"weights{size}")
    (folder / "model.onnx").write_bytes(
        graph.model(WEIGHTS[shape](graph, size)).SerializeToString()
    )
    models = [f"f{i}=model.onnx" for i in range(copies)]
    command = [TOOLS / "plumb-compile", *models, "--cpu=host", "-o", os.devnull]
    return 1024 * int(
        subprocess.check_output([sys.executable, "-c", MEASURE, *command], cwd=folder)
    )


@pytest.mark.parametrize(
    ("shape", "copies"), [("many-weights", 2), ("two-weights", 1), ("block-weights", 1)]
)
def test_each_further_byte_of_weights_takes_about_one(tmp_path, shape, copies):
    small, large = (peak_bytes(tmp_path, shape, size * 10**6, copies) for size in (42, 162))
    assert large - small < 1.3 * 120 * 10**6


def test_four_bit_weights_are_not_unpacked_whole(tmp_path):
    """The mapped matrix and its packed form are both resident while it is packed."""
    small, large = (peak_bytes(tmp_path, "one-block-weight", size * 10**6, 1) for size in (40, 70))
    assert large - small < 3 * 30 * 10**6


def test_a_matrix_with_a_partial_panel_is_packed_right(plumb):
    graph = Graph()
    x = graph.input(300)
    results = [graph.op("MatMul", x, graph.floats(300, 259))]
    results.append(graph.op("Gemm", x, graph.floats(259, 300), transB=1))
    model = graph.model(results)
    actual = plumb.evaluate(model, graph.inputs, "--cpu=host")
    assert_close(actual, onnx_runtime(model, graph.inputs), atol=1e-4)
