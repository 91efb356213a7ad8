"""Readers for Poetry's tables in pyproject.toml, poetry.lock, and the similar Pipfile."""

import re
from contextlib import suppress
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudafit.index.requirements import InstallRequest, parse_requirement
from cudafit.index.settings import Settings
from cudafit.index.urls import as_url, redacted
from cudafit.model.errors import CudafitError
from cudafit.model.text import normalised
from cudafit.model.versions import leading_version
from cudafit.projects.stack import Context, DeclaredStack, ExtrasAndGroups, InstallStep, ProjectFile


class _PoetryDependency(Struct):
    version: str = "*"
    extras: list[str] = []
    optional: bool = False
    markers: str = ""
    python: str = ""
    platform: str = ""
    source: str = ""
    index: str = ""
    git: str = ""
    url: str = ""
    path: str = ""


_Dependencies = dict[str, str | _PoetryDependency | list[_PoetryDependency]]


class _Index(Struct):
    name: str = ""
    url: str = ""
    priority: str = "primary"


class _Group(Struct):
    optional: bool = False
    dependencies: _Dependencies = {}


class _Tables(Struct, rename="kebab"):
    dependencies: _Dependencies = {}
    dev_dependencies: _Dependencies = {}
    group: dict[str, _Group] = {}
    extras: dict[str, list[str]] = {}
    source: list[_Index] = []


class _Origin(Struct):
    type: str = ""
    url: str = ""


class _LockedPackage(Struct):
    name: str
    version: str
    optional: bool = False
    groups: list[str] | None = None
    markers: str | dict[str, str] = ""
    dependencies: _Dependencies = {}
    source: _Origin = field(default_factory=_Origin)


class _Lock(Struct):
    package: list[_LockedPackage] = []
    extras: dict[str, list[str]] = {}
    metadata: dict[str, Any] = {}


class _Pipfile(Struct):
    packages: _Dependencies = {}
    source: list[_Index] = []
    requires: dict[str, str] = {}


def specifier_of(source: ProjectFile, constraint: str) -> str:
    """Returns Poetry's `^1.2`, `~1.2` or bare `1.2` as a PEP 440 specifier.

    A specifier cannot say `a || b`, so the newest alternative stands for all.
    """
    return _alternatives(source, constraint)[-1]


def _alternatives(source: ProjectFile, constraint: str) -> list[str]:
    """Returns a PEP 440 specifier for each range that a constraint allows, the oldest first."""
    with suppress(InvalidSpecifier):
        # poetry-core would turn `!=1.2.*` into two ranges, and does not know a Pipfile's `===`.
        SpecifierSet(constraint)
        return ["".join(constraint.split())]
    from poetry.core.constraints.version import parse_constraint

    try:
        allowed = parse_constraint(constraint)
    except ValueError:
        shown = redacted(constraint)[:120]
        raise CudafitError(f"{source.shown}: {shown!r} is not a version constraint") from None
    if allowed.is_empty():
        raise CudafitError(f"{source.shown}: no version meets {constraint[:120]!r}")
    if allowed.is_any():
        return [""]
    return [f"=={text}" if text[0].isalnum() else text for text in str(allowed).split(" || ")]


def read_poetry_tables(
    source: ProjectFile,
    table: Any,
    choice: ExtrasAndGroups,
    stack: DeclaredStack,
    wanted: InstallRequest,
    only_sources: bool,
) -> None:
    """Adds the dependencies, groups, extras and sources of [tool.poetry] to `wanted`.

    With `only_sources`, [project] lists the main dependencies, and this table only names their
    indexes.
    """
    tables = source.toml(_Tables, table)
    if isinstance(python := tables.dependencies.pop("python", None), str):
        stack.requires_python = specifier_of(source, python)
    asked = {normalised(name) for name in (*choice.extras, *choice.groups)}
    of_chosen_extras: set[str] = set()
    for extra, names in tables.extras.items():
        if asked & {normalised(extra), "*"}:
            of_chosen_extras.update(map(normalised, names))
        else:
            stack.offered[normalised(extra)] = names
    listed = list(tables.dependencies.items())
    for name, group in {"": _Group(dependencies=tables.dev_dependencies), **tables.group}.items():
        if asked & {normalised(name), "*"} or (choice.default_groups and not group.optional):
            listed += group.dependencies.items()
        elif group.optional:
            stack.offered[normalised(name)] = list(group.dependencies)
    indexes = {index.name: index.url for index in tables.source if index.url}
    main = [i.url for i in tables.source if i.url and i.priority in ("primary", "default")]
    more = [i.url for i in tables.source if i.url and i.priority in ("supplemental", "secondary")]
    wanted.settings = wanted.settings.overlaid(Settings(extra_indexes=(*main, *more)))
    for name, given in listed:
        for one in _as_list(given):
            if not one.optional or normalised(name) in of_chosen_extras:
                is_new = not (only_sources and name in tables.dependencies)
                _add_dependency(source, name, one, indexes.get(one.source), wanted, is_new)


def read_pipfile(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    """Adds the `packages` of a Pipfile to the stack."""
    file, step = source.toml(_Pipfile), InstallStep()
    indexes = {index.name: index.url for index in file.source}
    stack.python = leading_version(file.requires.get("python_version", "")) or stack.python
    for name, given in file.packages.items():
        for one in _as_list(given):
            _add_dependency(source, name, one, indexes.get(one.index), step.wanted)
    stack.add(step)


def _as_list(given: str | _PoetryDependency | list[_PoetryDependency]) -> list[_PoetryDependency]:
    """Returns a dependency's entries, whether it is a constraint, a table or a list of tables."""
    if isinstance(given, str):
        return [_PoetryDependency(given)]
    return given if isinstance(given, list) else [given]


def _add_dependency(
    source: ProjectFile,
    name: str,
    given: _PoetryDependency,
    index: str | None,
    wanted: InstallRequest,
    is_new: bool = True,
) -> None:
    """Adds a dependency's own index to `wanted`, and the dependency too if it `is_new`."""
    requirement = _requirement(source, name, given)
    if index and _may_be_linux(_marker(source, given)):
        wanted.settings = wanted.settings.overlaid(
            Settings(own_indexes=((requirement.name, index),))
        )
    if is_new:
        pattern = rf"""^[ \t]*["']?{re.escape(name)}["']?\s*="""
        line = source.line(name, "poetry", pattern)
        text = source.text.split("\n")[line.number - 1]
        is_whole = not re.search(r"= *\[", text.partition("{")[0])
        # A Pipfile has no place for Poetry's sources, and a list of entries spans lines.
        is_editable = is_whole and source.path.suffix == ".toml"
        wanted.ask(requirement, line if is_editable else replace(line, form="fixed"))


def _may_be_linux(marker: str) -> bool:
    """Whether a marker may hold on Linux, going by the systems that it names."""
    return not re.search(r"""== *["'](darwin|win32|windows)|!= *["']linux""", marker, re.I)


def _marker(source: ProjectFile, given: _PoetryDependency) -> str:
    """Returns a dependency's `python`, `platform` and `markers` as one PEP 508 marker."""
    parts = []
    pythons = list(map(_python_marker, _alternatives(source, given.python)))
    if all(pythons):
        parts.append(f"({' or '.join(pythons)})")
    if given.platform:
        parts.append(f"sys_platform == '{given.platform}'")
    if given.markers:
        parts.append(f"({given.markers})")
    return " and ".join(parts)


def _python_marker(specifier: str) -> str:
    """Returns the marker that holds for the Pythons which a specifier allows."""
    clauses = []
    for operator, version in re.findall(r"([<>=!~]+)([^,]+)", specifier):
        variable = "python_full_version" if version.count(".") > 1 else "python_version"
        clauses.append(f"{variable} {operator} '{version}'")
    return " and ".join(clauses)


def _requirement(source: ProjectFile, name: str, given: _PoetryDependency) -> Requirement:
    """Returns a dependency as a PEP 508 requirement."""
    extras = f"[{','.join(given.extras)}]" if given.extras else ""
    url = f"git+{given.git}" if given.git else given.url
    if given.path and not url:
        url = as_url(given.path, source.path.parent)
    text = name + extras
    if not url:
        text += specifier_of(source, given.version)
    if marker := _marker(source, given):
        text += f" ; {marker}"
    try:
        requirement = parse_requirement(text, source.path.parent)
    except CudafitError as error:
        raise CudafitError(f"{source.shown}: {error}") from None
    requirement.url = url or None
    return requirement


def read_poetry_lock(
    source: ProjectFile, stack: DeclaredStack, context: Context, declared: DeclaredStack
) -> None:
    """Adds the packages of a poetry.lock that the project's dependencies lead to.

    `declared` is the stack of the pyproject.toml beside it, or an empty one.
    """
    lock, step = source.toml(_Lock), InstallStep(dependencies=False, has_rivals=True)
    stack.requires_python = specifier_of(source, str(lock.metadata.get("python-versions", "")))
    roots = [r for earlier in declared.steps for r in earlier.wanted.requirements]
    markers = _reachable_markers(source, lock, roots)
    for package in lock.package:
        name, origin = normalised(package.name), package.source
        if name not in markers:
            continue
        own = package.markers
        if isinstance(own, dict):  # one for each group
            own = " or ".join(f"({one})" for one in own.values())
        own = _with_extras_settled(own, context.choice) or markers[name]
        given = _PoetryDependency(package.version, markers=own)
        if origin.type == "git":
            given.git = origin.url
        elif origin.type == "url":
            given.url = origin.url
        elif origin.type in ("file", "directory"):
            given.path = origin.url
        requirement = _requirement(source, name, given)
        if origin.type == "legacy" and _may_be_linux(own):
            index = Settings(own_indexes=((name, origin.url),))
            step.wanted.settings = step.wanted.settings.overlaid(index)
        step.wanted.ask(
            requirement, source.line("", pattern=rf'^name = "{re.escape(package.name)}"')
        )
    stack.add(step)


def _with_extras_settled(marker: str, choice: ExtrasAndGroups) -> str:
    """Returns the marker with each comparison of `extra` replaced by a true or a false one."""

    def settled(match: re.Match[str]) -> str:
        is_taken = bool({normalised(match[2]), "*"} & set(map(normalised, choice.extras)))
        holds = is_taken if match[1] == "==" else not is_taken
        return "os_name != 'none'" if holds else "os_name == 'none'"

    return re.sub(r"""extra *([=!]=) *["']([\w.-]+)["']""", settled, marker)


def _reachable_markers(
    source: ProjectFile, lock: _Lock, roots: list[Requirement]
) -> dict[str, str]:
    """Returns the marker of each locked package that the roots lead to.

    It is gathered from the edges, since locks before Poetry 2 have markers only there.
    """
    by_name: dict[str, list[_LockedPackage]] = {}
    for package in lock.package:
        by_name.setdefault(normalised(package.name), []).append(package)
    pending = [(root.name, str(root.marker or "")) for root in roots]
    if not roots:
        needed = {normalised(name) for package in lock.package for name in package.dependencies}
        pending = [
            (n, "") for n, same in by_name.items() if n not in needed and not same[0].optional
        ]
    edge_markers: dict[str, list[str]] = {}
    for name, marker in pending:
        is_new = name not in edge_markers
        edge_markers.setdefault(name, []).append("" if "extra" in marker else marker)
        if not is_new:
            continue
        for package in by_name.get(name, ()):
            for other, given in package.dependencies.items():
                pending += [(normalised(other), _marker(source, one)) for one in _as_list(given)]
    return {
        name: " or ".join(f"({one})" for one in dict.fromkeys(found)) if all(found) else ""
        for name, found in edge_markers.items()
    }
