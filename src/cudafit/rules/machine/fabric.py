"""fabric-manager: an NVSwitch machine without a running Fabric Manager of the driver's version."""

from cudafit.model.faults import (
    Fault,
)
from cudafit.model.remedies import (
    Run,
    on_host,
)
from cudafit.model.target import DriverState, Fabric, Probe, Target

_SYSTEM_NOT_READY = 802


def judge_fabric(target: Target, probe: Probe, state: DriverState) -> Fault | None:
    """Returns a fault if the GPUs wait for Fabric Manager, or it is of another version."""
    fabric = probe.fabric
    flaw = _flaw(fabric, probe.kernel_module) if fabric else None
    remedies = [
        on_host(
            ("On the container's host, start" if probe.container else "Start")
            + " Fabric Manager; its version must be exactly the driver's",
            Run("sudo systemctl enable --now nvidia-fabricmanager"),
        )
    ]
    is_other = fabric is not None and _is_other_version(fabric, probe.kernel_module)
    if fabric and (is_other or not fabric.installed):
        wanted = probe.kernel_module or "the driver"
        summary = f"Install the nvidia-fabricmanager package of exactly the version of {wanted}"
        remedies.insert(0, on_host(summary))
    if state.cuda_status == _SYSTEM_NOT_READY:
        return Fault(
            cause="fabric-manager",
            severity="error",
            summary="the GPUs wait for their NVSwitch fabric, which Fabric Manager sets up",
            evidence=tuple(filter(None, [flaw, f"cuInit returns error {_SYSTEM_NOT_READY}"])),
            wont_help="Reinstalling CUDA or the framework will not help.",
            remedies=tuple(remedies),
        )
    # A service that is not seen may run in a driver container, or in another virtual machine.
    if state.cuda_status == 0 and is_other and flaw:
        return Fault(
            cause="fabric-manager",
            severity="warning",
            summary="CUDA starts now, but may not once Fabric Manager restarts",
            evidence=(flaw,),
            remedies=tuple(remedies[:1]),
        )
    return None


def _is_other_version(fabric: Fabric, driver: str | None) -> bool:
    """Whether Fabric Manager is of another version than the driver."""
    return bool(fabric.version and driver and fabric.version != driver)


def _flaw(fabric: Fabric, driver: str | None) -> str | None:
    """Returns what is wrong with Fabric Manager, in words, or None."""
    if _is_other_version(fabric, driver):
        return f"Fabric Manager {fabric.version} is installed, and the driver is {driver}"
    if fabric.running:
        return None
    return f"Fabric Manager is not {'running' if fabric.installed else 'installed'}"
