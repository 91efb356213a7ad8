"""What an environment has on disk, and which of it cudafit may change."""

import platform
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname, join, normpath, relpath

from cudafit.facts.windows import python_of
from cudafit.files.disk import DiskTree
from cudafit.index.platform import Platform
from cudafit.model.errors import CudafitError
from cudafit.model.target import Target
from cudafit.model.text import normalised
from cudafit.model.versions import leading_version, parse_version
from cudafit.packages.distributions import record_rows
from cudafit.packages.site import Distribution, Site
from cudafit.packages.windows_python import is_embedded

_PYTHON = re.compile(r"/python(3\.[0-9]+)/")


class Inventory:
    def __init__(self, site: Site, keep: Collection[str] = ()) -> None:
        if not (site.environment and site.environment.site_folders) or site.image:
            raise CudafitError(f"{site.name} is not a Python environment, which is what fix mends")
        assert isinstance(site.tree, DiskTree)
        self.site, self.tree = site, site.tree
        self.prefix = self.tree.resolve(site.environment.prefix) or site.environment.prefix
        self.kept = frozenset(map(normalised, keep))
        self.is_conda = self.tree.is_folder(join(self.prefix, "conda-meta"))
        is_venv = self.tree.resolve(join(self.prefix, "pyvenv.cfg"))
        self.is_systems = not (self.is_conda or is_venv or is_embedded(self.tree, self.prefix))
        self.on_windows = site.environment.on_windows
        folders = site.environment.site_folders
        own = [f for f in folders if self.is_systems or f.startswith(self.prefix + "/")]
        self.folders = own or folders[:1]
        """The site folders that are its own. New packages go into the first."""
        self._inherited = [folder for folder in folders if folder not in self.folders]
        self._records: dict[str, dict[str, int | None]] = {}

    @property
    def root(self) -> Path:
        return Path(self.tree.on_disk(self.prefix))

    def platform(self, target: Target) -> Platform:
        """The wheels must load here, and on the target too."""
        if self.on_windows and self.on_windows.version:
            return Platform(self.on_windows.version, self.site.search.arch, os="windows")
        if not (python := _PYTHON.search(self.folders[0] + "/")):
            raise CudafitError(f"cannot tell which wheels the Python of {self.site.name} takes")
        glibcs = filter(None, (target.glibc, platform.libc_ver()[1]))
        glibc = min((leading_version(version)[:2] for version in glibcs), default=())
        return Platform(parse_version(python[1]), self.site.search.arch, glibc)

    def is_pips(self, package: Distribution) -> bool:
        """Whether pip or uv could put it here again from a wheel, as far as its own files say."""
        origin = package.origin
        return (
            package.kind == "python"
            and not package.conda
            and (origin is None or origin.url.partition("#")[0].endswith(".whl"))
            and (package.name not in self._infos or bool(self.recorded(package.name)))
            and package.folder in self.folders
            and bool(package.version)
        )

    def is_replaceable(self, package: Distribution) -> bool:
        """Whether another release can take its place, if only by hiding the base Python's."""
        is_inherited = package.folder in self._inherited and not (package.conda or package.origin)
        return self.is_pips(package) or (is_inherited and bool(package.version))

    def recorded(self, name: str) -> dict[str, int | None]:
        """A distribution's files inside the environment, with their sizes."""
        if name not in self._records:
            rows = (
                (normpath(join(dirname(info), path)), size)
                for info in self._infos.get(name, ())
                for path, _, size in record_rows(self.tree.text(join(info, "RECORD")) or "")
            )
            self._records[name] = {p: size for p, size in rows if self._is_inside(p)}
        return self._records[name]

    def is_altered(self, package: Distribution) -> bool:
        """Whether one of its binaries is gone, or is not the one that it installed."""
        if self.on_windows and self._is_for_another_python(package, self.on_windows.version):
            return True
        sizes = self.recorded(package.name)
        return any(not lost.by for lost in package.overwritten) or any(
            binary.problem or (sizes.get(path) and sizes[path] != self.tree.size(path))
            for path, binary in package.binaries.items()
            if self.tree.kind(path) == "file"
        )

    def _is_for_another_python(self, package: Distribution, own: tuple[int, ...]) -> bool:
        needed = (name for binary in package.binaries.values() for name in binary.linkage.needed)
        versions = set(filter(None, map(python_of, needed)))
        return bool(own and versions) and own not in versions

    def leaving(self, names: Collection[str]) -> set[str]:
        """What goes with these distributions. A file that another lists too stays."""
        paths = {path for name in names for path in self.recorded(name)}
        if paths:
            for other in self._infos.keys() - names:
                paths.difference_update(self.recorded(other))
        for info in (info for name in names for info in self._infos.get(name, ())):
            paths.update([info, *(path for path, _ in self.tree.walk(info))])
        return paths

    def relative(self, paths: Collection[str]) -> Iterator[str]:
        """Those that are files or links of the environment. A record may name anything."""
        for path in sorted(paths):
            above = self.tree.resolve(dirname(path))
            real = join(above or "", basename(path))
            if above and self._is_inside(real) and self.tree.kind(real) in ("file", "link"):
                yield relpath(real, self.prefix)

    def _is_inside(self, path: str) -> bool:
        return self.is_systems or path.startswith(self.prefix + "/")

    @cached_property
    def _infos(self) -> dict[str, list[str]]:
        """Mixing installers can leave several for one name."""
        infos: dict[str, list[str]] = {}
        for folder in self.folders:
            for name in self.tree.names(folder):
                if name.endswith((".dist-info", ".egg-info")):
                    project = normalised(name.rpartition(".")[0].partition("-")[0])
                    infos.setdefault(project, []).append(join(folder, name))
        return infos
