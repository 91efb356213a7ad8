"""The files that a package selects on one GPU, where its own code picks by GPU."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from cudafit.facts.behaviours import behaviours_of, covers
from cudafit.facts.project_records import KernelChoice
from cudafit.model.arch import Capability
from cudafit.model.artifact import File, Package, Role, lesser_role


def selected(package: Package, gpu: Capability | None, newest: Capability | None) -> list[File]:
    """Returns the files that the package loads on this GPU, with their roles there.

    `newest` is the machine's newest GPU, for a package that picks once for the process.
    """
    files = [file for file in package.files if file.role != "unreached"]
    choices = [c for row in behaviours_of(package.name, package.version) for c in row.chooses]
    if gpu:
        for choice in choices:
            deciding = newest if choice.by_newest_gpu else gpu
            if deciding and any(_matches(file, choice.files, package) for file in files):
                files = _applied(choice, covers(choice.gpus, deciding), files, package)
    return files


def picks_once(package: Package) -> bool:
    """Whether the package picks its kernels once for all GPUs, by the machine's newest."""
    rows = behaviours_of(package.name, package.version)
    return any(choice.by_newest_gpu for row in rows for choice in row.chooses)


def _applied(
    choice: KernelChoice, holds: bool, files: Sequence[File], package: Package
) -> list[File]:
    """Returns the files and roles after one choice. `holds` says that it is for this GPU."""
    loser = ""
    if choice.instead_of:
        loser = choice.instead_of if holds else choice.files
    # A variant stands and falls with the libraries that only it loads.
    lost = {file.variant for file in files if _matches(file, loser, package)} - {""}
    kept = []
    for file in files:
        if file.variant in lost or _matches(file, loser, package):
            continue
        if _matches(file, choice.files, package):
            role: Role = package.limit if holds else lesser_role(file.role, "optional")
            # What it links matters as much as it does.
            absent = tuple(replace(gap, role=role) if gap.linked else gap for gap in file.absent)
            file = replace(file, role=role, gpu_role=role if holds else "unreached", absent=absent)
        elif holds and file.role == "candidate":
            # Its main path is known now, so the other entry points serve features.
            file = replace(file, role="optional", gpu_role=lesser_role(file.gpu_role, "optional"))
        kept.append(file)
    return kept


def _matches(file: File, pattern: str, package: Package) -> bool:
    """Whether the file is the package's own, and its path matches the pattern."""
    return file.owner == package.name and fnmatchcase(file.path, pattern)
