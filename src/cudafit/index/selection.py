"""From requirements to the files that pip would install."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudafit.files import cache
from cudafit.index import sdist
from cudafit.index.links import IndexFile
from cudafit.index.offers import Offer, installable, is_pinned, matching, nearest, offers
from cudafit.index.pins import Locking, Pin, PinSolver
from cudafit.index.platform import Platform
from cudafit.index.prebuilt import wheel_of_stub
from cudafit.index.requirements import InstallRequest, RequirementsFiles, parse_requirement
from cudafit.index.session import Session
from cudafit.index.urls import as_url, is_url, local_path, redacted, without_login
from cudafit.model.errors import CudafitError
from cudafit.model.text import listing

_DAY = 24 * 3600


class ResolvedFile(NamedTuple):
    """A release that an installer would take, with its wheel if it has one."""

    name: str
    version: str
    wheel: IndexFile | None = None
    problem: str = ""
    """With no wheel: why it may hold GPU code all the same."""
    source: IndexFile | None = None
    """Beside a wheel, the stub that an installer would take, and that would fetch that wheel."""
    has_sdist: bool | None = None
    """None where no index was asked."""
    is_asked: bool = False


class _SavedPins(Struct):
    """A solution in the cache.

    uv reads parts of the wheels each time that it solves, unless the index says not to.
    """

    pins: list[Pin]
    pages: str
    """A digest of what the indexes listed for them."""
    time: float


def not_built(name: str, version: str = "") -> ResolvedFile:
    """Returns the entry for a source that is named by its path or URL, and so has no wheel."""
    return ResolvedFile(
        name, version, None, "it is a source folder, archive or repository, not a wheel"
    )


def lists_sdist(offered: Iterable[Offer], version: Version) -> bool:
    """Whether the source of this release is among the offers."""
    return any(not offer.tags and offer.version == Version(version.public) for offer in offered)


def chosen_file(name: str, offer: Offer, session: Session) -> ResolvedFile:
    """Returns an offer as a resolved file. A source is examined for signs of GPU code."""
    if offer.tags:
        return ResolvedFile(name, str(offer.version), offer.link)
    sign = sdist.examine(offer.link, session).sign
    problem = sign and f"it has no wheel for this target, and its source may use a GPU: {sign}"
    return ResolvedFile(name, str(offer.version), None, problem, offer.link, has_sdist=True)


class Resolver:
    """Chooses the files that pip would install on one platform."""

    def __init__(
        self,
        session: Session,
        platform: Platform,
        links: Callable[[str], list[IndexFile]] | None = None,
    ) -> None:
        """`links` lists a project's files. By default they are all that the session knows."""
        self._session, self._links = session, links or session.links
        self._platform = platform
        self._offered: dict[str, list[Offer]] = {}

    def offered(self, project: str) -> list[Offer]:
        """Returns a project's files on the indexes, whatever their platform."""
        if project not in self._offered:
            self._offered[project] = offers(project, self._links(project))
        return self._offered[project]

    def files(self, wanted: InstallRequest, dependencies: bool = True) -> list[ResolvedFile]:
        """Returns the files that a request installs, those that were asked for first."""
        asked = self.overridden(self._applying(wanted.requirements))
        constraints = self._applying(wanted.constraints) + self.standing_constraints(asked)
        direct = {r.name: self.direct(r.name, r.url) for r in asked if r.url}
        # uv would build the one kind, and refuse the other.
        apart = [name for name, chosen in direct.items() if not self._can_install(chosen)]
        asked = [r for r in asked if r.name not in apart]
        names = list(dict.fromkeys(r.name for r in asked if r.name not in direct))
        rules = asked + constraints + wanted.preferred
        choices = self._session.each(lambda name: self.first_choice(name, rules), names)
        first = dict(zip(names, choices, strict=True))
        if asked and (dependencies or self._session.settings.steering):
            excluded, preferred = apart + wanted.present, list(map(str, wanted.preferred))
            pins = self._pins(asked, first, constraints, excluded, dependencies, None, preferred)
        else:
            pins = [Pin(name, str(offer.version)) for name, offer in first.items()]
        pins = [pin for pin in pins if pin.name not in direct]
        files = self._session.each(lambda p: self.file_of(p, wanted.hashes.get(p.name, ())), pins)
        files += [_with_hashes(chosen, wanted.hashes.get(n, ())) for n, chosen in direct.items()]
        order = {requirement.name: place for place, requirement in enumerate(asked)}
        files = [chosen._replace(is_asked=chosen.name in order) for chosen in files]
        return sorted(files, key=lambda chosen: order.get(chosen.name, len(asked)))

    def locked_constraints(self, wanted: InstallRequest, locking: Locking) -> list[Requirement]:
        """Returns a constraint for each release that the project's lock would hold."""
        everything = self.overridden([*wanted.requirements, *locking.others])
        counts = Counter(requirement.name for requirement in everything)
        # A package that is listed twice is solved for each marker apart, often from two indexes.
        listed = [r for r in everything if counts[r.name] == 1 or self._platform.holds(r.marker)]
        apart = [
            r.name for r in listed if r.url and not self._can_install(self.direct(r.name, r.url))
        ]
        asked = [r for r in listed if r.name not in (*apart, *wanted.present)]
        constraints = wanted.constraints + self.standing_constraints(asked)
        pins = self._pins(asked, {}, constraints, apart + wanted.present, True, locking)
        own = {name for name, _ in self._session.settings.own_indexes}
        own -= {requirement.name for requirement in self._applying(wanted.requirements)}
        found = []
        for pin in (pin for pin in pins if not pin.url):
            # uv holds only what is asked for to an index of its own.
            wheel = self.file_of(pin).wheel if pin.name in own else None
            found.append(f"{pin.name} @ {wheel.url}" if wheel else f"{pin.name}=={pin.version}")
        return list(map(Requirement, found))

    def first_choice(self, name: str, requirements: Iterable[Requirement]) -> Offer:
        """Returns the file that a project would get if it stood alone. Raises if it has none."""
        specifier = SpecifierSet()
        for requirement in requirements:
            if requirement.name == name:
                specifier &= requirement.specifier
        settings, offered = self._session.settings, self.offered(name)
        early = ("prerelease", "allow") in settings.steering
        usable = matching(installable(offered, self._platform), specifier, early)
        if usable:
            wheels = (offer for offer in usable if offer.tags and settings.prefers_wheels)
            return next(wheels, usable[0])
        if others := matching(offered, specifier, early):
            return nearest(f"{name}{specifier}", others, self._platform)
        if offered:
            versions = [str(v) for v in sorted({offer.version for offer in offered}, reverse=True)]
            raise CudafitError(f"no release matches {name}{specifier}; see {listing(versions)}")
        if settings.offline:
            raise CudafitError(f"{name} is not in the cache, and cudafit is offline")
        places = map(redacted, [*self._session.indexes, *settings.find_links])
        where = listing(places, last="or") or "any index, since --no-index is set"
        raise CudafitError(f"{name}: no such file here, and no such package at {where}")

    def overridden(self, asked: list[Requirement]) -> list[Requirement]:
        """Returns the requirements, each replaced by the settings' override of it, if any."""
        lines = self._session.settings.overrides
        overrides = {
            r.name: r for r in self._applying(parse_requirement(t, Path.cwd()) for t in lines)
        }
        return [overrides.get(requirement.name, requirement) for requirement in asked]

    def _applying(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """Returns the requirements whose markers hold on the platform, without their markers."""
        applying = [copy(r) for r in requirements if self._platform.holds(r.marker)]
        for requirement in applying:
            requirement.marker = None
        return applying

    def standing_constraints(self, asked: Sequence[Requirement]) -> list[Requirement]:
        """Returns the constraints in pip's and uv's settings, less those on what is pinned."""
        # These files are the user's own, so their variables are filled in as pip would.
        files = RequirementsFiles(self._session, variables=os.environ)
        for url in self._session.settings.constraint_files:
            files.read(url, constrains=True)
        lines = self._session.settings.constraints
        files.wanted.constraints += [parse_requirement(line, Path.cwd()) for line in lines]
        pinned = {r.name for r in asked if r.url or is_pinned(r.specifier)}
        return [c for c in self._applying(files.wanted.constraints) if c.name not in pinned]

    def direct(self, name: str, url: str) -> ResolvedFile:
        """Returns the file of a requirement that names a URL or a path."""
        link = IndexFile.of_url(self._session.logins.learn(url))
        if link.is_wheel and (path := local_path(url)) and not os.path.exists(path):
            raise CudafitError(f"{path}: No such file or directory")
        if not (is_url(url) and link.is_wheel):
            return not_built(name)
        version = next((str(offer.version) for offer in offers(name, [link])), "")
        return ResolvedFile(name, version, replace(link, insists=bool(link.digests)))

    def _can_install(self, chosen: ResolvedFile) -> bool:
        """Whether a file is a wheel for this platform. Raises if it is for another Python."""
        offered = offers(chosen.name, filter(None, [chosen.wheel]))
        if offered and not installable(offered, self._platform):
            nearest(offered[0].link.name, offered, self._platform)  # another Python is an error
            return False
        return bool(offered)

    def _pins(
        self,
        asked: Sequence[Requirement],
        first: dict[str, Offer],
        constraints: Sequence[Requirement],
        excluded: Sequence[str],
        dependencies: bool,
        locking: Locking | None = None,
        preferred: Sequence[str] = (),
    ) -> list[Pin]:
        """Returns uv's solution, from the cache if it is recent and the indexes are unchanged."""
        settings = self._session.settings
        paths = filter(None, (local_path(r.url) for r in asked if r.url))
        question = (
            [without_login(str(r)) for r in asked],
            [without_login(str(r)) for r in constraints],
            [(status.st_size, status.st_ctime_ns) for status in map(os.stat, paths)],
            (excluded, dependencies, tuple(self._platform), settings.steering, preferred),
            redacted(repr(locking and locking[1:])),
            (self._session.indexes, list(map(redacted, settings.find_links)), settings.strategy),
            (settings.merges_indexes, settings.prefers_wheels),
            redacted(repr((settings.own_indexes, settings.overrides))),
        )
        saved = cache.get("resolution", repr(question), _SavedPins)
        if saved and (
            settings.offline
            or (
                time.time() - saved.time < _DAY
                and not any(r.url and not _is_fixed(r.url) for r in asked)
                and saved.pages == self._listing_digest(saved.pins)
            )
        ):
            return saved.pins
        solver = PinSolver(self._session, self._platform, self.offered, locking, preferred)
        direct = {requirement.name for requirement in asked if requirement.url}
        solved = solver.solve(asked, first, constraints, excluded, dependencies)
        pins = [pin for pin in solved if pin.name not in direct]
        if all(redacted(pin.url) == pin.url for pin in pins):
            cache.put(
                "resolution",
                repr(question),
                _SavedPins(pins, self._listing_digest(pins), time.time()),
            )
        return pins

    def _listing_digest(self, pins: Sequence[Pin]) -> str:
        """Returns a digest of what the indexes list for these pins' projects."""
        pages = self._session.each(self.offered, [pin.name for pin in pins if not pin.url])
        files = [(o.link.name, o.link.digests, o.link.yanked) for page in pages for o in page]
        # A file without a hash may be built again under its name, and then require other things.
        links = [IndexFile.of_url(pin.url) for pin in pins if pin.url]
        for pin, page in zip((pin for pin in pins if not pin.url), pages, strict=True):
            version = Version(pin.version)
            links += (o.link for o in page if not o.link.digests and o.version == version)
        files += [(_state_of(link.url), (), False) for link in links if not link.digests]
        return hashlib.sha256(repr(files).encode()).hexdigest()

    def file_of(self, pin: Pin, hashes: Collection[str] = ()) -> ResolvedFile:
        """Returns the file that an installer would take for a pin, held to the user's hashes."""
        if pin.url:
            return _with_hashes(self.direct(pin.name, as_url(pin.url, Path.cwd())), hashes)
        version = Version(pin.version)
        offered = [offer for offer in self.offered(pin.name) if offer.version == version]
        if not offered:
            raise CudafitError(f"{pin.name} {version} is not in the cache, and cudafit is offline")
        usable = installable(offered, self._platform) or [
            nearest(f"{pin.name}=={version}", offered, self._platform)
        ]
        best = next((o for o in usable if _may_match(o.link, hashes)), usable[0])
        # Another index's source of this name may be a stranger's.
        sources = (link for link in self._session.listed_with(best.link) if not link.is_wheel)
        has_sdist = lists_sdist(offers(pin.name, sources), version)
        best = best._replace(link=_held_to(best.link, hashes))
        chosen = chosen_file(pin.name, best, self._session)._replace(has_sdist=has_sdist)
        return self._behind_stub(chosen) if chosen.problem else chosen

    def _behind_stub(self, chosen: ResolvedFile) -> ResolvedFile:
        """Returns the file with the wheel that its source would fetch, if that is only a stub."""
        index = sdist.examine(chosen.source, self._session).wheel_index if chosen.source else ""
        if not index:
            return chosen
        release = (chosen.name, Version(chosen.version))
        wheel = wheel_of_stub(index, *release, self._platform, self._session)
        problem = (
            f"it is a stub for a wheel at {redacted(index)}, which could not be had from there"
        )
        return chosen._replace(wheel=wheel, problem="" if wheel else problem, has_sdist=False)


def _is_fixed(url: str) -> bool:
    """Whether a URL's contents cannot change unseen: it has a hash, or is a local file.

    The state of a local file is part of the question.
    """
    return bool(local_path(url) or IndexFile.of_url(url).digests)


def _state_of(url: str) -> str:
    """Returns the identity of a local file, or else a text that never comes again."""
    path = local_path(url)
    state = cache.identity(os.stat(path)) if path and os.path.exists(path) else None
    return state or os.urandom(8).hex()


def _may_match(link: IndexFile, hashes: Collection[str]) -> bool:
    """Whether a file may have one of the user's hashes.

    False only if the index's digest is of a kind that the user lists, and is not listed.
    """
    kinds = tuple(digest.partition(":")[0] for digest in hashes)
    return all(digest in hashes or not digest.startswith(kinds) for digest in link.digests)


def _held_to(link: IndexFile, hashes: Collection[str]) -> IndexFile:
    """Returns the link, bound to the user's hashes. Raises if the index's own rules them out."""
    if not _may_match(link, hashes):
        raise CudafitError(f"{link.name}: its hash, {link.digests[0]}, does not match any --hash")
    if not hashes or set(hashes).intersection(link.digests):
        return link
    return replace(link, digests=tuple(sorted(hashes)), insists=True)


def _with_hashes(chosen: ResolvedFile, hashes: Collection[str]) -> ResolvedFile:
    return chosen._replace(wheel=chosen.wheel and _held_to(chosen.wheel, hashes))
