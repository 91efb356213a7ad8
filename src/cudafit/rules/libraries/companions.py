"""Versions that a package checks for itself at import: its framework's, and cuDNN's."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cudafit.facts.behaviours import behaviours_of
from cudafit.facts.frameworks import frameworks
from cudafit.facts.libraries import split_soname
from cudafit.model.artifact import File, Package
from cudafit.model.faults import Fault, NeedsLibrary, NeedsMatchingBuild, culprits
from cudafit.model.findings import Severity
from cudafit.model.versions import Version, dotted, leading_version
from cudafit.rules.case import Case, at_most

if TYPE_CHECKING:
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

_CUDNN_FLOOR = re.compile(r"nvidia[-_]cudnn[-_]cu[0-9]+[^;]*?(?:==|>=|~=) ?([0-9]+\.[0-9]+)")
_PYTHON = re.compile(r"(?:/python3\.|\.cpython-3)([0-9]+)")
_MARKER_NAMES = re.compile(r"\b(?:extra|[a-z]+_[a-z_]+)\b")
_NO_DRIVER = "A newer driver or toolkit will not help: the import fails before CUDA starts."


def judge_framework(case: Case) -> Iterator[Fault]:
    """Yields a fault if the package is built for another release or CUDA of its framework."""
    package = case.package
    rows = {row.goes_with: row for row in behaviours_of(package.name, package.version)}
    if not case.files or package.conda:
        return
    for host in case.artifact.packages:
        if host is package or not host.framework or not frameworks()[host.framework].symbols:
            continue
        row = rows.get(host.name)
        limit: Severity = "error" if package.limit == "essential" else "warning"
        parts = min(row.cuda_parts, len(package.cuda), len(host.cuda)) if row else 0
        if (row or _calls_its_cxx(case, host)) and (pin := _broken_pin(package, host)):
            summary = f"{package.label} is built for {host.name}{pin}, not for {host.version}"
            # Every symbol may be there, and a class behind it laid out otherwise.
            yield _mismatch(host, summary, at_most("error" if row else "undecided", limit))
        elif package.cuda[:parts] != host.cuda[:parts]:
            summary = (
                f"{package.label} is built for CUDA {dotted(package.cuda)}, "
                f"and refuses a {host.name} that is built for CUDA {dotted(host.cuda)}"
            )
            yield _mismatch(host, summary, limit)


def judge_build(case: Case) -> Iterator[Fault]:
    """Yields a fault for a package that insists on a build for torch's CUDA, and has none."""
    package, torch = case.package, case.artifact.package_named("torch")
    row = frameworks().get(package.framework or "")
    is_overridden = row and row.variant_variable in case.artifact.variables
    if not torch or len(torch.cuda) < 2 or is_overridden or case.artifact.os != "linux":
        return
    if not case.files:
        return
    for demands in behaviours_of(package.name, package.version):
        wanted = demands.needs_build.format(cuda=f"{torch.cuda[0]}{torch.cuda[1]}")
        if wanted and all(file.path != wanted for file in package.files):
            summary = f"{package.label} has no build for CUDA {dotted(torch.cuda[:2])}, "
            summary += f"which {torch.label} is built on"
            fault = _mismatch(
                torch, summary, "error" if package.limit == "essential" else "warning"
            )
            yield replace(fault, evidence=(f"it looks only for {wanted}",), wont_help=None)


def _mismatch(host: Package, summary: str, severity: Severity) -> Fault:
    """Returns the framework-abi fault that the package does not go with `host`."""
    return Fault(
        cause="framework-abi",
        severity=severity,
        summary=summary,
        wont_help=_NO_DRIVER,
        need=NeedsMatchingBuild(host.name),
        found=(host.version,),
        is_echo=True,
    )


def _calls_its_cxx(case: Case, host: Package) -> bool:
    """Whether the package requires the framework, and its main files call that C++ interface."""
    if host.name not in case.package.requires:
        return False
    pattern = re.compile(rf"^(?=_Z)(?:{frameworks()[host.framework or ''].symbols})", re.MULTILINE)
    own = (file for file in case.files if file.owner == case.package.name)
    main = (file for file in own if file.role in ("essential", "candidate"))
    return any(pattern.search(group.names) for f in main for group in f.binary.linkage.imports)


def _broken_pin(package: Package, host: Package, parts: int = 2) -> "SpecifierSet | None":
    """Returns the package's pin on `host` if the installed release breaks it, else None.

    Only `parts` parts of the version count, since a patch release keeps the C++ interface.
    """
    from packaging.requirements import InvalidRequirement, Requirement

    series = dotted(leading_version(host.version)[:parts])
    assumed = (line for row in behaviours_of(package.name, package.version) for line in row.assumes)
    if series:
        for line in (*assumed, *package.requirements):
            try:
                required = Requirement(line) if line.startswith(host.name) else None
            except InvalidRequirement:
                continue
            if required and required.name == host.name and _applies(required, package):
                named = (spec.version.removesuffix(".*") for spec in required.specifier)
                alike = [series, f"{series}.999"] if parts < 3 else [series]
                alike += (version for version in named if version.startswith(series + "."))
                if not any(required.specifier.contains(one, prereleases=True) for one in alike):
                    return required.specifier
    return None


def _applies(required: "Requirement", package: Package) -> bool:
    """Whether a requirement has no marker, or one on `python_version` alone that holds."""
    if required.marker is None:
        return True
    python = next(filter(None, (_PYTHON.search(file.location) for file in package.files)), None)
    if not python or set(_MARKER_NAMES.findall(str(required.marker))) != {"python_version"}:
        return False
    return required.marker.evaluate({"python_version": f"3.{python[1]}"})


def judge_checked_pins(case: Case) -> Iterator[Fault]:
    """Yields a fault for each broken pin that the package is known to check at import."""
    package = case.package
    if package.conda:
        return
    for row in behaviours_of(package.name, package.version):
        for name, parts in row.insists.items():
            other = case.artifact.package_named(name)
            if other and (pin := _broken_pin(package, other, parts)):
                summary = f"{package.label} is built for {name}{pin}, not for {other.version}"
                fault = _mismatch(other, summary, "warning" if package.serves else "error")
                yield replace(
                    fault, need=NeedsMatchingBuild(name, "" if other.framework else str(pin))
                )


def judge_cudnn(case: Case) -> Iterator[Fault]:
    """Yields a fault if the cuDNN that would load is an older minor than the package accepts."""
    package = case.package
    rows = behaviours_of(package.name, package.version)
    stated = next((row.cudnn for row in rows if row.cudnn), "")
    wanted = _required_cudnn(case) if stated == "required" else leading_version(stated)
    if not wanted:
        return
    for file in case.files:
        for link in (link for link in file.links if split_soname(link.soname)[0] == "libcudnn"):
            main = next((other for other in case.files if other.location == link.location), None)
            have = _release_of(case, main) if main else ()
            if have[:1] == wanted[:1] and have[:2] < wanted[:2]:
                yield Fault(
                    cause="library-conflict",
                    severity="error" if package.limit == "essential" else "warning",
                    summary=f"{package.label} is built on cuDNN {dotted(wanted)}, "
                    f"and refuses the older {dotted(have[:3])} that would load",
                    evidence=(f"found through {link.rule}: {link.path}",),
                    wont_help="A newer driver will not help: the same copy would win.",
                    files=culprits([file]),
                    need=NeedsLibrary((link.soname,), at_all=False, oldest=wanted),
                    found=(link.location,),
                    is_echo=True,
                )
                return


def _required_cudnn(case: Case) -> Version:
    """Returns the oldest cuDNN that the requirements of the framework's wheels name."""
    family = (p for p in case.artifact.packages if p.framework == case.package.framework)
    lines = (line for p in family if not p.conda for line in p.requirements)
    return min((leading_version(m[1]) for m in map(_CUDNN_FLOOR.match, lines) if m), default=())


def _release_of(case: Case, main: File) -> Version:
    """Returns the release of a cuDNN, from its parts or else its wheel; empty if unknown."""
    parts = [link.binary.release for link in main.links if link.binary.release]
    owner = case.artifact.package_named(main.owner)
    is_its_wheel = owner and owner.name.startswith("nvidia-cudnn")
    return min(parts, default=leading_version(owner.version) if owner and is_its_wheel else ())


PACKAGE_RULES = (judge_framework, judge_build, judge_checked_pins, judge_cudnn)
