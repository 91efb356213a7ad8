"""Runs the regular expressions with which imports take a version apart."""

import re
from typing import Any

from cudafit.imports.values import NotKnownError, PartlyKnown, Value, plain, wrapped

SEARCHES = ("match", "search", "fullmatch", "findall", "split")

# The patterns are a stranger's. Within these limits, none can backtrack for long.
_MAX_TEXT = 32
_MAX_CHOICES = 7
_CHOICE = re.compile(r"(?<!\()\?|[*+{|]")
_REPEATED_GROUP = re.compile(r"\)[*+{]")


def searched(how: str, pattern: Value, text: Value) -> Value:
    """Returns what the function of `re` that is named `how` would."""
    if not (how in SEARCHES and isinstance(pattern, str) and isinstance(text, str)):
        raise NotKnownError
    is_simple = len(_CHOICE.findall(pattern)) <= _MAX_CHOICES
    if len(text) > _MAX_TEXT or not is_simple or _REPEATED_GROUP.search(pattern):
        raise NotKnownError
    try:
        found = getattr(re, how)(pattern, text)
    except re.error:
        raise NotKnownError from None
    return PartlyKnown("match", {"found": found}) if isinstance(found, re.Match) else wrapped(found)


def compiled(pattern: Value) -> PartlyKnown:
    """Returns the stand-in for what `re.compile` gives."""
    return PartlyKnown("pattern", {"pattern": pattern})


def call_method(owner: PartlyKnown, name: str, arguments: list[Any]) -> Value:
    """Calls a method of a compiled pattern, or of a match."""
    if owner.kind == "pattern":
        return searched(name, owner.attributes["pattern"], *arguments)
    if owner.kind == "match" and name in ("group", "groups", "groupdict"):
        return wrapped(getattr(owner.attributes["found"], name)(*map(plain, arguments)))
    raise NotKnownError
