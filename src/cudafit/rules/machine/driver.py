"""A driver that is there in part, or not at all. One fault is reported: the first in the chain."""

from pathlib import PurePosixPath

from cudafit.facts.drivers import has_dropped, is_jetson
from cudafit.model.faults import (
    Fault,
)
from cudafit.model.remedies import (
    Remedy,
    Run,
    SetVariable,
    in_shell,
    on_host,
)
from cudafit.model.target import DriverState, Probe, Target
from cudafit.model.versions import parse_version
from cudafit.rules.machine.absent import (
    judge_absence,
    judge_windows_driver,
    prefer_library,
    with_driver_remedy,
)
from cudafit.rules.machine.engines import START_WITH_CUDAFIT
from cudafit.rules.machine.fabric import judge_fabric
from cudafit.rules.machine.visibility import is_withheld

_STUB_LIBRARY = 34
_DRIVER_MISMATCH = 803
_COMPAT_NOT_SUPPORTED = 804
_NVML_MISMATCH = 18


def judge_driver(target: Target, probe: Probe) -> list[Fault]:
    """Returns the faults of the driver as it was probed: the first in the chain, if CUDA fails."""
    state = probe.state
    if state is None or is_withheld(probe):
        return []
    if probe.system == "Windows":
        return [] if state.cuda_status == 0 else list(judge_windows_driver(target, probe, state))
    if state.cuda_status == 0:
        stale = _stale_nvml(probe) if state.nvml_status == _NVML_MISMATCH else None
        return list(filter(None, [stale, judge_fabric(target, probe, state)]))
    for rule in (_stub, _bad_compat, _mismatch, judge_fabric, judge_absence):
        if fault := rule(target, probe, state):
            return [fault]
    return []


def _stub(target: Target, probe: Probe, state: DriverState) -> Fault | None:
    """Returns a fault if the libcuda that loads is the toolkit's stub."""
    if state.cuda_status != _STUB_LIBRARY:
        return None
    fault = Fault(
        cause="stub-library",
        severity="error",
        summary="the libcuda.so.1 that loads is the toolkit's stub, which is only for linking",
        evidence=(f"{state.libcuda} answers cuInit with error {_STUB_LIBRARY}",),
        wont_help="A newer driver will not help while the stub is found first.",
        remedies=(_get_past(state, "the stub"),),
    )
    return fault if state.other_libcuda else with_driver_remedy(fault, target, probe)


def _bad_compat(target: Target, probe: Probe, state: DriverState) -> Fault | None:
    """Returns a fault if a forward-compatibility libcuda loads and does not work here."""
    if not state.compat:
        return None
    reason = _why_compat_fails(target, probe, state)
    if reason is None and state.cuda_status not in (_DRIVER_MISMATCH, _COMPAT_NOT_SUPPORTED):
        return None
    return Fault(
        cause="forward-compat-unsupported",
        severity="error" if state.cuda_status is not None else "undecided",
        summary=f"a forward-compatibility libcuda is loaded, {reason or 'and is refused'}",
        evidence=_versions(probe, state),
        wont_help="Reinstalling the framework will not help: this copy hides the driver's own.",
        remedies=(_get_past(state, "the compat library"),),
    )


def _why_compat_fails(target: Target, probe: Probe, state: DriverState) -> str | None:
    """Returns the end of a sentence that says why a compat libcuda cannot work, or None."""
    if not probe.kernel_module:
        return None
    kernel = parse_version(probe.kernel_module)
    library = parse_version(state.libcuda_version) if state.libcuda_version else None
    if library == kernel:
        return None
    if library and library < kernel:
        return "and it is older than the driver"
    for gpu in target.gpus:
        if gpu.kind == "consumer" or state.cuda_status == _COMPAT_NOT_SUPPORTED:
            return f"but that works on data-centre GPUs only, not on {gpu.name}"
        if library and has_dropped(library, gpu):
            return f"but it has dropped {gpu.name}"
    if state.compat_branches and kernel[0] not in state.compat_branches:
        return f"but it does not work on driver branch {kernel[0]}"
    return None


def _mismatch(target: Target, probe: Probe, state: DriverState) -> Fault | None:
    """Returns a fault if the driver's libraries and kernel module are of different versions."""
    library, kernel = state.libcuda_version, probe.kernel_module
    differ = library and kernel and parse_version(library) != parse_version(kernel)
    refused = state.cuda_status in (_DRIVER_MISMATCH, _COMPAT_NOT_SUPPORTED)
    apart = (differ and not state.compat) or state.nvml_status == _NVML_MISMATCH
    if not refused and not (apart and state.cuda_status):
        return None
    if state.other_libcuda:
        remedies = [prefer_library(state.other_libcuda)]
    elif probe.container:
        remedies = [
            in_shell(
                "Remove the driver's libraries from the image, and let the runtime mount "
                "the host's; if the host's own nvidia-smi fails too, reboot the host",
                Run('docker run --gpus all "$IMAGE"'),
            ),
            START_WITH_CUDAFIT,
        ]
    elif state.nvml_status == 0 or any(map(is_jetson, target.gpus)):
        remedies = [_get_past(state, "the leftover library")]
    else:
        remedies = [_RELOAD, _REBOOT]
    fault = Fault(
        cause="driver-mismatch",
        severity="error",
        summary="the driver's libraries and its kernel module are of different versions",
        evidence=_versions(probe, state),
        wont_help="Reinstalling CUDA or the framework will not help: both parts are the driver's.",
        remedies=tuple(remedies),
    )
    return (
        fault
        if state.other_libcuda or probe.container
        else with_driver_remedy(fault, target, probe)
    )


_RELOAD = on_host(
    "After an upgrade, stop what uses the GPU and load the new kernel module",
    Run("sudo modprobe -r nvidia_uvm nvidia_drm nvidia_modeset nvidia && sudo nvidia-smi"),
)
_REBOOT = on_host("Or reboot", Run("sudo reboot"), needs_reboot=True)


def _stale_nvml(probe: Probe) -> Fault:
    """Returns the warning that only libnvidia-ml does not match the kernel module."""
    return Fault(
        cause="driver-mismatch",
        severity="warning",
        summary="CUDA starts, but libnvidia-ml does not match the kernel module, "
        "so nvidia-smi and NCCL fail",
        evidence=(f"nvmlInit returns error {_NVML_MISMATCH}",),
        remedies=(_RELOAD, _REBOOT) if not probe.container else (),
    )


def _versions(probe: Probe, state: DriverState) -> tuple[str, ...]:
    """Returns lines of evidence with the versions of the kernel module and libcuda."""
    branches = ", ".join(map(str, state.compat_branches))
    lines = (
        probe.kernel_module and f"kernel module: {probe.kernel_module}",
        state.libcuda and f"libcuda: {state.libcuda_version or 'unknown version'}, {state.libcuda}",
        branches and f"it accepts driver branches {branches}",
        state.cuda_status and f"cuInit returns error {state.cuda_status}",
    )
    return tuple(line for line in lines if line)


def _get_past(state: DriverState, what: str) -> Remedy:
    """Returns the remedy that makes the loader pass over a wrong libcuda, called `what`."""
    if state.other_libcuda:
        return prefer_library(state.other_libcuda)
    folder = str(PurePosixPath(state.libcuda or ".").parent)
    return in_shell(
        f"Take the folder of {what} off the search path (look in /etc/ld.so.conf.d too)",
        SetVariable("LD_LIBRARY_PATH", folder, "drop"),
    )
