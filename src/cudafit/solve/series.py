"""Walks back through a package's series. A series is the releases of one minor version."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from cudafit.model.versions import Version, leading_version

T = TypeVar("T")


def series_of(version: str) -> Version:
    """Returns a release's major and minor version."""
    return (*leading_version(version), 0, 0)[:2]


def walk_back(
    solve_below: Callable[[Version], tuple[T, str] | None],
    ceiling: Version,
    most: int,
    by_patch: Version = (),
) -> Iterator[T]:
    """Yields the newest solution of each series below a ceiling, until one has none.

    `solve_below` returns a solution with its version. An empty ceiling is no limit. In the series
    `by_patch`, every release gets its turn.
    """
    for _ in range(most):
        if not (found := solve_below(ceiling)):
            return
        solution, version = found
        yield solution
        ceiling = leading_version(version) if series_of(version) == by_patch else series_of(version)
