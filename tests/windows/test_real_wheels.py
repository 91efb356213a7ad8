import struct
import subprocess
import zipfile

import pefile
import pytest

import cudafit
from cudafit.files.disk import mapped
from cudafit.formats.binary import read_binary
from tests.support.cuobjdump import listed_by_cudafit, listed_by_cuobjdump
from tests.support.mingw import SITE
from tests.support.running import outcome
from tests.support.windows_wheels import installed_stack, windows_wheel

pytestmark = pytest.mark.large


def as_elf(path, folder):
    """cuobjdump for Linux opens no DLL, so pefile's section is handed to it in an ELF file."""
    sections = pefile.PE(path, fast_load=True).sections
    data = next(section for section in sections if section.Name == b".nv_fatb").get_data()
    with open(folder / "code", "wb") as code:
        at = 0
        while (at := data.find(b"\x50\xed\x55\xba", at)) >= 0:
            at += code.write(data[at : at + 16 + struct.unpack_from("<Q", data, at + 8)[0]])
    command = ["objcopy", "-I", "binary", "-O", "elf64-x86-64", "code", "code.o"]
    subprocess.run([*command, "--rename-section", ".data=.nv_fatbin"], cwd=folder, check=True)
    return folder / "code.o"


def assert_read_as_by_cuobjdump(path, toolchain, folder):
    with mapped(path) as buffer:
        ours = listed_by_cudafit(read_binary(path.name, buffer))
    assert ours
    assert ours == listed_by_cuobjdump(toolchain, as_elf(path, folder))


@pytest.mark.parametrize(
    "name",
    [
        "onnxruntime/capi/onnxruntime_providers_cuda.dll",
        "cupy/cuda/cub.cp312-win_amd64.pyd",
        "ctranslate2/ctranslate2.dll",
        "xgboost/lib/xgboost.dll",
        "nvidia/cublas/bin/cublas64_12.dll",
        "nvidia/cudnn/bin/cudnn_ops64_9.dll",
    ],
)
def test_gpu_code_is_what_cuobjdump_lists(name, toolchain, tmp_path):
    assert_read_as_by_cuobjdump(installed_stack() / SITE / name, toolchain, tmp_path)


def test_the_onnxruntime_that_has_only_ptx_for_hopper(toolchain, tmp_path):
    with zipfile.ZipFile(windows_wheel("onnxruntime-gpu==1.23.0")) as archive:
        name = "onnxruntime/capi/onnxruntime_providers_cuda.dll"
        archive.extract(name, tmp_path)
    assert_read_as_by_cuobjdump(tmp_path / name, toolchain, tmp_path)


@pytest.mark.parametrize(
    ("pin", "gpu", "driver", "expected"),
    [
        ("onnxruntime-gpu==1.23.0", "RTX 5090", "576.02", "fails no-kernel-image"),
        ("onnxruntime-gpu==1.22.0", "RTX 5090", "576.02", "caveats jit-only"),
        ("cupy-cuda12x==14.3.0", "RTX 4090", "576.02", "fits"),
        ("ctranslate2==4.9.5", "RTX 4090", "560.94", "fits"),
        ("xgboost==3.5.0", "RTX 4090", "560.94", "fails driver-too-old"),
        ("torch==2.16.0", "RTX 4090", "576.02", "caveats cpu-only-build"),
    ],
)
def test_verdicts(pin, gpu, driver, expected):
    assert outcome(cudafit.check(windows_wheel(pin), gpu=gpu, driver=driver)) == expected
