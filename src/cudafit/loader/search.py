"""The interface of a system's loader, and the records of what it finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from posixpath import basename
from typing import NamedTuple, Protocol

from cudafit.files.tree import Tree
from cudafit.model.artifact import Place, PlaceKind
from cudafit.model.binary import Binary
from cudafit.model.target import Os


class Found(NamedTuple):
    """A file that the search picked, and where."""

    path: str
    """As the loader spells it."""
    real: str
    binary: Binary
    place: Place
    tried: tuple[Place, ...] = ()
    """The places before that one."""


class Miss(NamedTuple):
    """A search that found nothing."""

    tried: tuple[Place, ...]


@dataclass(eq=False)
class Loaded:
    """A file in a process, with the outcome for each library that it needs."""

    found: Found
    parent: "Loaded | None"
    """Whose request first brought it in."""
    needs: dict[str, "Loaded | Miss"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return basename(self.found.path)

    def lineage(self) -> Iterator["Loaded"]:
        """Yields this file, then the one that brought it in, and so on up."""
        link: Loaded | None = self
        while link:
            yield link
            link = link.parent


class LibrarySearch(Protocol):
    """One system's loader, with its settings."""

    tree: Tree
    arch: str
    os: Os
    variables: Mapping[str, str]
    has_system: bool
    """If not, only the paths in the binaries themselves count."""

    def own_variables(self) -> dict[str, str]:
        """Returns those of `variables` that steer this loader."""

    def preloads(self) -> Iterator[tuple[PlaceKind, str]]:
        """Yields the libraries that it loads into every process, each with the reason."""

    def key(self, name: str) -> str | None:
        """Returns the key under which requests share one library; None if the caller matters."""

    def path(self, name: str, caller: Loaded | None) -> str | None:
        """Returns the file that a request names outright; None for a name that is searched for."""

    def places(self, name: str, caller: Loaded | None, main: Loaded | None) -> Iterator[Place]:
        """Yields the places to look in, in the order of the search. `main` is the program."""

    def look(self, place: Place, name: str) -> Found | None:
        """Returns the library of this name in one place, or None if the search goes on."""

    def at(self, path: str, kind: PlaceKind) -> Found | None:
        """Returns the file at a path, or None if it is absent or the loader passes it over."""
