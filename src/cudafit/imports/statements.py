"""Follows statements: definitions, branches, loops, and what `try` does with an exception."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from cudafit.imports.calls import Arguments, Calls, Keywords
from cudafit.imports.expressions import MAX_ITERATIONS, method_name
from cudafit.imports.state import Guard, Modules
from cudafit.imports.values import (
    UNKNOWN,
    Class,
    Collection,
    Error,
    Function,
    Module,
    NotKnownError,
    RaisedError,
    Scope,
    Standard,
    Unbound,
    Value,
    builtin_kinds,
    invalidate,
    members,
    truth,
)
from cudafit.model.imports import ImportFailure

_MAX_CALL_DEPTH = 8
_TRANSPARENT_DECORATORS = ("lru_cache", "cache")
_EVERYTHING = frozenset({"BaseException"})
_STANDARD_EXCEPTIONS = {
    "importlib.metadata.PackageNotFoundError": "PackageNotFoundError",
    "packaging.version.InvalidVersion": "InvalidVersion",
}


class _JumpError(Exception):
    """A `return`, `break` or `continue`."""

    def __init__(self, statement: ast.stmt, value: Value = None) -> None:
        self.statement, self.value = statement, value


@dataclass
class _Block:
    """A function's body, or a loop."""

    is_function: bool
    left_at: int | None = None
    """The mark from which it may have been left already, under an unknown condition."""


class Statements(Calls):
    """Runs one module. Each kind of statement has a method named for it, such as `_run_if`."""

    def __init__(self, module: Module, modules: Modules) -> None:
        super().__init__(module, modules)
        self._blocks: list[_Block] = []
        self._handling: list[RaisedError] = []
        self._depth = 0

    def run(self, statements: Sequence[ast.stmt]) -> None:
        """Follows the statements in turn, skipping kinds that it does not model.

        Raises RaisedError where the code would raise.
        """
        for statement in statements:
            self.line = statement.lineno
            self.spend()
            if method := getattr(self, method_name("_run_", type(statement).__name__), None):
                method(statement)
            elif not isinstance(statement, ast.Pass | ast.Delete):
                self._skip(statement)

    def run_function(self, function: Function, arguments: Arguments, keywords: Keywords) -> Value:
        """Returns the result of a function in the source.

        Raises NotKnownError if it is not followed.
        """
        module, node = function.scope.module, function.node
        is_wanted = self.module.is_sound or not module.is_sound
        if not (is_wanted and module.source and self._depth < _MAX_CALL_DEPTH and self.spend()):
            raise NotKnownError
        if not (body := module.source.body_of(node)):
            raise NotKnownError
        if "nonlocal" in module.source.text and _shares_variables(body):
            raise NotKnownError
        scope = Scope(module, _parameters(function, arguments, keywords), function.scope)
        outer, line = self.scope, self.line
        result: Value = UNKNOWN
        self.scope, self._depth = scope, self._depth + 1
        try:
            with self._block(is_function=True) as block:
                try:
                    self.run(body)
                    result = None
                except _JumpError as jump:
                    result = jump.value
        finally:
            self.scope, self.line, self._depth = outer, line, self._depth - 1
        return result if block.left_at is None else UNKNOWN

    @contextmanager
    def _block(self, is_function: bool) -> Iterator[_Block]:
        """Wraps a function's body or a loop.

        Once it may have been left, the rest of it is conditional.
        """
        block = _Block(is_function)
        self._blocks.append(block)
        try:
            yield block
        except RaisedError:
            if block.left_at is None:
                raise
            self.doubt()
            self.module.may_raise |= not self.guards
        except _JumpError as jump:
            if block.left_at is None:
                raise
            self._may_jump(jump)
        finally:
            self._blocks.pop()
            if block.left_at is not None:
                self.conditions -= 1
                self.forget(block.left_at)

    def _may_jump(self, jump: _JumpError) -> None:
        """Notes that a jump may have happened, which makes the rest of its block conditional."""
        invalidate(jump.value)
        is_return = isinstance(jump.statement, ast.Return)
        block = next((b for b in reversed(self._blocks) if b.is_function == is_return), None)
        if block and block.left_at is None:
            block.left_at = self.mark()
            self.conditions += 1

    def _maybe_run(self, run: Callable[[], None]) -> RaisedError | None:
        """Follows code that may not run, and returns what it would be sure to raise."""
        raised = None
        try:
            with self.conditional():
                try:
                    run()
                except RaisedError as error:
                    raised = error
                    raise
        except _JumpError as jump:
            self._may_jump(jump)
        return raised

    def _skip(self, statement: ast.stmt) -> None:
        """Passes over a statement, and makes unknown all that it names or binds."""
        self.doubt()
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                invalidate(self.scope.names.get(node.id))
            if isinstance(node, ast.Return):
                self._may_jump(_JumpError(node))
            for name in _bound_by(node):
                self.bind(self.scope.names, name, UNKNOWN)

    def _run_expr(self, node: ast.Expr) -> None:
        self.value_of(node.value)

    def _run_assign(self, node: ast.Assign) -> None:
        value = self.value_of(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _run_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._run_assign(ast.Assign([node.target], node.value, lineno=node.lineno))

    def _run_augassign(self, node: ast.AugAssign) -> None:
        before, operand = self.value_of(node.target), self.value_of(node.value)
        result = self.combined(node.op, before, operand)
        invalidate(before)  # a list is changed in place, under all of its names
        self.assign(node.target, result)

    def _run_global(self, node: ast.Global) -> None:
        """Follows a function that keeps a flag so as to do its work once, as on its first call.

        If a call out of sight came first, that one did the same work.
        """
        module = self.scope.module
        for name in node.names:
            is_its_own = module.source and module.source.changed_by_functions[name] == 1
            first = module.names.get(name, UNKNOWN)
            if self.scope.outer and is_its_own and (first is None or first is False):
                self.scope.names[name], module.names[name] = first, UNKNOWN

    def _run_import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            with self._binding([alias.asname or top]):
                value = self.modules.imported(alias.name, self)
            if not alias.asname and top != alias.name:
                value = self.modules.imported(top, self)
            self.bind(self.scope.names, alias.asname or top, value)

    def _run_importfrom(self, node: ast.ImportFrom) -> None:
        with self._binding([alias.asname or alias.name for alias in node.names]):
            module = self.modules.imported(self.absolute_name(node), self)
            for alias in node.names:
                if alias.name == "*":
                    self.scope.module.stars.append(module)
                else:
                    value = self.modules.imported_from(module, alias.name, self)
                    self.bind(self.scope.names, alias.asname or alias.name, value)

    def absolute_name(self, node: ast.ImportFrom) -> str:
        """Returns the full name of the module that a `from` import names."""
        module = self.scope.module
        parts = module.name.split(".")
        # One dot means the module itself if it is a package, and else its parent.
        levels_up = node.level - 1 if module.folders else node.level
        above = parts[: len(parts) - levels_up] if node.level else []
        return ".".join([*above, *filter(None, [node.module])])

    @contextmanager
    def _binding(self, names: list[str]) -> Iterator[None]:
        """Wraps an import. If that fails, the names it was to bind are marked as Unbound."""
        try:
            yield
        except RaisedError as error:
            for name in names:
                if name not in self.scope.names and not self.scope.module.stars:
                    self.bind(self.scope.names, name, Unbound(error.failure))
            raise

    def _run_functiondef(self, node: ast.FunctionDef) -> None:
        signature = node.args
        for decorator in node.decorator_list:
            # Decorators are looked up and not called: few of them load anything.
            self.value_of(_without_call(decorator))
        positional = [*signature.posonlyargs, *signature.args]
        pairs = zip(positional[::-1], signature.defaults[::-1], strict=False)
        named_pairs = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        defaults = {a.arg: self.value_of(d) for a, d in (*pairs, *named_pairs) if d}
        if self._reads_annotations():
            annotations = (a.annotation for a in (*positional, *signature.kwonlyargs))
            for annotation in filter(None, (*annotations, node.returns)):
                self.value_of(annotation)
        invalidate(tuple(defaults.values()))
        if self._depth:
            # Code that is not followed may call it, and so change the lists that it closes over.
            names = (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
            invalidate(tuple(self.scope.names.get(name) for name in names))
        function = Function(node, self.scope, defaults) if runs_as_written(node) else UNKNOWN
        self.bind(self.scope.names, node.name, function)

    def _reads_annotations(self) -> bool:
        """Whether a `def` evaluates its annotations, in this Python and this module."""
        is_put_off = self.scope.module.names.get("annotations") is not None
        return self.modules.library.reads_annotations and not is_put_off

    def _run_classdef(self, node: ast.ClassDef) -> None:
        for decorator in node.decorator_list:
            self.value_of(_without_call(decorator))
        bases = [self.value_of(base) for base in node.bases]
        outer, self.scope = self.scope, Scope(self.scope.module, {}, self.scope)
        try:
            self.run(node.body)
        finally:
            self.scope = outer
        self.bind(outer.names, node.name, Class(frozenset({node.name}).union(*map(_kinds, bases))))

    def _run_if(self, node: ast.If) -> None:
        holds = truth(self.value_of(node.test))
        if holds is None:
            if_so = self._maybe_run(lambda: self.run(node.body))
            if_not = self._maybe_run(lambda: self.run(node.orelse))
            if if_so and if_not and if_so.kinds == if_not.kinds:
                raise if_not
        else:
            self.run(node.body if holds else node.orelse)

    def _run_for(self, node: ast.For) -> None:
        values = members(self.value_of(node.iter))
        if values is None or len(values) > MAX_ITERATIONS or not self.spend():
            # An earlier iteration may have set what a later one reads.
            self._skip(node)
            self._maybe_run(lambda: self._loop(node, [UNKNOWN]))
        else:
            self._loop(node, values)

    def _loop(self, node: ast.For, values: list[Value]) -> None:
        """Runs a `for` loop's body for each value, and then its `else`."""
        with self._block(is_function=False):
            for value in values:
                self.assign(node.target, value)
                try:
                    self.run(node.body)
                except _JumpError as jump:
                    if isinstance(jump.statement, ast.Break):
                        return
                    if isinstance(jump.statement, ast.Return):
                        raise
            self.run(node.orelse)

    def _run_return(self, node: ast.Return) -> None:
        value = self.value_of(node.value) if node.value else None
        if self._depth:
            raise _JumpError(node, value)

    def _run_break(self, node: ast.Break | ast.Continue) -> None:
        if self._blocks:
            raise _JumpError(node)

    _run_continue = _run_break

    def _run_with(self, node: ast.With) -> None:
        caught: set[str] = set()
        for item in node.items:
            call = item.context_expr
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("suppress"):
                caught.update(*(self._caught_by(kind) for kind in call.args))
            elif isinstance(call, ast.Call) and not _passes_errors_on(call):
                caught |= _EVERYTHING
            self.doubt()
            if item.optional_vars:
                self.assign(item.optional_vars, UNKNOWN)
        self._run_guarded_body(
            node.body, [(Guard(frozenset(caught), True), None)] if caught else []
        )

    def _run_try(self, node: ast.Try) -> None:
        clauses = [(Guard(self._caught_by(h.type), swallows(h)), h) for h in node.handlers]
        try:
            self._run_guarded_body(node.body, clauses, node.orelse)
        finally:
            self.run(node.finalbody)

    def _run_guarded_body(
        self,
        body: list[ast.stmt],
        clauses: Sequence[tuple[Guard, ast.ExceptHandler | None]],
        otherwise: Sequence[ast.stmt] = (),
    ) -> None:
        """Runs the body of a `try` or `with`, and then the handler or `else` that follows.

        If the body may have raised unseen, each of those is run as conditional code.
        """
        mark, doubts, first_step = self.mark(), self.doubts, len(self.module.steps)
        ending: RaisedError | _JumpError | None = None
        self.guards.append([guard for guard, _ in clauses])
        try:
            self.run(body)
        except (RaisedError, _JumpError) as error:
            ending = error
        finally:
            self.guards.pop()
        # A handler that raises again leaves no way on but through the body.
        may_turn_off = self.doubts > doubts and any(guard.swallows for guard, _ in clauses)
        if isinstance(ending, RaisedError):
            handlers = [handler for guard, handler in clauses if guard.catches & ending.kinds]
            if handlers and handlers[0] and handlers[0].type and not may_turn_off:
                self.value_of(handlers[0].type)  # it may name what the failed import was to bind
            if not handlers:
                raise ending
            if may_turn_off:
                self.forget(mark)
            with self._guarding_nothing_if_it_fails(first_step):
                self._handle(handlers[0], ending)
        elif may_turn_off:
            if ending:
                self._may_jump(ending)
            else:
                self._maybe_run(lambda: self.run(otherwise))
            self.forget(mark)
            for _, handler in clauses:
                self._maybe_run(lambda handler=handler: self._handle(handler, None))  # type: ignore[misc]
        elif ending:
            raise ending
        else:
            self.run(otherwise)

    @contextmanager
    def _guarding_nothing_if_it_fails(self, first_step: int) -> Iterator[None]:
        """Wraps a handler. If that raises too, the steps since `first_step` become unguarded."""
        try:
            yield
        except RaisedError:
            if not self.guards:
                steps = self.module.steps
                steps[first_step:] = [s._replace(is_guarded=False) for s in steps[first_step:]]
            raise

    def _handle(self, handler: ast.ExceptHandler | None, error: RaisedError | None) -> None:
        """Runs an `except` clause, for this error or, with None, for an unknown one."""
        if error:
            self.caught.append(error.failure)
        if handler is None:
            return
        if handler.name:
            value = Error(error.kinds, failure=error.failure) if error else UNKNOWN
            self.bind(self.scope.names, handler.name, value)
        if not error:
            self.run(handler.body)
            return
        self._handling.append(error)
        try:
            self.run(handler.body)
        except RaisedError as later:
            # What went wrong first is the cause. The rest is a fallback, or a kinder message.
            raise RaisedError(later.kinds, error.failure) from None
        finally:
            self._handling.pop()

    def _caught_by(self, node: ast.expr | None) -> frozenset[str]:
        """Returns the names that a clause catches. One that is not known may catch anything."""
        try:
            value = self.value_of(node) if node else UNKNOWN
        except RaisedError:
            value = UNKNOWN  # Python looks only once something is raised
        names = set()
        kinds = value if isinstance(value, tuple) else (value,)
        for kind in kinds:
            if isinstance(kind, Class):
                names.add(max(kind.kinds, key=lambda name: len(builtin_kinds(name)) or 99))
            else:
                names.add(_STANDARD_EXCEPTIONS.get(getattr(kind, "name", ""), "BaseException"))
        return frozenset(names)

    def _run_raise(self, node: ast.Raise) -> None:
        if node.exc is None and self._handling:
            raise self._handling[-1]
        value = self.value_of(node.exc) if node.exc else UNKNOWN
        if isinstance(value, Error) and value.failure:
            raise RaisedError(value.kinds, value.failure)
        kinds = value.kinds if isinstance(value, Error | Class) else builtin_kinds("Exception")
        self.line = node.lineno
        raise RaisedError(kinds, self._refusal(getattr(value, "text", "") or _words_of(node)))

    def _run_assert(self, node: ast.Assert) -> None:
        holds = truth(self.value_of(node.test))
        if holds is False:
            raise RaisedError(builtin_kinds("AssertionError"), self._refusal(_words_of(node)))
        if holds is None:
            self.doubt()

    def _refusal(self, text: str) -> ImportFailure:
        """Returns why the code chose to raise. It may only be reporting what it caught."""
        if unloaded := [failure for failure in self.caught if failure.kind == "library"]:
            return replace(
                unloaded[0],
                files=tuple(dict.fromkeys(path for each in unloaded for path in each.files)),
                sonames=tuple(dict.fromkeys(name for each in unloaded for name in each.sonames)),
            )
        consulted = [name for name in self.module.consulted if name != self.module.owner]
        if self.caught and not consulted:
            return self.caught[-1]
        failure = ImportFailure(
            kind="refusal",
            text=text,
            suppliers=tuple(consulted[::-1]),
            has_grounds=bool(consulted or self.has_looked_at_files),
        )
        return self.placed(failure)


def runs_as_written(function: ast.FunctionDef) -> bool:
    """Whether a function has no decorator that may change what a call of it does."""
    names = (ast.unparse(_without_call(decorator)) for decorator in function.decorator_list)
    return all(name.endswith(_TRANSPARENT_DECORATORS) for name in names)


def _without_call(decorator: ast.expr) -> ast.expr:
    return decorator.func if isinstance(decorator, ast.Call) else decorator


def _parameters(function: Function, arguments: Arguments, keywords: Keywords) -> dict[str, Value]:
    """Returns the values of a function's parameters for one call."""
    signature = function.node.args
    positional = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    every = [*positional, *(parameter.arg for parameter in signature.kwonlyargs)]
    names = dict.fromkeys(every, UNKNOWN) | function.defaults
    names |= dict(zip(positional, arguments, strict=False))
    names |= {name: value for name, value in keywords.items() if name in every}
    if signature.vararg:
        names[signature.vararg.arg] = tuple(arguments[len(positional) :])
    if signature.kwarg:
        names[signature.kwarg.arg] = Collection({k: keywords[k] for k in keywords.keys() - every})
    return names


def _shares_variables(body: Sequence[ast.stmt]) -> bool:
    """Whether a function lets another set its variables, which may happen out of sight."""
    return any(isinstance(node, ast.Nonlocal) for statement in body for node in ast.walk(statement))


def _bound_by(node: ast.AST) -> list[str]:
    """Returns the name that one node binds, if any, in a list."""
    if isinstance(node, ast.Name):
        return [node.id] if isinstance(node.ctx, ast.Store) else []
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    return [name] if isinstance(name := getattr(node, "name", None), str) else []


def _kinds(base: Value) -> frozenset[str]:
    """Returns the known names of a base class and of its own bases."""
    if isinstance(base, Standard):
        return frozenset({base.name})
    return base.kinds if isinstance(base, Class) else frozenset()


def swallows(handler: ast.ExceptHandler) -> bool:
    """Whether an `except` clause ends without raising."""
    return not isinstance(handler.body[-1], ast.Raise)


def _passes_errors_on(call: ast.Call) -> bool:
    """Whether a context manager is sure not to swallow an exception, as far as its name says."""
    name = ast.unparse(call.func).lower()
    return not any(word in name for word in ("import", "error", "except", "ignore", "optional"))


def _words_of(node: ast.stmt) -> str:
    """Returns the strings of a message that cannot be worked out whole."""
    texts = (n.value for n in ast.walk(node) if isinstance(n, ast.Constant))
    return " ... ".join(text.strip() for text in texts if isinstance(text, str) and text.strip())
