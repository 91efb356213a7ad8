"""Looks up what is known of a project. Each has one file in `projects/`."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache
from glob import has_magic
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cudafit.facts.loading import (
    errors_naming,
    is_table,
    load_table,
    merged,
    overlay_folder,
    overlays_in,
    projects_folder,
    read_overlay,
    read_toml,
)
from cudafit.facts.migration import SHARED_TABLES, as_projects
from cudafit.facts.project_records import Build, Family, ProjectFacts
from cudafit.facts.user_rows import as_meant
from cudafit.model.errors import CudafitError
from cudafit.model.text import normalised

_BUILT_IN = Path(__file__).parent / "projects"


@cache
def projects() -> dict[str, ProjectFacts]:
    """Returns every project by its name, with the user's overlays applied."""
    tables = {path.stem: read_toml(path) for path in sorted(_BUILT_IN.glob("*.toml"))}
    found = {name: _project_record(name, table) for name, table in tables.items()}
    for overlay, changes in _overlays(tables):
        with errors_naming(overlay):
            for name, change in list(changes):
                tables[name] = merged(tables.get(name, {}), as_meant(change))
                found[name] = _project_record(name, tables[name])
                if "fixes" in change:
                    _check_fixes(name, change["fixes"], found)
    return found


@cache
def projects_of(package: str) -> dict[str, ProjectFacts]:
    """Returns the projects that list a package's normalised name. Mostly there is one, or none."""
    return {name: facts for name, facts in projects().items() if matches_any(package, facts.names)}


def is_nvidia_library(package: str) -> bool:
    """Whether a package is one of NVIDIA's wheels, such as nvidia-cublas-cu12."""
    return any(facts.role == "nvidia-library" for facts in projects_of(package).values())


def comes_with_frameworks(package: str) -> bool:
    """Whether a package is a part of CUDA that frameworks require, and users seldom choose."""
    return any(facts.role for facts in projects_of(package).values())


def is_same_software(package: str, other: str) -> bool:
    """Whether two packages are builds of one program, as onnxruntime and onnxruntime-gpu are."""
    if package == other or comes_with_frameworks(package):
        return package == other
    return not projects_of(package).keys().isdisjoint(projects_of(other))


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name matches one of these shell patterns."""
    # Most are plain names, for which fnmatch would compile a regular expression each.
    return any(fnmatchcase(name, p) if has_magic(p) else name == p for p in patterns)


def _overlays(tables: dict[str, Any]) -> Iterator[tuple[Path, Iterable[tuple[str, Any]]]]:
    """Yields each of the user's files, with its changes by project."""
    for name, path in overlays_in(overlay_folder()).items():
        if name in SHARED_TABLES:
            with errors_naming(path):
                changes = list(as_projects(name, read_overlay(path), tables))
            yield path, changes
        elif not is_table(name):
            _refuse_if_misplaced(path)
    for name, path in overlays_in(projects_folder()).items():
        with errors_naming(path):
            changes = [(name, read_overlay(path))]
        yield path, changes


def _check_fixes(project: str, names: Iterable[str], known: dict[str, ProjectFacts]) -> None:
    """Raises ValidationError if one of these fixes is incomplete, or has another's name."""
    others = {name for key, facts in known.items() if key != project for name in facts.fixes}
    others.update(load_table("advice", dict[str, Any])["fixes"])
    own = known[project].fixes
    for name in names:
        row = own[name]
        if name in others:
            raise msgspec.ValidationError(f"fixes.{name}: another fix has this name")
        if not row.summary:
            raise msgspec.ValidationError(f"fixes.{name} needs a `summary`")
        if row.ahead_of and row.ahead_of not in others | (own.keys() - {name}):
            raise msgspec.ValidationError(
                f"fixes.{name}.ahead_of is {row.ahead_of!r}, and must name another fix"
            )


def _refuse_if_misplaced(path: Path) -> None:
    """Raises if a file at the top of the user's folder is a project's, which would be unread."""
    with errors_naming(path):
        keys = read_toml(path).keys()
    # A copy of advice.toml under another name has `fixes` too.
    if (keys - {"fixes"}).intersection(ProjectFacts.__struct_fields__):
        raise CudafitError(f"{path}: a project's file belongs in {path.parent / 'projects'}")


def _project_record(name: str, table: dict[str, Any]) -> ProjectFacts:
    """Returns a project's record, with the defaults that follow from its other fields."""
    facts = msgspec.convert(table, ProjectFacts)
    names = facts.names or (normalised(name),)
    framework, family, package = facts.framework, facts.family, facts.package
    return replace(
        facts,
        names=names,
        framework=framework and replace(framework, packages=framework.packages or names),
        family=family and replace(family, names=family.names or names),
        package=package and replace(package, name=package.name or name),
        builds={key: _completed_build(key, build, family) for key, build in facts.builds.items()},
        behaviours={k: replace(r, names=r.names or names) for k, r in facts.behaviours.items()},
        advisories={k: replace(r, names=r.names or names) for k, r in facts.advisories.items()},
    )


def _completed_build(key: str, build: Build, family: Family | None) -> Build:
    """Returns the build with the CUDA and the index of its variant."""
    cuda, index = build.cuda, build.index
    if family and (variant := family.variants.get(build.variant)):
        cuda = cuda or variant.cuda
        index = index or f"{family.site}/{variant.page.removesuffix('/{project}/')}"
    if not (cuda and index):
        raise msgspec.ValidationError(f"builds.{key} needs a `variant`, or `cuda` and `index`")
    return replace(build, cuda=cuda, index=index, newest=build.newest or f"{build.releases[1]}.*")
