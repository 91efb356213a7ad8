"""Follows a package through Windows' loader, where who asks decides which folders are searched."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from posixpath import basename, dirname, join
from typing import cast

from cudafit.facts.libraries import dll_named, split_soname, whole_library_of
from cudafit.facts.project import is_nvidia_library
from cudafit.facts.project_records import DllLoading, Framework
from cudafit.facts.windows import is_visual_cpp
from cudafit.loader.process import Process
from cudafit.loader.search import Found, Loaded, Miss
from cudafit.loader.windows import WindowsSearch
from cudafit.model.artifact import Place, PlaceKind, Role
from cudafit.model.versions import dotted, leading_version, parse_version
from cudafit.packages.site import Distribution, Site
from cudafit.reach.dll_folders import LoaderSource
from cudafit.reach.entry_points import Start
from cudafit.reach.imports import DryImports
from cudafit.reach.roles import Reach

_TOOLKITS = "{PROGRAMFILES}/NVIDIA GPU Computing Toolkit/CUDA/v"
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class WindowsReach(Reach):
    """The files that one package loads on Windows."""

    def __init__(
        self, site: Site, package: Distribution, base: Process, imports: DryImports
    ) -> None:
        self._loading = package.on_windows or DllLoading()
        self._sources: dict[Distribution, LoaderSource] = {}
        self._is_by_name = False
        super().__init__(site, package, base, imports)

    @property
    def _search(self) -> WindowsSearch:
        return cast(WindowsSearch, self.process.search)

    def _follow_essential(self, starts: list[Start]) -> None:
        """Adds the DLL folders and loads of the package's import, then follows these starts."""
        self.process.search = self._search.adding(
            filter(None, map(self._filled, self._loading.adds))
        )
        swept = [self._load(path, self.process) for path in self._loaded_at_import]
        super()._follow_essential(starts)
        for loaded in swept:
            if isinstance(loaded, Loaded) and loaded.found.real not in self.files:
                self._visit(
                    loaded, Start(loaded.found.real, "essential"), "unreached", self.process
                )

    def _filled(self, folder: str) -> str | None:
        """Returns a folder with its {placeholders} filled in, or None if one is not known."""
        variables, cuda = self._search.variables, self._package.cuda[:2]
        environment = self._site.environment
        toolkit = variables.get(f"CUDA_PATH_V{dotted(cuda).replace('.', '_')}")
        folder = folder.replace("{toolkit}", "{toolkit}" if toolkit else _TOOLKITS + dotted(cuda))
        values = {**variables, "site": self._package.folder, "toolkit": toolkit}
        values["prefix"] = environment.prefix if environment else None
        is_known = all(map(values.get, _PLACEHOLDER.findall(folder)))
        return _PLACEHOLDER.sub(lambda name: values[name[1]] or "", folder) if is_known else None

    @cached_property
    def _loaded_at_import(self) -> list[str]:
        """The DLLs that the package's import loads one by one from a folder, as torch's does."""
        package, pattern = self._package, self._loading.loads_all
        if condition := self._loading.loads_all_if:
            source = self._site.installed and self._site.tree.text(
                join(package.folder, condition[0])
            )
            if not re.search(condition[1], source or ""):
                return []
        folder = join(package.folder, dirname(pattern))
        paths = (path for path in package.binaries if dirname(path) == folder)
        return [path for path in paths if fnmatchcase(package.relative(path).lower(), pattern)]

    def _follow_import(self) -> None:
        """Does nothing: each load has its own folders here, so no load helps a later one."""

    def _preload(self, framework: Framework) -> None:
        """Does nothing: `_rescue` finds what a framework preloads."""

    def _new_process(self, path: str) -> Process:
        return Process(self._search.for_program(path), path, self._rescue)

    def _load(self, path: str, process: Process) -> Loaded | Miss:
        """Loads a DLL by its path, and leaves the process with the search that such a load uses."""
        choose = self._search.for_python if self._is_pythons(path) else self._search.for_library
        process.search = choose(dirname(path))
        return process.open(path, rescue=self._rescue)

    def _is_pythons(self, path: str) -> bool:
        """Whether it is Python that loads this file."""
        is_own_call = fnmatchcase(self._package.relative(path), self._loading.by_itself)
        return not is_own_call and (self._package.kind == "python" or path.endswith(".pyd"))

    def _uses_path(self, start: Start) -> bool:
        return not self._is_pythons(start.path)

    def _open(self, name: str, caller: Loaded, process: Process) -> Loaded | Miss:
        """Loads a DLL by name for `caller`, and leaves the process with a library's search."""
        process.search = cast(WindowsSearch, process.search).for_library()
        self._is_by_name = True
        try:
            return process.open(name, caller, self._rescue)
        finally:
            self._is_by_name = False

    def _system_name(self, soname: str) -> str:
        return dll_named(soname)

    def _is_given(self, name: str) -> bool:
        return self._search.is_given(name)

    def _is_taken_for_granted(self, name: str) -> bool:
        return is_visual_cpp(name) and not self._search.system_folder

    def _opens_driver(self, loaded: Loaded, start: Start) -> bool:
        return False

    def _as_asked(self, holder: Loaded, name: str) -> str:
        asked = (group.library for group in holder.found.binary.linkage.imports)
        return next((dll for dll in asked if dll.lower() == name), name)

    def _sublibraries(
        self, loaded: Loaded, start: Start, gpu_role: Role, process: Process
    ) -> Iterator[tuple[Loaded, Start, Role]]:
        """Yields a library's parts, the DLLs its imports are forwarded to, and delayed ones."""
        for name in self._forwarded(loaded):
            result = process.open(name, loaded, self._rescue)
            yield from self._noted(loaded, name, result, start, gpu_role)
        if gpu_role == "unreached":
            return
        yield from super()._sublibraries(loaded, start, gpu_role, process)
        binary = loaded.found.binary
        by_name = binary.opens if whole_library_of(loaded.name) else ()
        for name in (*binary.linkage.delayed, *by_name):
            feature = (
                "convolutions" if name in by_name else f"what {loaded.name} does through {name}"
            )
            use = start._replace(role="optional", feature=feature)
            # A delayed import may serve a feature of Windows, or of a product that few users have.
            result = self._open(name, loaded, process.fork())
            if isinstance(result, Loaded) or whole_library_of(name) or name in by_name:
                yield from self._noted(loaded, name, result, use, "optional", linked=False)

    def _forwarded(self, loaded: Loaded) -> Iterator[str]:
        """Yields the DLLs to which the functions that a file imports are forwarded."""
        for group in loaded.found.binary.linkage.imports:
            supplier = loaded.needs.get(group.library.lower())
            if isinstance(supplier, Loaded) and (
                forwards := supplier.found.binary.linkage.forwards
            ):
                for name in forwards.keys() & group.names.split("\n"):
                    yield forwards[name].rpartition(".")[0].removesuffix(".dll") + ".dll"

    def _noted(
        self,
        holder: Loaded,
        name: str,
        result: Loaded | Miss,
        start: Start,
        gpu_role: Role,
        linked: bool = True,
    ) -> Iterator[tuple[Loaded, Start, Role]]:
        """Records a request's result on `holder`, and yields the DLL if it is to be visited."""
        if isinstance(result, Miss):
            self._note_absent(holder, name, result, start, linked)
        else:
            self._note_link(holder, name, result)
            if self._is_responsible_for(result):
                yield result, start, gpu_role

    def _rescue(self, name: str) -> Found | None:
        """Returns a DLL off the search path that the package or its imports bring in."""
        if self._is_given(name) or self._is_taken_for_granted(name):
            return None
        found = (self._search.look(place, name) for place in self._other_places(name))
        return next(filter(None, found), None)

    def _other_places(self, name: str) -> Iterator[Place]:
        """Yields the folders off the search path from which the package may take this DLL."""
        for path in self._site.by_soname.get(name.lower(), ()):
            if kind := self._brought_in(self._site.owners[path], path):
                yield Place(kind, dirname(path))
        if self._package.kind != "python" or not self._site.installed:
            return
        toolkit = (self._filled(f"{{CUDA_PATH}}/{below}") for below in ("bin", "bin/x64"))
        folders = filter(None, map(self._search.folder, filter(None, toolkit)))
        ways = [("PATH", place) for place in self._search.path_places()]
        ways += (("CUDA_PATH", Place(PlaceKind.TOOLKIT, folder)) for folder in folders)
        # Its source is read only once there is something to find.
        yield from (p for way, p in ways if self._search.look(p, name) and way in self._finds(name))

    def _finds(self, name: str) -> tuple[str, ...]:
        """Returns the ways, such as "PATH", in which the package looks for this DLL."""
        if not self._package.on_windows:
            return self._source_of(self._package).finds
        # An older torch tries again with PATH, for whatever its first attempt did not find.
        tries_again = self._loading.loads_all_if and self._loaded_at_import
        return self._loading.finds if whole_library_of(name) or tries_again else ()

    def _brought_in(self, owner: Distribution, path: str) -> PlaceKind | None:
        """Returns how the package gets to load this DLL of `owner`, or None if it does not."""
        package, loading = self._package, self._loading
        is_nvidias = split_soname(basename(path))[0].startswith(("libcu", "libnv"))
        if package.on_windows and owner is not package and is_nvidias:
            from_torch = owner.name == "torch" and "torch" in loading.finds
            release = leading_version(package.version)
            has_call = not release or release >= parse_version(loading.on_request_since)
            from_wheel = "/nvidia/" in path and "wheels" in loading.finds and has_call
            if from_torch or (from_wheel and loading.on_request):
                return PlaceKind.ON_REQUEST
            if from_wheel:
                return PlaceKind.PACKAGE_PRELOAD
        # The program that will load a loose file may have any folder on its PATH.
        if package.kind != "python" and (owner is package or not self._site.installed):
            return PlaceKind.PACKAGE_PRELOAD
        are_nvidias = all(is_nvidia_library(each.name) for each in (package, owner))
        if are_nvidias or (owner is package and not self._site.installed):
            return PlaceKind.PACKAGE_PRELOAD
        adders = [] if package.on_windows and owner is not package else [package]
        if owner is not package and self._imports(owner):
            adders.append(owner)
        folder = dirname(owner.relative(path))
        is_added = any(self._source_of(adder).names(folder, self._is_by_name) for adder in adders)
        return PlaceKind.PACKAGE_PRELOAD if is_added else None

    def _imports(self, other: Distribution) -> bool:
        """Whether the package requires or imports the other."""
        is_required = other.name in self._preloads.dependencies
        return is_required or other.name in self._imported.packages

    def _source_of(self, package: Distribution) -> LoaderSource:
        """Returns the package's source that deals with loading DLLs, made once for each package."""
        if package not in self._sources:
            self._sources[package] = LoaderSource(self._site.tree, package)
        return self._sources[package]
