"""Turns an install into the lines of a project's files, as they should read."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from cudafit.facts.frameworks import families, is_frameworks_helper
from cudafit.facts.project import is_same_software
from cudafit.model.artifact import Artifact
from cudafit.model.faults import Fault
from cudafit.model.project import Line, Project
from cudafit.model.remedies import Install, Remedy, Remove, Rewrite
from cudafit.model.text import requirement_name

_BUILD_INDEX = re.compile(r"""[a-z]+://[^\s"']+/(?:cu[0-9]{2,3}|cpu|rocm[0-9.]+)(?=[/\s"']|$)""")
_LOCKS = (".lock", "lock.yml", "lock.yaml")


def as_edits(remedies: Iterable[Remedy], fault: Fault, artifact: Artifact) -> Iterator[Remedy]:
    """Yields the remedies, with each install turned into edits of the project's files.

    A remedy that no line can express stays as it is. One that cannot be installed is dropped.
    """
    project, origin = artifact.project, fault.origin
    for remedy in remedies:
        actions = [action for action in remedy.actions if not isinstance(action, Remove)]
        install = actions[0] if len(actions) == 1 else None
        if not (
            project and origin and isinstance(install, Install) and _is_expressible(install, origin)
        ):
            yield remedy
        elif (editor := _Editor(project, artifact, origin)).apply(install, fault.package or ""):
            locks = [name for name in project.texts if name.endswith(_LOCKS)]
            again = f", and make {locks[0]} anew" if locks else ""
            yield Remedy(remedy.summary + again, tuple(editor.rewrites()), "project")


def _is_expressible(install: Install, origin: Line) -> bool:
    """Whether an install can be written in a line of this one's form."""
    is_plain = install.way == "plain" and install.specs and not install.aside
    manager = "conda" if origin.form == "conda" else "pip"
    return bool(is_plain) and install.manager == manager and origin.form != "fixed"


class _Editor:
    """Collects the lines of a project that one install changes."""

    def __init__(self, project: Project, artifact: Artifact, origin: Line) -> None:
        self._project, self._artifact, self._origin = project, artifact, origin
        self._changed: dict[tuple[str, int], str] = {}
        self._indexes = [
            (name, number)
            for name, text in project.texts.items()
            if not name.endswith(_LOCKS)
            for number, line in enumerate(text.split("\n"), 1)
            if _BUILD_INDEX.search(line.partition(" #")[0]) and not line.lstrip().startswith("#")
        ]

    def rewrites(self) -> Iterator[Rewrite]:
        return (Rewrite(*place, text) for place, text in sorted(self._changed.items()))

    def apply(self, install: Install, culprit: str) -> bool:
        """Edits the lines for an install. Returns False if the project would have no solution."""
        if install.manager == "conda":
            for spec in install.specs:
                self._put(requirement_name(spec), spec)
            return True
        first, *others = map(Requirement, install.specs)
        is_framework = any(first.name in family.names for family in families().values())
        # setup.py has no place for an index, and a project that names PyTorch's stays on it.
        if install.index and self._origin.file.endswith(("setup.py", "setup.cfg")):
            return False
        if is_framework and self._indexes and not install.index:
            return False
        if install.index and re.fullmatch(r"==[0-9.]+", str(first.specifier)):
            first = Requirement(f"{first}+{install.index.rstrip('/').rpartition('/')[2]}")
        companions = {n for f in families().values() if first.name in f.names for n in f.companions}
        freed = self._freed_by(first, culprit, companions)
        replaced = culprit if is_same_software(first.name, culprit) else first.name
        # Another package would still bring the old one, and the two would overwrite each other.
        if freed is None or (replaced != first.name and self._is_required(replaced)):
            return False
        for name in freed:
            self._put(name, "")
        self._put(first.name if first.name in self._project.lines else replaced, str(first))
        # A companion that only another package requires follows by itself.
        others = [o for o in others if o.name in self._project.lines or o.name not in companions]
        for other in others:
            self._put(other.name, str(other))
        if install.index:
            self._use_index(
                install.index, [first.name, *(o.name for o in others if o.name in companions)]
            )
        return True

    def _is_required(self, name: str) -> bool:
        """Whether a package would still be installed without a line of its own."""
        needs = (r for package in self._artifact.packages for r in _parsed(package.requirements))
        is_asked = name in self._project.lines
        return not is_asked or any(
            canonicalize_name(r.name) == name and not r.marker for r in needs
        )

    def _freed_by(self, new: Requirement, culprit: str, companions: set[str]) -> list[str] | None:
        """Returns the packages whose lines must go. None if another package forbids `new`."""
        version = next((s.version for s in new.specifier if s.operator == "=="), "")
        if not version:
            return []
        for package in self._artifact.packages:
            for need in _parsed(package.requirements):
                is_about_it = canonicalize_name(need.name) == new.name and not need.marker
                if is_about_it and version not in need.specifier and package.name not in companions:
                    return None
        old = self._artifact.package_named(culprit)
        # A frozen list pins the libraries of the old build, and the new one brings its own.
        helpers = filter(is_frameworks_helper, old.requires if old and old.framework else ())
        return [name for name in helpers if name in self._project.lines]

    def _text(self, file: str, number: int) -> str:
        """Returns a line as it reads after the edits so far."""
        own = self._project.texts[file].split("\n")[number - 1].rstrip("\r")
        return self._changed.get((file, number), own)

    def _put(self, name: str, spec: str) -> None:
        """Writes a spec in place of the package's own line, or else beside the one that brought it.

        An empty spec removes the package.
        """
        own = self._project.lines.get(name)
        line = own if own and own.form != "fixed" else self._origin
        text = before = self._text(line.file, line.number)
        start = re.search(rf"(?<![\w-]){re.escape(line.token)}", text)
        if line.form == "poetry":
            entry = _poetry_entry(spec, text if line is own else "")
            text = entry if line is own else f"{text}\n{entry}"
        elif start is None:
            indent = text.partition("-")[0] if line.form == "conda" else ""
            text = indent + spec if spec else ""
        elif line.form == "shell":
            word = re.compile(rf"""(["']?){re.escape(line.token)}\1""")
            new = shlex.quote(spec) if spec else ""
            text = word.sub(lambda old: new if line is own else f"{old[0]} {new}", text, count=1)
        elif line is own:
            marker = "".join(line.token.partition(";")[1:])
            text = text[: start.start()] + spec + marker + text[start.end() :]
            if not spec:
                text = re.sub(r"""(["'])\1,? ?""", "", text) if line.form == "pep508" else ""
        elif line.form == "pep508":
            quote = text[start.start() - 1]
            text = f"{text[: start.start()]}{spec}{quote}, {quote}{text[start.start() :]}"
        else:
            text = f"{text[: start.start()]}{spec}\n{text}"
        if text != before:
            self._changed[line.file, line.number] = text

    def _use_index(self, index: str, names: list[str]) -> None:
        """Makes the project take these packages from this index of builds."""
        for place in self._indexes:
            self._changed[place] = _BUILD_INDEX.sub(lambda _: index, self._text(*place))
        if self._indexes:
            return
        line = self._project.lines.get(names[0], self._origin)
        place, label = (line.file, line.number), f"pytorch-{index.rstrip('/').rpartition('/')[2]}"
        text = self._text(*place)
        if line.form == "shell":
            spec = re.compile(rf"""'?{names[0]}==[^\s']+'?""")
            self._changed[place] = spec.sub(
                lambda m: f"{m[0]} --extra-index-url {index}", text, count=1
            )
        elif line.form == "requirements":
            indent = re.findall(r"^\s*(?:- +)?", text)[0]
            self._changed[place] = f"{indent}--extra-index-url {index}\n{text}"
        elif line.form == "poetry":
            for name in names:
                at = self._project.lines.get(name, self._origin)
                entry = rf'(?m)^{name} = (?:\{{ version = (.*) \}}|(".*"))$'
                table = rf'{name} = {{ version = \1\2, source = "{label}" }}'
                new = re.sub(entry, table, self._text(at.file, at.number))
                self._changed[at.file, at.number] = new
            self._append(
                line.file,
                [
                    "[[tool.poetry.source]]",
                    f'name = "{label}"',
                    f'url = "{index}"',
                    'priority = "explicit"',
                ],
            )
        else:
            block = [
                "[[tool.uv.index]]",
                f'name = "{label}"',
                f'url = "{index}"',
                "explicit = true",
            ]
            for name in names:
                block += [f"[tool.uv.sources.{name}]", f'index = "{label}"']
            self._append(line.file, block)

    def _append(self, file: str, block: list[str]) -> None:
        """Adds TOML lines at the end of a file, or of a script's inline metadata."""
        lines = self._project.texts[file].rstrip().split("\n")
        if file.endswith(".py"):
            number = next((n for n, line in enumerate(lines, 1) if line.strip() == "# ///"), 0)
            if number:
                self._changed[file, number] = "\n".join(f"# {row}" for row in (*block, "///"))
        else:
            self._changed[file, len(lines)] = "\n".join([self._text(file, len(lines)), "", *block])


def _poetry_entry(spec: str, old: str) -> str:
    """Returns Poetry's line for a requirement.

    What else `old` says, such as `optional`, is kept.
    """
    if not spec:
        return ""
    new = Requirement(spec)
    kept = re.findall(
        r"""\b(?:optional|markers|python|platform|source) *= *(?:"[^"]*"|'[^']*'|\w+)""",
        old.partition("=")[2],
    )
    extras = [f"extras = {json.dumps(sorted(new.extras))}"] if new.extras else []
    version = f'"{new.specifier or "*"}"'
    if not (extras or kept):
        return f"{new.name} = {version}"
    table = ", ".join([f"version = {version}", *extras, *kept])
    return f"{new.name} = {{ {table} }}"


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    """Yields the lines that are valid requirements."""
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue
