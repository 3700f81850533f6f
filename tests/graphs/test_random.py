"""The first of the graphs that tests/graphs/run and shape_graphs.py check."""

import pytest

import shape_graphs
from compare import check_seed
from helpers import Plumb


@pytest.mark.parametrize("seed", range(44))
def test_random_graph(tmp_path, seed):
    check_seed(Plumb(tmp_path), seed)


@pytest.mark.parametrize("seed", range(44, 56))
def test_random_graph_on_cuda(tmp_path, seed):
    check_seed(Plumb(tmp_path), seed, "cuda")


@pytest.mark.parametrize("seed", range(30))
def test_random_shapes(tmp_path, seed):
    assert shape_graphs.check_seed(Plumb(tmp_path), seed)


@pytest.mark.parametrize(("seed", "target"), [(30, "cuda"), (31, "vulkan"), (32, "metal")])
def test_random_shapes_on_gpus(tmp_path, seed, target):
    assert shape_graphs.check_seed(Plumb(tmp_path), seed, target)
