"""Follows a package's entry points through the loader, giving each binary its role."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain, groupby
from posixpath import dirname, normpath
from typing import cast

from msgspec.structs import replace

from cudafit.facts.behaviours import behaviours_of
from cudafit.facts.frameworks import framework_of
from cudafit.facts.libraries import (
    comes_with_driver,
    is_everywhere,
    library_of,
    soname_in,
    split_soname,
    touches_gpu,
)
from cudafit.facts.project_records import Framework
from cudafit.loader.process import Process
from cudafit.loader.search import Found, Loaded, Miss
from cudafit.model.artifact import (
    ROLES,
    Absent,
    File,
    Place,
    PlaceKind,
    Resolved,
    Role,
    lesser_role,
)
from cudafit.model.versions import leading_version, parse_version
from cudafit.packages.site import Distribution, Site
from cudafit.reach.entry_points import EntryPoints, Start
from cudafit.reach.imports import DryImports
from cudafit.reach.preloads import Preloads
from cudafit.reach.promotion import promote_if_none_loads, promote_shared

_DRIVER = "libcuda.so.1"


class Reach:
    """The files that one package loads, up to those that another package answers for."""

    def __init__(
        self, site: Site, package: Distribution, base: Process, imports: DryImports
    ) -> None:
        """Follows all of the package's entry points at once, and fills `files` with their roles."""
        self._site = site
        self._package = package
        entry_points = EntryPoints(site, package, imports)
        self._imported = entry_points.imported
        self._preloads = Preloads(site, package, self._imported)
        self.process = base.fork()
        """The process once the package is in use."""
        self.files: dict[str, File] = {}
        self._starts = entry_points.starts()
        self._reached_by: dict[str, set[str]] = {}
        essential = [start for start in self._starts if start.role == "essential"]
        self._follow_essential(essential)
        for start in self._starts:
            if start.role != "essential" and start.path not in self.files:
                self._follow(start, self.process.fork())
        promote_shared(self.files, self._starts, self._reached_by)
        promote_if_none_loads(self.files, self._starts, self._reached_by, package)
        self.after_import = self._after_import(base, essential)
        """The process that a package which is imported after this one starts from."""

    def _after_import(self, base: Process, essential: list[Start]) -> Process:
        """Returns the process without the libraries that a framework opens only at first use."""
        framework = self._package.framework
        if not framework or framework.loads_at_import is None or self._site.search.os != "linux":
            return self.process
        process = base.fork()
        for start in essential:
            self._load(start.path, process)
        for loaded in self.process.libraries():
            if split_soname(loaded.name)[0] in framework.loads_at_import:
                self._load(loaded.found.path, process)
        return process

    def _follow_essential(self, starts: list[Start]) -> None:
        """Follows the essential starts, with what a framework preloads and opens by name."""
        framework = self._package.way_of_loading(self._site.search.os)
        if not framework:
            self._follow_import()
            for start in starts:
                if start.path not in self.files or start.gpu_limit == "essential":
                    self._follow(start, self.process.fork())
            return
        openers = {}
        for position, start in enumerate(starts):
            if position == framework.preloads_late:
                self._preload(framework)
            loaded = self._follow(start, self.process.fork() if start.variant else self.process)
            if loaded and fnmatchcase(loaded.name, framework.opener):
                openers[start.variant] = loaded, start
        if self._package.cuda:
            for opener, start in openers.values():
                self._open_listed(framework, opener, start)

    def _follow_import(self) -> None:
        """Loads what the package's import does, in its order: each helps those after it."""
        for path, load in self._imported.loads.items():
            owner = self._site.owners.get(path)
            is_telling = owner in (None, self._package) or touches_gpu(owner.binaries[path])
            if not load.failed and (is_telling or (owner and not owner.is_imported)):
                self._load(path, self.process)

    def _follow(self, start: Start, process: Process) -> Loaded | None:
        """Loads one start, records the files that it reaches, and returns it as loaded."""
        if self._package.binaries[start.path].kind == "program":
            process = self._new_process(start.path)
            loaded: Loaded | Miss | None = process.main
        else:
            loaded = self._load(start.path, process)
        if not isinstance(loaded, Loaded):
            binary = self._package.binaries[start.path]
            place = Place(PlaceKind.PATH, dirname(start.path))
            loaded = Loaded(Found(start.path, start.path, binary, place), None)
        if not (start.plugin and self._lacks_foreign_library(loaded)):
            self._visit(loaded, start, lesser_role(start.role, start.gpu_limit), process)
        return loaded

    def _new_process(self, path: str) -> Process:
        """Returns a new process that runs this program."""
        return Process(self.process.search, path, self._rescue)

    def _load(self, path: str, process: Process) -> Loaded | Miss:
        """Loads a library by its path, as the package's Python would."""
        return process.open(path, rescue=self._rescue)

    def _open(self, name: str, caller: Loaded, process: Process) -> Loaded | Miss:
        """Loads a library by name, as `caller` asks for it while it runs."""
        return process.open(name, caller, self._rescue)

    def _system_name(self, soname: str) -> str:
        """Returns this system's name for one of NVIDIA's libraries."""
        return soname

    def _as_asked(self, holder: Loaded, name: str) -> str:
        """Returns a needed library's name as `holder` spells it."""
        return name

    def _is_given(self, name: str) -> bool:
        """Whether the target machine is to supply this library."""
        return comes_with_driver(name)

    def _uses_path(self, start: Start) -> bool:
        """Whether Windows' PATH is searched for what this start links."""
        return True

    def _is_taken_for_granted(self, name: str) -> bool:
        """Whether the library belongs in a folder out of sight, and is taken to be there."""
        return False

    def _lacks_foreign_library(self, loaded: Loaded) -> bool:
        """Whether the file links a missing library that is neither NVIDIA's nor the machine's."""
        return self._site.is_whole and any(
            isinstance(result, Miss)
            and not (library_of(name) or self._is_given(name) or self._is_taken_for_granted(name))
            and (self._site.installed or not is_everywhere(name))
            for name, result in loaded.needs.items()
        )

    def _visit(self, root: Loaded, start: Start, gpu_role: Role, process: Process) -> None:
        """Records a loaded file and all that it links or opens, with the roles of `start`."""
        pending = [(root, start, gpu_role)]
        for loaded, start, gpu_role in pending:
            if not self._record(loaded, start, gpu_role):
                continue
            for name, result in loaded.needs.items():
                if isinstance(result, Miss):
                    self._note_absent(loaded, name, result, start, linked=True)
                    continue
                self._note_link(loaded, name, result)
                if self._is_responsible_for(result):
                    pending.append((result, *self._as_dependency(result, start, gpu_role)))
            pending += self._sublibraries(loaded, start, gpu_role, process)
            if not self._package.way_of_loading(process.search.os):
                pending += self._named_libraries(loaded, start, process)
            if self._opens_driver(loaded, start):
                self._note_link(loaded, _DRIVER, process.fork().open(_DRIVER, loaded))

    def _opens_driver(self, loaded: Loaded, start: Start) -> bool:
        """Whether the file opens libcuda by name.

        The CUDA runtime does, and so do the frameworks that load the runtime by name.
        """
        is_opener = loaded.found.real == start.path and self._package.framework is not None
        binary = loaded.found.binary
        return bool(binary.runtime or (is_opener and self._package.cuda))

    def _record(self, loaded: Loaded, start: Start, gpu_role: Role) -> bool:
        """Adds a file or raises its roles, and returns whether to visit its dependencies."""
        path = loaded.found.real
        self._reached_by.setdefault(path, set())
        is_new_to_start = start.path not in self._reached_by[path]
        self._reached_by[path].add(start.path)
        if known := self.files.get(path):
            better = ROLES.index(gpu_role) < ROLES.index(known.gpu_role)
            self.files[path] = replace(
                known,
                role=min(known.role, start.role, key=ROLES.index),
                gpu_role=gpu_role if better else known.gpu_role,
                feature=start.feature if better else known.feature,
                variant=known.variant if known.variant == start.variant else "",
            )
            return better or (
                is_new_to_start and (start.role == "candidate" or bool(known.variant))
            )
        owner = self._site.owners.get(path)
        self.files[path] = File(
            path=owner.relative(path) if owner else normpath(loaded.found.path),
            location=path,
            binary=loaded.found.binary,
            owner=owner.name if owner else None,
            role=start.role,
            gpu_role=gpu_role,
            feature=start.feature,
            variant=start.variant,
            chain=tuple(link.name for link in loaded.lineage())[:0:-1],
        )
        return True

    def _is_responsible_for(self, loaded: Loaded) -> bool:
        """Whether a dependency is judged as part of this package.

        The driver is the target's, and a package that can be imported is judged on its own.
        """
        owner = self._site.owners.get(loaded.found.real)
        if comes_with_driver(loaded.name):
            return False
        return owner is None or owner is self._package or not owner.is_imported

    def _as_dependency(self, loaded: Loaded, start: Start, gpu_role: Role) -> tuple[Start, Role]:
        """Returns a dependency's start and GPU role, lowered if it is a seldom used library."""
        library = library_of(loaded.found.binary.linkage.soname)
        framework = self._package.framework
        makes_all = framework.compiles if framework else not self._has_kernels
        if not library or (loaded.found.binary.compiler and makes_all):
            return start, gpu_role
        if library.seldom:
            return start, "unreached"
        if library.feature:
            return start._replace(feature=library.feature), lesser_role(gpu_role, "optional")
        return start, gpu_role

    @cached_property
    def _has_kernels(self) -> bool:
        """Whether the package has kernels of its own, or requires a framework."""
        own = self._package.binaries.values()
        return any(b.judged_code for b in own) or any(map(framework_of, self._package.requires))

    def _note_link(self, holder: Loaded, name: str, result: Loaded | Miss) -> None:
        """Records on `holder` which file it got for a name, if it got one."""
        file, name = self.files[holder.found.real], self._as_asked(holder, name)
        if isinstance(result, Loaded) and all(known.soname != name for known in file.links):
            found = result.found
            owner = self._site.owners.get(found.real)
            place = found.place
            if place.kind is PlaceKind.PATH and "/" not in name:
                place = place._replace(kind=PlaceKind.PACKAGE_PRELOAD)
            link = Resolved(
                soname=name,
                path=normpath(found.path),
                location=found.real,
                binary=found.binary,
                owner=owner.name if owner else None,
                place=place,
                tried=found.tried,
            )
            self.files[file.location] = replace(file, links=(*file.links, link))

    def _note_absent(
        self, holder: Loaded, name: str, miss: Miss, start: Start, linked: bool
    ) -> None:
        """Records on `holder` a library that is missing, unless the target is to supply it."""
        file, name = self.files[holder.found.real], self._as_asked(holder, name)
        if not self._is_given(name) and all(known.soname != name for known in file.absent):
            absent = Absent(
                soname=name,
                role=start.role,
                feature=start.feature,
                tried=miss.tried,
                linked=linked,
                uses_path=not linked or self._uses_path(start),
                is_unseen=self._is_taken_for_granted(name),
            )
            self.files[file.location] = replace(file, absent=(*file.absent, absent))

    def _sublibraries(
        self, loaded: Loaded, start: Start, gpu_role: Role, process: Process
    ) -> Iterator[tuple[Loaded, Start, Role]]:
        """Opens the parts of a library such as cuDNN, and yields those found with their roles."""
        soname = loaded.found.binary.linkage.soname or ""
        # A bundled copy carries its whole release in its name, and still asks by the major.
        library, number = library_of(soname), split_soname(soname)[1].partition(".")[0]
        if not library:
            return
        # The parts load at first use, so a package that is imported later does not inherit them.
        in_use = process.fork()
        plain_name = self._system_name(f"{split_soname(soname)[0]}.so.{number}")
        is_second_copy = soname != plain_name and process.has(plain_name)
        for entry in library.opens.get(number, ()):
            stem, is_extra = entry.lstrip("?"), entry.startswith("?")
            name = self._system_name(f"{stem}.so.{number}")
            result = self._open(name, loaded, in_use)
            self._note_link(loaded, name, result)
            if isinstance(result, Loaded) and stem in library.spare:
                yield result, start, "unreached"
            elif isinstance(result, Loaded):
                yield result, start, lesser_role(gpu_role, "optional") if is_extra else gpu_role
            elif not is_extra:
                use = start
                if is_second_copy and stem in library.opened_by_any_use:
                    feature = f"programs in which no other package has used {library.title} first"
                    use = start._replace(role="optional", feature=feature)
                self._note_absent(loaded, name, result, use, linked=False)

    def _named_libraries(
        self, loaded: Loaded, start: Start, process: Process
    ) -> Iterator[tuple[Loaded, Start, Role]]:
        """Opens the math libraries that a file names, and yields those found with their roles.

        Unless a table says more, each counts as one feature. Any release named will do.
        """
        rows = behaviours_of(self._package.name, self._package.version)
        needed = {stem for row in rows for stem in row.opens}
        for library, alike in groupby(loaded.found.binary.opens, library_of):
            results = {name: self._open(name, loaded, process) for name in alike}
            title = library.title if library else ""
            if any(split_soname(name)[0] in needed for name in results):
                use = start
            else:
                use = start._replace(role="optional", feature=f"what it does through {title}")
            for name, result in results.items():
                if isinstance(result, Loaded):
                    self._note_link(loaded, name, result)
                    yield result, use, use.role
                    break
            else:
                self._note_absent(loaded, name, cast(Miss, result), use, linked=False)

    def _open_listed(self, framework: Framework, opener: Loaded, start: Start) -> None:
        """Opens and records the libraries that a framework's facts say it opens by name."""
        linked = {
            split_soname(name)[0]
            for file in self.files.values()
            for name in file.binary.linkage.needed
        }
        for stem, feature in framework.opens.items():
            names = [] if stem in linked else self._names_to_open(framework, stem)
            results = [self._open(name, opener, self.process) for name in names]
            role: Role = "optional" if feature else "essential"
            use = start._replace(role=role, feature=feature)
            fallbacks = self._fallback_names(framework, stem) if names else []
            tried = chain(results, (self._open(name, opener, self.process) for name in fallbacks))
            if loaded := next((r for r in tried if isinstance(r, Loaded)), None):
                self._note_link(opener, loaded.name, loaded)
                self._visit(loaded, *self._as_dependency(loaded, use, role), self.process)
            elif results and isinstance(results[-1], Miss):
                self._note_absent(opener, names[-1], results[-1], use, linked=False)

    def _names_to_open(self, framework: Framework, stem: str) -> list[str]:
        """Returns the sonames under which this release of a framework asks for a library."""
        release = leading_version(self._package.version) or (9999,)
        is_unversioned = release < parse_version(framework.unversioned_before)
        if self._site.installed and is_unversioned and self._site.search.os == "linux":
            return [f"{stem}.so"]
        if stem == "libcudnn":
            return [
                self._system_name(f"{stem}.so.{major}") for major in framework.cudnn_majors(release)
            ]
        return list(map(self._system_name, filter(None, [soname_in(stem, self._package.cuda)])))

    def _fallback_names(self, framework: Framework, stem: str) -> list[str]:
        """Returns what the framework opens where its own CUDA's library is missing."""
        since = framework.takes_older_nvrtc_since
        is_recent = since and leading_version(self._package.version) >= parse_version(since)
        if stem == "libnvrtc" and is_recent and self._package.cuda >= (13,):
            return [self._system_name("libnvrtc.so.12")]
        return []

    def _preload(self, framework: Framework) -> None:
        """Loads the libraries of NVIDIA's wheels that the framework's Python loads by path."""
        for path in self._preloads.listed(framework):
            self.process.open(path, rescue=self._rescue)

    def _rescue(self, name: str) -> Found | None:
        """Returns a library off the search path that the package or its imports load by path."""
        return self._preloads.find(name)
