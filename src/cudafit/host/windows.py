"""Examines a Windows machine, through the two DLLs of NVIDIA's driver."""

import platform
import re
from collections.abc import Mapping
from pathlib import Path

from cudafit.host import inventory
from cudafit.host.asking import ask
from cudafit.host.system import DRIVER_VERSION, MachineFiles
from cudafit.host.target_file import THIS_MACHINE
from cudafit.host.values import label
from cudafit.model.target import DriverState, Probe, Target, jit_of
from cudafit.model.text import printable

_MASK = "CUDA_VISIBLE_DEVICES"
_HIDES_ALL = (100, 101)


def probe_windows(environ: Mapping[str, str], seconds: float) -> Target:
    """Returns this Windows machine as a target, waiting `seconds` for each answer of the driver."""
    answers = ask(["cuda", "nvml"], environ, seconds)
    nvml, masked = answers["nvml"], answers["cuda"]
    cuda = masked
    if _MASK in environ and masked.status in _HIDES_ALL:
        cuda = ask(["cuda"], {k: v for k, v in environ.items() if k != _MASK}, seconds)["cuda"]
    gpus = inventory.driver_gpus(nvml, cuda)
    gpus = inventory.with_visibility(gpus, masked, MachineFiles(Path("/"), environ))
    state = DriverState(
        libcuda=cuda.path and printable(cuda.path),
        load_error=cuda.load_error and printable(cuda.load_error),
        cuda_status=cuda.status,
        nvml_status=nvml.status,
        interrupted=cuda.interrupted or nvml.interrupted,
    )
    probe = Probe(
        state=state,
        system="Windows",
        hostname=printable(platform.node()),
        cuda_visible_devices=printable(environ[_MASK]) if _MASK in environ else None,
    )
    return Target(
        name=label(gpus) or THIS_MACHINE,
        gpus=tuple(gpus),
        driver=nvml.driver if re.fullmatch(DRIVER_VERSION, nvml.driver or "") else None,
        cuda=f"{cuda.cuda // 1000}.{cuda.cuda % 1000 // 10}" if cuda.cuda and gpus else None,
        arch="aarch64" if environ.get("PROCESSOR_ARCHITECTURE") == "ARM64" else "x86_64",
        os="windows",
        jit=jit_of(environ),
        probe=probe,
    )
