"""What stops a package before any GPU is asked: another platform, a damaged file, an old glibc."""

import re
from collections.abc import Iterator

from cudafit.facts.drivers import is_jetson
from cudafit.facts.libraries import touches_gpu
from cudafit.facts.windows import why_linux_only
from cudafit.model.artifact import File, Package
from cudafit.model.binary import CUT_SHORT
from cudafit.model.faults import (
    Fault,
    NeedsGlibc,
    NeedsIntactFiles,
    NeedsRequirement,
    culprits,
)
from cudafit.model.findings import Severity
from cudafit.model.remedies import (
    Remedy,
    SetVariable,
    in_shell,
)
from cudafit.model.target import Os, Target
from cudafit.model.text import listing
from cudafit.model.versions import Version, dotted, leading_version, parse_version
from cudafit.rules.case import Case, features
from cudafit.rules.libraries.links import links

_GLIBC = re.compile(r"GLIBC_([0-9]{1,3}(?:\.[0-9]{1,3}){1,2})")
# Version names that carry no number, with the release that brought each.
_GLIBC_MARKERS = {"GLIBC_ABI_DT_RELR": (2, 36)}
_SYSTEMS = {"win": "Windows", "macosx": "macOS", "musllinux": "Linux with musl"}
_NAMES = {"linux": "Linux", "windows": "Windows"}
_OLD_TAGS = {"manylinux1": "2_5", "manylinux2010": "2_12", "manylinux2014": "2_17"}
NO_EXECUTABLE_STACK = (2, 41)
_ALLOWS_STACK = "glibc.rtld.execstack=2"
_NO_OTHER_GLIBC = "Another glibc on LD_LIBRARY_PATH will not help, and breaks other programs."


def judge_platform(package: Package, target: Target, os: Os) -> Fault | None:
    """Returns a fault if the package is for another system or CPU, which ends its check."""
    binaries = [file.binary for file in package.files if file.owner == package.name]
    arches = {binary.arch for binary in binaries if binary.arch}
    system = _system_of(package, has_own=bool(arches), os=os)
    if system and system in _NAMES.values() and system != _NAMES.get(target.os, "Linux"):
        if package.platforms == ("any",) or not (package.platforms or system == _NAMES[os]):
            if any(map(touches_gpu, binaries)) or not arches:
                return _not_for_here(package, system, target, "undecided")
            return None
        return _not_for_here(package, system, target, "error")
    if system and system not in _NAMES.values():
        return Fault(
            cause="wrong-platform",
            severity="undecided",
            summary=f"{package.label} is built for {system}, which cudafit does not judge",
            remedies=(Remedy("Check its build for Linux instead"),),
        )
    is_for_any = package.platforms == ("any",) and not any(b.judged_code for b in binaries)
    if not arches or target.arch in arches or is_for_any:
        return None
    built_for = listing(sorted(arches))
    summary = f"Get its {target.arch} build"
    is_assumed = not (target.probe or target.cpu or any(map(is_jetson, target.gpus)))
    if is_assumed and (other := min(arches)) in ("x86_64", "aarch64", "ppc64le"):
        summary += f" or, if the machine is {other}, check again with --arch {other} added"
    return Fault(
        cause="wrong-platform",
        severity="error",
        summary=f"{package.label} is built for {built_for}, and the machine is {target.arch}",
        wont_help="No driver or CUDA version will help: the CPU cannot run it.",
        remedies=(Remedy(summary),),
    )


def _system_of(package: Package, has_own: bool, os: Os) -> str | None:
    """Returns the system that a package is built for; None if it runs anywhere.

    `has_own` says that it has binaries for `os`.
    """
    tags = [tag for tag in package.platforms if tag != "any"]
    if declared := [_SYSTEMS.get(re.split(r"_|[0-9]", tag)[0], "Linux") for tag in tags]:
        return _NAMES[os] if _NAMES[os] in declared else declared[0]
    if has_own:
        return _NAMES[os]
    if package.platforms:
        return None
    # pip's launchers are Windows programs, and lie in every Linux environment.
    foreign = (
        file.binary.system
        for file in package.files
        if file.binary.system not in (_NAMES[os], "Linux")
        and (package.kind == "files" or file.binary.kind != "program")
    )
    return next(foreign, None)


def _not_for_here(package: Package, system: str, target: Target, severity: Severity) -> Fault:
    """Returns the fault that a package is for Linux and the machine for Windows, or the reverse."""
    own = _NAMES.get(target.os, "Linux")
    summary = f"Get its build for {own}"
    if system == "Linux":
        summary += ", or run it under WSL2 and check it with --os linux"
    elif not target.probe:
        summary += " or, if the machine runs Windows, check again with --os windows"
    why = why_linux_only(package.name) if own == "Windows" else None
    return Fault(
        cause="wrong-platform",
        severity=severity,
        summary=f"{package.label} is built for {system}, and the machine runs {own}",
        evidence=(why,) if why else (),
        remedies=(Remedy(summary),),
    )


def judge_damage(case: Case) -> Iterator[Fault]:
    """Yields a fault for each of the package's files that cannot be read."""
    unreached = (file for file in case.package.files if file.role == "unreached")
    for file in (*case.files, *unreached):
        # What Windows' loader refuses is a matter for the rules about DLLs.
        if file.binary.problem and (file.binary.system != "Windows" or file.role == "unreached"):
            is_fatal = file.binary.problem == CUT_SHORT and file.role == "essential"
            doubt: Severity = "error" if is_fatal and case.artifact.installed else "undecided"
            yield Fault(
                cause="unreadable",
                severity="note" if file.role == "unreached" else doubt,
                summary=f"{file.path} cannot be read: {file.binary.problem}",
                evidence=("nothing loads it",) if file.role == "unreached" else (),
                files=culprits([file]),
                need=NeedsIntactFiles(file.owner),
            )


def glibc_needed(file: File) -> Version:
    """Returns the newest glibc whose symbol versions the file needs; empty if none."""
    names = [name for names in file.binary.linkage.version_needs.values() for name in names]
    numbered = (parse_version(match[1]) for name in names if (match := _GLIBC.fullmatch(name)))
    return max([(), *numbered, *(_GLIBC_MARKERS.get(name, ()) for name in names)])


def own_files(case: Case) -> list[File]:
    """Returns the files that came with a package, and not with this machine's system."""
    return [file for file in case.files if file.owner is not None]


def judge_glibc(case: Case) -> Iterator[Fault]:
    """Yields a fault if the wheel's tag or a file's symbols need a newer glibc than there is."""
    if not case.target.glibc:
        return
    have = parse_version(case.target.glibc)
    if not case.artifact.installed and (tagged := tagged_glibc(case.package)) > have[:2]:
        yield Fault(
            cause="glibc-too-old",
            severity="error",
            summary=f"{case.package.label} needs glibc {dotted(tagged)}; "
            f"the machine has {dotted(have)}",
            evidence=(
                f"its wheel is tagged {case.package.platforms[0]}, so pip will not install it",
            ),
            wont_help=_NO_OTHER_GLIBC,
            need=NeedsGlibc(tagged),
            found=(case.target.glibc,),
        )
        return
    too_new = [file for file in own_files(case) if glibc_needed(file)[:2] > have[:2]]
    if worst := case.worst(too_new):
        severity, files = worst
        file = max(files, key=glibc_needed)
        needed = dotted(glibc_needed(file))
        yield Fault(
            cause="glibc-too-old",
            severity=severity,
            summary=f"{case.package.label} needs glibc {needed}; the machine has {dotted(have)}",
            evidence=(
                f"{file.name} uses symbols of GLIBC_{needed}",
                *features(files if severity != "error" else ()),
            ),
            wont_help=_NO_OTHER_GLIBC,
            files=culprits(files),
            need=NeedsGlibc(glibc_needed(file)),
            found=(case.target.glibc,),
        )


def judge_stack(case: Case) -> Iterator[Fault]:
    """Yields a fault for a library that asks for an executable stack, which new glibc refuses."""
    asking = needing_executable_stack(case)
    if not asking or (have := target_glibc(case)) < NO_EXECUTABLE_STACK:
        return
    if _ALLOWS_STACK in case.artifact.variables.get("GLIBC_TUNABLES", ""):
        return
    if worst := case.worst(asking):
        severity, files = worst
        allow = SetVariable("GLIBC_TUNABLES", _ALLOWS_STACK)
        yield Fault(
            cause="glibc-too-new",
            severity=severity,
            summary=f"{files[0].name} asks for an executable stack, "
            f"which glibc {dotted(have)} refuses to a library that is loaded later",
            evidence=(
                "the error is: cannot enable executable stack as shared object requires",
                *features(files if severity != "error" else ()),
            ),
            files=culprits(files),
            need=NeedsRequirement((f"{case.package.name}>{case.package.version}",))
            if case.package.kind == "python" and case.package.version
            else None,
            remedies=(in_shell("Have glibc make the stack executable at the start", allow),),
        )


def needing_executable_stack(case: Case) -> list[File]:
    """Returns the libraries that Python would open, and that ask for an executable stack."""
    if case.package.kind != "python":
        return []
    libraries = (file for file in own_files(case) if file.binary.kind in ("module", "library"))
    return [file for file in libraries if file.binary.executable_stack]


def target_glibc(case: Case) -> Version:
    """Returns the target's glibc or, in an environment, the one that would be loaded."""
    if case.target.glibc:
        return parse_version(case.target.glibc)[:2]
    libcs = (link for _, link in links(case) if link.soname == "libc.so.6")
    defined = (
        _GLIBC.fullmatch(name) for link in libcs for name in link.binary.linkage.version_defs
    )
    return max((parse_version(match[1])[:2] for match in defined if match), default=())


def tagged_glibc(package: Package) -> Version:
    """Returns the oldest glibc on which pip takes the wheel; empty if its tags set no limit."""
    limits = []
    for tag in package.platforms:
        spelt = _OLD_TAGS.get(tag.partition("_")[0]) or tag.removeprefix("manylinux_")
        limits.append(leading_version(spelt.replace("_", ".", 1)))
    return min(limits, default=())


PACKAGE_RULES = (judge_damage, judge_glibc, judge_stack)
