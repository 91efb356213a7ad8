"""Gets from uv the releases that pip would install, without letting it build any.

uv is held to wheels. A release that it must consider and cannot, because it has only source or
only wheels for another system, is shown to it as a stand-in: an empty wheel with its metadata.
"""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudafit.files.staging import scratch_folder
from cudafit.index import sdist, uv
from cudafit.index.offers import Offer, installable, matching
from cudafit.index.platform import PYTHONS, Platform
from cudafit.index.session import Session
from cudafit.index.settings import Settings
from cudafit.model.errors import CudafitError

_MAX_ROUNDS = 40
_PIN = re.compile(r"([\w.-]+)(?:\[.*?\])?(?:==(\S+)| @ (\S+))")


class Pin(NamedTuple):
    """A project with the release, or the URL, that the solver chose."""

    name: str
    version: str = ""
    url: str = ""


class Locking(NamedTuple):
    """What uv or Poetry locks together: every extra and group, for every system."""

    others: list[Requirement]
    """The requirements that are locked, and not installed."""
    requires_python: str = ""
    needs_every_python: bool = False
    """As in Poetry, a release must suit each Python that the project allows."""
    is_universal: bool = True
    rivals: tuple[Requirement, ...] = ()
    """Requirements that may or may not bind what is installed. One that is unmet raises a doubt."""
    workspace: uv.Workspace | None = None
    """The project in a form that `uv lock` takes. Without one, it is solved as a single list."""

    def oldest_python(self, platform: Platform) -> str:
        """Returns the oldest Python to lock for, or nothing if it is for the platform alone."""
        bounds = re.findall(r"(?:>=?|~=|==) *(3\.[0-9]+(?:\.[0-9]+)?)", self.requires_python)
        return max(bounds, key=Version, default=platform.full_python) if self.is_universal else ""

    def suits(self, offer: Offer) -> bool:
        """Whether a release may be locked, going by the Pythons that it supports."""
        if not (self.needs_every_python and self.requires_python):
            return True
        pythons = (Platform(python) for python in (*PYTHONS, (3, 99), (4, 0)))
        allowed = (python for python in pythons if python.satisfies(self.requires_python))
        return all(python.satisfies(offer.link.requires_python) for python in allowed)


class PinSolver:
    """Calls uv in rounds, adding stand-ins and constraints until its answer is pip's."""

    def __init__(
        self,
        session: Session,
        platform: Platform,
        offered: Callable[[str], list[Offer]],
        locking: Locking | None = None,
        preferred: Sequence[str] = (),
    ) -> None:
        self._locking, self._preferred = locking, preferred
        self._everywhere: set[str] = set()
        """The packages of the last solution that have no marker."""
        self._session = session
        self._platform = platform
        self._offered = offered
        self._stand_ins: dict[tuple[str, Version], tuple[str, ...]] = {}
        self._turned_down: list[str] = []

    def solve(
        self,
        requirements: Sequence[Requirement],
        first_choices: Mapping[str, Offer],
        constraints: Sequence[Requirement],
        excluded: Sequence[str],
        dependencies: bool = True,
    ) -> list[Pin]:
        """Returns a pin for each package that the requirements install.

        `first_choices` holds the file that each requirement would get if it stood alone.
        """

        def compiled(lines: Iterable[str]) -> list[Pin]:
            return self._compile(lines, map(str, constraints), excluded, dependencies)

        for name, offer in first_choices.items():
            if self._platform.rank(offer.tags) is None:
                self._stand_ins[name, offer.version] = ()
        untried = dict(first_choices)
        for _ in range(_MAX_ROUNDS):
            try:
                pins = compiled(map(str, requirements))
            except uv.UvError as error:
                if self._stand_in_for_source(error.without_wheels):
                    continue
                raise
            if not any(self._session.each(self._amend, pins)) and not any(
                self._frees(requirement, pins, untried, compiled) for requirement in requirements
            ):
                return pins
        raise CudafitError(f"the requirements did not settle in {_MAX_ROUNDS} rounds of solving")

    def _frees(
        self,
        requirement: Requirement,
        pins: list[Pin],
        untried: dict[str, Offer],
        compiled: Callable[[Iterable[str]], list[Pin]],
    ) -> bool:
        """Whether uv took an older release only because the newest depends on source."""
        name, first = requirement.name, untried.get(requirement.name)
        if first is None or Pin(name, str(first.version)) in pins:
            return False
        try:
            compiled([str(requirement), f"{name}=={first.version}"])
        except uv.UvError as error:
            if self._stand_in_for_source(error.without_wheels):
                return True
        del untried[name]
        return False

    def _stand_in_for_source(self, projects: Iterable[str]) -> bool:
        """Adds stand-ins for these projects' releases with no wheel. Returns whether any is new."""
        before = len(self._stand_ins)
        for name in map(canonicalize_name, projects):
            usable = installable(self._offered(name), self._platform)
            with_wheels = {offer.version for offer in usable if offer.tags}
            for offer in usable:
                if offer.version not in with_wheels and not offer.link.yanked:
                    self._stand_ins.setdefault((name, offer.version), ())
        return len(self._stand_ins) > before

    def _without_wheels(self, requirements: Iterable[Requirement]) -> Iterator[str]:
        """Yields the projects among the requirements that no installable wheel meets."""
        for requirement in requirements:
            if self._platform.holds(requirement.marker) and not requirement.url:
                name = canonicalize_name(requirement.name)
                usable = installable(self._offered(name), self._platform)
                if not any(offer.tags for offer in matching(usable, requirement.specifier)):
                    yield name

    def _amend(self, pin: Pin) -> bool:
        """Corrects what uv believes of a release that it chose. Returns whether it had to."""
        if pin.url:
            return False
        offered, release = self._offered(pin.name), (pin.name, Version(pin.version))
        best = next(iter(self._usable(pin, (o for o in offered if o.version == release[1]))), None)
        if best and not best.tags:
            requires = sdist.examine(best.link, self._session).requires
            is_news = requires != self._stand_ins.get(release, requires)
            if is_news:
                self._stand_ins[release] = requires
                # Or uv would fall back on an older stand-in, which seems to need nothing.
                self._stand_in_for_source(self._without_wheels(_parsed(requires)))
            return is_news
        if best or release in self._stand_ins:
            return False
        usable = self._usable(pin, offered)
        refused = {offer.version for offer in offered} - {offer.version for offer in usable}
        if release[1] not in refused:
            raise CudafitError(f"{pin.name} {pin.version} is not on the pages that cudafit read")
        self._turned_down += [f"{pin.name}!={version}" for version in sorted(refused)]
        return True

    def _usable(self, pin: Pin, offered: Iterable[Offer]) -> list[Offer]:
        """Returns those of a project's files that may be installed and locked, the best first."""
        usable = installable(offered, self._platform)
        if self._locking and pin.name in self._everywhere:
            return list(filter(self._locking.suits, usable))
        return usable

    def _compile(
        self,
        requirements: Iterable[str],
        constraints: Iterable[str],
        excluded: Sequence[str],
        dependencies: bool,
    ) -> list[Pin]:
        """Calls uv once, with the stand-ins and the constraints gathered so far."""
        with scratch_folder() as folder:
            for (name, version), requires in self._stand_ins.items():
                write_stand_in(Path(folder), name, version, requires)
            links = Settings(find_links=(Path(folder).as_uri(),) if self._stand_ins else ())
            settings = self._session.settings.overlaid(links)
            constraints = [*constraints, *self._turned_down]
            oldest = self._locking.oldest_python(self._platform) if self._locking else ""
            if self._locking and (workspace := self._locking.workspace):
                lines = uv.lock_pins(workspace, oldest, settings, constraints, excluded)
            else:
                lines = uv.compile_pins(
                    requirements,
                    self._platform,
                    settings,
                    constraints=constraints,
                    excluded=excluded,
                    preferred=self._preferred,
                    dependencies=dependencies,
                    oldest_python=oldest,
                )
        self._everywhere = {pin.name for pin in parsed_pins(t for t in lines if " ; " not in t)}
        markers = {line: line.partition(" ; ")[2] for line in lines}
        return parsed_pins(
            t for t, m in markers.items() if not m or self._platform.holds(Marker(m))
        )


def parsed_pins(lines: Iterable[str]) -> list[Pin]:
    """Returns the pins among the lines, with normalised names. Other lines are skipped."""
    matches = filter(None, map(_PIN.match, lines))
    return [Pin(canonicalize_name(m[1]), m[2] or "", m[3] or "") for m in matches]


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    """Yields the lines that are valid requirements."""
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)


def write_stand_in(folder: Path, name: str, version: Version, requires: Iterable[str]) -> Path:
    """Writes a wheel that holds only a release's metadata, and returns its path."""
    stem = f"{name.replace('-', '_')}-{version}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in _parsed(requires)]
    with zipfile.ZipFile(path := folder / f"{stem}-py2.py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
    return path
