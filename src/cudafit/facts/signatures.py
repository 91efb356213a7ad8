"""The messages that `explain` recognises, and what it says about each cause."""

import re
from functools import cache
from typing import Literal

from msgspec import MsgspecError, Struct, convert, to_builtins

from cudafit.facts.advice import advice, advice_row
from cudafit.facts.advisories import advisories
from cudafit.facts.causes import CauseRow, causes, has_trait
from cudafit.facts.loading import load_table
from cudafit.model.errors import CudafitError
from cudafit.model.findings import Cause

ADVISORY = "advisory "
"""The name of an advisory's signature starts with this."""

_FAMILIES = (
    "driver",
    "gpu-code",
    "loader",
    "windows",
    "build",
    "containers",
    "amd",
    "not-the-stack",
    "python",
    "everyday",
    "context",
    "gist",
)


class Route(Struct, frozen=True, forbid_unknown_fields=True):
    """Hands a match on to another signature, if its value fits one of these shell patterns."""

    to: str
    code: tuple[str, ...] = ()
    library: tuple[str, ...] = ()
    symbol: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    module: tuple[str, ...] = ()


class Signature(Struct, frozen=True, forbid_unknown_fields=True):
    """A message that `explain` recognises. docs/explain.md describes each field."""

    messages: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    near: tuple[tuple[str, ...], ...] = ()
    not_with: tuple[str, ...] = ()
    fallback: bool = False
    routes: tuple[Route, ...] = ()
    sets: dict[str, str] = {}
    causes: tuple[Cause, ...] = ()
    follows: tuple[Cause, ...] = ()
    level: Literal["error", "vague", "warning", "harmless", "clue"] = "error"
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()
    wont_help: str = ""
    doubt: str = ""
    test: str = ""
    fixes: tuple[str, ...] = ()
    likelier: dict[str, Cause] = {}
    source: str = ""
    example: str = ""

    @property
    def is_last_resort(self) -> bool:
        """Whether it says no more than that some program failed."""
        is_general = {*self.causes} - {"import-error"} in (
            {"not-a-stack-problem"},
            {"build-failed"},
        )
        return self.fallback and self.level == "vague" and is_general

    @property
    def deeper_causes(self) -> set[Cause]:
        """The causes that can bring this message about, besides its own."""
        stoppers = (cause for cause in causes() if has_trait(cause, "stops-cuda"))
        return {*self.follows, *(stoppers if "any-driver-fault" in self.follows else ())}


@cache
def wording_of(cause: Cause) -> CauseRow:
    """Returns a cause's row, with the user's own wording laid over it."""
    try:
        row = convert(to_builtins(causes()[cause]) | advice().causes.get(cause, {}), CauseRow)
    except MsgspecError as error:
        raise CudafitError(f"advice.toml: causes.{cause}: {error}") from None
    if unknown := [name for name in row.fixes if not advice_row(name)]:
        raise CudafitError(f"cause {cause} refers to {unknown[0]}, which no table has")
    return row


@cache
def signatures() -> dict[str, Signature]:
    """Returns every signature by its name, those that are made from advisories too."""
    rows: dict[str, Signature] = {}
    for family in _FAMILIES:
        rows |= load_table(f"signatures-{family}", dict[str, Signature])
    for name, advisory in advisories().items():
        # They name no cause, since that depends on the versions: see explain/advisories.py.
        messages = tuple(re.sub(r"[{}]", "...", message) for message in advisory.messages)
        if messages:
            rows[ADVISORY + name] = Signature(messages)
    for name, row in rows.items():
        if unknown := _dangling(row, rows):
            raise CudafitError(f"signature {name} refers to {unknown[0]}, which no table has")
    return rows


def _dangling(row: Signature, rows: dict[str, Signature]) -> list[str]:
    """Returns the signatures, fixes and causes that a row names and no table has."""
    others = [*row.needs, *row.unless, *(route.to for route in row.routes)]
    return [
        *(name for name in others if name not in rows),
        *(name for name in (*row.fixes, row.test) if name and not advice_row(name)),
        *(
            cause
            for cause in (*row.causes, *row.follows)
            if cause not in causes() and cause != "any-driver-fault"
        ),
    ]
