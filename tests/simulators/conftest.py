"""The simulated driver, with a fresh context for each test."""

import pytest

from cuda_driver import Driver


@pytest.fixture
def cuda():
    driver = Driver()
    yield driver
    driver.close()
