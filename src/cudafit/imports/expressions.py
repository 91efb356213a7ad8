"""Works out the value of an expression, where all that it rests on is known."""

import ast
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from cudafit.imports.standard_library import attribute_of_plain, standard
from cudafit.imports.state import ImportState
from cudafit.imports.values import (
    MAX_ITEMS,
    UNKNOWN,
    BoundMethod,
    Class,
    Collection,
    Deferred,
    Error,
    Function,
    Module,
    NotKnownError,
    PartlyKnown,
    RaisedError,
    Scope,
    Standard,
    Unbound,
    Value,
    VersionText,
    builtin_kinds,
    invalidate,
    members,
    plain,
    truth,
    wrapped,
)

MAX_ITERATIONS = 100
# What working with real strings, paths and versions can raise.
VALUE_ERRORS = (NotKnownError, ValueError, TypeError, LookupError, ArithmeticError)

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
    ast.BitOr: operator.or_,
}
_OBJECTS = (Module, Function, Class, PartlyKnown, Error, Collection)


class Expressions(ImportState):
    """Evaluates expressions. Each kind of node has a method named for it, such as `_binop`."""

    def value_of(self, node: ast.expr) -> Value:
        """Returns the value of an expression, or UNKNOWN."""
        method = getattr(self, method_name("_", type(node).__name__), None)
        return method(node) if method else UNKNOWN

    def assign(self, target: ast.expr, value: Value) -> None:
        """Stores a value in an assignment's target: a name, tuple, attribute or item."""
        if isinstance(target, ast.Name):
            self.bind(self.scope.names, target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, members(value))
        elif isinstance(target, ast.Attribute):
            owner = self.value_of(target.value)
            if isinstance(owner, Module):
                self.bind(owner.names, target.attr, value)
            else:
                invalidate(value)
        elif isinstance(target, ast.Subscript):
            self._set_item(self.value_of(target.value), self.value_of(target.slice), value)

    def attribute(self, owner: Value, name: str) -> Value:
        """Returns the value of `owner.name`, or UNKNOWN."""
        if isinstance(owner, Module):
            return self.modules.attribute(owner, name, self)
        if isinstance(owner, Standard):
            return self.modules.library.attribute(owner, name)
        if isinstance(owner, PartlyKnown) and name in owner.attributes:
            return owner.attributes[name]
        if isinstance(owner, PurePosixPath | Version | tuple):
            try:
                return attribute_of_plain(owner, name)
            except NotKnownError:
                pass
        if isinstance(owner, str | PurePosixPath | Collection | PartlyKnown):
            return BoundMethod(owner, name)
        return self.doubt()

    def combined(self, operation: ast.operator, left: Value, right: Value) -> Value:
        """Returns the result of a binary operator, or UNKNOWN."""
        try:
            left, right = plain(left), plain(right)
            if isinstance(operation, ast.Mod) and isinstance(left, str):
                is_simple = left.count("%") == left.count("%s") + left.count("%d")
                return wrapped(left % right) if is_simple else UNKNOWN
            return wrapped(_OPERATORS[type(operation)](left, right))
        except VALUE_ERRORS:
            return UNKNOWN

    def values_of(self, nodes: Sequence[ast.expr]) -> list[Value] | None:
        """Returns the elements of a display or the arguments of a call, with `*` spread out.

        Returns None if their number is unknown or too large.
        """
        values: list[Value] = []
        is_whole = True
        for node in nodes:
            if isinstance(node, ast.Starred):
                spread = members(self.value_of(node.value))
                is_whole &= spread is not None
                values += spread or []
            else:
                values.append(self.value_of(node))
        if is_whole and len(values) <= MAX_ITEMS:
            return values
        invalidate(tuple(values))
        return None

    def _unpack(self, targets: Sequence[ast.expr], values: list[Value] | None) -> None:
        """Assigns values to a tuple of targets. Where they do not fit, each gets UNKNOWN."""
        stars = [at for at, target in enumerate(targets) if isinstance(target, ast.Starred)]
        if values is not None and stars == [len(targets) - 1]:
            values = [*values[: stars[0]], Collection(values[stars[0] :])]
        elif stars:
            values = None
        if values is None or len(values) != len(targets):
            values = [UNKNOWN] * len(targets)
        for target, value in zip(targets, values, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, value)

    def _set_item(self, owner: Value, key: Value, value: Value) -> None:
        """Follows `owner[key] = value` for a dictionary, `sys.modules` or `os.environ`."""
        if owner == Standard("sys.modules") and isinstance(key, str):
            loaded = self.modules.loaded
            if isinstance(value, Module):
                loaded[key] = value
            else:
                loaded.setdefault(key, Module(key, has_started=True)).is_opaque = True
        elif owner == Standard("os.environ") and isinstance(key, str):
            self.bind(self.modules.library.variables, key, value)
        elif isinstance(owner, Collection) and isinstance(owner.items, dict) and _is_key(key):
            owner.items[key] = value
            self.note_change(owner)
        else:
            invalidate((owner, value))

    def _constant(self, node: ast.Constant) -> Value:
        return UNKNOWN if node.value is Ellipsis else wrapped(node.value)

    def _name(self, node: ast.Name) -> Value:
        """Returns a name's value from the scopes, star imports or built-ins, or else UNKNOWN.

        Raises RaisedError for a NameError if a failed import left the name unbound.
        """
        name, scope, module = node.id, self.scope, self.scope.module
        while scope.outer and name not in scope.names:
            scope = scope.outer
        if name not in scope.names:
            if module.stars and (value := self.modules.from_stars(module, name, self)) is not None:
                return value[0]
            if kinds := builtin_kinds(name):
                return Class(kinds)
            return standard(name) if name in BUILT_INS else UNKNOWN
        value = scope.names[name]
        if isinstance(value, Unbound):
            raise RaisedError(builtin_kinds("NameError"), value.failure)
        return value if scope.outer else module_value(module, name)

    def _attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.value_of(node.value), node.attr)

    def _subscript(self, node: ast.Subscript) -> Value:
        owner, key = self.value_of(node.value), self.value_of(node.slice)
        if isinstance(key, str) and owner == Standard("sys.modules"):
            return self.modules.loaded.get(key) or self.doubt()
        if isinstance(key, str) and owner == Standard("os.environ"):
            return self.modules.library.variable(key) or self.doubt()
        items = owner.items if isinstance(owner, Collection) else owner
        if isinstance(items, tuple | list | dict | str) and (_is_key(key) or type(key) is slice):
            try:
                found = items[key]
                return Collection(found) if isinstance(found, list) else found
            except VALUE_ERRORS:
                pass
        invalidate(owner)
        return self.doubt()

    def _slice(self, node: ast.Slice) -> Value:
        parts = [part and self.value_of(part) for part in (node.lower, node.upper, node.step)]
        return slice(*parts) if all(isinstance(p, int | None) for p in parts) else UNKNOWN

    def _tuple(self, node: ast.Tuple) -> Value:
        values = self.values_of(node.elts)
        return UNKNOWN if values is None else tuple(values)

    def _list(self, node: ast.List) -> Value:
        return Collection(self.values_of(node.elts))

    def _set(self, node: ast.Set) -> Value:
        values = self.values_of(node.elts)
        return Collection(set(values) if values and all(map(_is_key, values)) else None)

    def _dict(self, node: ast.Dict) -> Value:
        keys = [self.value_of(key) if key else UNKNOWN for key in node.keys]
        values = [self.value_of(value) for value in node.values]
        return Collection(dict(zip(keys, values, strict=True)) if all(map(_is_key, keys)) else None)

    def _joinedstr(self, node: ast.JoinedStr) -> Value:
        parts = [self.value_of(part) for part in node.values]
        return wrapped("".join(parts)) if all(isinstance(p, str) for p in parts) else UNKNOWN

    def _formattedvalue(self, node: ast.FormattedValue) -> Value:
        try:
            value = plain(self.value_of(node.value))
        except NotKnownError:
            return UNKNOWN
        if node.format_spec or node.conversion == ord("a"):
            return UNKNOWN
        return repr(value) if node.conversion == ord("r") else str(value)

    def _binop(self, node: ast.BinOp) -> Value:
        return self.combined(node.op, self.value_of(node.left), self.value_of(node.right))

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        value = self.value_of(node.operand)
        if isinstance(node.op, ast.Not):
            holds = truth(value)
            return UNKNOWN if holds is None else not holds
        return -value if isinstance(node.op, ast.USub) and isinstance(value, int) else UNKNOWN

    def _boolop(self, node: ast.BoolOp) -> Value:
        decisive = isinstance(node.op, ast.Or)
        for position, operand in enumerate(node.values):
            value = self.value_of(operand)
            if truth(value) is decisive or operand is node.values[-1]:
                return value
            if truth(value) is None:
                rest = UNKNOWN
                with self.conditional():
                    rest = self._boolop(ast.BoolOp(node.op, node.values[position + 1 :]))
                # Whatever the unknown operand is, `unknown and False` is false.
                return False if rest is False and not decisive else UNKNOWN
        return UNKNOWN

    def _ifexp(self, node: ast.IfExp) -> Value:
        holds = truth(self.value_of(node.test))
        if holds is not None:
            return self.value_of(node.body if holds else node.orelse)
        for branch in (node.body, node.orelse):
            with self.conditional():
                invalidate(self.value_of(branch))
        return UNKNOWN

    def _namedexpr(self, node: ast.NamedExpr) -> Value:
        value = self.value_of(node.value)
        self.assign(node.target, value)
        return value

    def _compare(self, node: ast.Compare) -> Value:
        left = self.value_of(node.left)
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            right = self.value_of(operand)
            try:
                if not self._holds(comparison, left, right):
                    return False
            except VALUE_ERRORS:
                return UNKNOWN
            left = right
        return True

    def _holds(self, comparison: ast.cmpop, left: Value, right: Value) -> bool:
        """Whether one comparison is true. Raises NotKnownError if an operand is not known."""
        if isinstance(comparison, ast.Is | ast.IsNot):
            return _is_same(left, right) == isinstance(comparison, ast.Is)
        if isinstance(comparison, ast.In | ast.NotIn):
            return self._contains(right, plain(left)) == isinstance(comparison, ast.In)
        left, right = plain(left), plain(right)
        if isinstance(left, VersionText) or isinstance(right, VersionText):
            left, right = _as_version(left), _as_version(right)
        return bool(_COMPARISONS[type(comparison)](left, right))

    def _contains(self, owner: Value, item: Any) -> bool:
        """Returns `item in owner`. Raises NotKnownError if the owner's contents are not known."""
        if owner == Standard("os.environ"):
            return plain(self.modules.library.variable(item)) is not None
        if isinstance(owner, Collection) and isinstance(owner.items, dict | set):
            return item in owner.items
        return item in plain(owner)

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Value:
        outer, self.scope = self.scope, Scope(self.scope.module, {}, self.scope)
        try:
            return Collection([self.value_of(node.elt) for _ in self._iterate(node.generators)])
        except NotKnownError:
            return self.doubt()
        finally:
            self.scope = outer

    _generatorexp = _listcomp

    def _iterate(self, generators: Sequence[ast.comprehension]) -> Iterator[None]:
        """Binds a comprehension's variables for each of its elements in turn."""
        first, *rest = generators
        values = members(self.value_of(first.iter))
        if values is None or len(values) > MAX_ITERATIONS:
            raise NotKnownError
        for value in values:
            self.assign(first.target, value)
            for test in first.ifs:
                if (holds := truth(self.value_of(test))) is None:
                    raise NotKnownError
                if not holds:
                    break
            else:
                if rest:
                    yield from self._iterate(rest)
                else:
                    yield
            if not self.spend():
                raise NotKnownError


BUILT_INS = frozenset(
    [
        "__import__",
        "all",
        "any",
        "bool",
        "enumerate",
        "float",
        "getattr",
        "hasattr",
        "int",
        "isinstance",
        "len",
        "list",
        "map",
        "max",
        "min",
        "range",
        "reversed",
        "set",
        "setattr",
        "sorted",
        "str",
        "tuple",
        "zip",
    ]
)


@cache
def method_name(prefix: str, kind: str) -> str:
    """Returns the name of the method that follows one kind of node, such as `_run_if`."""
    return sys.intern(prefix + kind.lower())


def module_value(module: Module, name: str) -> Value:
    """Returns one of a module's own names, as far as it can be relied on."""
    value = module.names[name]
    if isinstance(value, Deferred):
        module.names[name] = UNKNOWN  # while it is worked out, since names may go round
        value = module.names[name] = value.compute()
    if module.source and name in module.source.changed_by_functions:
        return UNKNOWN
    if isinstance(value, Collection) and module.source and module.source.may_change(name):
        invalidate(value)
    return value


def _is_key(value: Value) -> bool:
    """Whether a value is known and can be a dictionary's key."""
    return isinstance(value, str | int | None) or (
        isinstance(value, tuple) and all(map(_is_key, value))
    )


def _is_same(left: Value, right: Value) -> bool:
    """Answers `is` where one side is None, True or False, and the other is known."""
    for one, other in ((left, right), (right, left)):
        if isinstance(one, bool | None):
            return False if isinstance(other, (*_OBJECTS, tuple)) else plain(other) is one
    raise NotKnownError


def _as_version(value: Any) -> Version:
    return Version(".".join(map(str, value)) if isinstance(value, tuple) else str(value))
