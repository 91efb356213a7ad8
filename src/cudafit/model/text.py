"""Small helpers for names, and for the sentences in findings."""

import json
import re
from collections.abc import Iterable

from cudafit.model.logins import without_logins

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKUP = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|^[> \t]+|`+|\\(?=[|_*\[\]#])")
_LONGEST_PASTED_LINE = 400


def decoded(data: bytes) -> str:
    """Returns bytes as text.

    They may be UTF-8, with or without a byte order mark, or the UTF-16 that PowerShell redirects
    to.
    """
    return data.decode(json.detect_encoding(data), "replace")


def pasted_lines(text: str) -> list[str]:
    """Returns a program's output as lines, without a terminal's colours or Markdown's quoting."""
    lines = re.split(r"\r\n?|\n", text.replace("\xa0", " "))
    return [_MARKUP.sub("", line[:_LONGEST_PASTED_LINE]).strip() for line in lines]


def printable(text: str) -> str:
    """Returns the text without logins, and with its control characters replaced.

    Names come from untrusted files, and must not be able to drive a terminal.
    """
    return _CONTROL.sub("\ufffd", without_logins(text))


def normalised(name: str) -> str:
    """Returns a package's name as indexes compare it. `packaging.utils` is slow to import."""
    return re.sub(r"[-_.]+", "-", name).lower()


def requirement_name(requirement: str) -> str:
    """Returns the package's name, as written, that starts a requirement such as `torch>=2`."""
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def listing(items: Iterable[str], most: int = 4, last: str = "and") -> str:
    """Returns the items as a phrase: `a, b and c`, or `a, b and 7 more`."""
    names = list(items)
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Returns a count with its noun: `1 wheel`, or `1,200 wheels`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {plural or noun + 's'}"


def shortened(text: str, most: int = 100) -> str:
    """Returns the text without logins, cut to at most `most` characters."""
    text = without_logins(text)  # half of a login could not be told from other text
    return text if len(text) <= most else text[: most - 3] + "..."


def without_middle(text: str, most: int) -> str:
    """Returns the text, or only its start and end if it has more than `most` characters."""
    half = most // 2
    return text if len(text) <= most else f"{text[:half]} ... {text[-half:]}"
