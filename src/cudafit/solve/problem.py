"""What a search starts from, and a point that it has reached."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cudafit.index.platform import Platform
from cudafit.index.session import Session
from cudafit.model.target import Target
from cudafit.packages.declared import Dependency, needs
from cudafit.packages.site import Distribution, Site
from cudafit.solve.change import Change


@dataclass(frozen=True)
class Problem:
    """A site that is to run on some targets, and where packages for it come from."""

    start: Site
    """An environment for `fix`, and an empty site for `resolve`."""
    targets: Sequence[Target]
    platform: Platform
    session: Session

    @cached_property
    def installed(self) -> dict[str, Distribution]:
        """The Python distributions at the start, by name."""
        return _distributions(self.start)


@dataclass(frozen=True, eq=False)
class ChangedSite:
    """The problem's site after a change."""

    problem: Problem
    change: Change
    site: Site

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        """The Python distributions, by name."""
        return _distributions(self.site)

    @cached_property
    def needs(self) -> list[Dependency]:
        """All that its packages require of each other."""
        return needs(self.packages, self.problem.platform)

    @cached_property
    def unmet(self) -> set[tuple[str, str]]:
        """Each package whose requirement is not met, with the name that it requires."""
        return {(need.holder, need.name) for need in self.needs if not need.is_met(self.packages)}


def _distributions(site: Site) -> dict[str, Distribution]:
    return {p.name: p for p in site.packages if p.kind == "python" and p.version}
