"""The libraries of one imagined process, loaded breadth first and once per soname."""

from collections import deque
from collections.abc import Callable
from copy import copy
from posixpath import dirname

from cudafit.loader.search import Found, LibrarySearch, Loaded, Miss
from cudafit.model.artifact import Place, PlaceKind

Rescue = Callable[[str], Found | None]
"""Finds a library that the search does not, because something would have loaded it by path."""


class Process:
    """The libraries that a process has loaded, and the loading of more."""

    def __init__(
        self, search: LibrarySearch, program: str | None = None, rescue: Rescue | None = None
    ) -> None:
        """Loads the program and the preloads. With no program, it stands for any program."""
        self.search = search
        self.main: Loaded | None = None
        self.preloaded: list[Loaded] = []
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[str, Loaded] = {}
        pending: deque[Loaded] = deque()
        # The kernel follows links to a program, so its $ORIGIN is its real folder.
        real = search.tree.resolve(program) if program else None
        if found := real and search.at(real, PlaceKind.PROGRAM):
            self.main = self._add(found, None, pending)
        for kind, name in search.preloads():
            if isinstance(result := self._find(name, self.main), Found):
                result = result._replace(place=Place(kind, result.place.folder))
                self.preloaded.append(self._add(result, None, pending))
        self._load_needs(pending, rescue)

    def fork(self) -> "Process":
        """Returns a copy that can load more libraries without changing this process."""
        child = copy(self)
        child._by_name = dict(self._by_name)
        child._by_file = dict(self._by_file)
        return child

    def joined(self, other: "Process") -> "Process":
        """Returns this process after it has also loaded what the other has."""
        child = self.fork()
        child._by_name = other._by_name | self._by_name
        child._by_file = other._by_file | self._by_file
        return child

    def libraries(self) -> list[Loaded]:
        """Returns all that is loaded."""
        return list(self._by_file.values())

    def has(self, name: str) -> bool:
        """Whether a library of this name is loaded."""
        return self.search.key(name) in self._by_name

    def open(
        self, name: str, caller: Loaded | None = None, rescue: Rescue | None = None
    ) -> Loaded | Miss:
        """Loads a library and its dependencies as dlopen does, by path or by name."""
        pending: deque[Loaded] = deque()
        result = self._request(name, caller or self.main, pending, rescue)
        self._load_needs(pending, rescue)
        return result

    def _load_needs(self, pending: deque[Loaded], rescue: Rescue | None) -> None:
        """Loads the dependencies of the pending libraries, breadth first."""
        while pending:
            loaded = pending.popleft()
            for name in loaded.found.binary.linkage.needed:
                loaded.needs[name] = self._request(name, loaded, pending, rescue)

    def _request(
        self, name: str, caller: Loaded | None, pending: deque[Loaded], rescue: Rescue | None
    ) -> Loaded | Miss:
        """Returns the library for a name: one that is loaded already, or else one that is found."""
        key = self.search.key(name)
        if key in self._by_name:
            return self._by_name[key]
        result = self._find(name, caller)
        if isinstance(result, Miss):
            if not (rescued := rescue and rescue(name)):
                return result
            result = rescued
        loaded = self._add(result, caller, pending)
        if key is not None:
            self._by_name[key] = loaded
        return loaded

    def _add(self, found: Found, parent: Loaded | None, pending: deque[Loaded]) -> Loaded:
        """Returns a file's Loaded record. A new one is registered, and queued in `pending`."""
        if found.real not in self._by_file:
            loaded = self._by_file[found.real] = Loaded(found, parent)
            pending.append(loaded)
            if (soname := found.binary.linkage.soname) and (key := self.search.key(soname)):
                self._by_name.setdefault(key, loaded)
        return self._by_file[found.real]

    def _find(self, name: str, caller: Loaded | None) -> Found | Miss:
        """Returns the file that the search picks for a name, or the places that it tried."""
        if (path := self.search.path(name, caller)) is not None:
            kind = PlaceKind.PATH
            return self.search.at(path, kind) or Miss((Place(kind, dirname(path)),))
        tried: list[Place] = []
        for place in self.search.places(name, caller, self.main):
            if found := self.search.look(place, name):
                return found._replace(tried=tuple(tried))
            tried.append(place)
        return Miss(tuple(tried))
