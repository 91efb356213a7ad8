"""pyproject.toml, with its extras, groups and [tool.uv]; and a script's inline metadata."""

import re
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.requirements import Requirement

from cudafit.index.platform import Platform
from cudafit.index.requirements import InstallRequest, RequirementsFiles, parse_requirement
from cudafit.index.settings import Settings, named_indexes, uv_settings
from cudafit.index.urls import as_url
from cudafit.model.errors import CudafitError
from cudafit.model.project import Line
from cudafit.model.text import normalised
from cudafit.projects import poetry
from cudafit.projects.folders import cuda_source
from cudafit.projects.setup import read_setup
from cudafit.projects.stack import Context, DeclaredStack, ExtrasAndGroups, InstallStep, ProjectFile

_SCRIPT = re.compile(r"^# /// script\s*$\n((?:#(?: .*)?\r?\n)+?)# ///\s*$", re.MULTILINE)
_MAX_MEMBERS = 200


class _Project(Struct, rename="kebab"):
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
    project: _Project = field(default_factory=_Project)
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: dict[str, dict[str, Any]] = {}


def read_pyproject(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    _read(source, source.toml(Pyproject), stack, context)


def read_script(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    if not (block := _SCRIPT.search(source.text)):
        raise CudafitError(f"{source.shown}: its `# /// script` block is not closed by `# ///`")
    table = source._replace(text=re.sub(r"(?m)^# ?", "", block[1])).toml(dict[str, Any])
    _read(source, source.toml(Pyproject, {"project": table, **table}), stack, context)


def _read(source: ProjectFile, file: Pyproject, stack: DeclaredStack, context: Context) -> None:
    step = InstallStep(is_uv="uv" in file.tool)
    step.wanted.settings = uv_settings(file.tool.get("uv", {}), source.path)
    stack.requires_python = file.project.requires_python or stack.requires_python
    _Reader(stack, step.wanted, context).take(source, file, context.choice, is_top=True)
    stack.add(step)


class _Reader:
    """Follows a project to the folders and workspace members that it depends on."""

    def __init__(self, stack: DeclaredStack, wanted: InstallRequest, context: Context) -> None:
        self._stack, self._wanted, self._context = stack, wanted, context
        self._seen: set[tuple[str, tuple[str, ...]]] = set()
        self._members: dict[str, Path] = {}
        self._sources: dict[str, tuple[Path, list[_UvSource]]] = {}
        self._indexes: dict[str, str] = {}

    def take(
        self, source: ProjectFile, file: Pyproject, choice: ExtrasAndGroups, is_top: bool = False
    ) -> None:
        if (source.url, choice.extras) in self._seen or len(self._seen) > _MAX_MEMBERS:
            return
        self._seen.add((source.url, choice.extras))
        self._stack.note(source)
        uv = source.toml(_Uv, file.tool.get("uv", {}))
        self._learn(source, file, uv)
        extras, groups = _extras(file), _groups(file, uv)
        defaults = ["*"] if uv.default_groups == "all" else list(uv.default_groups)
        taken = {
            **_taken(extras, choice.extras),
            **_taken(groups, (*choice.groups, *defaults * choice.default_groups)),
        }
        for title, lines in {"": file.project.dependencies, **taken}.items():
            name = re.escape(title).replace(r"\-", "[-_.]")
            after = title and rf"""^[ \t]*["']?{name}["']?\s*="""
            for text in lines:
                line = source.line(text, "pep508", rf"""(?<=["']){re.escape(text)}["']""", after)
                self._ask(source, file, text, line, taken.keys())
        if is_top:
            others = {k: v for k, v in (groups | extras).items() if k not in taken}
            self._stack.offered |= {
                k: re.findall(r"(?m)^[\w.-]+", "\n".join(v)) for k, v in others.items()
            }
        self._take_the_rest(source, file, choice)

    def _learn(self, source: ProjectFile, file: Pyproject, uv: _Uv) -> None:
        folder = source.path.parent
        named = named_indexes(file.tool.get("uv", {}), source.path)
        self._indexes = named | self._indexes
        names = Settings(index_names=tuple(named.items()))
        self._wanted.settings = self._wanted.settings.overlaid(names)
        for name, given in uv.sources.items():
            listed = given if isinstance(given, list) else [given]
            self._sources.setdefault(normalised(name), (folder, listed))
        for pattern in uv.workspace.get("members", ()):
            paths = [] if Path(pattern).is_absolute() else folder.glob(f"{pattern}/pyproject.toml")
            for path in sorted(paths)[:_MAX_MEMBERS]:
                member = ProjectFile.at(path, self._context.session).toml(Pyproject)
                self._members[normalised(member.project.name)] = path.parent

    def _take_the_rest(self, source: ProjectFile, file: Pyproject, choice: ExtrasAndGroups) -> None:
        """What is declared outside the standard tables."""
        stack, folder = self._stack, source.path.parent
        has_own = bool(file.project.dependencies)
        if "poetry" in file.tool:
            poetry.take_tables(source, file.tool["poetry"], choice, stack, self._wanted, has_own)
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

    def _ask(
        self, source: ProjectFile, file: Pyproject, text: str, line: Line, taken: Iterable[str]
    ) -> None:
        try:
            requirement = parse_requirement(text, source.path.parent)
        except CudafitError as error:
            raise CudafitError(f"{line.file}, line {line.number}: {error}") from None
        choice = ExtrasAndGroups(tuple(sorted(requirement.extras)), default_groups=False)
        if requirement.name == normalised(file.project.name):
            self.take(source, file, choice)
            return
        folder, sources = self._sources.get(requirement.name, (Path(), []))
        given = next((one for one in sources if self._applies(one, taken)), _UvSource())
        place = self._members.get(requirement.name) if given.workspace else None
        place = folder / given.path if given.path else place
        if place and (place / "pyproject.toml").is_file():
            other = ProjectFile.at(place / "pyproject.toml", self._context.session)
            self.take(other, other.toml(Pyproject), choice)
            if found := cuda_source(place):
                self._stack.doubt(line, f"{requirement.name} is compiled from {found} and its like")
            return
        if given.index:
            if given.index not in self._indexes:
                raise CudafitError(f"{source.shown}: no index is named {given.index!r}")
            pair = (requirement.name, self._indexes[given.index])
            settings = self._wanted.settings
            self._wanted.settings = replace(settings, own_indexes=(*settings.own_indexes, pair))
        self._wanted.ask(_relocated(requirement, given, folder), line)

    def _applies(self, given: _UvSource, taken: Iterable[str]) -> bool:
        """A marker on the Python's version is taken for the newest."""
        only = normalised(given.extra or given.group)
        marker = given.marker and parse_requirement(f"any; {given.marker}", Path()).marker
        platform = Platform(self._stack.python or (3, 13), self._context.arch)
        return (not only or only in taken) and platform.holds(marker or None)


def _relocated(requirement: Requirement, given: _UvSource, folder: Path) -> Requirement:
    if not (given.git or given.url or given.path or given.workspace):
        return requirement
    moved = copy(requirement)
    moved.specifier = type(requirement.specifier)()
    moved.url = f"git+{given.git}" if given.git else given.url or as_url(given.path, folder)
    return moved


def _extras(file: Pyproject) -> dict[str, list[str]]:
    return {normalised(name): lines for name, lines in file.project.optional_dependencies.items()}


def _groups(file: Pyproject, uv: _Uv) -> dict[str, list[str]]:
    groups = {normalised(name): entries for name, entries in file.dependency_groups.items()}

    def lines(name: str, seen: set[str]) -> Iterator[str]:
        seen.add(name)
        for entry in groups.get(name, ()):
            if isinstance(entry, str):
                yield entry
            elif (other := normalised(entry.get("include-group", ""))) not in seen:
                yield from lines(other, seen)

    whole = {name: list(lines(name, set())) for name in groups}
    return whole | (
        {"dev": whole.get("dev", []) + uv.dev_dependencies} if uv.dev_dependencies else {}
    )


def _taken(offered: dict[str, list[str]], names: Iterable[str]) -> dict[str, list[str]]:
    wanted = set(map(normalised, names))
    return {name: lines for name, lines in offered.items() if wanted & {name, "*"}}


def _files_of_dependencies(tools: dict[str, Any]) -> list[str]:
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
