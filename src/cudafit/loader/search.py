"""What is asked of a system's loader: where it looks for a library, and what it takes there."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from posixpath import basename
from typing import NamedTuple, Protocol

from cudafit.files.tree import Tree
from cudafit.model.artifact import Place, PlaceKind
from cudafit.model.binary import Binary
from cudafit.model.target import Os


class Found(NamedTuple):
    path: str
    """As the loader spells it."""
    real: str
    binary: Binary
    place: Place
    tried: tuple[Place, ...] = ()
    """The places before that one."""


class Miss(NamedTuple):
    tried: tuple[Place, ...]


@dataclass(eq=False)
class Loaded:
    found: Found
    parent: "Loaded | None"
    """Whose request first brought it in."""
    needs: dict[str, "Loaded | Miss"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return basename(self.found.path)

    def lineage(self) -> Iterator["Loaded"]:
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
        """Those of `variables` that steer it."""

    def preloads(self) -> Iterator[tuple[PlaceKind, str]]:
        """The libraries that it loads into every process."""

    def key(self, name: str) -> str | None:
        """Requests with one key get one library. None if that depends on who asks."""

    def path(self, name: str, caller: Loaded | None) -> str | None:
        """The file that a request names outright; None for a name that is searched for."""

    def places(self, name: str, caller: Loaded | None, main: Loaded | None) -> Iterator[Place]:
        """In the order of the search. `main` is the program."""

    def look(self, place: Place, name: str) -> Found | None:
        """None if the search goes on."""

    def at(self, path: str, kind: PlaceKind) -> Found | None:
        """None if the file is absent, or one that it passes over."""
