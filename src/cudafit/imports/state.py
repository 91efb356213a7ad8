"""The state of one module's dry run: what is sure, what guards it, and what it has met."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from cudafit.imports.standard_library import StandardLibrary
from cudafit.imports.values import (
    UNKNOWN,
    Collection,
    ImportStep,
    Module,
    RaisedError,
    Scope,
    Value,
    builtin_kinds,
)
from cudafit.model.imports import ImportFailure

_MAX_STEPS = 30_000


class Guard(NamedTuple):
    """An `except` clause."""

    catches: frozenset[str]
    swallows: bool


class Modules(Protocol):
    """What a running module asks of the import system. `Importer` explains each call."""

    library: StandardLibrary
    loaded: dict[str, Module]

    def imported(self, name: str, state: "ImportState") -> Value: ...
    def imported_from(self, module: Value, name: str, state: "ImportState") -> Value: ...
    def attribute(self, module: Module, name: str, state: "ImportState") -> Value: ...
    def from_stars(
        self, module: Module, name: str, state: "ImportState"
    ) -> tuple[Value] | None: ...
    def find_spec(self, name: str, folders: list[str] | None = None) -> Value: ...
    def version_of(self, distribution: str, state: "ImportState") -> Value: ...
    def load(self, target: Value, exception: str, state: "ImportState") -> None: ...
    def library_beside(self, module: Module, names: list[str]) -> Value: ...
    def add_to_path(self, folder: Value) -> None: ...


class ImportState:
    """What the dry run of one module keeps track of, whatever statement is running."""

    def __init__(self, module: Module, modules: Modules) -> None:
        self.module, self.modules = module, modules
        self.scope = Scope(module, module.names)
        self.line = 0
        self.doubts = 0
        """Counts the things so far that may have raised without being seen to."""
        self.caught: list[ImportFailure] = []
        self.has_looked_at_files = False
        self.guards: list[list[Guard]] = []
        self.conditions = 0
        """How many unknown conditions the running code depends on."""
        self._steps_left = _MAX_STEPS
        self._changes: list[tuple[dict[str, Value], str] | Collection] = []

    def spend(self) -> bool:
        """Counts one step of work, and returns whether there is any left."""
        self._steps_left -= 1
        return self._steps_left > 0

    def doubt(self) -> Value:
        """Notes that something unknown happened, and returns UNKNOWN."""
        self.doubts += 1
        return UNKNOWN

    def bind(self, names: dict[str, Value], name: str, value: Value) -> None:
        """Sets a name, and logs the change so that `forget` can make it unknown."""
        names[name] = value
        self._changes.append((names, name))

    def note_change(self, collection: Collection) -> None:
        """Logs a change to a collection, so that `forget` can make it unknown."""
        self._changes.append(collection)

    def mark(self) -> int:
        """Returns the present position in the log of changes, to pass to `forget`."""
        return len(self._changes)

    def forget(self, mark: int) -> None:
        """Makes unknown all that was set since the mark, since it may not have been."""
        for change in self._changes[mark:]:
            if isinstance(change, Collection):
                change.items = None
            else:
                change[0][change[1]] = UNKNOWN

    @contextmanager
    def conditional(self) -> Iterator[None]:
        """Wraps code that may not run: what it sets is forgotten, what it raises is a doubt."""
        mark = self.mark()
        self.conditions += 1
        try:
            yield
        except RaisedError:
            self.doubt()
            self.module.may_raise |= not self.guards
        finally:
            self.conditions -= 1
            self.forget(mark)

    def note_step(
        self, target: Module | str, exception: str, failed: bool = False, more: bool = False
    ) -> None:
        """Records an import or a load, which would raise this exception if it failed."""
        kinds = builtin_kinds(exception)
        nearest = (next((g for g in guards if g.catches & kinds), None) for guards in self.guards)
        is_guarded = any(guard and guard.swallows for guard in nearest)
        is_needed = not (is_guarded or self.conditions)
        # An attempt that may not happen, and that is caught if it fails, can fail no import.
        more = more and not (is_guarded and self.conditions)
        self.module.steps.append(ImportStep(target, is_needed, is_guarded, failed, more))

    def consult(self, package: str) -> None:
        """Notes that a package's version was read."""
        self.module.consulted.pop(package, None)
        self.module.consulted[package] = None

    def raised(self, exception: str, failure: ImportFailure) -> RaisedError:
        """Returns the built-in exception of this name, as raised by the line that is running."""
        return RaisedError(builtin_kinds(exception), self.placed(failure))

    def placed(self, failure: ImportFailure) -> ImportFailure:
        """Returns the failure with the file, line and package of the running code."""
        module = self.scope.module
        file = module.name.replace(".", "/") + ("/__init__.py" if module.folders else ".py")
        return replace(failure, place=f"{file}, line {self.line}", importer=module.owner)
