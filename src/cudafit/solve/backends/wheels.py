"""The backend for wheels: a fresh install, or a step that holds the rest of an environment still.

uv sees each package that must stay as a stand-in, so no index is asked about it. A private package
is therefore never taken for a stranger's of the same name.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from posixpath import join

from packaging.requirements import Requirement
from packaging.version import Version

from cudafit.facts.frameworks import family_of, is_chosen_framework
from cudafit.files.staging import scratch_folder
from cudafit.index import uv
from cudafit.index.links import IndexFile
from cudafit.index.offers import Offer, installable, offers
from cudafit.index.pins import Pin, parsed_pins, write_stand_in
from cudafit.index.requirements import InstallRequest
from cudafit.index.selection import ResolvedFile, Resolver
from cudafit.index.session import PackageSource, Session
from cudafit.index.settings import Settings
from cudafit.index.urls import local_path, without_login
from cudafit.model.text import listing
from cudafit.packages.declared import allows, needs
from cudafit.packages.distributions import installed_name
from cudafit.packages.planned import read_wheels
from cudafit.packages.site import Distribution
from cudafit.packages.wheel import wheels_site
from cudafit.solve.backends.origins import Origins, PackageOrigin, release_of
from cudafit.solve.budget import next_step
from cudafit.solve.change import Change, Conflict
from cudafit.solve.inventory import Inventory
from cudafit.solve.problem import ChangedSite, Problem
from cudafit.solve.variants import Sites, options_for

_MAX_ROUNDS = 6


def solve_fresh(request: InstallRequest, resolver: Resolver, session: Session) -> Change | Conflict:
    """Returns what pip would install into an empty environment."""
    try:
        return Change.adding(resolver.files(request))
    except uv.NoSolutionError as error:
        session.resume()
        return Conflict(error.reason)


class WheelBackend:
    """Solves for the wheels of one environment, and takes each package from its origin alone."""

    def __init__(self, problem: Problem, inventory: Inventory) -> None:
        self._problem, self._inventory = problem, inventory
        self.origins = Origins(inventory, problem.session, problem.platform)
        self.stays: dict[str, str] = {}
        """The packages that a step would have moved and may not, each with the reason."""
        self._resolvers: dict[tuple[str, ...], Resolver] = {}

    @cached_property
    def sites(self) -> Sites:
        """The frameworks' own download sites."""
        return Sites(self._problem.session)

    @property
    def has_seen_sites(self) -> bool:
        """Whether the frameworks' sites were asked, and all of them answered."""
        return "sites" in vars(self) and not self.sites.unreachable

    @cached_property
    def own_pages(self) -> tuple[str, ...]:
        """The pages that a build such as torch 2.8.0+cu126 and its companions came from."""
        options = [
            option
            for package in self._problem.installed.values()
            if (label := release_of(package).local) and family_of(package.name)
            for option in options_for(Requirement(package.name))
            if option.label == label and option.variant.page
        ]
        main = Resolver(self._problem.session, self._problem.platform) if options else None
        sources = self.sites.sources(options, main) if main else ()
        return tuple(page for source in sources if source for page in source.pages)

    def pages(self, now: ChangedSite) -> tuple[str, ...]:
        """Returns the pages on which the next step looks for a framework's builds."""
        has_moved = any(map(family_of, now.change.wheels))
        return now.change.pages if has_moved else self.own_pages

    def settings(self, pages: tuple[str, ...], names: Iterable[str] = ()) -> Settings:
        """Returns the user's settings with these pages, and with the origins of these packages."""
        session = self._problem.session
        private = {name: s for name in names if (s := self.origins.private_source(name))}
        urls = {name: session.logins.applied(source.url) for name, source in private.items()}
        flat = (url for name, url in urls.items() if private[name].is_flat)
        own = tuple((name, url) for name, url in urls.items() if not private[name].is_flat)
        # What those packages need may be on their indexes alone.
        extra = tuple(url for _, url in own if without_login(url) not in session.indexes)
        added = Settings(find_links=(*pages, *flat), own_indexes=own, extra_indexes=extra)
        return session.settings.overlaid(added)

    def resolver(self, pages: tuple[str, ...]) -> Resolver:
        """Returns a resolver that sees, of each installed package, only its origin's files."""
        if pages not in self._resolvers:
            session = self._problem.session.under(self.settings(pages))
            links = partial(self._links, session, {*map(without_login, pages)})
            self._resolvers[pages] = Resolver(session, self._problem.platform, links)
        return self._resolvers[pages]

    def _links(self, session: Session, pages: set[str], name: str) -> list[IndexFile]:
        """Returns the files that a package may be taken from."""
        origins, package = self.origins, self._problem.installed.get(name)
        if package is None:
            source = origins.for_new_package(name)
            return self._problem.session.links_at(source, name) if source else session.links(name)
        if not (origin := self._origin(package)):
            return []
        if origin.source:
            return self._problem.session.links_at(origin.source, name)
        return session.links(name, lambda source: source.url in pages or origins.is_public(source))

    def _origin(self, package: Distribution) -> PackageOrigin | None:
        """Returns where a package came from. If that is not known, notes why it stays."""
        if not self._inventory.is_replaceable(package):
            return None
        pages = self.own_pages if release_of(package).local else ()
        if not (origin := self.origins.of(package, pages)):
            self.stays[package.name] = self.origins.why_unknown
        return origin

    def wheels_of(self, name: str, pages: tuple[str, ...]) -> list[Offer]:
        """Returns a package's wheels that can be installed here, the newest first."""
        offered = installable(self.resolver(pages).offered(name), self._problem.platform)
        return [offer for offer in offered if offer.tags]

    def again(self, now: ChangedSite, package: Distribution) -> Change | None:
        """Returns the step that installs the package's very wheel again, if that can be had."""
        if not self._inventory.is_pips(package) or package.name in now.change.wheels:
            return None
        path = local_path(package.origin.url) if package.origin else None
        if package.origin and (not path or path.is_file()):
            link = IndexFile.of_url(package.origin.url)
            chosen = ResolvedFile(package.name, package.version, link, source=link)
        elif (origin := self._origin(package)) and origin.wheel:
            chosen = ResolvedFile(package.name, package.version, origin.wheel)
        else:
            return None
        return Change({package.name: chosen}, pages=self.pages(now))

    def is_public(self, package: Distribution) -> bool:
        """Whether a package is known to come from the default index or a framework's site."""
        origin = self._origin(package)
        return origin is not None and origin.source is None

    def may_move(self, name: str) -> bool:
        """Whether a package is not held by --keep, and its origin is known."""
        package = self._problem.installed.get(name)
        if package is None or name in self._inventory.kept:
            return package is None
        return self._origin(package) is not None

    def solve(
        self,
        now: ChangedSite,
        wants: Sequence[Requirement],
        *,
        moving: Collection[str] = (),
        replacing: Collection[str] = (),
        limits: Sequence[Requirement] = (),
        pages: tuple[str, ...] | None = None,
        moves_frameworks: bool = False,
    ) -> Change | None:
        """Returns the smallest step that meets `wants`, or None if there is none.

        `moving` are set free even if they meet `wants`. `replacing` go unless they are needed.
        """
        pages = self.pages(now) if pages is None else pages
        there = {name: package.version for name, package in now.packages.items()}
        unmet = (
            r.name for r in wants if r.name in there and not allows(r.specifier, there[r.name])
        )
        free = {*moving, *replacing, *unmet}
        is_barred = (
            any(map(is_chosen_framework, free - {*moving, *replacing})) and not moves_frameworks
        )
        if is_barred or not all(self.may_move(name) for name in free):
            return None
        helpers = {
            name
            for name, package in now.packages.items()
            if self._inventory.is_replaceable(package) and name not in self._inventory.kept
            if moves_frameworks or not is_chosen_framework(name)
        }
        next_step(f"Solving for {listing(r.name for r in wants)}")
        solver = _StepSolver(self, now, wants, moving, replacing, limits, pages)
        # Learning a package's origin first keeps uv from asking another index for its name.
        helpers -= {want.name for want in wants if not self.may_move(want.name)}
        step = solver.solve(free)
        if step is None:
            step = solver.solve(free | helpers)
        return step and self._without_rivals(now, step)

    def _without_rivals(self, now: ChangedSite, step: Change) -> Change | None:
        """Returns the step, with the packages removed whose files it would write over.

        cuDNN for CUDA 12 and for 13 install the same files. None if the loser is still needed.
        """
        staying = {name: p for name, p in now.packages.items() if name not in step.wheels}
        owners = {path: name for name, p in staying.items() for path in p.binaries}
        new = self.described(step)
        paths = {
            (join(self._inventory.folders[0], installed_name(path[1:])), package.name)
            for package in new.values()
            for path in package.binaries
        }
        before = {(lost.location, n) for n, p in now.packages.items() for lost in p.overwritten}
        rivals = {owners[path]: name for path, name in paths - before if path in owners}
        rest = {name: p for name, p in (staying | new).items() if name not in rivals}
        needed = {need.name for need in needs(rest, self._problem.platform)} if rivals else set()
        for name in rivals:
            rival = staying[name]
            is_mine = self._inventory.is_pips(rival) and name not in self._inventory.kept
            if name in needed or rival.is_imported or not is_mine:
                return None
        why = {name: f"{other} installs the same files" for name, other in rivals.items()}
        return step.then(Change(dict.fromkeys(rivals), why=why))

    def source_of(self, file: ResolvedFile, pages: Sequence[str]) -> PackageSource | None:
        """Returns what lists a wheel of a plan. None for one that is named by its address."""
        if file.source:
            return None
        if private := self.origins.private_source(file.name):
            return private
        session = self._problem.session
        flat = (PackageSource(session.logins.learn(page), True) for page in pages)
        sources = (*flat, *session.sources(file.name))
        return next((s for s in sources if file.wheel in session.links_at(s, file.name)), None)

    def described(self, step: Change) -> dict[str, Distribution]:
        """Returns the packages that a step installs, by name."""
        links = (file.wheel for file in step.new_wheels if file.wheel)
        # One by one, since metadata needs none of the exports that company would have fetched.
        wheels = [read_wheels([link], self._problem.session)[0] for link in links]
        return {p.name: p for p in wheels_site("", wheels).packages} if wheels else {}


class _StepSolver:
    """Asks uv for one step, until no installed package's requirement is newly broken."""

    def __init__(
        self,
        backend: WheelBackend,
        now: ChangedSite,
        wants: Sequence[Requirement],
        moving: Collection[str],
        replacing: Collection[str],
        limits: Sequence[Requirement],
        pages: tuple[str, ...],
    ) -> None:
        self._backend, self._now, self._wants = backend, now, wants
        self._moving, self._replacing, self._limits, self._pages = moving, replacing, limits, pages
        self._resolver = backend.resolver(pages)
        self._elsewhere: list[str] = []
        """Constraints that rule out the releases which only another source has."""

    def solve(self, free: set[str]) -> Change | None:
        """Returns the step in which only `free` may move. Those whose needs it breaks follow."""
        now, followers = self._now, list[str]()
        for _ in range(_MAX_ROUNDS):
            if (pins := self._compile(free, followers)) is None:
                return None
            changed = [pin for pin in pins if not pin.url and self._differs(pin)]
            if held := {p.name for p in changed if not self._backend.may_move(p.name)}:
                free = free - held
                continue
            if strays := [pin for pin in changed if not self._is_offered(pin)]:
                self._elsewhere += (self._only_of_its_origin(pin) for pin in strays)
                private = (p.name for p in strays if self._backend.origins.private_source(p.name))
                followers += (name for name in private if name not in followers)
                continue
            files = now.problem.session.each(self._resolver.file_of, changed)
            gone = set(self._replacing) - {pin.name for pin in pins}
            step = Change({**{f.name: f for f in files}, **dict.fromkeys(gone)}, pages=self._pages)
            broken = self._broken_by(step)
            if not broken:
                return self._explained(step)
            if not broken <= free - set(followers):
                return None
            followers += sorted(broken)
        return None

    def _is_offered(self, pin: Pin) -> bool:
        """Whether the package's origin has this release."""
        return Version(pin.version) in {offer.version for offer in self._resolver.offered(pin.name)}

    def _only_of_its_origin(self, pin: Pin) -> str:
        """Returns a constraint against this release, and the others that its origin lacks."""
        own = {offer.version for offer in self._resolver.offered(pin.name)}
        anywhere = (o.version for o in offers(pin.name, self._now.problem.session.links(pin.name)))
        others = {Version(pin.version), *anywhere} - own
        return pin.name + ",".join(f"!={version}" for version in sorted(others))

    def _differs(self, pin: Pin) -> bool:
        """Whether the pin is not what is installed."""
        there = self._now.packages.get(pin.name)
        return there is None or release_of(there) != Version(pin.version)

    def _broken_by(self, step: Change) -> set[str]:
        """Returns the packages whose requirements the step would newly leave unmet."""
        now = self._now
        staying = {name: p for name, p in now.packages.items() if name not in step.wheels}
        packages = staying | self._backend.described(step)
        unmet = (
            need for need in needs(packages, now.problem.platform) if not need.is_met(packages)
        )
        return {need.holder for need in unmet if (need.holder, need.name) not in now.unmet}

    def _explained(self, step: Change) -> Change:
        """Returns the step, with a reason for each package that only follows another."""
        asked = [r.name for r in self._wants if r.name in step.wheels]
        asked = [name for name in (*asked, *self._moving) if name in step.wheels]
        asked = list(dict.fromkeys(asked))
        labels = listing(f"{c.name} {c.version}" for name in asked if (c := step.wheels[name]))
        why = {
            name: f"it goes with {labels}" if chosen else f"{labels} takes its place"
            for name, chosen in step.wheels.items()
            if labels and name not in asked
        }
        return replace(step, why=why, chosen=tuple(asked or step.wheels))

    def _compile(self, free: set[str], followers: Sequence[str]) -> list[Pin] | None:
        """Returns uv's pins, or None where it finds no solution."""
        now = self._now
        met = (need for need in now.needs if need.holder not in free and need.is_met(now.packages))
        standing = self._resolver.standing_constraints(self._wants)
        constraints = [
            *self._elsewhere,
            *(f"{need.name}{need.specifier}" for need in met if need.name in free),
            *(str(c) for c in standing if c.name in free or c.name not in now.packages),
            *(str(c) for c in self._limits if c.name in free or c.name not in now.packages),
        ]
        preferred = (now.packages[name] for name in free if name not in self._moving)
        with scratch_folder() as folder:
            constraints += (_held(folder, p) for n, p in now.packages.items() if n not in free)
            try:
                lines = uv.compile_pins(
                    [*map(str, self._wants), *followers],
                    now.problem.platform,
                    self._backend.settings(
                        self._pages, [*(r.name for r in self._wants), *followers]
                    ),
                    constraints=constraints,
                    preferred=[f"{package.name}=={release_of(package)}" for package in preferred],
                )
            except uv.NoSolutionError:
                return None
        return parsed_pins(lines)


def _held(folder: Path, package: Distribution) -> str:
    """Returns a constraint that holds a package as it is, through a stand-in wheel.

    The stand-in has only the requirements of its extras, since the others are held too.
    """
    extras = [line for line in package.requirements if "extra" in line.partition(";")[2]]
    wheel = write_stand_in(folder, package.name, release_of(package), extras)
    return f"{package.name} @ {wheel.as_uri()}"
