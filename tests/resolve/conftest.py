from functools import cache

import pytest

from tests.support.fixtures import cudafit, home, index, serve
from tests.support.packages import wheel

__all__ = ["cudafit", "home", "index", "serve"]


@pytest.fixture(autouse=True)
def _no_outside_sites(monkeypatch, tmp_path):
    for site in ("TORCH", "PADDLE", "JAX"):
        monkeypatch.setenv(f"CUDAFIT_INDEX_{site}", "off")
    monkeypatch.setenv("CUDAFIT_CATALOGUE", str(tmp_path / "catalogue"))


@pytest.fixture(scope="session")
def kernels(make):
    """A CUDA 12 library with code for, say, "sm_61 sm_75", as bytes."""
    return cache(lambda codes: make.library(codes, name="libk.so", cudart="static").read_bytes())


@pytest.fixture
def publish(index, kernels):
    """Adds a release whose one library has code for these architectures."""

    def add(name, version, codes, to=index, path=None, **options):
        files = {path or f"{name}/libk.so": kernels(codes)}
        return to.add(wheel(name, version, files, **options))

    return add


@pytest.fixture
def resolve(cudafit):
    """For a GTX 1080 on driver 535, unless a GPU is named."""

    def run(*arguments):
        is_named = "--gpu" in arguments or "--target" in arguments
        target = () if is_named else ("--gpu", "GTX 1080", "--driver", "535")
        result = cudafit("resolve", *arguments, *target, "--json")
        assert result.status != 2, result.error
        result.versions = {package["name"]: package["version"] for package in result.packages}
        result.reasons = {v: row["cause"] for row in result.passed_over for v in row["versions"]}
        return result

    return run
