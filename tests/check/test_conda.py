"""Conda's environments and packages."""

import asyncio
import hashlib
import json
import zipfile

import pytest

import cudafit
from tests.support.cache import building
from tests.support.making import SITE, contents, distribution, tarball, write_files
from tests.support.running import outcome


def install(prefix, name, files):
    rows = [
        {"_path": path, "sha256": hashlib.sha256(contents(source)).hexdigest()}
        for path, source in files.items()
    ]
    record = {"name": name, "version": "1.0", "files": list(files), "paths_data": {"paths": rows}}
    return write_files(prefix, files | {f"conda-meta/{name}-1.0-0.json": json.dumps(record)})


def module(make, code):
    return {"k/_k.so": make.module("_k", make.cuda(code, "kernel0"), cudart="static")}


def in_site(files):
    return {f"{SITE}/{path}": source for path, source in files.items()}


def test_a_real_toolchain_with_its_stubs_and_sysroot_is_healthy(toolchain):
    assert outcome(cudafit.check(toolchain.prefix, gpu="a100", driver="575")) == "fits"


def test_a_leftover_library_does_not_fail_an_environment(make, tmp_path):
    install(tmp_path, "old", {"lib/libold.so": make.library("sm_61", name="libold.so")})
    assert outcome(cudafit.check(tmp_path, gpu="a100")) == "fails no-kernel-image"
    install(tmp_path, "k", in_site(distribution("k", "1.0", module(make, "sm_80"))))
    assert outcome(cudafit.check(tmp_path, gpu="a100")) == "fits"


def test_pip_over_conda(make, tmp_path):
    install(tmp_path, "k", in_site(module(make, "sm_61")))
    write_files(tmp_path, in_site(distribution("other", "1.0", module(make, "sm_80"))))
    report = cudafit.check(tmp_path, gpu="a100")
    assert [f.summary for f in report.findings if f.cause == "clobbered-files"] == [
        "other 1.0 overwrites 1 binary of k 1.0"
    ]


def test_packages_alone(make, tmp_path):
    info = {"info/index.json": '{"name": "k", "version": "1.0"}'}
    payload = {"lib/libk.so": make.library("sm_80", cudart="shared")}
    (tmp_path / "k.tar.bz2").write_bytes(tarball(info | payload, "bz2"))
    with zipfile.ZipFile(tmp_path / "k.conda", "w") as archive:
        archive.writestr("info-k.tar.zst", tarball(info, "zst"))
        archive.writestr("pkg-k.tar.zst", tarball(payload, "zst"))
    for name in ("k.conda", "k.tar.bz2"):
        report = cudafit.check(tmp_path / name, gpu=["a100", "t4"])
        assert [result.verdict for result in report.results] == ["fits", "fails"]
        assert "needs CUDA 12 from the system" in report.results[0].requirements


@pytest.mark.large
def test_real_cupy_and_llama_cpp_are_healthy(monkeypatch):
    import rattler

    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "12.9")
    specs = ["python 3.11.*", "cupy 13.4.1.*", "llama.cpp 7880.* cuda12*", "cuda-version 12.9.*"]
    with building("conda-cupy-llama") as (prefix, complete):
        if not complete:
            virtual = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
            records = asyncio.run(rattler.solve(["conda-forge"], specs, virtual_packages=virtual))
            asyncio.run(rattler.install(records, prefix, show_progress=False))
    assert outcome(cudafit.check(prefix, gpu="l40s", driver="575")) == "fits"
    assert outcome(cudafit.check(prefix, gpu="a10", driver="470")) == "fails driver-too-old"
