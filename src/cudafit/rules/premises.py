"""What a verdict takes for granted: what the target leaves open, or the artifact leaves out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cudafit.facts.cuda import cuda_of_driver
from cudafit.facts.libraries import NvidiaLibrary, is_everywhere, split_soname, whole_library_of
from cudafit.model.faults import NeedsCuda, NeedsGlibc, Premise
from cudafit.model.text import listing
from cudafit.model.versions import dotted, parse_version
from cudafit.rules.case import Case
from cudafit.rules.cuda_versions import FIRST_MINOR_COMPATIBLE, file_cuda
from cudafit.rules.gpu.use import uses_cuda
from cudafit.rules.libraries.dlls import windows_premises
from cudafit.rules.libraries.links import is_whole
from cudafit.rules.libraries.platform import (
    NO_EXECUTABLE_STACK,
    glibc_needed,
    needing_executable_stack,
    own_files,
    target_glibc,
)
from cudafit.rules.libraries.tools import tool_premises

_SYSTEM = "the system"


def premises(cases: Sequence[Case], oldest_driver: str | None) -> Iterator[Premise]:
    """Yields what the verdict assumes: a driver, a glibc, a variant, tools and libraries."""
    if not cases:
        return
    target = cases[0].target
    if oldest_driver and not (target.driver or target.cuda):
        need = NeedsCuda(cuda_of_driver(parse_version(oldest_driver)))
        yield Premise(f"needs driver {oldest_driver} or newer", need)
    needed = [glibc_needed(f) for case in cases for f in own_files(case) if f.role != "optional"]
    if not target.glibc and (glibc := max(needed, default=())):
        yield Premise(f"needs glibc {dotted(glibc)} or newer", NeedsGlibc(glibc))
    for case in cases:
        asking = [file for file in needing_executable_stack(case) if file.role == "essential"]
        if asking and not target_glibc(case):
            limit = dotted(NO_EXECUTABLE_STACK)
            yield Premise(f"{case.package.name} needs a glibc older than {limit}")
        variant = max((file.variant for file in case.files), default="")
        if variant and "avx" not in variant and any(map(uses_cuda, case.files)):
            yield Premise(
                f"{case.package.name} holds several builds; its {variant} build was judged"
            )
        yield from tool_premises(case)
        yield from windows_premises(case)
        if not is_whole(case):
            yield from _libraries(case)


def _libraries(case: Case) -> Iterator[Premise]:
    """Yields a premise for the absent libraries of each origin, such as the system."""
    absent = [a for file in case.files for a in file.absent if a.role != "optional" or a.feature]
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for soname in dict.fromkeys(a.soname for a in absent if not is_everywhere(a.soname)):
        library = whole_library_of(soname)
        if library is None:
            names["the system or its dependencies"][soname] = None
        elif library.is_among(case.package.requires) and not case.artifact.resolved:
            names["its dependencies"][_title(case, library, soname)] = None
        else:
            names[_SYSTEM][_title(case, library, soname)] = None
    for origin, titles in names.items():
        ordered = sorted(titles, key=lambda title: not title.startswith("CUDA"))
        yield Premise(
            f"needs {listing(ordered, most=6)} from {origin}", from_system=origin is _SYSTEM
        )


def _title(case: Case, library: NvidiaLibrary, soname: str) -> str:
    """Returns the name to show for a library, such as "cuDNN 9" or "CUDA 12"."""
    if library.own_release:
        number = split_soname(soname)[1]
        return f"{library.title} {number}" if number not in ("", "0") else library.title
    cuda = max(map(file_cuda, case.files), default=()) or case.package.cuda
    version = cuda[:1] if cuda[:1] >= (FIRST_MINOR_COMPATIBLE,) else cuda
    return f"CUDA {dotted(version)}".strip()
