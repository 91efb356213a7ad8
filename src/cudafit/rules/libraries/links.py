"""Shared by the loader's rules: which links count, and how to show and to undo one."""

import re
from collections.abc import Iterator
from posixpath import dirname, normpath

from cudafit.facts.windows import loading_of
from cudafit.model.artifact import Artifact, File, Package, PlaceKind, Resolved
from cudafit.model.paths import shown_path
from cudafit.model.remedies import (
    Remedy,
    SetVariable,
    in_environment,
)
from cudafit.model.symbols import not_in_dll
from cudafit.model.target import Target
from cudafit.model.text import shortened
from cudafit.rules.case import Case

_SEPARATORS = {PlaceKind.LIBRARY_PATH: "[:;]", PlaceKind.PRELOAD_VARIABLE: "[: ]"}


def is_same_machine(artifact: Artifact, target: Target) -> bool:
    """Whether the target is the very machine whose libraries the artifact was loaded with."""
    return bool(artifact.host and target.probe and target.probe.hostname == artifact.host)


def is_whole(case: Case) -> bool:
    """Whether nothing else will supply what the loader did not find."""
    return case.artifact.installed or is_same_machine(case.artifact, case.target)


def links(case: Case) -> Iterator[tuple[File, Resolved]]:
    """Yields each file with each library that it got.

    For a loose file and another machine, this machine's system libraries are left out.
    """
    whole = is_whole(case)
    for file in case.files:
        yield from ((file, link) for link in file.links if whole or not link.is_the_systems)


def who_needs(file: File, soname: str) -> str:
    """Returns the last files that lead to a library, as in "a.so -> b.so -> libc.so.6"."""
    return " -> ".join([*file.chain[-3:], file.name, soname])


def chain(file: File, link: Resolved) -> Iterator[str]:
    """Yields lines of evidence: who needs a library, where it was sought, and which copy won."""
    yield who_needs(file, link.soname)
    yield from (f"not in {shortened(place, 200)}" for place in link.searched)
    yield f"found through {link.rule}: {shown_path(link.path)}"


def other_copies(artifact: Artifact, soname: str, location: str = "") -> Iterator[File]:
    """Yields the packages' own usable copies of a library, apart from the one at `location`."""
    seen = {location}
    soname = soname.lower() if artifact.os == "windows" else soname
    for package in artifact.packages:
        for file in package.files:
            is_copy = soname in (file.name, file.binary.linkage.soname) and file.owner
            if (
                is_copy
                and file.location not in seen
                and not (file.binary.stub or file.binary.problem)
            ):
                seen.add(file.location)
                yield file


def remedy_for_variable(artifact: Artifact, link: Resolved) -> Remedy | None:
    """Returns the remedy of taking off a variable the entry that made this copy win, or None."""
    kind, name = link.place.kind, link.place.kind.value
    if kind is PlaceKind.DLL_PATH:
        folder = shown_path(dirname(link.path))
        is_listed = folder.lower() in artifact.variables.get(name, "").lower()
        drop = in_environment(f"Take {folder} off PATH", SetVariable(name, folder, "drop"))
        if is_listed and any(other_copies(artifact, link.soname, link.location)):
            return drop
        return None
    if kind not in _SEPARATORS:
        return None
    loser = link.path if kind is PlaceKind.PRELOAD_VARIABLE else dirname(link.path)
    listed = list(filter(None, re.split(_SEPARATORS[kind], artifact.variables.get(name, ""))))
    kept = [part for part in listed if normpath(part) not in (loser, link.soname)]
    if kept == listed:
        # A relative entry can be the culprit without being spelt like it.
        kept = [part for part in kept if part.startswith("/")]
    change = SetVariable(name, ":".join(kept), "set" if kept else "unset")
    return in_environment(f"Take {loser} off {name}", change)


def is_cudnn_part(link: Resolved) -> bool:
    return link.soname.startswith(("libcudnn_", "cudnn_"))


def lacking_functions(file: File, link: Resolved) -> list[str]:
    """Returns the functions that the file imports from a DLL that lacks them (error 127)."""
    asked = (
        g.names for g in file.binary.linkage.imports if g.library.lower() == link.soname.lower()
    )
    names = [name for group in asked for name in group.split("\n") if name]
    for other in file.links:
        if forwards := other.binary.linkage.forwards:
            groups = (g for g in file.binary.linkage.imports if g.library == other.soname)
            targets = (forwards.get(name, "") for g in groups for name in g.names.split("\n"))
            parts = (target.rpartition(".") for target in targets)
            own = link.soname.lower().removesuffix(".dll")
            names += [name for dll, _, name in parts if dll.lower().removesuffix(".dll") == own]
    is_loadable = not link.binary.problem and link.binary.arch == file.binary.arch
    return not_in_dll(names, link.binary.linkage.exports) if names and is_loadable else []


def is_frameworks_own(host: Package, link: Resolved) -> bool:
    """Whether a DLL is one that extensions are built against, and not one that `host` bundles."""
    loading = loading_of(host.framework or "")
    return bool(loading and link.owner == host.name and link.soname.startswith(loading.libraries))
