"""What remains after a plan, with only those remedies that the plan has not ruled out."""

from cudafit.checking import report_of
from cudafit.fix.prospect import Outcome
from cudafit.model.faults import Fault, NeedsLibrary, NeedsRequirement, NeedsWorkingImport
from cudafit.model.findings import Finding
from cudafit.model.remedies import Install, Remedy, in_shell
from cudafit.remedies.fix_command import changes_packages, is_mendable
from cudafit.remedies.namesakes import fetches_by_name
from cudafit.remedies.proposals import propose
from cudafit.rules.gpu.use import package_uses_cuda

_NO_PLAN = "No change of this environment's packages is enough"


def findings_of(left: Outcome) -> tuple[Finding, ...]:
    return report_of([left.seen], lambda fault, *_: untried(left, fault)).findings


def untried(left: Outcome, fault: Fault) -> tuple[Remedy, ...]:
    remedies = propose(fault, left.seen.target, left.seen.artifact)
    if not (fault.package and is_mendable(fault)) or fault.ignored or fault.severity == "note":
        return remedies
    if fault.package in left.evaluator.stays or left.evaluator.origins.private_source(
        fault.package
    ):
        remedies = tuple(r for r in remedies if not fetches_by_name(r, fault.package))
    end = left.evaluator.in_the_end
    if end.change.variables[1:] and not {*left.troubles_of(fault)} & end.troubles.keys():
        # One alone would only bring the next fault to light.
        return (in_shell("Set the search path", *end.change.variables),)
    rest = tuple(remedy for remedy in remedies if not _was_tried(remedy, left))
    if (
        isinstance(fault.need, NeedsRequirement | NeedsWorkingImport | NeedsLibrary)
        and not left.evaluator.inventory.kept
    ):
        # No build from source would cure these, and another index may have what this one lacks.
        return rest or (Remedy("cudafit found no cure among the wheels that your index offers"),)
    return rest or (Remedy(_why_not(left, fault.package)),)


def _why_not(left: Outcome, name: str) -> str:
    kept = left.evaluator.inventory.kept
    if name in kept:
        return f"--keep holds {name} as it is"
    others = (p for p in left.seen.artifact.packages if p.name != name and package_uses_cuda(p))
    way = (
        f"give {name} an environment of its own" if any(others) else "it takes a build from source"
    )
    held = ", with what --keep holds" if kept else ""
    return f"{_NO_PLAN}{held}: {way}"


def _was_tried(remedy: Remedy, left: Outcome) -> bool:
    """A build on a site that did not answer was not."""
    installs = [action for action in remedy.actions if isinstance(action, Install)]
    is_unseen = any(i.index for i in installs) and not left.evaluator.has_seen_sites
    return changes_packages(remedy) and not is_unseen
