"""A Dockerfile's instructions, and the simple commands of a RUN line."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cudafit.model.errors import CudafitError

_HEREDOC = re.compile(r"""(?<![<\w])<<-?(["']?)([A-Za-z_]\w*)\1""")
_VARIABLE = re.compile(
    r"(?<!\\)\$(?:(\w+)|\{(\w+)(?:(:?[-+?]|##?|%%?|//?)([^{}]*(?:\{[^{}]*\}[^{}]*)*))?\})"
)
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`")
_OPENERS, _CLOSERS = ("if", "for", "while", "until", "case"), ("fi", "done", "esac")
_FILLERS = ("then", "else", "elif", "do", "{", "}", "!", "sudo", "exec", "time", "env", "command")
UNKNOWN = "${?}"
"""Stands for what only running would tell."""


_MAX_VALUE = 1 << 16
_MAX_TRIMMED = 256


class TooLongError(CudafitError):
    """A variable's value passes a limit."""


class Instruction(NamedTuple):
    keyword: str
    text: str
    first: int
    last: int
    documents: tuple[str, ...] = ()
    """Its here-documents."""


class ShellCommand(NamedTuple):
    words: list[str]
    variables: dict[str, str]
    """Those that are set before its name."""
    is_conditional: bool
    writes: list[str]
    is_piped_into: bool


def instructions(text: str) -> Iterator[Instruction]:
    directive = re.match(r"(?i)(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*(`)", text)
    escape = directive[1] if directive else "\\"
    lines = enumerate(text.replace("\r\n", "\n").split("\n"), 1)
    pending: list[tuple[int, str]] = []
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        pending.append((number, line.rstrip().removesuffix(escape)))
        if line.rstrip().endswith(escape):
            continue
        keyword, rest, *_ = *"".join(part for _, part in pending).split(None, 1), "", ""
        documents = []
        if keyword.upper() in ("RUN", "COPY", "ADD"):
            for _, end in _HEREDOC.findall(rest):
                body = []
                for number, line in lines:  # noqa: B007
                    if line.strip() == end:
                        break
                    body.append(line)
                documents.append("\n".join(body))
        yield Instruction(keyword.upper(), rest, pending[0][0], number, tuple(documents))
        pending = []
    if pending:
        yield from (
            i._replace(first=pending[0][0], last=pending[-1][0])
            for i in instructions("".join(p for _, p in pending).rstrip(escape + " "))
        )


def expanded(text: str, variables: Mapping[str, str], keep_unset: bool = False) -> str:
    """`keep_unset` leaves `${NAME}` for what the base image may define."""

    def value(match: re.Match[str]) -> str:
        name, sign, word = match[1] or match[2], match[3] or "", match[4] or ""
        own = variables.get(name)
        is_set = bool(own) if sign.startswith(":") else own is not None
        if sign.endswith("-") and not is_set:
            return expanded(word, variables, keep_unset)
        if sign.endswith("+"):
            return expanded(word, variables, keep_unset) if is_set else ""
        if own is None:
            return f"${{{name}}}" if keep_unset else ""
        return _trimmed(own, sign, word) if sign[:1] in ("#", "%", "/") else own

    length = 0

    def within_limit(match: re.Match[str]) -> str:
        nonlocal length
        length += len(found := value(match))
        if length > _MAX_VALUE:
            raise TooLongError(f"its variables pass the limit of {_MAX_VALUE:,} characters")
        return found

    return _VARIABLE.sub(within_limit, text)


def _trimmed(value: str, sign: str, word: str) -> str:
    old, _, new = word.partition("/") if sign[0] == "/" else (word, "", "")
    if old.count("*") > 2 or "${" in value:
        return UNKNOWN
    if "*" in old and len(value) > _MAX_TRIMMED:
        raise TooLongError(f"it trims a value that passes the limit of {_MAX_TRIMMED} characters")
    pattern = re.escape(old.replace("\\", "")).replace(r"\?", ".").replace(r"\*", ".*")
    if sign[0] == "/":
        return re.sub(pattern, lambda _: new, value, count=2 - len(sign))
    cuts = range(len(value) + 1)
    for cut in cuts if sign in ("#", "%%") else reversed(cuts):
        if re.fullmatch(pattern, value[:cut] if sign[0] == "#" else value[cut:]):
            return value[cut:] if sign[0] == "#" else value[:cut]
    return value


def commands(script: str) -> Iterator[ShellCommand]:
    """Variables are left as they stand. Raises ValueError if a quotation mark is not closed."""
    script = _SUBSTITUTION.sub(lambda _: UNKNOWN, script.replace("\\\n", ""))
    script = re.sub(r"(?m)(^|\s)#.*|(?<=\s)[0-9]?>&[0-9]|(?<=\s)[0-9](?=>)", " ", script)
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    tokens, depth, joint = iter([*lexer, ";"]), 0, ""
    words: list[str] = []
    writes: list[str] = []
    for token in tokens:
        if token and not token.strip("<>&") and token.strip("&"):
            file = next(tokens, "")
            if ">" in token:
                writes.append(file)
        elif not token or token.strip("();|&\n"):
            words.append(token)
        else:
            while words and words[0] in _FILLERS:
                del words[0]
            depth += bool(words and words[0] in _OPENERS) - bool(words and words[0] in _CLOSERS)
            variables = {}
            while words and (setting := re.fullmatch(r"(\w+)=(.*)", words[0], re.S)):
                variables[setting[1]] = setting[2]
                del words[0]
            if (words or variables) and not set(words[:1]) & {*_OPENERS, *_CLOSERS}:
                yield ShellCommand(
                    words, variables, depth > 0 or joint == "||", writes, joint == "|"
                )
            words, writes, joint = [], [], token.strip()
