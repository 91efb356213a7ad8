"""Which packages are here only for a part of another: one backend, or one helper on the CPU."""

from functools import cached_property
from posixpath import join

from cudafit.facts.behaviours import behaviours_of, generates_kernels
from cudafit.facts.libraries import touches_gpu
from cudafit.facts.project import is_nvidia_library
from cudafit.packages.site import Distribution, Site
from cudafit.reach.imports import DryImports


class Dependencies:
    """Tells which packages are *aside*: needed only for a part of another package.

    A package is aside if all that require it reach the GPU without importing it.
    """

    def __init__(self, site: Site, imports: DryImports) -> None:
        self._site, self._imports = site, imports
        self._packages = {p.name: p for p in site.packages if p.kind == "python"}
        self._aside: dict[str, str] = {}

    def optional_for(self, package: Distribution) -> str:
        """Returns the name of a package that this one is aside to; empty if it is needed."""
        # Wrappers import their framework late, and it is their way to the GPU all the same.
        row = package.framework
        is_a_host = row and _uses_gpu(package) and (row.serves or not row.compiles)
        if is_a_host or not self._can_be_imported(package):
            return ""
        if not (_bears_on_gpu(package) or self._imports.may_not_load(package)):
            return ""
        others = (each for user, each in self._imports.chosen.items() if user is not package)
        if any(package.name in imported.needed_packages for imported in others):
            return ""
        return self._aside_through_parents(package)

    def _aside_through_parents(self, package: Distribution) -> str:
        """Returns a package that this one is aside to, if it is aside in each that requires it."""
        if package.name not in self._aside:
            self._aside[package.name] = ""  # until it is known, since requirements may go round
            parents = [] if package.is_asked else self._parents.get(package.name, [])
            names = [self._aside_in(parent, package) for parent in parents]
            self._aside[package.name] = names[0] if names and all(names) else ""
        return self._aside[package.name]

    def _aside_in(self, parent: Distribution, package: Distribution) -> str:
        """Returns the parent's name if it can do without the package; else what it is aside to."""
        can_do_without = self._has_another_way(parent, package) or not self._leads_to_gpu(package)
        if not self._is_imported_by(parent, package) and can_do_without:
            return parent.name
        return self._aside_through_parents(parent)

    def _leads_to_gpu(self, package: Distribution) -> bool:
        """Whether the package, or any that it requires, bears on the GPU."""
        below = (self._packages.get(name) for name in self._site.required_by(package))
        return any(_bears_on_gpu(other) for other in (package, *below) if other)

    def _is_imported_by(self, parent: Distribution, package: Distribution) -> bool:
        """Whether the parent's import needs the package. True also where that cannot be told."""
        imported = self._imports.of(parent)
        needed = {name for binary in parent.binaries.values() for name in binary.linkage.needed}
        is_linked = any(binary.linkage.soname in needed for binary in package.binaries.values())
        return is_linked or not imported.is_read or package.name in imported.needed_packages

    def _has_another_way(self, parent: Distribution, package: Distribution) -> bool:
        """Whether the parent reaches the GPU without the package: by its kernels, or others'."""
        others = (self._packages.get(name) for name in parent.always_requires)
        return any(binary.judged_code for binary in parent.binaries.values()) or any(
            _uses_gpu(other) and (other.framework or self._is_imported_by(parent, other))
            for other in others
            if other and other is not package and self._can_be_imported(other)
            if not (other.framework and other.framework.serves)
        )

    def _can_be_imported(self, package: Distribution) -> bool:
        """Whether the package is used by importing it.

        A wheel of libraries alone is loaded in ways that no import shows.
        """
        is_library = is_nvidia_library(package.name) or package.kind != "python"
        folders = (join(package.folder, *module.split(".")) for module in package.modules)
        has_source = any(self._site.tree.resolve(f"{folder}/__init__.py") for folder in folders)
        return package.is_imported or (has_source and not is_library)

    @cached_property
    def _parents(self) -> dict[str, list[Distribution]]:
        """For each package's name, the packages that always require it."""
        parents: dict[str, list[Distribution]] = {}
        for package in self._packages.values():
            for name in package.always_requires:
                parents.setdefault(name, []).append(package)
        return parents


def _bears_on_gpu(package: Distribution) -> bool:
    """Whether the package is a framework, uses the GPU, or has builds that do."""
    return bool(package.framework) or _uses_gpu(package) or _has_gpu_builds(package)


def _uses_gpu(package: Distribution) -> bool:
    """Whether the package generates kernels, or has a binary that touches the GPU."""
    generates = generates_kernels(package.name, package.version)
    return generates or any(map(touches_gpu, package.binaries.values()))


def _has_gpu_builds(package: Distribution) -> bool:
    """Whether the package is known to have builds for the GPU, whichever this one is."""
    return any(row.has_gpu_builds for row in behaviours_of(package.name, package.version))
