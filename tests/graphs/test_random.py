"""The first of the graphs that tests/graphs/run checks."""

import pytest

from compare import check_seed
from helpers import Plumb


@pytest.mark.parametrize("seed", range(44))
def test_random_graph(tmp_path, seed):
    check_seed(Plumb(tmp_path), seed)


@pytest.mark.parametrize("seed", range(44, 56))
def test_random_graph_on_cuda(tmp_path, seed):
    check_seed(Plumb(tmp_path), seed, "cuda")
