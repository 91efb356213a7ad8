"""Why a Python import fails, as far as its source text shows."""

from typing import Literal

from msgspec import Struct

FailureKind = Literal["module", "name", "library", "refusal"]
"""A module or a name is missing, a library does not load, or the code raises by its own choice."""


class ImportFailure(Struct, frozen=True, kw_only=True):
    """The error that an import would raise, and what leads to it."""

    kind: FailureKind
    text: str
    """The error, much as Python would word it."""
    place: str = ""
    """The file and line at which it is raised."""
    importer: str | None = None
    """The package that holds that line."""
    missing: str = ""
    """The module, or the module and the name."""
    suppliers: tuple[str, ...] = ()
    """The package that lacks it or, for a refusal, those whose versions were looked at."""
    files: tuple[str, ...] = ()
    """The binaries that do not load."""
    sonames: tuple[str, ...] = ()
    """The libraries that were asked for by name and not found. Any one of them would do."""
    has_grounds: bool = True
    """False for a refusal that rests on no version and no file, and so may be misread."""
    may_be_supplied: bool = False
    """What is lacking may come with the machine, or with the environment that is installed into."""
    chain: tuple[str, ...] = ()
    """The modules that lead to the line, from the first that is imported."""
