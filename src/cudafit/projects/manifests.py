"""Reads any one file that lists packages into a Stack."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cudafit.index.locks import locked_files, read_lock
from cudafit.index.requirements import RequirementsFiles
from cudafit.model.errors import CudafitError, naming
from cudafit.model.project import Line, Uncertainty
from cudafit.model.text import listing, normalised
from cudafit.model.versions import leading_version
from cudafit.projects.formats import LOCKS, Format
from cudafit.projects.stack import Context, DeclaredStack, InstallStep, ProjectFile
from cudafit.projects.stale_locks import differences

_MANIFESTS = {
    "wheel-lock": ("pyproject.toml",),
    "poetry-lock": ("pyproject.toml",),
    "pixi-lock": ("pixi.toml", "pyproject.toml"),
    "conda-lock": ("environment.yml", "environment.yaml"),
}
# A shell's prompt and the command after it, above or below pasted output.
_PROMPT = re.compile(
    r"(?m)^(\(\S+\) +)?(PS .{0,300}?>|[A-Z]:\\.{0,300}?>|\[.{0,300}?\][$#]|[$%>!]"
    r"|[\w.-]{1,64}@[\w.-]{1,64}(:(?!//)\S{0,300}[$#]| \S{1,300} [$%]))"
    r" *((\S*pip3?|python\S*|uv|cat|type) .*|\r?)$"
)


def manifest_beside(lock: Path, kind: Format) -> Path | None:
    paths = (lock.with_name(name) for name in _MANIFESTS.get(kind, ()))
    return next(filter(Path.is_file, paths), None)


def read_manifest(
    source: ProjectFile, kind: Format, stack: DeclaredStack, context: Context
) -> None:
    stack.note(source)
    if kind not in LOCKS:
        _reader(kind)(source, stack, context)
        return
    declared, before = _declared_beside(source, kind, stack, context), len(stack.steps)
    if kind == "poetry-lock":
        from cudafit.projects.poetry import read_poetry_lock

        read_poetry_lock(source, stack, context, declared)
    else:
        _reader(kind)(source, stack, context)
    own = DeclaredStack(
        "", stack.start, stack.folder, steps=stack.steps[before:], conda=stack.conda
    )
    if found := listing(dict.fromkeys(differences(source, kind, own, declared)), most=2):
        why = f"{source.shown} is older than {next(iter(declared.texts))}: {found}"
        uncertainty: Uncertainty = "nothing" if context.takes_lock_as_it_is else "everything"
        stack.doubt(Line(source.shown), f"{why}; lock the project again", uncertainty)
    # The line to change is the manifest's, not the lock's.
    stack.lines = declared.lines or stack.lines
    stack.texts |= declared.texts
    stack.offered = stack.offered or declared.offered


def pinned_python(folder: Path) -> tuple[int, ...]:
    """What pyenv and uv take from `.python-version`."""
    path = folder / ".python-version"
    text = path.read_bytes()[:200].decode("utf-8-sig", "replace") if path.is_file() else ""
    return leading_version(found[0]) if (found := re.search(r"\b3\.[0-9]+", text)) else ()


def _declared_beside(
    source: ProjectFile, kind: Format, stack: DeclaredStack, context: Context
) -> DeclaredStack:
    declared = DeclaredStack("", stack.start, stack.folder)
    is_its_own = source.url.startswith("file:") and not source.path.name.startswith("pylock.")
    if is_its_own and (path := manifest_beside(source.path, kind)):
        own: Format = (
            "pyproject"
            if path.stem == "pyproject"
            else "pixi"
            if path.stem == "pixi"
            else "environment"
        )
        read_manifest(ProjectFile.at(path, context.session), own, declared, context)
    return declared


def _reader(kind: Format) -> Callable[[ProjectFile, DeclaredStack, Context], None]:
    """Each format's parser is imported only for its own files."""
    if kind in ("requirements", "wheel-lock", "pyproject"):
        return {"requirements": _requirements, "wheel-lock": _wheel_lock}.get(kind, _pyproject)
    from cudafit.projects import conda, pixi, poetry, pyproject, setup

    readers: dict[Format, Callable[[ProjectFile, DeclaredStack, Context], None]] = {
        "script": pyproject.read_script,
        "setup": setup.read_setup,
        "pipfile": poetry.read_pipfile,
        "environment": conda.read_environment,
        "conda-lock": conda.read_conda_lock,
        "listing": conda.read_listing,
        "pixi": pixi.read_pixi,
        "pixi-lock": pixi.read_pixi_lock,
    }
    if kind not in readers:
        raise CudafitError(f"a {kind} lists no packages of its own")
    return readers[kind]


def _pyproject(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    from cudafit.projects.pyproject import read_pyproject

    if re.search(r"(?m)^\[tool\.pixi\b", source.text):
        _reader("pixi")(source, stack, context)
    read_pyproject(source, stack, context)


def _requirements(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    step = InstallStep()
    step.wanted.problems = None if stack.is_strict else []
    RequirementsFiles(context.session, step.wanted).read(source.url, _PROMPT.sub("", source.text))
    step.wanted.texts[source.shown] = source.text
    if stack.is_strict and not step.wanted.requirements:
        raise CudafitError(f"{source.shown}: it lists no requirements")
    stack.add(step)


def _wheel_lock(source: ProjectFile, stack: DeclaredStack, context: Context) -> None:
    choice = context.choice
    defaults = _default_groups(source, context) if choice.default_groups else None
    with naming(source.shown):
        lock = read_lock(source.text, choice.extras, choice.groups, defaults)
    stack.requires_python = lock.requires_python
    stack.steps.append(InstallStep(locked=partial(locked_files, lock, source.path.parent)))
    number, position = 1, 0
    for match in re.finditer(r'(?m)^name = "([\w.-]+)"', source.text):
        number, position = number + source.text.count("\n", position, match.start()), match.start()
        stack.lines.setdefault(normalised(match[1]), Line(source.shown, number))


def _default_groups(lock: ProjectFile, context: Context) -> list[str]:
    """Returns the groups that `uv sync` takes unasked, which the manifest beside a lock names."""
    path = manifest_beside(lock.path, "wheel-lock") if lock.url.startswith("file:") else None
    table = ProjectFile.at(path, context.session).toml(dict[str, Any]) if path else {}
    named = table.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
    return ["*"] if named == "all" else [normalised(str(name)) for name in named]
