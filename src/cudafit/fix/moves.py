"""The steps that might cure one fault, by how far each departs from what the user chose."""

from collections.abc import Iterator
from enum import IntEnum
from posixpath import basename, dirname, join, normpath, relpath

from packaging.requirements import Requirement

from cudafit.facts.frameworks import is_chosen_framework
from cudafit.facts.libraries import whole_library_of
from cudafit.facts.project import comes_with_frameworks, matches_any
from cudafit.fix.change import Change
from cudafit.fix.conda_moves import CondaMoves
from cudafit.fix.dll_folders import shown_folders
from cudafit.fix.origins import is_well_known
from cudafit.fix.prospect import Outcome
from cudafit.fix.releases import (
    contemporaries,
    other_builds,
    other_framework_releases,
    other_releases,
)
from cudafit.fix.solving import Solver
from cudafit.model.artifact import File, PlaceKind
from cudafit.model.faults import (
    Fault,
    NeedsCuda,
    NeedsGpuBuild,
    NeedsIntactFiles,
    NeedsKernels,
    NeedsLibrary,
    NeedsMatchingBuild,
    NeedsRequirement,
    NeedsTools,
    NeedsWorkingImport,
    is_blocking,
)
from cudafit.model.remedies import Install, SetVariable
from cudafit.packages.declared import Dependency, needs
from cudafit.packages.site import Distribution
from cudafit.remedies.proposals import propose
from cudafit.remedies.situation import Situation
from cudafit.rules.libraries.links import other_copies, undo

_OWN_FOLDERS = (PlaceKind.RPATH, PlaceKind.RUNPATH)


class Depth(IntEnum):
    FILES = 0
    """Install damaged files again, and remove what wrote over them."""
    HELPERS = 1
    """Add or move a helper library or an extension."""
    BUILD = 2
    """Take another build of the same framework release."""
    RELEASE = 3


class Moves:
    def __init__(self, solver: Solver, now: Outcome, fault: Fault, held: frozenset[str]) -> None:
        """`held` are the packages that an enclosing step is meant to spare."""
        fault = fault.behind or fault
        self._solver, self._now, self._fault, self._held = solver, now, fault, held
        self._situation = Situation(fault, now.seen.target, now.seen.artifact)
        self._by_name = {package.name: package for package in now.site.packages}
        self._package = self._by_name[fault.package or ""]
        self._inventory = now.evaluator.inventory
        self._conda = CondaMoves(now) if self._inventory.is_conda else None

    def at(self, depth: Depth) -> Iterator[Change]:
        link = self._situation.wrong_copy
        if undone := link and undo(self._now.seen.artifact, link):
            # No package should pay for a variable that is set wrongly.
            settings = tuple(a for a in undone.actions if isinstance(a, SetVariable))
            if depth is Depth.FILES:
                yield Change(variables=settings)
            return
        steps = (self._files, self._helpers, self._builds, self._releases)[depth]()
        yield from (step for step in steps if step is not None and (step or step.variables))

    def _files(self) -> Iterator[Change | None]:
        need = self._fault.need
        if self._is_left_over(self._package):
            yield Change({self._package.name: None}).because("nothing needs it any more")
        if isinstance(need, NeedsIntactFiles) and self._fault.found:
            loser, winner = self._package, self._by_name[self._fault.found[0]]
            yield self._in_place_of(loser, winner)
            yield self._again(loser)
            yield self._in_place_of(winner, loser)
            return
        altered = [package for package in self._involved() if self._inventory.is_altered(package)]
        if isinstance(need, NeedsIntactFiles) and need.package in self._by_name:
            altered.insert(0, self._by_name[need.package or ""])
        steps = [step for step in map(self._again, dict.fromkeys(altered)) if step]
        yield from steps
        for step in steps[1:]:
            steps[0] = steps[0].then(step)
        yield from steps[:1]

    def _is_left_over(self, package: Distribution) -> bool:
        """It came as a dependency of a release that this plan replaces."""
        was, still = (
            {need.name for need in p.needs} for p in (self._now.evaluator.start, self._now)
        )
        is_chosen = package.is_asked or package.name in self._inventory.kept
        is_helper = comes_with_frameworks(package.name) or bool(
            package.framework and package.framework.serves
        )
        return (
            is_helper
            and not is_chosen
            and package.name in was - still
            and self._inventory.is_pips(package)
        )

    def _involved(self) -> list[Distribution]:
        """The packages whose files the faulty one loads, or would if they were there."""
        fault, link = self._fault, self._situation.wrong_copy
        wanted = fault.need.sonames if isinstance(fault.need, NeedsLibrary) else ()
        names = [
            *(p.name for p in self._by_name.values() if _has_lost(p, wanted)),
            link and link.owner,
            *(culprit.owner for culprit in fault.files),
            fault.package,
            fault.need.package if isinstance(fault.need, NeedsMatchingBuild) else None,
        ]
        if isinstance(fault.need, NeedsWorkingImport):
            names += [fault.need.failure.importer, *fault.need.failure.suppliers]
        return [self._by_name[name] for name in dict.fromkeys(names) if name in self._by_name]

    def _again(self, package: Distribution) -> Change | None:
        if package.conda and self._conda:
            return self._conda.again(package)
        return self._solver.again(self._now, package)

    def _in_place_of(self, stays: Distribution, goes: Distribution) -> Change | None:
        if goes.name in self._inventory.kept or goes.name in self._now.change.wheels:
            return None
        if goes.conda and self._conda:
            removal = self._conda.removal(goes)
        else:
            removal = Change({goes.name: None}) if self._inventory.is_pips(goes) else None
        again = removal and self._again(stays)
        why = f"it installs the same files as {stays.name}"
        return again and removal and again.then(removal.because(why))

    def _helpers(self) -> Iterator[Change | None]:
        need = self._fault.need
        if isinstance(need, NeedsLibrary | NeedsTools | NeedsMatchingBuild | NeedsWorkingImport):
            yield self._solve(self._unmet())
        if isinstance(need, NeedsRequirement):
            yield from self._cures(need, moves_frameworks=False)
            return
        if isinstance(need, NeedsLibrary):
            yield self._links(need)
            yield from self._variables()
        if isinstance(need, NeedsGpuBuild | NeedsIntactFiles):
            return
        if not isinstance(need, NeedsMatchingBuild) or need.releases:
            for install in self._installs():
                if install.manager == "conda" and self._conda:
                    yield self._conda.solve(install.specs)
                elif install.manager == "pip":
                    yield self._solve(list(map(Requirement, install.specs)))
        yield from self._of_its_time(frameworks=False)
        # An extra that wants FFmpeg, say, is no reason to leave the release that was chosen.
        is_an_extra = self._fault.cause == "missing-library" and not is_blocking(self._fault)
        if is_an_extra:
            return
        for package in self._involved():
            if not is_chosen_framework(package.name) and package.name not in self._held:
                yield from self._other_releases(package)

    def _other_releases(self, package: Distribution) -> Iterator[Change | None]:
        if package.conda and self._conda:
            return self._conda.other_releases(package)
        return other_releases(self._solver, self._now, self._fault, package)

    def _builds(self) -> Iterator[Change | None]:
        for package in self._frameworks():
            if package.conda and self._conda:
                yield from self._conda.other_builds(package)
            else:
                yield from other_builds(self._solver, self._now, package)

    def _releases(self) -> Iterator[Change | None]:
        yield self._solve(self._unmet(), moves_frameworks=True)
        if isinstance(self._fault.need, NeedsRequirement):
            yield from self._cures(self._fault.need, moves_frameworks=True)
            return
        yield from self._of_its_time(frameworks=True)
        for package in self._frameworks():
            if package.conda and self._conda:
                yield from self._conda.other_releases(package)
            elif package is self._package or not isinstance(
                self._fault.need, NeedsKernels | NeedsCuda
            ):
                yield from other_framework_releases(self._solver, self._now, self._fault, package)
        if not isinstance(self._fault.need, NeedsLibrary):
            return
        for install in self._installs():
            if install.manager == "pip":
                yield self._solve(list(map(Requirement, install.specs)), moves_frameworks=True)

    def _frameworks(self) -> list[Distribution]:
        """The faulty package if it is one, or else those that it is built on."""
        package = self._package
        names = [package.name] if is_chosen_framework(package.name) else list(package.requires)
        names = list(dict.fromkeys((*names, *self._suppliers()[1])))
        found = (self._by_name.get(name) for name in names if name not in self._held)
        return [host for host in found if host and is_chosen_framework(host.name)]

    def _suppliers(self) -> tuple[Distribution, tuple[str, ...]]:
        """Returns the package that asks for what is lacking, and those that should supply it."""
        need = self._fault.need
        if isinstance(need, NeedsWorkingImport):
            importer = self._by_name.get(need.failure.importer or "", self._package)
            return importer, need.failure.suppliers
        if isinstance(need, NeedsMatchingBuild):
            return self._package, (need.package,)
        # An extension that lacks a CUDA library was built for another release of its framework.
        hosts = filter(
            is_chosen_framework, self._package.requires if isinstance(need, NeedsLibrary) else ()
        )
        return self._package, tuple(hosts)

    def _of_its_time(self, *, frameworks: bool) -> Iterator[Change | None]:
        """Yields steps that move a supplier to what was current when its user was published."""
        user, suppliers = self._suppliers()
        for name in suppliers:
            is_free = name in self._now.packages and name not in self._held
            if is_free and is_chosen_framework(name) == frameworks:
                yield from contemporaries(self._solver, self._now, self._now.packages[name], user)

    def _cures(self, need: NeedsRequirement, *, moves_frameworks: bool) -> Iterator[Change | None]:
        own = self._package.name
        for cure in map(Requirement, need.requirements):
            if cure.name != own and matches_any(cure.name, need.in_place_of):
                yield self._solver.solve(self._now, [cure], replacing=[own])
            else:
                yield self._solve([cure], moves_frameworks=moves_frameworks)

    def _solve(self, wants: list[Requirement], *, moves_frameworks: bool = False) -> Change | None:
        if not wants:
            return None
        step = self._solver.solve(self._now, wants, moves_frameworks=moves_frameworks)
        return None if step is None or self._held & step.wheels.keys() else step

    def _unmet(self) -> list[Requirement]:
        """What it declares, or its dependencies do, and does not have."""
        packages = self._now.packages
        declared = needs(packages, self._now.evaluator.platform, [self._package.name])
        unmet = [need for need in declared if not need.is_met(packages)]
        # Pure Python has no part in a fault of binaries, and may be off its pin on purpose.
        return [
            need.requirement
            for need in unmet
            if (packages[need.name].binaries if need.name in packages else self._may_add(need))
        ]

    def _may_add(self, need: Dependency) -> bool:
        """What a private package requires may be private too, and its name a stranger's."""
        if is_well_known(need.name):
            return True
        package = self._now.evaluator.start.packages.get(need.holder)
        return package is None or self._solver.is_public(package)

    def _installs(self) -> Iterator[Install]:
        """What would be advised for this fault alone."""
        for remedy in propose(self._fault, self._now.seen.target, self._now.seen.artifact):
            for install in (action for action in remedy.actions if isinstance(action, Install)):
                if install.way == "plain" and not (install.aside or install.index):
                    yield install

    def _variables(self) -> Iterator[Change]:
        for remedy in propose(self._fault, self._now.seen.target, self._now.seen.artifact):
            settings = [a for a in remedy.actions if isinstance(a, SetVariable)]
            if len(settings) == len(remedy.actions) and all(
                isinstance(setting.value, str) for setting in settings
            ):
                yield Change(variables=tuple(settings))

    def _links(self, need: NeedsLibrary) -> Change | None:
        """Put an installed library where the package looks, so that no variable is needed."""
        if self._inventory.on_windows:
            return shown_folders(self._now, self._package.name, need)
        links: dict[str, tuple[str, str]] = {}
        tree = self._now.site.tree
        for file in self._situation.files:
            for absent in (gap for gap in file.absent if gap.soname in need.sonames):
                folders = (normpath(p.folder) for p in absent.tried if p.kind in _OWN_FOLDERS)
                real = (path for path in map(tree.resolve, folders) if path)
                inside = (path for path in real if path.startswith(self._inventory.prefix + "/"))
                folder = max(inside, key=self._is_its_folder, default=None)
                copy = next(other_copies(self._now.seen.artifact, absent.soname), None)
                if not copy:
                    continue
                for name, path in self._with_its_parts(copy, absent.soname):
                    if folder and not tree.kind(place := join(folder, name)):
                        links.setdefault(place, (relpath(path, folder), self._package.name))
        return Change(links=links)

    def _is_its_folder(self, folder: str) -> bool:
        return any(dirname(path) == folder for path in self._package.binaries)

    def _with_its_parts(self, copy: File, soname: str) -> Iterator[tuple[str, str]]:
        """A library looks for its own parts beside the link, and not beside itself."""
        yield soname, copy.location
        if not whole_library_of(soname):
            return
        for path in self._by_name[copy.owner or ""].binaries:
            if dirname(path) == dirname(copy.location) and ".so" in basename(path):
                yield basename(path), path


def _has_lost(package: Distribution, sonames: tuple[str, ...]) -> bool:
    names = tuple(name.lower() for name in sonames)
    return any(basename(lost.location).lower().startswith(names) for lost in package.overwritten)
