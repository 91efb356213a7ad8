"""What goes wrong only on Windows: error 193, an old C++ runtime, and two OpenMP runtimes."""

from collections.abc import Iterator

from cudafit.facts.windows import is_visual_cpp, loading_of, toolset_with_new_mutex
from cudafit.model.artifact import File, PlaceKind
from cudafit.model.faults import Fault, NeedsIntactFiles, NeedsLibrary, Premise, culprits
from cudafit.model.paths import shown_path
from cudafit.model.remedies import SetVariable, in_shell
from cudafit.model.text import listing
from cudafit.model.versions import dotted, leading_version, parse_version
from cudafit.rules.case import Case
from cudafit.rules.gpu.use import package_uses_cuda
from cudafit.rules.libraries.links import chain, links

_OPENMP = "libiomp5md.dll"
_TITLES = {"i386": "32-bit Windows", "x86_64": "64-bit Windows", "aarch64": "Windows on Arm"}


def judge_refused(case: Case) -> Iterator[Fault]:
    """Yields a fault for a file that Windows finds and will not load (error 193)."""
    refused = [file for file in case.files if _why_refused(file, case.target.arch)]
    if worst := case.worst(refused):
        severity, files = worst
        file = files[0]
        found = [(holder, link) for holder, link in links(case) if link.location == file.location]
        is_own = file.owner is not None
        yield Fault(
            cause="unreadable" if file.binary.problem else "wrong-platform",
            severity=severity,
            summary=f"Windows will not load {file.name} (error 193): "
            + _why_refused(file, case.target.arch),
            evidence=tuple(chain(*found[0])) if found else (shown_path(file.location),),
            files=culprits(files if is_own or not found else [found[0][0]]),
            need=NeedsIntactFiles(file.owner) if is_own else NeedsLibrary((file.name,)),
            found=() if is_own else (file.location,),
        )


def _why_refused(file: File, arch: str) -> str:
    """Returns why Windows would refuse the file; empty if it would not."""
    binary = file.binary
    if binary.system != "Windows" or (binary.arch in (None, arch) and not binary.problem):
        return ""
    return binary.problem or f"it is built for {_TITLES.get(binary.arch or '', binary.arch)}"


def judge_cpp_runtime(case: Case) -> Iterator[Fault]:
    """Yields a warning if an old msvcp140.dll would serve code built for the newer mutex."""
    if not (case.package.framework or package_uses_cuda(case.package)):
        return
    first = toolset_with_new_mutex()
    for file, link in links(case):
        is_old = link.soname.lower() == "msvcp140.dll" and () < link.binary.file_version < first
        locks = is_old and any("_Mtx_lock" in group.names for group in file.binary.linkage.imports)
        if locks and file.binary.linker >= first and file.role == "essential":
            yield Fault(
                cause="library-conflict",
                severity="warning",
                summary=f"the {link.soname} that would load is of Visual C++ "
                f"{dotted(link.binary.file_version[:2])}, and {file.name} was built with "
                f"{dotted(file.binary.linker)}",
                evidence=(
                    *chain(file, link),
                    "this may work, or crash at import with error 1114 or an access violation",
                ),
                files=culprits([file]),
                need=NeedsLibrary((link.soname,), at_all=False),
                found=(link.location,),
                is_echo=True,
            )
            return


def judge_openmp(case: Case) -> Iterator[Fault]:
    """Yields a note if the package loads its own OpenMP runtime beside another package's.

    Windows shares a DLL that is asked for by name, and not one that is loaded by its path.
    """
    loading = loading_of(case.package.framework or case.package.name)
    own = [file for file in case.files if file.name.lower() == _OPENMP]
    if not (own and loading and loading.loads_all and case.artifact.installed):
        return
    files = (file for package in case.artifact.packages for file in package.files)
    copies = (file for file in files if file.name.lower() == _OPENMP and file.role == "essential")
    if others := {file.owner for file in copies if file.location != own[0].location and file.owner}:
        yield Fault(
            cause="library-conflict",
            severity="note",
            summary=f"{case.package.name} loads its own {_OPENMP}, "
            f"beside that of {listing(sorted(others))}",
            evidence=('a program that uses both may stop with "OMP: Error #15"',),
            remedies=(
                in_shell(
                    "If it does, use them in separate processes or, at some risk, allow both",
                    SetVariable("KMP_DUPLICATE_LIB_OK", "TRUE"),
                ),
            ),
        )


def windows_premises(case: Case) -> Iterator[Premise]:
    """Yields what is taken for granted on Windows: the C++ runtime, or a call to preload DLLs."""
    gaps = (gap for file in case.files for gap in file.absent if gap.role != "optional")
    if any(is_visual_cpp(gap.soname) and gap.is_unseen for gap in gaps):
        yield Premise("needs Microsoft's Visual C++ runtime")
    package = case.package
    loading = loading_of(package.framework or package.name)
    asked = [link for _, link in links(case) if link.place.kind is PlaceKind.ON_REQUEST]
    if loading and asked:
        has_call = leading_version(package.version) >= parse_version(loading.on_request_since)
        ways = [f"a call to {loading.on_request}"] if has_call and loading.on_request else []
        if all(link.owner == "torch" for link in asked):
            ways.append("`import torch`")
        yield Premise(f"needs {listing(ways, last='or')} before {package.name} first uses the GPU")


PACKAGE_RULES = (judge_refused, judge_cpp_runtime, judge_openmp)
