"""From what a fault needs to the cures for it."""

from collections.abc import Callable, Iterable
from typing import Any

from cudafit.cures import builds, compilers, drivers, libraries, releases, repairs
from cudafit.cures.namesakes import with_condition
from cudafit.cures.situation import Situation
from cudafit.model import faults
from cudafit.model.artifact import Artifact
from cudafit.model.faults import Fault, NeedsCuda, NeedsDriverFor
from cudafit.model.remedies import Remedy
from cudafit.model.target import Target

_NO_SOFTWARE = Artifact(name="", packages=(), kernel_names=lambda *_: [])
_CHANGES_OF_SOFTWARE: dict[type, Callable[[Situation, Any], Iterable[Remedy]]] = {
    faults.NeedsKernels: builds.for_code,
    faults.NeedsGpuBuild: builds.for_gpu,
    faults.NeedsCuda: builds.for_driver,
    faults.NeedsGlibc: builds.for_glibc,
    faults.NeedsLibrary: libraries.for_library,
    faults.NeedsIntactFiles: repairs.for_intact,
    faults.NeedsMatchingBuild: repairs.for_framework,
    faults.NeedsWorkingImport: releases.for_importable,
    faults.NeedsRequirement: releases.for_requirement,
    faults.NeedsTools: compilers.for_tools,
    faults.NeedsToolkit: compilers.for_toolkit,
    faults.NeedsHostCompiler: compilers.for_host_compiler,
}


def propose(fault: Fault, target: Target, artifact: Artifact | None = None) -> tuple[Remedy, ...]:
    """Returns the remedies of a fault, the least invasive first."""
    if fault.behind:
        return (*fault.remedies, *propose(fault.behind, target, artifact))
    situation = Situation(fault, fault.judged_on or target, artifact or _NO_SOFTWARE)
    software = (
        with_condition(remedy, fault.package, situation.artifact)
        for remedy in other_software(situation)
    )
    return (*fault.remedies, *software, *_other_driver(situation))


def other_software(situation: Situation) -> tuple[Remedy, ...]:
    """Returns the remedies that meet the fault's need by changing software, and not the driver."""
    need = situation.fault.need
    choose = _CHANGES_OF_SOFTWARE.get(type(need))
    return tuple(choose(situation, need)) if choose else ()


def _other_driver(situation: Situation) -> tuple[Remedy, ...]:
    """Returns the remedies that meet the fault's need by changing the driver."""
    need, gpu = situation.fault.need, situation.fault.gpu
    if isinstance(need, NeedsDriverFor):
        return (drivers.install_driver(situation.target, need.gpu, oldest=need.oldest_branch),)
    if isinstance(need, NeedsCuda) and gpu:
        return drivers.driver_remedies(situation.target, gpu, cuda=need.cuda)
    return ()
