"""Threads, pools, forks and allocation, on a module from the compiler."""

import pytest

from helpers import Plumb
from layers import network


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return Plumb(tmp_path_factory.mktemp("module")).compile(network("n")[0], "--cpu=host")


@pytest.mark.parametrize("check", ["threads", "pool", "fork", "repeat", "failures"])
def test_promise(plumb, module, check):
    plumb.succeed("promises", module, check)
