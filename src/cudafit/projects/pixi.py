"""Readers for pixi.toml, the same tables in pyproject.toml, and pixi.lock."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from cudafit.files.staging import scratch_folder
from cudafit.index.conda import SUBDIRS, conda_file
from cudafit.index.requirements import parse_requirement
from cudafit.index.settings import Settings
from cudafit.index.urls import as_url, file_name
from cudafit.model.errors import CudafitError
from cudafit.model.project import Line
from cudafit.model.text import normalised, shortened
from cudafit.model.versions import leading_version
from cudafit.projects.conda import add_conda_spec
from cudafit.projects.documents import items, mapping, read_yaml, texts
from cudafit.projects.stack import Conda, Context, DeclaredStack, InstallStep, ProjectFile


class _PixiDependency(Struct):
    version: str = "*"
    build: str = ""
    channel: str = ""
    extras: list[str] = []
    index: str = ""
    git: str = ""
    url: str = ""
    path: str = ""


class _Feature(Struct, rename="kebab"):
    dependencies: dict[str, str | _PixiDependency] = {}
    pypi_dependencies: dict[str, str | _PixiDependency] = {}
    pypi_options: dict[str, Any] = {}
    system_requirements: dict[str, Any] = {}
    channels: list[Any] = []
    platforms: list[Any] = []
    target: dict[str, "_Feature"] = {}


def read_pixi(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    """Adds the chosen environment of a pixi manifest to the stack, and notes the others."""
    table = source.toml(dict[str, Any])
    table = mapping(table, "tool", "pixi") or table
    top = {**mapping(table, "project"), **mapping(table, "workspace"), **table}
    named = source.toml(dict[str, _Feature], mapping(table, "feature"))
    environments = {"default": [], **mapping(table, "environments")}
    chosen = next(
        (name for name in environments if normalised(name) in context.choice.extras), "default"
    )
    for name, given in environments.items():
        names = texts(mapping(given).get("features", given))
        features = [named[feature] for feature in names if feature in named]
        if name == chosen:
            if not mapping(given).get("no-default-feature"):
                features.append(source.toml(_Feature, top))
            _add_features(source, features, stack, SUBDIRS.get(context.arch, context.arch))
        elif name != "default":
            listed = [n for f in features for n in (*f.dependencies, *f.pypi_dependencies)]
            stack.offered[normalised(name)] = listed


def _add_features(
    source: ProjectFile, features: list[_Feature], stack: DeclaredStack, subdir: str
) -> None:
    """Adds the channels, system requirements and dependencies of pixi's features to the stack."""
    step, stack.conda = InstallStep(is_uv=True), Conda(cuda=())
    conda = stack.conda
    for feature in features:
        conda.channels += [str(mapping(c).get("channel", c)) for c in feature.channels]
        for system in (feature.system_requirements, *map(mapping, feature.platforms)):
            conda.cuda = max(conda.cuda or (), leading_version(str(system.get("cuda", ""))))
        options = feature.pypi_options
        indexes = Settings(
            index=next(iter(texts(options.get("index-url"))), None),
            first_indexes=tuple(texts(options.get("extra-index-urls"))),
        )
        step.wanted.settings = step.wanted.settings.overlaid(indexes)
        parts = [
            feature,
            *(feature.target[k] for k in ("unix", "linux", subdir) if k in feature.target),
        ]
        for name, one in _merged(part.dependencies for part in parts).items():
            channel = f"{one.channel}::" if one.channel else ""
            spec = f"{channel}{name} {one.version.replace(' ', '')} {one.build}"
            if one.git or one.path or one.url:
                stack.doubt(_line_of_key(source, name), f"{name} is built from its source")
            else:
                add_conda_spec(stack, spec.strip(), _line_of_key(source, name))
        for name, one in _merged(part.pypi_dependencies for part in parts).items():
            _add_wheel(source, name, one, step)
    stack.add(step)


def _merged(tables: Iterable[dict[str, str | _PixiDependency]]) -> dict[str, _PixiDependency]:
    """Returns the dependencies of several tables, of which a later one wins."""
    return {
        name: _PixiDependency(given) if isinstance(given, str) else given
        for table in tables
        for name, given in table.items()
    }


def _line_of_key(source: ProjectFile, name: str) -> Line:
    return source.line(name, pattern=rf"""^["']?{re.escape(name)}["']? *=""")


def _add_wheel(source: ProjectFile, name: str, given: _PixiDependency, step: InstallStep) -> None:
    """Adds an entry of `pypi-dependencies` to the step."""
    if given.path in (".", "./"):
        return  # the project itself, whose own tables are read as well
    extras = f"[{','.join(given.extras)}]" if given.extras else ""
    version = "" if given.version == "*" else given.version
    requirement = parse_requirement(f"{name}{extras}{version}", source.path.parent)
    if given.git:
        requirement.url = f"git+{given.git}"
    elif given.url:
        requirement.url = given.url
    elif given.path:
        requirement.url = as_url(given.path, source.path.parent)
    else:
        requirement.url = None
    if given.index:
        index = Settings(own_indexes=((requirement.name, given.index),))
        step.wanted.settings = step.wanted.settings.overlaid(index)
    step.wanted.ask(requirement, _line_of_key(source, name))


def read_pixi_lock(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    """Adds the chosen environment of a pixi.lock to the stack, and notes the others."""
    environments, subdir = _locked_environments(source), SUBDIRS.get(context.arch, context.arch)
    names = {normalised(name): name for name in environments}
    chosen = next((names[n] for n in (*context.choice.extras, "default") if n in names), "")
    stack.conda, step = Conda(locked=[]), InstallStep(dependencies=False)
    locked = []
    for name, environment in environments.items():
        platforms = [p for p in environment.platforms() if str(p.subdir) == subdir]
        # Of several for one system, the one that asks most of the machine is the GPU's.
        platform = max(platforms, key=lambda p: "cuda" in str(p.virtual_packages), default=None)
        packages = items(environment.packages(platform)) if platform else []
        if name != chosen:
            if packages and name != "default":
                stack.offered[normalised(name)] = [package.name for package in packages]
            continue
        for package in packages:
            place = str(package.location)
            line = source.line("", pattern=re.escape(file_name(place) or place))
            if hasattr(package, "repo_data_record"):
                locked.append(conda_file(package.repo_data_record()))
                stack.lines.setdefault(normalised(package.name), line)
            elif place.strip("./"):
                requirement = parse_requirement(package.name, Path())
                requirement.url = _wheel_url(package, source.path.parent)
                step.wanted.ask(requirement, line)
    if not locked:
        stack.doubt(Line(source.shown), f"it locks no packages for {subdir} in that environment")
    stack.conda.locked = locked
    stack.add(step)


def _wheel_url(package: Any, folder: Path) -> str:
    """Returns the URL of a Python package in a pixi.lock, with its hash as the fragment."""
    place = str(package.location)
    url = place.removeprefix("direct+") if "://" in place else as_url(place, folder)
    if package.hashes and package.hashes.sha256 and "#" not in url:
        url += f"#sha256={package.hashes.sha256.hex()}"
    return url


def _locked_environments(source: ProjectFile) -> dict[str, Any]:
    """Returns rattler's record of each environment in a pixi.lock, by name."""
    from rattler import LockFile

    read_yaml(source)  # for its limits
    with scratch_folder() as folder:
        (folder / "pixi.lock").write_text(source.text, "utf-8")
        try:
            return dict(sorted(LockFile.from_path(folder / "pixi.lock").environments()))
        except Exception as error:  # rattler's errors share no base class
            why = shortened(" ".join(str(error).split()), 200)
            raise CudafitError(f"{source.shown}: not a pixi.lock ({why})") from None
