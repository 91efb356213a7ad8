"""The cures of a fault in the form in which a solver can try them.

They are the remedies that `check` and `explain` print, so that `fix` and `resolve` verify the very
advice that the user would otherwise follow.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cudafit.cures.proposals import other_software
from cudafit.cures.situation import Situation
from cudafit.facts.frameworks import is_chosen_framework
from cudafit.model.faults import NeedsLibrary, NeedsMatchingBuild, NeedsWorkingImport
from cudafit.model.remedies import Install, Manager, Remedy, Remove, SetVariable


class InstallCure(NamedTuple):
    """Requirements to meet, from the user's own index or channel."""

    manager: Manager
    specs: tuple[str, ...]
    replacing: tuple[str, ...] = ()
    """Installed packages that these take the place of, under another name."""


class ContemporaryCure(NamedTuple):
    """The release of `supplier` that was current when the installed `user` was published."""

    supplier: str
    user: str


class VariableCure(NamedTuple):
    """Variables that the user can set, with nothing installed."""

    settings: tuple[SetVariable, ...]


Cure = InstallCure | ContemporaryCure | VariableCure


def candidates(situation: Situation) -> list[Cure]:
    """Returns the cures of a fault that can be verified, the least invasive first."""
    remedies = (*situation.fault.remedies, *other_software(situation))
    found = [cure for remedy in remedies for cure in _of_remedy(remedy)]
    return [*found, *_contemporaries(situation)]


def _of_remedy(remedy: Remedy) -> Iterator[Cure]:
    """Yields what a solver can try of a remedy: its plain installs, or its variables alone."""
    settings = tuple(action for action in remedy.actions if isinstance(action, SetVariable))
    is_literal = all(isinstance(setting.value, str) for setting in settings)
    if settings and settings == remedy.actions and is_literal:
        yield VariableCure(settings)
    removed = [name for a in remedy.actions if isinstance(a, Remove) for name in a.names]
    for install in (action for action in remedy.actions if isinstance(action, Install)):
        if install.way == "plain" and not (install.aside or install.index):
            gone = (name for name in removed if name not in install.names)
            yield InstallCure(install.manager, install.specs, tuple(gone))


def _contemporaries(situation: Situation) -> list[ContemporaryCure]:
    """Returns the cures that take a dependency back to the time of the package that uses it."""
    package = situation.package
    match situation.fault.need:
        case NeedsWorkingImport(failure):
            importer = situation.named(failure.importer) or package
            return [ContemporaryCure(name, importer.name) for name in failure.suppliers]
        case NeedsMatchingBuild(host):
            return [ContemporaryCure(host, package.name)]
        case NeedsLibrary():
            # An extension that lacks a CUDA library was built for another release of its framework.
            hosts = filter(is_chosen_framework, package.requires)
            return [ContemporaryCure(name, package.name) for name in hosts]
    return []
