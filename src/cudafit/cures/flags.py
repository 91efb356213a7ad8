"""Machines as the flags of the `cudafit` commands that cures call."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from cudafit.host.gpu_names import recognise
from cudafit.model.target import Gpu, Target
from cudafit.model.versions import parse_version
from cudafit.rules.machine.host import judge_gpu


def target_flags(targets: Sequence[Target], *, glibc: bool = True) -> list[str]:
    """With the oldest driver and glibc among them."""
    gpus = dict.fromkeys(_gpu_flag(gpu) for target in targets for gpu in target.gpus)
    flags = [word for gpu in gpus for word in ("--gpu", gpu)]
    for flag, values in (
        ("--driver", [workable(target).driver for target in targets]),
        ("--glibc", [target.glibc for target in targets if glibc]),
    ):
        if oldest := min(filter(None, values), key=parse_version, default=None):
            flags += [flag, oldest]
    if (is_windows := targets[0].os == "windows") or os.name == "nt":
        flags += ["--os", "windows" if is_windows else "linux"]
    return flags + (["--arch", targets[0].arch] if targets[0].arch != "x86_64" else [])


def driver_refuses(gpu: Gpu, target: Target) -> bool:
    return any(fault.severity == "error" for fault in judge_gpu(gpu, target))


def workable(target: Target) -> Target:
    """A driver that does not know the GPU has to go anyway, and so sets no limit."""
    is_refused = any(driver_refuses(gpu, target) for gpu in target.gpus)
    return replace(target, driver=None, cuda=None) if is_refused else target


def _gpu_flag(gpu: Gpu) -> str:
    """A card's name need not be in the tables, but its capability says all that counts."""
    is_probed = gpu.index is not None or gpu.pci_address is not None
    model = None if is_probed else recognise(gpu.name)
    is_named = model is not None and model.capability == gpu.capability
    return gpu.compute.sm if gpu.compute and not is_named else gpu.name
