"""Reads what a Dockerfile would build, stage by stage. No line of it is run."""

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
from cudafit.projects.installers import InstallerCall, UnknownInstallError, follow_installer
from cudafit.projects.instructions import Instruction, TooLongError, expanded, parse_instructions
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
_ENVIRONMENT_PATH = re.compile(
    r"venv|-packages|conda|mamba|\.local|\.pixi|/envs?\b|^/usr(/local)?(/lib.*)?$|^/install|^/opt$|^$"
)
_CHANGES_A_LIST = "it changes a list of packages"
_LISTS_PACKAGES = re.compile(r"requirements|constraints|pyproject|environment\.ya?ml|\.lock$")


@dataclass
class _Stage:
    """The state of one build stage, as far as it has been read."""

    stack: DeclaredStack
    container: Container
    variables: dict[str, str] = field(default_factory=dict)
    """Those of both ENV and ARG. The image keeps only the former."""
    folder: str = "/"
    copies: list[tuple[str, ProjectFile | Path]] = field(default_factory=list)
    """Each path in the image that was copied to, with the file or folder that it came from."""
    install_folders: list[str] = field(default_factory=list)
    """The folders in which uv, Poetry or pixi installed something."""

    def deep_copy(self) -> "_Stage":
        """Returns a copy whose lists and dictionaries can change without changing this stage's."""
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
    """Returns the stack that the last stage builds, or the stage named `target`.

    `stack.folder` is the build's context, and `arguments` are those of `--build-arg`.
    """
    stack.note(source)
    arch = _ARCHES.get(context.arch, context.arch)
    build_arguments = {"TARGETARCH": arch, "TARGETOS": "linux", "TARGETPLATFORM": f"linux/{arch}"}
    reader = _DockerfileReader(source, stack, context, build_arguments | dict(arguments or {}))
    for instruction in parse_instructions(source.text):
        reader.take(instruction)
    stage = reader.stages.get(target.lower()) if target else reader.stage
    if not stage:
        missing = f"stage {target}" if target else "FROM"
        raise CudafitError(f"{source.shown}: it has no {missing}")
    return stage.stack


class _DockerfileReader:
    """Follows a Dockerfile's instructions, and keeps the state of each stage."""

    def __init__(
        self,
        source: ProjectFile,
        stack: DeclaredStack,
        context: Context,
        build_arguments: dict[str, str],
    ) -> None:
        self.stages: dict[str, _Stage] = {}
        self.stage: _Stage | None = None
        self._source, self._empty_stack, self._context, self._build_arguments = (
            source,
            stack,
            context,
            build_arguments,
        )
        self._lines = source.text.split("\n")
        self._globals = dict(build_arguments)
        self._stage_count = self._filled_in = 0
        self._instruction = Instruction("", "", 1, 1)
        self._written = ""
        """The instruction, or the command of a RUN line, before its variables are filled in."""

    def take(self, instruction: Instruction) -> None:
        """Applies one instruction to the current stage, or records why it was not followed."""
        self._instruction, stage = instruction, self.stage
        keyword, text = instruction.keyword, instruction.text
        self._written = text
        try:
            if keyword == "FROM":
                self._from(text)
            elif keyword in ("ARG", "ENV"):
                self._set_variables(keyword, text)
            elif stage and keyword == "WORKDIR":
                stage.folder = self._absolute(
                    stage, self._expanded(text.strip('"'), stage.variables)
                )
            elif stage and keyword in ("COPY", "ADD"):
                self._copy(stage, text)
            elif stage and keyword == "RUN":
                self._run(stage, text)
            elif stage and keyword in ("CMD", "ENTRYPOINT"):
                stage.container.command += tuple(_words(text))
        except ValueError:
            if stage:
                self._not_followed(stage, "a quotation mark is not closed", "everything")
        except (UntrustedError, ShellSyntaxError) as error:
            if stage:
                self._not_followed(stage, str(error), "everything")
        except TooLongError as error:
            raise CudafitError(f"{self._source.shown}, line {instruction.first}: {error}") from None

    def _expanded(self, text: str, variables: Mapping[str, str], keep_unset: bool = False) -> str:
        """Returns the text with its variables filled in, within the limit for the whole file."""
        value = expanded(text, variables, keep_unset)
        self._filled_in += max(0, len(value) - len(text))
        if self._filled_in > _MAX_FILLED_IN:
            raise TooLongError(f"its variables pass the limit of {_MAX_FILLED_IN >> 20} MiB in all")
        return value

    def _expanded_words(self, words: list[str], variables: Mapping[str, str]) -> Iterator[str]:
        """Yields the words with their variables filled in. A bare variable is split into words."""
        for word in words:
            value = self._expanded(word, variables, keep_unset=True)
            if re.fullmatch(r"\$(\w+|\{.*\})", word):
                yield from value.split()
            else:
                yield value

    def _locate(self, token: str, form: Form = "fixed") -> Line:
        """Returns the line of the current instruction that holds a token.

        If the token is not there as a whole word, the line is marked as not editable.
        """
        at, shown = self._instruction, self._source.shown
        pattern = re.compile(rf"""(?<![^\s"']){re.escape(token)}(?![^\s"';\\])""")
        for number in range(at.first, at.last + 1):
            line = self._lines[number - 1]
            if pattern.search(line) and not line.lstrip().startswith("#"):
                return Line(shown, number, token, form)
        name = re.split(r"[^\w./-]", token)[0]
        holding = (n for n in range(at.first, at.last + 1) if name in self._lines[n - 1])
        return Line(shown, next(holding, at.first), token)

    def _not_followed(self, stage: _Stage, why: str, uncertainty: Uncertainty) -> None:
        """Records in the stage that the current instruction or command was not followed."""
        text = without_secrets(self._written)
        shown = shortened(" ".join(text.replace("${?}", "$(...)").split()), 70)
        line = self._locate(next(iter(text.split()), ""))
        stage.stack.doubt(line, f"`{shown}` was not followed: {why}", uncertainty)

    def _from(self, text: str) -> None:
        """Starts a stage, from an image or from an earlier stage."""
        words = [
            word for word in shlex.split(self._expanded(text, self._globals)) if word[:2] != "--"
        ]
        name = words[0] if words else ""
        if parent := self.stages.get(name.lower()):
            stage = parent.deep_copy()
            stage.variables |= stage.container.variables
        else:
            line = self._locate(as_written(name))
            container = container_of(name, line, self._context)
            stage = _Stage(self._empty_stack, container).deep_copy()
            stage.stack.start = line
        if self._stage_count >= MAX_STAGES:
            raise CudafitError(f"{self._source.shown}: it passes the limit of {MAX_STAGES} stages")
        self.stage = self.stages[str(self._stage_count)] = stage
        if len(words) > 2:  # IMAGE AS NAME
            self.stages[words[2].lower()] = stage
        self._stage_count += 1

    def _set_variables(self, keyword: str, text: str) -> None:
        """Applies an ARG or an ENV. As in Docker, an ARG never overrides an ENV."""
        stage = self.stage
        variables = stage.variables if stage else self._globals
        before = dict(variables)
        for word in _assignments(keyword, text):
            name, has_value, value = word.partition("=")
            value = self._expanded(value, before, keep_unset=stage is not None)
            if keyword == "ENV":
                variables[name] = value
                if stage:
                    stage.container.variables[name] = value
            elif not (stage and name in stage.container.variables):
                default = value if has_value else self._globals.get(name, "")
                variables[name] = before[name] = self._build_arguments.get(name, default)

    def _absolute(self, stage: _Stage, path: str) -> str:
        """Returns a path in the image, resolved against the stage's working folder."""
        return posixpath.normpath(posixpath.join(stage.folder, path)).replace("//", "/")

    def _copy(self, stage: _Stage, text: str) -> None:
        """Applies a COPY or an ADD, by noting where each file lands in the image."""
        flags, rest = _split_flags(self._expanded(text, stage.variables))
        *names, end = _words(rest) or [""]
        place = self._absolute(stage, end)
        if origin := next((value for name, value in flags if name == "from"), None):
            self._copy_from(stage, origin, names, place)
        elif self._instruction.documents:
            text = "\n" * self._instruction.first + self._instruction.documents[0]
            stage.copies.append((place, self._source._replace(text=text)))
        else:
            for path in (path for name in names for path in self._in_context(name)):
                has_binaries = holds_binaries(path) if path.is_dir() else is_binary(path)
                if has_binaries:
                    self._not_followed(
                        stage, "the binaries that it copies are not read", "libraries"
                    )
                is_into = path.is_file() and (
                    end.endswith(("/", ".")) or len(names) > 1 or place == stage.folder
                )
                stage.copies.append((posixpath.join(place, path.name) if is_into else place, path))
                if path.is_file():
                    stage.copies.append((f"{place}/{path.name}", path))

    def _in_context(self, name: str) -> list[Path]:
        """Returns the paths that a name or a glob matches in the build's context.

        The Dockerfile's own folder is tried too, since it may be built from there.
        """
        name, own = posixpath.normpath(f"/{name}").lstrip("/"), self._source.path.parent
        for root in dict.fromkeys((self._empty_stack.folder, own)):
            is_glob = re.search(r"[*?[]", name)
            paths = sorted(root.glob(re.sub(r"\*+", "*", name))) if is_glob else [root / name]
            if found := [path for path in paths if path.exists()]:
                for path in found:
                    self._context.session.trust.require_inside(path, may_be_private=True)
                return found
        return []

    def _copy_from(self, stage: _Stage, origin: str, names: list[str], place: str) -> None:
        """Applies a `COPY --from`. Copying an environment brings that stage's installs along."""
        other, stack = self.stages.get(origin.lower()), stage.stack
        if not other:
            is_tool = re.search(r"\b(uvx?|pixi|node|micromamba|composer|busybox)\b", origin)
            if not is_tool:
                self._not_followed(stage, f"{as_written(origin)} is not read", "libraries")
            return
        paths = [posixpath.normpath(f"/{name}").replace("//", "/").rstrip("/") for name in names]
        is_environment = any(
            _ENVIRONMENT_PATH.search(path)
            or any(f"{at}/".startswith(f"{path}/") for at in other.install_folders)
            for path in paths
        )
        theirs = other.deep_copy().stack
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
            if found := _copied_to(other, path or "/"):
                stage.copies += [(place, found), (f"{place}/{posixpath.basename(path)}", found)]
            if not is_environment and re.search(r"\.so\b|/lib(64)?$|/cuda", path):
                self._not_followed(stage, "the files of another stage are not read", "libraries")

    def _run(self, stage: _Stage, text: str) -> None:
        """Applies a RUN, whose bind mounts and `cd` last only to its end."""
        flags, script = _split_flags(text)
        kept, folder = list(stage.copies), stage.folder
        for mount in (value for name, value in flags if name == "mount"):
            fields = dict(
                part.partition("=")[::2]
                for part in self._expanded(mount, stage.variables).split(",")
            )
            place = fields.get("target") or fields.get("dst") or fields.get("destination") or ""
            if fields.get("type", "bind") == "bind" and "from" not in fields:
                found = self._in_context(fields.get("source") or fields.get("src") or ".")
                stage.copies += [(self._absolute(stage, place), path) for path in found]
        if script.startswith("["):
            script = shlex.join(_words(script))
        if self._instruction.documents:
            is_shell = re.fullmatch(r"(\S*sh( +-\w+)* +)?<<\S+( +\S*sh)?\s*", script)
            script = self._instruction.documents[0] if is_shell else re.sub(r"<<\S+", "", script)
        self._follow_script(stage, script, dict(stage.variables))
        stage.copies, stage.folder = kept, folder

    def _follow_script(
        self, stage: _Stage, script: str, variables: dict[str, str], is_inner: bool = False
    ) -> None:
        """Follows each command of a shell script. `is_inner` is for that of an `sh -c`."""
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
                stage.folder = self._absolute(stage, words[-1])
            elif _runs_inline_script(words):
                self._follow_script(stage, words[-1], variables | own, is_inner=True)
            else:
                self._follow_command(stage, command._replace(words=words), variables | own)

    def _follow_command(
        self, stage: _Stage, command: ShellCommand, variables: dict[str, str]
    ) -> None:
        """Adds what one command installs to the stage, or records why that is not known."""
        words, stack = command.words, stage.stack
        text, before = " ".join(words), dict(variables)
        changed = list(command.writes)
        if words[0] == "sed" and "-i" in text:
            changed += words[1:]
        if any(_LISTS_PACKAGES.search(name) for name in changed):
            self._not_followed(stage, _CHANGES_A_LIST, "everything")
        trial = stage.deep_copy() if command.is_conditional else stage
        count = _install_counts(trial.stack)

        def find(path: str) -> ProjectFile | Path | None:
            return _copied_to(stage, self._absolute(stage, path))

        try:
            call = InstallerCall(trial.stack, self._context, variables, find, self._locate)
            if not follow_installer(words, call):
                self._classify_other(stage, command)
        except (UnknownInstallError, UntrustedError, BadUrlError) as error:
            self._not_followed(stage, as_written(str(error)), "everything")
        stage.variables |= {k: v for k, v in variables.items() if before.get(k) != v}
        if _install_counts(trial.stack) != count and command.is_conditional:
            self._not_followed(stage, "it runs only under a condition", "everything")
        elif _install_counts(stack) != count:
            if words[0] in ("uv", "poetry", "pixi"):
                stage.install_folders.append(stage.folder)
            # What this line pins stands, whatever an earlier one may have installed.
            stack.gaps = [
                Gap(gap.line, gap.summary, "unpinned")
                if gap.uncertainty == "everything" and not _concerns_a_list(gap)
                else gap
                for gap in stack.gaps
            ]
        stage.container.system_packages = trial.container.system_packages

    def _classify_other(self, stage: _Stage, command: ShellCommand) -> None:
        """Records what a command that is not an installer's may have changed."""
        words, program = command.words, command.words[0].rpartition("/")[2]
        text = " ".join(words)
        names_a_venv = re.search(r"\b(venv|virtualenv)\b", " ".join(words[:3]))
        if names_a_venv and program not in ("source", "."):
            creates_it = not re.fullmatch("rm|ls|mkdir|cp|chown|chmod|ln", program)
            if creates_it and "--system-site-packages" not in words:
                stage.container.is_isolated = True
            return
        is_shell = re.fullmatch(r"(ba|z)?sh|.*\.sh", program) or words[0].startswith("./")
        is_python = re.fullmatch(r"python[0-9.]*", program)
        if _HARMLESS.fullmatch(program) or {"--version", "-V", "ensurepip"}.intersection(words):
            return
        if (is_shell or is_python) and _SETS_UP_A_TOOL.search(self._instruction.text):
            return
        if _COMPILES.fullmatch(program):
            self._not_followed(stage, "it compiles or unpacks programs", "libraries")
        elif is_shell or "${" in words[0] or re.search(r"\b(setup|install|develop|build)", text):
            self._not_followed(stage, "it may install anything", "everything")
        else:
            self._not_followed(stage, "it is taken to install nothing", "nothing")


def _assignments(keyword: str, text: str) -> list[str]:
    """Returns the NAME=VALUE words of an ARG or an ENV, also of the older `ENV NAME VALUE`."""
    name, *rest = text.split(None, 1) or [""]
    if keyword == "ENV" and "=" not in name:
        value = "".join(rest).strip('"')
        return [f"{name}={value}"]
    return shlex.split(text)


def _concerns_a_list(gap: Gap) -> bool:
    """Whether a gap is about a file that lists packages."""
    return gap.summary.endswith(_CHANGES_A_LIST) or bool(_LISTS_PACKAGES.search(gap.summary))


def _runs_inline_script(words: list[str]) -> bool:
    """Whether a command is `sh -c SCRIPT` or `bash -c SCRIPT`."""
    is_shell = re.fullmatch(r"(.*/)?(ba)?sh", words[0])
    return bool(is_shell and len(words) > 1 and re.fullmatch(r"-\w*c", words[-2]))


def _install_counts(stack: DeclaredStack) -> tuple[int, int]:
    """Returns how many steps install or remove wheels, and how many conda specs there are."""
    asking = sum(bool(s.wanted.requirements or s.locked or s.removes) for s in stack.steps)
    return asking, len(stack.conda.specs) if stack.conda else 0


def _split_flags(text: str) -> tuple[list[tuple[str, str]], str]:
    """Returns an instruction's leading `--name=value` flags, and the text after them."""
    start = re.match(r"(\s*--\S+)*\s*", text)
    assert start
    return re.findall(r"--([\w-]+)=(\S+)", start[0]), text[start.end() :]


def _words(text: str) -> list[str]:
    """Returns an instruction's words, from its JSON form or else its shell form."""
    with suppress(ValueError, RecursionError):
        if isinstance(words := json.loads(text), list):
            return list(map(str, words))
    return shlex.split(text)


def _copied_to(stage: _Stage, path: str) -> ProjectFile | Path | None:
    """Returns the project's file or folder that was copied to a path in the image, if any."""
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
