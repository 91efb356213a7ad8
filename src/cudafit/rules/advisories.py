"""known-issue: a release that an advisory says is broken here."""

from collections.abc import Iterator

from msgspec.structs import replace

from cudafit.facts.advisories import Circumstances, advisories, advisories_of, applies
from cudafit.facts.project import is_nvidia_library
from cudafit.facts.project_records import Advisory
from cudafit.model.artifact import Artifact, Package
from cudafit.model.faults import Fault, NeedsRequirement
from cudafit.model.findings import Severity
from cudafit.model.remedies import Remedy, SetVariable, in_environment, on_host
from cudafit.model.target import Gpu, Target
from cudafit.model.text import listing
from cudafit.model.versions import dotted
from cudafit.rules.gpu.use import package_uses_cuda


def judge_advisories(artifact: Artifact, target: Target, gpu: Gpu | None) -> Iterator[Fault]:
    """Yields a fault for each advisory that applies to a package here, unless worked around."""
    where = Circumstances(
        {package.name: package.version for package in artifact.packages},
        lists_all=True,
        gpu=gpu,
        driver=target.driver,
        python=dotted(artifact.python_version),
        os=artifact.os,
        arch=target.arch,
    )
    for package in artifact.packages:
        if package.kind != "python":
            continue
        for key, row in advisories_of(package.name, package.version).items():
            is_avoided = row.variables and row.variables.items() <= artifact.variables.items()
            if applies(row, package.name, where) and not is_avoided:
                fault = advisory_fault(key, package.label, _severity(artifact, package, row))
                has_gpu_condition = row.gpus != "-" or row.gpu_names
                yield replace(fault, package=package.name, gpu=gpu if has_gpu_condition else None)


def advisory_fault(key: str, label: str, severity: Severity) -> Fault:
    """Returns the fault that the advisory of this id describes, for the release with this label."""
    row = advisories()[key]
    beside = f" beside {listing(row.beside)}" if row.beside else ""
    remedies: list[Remedy] = []
    if row.variables:
        settings = (SetVariable(name, value) for name, value in row.variables.items())
        remedies.append(in_environment("Work around it", *settings))
    if row.driver_cure:
        remedies.append(on_host(f"Install driver {row.driver_cure} or newer", needs_reboot=True))
    evidence = [f"this affects only {row.feature}"] if row.feature else []
    return Fault(
        cause="known-issue",
        severity=severity,
        summary=f"{label}{beside} {row.symptom}",
        evidence=(*evidence, f"reported at {row.source}"),
        need=NeedsRequirement(row.cures, row.names) if row.cures else None,
        remedies=tuple(remedies),
        advisory=key,
    )


def _severity(artifact: Artifact, package: Package, row: Advisory) -> Severity:
    """Returns how much an advisory matters: less for one feature, or a package that is not used."""
    users = [other for other in artifact.packages if package.name in other.requires]
    if is_nvidia_library(package.name) and package.files:
        files = (file for other in artifact.packages for file in other.files)
        is_loaded = any(f.owner == package.name and f.role != "unreached" for f in files)
        if not (is_loaded or users):
            return "note"
    elif row.feature and (package.serves or (users and not package_uses_cuda(package))):
        # One feature of what is only here for another package is hardly ever used.
        return "warning" if package.framework else "note"
    return "warning" if row.feature or package.serves else "error"
