"""Whether a package uses an NVIDIA GPU at all: cpu-only-build, other vendors, unseen code."""

from collections.abc import Iterator

from cudafit.facts.behaviours import behaviours_of, generates_kernels
from cudafit.facts.frameworks import frameworks
from cudafit.facts.libraries import is_cuda_driver, library_of
from cudafit.facts.project import matches_any
from cudafit.model.artifact import File, Package
from cudafit.model.faults import (
    Fault,
    NeedsGpuBuild,
)
from cudafit.model.remedies import (
    Remedy,
)
from cudafit.rules.case import Case


def uses_cuda(file: File) -> bool:
    """Whether the file has GPU code, a runtime or a compiler, or is or needs a CUDA library."""
    binary = file.binary
    names = (binary.linkage.soname or "", *binary.linkage.needed, *(a.soname for a in file.absent))
    return bool(binary.code or binary.judged_code or binary.runtime or binary.compiler) or any(
        library_of(name) or is_cuda_driver(name) for name in names
    )


def package_uses_cuda(package: Package) -> bool:
    """Whether the package generates kernels, or loads a file that uses CUDA."""
    reached = (file for file in package.files if file.role != "unreached")
    return generates_kernels(package.name, package.version) or any(map(uses_cuda, reached))


def judge_gpu_use(case: Case) -> Iterator[Fault]:
    """Yields a fault for a CPU-only build, another vendor's build, or GPU code out of sight."""
    rows = behaviours_of(case.package.name, case.package.version)
    is_harmed = case.package.overwritten or any(file.binary.problem for file in case.files)
    is_whole = case.files and not is_harmed
    elsewhere = []
    if is_whole and case.artifact.os == "linux":  # the GPU builds are all for Linux
        elsewhere = [row.has_gpu_builds for row in rows if row.has_gpu_builds]
    if package_uses_cuda(case.package):
        yield from _unseen_code(case)
    elif vendors := [
        file.binary.other_vendor for file in case.package.files if file.binary.other_vendor
    ]:
        if case.package.framework or any(file.binary.other_vendor for file in case.files):
            yield Fault(
                cause="other-vendor",
                severity="undecided",
                summary=f"{case.package.label} is built for {vendors[0]} GPUs, "
                "which cudafit does not judge",
                need=NeedsGpuBuild(),
            )
    elif case.target.gpus and not case.package.serves and (_is_cpu_build(case) or elsewhere):
        is_pips_torch = case.package.name == "torch" and not case.package.conda
        hint = "PyPI's torch for Windows has no CUDA; PyTorch's own index has the others"
        yield Fault(
            cause="cpu-only-build",
            severity="warning",
            summary=f"{case.package.label} is a build without GPU code, and will use the CPU only",
            evidence=(hint,) if is_pips_torch and case.artifact.os == "windows" else (),
            wont_help="Installing a driver or a CUDA toolkit will not help.",
            need=NeedsGpuBuild(),
            remedies=tuple(map(Remedy, elsewhere)),
        )


def _unseen_code(case: Case) -> Iterator[Fault]:
    """Yields a fault if the package hands the driver kernels that none of its files shows."""
    if (
        case.package.framework
        or generates_kernels(case.package.name, case.package.version)
        or any(
            file.binary.judged_code
            or file.binary.compiler
            or "nvrtc" in str(file.binary.linkage.needed)
            for file in case.package.files
        )
    ):
        return
    for file in case.files:
        if file.binary.loads_modules and file.role == "essential":
            yield Fault(
                cause="unreadable",
                severity="undecided",
                summary=f"{file.name} loads GPU code that is not in a form cudafit can find",
                remedies=(Remedy("Check its .cubin, .fatbin or .ptx files, or their folder"),),
            )
            return


def _is_cpu_build(case: Case) -> bool:
    """Whether a package without CUDA is a framework's CPU build that nothing else completes."""
    framework = frameworks().get(case.package.framework or "")
    if not framework or not framework.cpu_build_of or not case.files:
        return False
    is_damaged = any(file.binary.problem for file in case.files)
    others = [package for package in case.artifact.packages if package is not case.package]
    # A CPU build that a GPU build has overwritten is a matter for clobbered-files.
    return not is_damaged and not any(
        matches_any(other.name, framework.gpu_plugins)
        or (other.framework == case.package.framework and package_uses_cuda(other))
        for other in others
    )


PACKAGE_RULES = (judge_gpu_use,)
