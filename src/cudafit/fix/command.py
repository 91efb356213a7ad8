"""Plans, asks, applies, checks and imports, and takes back what did not keep its promise."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from cudafit.checking import report_of
from cudafit.files.disk import DiskTree
from cudafit.fix import steps
from cudafit.fix.entry import JournalEntry
from cudafit.fix.fetching import lay_out
from cudafit.fix.in_use import refuse_if_in_use
from cudafit.fix.inventory import Inventory
from cudafit.fix.journal import Journal
from cudafit.fix.observed import Observed, observed_in
from cudafit.fix.origins import release_of
from cudafit.fix.planning import Planner
from cudafit.fix.proof import Proof
from cudafit.fix.prospect import Evaluator, Outcome
from cudafit.fix.receipts import edited_files, listed_files, receipts_in
from cudafit.fix.recovery import recovery_of
from cudafit.fix.remaining import findings_of
from cudafit.fix.repair import Changed, Repair
from cudafit.fix.solving import Solver
from cudafit.fix.undoing import SYSTEMS_PYTHON, reversed_changes
from cudafit.index.urls import local_path
from cudafit.inputs.opening import open_site
from cudafit.inputs.options import IndexOptions
from cudafit.model.errors import CudafitError
from cudafit.model.findings import Trial, verdict_of
from cudafit.model.target import Target
from cudafit.model.text import counted, listing, normalised
from cudafit.packages.environment import environment_folder
from cudafit.packages.windows_python import is_windows_environment
from cudafit.remedies.findings import fix_of
from cudafit.remedies.shell import Shell
from cudafit.remedies.windows_shells import windows_shell
from cudafit.resolve.budget import Narrator, limited, next_step
from cudafit.rules.live import surprises

_MAX_PLANS = 4


class _BrokenPromiseError(Exception):
    """A change was made, and its result is not what the plan said."""

    def __init__(
        self, why: str, observed: Sequence[Observed] = (), is_useless: bool = True
    ) -> None:
        super().__init__(why)
        self.observed = observed
        """What the real imports showed, and the plan had not known."""
        self.is_useless = is_useless
        """False if it mended something, and is taken back only in hope of a fuller plan."""


def fix(
    name: str | None,
    target: Target,
    index_options: IndexOptions,
    *,
    keep: Sequence[str] = (),
    approve: Callable[[Repair], bool] | None = None,
    narrator: Narrator = lambda *_: None,
) -> Repair:
    """With no `approve`, it only plans."""
    root, is_own = environment_folder(name)
    journal, refusal = Journal(root), _refusal(root) if is_own else SYSTEMS_PYTHON
    with ExitStack() as stack:
        if approve and not refusal:
            stack.enter_context(journal.locked())
        stack.enter_context(limited(math.inf, narrator))

        def opened(observed: Sequence[Observed] = ()) -> Evaluator:
            return Evaluator(
                Inventory(open_site(name), keep), target, index_options, stack, observed
            )

        if stopped := journal.stopped:
            recovery = _recovery(stopped, opened(), refusal)
            if not (approve and not refusal and approve(recovery)):
                return recovery
        if approve and not refusal:
            journal.recover()
        return _repaired(journal, opened, refusal, approve)


def _repaired(
    journal: Journal,
    opened: Callable[[Sequence[Observed]], Evaluator],
    refusal: str,
    approve: Callable[[Repair], bool] | None,
) -> Repair:
    """Offers plans one after another, until one keeps its promise or is declined."""
    evaluator = opened(())
    _refuse_unknown(evaluator)
    planner, taken_back = Planner(evaluator), None
    for number in range(1, _MAX_PLANS + 1):
        planned = planner.plan()
        repair = _repair(evaluator, planned, refusal, planner.solver)
        if taken_back and not planned.change:
            break
        if taken_back:
            repair = replace(repair, earlier=taken_back.refusal)
        if not (planned.change and approve and not refusal and approve(repair)):
            return taken_back or repair
        try:
            left, trials = _apply(journal, planned, repair.changes, opened, number < _MAX_PLANS)
        except _BrokenPromiseError as error:
            findings = report_of([evaluator.start.seen]).findings
            why = f"it was taken back, since {error}"
            taken_back = replace(repair, findings=findings, refusal=why, taken_back=True)
            if error.is_useless:
                evaluator.refuted.add(planned.change.key)
            if error.observed:
                refuted, evaluator = (
                    evaluator.refuted,
                    opened((*evaluator.observed, *error.observed)),
                )
                evaluator.refuted, planner = refuted, Planner(evaluator)
        else:
            return _applied(repair, left, trials)
    assert taken_back
    return taken_back


def _refusal(root: Path) -> str:
    """Returns why cudafit may not change this environment. Empty if it may."""
    if not os.access(root, os.W_OK):
        return f"{root} is not yours to write in"
    if is_windows_environment(*DiskTree.around(root)) != (os.name == "nt"):
        return "only cudafit on the environment's own system can change it"
    if (root / "conda-meta/frozen").exists():
        return "conda-meta/frozen marks the environment as one that must not be changed"
    return ""


def _recovery(stopped: JournalEntry, evaluator: Evaluator, refusal: str) -> Repair:
    """Returns the plan to take a stopped fix back."""
    return Repair(
        verdict=evaluator.start.verdict,
        planned="unknown",
        stopped=True,
        changes=reversed_changes(recovery_of(stopped).changes),
        findings=report_of([evaluator.start.seen]).findings,
        environment=evaluator.inventory.site.name,
        target=evaluator.target.name,
        refusal=refusal,
    )


def _applied(repair: Repair, left: Outcome, trials: tuple[Trial, ...]) -> Repair:
    failed = [replace(t, agrees=False) for t in trials if t.is_conclusive and not t.passed]
    seen = left.seen._replace(faults=[*surprises(failed), *left.seen.faults])
    return replace(
        repair,
        verdict=verdict_of(seen.faults),
        applied=True,
        findings=findings_of(dataclasses.replace(left, seen=seen)),
        imports=trials,
        checked=bool(trials) and all(trial.passed for trial in trials),
    )


def _apply(
    journal: Journal,
    planned: Outcome,
    changes: tuple[Changed, ...],
    opened: Callable[[Sequence[Observed]], Evaluator],
    may_plan_again: bool,
) -> tuple[Outcome, tuple[Trial, ...]]:
    """Makes the change, and returns its result and the real imports. A broken promise undoes it."""
    evaluator = planned.evaluator
    leaving = evaluator.leaving(planned.change)
    refuse_if_in_use(evaluator.inventory.root, evaluator.inventory.relative(leaving))
    proof = Proof(planned)
    with journal.entry() as entry:
        next_step(f"Fetching {counted(sum(bool(row.after) for row in changes), 'package')}")
        lay_out(evaluator, planned.change, entry / "new")
        journal.swap(entry, evaluator.inventory.relative(leaving), changes, evaluator.start.unmet)
        left = opened(evaluator.observed).start
        for fault in left.faults:
            if any(left.troubles[t] < planned.troubles.get(t, 9) for t in left.troubles_of(fault)):
                raise _BrokenPromiseError(f"the result was not as planned: {fault.summary}")
        if broken := left.unmet - planned.unmet:
            raise _BrokenPromiseError(
                "it left {} without the {} that it needs".format(*min(broken))
            )
        trials = proof.trials(left)
        seen = filter(None, (observed_in(trial, left.site) for trial in trials))
        new = [each for each in seen if each not in evaluator.observed]
        if refutation := proof.refutation(trials):
            raise _BrokenPromiseError(refutation, new)
        if new and may_plan_again:
            why = f"{new[0].package} still cannot be imported: {new[0].failure.text}"
            raise _BrokenPromiseError(why, new, is_useless=False)
    left.evaluator.has_seen_sites, left.evaluator.in_the_end = (
        evaluator.has_seen_sites,
        evaluator.in_the_end,
    )
    left.evaluator.origins, left.evaluator.stays = evaluator.origins, evaluator.stays
    return left, trials


def _repair(evaluator: Evaluator, planned: Outcome, refusal: str, solver: Solver) -> Repair:
    change = planned.change
    manifest = steps.for_manifest(evaluator, change)
    rows = [_with_distance(row, planned, solver) for row in steps.rows(evaluator, change)]
    rows = _with_edits(rows, planned)
    return Repair(
        verdict=evaluator.start.verdict,
        planned=planned.verdict,
        changes=tuple(
            evaluator.session.each(lambda row: _sized(row, planned), rows) if rows else ()
        ),
        findings=findings_of(planned),
        environment=evaluator.inventory.site.name,
        target=evaluator.target.name,
        command=(windows_shell() if evaluator.inventory.on_windows else Shell()).line(
            list(steps.actions(evaluator, change))
        ),
        manifest=fix_of(manifest, os=evaluator.target.os) if manifest else None,
        refusal=refusal if change else "",
        stays=tuple(f"{name} stays as it is: {why}" for name, why in _staying(planned)),
    )


def _staying(planned: Outcome) -> list[tuple[str, str]]:
    moved = {*planned.change.wheels, *planned.change.records}
    return [(name, why) for name, why in planned.evaluator.stays.items() if name not in moved]


def _with_edits(rows: list[Changed], planned: Outcome) -> list[Changed]:
    """Names in each row the files that the user has changed, and that the plan replaces."""
    change, root = planned.change, planned.evaluator.inventory.root
    going = set(map(normalised, (*change.wheels, *change.records)))
    listed = listed_files(receipts_in(root)) if going else {}
    places = {name: root / name for name, row in listed.items() if row.packages & going}
    edited = sorted(edited_files(places, listed))
    return [
        replace(row, edited=tuple(n for n in edited if normalised(row.name) in listed[n].packages))
        for row in rows
    ]


def _with_distance(row: Changed, planned: Outcome, solver: Solver) -> Changed:
    chosen, before = (
        planned.change.wheels.get(row.name),
        planned.evaluator.start.packages.get(row.name),
    )
    if not (chosen and before and chosen.version != before.version) or chosen.source:
        return row
    low, high = sorted((release_of(before), Version(chosen.version)))
    versions = {
        offer.version.public
        for offer in solver.wheels_of(row.name, planned.change.pages)
        if low < offer.version < high and not offer.version.is_prerelease
    }
    return replace(row, skipped=len(versions))


def _sized(row: Changed, planned: Outcome) -> Changed:
    """Many indexes do not list sizes."""
    chosen, session = planned.change.wheels.get(row.name), planned.evaluator.session
    if row.size is not None or not (chosen and chosen.wheel):
        return row
    if path := local_path(chosen.wheel.url):
        return replace(row, size=path.stat().st_size)
    with suppress(CudafitError, KeyError, ValueError):
        headers = session.client.fetch(chosen.wheel.url, lambda r: r.headers, method="HEAD")
        return replace(row, size=int(headers["content-length"]))
    return row


def _refuse_unknown(evaluator: Evaluator) -> None:
    inventory = evaluator.inventory
    unknown = inventory.kept - {package.name for package in inventory.site.packages}
    if unknown and inventory.is_conda:
        unknown -= set(map(normalised, evaluator.conda.installed))
    if unknown:
        raise CudafitError(f"--keep: {inventory.site.name} has no {listing(sorted(unknown))}")
