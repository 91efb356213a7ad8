"""Raises the roles of a package's files where it is not known which of its modules it needs."""

from msgspec.structs import replace

from cudafit.facts.libraries import split_soname, whole_library_of
from cudafit.model.artifact import File, Role
from cudafit.packages.site import Distribution
from cudafit.reach.entry_points import Start

ReachedBy = dict[str, set[str]]
"""For each loaded file, the paths of the starts that lead to it."""

_NVIDIAS = ("libcu", "libnv", "libnpp", "libnccl")


def promote_shared(files: dict[str, File], starts: list[Start], reached_by: ReachedBy) -> None:
    """Makes essential the files that every candidate with GPU code loads.

    Whichever candidate the package needs, it needs those. What none of them loads becomes
    optional.
    """
    paths = {start.path for start in starts if start.role == "candidate"}
    with_kernels = [file for file in files.values() if file.binary.judged_code]
    # A bundled library of NVIDIA's does not make its user the package's main module.
    own = [file for file in with_kernels if not split_soname(file.name)[0].startswith(_NVIDIAS)]
    loaders = [file for file in files.values() if file.binary.loads_modules]
    own = (
        own or [f for f in with_kernels if not whole_library_of(f.name)] or loaders or with_kernels
    )
    candidates = paths & {path for file in own for path in reached_by[file.location]}
    for path, file in files.items():
        if candidates and file.role == "candidate":
            role: Role
            if candidates <= reached_by[path]:
                role = "essential"
            elif candidates & reached_by[path]:
                role = "candidate"
            else:
                role = "optional"
            gpu_role = role if file.gpu_role == "candidate" else file.gpu_role
            absent = tuple(
                replace(gap, role=role) if gap.role == "candidate" else gap for gap in file.absent
            )
            files[path] = replace(file, role=role, gpu_role=gpu_role, absent=absent)


def promote_if_none_loads(
    files: dict[str, File], starts: list[Start], reached_by: ReachedBy, package: Distribution
) -> None:
    """Makes the missing libraries essential if every extension of the package lacks one."""
    paths = {start.path for start in starts}
    gaps = {
        path: [gap for gap in file.absent if gap.linked and gap.role == "candidate"]
        for path, file in files.items()
    }
    broken = {start for path in gaps if gaps[path] for start in reached_by[path]}
    are_modules = all(package.binaries[path].kind == "module" for path in paths)
    if not (are_modules and paths <= broken):
        return
    for path, file in files.items():
        absent = (replace(g, role="essential") if g in gaps[path] else g for g in file.absent)
        files[path] = replace(file, absent=tuple(absent))
