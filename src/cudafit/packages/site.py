"""Packages as they lie in a tree, before anything is known of how they load."""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from posixpath import basename

from msgspec.structs import replace

from cudafit.facts.frameworks import framework_of, frameworks
from cudafit.facts.libraries import cuda_of_soname, whole_library_of
from cudafit.facts.project_records import DllLoading, Framework
from cudafit.facts.windows import loading_of
from cudafit.files.tree import Tree
from cudafit.formats.binary import may_be_binary
from cudafit.loader.glibc import GlibcSearch
from cudafit.loader.search import LibrarySearch
from cudafit.loader.windows import WindowsSearch
from cudafit.model.artifact import CondaPackage, DirectUrl, Overwritten, PackageKind, Role
from cudafit.model.binary import Binary, BinaryKind
from cudafit.model.image import Image
from cudafit.model.target import Os
from cudafit.model.text import normalised
from cudafit.model.versions import Version
from cudafit.packages.environment import Environment

_NAME = re.compile(r"[\w.-]+")
_PYTHON_IN_PATH = re.compile(r"(?:/python3\.|\.cpython-3|\.cp3)([0-9]+)")
_SKIPPED_FOLDERS = ("__pycache__", ".git")


class Priority(IntEnum):
    """The order of judging. A package is judged on its own only if no earlier one uses a GPU."""

    FIRST = 0
    LIBRARIES = 1
    NVIDIA = 2


@dataclass(eq=False)
class Distribution:
    """One package. `Package` explains the fields that the two share."""

    name: str
    folder: str
    """Paths are shown, and Python modules named, from here."""
    version: str = ""
    kind: PackageKind = "files"
    requires: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    binaries: dict[str, Binary] = field(default_factory=dict)
    overwritten: list[Overwritten] = field(default_factory=list)
    starts: tuple[str, ...] | None = None
    """The only files that may be entry points, where its source knows."""
    priority: Priority = Priority.FIRST
    limit: Role = "essential"
    """The most that a fault in it can matter."""
    conda: CondaPackage | None = None
    repository: str = ""
    requirements: tuple[str, ...] = ()
    installer: str = ""
    origin: DirectUrl | None = None
    has_sdist: bool | None = None
    is_asked: bool = False
    """The user is known to have asked for it by name."""
    problem: str = ""
    """Why the GPU code that it may hold cannot be read."""
    modules: tuple[str, ...] = ()
    """Its topmost modules and packages, such as `cv2` or `nvidia.dali`."""

    @cached_property
    def always_requires(self) -> list[str]:
        """The names in its requirements, less those of extras, which the user asked for."""
        lines = (line for line in self.requirements if "extra" not in line.partition(";")[2])
        return [normalised(match[0]) for line in lines if (match := _NAME.match(line))]

    def relative(self, path: str) -> str:
        """Returns a path relative to the package's folder, if it lies below that."""
        return path.removeprefix(self.folder.rstrip("/") + "/")

    @cached_property
    def framework_name(self) -> str | None:
        return framework_of(self.name) if self.kind == "python" else None

    @property
    def framework(self) -> Framework | None:
        return frameworks()[self.framework_name] if self.framework_name else None

    @property
    def on_windows(self) -> DllLoading | None:
        """How it loads its DLLs, where the tables say."""
        return loading_of(self.framework_name or self.name) if self.kind == "python" else None

    def way_of_loading(self, os: Os) -> Framework | None:
        """Returns its framework's row, with the files that it has on this system."""
        if os != "windows":
            return self.framework
        if not (own := self.on_windows):
            return None
        row = self.framework or Framework(packages=())
        opens = row.opens if own.opens is None else own.opens
        return replace(
            row, essential=own.essential, optional=own.optional, opener=own.opener, opens=opens
        )

    @cached_property
    def is_imported(self) -> bool:
        """Whether it is a framework or has extension modules, rather than only libraries."""
        has_modules = any(binary.kind == "module" for binary in self.binaries.values())
        return self.kind == "python" and (has_modules or self.framework is not None)

    @cached_property
    def cuda(self) -> Version:
        """The CUDA release that most of it was built with."""
        built = [b for b in self.binaries.values() if b.kind != "object" and not b.compiler]
        if with_code := [b for b in built if b.judged_code and b.toolkit]:
            return max(with_code, key=lambda b: sum(g.fatbins for g in b.code)).toolkit
        linked = (cuda_of_soname(name) for binary in built for name in binary.linkage.needed)
        return max((*linked, *(binary.runtime for binary in built)), default=())


@dataclass(eq=False)
class Site:
    """Packages that share one tree and one loader. `Artifact` explains the shared fields."""

    name: str
    search: LibrarySearch
    packages: list[Distribution]
    installed: bool = False
    python: str | None = None
    """The interpreter's path in the tree."""
    environment: Environment | None = None
    image: Image | None = None
    unbuilt: list[Distribution] = field(default_factory=list)
    """The packages that an installer would build from source. They are not in the tree."""
    resolved: bool = False
    asked_python: str | None = None
    index_url: str | None = None
    skipped: tuple[str, ...] = ()
    chosen_for: Version = ()
    """The Python that its wheels were chosen for, where they were."""
    omits_packages: bool = False
    """Of its conda packages, only those that bear on the GPU were read."""

    def __post_init__(self) -> None:
        """Strips the readings of another system's binaries, such as pip's launchers for Windows."""
        os = self.search.os
        for package in self.packages:
            for path in [p for p, b in package.binaries.items() if _os_of(p, b) not in (None, os)]:
                if not (binary := package.binaries.pop(path)).problem:
                    kind: BinaryKind = "program" if binary.kind == "program" else "library"
                    package.binaries[path] = Binary(kind=kind, system=binary.system)

    @property
    def tree(self) -> Tree:
        return self.search.tree

    @property
    def is_whole(self) -> bool:
        """Whether these are all the Python packages that there are, or will be."""
        return (self.installed or self.resolved) and not self.omits_packages

    @cached_property
    def site_folders(self) -> list[str]:
        """The environment's site folders, or else its Python packages' folders, or else `/`."""
        if self.environment:
            return self.environment.site_folders
        return list(dict.fromkeys(p.folder for p in self.packages if p.kind == "python")) or ["/"]

    @cached_property
    def python_version(self) -> Version:
        """The Python's major and minor version. Empty if nothing shows it."""
        if self.chosen_for:
            return self.chosen_for[:2]
        on_windows = self.environment.on_windows if self.environment else None
        if on_windows and on_windows.version:
            return on_windows.version[:2]
        for paths in (self.site_folders, self.owners):
            if minors := Counter(m[1] for m in map(_PYTHON_IN_PATH.search, paths) if m):
                return (3, int(minors.most_common(1)[0][0]))
        return ()

    def required_by(self, package: Distribution) -> set[str]:
        """Returns the names of all that a package may need, directly or through others."""
        names = list(package.requires)
        for name in names:
            names += [other for other in self._requires.get(name, ()) if other not in names]
        return set(names)

    @cached_property
    def _requires(self) -> dict[str, list[str]]:
        """For each package, the names of its requirements that are in the site."""
        there = {package.name for package in self.packages}
        return {p.name: [name for name in p.requires if name in there] for p in self.packages}

    @cached_property
    def owners(self) -> dict[str, Distribution]:
        """The package of each binary, by path."""
        return {path: package for package in self.packages for path in package.binaries}

    @cached_property
    def by_soname(self) -> dict[str, list[str]]:
        """The paths of the libraries that a package could preload, by soname and by file name."""
        paths: dict[str, list[str]] = {}
        for path, package in self.owners.items():
            binary = package.binaries[path]
            # Frameworks preload from wheels; a system's or conda's copy must be on the search path.
            if package.starts is not None and whole_library_of(basename(path)):
                continue
            if binary.kind in ("library", "module", "damaged") and "/stubs/" not in path:
                own = basename(path).lower() if self.search.os == "windows" else basename(path)
                for name in {binary.linkage.soname or own, own}:
                    paths.setdefault(name, []).append(path)
        return paths


def binaries_below(tree: Tree, folder: str) -> dict[str, Binary]:
    """Returns the binaries below a folder, by their real paths."""
    return tree.binaries(sorted(possible_binaries_below(tree, folder)))


def possible_binaries_below(tree: Tree, folder: str) -> dict[str, str]:
    """Returns the real path of each file that may be a binary, with a path of it in the folder.

    A link counts where it leads to a file, as in a linked environment.
    """
    paths: dict[str, str] = {}
    for path, kind in tree.walk(folder, _SKIPPED_FOLDERS):
        if may_be_binary(path.rpartition("/")[2]):
            if kind == "file":
                paths[path] = path
            elif (real := tree.resolve(path)) and tree.kind(real) == "file":
                paths.setdefault(real, path)
    return paths


def _os_of(path: str, binary: Binary) -> Os | None:
    """Returns the system that a binary is for. None for what either may load, as bare GPU code."""
    if binary.system == "Windows" or (binary.problem and path.lower().endswith((".dll", ".pyd"))):
        return "windows"
    return "linux" if binary.arch or (binary.problem and ".so" in basename(path)) else None


def main_os(packages: list[Distribution]) -> Os:
    """Returns the system that the packages are for.

    That is Windows if most of the wheels' tags say so or, without tags, if all the binaries do.
    """
    if tags := [tag for package in packages for tag in package.platforms if tag != "any"]:
        windows_tags = [tag for tag in tags if tag.startswith("win")]
        return "windows" if len(windows_tags) > len(tags) / 2 else "linux"
    systems = {
        _os_of(path, binary)
        for package in packages
        for path, binary in package.binaries.items()
        if not binary.problem and (package.kind == "files" or binary.kind != "program")
    }
    return "windows" if systems - {None} == {"windows"} else "linux"


def main_arch(packages: list[Distribution], os: Os = "linux") -> str:
    """Returns the CPU architecture that most of that system's binaries are for."""
    binaries = (pair for package in packages for pair in package.binaries.items())
    arches = [b.arch for path, b in binaries if b.arch and _os_of(path, b) == os]
    return max(sorted(set(arches), reverse=os == "windows"), key=arches.count, default="x86_64")


def search_within(tree: Tree, packages: list[Distribution]) -> LibrarySearch:
    """Returns a loader's search that sees no system library, for packages on no machine yet."""
    if main_os(packages) == "windows":
        return WindowsSearch(tree, main_arch(packages, "windows"), system=False)
    return GlibcSearch(tree, main_arch(packages), system=False)
