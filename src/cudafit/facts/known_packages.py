"""The packages that tracebacks name, and that advice may name in a command."""

from functools import cache

from cudafit.facts.project import matches_any, projects
from cudafit.facts.project_records import KnownPackage


@cache
def known_packages() -> dict[str, KnownPackage]:
    """Returns the known packages by the name under which they are installed."""
    return {facts.package.name: facts.package for facts in projects().values() if facts.package}


def package_of_module(module: str) -> str | None:
    """Returns the known package that has a module or a library of this name."""
    rows = known_packages().values()
    return next((row.name for row in rows if matches_any(module, row.modules)), None)
