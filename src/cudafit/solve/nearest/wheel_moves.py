"""Steps for pip's packages: other releases and builds of one package, the nearest first."""

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudafit.cures.published import lacks_code
from cudafit.facts.frameworks import families, gpu_project_of, is_chosen_framework
from cudafit.index.offers import contemporary
from cudafit.index.requirements import InstallRequest
from cudafit.model.faults import Fault, NeedsGpuBuild
from cudafit.model.versions import dotted, parse_version
from cudafit.packages.site import Distribution
from cudafit.solve.backends.origins import release_of
from cudafit.solve.backends.wheels import WheelBackend
from cudafit.solve.change import Change
from cudafit.solve.evaluation import Outcome
from cudafit.solve.inventory import Inventory
from cudafit.solve.newest.attempt import Attempt
from cudafit.solve.newest.search import NewestSearch
from cudafit.solve.problem import Problem
from cudafit.solve.rejections import cuda_rejection, is_own, one_gpu_each
from cudafit.solve.series import walk_back
from cudafit.solve.variants import Option, options_for

_MAX_SERIES = 4
_MAX_CONTEMPORARIES = 2


class WheelMoves:
    """The `PackageMoves` of pip's packages."""

    def __init__(self, problem: Problem, inventory: Inventory, backend: WheelBackend) -> None:
        self._problem, self._inventory, self._backend = problem, inventory, backend
        self._targets = one_gpu_each(problem.targets)

    def again(self, now: Outcome, package: Distribution) -> Change | None:
        return self._backend.again(now, package)

    def removal(self, now: Outcome, package: Distribution) -> Change | None:
        return Change({package.name: None}) if self._inventory.is_pips(package) else None

    def other_builds(self, now: Outcome, package: Distribution) -> Iterator[Change | None]:
        """Yields steps to other builds of the release, those that need no other index first."""
        if not (leader := _leader(now, package)):
            return
        (name, release), members = leader, _members(now, package)
        options = options_for(Requirement(f"{name}=={release.public}"))
        possible = [option for option in options if self._may_run(option, release)]
        # The build for the CUDA libraries that are there already takes the fewest changes.
        at_hand = (self._as(now, option, members) for option in possible if not option.variant.page)
        yield from sorted(filter(None, at_hand), key=lambda step: len(step.wheels))
        yield from (self._as(now, option, members) for option in possible if option.variant.page)

    def other_releases(
        self, now: Outcome, fault: Fault, package: Distribution
    ) -> Iterator[Change | None]:
        if is_chosen_framework(package.name):
            return self._of_framework(now, fault, package)
        return self._of_extension(now, fault, package)

    def contemporaries(
        self, now: Outcome, supplier: Distribution, user: Distribution
    ) -> Iterator[Change | None]:
        """Yields the supplier's release of the day when its user was published, then earlier ones.

        That is the release that the user's authors are likeliest to have tried.
        """
        backend, pages = self._backend, self._backend.pages(now)
        own = (o for o in backend.wheels_of(user.name, pages) if o.version == release_of(user))
        day = min((offer.link.uploaded for offer in own), default="")
        offers = backend.wheels_of(supplier.name, pages)
        if not (day and offers and backend.may_move(supplier.name)):
            return
        then = contemporary(offers, day) or min(offer.version for offer in offers)
        series = sorted({o.version.release[:2] for o in offers if o.version <= then}, reverse=True)
        members = _members(now, supplier) if _leader(now, supplier) else [supplier.name]
        for number in series[:_MAX_CONTEMPORARIES]:
            specifier = f"=={dotted(number)}.*,<={then.public}"
            if not SpecifierSet(specifier).contains(release_of(supplier).public):
                wants = [_limited(want, specifier) for want in _as_installed(now, supplier)]
                yield backend.solve(now, wants, moving=members)

    def _may_run(self, option: Option, release: Version) -> bool:
        """Whether the tables leave it possible that this build runs on the targets."""
        if not option.variant.cuda:
            return True
        cuda = parse_version(option.variant.cuda)
        gpus = (gpu.compute for target in self._targets for gpu in target.gpus if gpu.compute)
        is_hopeless = any(lacks_code(option.family, cuda, release.release, gpu) for gpu in gpus)
        return not (is_hopeless or cuda_rejection(cuda, self._targets))

    def _as(self, now: Outcome, option: Option, members: list[str]) -> Change | None:
        """Returns the step that puts this variant in place of a family's installed packages."""
        backend = self._backend
        pages: tuple[str, ...] = ()
        limits: Sequence[Requirement] = ()
        if option.variant.page:
            if not (source := backend.sites.sources([option], backend.resolver(()))[0]):
                return None
            pages, limits = source
        return backend.solve(
            now, [option.requirement], moving=members, replacing=members, limits=limits, pages=pages
        )

    def _of_extension(
        self, now: Outcome, fault: Fault, package: Distribution
    ) -> Iterator[Change | None]:
        """Yields steps to other builds, and then releases, of a package that is no framework."""
        backend, name, own = self._backend, package.name, release_of(package)
        if name not in now.packages or not backend.may_move(name):
            return
        pages = backend.pages(now)
        versions = list(dict.fromkeys(offer.version for offer in backend.wheels_of(name, pages)))
        for build in (v for v in versions if v.public == own.public and v != own):
            yield backend.solve(now, [_exactly(name, build, versions)], moving=[name])
        if is_own(fault.cause) and self._targets:
            # The fault is in the wheel itself, so most releases can be ruled out without solving.
            session = self._problem.session.under(backend.settings(pages, [name]))
            held = [n.requirement for n in now.needs if n.name == name and n.is_met(now.packages)]
            request = InstallRequest([Requirement(name)], held)
            attempt = Attempt(request, session, self._problem.platform, self._targets, {})
            if (limits := attempt.narrowed(name, ())) is None:
                return
            newest = attempt.releases(name, limits)[0].version
            versions = [version for version in versions if version <= newest]
        yield from self._nearest_first(now, Requirement(name), [name], own, versions)

    def _of_framework(
        self, now: Outcome, fault: Fault, package: Distribution
    ) -> Iterator[Change | None]:
        """Yields steps to other releases of a framework, with all the packages of its family."""
        if not (leader := _leader(now, package)):
            return
        (name, release), members = leader, _members(now, package)
        if not all(map(self._backend.may_move, members)):
            return
        if (is_own(fault.cause) or isinstance(fault.need, NeedsGpuBuild)) and self._targets:
            yield from self._newest_that_run(now, name, members)
            return
        for option in options_for(Requirement(name)):
            if _is_installed(option, members):
                offers = self._backend.wheels_of(option.requirement.name, ())
                versions = list(dict.fromkeys(offer.version for offer in offers))
                yield from self._nearest_first(now, option.requirement, members, release, versions)

    def _newest_that_run(
        self, now: Outcome, name: str, members: list[str]
    ) -> Iterator[Change | None]:
        """Yields a step to the newest release that runs, then to that of each older series."""
        problem = self._problem
        # The packages that cannot follow have their say at once.
        held = [
            Requirement(f"{need.name}{need.specifier}")
            for need in now.needs
            if need.name in members and need.holder not in members and need.is_met(now.packages)
            if need.specifier and not self._backend.may_move(need.holder)
        ]

        def solve_below(ceiling: tuple[int, ...]) -> tuple[Change | None, str] | None:
            """Searches for the newest release below the ceiling that runs. None if there is none.

            Returns the step to it, which is None if it cannot be installed here, and its version.
            """
            asked = Requirement(f"{name}<{dotted(ceiling)}" if ceiling else name)
            request = InstallRequest([asked], held)
            search = NewestSearch(request, problem.session, problem.platform, self._targets)
            if not (solution := search.run()):
                return None
            candidate, files = solution.candidate, {f.name: f for f in solution.stack.files}
            requirement = candidate.options[0].requirement
            version = files[requirement.name].version
            capped = (files[n] for n in solution.stack.limited if n in files)
            limits = [Requirement(f"{f.name}<={f.version}") for f in capped if "+" not in f.version]
            step = self._backend.solve(
                now,
                [_limited(requirement, f"=={version}")],
                moving=members,
                replacing=members,
                limits=[*limits, *candidate.attempt.wanted.constraints],
                pages=candidate.pages,
            )
            return step, version

        return walk_back(solve_below, (), _MAX_SERIES)

    def _nearest_first(
        self,
        now: Outcome,
        want: Requirement,
        moving: list[str],
        own: Version,
        versions: Sequence[Version],
    ) -> Iterator[Change | None]:
        """Yields a step to the next series, then down from the newest, then down from `own`."""
        stable = [version for version in versions if not version.is_prerelease]
        newer = [version for version in stable if version.release > own.release]
        older = [version for version in stable if version.release < own.release]
        if newer:
            nearest = min(newer)
            next_series = f">={nearest.public},=={nearest.major}.{nearest.minor}.*"
            yield self._backend.solve(now, [_limited(want, next_series)], moving=moving)
        for side in filter(None, (newer, older)):
            span = _limited(want, f">={min(side).public},<={max(side).public}")
            yield from self._downwards(now, span, moving, own)

    def _downwards(
        self, now: Outcome, want: Requirement, moving: list[str], own: Version
    ) -> Iterator[Change]:
        """Yields the newest release of each series that uv can fit in, and each of its own."""

        def solve_below(ceiling: tuple[int, ...]) -> tuple[Change, str] | None:
            """Returns the step to a release below the ceiling with its version, or else None."""
            limited = _limited(want, f"<{dotted(ceiling)}" if ceiling else "")
            step = self._backend.solve(now, [limited], moving=moving)
            if not (step and (file := step.wheels.get(want.name))):
                return None
            return step, file.version

        return walk_back(solve_below, (), _MAX_SERIES, by_patch=(own.major, own.minor))


def _as_installed(now: Outcome, package: Distribution) -> list[Requirement]:
    """Returns the requirement that brings a package in the form in which it is installed."""
    if not (leader := _leader(now, package)):
        return [Requirement(package.name)]
    members = _members(now, package)
    options = (o for o in options_for(Requirement(leader[0])) if _is_installed(o, members))
    return [option.requirement for option in options][:1]


def _is_installed(option: Option, members: list[str]) -> bool:
    """Whether a family's installed packages are this variant of the main index."""
    extras = "".join(option.requirement.extras)
    is_other_cuda = extras[-2:].isdecimal() and extras not in "".join(members)
    is_there = option.requirement.name in members and not option.variant.page
    return is_there and not (is_other_cuda or option.variant.fallback)


def _leader(now: Outcome, package: Distribution) -> tuple[str, Version] | None:
    """Returns the name under which a package's family is asked for, and its installed release."""
    if not (family := families().get(gpu_project_of(package.name))):
        return None
    is_plugin = package.framework and package.framework.extra_is_elsewhere
    if is_plugin or not package.cuda:
        package = next((now.packages[n] for n in family.names if n in now.packages), package)
    return family.names[0], release_of(package)


def _members(now: Outcome, package: Distribution) -> list[str]:
    """Returns the installed packages of the same family, such as jax, jaxlib and their plugins."""
    project = gpu_project_of(package.name)
    names = families()[project].names
    return [name for name in now.packages if gpu_project_of(name) == project or name in names]


def _limited(requirement: Requirement, specifier: str) -> Requirement:
    """Returns a copy of a requirement that must meet this specifier too."""
    copy = Requirement(str(requirement))
    copy.specifier &= specifier
    return copy


def _exactly(name: str, version: Version, others: Sequence[Version]) -> Requirement:
    """Returns a requirement for this very build. `==2.8.0` alone lets 2.8.0+cpu through."""
    twins = (v for v in others if v.public == version.public and v.local and not version.local)
    return Requirement(",".join([f"{name}=={version}", *(f"!={twin}" for twin in twins)]))
