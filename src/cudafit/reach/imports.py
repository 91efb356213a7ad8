"""What importing each package would import and load, and whether it would fail."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from posixpath import join
from typing import NamedTuple

from msgspec.structs import replace

from cudafit.facts.behaviours import behaviours_of
from cudafit.facts.frameworks import framework_of, frameworks
from cudafit.facts.libraries import touches_gpu
from cudafit.facts.project import is_nvidia_library
from cudafit.imports.importer import Importer
from cudafit.imports.source import ModuleSource
from cudafit.imports.values import Module
from cudafit.loader.process import Process
from cudafit.model.imports import ImportFailure
from cudafit.packages.site import Distribution, Site
from cudafit.reach.native_loads import NativeLoads
from cudafit.reach.variants import oldest_torch_if_too_new

_NOT_THE_PRODUCT = re.compile(r"tests?|testing|examples?|samples?|docs?|benchmarks?|scripts?|tools")


class Load(NamedTuple):
    """How an import comes to load one library."""

    is_needed: bool
    """It is loaded on every run, and the import would not go on without it."""
    is_guarded: bool
    """The import would go on without it."""
    failed: bool


@dataclass
class PackageImport:
    """What `import` does for one package, with all that it imports in turn."""

    modules: list[str] = field(default_factory=list)
    """Those that were imported, as the package's users would."""
    is_read: bool = False
    """Whether the package's own source was found."""
    loads: dict[str, Load] = field(default_factory=dict)
    """By path or by name, in the order of loading."""
    needed_modules: set[str] = field(default_factory=set)
    needed_packages: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    """Those that it may import, needed or not."""
    guards_unknown_load: bool = False
    """It tries a library of its own whose path could not be worked out, and can do without."""
    loaders: list[ModuleSource] = field(default_factory=list)
    """The modules that load libraries in ways that were not followed."""
    failure: ImportFailure | None = None
    counts_on_more: bool = False
    unsupplied: ImportFailure | None = None
    """How it fails unless the machine has something that none of the packages brings."""

    def needs(self, path: str) -> bool:
        """Whether the import cannot do without this file, or fails because of it."""
        blamed = (file for f in (self.failure, self.unsupplied) if f for file in f.files)
        return (path in self.loads and self.loads[path].is_needed) or path in blamed


class DryImports:
    """The dry imports of one site. Each package's is made when it is first asked for."""

    def __init__(self, site: Site, interpreter: Process) -> None:
        """Also starts to fetch the source of the remote wheels that are sure to be read."""
        self._site, self._interpreter = site, interpreter
        self._native = NativeLoads(site, interpreter)
        self._importer = Importer(site, self._native.failure, assumes_more=True)
        self._done: dict[Distribution, PackageImport] = {}
        site.tree.expect_sources([min(p.binaries) for p in _sure_to_be_read(site)])

    @cached_property
    def chosen(self) -> dict[Distribution, PackageImport]:
        """The imports of the packages that the user is taken to have chosen, and that matter."""
        pythons = [package for package in self._site.packages if package.kind == "python"]
        required = {name for package in pythons for name in package.always_requires}
        on_gpu = {package.name for package in pythons if package.framework}
        return {
            package: self.of(package)
            for package in pythons
            if package.is_asked or package.framework or package.name not in required
            if _has_libraries(package)
            or "numpy" in package.always_requires
            or on_gpu & self._site.required_by(package)
            or self._may_be_a_placeholder(package)
        }

    def _may_be_a_placeholder(self, package: Distribution) -> bool:
        """Whether it is a lone __init__.py, as projects publish whose real wheels are elsewhere."""
        folders = (join(package.folder, module) for module in package.modules)
        names = [name for folder in folders for name in self._site.tree.names(folder)]
        return not package.requirements and set(names) - {"__pycache__"} == {"__init__.py"}

    def of(self, package: Distribution) -> PackageImport:
        """Returns what importing the package does."""
        if package not in self._done:
            self._done[package] = self._import(package)
        return self._done[package]

    def matters(self, package: Distribution) -> bool:
        """Whether a verdict can depend on what this package's own import does."""
        return (
            package in self.chosen
            or any(map(touches_gpu, package.binaries.values()))
            or self.may_not_load(package)
        )

    def may_not_load(self, package: Distribution) -> bool:
        """Whether one of the package's libraries fails to load, or wants an executable stack."""
        return any(
            binary.executable_stack or self._native.failure(path)
            for path, binary in package.binaries.items()
            if binary.kind in ("module", "library")
        )

    def _import(self, package: Distribution) -> PackageImport:
        """Runs the dry import of a package's entry modules, and returns its summary."""
        if package.kind != "python" or _is_sound(package):
            return PackageImport()
        names = entry_modules(package)
        result = _summary(self._importer.run(names, package.name), package.name)
        # Where the top module is only a shell, as statsmodels' is, users import its `api`.
        is_a_shell = _has_libraries(package) and not result.loads.keys() & package.binaries.keys()
        if is_a_shell and (
            apis := [f"{name}.api" for name in names if self._has_api(package, name)]
        ):
            names = [*names, *apis]
            result = _summary(self._importer.run(names, package.name), package.name)
        result.modules = names
        result.failure = result.failure or self._lack_of_a_build(package)
        is_open = result.counts_on_more and self._site.is_whole and not result.failure
        if is_open and (raised := self._strict_importer.run(names, package.name).raised):
            result.unsupplied = replace(raised.failure, may_be_supplied=True)
        return result

    def _lack_of_a_build(self, package: Distribution) -> ImportFailure | None:
        """Returns the refusal of a package whose libraries are all built for later torches."""
        if not (oldest := oldest_torch_if_too_new(self._site, package)):
            return None
        return ImportFailure(
            kind="refusal",
            text=f"its oldest build is for torch {'.'.join(map(str, oldest))}",
            place=package.relative(min(package.binaries)),
            importer=package.name,
            suppliers=("torch",),
        )

    def _has_api(self, package: Distribution, module: str) -> bool:
        return bool(self._site.tree.resolve(join(package.folder, *module.split("."), "api.py")))

    @cached_property
    def _strict_importer(self) -> Importer:
        """An importer that takes nothing to come from outside the site's packages."""
        loads = NativeLoads(self._site, self._interpreter)
        return Importer(self._site, loads.failure, assumes_more=False)


def entry_modules(package: Distribution) -> list[str]:
    """Returns what the package's users import: as a table says, or else by the modules' names."""
    rows = behaviours_of(package.name, package.version)
    if listed := [module for row in rows for module in row.imports]:
        return listed
    name = re.sub(r"-(python|gpu|cpu|cu(da)?-?[0-9]+x?)\b", "", package.name)
    spellings = {_letters(package.name), _letters(name), _letters(name).removeprefix("py")}
    plain = (path for path, binary in package.binaries.items() if binary.kind == "library")
    libraries = {module_name(package.relative(path)) for path in plain}
    modules = (module for module in package.modules if module not in libraries)
    public = [m for m in modules if not any(part[0] == "_" for part in m.split("."))]
    named = [module for module in public if _letters(module) in spellings]
    others = [module for module in public if not _NOT_THE_PRODUCT.fullmatch(module)]
    # Of many modules that are not named for it, nothing says which its users want.
    return named or (others if len(others) == 1 else [])


def users_imports(site: Site, package: Distribution, imports: DryImports) -> list[str]:
    """Returns the entry modules, after those of the framework that its extensions link to."""
    if package.kind != "python" or (is_nvidia_library(package.name) and not package.is_imported):
        return []
    extensions = {
        module_name(package.relative(path)): binary
        for path, binary in package.binaries.items()
        if binary.kind == "module"
    }
    followed = imports.of(package).modules if imports.matters(package) else []
    modules = (
        followed
        or entry_modules(package)
        or [name for name in package.modules if name in extensions]
    )
    hosts = (p for p in site.packages if p.framework and p.framework.symbols and p is not package)
    needed = {name for binary in extensions.values() for name in binary.linkage.needed}
    linked = (host for host in hosts if needed & framework_libraries(host))
    return [*(name for host in linked for name in entry_modules(host)), *modules] if modules else []


def framework_libraries(package: Distribution) -> set[str]:
    """Returns a framework's own sonames, without OpenMP and the other runtimes it bundles."""
    sonames = {binary.linkage.soname or "" for binary in package.binaries.values()}
    prefixes = [f"lib{package.framework_name}"]
    if package.framework:
        prefixes += package.framework.libraries
    if package.on_windows:
        prefixes += package.on_windows.libraries
    return {name for name in sonames if name.startswith(tuple(prefixes))}


def import_names(package: Distribution) -> list[str]:
    """Returns the top-level modules that it has or may have, the likeliest first."""
    modules = (*entry_modules(package), *package.modules, package.name.replace("-", "_"))
    return list(dict.fromkeys(module.partition(".")[0] for module in modules))


def module_name(relative_path: str) -> str:
    """Returns an extension's module name, such as `pkg._C` for `pkg/_C.abi3.so`."""
    *folders, name = relative_path.split("/")
    return ".".join([*folders, name.partition(".")[0]])


def _letters(name: str) -> str:
    """Returns a name in lower case, without separators."""
    return re.sub(r"[-_.]", "", name).lower()


def _sure_to_be_read(site: Site) -> list[Distribution]:
    """Returns the packages with binaries whose source the dry imports are sure to need."""
    native = [p for p in site.packages if p.kind == "python" and p.binaries and entry_modules(p)]
    on_gpu = [p for p in native if p.is_asked or any(map(touches_gpu, p.binaries.values()))]
    followed = [package for package in on_gpu if not _is_sound(package)]
    # A sound package is read only for the names that others take from it.
    required = {name for package in followed for name in package.always_requires}
    return [package for package in on_gpu if package in followed or package.name in required]


def _is_sound(package: Distribution) -> bool:
    """Whether the facts say that the package's own import works, so that it is not followed."""
    return any(row.import_is_sound for row in behaviours_of(package.name, package.version))


def _has_libraries(package: Distribution) -> bool:
    return any(binary.kind in ("module", "library") for binary in package.binaries.values())


def _summary(script: Module, package: str) -> PackageImport:
    """Returns what the steps of a script, and of all that it imports, add up to."""
    result = PackageImport(failure=script.raised.failure if script.raised else None)
    seen: set[tuple[Module, bool, bool]] = set()
    pending = [(step, script, True, False) for step in reversed(script.steps)]
    while pending:
        step, holder, is_needed, is_guarded = pending.pop()
        is_needed, is_guarded = is_needed and step.is_needed, is_guarded or step.is_guarded
        result.counts_on_more |= step.counts_on_more
        if isinstance(target := step.target, str):
            _note_load(result, target, Load(is_needed, is_guarded, step.failed), holder, package)
        elif (target, is_needed, is_guarded) not in seen:
            seen.add((target, is_needed, is_guarded))
            _note_module(result, target, is_needed, package)
            if not target.is_sound:
                pending += ((s, target, is_needed, is_guarded) for s in reversed(target.steps))
    return result


def _note_load(result: PackageImport, path: str, load: Load, holder: Module, package: str) -> None:
    """Adds to the summary a library that the module `holder` loads. An empty path is unknown."""
    if path:
        # Of several ways to one library, the one that can least do without it counts.
        known = result.loads.get(path)
        if not known or load.is_needed or (known.is_guarded and not load.is_guarded):
            result.loads[path] = load
        return
    result.guards_unknown_load |= load.is_guarded and holder.owner == package
    # What some frameworks load at import is in their facts, and need not be guessed.
    framework = frameworks().get(framework_of(holder.owner or "") or "")
    if holder.source and (not framework or framework.loads_at_import is None):
        result.loaders.append(holder.source)


def _note_module(result: PackageImport, module: Module, is_needed: bool, package: str) -> None:
    """Adds an imported module to the summary of this package's import."""
    owners = {module.owner} if module.owner else set()
    result.packages |= owners
    if is_needed:
        result.needed_modules.add(module.name)
        result.needed_packages |= owners
    if module.source and module.owner == package:
        result.is_read = True
        if module.source.loads_in_a_function:
            result.loaders.append(module.source)
