import pytest

from tests.support.fixtures import check, cudafit, home, index, libraries, refusal, serve
from tests.support.packages import wheel

__all__ = ["check", "cudafit", "home", "index", "libraries", "refusal", "serve"]


@pytest.fixture
def stocked(index, libraries):
    """A T4 runs kernels 1.0, and not 2.0, which app needs."""
    index.add(wheel("kernels", "1.0", {"kernels/lib.so": libraries.t4}))
    index.add(wheel("kernels", "2.0", {"kernels/lib.so": libraries.h100}))
    index.add(wheel("app", requires=["kernels>=2"]))
    index.add(wheel("plain"))
    return index
