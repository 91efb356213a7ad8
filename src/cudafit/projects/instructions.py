"""Splits a Dockerfile into its instructions, and expands the variables in them."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cudafit.model.errors import CudafitError

_HEREDOC = re.compile(r"""(?<![<\w])<<-?(["']?)([A-Za-z_]\w*)\1""")
_VARIABLE = re.compile(
    r"(?<!\\)\$(?:(\w+)|\{(\w+)(?:(:?[-+?]|##?|%%?|//?)([^{}]*(?:\{[^{}]*\}[^{}]*)*))?\})"
)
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
    """The numbers of its first and last lines."""
    documents: tuple[str, ...] = ()
    """Its here-documents."""


def parse_instructions(text: str) -> Iterator[Instruction]:
    """Yields a Dockerfile's instructions, with continued lines joined and comments left out."""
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
    if pending:  # the file ends in a continued line
        joined = "".join(part for _, part in pending).rstrip(escape + " ")
        for instruction in parse_instructions(joined):
            yield instruction._replace(first=pending[0][0], last=pending[-1][0])


def expanded(text: str, variables: Mapping[str, str], keep_unset: bool = False) -> str:
    """Returns the text with its variables filled in, as a shell would do it.

    `keep_unset` leaves `${NAME}` for a variable that is not set, which the base image may define.
    """

    def value(match: re.Match[str]) -> str:
        name, operator, word = match[1] or match[2], match[3] or "", match[4] or ""
        own = variables.get(name)
        is_set = bool(own) if operator.startswith(":") else own is not None
        if operator.endswith("-") and not is_set:
            return expanded(word, variables, keep_unset)
        if operator.endswith("+"):
            return expanded(word, variables, keep_unset) if is_set else ""
        if own is None:
            return f"${{{name}}}" if keep_unset else ""
        return _trimmed(own, operator, word) if operator[:1] in ("#", "%", "/") else own

    length = 0

    def within_limit(match: re.Match[str]) -> str:
        nonlocal length
        length += len(found := value(match))
        if length > _MAX_VALUE:
            raise TooLongError(f"its variables pass the limit of {_MAX_VALUE:,} characters")
        return found

    return _VARIABLE.sub(within_limit, text)


def _trimmed(value: str, operator: str, word: str) -> str:
    """Returns a value after one of the shell's operators `#`, `##`, `%`, `%%`, `/` and `//`."""
    old, _, new = word.partition("/") if operator[0] == "/" else (word, "", "")
    if old.count("*") > 2 or "${" in value:
        return UNKNOWN
    if "*" in old and len(value) > _MAX_TRIMMED:
        raise TooLongError(f"it trims a value that passes the limit of {_MAX_TRIMMED} characters")
    pattern = re.escape(old.replace("\\", "")).replace(r"\?", ".").replace(r"\*", ".*")
    if operator[0] == "/":
        return re.sub(pattern, lambda _: new, value, count=0 if operator == "//" else 1)
    cuts = list(range(len(value) + 1))
    if operator in ("##", "%"):  # the longest prefix, or the shortest suffix
        cuts.reverse()
    for cut in cuts:
        if operator[0] == "#" and re.fullmatch(pattern, value[:cut]):
            return value[cut:]
        if operator[0] == "%" and re.fullmatch(pattern, value[cut:]):
            return value[:cut]
    return value
