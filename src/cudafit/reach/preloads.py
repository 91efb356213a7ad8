"""The libraries that a package's Python loads by path, which the loader alone would not find."""

import re
from collections.abc import Iterator
from functools import cached_property
from posixpath import join

from cudafit.facts.libraries import is_everywhere, library_of, soname_in, split_soname
from cudafit.facts.project import is_nvidia_library
from cudafit.facts.project_records import Framework
from cudafit.loader.search import Found
from cudafit.model.artifact import Place, PlaceKind
from cudafit.model.versions import leading_version, parse_version
from cudafit.packages.site import Distribution, Site
from cudafit.reach.imports import PackageImport

_SHARED_FOLDER = re.compile(r"/nvidia/cu[0-9]+/")


class Preloads:
    """Tells which installed libraries one package is known, or is taken, to load by path."""

    def __init__(self, site: Site, package: Distribution, imported: PackageImport) -> None:
        self._site, self._package, self._imported = site, package, imported

    def listed(self, framework: Framework) -> Iterator[str]:
        """Yields the files of NVIDIA's wheels that a framework's facts say it loads by path."""
        if self._site.installed:
            for name, text in framework.preloads_if.items():
                if text not in (self._site.tree.text(join(self._package.folder, name)) or ""):
                    return
        if not self._package.cuda or self._only_searches:
            return
        for stem in framework.preloads:
            wanted = soname_in(stem, self._package.cuda)
            for soname, paths in self._site.by_soname.items():
                if split_soname(soname)[0] == stem and wanted in (None, soname):
                    copies = self._for_its_cuda(list(filter(self._in_nvidia_wheel, paths)))
                    yield from copies[:1]

    def find(self, name: str) -> Found | None:
        """Returns a library off the search path that the package or its imports load by path."""
        search, framework = self._site.search, self._package.framework
        if is_everywhere(name) and not self._site.installed:
            return None  # the system's copy comes first, though it is not in sight
        for path in self._for_its_cuda(self._site.by_soname.get(name, [])):
            owner = self._site.owners[path]
            if (
                self._preloads_from(owner, name)
                and not self._is_anothers_copy(name, owner)
                and (found := search.at(path, PlaceKind.PACKAGE_PRELOAD))
            ):
                return found
        if framework and framework.toolkit_folders and self._site.installed:
            roots = [
                search.variables.get(key) for key in ("CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME")
            ]
            for root in filter(None, [*roots, "/usr/local/cuda"]):
                for lib in ("lib64", "lib"):
                    if found := search.look(Place(PlaceKind.TOOLKIT, join(root, lib)), name):
                        return found
        return None

    @cached_property
    def _only_searches(self) -> bool:
        """Whether this release of a framework is too old to preload NVIDIA's wheels."""
        framework, release = self._package.framework, leading_version(self._package.version)
        return bool(
            framework and release and release < parse_version(framework.only_searches_before)
        )

    def _for_its_cuda(self, paths: list[str]) -> list[str]:
        """Returns the copies of a library that suit the package's CUDA, the best first.

        cuSPARSE and cuRAND keep their sonames in CUDA 13, whose wheels share a folder. pip leaves
        the wheels of an earlier torch behind, and a framework looks only in its own.
        """
        if not self._package.cuda:
            return paths
        own = f"/nvidia/cu{self._package.cuda[0]}/"
        if self._package.framework:
            paths = [path for path in paths if own in path or not _SHARED_FOLDER.search(path)]
        return sorted(paths, key=lambda p: (own not in p, bool(_SHARED_FOLDER.search(p))))

    def _in_nvidia_wheel(self, path: str) -> bool:
        return self._site.owners[path].relative(path).startswith("nvidia/")

    def _is_anothers_copy(self, name: str, owner: Distribution) -> bool:
        """Whether `owner` keeps this toolkit library for itself, out of a framework's sight.

        Triton brings a CUPTI, where torch would never look for one.
        """
        is_aside = owner.framework.serves if owner.framework else owner.is_imported
        is_toolkits = (library := library_of(name)) and not library.own_release
        is_other = owner is not self._package and self._package.framework
        return bool(self._site.is_whole and is_other and is_aside and is_toolkits)

    def _preloads_from(self, owner: Distribution, name: str) -> bool:
        """Whether code that the dry import could not follow is taken to load this copy by path."""
        is_nvidias = is_nvidia_library(owner.name)
        if self._only_searches and is_nvidias:
            return False
        is_open = not self._site.is_whole or (
            self._package.kind != "python" and self._site.resolved
        )
        if is_open or self._package.framework or owner.framework:
            return True
        loaders = self._imported.loaders
        if owner is self._package:
            return bool(loaders) or not (self._site.installed or self._imported.is_read)
        # NVIDIA's wheels hold no Python to load them; other library wheels usually do.
        if owner.name in self.dependencies and not is_nvidias:
            return True
        signs: tuple[str, ...] = ("nvidia", "pathfinder", split_soname(name)[0].removeprefix("lib"))
        if owner.name in self.dependencies:
            signs += ("preload",)  # the paths may be in a file of data
        return any(sign in source.text for source in loaders for sign in signs)

    @cached_property
    def dependencies(self) -> set[str]:
        """The names of all that the package may need, directly or through others."""
        return self._site.required_by(self._package)
