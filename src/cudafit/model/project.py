"""What a project's files say besides their packages: who asked for what, and what was not read."""

from typing import Literal

from msgspec import Struct

Form = Literal["requirements", "pep508", "poetry", "shell", "conda", "fixed"]
"""How a line spells a requirement. A fixed line, such as a lock's, is not edited by hand."""

Uncertainty = Literal["nothing", "open", "libraries", "unpinned", "base", "everything"]
"""What something unread could change.

- open: it may add GPU code.
- libraries: it may also supply what is missing.
- unpinned: it may also hold the packages whose release is left open.
- base: the same of a base image, which decides nothing once the lines settle the GPU software.
- everything: it may replace any package.
"""


class Line(Struct, frozen=True):
    """A line of one of a project's files."""

    file: str
    number: int = 1
    token: str = ""
    """The requirement, as it stands in that line."""
    form: Form = "fixed"

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


class Gap(Struct, frozen=True):
    """A part of a project that was not read or not judged, and what it could change."""

    line: Line
    summary: str
    uncertainty: Uncertainty = "open"
    is_bare: bool = False
    """A base image of a kind that holds no framework."""
    pin: tuple[str, str] | None = None
    """The name and the exact version of a package that could not be had."""


class Service(Struct, frozen=True):
    """A container that a Compose file or a Kubernetes manifest starts."""

    line: Line
    kind: Literal["compose", "kubernetes"]
    asks_for_gpu: bool
    another_asks: bool = False


class Project(Struct, frozen=True, kw_only=True):
    """The files that declare an artifact, and the line that asks for each package."""

    start: Line
    """Where a finding points if no line brought its package."""
    texts: dict[str, str] = {}
    """The files that were read."""
    lines: dict[str, Line] = {}
    """For each package that is asked for by name."""
    pinned: frozenset[str] = frozenset()
    gaps: tuple[Gap, ...] = ()
    remarks: tuple[str, ...] = ()
    adds_system_packages: bool = False
    service: Service | None = None
