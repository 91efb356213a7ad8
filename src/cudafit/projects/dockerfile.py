"""What a Dockerfile would build, followed stage by stage. No line of it is run."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from cudafit.index.trust import UntrustedError, as_written
from cudafit.index.urls import BadUrlError
from cudafit.model.errors import CudafitError
from cudafit.model.logins import without_secrets
from cudafit.model.project import Form, Gap, Line, Uncertainty
from cudafit.model.text import shortened
from cudafit.projects.folders import holds_binaries, is_binary
from cudafit.projects.installers import InstallerCall, UnreadError, install
from cudafit.projects.instructions import Instruction, TooLongError, expanded, instructions
from cudafit.projects.shell import ShellCommand, ShellSyntaxError, commands
from cudafit.projects.stack import Container, Context, DeclaredStack, ProjectFile, container_of

MAX_STAGES = 200
_MAX_FILLED_IN = 1 << 20
_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
_HARMLESS = re.compile(
    r"rm|rmdir|mkdir|ln|cp|mv|echo|printf|cat|ls|chmod|chown|chgrp|touch|set|true|false|test|\[\[?|:"
    r"|curl|wget|git|tar|unzip|gzip|find|xargs|grep|sed|awk|tee|head|tail|which|exit|sleep|source|\."
    r"|(user|group)(add|mod|del)|add(user|group)|(ch)?passwd|ldconfig|locale-gen|update-[\w-]+|gpg"
    r"|add-apt-repository|apt-(key|mark|cache)|dpkg-reconfigure|npm|npx|yarn|pnpm|node|unset|pwd"
    r"|sha[0-9]+sum|ssh-key\w+|virtualenv|pipx|jupyter|install|umask|hash|id|date|whoami|uname"
)
_SETS_UP_A_TOOL = re.compile(
    r"(?i)(mini|ana)conda|(mini|mamba)forge|micromamba|get-pip|astral\.sh|python-poetry|pixi\.sh"
    r"|rustup|nodesource"
)
_COMPILES = re.compile(r"make|cmake|ninja|nvcc|cargo|bazel|meson|go|g\+\+|gcc|dpkg|rpm")
_AN_ENVIRONMENT = re.compile(
    r"venv|-packages|conda|mamba|\.local|\.pixi|/envs?\b|^/usr(/local)?(/lib.*)?$|^/install|^/opt$|^$"
)
_CHANGES_A_LIST = "it changes a list of packages"
_LISTS_PACKAGES = re.compile(r"requirements|constraints|pyproject|environment\.ya?ml|\.lock$")


@dataclass
class _Stage:
    stack: DeclaredStack
    container: Container
    variables: dict[str, str] = field(default_factory=dict)
    """With the arguments, which the image does not keep."""
    folder: str = "/"
    copies: list[tuple[str, ProjectFile | Path]] = field(default_factory=list)
    installs_at: list[str] = field(default_factory=list)

    def forked(self) -> "_Stage":
        stack, container = copy(self.stack), copy(self.container)
        stack.conda = copy(stack.conda)
        stage = replace(self, stack=stack, container=container)
        for record in filter(None, (stage, stack, container, stack.conda)):
            vars(record).update(
                {k: copy(v) for k, v in vars(record).items() if isinstance(v, list | dict)}
            )
        stack.container = container
        return stage


def read_dockerfile(
    source: ProjectFile,
    stack: DeclaredStack,
    context: Context,
    arguments: Mapping[str, str] | None = None,
    target: str = "",
) -> DeclaredStack:
    """The last stage, or `target`. `stack.folder` is the build's context."""
    stack.note(source)
    arch = _ARCHES.get(context.arch, context.arch)
    given = {"TARGETARCH": arch, "TARGETOS": "linux", "TARGETPLATFORM": f"linux/{arch}"}
    reader = _Reader(source, stack, context, given | dict(arguments or {}))
    for instruction in instructions(source.text):
        reader.take(instruction)
    if not (stage := reader.stages.get(target.lower()) if target else reader.stage):
        raise CudafitError(
            f"{source.shown}: it has no " + (f"stage {target}" if target else "FROM")
        )
    return stage.stack


class _Reader:
    def __init__(
        self, source: ProjectFile, stack: DeclaredStack, context: Context, given: dict[str, str]
    ) -> None:
        self.stages: dict[str, _Stage] = {}
        self.stage: _Stage | None = None
        self._source, self._blank, self._context, self._given = source, stack, context, given
        self._lines = source.text.split("\n")
        self._globals = dict(given)
        self._count = self._filled_in = 0
        self._at = Instruction("", "", 1, 1)
        self._written = ""
        """The instruction, or the command of a RUN line, before its variables are filled in."""

    def take(self, instruction: Instruction) -> None:
        self._at, stage = instruction, self.stage
        keyword, text = instruction.keyword, instruction.text
        self._written = text
        try:
            if keyword == "FROM":
                self._from(text)
            elif keyword in ("ARG", "ENV"):
                self._set(keyword, text)
            elif stage and keyword == "WORKDIR":
                stage.folder = self._inside(stage, self._expanded(text.strip('"'), stage.variables))
            elif stage and keyword in ("COPY", "ADD"):
                self._copy(stage, text)
            elif stage and keyword == "RUN":
                self._run(stage, text)
            elif stage and keyword in ("CMD", "ENTRYPOINT"):
                stage.container.command += tuple(_words(text))
        except ValueError:
            if stage:
                self._doubt(stage, "a quotation mark is not closed", "everything")
        except (UntrustedError, ShellSyntaxError) as error:
            if stage:
                self._doubt(stage, str(error), "everything")
        except TooLongError as error:
            raise CudafitError(f"{self._source.shown}, line {instruction.first}: {error}") from None

    def _expanded(self, text: str, variables: Mapping[str, str], keep_unset: bool = False) -> str:
        value = expanded(text, variables, keep_unset)
        self._filled_in += max(0, len(value) - len(text))
        if self._filled_in > _MAX_FILLED_IN:
            raise TooLongError(f"its variables pass the limit of {_MAX_FILLED_IN >> 20} MiB in all")
        return value

    def _expanded_words(self, words: list[str], variables: Mapping[str, str]) -> Iterator[str]:
        """A word that is one variable may hold several, or none."""
        for word in words:
            value = self._expanded(word, variables, keep_unset=True)
            yield from value.split() if re.fullmatch(r"\$(\w+|\{.*\})", word) else [value]

    def _locate(self, token: str, form: Form = "fixed") -> Line:
        at, shown = self._at, self._source.shown
        pattern = re.compile(rf"""(?<![^\s"']){re.escape(token)}(?![^\s"';\\])""")
        for number in range(at.first, at.last + 1):
            line = self._lines[number - 1]
            if pattern.search(line) and not line.lstrip().startswith("#"):
                return Line(shown, number, token, form)
        name = re.split(r"[^\w./-]", token)[0]
        holding = (n for n in range(at.first, at.last + 1) if name in self._lines[n - 1])
        return Line(shown, next(holding, at.first), token)

    def _doubt(self, stage: _Stage, why: str, uncertainty: Uncertainty) -> None:
        text = without_secrets(self._written)
        shown = shortened(" ".join(text.replace("${?}", "$(...)").split()), 70)
        line = self._locate(next(iter(text.split()), ""))
        stage.stack.doubt(line, f"`{shown}` was not followed: {why}", uncertainty)

    def _from(self, text: str) -> None:
        words = [
            word for word in shlex.split(self._expanded(text, self._globals)) if word[:2] != "--"
        ]
        name = words[0] if words else ""
        if parent := self.stages.get(name.lower()):
            stage = parent.forked()
            stage.variables |= stage.container.variables
        else:
            line = self._locate(as_written(name))
            container = container_of(name, line, self._context)
            stage = _Stage(self._blank, container).forked()
            stage.stack.start = line
        if self._count >= MAX_STAGES:
            raise CudafitError(f"{self._source.shown}: it passes the limit of {MAX_STAGES} stages")
        self.stage = self.stages[str(self._count)] = stage
        self.stages |= {words[2].lower(): stage} if len(words) > 2 else {}
        self._count += 1

    def _set(self, keyword: str, text: str) -> None:
        stage = self.stage
        variables = stage.variables if stage else self._globals
        first, *rest = text.split(None, 1) or [""]
        is_old = keyword == "ENV" and "=" not in first
        before = dict(variables)
        for word in [f"{first}={''.join(rest).strip(chr(34))}"] if is_old else shlex.split(text):
            name, has_value, value = word.partition("=")
            value = self._expanded(value, before, keep_unset=stage is not None)
            if keyword == "ARG":
                value = self._given.get(name, value if has_value else self._globals.get(name, ""))
            if stage and keyword == "ENV":
                stage.container.variables[name] = value
            if keyword == "ENV" or not (stage and name in stage.container.variables):
                variables[name] = value
                before |= {name: value} if keyword == "ARG" else {}

    def _inside(self, stage: _Stage, path: str) -> str:
        return posixpath.normpath(posixpath.join(stage.folder, path)).replace("//", "/")

    def _copy(self, stage: _Stage, text: str) -> None:
        flags, rest = _flags(self._expanded(text, stage.variables))
        *names, end = _words(rest) or [""]
        place = self._inside(stage, end)
        if origin := next((value for name, value in flags if name == "from"), None):
            self._copy_from(stage, origin, names, place)
        elif self._at.documents:
            text = "\n" * self._at.first + self._at.documents[0]
            stage.copies.append((place, self._source._replace(text=text)))
        else:
            for path in (path for name in names for path in self._in_context(name)):
                if holds_binaries(path) if path.is_dir() else is_binary(path):
                    self._doubt(stage, "the binaries that it copies are not read", "libraries")
                is_into = path.is_file() and (
                    end.endswith(("/", ".")) or len(names) > 1 or place == stage.folder
                )
                stage.copies.append((posixpath.join(place, path.name) if is_into else place, path))
                if path.is_file():
                    stage.copies.append((f"{place}/{path.name}", path))

    def _in_context(self, name: str) -> list[Path]:
        """A Dockerfile in a folder of its own is built from that folder, or from one above."""
        name, own = posixpath.normpath(f"/{name}").lstrip("/"), self._source.path.parent
        for root in dict.fromkeys((self._blank.folder, own)):
            is_glob = re.search(r"[*?[]", name)
            paths = sorted(root.glob(re.sub(r"\*+", "*", name))) if is_glob else [root / name]
            if found := [path for path in paths if path.exists()]:
                for path in found:
                    self._context.session.trust.require_inside(path, may_be_private=True)
                return found
        return []

    def _copy_from(self, stage: _Stage, origin: str, names: list[str], place: str) -> None:
        other, stack = self.stages.get(origin.lower()), stage.stack
        if not other:
            is_tool = re.search(r"\b(uvx?|pixi|node|micromamba|composer|busybox)\b", origin)
            if not is_tool:
                self._doubt(stage, f"{as_written(origin)} is not read", "libraries")
            return
        paths = [posixpath.normpath(f"/{name}").replace("//", "/").rstrip("/") for name in names]
        is_environment = any(
            _AN_ENVIRONMENT.search(path)
            or any(f"{at}/".startswith(f"{path}/") for at in other.installs_at)
            for path in paths
        )
        theirs = other.forked().stack
        if is_environment:
            stack.steps += [
                step for step in theirs.steps if all(step is not own for own in stack.steps)
            ]
            stack.conda, stack.python = theirs.conda or stack.conda, theirs.python or stack.python
            stack.requires_python = theirs.requires_python
            stack.lines |= theirs.lines
            stack.texts |= theirs.texts
        stack.gaps += [
            Gap(gap.line, gap.summary, gap.uncertainty if is_environment else "open")
            for gap in theirs.gaps
            if gap not in stack.gaps
            and gap.uncertainty != "nothing"
            and (is_environment or "compiles" in gap.summary)
        ]
        for path in paths:
            found = _copied_to(other, path or "/")
            stage.copies += [
                (at, found) for at in (place, f"{place}/{posixpath.basename(path)}") if found
            ]
            if not is_environment and re.search(r"\.so\b|/lib(64)?$|/cuda", path):
                self._doubt(stage, "the files of another stage are not read", "libraries")

    def _run(self, stage: _Stage, text: str) -> None:
        flags, script = _flags(text)
        kept, folder = list(stage.copies), stage.folder
        for mount in (value for name, value in flags if name == "mount"):
            fields = dict(
                part.partition("=")[::2]
                for part in self._expanded(mount, stage.variables).split(",")
            )
            place = fields.get("target") or fields.get("dst") or fields.get("destination") or ""
            if fields.get("type", "bind") == "bind" and "from" not in fields:
                found = self._in_context(fields.get("source") or fields.get("src") or ".")
                stage.copies += [(self._inside(stage, place), path) for path in found]
        if script.startswith("["):
            script = shlex.join(_words(script))
        if self._at.documents:
            is_shell = re.fullmatch(r"(\S*sh( +-\w+)* +)?<<\S+( +\S*sh)?\s*", script)
            script = self._at.documents[0] if is_shell else re.sub(r"<<\S+", "", script)
        self._script(stage, script, dict(stage.variables))
        stage.copies, stage.folder = kept, folder

    def _script(
        self, stage: _Stage, script: str, variables: dict[str, str], is_inner: bool = False
    ) -> None:
        for command in commands(script):
            if not is_inner:
                self._written = " ".join(command.words)
            own = {k: self._expanded(v, variables, True) for k, v in command.variables.items()}
            words = list(self._expanded_words(command.words, variables))
            if words[:1] == ["export"]:
                own, words = dict(word.partition("=")[::2] for word in words[1:]), []
            if not words:
                variables |= dict.fromkeys(own, "${?}") if command.is_conditional else own
            elif words[0] == "cd":
                stage.folder = self._inside(stage, words[-1])
            elif re.fullmatch(r"(.*/)?(ba)?sh", words[0]) and re.fullmatch(
                r"-\w*c", "".join(words[-2:-1])
            ):
                self._script(stage, words[-1], variables | own, is_inner=True)
            else:
                self._command(stage, command._replace(words=words), variables | own)

    def _command(self, stage: _Stage, command: ShellCommand, variables: dict[str, str]) -> None:
        words, stack = command.words, stage.stack
        text, before = " ".join(words), dict(variables)
        changed = list(command.writes)
        if words[0] == "sed" and "-i" in text:
            changed += words[1:]
        if any(_LISTS_PACKAGES.search(name) for name in changed):
            self._doubt(stage, _CHANGES_A_LIST, "everything")
        trial = stage.forked() if command.is_conditional else stage
        count = _size(trial.stack)

        def find(path: str) -> ProjectFile | Path | None:
            return _copied_to(stage, self._inside(stage, path))

        try:
            call = InstallerCall(trial.stack, self._context, variables, find, self._locate)
            if not install(words, call):
                self._other(stage, command)
        except (UnreadError, UntrustedError, BadUrlError) as error:
            self._doubt(stage, as_written(str(error)), "everything")
        stage.variables |= {k: v for k, v in variables.items() if before.get(k) != v}
        if _size(trial.stack) != count and command.is_conditional:
            self._doubt(stage, "it runs only under a condition", "everything")
        elif _size(stack) != count:
            if words[0] in ("uv", "poetry", "pixi"):
                stage.installs_at.append(stage.folder)
            # What this line pins stands, whatever an earlier one may have installed.
            stack.gaps = [
                Gap(gap.line, gap.summary, "unpinned")
                if gap.uncertainty == "everything" and not _concerns_a_list(gap)
                else gap
                for gap in stack.gaps
            ]
        stage.container.system_packages = trial.container.system_packages

    def _other(self, stage: _Stage, command: ShellCommand) -> None:
        words, program = command.words, command.words[0].rpartition("/")[2]
        text = " ".join(words)
        if re.search(r"\b(venv|virtualenv)\b", " ".join(words[:3])) and program not in (
            "source",
            ".",
        ):
            stage.container.is_isolated |= (
                "--system-site-packages" not in words
                and not re.fullmatch("rm|ls|mkdir|cp|chown|chmod|ln", program)
            )
            return
        is_shell = re.fullmatch(r"(ba|z)?sh|.*\.sh", program) or words[0].startswith("./")
        is_python = re.fullmatch(r"python[0-9.]*", program)
        if _HARMLESS.fullmatch(program) or {"--version", "-V", "ensurepip"}.intersection(words):
            return
        if (is_shell or is_python) and _SETS_UP_A_TOOL.search(self._at.text):
            return
        if _COMPILES.fullmatch(program):
            self._doubt(stage, "it compiles or unpacks programs", "libraries")
        elif is_shell or "${" in words[0] or re.search(r"\b(setup|install|develop|build)", text):
            self._doubt(stage, "it may install anything", "everything")
        else:
            self._doubt(stage, "it is taken to install nothing", "nothing")


def _concerns_a_list(gap: Gap) -> bool:
    return gap.summary.endswith(_CHANGES_A_LIST) or bool(_LISTS_PACKAGES.search(gap.summary))


def _size(stack: DeclaredStack) -> tuple[int, int]:
    asking = sum(bool(s.wanted.requirements or s.locked or s.removes) for s in stack.steps)
    return asking, len(stack.conda.specs) if stack.conda else 0


def _flags(text: str) -> tuple[list[tuple[str, str]], str]:
    start = re.match(r"(\s*--\S+)*\s*", text)
    assert start
    return re.findall(r"--([\w-]+)=(\S+)", start[0]), text[start.end() :]


def _words(text: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(text), list):
            return list(map(str, words))
    return shlex.split(text)


def _copied_to(stage: _Stage, path: str) -> ProjectFile | Path | None:
    folders = []
    for place, origin in reversed(stage.copies):
        if place == path or (isinstance(origin, Path) and fnmatchcase(place, path)):
            return origin
        if isinstance(origin, Path) and path.startswith(place.rstrip("/") + "/"):
            if found := sorted(origin.glob(re.sub(r"\*+", "*", path[len(place) :].lstrip("/")))):
                return found[0]
        elif isinstance(origin, Path) and posixpath.dirname(place) == path:
            folders.append(origin.parent)
    return next(iter(folders), None)
