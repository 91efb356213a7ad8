"""Tries the variants of what was asked for, and keeps the best stack."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from cudafit.facts.frameworks import families
from cudafit.index.offers import installable
from cudafit.index.platform import Platform
from cudafit.index.requirements import InstallRequest
from cudafit.index.selection import Resolver
from cudafit.index.session import Session
from cudafit.index.settings import Settings
from cudafit.index.urls import local_path
from cudafit.model.target import Target
from cudafit.model.versions import parse_version
from cudafit.solve.newest.attempt import Attempt, JudgedStack, LoneVerdict, MoreToAsk
from cudafit.solve.rejections import Rejection, cuda_rejection
from cudafit.solve.variants import Option, Sites, VariantPages, followed, options_for

_MAX_COMBINATIONS = 64
_NO_VERSION = Version("0")

Newness = tuple[Version, ...]
"""A release for each requirement, in the order they were given: the first matters most."""


class Candidate(NamedTuple):
    """One option for each requirement."""

    options: tuple[Option, ...]
    pages: tuple[str, ...]
    attempt: Attempt

    @property
    def label(self) -> str:
        """The labels of its variants that come from a framework's own site."""
        return ", ".join(option.label for option in self.options if option.variant.page)

    @property
    def ceiling(self) -> Newness:
        """The newest release of each requirement that it could take."""
        versions = []
        for requirement in self.attempt.wanted.requirements:
            found = [] if requirement.url else self.attempt.releases(requirement.name, source=True)
            versions.append(_base(found[0].version) if found else _NO_VERSION)
        return tuple(versions)


class Solution(NamedTuple):
    """A candidate, and the stack that was found for it."""

    candidate: Candidate
    stack: JudgedStack

    @property
    def newness(self) -> Newness:
        """The release that it takes of each requirement."""
        versions = {chosen.name: chosen.version for chosen in self.stack.files}
        return tuple(
            _NO_VERSION if r.url else _base(Version(versions[r.name]))
            for r in self.candidate.attempt.wanted.requirements
        )

    @property
    def brings_cuda(self) -> bool:
        """Whether it needs none of NVIDIA's libraries from the system."""
        return not any(premise.from_system for premise in self.stack.premises)

    @property
    def is_native(self) -> bool:
        """Whether it has no warning that it runs only by compiling PTX."""
        faults = (fault for seen in self.stack.assessments for fault in seen.faults)
        return not any((f.cause, f.severity) == ("jit-only", "warning") for f in faults)

    @property
    def merit(self) -> tuple[bool, Newness, bool]:
        """The key by which solutions are compared; the greater is the better.

        CUDA on the system takes root to install, so a stack that brings its own comes first.
        """
        return self.brings_cuda, self.newness, self.is_native


class NewestSearch:
    """The search for the best stack of wheels, over all variants of what was asked for."""

    def __init__(
        self,
        wanted: InstallRequest,
        session: Session,
        platform: Platform,
        targets: Sequence[Target],
        admits: Callable[[Option], bool] = lambda _: True,
    ) -> None:
        """`admits` says which variants may be tried."""
        self._admits = admits
        self.session = session
        self.platform = platform
        self.targets = targets
        self.sites = Sites(session)
        self.wanted = wanted
        self.tried: list[Candidate] = []
        self.ruled_out: list[tuple[Option, Rejection]] = []
        self.best: Solution | None = None
        self.is_done = False
        self._lone_verdicts: dict[str, LoneVerdict] = {}

    def run(self) -> Solution | None:
        """Returns the best solution.

        It starts again when a dependency turns out to have variants, or to be undeclared.
        """
        asked = [r for r in self.wanted.requirements if self.platform.holds(r.marker)]
        while True:
            self.tried, self.ruled_out, self.best = [], [], None
            try:
                self._try_all(_merged(asked))
            except MoreToAsk as found:
                asked += map(Requirement, found.args)
            else:
                self.is_done = True
                return self.best

    @property
    def doubtful(self) -> Solution | None:
        """The best solution that cannot be judged, and against which nothing is known."""
        answers = (Solution(c, c.attempt.doubtful) for c in self.tried if c.attempt.doubtful)
        return max(answers, key=lambda answer: answer.merit, default=None)

    def _try_all(self, asked: list[Requirement]) -> None:
        """Tries the variants on the main index and then, unless that settles it, on other sites."""
        choices = [list(self._possible(options_for(requirement))) for requirement in asked]
        combinations = list(islice(product(*choices), _MAX_COMBINATIONS))
        at_hand = [c for c in combinations if not any(option.variant.page for option in c)]
        candidates = [self._candidate(options, []) for options in at_hand]
        self._try(candidates, followed(asked))
        if not self._is_settled(candidates, choices):
            elsewhere = [c for c in combinations if c not in at_hand]
            self._try(list(self._from_sites(elsewhere)), followed(asked))

    def _possible(self, options: list[Option]) -> Iterator[Option]:
        """Yields the options that the targets do not rule out unread, and notes those they do."""
        for option in (
            o for o in options if o.variant.os in ("", self.platform.os) and self._admits(o)
        ):
            cuda = option.variant.cuda
            if fault := cuda_rejection(parse_version(cuda), self.targets) if cuda else None:
                self.ruled_out.append((option, fault))
            elif self._has_only_cpu_builds(option):
                why = "the index's wheels for Windows have no CUDA"
                self.ruled_out.append((option, Rejection("cpu-only-build", why)))
            else:
                yield option

    def _has_only_cpu_builds(self, option: Option) -> bool:
        """Whether the index has only CPU builds of this option for Windows.

        That is known without fetching each release. Files on this machine are simply read.
        """
        if not (self.platform.is_windows and option.variant.cpu_on_windows):
            return False
        offered = Resolver(self.session, self.platform).offered(option.requirement.name)
        return not any(
            (offer.version.local or "").startswith("cu") or local_path(offer.link.url)
            for offer in installable(offered, self.platform)
        )

    def _is_settled(self, candidates: list[Candidate], choices: list[list[Option]]) -> bool:
        """Whether the projects' own sites can have nothing better."""
        sites = {option.family for options in choices for option in options if option.variant.page}
        if not sites:
            return True
        only_repeat = all(families()[name].repeats_releases for name in sites)
        return only_repeat and bool(self.best) and not any(map(self._may_win, candidates))

    def _from_sites(self, combinations: list[tuple[Option, ...]]) -> Iterator[Candidate]:
        """Yields a candidate for each combination whose sites have its files."""
        options = list(dict.fromkeys(o for c in combinations for o in c if o.variant.page))
        main = Resolver(self.session, self.platform)
        sources = dict(zip(options, self.sites.sources(options, main), strict=True))
        for combination in combinations:
            found = [sources[option] for option in combination if option.variant.page]
            if all(found):
                yield self._candidate(combination, list(filter(None, found)))

    def _candidate(self, options: tuple[Option, ...], sources: list[VariantPages]) -> Candidate:
        """Returns a candidate, not yet run, for these variants with their pages and limits."""
        pages = tuple(page for source in sources for page in source.pages)
        settings = self.session.settings.overlaid(Settings(find_links=pages))
        session = self.session.under(settings) if pages else self.session
        wanted = dataclasses.replace(
            self.wanted,
            requirements=[option.requirement for option in options],
            constraints=[*self.wanted.constraints, *(c for s in sources for c in s.constraints)],
        )
        attempt = Attempt(wanted, session, self.platform, self.targets, self._lone_verdicts)
        return Candidate(options, pages, attempt)

    def _try(self, candidates: list[Candidate], watched: list[str]) -> None:
        """Runs each candidate that may win, the most promising first, and keeps the best."""
        usual = [c for c in candidates if not any(o.variant.fallback for o in c.options)]
        for group in (usual, [c for c in candidates if c not in usual]):
            if group is not usual and self.best and self.best.brings_cuda:
                return
            for candidate in sorted(group, key=lambda c: c.ceiling, reverse=True):
                if self._may_win(candidate):
                    self.tried.append(candidate)
                    stack = candidate.attempt.run(watched, self._floor(candidate))
                    answer = stack and Solution(candidate, stack)
                    if answer and (not self.best or answer.merit > self.best.merit):
                        self.best = answer

    def _may_win(self, candidate: Candidate) -> bool:
        """Whether a candidate could, at best, beat the best solution so far."""
        may_bring_cuda = not any(option.variant.fallback for option in candidate.options)
        return not self.best or (may_bring_cuda, candidate.ceiling, True) > self.best.merit

    def _floor(self, candidate: Candidate) -> tuple[str, ...]:
        """Returns the limit that spares reading releases older than the best so far."""
        first = candidate.options[0]
        if first.requirement.url or not self.best:
            return ()
        if self.best.brings_cuda or first.variant.fallback:
            return (f"{first.requirement.name}>={self.best.newness[0]}",)
        return ()


def _base(version: Version) -> Version:
    """Returns a version without what only names a build, as `+cu126` and Paddle's `.post117` do."""
    return Version(version.base_version) if version.is_postrelease else Version(version.public)


def _merged(requirements: list[Requirement]) -> list[Requirement]:
    """Returns one requirement for each project, so that its variants are not chosen twice."""
    merged: dict[tuple[str, str | None], Requirement] = {}
    for requirement in requirements:
        one = merged.setdefault((requirement.name, requirement.url), Requirement(requirement.name))
        one.url = requirement.url
        one.extras = one.extras | requirement.extras
        one.specifier &= requirement.specifier
    return list(merged.values())
