"""One small kernel, compiled for a grid of targets.

`python -m tests.support.kernel_grid FOLDER` writes them, for a GPU machine that has no network:
there, run `CUDAFIT_TEST_KERNELS=FOLDER pytest -m gpu`.
"""

import sys
from pathlib import Path

from tests.support.making import gencode
from tests.support.toolchain import install_toolchain

MACHINE_CODE = "50 52 60 61 70 75 80 86 87 89 90 90a 100 100a 100f 101 103 120 120a 120f 121"
PTX = "50 70 80 90 90a 100 100f 120"
GRID = [
    *(f"sm_{arch}" for arch in MACHINE_CODE.split()),
    *(f"compute_{arch}" for arch in PTX.split()),
    "sm_70 compute_70",
    "sm_60 sm_70 sm_80 sm_90 sm_100 sm_120",
    "lto_70",
]
ZSTD = "zstd sm_60 sm_70 sm_80 sm_90 sm_100 sm_120"


def file_name(codes):
    return codes.replace(" ", "+") + ".fatbin"


def compile_grid(toolchain, folder, grid=(*GRID, ZSTD)):
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "answer.cu"
    source.write_text('extern "C" __global__ void answer(int* out) { *out = 42; }\n')
    for codes in grid:
        flags = ["--compress-mode=size", "-Xfatbin=-compress-all"] if "zstd" in codes else []
        flags += gencode(codes.removeprefix("zstd"))
        toolchain.nvcc("-fatbin", *flags, source, "-o", folder / file_name(codes))
    return folder


if __name__ == "__main__":
    compile_grid(install_toolchain(), Path(sys.argv[1]))
