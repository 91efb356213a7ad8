"""pixi.toml, the same tables in pyproject.toml, and pixi.lock."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from cudafit.files.staging import scratch_folder
from cudafit.index.conda import SUBDIRS, conda_file
from cudafit.index.requirements import parse_requirement
from cudafit.index.settings import Settings
from cudafit.index.urls import as_url, file_name, is_url
from cudafit.model.errors import CudafitError
from cudafit.model.project import Line
from cudafit.model.text import normalised, shortened
from cudafit.model.versions import leading_version
from cudafit.projects.conda import ask_conda
from cudafit.projects.documents import items, mapping, read_yaml, texts
from cudafit.projects.stack import Conda, Context, DeclaredStack, InstallStep, ProjectFile


class _Dependency(Struct):
    version: str = "*"
    build: str = ""
    channel: str = ""
    extras: list[str] = []
    index: str = ""
    git: str = ""
    url: str = ""
    path: str = ""


class _Feature(Struct, rename="kebab"):
    dependencies: dict[str, str | _Dependency] = {}
    pypi_dependencies: dict[str, str | _Dependency] = {}
    pypi_options: dict[str, Any] = {}
    system_requirements: dict[str, Any] = {}
    channels: list[Any] = []
    platforms: list[Any] = []
    target: dict[str, "_Feature"] = {}


def read_pixi(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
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
        if name != chosen:
            listed = [n for f in features for n in (*f.dependencies, *f.pypi_dependencies)]
            stack.offered |= {normalised(name): listed} if name != "default" else {}
            continue
        features += [] if mapping(given).get("no-default-feature") else [source.toml(_Feature, top)]
        _take(source, features, stack, SUBDIRS.get(context.arch, context.arch))


def _take(source: ProjectFile, features: list[_Feature], stack: DeclaredStack, subdir: str) -> None:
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
        for name, given in {n: d for part in parts for n, d in part.dependencies.items()}.items():
            one = _Dependency(given) if isinstance(given, str) else given
            channel = one.channel and f"{one.channel}::"
            spec = f"{channel}{name} {one.version.replace(' ', '')} {one.build}"
            if one.git or one.path or one.url:
                stack.doubt(_line(source, name), f"{name} is built from its source")
            else:
                ask_conda(stack, spec.strip(), _line(source, name))
        for name, given in {
            n: d for part in parts for n, d in part.pypi_dependencies.items()
        }.items():
            _ask_wheel(source, name, _Dependency(given) if isinstance(given, str) else given, step)
    stack.add(step)


def _line(source: ProjectFile, name: str) -> Line:
    return source.line(name, pattern=rf"""^["']?{re.escape(name)}["']? *=""")


def _ask_wheel(source: ProjectFile, name: str, given: _Dependency, step: InstallStep) -> None:
    if given.path in (".", "./"):
        return  # the project itself, whose own tables are read as well
    extras = f"[{','.join(given.extras)}]" if given.extras else ""
    version = "" if given.version == "*" else given.version
    requirement = parse_requirement(f"{name}{extras}{version}", source.path.parent)
    url = given.url or (given.path and as_url(given.path, source.path.parent))
    requirement.url = f"git+{given.git}" if given.git else url or None
    if given.index:
        index = Settings(own_indexes=((requirement.name, given.index),))
        step.wanted.settings = step.wanted.settings.overlaid(index)
    step.wanted.ask(requirement, _line(source, name))


def read_pixi_lock(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    environments, subdir = _environments(source), SUBDIRS.get(context.arch, context.arch)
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
            is_offered = packages and name != "default"
            stack.offered |= {normalised(name): [p.name for p in packages]} if is_offered else {}
            continue
        for package in packages:
            place = str(package.location)
            line = source.line("", pattern=re.escape(file_name(place) or place))
            if hasattr(package, "repo_data_record"):
                locked.append(conda_file(package.repo_data_record()))
                stack.lines.setdefault(normalised(package.name), line)
            elif place.strip("./"):
                requirement = parse_requirement(package.name, Path())
                is_remote = is_url(place) or "://" in place
                url = (
                    place.removeprefix("direct+")
                    if is_remote
                    else as_url(place, source.path.parent)
                )
                digest = package.hashes and package.hashes.sha256
                requirement.url = url + (
                    f"#sha256={digest.hex()}" if digest and "#" not in url else ""
                )
                step.wanted.ask(requirement, line)
    if not locked:
        stack.doubt(Line(source.shown), f"it locks no packages for {subdir} in that environment")
    stack.conda.locked = locked
    stack.add(step)


def _environments(source: ProjectFile) -> dict[str, Any]:
    from rattler import LockFile

    read_yaml(source)  # for its limits
    with scratch_folder() as folder:
        (folder / "pixi.lock").write_text(source.text, "utf-8")
        try:
            return dict(sorted(LockFile.from_path(folder / "pixi.lock").environments()))
        except Exception as error:  # rattler's errors share no base class
            why = shortened(" ".join(str(error).split()), 200)
            raise CudafitError(f"{source.shown}: not a pixi.lock ({why})") from None
