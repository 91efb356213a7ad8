"""What software needs: its packages, their binaries, and how much each binary matters."""

from collections.abc import Callable, Collection
from enum import Enum
from functools import cache
from posixpath import basename, normpath
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from cudafit.model.binary import Binary, CodeGroup
from cudafit.model.image import Image
from cudafit.model.imports import ImportFailure
from cudafit.model.paths import shown_path
from cudafit.model.project import Project
from cudafit.model.target import Os
from cudafit.model.versions import Version

Role = Literal["essential", "candidate", "optional", "unreached"]
"""A candidate is one of several entry points, of which the package needs at least one."""

ROLES: tuple[Role, ...] = get_args(Role)
Tool = Literal["cc", "python-headers", "nvcc", "ptxas", "libdevice"]
PackageKind = Literal["python", "deb", "conda", "files"]


def lesser_role(*roles: Role) -> Role:
    """Returns the role that matters least."""
    return max(roles, key=ROLES.index)


class PlaceKind(str, Enum):
    """Why a loader looks in a folder. The values are what reports say."""

    PROGRAM = "the program"
    PATH = "its path"
    PRELOAD_VARIABLE = "LD_PRELOAD"
    PRELOAD_FILE = "/etc/ld.so.preload"
    RPATH = "RPATH"
    LIBRARY_PATH = "LD_LIBRARY_PATH"
    RUNPATH = "RUNPATH"
    CACHE = "ld.so.cache"
    DEFAULT = "the default folders"
    PACKAGE_PRELOAD = "a preload by path"
    TOOLKIT = "the CUDA toolkit"
    BESIDE = "the folder of what is being loaded"
    PROGRAM_FOLDER = "the program's folder"
    ADDED = "the folders of os.add_dll_directory"
    SYSTEM = "Windows' folders"
    DLL_PATH = "PATH"
    ON_REQUEST = "a preload that the program must ask for"


class Place(NamedTuple):
    """A folder in which a loader looks, and the reason."""

    kind: PlaceKind
    folder: str
    holder: str = ""
    """The name of the file whose RPATH or RUNPATH it is."""

    @property
    def rule(self) -> str:
        """The reason as reports word it, such as "RPATH of libtorch.so"."""
        return f"{self.kind.value} of {self.holder}" if self.holder else self.kind.value


@cache
def described(places: tuple[Place, ...]) -> tuple[str, ...]:
    """Returns a line for each rule among the places, such as "LD_LIBRARY_PATH: /a:/b"."""
    by_rule: dict[str, dict[str, None]] = {}
    for place in places:
        by_rule.setdefault(place.rule, {})[shown_path(normpath(place.folder))] = None
    separator = ";" if any("\\" in folder for each in by_rule.values() for folder in each) else ":"
    return tuple(f"{rule}: {separator.join(folders)}" for rule, folders in by_rule.items())


class Absent(Struct, frozen=True, kw_only=True):
    """A library that was looked for and not found."""

    soname: str
    role: Role
    feature: str = ""
    tried: tuple[Place, ...] = ()
    linked: bool = True
    """False when it is opened by name at run time."""
    uses_path: bool = True
    """False on Windows where Python loads it, since Python ignores PATH."""
    is_unseen: bool = False
    """It belongs in a folder that could not be looked into, and is taken to be there."""

    @property
    def searched(self) -> tuple[str, ...]:
        """The places that were tried, as a line for each rule."""
        return described(self.tried)


class Resolved(Struct, frozen=True, kw_only=True):
    """A library that was looked for, and the copy that won."""

    soname: str
    path: str
    """Where the loader found it."""
    location: str
    binary: Binary
    owner: str | None
    place: Place
    tried: tuple[Place, ...] = ()
    """The places before that one."""

    @property
    def rule(self) -> str:
        """The loader's rule that found it, as reports word it."""
        return self.place.rule

    @property
    def searched(self) -> tuple[str, ...]:
        """The places that were tried first, as a line for each rule."""
        return described(self.tried)

    @property
    def is_the_systems(self) -> bool:
        """Whether it was found through ld.so.cache, or in one of the system's own folders."""
        return self.place.kind in (PlaceKind.CACHE, PlaceKind.DEFAULT, PlaceKind.SYSTEM)


class File(Struct, frozen=True, kw_only=True):
    """A binary as one package uses it. It may belong to another package, or to the system."""

    path: str
    """To show: relative to the artifact where it lies inside it."""
    location: str
    binary: Binary
    owner: str | None
    """The package that it came with; None for the system's."""
    role: Role
    """How much it matters that it loads."""
    gpu_role: Role
    """How much it matters that its kernels run. Some are linked always and called seldom."""
    feature: str = ""
    variant: str = ""
    """Of the files that have one, only those of a single variant are ever loaded."""
    chain: tuple[str, ...] = ()
    """The names of the files that lead to it, from the package's entry point."""
    links: tuple[Resolved, ...] = ()
    absent: tuple[Absent, ...] = ()

    @property
    def name(self) -> str:
        return basename(self.path)


class Overwritten(Struct, frozen=True):
    """A binary that a package installed, and that is no longer the one it installed."""

    location: str
    by: str | None
    """The package whose file is there now; None if it is gone."""
    is_essential: bool = False
    """It is gone, and the package's import is known to need it."""


class CondaPackage(Struct, frozen=True):
    """A package as conda records it."""

    name: str
    version: str
    depends: tuple[str, ...] = ()


class DirectUrl(Struct, frozen=True):
    """Where a package was installed from, if not from an index."""

    url: str
    """As pip takes it, with a repository's commit. It has no login."""
    editable: bool = False


class Package(Struct, frozen=True, kw_only=True):
    """One package of an artifact, with every binary that it would load."""

    name: str
    version: str = ""
    kind: PackageKind = "files"
    conda: CondaPackage | None = None
    """What conda calls it, if it came from there. A Python distribution may have."""
    framework: str | None = None
    requires: tuple[str, ...] = ()
    """The names of all that it may need, under any extra or marker."""
    requirements: tuple[str, ...] = ()
    """Its own metadata's whole lines: `Requires-Dist`, conda's `depends` or Debian's `Depends`."""
    installer: str = ""
    """Such as "pip", "uv" or "conda". Empty if it is not installed, or nothing says."""
    origin: DirectUrl | None = None
    platforms: tuple[str, ...] = ()
    """As its metadata declares them."""
    cuda: Version = ()
    files: tuple[File, ...] = ()
    overwritten: tuple[Overwritten, ...] = ()
    limit: Role = "essential"
    """The most that a fault in it can matter."""
    serves: str = ""
    """If it is here only for a part of another package, that part."""
    lacks: tuple[tuple[Tool, str], ...] = ()
    """What it calls as it runs and would not find, each with a line of evidence."""
    imports: tuple[str, ...] = ()
    """The modules that its users import, in order."""
    import_failure: ImportFailure | None = None
    """Why its import fails, unless that is a fault of one of its files."""
    has_sdist: bool | None = None
    """Whether the index lists this release's source; None where no index was asked."""
    repository: str = ""
    """Where its metadata says that its source is."""

    @property
    def label(self) -> str:
        """Its name and its version, to show."""
        return f"{self.name} {self.version}".strip()


class Artifact(Struct, frozen=True, kw_only=True):
    """The software that is judged: its packages, and what is known of where they lie."""

    name: str
    packages: tuple[Package, ...]
    os: Os = "linux"
    """The system whose loader it was followed through."""
    installed: bool = False
    """An environment: what it lacks, nothing else will supply."""
    resolved: bool = False
    """Not installed, but with every dependency that an installer would add."""
    host: str | None = None
    """The machine whose system libraries it was loaded with."""
    variables: dict[str, str] = {}
    """The loader's variables, as it was loaded."""
    is_conda: bool = False
    python: str | None = None
    """The interpreter that its fixes should call."""
    python_version: Version = ()
    asked_python: str | None = None
    index_url: str | None = None
    """With `asked_python`, the flags that chose its files, for fixes to repeat. It has no login."""
    skipped: tuple[str, ...] = ()
    """What may hold binaries and was not read, each with the reason."""
    has_stopped_fix: bool = False
    image: Image | None = None
    """For a container image or a root file system."""
    project: Project | None = None
    """For what is judged by the files that declare it."""
    kernel_names: Callable[[File, Collection[CodeGroup]], list[str]]
    """Reads on demand, since only a fault needs them."""

    def package_named(self, name: str | None) -> Package | None:
        return next((package for package in self.packages if package.name == name), None)
