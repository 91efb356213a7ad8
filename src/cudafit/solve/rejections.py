"""Says why a release is not taken, and whether older or newer releases may do."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from cudafit.checking import Assessment
from cudafit.facts.behaviours import in_words, refusal
from cudafit.facts.causes import causes, has_trait
from cudafit.facts.cuda import chips, driver_floor, toolkits
from cudafit.index.conda import virtual_packages
from cudafit.index.platform import Platform
from cudafit.model.artifact import Artifact
from cudafit.model.faults import Fault, is_blocking
from cudafit.model.target import Gpu, Target
from cudafit.model.versions import Version, dotted
from cudafit.rules.case import driver_cuda
from cudafit.rules.cuda_versions import driver_starts
from cudafit.rules.judge import judge

Direction = Literal["older", "newer", "elsewhere"]


class Rejection(NamedTuple):
    """Why a release is not taken."""

    cause: str
    reason: str
    way: Direction = "elsewhere"
    """Which releases may be free of it."""
    driver: str | None = None
    """The driver that would cure it."""


def one_gpu_each(targets: Sequence[Target]) -> list[Target]:
    """Returns a target for each kind of GPU in each machine, without its probe.

    To `check`, a machine is usable if any of its GPUs is, but a stack must serve them all. No
    package mends a broken driver, so what was seen of its state is set aside.
    """
    split = []
    for target in targets:
        gpus = [gpu for gpu in target.gpus if gpu.visible] or target.gpus
        kinds = {(gpu.name, gpu.capability): replace(gpu, visible=True) for gpu in gpus}.values()
        for gpu in kinds:
            name = target.name if len(kinds) == 1 else f"{target.name}: {gpu.name}"
            split.append(replace(target, name=name, gpus=(gpu,), probe=None))
    return split


def cuda_rejection(cuda: Version, targets: Sequence[Target]) -> Rejection | None:
    """Returns why nothing that is built on this CUDA runs on the targets, or None."""
    name = f"CUDA {dotted(cuda[:1] if cuda >= (11,) else cuda)}"
    for gpu in (gpu.compute for target in targets for gpu in target.gpus):
        if gpu and cuda in toolkits() and gpu.number < toolkits()[cuda].oldest:
            return Rejection("no-kernel-image", f"{name} no longer supports {gpu.sm}", "older")
    if all(driver_starts(target, cuda) for target in targets):
        return None
    driver = driver_floor(cuda, targets[0].os)
    return Rejection("driver-too-old", f"{name} needs driver {driver} or newer", "older", driver)


def refused(name: str, version: str, targets: Sequence[Target]) -> Rejection | None:
    """Returns why a release refuses a target's GPU, by the tables, which spares fetching it."""
    for gpu in (gpu.compute for target in targets for gpu in target.gpus):
        if gpu and (row := refusal(name, version, gpu)):
            reason = f"it needs compute capability {in_words(row.gpus)}"
            return Rejection("gpu-feature", reason, "older")
    return None


def own_rejection(assessments: Sequence[Assessment]) -> Rejection | None:
    """Returns the gravest fault of a package that was judged apart from its dependencies."""
    faults = [
        rejection_of(fault, seen)
        for seen in assessments
        for fault in seen.faults
        if fault.cause == "cpu-only-build" or (is_blocking(fault) and is_own(fault.cause))
    ]
    # Where code is lacking, that is said first: a newer driver would not be enough.
    order = ("newer", "older", "elsewhere")
    return min(
        faults, key=lambda f: (order.index(f.way), f.cause != "no-kernel-image"), default=None
    )


def is_own(cause: str) -> bool:
    """Whether a cause lies in a package's own files, whatever is installed beside it."""
    return has_trait(cause, "own-fault")


def rejection_of(fault: Fault, seen: Assessment) -> Rejection:
    """Returns a fault as a rejection, with the direction in which to look for a cure."""
    cause, reason = fault.cause, fault.summary
    if cause == "cpu-only-build":
        return Rejection(cause, "it is a build without GPU code")
    if has_trait(cause, "newer-driver-cures") and (driver := seen.judgement.oldest_driver):
        return Rejection(cause, f"it needs driver {driver} or newer", "older", driver)
    if (cure := causes()[cause].cure) or not is_own(cause):
        return Rejection(cause, reason, cure or "elsewhere")
    packages = tuple(p for p in seen.artifact.packages if p.name == fault.package)
    alone = replace(seen.artifact, packages=packages)
    is_dropped = has_trait(cause, "ends-the-gpu") and _serves_a_later_gpu(alone, seen.target)
    return Rejection(cause, reason, "older" if is_dropped else "newer")


def _serves_a_later_gpu(artifact: Artifact, target: Target) -> bool:
    """Whether the artifact has code for some GPU that is newer than the target's."""
    own = target.gpus[0].compute
    for capability, chip in chips().items():
        if own and capability > own and not chip.tegra:
            gpu = Gpu(name=chip.example, capability=str(capability))
            found = judge(artifact, Target(gpus=(gpu,), arch=target.arch, os=target.os)).faults
            if not any(
                has_trait(f.cause, "ends-the-gpu") and is_blocking(f) and not f.follows
                for f in found
            ):
                return True
    return False


def virtual_packages_of(platform: Platform, targets: Sequence[Target]) -> list[Any]:
    """Returns what conda's solver is told of the targets, as one machine."""
    # A V100's driver may report CUDA 13, which has nothing for a V100.
    usable = [cuda for cuda in toolkits() if not cuda_rejection(cuda, targets)]
    reported: list[Version] = [cuda for target in targets if (cuda := driver_cuda(target))]
    cpus = {target.cpu for target in targets}
    cuda = min([*reported, max(usable, default=(0,))])
    shared_cpu = cpus.pop() if len(cpus) == 1 else None
    cpu = shared_cpu or platform.arch
    return virtual_packages(platform.glibc, cuda, cpu, on_windows=platform.is_windows)
