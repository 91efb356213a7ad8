"""From what a step wants to the wheels that it takes, with the rest of the environment held still.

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
from cudafit.fix.change import Change
from cudafit.fix.origins import PackageOrigin, release_of
from cudafit.fix.prospect import Evaluator, Outcome
from cudafit.index import uv
from cudafit.index.links import IndexFile
from cudafit.index.offers import Offer, installable, offers
from cudafit.index.pins import Pin, parsed_pins, write_stand_in
from cudafit.index.selection import ResolvedFile, Resolver
from cudafit.index.session import Session
from cudafit.index.settings import Settings
from cudafit.index.urls import local_path, without_login
from cudafit.model.text import listing
from cudafit.packages.declared import allows, needs
from cudafit.packages.distributions import installed_name
from cudafit.packages.site import Distribution
from cudafit.packages.wheel import wheels_site
from cudafit.resolve.budget import next_step
from cudafit.resolve.variants import Sites, options_for

_MAX_ROUNDS = 6


class Solver:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._inventory = evaluator, evaluator.inventory
        self._resolvers: dict[tuple[str, ...], Resolver] = {}

    @cached_property
    def sites(self) -> Sites:
        return Sites(self._evaluator.session)

    @property
    def has_seen_sites(self) -> bool:
        return "sites" in vars(self) and not self.sites.unreachable

    @cached_property
    def own_pages(self) -> tuple[str, ...]:
        """Where a build such as torch 2.8.0+cu126 came from, and where its companions are."""
        options = [
            option
            for package in self._evaluator.start.packages.values()
            if (label := release_of(package).local) and family_of(package.name)
            for option in options_for(Requirement(package.name))
            if option.label == label and option.variant.page
        ]
        main = Resolver(self._evaluator.session, self._evaluator.platform) if options else None
        sources = self.sites.sources(options, main) if main else ()
        return tuple(page for source in sources if source for page in source.pages)

    def pages(self, now: Outcome) -> tuple[str, ...]:
        has_moved = any(map(family_of, now.change.wheels))
        return now.change.pages if has_moved else self.own_pages

    def settings(self, pages: tuple[str, ...], names: Iterable[str] = ()) -> Settings:
        """Returns the user's settings with these pages, and with the origins of these packages."""
        session = self._evaluator.session
        private = {name: s for name in names if (s := self._evaluator.origins.private_source(name))}
        urls = {name: session.logins.applied(source.url) for name, source in private.items()}
        flat = (url for name, url in urls.items() if private[name].is_flat)
        own = tuple((name, url) for name, url in urls.items() if not private[name].is_flat)
        # What those packages need may be on their indexes alone.
        extra = tuple(url for _, url in own if without_login(url) not in session.indexes)
        added = Settings(find_links=(*pages, *flat), own_indexes=own, extra_indexes=extra)
        return session.settings.overlaid(added)

    def resolver(self, pages: tuple[str, ...]) -> Resolver:
        """Returns one that sees, of each installed package, only the files of its origin."""
        if pages not in self._resolvers:
            session = self._evaluator.session.under(self.settings(pages))
            links = partial(self._links, session, {*map(without_login, pages)})
            self._resolvers[pages] = Resolver(session, self._evaluator.platform, links)
        return self._resolvers[pages]

    def _links(self, session: Session, pages: set[str], name: str) -> list[IndexFile]:
        origins, package = self._evaluator.origins, self._evaluator.start.packages.get(name)
        if package is None:
            source = origins.for_new_package(name)
            return self._evaluator.session.links_at(source, name) if source else session.links(name)
        if not (origin := self._origin(package)):
            return []
        if origin.source:
            return self._evaluator.session.links_at(origin.source, name)
        return session.links(name, lambda source: source.url in pages or origins.is_public(source))

    def _origin(self, package: Distribution) -> PackageOrigin | None:
        """Notes why a package stays, if it has none."""
        if not self._inventory.is_replaceable(package):
            return None
        pages = self.own_pages if release_of(package).local else ()
        if not (origin := self._evaluator.origins.of(package, pages)):
            self._evaluator.stays[package.name] = self._evaluator.origins.why_unknown
        return origin

    def wheels_of(self, name: str, pages: tuple[str, ...]) -> list[Offer]:
        offered = installable(self.resolver(pages).offered(name), self._evaluator.platform)
        return [offer for offer in offered if offer.tags]

    def again(self, now: Outcome, package: Distribution) -> Change | None:
        """The very wheel that it was installed from, if that can still be had."""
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
        origin = self._origin(package)
        return origin is not None and origin.source is None

    def may_move(self, now: Outcome, name: str) -> bool:
        """Whether a package is not held by --keep, and its origin is known."""
        package = self._evaluator.start.packages.get(name)
        if package is None or name in self._inventory.kept:
            return package is None
        return self._origin(package) is not None

    def solve(
        self,
        now: Outcome,
        wants: Sequence[Requirement],
        *,
        moving: Collection[str] = (),
        replacing: Collection[str] = (),
        limits: Sequence[Requirement] = (),
        pages: tuple[str, ...] | None = None,
        moves_frameworks: bool = False,
    ) -> Change | None:
        """`moving` are set free even if they meet `wants`. `replacing` go unless needed."""
        pages = self.pages(now) if pages is None else pages
        there = {name: package.version for name, package in now.packages.items()}
        unmet = (
            r.name for r in wants if r.name in there and not allows(r.specifier, there[r.name])
        )
        free = {*moving, *replacing, *unmet}
        is_barred = (
            any(map(is_chosen_framework, free - {*moving, *replacing})) and not moves_frameworks
        )
        if is_barred or not all(self.may_move(now, name) for name in free):
            return None
        helpers = {
            name
            for name, package in now.packages.items()
            if self._inventory.is_replaceable(package) and name not in self._inventory.kept
            if moves_frameworks or not is_chosen_framework(name)
        }
        next_step(f"Solving for {listing(r.name for r in wants)}")
        question = _Question(self, now, wants, moving, replacing, limits, pages)
        step = question.answer(free) or question.answer(free | helpers)
        return step and self._without_rivals(now, step)

    def _without_rivals(self, now: Outcome, step: Change) -> Change | None:
        """cuDNN for CUDA 12 and for 13 install the same files, so one must go."""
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
        needed = {need.name for need in needs(rest, self._evaluator.platform)} if rivals else set()
        for name in rivals:
            rival = staying[name]
            is_mine = self._inventory.is_pips(rival) and name not in self._inventory.kept
            if name in needed or rival.is_imported or not is_mine:
                return None
        why = {name: f"{other} installs the same files" for name, other in rivals.items()}
        return step.then(Change(dict.fromkeys(rivals), why=why))

    def described(self, step: Change) -> dict[str, Distribution]:
        chosen = [each for each in step.wheels.values() if each]
        archives = (self._evaluator.read([each], ())[0] for each in chosen)
        site = wheels_site("", [("", archive) for archive in archives]) if chosen else None
        return {package.name: package for package in (site.packages if site else ())}


class _Question:
    def __init__(
        self,
        solver: Solver,
        now: Outcome,
        wants: Sequence[Requirement],
        moving: Collection[str],
        replacing: Collection[str],
        limits: Sequence[Requirement],
        pages: tuple[str, ...],
    ) -> None:
        self._solver, self._now, self._wants = solver, now, wants
        self._moving, self._replacing, self._limits, self._pages = moving, replacing, limits, pages
        self._resolver = solver.resolver(pages)
        self._elsewhere: list[str] = []
        """Constraints that rule out the releases which only another source has."""

    def answer(self, free: set[str]) -> Change | None:
        """A package whose own needs the answer would break is asked about too, and so follows."""
        now, followers = self._now, list[str]()
        for _ in range(_MAX_ROUNDS):
            if (pins := self._compile(free, followers)) is None:
                return None
            changed = [pin for pin in pins if not pin.url and self._differs(pin)]
            if held := {p.name for p in changed if not self._solver.may_move(now, p.name)}:
                free = free - held
                continue
            if strays := [pin for pin in changed if not self._is_offered(pin)]:
                self._elsewhere += (self._only_of_its_origin(pin) for pin in strays)
                private = (p.name for p in strays if now.evaluator.origins.private_source(p.name))
                followers += (name for name in private if name not in followers)
                continue
            files = now.evaluator.session.each(self._resolver.file_of, changed)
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
        return Version(pin.version) in {offer.version for offer in self._resolver.offered(pin.name)}

    def _only_of_its_origin(self, pin: Pin) -> str:
        """Returns a constraint against this release, and the others that its origin lacks."""
        own = {offer.version for offer in self._resolver.offered(pin.name)}
        anywhere = (
            o.version for o in offers(pin.name, self._now.evaluator.session.links(pin.name))
        )
        others = {Version(pin.version), *anywhere} - own
        return pin.name + ",".join(f"!={version}" for version in sorted(others))

    def _differs(self, pin: Pin) -> bool:
        there = self._now.packages.get(pin.name)
        return there is None or release_of(there) != Version(pin.version)

    def _broken_by(self, step: Change) -> set[str]:
        now = self._now
        staying = {name: p for name, p in now.packages.items() if name not in step.wheels}
        packages = staying | self._solver.described(step)
        unmet = (
            need for need in needs(packages, now.evaluator.platform) if not need.is_met(packages)
        )
        return {need.holder for need in unmet if (need.holder, need.name) not in now.unmet}

    def _explained(self, step: Change) -> Change:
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
                    now.evaluator.platform,
                    self._solver.settings(
                        self._pages, [*(r.name for r in self._wants), *followers]
                    ),
                    constraints=constraints,
                    preferred=[f"{package.name}=={release_of(package)}" for package in preferred],
                )
            except uv.UvError as error:
                if "No solution found" in str(error):
                    return None
                raise
        return parsed_pins(lines)


def _held(folder: Path, package: Distribution) -> str:
    """Only its extras can bring anything new. What it always needs is held as it is."""
    extras = [line for line in package.requirements if "extra" in line.partition(";")[2]]
    wheel = write_stand_in(folder, package.name, release_of(package), extras)
    return f"{package.name} @ {wheel.as_uri()}"
