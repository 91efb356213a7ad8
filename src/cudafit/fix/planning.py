"""Finds the least change after which the environment's faults are gone and nothing is worse."""

from collections.abc import Iterator
from dataclasses import replace

from cudafit.facts.causes import has_trait
from cudafit.facts.frameworks import is_chosen_framework
from cudafit.facts.project import is_nvidia_library
from cudafit.fix.change import Change
from cudafit.fix.moves import Depth, Moves
from cudafit.fix.prospect import Evaluator, FaultKey, Outcome
from cudafit.fix.solving import Solver
from cudafit.model.faults import (
    Fault,
    NeedsGpuBuild,
    NeedsIntactFiles,
    NeedsMatchingBuild,
    is_blocking,
)
from cudafit.model.findings import SEVERITIES, VERDICTS
from cudafit.remedies.fix_command import is_mendable
from cudafit.resolve.budget import next_step
from cudafit.rules.gpu.use import package_uses_cuda

_MAX_JUDGED = 80
_MAX_NESTED = 4


class Planner:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self.solver = evaluator, Solver(evaluator)
        self._steps: dict[object, list[Change]] = {}

    def plan(self) -> Outcome:
        """The environment as it would be left, without the variables that the user must set."""
        now, hopeless = self._evaluator.start, set[FaultKey]()
        while fault := next(
            (f for f in _in_order(now) if not hopeless >= {*now.troubles_of(f)}), None
        ):
            cures = (self._cure(now, fault, depth, frozenset(), 0) for depth in _depths(fault))
            hopeless.update(now.troubles_of(fault))
            now = next(filter(None, cures), now)
        self._evaluator.has_seen_sites = self.solver.has_seen_sites
        left = self._evaluator.judge(replace(self._trimmed(now.change), variables=()))
        if not _is_no_worse(left, self._evaluator.start) or self._is_refuted(left.change):
            self._evaluator.in_the_end = self._evaluator.start
            return self._evaluator.start
        self._evaluator.in_the_end = now
        return left

    def _cure(
        self, now: Outcome, fault: Fault, deepest: Depth, held: frozenset[str], nesting: int
    ) -> Outcome | None:
        """One step, and then the cures of whatever that step brings to light."""
        moves = Moves(self.solver, now, fault, held)
        for depth in (depth for depth in Depth if depth <= deepest):
            for step in self._remembered((now.change.key, fault, held, depth), moves.at(depth)):
                if self._evaluator.judged >= _MAX_JUDGED:
                    return None
                next_step(f"Judging a change of {', '.join(step.chosen) or fault.package}")
                step = self._with_what_it_overwrote(now, step.because(_reason(fault)))
                then = self._evaluator.judge(now.change.then(step))
                # A later step that moved the package would make this one pointless.
                spared = held | set(step.chosen)
                if depth is Depth.HELPERS:
                    spared |= {fault.package or ""}
                cured = self._followed_up(now, then, fault, deepest, spared, nesting)
                is_refuted = cured and self._is_refuted(cured.change)
                if cured and not is_refuted and _is_better(cured, now, fault, depth):
                    return cured
        return None

    def _followed_up(
        self,
        before: Outcome,
        now: Outcome,
        fault: Fault,
        deepest: Depth,
        held: frozenset[str],
        nesting: int,
    ) -> Outcome | None:
        if not now.unmet <= before.unmet:
            return None
        # A library that was just installed may still have to be put where the loader looks.
        is_supplied = now.change.wheels.keys() - before.packages.keys()
        own = set(before.troubles_of(fault)) if is_supplied else set()
        tried: set[FaultKey] = set()
        while nesting < _MAX_NESTED:
            open_ = (own & now.troubles.keys() | _new_troubles(now, before)) - tried
            if not (
                other := next((f for f in _in_order(now) if open_ & {*now.troubles_of(f)}), None)
            ):
                break
            tried.update(now.troubles_of(other))
            limit = min(deepest, _depths(other)[-1])
            now = self._cure(now, other, limit, held, nesting + 1) or now
        return now

    def _is_refuted(self, change: Change) -> bool:
        return replace(self._trimmed(change), variables=()).key in self._evaluator.refuted

    def _remembered(self, key: object, steps: Iterator[Change]) -> Iterator[Change]:
        """Each deeper search goes over the shallower steps again, and solving is slow."""
        if key in self._steps:
            yield from self._steps[key]
            return
        found = []
        for step in steps:
            found.append(step)
            yield step
        self._steps[key] = found

    def _with_what_it_overwrote(self, now: Outcome, step: Change) -> Change:
        for package in now.packages.values():
            goes = any(
                lost.by and step.wheels.get(lost.by, True) is None for lost in package.overwritten
            )
            if goes and package.name not in step.wheels:
                again = self.solver.again(now, package) or Change()
                step = step.then(again.because("a package that is removed wrote over its files"))
        return step

    def _trimmed(self, change: Change) -> Change:
        """What one step added and a later one removed was never there."""
        there = self._evaluator.start.packages
        wheels = {name: chosen for name, chosen in change.wheels.items() if chosen or name in there}
        return replace(change, wheels=wheels)


def _in_order(now: Outcome) -> list[Fault]:
    """Damage first, since it makes other faults; then what may move a whole framework."""

    def place(fault: Fault) -> tuple[bool, bool, bool]:
        is_leading = is_chosen_framework(fault.package or "")
        return (
            not isinstance(fault.need, NeedsIntactFiles),
            not is_leading,
            not isinstance(fault.need, NeedsMatchingBuild),
        )

    return sorted(filter(is_mendable, now.faults), key=place)


def _depths(fault: Fault) -> list[Depth]:
    """A caveat is not worth another framework, unless it is that the GPU goes unused."""
    is_grave = is_blocking(fault) or isinstance(fault.need, NeedsGpuBuild)
    return [depth for depth in Depth if is_grave or depth <= Depth.HELPERS]


def _reason(fault: Fault) -> str:
    name = fault.package or ""
    return fault.summary if name in fault.summary else f"in {name}, {fault.summary}"


def _new_troubles(now: Outcome, before: Outcome) -> set[FaultKey]:
    return {
        t for t, place in now.troubles.items() if place < before.troubles.get(t, len(SEVERITIES))
    }


def _is_better(now: Outcome, before: Outcome, fault: Fault, depth: Depth) -> bool:
    warning = SEVERITIES.index("warning")
    own = before.troubles_of(fault)
    if any(
        now.troubles.get(trouble, len(SEVERITIES)) <= before.troubles[trouble] for trouble in own
    ):
        return False
    # A fault can hide lesser ones of its own package, and one for a GPU those of all packages.
    blocked = {name for (_, name, _), place in before.troubles.items() if place < warning}
    for trouble in _new_troubles(now, before):
        cause, name, _ = trouble
        if now.troubles[trouble] < warning:
            is_allowed = depth is Depth.FILES and name in blocked
        else:
            is_its_price = is_blocking(fault) and name in now.change.wheels
            is_note = now.troubles[trouble] > warning
            is_allowed = (
                is_note or name in blocked or is_its_price or not has_trait(cause, "fix-mends")
            )
        if not is_allowed:
            return False
    return now.unmet <= before.unmet and _is_no_worse(now, before)


def _is_no_worse(now: Outcome, before: Outcome) -> bool:
    """A release from before a project had GPU code has no faults, and is no cure."""
    had_gpu = {p.name for p in before.seen.artifact.packages if package_uses_cuda(p)}
    moved = (p for p in now.seen.artifact.packages if p.name in had_gpu & now.change.wheels.keys())
    has_lost_gpu = any(not package_uses_cuda(p) and not is_nvidia_library(p.name) for p in moved)
    return not has_lost_gpu and VERDICTS.index(now.verdict) >= VERDICTS.index(before.verdict)
