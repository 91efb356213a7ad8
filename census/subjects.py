"""The packages and frameworks that the census draws from, and what their users run."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

FOLDER = Path(__file__).parent


class Subject(Struct, frozen=True, forbid_unknown_fields=True):
    """A row of frameworks.toml or of a file in packages/. The columns are explained there."""

    beside: str = ""
    imports: str = ""
    use: str = ""
    gpu: str = ""
    releases: tuple[str, ...] = ()
    weight: float = 0


def _read(path: Path) -> dict[str, Subject]:
    return msgspec.toml.decode(path.read_bytes(), type=dict[str, Subject])


@cache
def frameworks() -> dict[str, Subject]:
    return _read(FOLDER / "frameworks.toml")


@cache
def package_lists() -> dict[str, dict[str, Subject]]:
    """Returns each file of packages/, by its name."""
    return {path.stem: _read(path) for path in sorted(FOLDER.glob("packages/*.toml"))}


def subject_named(name: str) -> Subject:
    tables = (frameworks(), *package_lists().values())
    return next(table[name] for table in tables if name in table)
