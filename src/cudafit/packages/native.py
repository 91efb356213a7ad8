"""Which files of a system's or a conda environment's packages are started, and which only serve."""

import re
from collections.abc import Iterable, Mapping
from posixpath import basename

from cudafit.facts.libraries import comes_with_driver, library_of, touches_gpu, whole_library_of
from cudafit.facts.project import is_nvidia_library
from cudafit.files.members import LINKER_INPUTS
from cudafit.model.binary import Binary
from cudafit.packages.site import Distribution, Priority

_NEVER_RUN = re.compile(r"/(sysroot|stubs|(cuda-)?compat|nsight[^/]*)/", re.IGNORECASE)
_TOOLKIT_FOLDER = re.compile(r"/usr/(local|lib)/(nvidia-)?cuda(-[0-9.]+|-toolkit)?/|/opt/cuda/")
_NVIDIA_PACKAGE = re.compile(
    r"cuda(toolkit|-|$)|cudnn|cutensor|cusparselt|nccl$|nsight|nvidia-|gds-tools"
    r"|lib(cu(blas|dnn|dss|fft|file|pti|rand|solver|sparse|tensor)|nccl|npp|nv)"
)


def can_run(path: str, binary: Binary, arch: str) -> bool:
    """Whether a binary could be loaded on this CPU as part of the software.

    A cross compiler's, a profiler's, the linker's and the driver's files are not.
    """
    is_linked = binary.kind in ("program", "library", "module") and binary.arch == arch
    is_broken_cuda = binary.kind == "damaged" and whole_library_of(basename(path)) is not None
    return (
        (is_linked or is_broken_cuda)
        and not _NEVER_RUN.search(path)
        and not path.endswith(LINKER_INPUTS)
        and not comes_with_driver(basename(path))
    )


def cuda_users(binaries: Mapping[str, Binary]) -> set[str]:
    """Returns the paths of the binaries that use CUDA, themselves or through what they link."""
    users: dict[str, list[str]] = {}
    for path, binary in binaries.items():
        for name in binary.linkage.needed:
            users.setdefault(name, []).append(path)
    found = [path for path, binary in binaries.items() if touches_gpu(binary)]
    seen = set(found)
    for path in found:
        for name in (binaries[path].linkage.soname or "", basename(path)):
            fresh = set(users.pop(name, ())) - seen
            seen |= fresh
            found += fresh
    return seen


def uses_gpu(packages: Iterable[Distribution]) -> bool:
    """Whether any of these packages uses CUDA, besides NVIDIA's own libraries."""
    return any(
        touches_gpu(binary)
        for package in packages
        if not is_nvidia_library(package.name)
        for binary in package.binaries.values()
    )


def programs_of(package: Distribution, reaching: set[str]) -> tuple[str, ...]:
    """Returns a package's programs that use CUDA, less the toolkit's own tools.

    `reaching` are the paths of all that use CUDA.
    """
    return tuple(
        path
        for path, binary in package.binaries.items()
        if path in reaching and binary.kind == "program" and not _is_nvidias(package, path)
    )


def choose_starts(package: Distribution, programs: tuple[str, ...]) -> None:
    """Sets a package's entry points: the programs, else its libraries with kernels, else NVIDIA's.

    A library with no kernels of its own is a plugin as often as not, and decides nothing.
    """
    binaries = package.binaries
    own = tuple(
        path
        for path, binary in binaries.items()
        if binary.judged_code and binary.kind != "program" and not _is_nvidias(package, path)
    )
    known = {
        path: library
        for path, binary in binaries.items()
        if (library := library_of(binary.linkage.soname or basename(path)))
        and not library.seldom
        and (library.kernels or binary.runtime)
    }
    if programs:
        package.starts = programs
    elif own:
        package.starts, package.priority = own, Priority.LIBRARIES
    else:
        main = tuple(path for path, library in known.items() if not library.feature)
        package.starts, package.priority = main or tuple(known), Priority.NVIDIA
        package.limit = "essential" if main else "optional"


def _is_nvidias(package: Distribution, path: str) -> bool:
    """Whether a file is NVIDIA's own, by its package, its folder or its name."""
    is_named_so = package.kind != "files" and _NVIDIA_PACKAGE.match(package.name)
    return bool(is_named_so or _TOOLKIT_FOLDER.match(path) or whole_library_of(basename(path)))
