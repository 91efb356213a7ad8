"""The library's face: all that `cudafit.__all__` names."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from cudafit.answering import cached_check
from cudafit.host.choose import choose_targets
from cudafit.model.errors import CudafitError
from cudafit.model.findings import Finding, Report
from cudafit.model.inspection import Inspection
from cudafit.model.target import Gpu, Target

__all__ = ["CudafitError", "Finding", "Gpu", "Inspection", "Report", "Target", "check", "inspect"]

_PathArgument = str | os.PathLike[str]


def check(
    *artifacts: _PathArgument,
    gpu: str | Sequence[str] = (),
    driver: str | None = None,
    glibc: str | None = None,
    cpu: str | None = None,
    arch: str | None = None,
    os: str | None = None,
    target: Target | _PathArgument | Sequence[Target | _PathArgument] = (),
    ignore: str | Sequence[str] = (),
) -> Report:
    """Judges each artifact for each GPU and target, as `cudafit check` does.

    With no artifact it is the active environment; with no `gpu` or `target`, this machine. Raises
    CudafitError for a wrong argument or an artifact that cannot be opened.
    """
    targets = choose_targets(
        gpus=_texts("gpu", gpu),
        files=[t if isinstance(t, Target) else _path("target", t) for t in _as_list(target)],
        driver=_text("driver", driver),
        glibc=_text("glibc", glibc),
        cpu=_text("cpu", cpu),
        arch=_text("arch", arch),
        system=_text("os", os),
        all_nodes=True,
    )
    with _refusing_depth():
        names, ignored = _paths(artifacts), _texts("ignore", ignore)
        return cached_check(names, targets, ignored, os_is_open=not (os or _as_list(target)))


def inspect(*artifacts: _PathArgument) -> Inspection:
    """Returns what each artifact holds, and the GPUs and drivers that it runs on."""
    from cudafit.checking import open_artifacts
    from cudafit.inspecting import inspect_opened

    with _refusing_depth():
        return inspect_opened(open_artifacts(_paths(artifacts)))


def _as_list(value: object) -> list[object]:
    """Returns an argument that may be None, one value or several, as a list."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return list(value)
    return [value]


def _text(argument: str, value: object) -> str | None:
    """Returns an argument as a string. A whole number will do, but no float: 2.30 is not 2.3."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, str | int)):
        raise CudafitError(f"{argument} takes a string, not {type(value).__name__}")
    return None if value is None else str(value)


def _texts(argument: str, value: object) -> list[str]:
    return [_text(argument, item) or "" for item in _as_list(value)]


def _path(argument: str, value: object) -> _PathArgument:
    """Returns an argument as a name or a path. Raises for any other type."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise CudafitError(f"{argument} takes a path or a string, not {type(value).__name__}")
    if "\0" in (name := os.fsdecode(value)):
        raise CudafitError(f"{argument}: a name cannot hold a NUL character")
    return name if isinstance(value, str | bytes) else Path(name)


def _paths(artifacts: Sequence[object]) -> list[_PathArgument]:
    """Returns the artifacts as one flat list. Raises if only empty lists were given."""
    paths = [_path("an artifact", item) for given in artifacts for item in _as_list(given)]
    if artifacts and not paths:
        raise CudafitError("no artifact is named; leave the argument out for this environment")
    return paths


@contextmanager
def _refusing_depth() -> Iterator[None]:
    """Turns a RecursionError in the block into a CudafitError."""
    try:
        yield
    except RecursionError:
        raise CudafitError("a file or folder among the inputs is nested too deeply") from None
