"""What a rule or a log concludes, with its facts. A report's Finding is made from it last."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from cudafit.model.artifact import File, Tool
from cudafit.model.findings import Cause, Conclusion, Severity
from cudafit.model.imports import ImportFailure
from cudafit.model.project import Line
from cudafit.model.remedies import Remedy
from cudafit.model.target import Gpu, Target
from cudafit.model.versions import Version


class NeedsKernels(Struct, frozen=True):
    """Kernels for the fault's GPU."""

    machine_code: Literal["or-ptx", "preferred", "only"] = "or-ptx"
    is_refused: bool = False
    """The release's own code refuses the GPU, so that no build of it would do."""


class NeedsGpuBuild(Struct, frozen=True):
    """The package's build for NVIDIA's GPUs."""


class NeedsCuda(Struct, frozen=True):
    """A driver that reports at least this CUDA; or else software that asks for less."""

    cuda: Version
    compiles_ptx: bool = False


class NeedsDriverFor(Struct, frozen=True):
    """A whole driver that knows this GPU."""

    gpu: Gpu
    oldest_branch: int = 0


class NeedsLibrary(Struct, frozen=True):
    """Shared libraries that the loader can find, with these symbol versions and symbols."""

    sonames: tuple[str, ...]
    versions: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    at_all: bool = True
    """False where the copy that was found may still work."""
    oldest: Version = ()


class NeedsGlibc(Struct, frozen=True):
    """A glibc of at least this version; or else software that asks for less."""

    version: Version


class NeedsIntactFiles(Struct, frozen=True):
    """This package's files, as it installed them."""

    package: str | None


class NeedsMatchingBuild(Struct, frozen=True):
    """A build of the fault's package that goes with the installed release of this one."""

    package: str
    releases: str = ""
    """Those of this one that would do, where it is the simpler of the two to move."""


class NeedsWorkingImport(Struct, frozen=True):
    """Releases with which the fault's package can be imported."""

    failure: ImportFailure


class NeedsRequirement(Struct, frozen=True):
    """One of these requirements met, as an advisory says."""

    requirements: tuple[str, ...]
    in_place_of: tuple[str, ...] = ()
    """Patterns for the names of packages that are all builds of the fault's one."""


class NeedsToolkit(Struct, frozen=True):
    """This release of the CUDA toolkit, to build with."""

    release: Version


class NeedsTools(Struct, frozen=True):
    """Compilers and their files, which a package calls as it runs."""

    names: tuple[Tool, ...]


class NeedsHostCompiler(Struct, frozen=True):
    """A C++ compiler that nvcc accepts."""

    newest_gcc: int | None
    has_one: bool


Need = (
    NeedsKernels
    | NeedsGpuBuild
    | NeedsCuda
    | NeedsDriverFor
    | NeedsLibrary
    | NeedsGlibc
    | NeedsIntactFiles
    | NeedsMatchingBuild
    | NeedsToolkit
) | (NeedsTools | NeedsHostCompiler | NeedsWorkingImport | NeedsRequirement)


class Culprit(NamedTuple):
    """A file at fault. Its owner is often another package than the one that would fail."""

    location: str
    owner: str | None


class Fault(Struct, frozen=True, kw_only=True):
    """One thing that is wrong, with the facts from which its cures are chosen.

    Nothing reads `summary`, `evidence`, `details` or `wont_help` back.
    """

    cause: Cause
    severity: Severity
    summary: str
    evidence: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    wont_help: str | None = None
    package: str | None = None
    """The one that would fail."""
    files: tuple[Culprit, ...] = ()
    gpu: Gpu | None = None
    """The one that the package was judged on."""
    need: Need | None = None
    found: tuple[str, ...] = ()
    """What is there in its place: a version, a package, or the locations of the wrong copies."""
    remedies: tuple[Remedy, ...] = ()
    """Those that take no choice of package, driver or build. They are offered first."""
    judged_on: Target | None = None
    """The machine as the rule saw it, which inside an image is not the host."""
    follows: Cause | None = None
    """It is only a consequence, as long as the package has a fault of that cause."""
    behind: "Fault | None" = None
    """A worse fault, without whose cure its own is of no use."""
    in_doubt: bool = False
    """An error, but for something that could not be seen."""
    is_echo: bool = False
    """It says nothing more where the package has another fault of this cause, as bad or worse."""
    is_of_the_mix: bool = False
    """It comes from having several kinds of GPU, each of which would do alone."""
    ignored: bool = False
    origin: Line | None = None
    """The line of a project that brought the package."""
    advisory: str | None = None
    """For a known issue, the id of its advisory."""


class Premise(NamedTuple):
    """What a verdict takes for granted."""

    text: str
    need: Need | None = None
    from_system: bool = False
    """NVIDIA's libraries that no package brings."""


def culprits(files: Iterable[File]) -> tuple[Culprit, ...]:
    """Returns each file's location and owner, for `Fault.files`."""
    return tuple(Culprit(file.location, file.owner) for file in files)


def as_undecided(fault: Fault, why: str) -> Fault:
    """Returns a package's error as undecided, with `why` as evidence.

    Other faults stay as they are.
    """
    if fault.severity != "error" or not fault.package:
        return fault
    return replace(fault, severity="undecided", evidence=(*fault.evidence, why), in_doubt=True)


def is_blocking(fault: Conclusion) -> bool:
    """Whether a fault or a finding is an error, or may be one."""
    return fault.severity in ("error", "undecided")
