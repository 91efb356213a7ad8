"""Steps for conda's packages. What pip installed beside them is left as it is."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from cudafit.fix.change import Change
from cudafit.fix.prospect import Outcome
from cudafit.index.conda import CHANNEL, UnsolvableError, channel_of, solve_conda, subdir_of
from cudafit.model.text import listing, normalised
from cudafit.model.versions import dotted, leading_version
from cudafit.packages.conda import spec_name
from cudafit.packages.site import Distribution
from cudafit.resolve.budget import next_step
from cudafit.resolve.conda import virtual_packages_of
from cudafit.resolve.rejections import one_gpu_each

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_MAX_SERIES = 3


class CondaMoves:
    def __init__(self, now: Outcome) -> None:
        self._now, self._evaluator = now, now.evaluator

    @property
    def _records(self) -> "dict[str, RepoDataRecord]":
        merged = {**self._evaluator.conda.installed, **self._now.change.records}
        return {name: record for name, record in merged.items() if record}

    def again(self, package: Distribution) -> Change | None:
        name = _name(package)
        if name in self._now.change.records:
            return None
        return Change(records={name: self._records[name]})

    def removal(self, package: Distribution) -> Change | None:
        name = _name(package)
        needed = (spec_name(spec) for record in self._records.values() for spec in record.depends)
        is_held = name in map(spec_name, self._evaluator.conda.pinned)
        return None if is_held or name in needed else Change(records={name: None})

    def other_builds(self, package: Distribution) -> Iterator[Change | None]:
        name, version = _name(package), package.conda and package.conda.version
        cuda = self._records.get("cuda-version")
        if not package.cuda:
            yield self.solve([f"{name} =={version} *cuda*"], package)
        if not cuda:
            return
        for parts in (2, 1):
            limit = dotted(leading_version(str(cuda and cuda.version))[:parts])
            yield self.solve([f"{name} =={version}", f"cuda-version<{limit}"], package)

    def other_releases(self, package: Distribution) -> Iterator[Change | None]:
        name, version = _name(package), package.conda.version if package.conda else ""
        wants_cuda = "cuda" in str(self._records[name].build) or not package.cuda
        build = " *cuda*" if wants_cuda else ""
        build *= bool(package.framework)
        yield self.solve([f"{name} >{version}{build}"], package)
        for _ in range(_MAX_SERIES):
            step = self.solve([f"{name} <{dotted(leading_version(version)[:2])}a0{build}"], package)
            if not (step and (record := step.records.get(name))):
                return
            yield step
            version = str(record.version)

    def solve(self, specs: Sequence[str], moving: Distribution | None = None) -> Change | None:
        """Every package stays if that can be; else only those that nothing depends on must."""
        records, platform = self._records, self._evaluator.platform
        asked = list(map(spec_name, specs))
        foreign = {name for name, record in records.items() if channel_of(record) != CHANNEL}
        self._note_held(asked, foreign)
        if not foreign.isdisjoint(asked):
            return None
        next_step(f"Solving for {listing(asked)} on conda-forge")
        needed = {spec_name(spec) for record in records.values() for spec in record.depends}
        virtual = virtual_packages_of(platform, one_gpu_each([self._evaluator.target]))
        for staying in (list(records), [name for name in records if name not in needed]):
            try:
                solved = solve_conda(
                    [*staying, *self._held(moving), *specs],
                    virtual,
                    subdir_of(platform),
                    locked=list(records.values()),
                    pinned=[records[name] for name in foreign],
                    constraints=self._evaluator.conda.pinned,
                )
            except UnsolvableError:
                continue
            new = {record.name.normalized: record for record in solved}
            changed = {
                name: new.get(name)
                for name in (*new, *records)
                if _file(new.get(name)) != _file(records.get(name))
            }
            pips = (p.name for p in self._now.packages.values() if not p.conda)
            if changed.keys() & {*pips, *foreign}:
                return None
            chosen = tuple(name for name in asked if name in changed)
            why = {name: f"it goes with {listing(chosen)}" for name in changed if name not in asked}
            return Change(records=changed, why=why if chosen else {}, chosen=chosen)
        return None

    def _note_held(self, names: Sequence[str], foreign: set[str]) -> None:
        """Records why those of these packages that may not move freely are held."""
        for name in foreign.intersection(names):
            channel = channel_of(self._records[name])
            self._evaluator.stays[name] = (
                f"it is from the channel {channel}, and not from {CHANNEL}"
            )
        for spec in self._evaluator.conda.pinned:
            if spec_name(spec) in names:
                self._evaluator.stays[spec_name(spec)] = f"conda-meta/pinned holds it to {spec}"

    def _held(self, moving: Distribution | None) -> Iterator[str]:
        """Python, what is kept, and each framework but the one that is being moved."""
        records, kept = self._records, self._evaluator.inventory.kept
        names = {"python", *(name for name in records if normalised(name) in kept)}
        for package in self._now.site.packages:
            is_other = package.framework and not package.framework.serves and package is not moving
            if package.conda and (is_other or package.name in kept):
                is_its_part = (
                    moving and moving.framework and package.name.startswith(moving.name[:3])
                )
                names.update(() if is_its_part and package.name not in kept else [_name(package)])
        yield from (f"{name} =={records[name].version}" for name in names if name in records)


def _name(package: Distribution) -> str:
    return package.conda.name if package.conda else package.name


def _file(record: "RepoDataRecord | None") -> str | None:
    return f"{record.version} {record.build}" if record else None
