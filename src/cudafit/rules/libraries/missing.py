"""missing-library, stub-library and clobbered-files: a library that is not there, in three ways."""

from collections.abc import Iterator, Sequence
from posixpath import basename

from msgspec.structs import replace

from cudafit.facts.libraries import (
    Supplier,
    comes_with_driver,
    is_everywhere,
    is_usual,
    library_of,
    may_be_the_systems,
    split_soname,
    suppliers,
    whole_library_of,
)
from cudafit.model.artifact import Absent, File, Package, PlaceKind, Resolved
from cudafit.model.faults import (
    Fault,
    NeedsIntactFiles,
    NeedsLibrary,
    culprits,
)
from cudafit.model.findings import Severity
from cudafit.model.text import counted, listing, shortened
from cudafit.rules.case import Case, at_most
from cudafit.rules.gpu.use import package_uses_cuda
from cudafit.rules.libraries.conflicts import judge_conflicts
from cudafit.rules.libraries.links import (
    chain,
    is_whole,
    links,
    other_copies,
    who_needs,
)


def judge_missing(case: Case) -> Iterator[Fault]:
    """Yields a fault for needed libraries that the loader does not find, or no package brings."""
    if is_whole(case):
        yield from _not_found(case)
    elif case.artifact.resolved and not case.artifact.image:
        yield from _not_brought(case)


def _not_brought(case: Case) -> Iterator[Fault]:
    """Yields a fault for libraries that a resolved install needs and leaves to the machine."""
    gaps = [
        (file, absent)
        for file in case.files
        for absent in file.absent
        if not (absent.is_unseen or is_everywhere(absent.soname) or is_usual(absent.soname))
        if absent.role != "optional" or (absent.feature and whole_library_of(absent.soname))
    ]
    needed = [gap for gap in gaps if gap[1].role == "essential"]
    # No machine has a framework's own libraries, nor those that a wheel bundles.
    hopeless = [gap for gap in needed if not may_be_the_systems(gap[1].soname)]
    if hopeless and any(package.framework for package in case.artifact.packages):
        yield _missing(case, "error", hopeless)
        return
    lacking = list({file.location: file for file, _ in gaps}.values())
    if "error" in case.by_severity(lacking) or (gaps and package_uses_cuda(case.package)):
        fault = _missing(case, "warning", needed or gaps)
        assert isinstance(fault.need, NeedsLibrary)
        summary = f"{case.package.label} needs {library_names(fault.need.sonames)}"
        file, absent = (needed or gaps)[0]
        copy = next(other_copies(case.artifact, absent.soname), None)
        where = f"{copy.owner} installs out of its sight" if copy else "none of the packages brings"
        outcome = "it fails" if needed else "that part of it fails"
        yield replace(
            fault,
            summary=f"{summary}, which {where}",
            evidence=(who_needs(file, absent.soname), f"{outcome} unless the machine has its own"),
        )


def library_names(sonames: Sequence[str]) -> str:
    """Returns the libraries in words, under the name that people know where they have one."""
    titles = (suppliers().get(split_soname(soname)[0], Supplier()).title for soname in sonames)
    return listing(dict.fromkeys(t or name for t, name in zip(titles, sonames, strict=True)))


def _not_found(case: Case) -> Iterator[Fault]:
    """Yields one fault for the missing libraries that matter most in an environment."""
    lacking = [file for file in case.files if any(not gap.is_unseen for gap in file.absent)]
    lost = {basename(gone.location) for gone in case.package.overwritten if not gone.by}
    severities: dict[Severity, list[tuple[File, Absent]]] = {}
    for severity, files in case.by_severity(lacking).items():
        for file in files:
            for absent in (gap for gap in file.absent if not gap.is_unseen):
                own = at_most(severity, "warning") if absent.role == "optional" else severity
                # The package's own module cannot load, whatever was in the file that is gone.
                is_own_loss = (
                    absent.linked and absent.soname in lost and _is_its_only_module(case, file)
                )
                is_needed = is_own_loss or absent.role == "essential"
                if is_needed and case.package.limit == "essential":
                    own = "error"
                severities.setdefault(own, []).append((file, absent))
    # Many packages have a module for some library that their users seldom have.
    wanted: tuple[Severity, ...] = (
        ("error", "warning") if package_uses_cuda(case.package) else ("error",)
    )
    if worst := next((severity for severity in wanted if severity in severities), None):
        yield _missing(case, worst, severities[worst])


def _is_its_only_module(case: Case, file: File) -> bool:
    return [own for own in case.package.files if own.binary.kind == "module"] == [file]


def _missing(case: Case, severity: Severity, gaps: list[tuple[File, Absent]]) -> Fault:
    """Returns the missing-library fault for these gaps, with the evidence of the first."""
    file, absent = gaps[0]
    sonames = list(dict.fromkeys(gap.soname for _, gap in gaps))
    affected = list(dict.fromkeys(gap.feature for _, gap in gaps if gap.feature))
    on_windows = case.artifact.os == "windows"
    how = " (by LoadLibrary)" if on_windows else " (by dlopen)"
    evidence = [who_needs(file, absent.soname) + ("" if absent.linked else how)]
    evidence += [f"not in {shortened(place, 200)}" for place in absent.searched]
    if not absent.uses_path:
        evidence.append("PATH does not count: Python ignores it when it loads a DLL")
    elif on_windows and not any(p.kind is PlaceKind.DLL_PATH for p in absent.tried):
        evidence.append("Windows' own PATH is not seen from here; a copy on it would do")
    if affected and severity != "error":
        evidence.append(f"this affects only {'; '.join(affected)}")
    return Fault(
        cause="missing-library",
        severity=severity,
        summary=f"{case.package.label} needs {library_names(sonames)}, which "
        + ("Windows does not find (error 126)" if on_windows else "the loader does not find"),
        evidence=tuple(evidence),
        wont_help="A newer driver will not help, nor will another major version of the library.",
        files=culprits(file for file, _ in gaps),
        need=NeedsLibrary(tuple(sonames)),
    )


def judge_stubs(case: Case) -> Iterator[Fault]:
    """Yields a fault for each stub that would load in place of a real library."""
    stubs: dict[str, tuple[File, Resolved]] = {}
    for file, link in links(case):
        # For a described machine the driver is the description's, not this machine's own.
        is_this_machines = (
            comes_with_driver(link.soname) and link.is_the_systems and case.artifact.host
        )
        if link.binary.stub and not (is_this_machines and case.target.probe is None):
            stubs.setdefault(link.location, (file, link))
    for file, link in stubs.values():
        for severity in case.by_severity([file]):
            yield _stub(case, severity, file, link)


def _stub(case: Case, severity: Severity, file: File, link: Resolved) -> Fault:
    """Returns the fault for a stub that would load. For NVML in an optional file, it only warns."""
    is_monitor = split_soname(link.soname)[0] == "libnvidia-ml" and file.role != "essential"
    return Fault(
        cause="stub-library",
        severity=at_most(severity, "warning") if is_monitor else severity,
        summary=f"the {link.soname} that would load is a stub, made only for linking",
        evidence=tuple(chain(file, link)),
        wont_help="Reinstalling the driver will not help: the stub is found first.",
        files=culprits([file]),
        need=NeedsLibrary((link.soname,)),
        found=(link.location,),
    )


def judge_clobbering(case: Case) -> Iterator[Fault]:
    """Yields a fault for each package that overwrites binaries of this one."""
    loser, artifact = case.package, case.artifact
    for name in dict.fromkeys(lost.by for lost in loser.overwritten if lost.by):
        paths = [lost.location for lost in loser.overwritten if lost.by == name]
        winner = artifact.package_named(name) or Package(name=name or "")
        severity = _clobbering_severity(case, winner, set(paths))
        yield Fault(
            cause="clobbered-files",
            severity=severity,
            summary=f"{winner.label} overwrites {counted(len(paths), 'binary', 'binaries')} "
            f"of {loser.label}",
            evidence=(
                f"both install {listing(map(basename, paths), most=3)}, with different contents",
            ),
            details=tuple(paths) if len(paths) > 4 else (),
            wont_help=f"Only removing {winner.name} will not help: that deletes the shared files.",
            need=NeedsIntactFiles(loser.name) if severity != "note" else None,
            found=(winner.name,),
        )


def _clobbering_severity(case: Case, winner: Package, paths: set[str]) -> Severity:
    """Returns how much it matters that `winner` overwrote these paths of the package.

    It is only a note, unless GPU software was counting on the package's copy.
    """
    loser = case.package
    if loser.framework:
        return "error" if package_uses_cuda(loser) else "note"
    users = [
        package
        for package in case.artifact.packages
        if package_uses_cuda(package) and _reached_by(package, paths)
    ]
    if any(_counts_on(user, loser, winner) for user in users):
        # A library for one CUDA serves another under the same soname, unless it lacks something
        # that its user calls, or opens parts of itself that may be of the other build.
        loaded = {path for user in users for path in _reached_by(user, paths)}
        libraries = (library_of(basename(path)) for path in loaded)
        stands_alone = all(each and not each.opens for each in libraries)
        cases = (Case(case.artifact, user, user.files, case.target) for user in users)
        conflicts = (fault.severity for each in cases for fault in judge_conflicts(each))
        return "warning" if stands_alone and "error" not in conflicts else "error"
    return "warning" if package_uses_cuda(loser) else "note"


def _reached_by(package: Package, paths: set[str]) -> set[str]:
    """Returns those of the paths that the package loads."""
    return paths & {file.location for file in package.files if file.role != "unreached"}


def _counts_on(user: Package, loser: Package, winner: Package) -> bool:
    """Whether `user` wants the loser's files and not the winner's, by requirement or CUDA."""
    if loser.name in user.requires:
        return winner.name not in user.requires
    return bool(user.cuda) and loser.name.endswith(f"-cu{user.cuda[0]}")


PACKAGE_RULES = (judge_missing, judge_stubs, judge_clobbering)
