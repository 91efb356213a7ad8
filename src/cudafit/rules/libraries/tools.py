"""toolkit-missing, for a package that compiles as it runs."""

from collections.abc import Iterator

from cudafit.facts.behaviours import behaviours_of
from cudafit.model.artifact import Package, Tool
from cudafit.model.faults import Fault, NeedsTools, Premise
from cudafit.model.text import listing
from cudafit.rules.case import Case

_TITLES: dict[Tool, str] = {
    "cc": "a C compiler",
    "python-headers": "Python's headers",
    "nvcc": "nvcc",
    "ptxas": "ptxas",
    "libdevice": "libdevice",
}


def judge_tools(case: Case) -> Iterator[Fault]:
    """Yields a fault if a package that compiles as it runs lacks a tool for that."""
    package = case.package
    if lacking := dict(package.lacks):
        feature = _feature(package)
        evidence = list(lacking.values())
        if feature:
            evidence.append(f"this affects only {feature}")
        yield Fault(
            cause="toolkit-missing",
            severity="warning" if feature else "error",
            summary=f"{package.label} compiles as it runs, "
            f"and lacks {listing(_TITLES[tool] for tool in lacking)}",
            evidence=tuple(evidence),
            wont_help="A newer driver will not help: no compiler comes with it.",
            need=NeedsTools(tuple(lacking)),
        )


def tool_premises(case: Case) -> Iterator[Premise]:
    """Yields the tools that a package needs as it runs, where they could not be looked for."""
    package, artifact = case.package, case.artifact
    rows = behaviours_of(package.name, package.version)
    tools = [tool for row in rows if not artifact.package_named(row.unless) for tool in row.tools]
    outside = [_TITLES[tool] for tool in tools if tool not in ("ptxas", "libdevice")]
    if outside and not (artifact.installed and artifact.os == "linux") and not package.serves:
        purpose = f", for {feature}" if (feature := _feature(package)) else ""
        yield Premise(f"{package.name} needs {listing(outside)} as it runs{purpose}")


def _feature(package: Package) -> str:
    """Returns the feature that needs the tools; empty if the whole package does."""
    rows = behaviours_of(package.name, package.version)
    return package.serves or next((row.feature for row in rows if row.tools), "")


PACKAGE_RULES = (judge_tools,)
