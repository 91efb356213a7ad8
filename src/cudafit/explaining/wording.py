"""Turns a diagnosis into findings: a summary, cited lines, and fixes with the log's numbers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cudafit.cures.advice import advised, filled
from cudafit.explaining.diagnosis import Diagnosis
from cudafit.explaining.from_log import situation_of
from cudafit.explaining.numbers import Values
from cudafit.explaining.scanner import Sighting
from cudafit.facts.advice import advice_row
from cudafit.facts.causes import has_trait
from cudafit.facts.signatures import wording_of
from cudafit.model.faults import Fault
from cudafit.model.findings import Cause, Finding, Fix, Severity
from cudafit.model.target import Target
from cudafit.remedies.findings import finding_of

_MAX_QUOTES = 3
_REFERRALS = ("cudafit check", "cudafit fix")
_ELSEWHERE = "not-a-stack-problem"
_BY_GIST = "cudafit does not know this message, and goes only by its words."
_SEVERITIES: dict[str, Severity] = {"warning": "warning", "harmless": "note"}


class CitedFinding(NamedTuple):
    finding: Finding
    quotes: list[str]
    """The part of its evidence that cites the log."""


def findings_of(diagnosis: Diagnosis, target: Target | None, exact: bool) -> Iterator[CitedFinding]:
    """Yields a finding for each of a diagnosis's causes that is still open."""
    signature, values, causes = diagnosis.signature, diagnosis.values, diagnosis.causes
    settled = len(causes) == 1 and not signature.near
    quotes = cited(diagnosis, exact)
    for cause in causes:
        general, first = wording_of(cause), cause == causes[0]
        # A signature's own words and fixes are about the cause that it names first.
        own = cause == signature.causes[0]
        summary = _first_filled((*(signature.summary if own else ()), *general.summary), values)
        names = (signature.fixes if own else ()) or general.fixes
        if _starts_with_referral(names):
            names = (*general.fixes, *names)
        if cause != _ELSEWHERE:
            names = (*names, "rocm-guide")
        if "amd" in values and summary and "AMD" not in summary and cause != _ELSEWHERE:
            summary = f"on an AMD GPU (ROCm): {summary}"
        numbers = None if own and signature.summary else _first_filled(general.numbers, values)
        doubt = signature.doubt if not settled or len(signature.causes) == 1 else ""
        evidence_lines = (
            *quotes,
            _BY_GIST if signature.near else doubt,
            *diagnosis.reasons,
        )
        if not first:
            evidence_lines = (f"another possible cause of {_place(diagnosis.sightings[0])}",)
        wont_help = signature.wont_help or general.wont_help
        fault = Fault(
            cause=cause,
            package=_package_at_fault(cause, values),
            severity=_severity(diagnosis, cause),
            summary=(summary or cause) if settled else _possibly(summary or cause),
            evidence=tuple(filter(None, (*evidence_lines, numbers))),
            wont_help=wont_help if settled and "amd" not in values else None,
        )
        situation = situation_of(fault, values, target)
        as_finding = partial(finding_of, fault, situation.target, shell=values.get("shell", ""))
        finding = as_finding(remedies=advised(names, values, situation))
        finding = replace(finding, fixes=tuple(sorted(finding.fixes, key=_is_a_referral)))
        if first and not settled and signature.test:
            test = advised([signature.test], values, situation)
            finding = _with_test(finding, as_finding(remedies=test).fixes)
        yield CitedFinding(finding, quotes if first else [])


def _package_at_fault(cause: Cause, values: Values) -> str | None:
    """Returns the package that a finding names. A fault of the machine or the program has none."""
    if cause == "import-error":
        return values.get("provider") or values.get("caller")
    is_packages = has_trait(cause, "own-fault") or has_trait(cause, "fix-mends")
    return values.get("user") or values.get("culprit") if is_packages else None


def _starts_with_referral(names: Sequence[str]) -> bool:
    """Whether the first of these fixes only sends the user to another cudafit command."""
    row = advice_row(names[0]) if names else None
    return bool(row and row.command in _REFERRALS)


def _is_a_referral(fix: Fix) -> bool:
    """Whether a fix only sends the user to another cudafit command."""
    return fix.command in _REFERRALS


def _with_test(finding: Finding, test: tuple[Fix, ...]) -> Finding:
    """Returns the finding with a test after its first cure, or before one that takes a reboot."""
    cures = [fix for fix in finding.fixes if all(fix.command != one.command for one in test)]
    place = 0 if cures and cures[0].needs_reboot else 1
    return replace(finding, fixes=(*cures[:place], *test, *cures[place:]))


def cited(diagnosis: Diagnosis, exact: bool) -> list[str]:
    """Returns the quotes of a diagnosis's own lines, and then of its consequences."""
    causes = _quotes(diagnosis.sightings, "", exact)
    lines = {sighting.line for sighting in diagnosis.sightings}
    others = [sighting for sighting in diagnosis.consequences if sighting.line not in lines]
    return [*causes[:_MAX_QUOTES], *_quotes(others, ", a consequence", exact)[: _MAX_QUOTES - 1]]


def _quotes(sightings: list[Sighting], remark: str, exact: bool) -> list[str]:
    """Returns a line of evidence for each sighting, with its place and how often it appears."""
    quotes: dict[tuple[int, str], str] = {}
    for sighting in sorted(sightings, key=lambda sighting: sighting.line):
        times = f"{sighting.count:,}{'' if exact else ' or more'} times"
        place = _place(sighting) + (f" ({times})" if sighting.count > 1 else "")
        quote = sighting.match.quote
        quotes.setdefault((sighting.line, quote), f"{place}{remark}: {quote}")
    return list(quotes.values())


def _place(sighting: Sighting) -> str:
    return f"line {sighting.line}" if sighting.line else "the exit status"


def _possibly(summary: str) -> str:
    return f"possibly, {summary}"


def _severity(diagnosis: Diagnosis, cause: Cause) -> Severity:
    """Returns a finding's severity. An error is undecided if its cause is not certain."""
    if diagnosis.is_beside_the_point and diagnosis.level != "harmless":
        return "note" if cause == "not-a-stack-problem" else "warning"
    if diagnosis.level in _SEVERITIES:
        return "note" if cause == "not-a-stack-problem" else _SEVERITIES[diagnosis.level]
    if len(diagnosis.causes) > 1 or diagnosis.signature.near:
        return "undecided"
    return "note" if cause == "not-a-stack-problem" else "error"


def _first_filled(templates: Iterable[str], values: Values) -> str | None:
    """Returns the first template whose values are all known, filled in."""
    return next(filter(None, (filled(template, values) for template in templates)), None)
