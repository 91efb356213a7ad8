"""Runs `check` on a build's output, and `explain` on the log of a build that failed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from cudafit.checking import check_opened
from cudafit.explaining.explanation import explain
from cudafit.explaining.reading import scan_log
from cudafit.inputs.opening import open_artifacts, packages_in
from cudafit.model.artifact import Artifact
from cudafit.model.build import BuildReport
from cudafit.model.findings import Finding, Fix, verdict_of, worst
from cudafit.model.target import Target

_TAIL = 8


def check_output(
    outcome: BuildReport, made: Path, shown_as: Path, targets: Sequence[Target]
) -> BuildReport:
    """Returns the report with the verdict on the files in `made`, named as if in `shown_as`.

    Only what this build made is judged, not whatever else the output folder holds.
    """
    paths = list(map(Path, packages_in(made)))
    artifacts = [
        replace(artifact, name=str(shown_as / path.relative_to(made)), host=None)
        for path, artifact in zip(paths, open_artifacts([made]), strict=True)
    ]
    report = check_opened([(a, target) for a in artifacts for target in targets])
    own = tuple(finding for artifact in artifacts for finding in _faults_of_the_build(artifact))
    kept = tuple(finding for finding in report.findings if finding.cause != "no-gpu-code")
    verdict = worst([report.verdict, verdict_of(own)])
    results = report.results if not own else ()
    return replace(outcome, verdict=verdict, results=results, findings=own or kept)


def _faults_of_the_build(artifact: Artifact) -> Iterator[Finding]:
    """Yields findings for output that holds no GPU code, or that uses the toolkit's stubs."""
    files = [file for package in artifact.packages for file in package.files if file.owner]
    if not any(
        file.binary.code or file.binary.relocatable or file.binary.runtime for file in files
    ):
        yield Finding(
            cause="cpu-only-build",
            severity="error",
            artifact=artifact.name,
            summary="the build succeeded, but its output holds no GPU code",
            fixes=(
                Fix(
                    summary="Pass the project's own switch for CUDA after `--`, as in -- "
                    "-DUSE_CUDA=ON"
                ),
            ),
        )
    for file in files:
        linkage = file.binary.linkage
        if file.binary.stub or "/stubs" in f"{linkage.rpath}:{linkage.runpath}":
            yield Finding(
                cause="stub-library",
                severity="error",
                artifact=artifact.name,
                summary=f"{file.path} is a stub, or would look for libraries among the stubs",
                fixes=(Fix(summary="Take the stubs out of the project's install rules and RPATH"),),
            )


def explain_failure(log: Path, status: int, targets: Sequence[Target]) -> tuple[Finding, ...]:
    """Returns the findings in a failed build's log, or else one that quotes its errors."""
    findings = explain(scan_log(str(log)), targets, None).findings
    if any(finding.severity == "error" for finding in findings):
        return tuple(findings)
    with open(log, "rb") as file:
        file.seek(max(0, log.stat().st_size - (1 << 16)))
        lines = file.read().decode("utf-8", "replace").splitlines()
    errors = [line for line in lines if "error" in line.lower() and len(line) < 400]
    unexplained = Finding(
        cause="build-failed",
        severity="error",
        summary=f"the build ended with status {status}, for a reason that cudafit does not "
        "recognise",
        evidence=tuple(errors[:_TAIL] or lines[-_TAIL:]),
    )
    return (unexplained, *findings)
