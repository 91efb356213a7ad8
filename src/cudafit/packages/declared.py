"""What installed packages declare that they need, and which of that holds."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from cudafit.index.platform import Platform
from cudafit.model.errors import CudafitError
from cudafit.model.text import normalised
from cudafit.packages.site import Distribution


class Dependency(NamedTuple):
    """A requirement that the package `holder` declares."""

    holder: str
    name: str
    specifier: SpecifierSet
    extras: frozenset[str] = frozenset()

    @property
    def requirement(self) -> Requirement:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return Requirement(f"{self.name}{extras}{self.specifier}")

    def is_met(self, packages: Mapping[str, Distribution]) -> bool:
        """Whether it is among these packages, in a release that the specifier allows."""
        there = packages.get(self.name)
        return there is not None and allows(self.specifier, there.version)


def allows(specifier: SpecifierSet, version: str) -> bool:
    """Whether a specifier admits a version. Only an empty one admits what cannot be parsed."""
    try:
        return not specifier or specifier.contains(version, prereleases=True)
    except ValueError:
        return False


def needs(
    packages: Mapping[str, Distribution], platform: Platform, starts: Iterable[str] | None = None
) -> list[Dependency]:
    """Returns the dependencies of `starts`, or else of all packages, and of all that those need.

    An extra counts if a package asks for it.
    """
    pending = [(name, "") for name in (packages if starts is None else starts)]
    seen, found = set(pending), []
    for name, extra in pending:
        if name not in packages:
            continue
        for need in _declared(packages[name], extra, platform):
            found.append(need)
            further = {(need.name, other) for other in ("", *need.extras)} - seen
            seen |= further
            pending += sorted(further)
    return found


def _declared(package: Distribution, extra: str, platform: Platform) -> Iterator[Dependency]:
    """Yields the dependencies that a package declares for this extra and this platform."""
    for line in package.requirements:
        if ("extra" in line or not extra) and (need := _parse_dependency(line, extra, platform)):
            yield need._replace(holder=package.name)


@cache
def _parse_dependency(line: str, extra: str, platform: Platform) -> Dependency | None:
    """Returns the dependency in a `Requires-Dist` line. None if it is invalid or does not apply."""
    # Most lines are for extras that no one asked for, and parsing them is slow.
    if not extra and "; extra ==" in line and " or " not in line:
        return None
    try:
        required = Requirement(line)
        applies = platform.holds(required.marker, extra=extra)
    except (InvalidRequirement, CudafitError):
        return None
    if not applies:
        return None
    extras = frozenset(map(normalised, required.extras))
    return Dependency("", normalised(required.name), required.specifier, extras)
