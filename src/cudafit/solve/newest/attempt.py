"""One choice of variants: solves, judges, rules out what failed, and solves again."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudafit.catalogue.borrowing import borrowings
from cudafit.catalogue.lookup import is_catalogued
from cudafit.checking import Assessment
from cudafit.cures.candidates import ContemporaryCure, InstallCure, candidates
from cudafit.cures.situation import Situation
from cudafit.facts.causes import has_trait
from cudafit.facts.frameworks import framework_of, frameworks
from cudafit.index.offers import Offer, contemporary, installable, matching
from cudafit.index.platform import Platform
from cudafit.index.requirements import InstallRequest
from cudafit.index.selection import ResolvedFile, Resolver
from cudafit.index.session import Session
from cudafit.model.faults import (
    Fault,
    NeedsMatchingBuild,
    NeedsRequirement,
    NeedsWorkingImport,
    Premise,
    is_blocking,
)
from cudafit.model.target import Target
from cudafit.model.text import counted, shortened, without_middle
from cudafit.model.versions import dotted
from cudafit.solve.after import empty_site
from cudafit.solve.backends.wheels import solve_fresh
from cudafit.solve.budget import next_step
from cudafit.solve.change import Change, Conflict
from cudafit.solve.evaluation import Evaluator, Outcome
from cudafit.solve.newest.bisection import newest_passing
from cudafit.solve.problem import Problem
from cudafit.solve.rejections import Rejection, is_own, own_rejection, refused
from cudafit.solve.series import series_of

_MAX_SOLVES = 24
_MAX_BLIND_STEPS = 6
_MAX_CONFLICT = 480
_LEFT_OUT = "<0"  # no release meets it

Limits = tuple[str, ...]
"""Constraints that the search has added."""


class JudgedStack(NamedTuple):
    """The files of one solution, and what `check` makes of them on each target."""

    files: list[ResolvedFile]
    assessments: list[Assessment]
    borrowed: dict[str, str]
    limited: set[str]
    """The projects that the solver would have taken newer releases of."""

    @property
    def premises(self) -> list[Premise]:
        return [premise for seen in self.assessments for premise in seen.judgement.premises]


class LoneVerdict(NamedTuple):
    """What judging one wheel without its dependencies showed."""

    rejection: Rejection | None
    repositories: dict[str, str]


class MoreToAsk(Exception):  # noqa: N818 - it is no error
    """The search must start again, and ask for these requirements too.

    Each is a framework whose variants should be tried, or a package that is imported undeclared.
    """


class Attempt:
    """The search for the newest stack that passes, for one choice of variants."""

    def __init__(
        self,
        wanted: InstallRequest,
        session: Session,
        platform: Platform,
        targets: Sequence[Target],
        lone_verdicts: dict[str, LoneVerdict],
    ) -> None:
        """`lone_verdicts` is filled by wheel's URL, and may be shared for the same targets."""
        self.wanted = wanted
        self.session = session
        self.platform = platform
        self.resolver = Resolver(session, platform)
        self.constraints = [
            *(c for c in wanted.constraints if platform.holds(c.marker)),
            *self.resolver.standing_constraints(wanted.requirements),
        ]
        self.faults: dict[str, dict[Version, Rejection]] = {}
        self.conflicts: list[str] = []
        self.doubtful: JudgedStack | None = None
        """The newest stack against which nothing is known, and which cannot be judged."""
        self._targets = targets
        self.repositories: dict[str, str] = {}
        self._lone_verdicts = lone_verdicts
        self._installable: dict[str, list[Offer]] = {}

    def run(self, watched: Sequence[str], floor: Limits) -> JudgedStack | None:
        """Returns the newest stack within `floor` that passes, or None.

        Raises MoreToAsk for a dependency that is among `watched`, or that is not declared.
        """
        pending = deque(self._opening_limits(floor))
        seen: set[frozenset[str]] = set()
        while pending and len(seen) < _MAX_SOLVES:
            limits = pending.popleft()
            if frozenset(limits) in seen:
                continue
            seen.add(frozenset(limits))
            if (files := self._solve(limits)) is None:
                continue
            if met := [chosen.name for chosen in files if chosen.name in watched]:
                raise MoreToAsk(*met)
            outcome = self._judge(files, limits)
            if isinstance(outcome, JudgedStack):
                return outcome
            pending += outcome
        if pending:
            self.conflicts.append(f"none of the {len(seen)} newest stacks passed; pin a version")
        return None

    def releases(self, name: str, limits: Limits = (), *, source: bool = False) -> list[Offer]:
        """Returns the file that an installer would take of each allowed release, newest first."""
        if name not in self._installable:
            self._installable[name] = installable(self.resolver.offered(name), self.platform)
        specifier = SpecifierSet()
        for rule in (*self.wanted.requirements, *self.constraints, *map(Requirement, limits)):
            if rule.name == name:
                specifier &= rule.specifier
        early = ("prerelease", "allow") in self.session.settings.steering
        best: dict[Version, Offer] = {}
        for offer in matching(self._installable[name], specifier, early):
            if offer.tags or source:
                best.setdefault(offer.version, offer)
        return list(best.values())

    def _opening_limits(self, limits: Limits) -> list[Limits]:
        """Returns the limits to solve with first, or nothing if a requirement cannot be met.

        A framework is judged before its dependencies are even looked up.
        """
        for name in dict.fromkeys(r.name for r in self.wanted.requirements if not r.url):
            if not self.releases(name, source=not _stands_alone(name)):
                self.conflicts.append(self._why_no_file(name))
                return []
            limits += self._refusals(name)
            if not self.releases(name, limits, source=True) and name in self.faults:
                self._note_dead_end(name)
                return []
            if _stands_alone(name):
                if (found := self.narrowed(name, limits)) is None:
                    return []
                limits += found
        return [limits]

    def _refusals(self, name: str) -> Limits:
        """Returns the limit that leaves out the releases which refuse a GPU, by the tables."""
        versions = (offer.version for offer in self.releases(name, source=True))
        found = {v: why for v in versions if (why := refused(name, str(v), self._targets))}
        if not found:
            return ()
        self.faults.setdefault(name, {}).update(found)
        return (name + ",".join(f"!={version}" for version in found),)

    def _why_no_file(self, name: str) -> str:
        """Returns a message: no release matches, or none has a wheel for the platform."""
        rules = [r for r in (*self.wanted.requirements, *self.constraints) if r.name == name]
        offered = self.resolver.offered(name)
        for rule in rules:
            offered = matching(offered, rule.specifier)
        asked = " and ".join(dict.fromkeys(f"{r.name}{r.specifier}" for r in rules))
        if offered:
            return f"{asked} has no wheel for {self.platform}"
        return f"no release matches {asked}"

    def _solve(self, limits: Limits) -> list[ResolvedFile] | None:
        """Returns the solver's files under these limits. None for a conflict, which is noted."""
        constraints = [*self.wanted.constraints, *map(Requirement, limits)]
        asked = [r.name for r in self.wanted.requirements if not r.url]
        if not all(self.releases(name, limits, source=True) for name in asked):
            return None
        next_step("Solving")
        request = replace(self.wanted, constraints=constraints)
        solved = solve_fresh(request, self.resolver, self.session)
        if not isinstance(solved, Conflict):
            return solved.new_wheels
        # That a package cannot be left out is no news to the user.
        if not any(limit.endswith(_LEFT_OUT) for limit in limits):
            self.conflicts.append(without_middle(solved.reason, _MAX_CONFLICT))
        return None

    def _judge(self, files: list[ResolvedFile], limits: Limits) -> JudgedStack | list[Limits]:
        """Returns the stack if it passes, or else the limits to try in its place."""
        # A framework is in the catalogue, and what was asked for is one wheel of the hundreds.
        first = [chosen for chosen in files if _stands_alone(chosen.name)]
        if len(files) > 1:
            first += [c for c in files if c.is_asked and not framework_of(c.name)]
        for chosen in first:
            if self._is_faulty(chosen):
                return self._without(chosen, limits)
        next_step(
            f"Judging {files[0].name} {files[0].version} with {counted(len(files), 'package')}"
        )
        with borrowings() as borrowed:
            outcome = self._evaluator("the stack", resolved=True).evaluate(Change.adding(files))
        found = outcome.all_faults
        stack = JudgedStack(
            files, outcome.assessments, borrowed, {Requirement(rule).name for rule in limits}
        )
        if not (fault := next(filter(self._rejects, found), None)):
            if self._has_lost_the_gpu(found):
                self.conflicts.append("the older releases that would pass hold no GPU code")
                return []
            return stack
        if all(fault.severity == "undecided" for fault in filter(self._rejects, found)):
            self.doubtful = self.doubtful or stack
        by_name = {chosen.name: chosen for chosen in files}
        owners = [file.owner for file in fault.files] or [fault.package]
        if is_own(fault.cause):
            for name in dict.fromkeys(owners):
                if (owner := by_name.get(name or "")) and self._is_faulty(owner):
                    return self._without(owner, limits)
        return list(self._blind_steps(outcome, fault, by_name, limits))

    def _evaluator(self, name: str, *, resolved: bool) -> Evaluator:
        """Returns the evaluator of a fresh install: a whole stack, or else one wheel alone."""
        start = empty_site(name, self.platform, resolved=resolved)
        return Evaluator(Problem(start, self._targets, self.platform, self.session))

    def _has_lost_the_gpu(self, found: list[Fault]) -> bool:
        """Whether a stack holds no GPU code, where releases that were turned down did.

        A release from before a project's GPU code, or its CUDA extra, passes for want of any.
        """
        faults = (fault for known in self.faults.values() for fault in known.values())
        had_code = any(
            is_own(fault.cause) and has_trait(fault.cause, "about-the-gpu") for fault in faults
        )
        return had_code and any(fault.cause == "no-gpu-code" for fault in found)

    def _rejects(self, fault: Fault) -> bool:
        """Whether a fault rules a stack out."""
        return is_blocking(fault) or (
            fault.cause == "cpu-only-build" and self._is_for_the_gpu(fault.package or "")
        )

    def _is_for_the_gpu(self, name: str) -> bool:
        """Whether a package is of a framework that was asked for, and so must be a GPU build.

        A package may well depend on a CPU build on purpose.
        """
        asked = {framework_of(r.name) or r.name for r in self.wanted.requirements}
        framework = frameworks().get(framework_of(name) or "")
        return bool(framework and asked & {framework_of(name), framework.cpu_build_of})

    def _is_faulty(self, chosen: ResolvedFile) -> bool:
        return self._fault_of(chosen) is not None

    def _fault_of(self, chosen: ResolvedFile) -> Rejection | None:
        """Returns why a wheel fails when it is judged alone, and notes that. None if it passes."""
        if not chosen.wheel:
            return None
        if chosen.wheel.url not in self._lone_verdicts:
            next_step(f"Judging {chosen.name} {chosen.version}")
            alone = self._evaluator(chosen.name, resolved=False).evaluate(Change.adding([chosen]))
            self._lone_verdicts[chosen.wheel.url] = LoneVerdict(
                own_rejection(alone.assessments),
                {p.name: p.repository for p in alone.artifact.packages if p.repository},
            )
        fault, repositories = self._lone_verdicts[chosen.wheel.url]
        self.repositories |= repositories
        if not fault or (fault.cause == "cpu-only-build" and not self._is_for_the_gpu(chosen.name)):
            return None
        self.faults.setdefault(chosen.name, {})[Version(chosen.version)] = fault
        return fault

    def _is_from_url(self, name: str) -> bool:
        return any(r.name == name and r.url for r in self.wanted.requirements)

    def _without(self, chosen: ResolvedFile, limits: Limits) -> list[Limits]:
        """Returns the limits to try in place of a faulty wheel: an older release, or none of it."""
        if self._is_from_url(chosen.name):
            self._note_dead_end(chosen.name)
            return []
        ceiling = f"{chosen.name}<={Version(chosen.version).public}"
        if (found := self.narrowed(chosen.name, (*limits, ceiling))) is not None:
            return [(*limits, ceiling, *found)]
        # An older release of whatever needs it may do without it, but is no cure for a new GPU.
        ways = {fault.way for fault in self.faults[chosen.name].values()}
        return [] if "newer" in ways else [(*limits, chosen.name + _LEFT_OUT)]

    def narrowed(self, name: str, limits: Limits) -> Limits | None:
        """Returns the limits that hold a project to its newest release that passes alone.

        None if no release does.
        """
        releases = self.releases(name, limits)

        def trial(number: int) -> Rejection | None:
            """Judges the release at this position alone, and returns why it fails, or None."""
            offer = releases[number]
            return self._fault_of(ResolvedFile(name, str(offer.version), offer.link))

        def cost(number: int) -> int | None:
            """Returns the size of this release: 0 if it is catalogued, None if unknown."""
            link = releases[number].link
            return 0 if is_catalogued(link, self.session) else link.size or None

        if (best := newest_passing(len(releases), trial, cost)) is None:
            self._note_dead_end(name)
            return None
        if not best:
            return ()
        public = releases[best].version.public
        # `<=2.8.0` lets 2.8.0+cpu through.
        twins = (o.version for o in releases[:best] if o.version.public == public)
        return (f"{name}<={public}", *(f"{name}!={version}" for version in twins))

    def _note_dead_end(self, name: str) -> None:
        """Notes the conflict that no release of a project passes."""
        if faults := self.faults.get(name):
            version = max(faults)
            reason = shortened(faults[version].reason, 160)
            self.conflicts.append(f"no release of {name} passes; of {version}, {reason}")

    def _cures(
        self, situation: Situation, files: dict[str, ResolvedFile], limits: Limits
    ) -> Iterator[Limits]:
        """Yields the limits with each cure from the tables that a constraint can express."""
        is_an_import = isinstance(situation.fault.need, NeedsWorkingImport)
        for cure in candidates(situation):
            if isinstance(cure, InstallCure) and cure.manager == "pip":
                wants = list(map(Requirement, cure.specs))
                if all(want.name in files and want.specifier for want in wants):
                    yield (*limits, *(f"{want.name}{want.specifier}" for want in wants))
                elif is_an_import and all(self._can_add(want, files) for want in wants):
                    raise MoreToAsk(*cure.specs)
            # For an extension, an older framework is tried series by series instead.
            elif isinstance(cure, ContemporaryCure) and is_an_import:
                user, supplier = files.get(cure.user), files.get(cure.supplier)
                if user and user.wheel and supplier:
                    then = contemporary(self.releases(supplier.name), user.wheel.uploaded)
                    if then and then < Version(supplier.version):
                        yield (*limits, f"{supplier.name}<={then.public}")

    def _can_add(self, want: Requirement, files: dict[str, ResolvedFile]) -> bool:
        """Whether a package is neither in the stack nor asked for, and has a wheel to take."""
        is_asked = any(r.name == want.name for r in self.wanted.requirements)
        if is_asked or want.name in files:
            return False
        return bool(self.releases(want.name, (str(want),)))

    def _blind_steps(
        self, outcome: Outcome, fault: Fault, files: dict[str, ResolvedFile], limits: Limits
    ) -> Iterator[Limits]:
        """Yields limits to try for a fault that shows only beside other packages."""
        if not (chosen := files.get(fault.package or "")) or not chosen.version:
            self.conflicts.append(f"{fault.package or 'the stack'}: {fault.summary}")
            return
        need, artifact = fault.need, outcome.artifact
        names_its_cure = isinstance(need, NeedsMatchingBuild) and need.releases
        if names_its_cure or isinstance(need, NeedsRequirement | NeedsWorkingImport):
            yield from self._cures(Situation(fault, self._targets[0], artifact), files, limits)
        if names_its_cure:
            return
        name, version = chosen.name, Version(chosen.version)
        self.faults.setdefault(name, {}).setdefault(version, Rejection(fault.cause, fault.summary))
        self.conflicts.append(f"{name} {version}: {fault.summary}")
        if not chosen.wheel:
            wheels = {offer.version for offer in self.releases(name)}
            bare = {offer.version for offer in self.releases(name, source=True)} - wheels
            yield (*limits, *(f"{name}!={other}" for other in sorted(bare)))
        elif not self._is_from_url(name) and len(self.faults[name]) <= _MAX_BLIND_STEPS:
            yield (*limits, f"{name}!={version}")
        if fault.cause != "framework-abi":
            return
        for host in artifact.packages:
            is_host = host.framework and frameworks()[host.framework].symbols and host.name != name
            if is_host and host.name in files and not self._is_from_url(host.name):
                release = Version(files[host.name].version)
                why = Rejection(fault.cause, f"{name} {version}: {fault.summary}")
                self.faults.setdefault(host.name, {}).setdefault(release, why)
                yield (*limits, f"{host.name}<{dotted(series_of(str(release)))}")


def _stands_alone(name: str) -> bool:
    """Whether a fault in this wheel is sure to be one of any stack that holds it."""
    framework = frameworks().get(framework_of(name) or "")
    return bool(framework and not (framework.serves or framework.gpu_plugins))
