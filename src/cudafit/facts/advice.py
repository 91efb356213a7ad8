"""The cures that `explain` offers: the shared ones of advice.toml, and each project's own."""

from functools import cache
from typing import Any

from msgspec import Struct, to_builtins

from cudafit.facts.loading import load_table
from cudafit.facts.project import projects
from cudafit.facts.project_records import AdviceRow
from cudafit.model.findings import Cause


class LibraryWheel(Struct, frozen=True, forbid_unknown_fields=True):
    """The wheel that has one of NVIDIA's libraries, and the CUDA that it is for."""

    cuda: str
    wheel: str


class Advice(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of advice.toml."""

    fixes: dict[str, AdviceRow]
    libraries: dict[str, LibraryWheel]
    extensions: dict[str, str]
    old_conda_releases: dict[str, tuple[str, ...]]
    causes: dict[Cause, dict[str, Any]] = {}
    """A user's own wording, laid over that of causes.toml."""


@cache
def advice() -> Advice:
    """Returns advice.toml with the projects' rows added. A user's advice.toml may change any."""
    own = {name: row for facts in projects().values() for name, row in facts.fixes.items()}
    return load_table("advice", Advice, additions={"fixes": to_builtins(own)})


def advice_row(name: str) -> AdviceRow | None:
    return advice().fixes.get(name)


def with_rows_ahead(name: str) -> list[AdviceRow]:
    """Returns the row of this name, after the rows that ask to be offered ahead of it."""
    rows = advice().fixes
    ahead = [row for row in rows.values() if row.ahead_of == name]
    return [*ahead, rows[name]] if name in rows else []
