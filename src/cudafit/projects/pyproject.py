"""Readers for pyproject.toml, with its extras, groups and [tool.uv], and for inline scripts."""

import re
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cudafit.index.platform import Platform
from cudafit.index.requirements import InstallRequest, RequirementsFiles, parse_requirement
from cudafit.index.settings import Settings, named_indexes, uv_settings
from cudafit.index.urls import as_url
from cudafit.model.errors import CudafitError
from cudafit.model.project import Line
from cudafit.model.text import normalised
from cudafit.projects import poetry
from cudafit.projects.folders import find_cuda_source
from cudafit.projects.setup import read_setup
from cudafit.projects.stack import Context, DeclaredStack, ExtrasAndGroups, InstallStep, ProjectFile

_SCRIPT = re.compile(r"^# /// script\s*$\n((?:#(?: .*)?\r?\n)+?)# ///\s*$", re.MULTILINE)
_MAX_MEMBERS = 200


class _ProjectTable(Struct, rename="kebab"):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _UvSource(Struct):
    index: str = ""
    git: str = ""
    url: str = ""
    path: str = ""
    workspace: bool | str = False
    marker: str = ""
    extra: str = ""
    group: str = ""


class _Uv(Struct, rename="kebab"):
    sources: dict[str, _UvSource | list[_UvSource]] = {}
    dev_dependencies: list[str] = []
    default_groups: list[str] | str = field(default_factory=lambda: ["dev"])
    workspace: dict[str, list[str]] = {}


class Pyproject(Struct, rename="kebab"):
    project: _ProjectTable = field(default_factory=_ProjectTable)
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: dict[str, dict[str, Any]] = {}


def read_pyproject(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    """Adds a pyproject.toml's dependencies, and the chosen extras and groups, to the stack."""
    _read(source, source.toml(Pyproject), stack, context)


def read_script(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    """Adds the dependencies in a script's `# /// script` block to the stack."""
    if not (block := _SCRIPT.search(source.text)):
        raise CudafitError(f"{source.shown}: its `# /// script` block is not closed by `# ///`")
    table = source._replace(text=re.sub(r"(?m)^# ?", "", block[1])).toml(dict[str, Any])
    _read(source, source.toml(Pyproject, {"project": table, **table}), stack, context)


def _read(source: ProjectFile, file: Pyproject, stack: DeclaredStack, context: Context) -> None:
    """Adds a parsed pyproject.toml to the stack, as one install step."""
    step = InstallStep(is_uv="uv" in file.tool)
    step.wanted.settings = uv_settings(file.tool.get("uv", {}), source.path)
    stack.requires_python = file.project.requires_python or stack.requires_python
    _PyprojectReader(stack, step.wanted, context).add_project(
        source, file, context.choice, is_top=True
    )
    stack.add(step)


class _PyprojectReader:
    """Follows a project to the folders and workspace members that it depends on."""

    def __init__(self, stack: DeclaredStack, wanted: InstallRequest, context: Context) -> None:
        self._stack, self._wanted, self._context = stack, wanted, context
        self._seen: set[tuple[str, tuple[str, ...]]] = set()
        self._members: dict[str, Path] = {}
        self._sources: dict[str, tuple[Path, list[_UvSource]]] = {}
        self._indexes: dict[str, str] = {}

    def add_project(
        self, source: ProjectFile, file: Pyproject, choice: ExtrasAndGroups, is_top: bool = False
    ) -> None:
        """Adds a project's dependencies, and its chosen extras and groups, once.

        For the project at the top, the other extras and groups are noted as offered.
        """
        if (source.url, choice.extras) in self._seen or len(self._seen) > _MAX_MEMBERS:
            return
        self._seen.add((source.url, choice.extras))
        self._stack.note(source)
        uv = source.toml(_Uv, file.tool.get("uv", {}))
        self._note_uv_tables(source, file, uv)
        extras, groups = _extras(file), _groups(file, uv)
        chosen_groups = list(choice.groups)
        if choice.default_groups:
            chosen_groups += ["*"] if uv.default_groups == "all" else uv.default_groups
        taken = _select(extras, choice.extras) | _select(groups, chosen_groups)
        for title, lines in {"": file.project.dependencies, **taken}.items():
            name = re.escape(title).replace(r"\-", "[-_.]")
            after = rf"""^[ \t]*["']?{name}["']?\s*=""" if title else ""
            for text in lines:
                line = source.line(text, "pep508", rf"""(?<=["']){re.escape(text)}["']""", after)
                self._add_requirement(source, file, text, line, taken.keys())
        if is_top:
            for title, lines in (groups | extras).items():
                if title not in taken:
                    self._stack.offered[title] = re.findall(r"(?m)^[\w.-]+", "\n".join(lines))
        self._add_nonstandard(source, file, choice)

    def _note_uv_tables(self, source: ProjectFile, file: Pyproject, uv: _Uv) -> None:
        """Notes the named indexes, the sources and the workspace members of [tool.uv]."""
        folder = source.path.parent
        named = named_indexes(file.tool.get("uv", {}), source.path)
        self._indexes = named | self._indexes
        names = Settings(index_names=tuple(named.items()))
        self._wanted.settings = self._wanted.settings.overlaid(names)
        for name, given in uv.sources.items():
            listed = given if isinstance(given, list) else [given]
            self._sources.setdefault(normalised(name), (folder, listed))
        for pattern in uv.workspace.get("members", ()):
            if Path(pattern).is_absolute():
                continue
            for path in sorted(folder.glob(f"{pattern}/pyproject.toml"))[:_MAX_MEMBERS]:
                member = ProjectFile.at(path, self._context.session).toml(Pyproject)
                self._members[normalised(member.project.name)] = path.parent

    def _add_nonstandard(
        self, source: ProjectFile, file: Pyproject, choice: ExtrasAndGroups
    ) -> None:
        """Adds the dependencies in Poetry's tables, dynamic metadata, setup.cfg or setup.py."""
        stack, folder = self._stack, source.path.parent
        has_own = bool(file.project.dependencies)
        if "poetry" in file.tool:
            poetry.read_poetry_tables(
                source, file.tool["poetry"], choice, stack, self._wanted, has_own
            )
            return
        is_dynamic = "dependencies" in file.project.dynamic
        listed = _files_of_dependencies(file.tool) if is_dynamic else []
        for name in listed:
            RequirementsFiles(self._context.session, self._wanted).read(as_url(name, folder))
        if not listed and (is_dynamic or not (file.project.name or has_own)):
            scripts = [p for n in ("setup.cfg", "setup.py") if (p := folder / n).is_file()]
            if source.path.suffix != ".py":
                for path in scripts:
                    read_setup(ProjectFile.at(path, self._context.session), stack, self._context)
            if is_dynamic and not scripts:
                stack.doubt(source.line("dynamic"), "its dependencies are known only to its build")

    def _add_requirement(
        self, source: ProjectFile, file: Pyproject, text: str, line: Line, taken: Iterable[str]
    ) -> None:
        """Adds one requirement from its uv source. A local project's own are added instead."""
        try:
            requirement = parse_requirement(text, source.path.parent)
        except CudafitError as error:
            raise CudafitError(f"{line.file}, line {line.number}: {error}") from None
        choice = ExtrasAndGroups(tuple(sorted(requirement.extras)), default_groups=False)
        if requirement.name == normalised(file.project.name):
            self.add_project(source, file, choice)
            return
        folder, sources = self._sources.get(requirement.name, (Path(), []))
        given = next((one for one in sources if self._applies(one, taken)), _UvSource())
        place = self._members.get(requirement.name) if given.workspace else None
        if given.path:
            place = folder / given.path
        if place and (place / "pyproject.toml").is_file():
            other = ProjectFile.at(place / "pyproject.toml", self._context.session)
            self.add_project(other, other.toml(Pyproject), choice)
            if found := find_cuda_source(place):
                self._stack.doubt(line, f"{requirement.name} is compiled from {found} and its like")
            return
        if given.index:
            if given.index not in self._indexes:
                raise CudafitError(f"{source.shown}: no index is named {given.index!r}")
            pair = (requirement.name, self._indexes[given.index])
            settings = self._wanted.settings
            self._wanted.settings = replace(settings, own_indexes=(*settings.own_indexes, pair))
        self._wanted.ask(_with_source_url(requirement, given, folder), line)

    def _applies(self, given: _UvSource, taken: Iterable[str]) -> bool:
        """Whether a uv source holds for the target and the extras and groups that are taken.

        Where the project pins no Python, its marker is evaluated for a recent one.
        """
        only = normalised(given.extra or given.group)
        marker = parse_requirement(f"any; {given.marker}", Path()).marker if given.marker else None
        platform = Platform(self._stack.python or (3, 13), self._context.arch)
        return (not only or only in taken) and platform.holds(marker)


def _with_source_url(requirement: Requirement, given: _UvSource, folder: Path) -> Requirement:
    """Returns the requirement with the URL of its uv source in place of its version, if any."""
    if not (given.git or given.url or given.path or given.workspace):
        return requirement
    moved = copy(requirement)
    moved.specifier = SpecifierSet()
    if given.git:
        moved.url = f"git+{given.git}"
    else:
        moved.url = given.url or as_url(given.path, folder)
    return moved


def _extras(file: Pyproject) -> dict[str, list[str]]:
    """Returns the requirements of each extra, by its normalised name."""
    return {normalised(name): lines for name, lines in file.project.optional_dependencies.items()}


def _groups(file: Pyproject, uv: _Uv) -> dict[str, list[str]]:
    """Returns the requirements of each dependency group, with those that it includes.

    `packaging.dependency_groups` would refuse PDM's `-e` entries, and lose the text as written, by
    which a requirement's line is found.
    """
    groups = {normalised(name): entries for name, entries in file.dependency_groups.items()}

    def lines(name: str, seen: set[str]) -> Iterator[str]:
        seen.add(name)
        for entry in groups.get(name, ()):
            if isinstance(entry, str):
                yield entry
            elif (other := normalised(entry.get("include-group", ""))) not in seen:
                yield from lines(other, seen)

    whole = {name: list(lines(name, set())) for name in groups}
    if uv.dev_dependencies:
        whole["dev"] = whole.get("dev", []) + uv.dev_dependencies
    return whole


def _select(offered: dict[str, list[str]], names: Iterable[str]) -> dict[str, list[str]]:
    """Returns the extras or groups with these names. `*` stands for all."""
    wanted = set(map(normalised, names))
    return {name: lines for name, lines in offered.items() if wanted & {name, "*"}}


def _files_of_dependencies(tools: dict[str, Any]) -> list[str]:
    """Returns the requirements files from which setuptools or Hatch reads the dependencies."""
    for keys in (
        ("setuptools", "dynamic", "dependencies", "file"),
        ("hatch", "metadata", "hooks", "requirements_txt", "files"),
    ):
        value: Any = tools
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value:
            return list(map(str, value if isinstance(value, list) else [value]))
    return []
