"""library-conflict, and its kin in glibc-too-old: the copy that wins is not the one needed."""

import re
from collections.abc import Iterator
from posixpath import dirname
from typing import NamedTuple

from cudafit.facts.libraries import comes_with_driver, library_of, split_soname, whole_library_of
from cudafit.model.artifact import ROLES, File, Resolved
from cudafit.model.faults import (
    Fault,
    NeedsLibrary,
    culprits,
)
from cudafit.model.findings import SEVERITIES, Cause, Severity
from cudafit.model.paths import shown_path
from cudafit.model.symbols import demangled, not_exported
from cudafit.model.text import listing, shortened
from cudafit.model.versions import dotted, leading_version
from cudafit.rules.case import Case, at_most
from cudafit.rules.cuda_versions import driver_starts
from cudafit.rules.libraries.links import (
    chain,
    is_cudnn_part,
    is_frameworks_own,
    lacking_functions,
    links,
    other_copies,
)

_RUNTIME_VERSIONS = ("GLIBC_", "GLIBCXX_", "CXXABI_", "GCC_")


class LibraryConflict(NamedTuple):
    """Something wrong with the copy of a library that one file gets."""

    file: File
    link: Resolved
    problem: str
    """Completes "the libx.so that would load ..."."""
    cause: Cause = "library-conflict"
    limit: Severity = "error"
    versions: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()


def judge_conflicts(case: Case) -> Iterator[Fault]:
    """Yields a fault for each library whose winning copy is not one that its user can take."""
    # The parts of one library, from one folder, are one mistake.
    mistakes: dict[object, list[LibraryConflict]] = {}
    for conflict in _conflicts(case):
        link = conflict.link
        key = (dirname(link.path), link.soname if whole_library_of(link.soname) is None else None)
        mistakes.setdefault(key, []).append(conflict)
    for conflicts in mistakes.values():
        worst = min(conflicts, key=_harmlessness)
        file, link = worst.file, worst.link
        alike = (c.link.location for c in conflicts if c.limit == worst.limit)
        copies = list(other_copies(case.artifact, link.soname, link.location))
        for severity in case.by_severity([file]):
            yield Fault(
                cause=worst.cause,
                severity=at_most(severity, worst.limit),
                summary=f"the {link.soname} that would load {worst.problem}",
                evidence=(
                    *chain(file, link),
                    *(
                        f"it hides {copy.owner}'s own: {shown_path(copy.location)}"
                        for copy in copies[:1]
                    ),
                ),
                wont_help="A newer driver will not help: the same copy would win.",
                files=culprits([file]),
                need=NeedsLibrary(
                    (link.soname,), worst.versions, worst.symbols, worst.limit == "error"
                ),
                found=tuple(dict.fromkeys((link.location, *alike))),
            )


def _conflicts(case: Case) -> list[LibraryConflict]:
    """Returns the worst conflict of each copy that should not have won."""
    worst: dict[str, LibraryConflict] = {}
    for file, link in links(case):
        if link.binary.stub or link.binary.problem or comes_with_driver(link.soname):
            continue  # other rules judge these
        lacks = _lacks_functions if case.artifact.os == "windows" else _lacks_symbols
        for rule in (_other_cuda, _lacks_versions, _other_release, lacks):
            known = worst.get(link.location)
            if known and _harmlessness(known) <= _harmlessness(LibraryConflict(file, link, "")):
                break
            if found := rule(case, file, link):
                worst[link.location] = min(known or found, found, key=_harmlessness)
    # Parts of another release lack one another's symbols, but only the odd part is to blame.
    odd_parts = [c for c in worst.values() if c.link.binary.release and not c.symbols]
    return [c for c in worst.values() if not (odd_parts and c.symbols and is_cudnn_part(c.link))]


def _harmlessness(conflict: LibraryConflict) -> tuple[int, int]:
    """Returns a sort key that is lowest for the conflict that matters most."""
    return SEVERITIES.index(conflict.limit), ROLES.index(conflict.file.role)


def _lacks_versions(case: Case, file: File, link: Resolved) -> LibraryConflict | None:
    """Returns a conflict if the library lacks a symbol version that the file needs."""
    defined = link.binary.linkage.version_defs
    wanted = file.binary.linkage.version_needs.get(link.soname, ())
    # With --glibc, that version is the machine's, whatever this one has.
    wanted = tuple(v for v in wanted if not (case.target.glibc and v.startswith("GLIBC_")))
    lacking = tuple(version for version in wanted if version not in defined)
    if not (lacking and defined):
        return None
    newest = max(lacking, key=lambda version: leading_version(version.rpartition("_")[2]))
    cause: Cause = "glibc-too-old" if newest.startswith(_RUNTIME_VERSIONS) else "library-conflict"
    return LibraryConflict(
        file, link, f"lacks {newest}, which {file.name} needs", cause, versions=lacking
    )


def _lacks_symbols(case: Case, file: File, link: Resolved) -> LibraryConflict | None:
    """Returns a conflict if the library lacks symbols that the file needs and no other has."""
    owner = case.artifact.package_named(link.owner)
    # A package agrees with itself, and a framework's symbols are a matter for framework-abi.
    if not is_cudnn_part(link) and (
        (link.owner == file.owner and (link.owner or link.is_the_systems))
        or (owner and owner.framework)
    ):
        return None
    names = list(_expected_of(case, file, link))
    lacking = not_exported(names, [link.binary.linkage.exports]) if names else []
    if lacking:
        # The loader takes a symbol from any library in the process.
        scope = {other.location: other.binary for holder in case.files for other in holder.links}
        lacking = not_exported(lacking, (binary.linkage.exports for binary in scope.values()))
    if not lacking:
        return None
    shown = listing((shortened(demangled(name), 60) for name in lacking), most=2)
    return LibraryConflict(
        file, link, f"lacks {shown}, which {file.name} needs", symbols=tuple(lacking)
    )


def _lacks_functions(case: Case, file: File, link: Resolved) -> LibraryConflict | None:
    """Returns a conflict if a DLL lacks functions that the file imports from it."""
    owner = case.artifact.package_named(link.owner)
    is_for_abi = owner and owner.name != file.owner and is_frameworks_own(owner, link)
    if is_for_abi or not (lacking := lacking_functions(file, link)):
        return None
    shown = listing((shortened(demangled(name), 60) for name in lacking), most=2)
    problem = f"lacks {shown}, which {file.name} needs (error 127)"
    return LibraryConflict(file, link, problem, symbols=tuple(lacking))


def _expected_of(case: Case, file: File, link: Resolved) -> Iterator[str]:
    """Yields the file's imports that this library must supply.

    Only versioned ones say so outright. The others are told by their prefix, or by another copy.
    """
    for group in file.binary.linkage.imports:
        if group.library == link.soname:
            yield from group.names.split("\n")
        elif not group.library and library_of(link.soname):
            prefix = split_soname(link.soname)[0].removeprefix("lib")
            # A pattern that starts with plain text is found much faster than one with `^`.
            yield from re.findall(rf"\n({re.escape(prefix)}[A-Z]\w*)(?!.)", "\n" + group.names)
        elif not group.library and not link.owner and not link.is_the_systems:
            names = group.names.split("\n")
            for copy in other_copies(case.artifact, link.soname, link.location):
                yield from set(names).difference(not_exported(names, [copy.binary.linkage.exports]))


def _other_release(case: Case, file: File, link: Resolved) -> LibraryConflict | None:
    """Returns a conflict if a part of cuDNN is of another release than the other parts."""
    own = link.binary.release
    if not own or not library_of(file.binary.linkage.soname):
        return None
    parts = [other for other in file.links if other.binary.release]
    # Trust the parts that lie with the main library, and among those the majority.
    beside = [part for part in parts if dirname(part.location) == dirname(file.location)] or parts
    releases = [part.binary.release for part in beside]
    usual = max(releases, key=releases.count)
    if own == usual:
        return None
    return LibraryConflict(
        file, link, f"is of cuDNN {dotted(own)}, and the other parts are of {dotted(usual)}"
    )


def _other_cuda(case: Case, file: File, link: Resolved) -> LibraryConflict | None:
    """Returns a conflict if the library is built for another major CUDA than the package.

    NCCL and cuDNN keep one soname across those.
    """
    library, wanted = whole_library_of(link.soname), case.package.cuda
    if file.variant:  # one of several builds, each for its own CUDA
        wanted = file.binary.toolkit or file.binary.runtime
    built = link.binary.runtime
    if not (library and library.own_release and built and wanted) or built[0] == wanted[0]:
        return None
    if link.owner == case.package.name or (library.seldom and built < wanted):
        return None
    # Its own runtime is linked in, so it starts if the driver can; cuDNN also calls cuBLAS.
    has_driver = bool(case.target.driver or case.target.cuda)
    is_fatal = bool(library.opens) or (
        built > wanted and not (has_driver and driver_starts(case.target, built))
    )
    problem = f"is built for CUDA {built[0]}, and {case.package.name} for CUDA {wanted[0]}"
    return LibraryConflict(file, link, problem, limit="error" if is_fatal else "warning")


PACKAGE_RULES = (judge_conflicts,)
