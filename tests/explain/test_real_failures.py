"""Failures made by the real programs, explained through `--run`."""

import ctypes
import os
import shutil
import subprocess

import pytest

from tests.support.explaining import cli, findings_in
from tests.support.toolchain import TRIPLE, conda_prefix

COUNTS_DEVICES = r"""
#include <cstdio>
int main() {
    int count;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status) fprintf(stderr, "cannot start: %s\n", cudaGetErrorString(status));
    return status != cudaSuccess;
}
"""
# Leaves every library but the driver's to the loader, as a container without a driver does.
HIDES_THE_DRIVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
void *dlopen(const char *name, int flags) {
    void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    return name && strstr(name, "libcuda.so") ? 0 : real(name, flags);
}
"""


def run(*command, flags=(), **variables):
    settings = (f"{name}={value}" for name, value in variables.items())
    done = cli("--json", *flags, "--run", "--", "env", *settings, *command)
    assert done.returncode != 0, done.stderr
    return findings_in(done)


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "count.cu"
    path.write_text(COUNTS_DEVICES)
    return path


@pytest.fixture(scope="module")
def program(toolchain, source):
    toolchain.nvcc(source, "-o", source.with_suffix(""))
    return source.with_suffix("")


def nvcc(toolchain, *args):
    return run(toolchain.prefix / "bin/nvcc", "-c", "-o", os.devnull, *args)


def test_cudart_without_a_driver(toolchain, program, tmp_path):
    variables = {}
    if has_driver():
        variables["LD_PRELOAD"] = tmp_path / "hide.so"
        flags = ("-shared", "-fPIC", "-xc", "-", "-ldl", "-o", tmp_path / "hide.so")
        toolchain.gcc(*flags, input=HIDES_THE_DRIVER)
    doubt = run(program, **variables)
    assert {finding["cause"] for finding in doubt} == {"driver-too-old", "driver-not-visible"}
    flags = ("--gpu", "T4", "--driver", "580") if variables else ("--check",)
    (settled,) = run(program, flags=flags, **variables)
    assert (settled["cause"], settled["severity"]) == ("driver-not-visible", "error")


def test_the_stub_in_place_of_the_driver(toolchain, program, tmp_path):
    shutil.copy(toolchain.cuda_lib / "stubs/libcuda.so", tmp_path / "libcuda.so.1")
    (finding,) = run(program, LD_LIBRARY_PATH=tmp_path)
    assert finding["cause"] == "stub-library"


def test_the_fix_for_the_stub_takes_only_its_folder_off_the_path():
    (finding,) = findings_in(cli("--json", log="CUDA_ERROR_STUB_LIBRARY"))
    script = finding["fixes"][0]["command"] + '; echo "$LD_LIBRARY_PATH"'
    env = {**os.environ, "LD_LIBRARY_PATH": "/a b:/cuda/lib64/stubs:/c"}
    assert subprocess.check_output(["sh", "-c", script], env=env) == b"/a b:/c\n"


def test_a_missing_soname(toolchain, tmp_path):
    # A release that no machine has, so that the test does not depend on what is installed.
    library, program = tmp_path / "libcublas.so.99", tmp_path / "program"
    toolchain.gcc("-shared", "-xc", os.devnull, f"-Wl,-soname,{library.name}", "-o", library)
    flags = ("-Wl,--no-as-needed", library, "-xc", "-", "-o", program)
    toolchain.gcc(*flags, input="int main(void) { return 0; }")
    (finding,) = run(program)
    assert finding["cause"] == "missing-library"
    assert library.name in finding["summary"]


def test_an_illegal_instruction_that_prints_nothing(toolchain, tmp_path):
    toolchain.gcc("-xc", "-", "-o", tmp_path / "trap", input='int main(void) { __asm__("ud2"); }')
    done = cli("--json", "--run", "--", tmp_path / "trap", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (132, b"")
    assert findings_in(done)[0]["cause"] == "cpu-instructions"


def test_nvcc_with_a_dropped_architecture(toolchain, source):
    host = toolchain.prefix / f"bin/{TRIPLE}-g++"
    (finding,) = nvcc(toolchain, "-ccbin", host, "-arch=sm_35", source)
    assert finding["cause"] == "unsupported-arch"
    assert "CUDA 7.5 to 11.8 compiles for sm_35." in finding["evidence"]


def test_nvcc_with_too_new_a_gcc(toolchain, source):
    gcc = conda_prefix("gcc-15", ["gxx_impl_linux-64 ==15.2.0", "sysroot_linux-64 2.28.*"])
    (finding,) = nvcc(toolchain, "-ccbin", gcc / f"bin/{TRIPLE}-g++", source)
    assert finding["cause"] == "unsupported-compiler"
    assert "g++-14" in finding["fixes"][0]["command"]


@pytest.mark.large
def test_an_extension_for_another_torch(toolchain, torch_env, tmp_path):
    python = torch_env / "bin/python"
    install = ["install", "-q", "--no-deps", "--target", tmp_path, "torchvision==0.21.0"]
    subprocess.run([python, "-m", "pip", *install], check=True)
    load = f"import torch; torch.ops.load_library({str(tmp_path / 'torchvision/_C.so')!r})"
    # It is also for another CUDA, whose runtime the loader misses before it looks at symbols.
    finding = run(python, "-B", "-c", load, LD_LIBRARY_PATH=toolchain.cuda_lib)[0]
    assert (finding["cause"], finding["severity"]) == ("framework-abi", "error")


@pytest.mark.large
def test_torch_with_the_stub(toolchain, torch_env, tmp_path):
    shutil.copy(toolchain.cuda_lib / "stubs/libcuda.so", tmp_path / "libcuda.so.1")
    code = "import torch; torch.zeros(1).cuda()"
    findings = run(torch_env / "bin/python", "-B", "-c", code, LD_LIBRARY_PATH=tmp_path)
    assert [finding["cause"] for finding in findings] == ["stub-library"]
