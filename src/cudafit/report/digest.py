"""Several targets' findings as one list, in which each stands once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cudafit.facts.causes import root_cause_first
from cudafit.model.findings import Finding, Report
from cudafit.model.text import listing
from cudafit.report import wording


class Digest(NamedTuple):
    """One artifact's results on all targets, merged."""

    headlines: list[wording.Section]
    """One for each verdict, naming all its targets."""
    notes: list[str]
    findings: list[Finding]


def digests(report: Report) -> Iterator[Digest]:
    """Yields a digest for each artifact of the report."""
    by_artifact: dict[str, list[wording.Section]] = {}
    for section in wording.sections(report):
        by_artifact.setdefault(section.result.artifact, []).append(section)
    for sections in by_artifact.values():
        yield Digest(list(_headlines(sections)), list(_notes(sections)), _findings(sections))


def _headlines(sections: Sequence[wording.Section]) -> Iterator[wording.Section]:
    """Yields one section for each kind of headline, naming all the targets that share it."""
    alike: dict[str, list[wording.Section]] = {}
    for section in sections:
        form = wording.headline_form(section.result, section.findings)
        alike.setdefault(form, []).append(section)
    for form, (first, *others) in alike.items():
        names = _names([section.result.target for section in (first, *others)])
        headline = form.format(artifact=first.result.artifact, target=names)
        yield first._replace(headline=headline) if others else first


def _notes(sections: Sequence[wording.Section]) -> Iterator[str]:
    """Yields each requirement once, with its targets unless it is for all that do not fail."""
    targets: dict[str, list[str]] = {}
    running = [section.result for section in sections if section.result.verdict != "fails"]
    for result in running:
        for note in result.requirements:
            targets.setdefault(note, []).append(result.target)
    for note, names in targets.items():
        yield note if len(names) == len(running) else f"{note}, on {_names(names)}"


def _findings(sections: Sequence[wording.Section]) -> list[Finding]:
    """Returns the findings, with like ones of several targets merged.

    The first target's wording and fixes stand for the others'.
    """
    alike: dict[object, list[Finding]] = {}
    for section in sections:
        seen: list[object] = []
        for f in section.findings:
            kind = (f.cause, f.severity, f.package, f.ignored)
            alike.setdefault((kind, seen.count(kind)), []).append(f)
            seen.append(kind)
    merged = []
    for group in alike.values():
        first = group[0]
        if len(sections) > 1:
            targets = _names([finding.target for finding in group])
            first = replace(first, summary=f"on {targets}: {first.summary}")
        merged.append(first)
    return root_cause_first(merged)


def _names(targets: Sequence[str]) -> str:
    return listing(dict.fromkeys(targets), most=9)
