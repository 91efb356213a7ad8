"""The steps that might cure one fault, by how far each departs from what the user chose."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from posixpath import basename
from typing import Protocol

from packaging.requirements import Requirement

from cudafit.cures.candidates import (
    ContemporaryCure,
    Cure,
    InstallCure,
    VariableCure,
    candidates,
)
from cudafit.cures.situation import Situation
from cudafit.facts.frameworks import is_chosen_framework, is_frameworks_helper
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
from cudafit.model.remedies import SetVariable
from cudafit.packages.declared import Dependency, needs
from cudafit.packages.site import Distribution
from cudafit.rules.libraries.links import remedy_for_variable
from cudafit.solve.backends.origins import is_well_known
from cudafit.solve.backends.wheels import WheelBackend
from cudafit.solve.change import Change
from cudafit.solve.evaluation import Evaluator, Outcome
from cudafit.solve.inventory import Inventory
from cudafit.solve.nearest.conda_moves import CondaMoves
from cudafit.solve.nearest.links import dll_folders, library_links
from cudafit.solve.nearest.wheel_moves import WheelMoves

Steps = Iterator[Change | None]
"""Changes to try in turn. None stands for one that had no solution."""


class Depth(IntEnum):
    """How far a step departs from what the user chose."""

    FILES = 0
    """Install damaged files again, and remove what wrote over them."""
    HELPERS = 1
    """Add or move a helper library or an extension."""
    BUILD = 2
    """Take another build of the same framework release."""
    RELEASE = 3
    """Take another release of the framework."""


class PackageMoves(Protocol):
    """What can be done with an installed package, by the installer that it came from."""

    def again(self, now: Outcome, package: Distribution) -> Change | None:
        """Returns the step that installs the same files again."""

    def removal(self, now: Outcome, package: Distribution) -> Change | None:
        """Returns the step that removes it, if that may be done."""

    def other_builds(self, now: Outcome, package: Distribution) -> Steps:
        """Yields steps to other builds of a framework's installed release."""

    def other_releases(self, now: Outcome, fault: Fault, package: Distribution) -> Steps:
        """Yields steps to other releases that may be free of the fault, the nearest first."""


class Installers:
    """The two backends of one environment, and the moves that each can make."""

    def __init__(self, evaluator: Evaluator, inventory: Inventory) -> None:
        self.evaluator, self.inventory = evaluator, inventory
        self.backend = WheelBackend(evaluator.problem, inventory)
        self.wheels = WheelMoves(evaluator.problem, inventory, self.backend)
        self.conda = CondaMoves(evaluator.problem, inventory)

    def of(self, package: Distribution) -> PackageMoves:
        return self.conda if package.conda and self.inventory.is_conda else self.wheels


class Moves:
    """The steps for one fault. `held` are the packages that an enclosing step is meant to spare."""

    def __init__(
        self, installers: Installers, now: Outcome, fault: Fault, held: frozenset[str]
    ) -> None:
        self._installers, self._inventory = installers, installers.inventory
        self._now, self._fault, self._held = now, fault.behind or fault, held
        target = self._fault.judged_on or now.assessments[0].target
        self._situation = Situation(self._fault, target, now.artifact)
        self._by_name = {package.name: package for package in now.site.packages}
        self._package = self._by_name[self._fault.package or ""]

    def at(self, depth: Depth) -> Iterator[Change]:
        """Yields the steps of one depth, the likeliest first."""
        link = self._situation.wrong_copy
        if undone := link and remedy_for_variable(self._now.artifact, link):
            # No package should pay for a variable that is set wrongly.
            if depth is Depth.FILES:
                yield Change(
                    variables=tuple(a for a in undone.actions if isinstance(a, SetVariable))
                )
            return
        steps = (self._files, self._helpers, self._builds, self._releases)[depth]()
        yield from (step for step in steps if step is not None and (step or step.variables))

    @cached_property
    def _cures(self) -> list[Cure]:
        return candidates(self._situation)

    def _files(self) -> Steps:
        """Yields steps that restore files, or remove a package that is in the way."""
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
        together = Change()
        for step in filter(None, map(self._again, dict.fromkeys(altered))):
            together = together.then(step)
            yield step
        yield together

    def _helpers(self) -> Steps:
        """Yields steps that add or move packages, and leave the frameworks as they are."""
        need = self._fault.need
        if isinstance(need, NeedsGpuBuild | NeedsIntactFiles):
            return
        if isinstance(need, NeedsLibrary | NeedsTools | NeedsMatchingBuild | NeedsWorkingImport):
            yield self._solve(self._unmet())
        if isinstance(need, NeedsLibrary):
            if self._inventory.on_windows:
                yield dll_folders(self._inventory, self._situation, need)
            else:
                yield library_links(self._now.site, self._inventory, self._situation, need)
            variables = (cure for cure in self._cures if isinstance(cure, VariableCure))
            yield from (Change(variables=cure.settings) for cure in variables)
        yield from self._installs(moves_frameworks=False)
        yield from self._contemporaries(frameworks=False)
        # An extra that wants FFmpeg, say, is no reason to leave the release that was chosen.
        is_an_extra = self._fault.cause == "missing-library" and not is_blocking(self._fault)
        if is_an_extra or isinstance(need, NeedsRequirement):
            return
        for package in self._involved():
            if not is_chosen_framework(package.name) and package.name not in self._held:
                yield from self._other_releases(package)

    def _builds(self) -> Steps:
        """Yields steps to other builds of the frameworks' installed releases."""
        for package in self._frameworks():
            yield from self._installers.of(package).other_builds(self._now, package)

    def _releases(self) -> Steps:
        """Yields steps that move a framework to another release."""
        need = self._fault.need
        yield self._solve(self._unmet(), moves_frameworks=True)
        if not isinstance(need, NeedsRequirement):
            yield from self._contemporaries(frameworks=True)
            # Another framework gives an extension no kernels, nor an older CUDA.
            is_its_own_fault = isinstance(need, NeedsKernels | NeedsCuda)
            for package in self._frameworks():
                if package is self._package or package.conda or not is_its_own_fault:
                    yield from self._other_releases(package)
        if isinstance(need, NeedsRequirement | NeedsLibrary):
            yield from self._installs(moves_frameworks=True)

    def _installs(self, *, moves_frameworks: bool) -> Steps:
        """Yields a step for each install that `check` would advise."""
        for cure in (cure for cure in self._cures if isinstance(cure, InstallCure)):
            if cure.manager == "pip":
                wants = list(map(Requirement, cure.specs))
                yield self._solve(wants, cure.replacing, moves_frameworks=moves_frameworks)
            elif cure.manager == "conda" and self._inventory.is_conda and not moves_frameworks:
                yield self._installers.conda.solve(self._now, cure.specs)

    def _contemporaries(self, *, frameworks: bool) -> Steps:
        """Yields steps that move a supplier to what was current when its user was published."""
        for cure in (cure for cure in self._cures if isinstance(cure, ContemporaryCure)):
            supplier, user = self._now.packages.get(cure.supplier), self._by_name[cure.user]
            is_wanted = is_chosen_framework(cure.supplier) == frameworks
            if supplier and is_wanted and cure.supplier not in self._held:
                yield from self._installers.wheels.contemporaries(self._now, supplier, user)

    def _other_releases(self, package: Distribution) -> Steps:
        return self._installers.of(package).other_releases(self._now, self._fault, package)

    def _again(self, package: Distribution) -> Change | None:
        return self._installers.of(package).again(self._now, package)

    def _in_place_of(self, stays: Distribution, goes: Distribution) -> Change | None:
        """Returns the step that removes one of two clashing packages, and mends the other."""
        if goes.name in self._inventory.kept or goes.name in self._now.change.wheels:
            return None
        removal = self._installers.of(goes).removal(self._now, goes)
        if not (removal and (again := self._again(stays))):
            return None
        return again.then(removal.because(f"it installs the same files as {stays.name}"))

    def _solve(
        self,
        wants: Sequence[Requirement],
        replacing: Sequence[str] = (),
        *,
        moves_frameworks: bool = False,
    ) -> Change | None:
        """Returns the step that meets these requirements with wheels, and moves nothing held."""
        if not wants or (any(map(is_chosen_framework, replacing)) and not moves_frameworks):
            return None
        step = self._installers.backend.solve(
            self._now, wants, replacing=replacing, moves_frameworks=moves_frameworks
        )
        return None if step is None or self._held & step.wheels.keys() else step

    def _is_left_over(self, package: Distribution) -> bool:
        """Whether it came only as a dependency of a release that this plan replaces."""
        before = {need.name for need in self._installers.evaluator.start.needs}
        is_unneeded = package.name in before - {need.name for need in self._now.needs}
        is_chosen = package.is_asked or package.name in self._inventory.kept
        is_helper = is_frameworks_helper(package.name) and self._inventory.is_pips(package)
        return is_helper and is_unneeded and not is_chosen

    def _involved(self) -> list[Distribution]:
        """Returns the faulty package, and those whose files it loads or would load."""
        fault, link = self._fault, self._situation.wrong_copy
        wanted = fault.need.sonames if isinstance(fault.need, NeedsLibrary) else ()
        names = [
            *(p.name for p in self._by_name.values() if _has_lost(p, wanted)),
            link and link.owner,
            *(culprit.owner for culprit in fault.files),
            fault.package,
        ]
        if isinstance(fault.need, NeedsMatchingBuild):
            names.append(fault.need.package)
        if isinstance(fault.need, NeedsWorkingImport):
            names += [fault.need.failure.importer, *fault.need.failure.suppliers]
        return [self._by_name[name] for name in dict.fromkeys(names) if name in self._by_name]

    def _frameworks(self) -> list[Distribution]:
        """Returns the faulty package if it is a framework, or else those that it is built on."""
        package = self._package
        names = [package.name] if is_chosen_framework(package.name) else list(package.requires)
        names += (cure.supplier for cure in self._cures if isinstance(cure, ContemporaryCure))
        found = (self._by_name.get(name) for name in dict.fromkeys(names) if name not in self._held)
        return [host for host in found if host and is_chosen_framework(host.name)]

    def _unmet(self) -> list[Requirement]:
        """Returns the requirements of the package and its dependencies that are worth meeting."""
        packages = self._now.packages
        declared = needs(packages, self._now.problem.platform, [self._package.name])
        unmet = [need for need in declared if not need.is_met(packages)]
        # Pure Python has no part in a fault of binaries, and may be off its pin on purpose.
        return [
            need.requirement
            for need in unmet
            if (packages[need.name].binaries if need.name in packages else self._may_add(need))
        ]

    def _may_add(self, need: Dependency) -> bool:
        """Whether a missing dependency is public. A private package's may be private too."""
        holder = self._now.problem.installed.get(need.holder)
        return is_well_known(need.name) or not holder or self._installers.backend.is_public(holder)


def _has_lost(package: Distribution, sonames: tuple[str, ...]) -> bool:
    """Whether one of these libraries is among the package's files that are gone or replaced."""
    names = tuple(name.lower() for name in sonames)
    return any(basename(lost.location).lower().startswith(names) for lost in package.overwritten)
