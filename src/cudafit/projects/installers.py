"""What one command of a RUN line does to a Stack: pip, uv, Poetry, conda, pixi and apt."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cudafit.index.requirements import RequirementsFiles, parse_requirement
from cudafit.index.settings import OF_THE_BUILD, Settings, pip_settings, uv_flags, variable_settings
from cudafit.index.trust import require_filled
from cudafit.index.urls import local_path
from cudafit.model.errors import CudafitError
from cudafit.model.project import Form, Line
from cudafit.model.text import normalised
from cudafit.model.versions import leading_version
from cudafit.projects.conda import ask_conda
from cudafit.projects.folders import cuda_source
from cudafit.projects.formats import Format, format_of
from cudafit.projects.manifests import pinned_python, read_manifest
from cudafit.projects.stack import (
    Conda,
    Context,
    DeclaredStack,
    ExtrasAndGroups,
    InstallStep,
    ProjectFile,
)

_SHORT = {"-r": "requirement", "-c": "constraint", "-e": "editable", "-i": "index-url"}
_SHORT |= {"-f": "find-links", "-t": "target", "-C": "config-settings", "-p": "python"}
_SHORT |= {"-U": "upgrade", "-E": "extra", "-I": "ignore-installed"}
_CONDA_SHORT = {"-c": "channel", "-n": "name", "-p": "prefix", "-f": "file", "-e": "environment"}
_WITH_VALUE = re.compile(
    r"requirements?|constraints?|overrides?|editable|(extra-)?index(-url)?|default-index|find-links"
    r"|target|prefix|root|src|python(-version|-platform)?|config-settings?|(no|only)-binary|timeout"
    r"|default-timeout|retries|proxy|cert|trusted-host|cache-dir|progress-bar|use-(feature|deprecated)"
    r"|upgrade-strategy|root-user-action|index-strategy|torch-backend|link-mode|extras?|group|with"
    r"|without|only(-group)?|no-group|package|project|directory|prerelease|resolution|exclude-newer"
    r"|no-install-package|no-build-isolation-package|channel|name|file|environment|solver|wheel-dir"
    r"|(global|install)-option|resume-retries|manifest-path|root-prefix|log|platform|(re|upgrade-)(install-)?package"
)
_URL_OPTIONS = ("index-url", "extra-index-url", "find-links", "index", "default-index")
_HOLDS_URLS = re.compile("_(INDEX|INDEX_URL|FIND_LINKS)$")
_BUILD_TOOLS = ("pip", "setuptools", "wheel", "uv", "poetry", "pipenv", "pdm", "hatch", "pipx")


class UnreadError(Exception):
    """A command that installs something, and what it installs cannot be told."""


@dataclass
class InstallerCall:
    """A command, and the place where it runs."""

    stack: DeclaredStack
    context: Context
    variables: dict[str, str]
    find: Callable[[str], ProjectFile | Path | None]
    """From a path in the image to the file or folder that was copied there."""
    locate: Callable[[str, Form], Line]

    def source(self, name: str) -> ProjectFile:
        found = self.find(name)
        if isinstance(found, Path) and found.is_file():
            return ProjectFile.at(found, self.context.session)
        if isinstance(found, ProjectFile):
            return found
        raise UnreadError(f"{name} is not among the files that it copies")

    def settings(self, prefix: str = "UV_") -> Settings:
        """Returns what the image's variables tell uv or, with the prefix PIP_, pip."""
        own = {name: value for name, value in self.variables.items() if name.startswith(prefix)}
        urls = {name: self.filled(value) for name, value in own.items() if _HOLDS_URLS.search(name)}
        return variable_settings(own | urls, prefix)

    def filled(self, urls: str) -> str:
        return " ".join(map(self.context.session.trust.filled, urls.split()))

    def take(self, source: ProjectFile, kind: Format, choice: ExtrasAndGroups) -> None:
        before = len(self.stack.steps)
        read_manifest(source, kind, self.stack, self.context._replace(choice=choice))
        self.stack.offered = {}
        for step in self.stack.steps[before:]:
            step.wanted.settings = step.wanted.settings.overlaid(self.settings())


class _Arguments:
    def __init__(self, words: Sequence[str], short: dict[str, str]) -> None:
        self.plain: list[str] = []
        self._options: list[tuple[str, str]] = []
        rest = iter(words)
        for word in rest:
            name, _, value = word.lstrip("-").partition("=")
            if not word.startswith("-"):
                self.plain.append(word)
                continue
            if not word.startswith("--"):
                # As in `-qUr requirements.txt`: the first letter that takes a value ends the rest.
                for place, letter in enumerate(word[1:], 2):
                    name, value = short.get(f"-{letter}", letter), word[place:]
                    if _WITH_VALUE.fullmatch(name):
                        break
                    self._options.append((name, "yes"))
            self._options.append(
                (name, value or next(rest, "") if _WITH_VALUE.fullmatch(name) else "yes")
            )

    def __call__(self, *names: str) -> list[str]:
        return [value for name, value in self._options if name in names]

    def fill(self, names: Sequence[str], filled: Callable[[str], str]) -> None:
        self._options = [(n, filled(value) if n in names else value) for n, value in self._options]

    def joined(self) -> dict[str, str]:
        return {name: " ".join(self(name)) for name, _ in self._options}


def install(words: list[str], call: InstallerCall) -> bool:
    """False if the command is no installer's."""
    program = words[0].rpartition("/")[2]
    if re.fullmatch(r"python[0-9.]*", program) and "-m" in words[1:-1]:
        call.stack.python = call.stack.python or _python_in(program)
        return install(words[words.index("-m") + 1 :], call)
    for pattern, installer in _INSTALLERS.items():
        if re.fullmatch(pattern, program):
            installer(words[1:], call)
            return True
    return False


def _python_in(text: str) -> tuple[int, ...]:
    return leading_version(found[0]) if (found := re.search(r"3\.[0-9]+", text)) else ()


def _known(words: Sequence[str]) -> None:
    if unknown := next((word for word in words if "${" in word), None):
        require_filled(unknown)
        raise UnreadError(
            f"the value of {unknown.replace('${?}', '$(...)')} is known only to a build"
        )


def _pip(words: list[str], call: InstallerCall, is_uv: bool = False) -> None:
    arguments = _Arguments(words, _SHORT)
    verb, *names = arguments.plain or [""]
    if verb == "uninstall":
        call.stack.add(InstallStep(removes=tuple(map(normalised, names))))
    elif verb == "config" and len(names) == 3 and names[0] == "set":
        call.variables[f"PIP_{names[1].partition('.')[2].upper().replace('-', '_')}"] = names[2]
    elif verb in ("install", "sync"):
        lists, packages = arguments("requirement", "requirements"), arguments("editable")
        if verb == "sync":
            lists += names
        else:
            packages += names
        _pip_install(arguments, packages, lists, call, is_uv)


def _pip_install(
    arguments: _Arguments, names: list[str], lists: list[str], call: InstallerCall, is_uv: bool
) -> None:
    arguments.fill(_URL_OPTIONS, call.filled)
    options = arguments.joined()
    names = list(map(call.context.session.trust.filled_requirement, names))
    _known([*names, *lists, *arguments(*_URL_OPTIONS, "torch-backend")])
    step = InstallStep(dependencies="no-deps" not in options, is_uv=is_uv)
    step.upgrades = bool(arguments("upgrade", "force-reinstall", "ignore-installed", "reinstall"))
    wanted = step.wanted
    wanted.problems = []
    links = [
        str(call.find(link) or link) if "://" not in link else link
        for link in arguments("find-links")
    ]
    given = options | {"find-links": " ".join(links)} | OF_THE_BUILD
    flags = (uv_flags if is_uv else pip_settings)(given, call.stack.folder)
    wanted.settings = call.settings("UV_" if is_uv else "PIP_").overlaid(flags)
    reader = RequirementsFiles(call.context.session, wanted, call.variables)
    for name in lists:
        source = call.source(name)
        if (kind := format_of(source.path.name, source.text)) in ("pyproject", "wheel-lock"):
            call.take(
                source, kind or "pyproject", ExtrasAndGroups(tuple(arguments("extra")), (), False)
            )
        else:
            reader.read(source.url, source.text)
    for source in map(call.source, arguments("constraint", "constraints")):
        reader.read(source.url, source.text, constrains=True)
    own = [r for r in wanted.requirements if r.url and local_path(r.url) == Path.cwd()]
    wanted.requirements = [r for r in wanted.requirements if r not in own]
    for name in [*names, *(f".[{','.join(r.extras)}]" for r in own)]:
        _ask(name, step, call)
    if is_uv:
        settings = wanted.settings
        indexes = (*settings.first_indexes, *settings.extra_indexes)
        wanted.settings = replace(settings, first_indexes=indexes, extra_indexes=())
    call.stack.add(step)


def _ask(text: str, step: InstallStep, call: InstallerCall) -> None:
    path, _, extras = text.rstrip("]").partition("[")
    is_local = "://" not in text and re.match(r"[./~]|[^=<>@;]*(/|\.whl$)", path)
    found = call.find(path) if is_local else None
    if is_local and not isinstance(found, Path):
        raise UnreadError(f"{path} is not among the files that it copies")
    if isinstance(found, Path) and found.is_dir():
        choice = ExtrasAndGroups(tuple(filter(None, map(str.strip, extras.split(",")))), (), False)
        before = len(call.stack.steps)
        _own_project(path, call, choice if step.dependencies else None)
        # The flags of the command hold for the project's dependencies too.
        for added in call.stack.steps[before:]:
            added.wanted.settings = added.wanted.settings.overlaid(step.wanted.settings)
        return
    try:
        requirement = parse_requirement(str(found or text), call.stack.folder)
    except CudafitError as error:
        raise UnreadError(str(error)) from None
    if requirement.name not in _BUILD_TOOLS:
        step.wanted.ask(requirement, call.locate(text, "shell"))


def _own_project(
    path: str, call: InstallerCall, choice: ExtrasAndGroups | None, locks: Sequence[str] = ()
) -> None:
    names = [*locks, "pyproject.toml", "setup.py", "setup.cfg"]
    found = (call.find(f"{path}/{name}") for name in names)
    if not (file := next((f for f in found if isinstance(f, Path) and f.is_file()), None)):
        raise UnreadError(f"no project is among the files that it copies to {path}")
    source = ProjectFile.at(file, call.context.session)
    if choice is not None:
        call.take(source, format_of(file.name, source.text) or "pyproject", choice)
    if kernels := cuda_source(file.parent):
        call.stack.doubt(call.locate(path, "fixed"), f"it compiles {kernels} and its like")


def _choice(arguments: _Arguments) -> ExtrasAndGroups:
    def listed(*names: str) -> Iterator[str]:
        return (name for value in arguments(*names) for name in re.split("[ ,]+", value))

    extras = (*listed("extra", "extras", "environment"), *["*"] * len(arguments("all-extras")))
    groups = (*listed("group", "with", "only-group"), *["*"] * len(arguments("all-groups")))
    fewer = arguments("no-dev", "no-default-groups", "only", "without", "only-group")
    return ExtrasAndGroups(extras, groups, not fewer)


def _uv(words: list[str], call: InstallerCall) -> None:
    arguments = _Arguments(words, _SHORT)
    verb = next(iter(arguments.plain), "")
    stack = call.stack
    versions = arguments.plain[1:] if verb == "python" else []
    asked = [*arguments("python"), *versions, call.variables.get("UV_PYTHON", "")]
    stack.python = _python_in(" ".join(asked)) or stack.python
    if verb in ("pip", "add"):
        rest = words[words.index(verb) + 1 :]
        _pip(rest if verb == "pip" else ["install", *rest], call, is_uv=True)
    elif verb == "sync":
        folder = next(iter(arguments("project", "directory")), ".")
        call.context = call.context._replace(takes_lock_as_it_is=bool(arguments("frozen")))
        if isinstance(pin := call.find(f"{folder}/.python-version"), Path):
            stack.python = stack.python or pinned_python(pin.parent)
        _own_project(folder, call, _choice(arguments), ["uv.lock"])
    elif verb == "run":
        raise UnreadError("`uv run` installs the project, and runs a program")
    if verb in ("sync", "venv") and stack.container:
        stack.container.is_isolated |= not arguments("system-site-packages")


def _project_tool(*locks: str) -> Callable[[list[str], InstallerCall], None]:
    def run(words: list[str], call: InstallerCall) -> None:
        arguments = _Arguments(words, _SHORT | {"-e": "environment"})
        if arguments.plain[:1] in (["install"], ["sync"]):
            call.context = call.context._replace(takes_lock_as_it_is=bool(arguments("frozen")))
            _own_project(".", call, _choice(arguments), locks)
        elif arguments.plain[:1] in (["add"], ["run"]):
            raise UnreadError("it may change what is installed")

    return run


def _conda(words: list[str], call: InstallerCall) -> None:
    arguments, stack = _Arguments(words, _CONDA_SHORT), call.stack
    verb, *specs = [word for word in arguments.plain if word != "env"] or [""]
    if verb == "run":
        start = words.index(specs[0]) if specs else len(words)
        if words[start:] and not install(words[start:], call):
            raise UnreadError("it runs a program")
    elif verb == "config" and specs[:1] == ["channels"]:
        stack.conda = stack.conda or Conda()
        stack.conda.channels[:0] = specs[1:]
    elif verb in ("install", "create") or (verb == "update" and arguments("file")):
        _known([*specs, *arguments("file", "channel")])
        for source in map(call.source, arguments("file")):
            if (kind := format_of(source.path.name, source.text)) in (
                "environment",
                "conda-lock",
                "listing",
            ):
                call.take(source, kind or "environment", ExtrasAndGroups())
            else:
                stack.note(source)
                specs += re.findall(r"(?m)^[\w][^#\r\n]*", source.text)
        for spec in specs:
            ask_conda(stack, spec, call.locate(spec, "fixed"))
        if stack.conda:
            stack.conda.channels[:0] = arguments("channel")


def _system(words: list[str], call: InstallerCall) -> None:
    names = [word for word in words if not word.startswith("-")]
    stack = call.stack
    if stack.container and {"install", "add"}.intersection(names):
        stack.container.system_packages += names
        pythons = (name for name in names if re.fullmatch(r"python3\.[0-9]+(-\w+)?", name))
        stack.python = stack.python or _python_in(next(pythons, ""))
        for name in names:
            if (
                re.search(
                    r"cuda|cudnn|nccl|nvinfer|tensorrt|libcu[bfrst]|libnpp|\.(deb|rpm)$", name
                )
                and "keyring" not in name
            ):
                why = f"{name} comes from the distribution, whose packages are not read"
                stack.doubt(call.locate(name, "fixed"), why, "libraries")


_INSTALLERS: dict[str, Callable[[list[str], InstallerCall], None]] = {
    r"pip[0-9.]*": _pip,
    "uv": _uv,
    "poetry": _project_tool("poetry.lock"),
    "pixi": _project_tool("pixi.lock", "pixi.toml"),
    "pipenv": _project_tool("Pipfile"),
    "conda|mamba|micromamba": _conda,
    "apt|apt-get|dnf|microdnf|yum|apk|zypper": _system,
}
