"""unreadable: a binary that a package installed, and that is gone."""

import re
from collections.abc import Iterator
from posixpath import basename

from cudafit.facts.project import is_nvidia_library
from cudafit.model.faults import Fault, NeedsIntactFiles
from cudafit.model.findings import Severity
from cudafit.model.text import counted, listing
from cudafit.rules.case import Case
from cudafit.rules.gpu.use import package_uses_cuda

_NEVER_MISSED = re.compile(r"/(tests?|testing|examples?|samples?|stubs|compat)/|_tests?\.[^/]*$")


def judge_lost(case: Case) -> Iterator[Fault]:
    """Yields a fault if binaries that the package installed are gone, and nothing links them."""
    package = case.package
    gone = (lost.location for lost in package.overwritten if lost.by is None)
    # Where something looks for it, the library is reported as missing.
    sought = {a.soname.lower() for p in case.artifact.packages for f in p.files for a in f.absent}
    paths = [
        p for p in gone if basename(p).lower() not in sought and not _NEVER_MISSED.search(_own(p))
    ]
    if paths:
        is_needed = any(lost.is_essential for lost in package.overwritten if lost.location in paths)
        severity: Severity = "error" if is_needed else _severity(case)
        yield Fault(
            cause="unreadable",
            severity=severity,
            summary=f"{package.label} has lost {counted(len(paths), 'binary', 'binaries')} "
            "that it installed",
            evidence=(f"gone or empty: {listing(map(basename, paths), most=3)}",),
            details=tuple(paths) if len(paths) > 4 else (),
            need=NeedsIntactFiles(package.name) if severity != "note" else None,
        )


def _own(path: str) -> str:
    """Returns the part of a path that the package chose, below site-packages or lib."""
    return "/" + re.split(r"/(?:site|dist)-packages/|/lib/", path)[-1]


def _severity(case: Case) -> Severity:
    """Returns how much a loss of unknown files matters, going by what is left.

    People do trim what they never use.
    """
    package = case.package
    if any(map(package_uses_cuda, case.artifact.packages)):
        is_supplier = package.kind != "python" or is_nvidia_library(package.name)
        return "note" if is_supplier else "warning"
    return "note" if package.kind != "python" and package.files else "undecided"


PACKAGE_RULES = (judge_lost,)
