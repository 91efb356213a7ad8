"""The library's functions. Each returns the record that its command writes with --json."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cudafit.answering import cached_check
from cudafit.host.choose import choose_targets
from cudafit.inputs.options import IndexOptions
from cudafit.model.errors import CudafitError
from cudafit.model.findings import Report
from cudafit.model.inspection import Inspection
from cudafit.model.target import Target

if TYPE_CHECKING:
    from cudafit.explaining.explanation import Explanation
    from cudafit.fixing.repair import Repair
    from cudafit.installing.installation import Installation
    from cudafit.resolving.resolution import Resolution

_PathArgument = str | os.PathLike[str]


def check(
    *artifacts: _PathArgument,
    gpu: str | Sequence[str] = (),
    driver: str | Sequence[str] | None = None,
    glibc: str | None = None,
    cpu: str | None = None,
    arch: str | None = None,
    os: str | None = None,
    target: Target | _PathArgument | Sequence[Target | _PathArgument] = (),
    ignore: str | Sequence[str] = (),
    python: str | None = None,
    index_url: str | None = None,
) -> Report:
    """Judges each artifact for each GPU and target, as `cudafit check` does.

    With no artifact it is the active environment; with no `gpu` or `target`, this machine. Raises
    CudafitError for a wrong argument or an artifact that cannot be opened.
    """
    targets = _targets(True, gpu, driver, glibc, cpu, arch, os, target)
    options = _index_options(python, index_url)
    with _refusing_depth():
        names, ignored = _paths(artifacts), _texts("ignore", ignore)
        return cached_check(
            names, targets, ignored, options, os_is_open=not (os or _as_list(target))
        )


def inspect(*artifacts: _PathArgument) -> Inspection:
    """Returns what each artifact holds, and the GPUs and drivers that it runs on."""
    from cudafit.inputs.opening import open_artifacts
    from cudafit.inspecting import inspect_opened

    with _refusing_depth():
        return inspect_opened(open_artifacts(_paths(artifacts)))


def explain(
    text: str | bytes | BaseException, *, check: bool | None = None, **machine: object
) -> "Explanation":
    """Finds the cause of a failure in its log or its exception, as `cudafit explain` does.

    The traceback's environment is checked if it is on this machine, unless `check` is False. With
    `check=True`, the active one stands in for it. `machine` takes the arguments of `check`.
    """
    import traceback

    from cudafit.explaining.command import explain_here
    from cudafit.explaining.scanner import Scanner

    if isinstance(text, BaseException):
        text = "".join(traceback.format_exception(text))
    if not isinstance(text, str | bytes):
        raise CudafitError(f"explain takes a log's text, not {type(text).__name__}")
    scanner = Scanner()
    scanner.feed(text.encode(errors="replace") if isinstance(text, str) else text)
    targets = _targets(False, **machine) if check or any(machine.values()) else []

    def warn(error: CudafitError) -> None:
        warnings.warn(f"the environment was not checked: {error}", stacklevel=1)

    if check is False:
        from cudafit.explaining import explanation

        return explanation.explain(scanner.finish(), targets)
    return explain_here(scanner.finish(), targets, warn, always_check=bool(check))


def resolve(
    *requirements: _PathArgument,
    python: str | None = None,
    index_url: str | None = None,
    conda: bool = False,
    budget: float = 120,
    **machine: object,
) -> "Resolution":
    """Finds the newest releases that run on all machines, as `cudafit resolve` does.

    It installs nothing. `budget` is in seconds. `machine` takes the arguments of `check`.
    """
    from cudafit.resolving import command

    if not requirements:
        raise CudafitError("name a requirement, or a project's folder or manifest")
    names, options = _names(requirements), _index_options(python, index_url)
    with _refusing_depth():
        return command.resolve(
            names, _targets(False, **machine), options, conda=conda, seconds=budget
        )


def fix(
    environment: _PathArgument | None = None,
    *,
    apply: bool = False,
    undo: bool = False,
    keep: str | Sequence[str] = (),
    index_url: str | None = None,
    **machine: object,
) -> "Repair":
    """Plans the smallest repair of an environment, as `cudafit fix` does.

    Only `apply=True` carries it out, and `undo=True` takes the last one back.
    """
    from cudafit.fixing import command, undoing

    name = None if environment is None else os.fspath(_path("environment", environment))
    target = _one_target("fix", machine)
    if _flag("undo", undo):
        return undoing.undo(name, target)
    approve = (lambda _: True) if _flag("apply", apply) else None
    options = _index_options(None, index_url)
    return command.fix(name, target, options, keep=_texts("keep", keep), approve=approve)


def install(
    *what: _PathArgument,
    apply: bool = False,
    into: _PathArgument | None = None,
    python: str | None = None,
    keep: str | Sequence[str] = (),
    skip: str | Sequence[str] = (),
    replace: bool = False,
    index_url: str | None = None,
    **machine: object,
) -> "Installation":
    """Plans an environment for a project or for requirements, as `cudafit install` does.

    Only `apply=True` makes it, which runs the code of whatever is built from source.
    """
    from cudafit.installing import command
    from cudafit.solve.budget import limited

    options = command.InstallOptions(
        into=None if into is None else Path(_path("into", into)).resolve(),
        keep=_texts("keep", keep),
        skip=_texts("skip", skip),
        replaces=_flag("replace", replace),
        is_dry=not _flag("apply", apply),
    )
    names, target = _names(what) or ["."], _one_target("install", machine)
    with _refusing_depth(), limited(math.inf):
        index_options = _index_options(python, index_url)
        return command.install(names, target, index_options, options, lambda _: True)


def _targets(
    all_nodes: bool,
    /,
    gpu: object = (),
    driver: object = None,
    glibc: object = None,
    cpu: object = None,
    arch: object = None,
    os: object = None,
    target: object = (),
    **unknown: object,
) -> list[Target]:
    """Returns the machines that a function's arguments describe, or else this one."""
    if unknown:
        raise CudafitError(f"there is no argument {min(unknown)}")
    return choose_targets(
        gpus=_texts("gpu", gpu),
        files=[t if isinstance(t, Target) else _path("target", t) for t in _as_list(target)],
        driver=_texts("driver", driver),
        glibc=_text("glibc", glibc),
        cpu=_text("cpu", cpu),
        arch=_text("arch", arch),
        system=_text("os", os),
        all_nodes=all_nodes,
    )


def _one_target(function: str, machine: Mapping[str, object]) -> Target:
    target, *others = _targets(False, **machine)
    if others:
        raise CudafitError(f"{function} is for one machine; for several, see `resolve`")
    return target


def _index_options(python: object, index_url: object) -> IndexOptions:
    return IndexOptions(python=_text("python", python), index_url=_text("index_url", index_url))


def _flag(argument: str, value: object) -> bool:
    """Returns a switch that lets something be changed. A text such as "no" must not set it."""
    if not isinstance(value, bool):
        raise CudafitError(f"{argument} takes True or False, not {type(value).__name__}")
    return value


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


def _names(given: Sequence[object]) -> list[str]:
    return [os.fspath(path) for path in _paths(given)]


@contextmanager
def _refusing_depth() -> Iterator[None]:
    """Turns a RecursionError in the block into a CudafitError."""
    try:
        yield
    except RecursionError:
        raise CudafitError("a file or folder among the inputs is nested too deeply") from None
