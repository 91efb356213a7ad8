"""What the dry import holds in place of Python's objects.

Strings, numbers, None, tuples, paths and versions stand for themselves.
"""

import ast
import builtins
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from packaging.version import Version

from cudafit.imports.source import ModuleSource
from cudafit.model.imports import ImportFailure

Value = Any

MAX_ITEMS = 5000


class _Unknown(Enum):
    UNKNOWN = "unknown"


UNKNOWN = _Unknown.UNKNOWN


class NotKnownError(Exception):
    """A value that is needed whole has an unknown part."""


class RaisedError(Exception):
    """The inspected code would raise an exception here."""

    def __init__(self, kinds: frozenset[str], failure: ImportFailure) -> None:
        self.kinds = kinds
        """The names of the exception's class and of its bases."""
        self.failure = failure


@dataclass(eq=False)
class Collection:
    """A list, a set or a dictionary."""

    items: list[Value] | set[Value] | dict[Value, Value] | None
    """None once code that was not followed may have changed it."""


class ImportStep(NamedTuple):
    """Something that a module imports or loads."""

    target: "Module | str"
    """A module, or a library's path. The path is empty where it could not be worked out."""
    is_needed: bool
    """It happens on every run, and the module would not go on without it."""
    is_guarded: bool = False
    """The module would go on without it."""
    failed: bool = False
    counts_on_more: bool = False
    """It works only with something that no package of an install that is not made yet brings."""


@dataclass(eq=False)
class Module:
    """A module, with what its dry run has learnt so far."""

    name: str
    path: str = ""
    """Of its source or its binary. Empty for a namespace package."""
    folders: list[str] = field(default_factory=list)
    """Where its submodules are, if it is a package."""
    owner: str | None = None
    source: ModuleSource | None = None
    names: dict[str, Value] = field(default_factory=dict)
    stars: list[Value] = field(default_factory=list)
    """The modules that it imports `*` from."""
    is_sound: bool = False
    """Its import is taken to work, and it is read only for the names that are asked of it."""
    is_opaque: bool = False
    """Nothing is known of its names."""
    has_started: bool = False
    has_ended: bool = False
    may_raise: bool = False
    raised: RaisedError | None = None
    steps: list[ImportStep] = field(default_factory=list)
    consulted: dict[str, None] = field(default_factory=dict)
    """The packages whose versions it has read, the latest last."""


@dataclass(eq=False)
class Scope:
    """The variables of a module, class body or function call."""

    module: Module
    names: dict[str, Value]
    outer: "Scope | None" = None


@dataclass(frozen=True, eq=False)
class Function:
    """A function that is defined in the source."""

    node: ast.FunctionDef
    scope: Scope
    defaults: dict[str, Value]


@dataclass(frozen=True)
class Class:
    """A class, known only by name."""

    kinds: frozenset[str]
    """Its own name, and those of the bases that are known."""


@dataclass(frozen=True)
class Standard:
    """Something of the standard library, or of `packaging`, by its dotted name."""

    name: str


@dataclass(frozen=True, eq=False)
class BoundMethod:
    owner: Value
    name: str


@dataclass(frozen=True, eq=False)
class Error:
    """An exception, made or caught."""

    kinds: frozenset[str]
    text: str = ""
    failure: ImportFailure | None = None


@dataclass(frozen=True)
class PartlyKnown:
    """An object of which only some attributes are known, such as a module's spec."""

    kind: str
    attributes: dict[str, Value] = field(hash=False)


@dataclass(eq=False)
class Deferred:
    """A name of a sound module, whose value is worked out when it is first read."""

    compute: Callable[[], Value]
    is_collection: bool = False


@dataclass(frozen=True)
class Unbound:
    """A name that a failed import would have bound."""

    failure: ImportFailure


class VersionText(str):
    """A string that compares as a version, as `torch.__version__` does."""


class VersionInfo(tuple[int | str, ...]):
    """`sys.version_info`."""


_SELF_CONTAINED = (str, bytes, int, float, type(None), PurePosixPath, Version)
_SIZED = (bytes, tuple, list, set, dict)


def plain(value: Value, depth: int = 0) -> Any:
    """Returns the real Python object for a value. Raises NotKnownError if any part is unknown."""
    if isinstance(value, _SELF_CONTAINED):
        return value
    items = value.items if isinstance(value, Collection) else value
    if depth > 2 or not isinstance(items, tuple | list | set | dict) or len(items) > MAX_ITEMS:
        raise NotKnownError
    if isinstance(items, dict):
        return {key: plain(item, depth + 1) for key, item in items.items()}
    return type(items)(plain(item, depth + 1) for item in items)


def wrapped(result: Any) -> Value:
    """Returns the value for a real Python object; UNKNOWN if it is huge or of another type."""
    if isinstance(result, str):
        return result if len(result) <= MAX_ITEMS else UNKNOWN
    if isinstance(result, int):
        return UNKNOWN if abs(result) >> 64 else result
    if isinstance(result, _SIZED) and len(result) > MAX_ITEMS:
        return UNKNOWN
    if isinstance(result, PurePosixPath) and len(str(result)) > MAX_ITEMS:
        return UNKNOWN
    if isinstance(result, list | set):
        return Collection(type(result)(map(wrapped, result)))
    if isinstance(result, dict):
        return Collection({key: wrapped(item) for key, item in result.items()})
    if isinstance(result, tuple):
        return tuple(map(wrapped, result))
    return result if isinstance(result, _SELF_CONTAINED) else UNKNOWN


def truth(value: Value) -> bool | None:
    """Returns what `bool` would, or None if that is not known."""
    if isinstance(value, Collection):
        return None if value.items is None else bool(value.items)
    if isinstance(value, (*_SELF_CONTAINED, tuple)):
        return bool(value)
    return True if isinstance(value, Module | Function | Class | PartlyKnown | Error) else None


def members(value: Value) -> list[Value] | None:
    """Returns what iterating over it gives, or None if that is not known."""
    items = value.items if isinstance(value, Collection) else value
    if isinstance(items, set):
        return sorted(items, key=repr)
    return list(items) if isinstance(items, tuple | list | dict | str) else None


def invalidate(value: Value, depth: int = 0) -> None:
    """Forgets what a collection holds, since code that is not followed now has it."""
    items = value.items if isinstance(value, Collection) else value
    if isinstance(value, Collection):
        value.items = None
    if isinstance(value, Deferred) and value.is_collection:
        value.compute = lambda: UNKNOWN
    if isinstance(items, tuple | list | dict) and depth < 4:
        contents = items.values() if isinstance(items, dict) else items
        for item in contents:
            invalidate(item, depth + 1)


@cache
def builtin_kinds(name: str) -> frozenset[str]:
    """Returns the names of a built-in exception and of its bases. Empty for any other name."""
    kind = getattr(builtins, name, None)
    bases = kind.__mro__ if isinstance(kind, type) else ()
    return frozenset(base.__name__ for base in bases if issubclass(base, BaseException))
