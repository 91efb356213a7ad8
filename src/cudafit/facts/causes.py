"""The causes, in the order of reports. The fields are explained in causes.toml."""

from collections.abc import Iterable
from functools import cache
from typing import Literal, TypeVar

from msgspec import Struct

from cudafit.facts.loading import load_table
from cudafit.model.findings import SEVERITIES, Cause, Conclusion

Trait = Literal[
    "about-the-gpu",
    "ends-the-gpu",
    "fix-mends",
    "newer-driver-cures",
    "of-the-machine",
    "own-fault",
    "said-once",
    "stops-cuda",
    "stops-import",
]
C = TypeVar("C", bound=Conclusion)


class CauseRow(Struct, frozen=True, forbid_unknown_fields=True):
    """A cause's traits, and how `explain` words and cures it."""

    traits: frozenset[Trait] = frozenset()
    cure: Literal["older", "elsewhere"] | None = None
    summary: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    wont_help: str | None = None
    fixes: tuple[str, ...] = ()


class _CausesTable(Struct, forbid_unknown_fields=True):
    causes: dict[Cause, CauseRow]


@cache
def causes() -> dict[Cause, CauseRow]:
    return load_table("causes", _CausesTable).causes


def has_trait(cause: Cause, trait: Trait) -> bool:
    return cause in causes() and trait in causes()[cause].traits


@cache
def depth(cause: Cause) -> int:
    """Returns a cause's position in the table. Root causes have the lowest."""
    return list(causes()).index(cause)


def root_cause_first(found: Iterable[C]) -> list[C]:
    """Returns the faults or findings by severity, then root causes first.

    Ignored ones come last.
    """
    return sorted(found, key=lambda f: (f.ignored, SEVERITIES.index(f.severity), depth(f.cause)))
