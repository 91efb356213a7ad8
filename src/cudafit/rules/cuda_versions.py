"""Which CUDA a file stands on, and which drivers start that CUDA."""

from collections.abc import Sequence

from cudafit.facts.cuda import driver_floor, toolkits_for
from cudafit.facts.libraries import cuda_of_soname, library_of, split_soname
from cudafit.model.artifact import File
from cudafit.model.target import Target
from cudafit.model.versions import Version, at_least, parse_version
from cudafit.rules.case import driver_cuda

FIRST_MINOR_COMPATIBLE = 11


def file_cuda(file: File) -> Version:
    """Returns the CUDA release that a file is built on; empty for one that uses no CUDA.

    It is `(12, 8)`, or `(12,)` where only a soname tells.
    """
    binary = file.binary
    names = [*binary.linkage.needed, *(a.soname for a in file.absent if a.role == file.role)]
    runtimes = [cuda_of_soname(name) for name in names if split_soname(name)[0] == "libcudart"]
    runtime = max([binary.runtime, *runtimes])
    compiled = binary.toolkit if binary.code or binary.kind == "object" else ()
    # A library may carry a few cubins from a later major release, for GPUs that need its driver.
    if not runtime or (runtime[0] >= FIRST_MINOR_COMPATIBLE and compiled[:1] == runtime[:1]):
        runtime = max(runtime, compiled)
    with_kernels = [
        name
        for name in (binary.linkage.soname or "", *names)
        if (library := library_of(name)) and library.kernels
    ]
    return max([runtime, *map(cuda_of_soname, with_kernels)])


def driver_starts(target: Target, cuda: Version) -> bool:
    """Whether the target's driver can start this CUDA's runtime. True if no driver is given."""
    supported = driver_cuda(target)
    if supported is None or supported >= cuda:
        return True
    if cuda[0] < FIRST_MINOR_COMPATIBLE or supported[0] < cuda[0]:
        return False
    floor = driver_floor(cuda, target.os)
    if not (floor and target.driver) or target.cuda:
        return True
    if target.os == "windows" and "." not in target.driver and int(target.driver) % 5 == 0:
        return True  # a branch, whose Windows builds have higher numbers
    return at_least(parse_version(target.driver), parse_version(floor))


def usable_toolkits(targets: Sequence[Target]) -> list[Version]:
    """Returns the toolkits that compile for every GPU and start on every driver, oldest first."""
    each = [set(toolkits_for(gpu.compute)) for t in targets for gpu in t.gpus if gpu.compute]
    shared = sorted(set.intersection(*each)) if each else []
    return [kit for kit in shared if all(driver_starts(target, kit) for target in targets)]
