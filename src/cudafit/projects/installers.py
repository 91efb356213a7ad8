"""Applies one installer's command to a stack: pip, uv, Poetry, pipenv, conda, pixi or apt."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from cudafit.index.requirements import RequirementsFiles, parse_requirement
from cudafit.index.settings import (
    BLANKED_BUILD_OPTIONS,
    Settings,
    pip_settings,
    uv_flags,
    variable_settings,
)
from cudafit.index.trust import require_filled
from cudafit.index.urls import local_path
from cudafit.model.errors import CudafitError
from cudafit.model.project import Form, Line
from cudafit.model.text import normalised
from cudafit.model.versions import leading_version
from cudafit.projects.conda import add_conda_spec
from cudafit.projects.folders import find_cuda_source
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

_SHORT_OPTIONS = {"-r": "requirement", "-c": "constraint", "-e": "editable", "-i": "index-url"}
_SHORT_OPTIONS |= {"-f": "find-links", "-t": "target", "-C": "config-settings", "-p": "python"}
_SHORT_OPTIONS |= {"-U": "upgrade", "-E": "extra", "-I": "ignore-installed"}
_CONDA_SHORT_OPTIONS = {
    "-c": "channel",
    "-n": "name",
    "-p": "prefix",
    "-f": "file",
    "-e": "environment",
}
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
_CUDA_OR_PACKAGE_FILE = re.compile(
    r"cuda|cudnn|nccl|nvinfer|tensorrt|libcu[bfrst]|libnpp|\.(deb|rpm)$"
)


class UnknownInstallError(Exception):
    """A command installs something, and what it installs cannot be told."""


@dataclass
class InstallerCall:
    """The surroundings of an installer's command: its stack, variables and files."""

    stack: DeclaredStack
    context: Context
    variables: dict[str, str]
    find: Callable[[str], ProjectFile | Path | None]
    """Returns the file or folder that was copied to a path in the image."""
    locate: Callable[[str, Form], Line]
    """Returns the Dockerfile's line that holds one of the command's words."""

    def source(self, name: str) -> ProjectFile:
        """Returns the file that was copied to a path in the image, which must exist."""
        found = self.find(name)
        if isinstance(found, Path) and found.is_file():
            return ProjectFile.at(found, self.context.session)
        if isinstance(found, ProjectFile):
            return found
        raise UnknownInstallError(f"{name} is not among the files that it copies")

    def settings(self, prefix: str = "UV_") -> Settings:
        """Returns what the image's variables tell uv or, with the prefix PIP_, pip."""
        own = {name: value for name, value in self.variables.items() if name.startswith(prefix)}
        urls = {name: self.filled(value) for name, value in own.items() if _HOLDS_URLS.search(name)}
        return variable_settings(own | urls, prefix)

    def filled(self, urls: str) -> str:
        """Returns URLs with the user's withheld variables filled in, where that is allowed."""
        return " ".join(map(self.context.session.trust.filled, urls.split()))

    def read_manifest_file(
        self, source: ProjectFile, kind: Format, choice: ExtrasAndGroups
    ) -> None:
        """Adds a manifest or a lock to the stack, under uv's settings in the image's variables."""
        before = len(self.stack.steps)
        read_manifest(source, kind, self.stack, self.context._replace(choice=choice))
        self.stack.offered = {}
        for step in self.stack.steps[before:]:
            step.wanted.settings = step.wanted.settings.overlaid(self.settings())


class _Arguments:
    """A command's positional arguments, and its options by their long names."""

    def __init__(self, words: Sequence[str], short: dict[str, str]) -> None:
        self.positional: list[str] = []
        self._options: list[tuple[str, str]] = []
        rest = iter(words)
        for word in rest:
            name, _, value = word.lstrip("-").partition("=")
            if not word.startswith("-"):
                self.positional.append(word)
                continue
            if not word.startswith("--"):
                # As in `-qUr requirements.txt`: the first letter that takes a value ends the rest.
                for place, letter in enumerate(word[1:], 2):
                    name, value = short.get(f"-{letter}", letter), word[place:]
                    if _WITH_VALUE.fullmatch(name):
                        break
                    self._options.append((name, "yes"))
            if _WITH_VALUE.fullmatch(name):
                self._options.append((name, value or next(rest, "")))
            else:
                self._options.append((name, "yes"))

    def __call__(self, *names: str) -> list[str]:
        """Returns the values of the options with these names. That of a switch is `yes`."""
        return [value for name, value in self._options if name in names]

    def fill(self, names: Sequence[str], filled: Callable[[str], str]) -> None:
        """Passes the values of the options with these names through `filled`."""
        self._options = [(n, filled(value) if n in names else value) for n, value in self._options]

    def joined(self) -> dict[str, str]:
        """Returns each option's values, joined by spaces."""
        return {name: " ".join(self(name)) for name, _ in self._options}


def follow_installer(words: list[str], call: InstallerCall) -> bool:
    """Applies a command to the stack, and returns whether it is a known installer's."""
    program = words[0].rpartition("/")[2]
    if re.fullmatch(r"python[0-9.]*", program) and "-m" in words[1:-1]:
        call.stack.python = call.stack.python or _python_in(program)
        return follow_installer(words[words.index("-m") + 1 :], call)
    for pattern, installer in _INSTALLERS.items():
        if re.fullmatch(pattern, program):
            installer(words[1:], call)
            return True
    return False


def _python_in(text: str) -> tuple[int, ...]:
    """Returns the first version of Python 3 that a text names, or an empty one."""
    return leading_version(found[0]) if (found := re.search(r"3\.[0-9]+", text)) else ()


def _require_known(words: Sequence[str]) -> None:
    """Refuses words that still hold a variable or a `$(...)`."""
    if unknown := next((word for word in words if "${" in word), None):
        require_filled(unknown)
        raise UnknownInstallError(
            f"the value of {unknown.replace('${?}', '$(...)')} is known only to a build"
        )


def _pip(words: list[str], call: InstallerCall, is_uv: bool = False) -> None:
    """Applies the arguments of `pip` or `uv pip`."""
    arguments = _Arguments(words, _SHORT_OPTIONS)
    verb, *names = arguments.positional or [""]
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
    """Adds a step that installs the requirements in `names` and the files in `lists`."""
    arguments.fill(_URL_OPTIONS, call.filled)
    options = arguments.joined()
    names = list(map(call.context.session.trust.filled_requirement, names))
    _require_known([*names, *lists, *arguments(*_URL_OPTIONS, "torch-backend")])
    step = InstallStep(dependencies="no-deps" not in options, is_uv=is_uv)
    step.upgrades = bool(arguments("upgrade", "force-reinstall", "ignore-installed", "reinstall"))
    wanted = step.wanted
    wanted.problems = []
    links = [
        str(call.find(link) or link) if "://" not in link else link
        for link in arguments("find-links")
    ]
    given = options | {"find-links": " ".join(links)} | BLANKED_BUILD_OPTIONS
    if is_uv:
        flags, prefix = uv_flags(given, call.stack.folder), "UV_"
    else:
        flags, prefix = pip_settings(given, call.stack.folder), "PIP_"
    wanted.settings = call.settings(prefix).overlaid(flags)
    reader = RequirementsFiles(call.context.session, wanted, call.variables)
    for name in lists:
        source = call.source(name)
        kind = format_of(source.path.name, source.text)
        if kind and kind in ("pyproject", "wheel-lock"):
            choice = ExtrasAndGroups(tuple(arguments("extra")), default_groups=False)
            call.read_manifest_file(source, kind, choice)
        else:
            reader.read(source.url, source.text)
    for source in map(call.source, arguments("constraint", "constraints")):
        reader.read(source.url, source.text, constrains=True)
    own = [r for r in wanted.requirements if r.url and local_path(r.url) == Path.cwd()]
    wanted.requirements = [r for r in wanted.requirements if r not in own]
    for name in [*names, *(f".[{','.join(r.extras)}]" for r in own)]:
        _add_requirement(name, step, call)
    if is_uv:
        settings = wanted.settings
        indexes = (*settings.first_indexes, *settings.extra_indexes)
        wanted.settings = replace(settings, first_indexes=indexes, extra_indexes=())
    call.stack.add(step)


def _add_requirement(text: str, step: InstallStep, call: InstallerCall) -> None:
    """Adds one argument of `pip install`: a requirement, a copied wheel or a project's folder."""
    path, _, extras = text.rstrip("]").partition("[")
    is_local = "://" not in text and re.match(r"[./~]|[^=<>@;]*(/|\.whl$)", path)
    found = call.find(path) if is_local else None
    if is_local and not isinstance(found, Path):
        raise UnknownInstallError(f"{path} is not among the files that it copies")
    if isinstance(found, Path) and found.is_dir():
        choice = ExtrasAndGroups(tuple(filter(None, map(str.strip, extras.split(",")))), (), False)
        before = len(call.stack.steps)
        _install_project(path, call, choice if step.dependencies else None)
        # The flags of the command hold for the project's dependencies too.
        for added in call.stack.steps[before:]:
            added.wanted.settings = added.wanted.settings.overlaid(step.wanted.settings)
        return
    try:
        requirement = parse_requirement(str(found or text), call.stack.folder)
    except CudafitError as error:
        raise UnknownInstallError(str(error)) from None
    if requirement.name not in _BUILD_TOOLS:
        step.wanted.ask(requirement, call.locate(text, "shell"))


def _install_project(
    path: str, call: InstallerCall, choice: ExtrasAndGroups | None, locks: Sequence[str] = ()
) -> None:
    """Adds the dependencies of the project at a path in the image, from a lock if it has one.

    With no `choice`, as under `--no-deps`, it only looks for CUDA sources.
    """
    names = [*locks, "pyproject.toml", "setup.py", "setup.cfg"]
    found = (call.find(f"{path}/{name}") for name in names)
    if not (file := next((f for f in found if isinstance(f, Path) and f.is_file()), None)):
        raise UnknownInstallError(f"no project is among the files that it copies to {path}")
    source = ProjectFile.at(file, call.context.session)
    if choice is not None:
        call.read_manifest_file(source, format_of(file.name, source.text) or "pyproject", choice)
    if kernels := find_cuda_source(file.parent):
        call.stack.doubt(call.locate(path, "fixed"), f"it compiles {kernels} and its like")


def _extras_and_groups(arguments: _Arguments) -> ExtrasAndGroups:
    """Returns the extras and groups that the flags of uv, Poetry or pixi choose."""

    def listed(*names: str) -> Iterator[str]:
        return (name for value in arguments(*names) for name in re.split("[ ,]+", value))

    extras = tuple(listed("extra", "extras", "environment"))
    if arguments("all-extras"):
        extras += ("*",)
    groups = tuple(listed("group", "with", "only-group"))
    if arguments("all-groups"):
        groups += ("*",)
    drops_defaults = arguments("no-dev", "no-default-groups", "only", "without", "only-group")
    return ExtrasAndGroups(extras, groups, not drops_defaults)


def _uv(words: list[str], call: InstallerCall) -> None:
    """Applies the arguments of `uv`."""
    arguments = _Arguments(words, _SHORT_OPTIONS)
    verb = next(iter(arguments.positional), "")
    stack = call.stack
    versions = arguments.positional[1:] if verb == "python" else []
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
        _install_project(folder, call, _extras_and_groups(arguments), ["uv.lock"])
    elif verb == "run":
        raise UnknownInstallError("`uv run` installs the project, and runs a program")
    if verb in ("sync", "venv") and stack.container:
        stack.container.is_isolated |= not arguments("system-site-packages")


def _project_tool(*locks: str) -> Callable[[list[str], InstallerCall], None]:
    """Returns the handler for a tool whose `install` reads the first of these files that exists."""

    def run(words: list[str], call: InstallerCall) -> None:
        arguments = _Arguments(words, _SHORT_OPTIONS | {"-e": "environment"})
        if arguments.positional[:1] in (["install"], ["sync"]):
            call.context = call.context._replace(takes_lock_as_it_is=bool(arguments("frozen")))
            _install_project(".", call, _extras_and_groups(arguments), locks)
        elif arguments.positional[:1] in (["add"], ["run"]):
            raise UnknownInstallError("it may change what is installed")

    return run


def _conda(words: list[str], call: InstallerCall) -> None:
    """Applies the arguments of conda, mamba or micromamba."""
    arguments, stack = _Arguments(words, _CONDA_SHORT_OPTIONS), call.stack
    verb, *specs = [word for word in arguments.positional if word != "env"] or [""]
    if verb == "run":
        start = words.index(specs[0]) if specs else len(words)
        if words[start:] and not follow_installer(words[start:], call):
            raise UnknownInstallError("it runs a program")
    elif verb == "config" and specs[:1] == ["channels"]:
        stack.conda = stack.conda or Conda()
        stack.conda.channels[:0] = specs[1:]
    elif verb in ("install", "create") or (verb == "update" and arguments("file")):
        _require_known([*specs, *arguments("file", "channel")])
        for source in map(call.source, arguments("file")):
            kind = format_of(source.path.name, source.text)
            if kind and kind in ("environment", "conda-lock", "listing"):
                call.read_manifest_file(source, kind, ExtrasAndGroups())
            else:
                stack.note(source)
                specs += re.findall(r"(?m)^[\w][^#\r\n]*", source.text)
        for spec in specs:
            add_conda_spec(stack, spec, call.locate(spec, "fixed"))
        if stack.conda:
            stack.conda.channels[:0] = arguments("channel")


def _system_packages(words: list[str], call: InstallerCall) -> None:
    """Notes what apt or its like installs, and that any CUDA packages among it are not read."""
    names = [word for word in words if not word.startswith("-")]
    stack = call.stack
    if stack.container and {"install", "add"}.intersection(names):
        stack.container.system_packages += names
        pythons = (name for name in names if re.fullmatch(r"python3\.[0-9]+(-\w+)?", name))
        stack.python = stack.python or _python_in(next(pythons, ""))
        for name in names:
            if _CUDA_OR_PACKAGE_FILE.search(name) and "keyring" not in name:
                why = f"{name} comes from the distribution, whose packages are not read"
                stack.doubt(call.locate(name, "fixed"), why, "libraries")


_INSTALLERS: dict[str, Callable[[list[str], InstallerCall], None]] = {
    r"pip[0-9.]*": _pip,
    "uv": _uv,
    "poetry": _project_tool("poetry.lock"),
    "pixi": _project_tool("pixi.lock", "pixi.toml"),
    "pipenv": _project_tool("Pipfile"),
    "conda|mamba|micromamba": _conda,
    "apt|apt-get|dnf|microdnf|yum|apk|zypper": _system_packages,
}
