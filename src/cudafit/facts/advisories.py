"""Releases that are known to be broken, though no byte shows it."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from cudafit.facts.behaviours import covers
from cudafit.facts.project import matches_any, projects
from cudafit.facts.project_records import Advisory
from cudafit.model.target import Gpu


@cache
def advisories() -> dict[str, Advisory]:
    """Returns every project's advisories, by their ids."""
    return {key: row for facts in projects().values() for key, row in facts.advisories.items()}


@cache
def advisories_of(name: str, version: str) -> dict[str, Advisory]:
    """Returns the advisories that cover this release, whatever their conditions."""
    return {
        key: row
        for key, row in advisories().items()
        if version and matches_any(name, row.names) and is_within(version, row.releases)
    }


def is_within(version: str, specifier: str) -> bool:
    """Whether a version meets a specifier. One that cannot be read meets none."""
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(specifier).contains(Version(version).public, prereleases=True)
    except InvalidVersion:
        return False


def split_requirement(requirement: str) -> tuple[str, str]:
    """Returns the name and the specifier of one of a row's requirements."""
    name = requirement.partition("<")[0].partition(">")[0].partition("=")[0].rstrip("!~")
    return name, requirement[len(name) :]


class Circumstances(NamedTuple):
    """What is known of where a package runs. What is left empty is not known."""

    versions: Mapping[str, str]
    """Of the packages beside it."""
    lists_all: bool
    """Whether a package that `versions` lacks is known not to be there."""
    gpu: Gpu | None = None
    driver: str | None = None
    python: str = ""
    os: str = ""
    arch: str = ""


def applies(row: Advisory, package: str, where: Circumstances) -> bool | None:
    """Whether a row's conditions hold for this package. None if one of them is not known."""
    others = (cure for cure in row.cures if split_requirement(cure)[0] != package)
    if any(_is_met(cure, where) for cure in others):
        return False
    answers = [
        *(_is_met(requirement, where) for requirement in row.beside),
        *_machine_conditions(row, where),
    ]
    if False in answers:
        return False
    return None if None in answers else True


def _machine_conditions(row: Advisory, where: Circumstances) -> Iterator[bool | None]:
    """Yields whether each of a row's conditions on the machine holds, or None if not known."""
    gpu = where.gpu
    if row.gpus != "-":
        yield covers(row.gpus, gpu.compute) if gpu and gpu.compute else None
    if row.gpu_names:
        words = "|".join(map(re.escape, row.gpu_names))
        yield bool(re.search(rf"\b({words})\b", gpu.name, re.IGNORECASE)) if gpu else None
    if row.drivers:
        # A branch alone stands for its newest release.
        driver = f"{where.driver}.999" if where.driver and "." not in where.driver else where.driver
        yield is_within(driver, row.drivers) if driver else None
    if row.python:
        yield is_within(where.python, row.python) if where.python else None
    for wanted, have in ((row.os, where.os), (row.arch, where.arch)):
        if wanted:
            yield wanted == have if have else None


def _is_met(requirement: str, where: Circumstances) -> bool | None:
    """Whether a requirement is installed and met. None if that is not known."""
    name, specifier = split_requirement(requirement)
    if name in where.versions:
        return is_within(where.versions[name], specifier)
    return False if where.lists_all else None
