"""A report as SARIF 2.1.0, which code scanning shows beside the lines of a pull request."""

from itertools import groupby
from typing import Any
from urllib.parse import quote

from cudafit.model.findings import Edit, Finding, Fix, Location, Report, Severity
from cudafit.report import wording

_LEVELS: dict[Severity, str] = {
    "error": "error",
    "undecided": "warning",
    "warning": "warning",
    "note": "note",
}


def check_sarif(report: Report) -> dict[str, Any]:
    """Returns the report of `check` as a SARIF log, with a result for each finding."""
    from importlib.metadata import version

    causes = dict.fromkeys(finding.cause for finding in report.findings)
    rules = [
        {"id": cause, "shortDescription": {"text": cause.replace("-", " ")}} for cause in causes
    ]
    run = {
        "tool": {"driver": {"name": "cudafit", "version": version("cudafit"), "rules": rules}},
        "results": [
            _result(finding, headline)
            for _, headline, findings in wording.sections(report)
            for finding in findings
        ],
        "properties": {"verdict": report.verdict},
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _result(finding: Finding, headline: str) -> dict[str, Any]:
    fixes = (
        line
        for fix in finding.fixes
        for line in (f"Fix: {wording.fix_summary(fix)}", *wording.fix_lines(fix))
    )
    text = "\n".join([f"{headline}: {finding.summary}", *finding.evidence, *fixes])
    # Code scanning drops a result that has no place.
    origin = finding.origin or Location(finding.artifact, 1)
    place = {"artifactLocation": _file(origin.file), "region": {"startLine": origin.line}}
    return {
        "ruleId": finding.cause,
        "level": _LEVELS[finding.severity],
        # Brackets would start a link, and braces a placeholder.
        "message": {
            "text": text.translate(
                {ord("["): "\\[", ord("]"): "\\]", ord("{"): "{{", ord("}"): "}}"}
            )
        },
        "locations": [{"physicalLocation": place}],
        "fixes": [_fix(fix) for fix in finding.fixes if fix.edits],
        "suppressions": [{"kind": "external"}] if finding.ignored else [],
    }


def _fix(fix: Fix) -> dict[str, Any]:
    changes = [
        {"artifactLocation": _file(file), "replacements": list(map(_replacement, edits))}
        for file, edits in groupby(fix.edits, lambda edit: edit.file)
    ]
    return {"description": {"text": fix.summary}, "artifactChanges": changes}


def _replacement(edit: Edit) -> dict[str, Any]:
    return {"deletedRegion": {"startLine": edit.line}, "insertedContent": {"text": edit.text}}


def _file(name: str) -> dict[str, str]:
    """Returns SARIF's location for a path or URL."""
    path = name.replace("\\", "/")
    scheme = "file://" if path.startswith("/") else ""
    return {"uri": name if "://" in name else scheme + quote(path)}
