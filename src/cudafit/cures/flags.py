"""Machines as the flags of the `cudafit` commands that cures call."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from cudafit.host.gpu_names import recognise
from cudafit.model.target import Gpu, Target
from cudafit.model.versions import parse_version
from cudafit.rules.machine.host import judge_gpu


def target_flags(targets: Sequence[Target], *, glibc: bool = True) -> list[str]:
    """Returns the flags that describe these machines, with the oldest driver and glibc of any."""
    gpus = dict.fromkeys(_gpu_flag(gpu) for target in targets for gpu in target.gpus)
    flags = [word for gpu in gpus for word in ("--gpu", gpu)]
    for flag, values in (
        ("--driver", [workable(target).driver for target in targets]),
        ("--glibc", [target.glibc for target in targets if glibc]),
    ):
        if oldest := min(filter(None, values), key=parse_version, default=None):
            flags += [flag, oldest]
    if targets[0].os == "windows":
        flags += ["--os", "windows"]
    elif os.name == "nt":
        flags += ["--os", "linux"]
    if targets[0].arch != "x86_64":
        flags += ["--arch", targets[0].arch]
    return flags


def driver_refuses(gpu: Gpu, target: Target) -> bool:
    """Whether the target's driver cannot drive this GPU, whatever the software."""
    return any(fault.severity == "error" for fault in judge_gpu(gpu, target))


def workable(target: Target) -> Target:
    """Returns the target, without its driver if that cannot drive one of its GPUs.

    Such a driver has to go anyway, and so sets no limit.
    """
    is_refused = any(driver_refuses(gpu, target) for gpu in target.gpus)
    return replace(target, driver=None, cuda=None) if is_refused else target


def _gpu_flag(gpu: Gpu) -> str:
    """Returns the value of --gpu: the card's name if the tables know it, or else its `sm_` form."""
    is_probed = gpu.index is not None or gpu.pci_address is not None
    model = None if is_probed else recognise(gpu.name)
    is_named = model is not None and model.capability == gpu.capability
    return gpu.compute.sm if gpu.compute and not is_named else gpu.name
