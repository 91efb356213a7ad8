"""From what a step wants to the wheels that it takes, with the rest of the environment held still.

uv sees each package that must stay as a stand-in, so no index is asked about it. A private package
is therefore never taken for a stranger's of the same name.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from posixpath import join

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from cudafit.facts.frameworks import framework_of, frameworks
from cudafit.facts.variants import families
from cudafit.files.staging import scratch_folder
from cudafit.fix.change import Change
from cudafit.fix.prospect import Bench, Prospect
from cudafit.index import uv
from cudafit.index.links import IndexFile
from cudafit.index.offers import Offer, installable
from cudafit.index.pins import Pin, parsed_pins, write_stand_in
from cudafit.index.selection import Chosen, Resolver
from cudafit.index.settings import Settings
from cudafit.index.urls import local_path
from cudafit.model.text import listing
from cudafit.packages.declared import allows, needs
from cudafit.packages.distributions import installed_name
from cudafit.packages.planned import wheel_record
from cudafit.packages.site import Contents
from cudafit.packages.wheel import wheels_site
from cudafit.resolve.budget import next_step
from cudafit.resolve.variants import Sites, family_of, options_for

_MOST_ROUNDS = 6


def is_framework(name: str) -> bool:
    """One that users choose, as against Triton and the like, which come with another."""
    row = frameworks().get(framework_of(name) or "")
    return bool(family_of(name) or (row and not (row.serves or row.variant_follows)))


def release_of(package: Contents) -> Version:
    try:
        return Version(package.version)
    except InvalidVersion:
        return Version("0")


class Solver:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._inventory = bench, bench.inventory
        self._resolvers: dict[tuple[str, ...], Resolver] = {}

    @cached_property
    def sites(self) -> Sites:
        return Sites(self._bench.session)

    @property
    def has_seen_sites(self) -> bool:
        return "sites" in vars(self) and not self.sites.unreachable

    @cached_property
    def own_pages(self) -> tuple[str, ...]:
        """Where a build such as torch 2.8.0+cu126 came from, and where its companions are."""
        options = [
            option
            for package in self._bench.start.packages.values()
            if (label := release_of(package).local) and family_of(package.name)
            for option in options_for(Requirement(package.name))
            if option.label == label and option.variant.page
        ]
        sources = self.sites.sources(options, self.resolver(())) if options else ()
        return tuple(page for source in sources if source for page in source.pages)

    def pages(self, now: Prospect) -> tuple[str, ...]:
        has_moved = any(map(family_of, now.change.wheels))
        return now.change.pages if has_moved else self.own_pages

    def settings(self, pages: tuple[str, ...]) -> Settings:
        return self._bench.session.settings.overlaid(Settings(find_links=pages))

    def resolver(self, pages: tuple[str, ...]) -> Resolver:
        if pages not in self._resolvers:
            session = self._bench.session
            session = session.under(self.settings(pages)) if pages else session
            self._resolvers[pages] = Resolver(session, self._bench.platform)
        return self._resolvers[pages]

    def wheels_of(self, name: str, pages: tuple[str, ...]) -> list[Offer]:
        offered = installable(self.resolver(pages).offered(name), self._bench.platform)
        return [offer for offer in offered if offer.tags]

    def again(self, now: Prospect, package: Contents) -> Change | None:
        """The very wheel that it was installed from, if that can still be had."""
        if not self._inventory.is_pips(package) or package.name in now.change.wheels:
            return None
        pages = self.pages(now)
        link = self._published(package, pages)
        if package.origin:
            path = local_path(package.origin.url)
            link = IndexFile.of_url(package.origin.url) if not path or path.is_file() else link
        if not link:
            return None
        chosen = Chosen(
            package.name, package.version, link, source=link if package.origin else None
        )
        return Change({package.name: chosen}, pages=pages)

    def may_move(self, now: Prospect, name: str) -> bool:
        """Not what was built from source, or came from somewhere that the index does not know."""
        package = now.packages.get(name)
        if package is None or name in self._inventory.kept:
            return package is None
        if not self._inventory.is_replaceable(package):
            return False
        release, pages = release_of(package), self.pages(now)
        if release.local and (family_of(name) or _is_companion(name)):
            is_a_build = not (release.is_prerelease or release.local.startswith("git"))
            return is_a_build and bool(self.wheels_of(name, pages))
        return self._published(package, pages) is not None

    def _published(self, package: Contents, pages: tuple[str, ...]) -> IndexFile | None:
        """The index's wheel of its release, unless that is not what is installed."""
        offers = self.wheels_of(package.name, pages)
        link = next((o.link for o in offers if o.version == release_of(package)), None)
        # A wheel that was built here is tagged `linux`. So are a few published ones, inside.
        is_plain = package.platforms and all(p.startswith("linux_") for p in package.platforms)
        if not (link and is_plain) or package.framework:
            return link
        (archive,) = self._bench.read([Chosen(package.name, package.version, link)], ())
        rows = wheel_record(archive)
        sizes = {size for name, _, size in rows if f"/{name}" in archive.reading.binaries}
        is_planned = not package.installer
        return (
            link
            if is_planned or sizes <= {*self._inventory.recorded(package.name).values()}
            else None
        )

    def solve(
        self,
        now: Prospect,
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
        is_barred = any(map(is_framework, free - {*moving, *replacing})) and not moves_frameworks
        if is_barred or not all(self.may_move(now, name) for name in free):
            return None
        helpers = {
            name
            for name, package in now.packages.items()
            if self._inventory.is_replaceable(package) and name not in self._inventory.kept
            if moves_frameworks or not is_framework(name)
        }
        next_step(f"Solving for {listing(r.name for r in wants)}")
        question = _Question(self, now, wants, moving, replacing, limits, pages)
        step = question.answer(free) or question.answer(free | helpers)
        return step and self._without_rivals(now, step)

    def _without_rivals(self, now: Prospect, step: Change) -> Change | None:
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
        needed = {need.name for need in needs(rest, self._bench.platform)} if rivals else set()
        for name in rivals:
            rival = staying[name]
            is_mine = self._inventory.is_pips(rival) and name not in self._inventory.kept
            if name in needed or rival.is_imported or not is_mine:
                return None
        why = {name: f"{other} installs the same files" for name, other in rivals.items()}
        return step.then(Change(dict.fromkeys(rivals), why=why))

    def described(self, step: Change) -> dict[str, Contents]:
        chosen = [each for each in step.wheels.values() if each]
        archives = (self._bench.read([each], ())[0] for each in chosen)
        site = wheels_site("", [("", archive) for archive in archives]) if chosen else None
        return {package.name: package for package in (site.packages if site else ())}


class _Question:
    def __init__(
        self,
        solver: Solver,
        now: Prospect,
        wants: Sequence[Requirement],
        moving: Collection[str],
        replacing: Collection[str],
        limits: Sequence[Requirement],
        pages: tuple[str, ...],
    ) -> None:
        self._solver, self._now, self._wants = solver, now, wants
        self._moving, self._replacing, self._limits, self._pages = moving, replacing, limits, pages
        self._resolver = solver.resolver(pages)

    def answer(self, free: set[str]) -> Change | None:
        """A package whose own needs the answer would break is asked about too, and so follows."""
        now, followers = self._now, list[str]()
        for _ in range(_MOST_ROUNDS):
            if (pins := self._compile(free, followers)) is None:
                return None
            changed = [pin for pin in pins if not pin.url and self._differs(pin)]
            if held := {p.name for p in changed if not self._solver.may_move(now, p.name)}:
                free = free - held
                continue
            files = now.bench.session.each(self._resolver.file_of, changed)
            gone = set(self._replacing) - {pin.name for pin in pins}
            step = Change({**{f.name: f for f in files}, **dict.fromkeys(gone)}, pages=self._pages)
            broken = self._broken_by(step)
            if not broken:
                return self._explained(step)
            if not broken <= free - set(followers):
                return None
            followers += sorted(broken)
        return None

    def _differs(self, pin: Pin) -> bool:
        there = self._now.packages.get(pin.name)
        return there is None or release_of(there) != Version(pin.version)

    def _broken_by(self, step: Change) -> set[str]:
        now = self._now
        staying = {name: p for name, p in now.packages.items() if name not in step.wheels}
        packages = staying | self._solver.described(step)
        unmet = (need for need in needs(packages, now.bench.platform) if not need.is_met(packages))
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

    def _compile(self, free: set[str], followers: Iterable[str]) -> list[Pin] | None:
        now = self._now
        met = (need for need in now.needs if need.holder not in free and need.is_met(now.packages))
        standing = self._resolver.standing_constraints(self._wants)
        constraints = [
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
                    now.bench.platform,
                    self._solver.settings(self._pages),
                    constraints=constraints,
                    preferred=[f"{package.name}=={release_of(package)}" for package in preferred],
                )
            except uv.UvError as error:
                if "No solution found" in str(error):
                    return None
                raise
        return parsed_pins(lines)


def _held(folder: Path, package: Contents) -> str:
    """Only its extras can bring anything new. What it always needs is held as it is."""
    extras = [line for line in package.requirements if "extra" in line.partition(";")[2]]
    wheel = write_stand_in(folder, package.name, release_of(package), extras)
    return f"{package.name} @ {wheel.as_uri()}"


def _is_companion(name: str) -> bool:
    return any(name in family.companions for family in families().values())
