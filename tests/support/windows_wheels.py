"""Real wheels for Windows, unpacked as one environment: 3 GB."""

import zipfile

from tests.support.cache import building
from tests.support.mingw import SITE, venv
from tests.support.wheels import real_wheel

STACK = (
    "onnxruntime-gpu==1.22.0",
    "cupy-cuda12x==14.3.0",
    "ctranslate2==4.9.5",
    "xgboost==3.5.0",
    "torch==2.16.0",
    "nvidia-cuda-runtime-cu12==12.9.79",
    "nvidia-cuda-nvrtc-cu12==12.9.86",
    "nvidia-cublas-cu12==12.9.2.10",
    "nvidia-cudnn-cu12==9.29.0.40",
    "nvidia-cufft-cu12==11.4.1.4",
)


def windows_wheel(pin):
    return real_wheel(f"{pin}@win_amd64")


def installed_stack():
    with building("windows-stack") as (folder, complete):
        for pin in () if complete else STACK:
            with zipfile.ZipFile(windows_wheel(pin)) as archive:
                archive.extractall(venv(folder) / SITE)
    return folder
