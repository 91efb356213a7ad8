import pytest

from tests.resolve.conftest import _no_outside_sites
from tests.support.builds import Builder
from tests.support.fixtures import check, cudafit, home, index, refusal, serve

__all__ = ["_no_outside_sites", "check", "cudafit", "home", "index", "refusal", "serve"]


@pytest.fixture(scope="session")
def good(make):
    """It runs on a T4."""
    return make.library("sm_75")


@pytest.fixture(scope="session")
def bad(make):
    return make.library("sm_90")


@pytest.fixture
def builder(home):
    return Builder(home)
