"""What follows from a CUDA release alone, where the kernels cannot be read.

That is so for libraries that the system will supply, for cuFFT, and for run-time compilers.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudafit.facts.behaviours import behaviours_of
from cudafit.facts.cuda import chips, compiles_for, toolkits
from cudafit.facts.libraries import library_of, toolkits_with
from cudafit.model.arch import Capability
from cudafit.model.artifact import File
from cudafit.model.faults import (
    Fault,
    NeedsKernels,
    culprits,
)
from cudafit.model.findings import Severity
from cudafit.model.text import listing
from cudafit.model.versions import Version, dotted, parse_version
from cudafit.rules.case import GpuCase, doubtful, features
from cudafit.rules.cuda_versions import file_cuda


class _Unseen(NamedTuple):
    """A library or compiler whose kernels cannot be read, and the releases it may be of."""

    file: File
    """The file itself, or the one that needs it."""
    name: str
    releases: Sequence[Version]


def judge_toolkit(case: GpuCase) -> Iterator[Fault]:
    """Yields faults for unreadable code whose CUDA release has dropped or predates the GPU."""
    unseen = list(_unseen(case))
    gpu = case.capability
    dropped = [u for u in unseen if all(has_dropped(release, gpu) for release in u.releases)]
    early = [u for u in unseen if all(predates(release, gpu) for release in u.releases)]
    rows = behaviours_of(case.package.name, case.package.version)
    if any(row.needs_exact_chip for row in rows):
        compilers = (u for u in unseen if u.file.binary.compiler and u not in dropped)
        refusing = [u for u in compilers if all(compiles_for(r, gpu) is False for r in u.releases)]
        early = [u for u in early if u not in refusing]
        for severity, files in case.by_severity(
            (u.file for u in refusing), of_kernels=True
        ).items():
            yield _refused(case, severity, files, refusing)
    for severity, files in case.by_severity((u.file for u in dropped), of_kernels=True).items():
        yield _dropped(case, severity, files, [u for u in dropped if u.file in files])
    for severity, files in case.by_severity((u.file for u in early), of_kernels=True).items():
        yield _early(case, severity, files, [u for u in early if u.file in files])


def _unseen(case: GpuCase) -> Iterator[_Unseen]:
    """Yields the compilers and libraries whose GPU support only their release tells."""
    compilers = [file for file in case.files if file.binary.compiler]
    if compilers:
        # Triton, for one, brings two and uses whichever knows the GPU.
        releases = sorted(file.binary.toolkit for file in compilers)
        yield _Unseen(compilers[0], compilers[0].name, releases)
    for file in case.files:
        library = library_of(file.binary.linkage.soname)
        hides_kernels = not (file.binary.judged_code or file.binary.compiler)
        if library and library.kernels and library.sonames and hides_kernels:
            releases = [file.binary.toolkit] if file.binary.toolkit else []
            if releases := releases or list(toolkits_with(file.binary.linkage.soname or "")):
                yield _Unseen(file, file.name, releases)
        # In an environment, what is absent is missing, and that is the fault to mend first.
        if case.artifact.installed:
            continue
        for absent in file.absent:
            library = library_of(absent.soname)
            if library and library.kernels and absent.role == file.role:
                major = file_cuda(file)[:1] or case.package.cuda[:1]
                shipped = toolkits_with(absent.soname)
                same_major = [release for release in shipped if release[:1] == major]
                if releases := same_major or list(shipped):
                    yield _Unseen(file, absent.soname, releases)


def has_dropped(release: Version, gpu: Capability) -> bool:
    """Whether this CUDA release no longer supports the GPU."""
    # What one release has dropped, no later one brings back.
    known = [version for version in toolkits() if version <= release]
    return bool(known) and gpu.number < toolkits()[max(known)].oldest


def predates(release: Version, gpu: Capability) -> bool:
    """Whether this CUDA release is too old to make machine code that runs on the GPU.

    Code for an earlier chip of the same generation would do.
    """
    firsts = [
        parse_version(chip.since)
        for other, chip in chips().items()
        if other == gpu or (other.major == gpu.major and other < gpu and not chip.tegra)
    ]
    if firsts:
        return release < min(firsts)
    return release <= max(toolkits()) and gpu > max(chips())


def _label(unseen: list[_Unseen], nearest: int) -> str:
    """Returns "CUDA 12.4" for one release; of several, the major of the one at index `nearest`."""
    releases = unseen[0].releases
    return f"CUDA {dotted(releases[0]) if len(releases) == 1 else releases[nearest][0]}"


def _dropped(case: GpuCase, severity: Severity, files: list[File], unseen: list[_Unseen]) -> Fault:
    """Returns the fault that the CUDA of these files no longer supports the GPU."""
    names = listing(dict.fromkeys(u.name for u in unseen), most=3)
    return Fault(
        cause="no-kernel-image",
        severity=severity,
        summary=f"{_label(unseen, 0)} no longer supports {case.capability.sm}",
        evidence=(f"from that release: {names}", *features(files if severity != "error" else ())),
        wont_help="A newer driver or toolkit will not help: it takes a build for an older CUDA.",
        files=culprits(files),
        need=NeedsKernels(),
    )


def _refused(case: GpuCase, severity: Severity, files: list[File], unseen: list[_Unseen]) -> Fault:
    """Returns the fault that a compiler does not know the very chip, which the package needs."""
    sm = case.capability.sm
    return Fault(
        cause="cuda-predates-gpu",
        severity=severity,
        summary=f"{files[0].name} is of {_label(unseen, -1)}, and refuses to compile for {sm}",
        evidence=features(files if severity != "error" else ()),
        wont_help="A newer driver will not help: a compiler must know the very chip.",
        files=culprits(files),
        need=NeedsKernels(),
    )


def _early(case: GpuCase, severity: Severity, files: list[File], unseen: list[_Unseen]) -> Fault:
    """Returns the fault that the CUDA of these files is older than the GPU."""
    names = listing(dict.fromkeys(u.name for u in unseen), most=3)
    # A compiler that does not know the GPU can still hand the driver PTX.
    only_compilers = all(file.binary.compiler for file in files)
    return Fault(
        cause="cuda-predates-gpu",
        severity="warning" if only_compilers and severity == "error" else doubtful(severity),
        summary=f"{_label(unseen, -1)} is older than {case.capability.sm}",
        evidence=(
            f"from that release: {names}",
            "they can reach this GPU only through PTX, and whether they do is not in these files",
        ),
        wont_help="A newer toolkit beside it will not help: it is not the one that gets loaded.",
        files=culprits(files),
        need=NeedsKernels("preferred"),
    )


GPU_RULES = (judge_toolkit,)
