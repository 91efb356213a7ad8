"""Whether a library would load at all, which the dry import needs to know at each `try`.

It errs towards yes: any package's copy of a library counts. The rules then look more closely.
"""

from collections.abc import Iterator
from posixpath import basename

from cudafit.facts.frameworks import called_symbols, frameworks
from cudafit.facts.libraries import comes_with_driver, is_everywhere, is_usual, may_be_the_systems
from cudafit.loader.process import Process
from cudafit.loader.search import Found, Loaded, Miss
from cudafit.model.artifact import PlaceKind
from cudafit.model.imports import ImportFailure
from cudafit.model.symbols import not_exported
from cudafit.model.versions import leading_version
from cudafit.packages.site import Site


class NativeLoads:
    """Tries libraries in one process, which keeps those that load."""

    def __init__(self, site: Site, interpreter: Process) -> None:
        self._site, self._process = site, interpreter
        self._hosts = [p for p in site.packages if p.framework and p.framework.symbols]
        numpy = next((package for package in site.packages if package.name == "numpy"), None)
        self._numpy = leading_version(numpy.version) if numpy else ()
        self._loadable: set[str] = set()

    def failure(self, target: str) -> ImportFailure | None:
        """Returns why the library at this path, or of this name, would not load."""
        owner = self._site.owners.get(target)
        # A framework finds its libraries in ways of its own, which its row describes.
        if (
            target in self._loadable
            or self._site.search.os != "linux"
            or (owner and owner.framework)
        ):
            return None
        process = self._process.fork()
        loaded = process.open(target, rescue=self._any_copy)
        if isinstance(loaded, Miss):
            return self._absent(target)
        unchecked = [one for one in _with_needs(loaded) if one.found.real not in self._loadable]
        failures = [found for one in unchecked for found in self._faults_of(one, loaded)]
        if not failures:
            self._process = process
            self._loadable.update(one.found.real for one in unchecked)
        return min(failures, key=lambda failure: failure.may_be_supplied, default=None)

    def _absent(self, target: str) -> ImportFailure | None:
        """Returns the failure for a library that is not found; None if the machine supplies it."""
        if "/" not in target and self._is_given(target):
            return None
        return ImportFailure(
            kind="library",
            text=f"{basename(target)} is not found",
            missing=basename(target) if "/" in target else "",
            sonames=() if "/" in target else (target,),
            may_be_supplied=not self._site.installed and "/" not in target,
        )

    def _faults_of(self, one: Loaded, first: Loaded) -> Iterator[ImportFailure]:
        """Yields the reasons why `one`, which is `first` or a dependency, keeps `first` out."""

        def failure(text: str, may_be_supplied: bool = False) -> ImportFailure:
            files = (first.found.real,)
            return ImportFailure(
                kind="library", text=text, files=files, may_be_supplied=may_be_supplied
            )

        owner = self._site.owners.get(one.found.real)
        if not owner or owner.framework:
            return
        absent = [name for name, need in one.needs.items() if isinstance(need, Miss)]
        for name in (name for name in absent if not self._is_given(name)):
            is_open = may_be_the_systems(name) or not self._site.is_whole
            yield failure(f"{name} is not found", is_open and not self._site.installed)
        if all(map(may_be_the_systems, absent)) and (lacking := self._lacking_symbols(one, first)):
            yield failure(f"{one.name}: undefined symbol: {lacking[0]}")
        binary = one.found.binary
        is_for_older = binary.numpy_1 == "c-api" and self._numpy >= (2,)
        is_for_newer = () < self._numpy < binary.oldest_numpy
        if (is_for_older or is_for_newer) and one is first and binary.kind == "module":
            yield failure(f"{one.name} was compiled for another NumPy")

    def _lacking_symbols(self, one: Loaded, first: Loaded) -> list[str]:
        """Returns the framework's symbols that `one` calls and nothing in reach exports."""
        for host in self._hosts:
            if names := called_symbols(one.found.binary, frameworks()[host.framework_name or ""]):
                owner = self._site.owners[one.found.real]
                binaries = [*host.binaries.values(), *owner.binaries.values()]
                binaries += (other.found.binary for other in _with_needs(first))
                return not_exported(names, (binary.linkage.exports for binary in binaries))
        return []

    def _is_given(self, name: str) -> bool:
        """Whether the driver or the future machine is taken to supply this library."""
        is_common = is_everywhere(name) or is_usual(name)
        return comes_with_driver(name) or (is_common and not self._site.installed)

    def _any_copy(self, name: str) -> Found | None:
        """Returns any package's copy of a library, or None."""
        copies = self._site.by_soname.get(name, ())
        found = (self._site.search.at(path, PlaceKind.PACKAGE_PRELOAD) for path in copies)
        return next(filter(None, found), None)


def _with_needs(first: Loaded) -> list[Loaded]:
    """Returns a library, and all that loading it loads."""
    found, seen = [first], {first}
    for loaded in found:
        new = [n for n in loaded.needs.values() if isinstance(n, Loaded) and n not in seen]
        seen.update(new)
        found += new
    return found
