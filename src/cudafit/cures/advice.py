"""The rows of advice as remedies, filled with the values that a log gave."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from cudafit.cures.drivers import any_newer_driver, driver_remedies
from cudafit.cures.proposals import other_software
from cudafit.cures.situation import Situation
from cudafit.facts.advice import with_rows_ahead
from cudafit.facts.cuda import cuda_of_driver
from cudafit.facts.project_records import AdviceRow
from cudafit.model.remedies import (
    Action,
    Install,
    InstallMode,
    Remedy,
    Remove,
    Run,
    SetVariable,
    unset,
)
from cudafit.model.versions import parse_version

_PIP = r"(?<![\w/.=-])(?<!-m )pip(?= )"
_VALUE = re.compile(r"(?<!\$)\{(\w+)\}")


def filled(
    template: str, values: Mapping[str, str], quote: Callable[[str], str] = str
) -> str | None:
    """Returns the template with each `{name}` filled in. None if a value is not known."""
    if not values.keys() >= set(_VALUE.findall(template)):
        return None
    return _VALUE.sub(lambda name: quote(values[name[1]]), template)


def advised(names: Iterable[str], values: Mapping[str, str], situation: Situation) -> list[Remedy]:
    """Returns the remedies of the named rows that apply to a log's values, each once."""
    remedies: dict[object, Remedy] = {}
    for row in (row for name in names for row in with_rows_ahead(name)):
        if not _applies(row, values):
            continue
        if row.proposed:
            found = other_software(situation)
            values = {**values, "proposed": ""} if found else values
        elif row.driver:
            found = _newer_driver(values.get(row.driver), situation)
        else:
            found = tuple(_of_row(row, values, situation.target.os == "linux"))
        for remedy in (remedy for remedy in found if _can_be_done(remedy, values)):
            remedies.setdefault(remedy.actions or remedy.summary, remedy)
    return list(remedies.values())


def _applies(row: AdviceRow, values: Mapping[str, str]) -> bool:
    """Whether a row's conditions hold for a log's values."""
    unless = (row.unless,) if isinstance(row.unless, str) else row.unless
    is_wanted = all(_fits(values.get(key), globs) for key, globs in row.when.items())
    suits_vendor = "amd" not in values or row.any_vendor or "amd" in row.when
    return (
        is_wanted
        and suits_vendor
        and not any(key in values for key in unless)
        and not (row.not_in_wsl and values.keys() & {"wsl", "windows", "hosted"})
        and row.framework in ("", values.get("framework"))
    )


def _fits(value: str | None, globs: str) -> bool:
    """Whether a value fits one of the patterns that "|" parts, or, after "!", none of them."""
    if globs.startswith("!"):
        return not _fits(value, globs[1:])
    return value is not None and any(fnmatchcase(value, glob) for glob in globs.split("|"))


def _can_be_done(remedy: Remedy, values: Mapping[str, str]) -> bool:
    """Whether a remedy is open to someone who works where the log says."""
    uses_conda = any(
        action.manager == "conda" if isinstance(action, Install) else "conda " in str(action)
        for action in remedy.actions
    )
    has_no_conda = "conda" not in values and values.keys() & {"hosted", "portable", "interpreter"}
    is_hosts = "hosted" in values and (remedy.needs_reboot or remedy.where == "host")
    return not (is_hosts or (uses_conda and has_no_conda))


def _newer_driver(oldest: str | None, situation: Situation) -> tuple[Remedy, ...]:
    """Returns the ways to get a driver from `oldest` on, which supports the GPU if known."""
    target, gpu = situation.target, situation.fault.gpu
    if gpu and oldest and target.os == "linux":
        return driver_remedies(target, gpu, cuda=cuda_of_driver(parse_version(oldest)))
    return (any_newer_driver(target, oldest),)


def _of_row(row: AdviceRow, values: Mapping[str, str], is_linux: bool) -> Iterator[Remedy]:
    """Yields a row's remedy, if all its values are known and it suits the system."""
    packages = (*row.remove, *row.pip, *row.conda, *row.apt)
    texts = (row.summary, row.command, row.index, row.page, *packages, *row.set.values())
    if all(filled(text, values) is not None for text in texts):
        actions = tuple(_actions(row, values))
        if is_linux or not (row.linux_only or (row.needs_root and actions)):
            summary = filled(row.summary, values) or ""
            yield Remedy(summary, actions, "shell", row.needs_root, row.needs_reboot)


def _actions(row: AdviceRow, values: Mapping[str, str]) -> Iterator[Action]:
    """Yields a row's actions with the values filled in. A command stands for the installs."""

    def fill(templates: Iterable[str]) -> tuple[str, ...]:
        return tuple(filled(template, values) or "" for template in templates)

    python, by_uv = values.get("interpreter"), "uv" in values
    variables = list(map(SetVariable, row.set, fill(row.set.values())))
    if row.compiles:
        own = (pair.partition("=") for pair in values.get("build_with", "").split())
        # For a first install, the wheel that a setup.py downloads is as good as any.
        own = (pair for pair in own if not (row.command and pair[0].endswith("FORCE_BUILD")))
        yield from (*(SetVariable(name, value) for name, _, value in own), *variables)
    if row.command:
        yield Run(filled(_with_their_python(row.command, values), values, shlex.quote) or "")
        return
    if row.remove:
        yield Remove("pip", fill(row.remove), python, asks=not python, by_uv=by_uv)
    if specs := fill(row.pip):
        way: InstallMode = "upgrade" if row.upgrade else "plain"
        if row.compiles:
            way = "source-again" if "://" in specs[0] else "from-source"
        index, pages = filled(row.index, values) or None, fill(filter(None, [row.page]))
        yield Install("pip", specs, python, way, index, asks=not python, pages=pages, by_uv=by_uv)
    if row.conda:
        yield Install("conda", fill(row.conda), asks=True)
    if row.apt:
        yield Install("apt", fill(row.apt), asks=True)
    yield from () if row.compiles else variables
    yield from unset(*row.unset)


def _with_their_python(command: str, values: Mapping[str, str]) -> str:
    """Returns a command's template with the log's own Python and installer in place."""
    python = "{interpreter}" if "interpreter" in values else "python"
    command = re.sub(r"(?<![\w/.=-])python(?= -)", python, command)
    if "uv" in values:
        command = command.replace("pip uninstall -y", "pip uninstall")
        return re.sub(_PIP + r" ((?:un)?install)", rf"uv pip \1 --python {python}", command)
    return re.sub(_PIP, f"{python} -m pip", command) if "interpreter" in values else command
