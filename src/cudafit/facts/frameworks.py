"""The GPU frameworks among the projects, and the forms in which they are published."""

import re
from functools import cache

from cudafit.facts.project import comes_with_frameworks, matches_any, projects
from cudafit.facts.project_records import Build, Family, Framework
from cudafit.model.binary import Binary
from cudafit.model.text import requirement_name


@cache
def frameworks() -> dict[str, Framework]:
    """Returns what each framework loads, by the name of its project."""
    return {name: facts.framework for name, facts in projects().items() if facts.framework}


@cache
def families() -> dict[str, Family]:
    """Returns each framework's published forms, by the name of its project."""
    return {name: facts.family for name, facts in projects().items() if facts.family}


@cache
def framework_of(package: str) -> str | None:
    """Returns the name of the framework whose binaries a package holds."""
    return next((n for n, row in frameworks().items() if matches_any(package, row.packages)), None)


@cache
def family_of(package: str) -> str | None:
    """Returns the name of the family that asking for this package means, or one variant of it."""
    for name, family in families().items():
        own = (requirement_name(row.requirement) for row in family.variants.values())
        if package in (*family.names, *own):
            return name
    return None


def gpu_project_of(package: str) -> str:
    """Returns the project that has a framework package's GPU builds: `jax` for jaxlib."""
    if name := framework_of(package):
        return frameworks()[name].cpu_build_of or name
    return package


def is_chosen_framework(package: str) -> bool:
    """Whether users choose it as their framework. Triton, say, only comes with one."""
    row = frameworks().get(framework_of(package) or "")
    return bool(family_of(package) or (row and not (row.serves or row.variant_follows)))


def is_frameworks_helper(package: str) -> bool:
    """Whether a package is mostly installed because a framework requires it."""
    row = frameworks().get(framework_of(package) or "")
    return comes_with_frameworks(package) or bool(row and row.serves)


def pip_name_of(conda_name: str) -> str:
    """Returns pip's name for a conda package: `torch` for pytorch."""
    renamed = (family.names[0] for family in families().values() if family.conda == conda_name)
    return next(renamed, conda_name)


def builds(framework: str) -> tuple[Build, ...]:
    """Returns the known builds on a framework's own index, the preferred first."""
    facts = projects().get(framework)
    return tuple(facts.builds.values()) if facts else ()


def built_from_git() -> set[str]:
    """Returns the names that `cudafit build` can fetch from a repository."""
    return {name for facts in projects().values() for name in facts.built_from_git}


def called_symbols(binary: Binary, framework: Framework) -> list[str]:
    """Returns the symbols that a binary expects this framework to define."""
    pattern = re.compile(rf"^(?:{framework.symbols}).*$", re.MULTILINE)
    return [name for group in binary.linkage.imports for name in pattern.findall(group.names)]
