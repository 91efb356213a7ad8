"""The environment after a change, judged by the rules of `check` before anything is touched."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from cudafit.checking import Assessment, assess
from cudafit.files.zip_reading import Archive
from cudafit.fix.change import Change
from cudafit.fix.conda import CondaPrefix
from cudafit.fix.inventory import Inventory
from cudafit.fix.observed import Observed, with_observed
from cudafit.fix.origins import Origins
from cudafit.host.choose import running
from cudafit.index.platform import Platform
from cudafit.index.selection import ResolvedFile
from cudafit.index.session import PackageSource, Session
from cudafit.inputs.options import IndexOptions
from cudafit.inputs.remote import open_session, read_wheels
from cudafit.model.binary import CUT_SHORT
from cudafit.model.faults import Fault, NeedsLibrary, NeedsMatchingBuild, NeedsWorkingImport
from cudafit.model.findings import SEVERITIES, Verdict, verdict_of
from cudafit.model.remedies import SetVariable
from cudafit.model.target import Target
from cudafit.packages.declared import Dependency, needs
from cudafit.packages.planned import after
from cudafit.packages.site import Distribution, Site
from cudafit.reach.assemble import assemble

FaultKey = tuple[str, str, str]
"""A cause, the package that it is in, and the library or module that it is about, if any."""


@dataclass(frozen=True, eq=False)
class Outcome:
    change: Change
    site: Site
    seen: Assessment
    evaluator: "Evaluator"

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.seen.faults)

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        """The Python distributions."""
        return {p.name: p for p in self.site.packages if p.kind == "python" and p.version}

    @cached_property
    def needs(self) -> list[Dependency]:
        return needs(self.packages, self.evaluator.platform)

    @cached_property
    def unmet(self) -> set[tuple[str, str]]:
        return {(need.holder, need.name) for need in self.needs if not need.is_met(self.packages)}

    @cached_property
    def faults(self) -> list[Fault]:
        """Those of its packages that count. The machine's own are no plan's to mend."""
        own = (fault for fault in self.seen.faults if fault.package and not fault.ignored)
        return [fault for fault in own if fault.severity != "note" or self._is_cut_short(fault)]

    def _is_cut_short(self, fault: Fault) -> bool:
        """Such a file is worth installing again, even if nothing is seen to load it."""
        paths = (file.location for file in fault.files if fault.cause == "unreadable")
        owners = self.site.owners
        return any(owners[p].binaries[p].problem == CUT_SHORT for p in paths if p in owners)

    @cached_property
    def troubles(self) -> dict[FaultKey, int]:
        """Each with the place of its severity, where 0 is the worst."""
        found: dict[FaultKey, int] = {}
        for fault in reversed(self.faults):
            found |= dict.fromkeys(self.troubles_of(fault), SEVERITIES.index(fault.severity))
        return found

    def troubles_of(self, fault: Fault) -> list[FaultKey]:
        """A framework is one package here, under whichever of its names."""
        package = self.seen.artifact.package_named(fault.package)
        name = (package and package.framework) or fault.package or ""
        return [(fault.cause, name, subject) for subject in _subjects(fault)]


def _subjects(fault: Fault) -> tuple[str, ...]:
    """Returns what tells a fault from others of its cause in the same package."""
    match fault.need:
        case NeedsLibrary(sonames):
            return sonames
        case NeedsWorkingImport(failure):
            return (failure.missing,)
        case NeedsMatchingBuild(package):
            return (package,)
    return ("",)


class Evaluator:
    """Judges changes of one environment for one target, each once."""

    def __init__(
        self,
        inventory: Inventory,
        target: Target,
        index_options: IndexOptions,
        scratch: ExitStack,
        observed: Sequence[Observed] = (),
    ) -> None:
        self.observed = tuple(observed)
        self.has_seen_sites = False
        self.inventory, self.index_options = inventory, index_options
        self.target = running(target, inventory.site.search.os)
        self._scratch = scratch
        self.refuted: set[object] = set()
        """The keys of changes that were made and taken back, since an import still failed."""
        self.stays: dict[str, str] = {}
        """The packages that a plan would have moved and may not, each with the reason."""
        self._judged: dict[object, Outcome] = {}
        self.start = self._prospect(Change(), inventory.site)
        self.in_the_end = self.start
        """After the plan, once the user has set its variables too."""

    @cached_property
    def session(self) -> Session:
        return open_session(self.index_options)

    @cached_property
    def platform(self) -> Platform:
        return self.inventory.platform(self.target)

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.inventory, self.session, self.platform)

    def source_of(self, chosen: ResolvedFile, pages: Sequence[str]) -> PackageSource | None:
        """Returns what lists a wheel of a plan. None for one that is named by its address."""
        if chosen.source:
            return None
        if private := self.origins.private_source(chosen.name):
            return private
        session = self.session
        flat = (PackageSource(session.logins.learn(page), True) for page in pages)
        sources = (*flat, *session.sources(chosen.name))
        return next((s for s in sources if chosen.wheel in session.links_at(s, chosen.name)), None)

    @cached_property
    def conda(self) -> CondaPrefix:
        return CondaPrefix(self.inventory, self._scratch)

    @property
    def judged(self) -> int:
        return len(self._judged)

    def judge(self, change: Change) -> Outcome:
        if not (change or change.variables):
            return self.start
        if change.key not in self._judged:
            self._judged[change.key] = self._prospect(change, self._site_after(change))
        return dataclasses.replace(self._judged[change.key], change=change)

    def leaving(self, change: Change) -> set[str]:
        paths = self.inventory.leaving(change.wheels.keys())
        return paths | self.conda.files_of(change.records) if change.records else paths

    def read(
        self, wheels: Iterable[ResolvedFile | None], staying: Sequence[Distribution]
    ) -> list[Archive]:
        links = [chosen.wheel for chosen in wheels if chosen and chosen.wheel]
        beside = [binary for p in staying if not p.framework for binary in p.binaries.values()]
        return [archive for _, archive in read_wheels(links, self.session, beside)] if links else []

    def _site_after(self, change: Change) -> Site:
        site = self.inventory.site
        staying = [package for package in site.packages if package.name not in change.wheels]
        return after(
            site,
            self.inventory.folders[0],
            hidden=self.leaving(change),
            wheels=self.read(change.wheels.values(), staying),
            links={path: target for path, (target, _) in change.links.items()},
            staged=self.conda.staged(change.records) if any(change.records.values()) else None,
            variables=with_variables(change.variables),
        )

    def _prospect(self, change: Change, site: Site) -> Outcome:
        artifact = replace(assemble(site), has_stopped_fix=False)  # `fix` says that itself
        artifact = with_observed(artifact, self.observed)
        if change:
            # Kernel names would have to be fetched, and no verdict rests on them.
            artifact = replace(artifact, kernel_names=lambda file, groups: [])
        return Outcome(change, site, assess(artifact, self.target), self)


def with_variables(settings: Sequence[SetVariable]) -> dict[str, str]:
    """Returns this shell's variables once the settings are made."""
    variables = dict(os.environ)
    for setting in settings:
        before = variables.pop(setting.name, "")
        if setting.mode == "drop":
            kept = (p for p in before.split(os.pathsep) if p.rstrip("\\/") != setting.value)
            variables[setting.name] = os.pathsep.join(kept)
        elif setting.mode != "unset":
            rest = [before] if setting.mode == "prepend" and before else []
            variables[setting.name] = os.pathsep.join([str(setting.value), *rest])
    return variables
