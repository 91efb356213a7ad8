"""Fixtures for calling cudafit from an empty home, against an index on loopback."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from cudafit.cli import main
from tests.support.index_server import Index


@pytest.fixture(scope="session")
def libraries(toolchain, tmp_path_factory):
    """Shared libraries, as bytes: a T4 runs `t4`, and not `h100`, and part of `mixed`."""
    folder = tmp_path_factory.mktemp("libraries")

    def compiled(kernel, *arches):
        (folder / f"{kernel}.cu").write_text(f"__global__ void {kernel}(int *x) {{ *x = 1; }}")
        codes = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in arches]
        toolchain.nvcc("-c", "-Xcompiler=-fPIC", *codes, f"{kernel}.cu", cwd=folder)

    def linked(*arguments):
        toolchain.gcc("-shared", "-fPIC", "-o", "out.so", *arguments, cwd=folder)
        return (folder / "out.so").read_bytes()

    compiled("common", 75)
    compiled("rare", 90)
    (folder / "plain.c").write_text("int plain(void) { return 1; }")
    runtime = (f"-L{toolchain.cuda_lib}", "-lcudart_static")
    kernels = linked("rare.o", *runtime, "-Wl,-soname,libkernels.so")
    (folder / "libkernels.so").write_bytes(kernels)
    rpath = "-Wl,-rpath,$ORIGIN/../backend"
    return SimpleNamespace(
        t4=linked("common.o", *runtime),
        t4_without_runtime=linked("common.o", runtime[0], "-lcudart"),
        h100=kernels,
        mixed=linked("common.o", "rare.o", *runtime),
        front=linked("plain.c", "-Wl,--no-as-needed", "-L.", "-lkernels", rpath),
    )


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home and working folder, with none of this machine's settings."""
    for name in list(os.environ):
        is_setting = name.startswith(("PIP_", "UV_", "XDG_")) or name.lower().endswith("_proxy")
        if is_setting or name in ("NETRC", "VIRTUAL_ENV", "CONDA_PREFIX"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("CUDAFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BUILD_MARK", str(tmp_path / "built"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    assert not (tmp_path / "built").exists()


@pytest.fixture
def serve():
    started = []
    yield lambda tls=None: started.append(Index(tls)) or started[-1]
    for index in started:
        index.close()


@pytest.fixture
def index(home, serve, monkeypatch):
    index = serve()
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    return index


@pytest.fixture
def cudafit(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cudafit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, error = capsys.readouterr()
        report = json.loads(out) if "--json" in arguments and out else {}
        return SimpleNamespace(status=ended.value.code, out=out, error=error, **report)

    return run


@pytest.fixture
def check(cudafit):
    """For a T4, and a call that must end in a verdict."""

    def run(*arguments):
        result = cudafit("check", *arguments, "--gpu", "t4", "--json")
        assert result.status != 2, result.error
        return result

    return run


@pytest.fixture
def refusal(cudafit):
    def run(*arguments):
        result = cudafit("check", *arguments, "--gpu", "t4")
        assert (result.status, result.out, result.error.count("\n")) == (2, "", 1), result
        return result.error

    return run
