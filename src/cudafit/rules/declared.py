"""A project that is judged by its files: what they leave open, and the line behind each fault."""

from collections.abc import Iterator

from msgspec.structs import replace

from cudafit.facts.causes import has_trait
from cudafit.facts.libraries import whole_library_of
from cudafit.model.artifact import Artifact, Package
from cudafit.model.faults import Fault, NeedsLibrary, NeedsWorkingImport, Premise, as_undecided
from cudafit.model.findings import Severity
from cudafit.model.project import Gap, Line, Project, Service
from cudafit.model.remedies import Remedy
from cudafit.model.target import Target
from cudafit.model.text import listing
from cudafit.rules.case import Judgement
from cudafit.rules.gpu.use import package_uses_cuda
from cudafit.rules.labels import judge_label

_ASKING = {
    "compose": "Add `gpus: all` to the service",
    "kubernetes": "Add `nvidia.com/gpu: 1` to the container's `resources.limits`",
}


def as_declared(
    judgement: Judgement, artifact: Artifact, project: Project, target: Target
) -> Judgement:
    """Returns the judgement adjusted for a project that was only read, not installed.

    Each fault gets the line behind it, and is put in doubt where an unread line may change it. Each
    unread line becomes a fault too.
    """
    pinned = _brought_by(artifact, set(project.pinned))
    on_gpu = {package.name for package in artifact.packages if package_uses_cuda(package)}
    faults, premises = [], list(judgement.premises)
    for fault in judgement.faults:
        if sonames := _from_the_distribution(fault, project):
            premises.append(Premise(f"needs {listing(sonames)} from the packages that it installs"))
            continue
        if gap := next((gap for gap in project.gaps if _may_change(gap, fault, pinned)), None):
            is_likely_there = gap.uncertainty != "libraries" or gap.pin
            if (fault.cause, fault.severity) == ("missing-library", "warning") and is_likely_there:
                continue
            fault = as_undecided(fault, f"what was not read at {gap.line} may change this")
        faults.append(replace(fault, origin=origin_of(fault.package, artifact, project)))
    for gap in project.gaps:
        is_settled = (
            gap.uncertainty == "base" and on_gpu and (gap.is_bare or on_gpu <= pinned.keys())
        )
        severity: Severity = "note" if gap.uncertainty == "nothing" or is_settled else "undecided"
        fault = Fault(cause="not-read", severity=severity, summary=gap.summary, origin=gap.line)
        lacking = [premise.text for premise in premises if premise.from_system]
        if (
            lacking
            and gap.is_bare
            and gap.uncertainty == "nothing"
            and not project.adds_system_packages
        ):
            why = f"Docker's own images hold no CUDA, and the software {lacking[0]}"
            fault = replace(fault, severity="undecided", evidence=(why,))
        faults.append(fault)
        if gap.pin:
            faults += (replace(f, origin=gap.line) for f in judge_label(*gap.pin, artifact, target))
    if project.service and judgement.needs_gpu:
        faults += _without_gpu(project.service)
    premises += map(Premise, project.remarks)
    return judgement._replace(faults=faults, premises=tuple(premises))


def origin_of(name: str | None, artifact: Artifact, project: Project) -> Line:
    """Returns the line that names the package, or else the one whose package depends on it."""
    package = artifact.package_named(name)
    asked = {p.name: line for p in artifact.packages if (line := _line_of(p, project))}
    if package and package.name not in asked:
        root = _brought_by(artifact, set(asked)).get(package.name)
        # conda's metapackages, such as pytorch-gpu, hold no files.
        stem = (package.conda or package).name.partition("-")[0].removeprefix("lib")
        alike = (line for other, line in project.lines.items() if stem and stem in other)
        return asked[root] if root else next(alike, project.start)
    return asked.get(name or "", project.start)


def _line_of(package: Package, project: Project) -> Line | None:
    return project.lines.get(package.name) or project.lines.get((package.conda or package).name)


def _brought_by(artifact: Artifact, roots: set[str]) -> dict[str, str]:
    """Returns the nearest root for each package that the roots lead to."""
    requires = {package.name: package.requires for package in artifact.packages}
    found = {name: name for name in requires if name in roots}
    pending = list(found)
    for name in pending:
        for other in requires[name]:
            if other in requires and other not in found:
                found[other] = found[name]
                pending.append(other)
    return found


def _from_the_distribution(fault: Fault, project: Project) -> tuple[str, ...]:
    """Returns a fault's missing libraries if the project's system packages may bring them.

    `apt-get install` may well have brought libGL, for one.
    """
    is_missing = fault.cause == "missing-library" and project.adds_system_packages
    if not (is_missing and isinstance(fault.need, NeedsLibrary)):
        return ()
    sonames = fault.need.sonames
    return () if any(map(whole_library_of, sonames)) else sonames


def _may_change(gap: Gap, fault: Fault, pinned: dict[str, str]) -> bool:
    """Whether what was not read at the gap may change this fault."""
    if isinstance(fault.need, NeedsWorkingImport) and fault.need.failure.kind == "module":
        return gap.uncertainty != "nothing"
    if gap.uncertainty in ("nothing", "open") or has_trait(fault.cause, "of-the-machine"):
        return False
    may_hold_it = gap.uncertainty in ("unpinned", "base") and not gap.is_bare
    return (
        gap.uncertainty == "everything"
        or isinstance(fault.need, NeedsLibrary)
        or (may_hold_it and fault.package not in pinned)
    )


def _without_gpu(service: Service) -> Iterator[Fault]:
    """Yields a fault if the service asks for no GPU."""
    if not service.asks_for_gpu:
        yield Fault(
            cause="driver-not-visible",
            # Containers often share one image, of which only some are meant to have the GPU.
            severity="warning" if service.another_asks else "error",
            summary="its image holds GPU software, and it asks for no GPU, so it gets no driver",
            evidence=("only a machine whose default runtime is NVIDIA's gives it one unasked",),
            remedies=(Remedy(_ASKING[service.kind]),),
            origin=service.line,
        )
