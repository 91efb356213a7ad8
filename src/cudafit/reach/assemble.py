"""From packages in a tree to an Artifact."""

import dataclasses
import socket
from collections.abc import Collection
from posixpath import dirname

from msgspec.structs import replace

from cudafit.facts.advisories import advisories
from cudafit.facts.behaviours import generates_kernels
from cudafit.facts.frameworks import framework_of, frameworks
from cudafit.facts.libraries import touches_gpu
from cudafit.facts.project import is_nvidia_library
from cudafit.files.overlay import disk_below
from cudafit.loader.process import Process
from cudafit.loader.windows import WindowsSearch
from cudafit.model.artifact import ROLES, Artifact, File, Package, lesser_role
from cudafit.model.binary import Binary, CodeGroup
from cudafit.model.imports import ImportFailure
from cudafit.packages.environment import has_stopped_fix
from cudafit.packages.site import Distribution, Priority, Site
from cudafit.packages.windows_python import prefix_of
from cudafit.reach.dependencies import Dependencies
from cudafit.reach.entry_points import was_essential
from cudafit.reach.imports import DryImports, framework_libraries, users_imports
from cudafit.reach.roles import Reach
from cudafit.reach.tools import lacking_tools


def assemble(site: Site) -> Artifact:
    """Follows what each of a site's packages loads, and returns the site as an artifact."""
    search = site.search
    program = search.program if isinstance(search, WindowsSearch) else site.python
    interpreter = Process(search, program)
    imports = DryImports(site, interpreter)
    reaches = _follow_packages(site, _Follower(site, interpreter, imports))
    used = {path for reach in reaches.values() for path in reach.files}
    dependencies = Dependencies(site, imports)
    packages = [
        _package(site, contents, reaches.get(contents), used, dependencies, imports)
        for contents in site.packages
    ]
    packages = _each_failure_once(packages)
    # Reports name the first package with a fault, which should be the one the user asked for.
    packages.sort(key=lambda p: (bool(p.serves), p.framework is None, p.name))

    def kernel_names(file: File, groups: Collection[CodeGroup]) -> list[str]:
        return site.tree.kernel_names(file.location, groups)

    tree, disk = site.tree, disk_below(site.tree)
    python = disk.on_disk(site.python) if site.python and disk else None
    return Artifact(
        name=site.name,
        os=site.search.os,
        packages=(*packages, *map(_unbuilt, site.unbuilt)),
        resolved=site.resolved and site.is_whole,
        python_version=site.python_version,
        asked_python=site.asked_python,
        index_url=site.index_url,
        skipped=site.skipped,
        has_stopped_fix=bool(site.environment and has_stopped_fix(tree, site.environment.prefix)),
        installed=site.installed,
        host=socket.gethostname() if site.search.has_system and disk and not site.image else None,
        variables=site.search.own_variables() | _workarounds(site),
        is_conda=bool(site.python and tree.is_folder(_prefix_of(site.python) + "/conda-meta")),
        python=site.python if site.image else python,
        image=site.image,
        kernel_names=kernel_names,
    )


def _workarounds(site: Site) -> dict[str, str]:
    """Returns those of the site's variables that an advisory or a framework's row names."""
    named = [name for row in advisories().values() for name in row.variables]
    named += (row.variant_variable for row in frameworks().values() if row.variant_variable)
    return {name: site.search.variables[name] for name in named if name in site.search.variables}


def _prefix_of(python: str) -> str:
    return prefix_of(python) if python.endswith(".exe") else dirname(dirname(python))


class _Follower:
    """Follows each package once, in the process that its own imports have made."""

    def __init__(self, site: Site, interpreter: Process, imports: DryImports) -> None:
        self._site, self._interpreter, self._imports = site, interpreter, imports
        self._reaches: dict[Distribution, Reach | None] = {}

    def alone(self, package: Distribution) -> Reach:
        """Returns what a package loads in a new process, with no framework before it."""
        return _reach_on(self._site)(self._site, package, self._interpreter, self._imports)

    def has_own_start(self, package: Distribution) -> bool:
        """Whether it loads its libraries itself, as against only shipping them for others."""
        if package.is_imported or package.starts:
            return True
        is_chosen = package in self._imports.chosen
        return is_chosen and not package.binaries.keys().isdisjoint(self._imports.of(package).loads)

    def imported(self, package: Distribution) -> Reach | None:
        """Returns what a package loads after the frameworks that are imported before it.

        It is None for a framework that is still being followed, as requirements may go round.
        """
        if package not in self._reaches:
            self._reaches[package], base = None, self._interpreter
            for framework in self._frameworks_before(package):
                if before := self.imported(framework):
                    base = before.after_import.joined(base)
            follow = _reach_on(self._site)
            self._reaches[package] = follow(self._site, package, base, self._imports)
        return self._reaches[package]

    def _frameworks_before(self, package: Distribution) -> list[Distribution]:
        """Returns the frameworks that are imported by the time that the package loads."""
        site, row = self._site, package.framework
        names = {*package.requires, *((row.variant_follows, row.imported_after) if row else ())}
        if self._imports.matters(package):
            names |= self._imports.of(package).packages
        # A package that is here for another is loaded into that one's process.
        for chosen, imported in self._imports.chosen.items():
            is_its_user = chosen is not package and package.name in site.required_by(chosen)
            if is_its_user and not (chosen.framework or package.is_asked):
                names |= {*chosen.requires, *imported.packages}
        needed = {name for binary in package.binaries.values() for name in binary.linkage.needed}
        others = [p for p in site.packages if p.framework and p.binaries and p is not package]
        if row:
            # Of two frameworks, the one that extensions are built on comes first.
            hosts = [other for other in others if other.framework and other.framework.symbols]
            return [] if row.symbols else [host for host in hosts if host.name in names]
        return [o for o in others if o.name in names or needed & framework_libraries(o)]


def _follow_packages(site: Site, follower: _Follower) -> dict[Distribution, Reach]:
    """Returns what each package loads, for those that are judged on their own.

    A package that only ships libraries is judged as the others use it, if there are others.
    """
    reaches: dict[Distribution, Reach] = {}
    suppliers: dict[Priority, list[Distribution]] = {Priority.LIBRARIES: [], Priority.NVIDIA: []}
    for package in sorted(site.packages, key=lambda p: (not p.framework, not p.is_imported)):
        if package.priority in suppliers:
            suppliers[package.priority].append(package)
        elif package.starts:
            reaches[package] = follower.alone(_startable(package))
        elif not package.is_imported and is_nvidia_library(package.name):
            suppliers[Priority.NVIDIA].append(package)
        elif package.binaries and (reach := follower.imported(package)):
            reaches[package] = reach
    loaded = {(file.owner, p.name) for p, r in reaches.items() for file in r.files.values()}
    lent = {owner for owner, user in loaded if owner != user}
    reaches = {p: r for p, r in reaches.items() if follower.has_own_start(p) or p.name not in lent}
    for waiting in suppliers.values():
        if not any(touches_gpu(f.binary) for r in reaches.values() for f in r.files.values()):
            startable = {package: _startable(package) for package in waiting}
            reaches |= {p: follower.alone(s) for p, s in startable.items() if s.binaries}
    compilers = _sole_compilers(suppliers[Priority.NVIDIA], reaches)
    return reaches | {package: follower.alone(package) for package in compilers}


def _reach_on(site: Site) -> type[Reach]:
    """Returns the class that follows loads on the site's system."""
    if site.search.os != "windows":
        return Reach
    from cudafit.reach.windows import WindowsReach

    return WindowsReach


def _sole_compilers(
    wheels: list[Distribution], reaches: dict[Distribution, Reach]
) -> list[Distribution]:
    """Returns the compiler wheels, such as NVRTC's, that must make all of the site's kernels.

    That is so where Python code uses CUDA, and nothing that it loads holds kernels.
    """
    binaries = [file.binary for reach in reaches.values() for file in reach.files.values()]
    if any(map(_has_kernels, binaries)):
        return []
    majors = {binary.runtime[:1] for binary in binaries if binary.runtime}
    return [
        package
        for package in wheels
        if package.kind == "python"
        and any(b.compiler and b.toolkit[:1] in majors for b in package.binaries.values())
    ]


def _has_kernels(binary: Binary) -> bool:
    """Whether a binary holds kernels, or compiles them."""
    return bool(binary.judged_code or binary.compiler)


def _startable(package: Distribution) -> Distribution:
    """Returns the package with only the binaries that may be its entry points."""
    if package.starts is None:
        return package
    return dataclasses.replace(package, binaries={p: package.binaries[p] for p in package.starts})


def _serves(site: Site, name: str) -> str:
    """Returns the feature that this package provides to another, if that is all it is here for."""
    framework = frameworks().get(framework_of(name) or "")
    if not (framework and framework.serves and any(name in p.requires for p in site.packages)):
        return ""
    # If no other package has kernels, whatever requires this one has no other way to the GPU.
    others = (p for p in site.packages if p.name != name and not is_nvidia_library(p.name))
    is_aside = any(
        (p.framework and not p.framework.serves) or any(map(_has_kernels, p.binaries.values()))
        for p in others
    )
    return framework.serves if is_aside else ""


def _package(
    site: Site,
    contents: Distribution,
    reach: Reach | None,
    used: set[str],
    dependencies: Dependencies,
    imports: DryImports,
) -> Package:
    """Returns a distribution as a package, with the role of each file that it loads or holds."""
    serves = _serves(site, contents.name) if contents.framework else ""
    if not serves and (parent := dependencies.optional_for(contents)):
        serves = f"what {parent} does through {contents.name}"
    limit = lesser_role(contents.limit, "optional" if serves else "essential")
    loaded = reach.files if reach else {}
    files = [
        replace(
            file,
            role=lesser_role(file.role, limit),
            gpu_role=lesser_role(file.gpu_role, limit),
            feature=serves or file.feature,
        )
        for file in loaded.values()
    ]
    files += [
        File(
            path=contents.relative(path),
            location=path,
            binary=binary,
            owner=contents.name,
            role="unreached",
            gpu_role="unreached",
        )
        for path, binary in contents.binaries.items()
        if path not in used
    ]
    return Package(
        name=contents.name,
        version=contents.version,
        kind=contents.kind,
        conda=contents.conda,
        framework=contents.framework_name,
        requires=contents.requires,
        platforms=contents.platforms,
        cuda=contents.cuda,
        files=tuple(files),
        overwritten=tuple(
            replace(
                lost,
                is_essential=not lost.by
                and limit == "essential"
                and was_essential(imports, contents, lost.location),
            )
            for lost in contents.overwritten
        ),
        limit=limit,
        serves=serves,
        lacks=tuple(lacking_tools(site, contents)),
        repository=contents.repository,
        requirements=contents.requirements,
        installer=contents.installer,
        origin=contents.origin,
        has_sdist=contents.has_sdist,
        imports=tuple(users_imports(site, contents, imports)),
        import_failure=_import_failure(contents, imports),
    )


def _import_failure(contents: Distribution, imports: DryImports) -> ImportFailure | None:
    """Returns why the import fails, unless a rule about the package's files will say that."""
    if not imports.matters(contents):
        return None
    imported = imports.of(contents)
    failure = imported.failure or imported.unsupplied
    return failure if failure and not failure.files else None


def _each_failure_once(packages: list[Package]) -> list[Package]:
    """Leaves a failure that several imports share with one package: the one that matters most."""

    def rank(package: Package) -> tuple[int, bool]:
        """Returns a sort key: by the role that limits a package, and then its own failure first."""
        failure = package.import_failure
        return ROLES.index(package.limit), not (failure and failure.importer == package.name)

    said: set[tuple[str, str]] = set()
    kept = []
    for package in sorted(packages, key=rank):
        key = package.import_failure and (package.import_failure.place, package.import_failure.text)
        kept.append(replace(package, import_failure=None) if key in said else package)
        if key:
            said.add(key)
    return kept


def _unbuilt(contents: Distribution) -> Package:
    """Returns a package that an installer would build from source.

    If it may hold GPU code, it gets one unreadable file, which keeps the verdict open.
    """
    package = Package(
        name=contents.name, version=contents.version, kind="python", has_sdist=contents.has_sdist
    )
    unread = File(
        path=package.label,
        location="",
        binary=Binary(kind="damaged", problem=contents.problem),
        owner=package.name,
        role="essential",
        gpu_role="essential",
    )
    # One that compiles as it runs builds no kernels when it is installed.
    is_built = not generates_kernels(package.name, package.version)
    return replace(package, files=(unread,)) if contents.problem and is_built else package
